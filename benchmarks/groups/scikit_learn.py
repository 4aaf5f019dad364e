"""scikit-learn's own tests of PCA and TruncatedSVD, with our classes in their place."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row

_GUIDE = Path(__file__).parents[2] / "docs" / "migrating.md"


def _row(name: str, module: str) -> Row:
    options = ["-q", "-rf", "--tb=no", "-p", "no:cacheprovider", "-o", "addopts="]
    options += ["-p", "benchmarks.peers.in_their_place"]
    tests = ["--pyargs", f"sklearn.decomposition.tests.{module}"]
    command = [sys.executable, "-m", "pytest", *options, *tests]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    failed = set(re.findall(r"^FAILED \S*::(\w+)", printed, re.MULTILINE))
    listed = re.findall(r"`(test_\w+)`", _GUIDE.read_text("utf-8"))
    unlisted = sorted(failed.difference(listed))
    counts = re.findall(
        r"\d+ (?:passed|failed|skipped|errors?)", printed.splitlines()[-1]
    )
    return Row(
        f"The tests of {name}",
        ", ".join(counts),
        target="only those in the guide fail" + ", missed" * bool(unlisted),
        note=", ".join(unlisted),
    )


def bench_pca() -> Iterator[Row]:
    yield _row("PCA", "test_pca")


def bench_truncated_svd() -> Iterator[Row]:
    yield _row("TruncatedSVD", "test_truncated_svd")
