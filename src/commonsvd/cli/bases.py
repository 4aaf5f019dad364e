"""`commonsvd fit`, `apply` and `info`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group, source_of
from commonsvd.cli.options import (
    Axis,
    Blocks,
    ByPosition,
    Device,
    Output,
    Plot,
    Scheduler,
    parse_blocks,
    parse_rank,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, files_written
from commonsvd.errors import InputError

app = group()

Data = Annotated[
    list[Path],
    Argument(help="Sets in .npy, .npz, .mat, HDF5 or Zarr files, images, or folders."),
]
Model = Annotated[Path, Argument(help="A model file.")]


@command(app)
@reading_options()
def fit(
    data: Data,
    output: Output,
    reading: Reading,
    p: Annotated[
        str, Option("--p", help="Power of each matrix's term, or auto.")
    ] = "1",
    q: Annotated[float, Option("--q", help="Power of the weights.")] = 1.0,
    rank: Annotated[
        str | None,
        Option(
            "--rank",
            "-k",
            help="Vectors to keep: 5, a pair 5,3, or enough to keep a share of the energy, 0.9.",
        ),
    ] = None,
    normalize: Annotated[
        str | None, Option(help="rc, margins, correspondence or unit.")
    ] = None,
    center: Annotated[
        bool, Option("--center", help="Subtract the mean matrix.")
    ] = False,
    whiten: Annotated[
        bool, Option("--whiten", help="Whiten covariance matrices by their mean.")
    ] = False,
    symmetric: Annotated[
        bool, Option("--symmetric", help="One basis for both sides.")
    ] = False,
    refine: Annotated[
        str | None, Option(help="Then optimise directly: l4, l1, diagonal or energy.")
    ] = None,
    weights: Annotated[
        Path | None,
        Option(help="A weight for each matrix, in order or beside the files' names."),
    ] = None,
    blocks: Blocks = None,
    axis: Axis = None,
    by_position: ByPosition = False,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Learn a common basis for a set of matrices, images or image blocks.

    The output is a model file. One that ends in .mat, .h5, .nc, .npy or .csv gets plain arrays, for other programs.
    """
    import commonsvd as cs
    from commonsvd.basis.model.options import Recipe
    from commonsvd.basis.refine.fitting import fit_and_refine
    from commonsvd.cli.inputs.weights import read_weights
    from commonsvd.engine.labels.matching import with_rows_as_columns

    recipe = Recipe(
        _parse_power(p), q, parse_rank(rank), normalize, center, whiten, symmetric
    )
    matrices = cs.open_set(
        data, axis=axis, blocks=parse_blocks(blocks), by_position=by_position, **reading
    )
    ordered = (
        with_rows_as_columns(matrices, matrices.title)
        if symmetric or whiten
        else matrices
    )
    source = source_of(ordered, matrices.title, scheduler)
    source = source.weighted(weights and read_weights(weights, matrices), str(weights))
    with matrices.naming_files():
        basis = fit_and_refine(source, recipe, refine)[0]
    written = _write_basis(basis, output, [*data, *filter(None, [weights])])
    _draw(plot, basis, ordered)
    dominant = basis.diagnosis.dominant if basis.diagnosis else {}
    rows = [
        {"dominant_matrix": matrices.name(index), "share": share}
        for index, share in dominant.items()
    ]
    return {
        **written,
        **_facts(basis),
        "dominant": rows or None,
        "notes": matrices.notes or None,
    }


@command(app)
@reading_options(labels=True)
def apply(
    model: Model,
    data: Data,
    output: Output,
    reading: Reading,
    inverse: Annotated[
        bool, Option("--inverse", help="Turn coefficients or scores back into data.")
    ] = False,
    blocks: Blocks = None,
    axis: Axis = None,
    by_position: ByPosition = False,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Write the coefficients of a set in a fitted basis, or the scores of rows under a saved PCA or kernel PCA.

    A set's output to .npy, .h5 or .nc is streamed; .csv has a row for each matrix.
    """
    import commonsvd as cs
    from commonsvd.engine.labels.matching import matched
    from commonsvd.io.files.names import axis_naming, position_remedy
    from commonsvd.io.output.writing import check_output, write_set

    if type(fitted := cs.load(model)).__name__ in ("PCA", "KernelPCA"):
        from commonsvd.cli.inputs.samples import project

        if len(data) > 1 or blocks or plot or axis is not None:
            raise InputError(
                f"{model} projects the rows of one file or folder, without --blocks, --axis or --plot"
            )
        return project(
            fitted, data[0], output, reading, inverse, by_position, scheduler
        )
    if (basis := _basis_of(fitted)) is None:
        raise InputError(
            f"{model} does not hold a basis or a PCA: make one with commonsvd fit, or pca --model"
        )
    check_output(output, "chunks")
    matrices = cs.open_set(
        data, axis=axis, blocks=parse_blocks(blocks), by_position=by_position, **reading
    )
    expected = replace(basis.expected, owner=str(model), remedy=position_remedy())
    if not inverse:
        matrices = matrices.with_dimensions(
            [labels and labels.title for labels in expected.axes]
        )
    values = _as_matrices(matrices, basis.rank if inverse else basis.shape)
    own = matrices.axis_labels or (None, None)
    naming = axis_naming(
        "matrix",
        own[0] if values is matrices else own[1] if len(matrices) == 1 else None,
    )
    if inverse:
        naming |= axis_naming("row", basis.row_labels) | axis_naming(
            "column", basis.column_labels
        )
    ordered = values if inverse else matched(values, matrices.title, expected)
    with matrices.naming_files():
        chunks = basis.stream(
            source_of(ordered, matrices.title, scheduler), inverse=inverse
        )
        shape = write_set(
            output, chunks, matrices.name if values is matrices else str, **naming
        )
    _draw(plot, basis, None if inverse else ordered)
    return {"output": output, "shape": shape, "notes": matrices.notes or None}


@command(app)
def info(model: Model, plot: Plot = None) -> Report:
    """Describe a saved model."""
    from commonsvd.applications.estimator import parameters_of
    from commonsvd.io.stored.classes import stored_name
    from commonsvd.io.stored.models import load_plain

    loaded = load_plain(model)
    if (basis := _basis_of(loaded)) is not None:
        _draw(plot, basis, None)
        return {"class": stored_name(type(loaded)), **_facts(basis)}
    if plot:
        raise InputError(
            f"{model} holds a {stored_name(type(loaded))}, and --plot draws only bases: leave it out"
        )
    return {
        "class": stored_name(type(loaded)),
        **(parameters_of(loaded) if hasattr(loaded, "fit") else {}),
    }


def _write_basis(basis: Any, output: Path, inputs: list[Path]) -> Report:
    import commonsvd as cs
    from commonsvd.io.files.names import axis_naming, by_field
    from commonsvd.io.output.writing import write_arrays

    if output.suffix.lower() not in (
        ".mat",
        ".h5",
        ".hdf5",
        ".nc",
        ".npy",
        ".csv",
        ".tsv",
    ):
        cs.save(basis, output)
        return {"output": output, "model": output}
    arrays = {
        name: getattr(basis, name)
        for name in ("U", "V", "left_values", "right_values", "mean")
    }
    arrays |= zip(
        ("left_whitening", "right_whitening"), basis.whitening or (), strict=False
    )
    present = {name: array for name, array in arrays.items() if array is not None}
    rows, columns = basis.expected.axes
    namings = {"U": axis_naming("row", rows), "V": axis_naming("row", columns)}
    names = by_field(namings | {"mean": namings["U"] | axis_naming("column", columns)})
    files = write_arrays(output, present, inputs=inputs, **names)
    return {"output": files_written(files), "arrays": files}


def _as_matrices(matrices: Any, shape: tuple[int, int]) -> Any:
    """The set itself or, if it is a table as `apply` writes them, the matrices in its rows."""
    from commonsvd.io.output.writing import entry_names

    first = matrices.parts[0]
    if not matrices.blocks and first.columns and first.columns == entry_names(shape):
        return matrices[:].reshape(-1, *shape)
    if first.image and not matrices.blocks and matrices.shape[1:] != shape:
        raise InputError(
            "{} is {}×{}, and this basis takes {}×{}: ".format(
                first.path, *first.shape[1:], *shape
            )
            + "pass --blocks {}x{} to cut it".format(*shape)
        )
    return matrices


def _parse_power(text: str) -> float | str:
    from fractions import Fraction

    try:
        return text if text == "auto" else float(Fraction(text))
    except (ValueError, ArithmeticError):
        raise InputError(
            f"--p is {text!r}: give a number above zero, such as 0.5, or auto"
        ) from None


def _basis_of(model: Any) -> Any:
    from commonsvd.basis.model.basis import Basis

    basis = getattr(model, "basis_", model)
    return basis if isinstance(basis, Basis) else None


def _draw(path: Path | None, basis: Any, matrices: Any) -> None:
    if path:
        import commonsvd as cs
        from commonsvd.io.output.figures import write_figure

        write_figure(path, cs.plot.overview(basis, matrices))


def _facts(basis: Any) -> Report:
    return {"shape": basis.shape, "rank": basis.rank, **basis.describe()}
