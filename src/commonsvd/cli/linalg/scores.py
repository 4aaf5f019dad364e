"""The files and figures of scores, for `pca`, `kpca` and `apply`."""

from pathlib import Path
from typing import Any

import commonsvd as cs
from commonsvd.engine.labels.axis import labels_from_file
from commonsvd.io.files.loaded import Loaded
from commonsvd.io.files.names import by_field, loaded_naming
from commonsvd.io.output.writing import ARCHIVE_ENDINGS, write_array, write_arrays

_PANEL_WIDTH = 4.5  # inches
_PANEL_HEIGHT = 4.2


def score_names(count: int) -> list[str]:
    return [f"PC{k + 1}" for k in range(count)]


def write_scores(
    output: Path, scores: Any, others: dict[str, Any], loaded: Loaded
) -> None:
    """The scores alone, or with the other arrays where the format holds several."""
    naming = {
        "column_names": score_names(scores.shape[1]),
        **loaded_naming(loaded, "row"),
    }
    if output.suffix.lower() not in ARCHIVE_ENDINGS:
        write_array(output, scores, **naming)
        return
    namings = {
        "scores": naming,
        "components": loaded_naming(loaded, "column"),
    }
    by_column = {"row_names": loaded.column_names, "row_title": loaded.column_title}
    for name in ("mean", "scale", "loadings"):
        namings[name] = by_column
    for name in ("t2", "q"):
        namings[name] = loaded_naming(loaded, "row")
    write_arrays(output, {"scores": scores, **others}, **by_field(namings))


def draw_components(path: Path, found: Any, scores: Any, loaded: Loaded) -> None:
    """Scree and score plots, and the loadings if the components have axes."""
    from commonsvd.io.output.figures import write_figure
    from commonsvd.plot.canvas import canvas

    has_axes = hasattr(found, "axes")
    count = 3 if has_axes else 2
    figure, (panels,) = canvas(None, 1, count, (_PANEL_WIDTH * count, _PANEL_HEIGHT))
    cs.plot.scree(found, ax=panels[0])
    shares = getattr(found, "shares", None)
    cs.plot.scores(scores[:, :2], loaded.row_names, shares=shares, ax=panels[1])
    if has_axes:
        names = labels_from_file(loaded.column_names, loaded.column_title)
        cs.plot.loadings(found, names, ax=panels[2])
    write_figure(path, figure)


def draw_biplot(path: Path, found: Any, scores: Any, loaded: Loaded) -> None:
    from commonsvd.io.output.figures import write_figure
    from commonsvd.plot import biplots

    names = labels_from_file(loaded.column_names, loaded.column_title)
    figure = biplots.draw_biplot(found, scores[:, :2], loaded.row_names, names)
    write_figure(path, figure)
