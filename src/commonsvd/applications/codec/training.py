"""Training by turns: code a fresh sample, then fit the model to the choices made.

The first two thirds of the rounds are rough: they give each class a new basis. The
rest only sharpen those.
"""

import dataclasses
import math
from functools import partial

import numpy as np

from commonsvd.applications.codec.kernels.block_pixels import (
    BORDER,
    REACH,
    TAPS,
    filter_inputs,
)
from commonsvd.applications.codec.layout import Symbols, join
from commonsvd.applications.codec.learn_bases import DCT, BlockClass
from commonsvd.applications.codec.learn_rates import RateLearner
from commonsvd.applications.codec.model import FILTER_KINDS, CodecModel, shapes
from commonsvd.applications.codec.pictures import Picture
from commonsvd.applications.codec.samples import CodedCrops, CropSampler, code_crops
from commonsvd.basis.mixtures.clustering import fit_mixture
from commonsvd.engine.blas import single_blas
from commonsvd.engine.progress import progress
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.threads import parallel_map

# The blocks in a round.
_MOST_BLOCKS = 72_000  # bounds the time, however many images there are
_FEWEST_BLOCKS = 1_000  # so that a tiny image still gives usable statistics
_DRAWS_A_BLOCK = 4  # shifted and turned crops make an image worth several
_FEWEST_A_CLASS = 32  # so that a class is seldom left with none
_BATCH = 6_000  # blocks that one thread codes
_FIRST_BATCHES = 3  # the first clustering is only a start, and needs fewer

# The default number of classes.
_USUAL_CLASSES = 64  # encoding tries every class, so its time grows with them
_BLOCKS_A_CLASS = 400  # several for each of the 64 vectors to be learned

# The first clustering.
_NUDGE = 1e-3  # the mixture refuses a set of zeros, which flat one-block images give
_MOST_WEIGHT = 4  # a block's energy is its weight up to here, so edges do not rule
_LEAST_WEIGHT = 0.01  # and an empty block still has some
_CLUSTERED_A_CLASS = 250  # blocks; ample for a pair of 8×8 bases
_CLUSTER_TOLERANCE = 0.01  # loose, since it is only a start

# Thresholds that mimic the encoder's choices, which lean towards zero.
_LEAST_LAST_SIZE = 0.72
_ROUNDING_OFFSET = 0.38

_EMPTY_LOAD = 0.2  # a block with no values still uses its class's predictor
_IDLE = 0.25  # of the mean load; a class with less is better used elsewhere


def train(
    pictures: list[Picture],
    learned: bool,
    count: int | None,
    rounds: int,
    random: np.random.Generator,
) -> CodecModel:
    """A model with `count` classes.

    Unless `learned`, each keeps the DCT and learns only the order of its vectors.
    """
    sampler = CropSampler(pictures, random)
    if not count:
        count = int(np.clip(sampler.block_count // _BLOCKS_A_CLASS, 2, _USUAL_CLASSES))
    size = min(_DRAWS_A_BLOCK * sampler.block_count, _MOST_BLOCKS)
    size = max(size, _FEWEST_BLOCKS, _FEWEST_A_CLASS * count)
    pieces = math.ceil(size / _BATCH)
    rough_rounds = round(2 * rounds / 3)
    model = _placeholder_model(count)
    rates = RateLearner(count, random)

    with single_blas(), progress("Training", rounds) as advance:
        first_crops = sampler.draw(min(size, _FIRST_BATCHES * _BATCH), turn=False)
        first = code_crops(model, first_crops, noise=random)
        symbols = first.symbols
        inputs = first.inputs
        seed = int(random.integers(2**31))
        classes = _first_classes(symbols, inputs, count, learned, seed)

        for done in range(1, rounds):
            if 1 < done < rough_rounds:
                _replace_idle(classes, symbols, inputs)
            rough = done <= rough_rounds
            afresh = done > 1  # the first round keeps the bases of the clustering
            improve = partial(
                _improve, classes, symbols, inputs, learned, rough, afresh
            )
            parallel_map(improve, range(count))
            model = rates.update(_with_classes(model, classes), symbols)

            # Flipped crops spread the early classes over all directions. The later
            # rounds see images as they are.
            turn = 2 * done < rounds
            crops = [sampler.draw(size // pieces, turn) for _ in range(pieces)]
            batches = parallel_map(partial(code_crops, model), crops)
            symbols = Symbols.joined([batch.symbols for batch in batches])
            inputs = np.vstack([batch.inputs for batch in batches])
            advance(1)

        model = rates.update(model, symbols)
        return dataclasses.replace(model, filters=_fit_filters(batches))


def _placeholder_model(count: int) -> CodecModel:
    """A valid model of ones, whose arrays training replaces."""
    arrays: dict[str, np.ndarray] = {}
    for name, (dtype, shape) in shapes(count).items():
        arrays[name] = np.ones(shape, dtype)
    return CodecModel(**arrays)


def _with_classes(model: CodecModel, classes: list[BlockClass]) -> CodecModel:
    bases = np.array([each.basis for each in classes], np.float16)
    predictors = np.array([each.predictor for each in classes], np.float16)
    return dataclasses.replace(model, bases=bases, predictors=predictors)


def _first_classes(
    symbols: Symbols, inputs: np.ndarray, count: int, learned: bool, seed: int
) -> list[BlockClass]:
    """Cluster what one predictor for all blocks leaves, by pairs of separable bases."""
    everything = BlockClass(np.zeros((BORDER, 64)), DCT)
    everything.fit_predictor(inputs)
    residuals = everything.residuals(inputs).reshape(-1, 8, 8)
    residuals[:, 0, 0] += _NUDGE
    energies = np.square(residuals).sum(axis=(1, 2))
    weights = np.minimum(energies, _MOST_WEIGHT) + _LEAST_WEIGHT
    source = as_source(residuals).weighted(weights)
    sample = _CLUSTERED_A_CLASS * count
    mixture = fit_mixture(
        source, count, sample, tol=_CLUSTER_TOLERANCE, random_state=seed
    )[0]
    symbols.labels[0, :-1] = mixture.labels(source)

    classes = []
    for left, right in zip(mixture.U, mixture.V, strict=True):
        basis = np.kron(left.T, right.T) if learned else DCT
        classes.append(BlockClass(everything.predictor, basis))
    return classes


def _improve(
    classes: list[BlockClass],
    symbols: Symbols,
    inputs: np.ndarray,
    learned: bool,
    rough: bool,
    afresh: bool,
    kind: int,
) -> None:
    """Fit one class to its blocks.

    A rough round gives it a new basis, so its symbols must be made again.
    """
    rows = np.flatnonzero(symbols.labels[0, :-1] == kind)
    if not len(rows):
        return
    chosen = classes[kind]
    own = inputs[rows]
    chosen.fit_predictor(own)
    if not rough:
        if learned:
            chosen.sharpen_basis(own)
        return

    if learned and afresh:
        chosen.fit_basis(len(rows))
    sizes = np.abs(chosen.sort_basis(own))
    ends = ((sizes > _LEAST_LAST_SIZE) * np.arange(1, 65)).max(axis=1)
    symbols.labels[1, rows] = ends
    coded = np.arange(64) < ends[:, None]
    symbols.values[rows] = np.where(coded, sizes + _ROUNDING_OFFSET, 0)  # truncates


def _replace_idle(
    classes: list[BlockClass], symbols: Symbols, inputs: np.ndarray
) -> None:
    """Give each class that has little to do half the blocks of a busy one."""
    kinds, ends = symbols.labels[:, :-1]
    loads = np.bincount(kinds, np.sqrt(ends) + _EMPTY_LOAD, len(classes))
    order = np.argsort(loads, kind="stable")
    for idle, busy in zip(order, order[::-1], strict=True):
        if loads[idle] >= _IDLE * loads.mean() or loads[busy] < loads.mean():
            break
        rows = np.flatnonzero(kinds == busy)
        classes[idle], moving = classes[busy].split(inputs[rows])
        kinds[rows[moving]] = idle


def _fit_filters(batches: list[CodedCrops]) -> np.ndarray:
    """For each kind of block and pixel, the weights that best predict its error."""
    sums = np.sum(parallel_map(_filter_sums, batches), axis=0)
    gram = sums[..., :-1, :-1] + np.eye(TAPS)  # the ridge serves a kind with no blocks
    weights = np.linalg.solve(gram, sums[..., :-1, -1:])
    return weights[..., 0].astype(np.float16)


def _filter_sums(batch: CodedCrops) -> np.ndarray:
    """The Gram matrices of (the filter's inputs, the error), by kind and pixel."""
    sums = np.zeros((FILTER_KINDS[-1] + 1, 64, TAPS + 1, TAPS + 1))
    for grid in batch.layout.grids:
        table = np.empty((*grid.shape, 64, TAPS + 1), np.float32)
        filter_inputs(np.pad(join(batch.decoded, grid), REACH, "edge"), table)
        table[..., TAPS] = batch.errors[grid]
        kinds = FILTER_KINDS[batch.symbols.labels[1, grid]]
        for kind in np.unique(kinds):
            by_pixel = table[kinds == kind].swapaxes(0, 1)
            sums[kind] += by_pixel.mT @ by_pixel
    return sums
