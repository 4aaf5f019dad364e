"""Write api.md and commands.md from the docstrings and the commands' own help."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

from typer.main import get_command

import commonsvd as cs
from commonsvd.cli.app import app

NOTICE = "<!-- Written by docs/make_reference.py from the source. -->"


def signature(function):
    """The parameters as the source has them, without annotations."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    text = re.sub(r"^self(, )?", "", ast.unparse(arguments))
    constants = inspect.unwrap(function).__globals__
    return re.sub(r"=([A-Z_]{3,})\b", lambda match: f"={constants[match[1]]!r}", text)


def prose(member):
    """A docstring as Markdown. Examples stay in `help()`."""
    text = re.split(r"\n\n(?:Examples?:|>>> )", inspect.cleandoc(member.__doc__ or ""))[
        0
    ]
    text = re.sub(
        r"^(Args|Attributes|Returns|Raises):$", r"**\1**\n", text, flags=re.MULTILINE
    )
    text = re.sub(r"^    ([\w*, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {4,}", "  ", text, flags=re.MULTILINE)


def members(kind):
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if name.startswith(("_", "set_")) or not owner.__module__.startswith(
            "commonsvd"
        ):
            continue
        member = vars(owner)[name]
        if inspect.isfunction(member):
            yield (
                f"- `{name}({signature(member)})`: "
                + textwrap.indent(prose(member), "  ").strip()
            )
        elif isinstance(member, property) and member.__doc__:
            yield f"- `{name}`: {prose(member)}"


def entry(name, member):
    if not inspect.isclass(member):
        return f"## {name}\n\n`cs.{name}({signature(member)})`\n\n{prose(member)}"
    written = "def __init__" in inspect.getsource(member)
    call = f"`cs.{name}({signature(member.__init__)})`\n\n" if written else ""
    methods = "\n".join(members(member))
    return f"## {name}\n\n{call}{prose(member)}" + (
        f"\n\n**Members**\n\n{methods}" if methods else ""
    )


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
        default = (
            "required"
            if parameter.required
            else ""
            if parameter.default in (None, False)
            else parameter.default
        )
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
        "Every command takes `--json`, which prints its report as JSON, and `--threads`. Bad input gets one line on\n"
        "standard error and the status 1. A mistake in the command line itself, such as an unknown option, gets the\n"
        "usage and the status 2. An output appears whole or not at all, and never replaces an input. The report\n"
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
