"""`fairshot history` and `rollback`. They call no backend, and load no model."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from fairshot._cli import guidance, options
from fairshot._cli.console import print_blocks, print_json, say

if TYPE_CHECKING:
    from fairshot_core.history import Version


def history(
    task: options.Task, as_json: options.Json = False, config: options.ConfigFile = None
) -> None:
    """List every set-up that a task has had, with its date, its model and its figures.

    \b
    Example:
      fairshot history tickets
    """
    from fairshot._history import versions_of
    from fairshot_core.config import find_config
    from fairshot_evaluator.reports.document import DataTable

    path = find_config(config)
    versions = versions_of(path, task)
    if as_json:
        print_json({"task": task, "versions": list(map(_as_json, versions))})
        return
    columns = ["Version", "Date (UTC)", "Written", "Model", "Pool", "Macro-F1", "1-GAP", "Calls"]
    print_blocks([DataTable.plain(columns, list(map(_row, versions)))])
    if any(version.figures for version in versions):
        say("Figures are in percent. Each is from when it was written, on the rows held out then.")
    if any(
        each.command == "tune" and each.settings.get("ask") == "when-unsure" for each in versions
    ):
        say("For a cascade that `tune` wrote, macro-F1 and 1-GAP are those of asking every time.")
    if any(version.model_labelled_rows for version in versions):
        say("After a + come the model-labelled rows.")
    if len(versions) > 1:
        command = ["rollback", task, *guidance.config_flag(path)]
        guidance.say_next([("Go back to the one before the last, or add a number", command)])


def rollback(
    task: options.Task,
    version: Annotated[
        int | None,
        Argument(metavar="VERSION", min=1, help="From `history`. Default: the one before."),
    ] = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Restore an earlier set-up whole: its settings, model, pool and rule.

    A running proxy takes it up by itself. The set-up that you leave stays in the history, and no
    feedback is lost.

    \b
    Examples:
      fairshot rollback tickets
      fairshot rollback tickets 3
    """
    from fairshot import _history
    from fairshot_core.config import find_config

    done = _history.rollback(find_config(config), task, version)
    restored, left, now = done.restored, done.left, done.now
    if as_json:
        print_json({"task": task, "restored": restored.number, "version": _as_json(now)})
        return
    described = f"version {restored.number} ({restored.model}, {_date(restored)} UTC)"
    if left and left.number == now.number:
        say(f"{task} already has the set-up of {described}.")
        return
    say(f"{task} is back at {described}, which is now version {now.number} too.")
    if left and left.backend_settings != now.backend_settings:
        say(f"It asks {now.model} again, as the backend {now.backend!r}.")
    for key, name in done.moved.items():
        say(f"Its {key} is now {name}, since {restored.settings[key]} is not its own to change.")
    for key in _history.KEPT_BY_ROLLBACK:
        if now.settings.get(key) != restored.settings.get(key):
            say(f"`{key}` stays as it is today.")
    say("Any `fairshot serve` with this `state` takes it up within seconds.")
    if left and left.setup:
        say(f"To undo this, roll back to version {left.number}.")


def _date(version: "Version") -> str:
    return f"{version.time:%Y-%m-%d %H:%M}"


def _row(version: "Version") -> list[str]:
    from fairshot_evaluator.reports.text import percent

    written = f"rollback to {version.restores}" if version.restores else version.command
    pool = f"{version.pool_rows:,}" if version.setup else "broken"
    if version.model_labelled_rows:
        pool += f" + {version.model_labelled_rows:,}"
    names = ("macro_f1", "one_minus_gap", "backend_share")
    figures = [getattr(version.figures, name, None) for name in names]
    shown = ["" if figure is None else percent(figure) for figure in figures]
    return [str(version.number), _date(version), written, version.model, pool, *shown]


def _as_json(version: "Version") -> dict[str, Any]:
    return version.model_dump(
        mode="json", exclude={"format", "files", "replies", "backend_settings"}
    )
