"""The ways in which sources may differ. Each gives filters, and predicts their error.

All work in the whitened space. `rows` are orthonormal filters that span the part of it
which is to be separated.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from commonsvd.applications.separation.cumulants import (
    CumulantSet,
    kurtoses,
    turned_cumulants,
)
from commonsvd.applications.separation.statistics import Blocks, Recording
from commonsvd.basis.refine.driver import Run
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.unmixing.losses import Loss, OffDiagonalByDifference, Pham
from commonsvd.basis.refine.unmixing.surface import FilterSurface
from commonsvd.basis.refine.unmixing.working_set import WorkingSet, with_shares
from commonsvd.engine.sources.inputs import as_source

HOPELESS = math.log(0.1)  # a `mean_level` at which most sources are still mixed

# Added to each variance, so that an exact silence has no unbounded say.
_FAINTEST = 1e-6

# Chance makes sources differ by up to so many standard errors, and by a further number
# for the root of their count, since the fit picks out the extremes among them.
_DEVIATIONS = 2.5
_PROFILE_EXTREMES = 1.0
_KURTOSIS_EXTREMES = 1.5

# Sensor noise is what is left in this share of the cells, the quietest.
_QUIET_SHARE = 0.05
# Allowing for all of it would end the crosstalk that it causes, but such filters pass
# more of the noise itself. Half removes three quarters of that crosstalk's power.
_NOISE_ALLOWED = 0.5
_NOISE_ROUNDS = 3
# The allowance must lower the misfit by this share, and by more than one further
# parameter would by chance: so many of the misfit's degrees of freedom.
_LEAST_GAIN = 0.05
_CHANCE_GAIN = 12

# Parzen's lag window of length L averages about this many times N/L samples in a band.
_PARZEN_SAMPLES = 3.71


class Estimate(NamedTuple):
    """Filters of length one, and for each pair the power that is expected to leak.

    That is one for a pair which differs by no more than chance.
    """

    filters: np.ndarray
    crosstalk: np.ndarray
    run: Run


class Cue(Protocol):
    @property
    def name(self) -> str: ...

    def estimate(self, rows: np.ndarray, search: Search) -> Estimate: ...


def minimised(
    C: np.ndarray,
    weights: np.ndarray,
    search: Search,
    *,
    orthogonal: bool = False,
    start: np.ndarray | None = None,
) -> Run:
    """For a whitened set: Pham's loss, or the off-diagonal energy if `orthogonal`."""
    source, _ = with_shares(as_source(C).weighted(weights), len(C))
    matrices = WorkingSet(source)
    loss: Loss
    if orthogonal:
        loss = OffDiagonalByDifference(float(matrices.squares().trace()))
    else:
        loss = Pham(
            float(matrices.weights @ np.linalg.slogdet(C).logabsdet), matrices.compiled
        )
    assert search.tol is not None
    return FilterSurface(matrices, loss, orthogonal).search(search, search.tol, start)


def _unit(filters: np.ndarray) -> np.ndarray:
    return filters / np.linalg.norm(filters, axis=1, keepdims=True)


def mean_level(crosstalk: np.ndarray) -> float:
    """The mean logarithm over the pairs."""
    pairs = crosstalk[np.triu_indices(len(crosstalk), 1)]
    return float(np.log(pairs).sum() / max(1, len(pairs)))


def _within_chance(scores: np.ndarray, extremes: float) -> np.ndarray:
    """The pairs that tie, given their differences in standard errors.

    Extremes are picked only among sources that tie, so the bound falls with those.
    """
    is_tied = np.ones(scores.shape, bool)
    while True:
        counts = is_tied.sum(axis=1)
        bounds = _DEVIATIONS + extremes * np.sqrt(np.maximum.outer(counts, counts))
        still = is_tied & ((scores <= bounds) | np.eye(len(scores), dtype=bool))
        if np.array_equal(still, is_tied):
            return is_tied
        is_tied = still


def _capped(crosstalk: np.ndarray, is_tied: np.ndarray) -> np.ndarray:
    """The mean over both directions of each pair; at most one."""
    mean = np.fmin((crosstalk + crosstalk.T) / 2, 1)
    return np.where(is_tied, 1, np.maximum(mean, np.finfo(float).eps))


@dataclass(frozen=True)
class Cells:
    """Covariances of blocks or of bands, which Pham's loss diagonalises.

    Its minimum is the likeliest for Gaussian sources with a variance in each cell. The
    cells hold `count` samples in all, and are worth `independent` cells.
    """

    covariances: np.ndarray
    weights: np.ndarray
    count: float
    independent: float

    @classmethod
    def of_blocks(cls, blocks: Blocks) -> "Cells":
        is_heard = np.trace(blocks.covariances, axis1=1, axis2=2) > _FAINTEST
        if not is_heard.any():  # a signal that changes only between blocks
            is_heard[:] = True
        lengths = blocks.lengths[is_heard]
        count = float(lengths.sum())
        heard = blocks.covariances[is_heard]
        return cls(heard, lengths / count, count, len(lengths))

    @classmethod
    def of_lags(cls, lagged: np.ndarray, count: int) -> "Cells":
        """The cospectra in evenly spaced bands. Parzen's window keeps them definite."""
        lags = np.arange(1, len(lagged) + 1)
        length = len(lagged) + 1
        place = lags / length
        near = 1 - 6 * place**2 * (1 - place)
        window = np.where(place < 0.5, near, 2 * (1 - place) ** 3)
        bands = max(2, length // 2)
        frequencies = np.pi * (np.arange(bands) + 0.5) / bands
        factors = 2 * window * np.cos(np.outer(frequencies, lags))
        spectra = np.eye(lagged.shape[1]) + np.tensordot(factors, lagged, 1)
        independent = max(2, length / _PARZEN_SAMPLES)
        return cls(spectra, np.full(bands, 1 / bands), count, independent)

    @property
    def length(self) -> float:
        """The samples that a cell is worth."""
        return self.count / self.independent

    def seen_by(self, filters: np.ndarray) -> np.ndarray:
        floor = _FAINTEST * filters @ filters.T
        return filters @ self.covariances @ filters.T + floor

    def squared_correlations(self, D: np.ndarray) -> np.ndarray:
        variances = np.linalg.diagonal(D)
        squares = D * D / variances[:, None] / variances[:, :, None]
        return np.tensordot(self.weights, squares, 1)

    def inflation(self, D: np.ndarray) -> np.ndarray:
        """For each pair, how many samples are worth one independent sample."""
        return np.maximum(1, self.length * self.squared_correlations(D))

    def loud_inflation(self, filters: np.ndarray) -> np.ndarray:
        """The same with each cell weighed by its power, so that noise has no say."""
        D = self.seen_by(filters)
        variances = np.linalg.diagonal(D)
        products = variances.T * self.weights @ variances
        return self.length * np.tensordot(self.weights, D * D, 1) / products

    def crosstalk(self, D: np.ndarray, inflation: np.ndarray | float = 1) -> np.ndarray:
        """From the curvature of the loss, less what chance adds to it.

        `inflation` is the least to reckon with.
        """
        variances = np.linalg.diagonal(D)
        sampling = np.maximum(inflation, self.inflation(D)) / self.count
        logs = np.log(variances)
        logs -= self.weights @ logs
        overlaps = logs.T * self.weights @ logs
        gaps = np.add.outer(overlaps.diagonal(), overlaps.diagonal()) - 2 * overlaps
        scores = np.sqrt(np.maximum(gaps, 0) / (4 * sampling))
        is_tied = _within_chance(
            scores - math.sqrt(self.independent), _PROFILE_EXTREMES
        )

        ratios = (self.weights / variances.T) @ variances
        contrast = ratios * ratios.T - 1
        beyond_chance = contrast - 4 * sampling * self.independent
        with np.errstate(all="ignore"):
            leaks = sampling * ratios.T * contrast / beyond_chance**2
        return _capped(leaks, is_tied)


@dataclass(frozen=True)
class Variances:
    """Pham's loss on cells, with an allowance for sensor noise if that fits better.

    The loss heeds most the cells in which a source is silent. There noise is all that
    is left of it, and the filters would be bent to decorrelate the noise. `noise` is
    the covariance of white noise of one size in every channel.

    A mixture of two rhythms beats, and so passes for a source that swells and fades.
    The cells of a `witness`, which are bands, show that such outputs are dependent.
    """

    name: str
    cells: Cells
    noise: np.ndarray
    witness: Cells | None = None

    def estimate(self, rows: np.ndarray, search: Search) -> Estimate:
        run = minimised(self.cells.seen_by(rows), self.cells.weights, search)
        filters = _unit(run.point @ rows)
        D = self.cells.seen_by(filters)
        plain = Estimate(filters, self._crosstalk(filters, D), run)
        if mean_level(plain.crosstalk) > HOPELESS:
            return plain

        allowing, misfit = self._allowing_for_noise(rows, search)
        freedom = math.comb(len(rows), 2) * max(1, self.cells.independent - 2)
        gain = max(_LEAST_GAIN, _CHANCE_GAIN / freedom)
        return allowing if misfit < (1 - gain) * self._misfit(D) else plain

    def _allowing_for_noise(
        self, rows: np.ndarray, search: Search
    ) -> tuple[Estimate, float]:
        C = self.cells.seen_by(rows)
        noise = rows @ self.noise @ rows.T
        levels = _NOISE_ALLOWED * self._noise_levels(C, noise)[:, None, None]

        # Noise that the filters leave uncorrelated takes the place of the real noise.
        harmless = np.linalg.norm(noise, 2) * np.eye(len(rows))
        start = None
        for _ in range(_NOISE_ROUNDS):
            replaced = C + levels * (harmless - noise)
            run = minimised(replaced, self.cells.weights, search, start=start)
            start = _unit(run.point)
            patterns = np.linalg.inv(start)
            harmless = patterns * np.vecdot(start @ noise, start) @ patterns.T

        D = run.point @ (C + levels * (harmless - noise)) @ run.point.T
        filters = _unit(run.point @ rows)
        return Estimate(filters, self._crosstalk(filters, D), run), self._misfit(D)

    def _crosstalk(self, filters: np.ndarray, D: np.ndarray) -> np.ndarray:
        if self.witness is None:
            return self.cells.crosstalk(D)
        return self.cells.crosstalk(D, self.witness.loud_inflation(filters))

    def _misfit(self, D: np.ndarray) -> float:
        return float(self.cells.squared_correlations(D).sum() - D.shape[1])

    def _noise_levels(self, C: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The noise's variance, or for a cell that has room for less, that room."""
        inverse_roots = np.linalg.inv(np.linalg.cholesky(C))
        room = 1 / np.linalg.eigvalsh(inverse_roots @ noise @ inverse_roots.mT)[:, -1]
        # Sampling lowers the least eigenvalue; by at most this, after Marchenko-Pastur.
        shortfall = (1 - math.sqrt(min(len(noise) / self.cells.length, 1 / 16))) ** 2
        return np.minimum(room, np.quantile(room, _QUIET_SHARE) / shortfall)


@dataclass(frozen=True)
class Sobi:
    """The rotation that best diagonalises the lagged covariances, unweighted."""

    lagged: np.ndarray
    bands: Cells
    name: str = "sobi"

    def estimate(self, rows: np.ndarray, search: Search) -> Estimate:
        C = rows @ self.lagged @ rows.T
        run = minimised(C, np.ones(len(C)), search, orthogonal=True)
        filters = run.point @ rows
        return Estimate(filters, self.bands.crosstalk(self.bands.seen_by(filters)), run)


@dataclass(frozen=True)
class Distribution:
    """JADE. Without the `cumulants` of all channels, each estimate takes a pass.

    A `sample` of the whitened signal tells how heavy the sources' tails are.
    """

    recording: Recording
    cumulants: np.ndarray | None
    blocks: Cells
    sample: np.ndarray
    name: str = "distribution"

    def estimate(self, rows: np.ndarray, search: Search) -> Estimate:
        table = self._cumulants_of(rows)
        matrices = CumulantSet(table, len(rows))
        assert search.tol is not None
        run = FilterSurface(matrices, matrices.loss(), True).search(search, search.tol)
        filters = run.point @ rows
        inflation = self.blocks.inflation(self.blocks.seen_by(filters))
        sampling = inflation / self.recording.count
        is_tied = _are_both_gaussian(kurtoses(table, run.point), sampling)
        leaks = sampling * _jade_variances(filters @ self.sample.T)
        return Estimate(filters, _capped(leaks, is_tied), run)

    def _cumulants_of(self, rows: np.ndarray) -> np.ndarray:
        if self.cumulants is None:
            projection = self.recording.projection @ rows.T
            part = replace(self.recording, projection=projection)
            table = part.statistics(0, with_moments=True).cumulants
            assert table is not None
            return table
        if np.array_equal(rows, np.eye(rows.shape[1])):
            return self.cumulants
        return turned_cumulants(self.cumulants, rows)


def _are_both_gaussian(kurtosis: np.ndarray, sampling: np.ndarray) -> np.ndarray:
    spread = np.maximum(1 + kurtosis / 2, np.finfo(float).eps)  # the variance of y²/√2
    # The logarithm has the kurtosis's standard error, and is far nearer to normal.
    scores = (2 * np.log(spread)) ** 2
    pairs = np.sqrt(np.add.outer(scores, scores) / (24 * sampling))
    return _within_chance(pairs, _KURTOSIS_EXTREMES)


def _jade_variances(sources: np.ndarray) -> np.ndarray:
    """JADE's asymptotic variance for each pair, from a sample of each source."""
    squares = sources * sources
    with np.errstate(all="ignore"):
        squares /= squares.mean(axis=1, keepdims=True)
        fourth = np.vecdot(squares, squares) / squares.shape[1]
        sixth = np.vecdot(squares * squares, squares) / squares.shape[1]
        weights = (fourth - 3) ** 2
        tails = weights * (sixth - fourth**2)
        variances = np.add.outer(tails, tails + weights**2)
        return variances / np.add.outer(weights, weights) ** 2
