import json
import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("COMMONSVD_DATA")
    if not folder:
        pytest.skip("COMMONSVD_DATA does not name the folder of real data sets")
    return Path(folder).resolve(strict=True)


def _optional(module):
    """An extra may be absent on a user's machine, but never in CI."""
    return (
        import_module(module) if os.environ.get("CI") else pytest.importorskip(module)
    )


@pytest.fixture(scope="session")
def torch():
    return _optional("torch")


@pytest.fixture(scope="session")
def da():
    return _optional("dask.array")


@pytest.fixture(scope="session")
def optional():
    return _optional


@pytest.fixture(params=["loaded", "streamed"])
def both_readings(request, monkeypatch):
    """Runs a test twice: small lazy data is loaded, as shipped, and then read in
    passes, as large data is.
    """
    if request.param == "streamed":
        monkeypatch.setattr("commonsvd.engine.sources.resident.SMALL_BYTES", 0)


@pytest.fixture(scope="session", autouse=True)
def warm_process():
    """A test takes the same route whichever tests have run before it."""
    from commonsvd.engine import compiling

    compiling.ledger.wanted_seconds = float("inf")
    compiling.COMPILE_SECONDS = 0


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Command:
    def __call__(self, *arguments):
        from commonsvd.cli.app import app

        return CliRunner().invoke(
            app, [str(argument) for argument in arguments], catch_exceptions=False
        )

    def json(self, *arguments):
        result = self(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def error(self, *arguments):
        """The one line with which the command refuses."""
        result = self(*arguments)
        assert result.exit_code == 1, result.output
        (line,) = [
            line
            for line in result.stderr.splitlines()
            if not line.startswith("warning: ")
        ]
        return line


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    return Command()
