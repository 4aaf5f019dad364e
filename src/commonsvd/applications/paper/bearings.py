"""The paper's Fig. 1: lag features of a bearing's vibration, and how simple they become in their common basis."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.applications.lags.analysis import LagModel
from commonsvd.basis.refine.refinement import refine
from commonsvd.errors import ConvergenceWarning

# Records of the Case Western Reserve University Bearing Data Center, at 12 kHz: faults passed in one turn of the shaft.
RECORDS = {105: ("inner race", 5.415), 130: ("outer race", 3.585)}
SAMPLE_RATE = 12_000.0
_MAX_LAG = 2000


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
        """The strongest line, and how near the features are to single entries and pairs in three bases."""
        analysis = self.analysis
        matrices, shares = analysis.eigenmatrices_, analysis.explained_variance_ratio_
        bases = {
            "common": analysis.basis_,
            "refined": refine(matrices, weights=shares, symmetric=True),
        }
        return {
            "signal": self.name,
            "fault_Hz": round(self.fault_rate, 1),
            "strongest_line_Hz": round(analysis.peaks_[0].frequency, 1)
            if analysis.peaks_
            else None,
            "canonical_in_polynomials": _canonical_share(matrices, shares),
            **{
                f"in_{name}": _canonical_share(basis.transform(matrices), shares)
                for name, basis in bases.items()
            },
        }

    def solver_rows(self) -> list[dict[str, Any]]:
        """What the paper's two objectives cost by its gradient descent and by the default, from the polynomials."""
        options: dict[str, Any] = {
            "weights": self.analysis.explained_variance_ratio_,
            "symmetric": True,
            "max_iter": 2000,
        }
        rows = []
        for objective in ("l4", "l1"):
            with warnings.catch_warnings():
                warnings.simplefilter(
                    "ignore", ConvergenceWarning
                )  # the table shows how far each one got
                runs = [
                    refine(
                        self.analysis.eigenmatrices_,
                        "identity",
                        objective=objective,
                        method=method,
                        **options,
                    )
                    for method in ("gradient", "auto")
                ]
            rows += [
                {
                    "objective": objective,
                    "method": run.method,
                    "value": round(run.objective, 5),
                    "iterations": run.n_iter,
                    "status": run.status,
                }
                for run in runs
            ]
        return rows


def _canonical_share(matrices: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean share of a unit matrix that lies in one diagonal entry, or in one pair (i, j) and (j, i)."""
    squares = matrices**2
    pairs = squares + squares.mT * (1 - np.eye(squares.shape[1]))
    return round(float(np.average(pairs.max(axis=(1, 2)), weights=weights)), 3)


def simulated_bearing(rng: np.random.Generator) -> Bearing:
    """Five seconds of a resonance that a fault rings 107 times a second, with a little slip, under noise."""
    length, rate, ring = 5 * int(SAMPLE_RATE), 107.0, np.arange(120) / SAMPLE_RATE
    times = np.cumsum(1 + 0.005 * rng.standard_normal(int(5 * rate) - 5)) / rate
    strikes = np.bincount(
        (times * SAMPLE_RATE).astype(int),
        1 + 0.2 * rng.standard_normal(len(times)),
        length,
    )
    ringing = np.convolve(
        strikes, np.exp(-700 * ring) * np.sin(2 * np.pi * 3400 * ring)
    )[:length]
    return Bearing(
        "simulated", ringing + 0.05 * rng.standard_normal(length), "fault", rate
    )
