"""Kernel PCA in the span of landmarks, for data too long for the whole kernel matrix.

Each round has three steps. A trial on a sample says how many landmarks to take. All
rows are projected on their span: by a survey, which forms the scatter matrix in one
pass, or by iteration. The result's error is then bounded, and if it misses the
tolerance, the rows that were left out join the sample and the landmarks.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.linalg.kernel_pca.error_bound import NEAR_MISS, Projection, bounded_error
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel
from commonsvd.linalg.kernel_pca.landmarks import Landmarks, sample_rows
from commonsvd.linalg.kernel_pca.left_out import (
    DEVIATIONS,
    measure_next_value,
    remainder_times,
)
from commonsvd.linalg.kernel_pca.sampling import chances_by, drawn, take_rows
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.products.dense import EPSILON, descending_eigh, epsilon
from commonsvd.linalg.svd.lanczos import Eigenpairs
from commonsvd.linalg.svd.subspaces import Stopping

# ---- Costs
SURVEY_LANDMARKS = 400  # up to here a survey costs less than iterating
# With landmarks to the root of this times the rows, it costs a pass over the tiles.
_SURVEY_ROWS = 10
_TILE_PASSES = 6  # that the tiles usually need
_GAPLESS_TILE_PASSES = 48  # close eigenvalues slow their iteration
# Of the root of rows × landmarks: a sample at a hundredth of the passes' cost.
_CHEAP_SAMPLE_DIVISOR = 15
_ENTRY_BYTES = 24  # three square matrices of float64 are held

# ---- Shares of the tolerance
_ITERATION_SHARE = 0.15  # the rest is for what the landmarks leave out
_TRIAL_SHARE = 0.7  # for the sample's estimate; the check adds margins to it
_LEEWAY = 1.3  # on that share, for which doubling the check's sample makes up
_LEEWAY_SAMPLES = 10  # with rows for so many samples, the check can afford that

# ---- Guard vectors: further components that are carried along, to leave a gap
_GUARD = 0.5  # they go down to this share of the last wanted eigenvalue
_FIRST_GUARDS = 6  # enough where eigenvalues fall quickly; tripled until they are
_MOST_GUARDS = 64  # more would make a pass cost as much as a survey, which needs no gap
_SPARE_STARTS = 5  # of the trial's further vectors, to speed up the last wanted ones

# ---- Growth of the landmarks
_ROUNDS = 5  # each takes in the rows that the last missed; more than two are rare
_FIRST_LANDMARKS = 256  # few enough for a survey
_LANDMARKS_A_COMPONENT = 4  # at first, so that the span has room beyond the components
_ROUND_GROWTH = 1.3  # a failed check asks for other rows more than for many
_ROUND_EXTRA = 64  # room for the rows that it found
_LEAST_GROWTH = 1.1  # so that a trial is worth its cost
_MOST_GROWTH = 4.5  # so that an early, rough estimate cannot overshoot by much
_GROWTH_MARGIN = 1.05  # so that the next trial does not just miss
_STALLED = 0.7  # a trial that leaves more of the error before has gained little

_ZERO = 1e-13  # of the trace: less is the rounding of sums over the landmarks


@dataclass
class _SampleTrial:
    """A sample's leading eigenpairs and mean in the span, and its estimated error."""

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
    found = _LandmarkSearch(source, kernel, count, stopping, memory, last_resort).run()
    if found is not None and (last_resort or found.error <= stopping.tol):
        return found
    return None


class _LandmarkSearch:
    """The state that the rounds share."""

    def __init__(
        self,
        source: Source,
        kernel: Kernel,
        count: int,
        stopping: Stopping,
        memory: float,
        last_resort: bool,
    ) -> None:
        self.source = source
        self.kernel = kernel
        self.count = count
        self.stopping = stopping
        self.last_resort = last_resort
        self.generator = stopping.generator()
        self.most_landmarks = max(math.isqrt(int(memory) // _ENTRY_BYTES), 2 * count)

        def diagonal_of(chunk: Chunk) -> Array:
            return kernel.diagonal(chunk.values)

        self.diagonal = to_numpy(source.map(diagonal_of, (), dtype=np.float64))
        self.size = len(self.diagonal)
        self.zero = _ZERO * float(self.diagonal.sum())
        # Rows that are long in feature space can make a component by themselves, so
        # they are likelier to be drawn.
        self.measures = [np.ones(self.size), self.diagonal]
        pool, priorities = self._pool(self.diagonal + self.diagonal.mean())
        self.landmarks = Landmarks(kernel, pool, self.generator, priorities)

    def run(self) -> KernelComponents | None:
        """The last round's components, or None if no round was worth its passes."""
        tol = self.stopping.tol
        target = _TRIAL_SHARE * tol
        total = max(_FIRST_LANDMARKS, _LANDMARKS_A_COMPONENT * self.count)
        survey = False
        found = None
        for _ in range(_ROUNDS):
            trial = self._grow(total, target)
            taken = len(self.landmarks.rows)
            is_full = taken >= self.most_landmarks
            if not taken or (is_full and self._is_hopeless(trial)):
                break
            has_gap = self._has_gap(trial.pairs.values)
            survey = survey or taken <= SURVEY_LANDMARKS or not has_gap
            if survey and self._tiles_beat_survey(has_gap):
                break

            projection = self._surveyed() if survey else self._iterated(trial)
            found = self._checked(projection)
            lacks_digits = (projection.rounding[: self.count] > tol).any()
            if found.error <= tol or lacks_digits or (survey and is_full):
                break

            survey = survey or is_full or found.error > NEAR_MISS * tol
            self._favour_missed_rows(projection)
            total = int(_ROUND_GROWTH * taken) + _ROUND_EXTRA
            target /= 2
        return found

    def _is_hopeless(self, trial: _SampleTrial) -> bool:
        """Whether the trial misses by so much that another route should take over."""
        # The sample inflates its estimate, the more as it is a smaller share of rows.
        inflation = min(self.size / sample_rows(), NEAR_MISS)
        return not self.last_resort and trial.error > self.stopping.tol * inflation

    def _tiles_beat_survey(self, has_gap: bool) -> bool:
        passes = _TILE_PASSES if has_gap else _GAPLESS_TILE_PASSES
        is_dearer = len(self.landmarks.rows) ** 2 > _SURVEY_ROWS * passes * self.size
        return is_dearer and not self.last_resort

    def _pool(self, priorities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A new sample of rows to draw landmarks from, with their priorities."""
        chosen = drawn(chances_by(sample_rows(), *self.measures), self.generator)
        return take_rows(self.source, chosen), priorities[chosen]

    def _favour_missed_rows(self, projection: Projection) -> None:
        """From now on, also draw rows by their leverage and distance from the span."""
        leverages = np.square(projection.scores) @ (1 / projection.pairs.values)
        self.measures = [self.measures[0], leverages, projection.distances]
        self.landmarks.refill(*self._pool(projection.distances))

    def _grow(self, total: int, target: float) -> _SampleTrial:
        """Add landmarks until a new sample shows them enough, or memory is full."""
        landmarks = self.landmarks
        chances = chances_by(sample_rows(), *self.measures)
        chosen = drawn(chances, self.generator)
        rows = take_rows(self.source, chosen)
        weights = 1 / chances[chosen]
        sample = as_source(rows, "X", 2).weighted(weights)

        # A larger sample for the check inflates the error less.
        leeway = _LEEWAY if self.size > _LEEWAY_SAMPLES * sample_rows() else 1
        start = None
        guards = _FIRST_GUARDS
        error_before = math.inf
        while True:
            has_more = landmarks.grow(min(total, self.most_landmarks))
            if not has_more and len(landmarks.rows) <= SURVEY_LANDMARKS:
                # The survey will tell more, and sooner.
                no_pairs = Eigenpairs(np.zeros(1), None, np.zeros(1))
                return _SampleTrial(no_pairs, np.zeros(0), 0.0)
            pairs, guards = self._sample_pairs(sample, guards, start)
            start = pairs.vectors
            error = self._estimate(pairs, rows, weights, target)

            # An error that more landmarks do not lower comes from rows outside the
            # pool, which only the check finds.
            has_stalled = NEAR_MISS * target < _STALLED * error_before < error
            can_grow = has_more and total < self.most_landmarks
            if error <= leeway * target or has_stalled or not can_grow:
                mean = landmarks.coordinates(rows, weights[:, None] / weights.sum())
                return _SampleTrial(pairs, mean, error)

            if math.isinf(error_before):
                landmarks.favour_far_rows()
            error_before = error
            # The error falls with the square of the number of landmarks.
            growth = _GROWTH_MARGIN * math.sqrt(error / target)
            total = int(total * min(_MOST_GROWTH, max(_LEAST_GROWTH, growth)))

    def _sample_pairs(
        self, sample: Source, guards: int, start: np.ndarray | None
    ) -> tuple[Eigenpairs, int]:
        """A sample's eigenpairs, and the number of guards that left a gap."""
        # Eigenvalues are off by the square of the residual: a hundredth of `tol`.
        residual = math.sqrt(self.stopping.tol) / 10
        while True:
            pairs, _ = self.landmarks.eigenpairs(
                sample, self.count + guards, self.stopping, start, residual
            )
            if self._has_gap(pairs.values) or guards >= _MOST_GUARDS:
                return pairs, guards
            guards = min(3 * guards, _MOST_GUARDS)
            start = None

    def _has_gap(self, values: np.ndarray) -> bool:
        """Whether the guards reach well below the last wanted eigenvalue."""
        last = values[: self.count][-1]
        return bool(values[-1] <= _GUARD * last and last > self.zero)

    def _estimate(
        self, pairs: Eigenpairs, rows: np.ndarray, weights: np.ndarray, target: float
    ) -> float:
        """By what share a sample's true Rayleigh quotients exceed its Ritz values."""
        positive = np.flatnonzero(pairs.values[: self.count] > self.zero)
        if not len(positive):
            return 0.0
        values = pairs.values[positive]
        expansion = self.landmarks.expansion(pairs.vectors[:, positive])
        scores = to_numpy(expansion(as_source(rows, "X", 2)))
        centred = scores - np.average(scores, axis=0, weights=weights)
        vectors = centred * weights[:, None] / np.sqrt(values)
        single = self._allows_single(np.ones(1), values[-1:])
        # Fewer rows inflate the estimate, so a quarter may be enough to accept it.
        for stride in (4, 1):
            part = vectors[::stride] * stride
            images = remainder_times(self.landmarks, rows[::stride], part, single)
            error = float(np.abs((part * images).sum(axis=0) / values).max())
            if error <= target:
                break
        return error

    def _rounding(
        self, lengths: np.ndarray, values: np.ndarray, dtype: type
    ) -> np.ndarray:
        """The eigenvalues' relative rounding, for coefficients of these lengths."""
        magnification = self.kernel.magnification(self.kernel.lift(self.landmarks.rows))
        spread = np.sqrt(self.diagonal.sum() / values)
        in_scores = 2 * epsilon(dtype) * lengths * spread
        in_sums = 2 * EPSILON * (lengths + spread) ** 2
        return magnification * (in_scores + in_sums)

    def _allows_single(self, lengths: np.ndarray, values: np.ndarray) -> bool:
        if not self.kernel.allows_single:
            return False
        rounding = self._rounding(lengths, values, np.float32).max(initial=0)
        return rounding < _ITERATION_SHARE * self.stopping.tol

    def _scored(
        self, pairs: Eigenpairs, extra: np.ndarray
    ) -> tuple[Expansion, np.ndarray, np.ndarray]:
        """The expansion of the vectors and `extra`, its values, and their rounding."""
        landmarks = self.landmarks
        count = len(pairs.values)
        expansion = landmarks.expansion(np.c_[pairs.vectors, extra])
        coefficients = expansion.coefficients[:, :count]
        diagonal = self.kernel.diagonal(landmarks.rows)
        lengths = np.sqrt(diagonal @ np.square(coefficients))
        single = landmarks.allows_single(self.stopping.tol)
        single = single and self._allows_single(lengths, pairs.values)
        scores = to_numpy(expansion(self.source, np.float64, single=single))

        # The functions' own variances check the passes, and their norms the whitening.
        variances = scores[:, :count].var(axis=0) * len(scores)
        images = coefficients
        if count:
            images = KernelMatrix(self.kernel, landmarks.rows).times(coefficients)
        norms = (coefficients * images).sum(axis=0)
        mismatch = np.abs(variances / pairs.values - 1) + np.abs(norms - 1)
        dtype = np.float32 if single else np.float64
        rounding = mismatch + self._rounding(lengths, pairs.values, dtype)
        return expansion, scores, rounding

    def _surveyed(self) -> Projection:
        """From the whole scatter matrix, which hides no eigenvalue and needs no gap."""
        scatter, distances = self.landmarks.survey(self.source)
        values, vectors = descending_eigh(scatter)
        floor = max(_GUARD * values[: self.count][-1], self.zero)
        kept = min(int(np.count_nonzero(values > floor)), self.count + _MOST_GUARDS)
        pairs = Eigenpairs(values[:kept], vectors[:, :kept], np.zeros(kept))
        # The extra vector keeps the expansion from being empty.
        expansion, scores, rounding = self._scored(pairs, vectors[:, :1])
        return Projection(
            pairs=pairs,
            coupling=np.zeros((kept, kept)),
            expansion=expansion,
            scores=scores[:, :kept],
            rounding=rounding,
            distances=distances,
            next_value=float(values[kept:].max(initial=0)),
        )

    def _iterated(self, trial: _SampleTrial) -> Projection:
        """From the sample's eigenvectors. What they miss stays in the distances."""
        guesses = trial.pairs.values
        kept = int(np.count_nonzero(guesses > _GUARD * guesses[self.count - 1]))
        start = trial.pairs.vectors[:, : kept + _SPARE_STARTS]
        # An eigenvalue is off by the squared residual over its relative gap.
        residual = math.sqrt(_ITERATION_SHARE * self.stopping.tol * (1 - _GUARD))
        pairs, coupling = self.landmarks.eigenpairs(
            self.source, kept, self.stopping, start, residual
        )
        expansion, outputs, rounding = self._scored(pairs, trial.mean)
        scores = outputs[:, :-1]
        along_mean = outputs[:, -1]

        # Each row's squared distance from the mean, less that along the components.
        distances = self.diagonal - 2 * along_mean + float(np.square(trial.mean).sum())
        distances -= np.square(scores - trial.mean[:, 0] @ pairs.vectors).sum(axis=1)
        distances = np.abs(distances) + float(rounding.max()) * self.diagonal

        last = pairs.values[self.count - 1]
        next_value = self._next_value(scores, distances, last, guesses[kept])
        return Projection(
            pairs, coupling, expansion, scores, rounding, distances, next_value
        )

    def _next_value(
        self, scores: np.ndarray, distances: np.ndarray, last: float, guess: float
    ) -> float:
        """Bound the first eigenvalue that was not iterated, which is near `guess`."""
        trace = distances.sum()
        margin = (last - guess) / 3
        if not trace > guess + margin:
            return float(trace)
        # So many draws that the sample's margin takes a third of the gap.
        needed = DEVIATIONS**2 * (trace / margin) * (max(guess, 0) / margin + 1)
        cheap = math.sqrt(self.size * len(self.landmarks.rows)) / _CHEAP_SAMPLE_DIVISOR
        draws = min(max(needed, cheap), sample_rows())
        return measure_next_value(
            self.source, self.kernel, scores, distances, draws, self.generator
        )

    def _checked(self, projection: Projection) -> KernelComponents:
        """The wanted components, padded with zeros, and their error."""
        values = projection.pairs.values
        positive = min(self.count, len(values))
        padding = np.eye(positive, self.count)
        expansion = replace(
            projection.expansion,
            coefficients=projection.expansion.coefficients[:, :positive] @ padding,
            offset=np.zeros(self.count),
        )
        error = 0.0
        if positive:
            error = bounded_error(
                self.source,
                self.landmarks,
                projection,
                positive,
                self.stopping.tol,
                self.last_resort,
            )
        if positive < self.count and projection.distances.sum() > self.zero:
            error = max(error, 1.0)  # the zeros may be components
        scores = projection.scores[:, :positive] @ padding
        roots = np.sqrt(values[:positive]) @ padding
        found = KernelComponents(expansion, scores, roots, error, route="landmarks")
        return found.oriented()
