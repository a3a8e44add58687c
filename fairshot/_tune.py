"""`tune` from start to end: search, save the result, and put the choice into the configuration."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fairshot._config import edit_task, only_task
from fairshot._evaluation import finish_folder
from fairshot._target import Target
from fairshot_core import outputs
from fairshot_core.config import Columns, Config, TaskConfig, load_config
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.names import text_key
from fairshot_core.progress import Progress
from fairshot_core.records import Example
from fairshot_core.stats import Scoring
from fairshot_core.storage import atomic_write, private_folder
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.reports import write_pages
from fairshot_evaluator.reports.document import Document
from fairshot_evaluator.runs.folder import rows_digest, safe_name, save_run
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.sweep import digest
from fairshot_evaluator.tuning import TuningOptions
from fairshot_evaluator.tuning.prompts import SearchSpace
from fairshot_evaluator.tuning.report import tuning_report
from fairshot_evaluator.tuning.runner import PromptRunner
from fairshot_evaluator.tuning.sample import PoolEvidence
from fairshot_evaluator.tuning.search import CurrentRule, SearchResult, search
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.wire import WIRES
from fairshot_selectors.decision.rule import Rule, fingerprint, read_rule, write_rule
from fairshot_selectors.strategies import OPTIMIZED

_REPORTS = ("report.html", "report.md")
_REQUESTS_CHECKED = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class TuningResult:
    """What a search chose, and what that would change in the configuration."""

    task: str
    search: SearchResult
    runs: list[Run]
    """The choice and its rivals on the held-out rows."""
    answers_hash: str
    """The hash of the chosen set-up, without its rule."""
    new_rule: Rule | None
    changes: dict[str, Any]
    """The changes to the task's keys. A value of None removes its key."""
    before: TaskConfig
    """The task as it was when the search began."""
    folder: Path

    @property
    def report(self) -> Document:
        return tuning_report(self.task, self.search, self.runs)

    def as_json(self) -> dict[str, Any]:
        return self.search.as_json(self.runs) | {"settings": self.changes}


async def tune(
    target: Target,
    file: Path | None,
    columns: Columns | None,
    options: TuningOptions,
    progress: Progress,
) -> TuningResult:
    """Search for the task's best set-up, and save the report. The configuration is not changed.

    Args:
        target: The task, which must be in the local configuration.
        file: The labelled development rows, or None for the task's pool.
        columns: The file's columns, where they are not the task's.
        options: The budget, and what may be chosen.
        progress: Shows how far each step is.

    Raises:
        RunStoppedError: The backend stopped answering. The answers so far are kept.
    """
    own, config = target.settings, target.config
    assert own is not None and config is not None, "a search runs its own proxy"
    if _lacks_shots(own) and not options.strategies:
        options = replace(options, strategies=[OPTIMIZED], keep_prompt=False)
    table, columns = target.read(file or target.pool, columns)
    # The proxy gives the backend's answers, and every rule is applied to them here.
    stand_in = {"strategy": "random"} if _lacks_shots(own) else {}
    target = replace(
        target, config=only_task(config, target.task, rule=None, on_error="fail", **stand_in)
    )

    async with target.opened(progress) as (connection, replayer):
        assert connection.deployment is not None
        setup = connection.deployment.setups[target.task]
        task = await replayer.client.describe({})
        dev = target.dataset(table, columns, task, forgiving=file is not None)
        if not _sees_bare_texts(setup, replayer, dev.examples):
            options = _forbid_rule(options)
        if own.attribute_prompt and not options.allow_group:
            log.warning("The task's `attribute_prompt` stays on, so every set-up uses the group.")
        space = SearchSpace(task, setup.selector.pool.examples, options, most_shots=config.limits.k)
        current = _current_rule(own.rule, connection.deployment, setup, progress)
        connection.prepare(strategies=[task.strategy, *space.strategies])

        rule = current and fingerprint(current.rule)
        command = [task.setup, rule, replayer.template, asdict(options)]
        name = f"{target.task}-tune-{digest([rows_digest(dev.examples), command])[:10]}"
        folder = private_folder(target.runs_folder) / safe_name(name)
        # An edited report of an earlier search is refused before the calls are paid for.
        outputs.check_lone_files(*(folder / report for report in _REPORTS))
        runner = PromptRunner(replayer, space.current, folder / ".answers")
        try:
            result = await search(dev, space, runner, setup.selector, options, current, progress)
        except RunStoppedError as error:
            kept = " The answers so far are kept, and the same command carries on."
            raise RunStoppedError(target.explained(error, task) + kept) from error
        assert result.chosen.prompt is not None
        chosen = await runner.setup_of(result.chosen.prompt)

    new_rule = result.new_rule and replace(result.new_rule, prompt=chosen.prompt)
    scoring = Scoring(seed=options.seed, tolerance=task.tolerance, min_support=task.min_support)
    tuned = TuningResult(
        task=target.task,
        search=result,
        runs=[held_out.to_run(dev.attributes, scoring, dev.source) for held_out in result.held_out],
        answers_hash=chosen.setup,
        new_rule=new_rule,
        changes=_changes(target.task, own, result, new_rule),
        before=own,
        folder=folder,
    )
    _save(tuned)
    return tuned


def write_choice(tuned: TuningResult, config: Path) -> None:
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


def _save(tuned: TuningResult) -> None:
    folder, held_out = tuned.folder, tuned.folder / "held-out"
    html, markdown = reports = [folder / name for name in _REPORTS]
    outputs.prepare_to_replace(reports, outputs.recorded_beside(*reports))
    for run in tuned.runs:
        save_run(held_out, run)
    finish_folder(held_out, tuned.runs)
    if tuned.new_rule:
        write_rule(folder / tuned.changes["rule"], tuned.new_rule)
    with atomic_write(folder / "tuning.json") as scratch:
        scratch.write_text(json.dumps(tuned.as_json(), indent=2) + "\n", encoding="utf-8")
    write_pages(tuned.report, html=html, markdown=markdown)
    outputs.record_beside(*reports)


def _sees_bare_texts(setup: Setup, replayer: Replayer, examples: Sequence[Example]) -> bool:
    """Tell whether the proxy finds each row's own text in its request, with no other words."""
    for example in examples[:_REQUESTS_CHECKED]:
        route, body = replayer.request(example)
        wire = next(wire for wire in WIRES.values() if route == f"/{wire.path}")
        message = wire.user_text(body) or ""
        if text_key(setup.text_in(message) or message) != text_key(example.text):
            return False
    return True


def _forbid_rule(options: TuningOptions) -> TuningOptions:
    problem = (
        "The request puts words around the text, which a decision rule would take for part of it. "
        "Give the task a `match` with those words."
    )
    if options.rule:
        raise ConfigError(problem)
    if options.rule is None:
        log.warning(f"No rule is tried. {problem}")
    return replace(options, rule=False)


def _current_rule(
    path: Path | None, deployment: Deployment, setup: Setup, progress: Progress
) -> CurrentRule | None:
    """Read the task's rule, unless it is damaged or was fitted for another model or prompt."""
    if path is None:
        return None
    try:
        rule = read_rule(path)
    except ConfigError:
        rule = None
    if rule and deployment.accepts(setup, rule):
        return CurrentRule(rule, PoolEvidence(setup.with_rule(rule).pool_model(progress)))
    log.warning(f"The rule {path} no longer fits the task, so the search starts without it.")
    return None


def _lacks_shots(task: TaskConfig) -> bool:
    """Tell whether the task uses fixed shots and has none, so that it cannot run yet."""
    return task.strategy == OPTIMIZED and not task.shots


def _changes(
    name: str, own: TaskConfig, result: SearchResult, new_rule: Rule | None
) -> dict[str, Any]:
    changes, chosen = result.changes, result.chosen
    if _lacks_shots(own) and result.changed and chosen.prompt:
        changes["strategy"] = chosen.prompt.strategy
    if new_rule:
        # Named by its content, so that a running proxy never reads it with the old settings.
        changes["rule"] = f"{name}-{fingerprint(new_rule)[:8]}.rule"
    elif own.rule and not chosen.rule:
        changes["rule"] = None
    return changes
