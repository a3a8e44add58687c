"""`tune` from start to end: search, and work out what to change. Nothing here prints."""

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
from fairshot_core.datasets import dataset_from
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.names import text_key
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder, replacing
from fairshot_evaluator.replay.client import TaskInfo
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.reports import write_page
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.folder import rows_digest
from fairshot_evaluator.runs.predictions import check_dataset
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.sweep import digest
from fairshot_evaluator.tuning import report
from fairshot_evaluator.tuning.prompts import SearchSpace, TuningOptions
from fairshot_evaluator.tuning.search import PromptRunner, SearchResult, search
from fairshot_proxy.deployment import Deployment
from fairshot_proxy.setups import Setup
from fairshot_proxy.wire import WIRES
from fairshot_selectors.decision.fit import PoolModel
from fairshot_selectors.decision.rule import Rule, fingerprint, read_rule, write_rule
from fairshot_selectors.strategies import OPTIMIZED

_REPORTS = ("report.html", "report.md")


@dataclass(frozen=True, slots=True, kw_only=True)
class TuningResult:
    task: str
    outcome: SearchResult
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


def _check_folder(folder: Path) -> None:
    """Raise now, and not after the search, if someone has edited an earlier one's report."""
    outputs.check_lone_files(*(folder / name for name in _REPORTS))


def _save(tuned: TuningResult) -> None:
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
    page = report.tuning_report(tuned.task, tuned.outcome, tuned.runs)
    write_page(page, html=html, markdown=markdown)
    outputs.record_beside(*reports)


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


_REQUESTS_CHECKED = 20

log = logging.getLogger(__name__)


def _sees_bare_texts(setup: Setup, replayer: Replayer, examples: Sequence[Example]) -> bool:
    """Whether the proxy finds each row's own text in its request, with no other words."""
    for example in examples[:_REQUESTS_CHECKED]:
        route, body = replayer.request(example)
        wire = next(it for it in WIRES.values() if route == f"/{it.path}")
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


def _valid_rule(path: Path | None, answers_hash: str) -> Rule | None:
    if path is None:
        return None
    try:
        if (rule := read_rule(path)).setup == answers_hash:
            return rule
    except ConfigError:
        pass
    log.warning(f"The rule {path} no longer fits the task, so the search starts without it.")
    return None


log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Searched:
    task: TaskInfo
    dev: Dataset
    outcome: SearchResult
    evidence: PoolModel
    answers_hash: str
    folder: Path


async def tune(
    target: Target,
    file: Path | None,
    columns: Columns | None,
    options: TuningOptions,
    progress: Progress,
) -> TuningResult:
    own = target.settings
    assert own is not None
    if _lacks_shots(own) and not options.strategies:
        options = replace(options, strategies=[OPTIMIZED], keep_prompt=False)
    searched = await _search(target, file, columns, options, progress)
    task, dev, outcome = searched.task, searched.dev, searched.outcome
    new_rule = _new_rule(searched)
    scoring = Scoring(seed=options.seed, tolerance=task.tolerance, min_support=task.min_support)
    tuned = TuningResult(
        task=target.task,
        outcome=outcome,
        runs=[it.as_run(dev.attributes, scoring, dev.source) for it in outcome.held_out],
        answers_hash=searched.answers_hash,
        new_rule=new_rule,
        changes=_changes(target.task, own, outcome, new_rule),
        before=own,
        folder=searched.folder,
    )
    _save(tuned)
    return tuned


async def _search(
    target: Target,
    file: Path | None,
    columns: Columns | None,
    options: TuningOptions,
    progress: Progress,
) -> _Searched:
    own, config = target.settings, target.config
    assert own is not None and config is not None
    table, columns = target.read(file or target.pool, columns)
    # The proxy gives the backend's answers, and every rule is applied to them here.
    stand_in = {"strategy": "random"} if _lacks_shots(own) else {}
    target = replace(target, config=only_task(config, target.task, rule=None, **stand_in))

    async with target.opened(progress) as (connection, replayer):
        assert connection.deployment is not None
        setup = connection.deployment.setups[target.task]
        task = await replayer.client.describe({})
        dev = dataset_from(
            table,
            columns=columns,
            input=own.input,
            labels=task.labels,
            groups=task.groups,
            forgiving=file is not None,
        )
        check_dataset(dev)
        if not _sees_bare_texts(setup, replayer, dev.examples):
            options = _forbid_rule(options)
        if own.attribute_prompt and not options.allow_group:
            log.warning("The task's `attribute_prompt` stays on, so every set-up uses the group.")
        space = SearchSpace(task, setup.selector.pool.examples, options, most_shots=config.limits.k)
        rule = _valid_rule(own.rule, task.setup)
        connection.prepare(strategies=[task.strategy, *space.strategies])
        setup.selector.retriever.prepare("hybrid")

        command = [task.setup, rule and fingerprint(rule), replayer.template, asdict(options)]
        name = f"{target.task}-tune-{digest([rows_digest(dev.examples), command])[:10]}"
        folder = private_folder(target.runs_folder) / run_folder.safe_name(name)
        _check_folder(folder)
        asker = PromptRunner(replayer, space.current, folder / ".answers")
        evidence = PoolModel(setup.selector, progress)
        try:
            outcome = await search(dev, space, asker, evidence, options, rule)
        except RunStoppedError as error:
            kept = " The answers so far are kept, and the same command carries on."
            raise RunStoppedError(target.explained(error, task) + kept) from error
        assert outcome.chosen.prompt is not None
        chosen = await asker.setup_of(outcome.chosen.prompt)
    return _Searched(
        task=task,
        dev=dev,
        outcome=outcome,
        evidence=evidence,
        answers_hash=chosen.setup,
        folder=folder,
    )


def _lacks_shots(task: TaskConfig) -> bool:
    """Such a task cannot run until the search has found some."""
    return task.strategy == OPTIMIZED and not task.shots


def _new_rule(searched: _Searched) -> Rule | None:
    combiner = searched.outcome.chosen.combiner
    if not (combiner and searched.outcome.changed):
        return None
    weights = (combiner.for_answers, combiner.for_probabilities)
    return Rule(
        setup=searched.answers_hash,
        labels=searched.task.labels,
        for_answers=combiner.for_answers,
        for_probabilities=combiner.for_probabilities,
        unjudged=combiner.unjudged,
        probe=searched.evidence.probe if any(it and it.probe for it in weights) else None,
    )


def _changes(
    name: str, own: TaskConfig, outcome: SearchResult, new_rule: Rule | None
) -> dict[str, Any]:
    changes, chosen = outcome.changes, outcome.chosen
    if _lacks_shots(own) and outcome.changed and chosen.prompt:
        changes["strategy"] = chosen.prompt.strategy
    if new_rule:
        # Named by its content, so that a running proxy never reads it with the old settings.
        changes["rule"] = f"{name}-{fingerprint(new_rule)[:8]}.rule"
    elif own.rule and not chosen.combiner:
        changes["rule"] = None
    return changes
