"""Streams that are not UTF-8, and the releases of torch that the extra allows."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

EVERY_HELP = """
import sys
from contextlib import suppress

import typer
from commonsvd.cli.app import app, main

def run(*arguments):
    sys.argv[1:] = arguments
    with suppress(SystemExit):
        main()

def helps(command, *names):
    run(*names, "--help")
    for name, part in getattr(command, "commands", {}).items():
        helps(part, *names, name)

helps(typer.main.get_command(app))
run()
run("pca", "table.csv")
run("pca", "表.csv")
"""


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_help_reports_and_errors_print_in_any_encoding(tmp_path, rng, encoding):
    table = rng.normal(size=(9, 3))
    np.savetxt(
        tmp_path / "table.csv",
        table,
        delimiter=",",
        header="σ,größe,長さ",
        comments="",
        encoding="utf-8",
    )
    environment = os.environ | {"PYTHONIOENCODING": encoding, "PYTHONUTF8": "1"}
    (tmp_path / "run.py").write_text(EVERY_HELP, "utf-8")
    result = subprocess.run(
        [sys.executable, "run.py"], env=environment, cwd=tmp_path, capture_output=True
    )
    printed, errors = result.stdout.decode(encoding), result.stderr.decode(encoding)
    assert result.returncode == 0, errors
    assert printed.count("Usage:") > 25 and "Ax ~ b" in printed
    assert (
        r"\u9577\u3055" in printed
        and ("größe" if encoding == "cp1252" else r"gr\xf6\xdfe") in printed
    )
    assert errors.splitlines()[-1].startswith(r"error: \u8868.csv does not exist")


@pytest.mark.parametrize(
    ("torch", "its_triton"),
    [("2.9.0", "3.5.0"), ("2.10.0", "3.6.0"), ("2.11.0", "3.6.0")],
)
def test_the_gpu_extra_allows_the_triton_that_torch_pins(torch, its_triton):
    allowed = {
        each.name: each.specifier
        for each in map(Requirement, PROJECT["optional-dependencies"]["gpu"])
    }
    assert torch in allowed["torch"] and its_triton in allowed["triton"]
