"""What `tune` chose: saving it, and writing it into the configuration."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairshot._config import edit_task, only_task
from fairshot._evaluating import finish_folder
from fairshot_core import outputs
from fairshot_core.config import Config, TaskConfig, load_config
from fairshot_core.errors import ConfigError
from fairshot_core.storage import replacing
from fairshot_evaluator.reports import write_page
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.tuning import report
from fairshot_evaluator.tuning.outcome import Outcome
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.rule import Rule, write_rule

_REPORTS = ("report.html", "report.md")


@dataclass(frozen=True, slots=True, kw_only=True)
class Tuned:
    task: str
    outcome: Outcome
    runs: list[Run]
    """On the held-out rows."""
    answers_hash: str
    """The choice's set-up, without its rule."""
    new_rule: Rule | None
    changes: dict[str, Any]
    """To the task's keys. None removes one."""
    before: TaskConfig
    """The task as it was when the search began."""
    folder: Path

    def as_json(self) -> dict[str, Any]:
        return self.outcome.as_json(self.runs) | {"settings": self.changes}


def check_folder(folder: Path) -> None:
    """Raise now, and not after the search, if someone has edited an earlier one's report."""
    outputs.check_lone_files(*(folder / name for name in _REPORTS))


def save(tuned: Tuned) -> None:
    folder, held_out = tuned.folder, tuned.folder / "held-out"
    html, markdown = reports = [folder / name for name in _REPORTS]
    outputs.make_room(reports, outputs.recorded_beside(*reports))
    for run in tuned.runs:
        run_folder.save_run(held_out, run)
    finish_folder(held_out, tuned.runs)
    if tuned.new_rule:
        write_rule(folder / tuned.changes["rule"], tuned.new_rule)
    with replacing(folder / "tuning.json") as scratch:
        scratch.write_text(json.dumps(tuned.as_json(), indent=2) + "\n", encoding="utf-8")
    page = report.outline(tuned.task, tuned.outcome, tuned.runs)
    write_page(page, html=html, markdown=markdown)
    outputs.record_beside(*reports)


def write_choice(tuned: Tuned, config: Path) -> None:
    """Update the configuration, if the proxy would then run the very set-up that was measured."""

    now = load_config(config).task(tuned.task)
    if typed := [key for key in tuned.changes if getattr(now, key) != getattr(tuned.before, key)]:
        raise ConfigError(
            f"`{typed[0]}` in {config} changed during the search, so nothing was written. "
            "Run the command again."
        )

    def check(edited: Config) -> None:
        setup = Deployment(only_task(edited, tuned.task)).setups[tuned.task]
        if setup.answers_hash != tuned.answers_hash:
            raise ConfigError(
                f"{config} or the pool changed during the search, so nothing was written. "
                "Run the command again."
            )

    with ExitStack() as undoing:
        if tuned.new_rule:
            path = config.with_name(tuned.changes["rule"])
            if not path.exists():
                undoing.callback(path.unlink, missing_ok=True)
            write_rule(path, tuned.new_rule)
        edit_task(config, tuned.task, tuned.changes, check)
        undoing.pop_all()
