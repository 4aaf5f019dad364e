"""`commonsvd fit`, `apply` and `info`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group, source_of
from commonsvd.cli.options import Axis, Blocks, Device, Output, Plot, Scheduler, parse_blocks, parse_rank
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group()

Data = Annotated[list[Path], Argument(help="Sets in .npy, .npz, .mat, HDF5 or Zarr files, images, or folders.")]
Model = Annotated[Path, Argument(help="A model file.")]


@command(app)
@reading_options()
def fit(
    data: Data,
    output: Output,
    reading: Reading,
    p: Annotated[str, Option("--p", help="Power of each matrix's term, or auto.")] = "1",
    q: Annotated[float, Option("--q", help="Power of the weights.")] = 1.0,
    rank: Annotated[str | None, Option(help="Vectors to keep: 5, a pair 5,3, or a share of the energy 0.9.")] = None,
    normalize: Annotated[str | None, Option(help="rc, margins, correspondence or unit.")] = None,
    center: Annotated[bool, Option("--center", help="Subtract the mean matrix.")] = False,
    whiten: Annotated[bool, Option("--whiten", help="Whiten covariance matrices by their mean.")] = False,
    symmetric: Annotated[bool, Option("--symmetric", help="One basis for both sides.")] = False,
    refine: Annotated[str | None, Option(help="Then optimise directly: l4, l1, diagonal or energy.")] = None,
    weights: Annotated[Path | None, Option(help="A file with one weight for each matrix.")] = None,
    blocks: Blocks = None,
    axis: Axis = None,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Learn a common basis for a set of matrices, images or image blocks."""
    import commonsvd as cs
    from commonsvd.basis.fitting import fit_and_refine
    from commonsvd.basis.recipe import Recipe

    recipe = Recipe(_parse_power(p), q, parse_rank(rank), normalize, center, whiten, symmetric)
    matrices = cs.open_set(data, axis=axis, blocks=parse_blocks(blocks), **reading)
    source = source_of(matrices, matrices.title, scheduler).weighted(weights and _read_weights(weights), str(weights))
    basis = fit_and_refine(source, recipe, refine)[0]
    cs.save(basis, output)
    _draw(plot, basis, matrices)
    dominant = basis.diagnosis.dominant if basis.diagnosis else {}
    rows = [{"dominant_matrix": matrices.name(index), "share": share} for index, share in dominant.items()]
    return {"model": output, **_facts(basis), "dominant": rows or None, "notes": matrices.notes or None}


@command(app)
@reading_options()
def apply(
    model: Model,
    data: Data,
    output: Output,
    reading: Reading,
    inverse: Annotated[bool, Option("--inverse", help="Turn coefficients back into matrices.")] = False,
    blocks: Blocks = None,
    axis: Axis = None,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Write the coefficients of a set in a fitted basis. Output to .npy or .h5 is streamed."""
    import commonsvd as cs
    from commonsvd.io.writing import check_output, write_chunks

    basis = _basis_of(cs.load(model))
    if basis is None:
        raise InputError(f"{model} does not hold a basis: make one with commonsvd fit")
    check_output(output, "chunks")
    matrices = cs.open_set(data, axis=axis, blocks=parse_blocks(blocks), **reading)
    shape = write_chunks(output, basis.stream(source_of(matrices, matrices.title, scheduler), inverse=inverse))
    _draw(plot, basis, None if inverse else matrices)
    return {"output": output, "shape": shape, "notes": matrices.notes or None}


@command(app)
def info(model: Model, plot: Plot = None) -> Report:
    """Describe a saved model."""
    import commonsvd as cs

    loaded = cs.load(model)
    if (basis := _basis_of(loaded)) is not None:
        _draw(plot, basis, None)
        return {"class": type(loaded).__name__, **_facts(basis)}
    if plot:
        raise InputError(f"{model} holds a {type(loaded).__name__}, and --plot draws only bases: leave it out")
    return {"class": type(loaded).__name__, **(loaded.get_params() if hasattr(loaded, "get_params") else {})}


def _parse_power(text: str) -> float | str:
    from fractions import Fraction

    try:
        return text if text == "auto" else float(Fraction(text))
    except (ValueError, ArithmeticError):
        raise InputError(f"--p is {text!r}: give a number above zero, such as 0.5, or auto") from None


def _read_weights(path: Path) -> Any:
    from commonsvd.io.arrays import open_array

    values = open_array(path, ndim=(1, 2), gaps=False).values
    return values.reshape(-1) if 1 in values.shape else values


def _basis_of(model: Any) -> Any:
    from commonsvd.basis.result import Basis

    basis = getattr(model, "basis_", model)
    return basis if isinstance(basis, Basis) else None


def _draw(path: Path | None, basis: Any, matrices: Any) -> None:
    if path:
        import commonsvd as cs
        from commonsvd.io.figures import write_figure

        write_figure(path, cs.plot.overview(basis, matrices))


def _facts(basis: Any) -> Report:
    return {"shape": basis.shape, "rank": basis.rank, **basis.describe()}
