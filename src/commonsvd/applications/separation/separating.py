"""From a recording to its sources, in two passes: to whiten, and for the statistics."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from commonsvd.applications.separation.choosing import Choice, choose, linked_groups
from commonsvd.applications.separation.cues import (
    Cells,
    Cue,
    Distribution,
    Sobi,
    Variances,
)
from commonsvd.applications.separation.separated import UNSEPARATED, Separation
from commonsvd.applications.separation.statistics import Recording
from commonsvd.basis.model.whitening import inverse_root
from commonsvd.basis.refine.joint_ties import describe_ties
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.unmixing.frames import Frame, principal_frame
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import check_choice, check_count
from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import settings
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import JADE_LAST_RESORT_SOURCES, JADE_UNASKED_SOURCES
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.pca.moments import RowScatter, source_scatter
from commonsvd.linalg.products.signs import stable_signs

Method: TypeAlias = Literal[
    "auto", "loudness", "spectrum", "distribution", "sobi", "jade"
]

TOL = 1e-7  # leaves crosstalk far below that which sampling causes
MAX_ITER = 2000

_BLOCK_SAMPLES = 4  # for each source at least, so that a block's covariance has a shape
_MOST_LAGS = 100  # by default; each is one product with the whole signal
_AMPLE_SAMPLES = 20  # for each entry of the filters: the usual rule for EEG
_DOUBLE_RANK_SHARE = (
    1e-12  # of a variance: less rounding is not taken for a source anyway
)
_RANGE = 1e100
_JADE_BYTES = 16  # times the sources to the fourth: a few chunks' sums, and the table


@dataclass(frozen=True)
class Options:
    """The parameters of `SourceSeparation` that choose the statistics."""

    n_components: int | None = None
    method: str = "auto"
    block_length: int | None = None
    max_lag: int | None = None

    def __post_init__(self) -> None:
        check_choice(self.method, "method", get_args(Method))
        for name in ("n_components", "block_length", "max_lag"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)


def separate(
    source: Source, options: Options, search: Search, if_turned: str
) -> Separation:
    """The sources of a signal. `if_turned` is the remedy if its rows are channels."""
    source.require_repeatable("Separating sources")
    require_samples = partial(_require_samples, source, options.n_components, if_turned)
    require_samples(source.length)
    with quiet_blas(source.item_shape[0]):
        moments = source_scatter(source.widened())
        require_samples(moments.count)
        covariance = to_numpy(moments.scatter) / moments.count
        frame = _whitening(source, moments, covariance, options.n_components)
        side = frame.span.shape[1]
        length = _block_length(options.block_length, moments.count, side)
        recording = Recording(
            source, moments.count, moments.mean, frame.projection, length
        )
        cues = _cues(recording, options)
        # Otherwise each step of the solvers would draw a bar.
        with settings(progress=False):
            choice = choose(cues, side, search)
    assert search.tol is not None
    for run in choice.runs:
        run.warn_unless_converged(search.tol, stacklevel=3)
    return _ordered(choice, frame, recording, float(covariance.trace()))


def _whitening(
    source: Source, moments: RowScatter, covariance: np.ndarray, wanted: int | None
) -> Frame:
    # Squares beyond this range have lost digits, or will in the products that follow.
    largest = covariance.diagonal().max()
    is_faint = largest < _RANGE**-2 and 0 < np.abs(moments.mean).max() < 1 / _RANGE
    if is_faint or not largest < _RANGE**2:
        raise InputError(f"{source.name} is too large or small to square: rescale it")
    # The rounding of the samples grows with an offset, and must not pass for a source.
    rounding = (np.finfo(source.dtype).eps * moments.mean) ** 2
    varies = covariance.diagonal() > rounding
    if not varies.any():
        raise InputError(f"{source.name} is constant, so it holds no sources")
    shares = rounding[varies] / covariance.diagonal()[varies]
    is_coarse = bool(shares.max() > _DOUBLE_RANK_SHARE)
    varying = covariance * np.outer(varies, varies)
    root = inverse_root(varying, source.name, np.dtype(float), lambda: is_coarse)
    return principal_frame(Frame(*root), wanted, source.name)


def _require_samples(
    source: Source, wanted: int | None, if_turned: str, count: int | None
) -> None:
    (channels,) = source.item_shape
    side = min(wanted or channels, channels)
    least = max(2 * (side + 1), channels + 1)  # two blocks, each of full rank
    if count is None or count >= least:
        return
    noun = "sample" if count == 1 else "samples"
    remedy = f"{_AMPLE_SAMPLES * side**2} would be ample"
    if 1 < count < channels:
        remedy = f"if its rows are the channels, {if_turned}"
    raise InputError(
        f"{source.name} has {count} {noun} of {channels} channels, which is too few "
        f"samples: it takes at least {least}; {remedy}"
    )


def _block_length(given: int | None, count: int, side: int) -> int:
    """By default there are as many blocks as each has samples."""
    if given is None:
        return min(max(math.isqrt(count), _BLOCK_SAMPLES * side), count // 2)
    if not side < given <= count // 2:
        raise InputError(
            f"the block length is {given}: for {side} sources and {count} samples "
            f"it must be from {side + 1} to {count // 2}"
        )
    require_memory(32 * (count // given) * side**2, "The blocks", "lengthen them")
    return int(given)


def _lags(given: int | None, count: int) -> int:
    if given is None:
        return min(round(2 * count ** (1 / 3)), _MOST_LAGS, count // 2)
    if given > count // 2:
        raise InputError(
            f"the largest lag is {given}: for {count} samples it can be at most "
            f"{count // 2}"
        )
    return int(given)


def _cues(recording: Recording, options: Options) -> list[Cue]:
    """Those that the method asks for. It takes one pass."""
    method = "distribution" if options.method == "jade" else options.method
    projection = recording.projection
    side = projection.shape[1]
    lags = 0
    if method in ("auto", "spectrum", "sobi"):
        lags = _lags(options.max_lag, recording.count)
    is_cheap = method == "auto" and side <= JADE_UNASKED_SOURCES
    with_moments = is_cheap or method == "distribution"
    if with_moments:
        remedy = "ask for fewer sources, or choose another method"
        require_memory(_JADE_BYTES * side**4, f"JADE of {side} sources", remedy)
    statistics = recording.statistics(lags, with_moments)

    blocks = Cells.of_blocks(statistics.blocks)
    scaled = projection / np.abs(projection).max()
    noise = scaled.T @ scaled
    cues: list[Cue] = []
    bands = None
    if statistics.lagged is not None:
        bands = Cells.of_lags(statistics.lagged, recording.count)
        if method == "sobi":
            return [Sobi(statistics.lagged, bands)]
        cues.append(Variances("spectrum", bands, noise))
    cues.append(Variances("loudness", blocks, noise, witness=bands))
    cues.append(
        Distribution(recording, statistics.cumulants, blocks, statistics.sample)
    )
    return [cue for cue in cues if method in ("auto", cue.name)]


def _ordered(
    choice: Choice, frame: Frame, recording: Recording, variance: float
) -> Separation:
    patterns = frame.lift @ np.linalg.inv(choice.filters)
    shares = (patterns**2).sum(axis=0) / variance
    order = np.argsort(-shares, kind="stable")
    signs = stable_signs(patterns)
    filters = signs.T * choice.filters @ recording.projection.T

    is_tied = choice.crosstalk[order][:, order] == 1
    methods = np.where(is_tied.all(axis=1), UNSEPARATED, choice.methods[order])
    return Separation(
        mean=recording.mean,
        filters=filters[order],
        patterns=np.ascontiguousarray((patterns * signs)[:, order]),
        shares=shares[order],
        methods=tuple(map(str, methods)),
        ties=linked_groups(is_tied),
        count=recording.count,
        n_iter=max(1, sum(len(run.history) - 1 for run in choice.runs)),
    )


def tie_message(found: Separation, method: str, first: int = 0) -> str:
    """Which sources stay mixed, why, and the remedy. They are counted from `first`."""
    cause = {
        "auto": "from some other, as do steady Gaussian sources of one spectrum",
        "loudness": "from some other in its loudness over time",
        "spectrum": "from some other in its spectrum",
        "sobi": "from some other in its spectrum",
    }.get(method, "from Gaussian noise")
    message = (
        f"{describe_ties(found.ties, first)} cannot be told apart, and may still be "
        f"mixed: as far as {found.count} samples show, each differs too little "
        f"{cause}"
    )
    side = len(found.filters)
    mixed = [source for group in found.ties for source in group]
    if method == "auto" and max(map(len, found.ties)) > JADE_LAST_RESORT_SOURCES:
        message += ". They are too many to try JADE unasked: choose the method 'jade'"
    if found.count < _AMPLE_SAMPLES * side**2:
        return (
            f"{message}. That is too few samples for {side} sources: "
            f"record {_AMPLE_SAMPLES * side**2} or more, or ask for fewer sources"
        )
    if method != "auto":
        return f"{message}. The method 'auto' looks for other differences too"
    if 0 < min(mixed) == side - len(mixed):
        return f"{message}. If they are only noise, ask for {min(mixed)} sources"
    return message
