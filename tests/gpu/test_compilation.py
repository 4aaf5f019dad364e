"""The kernels compile for real cards, and fit their registers and shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

CASES = [
    "products:8x8",
    "weighted:5x20",
    "weighted:32x32",
    "columns:8x8",
    "rotations:8x8",
    "rotations:11x3",
    "polar:32x32",
]
SMALLEST_SHARED_MEMORY = 99 << 10  # of any card from sm_80 on


def test_kernels_compile_without_spilling(torch, optional):
    optional("triton")
    environment = {
        name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"
    }
    script = Path(__file__).with_name("compile_kernels.py")
    output = subprocess.check_output(
        [sys.executable, script, "80,90", *CASES], env=environment, text=True
    )
    reports = [json.loads(line) for line in output.splitlines()]
    assert len(reports) == 2 * len(CASES)
    assert not [
        report
        for report in reports
        if report["spilled"] or report["shared"] > SMALLEST_SHARED_MEMORY
    ]
