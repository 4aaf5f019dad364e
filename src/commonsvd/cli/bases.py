"""`commonsvd fit`, `apply` and `info`."""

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
    Argument(
        help="Sets in .npy, .npz, .mat, HDF5 or Zarr files, tables, images, .mtx "
        "files, edge lists, LoRA adapters, or folders of them."
    ),
]
Model = Annotated[Path, Argument(help="A model file.")]
Edges = Annotated[
    bool | None,
    Option(
        "--edges/--no-edges",
        help="Read lines of layer, node, node and weight. Found from the ending or the "
        "header by default.",
    ),
]
Undirected = Annotated[
    bool, Option("--undirected", help="Count each edge in both directions.")
]
Groups = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column that sorts a table's rows into groups."),
]
CenterEach = Annotated[
    bool, Option("--center-each", help="Subtract from each group its own mean.")
]
Residuals = Annotated[
    Path | None,
    Option(help="Write each matrix's residual to this table, and name the outliers."),
]

# An output with one of these endings gets plain arrays, and any other a model file.
_ARRAY_ENDINGS = (".mat", ".h5", ".hdf5", ".nc", ".npy", ".csv", ".tsv")


@command(app)
@reading_options(labels=True)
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
            help="Vectors to keep: 5, a pair 5,3, enough to keep a share of the "
            "energy, 0.9, or auto for those above the noise.",
        ),
    ] = None,
    side: Annotated[
        str | None,
        Option(help="right for matrices that share only their columns, left, or both."),
    ] = None,
    robust: Annotated[
        bool, Option("--robust", help="Leave out outlying matrices, and name them.")
    ] = False,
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
    stability: Annotated[
        bool, Option("--stability", help="Resample, to see how far each vector moves.")
    ] = False,
    residuals: Residuals = None,
    edges: Edges = None,
    undirected: Undirected = False,
    groups: Groups = None,
    center_each: CenterEach = False,
    blocks: Blocks = None,
    axis: Axis = None,
    by_position: ByPosition = False,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Learn a common basis for a set of matrices, images, network layers or groups, or
    one for each layer of LoRA adapters.

    The output is a model file. One that ends in .mat, .h5, .nc, .npy or .csv gets plain
    arrays, for other programs.
    """
    import commonsvd as cs
    from commonsvd.basis.model.options import Recipe
    from commonsvd.basis.refine.fitting import fit_and_refine
    from commonsvd.cli.basis import outputs, sets, verdicts
    from commonsvd.io.adapters.finding import holds_adapters

    side = side or ("right" if groups else "both")
    ranks: Any = "auto" if rank == "auto" else parse_rank(rank)
    recipe = Recipe(
        _parse_power(p), q, ranks, normalize, center, whiten, symmetric, side, robust
    )
    opening = {
        "axis": axis,
        "blocks": parse_blocks(blocks),
        "by_position": by_position,
        "edges": edges,
        "undirected": undirected,
        "groups": groups,
        "center_each": center_each,
        **reading,
    }
    if any(map(holds_adapters, data)):
        from commonsvd.cli.basis import adapters

        others = {"center": center, "whiten": whiten, "weights": weights, "plot": plot}
        others |= {"stability": stability, "residuals": residuals}
        _refuse_options(opening | others | {"scheduler": scheduler}, "adapters")
        return adapters.fit(data, output, recipe, refine)

    if groups and center:
        raise InputError(
            "--center subtracts one mean matrix, which groups do not have: "
            "pass --center-each"
        )
    _check_table(residuals)
    shared = "both" if recipe.shared_side is None and not center_each else side
    matrices = cs.open_set(data, side=shared, **opening)  # type: ignore[arg-type]
    source, recipe = sets.source_to_fit(matrices, recipe, weights, scheduler)
    with sets.naming_files(matrices):
        basis = fit_and_refine(source, recipe, refine)[0]
    moved = basis.stability(source) if stability else None

    if output.suffix.lower() in _ARRAY_ENDINGS:
        inputs = [*data, weights] if weights else data
        files = outputs.write_plain_arrays(basis, output, inputs)
    else:
        cs.save(basis, output)
        files = [output]
    judged = verdicts.judge(basis, source, residuals, sets.is_listed(matrices))
    verdicts.draw(plot, basis, source, moved or "auto")
    dominant = basis.diagnosis.dominant if basis.diagnosis else {}
    rows = [
        {"dominant_matrix": matrices.name(index), "share": share}
        for index, share in dominant.items()
    ]
    return {
        "output": files_written(files),
        **verdicts.facts(basis),
        **(moved.describe() if moved else {}),
        "dominant": rows or None,
        "outliers": verdicts.outlier_rows(basis),
        "matrix_errors": judged.get("matrix_errors"),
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
    size: Annotated[
        str | None,
        Option(help="With --inverse, the pictures' height and width, as in 480x640."),
    ] = None,
    residuals: Residuals = None,
    edges: Edges = None,
    undirected: Undirected = False,
    groups: Groups = None,
    center_each: CenterEach = False,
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

    A set's output to .npy, .h5 or .nc is streamed; .csv has a row for each matrix. With
    --inverse, the name of a picture or of a new folder gets the blocks put together.
    Adapters go to a new folder, and their coefficients to a .safetensors file.
    """
    import commonsvd as cs

    fitted = cs.load(model)
    opening = {
        "axis": axis,
        "blocks": parse_blocks(blocks),
        "edges": edges,
        "undirected": undirected,
        "groups": groups,
        "center_each": center_each,
    }
    of_sets = opening | {"size": size, "residuals": residuals, "plot": plot}
    # By name, since the classes themselves would import scikit-learn for a basis too.
    kind = type(fitted).__name__
    if intervals is not None and kind != "LeastSquares":
        raise InputError(f"--intervals needs a regression, and {model} holds a {kind}")
    if kind in _MULTIWAY:
        from commonsvd.cli.multiway.saved_models import apply_fit

        _refuse_options(of_sets, f"{model}, which holds a {kind}")
        return apply_fit(fitted, data, output, reading, inverse, by_position)
    if kind == "SourceSeparation":
        raise InputError(f"{model} is for separate: give it there with --using")
    if kind in (*_PROJECTIONS, "LeastSquares", "Imputer"):
        _require_rows(model, kind, data, of_sets, inverse)
        return _apply_to_rows(
            fitted, data[0], output, reading, inverse, by_position, intervals, scheduler
        )
    if kind == "AdapterBases":
        from commonsvd.cli.basis import adapters

        _refuse_options(of_sets | reading | {"scheduler": scheduler}, "adapters")
        return adapters.apply(fitted, data, output, inverse)

    basis = _usable_basis(fitted, model)
    opening |= {"by_position": by_position, **reading}
    if inverse:
        _refuse_options({"residuals": residuals}, "coefficients")
        report = _apply_inverse(basis, data, output, opening, size, scheduler)
        _draw_alone(plot, basis)
        return report
    _refuse_options({"size": size}, "a call without --inverse")
    return _apply(basis, model, data, output, opening, residuals, plot, scheduler)


def _refuse_options(options: dict[str, Any], what: str) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} does not apply to {what}: leave it out")


def _require_rows(
    model: Path, kind: str, data: list[Path], of_sets: dict[str, Any], inverse: bool
) -> None:
    """Refuse what the model of a table cannot do."""
    if len(data) > 1 or of_sets["axis"] is not None or any(of_sets.values()):
        raise InputError(
            f"{model} takes the rows of one file or folder, without --blocks, "
            "--axis, --plot or the other options for sets"
        )
    if inverse and kind not in _PROJECTIONS:
        raise InputError(f"{model} holds a {kind}, which has no --inverse")


def _usable_basis(fitted: Any, model: Path) -> Any:
    basis = _basis_of(fitted)
    if basis is None:
        raise InputError(
            f"{model} does not hold a basis or a PCA: make one with commonsvd fit, or "
            "pca --model"
        )
    if 0 in basis.rank:
        raise InputError(f"{model} has rank 0, so it gives no coefficients: fit a rank")
    return basis


def _apply(
    basis: Any,
    model: Path,
    data: list[Path],
    output: Path,
    opening: dict[str, Any],
    residuals: Path | None,
    plot: Path | None,
    scheduler: str | None,
) -> Report:
    from commonsvd.cli.basis import outputs, sets, verdicts
    from commonsvd.io.output.writing import check_output

    check_output(output, "chunks")
    _check_table(residuals)
    matrices = sets.open_for(basis, data, opening)
    source, from_table = sets.source_to_apply(matrices, basis, model, scheduler)
    with sets.naming_files(matrices):
        shape = outputs.write_result(output, basis, matrices, source, from_table, False)
    judged = verdicts.judge(basis, source, residuals, sets.is_listed(matrices))
    verdicts.draw(plot, basis, source)
    return {"output": output, "shape": shape, **judged, "notes": matrices.notes or None}


def _apply_inverse(
    basis: Any,
    data: list[Path],
    output: Path,
    opening: dict[str, Any],
    size: str | None,
    scheduler: str | None,
) -> Report:
    import commonsvd as cs
    from commonsvd.cli.basis import outputs, sets
    from commonsvd.io.output.writing import check_output

    to_pictures = outputs.wants_pictures(output)
    if not to_pictures:
        check_output(output, "chunks")
    if size and not to_pictures:
        raise InputError(f"--size is for pictures, and {output} is none: leave it out")
    matrices = cs.open_set(data, **opening)
    source, from_table = sets.coefficient_source(matrices, basis, scheduler)
    with sets.naming_files(matrices):
        if to_pictures:
            written = outputs.write_pictures(output, basis, source, data, size)
            return {"output": output, **written}
        shape = outputs.write_result(output, basis, matrices, source, from_table, True)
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
    """Describe a saved model, or a compressed array."""
    from commonsvd.applications.estimator import parameters_of
    from commonsvd.io.stored.classes import stored_name
    from commonsvd.io.stored.models import load_plain

    if model.suffix.lower() == ".csz" and not plot:
        from commonsvd.io.compressed import summary

        return {"class": "CompressedArray", **summary(model)}
    loaded = load_plain(model)
    kind = stored_name(type(loaded))
    basis = _basis_of(loaded)
    if basis is not None:
        from commonsvd.cli.basis import verdicts

        _draw_alone(plot, basis)
        outliers = verdicts.outlier_rows(basis)
        return {"class": kind, **verdicts.facts(basis), "outliers": outliers}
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
    if kind == "AdapterBases":
        from commonsvd.cli.basis import adapters

        return {"class": kind, **adapters.facts(loaded)}
    parameters = parameters_of(loaded) if hasattr(loaded, "fit") else {}
    return {"class": kind, **parameters}


def _check_table(path: Path | None) -> None:
    from commonsvd.io.output.writing import check_output

    if path:
        check_output(path, "table")


def _draw_alone(path: Path | None, basis: Any) -> None:
    from commonsvd.cli.basis.verdicts import draw

    draw(path, basis, None)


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
