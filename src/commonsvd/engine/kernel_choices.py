"""Whether a method's passes over a source repay loading the CPU's compiled kernels."""

import math

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import (
    COMPILED_FIRST_PASS_VALUES,
    COMPILED_SCATTER_WIDTH,
    COMPILED_UNMIXING_SIDE,
    REFINEMENT_SAVING,
    SCATTER_SAVING,
    UNMIXING_SAVING,
)
from commonsvd.kernels import trials

# Caps the size of a source, which is infinite if its length is unknown.
_MOST_COUNTED_VALUES = 1e9

# What NumPy's calls cost over the dozens of passes of a refinement.
_OVERHEAD_SECONDS = 0.002


def scatter_compiled(source: Source) -> bool:
    """Whether the scatter matrix of a table's rows is summed by the kernel."""
    if math.prod(source.item_shape) > COMPILED_SCATTER_WIDTH or source.on_device:
        return False
    saving = min(source.size, _MOST_COUNTED_VALUES) * SCATTER_SAVING
    return worth_compiling(saving, (trials.row_scatter, source.dtype), source.choices)


def refinement_compiled(source: Source) -> bool:
    """Whether the passes of a refinement's solvers take the kernels."""
    saving = _OVERHEAD_SECONDS + REFINEMENT_SAVING * source.size
    return not source.on_device and worth_compiling(saving, None, source.choices)


def unmixing_compiled(source: Source) -> bool:
    """Whether the passes of a search for filters take the kernels."""
    if source.on_device or source.item_shape[0] > COMPILED_UNMIXING_SIDE:
        return False
    saving = UNMIXING_SAVING * source.size
    return worth_compiling(saving, (trials.filter_sums,), source.choices)


def first_pass_compiled(source: Source) -> bool:
    """Whether the pass before those solvers takes the kernels already."""
    return source.size > COMPILED_FIRST_PASS_VALUES and refinement_compiled(source)
