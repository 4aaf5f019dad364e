"""Numba's cache, seen from fresh processes that run a small package with a copy of
`kernels/cpu/jit.py`.
"""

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
CALL = FROM + ".user import user; print(user(1), len(user.stats.cache_hits))"
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0})); "


@pytest.fixture
def folder(tmp_path):
    kernels = tmp_path / "commonsvd" / "kernels" / "cpu"
    kernels.mkdir(parents=True)
    (tmp_path / "commonsvd" / "__init__.py").touch()
    shutil.copy(Path(commonsvd.kernels.cpu.__file__).with_name("jit.py"), kernels)
    (kernels / "helper.py").write_text(HELPER.format(1))
    (kernels / "user.py").write_text(USER)
    return kernels


def run(folder, before=""):
    """The kernel's result, and whether it came from the cache."""
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(folder / "cache"),
        "PYTHONPATH": str(folder.parents[2]),
    }
    done = subprocess.run(
        [sys.executable, "-Bc", before + CALL],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert not done.stderr
    return tuple(map(int, done.stdout.split()))


def test_a_change_to_a_helper_alone_recompiles_its_users(folder):
    assert run(folder) == (4, False)
    assert run(folder) == (4, True)
    files = list(folder.glob("cache/*/*"))
    (folder / "helper.py").write_text(HELPER.format(2))
    assert run(folder) == (6, False)
    assert files
    assert not any(path.exists() for path in files)


def test_a_change_to_an_unrelated_kernel_recompiles_nothing(folder):
    assert run(folder) == (4, False)
    (folder / "other.py").write_text(HELPER.format(5))
    assert run(folder) == (4, True)


@pytest.mark.skipif(
    sys.platform == "win32", reason="there is no limit on the size of files"
)
@pytest.mark.parametrize("room", [0, 3000], ids=["for nothing", "for the index alone"])
def test_kernels_compile_on_a_full_disk(folder, room):
    assert run(folder, NO_ROOM.format(room)) == (4, False)
    assert bool(list(folder.glob("cache/*/*.nbi"))) == bool(room)
    assert not list(folder.glob("cache/*/*.nbc"))
    assert run(folder) == (4, False)
