"""The names with which kernels work on vectors. docs/kernels.md explains them.

Each stands for the function of its name in `native/instructions.py`, which imports
Numba and so is loaded only to compile.
"""

from typing import Any

from commonsvd.kernels.cpu.native.definitions import Instruction

# Arithmetic in each lane, besides + - * / and abs.
fma: Any = Instruction("fma")
exact_fma: Any = Instruction("exact_fma")
sqrt: Any = Instruction("sqrt")
if_greater: Any = Instruction("if_greater")
maximum: Any = Instruction("maximum")
minimum: Any = Instruction("minimum")

# Between numbers and lanes.
splat: Any = Instruction("splat")
element: Any = Instruction("element")
any_greater: Any = Instruction("any_greater")
total: Any = Instruction("total")
width: Any = Instruction("width")
per_vector: Any = Instruction("per_vector")

# Pointers.
numbers: Any = Instruction("numbers")
vectors: Any = Instruction("vectors")
as_numbers: Any = Instruction("as_numbers")
shift: Any = Instruction("shift")

# Memory.
load: Any = Instruction("load")
store: Any = Instruction("store")
gather: Any = Instruction("gather")
scatter: Any = Instruction("scatter")
gather_run: Any = Instruction("gather_run")

# Hints, which change no result.
prefetch: Any = Instruction("prefetch")
opaque: Any = Instruction("opaque")
