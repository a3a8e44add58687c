"""`tune` from start to end: search, and work out what to change. Nothing here prints."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fairshot._config import only_task
from fairshot._target import Target
from fairshot._tuned import Tuned, check_folder, save
from fairshot._tuning_checks import sees_bare_texts, valid_rule, without_rule
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.datasets import dataset_from
from fairshot_core.errors import RunStoppedError
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder
from fairshot_evaluator.replay.client import TaskInfo
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.folder import rows_digest
from fairshot_evaluator.runs.predictions import check_dataset
from fairshot_evaluator.sweeping.plans import digest
from fairshot_evaluator.tuning.asking import Asker
from fairshot_evaluator.tuning.evidence import Evidence
from fairshot_evaluator.tuning.options import Options
from fairshot_evaluator.tuning.outcome import Outcome
from fairshot_evaluator.tuning.prompts import Space
from fairshot_evaluator.tuning.search import search
from fairshot_selectors.decision.rule import Rule, fingerprint
from fairshot_selectors.strategies import OPTIMIZED

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Searched:
    task: TaskInfo
    dev: Dataset
    outcome: Outcome
    evidence: Evidence
    answers_hash: str
    folder: Path


async def tune(
    target: Target, file: Path | None, columns: Columns | None, options: Options, progress: Progress
) -> Tuned:
    own = target.settings
    assert own is not None
    if _lacks_shots(own) and not options.strategies:
        options = replace(options, strategies=[OPTIMIZED], keep_prompt=False)
    searched = await _search(target, file, columns, options, progress)
    task, dev, outcome = searched.task, searched.dev, searched.outcome
    new_rule = _new_rule(searched)
    scoring = Scoring(seed=options.seed, tolerance=task.tolerance, min_support=task.min_support)
    tuned = Tuned(
        task=target.task,
        outcome=outcome,
        runs=[it.as_run(dev.attributes, scoring, dev.source) for it in outcome.held_out],
        answers_hash=searched.answers_hash,
        new_rule=new_rule,
        changes=_changes(target.task, own, outcome, new_rule),
        before=own,
        folder=searched.folder,
    )
    save(tuned)
    return tuned


async def _search(
    target: Target, file: Path | None, columns: Columns | None, options: Options, progress: Progress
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
        if not sees_bare_texts(setup, replayer, dev.examples):
            options = without_rule(options)
        if own.attribute_prompt and not options.allow_group:
            log.warning("The task's `attribute_prompt` stays on, so every set-up uses the group.")
        space = Space(task, setup.selector.pool.examples, options, most_shots=config.limits.k)
        rule = valid_rule(own.rule, task.setup)
        connection.prepare(strategies=[task.strategy, *space.strategies])
        setup.selector.retriever.prepare("hybrid")

        command = [task.setup, rule and fingerprint(rule), replayer.template, asdict(options)]
        name = f"{target.task}-tune-{digest([rows_digest(dev.examples), command])[:10]}"
        folder = private_folder(target.runs_folder) / run_folder.safe_name(name)
        check_folder(folder)
        asker = Asker(replayer, space.current, folder / ".answers")
        evidence = Evidence(setup.selector, progress)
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


def _changes(name: str, own: TaskConfig, outcome: Outcome, new_rule: Rule | None) -> dict[str, Any]:
    changes, chosen = outcome.changes, outcome.chosen
    if _lacks_shots(own) and outcome.changed and chosen.prompt:
        changes["strategy"] = chosen.prompt.strategy
    if new_rule:
        # Named by its content, so that a running proxy never reads it with the old settings.
        changes["rule"] = f"{name}-{fingerprint(new_rule)[:8]}.rule"
    elif own.rule and not chosen.combiner:
        changes["rule"] = None
    return changes
