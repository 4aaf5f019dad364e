"""`commonsvd fit`, `apply` and `info`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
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

# The models that turn rows into scores, and back.
_MULTIWAY = ("TuckerFit", "ParafacFit")
_PROJECTIONS = ("PCA", "KernelPCA", "TruncatedSVD")

Data = Annotated[
    list[Path],
    Argument(help="Sets in .npy, .npz, .mat, HDF5 or Zarr files, images, or folders."),
]
Model = Annotated[Path, Argument(help="A model file.")]

# An output with one of these endings gets plain arrays, and any other a model file.
_ARRAY_ENDINGS = (".mat", ".h5", ".hdf5", ".nc", ".npy", ".csv", ".tsv")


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
            help="Vectors to keep: 5, a pair 5,3, or enough to keep a share of the "
            "energy, 0.9.",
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

    The output is a model file. One that ends in .mat, .h5, .nc, .npy or .csv gets plain
    arrays, for other programs.
    """
    import commonsvd as cs
    from commonsvd.basis.model.options import Recipe
    from commonsvd.basis.refine.fitting import fit_and_refine
    from commonsvd.cli.inputs.sources import source_of
    from commonsvd.cli.inputs.weights import read_weights
    from commonsvd.engine.labels.matching import with_rows_as_columns

    recipe = Recipe(
        _parse_power(p), q, parse_rank(rank), normalize, center, whiten, symmetric
    )
    matrices = cs.open_set(
        data, axis=axis, blocks=parse_blocks(blocks), by_position=by_position, **reading
    )
    ordered = matrices
    if symmetric or whiten:
        ordered = with_rows_as_columns(matrices, matrices.title)
    source = source_of(ordered, matrices.title, scheduler)
    weight_values = read_weights(weights, matrices) if weights else None
    source = source.weighted(weight_values, str(weights))
    with matrices.naming_files():
        basis = fit_and_refine(source, recipe, refine)[0]

    if output.suffix.lower() in _ARRAY_ENDINGS:
        inputs = [*data, weights] if weights else data
        files = _write_plain_arrays(basis, output, inputs)
    else:
        cs.save(basis, output)
        files = [output]
    _draw(plot, basis, ordered)
    dominant = basis.diagnosis.dominant if basis.diagnosis else {}
    rows = [
        {"dominant_matrix": matrices.name(index), "share": share}
        for index, share in dominant.items()
    ]
    return {
        "output": files_written(files),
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
    intervals: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add intervals (0.95) to a regression's values."),
    ] = None,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Write the coefficients of a set in a fitted basis. With the model of a table,
    write the scores of new rows, their predictions, or the rows with their gaps filled.
    A Tucker model gives the core, and a PARAFAC model the scores.

    A set's output to .npy, .h5 or .nc is streamed; .csv has a row for each matrix.
    """
    import commonsvd as cs
    from commonsvd.cli.inputs.sources import source_of
    from commonsvd.engine.labels.matching import matched
    from commonsvd.io.files.names import position_remedy
    from commonsvd.io.output.writing import check_output, write_set

    fitted = cs.load(model)
    # By name, since the classes themselves would import scikit-learn for a basis too.
    kind = type(fitted).__name__
    if intervals is not None and kind != "LeastSquares":
        raise InputError(f"--intervals needs a regression, and {model} holds a {kind}")
    if kind in _MULTIWAY:
        from commonsvd.cli.multiway.saved_models import apply_fit

        if blocks or plot or axis is not None:
            raise InputError(f"{model} takes no --blocks, --axis or --plot")
        return apply_fit(fitted, data, output, reading, inverse, by_position)
    if kind == "SourceSeparation":
        raise InputError(f"{model} is for separate: give it there with --using")
    if kind in (*_PROJECTIONS, "LeastSquares", "Imputer"):
        if len(data) > 1 or blocks or plot or axis is not None:
            raise InputError(
                f"{model} takes the rows of one file or folder, without --blocks, "
                "--axis or --plot"
            )
        if inverse and kind not in _PROJECTIONS:
            raise InputError(f"{model} holds a {kind}, which has no --inverse")
        return _apply_to_rows(
            fitted, data[0], output, reading, inverse, by_position, intervals, scheduler
        )
    basis = _basis_of(fitted)
    if basis is None:
        raise InputError(
            f"{model} does not hold a basis or a PCA: make one with commonsvd fit, or "
            "pca --model"
        )
    check_output(output, "chunks")
    matrices = cs.open_set(
        data, axis=axis, blocks=parse_blocks(blocks), by_position=by_position, **reading
    )
    if inverse:
        values = _as_matrices(matrices, basis.rank)
        ordered = values
    else:
        expected = replace(basis.expected, owner=str(model), remedy=position_remedy())
        titles = [labels.title if labels else None for labels in expected.axes]
        matrices = matrices.with_dimensions(titles)
        values = _as_matrices(matrices, basis.shape)
        ordered = matched(values, matrices.title, expected)

    from_table = values is not matrices
    naming = _output_naming(basis, matrices, from_table, inverse)
    name_of = str if from_table else matrices.name
    with matrices.naming_files():
        source = source_of(ordered, matrices.title, scheduler)
        chunks = basis.stream(source, inverse=inverse)
        shape = write_set(output, chunks, name_of, **naming)
    _draw(plot, basis, None if inverse else ordered)
    return {"output": output, "shape": shape, "notes": matrices.notes or None}


def _apply_to_rows(
    fitted: Any,
    data: Path,
    output: Path,
    reading: Reading,
    inverse: bool,
    by_position: bool,
    intervals: float | None,
    scheduler: str | None,
) -> Report:
    """`apply` with the model of a table."""
    kind = type(fitted).__name__
    if kind == "LeastSquares":
        from commonsvd.cli.linalg.regressions import predict

        return predict(fitted, data, output, reading, by_position, intervals)
    if kind == "Imputer":
        from commonsvd.cli.filling import apply_imputer

        return apply_imputer(fitted, data, output, reading, by_position)
    from commonsvd.cli.linalg.saved_models import project

    return project(fitted, data, output, reading, inverse, by_position, scheduler)


@command(app)
def info(model: Model, plot: Plot = None) -> Report:
    """Describe a saved model."""
    from commonsvd.applications.estimator import parameters_of
    from commonsvd.io.stored.classes import stored_name
    from commonsvd.io.stored.models import load_plain

    loaded = load_plain(model)
    kind = stored_name(type(loaded))
    basis = _basis_of(loaded)
    if basis is not None:
        _draw(plot, basis, None)
        return {"class": kind, **_facts(basis)}
    if kind in _MULTIWAY:
        from commonsvd.cli.multiway.saved_models import describe

        return {"class": kind, **describe(loaded, plot)}
    if plot:
        raise InputError(
            f"{model} holds a {kind}, and --plot draws only bases: leave it out"
        )
    if kind == "LeastSquares":
        terms = list(loaded.terms) if loaded.terms else None
        return {"class": kind, "terms": terms, "x": loaded.x, "ridge": loaded.ridge}
    parameters = parameters_of(loaded) if hasattr(loaded, "fit") else {}
    return {"class": kind, **parameters}


def _write_plain_arrays(basis: Any, output: Path, inputs: list[Path]) -> list[Any]:
    """Write the basis for other programs. Returns the files."""
    from commonsvd.io.files.names import axis_naming, by_field
    from commonsvd.io.output.writing import write_arrays

    arrays = {
        "U": basis.U,
        "V": basis.V,
        "left_values": basis.left_values,
        "right_values": basis.right_values,
        "mean": basis.mean,
    }
    if basis.whitening:
        arrays["left_whitening"], arrays["right_whitening"] = basis.whitening
    present = {name: array for name, array in arrays.items() if array is not None}
    rows, columns = basis.expected.axes
    namings = {
        "U": axis_naming("row", rows),
        "V": axis_naming("row", columns),
        "mean": axis_naming("row", rows) | axis_naming("column", columns),
    }
    return write_arrays(output, present, inputs=inputs, **by_field(namings))


def _output_naming(
    basis: Any, matrices: Any, from_table: bool, inverse: bool
) -> dict[str, Any]:
    """The labels of what `apply` writes. The rows of one table name its matrices."""
    from commonsvd.io.files.names import axis_naming

    own = matrices.axis_labels or (None, None)
    if not from_table:
        matrix_labels = own[0]
    elif len(matrices) == 1:
        matrix_labels = own[1]
    else:
        matrix_labels = None
    naming = axis_naming("matrix", matrix_labels)
    if inverse:
        naming |= axis_naming("row", basis.row_labels)
        naming |= axis_naming("column", basis.column_labels)
    return naming


def _as_matrices(matrices: Any, shape: tuple[int, int]) -> Any:
    """The set or, if it is a table as `apply` writes them, the matrices in its rows."""
    from commonsvd.io.output.writing import entry_names

    first = matrices.parts[0]
    if matrices.blocks:
        return matrices
    if first.columns and first.columns == entry_names(shape):
        return matrices[:].reshape(-1, *shape)
    if first.image and matrices.shape[1:] != shape:
        height, width = first.shape[1:]
        rows, columns = shape
        raise InputError(
            f"{first.path} is {height}×{width}, and this basis takes {rows}×{columns}: "
            f"pass --blocks {rows}x{columns} to cut it"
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
    """The model if it is a basis, the basis that it has fitted, or None."""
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
