"""Every example in the manual and in the docstrings runs, and the reference pages
are current.
"""

import doctest
import os
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

import commonsvd
from commonsvd.cli.app import app, application

ROOT = Path(__file__).parents[1]
PACKAGE = Path(commonsvd.__file__).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MODULES = [
    path for path in sorted(PACKAGE.rglob("*.py")) if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_the_examples_of_a_page_run(page, cli, optional):
    names = {"__name__": "example"}
    for kind, code in BLOCK.findall(page.read_text("utf-8")):
        if kind == "python":
            for extra in re.findall(
                r"^(?:import|from) (torch|dask)", code, re.MULTILINE
            ):
                optional(extra)
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(
            r"^\$ commonsvd (.*)", code.replace("\\\n", " "), re.MULTILINE
        ):
            result = cli(*shlex.split(line, comments=True))
            assert result.exit_code == 0, f"{line}\n{result.output}"
    if os.environ.get("COMMONSVD_DRAW"):
        redraw(page)


def redraw(page):
    """A page's images/PAGE-NAME.png is the NAME.png that its examples have written."""
    shown = re.findall(rf"\(images/{page.stem}-(.+?)\)", page.read_text("utf-8"))
    for name in filter(os.path.exists, shown):
        with Image.open(name) as picture:
            picture.thumbnail((1100, 1100))
            small = picture.convert("RGB").quantize(128)
        small.save(page.parent / "images" / f"{page.stem}-{name}", optimize=True)


@pytest.mark.parametrize(
    "path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE))
)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = import_module(
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    )
    failed, attempted = doctest.testmod(
        module, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    )
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:)([\w./-]+\.(?:md|png|py))[^)]*\)", page.read_text("utf-8")
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = [*commonsvd.__all__, *commonsvd.plot.__all__]
    public.remove("plot")
    assert sorted(re.findall(r"^   (\w+)$", page, re.MULTILINE)) == sorted(public)


def test_the_reference_lists_every_command():
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    assert set(get_command(app).commands) <= set(re.findall(r"`(\w+)[ `]", page))


def test_each_command_loads_without_the_others():
    every = get_command(app).commands
    for name in every:
        loaded = get_command(application(name)).commands
        assert name in loaded and len(loaded) < len(every)
