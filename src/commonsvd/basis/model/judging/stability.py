"""How far the vectors of a basis move when its set is resampled."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.model.energies import unit_vectors
from commonsvd.basis.model.judging.outliers import FEWEST_MATRICES
from commonsvd.basis.model.judging.record import name_list
from commonsvd.engine.progress import progress
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.summaries import summary_html, summary_text

# The basis of the set in which each matrix occurs so many times.
Refit: TypeAlias = Callable[[np.ndarray], Any]

_LEVEL = 0.95  # the share of the resamples within an angle or a band
_BANDED = 16  # leading vectors with bands, for which every resample is kept
_UNSTABLE_DEGREES = 20  # a third of the vector is then another one
_SAME_DEGREES = 2  # a repeated fit is far closer, also in float32


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """The angles, in degrees, within which 95% of the resampled fits stay.

    It unpacks as `left, right`. A side without vectors has None throughout.

    Attributes
    ----------
    left, right : ndarray of shape (r,) and (s,)
        For each vector of U and of V. 90 means that it gives way to another.
    left_span, right_span : float
        The largest principal angle of the span of all of them. If it is small, unstable
        vectors only mix with each other, and the reconstruction is stable.
    left_bands, right_bands : ndarray of shape (2, n, k) and (2, m, k)
        The lower and upper ends of 95% of the values of each entry, for the first 16
        vectors at most. Those of complex vectors are of the modulus.
    n_resamples : int
        How many times the set was drawn.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.random.default_rng(0).normal(size=(40, 3, 5)) * [[9], [1], [1]]
    >>> (cs.csvd(A).stability(A).left < 5).tolist()
    [True, False, False]
    """

    left: Any
    right: Any
    left_span: float | None
    right_span: float | None
    left_bands: Any
    right_bands: Any
    n_resamples: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.left, self.right))

    @property
    def unstable(self) -> list[str]:
        """The vectors that move by over 20°, as "u2" or "v0", counted from 0."""
        names = []
        for letter, angles in zip("uv", self, strict=True):
            if angles is not None:
                places = np.flatnonzero(angles > _UNSTABLE_DEGREES)
                names += [f"{letter}{place}" for place in places]
        return names

    def describe(self) -> dict[str, Any]:
        """The facts of the summary that printing shows.

        Returns
        -------
        dict
            Numbers, vectors and text, by name.
        """
        facts = {
            "left_angles": self.left,
            "left_span_angle": self.left_span,
            "right_angles": self.right,
            "right_span_angle": self.right_span,
            "unstable": name_list(self.unstable),
        }
        return {key: fact for key, fact in facts.items() if fact is not None}

    @property
    def _title(self) -> str:
        return f"Degrees within which {_LEVEL:.0%} of {self.n_resamples} resamples stay"

    def __repr__(self) -> str:
        return summary_text(self._title, self.describe())

    def _repr_html_(self) -> str:
        return summary_html(self._title, self.describe())


class _Movements:
    """What the resamples do to the vectors of one side."""

    def __init__(self, vectors: np.ndarray | None, by_order: bool) -> None:
        self.vectors = vectors
        self.by_order = by_order
        self.angles: list[np.ndarray] = []
        self.spans: list[float] = []
        self.leading: list[np.ndarray] = []

    def add(self, moved: np.ndarray) -> None:
        if self.vectors is None:
            return
        overlaps = self.vectors.conj().T @ moved
        order = np.arange(len(overlaps))
        if not self.by_order:
            from scipy.optimize import linear_sum_assignment

            _, order = linear_sum_assignment(np.abs(overlaps), maximize=True)
        cosines = overlaps[:, order].diagonal()
        self.angles.append(_degrees(np.abs(cosines)))
        least_cosine = np.linalg.svd(overlaps, compute_uv=False).min()
        self.spans.append(float(_degrees(least_cosine)))

        leading = moved[:, order[:_BANDED]]
        if leading.dtype.kind == "c":
            self.leading.append(np.abs(leading))
        else:
            self.leading.append(leading * np.copysign(1, cosines[:_BANDED]))

    def summed_up(self) -> tuple[Any, Any, Any]:
        """The angles, the span's angle and the bands."""
        if self.vectors is None:
            return None, None, None
        tail = (1 - _LEVEL) / 2
        return (
            np.quantile(self.angles, _LEVEL, axis=0),
            float(np.quantile(self.spans, _LEVEL)),
            np.quantile(self.leading, [tail, 1 - tail], axis=0),
        )


def _degrees(cosines: Any) -> Any:
    return np.degrees(np.arccos(np.minimum(cosines, 1)))


def _movements(basis: Any, fits: Iterator[Any]) -> list[_Movements]:
    # The vectors of a refined basis are in the order of their energy, which is no part
    # of what defines them.
    by_order = not hasattr(basis, "objective_name")
    sides = [_Movements(vectors, by_order) for vectors in unit_vectors(basis)]
    for fit in fits:
        for side, moved in zip(sides, unit_vectors(fit), strict=True):
            side.add(moved)
    return sides


def _is_repeated(basis: Any, refit: Refit, counted: np.ndarray) -> bool:
    """Whether the whole set gives this basis again. The first vectors tell that."""
    sides = _movements(basis, iter([refit(counted.astype(float))]))
    return all(side.angles[0][0] < _SAME_DEGREES for side in sides if side.angles)


def resample(
    basis: Any,
    refit: Refit,
    counted: np.ndarray,
    n_resamples: int,
    rng: np.random.Generator,
) -> Stability:
    """The bootstrap over the matrices that are flagged in `counted`."""
    count = int(counted.sum())
    if count < FEWEST_MATRICES:
        raise InputError(
            f"stability resamples whole matrices, and this set has {count}: "
            f"it needs at least {FEWEST_MATRICES}"
        )
    if 0 in basis.rank:
        raise InputError("this basis has no vectors, so none can move: give it a rank")
    if not _is_repeated(basis, refit, counted):
        warnings.warn(
            "this set does not give this basis again, so the angles include the "
            "difference: pass the set and the weights that were fitted",
            AccuracyWarning,
            stacklevel=3,
        )

    def fits() -> Iterator[Any]:
        with progress("Resampling", n_resamples) as advance:
            for _ in range(n_resamples):
                times = np.zeros(len(counted))
                times[counted] = _draw(count, rng)
                yield refit(times)
                advance(1)

    left, right = (side.summed_up() for side in _movements(basis, fits()))
    angles, spans, bands = zip(left, right, strict=True)
    return Stability(*angles, *spans, *bands, n_resamples)  # type: ignore[call-arg]


def _draw(count: int, rng: np.random.Generator) -> np.ndarray:
    """How often each matrix is drawn. Copies of one alone would not vary."""
    while True:
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        if times.max() < count:
            return times
