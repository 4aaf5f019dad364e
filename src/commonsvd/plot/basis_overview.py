"""One page that shows a basis and how well it suits its set."""

import warnings
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from commonsvd.basis.model.basis import Basis, source_for_basis
from commonsvd.basis.model.judging.measures import measure
from commonsvd.basis.model.judging.residuals import residuals_of
from commonsvd.basis.model.judging.stability import Stability
from commonsvd.engine.sources.source import Source
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.plot.bases import HoldsBasis, basis, basis_in, spectra, vector_count
from commonsvd.plot.set_matrices import can_draw, matrices
from commonsvd.plot.verdicts import draw_residuals, draw_scores
from commonsvd.types import Data

# What fits across the page.
_VECTORS = 6
_MATRICES = 6
_WIDTH = 12  # inches
_VECTOR_ROW_HEIGHT = 1.9
_PANEL_ROW_HEIGHT = 3.3
# A hundred fits of a set within these limits take about as long as drawing the page.
_QUICK_VALUES = 500_000
_QUICK_SIDE = 256


def overview(
    fitted: Basis | HoldsBasis,
    A: Data | None = None,
    *,
    stability: Stability | Literal["auto"] | None = "auto",
    reference: ArrayLike | None = None,
    label: str = "reference",
) -> Figure:
    """Draw the vectors, the spectra, and the scores, residuals and some of a set.

    Parameters
    ----------
    fitted : Basis or CommonSVD
        What to draw.
    A : array_like of shape (K, n, m), optional
        The set. Without it, only the vectors and the spectra are drawn.
    stability : Stability, "auto" or None, default "auto"
        What `Basis.stability` found, for bands around the vectors. "auto" finds it if
        `A` is small and is the set that a basis without refinement was fitted to.
    reference : array_like of shape (length, k), optional
        Columns to draw beneath the basis functions, such as DCT-II.
    label : str, default "reference"
        The reference's name.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the matrices do not suit the basis.

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> figure = cs.plot.overview(cs.csvd(A), A)
    """
    model = basis_in(fitted)
    source = None if A is None else source_for_basis(model, A)
    if isinstance(stability, str):
        stability = None if source is None else _quick_stability(model, source)

    sides = 2 if model.side == "both" else 1
    count = min(_VECTORS, vector_count(model))
    shows_matrices = source is not None and can_draw(model, source)
    heights = [_PANEL_ROW_HEIGHT] * (2 if shows_matrices else 1)
    if count:
        heights.insert(0, _VECTOR_ROW_HEIGHT * sides + 0.4)
    figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    grid = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)
    rows = iter(grid.flat)

    if count:
        row = next(rows)
        axes = row.subplots(sides, count, squeeze=False)
        basis(
            model, count, stability=stability, reference=reference, label=label, ax=axes
        )
        if stability:
            row.suptitle(
                f"Bands and angles hold 95% of {stability.n_resamples} resampled fits",
                fontsize="medium",
            )
    _draw_panels(next(rows), model, source)
    if source and shows_matrices:
        count = min(_MATRICES, source.length or 0)
        matrices(model, source, count, ax=next(rows).subplots(2, count))  # type: ignore[arg-type]
    return figure


def _quick_stability(model: Basis, source: Source) -> Stability | None:
    is_small = source.size <= _QUICK_VALUES and max(source.item_shape) <= _QUICK_SIDE
    if not is_small or type(model) is not Basis or not source.repeatable:
        return None
    try:
        with warnings.catch_warnings(action="error", category=AccuracyWarning):
            return model.stability(source)
    except (InputError, AccuracyWarning):  # too few matrices, or not the fitted ones
        return None


def _draw_panels(row: Any, model: Basis, source: Source | None) -> None:
    """The spectra, then the scores and the residuals where they say anything."""
    if source is None:
        spectra(model, ax=row.subplots())
        return
    measures = measure(source, model)
    found = residuals_of(source, measures)
    has_scores = 0 not in model.rank
    has_residuals = model.rank != model.shape
    panels = iter(np.ravel(row.subplots(1, 1 + has_scores + has_residuals)))
    spectra(model, ax=next(panels))
    if has_scores:
        draw_scores(next(panels), model, measures, found)
    if has_residuals:
        draw_residuals(next(panels), found)
