"""`tune` from start to end: search, save, report, and write the choice. Nothing here prints."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fairshot._config_editing import edit_task
from fairshot._evaluating import finish_folder
from fairshot._target import Target
from fairshot_core.config import Columns, Config
from fairshot_core.datasets import dataset_from
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.names import text_key
from fairshot_core.progress import Progress
from fairshot_core.records import Example
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder, replacing
from fairshot_evaluator.replaying.replay import Replayer
from fairshot_evaluator.report.page import write_page
from fairshot_evaluator.runs import run_folder
from fairshot_evaluator.runs.manifest import rows_digest
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.sweeping.plans import digest
from fairshot_evaluator.tuning import report
from fairshot_evaluator.tuning.asking import Asker
from fairshot_evaluator.tuning.evidence import Evidence
from fairshot_evaluator.tuning.options import Options
from fairshot_evaluator.tuning.outcome import Outcome
from fairshot_evaluator.tuning.prompts import Space
from fairshot_evaluator.tuning.search import search
from fairshot_proxy.deployment import Deployment
from fairshot_proxy.setups import Setup
from fairshot_proxy.wire import WIRES
from fairshot_selectors.decision.file import fingerprint, read_rule, write_rule
from fairshot_selectors.decision.rule import Rule
from fairshot_selectors.strategies import OPTIMIZED

_REQUESTS_CHECKED = 20

log = logging.getLogger(__name__)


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
    folder: Path

    def as_json(self) -> dict[str, Any]:
        return self.outcome.as_json(self.runs) | {"settings": self.changes}


async def tune(
    target: Target, file: Path | None, columns: Columns | None, options: Options, progress: Progress
) -> Tuned:
    own = target.settings
    assert own is not None and target.config is not None
    table, columns = target.read(file or target.pool, columns)
    limits = target.config.limits
    # The proxy gives the backend's answers, and every rule is applied to them here.
    unsearched = own.strategy == OPTIMIZED and not own.shots
    plain = own.model_copy(update={"rule": None} | ({"strategy": "random"} if unsearched else {}))
    target = replace(
        target, config=target.config.model_copy(update={"tasks": {target.task: plain}})
    )
    if unsearched and not options.strategies:
        options = replace(options, strategies=[OPTIMIZED], keep_prompt=False)

    async with target.opened(progress) as (connection, replayer):
        assert connection.deployment is not None
        setup = connection.deployment.setups[target.task]
        selector = setup.selector
        task = await replayer.client.describe({})
        dev = dataset_from(
            table,
            columns=columns,
            input=own.input,
            labels=task.labels,
            groups=task.groups,
            forgiving=file is not None,
        )
        if not _sees_bare_texts(setup, replayer, dev.examples):
            options = _without_rule(options)
        if own.attribute_prompt and not options.allow_group:
            log.warning("The task's `attribute_prompt` stays on, so every set-up uses the group.")
        space = Space(task, selector.pool.examples, options, most_shots=limits.k)
        rule = _valid_rule(own.rule, task.setup)
        connection.prepare(strategies=[task.strategy, *space.strategies])
        selector.retriever.prepare("hybrid")

        command = [task.setup, rule and fingerprint(rule), replayer.template, asdict(options)]
        name = f"{target.task}-tune-{digest([rows_digest(dev.examples), command])[:10]}"
        folder = private_folder(target.runs_folder) / run_folder.safe_name(name)
        asker = Asker(replayer, space.current, folder / ".answers")
        evidence = Evidence(selector, progress)
        try:
            outcome = await search(dev, space, asker, evidence, options, rule)
        except RunStoppedError as error:
            kept = " The answers so far are kept, and the same command carries on."
            raise RunStoppedError(target.explained(error, task) + kept) from error
        assert outcome.chosen.prompt is not None
        answers_hash = (await asker.setup_of(outcome.chosen.prompt)).setup

    changes, new_rule = outcome.changes, None
    if unsearched and outcome.changed:
        changes["strategy"] = outcome.chosen.prompt.strategy
    if outcome.changed and (combiner := outcome.chosen.combiner):
        weights = (combiner.for_answers, combiner.for_probabilities)
        new_rule = Rule(
            setup=answers_hash,
            labels=task.labels,
            for_answers=combiner.for_answers,
            for_probabilities=combiner.for_probabilities,
            unjudged=combiner.unjudged,
            probe=evidence.probe if any(it and it.probe for it in weights) else None,
        )
        # Named by its content, so that a running proxy never reads it with the old settings.
        changes["rule"] = f"{target.task}-{fingerprint(new_rule)[:8]}.rule"
    elif own.rule and not outcome.chosen.combiner:
        changes["rule"] = None
    scoring = Scoring(seed=options.seed, tolerance=task.tolerance, min_support=task.min_support)
    tuned = Tuned(
        task=target.task,
        outcome=outcome,
        runs=[it.as_run(dev.attributes, scoring, dev.source) for it in outcome.held_out],
        answers_hash=answers_hash,
        new_rule=new_rule,
        changes=changes,
        folder=folder,
    )
    _save(tuned)
    return tuned


def write_choice(tuned: Tuned, config: Path) -> None:
    """Update the configuration, if the proxy would then run the very set-up that was measured."""

    def check(edited: Config) -> None:
        only_this = edited.model_copy(update={"tasks": {tuned.task: edited.task(tuned.task)}})
        if Deployment(only_this).setups[tuned.task].answers_hash != tuned.answers_hash:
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


def _sees_bare_texts(setup: Setup, replayer: Replayer, examples: Sequence[Example]) -> bool:
    """Whether the proxy finds each row's own text in its request, with no other words."""
    for example in examples[:_REQUESTS_CHECKED]:
        route, body = replayer.request(example)
        wire = next(it for it in WIRES.values() if route == f"/{it.path}")
        message = wire.user_text(body) or ""
        seen = setup.wording and setup.wording.text_in(message)
        if text_key(seen or message) != text_key(example.text):
            return False
    return True


def _without_rule(options: Options) -> Options:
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


def _save(tuned: Tuned) -> None:
    folder, held_out = tuned.folder, tuned.folder / "held-out"
    for run in tuned.runs:
        run_folder.save_run(held_out, run)
    finish_folder(held_out, tuned.runs)
    if tuned.new_rule:
        write_rule(folder / tuned.changes["rule"], tuned.new_rule)
    with replacing(folder / "tuning.json") as scratch:
        scratch.write_text(json.dumps(tuned.as_json(), indent=2) + "\n", encoding="utf-8")
    page = report.outline(tuned.task, tuned.outcome, tuned.runs)
    write_page(page, html=folder / "report.html", markdown=folder / "report.md")
