"""Turning off torch's record of operations, without importing torch."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def without_gradient(is_tracked: bool) -> AbstractContextManager[Any]:
    """`torch.no_grad()` if the input needs a gradient, which means torch is loaded."""
    if is_tracked:
        return sys.modules["torch"].no_grad()
    return nullcontext()
