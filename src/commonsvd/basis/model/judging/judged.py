"""The methods by which a basis judges itself."""

import math
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from commonsvd.basis.model.judging.record import FitRecord
from commonsvd.engine.checks import check_count, check_seed
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import real_dtype
from commonsvd.types import Data, RandomState

if TYPE_CHECKING:
    from commonsvd.basis.model.judging.residuals import Residuals
    from commonsvd.basis.model.judging.stability import Stability

# One less the energy kept is good to a hundred roundings, and this is the root of that.
_FAINTEST_ERROR = 2e-7
# The solvers build on this class, so they are found by name when they are needed.
_REFITTING = "commonsvd.basis.refine.refitting:refitting"


class Judged:
    """The part of `Basis` that tells how good it is."""

    energy_kept: float | None
    least_energy_kept: float | None
    record: FitRecord | None

    def _source(self, A: Any) -> Source:
        """A set, checked against the basis and in its order."""
        raise NotImplementedError

    @property
    def error(self) -> float | None:
        """The relative error of the fitted set's reconstruction, √(1 − `energy_kept`).

        It is None where that is. Below 2e-7, `residuals` tells it more exactly.
        """
        if self.energy_kept is None:
            return None
        return math.sqrt(max(0.0, 1 - self.energy_kept))

    @property
    def outliers(self) -> list[int] | None:
        """The positions of the matrices that `robust=True` left out, or else None."""
        return self.record.outliers if self.record else None

    def _verdict(self, is_whole: bool) -> dict[str, Any]:
        """For the summary. A whole basis loses nothing."""
        decided = self.record.describe() if self.record else {}
        return decided | self._error_facts(is_whole)

    def _error_facts(self, is_whole: bool) -> dict[str, Any]:
        error = self.error
        if error is not None and (is_whole or error >= _FAINTEST_ERROR):
            return {"error": error}
        if error is not None:
            return {"error_at_most": _FAINTEST_ERROR}
        if self.least_energy_kept is not None:
            most = math.sqrt(max(0.0, 1 - self.least_energy_kept))
            return {"error_at_most": max(most, _FAINTEST_ERROR)}
        return {"error": "not measured: see residuals"}

    def residuals(self, A: Any) -> "Residuals":
        """‖A − its reconstruction‖ for each matrix of a set, with the outliers named.

        Parameters
        ----------
        A : array_like of shape (K, n, m)
            The fitted set or another, in any form that `csvd` takes. It is read once.

        Returns
        -------
        Residuals of shape (K,)
            An array in the data's units, with `outliers`, `relative` and `error`. A
            tensor gives a plain tensor, and `find_outliers` its outliers.

        Raises
        ------
        InputError
            As `transform` does.

        Examples
        --------
        >>> import commonsvd as cs, numpy as np
        >>> A = np.array([np.diag([9.0, 3.0]), np.diag([8.0, -4.0])])
        >>> cs.csvd(A, rank=1).residuals(A).tolist()
        [3.0, 4.0]
        """
        source = self._source(A)
        residuals = self._residuals(source)
        if source.template is None:
            return residuals
        return source.result(np.asarray(residuals), real_dtype(source.dtype))

    def _residuals(self, source: Source) -> "Residuals":
        from commonsvd.basis.model.judging.measures import measure
        from commonsvd.basis.model.judging.residuals import residuals_of

        return residuals_of(source, measure(source, self))

    def find_outliers(self, A: Any) -> np.ndarray:
        """The matrices whose residuals or coefficients are far above the set's usual.

        Parameters
        ----------
        A : array_like of shape (K, n, m)
            The set, in any form that `csvd` takes.

        Returns
        -------
        ndarray of int
            Their positions.
        """
        return self._residuals(self._source(A)).outliers

    def stability(
        self,
        A: Any,
        weights: Data | None = None,
        *,
        n_resamples: int = 100,
        random_state: RandomState = 0,
        **functions: Any,
    ) -> "Stability":
        """How far each vector moves when the set is resampled.

        The matrices are drawn with replacement and fitted again, with the same options
        and ranks. The outliers of a robust fit stay out.

        Parameters
        ----------
        A : array_like of shape (K, n, m)
            The set that was fitted.
        weights : array_like of shape (K,), optional
            Its weights.
        n_resamples : int, default 100
            How many fits to make.
        random_state : int, Generator or None, default 0
            The seed of the draws.
        **functions
            `p`, `normalize` or `objective`, where the fit had one of your own. The
            basis does not keep those.

        Returns
        -------
        Stability
            An angle for each vector, and bands around the first ones.

        Raises
        ------
        InputError
            If the set has fewer than three matrices, can be read only once, or does
            not suit the basis.

        Warns
        -----
        AccuracyWarning
            If this set and these weights do not give the basis again.

        Examples
        --------
        >>> import commonsvd as cs, numpy as np
        >>> A = np.random.default_rng(0).normal(size=(40, 3, 5)) * [[9], [3], [1]]
        >>> cs.csvd(A, side="left").stability(A).unstable
        []
        """
        from commonsvd.basis.model.judging.stability import resample

        n_resamples = check_count(n_resamples, "n_resamples")
        rng = check_seed(random_state)
        source = self._source(A).weighted(weights)
        source.require_repeatable("stability")
        fit, own_weights = resolve_name(_REFITTING)(self, source, functions)
        return resample(self, fit, own_weights > 0, n_resamples, rng)
