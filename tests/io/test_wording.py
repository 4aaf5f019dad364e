"""A message names an option as its reader would type it."""

import re
from pathlib import Path

import pytest

import commonsvd as cs


@pytest.mark.parametrize(
    ("text", "keyword", "flag"),
    [
        (
            "0,1,2,3\n4,4,6,8\n0,1,7,8\n2,2,7,3\n",
            "`header=True` or `header=False`",
            "--header or --no-header",
        ),
        ("a;b\n1.234;5\n2.500;6\n", "`decimal=','`", "--decimal ','"),
        (
            "a,b\n" + "1,2\n" * 30_000 + "nd,3\n",
            "`missing=`",
            "--missing",
        ),  # raised on the pool
    ],
    ids=["header", "decimal", "missing"],
)
def test_the_keyword_in_python_and_the_flag_in_a_command(cli, text, keyword, flag):
    Path("t.csv").write_text(text)
    refusal = cli.error("svd", "t.csv")
    assert flag in refusal
    assert "`" not in refusal
    with pytest.raises(cs.InputError, match=re.escape(keyword)) as caught:
        cs.read("t.csv")
    assert "--" not in str(caught.value)
