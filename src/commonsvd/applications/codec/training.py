"""Training by turns: code a fresh sample with the model, then fit the model to the choices that it made."""

import dataclasses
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
from commonsvd.applications.codec.samples import Batch, Sampler, code_crops
from commonsvd.basis.mixtures.clustering import fit_mixture
from commonsvd.engine.blas import single_blas
from commonsvd.engine.progress import progress
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.threads import parallel_map

_MOST_BLOCKS, _FEWEST_BLOCKS = 72_000, 1_000  # in a round
_BATCH = 6_000
_FIRST_BATCHES = 3
_USUAL_CLASSES = 64
_BLOCKS_A_CLASS = 400


def train(
    pictures: list[Picture],
    learned: bool,
    count: int | None,
    rounds: int,
    random: np.random.Generator,
) -> CodecModel:
    """A model with `count` classes. Unless `learned`, each keeps the DCT and learns only the order of its vectors."""
    sampler = Sampler(pictures, random)
    count = count or int(
        np.clip(sampler.block_count // _BLOCKS_A_CLASS, 2, _USUAL_CLASSES)
    )
    size = max(min(4 * sampler.block_count, _MOST_BLOCKS), _FEWEST_BLOCKS, 32 * count)
    model = CodecModel(
        **{
            name: np.ones(shape, dtype)
            for name, (dtype, shape) in shapes(count).items()
        }
    )
    rates, rough_rounds = RateLearner(count, random), round(2 * rounds / 3)
    with single_blas(), progress("Training", rounds) as advance:
        first = code_crops(
            model, sampler.draw(min(size, _FIRST_BATCHES * _BATCH), turn=False), random
        )
        symbols, inputs = first.symbols, first.inputs
        classes = _first_classes(
            symbols, inputs, count, learned, int(random.integers(2**31))
        )
        for done in range(1, rounds):
            if 1 < done < rough_rounds:
                _replace_idle(classes, symbols, inputs)
            improve = partial(
                _improve,
                classes,
                symbols,
                inputs,
                learned,
                done <= rough_rounds,
                done > 1,
            )
            parallel_map(improve, range(count))
            model = rates.update(_with_classes(model, classes), symbols)
            pieces = -(-size // _BATCH)
            # Flipped crops spread the early classes over all directions; the later rounds see images as they are.
            crops = [
                sampler.draw(size // pieces, turn=2 * done < rounds)
                for _ in range(pieces)
            ]
            batches = parallel_map(partial(code_crops, model), crops)
            symbols = Symbols.joined([batch.symbols for batch in batches])
            inputs = np.vstack([batch.inputs for batch in batches])
            advance(1)
        return dataclasses.replace(
            rates.update(model, symbols), filters=_fit_filters(batches)
        )


def _with_classes(model: CodecModel, classes: list[BlockClass]) -> CodecModel:
    bases, predictors = (
        [each.basis for each in classes],
        [each.predictor for each in classes],
    )
    return dataclasses.replace(
        model,
        bases=np.array(bases, np.float16),
        predictors=np.array(predictors, np.float16),
    )


def _first_classes(
    symbols: Symbols, inputs: np.ndarray, count: int, learned: bool, seed: int
) -> list[BlockClass]:
    """Cluster what one predictor for all blocks leaves, with a pair of separable bases for each cluster."""
    everything = BlockClass(np.zeros((BORDER, 64)), DCT)
    everything.fit_predictor(inputs)
    residuals = everything.residuals(inputs).reshape(-1, 8, 8)
    residuals[:, 0, 0] += (
        1e-3  # the mixture refuses a set of zeros, which one-block images of one colour give
    )
    source = as_source(residuals).weighted(
        np.minimum(np.square(residuals).sum(axis=(1, 2)), 4) + 0.01
    )
    mixture = fit_mixture(source, count, 250 * count, tol=0.01, random_state=seed)[
        0
    ]  # loose: it is only a start
    symbols.labels[0, :-1] = mixture.labels(source)
    bases = [
        np.kron(left.T, right.T) if learned else DCT
        for left, right in zip(mixture.U, mixture.V, strict=True)
    ]
    return [BlockClass(everything.predictor, basis) for basis in bases]


def _improve(
    classes: list[BlockClass],
    symbols: Symbols,
    inputs: np.ndarray,
    learned: bool,
    rough: bool,
    afresh: bool,
    kind: int,
) -> None:
    """Fit one class to its blocks. A rough round gives it a new basis, so its symbols must be made again."""
    rows, chosen = np.flatnonzero(symbols.labels[0, :-1] == kind), classes[kind]
    if not len(rows):
        return
    own = inputs[rows]
    chosen.fit_predictor(own)
    if not rough:
        if learned:
            chosen.sharpen_basis(own)
        return
    if learned and afresh:
        chosen.fit_basis(len(rows))
    sizes = np.abs(chosen.sort_basis(own))
    ends = ((sizes > 0.72) * np.arange(1, 65)).max(
        axis=1
    )  # thresholds that mimic the encoder's choices
    symbols.labels[1, rows] = ends
    symbols.values[rows] = np.where(np.arange(64) < ends[:, None], sizes + 0.38, 0)


def _replace_idle(
    classes: list[BlockClass], symbols: Symbols, inputs: np.ndarray
) -> None:
    """Give each class that has little to do half the blocks of a busy one."""
    kinds, ends = symbols.labels[:, :-1]
    loads = np.bincount(kinds, np.sqrt(ends) + 0.2, len(classes))
    order = np.argsort(loads, kind="stable")
    for idle, busy in zip(order, order[::-1], strict=True):
        if loads[idle] >= loads.mean() / 4 or loads[busy] < loads.mean():
            break
        rows = np.flatnonzero(kinds == busy)
        classes[idle], moving = classes[busy].split(inputs[rows])
        kinds[rows[moving]] = idle


def _fit_filters(batches: list[Batch]) -> np.ndarray:
    """For each kind of block and pixel in it, the weights that best predict the coding error."""
    sums = np.sum(parallel_map(_filter_sums, batches), axis=0)
    return np.linalg.solve(sums[..., :-1, :-1] + np.eye(TAPS), sums[..., :-1, -1:])[
        ..., 0
    ].astype(np.float16)


def _filter_sums(batch: Batch) -> np.ndarray:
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
