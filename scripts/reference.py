"""Write the manual's references for the commands and the configuration's keys.

    python scripts/reference.py

Each page keeps what stands above `MARKER`. The rest comes from the commands' help texts and the
docstrings of the configuration's fields. A test fails while a page is out of date.
"""

import ast
import inspect
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

from fairshot._cli.main import COMMANDS, build_app
from fairshot_core.config import BackendConfig, Config, Limits, TaskConfig

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARKER = "<!-- The rest of this page is written by scripts/reference.py. -->"

SECTIONS = {
    "The top level": Config,
    "`[backends.NAME]`": BackendConfig,
    "`[tasks.NAME]`": TaskConfig,
    "`[limits]`": Limits,
}
TABLES = ("backends", "tasks", "limits")
"""The top-level keys that have a section of their own."""
SHARED_FROM = 3
"""An option that this many commands take alike is described only once."""


def pages() -> dict[Path, str]:
    """Return what each reference page should hold."""
    generated = {DOCS / "commands.md": _commands(), DOCS / "configuration.md": _keys()}
    return {
        path: "\n\n".join([path.read_text("utf-8").split(MARKER)[0] + MARKER, *blocks]) + "\n"
        for path, blocks in generated.items()
    }


def _commands() -> Iterator[str]:
    commands = dict(_leaves("fairshot", typer.main.get_command(build_app(COMMANDS))))
    uses = Counter(row for command in commands.values() for row in _options(command))
    shared = [row for row, count in uses.items() if count >= SHARED_FROM]
    for name, command in commands.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        yield f"## `{' '.join([name, *map(_argument, arguments)])}`"
        # A help text ends with its examples, after click's mark for lines that it must not wrap.
        yield " ".join(command.help.split("\b")[0].split())
        rows = [(f"`{_argument(one)}`", one.help) for one in arguments]
        if rows := rows + [row for row in _options(command) if row not in shared]:
            yield _list(rows)
        if flags := [row[0].split(" ")[0].strip("`") for row in _options(command) if row in shared]:
            yield f"[Shared options](#shared-options): `{'`, `'.join(flags)}`."
    yield "## Shared options"
    yield _list(shared)


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    """Yield each command that has no subcommands, with the words that call it."""
    if not hasattr(command, "commands"):
        yield name, command
        return
    for word, subcommand in command.commands.items():
        yield from _leaves(f"{name} {word}", subcommand)


def _argument(argument: Any) -> str:
    name = argument.metavar or argument.name.upper()
    return name if argument.required or "[" in name else f"[{name}]"


def _options(command: Any) -> Iterator[tuple[str, str]]:
    """Yield each option's spelling and meaning."""
    for option in command.params:
        if option.param_type_name != "option" or option.hidden:
            continue
        spelling, _ = option.get_help_record(typer.Context(command))
        spelling = re.sub(r"<[^|]*>", "VALUE", spelling)  # In place of a Python type.
        meaning = option.help
        if option.required:
            meaning += " Required."
        elif option.default is not None and not option.is_flag:
            default = option.default.value if isinstance(option.default, Enum) else option.default
            meaning += f" Default: `{default}`."
        yield f"`{spelling}`", meaning


def _keys() -> Iterator[str]:
    for heading, section in SECTIONS.items():
        meanings = _field_docstrings(section)
        rows = []
        for key, field in section.model_fields.items():
            if key not in meanings:
                raise ValueError(f"Give {section.__name__}.{key} a docstring.")
            if key not in TABLES:
                default = "required" if field.is_required() else _as_toml(field.default)
                rows.append((f"`{key}`", default, meanings[key]))
        yield f"## {heading}"
        yield _table(["Key", "Default", "Meaning"], rows)


def _field_docstrings(section: type[BaseModel]) -> dict[str, str]:
    # Pydantic can read these too, but it would do so whenever Fairshot starts.
    [definition] = ast.parse(inspect.getsource(section)).body
    return {
        field.target.id: " ".join(following.value.value.split())
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _as_toml(default: object) -> str:
    """Show a default as it would be typed, or as nothing if it is unset or empty."""
    if isinstance(default, timedelta):
        default = default.days
    if isinstance(default, Path):
        default = default.as_posix()
    return f"`{json.dumps(default)}`" if isinstance(default, str | int | float) else ""


def _list(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {term}: {meaning}" for term, meaning in rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in (header, *rows)
    ]
    lines.insert(1, "|" + "---|" * len(header))
    return "\n".join(lines)


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8", newline="\n")
