"""Telling the user what to type next, as commands that are ready to paste."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from fairshot._cli.console import say

Step: TypeAlias = tuple[str, Sequence[str | Path]]
"""What a command is for, and its arguments after `fairshot`."""

_QUICK_ROWS = 500


def say_next(steps: Sequence[Step]) -> None:
    """Print each step's purpose, and under it the `fairshot` command, ready to paste."""
    say("\nNext:")
    for purpose, arguments in steps:
        say(f"  {purpose}:")
        words = [_as_argument(word) if isinstance(word, Path) else word for word in arguments]
        say(f"    {shell_words([_program(), *words])}")


def unused_config(config: Path, task: str) -> Path:
    """Suggest a path for a new task's configuration that replaces no other."""
    return config.with_name(f"{task}.{config.name}") if config.exists() else config


def config_flag(config: Path) -> list[str | Path]:
    """Return the `--config` arguments that a command needs in order to find this file."""
    from fairshot_core.config import find_config

    return [] if config.resolve() == find_config().resolve() else ["--config", config]


def limit_flag(rows: int) -> list[str]:
    """Return the `--limit` arguments that keep a first run on a large file short and cheap."""
    return ["--limit", str(_QUICK_ROWS)] if rows > 2 * _QUICK_ROWS else []


def task_name(file: Path) -> str:
    """Name a task after its file."""
    stem = re.sub(r"\W+", "-", file.stem.lower()).strip("-")
    return "default" if stem in ("", "train", "pool") else stem


def shell_words(words: Sequence[str]) -> str:
    """Join arguments with the quoting that this system's shell needs."""
    if os.name == "nt":
        return " ".join(
            word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words
        )
    return shlex.join(words)


def _program() -> str:
    """Return `fairshot`, or its path if it was started from an environment that is not active."""
    started = Path(sys.argv[0])
    if started.stem != "fairshot" or shutil.which("fairshot"):
        return "fairshot"
    here = started.is_relative_to(Path.cwd()) and started.parent != Path.cwd()
    return str(started.relative_to(Path.cwd()) if here else started)


def _as_argument(path: Path) -> str:
    return f".{os.sep}{path}" if str(path).startswith("-") else str(path)
