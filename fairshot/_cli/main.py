"""The `fairshot` command: its subcommands, and the one place where errors become exit codes."""

import io
import logging
import sys
from collections.abc import Container
from importlib import import_module
from typing import Annotated

import typer

from fairshot._cli.console import note
from fairshot_core.errors import FairshotError, RunStoppedError

COMMANDS = {
    "demo": "Do the whole job on bundled tickets, with no key.",
    "init": "Write fairshot.toml for labelled texts, or for labels alone.",
    "split": "Split a labelled file into train, dev and test files.",
    "index": "Build or update the pools' indexes.",
    "explain": "Show the shots and the exact prompt for one text.",
    "serve": "Run the proxy.",
    "eval": "Replay labelled texts, and report F1 and recall by group.",
    "classify": "Label a file's texts.",
    "score": "Report the same figures for predictions that you have.",
    "slices": "Find the texts that are served worse, with no groups.",
    "swap": "Test whether decisions change with identity terms.",
    "baseline": "Measure classifiers that need no LLM.",
    "data": "Prepare a public benchmark.",
    "compare": "Test whether two runs differ.",
    "tune": "Find the fairest set-up that is nearly the most accurate.",
    "pool": "Find a pool's weak spots, and grow it.",
    "review": "Draw live replies at random, for people to label.",
    "feedback": "Store gold labels for live replies.",
    "learn": "Learn from reviewed replies, or from the backend's answers.",
    "history": "List the set-ups that a task has had.",
    "rollback": "Go back to an earlier set-up.",
    "audit": "Report on live traffic: recall and impact ratios.",
    "ledger": "Export the record of live predictions, or erase from it.",
    "positionality": "Show which annotators your labels and models agree with.",
    "annotate": "Serve a page on which people rate texts.",
    "ratings": "Build a pool or a test file from ratings.",
}
"""Every command and its summary, in the order of `--help`."""

_MODULES = {
    "project": ("demo", "init", "split", "index"),
    "serve": ("serve", "explain"),
    "evaluate": ("eval", "classify", "score", "compare"),
    "benchmarks": ("data", "baseline"),
    "slices": ("slices",),
    "swap": ("swap",),
    "tune": ("tune",),
    "pool": ("pool",),
    "ledger": ("review", "feedback", "ledger"),
    "learn": ("learn",),
    "history": ("history", "rollback"),
    "audit": ("audit",),
    "ratings": ("positionality", "annotate", "ratings"),
}
"""The commands that each module of this package holds."""

_HANDLERS = {"eval": "evaluate", "pool": "app", "ledger": "app"}
"""The handlers that are not named after their command. An `app` is a group of commands."""


def build_app(wanted: Container[str]) -> typer.Typer:
    """Build the command line. Only the `wanted` commands are imported, and the rest are listed."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for command, summary in COMMANDS.items():
        if command not in wanted:
            app.command(command, short_help=summary)(lambda: None)
            continue
        module = next(name for name, commands in _MODULES.items() if command in commands)
        handler = getattr(import_module(f"fairshot._cli.{module}"), _HANDLERS.get(command, command))
        if isinstance(handler, typer.Typer):
            app.add_typer(handler, name=command, short_help=summary)
        else:
            app.command(command, short_help=summary)(handler)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fairshot {version('fairshot')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Pick few-shot examples for an LLM classifier, and measure its recall by group.

    Start with `fairshot demo`, or with `fairshot init --pool FILE` on your own labelled texts.
    """


class _WarningHandler(logging.Handler):
    """Prints each logged warning on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exits 0 when done, 1 when a run is incomplete, 2 on bad usage or input."""
    for stream in (sys.stdout, sys.stderr):
        # Windows pipes default to a code page that cannot hold most of the world's text.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings = _WarningHandler(logging.WARNING)
    logging.getLogger().addHandler(warnings)
    arguments = sys.argv[1:] if arguments is None else arguments
    app = build_app(wanted=arguments)
    try:
        # On Windows, click would expand `*`, `~` and `%NAME%` even inside a quoted text.
        app(arguments, prog_name="fairshot", windows_expand_args=False)
    except FairshotError as error:
        note(f"Error: {error}")
        sys.exit(1 if isinstance(error, RunStoppedError) else 2)
    except OSError as error:
        note(f"Error: {error.filename or 'The system reports'}: {error.strerror or error}.")
        sys.exit(2)
    finally:
        logging.getLogger().removeHandler(warnings)
