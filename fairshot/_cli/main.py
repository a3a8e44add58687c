"""The `fairshot` command: its subcommands, and the one place where errors become exit codes."""

import io
import logging
import sys
from typing import Annotated

import typer

from fairshot._cli import (
    annotate,
    audit,
    baseline,
    classify,
    compare,
    data,
    demo,
    evaluate,
    explain,
    feedback,
    index,
    init,
    ledger,
    pool,
    positionality,
    ratings,
    review,
    score,
    serve,
    split,
    tune,
)
from fairshot._cli.console import note, say
from fairshot_core.errors import FairshotError, RunStoppedError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(split.split)
app.command()(index.index)
app.command()(explain.explain)
app.command()(serve.serve)
app.command("eval")(evaluate.evaluate)
app.command()(classify.classify)
app.command()(score.score)
app.command()(baseline.baseline)
app.command()(data.data)
app.command()(compare.compare)
app.command()(tune.tune)
app.add_typer(pool.app, name="pool")
app.command()(review.review)
app.command()(feedback.feedback)
app.command()(audit.audit)
app.add_typer(ledger.app, name="ledger")
app.command()(positionality.positionality)
app.command()(annotate.annotate)
app.command()(ratings.ratings)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"fairshot {version('fairshot')}")
        raise typer.Exit


@app.callback()
def _fairshot(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Pick few-shot examples for an LLM classifier, and measure its recall by group.

    Start with `fairshot demo`, or with `fairshot init --pool FILE` on your own labelled texts.
    """


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exits 0 when done, 1 when a run is incomplete, 2 on bad usage or input."""
    for stream in (sys.stdout, sys.stderr):
        # Windows pipes default to a code page that cannot hold most of the world's text.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings = _Warnings(logging.WARNING)
    logging.getLogger().addHandler(warnings)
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
