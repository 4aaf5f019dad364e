"""Kernel PCA in the span of landmarks, for data too long for passes over the whole kernel matrix.

A sample says how many landmarks to take. Their result is then checked against all rows, and if the check fails, the
rows that were left out join the sample and the landmarks.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.kernel_pca import landmarks as choice
from commonsvd.linalg.kernel_pca.error_bound import NEAR_MISS, Projection, bounded_error
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel
from commonsvd.linalg.kernel_pca.landmarks import Landmarks
from commonsvd.linalg.kernel_pca.left_out import DEVIATIONS, measure_beyond, rest_times
from commonsvd.linalg.kernel_pca.sampling import chances_by, drawn, take_rows
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.products.dense import EPSILON, descending_eigh, epsilon
from commonsvd.linalg.svd.lanczos import Eigenpairs
from commonsvd.linalg.svd.subspaces import Stopping

SURVEY_LANDMARKS = (
    400  # up to here one pass for the scatter matrix costs less than iterating
)
_SURVEY_ROWS = 10  # with landmarks to the root of this times the rows, it costs as much as a pass over the tiles
_TILE_PASSES = 6  # that the tiles usually need
_ITERATION_SHARE = 0.15  # of the tolerance
_TRIAL_SHARE = (
    0.7  # of the tolerance, for the sample's estimate; the check adds margins to it
)
_LEEWAY = 1.3  # on that share, for which doubling the check's sample makes up
_GUARD = 0.5  # components down to this share of the last wanted eigenvalue are carried along, to leave a gap
_MOST_GUARDS = (
    64  # more would make a pass cost as much as the survey, which needs no gap
)
_ROUNDS = (
    5  # each takes in the rows that the last one missed, and more than two are rare
)
_ZERO = 1e-13  # of the trace: less is the rounding of sums over the landmarks


@dataclass
class _Trial:
    """A sample's leading eigenpairs in the landmarks' span, its mean there, and the error that it estimates."""

    pairs: Eigenpairs
    mean: np.ndarray
    error: float


def from_landmarks(
    source: Source,
    kernel: Kernel,
    count: int,
    stopping: Stopping,
    memory: float,
    last_resort: bool,
) -> KernelComponents | None:
    """None if the tolerance is out of reach, unless this is the `last_resort`."""
    return _Search(source, kernel, count, stopping, memory, last_resort).run()


class _Search:
    def __init__(
        self,
        source: Source,
        kernel: Kernel,
        count: int,
        stopping: Stopping,
        memory: float,
        last_resort: bool,
    ) -> None:
        self.source, self.kernel, self.count, self.stopping = (
            source,
            kernel,
            count,
            stopping,
        )
        self.generator, self.last_resort = stopping.generator(), last_resort
        self.sizes = to_numpy(
            source.map(
                lambda chunk: kernel.diagonal(chunk.values), (), dtype=np.float64
            )
        )
        self.zero = _ZERO * float(self.sizes.sum())
        self.most = max(
            math.isqrt(int(memory) // 24), 2 * count
        )  # three square matrices of float64 are held
        # Rows that are long in feature space can make a component by themselves, so they are likelier to be drawn.
        self.measures = [np.ones(len(self.sizes)), self.sizes]
        pool, needs = self._pool(self.sizes + self.sizes.mean())
        self.landmarks = Landmarks(kernel, pool, self.generator, needs)

    def run(self) -> KernelComponents | None:
        tol, target, survey = self.stopping.tol, _TRIAL_SHARE * self.stopping.tol, False
        total, found = max(256, 4 * self.count), None
        for _ in range(_ROUNDS):
            trial = self._grown(total, target)
            size = len(self.landmarks.rows)
            is_full = size >= self.most
            # The sample inflates its estimate, the more as it is a smaller share of the rows.
            is_hopeless = is_full and trial.error > tol * min(
                len(self.sizes) / choice.SAMPLE_ROWS, NEAR_MISS
            )
            if not size or (is_hopeless and not self.last_resort):
                break
            has_gap = self._has_gap(trial.pairs.values)
            survey = survey or size <= SURVEY_LANDMARKS or not has_gap
            tile_passes = (
                _TILE_PASSES if has_gap else _TILE_PASSES * 8
            )  # close eigenvalues slow the iteration
            if (
                survey
                and size**2 > _SURVEY_ROWS * tile_passes * len(self.sizes)
                and not self.last_resort
            ):
                break
            projection = self._surveyed() if survey else self._iterated(trial)
            found = self._checked(projection)
            if (
                found.error <= tol
                or (survey and is_full)
                or (projection.rounding[: self.count] > tol).any()
            ):
                break
            survey = survey or is_full or found.error > NEAR_MISS * tol
            self._take_in(projection)
            total, target = int(1.3 * size) + 64, target / 2
        return (
            found
            if found is not None and (self.last_resort or found.error <= tol)
            else None
        )

    def _pool(self, needs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = drawn(chances_by(choice.SAMPLE_ROWS, *self.measures), self.generator)
        return take_rows(self.source, chosen), needs[chosen]

    def _take_in(self, projection: Projection) -> None:
        leverages = np.square(projection.scores) @ (1 / projection.pairs.values)
        self.measures = [self.measures[0], leverages, projection.distances]
        self.landmarks.refill(*self._pool(projection.distances))

    def _grown(self, total: int, target: float) -> _Trial:
        """Add landmarks until a new sample shows that they are enough, or they fill the memory allowed."""
        landmarks, count, stopping = self.landmarks, self.count, self.stopping
        chances = chances_by(choice.SAMPLE_ROWS, *self.measures)
        chosen = drawn(chances, self.generator)
        rows, weights = take_rows(self.source, chosen), 1 / chances[chosen]
        sample = as_source(rows, "X", 2).weighted(weights)
        start, guards, before = None, 6, math.inf
        # With many rows the check can afford a larger sample, which inflates the error less.
        leeway = _LEEWAY if len(self.sizes) > 10 * choice.SAMPLE_ROWS else 1
        rough = (
            math.sqrt(stopping.tol) / 10
        )  # eigenvalues are off by the square of the residual
        while True:
            more = landmarks.grow(min(total, self.most))
            if (
                not more and len(landmarks.rows) <= SURVEY_LANDMARKS
            ):  # the survey will tell more, and sooner
                return _Trial(
                    Eigenpairs(np.zeros(1), None, np.zeros(1)), np.zeros(0), 0.0
                )
            pairs = landmarks.eigenpairs(
                sample, count + guards, stopping, start, rough
            )[0]
            while not self._has_gap(pairs.values) and guards < _MOST_GUARDS:
                guards = min(3 * guards, _MOST_GUARDS)
                pairs = landmarks.eigenpairs(
                    sample, count + guards, stopping, None, rough
                )[0]
            start, error = pairs.vectors, self._estimate(pairs, rows, weights, target)
            # An error that more landmarks do not lower comes from rows outside the pool, which only the check finds.
            has_stalled = NEAR_MISS * target < 0.7 * before < error
            if (
                error <= leeway * target
                or total >= self.most
                or not more
                or has_stalled
            ):
                mean = landmarks.coordinates(rows, weights[:, None] / weights.sum())
                return _Trial(pairs, mean, error)
            if math.isinf(before):
                landmarks.favour_far_rows()
            before = error
            total = int(
                total * min(4.5, max(1.1, 1.05 * math.sqrt(error / target)))
            )  # the error falls as its square

    def _has_gap(self, values: np.ndarray) -> bool:
        last = values[: self.count][-1]
        return bool(values[-1] <= _GUARD * last and last > self.zero)

    def _estimate(
        self, pairs: Eigenpairs, rows: np.ndarray, weights: np.ndarray, target: float
    ) -> float:
        """By what share the true kernel's Rayleigh quotients on a sample exceed its eigenvalues in the span."""
        real = np.flatnonzero(pairs.values[: self.count] > self.zero)
        if not len(real):
            return 0.0
        values = pairs.values[real]
        scores = to_numpy(
            self.landmarks.expansion(pairs.vectors[:, real])(as_source(rows, "X", 2))
        )
        weighted = (
            (scores - np.average(scores, axis=0, weights=weights))
            * weights[:, None]
            / np.sqrt(values)
        )
        single = self._allows_single(np.ones(1), values[-1:])
        for stride in (
            4,
            1,
        ):  # fewer rows inflate the estimate, so a quarter may be enough to accept it
            part = weighted[::stride] * stride
            images = rest_times(self.landmarks, rows[::stride], part, single)
            error = float(np.abs((part * images).sum(axis=0) / values).max())
            if error <= target:
                break
        return error

    def _rounding(
        self, lengths: np.ndarray, values: np.ndarray, dtype: type
    ) -> np.ndarray:
        """The eigenvalues' relative error from rounding kernel values, for coefficients of these lengths."""
        magnification = self.kernel.magnification(self.kernel.lift(self.landmarks.rows))
        spread = np.sqrt(self.sizes.sum() / values)
        in_scores = 2 * epsilon(dtype) * lengths * spread
        return magnification * (in_scores + 2 * EPSILON * (lengths + spread) ** 2)

    def _allows_single(self, lengths: np.ndarray, values: np.ndarray) -> bool:
        allowed = _ITERATION_SHARE * self.stopping.tol
        return (
            self.kernel.allows_single
            and self._rounding(lengths, values, np.float32).max(initial=0) < allowed
        )

    def _scored(
        self, pairs: Eigenpairs, extra: np.ndarray
    ) -> tuple[Expansion, np.ndarray, np.ndarray]:
        """The expansion of the vectors and of `extra` ones, its values for all rows, and the eigenvalues' rounding."""
        landmarks, count = self.landmarks, len(pairs.values)
        expansion = landmarks.expansion(np.c_[pairs.vectors, extra])
        coefficients = expansion.coefficients[:, :count]
        lengths = np.sqrt(
            self.kernel.diagonal(landmarks.rows) @ np.square(coefficients)
        )
        single = landmarks.allows_single(self.stopping.tol) and self._allows_single(
            lengths, pairs.values
        )
        scores = to_numpy(expansion(self.source, np.float64, single=single))
        # The passes and the whitening are both checked: these are the functions' own variances and norms.
        variances = scores[:, :count].var(axis=0) * len(scores)
        images = (
            KernelMatrix(self.kernel, landmarks.rows).times(coefficients)
            if count
            else coefficients
        )
        norms = (coefficients * images).sum(axis=0)
        mismatch = np.abs(variances / pairs.values - 1) + np.abs(norms - 1)
        return (
            expansion,
            scores,
            mismatch
            + self._rounding(
                lengths, pairs.values, np.float32 if single else np.float64
            ),
        )

    def _surveyed(self) -> Projection:
        """From the whole scatter matrix, which hides no eigenvalue and needs no gap."""
        scatter, distances = self.landmarks.survey(self.source)
        values, vectors = descending_eigh(scatter)
        floor = max(_GUARD * values[: self.count][-1], self.zero)
        kept = min(int(np.count_nonzero(values > floor)), self.count + _MOST_GUARDS)
        pairs = Eigenpairs(values[:kept], vectors[:, :kept], np.zeros(kept))
        expansion, scores, rounding = self._scored(pairs, vectors[:, :1])
        beyond = float(values[kept:].max(initial=0))
        return Projection(
            pairs,
            np.zeros((kept, kept)),
            expansion,
            scores[:, :kept],
            rounding,
            distances,
            beyond,
        )

    def _iterated(self, trial: _Trial) -> Projection:
        """From the sample's eigenvectors. Whatever they miss stays in the rows' distances from the components."""
        guesses = trial.pairs.values
        kept = int(np.count_nonzero(guesses > _GUARD * guesses[self.count - 1]))
        residual = math.sqrt(_ITERATION_SHARE * self.stopping.tol * (1 - _GUARD))
        pairs, coupling = self.landmarks.eigenpairs(
            self.source,
            kept,
            self.stopping,
            trial.pairs.vectors[:, : kept + 5],
            residual,
        )
        expansion, scores, rounding = self._scored(pairs, trial.mean)
        scores, along_mean = scores[:, :-1], scores[:, -1]
        distances = self.sizes - 2 * along_mean + float(np.square(trial.mean).sum())
        distances -= np.square(scores - trial.mean[:, 0] @ pairs.vectors).sum(axis=1)
        distances = np.abs(distances) + float(rounding.max()) * self.sizes
        # So many draws that the sample's margin takes a third of the gap.
        last, next_value = pairs.values[self.count - 1], guesses[kept]
        margin = (last - next_value) / 3
        draws = (
            DEVIATIONS**2
            * (distances.sum() / margin)
            * (max(next_value, 0) / margin + 1)
        )
        beyond = float(distances.sum())
        if beyond > next_value + margin:
            cheap = (
                math.sqrt(len(distances) * len(self.landmarks.rows)) / 15
            )  # a hundredth of the passes' cost
            draws = min(max(draws, cheap), choice.SAMPLE_ROWS)
            beyond = measure_beyond(
                self.source, self.kernel, scores, distances, draws, self.generator
            )
        return Projection(
            pairs, coupling, expansion, scores, rounding, distances, beyond
        )

    def _checked(self, projection: Projection) -> KernelComponents:
        """The wanted components, with their error."""
        pairs, whole = projection.pairs, projection.expansion
        real = min(self.count, len(pairs.values))
        padding = np.eye(real, self.count)
        expansion = replace(
            whole,
            coefficients=whole.coefficients[:, :real] @ padding,
            offset=np.zeros(self.count),
        )
        roots = np.sqrt(pairs.values[:real]) @ padding
        error = 0.0
        if real:
            error = bounded_error(
                self.source,
                self.landmarks,
                projection,
                real,
                self.stopping.tol,
                self.last_resort,
            )
        if (
            real < self.count and projection.distances.sum() > self.zero
        ):  # the zeros may be components
            error = max(error, 1.0)
        return KernelComponents(
            expansion, projection.scores[:, :real] @ padding, roots, error, route="landmarks"
        ).oriented()
