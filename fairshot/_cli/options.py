"""The options that several commands share, and turning them into the library's arguments."""

import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Exit, Option, confirm

from fairshot._cli.console import note
from fairshot_core.errors import ConfigError

if TYPE_CHECKING:
    from fairshot._target import Target
    from fairshot_core.config import Columns

Task = Annotated[str, Argument(metavar="TASK", help="A task named in fairshot.toml.")]
ConfigFile = Annotated[
    Path | None,
    Option("--config", help="The configuration. Default: FAIRSHOT_CONFIG, or ./fairshot.toml."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
TextColumn = Annotated[str | None, Option("--text-column", help="The column with the text.")]
LabelColumn = Annotated[str | None, Option("--label-column", help="The column with the label.")]
LabelColumns = Annotated[
    list[str] | None,
    Option("--label-column", help="The column with the labels. Repeat for yes-or-no columns."),
]
MultiLabel = Annotated[
    bool | None,
    Option(
        "--multi-label/--single-label",
        help="Whether a text has any number of labels, or one. Default: as the file shows.",
        show_default=False,
    ),
]
GroupColumns = Annotated[
    list[str] | None, Option("--group-column", help="A column with a group. Repeat for several.")
]
Derive = Annotated[
    list[str] | None,
    Option(
        "--derive",
        metavar="NAMES",
        help="Also group the texts by these, joined by commas: language, script, length.",
    ),
]

Url = Annotated[
    str | None,
    Option("--url", metavar="URL", help="A running proxy. Default: run one in this process."),
]
ApiKeyEnv = Annotated[
    str | None,
    Option(
        "--api-key-env",
        metavar="NAME",
        help="The variable that holds the proxy's admin key. Default: FAIRSHOT_ADMIN_KEYS.",
    ),
]
RequestFile = Annotated[
    Path | None,
    Option("--request", metavar="FILE", help="Your application's JSON request, with {text} in it."),
]
Concurrency = Annotated[
    int | None,
    Option("--concurrency", metavar="N", min=1, max=1024, help="Requests at a time. Default: 16."),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Estimate calls, tokens and cost, and call no backend.")
]

_INTERRUPTED = 130  # What a shell reports for Ctrl-C.

_Result = TypeVar("_Result")


def chosen_columns(
    text: str | None, label: str | list[str] | None, groups: list[str] | None
) -> "Columns":
    """Gather the columns that were named on the command line."""
    from fairshot._arguments import label_columns
    from fairshot_core.config import Columns

    named = {"text": text, "label": label_columns(label), "group": tuple(groups or ())}
    return Columns().model_copy(update={role: name for role, name in named.items() if name})


def chosen_derived(names: list[str] | None) -> tuple[str, ...]:
    from fairshot_core.derived import derivable

    return derivable(names or ())


def check_max_group_loss(limit: float | None) -> None:
    from fairshot_evaluator.tuning import SMALLEST_GROUP_LOSS

    if limit is not None and not SMALLEST_GROUP_LOSS <= limit < 1:
        raise ConfigError(
            f"--max-group-loss must be at least {SMALLEST_GROUP_LOSS} and under 1. For 5% of "
            "requests, give 0.05."
        )


def with_kind(work: Callable[[bool | None], _Result], multi_label: bool | None) -> _Result:
    """Call `work`. If its file may be of either kind of task, ask a person at a terminal which."""
    from fairshot_core.task_kind import AmbiguousKindError

    try:
        return work(multi_label)
    except AmbiguousKindError as error:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        note(error.finding)
    return work(confirm("Can a text have several labels, or none?", default=None, err=True))


def chosen_target(
    task: str,
    config: Path | None,
    url: str | None,
    api_key_env: str | None,
    request: Path | None,
    concurrency: int | None,
) -> "Target":
    """Build the task to replay against, in this process or at `url`, from the options."""
    from fairshot._config import optional_config
    from fairshot._target import Target, admin_key
    from fairshot_evaluator.replay.replayer import DEFAULT_CONCURRENCY

    return Target(
        task=task,
        config=optional_config(config, needed=url is None),
        url=url,
        api_key=None if api_key_env is None else admin_key(api_key_env),
        request=request,
        concurrency=concurrency or DEFAULT_CONCURRENCY,
    )


def run_resumable(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a replay, and on Ctrl-C say that the same command carries on."""
    import asyncio

    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        note("Interrupted. The answers so far are kept, and the same command carries on.")
        raise Exit(_INTERRUPTED) from None
