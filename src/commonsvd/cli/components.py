"""The files and figures of `commonsvd svd`, `pca` and `kpca`."""

from pathlib import Path
from typing import Any

import numpy as np

import commonsvd as cs
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report
from commonsvd.engine.labels.axis import labels_from_file
from commonsvd.io.files.loaded import Loaded
from commonsvd.io.files.names import by_field, loaded_naming
from commonsvd.io.output.writing import ARCHIVE_ENDINGS, write_array, write_arrays
from commonsvd.linalg.svd.factors import SVD


def picture_matrix(path: Path, reading: Reading) -> tuple[np.ndarray, Loaded]:
    """A picture, and the matrix in which its colour channels stand side by side."""
    from commonsvd.io.pictures.images import read_image
    from commonsvd.io.sets import refuse_for_images

    refuse_for_images(reading, path)
    picture = read_image(path, colour=True, channel=reading["key"])
    return picture, Loaded(picture.reshape(len(picture), -1))


def picture_report(picture: np.ndarray, factors: SVD, output: Path | None) -> Report:
    """The storage and the quality of the picture that the factors make, which is written to `output`."""
    from commonsvd.applications.codec.quality import psnr, white
    from commonsvd.io.pictures.images import write_image

    redrawn = factors.reconstruct().reshape(picture.shape)
    if picture.dtype.kind in "iu":
        limits = np.iinfo(picture.dtype)
        redrawn = redrawn.round().clip(limits.min, limits.max).astype(picture.dtype)
    if output:
        write_image(output, redrawn)
    numbers = sum(part.size for part in factors)
    return {
        "numbers_stored": numbers,
        "storage_saved": 1 - numbers / picture.size,
        "psnr": psnr(picture, redrawn),
        "white": white(picture),
    }


def score_names(count: int) -> list[str]:
    return [f"PC{k + 1}" for k in range(count)]


def write_scores(
    output: Path | None, scores: Any, others: dict[str, Any], loaded: Loaded
) -> None:
    """The scores alone, or with the other arrays where the format holds several."""
    if output is None:
        return
    naming = {
        "column_names": score_names(scores.shape[1]),
        **loaded_naming(loaded, "row"),
    }
    if output.suffix.lower() in ARCHIVE_ENDINGS:
        mean = {"row_names": loaded.column_names, "row_title": loaded.column_title}
        namings = {
            "scores": naming,
            "components": loaded_naming(loaded, "column"),
            "mean": mean,
        }
        write_arrays(output, {"scores": scores, **others}, **by_field(namings))
    else:
        write_array(output, scores, **naming)


def draw_components(path: Path | None, model: Any, scores: Any, loaded: Loaded) -> None:
    """Scree and score plots, and the loadings if the model has axes."""
    if path is None:
        return
    from commonsvd.io.output.figures import write_figure
    from commonsvd.plot.canvas import canvas

    panels = 3 if hasattr(model, "axes") else 2
    figure, (axes,) = canvas(None, 1, panels, (4.5 * panels, 4.2))
    cs.plot.scree(model, ax=axes[0])
    cs.plot.scores(scores[:, :2], loaded.row_names, ax=axes[1])
    if panels == 3:
        cs.plot.loadings(
            model,
            labels_from_file(loaded.column_names, loaded.column_title),
            ax=axes[2],
        )
    write_figure(path, figure)
