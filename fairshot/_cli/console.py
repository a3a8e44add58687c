"""Where output goes: results to stdout; progress, warnings and errors to stderr.

Markup and emoji codes are off, so that a label such as `[red]` is printed as it is.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

_SECONDS_BETWEEN_LINES = 30

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(message: str = "") -> None:
    """Print a line of the result, unwrapped, so that commands and paths in it can be copied."""
    out.print(message, soft_wrap=True)


def note(message: str) -> None:
    err.print(message, soft_wrap=True)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on stderr, and yield the function that advances it."""
    if not err.is_terminal:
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
        console=err,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(description, total=total)
        yield lambda steps: progress.advance(task, steps)


def _progress_lines(description: str, total: int) -> Callable[[int], None]:
    """For a log file, where a bar would show nothing until it is full."""
    done, last_said = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last_said
        done += steps
        if steps and (done >= total or time.monotonic() - last_said > _SECONDS_BETWEEN_LINES):
            last_said = time.monotonic()
            note(f"{description}: {done}/{total}")

    return advance
