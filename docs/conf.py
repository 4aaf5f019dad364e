"""The manual as a site: `sphinx-build -W docs site`."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import commonsvd

project = "commonsvd"
release = metadata.version(project)

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
]
templates_path = ["_templates"]
exclude_patterns = ["reference/options.md"]  # commands.md includes it

html_theme = "furo"
html_title = project
html_show_copyright = False

myst_heading_anchors = 3  # so that links to sections work here as in the repository
default_role = "literal"
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_preserve_defaults = True
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False

# `svd` and `SVD` would share a file on macOS and Windows.
autosummary_filename_map = {
    f"{project}.{name}": f"{project}.{name}-class"
    for name in commonsvd.__all__
    if name != name.lower() and name.lower() in commonsvd.__all__
}


def skip_foreign_member(app, what, name, member, skip, options):
    """What scikit-learn or Python adds to a class is in their own manuals."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    module = getattr(function, "__module__", None) or ""
    return skip or not module.startswith(project) or name.startswith("set_")


def write_options(app):
    page = Path(app.srcdir, "reference", "options.md")
    page.parent.mkdir(exist_ok=True)
    typer = [sys.executable, "-m", "typer", "--app", "app", "commonsvd.cli.app"]
    options = ["--name", project, "--output", page]
    subprocess.run([*typer, "utils", "docs", *options], check=True)


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_member)
    app.connect("builder-inited", write_options)
