"""One call on every size and form of input, beside its peers, as one row of a wide
table.
"""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.harness import best_time, duration, times

SIZES = {"Tiny": 0, "Usual": 1, "10×": 10}


def _bytes(values):
    return np.clip(values / values.std() * 30 + 128, 0, 255).astype(np.uint8)


def _frame(values):
    import pandas as pd

    return (
        pd.Series(values) if values.ndim == 1 else pd.DataFrame(values).add_prefix("c")
    )


def _tensor(values):
    import torch

    return torch.from_numpy(values)


def _dask(values):
    import dask.array

    return dask.array.from_array(
        values, chunks=(-(-len(values) // 4), *values.shape[1:])
    ).persist()


FORMS = {
    "float32": lambda values: values.astype(np.float32),
    "uint8": _bytes,
    "Fortran": np.asfortranarray,
    "List": lambda values: list(values) if values.ndim > 2 else values.tolist(),
    "Frame": _frame,
    "Tensor": _tensor,
    "Dask": _dask,
}
COLUMNS = ("Call", "Peers", *SIZES, *FORMS, "Errors (ours / peer)")


@dataclass
class Sides:
    """Calls that give comparable results.

    `error` scores one; by default against the first peer's in float64.

    It is False where the methods differ, and another table compares their quality.
    """

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    error: Callable[[Any], float] | bool | None = None


def floats(values):
    """What a user does before calling NumPy or scikit-learn."""
    values = np.asarray(values)
    return values if values.dtype.kind == "f" else values.astype(float)


def library(values):
    return type(values).__module__.partition(".")[0]


def native(values, **peers):
    """The peer, if any, that is written for the library of this input."""
    return {name: peer for name, peer in peers.items() if name == library(values)}


def _computed(call):
    return lambda: result.compute() if library(result := call()) == "dask" else result


def _distance(exact):
    """Of magnitudes, because the signs of vectors are a convention."""
    exact = np.abs(np.asarray(exact))
    return lambda found: float(
        np.abs(np.abs(np.asarray(found, float)) - exact).max() / exact.max()
    )


def _measure(build, values):
    """Our time, the fastest peer's name and time, and both errors."""
    sides = build(values)
    _computed(sides.ours)()  # loads the kernels
    ours, result = best_time(_computed(sides.ours), 0.1)
    if not sides.peers:
        return ours, None, None, [sides.error(result)] if sides.error else []
    timed = {
        name: best_time(_computed(peer), 0.1) for name, peer in sides.peers.items()
    }
    name = min(timed, key=lambda key: timed[key][0])
    if sides.error is False:
        return ours, name, timed[name][0], []
    error = sides.error or _distance(
        next(iter(build(np.asarray(values, float)).peers.values()))()
    )
    return ours, name, timed[name][0], [error(result), error(timed[name][1])]


def survey(name, make, build, forms=tuple(FORMS)):
    """`make(size)` gives an input, and `build(input)` the `Sides` for it.

    The forms are tried at the usual size.
    """
    if not any(
        word in name for word in os.environ.get("COMMONSVD_CALLS", "").split(",")
    ):
        return
    cells, peers, errors = {}, {}, {}
    for column in (*SIZES, *forms):
        values = make(SIZES[column]) if column in SIZES else FORMS[column](make(1))
        with warnings.catch_warnings(action="ignore"):
            ours, peer, theirs, errors[column] = _measure(build, values)
        ratio = times(theirs / ours) if peer else None
        cells[column] = ", ".join(
            filter(
                None, [ratio, duration(ours) if column in SIZES or not peer else None]
            )
        )
        peers[peer] = None
    shown = [
        " / ".join(f"{error:.2g}" for error in errors.get(column, []))
        for column in ("Usual", "float32")
    ]
    yield (
        name,
        ", ".join(filter(None, peers)),
        *(cells.get(column, "") for column in (*SIZES, *FORMS)),
        "; ".join(filter(None, shown)),
    )
