"""What a trained codec knows, and the forms of it that the coder works with."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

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
MOST_CLASSES = 256
FILTER_KINDS = np.searchsorted([0, 3, 11], np.arange(65))  # of an end

# A size is a token, which stands for a range, and plain bits for its place in that range and for its sign.
TOKEN_STARTS = np.array(
    [*range(16), *(half << shift for shift in range(3, 24) for half in (2, 3))],
    np.int32,
)
TOKEN_WIDTHS = np.diff(TOKEN_STARTS, append=SIZE_LIMIT).astype(np.int32)

# [position, i] is true where entry i of a block's history is known before the value at that position.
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
    """The arrays of a trained codec.

    Attributes:
        bases: For each class, 64 basis vectors as rows, the most used first.
        predictors: For each class, the matrix from a block's decoded border to its pixels.
        class_scores: Log-odds of a block's class, in sixteenths of a bit, to be summed over features of its neighbours.
        end_scores: The same for the number of values that a block holds.
        size_weights: For each class and position, the weights that turn a block's history into an expected size.
        size_gains: A factor on that size for each end and position, in sixteenths of an octave.
        frequencies: How often each token occurs at each level of expected size.
        usage: How often each vector of each basis has a value. It guides the encoder's search.
        filters: The final filter's weights, for each kind of block and pixel in it.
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
        # The kernels check no bounds, so nothing from a model file reaches them unchecked.
        for name, (dtype, shape) in shapes(len(self.bases)).items():
            array = getattr(self, name)
            fits = (
                isinstance(array, np.ndarray)
                and array.dtype.type is dtype
                and array.shape == shape
            )
            if not fits or not np.isfinite(array).all():
                raise ValueError(
                    f"the codec's {name} are not finite {np.dtype(dtype)} numbers of shape {shape}"
                )
            object.__setattr__(self, name, np.require(array, dtype, ["C", "A", "W"]))
        if (
            not 1 <= self.classes <= MOST_CLASSES
            or self.frequencies.min() < 1
            or self.usage.min() < 0
        ):
            raise ValueError("the codec's tables are out of range")

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, ...]]:
        return CodecModel, self.arrays  # constriction's tables cannot be pickled

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def classes(self) -> int:
        return len(self.bases)

    @cached_property
    def fingerprint(self) -> bytes:
        content = b"".join(
            array.astype(array.dtype.newbyteorder("<")).tobytes()
            for array in self.arrays
        )
        return hashlib.sha256(content).digest()[:4]

    @cached_property
    def synthesis(self) -> tuple[np.ndarray, np.ndarray]:
        return self.predictors.astype(np.float32), self.bases.astype(np.float32)

    @cached_property
    def analysis(self) -> np.ndarray:
        """From a block and its border to the coefficients in every class: (64 + BORDER, 64 × classes)."""
        bases = self.bases.astype(np.float64)
        defect = bases @ bases.mT - np.eye(64)
        if np.abs(defect).max() > 0.01:
            raise InputError(
                "this codec's bases are not orthogonal, so its file is damaged: restore it or fit again"
            )
        inverses = np.linalg.inv(
            bases
        )  # rounding to float16 leaves the transposes too inexact for 16-bit images
        stacked = np.concatenate(
            [inverses, -self.predictors.astype(np.float64) @ inverses], axis=1
        )
        return np.ascontiguousarray(stacked.transpose(1, 2, 0), np.float32).reshape(
            64 + BORDER, -1
        )

    @cached_property
    def history_weights(self) -> np.ndarray:
        """`size_weights` as (64, classes, HISTORY), with zeros for what is not yet known."""
        weights = np.zeros((self.classes, 64, HISTORY), np.int16)
        weights[:, :, : FACTS + 64][:, KNOWN] = self.size_weights
        return np.ascontiguousarray(weights.swapaxes(0, 1))

    @cached_property
    def prices(self) -> np.ndarray:
        """What each size costs under each table, sign included, as squared error."""
        bits = np.log2(
            self.frequencies.sum(axis=1, keepdims=True)
            / self.frequencies
            * TOKEN_WIDTHS
        )
        bits[:, 1:] += 1
        return np.ascontiguousarray(
            BIT * bits[:, tokens_of(np.arange(LARGEST_SIZE + 1))], np.float32
        )

    @cached_property
    def entry_prices(self) -> np.ndarray:
        """Roughly what a value of one costs in place of a zero, as (64, classes)."""
        usage = self.usage.T.astype(np.float32, order="C") + 1e-3
        return (0.08 + BIT * (2.5 + 0.6 * np.log2(usage.max(axis=0) / usage))).astype(
            np.float32
        )

    @cached_property
    def tables(self) -> list[Any]:
        from constriction import stream

        return [
            stream.model.Categorical(row, perfect=False)
            for row in self.frequencies.astype(np.float64)
        ]

    @cached_property
    def filter_weights(self) -> np.ndarray:
        rows = self.filters.astype(np.float32).mT.reshape(-1, TAPS, 8, 8)
        return np.pad(rows, [(0, 0), (0, 0), (0, 0), (0, 2 * REACH)]).reshape(
            len(rows), TAPS, -1
        )
