"""What mypy knows of a user's script."""

SCRIPT = """\
import numpy as np
import torch

import commonsvd as cs

A = np.ones((5, 3, 3))
basis = cs.csvd(A, rank=2, normalize="unit")
reveal_type(basis.U)
reveal_type(cs.svd(np.eye(3)).S)
reveal_type(cs.lstsq(np.eye(3), np.ones(3)).x)
reveal_type(cs.svd(torch.ones(3, 3)).S)
reveal_type(cs.csvd(torch.ones(5, 3, 3)).U)
cs.csvd(A, normalize="unitt")
"""


def test_results_are_known_and_a_misspelt_option_is_rejected(optional, torch, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = ["--config-file=", f"--cache-dir={tmp_path}", "--follow-imports=silent"]
    report = optional("mypy.api").run([*options, str(tmp_path / "script.py")])[0]
    lines = [line.partition("script.py:")[2] for line in report.splitlines()]
    revealed = [line for line in lines if "Revealed type" in line]
    assert ["ndarray" in line for line in revealed] == [True] * 3 + [False] * 2, report
    assert all("Tensor" in line for line in revealed[3:]), report
    assert {line.partition(":")[0] for line in lines if " error: " in line} == {"13"}
