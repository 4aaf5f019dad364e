import pytest

from commonsvd.basis.model import passes


@pytest.fixture(params=["numpy", "compiled"])
def route(request, monkeypatch):
    """Runs a test through both routes, whatever the size of its set."""
    monkeypatch.setattr(
        passes, "worth_compiling", lambda *_: request.param == "compiled"
    )
