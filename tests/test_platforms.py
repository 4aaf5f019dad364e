"""Streams that are not UTF-8, machines without constriction, and the releases of
torch that the extra allows.
"""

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

WITHOUT_CONSTRICTION = """
import sys
from pathlib import Path

sys.modules["constriction"] = None
import commonsvd as cs
from commonsvd.cli.app import main

for name in cs.__all__:
    getattr(cs, name)
import commonsvd.applications.codec.training

assert cs.load(sys.argv[1]).bases_.shape == (2, 64, 8, 8)
coded = str(Path(sys.argv[1]).with_suffix(".bcc"))
sys.argv[1:] = ["codec", "decode", sys.argv[1], coded, "-o", "picture.png"]
main()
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


def test_without_constriction_only_coding_is_refused(tmp_path):
    model = ROOT / "tests" / "fixtures" / "v1" / "BlockCodec.npz"
    command = [sys.executable, "-c", WITHOUT_CONSTRICTION, model]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert (
        result.returncode == 1
        and line.startswith("error: ")
        and "pip install constriction" in line
    )


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", False),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
    ],
)
def test_constriction_is_required_only_where_it_has_a_wheel(system, machine, has_wheel):
    (requirement,) = (
        each
        for each in map(Requirement, PROJECT["dependencies"])
        if each.name == "constriction"
    )
    assert (
        requirement.marker.evaluate(
            {"sys_platform": system, "platform_machine": machine}
        )
        == has_wheel
    )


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
