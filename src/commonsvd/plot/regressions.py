"""How a regression fits its rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from commonsvd.engine.checks import as_array, check_count, computed
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.canvas import AxesGrid, canvas
from commonsvd.types import Data

if TYPE_CHECKING:
    from commonsvd.linalg.regression.fit import LeastSquares

_MOST_POINTS = 5000  # more only hide each other, and make large files
_PANEL_SIDE = 3.6  # inches


def regression(
    fit: "LeastSquares[Any]",
    A: Data,
    b: Data,
    *,
    target: int = 0,
    ax: AxesGrid | None = None,
) -> Figure:
    """Draw b and the residuals against the fitted values.

    If a ridge was chosen, a third panel has the held-out error of each penalty.

    Parameters
    ----------
    fit : LeastSquares
        The real fit of one matrix.
    A, b : array_like
        The fitted rows or others, as `lstsq` takes them. At most 5,000 are drawn.
    target : int, default 0
        Which column of b, counted from 0.
    ax : two or three Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the fit is complex or of a stack, or b does not suit it.

    Examples
    --------
    >>> import commonsvd as cs
    >>> A, b = [[0], [1], [2], [3]], [1, 2, 5, 6]
    >>> figure = cs.plot.regression(cs.lstsq(A, b, intercept=True), A, b)
    """
    if fit.route == "stack" or np.iscomplexobj(to_numpy(fit.x)):
        raise InputError("only the real fit of one matrix can be drawn: leave it out")
    fitted = np.c_[np.atleast_1d(to_numpy(computed(fit.predict(A))))]
    given = np.c_[as_array(aligned(b, "b", first_axis(A), "A"), "b", (1, 2))]
    if given.shape != fitted.shape:
        raise InputError(
            f"b has shape {given.shape} and the fitted values {fitted.shape}: "
            "pass a value for each row and target"
        )
    target = check_count(target, "target", least=0, most=given.shape[1] - 1)
    shown = np.random.default_rng(0).permutation(len(given))[:_MOST_POINTS]
    fitted = fitted[shown, target]
    given = given[shown, target]

    count = 2 if fit.penalties is None else 3
    figure, (panels,) = canvas(ax, 1, count, (_PANEL_SIDE * count, _PANEL_SIDE))
    name = fit.targets[target] if fit.targets else "b"
    _draw_points(panels[0], fitted, given, str(name))
    middle = fitted.mean()
    panels[0].axline((middle, middle), slope=1, color="0.3", linewidth=0.8)
    _draw_points(panels[1], fitted, given - fitted, "residual")
    panels[1].axhline(0, color="0.3", linewidth=0.8)
    if fit.penalties is not None:
        panels[2].semilogx(fit.penalties, fit.validation_errors, ".-")
        panels[2].axvline(fit.ridge, color="0.3", linestyle="--", linewidth=0.8)
        panels[2].set(xlabel="ridge", ylabel="leave-one-out error")
    return figure


def _draw_points(panel: Axes, x: np.ndarray, y: np.ndarray, title: str) -> None:
    panel.plot(x, y, ".", markersize=4, alpha=0.6)
    panel.set_xlabel("fitted")
    panel.set_ylabel(title, parse_math=False)
