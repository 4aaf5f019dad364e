"""`commonsvd svd`, `pca`, `kpca` and `lstsq`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import (
    ByPosition,
    Device,
    OptionalOutput,
    Plot,
    SavedModel,
    Scheduler,
    Seed,
    parse_rank,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, files_written
from commonsvd.errors import InputError

app = group()

Data = Annotated[
    Path,
    Argument(
        help="A table or matrix, with one sample in each row, or a folder of images."
    ),
]
Standardize = Annotated[
    bool, Option("--standardize", help="Scale each column to variance one first.")
]
Tolerance = Annotated[
    float, Option(help="Relative error allowed in each value that is iterated for.")
]

_LISTED = 20  # components or columns in a printed table


@command(app)
@reading_options(labels=True)
def svd(
    data: Annotated[
        Path,
        Argument(help="A dense or sparse matrix, a stack of matrices, or a picture."),
    ],
    reading: Reading,
    rank: Annotated[
        str | None,
        Option("--rank", "-k", help="A count, a share of the energy (0.9), or auto."),
    ] = None,
    full: Annotated[
        bool, Option("--full", help="The long form, with square U and Vh.")
    ] = False,
    tol: Tolerance = 1e-6,
    output: OptionalOutput = None,
    plot: Plot = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Factorise a matrix, and write U, S and Vh. For a picture, -o can also name its rank-k version."""
    import commonsvd as cs
    from commonsvd.cli.components import picture_matrix, picture_report
    from commonsvd.cli.inputs.samples import as_rows, open_matrix
    from commonsvd.io.files.names import by_field, loaded_naming
    from commonsvd.io.output.writing import write_arrays
    from commonsvd.io.pictures.images import is_image

    wanted: Any = (
        rank
        if rank in (None, "auto")
        else _how_many(rank, "--rank", "auto, a count (5)")
    )
    redrawn = output if output and is_image(data) and is_image(output) else None
    if redrawn and wanted is None:
        raise InputError(
            f"{output} would only be a copy of the picture: choose its rank with --rank"
        )
    picture, loaded = picture_matrix(data, reading) if is_image(data) else (None, None)
    loaded = loaded or open_matrix(data, output, reading, (2, 3))
    if plot and len(loaded.values.shape) > 2:
        raise InputError(
            f"{data} is a stack of matrices, which has no one scree plot: leave out --plot"
        )
    result = cs.svd(
        as_rows(loaded.values, data, scheduler),
        wanted,
        full_matrices=full,
        tol=tol,
        random_state=seed,
    )
    report: Report = {
        "shape": loaded.values.shape,
        "kept": result.S.shape[-1],
        "singular_values": result.S,
    }
    report["rank"] = result.numerical_rank() if wanted in (None, "auto") else None
    report["residual"] = result.residual if result.n_iter else None
    if picture is not None and wanted is not None:
        report |= picture_report(picture, result, redrawn)
    written = [redrawn] if redrawn else None
    if output and not redrawn:
        namings = {
            "U": loaded_naming(loaded, "matrix", "row"),
            "Vh": loaded_naming(loaded, "matrix", "column"),
        }
        namings["S"] = {
            "row_names": loaded.matrix_names,
            "row_title": loaded.matrix_title,
        }
        names = by_field(namings)
        written = write_arrays(
            output,
            {"U": result.U, "S": result.S, "Vh": result.Vh},
            inputs=[data],
            **names,
        )
    if plot:
        from commonsvd.io.output.figures import write_figure

        write_figure(plot, cs.plot.scree(result))
    return {
        **report,
        "output": written and files_written(written),
        "written": written,
        "notes": loaded.notes or None,
    }


@command(app)
@reading_options(labels=True)
def pca(
    data: Data,
    reading: Reading,
    components: Annotated[
        str | None,
        Option(
            "--components",
            "--rank",
            "-k",
            help="A count or a share of the variance (0.9). By default up to 20.",
        ),
    ] = None,
    standardize: Standardize = False,
    whiten: Annotated[
        bool, Option("--whiten", help="Scale the scores to variance one.")
    ] = False,
    tol: Tolerance = 1e-6,
    output: OptionalOutput = None,
    saved_model: SavedModel = None,
    plot: Plot = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Find principal components, and write the scores. An .npz, .mat, .h5 or .nc output also gets the axes."""
    import commonsvd as cs
    from commonsvd.cli.components import draw_components, write_scores
    from commonsvd.cli.inputs.samples import (
        check_savable,
        read_samples,
        save_with_names,
    )
    from commonsvd.linalg.pca.routes import pca as find_components

    check_savable(saved_model, standardize)
    loaded, rows = read_samples(data, output, reading, standardize, scheduler)
    wanted: Any = (
        min(_LISTED, *loaded.values.shape)
        if components is None
        else _how_many(components, "--components")
    )
    model = (
        cs.PCA(wanted, whiten=whiten, tol=tol, random_state=seed).fit(rows)
        if saved_model
        else None
    )
    found = (
        model.principal_
        if model
        else find_components(rows, wanted, tol=tol, random_state=seed)
    )
    scores = found.scores(rows, whiten) if output or plot else None
    facts = {
        "components": found.axes,
        "explained_variance": found.variances,
        "mean": found.mean,
    }
    write_scores(output, scores, facts, loaded)
    save_with_names(saved_model, model, loaded)
    draw_components(plot, found, scores, loaded)
    listed = zip(
        range(1, len(found.axes) + 1),
        found.variances,
        found.shares,
        found.shares.cumsum(),
        strict=True,
    )
    names = loaded.column_names if len(found.mean) <= _LISTED else None
    return {
        "shape": loaded.values.shape,
        "singular_values": found.singular_values,
        "without_variance": int((found.singular_values == 0).sum()) or None,
        "tied_components": [f"{start + 1} to {stop}" for start, stop in found.ties] or None,
        "written": output,
        "notes": loaded.notes or None,
        "components": [dict(zip(("component", "variance", "share", "cumulative"), row, strict=True)) for row in listed],
        "loadings": names and [
            {"column": name, **{f"PC{k + 1}": weight for k, weight in enumerate(weights[:5])}}
            for name, weights in zip(names, found.axes.T, strict=True)
        ],
    }  # fmt: skip


@command(app)
@reading_options(labels=True)
def kpca(
    data: Data,
    reading: Reading,
    components: Annotated[
        int, Option("--components", "--rank", "-k", min=1, help="How many components.")
    ] = 2,
    kernel: Annotated[
        str, Option(help="rbf, linear, poly, sigmoid, cosine or precomputed.")
    ] = "rbf",
    gamma: Annotated[
        float | None, Option(help="The kernel's factor. By default 1 / columns.")
    ] = None,
    degree: Annotated[int, Option(help="Degree of the polynomial kernel.")] = 3,
    coef0: Annotated[
        float, Option(help="Constant of the polynomial and sigmoid kernels.")
    ] = 1.0,
    standardize: Standardize = False,
    tol: Tolerance = 1e-4,
    memory: Annotated[
        float, Option(min=1, help="Megabytes for kernel values and landmarks.")
    ] = 800,
    output: OptionalOutput = None,
    saved_model: SavedModel = None,
    plot: Plot = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Find kernel principal components, and write the scores."""
    import commonsvd as cs
    from commonsvd.cli.components import draw_components, write_scores
    from commonsvd.cli.inputs.samples import (
        check_savable,
        read_samples,
        save_with_names,
    )
    from commonsvd.linalg.kernel_pca.fitting import fit_components, suited_rows
    from commonsvd.linalg.svd.subspaces import Stopping

    check_savable(saved_model, standardize)
    loaded, rows = read_samples(data, output, reading, standardize, scheduler)
    options: dict[str, Any] = {
        "kernel": kernel,
        "gamma": gamma,
        "degree": degree,
        "coef0": coef0,
    }
    options["memory"] = memory * 1e6
    model = (
        cs.KernelPCA(components, tol=tol, random_state=seed, **options).fit(rows)
        if saved_model
        else None
    )
    stopping = Stopping(tol, random_state=seed)
    found = (
        model.result_
        if model
        else fit_components(suited_rows(rows, kernel), components, stopping, **options)
    )
    scores, eigenvalues = (
        found.scores.astype(rows.dtype),
        found.eigenvalues.astype(rows.dtype),
    )
    write_scores(output, scores, {"eigenvalues": eigenvalues}, loaded)
    save_with_names(saved_model, model, loaded)
    draw_components(plot, found, scores, loaded)
    scaled = kernel in ("rbf", "poly", "polynomial", "sigmoid")
    return {
        "shape": loaded.values.shape,
        "kernel": kernel,
        "gamma": found.expansion.kernel.gamma if scaled else None,
        "eigenvalues": eigenvalues,
        "error_bound": found.error,
        "negative_eigenvalue": found.negative or None,
        "written": output,
        "notes": loaded.notes or None,
    }


@command(app)
@reading_options(labels=True)
def lstsq(
    data: Annotated[Path, Argument(help="The matrix A, or a file that also holds b.")],
    reading: Reading,
    rhs: Annotated[
        Path | None,
        Argument(help="The right-hand sides b, if they are in a file of their own."),
    ] = None,
    target: Annotated[
        str | None,
        Option(help="Where b is in DATA: columns, by name or number, or a variable."),
    ] = None,
    intercept: Annotated[
        bool, Option("--intercept", help="Add a column of ones to A.")
    ] = False,
    by_position: ByPosition = False,
    output: OptionalOutput = None,
) -> Report:
    """Solve Ax ≈ b by least squares, and write x."""
    import commonsvd as cs
    from commonsvd.cli.inputs.regression import read_problem
    from commonsvd.io.output.writing import check_output, write_array

    if output:
        check_output(output)
    matrix, targets = read_problem(data, rhs, target, intercept, by_position, reading)
    fit = cs.lstsq(matrix.values, targets.values)
    terms, names = matrix.column_names, targets.column_names
    if output:
        write_array(
            output,
            fit.x,
            row_names=terms,
            column_names=names,
            row_title="term",
            name="x",
        )
    headings = (
        [f"x for {name}" for name in names or range(1, fit.x.shape[1] + 1)]
        if fit.x.shape[1] > 1
        else ["x"]
    )
    single = fit.x.shape[1] == 1
    left_out = [
        terms[column] if terms else f"column {column + 1 - intercept}"
        for column in fit.left_out
    ]
    return {
        "shape": matrix.values.shape,
        "rank": fit.rank,
        "left_out": left_out or None,
        "condition": fit.condition,
        "residual": fit.residual[0] if single else fit.residual,
        "x": fit.x[:, 0] if single else fit.x,
        "written": output,
        "notes": matrix.notes + targets.notes or None,
        "coefficients": terms and [
            {"term": term, **dict(zip(headings, row, strict=False))} for term, row in zip(terms, fit.x, strict=True)
        ],
    }  # fmt: skip


def _how_many(text: Any, name: str, choices: str = "a count (5)") -> int | float:
    with suppress(InputError):
        if (isinstance(wanted := parse_rank(text), int) and wanted > 0) or (
            isinstance(wanted, float) and 0 < wanted < 1
        ):
            return wanted
    raise InputError(
        f"{name} is {text!r}: give {choices} or a share between 0 and 1 (0.9)"
    )
