"""`tune` from start to end: search, save the result, and put the choice into the configuration."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairshot._config import edit_task, only_task, toml_value
from fairshot._evaluation import finish_folder
from fairshot._history import figures_of, recording
from fairshot._target import Target
from fairshot_core import outputs
from fairshot_core.columns import listed
from fairshot_core.config import Columns, Config, TaskConfig, load_config
from fairshot_core.datasets import dataset_from, read_task_file, with_derived
from fairshot_core.derived import derivable
from fairshot_core.errors import ConfigError, InputError, RunStoppedError
from fairshot_core.history import Change, VersionFigures
from fairshot_core.names import text_key
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset, Example, Item
from fairshot_core.stats import Scoring
from fairshot_core.storage import atomic_write, private_folder
from fairshot_evaluator.costs import usage_of
from fairshot_evaluator.learning.setups import NO_PROMPT
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.reports import write_pages
from fairshot_evaluator.reports.document import Document
from fairshot_evaluator.runs.folder import rows_digest, safe_name, save_run
from fairshot_evaluator.runs.predictions import check_dataset
from fairshot_evaluator.runs.results import JSON_SCHEMA, Run
from fairshot_evaluator.sweep import digest
from fairshot_evaluator.tuning import DEFAULT_MAX_GROUP_LOSS, TuningOptions
from fairshot_evaluator.tuning.alone import fit_pool_alone
from fairshot_evaluator.tuning.prompts import SearchSpace
from fairshot_evaluator.tuning.report import Edit, pool_alone_report, tuning_report
from fairshot_evaluator.tuning.runner import PromptRunner
from fairshot_evaluator.tuning.sample import PoolEvidence
from fairshot_evaluator.tuning.search import CurrentRule, SearchResult, search
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.wire import WIRES
from fairshot_selectors.decision.certification import (
    Certification,
    certification_path,
    read_certification,
    write_certification,
)
from fairshot_selectors.decision.rule import Rule, fingerprint, read_rule, write_rule
from fairshot_selectors.selector import ShotSelector
from fairshot_selectors.strategies import OPTIMIZED

BACKEND_ALONE = {"rule": None, "on_error": "fail", "ask": "always", "unsure_below": None}
"""The settings under which every label is the backend's own."""

_REPORTS = ("report.html", "report.md")
_REQUESTS_CHECKED = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    """What `tune` found, and what that would change in the configuration."""

    task: str
    runs: list[Run]
    """The choice and its rivals on the held-out rows."""
    model: str
    reporter: Callable[[Edit], Document]
    summary: dict[str, Any]
    recommends: bool = True
    """False if nothing did better than guessing, so that nothing may be written."""
    answers_hash: str | None = None
    """The hash of the chosen set-up without its rule, if it asks a backend."""
    new_rule: Rule | None
    certification: Certification | None = None
    changes: dict[str, Any]
    """The changes to the task's keys. A value of None removes its key."""
    before: TaskConfig
    """The task as it was when the search began."""
    folder: Path
    figures: VersionFigures

    def as_json(self) -> dict[str, Any]:
        return self.summary | {"settings": self.changes}

    def report(self, *, applied: bool) -> Document:
        before = self.before.model_dump(mode="json", include=set(self.changes))
        if self.before.rule:
            before["rule"] = self.before.rule.name
        changes = self.changes if self.recommends else {}
        keys = {key: (toml_value(before[key]), toml_value(new)) for key, new in changes.items()}
        return self.reporter(Edit(task=self.task, model=self.model, keys=keys, applied=applied))


async def tune(
    target: Target,
    file: Path | None,
    columns: Columns | None,
    options: TuningOptions,
    progress: Progress,
) -> Proposal:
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
    options = _with_cascade(options, own)
    table, columns = target.read(file or target.pool, columns)
    _check_has_examples(target.task, own)
    # The proxy gives the backend's answers, and every rule is applied to them here.
    stand_in = {"strategy": "random"} if _lacks_shots(own) else {}
    target = replace(target, config=only_task(config, target.task, **BACKEND_ALONE, **stand_in))

    async with target.opened(progress) as (connection, replayer):
        assert connection.deployment is not None
        setup = connection.deployment.setups[target.task]
        task = await replayer.client.describe({})
        dev = target.dataset(table, columns, task, forgiving=file is not None)
        dev = with_derived(dev, options.derive, task.min_support)
        replayer = replace(replayer, derived=dev.derived)
        if options.cascade:
            _check_as_good_a_draw(own, dev, setup.selector, is_pool=file is None)
        if not _sees_bare_texts(setup, replayer, dev.examples):
            options = _forbid_rule(options)
        if own.attribute_prompt and not options.allow_group:
            log.warning("The task's `attribute_prompt` stays on, so every set-up uses the group.")
        space = SearchSpace(task, setup.selector, options, most_shots=config.limits.k)
        current = _current_rule(own.rule, connection.deployment, setup, progress)
        connection.prepare(strategies=[task.strategy, *space.strategies])

        rule = current and fingerprint(current.rule)
        folder = _report_folder(target, dev, [task.setup, rule, replayer.template, asdict(options)])
        runner = PromptRunner(
            replayer,
            space.current,
            folder / ".answers",
            lambda answer: usage_of([answer], task).cost,
        )
        try:
            result = await search(dev, space, runner, setup.selector, options, current, progress)
        except RunStoppedError as error:
            kept = " The answers so far are kept, and the same command carries on."
            raise RunStoppedError(target.explained(error, task) + kept) from error
        assert result.chosen.prompt is not None
        chosen = await runner.setup_of(result.chosen.prompt)
        new_rule, certification = result.new_rule, None
        if new_rule:
            embedder = setup.selector.embedder_identity
            new_rule = replace(new_rule, prompt=chosen.prompt, embedder=embedder)
        if new_rule and new_rule.cascade and result.cascade and result.fit:
            overrides = result.chosen.prompt.changes_from(space.current)
            served = await connection.deployment.variant(setup, overrides)
            certification = result.cascade.certification(new_rule, result.fit, served.shots_for)

    scoring = Scoring(seed=options.seed, tolerance=task.tolerance, min_support=task.min_support)
    runs = [held_out.to_run(dev, scoring) for held_out in result.held_out]
    runs = [
        run
        if "baseline" in run.settings
        else replace(run, settings={**run.settings, "model": task.model})
        for run in runs
    ]
    tuned = Proposal(
        task=target.task,
        runs=runs,
        model=task.model,
        reporter=partial(tuning_report, result, runs),
        summary=result.as_json(runs),
        recommends=result.choice.reason != "nothing-above-random",
        answers_hash=chosen.setup,
        new_rule=new_rule,
        certification=certification,
        changes=_changes(target.task, own, result, new_rule, dev.derived),
        figures=_figures(result, runs),
        before=own,
        folder=folder,
    )
    _save(tuned)
    return tuned


def tune_pool_alone(
    target: Target,
    file: Path | None,
    columns: Columns | None,
    options: TuningOptions,
    progress: Progress,
) -> Proposal:
    """Do as `tune` for a task with ask = "never", without a proxy or a backend."""
    own, config = target.settings, target.config
    assert own is not None and config is not None
    if options.strategies or options.rule is False:
        raise ConfigError(
            'The task has ask = "never", so it has no prompt, and only a rule to fit. Drop '
            "--strategy or --no-rule, or change `ask`."
        )
    table, columns = target.read(file or target.pool, columns)
    _check_has_examples(target.task, own)
    pool, indexes = read_task_file(own), config.state / "indexes"
    dev = dataset_from(
        table,
        columns=columns,
        input=own.input,
        labels=pool.labels,
        multi_label=own.multi_label,
        groups=own.groups,
        forgiving=file is not None,
    )
    check_dataset(dev)
    dev = with_derived(dev, options.derive, own.min_support)
    selector = ShotSelector(pool, embedder=own.embedder, folder=indexes, progress=progress)
    folder = _report_folder(target, dev, [NO_PROMPT, selector.fingerprint, asdict(options)])
    fitted = fit_pool_alone(dev, selector, options, progress)
    rule = replace(fitted.rule, prompt=NO_PROMPT, embedder=selector.embedder_identity)
    scoring = Scoring(seed=options.seed, tolerance=own.tolerance, min_support=own.min_support)
    run = fitted.held_out.to_run(dev, scoring)
    proposal = Proposal(
        task=target.task,
        runs=[run],
        model="",
        reporter=partial(pool_alone_report, run),
        summary={
            "schema": JSON_SCHEMA,
            "chosen": run.name,
            "changed": True,
            "reason": "as-asked",
            "rule": True,
            "reweigh": rule.reweigh,
            "cascade": None,
            "requests": 0,
            "backend_calls": 0,
            "runs": [run.as_json()],
        },
        new_rule=rule,
        changes={"rule": rule_name(target.task, rule)},
        figures=figures_of(run.figures, None, backend_share=0),
        before=own,
        folder=folder,
    )
    _save(proposal)
    return proposal


def write_choice(tuned: Proposal, config: Path) -> None:
    """Update the configuration, if the proxy would then run the very set-up that was measured."""

    now = load_config(config).task(tuned.task)
    if typed := [key for key in tuned.changes if getattr(now, key) != getattr(tuned.before, key)]:
        raise ConfigError(
            f"`{typed[0]}` in {config} changed during the search, so nothing was written. "
            "Run the command again."
        )

    def check(edited: Config) -> None:
        setup = Deployment(only_task(edited, tuned.task)).setups[tuned.task]
        if tuned.answers_hash not in (None, setup.answers_hash):
            raise ConfigError(
                f"{config} or the pool changed during the search, so nothing was written. "
                "Run the command again."
            )

    change = Change(command="tune", figures=tuned.figures)
    with recording(config, [tuned.task], change), ExitStack() as undoing:
        if tuned.new_rule:
            path = config.with_name(tuned.changes["rule"])
            if not path.exists():
                undoing.callback(path.unlink, missing_ok=True)
            write_rule(path, tuned.new_rule)
            if tuned.certification:
                if not (rows := certification_path(path)).exists():
                    undoing.callback(rows.unlink, missing_ok=True)
                write_certification(rows, tuned.certification)
        edit_task(config, tuned.task, tuned.changes, check)
        undoing.pop_all()
    try:
        _save_pages(tuned, applied=True)
    except InputError as error:
        log.warning(f"The choice was applied, but its report still says that it was not. {error}")


def _report_folder(target: Target, dev: Dataset, command: Sequence[object]) -> Path:
    name = f"{target.task}-tune-{digest([rows_digest(dev.examples), command])[:10]}"
    folder = private_folder(target.runs_folder) / safe_name(name)
    # An edited report of an earlier search is refused before the calls are paid for.
    outputs.check_lone_files(*(folder / report for report in _REPORTS))
    return folder


def _save(tuned: Proposal) -> None:
    folder, held_out = tuned.folder, tuned.folder / "held-out"
    for run in tuned.runs:
        save_run(held_out, run)
    finish_folder(held_out, tuned.runs)
    if tuned.new_rule:
        write_rule(folder / tuned.changes["rule"], tuned.new_rule)
    with atomic_write(folder / "tuning.json") as scratch:
        scratch.write_text(json.dumps(tuned.as_json(), indent=2) + "\n", encoding="utf-8")
    _save_pages(tuned, applied=False)


def _save_pages(tuned: Proposal, *, applied: bool) -> None:
    html, markdown = reports = [tuned.folder / name for name in _REPORTS]
    outputs.prepare_to_replace(reports, outputs.recorded_beside(*reports))
    write_pages(tuned.report(applied=applied), html=html, markdown=markdown)
    outputs.record_beside(*reports)


def _figures(result: SearchResult, runs: Sequence[Run]) -> VersionFigures:
    named = {run.name: run.figures for run in runs}
    share = (
        result.cascade.groups[0].served.calls if result.cascade and result.cascade.cascade else 1
    )
    return figures_of(named[result.chosen.name], named[result.current.name], share)


def _sees_bare_texts(setup: Setup, replayer: Replayer, examples: Sequence[Example]) -> bool:
    """Tell whether the proxy finds each row's own text in its request, with no other words."""
    return all(
        text_key(text_as_read(setup, replayer, example)) == text_key(example.text)
        for example in examples[:_REQUESTS_CHECKED]
    )


def text_as_read(setup: Setup, replayer: Replayer, item: Item) -> str:
    """Return the text that the proxy would find in the request that replays `item`."""
    route, body = replayer.request(item)
    wire = next(wire for wire in WIRES.values() if route == f"/{wire.path}")
    message = wire.user_text(body) or ""
    return setup.text_in(message) or message


def _with_cascade(options: TuningOptions, own: TaskConfig) -> TuningOptions:
    """Settle whether a cascade is sought, and its limit. A task that has one keeps both."""
    if options.cascade is False or not (options.cascade or own.ask == "when-unsure"):
        if options.max_group_loss is not None:
            raise ConfigError("--max-group-loss is the limit of a cascade, so it needs --cascade.")
        return replace(options, cascade=False)
    if options.rule is False:
        raise ConfigError("A cascade is kept in a rule. Drop --no-rule, or give --no-cascade.")
    limit = options.max_group_loss
    if limit is None and own.rule:
        with suppress(ConfigError):
            cascade = read_rule(own.rule).cascade
            limit = cascade.max_group_loss if cascade and not cascade.by_agreement else None
    return replace(options, cascade=True, max_group_loss=limit or DEFAULT_MAX_GROUP_LOSS)


def _check_has_examples(name: str, own: TaskConfig) -> None:
    if own.pool is None and not read_task_file(own).examples:
        raise ConfigError(
            f"The task {name!r} has no examples yet, so there is nothing to tune. Add some with "
            f"`fairshot pool add {name} FILE`, or from reviews with `fairshot learn {name}`."
        )


def _check_as_good_a_draw(
    own: TaskConfig, dev: Dataset, pool: ShotSelector, *, is_pool: bool
) -> None:
    """Refuse to replace a cascade's promise by a weaker one."""
    if own.ask != "when-unsure" or own.rule is None:
        return
    covered, texts = set[str](), list[str]()
    with suppress(ConfigError):
        cascade = read_rule(own.rule).cascade
        covered = {attribute for attribute, _, _ in cascade.disagreements} if cascade else covered
        texts = [row.text for row in read_certification(certification_path(own.rule)).rows]
    remedy = "Name a FILE like the one that certified it, or end it first with --no-cascade."
    if lacking := sorted(covered - set(dev.attributes)):
        if set(lacking) <= set(own.derive):
            remedy = f"Give --derive {','.join(lacking)}, or end it first with --no-cascade."
        raise ConfigError(
            f"The task's cascade has a promise for each group of {listed(lacking)}, which these "
            f"rows do not have. {remedy}"
        )
    if is_pool and 2 * sum(map(pool.holds, texts)) < len(texts):
        raise ConfigError(
            f"The task's cascade was certified on other rows than the pool's. {remedy}"
        )


def _forbid_rule(options: TuningOptions) -> TuningOptions:
    problem = (
        "The request puts words around the text, which a decision rule would take for part of it. "
        "Give the task a `match` with those words."
    )
    if options.rule or options.cascade:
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
    name: str, own: TaskConfig, result: SearchResult, new_rule: Rule | None, derived: Sequence[str]
) -> dict[str, Any]:
    changes, chosen = result.changes, result.chosen
    if _lacks_shots(own) and result.changed and chosen.prompt:
        changes["strategy"] = chosen.prompt.strategy
    if new_rule:
        changes["rule"] = rule_name(name, new_rule)
    elif own.rule and not chosen.rule:
        changes["rule"] = None
    ask = "when-unsure" if new_rule and new_rule.cascade else "always"
    if (
        ask != own.ask
        and (own.ask, ask) != ("never", "always")
        and result.choice.reason != "nothing-above-random"
    ):
        changes["ask"] = ask
    if ask == "when-unsure" and set(derived) - set(own.derive):
        changes["derive"] = list(derivable([*own.derive, *derived]))  # For the spot checks.
    return changes


def rule_name(task: str, rule: Rule) -> str:
    """Name a rule by its content, so that a running proxy never reads it with the old settings."""
    return f"{task}-{fingerprint(rule)[:8]}.rule"
