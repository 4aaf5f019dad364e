"""Write api.md and commands.md from the docstrings and the commands' own help."""

import ast
import inspect
import re
import textwrap
from dataclasses import is_dataclass
from pathlib import Path

from typer.main import get_command

import commonsvd as cs
from commonsvd.cli.app import app

NOTICE = "<!-- Written by docs/make_reference.py from the source. -->"
SECTION = re.compile(r"^([A-Z][\w ]+)\n-{3,}\n", re.MULTILINE)
LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")


def signature(function):
    """The parameters as the source has them, without annotations."""
    source = textwrap.dedent(inspect.getsource(function))
    arguments = ast.parse(source).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    text = re.sub(r"^self(, )?", "", ast.unparse(arguments))
    constants = inspect.unwrap(function).__globals__
    return re.sub(r"=([A-Z_]{3,})\b", lambda match: f"={constants[match[1]]!r}", text)


def bullets(section):
    """A numpydoc list, whose entries are `name : type` above an indented text."""
    lines = []
    for item in re.split(r"\n(?=\S)", section.strip()):
        head, *text = item.splitlines()
        name, _, kind = head.partition(" : ")
        line = f"- `{name}` ({kind})" if kind else f"- `{name}`"
        if text:
            line += ": " + " ".join(" ".join(text).split())
        lines.append(line)
    return "\n".join(lines)


def prose(member):
    """A docstring as Markdown. Examples stay in `help()`."""
    summary, *sections = SECTION.split(inspect.cleandoc(member.__doc__ or "") + "\n")
    parts = [summary.partition("\n\n>>> ")[0].strip()]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title != "Examples":
            parts.append(f"**{title}**")
            parts.append(bullets(text) if title in LISTS else text.strip())
    return "\n\n".join(parts)


def members(kind):
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        is_ours = owner.__module__.startswith("commonsvd")
        if name.startswith(("_", "set_")) or not is_ours:
            continue
        member = vars(owner)[name]
        text = textwrap.indent(prose(member), "  ").strip()
        if inspect.isfunction(member) and member.__doc__:
            yield f"- `{name}({signature(member)})`: {text}"
        elif isinstance(member, property) and member.__doc__:
            yield f"- `{name}`: {text}"


def entry(name, member):
    parts = [f"## {name}"]
    if not inspect.isclass(member):
        parts.append(f"`cs.{name}({signature(member)})`")
        return "\n\n".join([*parts, prose(member)])
    constructor = member.__init__
    is_written = inspect.isfunction(constructor) and not is_dataclass(member)
    if is_written and constructor.__module__.startswith("commonsvd"):
        parts.append(f"`cs.{name}({signature(constructor)})`")
    parts.append(prose(member))
    methods = "\n".join(members(member))
    if methods:
        parts += ["**Members**", methods]
    return "\n\n".join(parts)


def default_of(parameter):
    if parameter.required:
        return "required"
    return "" if parameter.default in (None, False) else parameter.default


def commands(command, path):
    if children := getattr(command, "commands", None):
        for name, child in children.items():
            yield from commands(child, f"{path} {name}")
        return
    own = [
        parameter
        for parameter in command.params
        if parameter.name not in ("as_json", "threads")
    ]
    rows = []
    for parameter in own:
        names = [*parameter.opts, *parameter.secondary_opts]
        label = ", ".join(names) if names[0].startswith("-") else parameter.name.upper()
        default = default_of(parameter)
        rows.append(
            f"| `{label}` | {default} | {(parameter.help or '').replace('|', '/')} |"
        )
    table = "\n".join(["| Argument | Default | Meaning |", "|---|---|---|", *rows])
    yield f"## {path}\n\n{inspect.cleandoc(command.help)}\n\n{table}"


def pages():
    api = [
        entry(name, getattr(cs, name))
        for name in sorted(cs.__all__, key=str.lower)
        if name != "plot"
    ]
    api += [
        entry(f"plot.{name}", getattr(cs.plot, name))
        for name in sorted(cs.plot.__all__)
    ]
    shared = (
        "Every command takes `--json`, which prints its report as JSON, and "
        "`--threads`. Bad input gets one line on\n"
        "standard error and the status 1. A mistake in the command line itself, "
        "such as an unknown option, gets the\n"
        "usage and the status 2. An output appears whole or not at all, and "
        "never replaces an input. The report\n"
        "names it under `output`, as a list where there are several files."
    )
    return {
        "api.md": "\n\n".join(
            ["# API reference", NOTICE, "`import commonsvd as cs`", *api]
        )
        + "\n",
        "commands.md": "\n\n".join(
            ["# Commands", NOTICE, shared, *commands(get_command(app), "commonsvd")]
        )
        + "\n",
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
