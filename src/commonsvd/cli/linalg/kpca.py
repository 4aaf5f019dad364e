"""`commonsvd kpca`."""

from typing import Annotated, Any

from typer import Option

from commonsvd.cli.command import command, group
from commonsvd.cli.linalg.options import (
    Samples,
    Standardize,
    Tolerance,
)
from commonsvd.cli.options import (
    Device,
    OptionalOutput,
    Plot,
    SavedModel,
    Scheduler,
    Seed,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report

app = group()

_KERNELS_WITH_GAMMA = ("rbf", "poly", "polynomial", "sigmoid")
_MEGABYTE = 1e6


@command(app)
@reading_options(labels=True)
def kpca(
    data: Samples,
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
    from commonsvd.cli.inputs.samples import open_samples, real_rows
    from commonsvd.cli.linalg.saved_models import save_kernel_pca
    from commonsvd.cli.linalg.scores import draw_components, write_scores
    from commonsvd.cli.options import check_model_path
    from commonsvd.linalg.kernel_pca.fitting import (
        fit_components,
        kernel_scaling,
        suited_rows,
    )
    from commonsvd.linalg.svd.subspaces import Stopping

    check_model_path(saved_model)
    loaded = open_samples(data, output, reading)
    rows = real_rows(loaded.values, data, scheduler)
    scaling = kernel_scaling(rows, kernel) if standardize else None
    if scaling:
        rows = scaling.applied(rows)
    options: dict[str, Any] = {
        "kernel": kernel,
        "gamma": gamma,
        "degree": degree,
        "coef0": coef0,
        "memory": memory * _MEGABYTE,
    }
    stopping = Stopping(tol, random_state=seed)
    found = fit_components(suited_rows(rows, kernel), components, stopping, **options)

    scores = found.scores.astype(rows.dtype)
    eigenvalues = found.eigenvalues.astype(rows.dtype)
    if output:
        write_scores(output, scores, {"eigenvalues": eigenvalues}, loaded)
    if saved_model:
        options |= {"n_components": components, "tol": tol, "random_state": seed}
        save_kernel_pca(saved_model, found, scaling, loaded, rows.dtype, **options)
    if plot:
        draw_components(plot, found, scores, loaded)

    has_gamma = kernel in _KERNELS_WITH_GAMMA
    return {
        "shape": loaded.values.shape,
        "kernel": kernel,
        "gamma": found.expansion.kernel.gamma if has_gamma else None,
        "eigenvalues": eigenvalues,
        "error_bound": found.error,
        "negative_eigenvalue": found.negative or None,
        "notes": loaded.notes or None,
    }
