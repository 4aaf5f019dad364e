"""The paper's Fig. 1: a bearing's lag features, made simple by their common basis."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.applications.lags.analysis import LagModel
from commonsvd.basis.refine.refinement import refine
from commonsvd.errors import ConvergenceWarning

# Records of the Case Western Reserve University Bearing Data Center, at 12 kHz: each
# fault, and how often it is struck in one turn of the shaft.
RECORDS = {105: ("inner race", 5.415), 130: ("outer race", 3.585)}
SAMPLE_RATE = 12_000.0
_MAX_LAG = 2000  # a sixth of a second, which holds some twenty strikes
_MAX_ITER = 2000  # for gradient descent, which is slow


@dataclass(frozen=True)
class Bearing:
    """A vibration at `SAMPLE_RATE`, and the rate in Hz at which its fault is struck."""

    name: str
    values: np.ndarray
    fault: str
    fault_rate: float

    @cached_property
    def analysis(self) -> LagModel:
        return LagModel(SAMPLE_RATE, max_lag=_MAX_LAG).fit(self.values)

    def row(self) -> dict[str, Any]:
        """The strongest line, and how simple the features are in three bases."""
        matrices = self.analysis.eigenmatrices_
        shares = self.analysis.explained_variance_ratio_
        peaks = self.analysis.peaks_
        refined = refine(matrices, weights=shares, symmetric=True)
        in_common = self.analysis.basis_.transform(matrices)
        return {
            "signal": self.name,
            "fault_Hz": round(self.fault_rate, 1),
            "strongest_line_Hz": round(peaks[0].frequency, 1) if peaks else None,
            "canonical_in_polynomials": _canonical_share(matrices, shares),
            "in_common": _canonical_share(in_common, shares),
            "in_refined": _canonical_share(refined.transform(matrices), shares),
        }

    def solver_rows(self) -> list[dict[str, Any]]:
        """What the paper's two objectives cost by its descent and by the default."""
        return [
            self._solver_row(objective, method)
            for objective in ("l4", "l1")
            for method in ("gradient", "auto")
        ]

    def _solver_row(self, objective: Any, method: Any) -> dict[str, Any]:
        with warnings.catch_warnings():
            # The table shows how far each one got.
            warnings.simplefilter("ignore", ConvergenceWarning)
            run = refine(
                self.analysis.eigenmatrices_,
                "identity",
                objective=objective,
                method=method,
                weights=self.analysis.explained_variance_ratio_,
                symmetric=True,
                max_iter=_MAX_ITER,
            )
        return {
            "objective": objective,
            "method": run.method,
            "value": round(run.objective, 5),
            "iterations": run.n_iter,
            "status": run.status,
        }


def _canonical_share(matrices: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean share of a unit matrix in one entry, or in a symmetric pair."""
    squares = matrices**2
    off_diagonal = 1 - np.eye(squares.shape[1])
    pairs = squares + squares.mT * off_diagonal
    return round(float(np.average(pairs.max(axis=(1, 2)), weights=weights)), 3)


def simulated_bearing(rng: np.random.Generator) -> Bearing:
    """Five seconds of a resonance that a fault rings 107 times a second, in noise."""
    seconds = 5
    rate = 107.0
    length = seconds * int(SAMPLE_RATE)

    # The strikes slip a little, and vary in force.
    intervals = 1 + 0.005 * rng.standard_normal(int(seconds * rate) - 5)
    times = np.cumsum(intervals) / rate
    forces = 1 + 0.2 * rng.standard_normal(len(times))
    strikes = np.bincount((times * SAMPLE_RATE).astype(int), forces, length)

    # Each rings at 3.4 kHz, and has died away before the next.
    elapsed = np.arange(120) / SAMPLE_RATE
    ring = np.exp(-700 * elapsed) * np.sin(2 * np.pi * 3400 * elapsed)
    values = np.convolve(strikes, ring)[:length] + 0.05 * rng.standard_normal(length)
    return Bearing("simulated", values, "fault", rate)
