"""What a trained codec knows, and the forms of it that the coder works with."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from commonsvd.applications.bitstream.runs import as_tables
from commonsvd.applications.codec.kernels.block_pixels import BORDER, REACH, TAPS
from commonsvd.applications.codec.kernels.block_rates import (
    FACTS,
    FEATURES,
    HISTORY,
    LARGEST_SIZE,
    LEVELS,
    SIZE_LIMIT,
    ZONE_COUNT,
)
from commonsvd.errors import InputError

BIT = 0.11  # the squared error, in steps, that one bit is worth
MOST_CLASSES = 256  # the tables of class scores grow as the square of this
# Which final filter a block takes, by its end: 0, up to 3, up to 11, or more.
FILTER_KINDS = np.searchsorted([0, 3, 11], np.arange(65))

_ORTHOGONALITY = 0.01  # well above what rounding the bases to float16 leaves

# A rough price for a value of one in place of a zero. It only ranks the classes.
_ENTRY_ERROR = 0.08  # about 1/12, the squared error of rounding
_ENTRY_BITS = 2.5  # for the most used vector of a basis, sign included
_RARITY_BITS = 0.6  # more for each halving of a vector's usage
_LEAST_USAGE = 1e-3  # keeps the price of an unused vector finite

# A size is a token, which stands for a range, and plain bits for its place in that
# range and for its sign. Sizes below 16 have a token each, and an octave above has two.
_OCTAVE_STARTS = [half << shift for shift in range(3, 24) for half in (2, 3)]
TOKEN_STARTS = np.array([*range(16), *_OCTAVE_STARTS], np.int32)
TOKEN_WIDTHS = np.diff(TOKEN_STARTS, append=SIZE_LIMIT).astype(np.int32)

# [position, i] is true where entry i of a block's history is known before the value at
# that position.
KNOWN = np.arange(FACTS + 64) < FACTS + np.arange(64)[:, None]


def tokens_of(sizes: np.ndarray) -> np.ndarray:
    return (np.searchsorted(TOKEN_STARTS, sizes, "right") - 1).astype(np.int32)


def shapes(classes: int) -> dict[str, tuple[type, tuple[int, ...]]]:
    """The type and shape of each array of a model."""
    rows = max(classes + 1, ZONE_COUNT**2)
    return {
        "bases": (np.float16, (classes, 64, 64)),
        "predictors": (np.float16, (classes, BORDER, 64)),
        "class_scores": (np.int16, (FEATURES, rows, classes)),
        "end_scores": (np.int16, (FEATURES, rows, 65)),
        "size_weights": (np.int16, (classes, int(KNOWN.sum()))),
        "size_gains": (np.int16, (65, 64)),
        "frequencies": (np.int32, (2 * LEVELS, len(TOKEN_STARTS))),
        "usage": (np.float16, (classes, 64)),
        "filters": (np.float16, (int(FILTER_KINDS[-1]) + 1, 64, TAPS)),
    }


@dataclass(frozen=True, eq=False, repr=False)
class CodecModel:
    """The arrays of a trained codec. `shapes` gives their types and shapes.

    Attributes
    ----------
    bases : ndarray
        For each class, 64 basis vectors as rows, the most used first.
    predictors : ndarray
        For each class, the matrix from a block's decoded border to its pixels.
    class_scores : ndarray
        Log-odds of a block's class, in sixteenths of a bit, to be summed over features
        of its neighbours.
    end_scores : ndarray
        The same for the number of values that a block holds.
    size_weights : ndarray
        For each class and position, the weights that turn a block's history into an
        expected size.
    size_gains : ndarray
        A factor on that size for each end and position, in sixteenths of an octave.
    frequencies : ndarray
        How often each token occurs at each level of expected size.
    usage : ndarray
        How often each vector of each basis has a value. It guides the encoder's search.
    filters : ndarray
        The final filter's weights, for each kind of block and pixel in it.
    """

    bases: np.ndarray
    predictors: np.ndarray
    class_scores: np.ndarray
    end_scores: np.ndarray
    size_weights: np.ndarray
    size_gains: np.ndarray
    frequencies: np.ndarray
    usage: np.ndarray
    filters: np.ndarray

    def __post_init__(self) -> None:
        # The kernels check no bounds, so a model file's arrays are all checked here.
        for name, (dtype, shape) in shapes(len(self.bases)).items():
            array = getattr(self, name)
            fits = (
                isinstance(array, np.ndarray)
                and array.dtype.type is dtype
                and array.shape == shape
            )
            if not fits or not np.isfinite(array).all():
                raise ValueError(
                    f"the codec's {name} are not finite {np.dtype(dtype)} numbers "
                    f"of shape {shape}"
                )
            object.__setattr__(self, name, np.require(array, dtype, ["C", "A", "W"]))
        if (
            not 1 <= self.classes <= MOST_CLASSES
            or self.frequencies.min() < 1
            or self.usage.min() < 0
        ):
            raise ValueError("the codec's tables are out of range")

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, ...]]:
        return CodecModel, self.arrays  # without the forms that are cached

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def classes(self) -> int:
        return len(self.bases)

    @cached_property
    def fingerprint(self) -> bytes:
        """Four bytes by which a coded file names this model, on any machine."""
        digest = hashlib.sha256()
        for array in self.arrays:
            little_endian = array.astype(array.dtype.newbyteorder("<"))
            digest.update(little_endian.tobytes())
        return digest.digest()[:4]

    @cached_property
    def synthesis(self) -> tuple[np.ndarray, np.ndarray]:
        """The predictors and the bases, in the decoder's precision."""
        return self.predictors.astype(np.float32), self.bases.astype(np.float32)

    @cached_property
    def analysis(self) -> np.ndarray:
        """From a block and its border to its coefficients in every class.

        The shape is (64 + BORDER, 64 × classes).
        """
        bases = self.bases.astype(np.float64)
        defect = bases @ bases.mT - np.eye(64)
        if np.abs(defect).max() > _ORTHOGONALITY:
            raise InputError(
                "this codec's bases are not orthogonal, so its file is damaged: "
                "restore it or fit again"
            )
        # Rounding to float16 leaves the transposes too inexact for 16-bit images.
        inverses = np.linalg.inv(bases)
        from_border = -self.predictors.astype(np.float64) @ inverses
        stacked = np.concatenate([inverses, from_border], axis=1)
        classes_last = np.ascontiguousarray(stacked.transpose(1, 2, 0), np.float32)
        return classes_last.reshape(64 + BORDER, -1)

    @cached_property
    def history_weights(self) -> np.ndarray:
        """`size_weights` as (64, classes, HISTORY), zero for what is not yet known."""
        weights = np.zeros((self.classes, 64, HISTORY), np.int16)
        weights[:, :, : FACTS + 64][:, KNOWN] = self.size_weights
        return np.ascontiguousarray(weights.swapaxes(0, 1))

    @cached_property
    def prices(self) -> np.ndarray:
        """What each size costs under each table, sign included, as squared error."""
        totals = self.frequencies.sum(axis=1, keepdims=True)
        token_bits = np.log2(totals / self.frequencies * TOKEN_WIDTHS)
        token_bits[:, 1:] += 1  # the sign
        size_bits = token_bits[:, tokens_of(np.arange(LARGEST_SIZE + 1))]
        return np.ascontiguousarray(BIT * size_bits, np.float32)

    @cached_property
    def entry_prices(self) -> np.ndarray:
        """Roughly what a value of one costs in place of a zero, as (64, classes)."""
        usage = self.usage.T.astype(np.float32, order="C") + _LEAST_USAGE
        bits = _ENTRY_BITS + _RARITY_BITS * np.log2(usage.max(axis=0) / usage)
        return (_ENTRY_ERROR + BIT * bits).astype(np.float32)

    @cached_property
    def tables(self) -> np.ndarray:
        """`frequencies` as the entropy coder's intervals."""
        return as_tables(self.frequencies)

    @cached_property
    def filter_weights(self) -> np.ndarray:
        """`filters` in the layout of `filter_plane`, with rows padded to its window."""
        rows = self.filters.astype(np.float32).mT.reshape(-1, TAPS, 8, 8)
        padded = np.pad(rows, [(0, 0), (0, 0), (0, 0), (0, 2 * REACH)])
        return padded.reshape(len(rows), TAPS, -1)
