"""`commonsvd paper`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import Seed
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group()

_DATA_HELP = (
    "Folder of the paper's data: images, and 105.mat or 130.mat, in it or in its "
    "cvg_ugr and cwru folders."
)
_HIGHEST_DRAWN = 1000  # Hz, which shows the first harmonics of the faults' rates


@command(app)
def paper(
    data: Annotated[Path | None, Argument(help=_DATA_HELP)] = None,
    output: Annotated[
        Path, Option("--output", "-o", help="Folder for the figures.")
    ] = Path("commonsvd-paper"),
    draws: Annotated[
        int,
        Option(
            min=1, help="Random sets for each number of ones in the third experiment."
        ),
    ] = 10,
    seed: Seed = 0,
) -> Report:
    """Rerun the paper's three experiments, and draw their figures. Without data,
    bundled and generated data serve.
    """
    import commonsvd as cs
    from commonsvd.applications.paper.bearings import simulated_bearing
    from commonsvd.applications.paper.blocks import study_blocks
    from commonsvd.applications.paper.planted import sweep_powers
    from commonsvd.engine.checks import check_seed
    from commonsvd.io.output.figures import write_figure
    from commonsvd.io.pictures.photographs import bundled_photographs
    from commonsvd.plot.paper import block_bases, power_sweep

    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file: give a folder for the three figures")
    bearings, images = ([], []) if data is None else _find(data)
    if not bearings:
        bearings = [simulated_bearing(check_seed(seed))]
    first = bearings[0]
    blocks = cs.open_set(images or bundled_photographs(), blocks=8)
    study = study_blocks(blocks)
    sweep = sweep_powers(draws, check_seed(seed))
    figures = {
        "figure-1.png": cs.plot.lags(
            first.analysis,
            markers={first.fault: first.fault_rate},
            max_frequency=_HIGHEST_DRAWN,
            title=first.name,
        ),
        "figure-2.png": block_bases(study),
        "figure-3.png": power_sweep(sweep),
    }
    output.mkdir(exist_ok=True)
    for name, figure in figures.items():
        write_figure(output / name, figure)
    origin = "bundled photographs"
    if images:
        origin = f"{len(images)} from {images[0].parent}"
    return {
        "images": origin,
        "blocks": len(blocks),
        "figures": [output / name for name in figures],
        "lags": [bearing.row() for bearing in bearings],
        "solvers": first.solver_rows(),
        "block_bases": study.rows(),
        "planted": sweep.rows(),
    }


def _subfolder(folder: Path, name: str) -> Path:
    """The folder of that name within `folder`, or else `folder` itself."""
    return folder / name if (folder / name).is_dir() else folder


def _find(folder: Path) -> tuple[list[Any], list[Path]]:
    """The bearing records and the images that a folder holds."""
    import commonsvd as cs
    from commonsvd.applications.paper.bearings import RECORDS, Bearing
    from commonsvd.cli.inputs.signals import read_signal
    from commonsvd.io.pictures.images import is_image

    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. {_DATA_HELP}")
    records = _subfolder(folder, "cwru")
    pictures = _subfolder(folder, "cvg_ugr")
    bearings = []
    for number, (fault, per_turn) in RECORDS.items():
        path = records / f"{number}.mat"
        if not path.is_file():
            continue
        turns_a_second = float(cs.read(path, key=f"X{number}RPM").item()) / 60
        values = read_signal(path, key=f"X{number}_DE_time").values
        bearings.append(Bearing(path.name, values, fault, per_turn * turns_a_second))
    images = sorted(
        path
        for path in pictures.iterdir()
        if is_image(path) and not path.name.startswith(".")
    )
    if not bearings and not images:
        raise InputError(
            f"{folder} holds no images and no bearing records. {_DATA_HELP}"
        )
    return bearings, images
