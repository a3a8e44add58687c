"""The command `learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fairshot._cli import guidance, options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot_core.errors import ConfigError
from fairshot_evaluator.learning import (
    DEFAULT_BUDGET,
    SMALLEST_BUDGET,
    LearningOptions,
)

if TYPE_CHECKING:
    from fairshot._learn import LearnResult


def learn(
    task: options.Task,
    from_backend: Annotated[
        bool,
        Option(
            "--from-backend",
            help="Also train the pool model on the backend's answers, and let it answer where it "
            "agrees with them.",
        ),
    ] = False,
    max_group_loss: Annotated[
        float | None,
        Option(
            metavar="X",
            help="The share of a group's requests on which the pool may differ from the backend. "
            "Default: its present limit, or from 0.05 for two labels to 0.2 for many.",
        ),
    ] = None,
    write: Annotated[
        bool, Option("--write", help="Adopt the new set-up, if it does no worse.")
    ] = False,
    again: Annotated[
        bool, Option("--again", help="Also take the rows that a rollback took out.")
    ] = False,
    budget: Annotated[
        int, Option(metavar="N", min=SMALLEST_BUDGET, help="The most calls to make, retries aside.")
    ] = DEFAULT_BUDGET,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Take reviewed replies into the pool, refit, and compare with the present set-up.

    It is safe to run from cron beside a running proxy, which takes up what it writes. Learned texts
    become shots in other callers' prompts, and outlive `retention`.

    \b
      fairshot learn tickets
      fairshot learn tickets --write
      fairshot learn tickets --from-backend --write
    """
    from fairshot import _learn
    from fairshot_core.config import find_config
    from fairshot_evaluator.reports.terminal import as_text

    if max_group_loss is not None and not from_backend:
        raise ConfigError("--max-group-loss is the limit of a cascade, so it needs --from-backend.")
    options.check_max_group_loss(max_group_loss)
    asked = LearningOptions(
        from_backend=from_backend, budget=budget, max_group_loss=max_group_loss, again=again
    )
    path = find_config(config)
    result = options.run_resumable(_learn.learn(path, task, asked, progress_bar))
    learning = result.learning
    changes: dict[str, Any] = {}
    try:
        changes = _learn.adopt(result, path) if write and learning.setup else {}
    finally:  # The comparison was paid for, so it is shown even if nothing can be written.
        if not as_json:
            out.print(as_text(learning.report(written=bool(changes)), out.width))
    if as_json:
        print_json(learning.as_json() | {"written": bool(changes), "settings": changes})
    for line in _what_follows(result, changes, path):
        (note if as_json else say)(line)
    if not as_json:
        _say_next(result, asked, path, written=bool(changes))


def _what_follows(result: "LearnResult", changes: dict[str, Any], path: Path) -> list[str]:
    from fairshot._config import as_toml

    learning = result.learning
    if (setup := learning.setup) is None:
        return ["\nNothing was written."]
    lines = ["\nNothing was written, since --write was not given."]
    if changes:
        lines = [f"\nWrote to {path}:", *(f"  {line}" for line in as_toml(changes))]
        lines.append("Any `fairshot serve` with this `state` takes it up within seconds.")
    if reasons := [why for key, why in result.reasons.items() if key in setup.settings]:
        lines.append(f"For the task's first rows it chose {'; '.join(reasons)}.")
    if result.current.ask == "when-unsure" and not setup.certification:
        lines.append("The task has no certified cascade, so every request goes to the backend.")
    if learning.from_people.setup:
        lines.append(
            "Learned texts become shots in other callers' prompts, and outlive `retention`."
        )
    if learning.from_backend and learning.from_backend.setup:
        lines.append(
            "Model-labelled texts are never shots, but they too outlive `retention`."
            if learning.from_people.setup
            else "Model-labelled texts never become shots, but they outlive `retention`."
        )
    return [*lines, "Erasing a reply removes its text from the pool and the history."]


def _say_next(result: "LearnResult", asked: LearningOptions, path: Path, *, written: bool) -> None:
    task, flag = result.learning.task, guidance.config_flag(path)
    if written:
        guidance.say_next([("To go back to the set-up before", ["rollback", task, *flag])])
    elif result.learning.setup:
        same = ["--from-backend"] * asked.from_backend + ["--again"] * asked.again
        same += ["--max-group-loss", str(asked.max_group_loss)] if asked.max_group_loss else []
        same += ["--budget", str(asked.budget)] if asked.budget != DEFAULT_BUDGET else []
        guidance.say_next(
            [("Adopt it, at no more calls", ["learn", task, *same, "--write", *flag])]
        )
    elif not asked.from_backend:
        say("Review more replies in the dashboard, or send gold labels to /v1/feedback.")
