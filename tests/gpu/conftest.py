"""Each route for tensors: torch's own calls and Triton's interpreter on the CPU, and
a card if there is one.
"""

from importlib import import_module
from importlib.util import find_spec

import pytest

import commonsvd as cs

HAS_CARD = find_spec("torch") is not None and import_module("torch").cuda.is_available()

if not HAS_CARD and find_spec("triton"):
    # Triton decides at import whether its own functions are interpreted, so be the
    # first to import it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        import_module("triton")

CARD = pytest.param("card", marks=pytest.mark.gpu)


class Route:
    def __init__(self, name, torch):
        self.name, self.torch = name, torch
        self.device = "cuda" if name == "card" else "torch"

    def tensor(self, array):
        return self.torch.tensor(array, device="cuda" if self.name == "card" else "cpu")


def _enter(name, torch, optional, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    if name == "card" and not HAS_CARD:
        pytest.skip("no CUDA card")
    if name == "interpreter":
        optional("triton")
        if HAS_CARD:
            pytest.skip("the kernels run on the card instead")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    with cs.settings(device="cpu" if name == "card" else "torch"):
        yield Route(name, torch)


@pytest.fixture(params=["torch", "interpreter", CARD])
def route(request, torch, optional, monkeypatch):
    yield from _enter(request.param, torch, optional, monkeypatch)


@pytest.fixture(params=["torch", CARD])
def quick_route(request, torch, optional, monkeypatch):
    """For sets too large for the interpreter."""
    yield from _enter(request.param, torch, optional, monkeypatch)


@pytest.fixture(params=["interpreter", CARD])
def kernel_route(request, torch, optional, monkeypatch):
    yield from _enter(request.param, torch, optional, monkeypatch)


@pytest.fixture
def card(torch, optional, monkeypatch):
    yield from _enter("card", torch, optional, monkeypatch)
