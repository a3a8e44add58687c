"""What `init` and `split` tell a newcomer: the columns chosen, weak spots, and what to type."""

import logging
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fairshot._cli.console import say
from fairshot_core.columns import listed, possible_groups, possible_labels
from fairshot_core.config import Columns, find_config
from fairshot_core.records import Example
from fairshot_core.tables import Table

_QUICK_ROWS = 500

log = logging.getLogger(__name__)


def say_columns(table: Table, columns: Columns, named: Columns) -> None:
    """Print the choice, and the alternatives to what was not `named`."""
    groups = columns.group or (["group"] if table.find("group") is not None else [])
    say(
        f"Columns: text {columns.text or 'text'!r}, label {columns.label or 'label'!r}, "
        f"group {listed(groups) or 'none'}."
    )
    if columns.label != named.label and (others := possible_labels(table, columns)):
        say(
            f"The label could also be in {listed(others, 5)}. "
            f"For that, run this again with: {_quoted(['--label-column', others[0]])} --force"
        )
    if likely := possible_groups(table, columns):
        flags = [word for name in (*groups, likely[0]) for word in ("--group-column", name)]
        say(
            f"Groups could also come from {listed(likely, 5)}. "
            f"For that, run this again with: {_quoted(flags)} --force"
        )
    elif not groups:
        say("With no group column you get F1, but no recall by group and no 1-GAP.")


def warn_of_thin_groups(
    examples: Sequence[Example],
    attributes: Sequence[str],
    source: str,
    min_support: int,
    alternative: str = "",
) -> None:
    for attribute in attributes:
        cells = Counter(
            (it.label, it.groups[attribute]) for it in examples if attribute in it.groups
        )
        thin = sorted((count, *cell) for cell, count in cells.items() if count < min_support)
        coverage = f"{cells.total():,} of {len(examples):,} rows in {source} have a {attribute!r}"
        if len({group for _, group in cells}) < 2:
            log.warning(f"{coverage}, in fewer than two groups. You will get F1, but no 1-GAP.")
        elif thin:
            count, label, group = thin[0]
            remedy = "give more rows a group" if cells.total() < len(examples) else "add rows"
            log.warning(
                f"{coverage}, and {len(thin)} of {len(cells)} label × group cells are under "
                f"{min_support} rows ({label!r} × {group!r} has {count}). F1 is unaffected, but "
                f"these are too thin to measure a gap: {remedy}{alternative}."
            )


def say_next(steps: Sequence[tuple[str, Sequence[str | Path]]]) -> None:
    """Print each step's purpose, and under it the `fairshot` command, ready to paste."""
    say("\nNext:")
    for purpose, arguments in steps:
        say(f"  {purpose}:")
        words = [_as_argument(it) if isinstance(it, Path) else it for it in arguments]
        say(f"    {_quoted([_program(), *words])}")


def unused_config(config: Path, task: str) -> Path:
    """Where to suggest a new task's configuration, so that it replaces none."""
    return config.with_name(f"{task}.{config.name}") if config.exists() else config


def config_flag(config: Path) -> list[str | Path]:
    return [] if config.resolve() == find_config().resolve() else ["--config", config]


def limit_flag(rows: int) -> list[str]:
    """Keeps a first run on a large file short, and cheap."""
    return ["--limit", str(_QUICK_ROWS)] if rows > 2 * _QUICK_ROWS else []


def task_name(file: Path) -> str:
    stem = re.sub(r"\W+", "-", file.stem.lower()).strip("-")
    return "default" if stem in ("", "train", "pool") else stem


def path_from(config: Path, file: Path) -> str:
    """`file` as the configuration should spell it, so that the two can be moved together."""
    try:
        path = Path(os.path.relpath(file.parent.resolve() / file.name, config.parent.resolve()))
    except ValueError:  # Another drive, on Windows.
        path = file.resolve()
    return f"./{path.as_posix()}" if str(path).startswith("~") else path.as_posix()


def _program() -> str:
    """`fairshot`, or its path when it was started from an environment that is not activated."""
    started = Path(sys.argv[0])
    if started.stem != "fairshot" or shutil.which("fairshot"):
        return "fairshot"
    here = started.is_relative_to(Path.cwd()) and started.parent != Path.cwd()
    return str(started.relative_to(Path.cwd()) if here else started)


def _as_argument(path: Path) -> str:
    return f".{os.sep}{path}" if str(path).startswith("-") else str(path)


def _quoted(words: Sequence[str]) -> str:
    if os.name == "nt":
        return " ".join(it if re.fullmatch(r"[\w.:/\\-]+", it) else f'"{it}"' for it in words)
    return shlex.join(words)
