"""How the `pool` commands are told their task: before the file, with --task, or not at all."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairshot_core.errors import ConfigError

if TYPE_CHECKING:
    from fairshot_core.config import Config

TaskAndFile = Annotated[
    list[str], Argument(metavar="[TASK] FILE", help="A table of texts. With one task, omit TASK.")
]
TaskOption = Annotated[
    str | None, Option("--task", metavar="TASK", help="The task, if there are several.")
]


def task_and_file(settings: "Config", arguments: list[str], task: str | None) -> tuple[str, Path]:
    *names, file = arguments
    if len(names) > 1 or (not names and file in settings.tasks and not Path(file).is_file()):
        raise ConfigError("Name one file, after the task if there are several: [TASK] FILE.")
    name = one_name(names[0] if names else None, task)
    if name is None and len(settings.tasks) > 1:
        raise ConfigError(f"Say which task, with --task {' or --task '.join(settings.tasks)}.")
    return next(iter(settings.tasks)) if name is None else name, Path(file)


def one_name(first: str | None, option: str | None) -> str | None:
    if first is not None and option not in (None, first):
        raise ConfigError(f"Name one task, not both {first!r} and {option!r}.")
    return option if first is None else first
