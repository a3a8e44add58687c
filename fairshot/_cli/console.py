"""Where output goes: results to stdout; progress, warnings and errors to stderr.

rich is imported when first needed, so that `--help` and `serve` start without it.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from fairshot_evaluator.reports.document import Block

_SECONDS_BETWEEN_LINES = 30


class _Stdout:
    """Standard output, for results that are laid out to fit its width."""

    @property
    def width(self) -> int:
        return _console().width

    def print(self, result: "RenderableType") -> None:
        _console().print(result, soft_wrap=True)


out = _Stdout()


def say(message: str = "") -> None:
    """Print a line of the result, unwrapped, so that commands and paths in it can be copied."""
    out.print(message)


def print_blocks(blocks: "Iterable[Block]") -> None:
    """Print part of a report, such as a table, laid out to fit the terminal."""
    from fairshot_evaluator.reports.terminal import as_text

    out.print(as_text(blocks, out.width))


def print_json(result: Mapping[str, object]) -> None:
    """Print a result as JSON, with the version of its schema."""
    print(json.dumps({"schema": 1, **result}, indent=2, allow_nan=False), flush=True)


def note(message: str) -> None:
    """Print a line on stderr."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on stderr, and yield the function that advances it."""
    if not (terminal := _console(stderr=True)).is_terminal:
        yield _progress_lines(description, total)
        return
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=terminal,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(description, total=total)
        yield lambda steps: progress.advance(task, steps)


def _progress_lines(description: str, total: int) -> Callable[[int], None]:
    """Report progress in lines, for a log file, where a bar would show nothing until full."""
    done, last_said = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last_said
        done += steps
        if steps and (done >= total or time.monotonic() - last_said > _SECONDS_BETWEEN_LINES):
            last_said = time.monotonic()
            note(f"{description}: {done}/{total}")

    return advance


def _console(*, stderr: bool = False) -> "Console":
    """Make a console with markup and emoji codes off, so a label such as `[red]` stays as it is."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)
