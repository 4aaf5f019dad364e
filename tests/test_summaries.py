"""Results show themselves in notebooks, where users' labels stay text."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd

import commonsvd as cs
from commonsvd.summaries import summary_html

HOSTILE = "<script>alert('$x$')</script> & <b"
OUR_TAGS = {"div", "strong", "table", "tr", "th", "td", "p"}


def shown(result):
    """The texts of a summary, which must be well formed and hold only our tags."""
    page = result if isinstance(result, str) else result._repr_html_()
    tree = ElementTree.fromstring(page)
    assert {element.tag for element in tree.iter()} <= OUR_TAGS
    assert "mathjax_ignore" in tree.get("class")
    return list(tree.itertext())


def test_every_place_is_escaped():
    page = summary_html(HOSTILE, {HOSTILE: HOSTILE}, {HOSTILE: [HOSTILE]})
    assert shown(page) == [HOSTILE] * 5


def test_control_codes_are_spelled_out_and_long_tables_cut():
    texts = shown(summary_html("a\x1b\u202eb", {}, {"k": range(1000)}))
    assert texts[0] == r"a\x1b\u202eb"
    assert len(texts) < 30 and texts[-1].startswith("1,000 rows")


def test_least_squares_names_its_terms():
    A = pd.DataFrame({HOSTILE: [1, 1, 1], "time": [0, 1, 2]})
    assert {HOSTILE, "time", "2.5"} <= set(shown(cs.lstsq(A, [1, 3.5, 6])))
    assert HOSTILE in shown(cs.lstsq(A, A))


def test_hits_show_names_and_snippets():
    hits = cs.Hits([cs.Hit(0, 0.5, HOSTILE, "<i>text")])
    assert {HOSTILE, "<i>text", "0.5"} <= set(shown(hits))


def test_other_results_show_their_numbers(rng):
    A = rng.random((9, 4, 3))
    assert "4 3" in shown(cs.svd([[3, 0], [0, 4]]))
    assert "5" in shown(cs.svd(rng.normal(size=(5, 3, 3))))
    assert "2 eigenmatrices of 4×3" in shown(cs.eigenmatrices(A, rank=2))
    assert "0.25" in shown(cs.CompletionReport(3, 1, {0: 1.0, 1: 0.25}))
    curve = np.array([[[0.5, 30], [1, 33], [2, 36], [4, 39]]])
    halved = cs.Comparison({"JPEG": curve, HOSTILE: curve * [0.5, 1]}, [])
    assert {HOSTILE, "-50"} <= set(shown(halved))
