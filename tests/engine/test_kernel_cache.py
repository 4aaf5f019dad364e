"""The cache of machine code, seen from fresh processes that run a copy of its files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import commonsvd.kernels.cpu

FROM = "from commonsvd.kernels.cpu"
HELPER = FROM + ".jit import kernel\n@kernel\ndef helper(x):\n    return x + {}\n"
USER = (
    f"{FROM}.jit import kernel\n{FROM}.helper import helper\n@kernel\ndef user(x):\n"
    "    return 2 * helper(x)\n"
)
CALL = FROM + ".user import user; import sys; print(user(1), 'numba' in sys.modules)"
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); "


@pytest.fixture
def folder(tmp_path):
    kernels = tmp_path / "commonsvd" / "kernels" / "cpu"
    left_out = shutil.ignore_patterns("__pycache__", "vector")
    shutil.copytree(
        Path(commonsvd.kernels.cpu.__file__).parent, kernels, ignore=left_out
    )
    (tmp_path / "commonsvd" / "__init__.py").touch()
    (kernels / "helper.py").write_text(HELPER.format(1))
    (kernels / "user.py").write_text(USER)
    return kernels


def run(folder, before="", **variables):
    """The kernel's result, and whether Numba was imported for it."""
    environment = os.environ | {"PYTHONPATH": str(folder.parents[2])}
    environment.pop("NUMBA_CACHE_DIR", None)
    done = subprocess.run(
        [sys.executable, "-Bc", before + CALL],
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert not done.stderr
    result, compiled = done.stdout.split()
    return int(result), compiled == "True"


def test_only_an_edit_that_can_matter_recompiles_a_kernel(folder):
    assert run(folder) == (4, True)
    (folder / "other.py").write_text(HELPER.format(5))
    assert run(folder) == (4, False)
    (first,) = folder.rglob("*.code")
    (folder / "helper.py").write_text(HELPER.format(2))
    assert run(folder) == (6, True)
    assert not first.exists()


def test_code_for_another_processor_is_not_loaded(folder):
    assert run(folder) == (4, True)
    assert run(folder, NUMBA_CPU_NAME="generic") == (4, True)
    assert run(folder) == (4, False)


@pytest.mark.skipif(
    sys.platform == "win32", reason="there is no limit on the size of files"
)
def test_a_file_cut_short_by_a_full_disk_is_written_again(folder, tmp_path):
    elsewhere = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(folder, NO_ROOM, **elsewhere) == (4, True)
    (file,) = tmp_path.glob("cache/*/*.code")
    assert file.stat().st_size == 99
    assert run(folder, **elsewhere) == (4, True)
    assert run(folder, **elsewhere) == (4, False)
