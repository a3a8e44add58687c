"""`learn` from start to end: read the ledger, propose a set-up, and switch the task to it."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from fairshot._config import edit_task, only_task
from fairshot._history import LEARN, recording
from fairshot._start import choose_start, choose_strategy
from fairshot._target import client_of
from fairshot._tune import BACKEND_ALONE, rule_name, text_as_read
from fairshot_core.config import Config, TaskConfig, load_config
from fairshot_core.config.loading import read_toml
from fairshot_core.datasets import read_task_file
from fairshot_core.errors import ConfigError, FairshotError, InputError, RunStoppedError
from fairshot_core.history import Change, TaskHistory, Version
from fairshot_core.learned import (
    SUFFIX,
    Learned,
    LearnedRow,
    read_learned,
    with_learned,
    write_learned,
)
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset, Item
from fairshot_core.stats import Scoring
from fairshot_core.tables.reading import suppress_warnings
from fairshot_evaluator.learning import LearningOptions
from fairshot_evaluator.learning.answers import Asker, Memory, Prompting
from fairshot_evaluator.learning.report import Learning
from fairshot_evaluator.learning.setups import LearnedSetup
from fairshot_evaluator.learning.steps import Learner
from fairshot_evaluator.learning.traffic import Past, Traffic, lesson
from fairshot_evaluator.replay.client import TaskClient
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.sweep import digest
from fairshot_evaluator.tuning.sample import PoolEvidence
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.ledger import queries, writes
from fairshot_proxy.ledger.store import open_ledger
from fairshot_selectors.decision.cascade import Cascade
from fairshot_selectors.decision.certification import (
    Certification,
    certification_path,
    read_certification,
    write_certification,
)
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import REMEDY, write_rule

# The settings that put the question to the backend, whatever the shots.
_WORDING = (
    "labels",
    "descriptions",
    "instruction",
    "template",
    "answers",
    "parameters",
    "multi_label",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class LearnResult:
    """What `learn` found, and the task as it was when it began."""

    learning: Learning
    config: Config
    own: Dataset
    current: LearnedSetup
    reasons: Mapping[str, str]
    """Why each setting for a task's first rows was chosen."""


async def learn(path: Path, task: str, options: LearningOptions, progress: Progress) -> LearnResult:
    """Propose a set-up from the task's live traffic. It takes no lock, and changes no set-up.

    Raises:
        InputError: The task has no ledger, or stores no texts.
        RunStoppedError: The backend stopped answering. The answers so far are kept.
    """
    config = only_task(load_config(path), task)
    builder = _SetupBuilder(config, task, progress)
    current, serving = builder.current, builder.serving
    if options.from_backend:
        _check_for_a_cascade(current)
    history = TaskHistory(config.state, task)
    table = read_toml(path, remedy="")["tasks"][task]
    wording = {key: table.get(key) for key in _WORDING}
    past = _past(history, serving, wording, again=options.again)
    with open_ledger(config) as ledger:
        rows = queries.records(ledger, task)
        traffic = Traffic(
            # In the pool, derived attributes would come to weigh its rows and pick its shots.
            (replace(row, groups=serving.groups.given(row.groups)) for row in rows),
            builder.own,
            current.learned,
            past,
            representative=serving.task.count_feedback == "representative",
        )
    if not (serving.task.store_text or traffic.counts.with_text):
        raise InputError(
            f"The task {task!r} stores no texts, so there is nothing to learn from. Give it "
            "`store_text = true` and a `retention`, and let it serve for a while."
        )

    remembered = config.state / "learning" / f"{history.folder.name}.json"
    asking = [serving.backends[0].identity, builder.template, wording]
    asker = Asker(Memory.read(remembered, digest(asking)), builder.replaying)
    learner = Learner(
        traffic=traffic,
        past=past,
        serving=serving.hash,
        build=builder.build,
        asker=asker,
        options=options,
        tolerance=serving.task.tolerance,
        min_support=serving.task.min_support,
    )
    reviews = traffic.reviews()
    try:
        people = await learner.from_people(current, reviews)
        backend = (
            await learner.from_backend(people.setup or current) if options.from_backend else None
        )
    except RunStoppedError as error:
        kept = "Nothing was changed. The answers so far are kept, and the same command carries on."
        raise RunStoppedError(f"{error} {kept}") from error
    finally:
        replies = {row.reply for row in (*reviews.rows, *current.learned.rows)}
        asker.memory.write(remembered, replies | asker.used)
    learning = Learning(
        task=task,
        replies=traffic.counts.replies,
        reviews=reviews,
        from_people=people,
        from_backend=backend,
        backend_calls=asker.calls,
        scoring=Scoring(tolerance=learner.tolerance, min_support=learner.min_support),
        derived=serving.groups.derived,
    )
    return LearnResult(
        learning=learning, config=config, own=builder.own, current=current, reasons=builder.reasons
    )


def adopt(result: LearnResult, path: Path) -> dict[str, Any]:
    """Write the new set-up's files, switch to them in one write, and return the changed keys.

    Raises:
        RunStoppedError: The task has changed since `learn` began. It is left as it is.
    """
    task, setup = result.learning.task, result.learning.setup
    assert setup is not None
    change = Change(command=LEARN, figures=result.learning.figures)
    with recording(path, [task], change):
        config = only_task(load_config(path), task)
        with suppress_warnings():
            same = config == result.config and _own_pool(config.task(task)) == result.own
        if not same:
            raise RunStoppedError(
                f"The task {task!r} changed while `learn` ran, so nothing was written. Try again."
            )
        _clear_away(path, task)
        learned, certification = _without_erased(config, setup)
        earlier = set(path.parent.iterdir())

        changes = dict(setup.settings) | {"learned": write_learned(path.parent, task, learned)}
        written = [path.with_name(changes["learned"])]
        if setup.rule and setup.rule is not result.current.rule:
            changes["rule"] = rule_name(task, setup.rule)
            rule = path.with_name(changes["rule"])
            written += [rule, certification_path(rule)]
            write_rule(rule, setup.rule)
            if certification:
                write_certification(certification_path(rule), certification)
        if setup.ask != result.current.ask:
            changes["ask"] = setup.ask

        def check(edited: Config) -> None:
            with suppress_warnings():
                Deployment(only_task(edited, task))

        try:
            edit_task(path, task, changes, check)
        except FairshotError:
            for file in set(written) - earlier:
                file.unlink(missing_ok=True)
            raise
    return changes


class _SetupBuilder:
    """Makes set-ups of one task with other learned rows, in memory, and replays through them."""

    def __init__(self, config: Config, task: str, progress: Progress) -> None:
        self._config, self._task, self._progress = config, task, progress
        settings = config.task(task)
        self.serving = Deployment(config, progress=progress).setups[task]
        with suppress_warnings():
            self.own = _own_pool(settings)
        self.template = self.serving.template
        self.reasons: dict[str, str] = {}
        self._deployments: dict[Prompting, Deployment] = {}
        self.current = self._current(settings)

    def build(self, base: LearnedSetup, learned: Learned) -> LearnedSetup:
        """Return `base` with other learned rows. Its rule goes with it, bound to the new prompt."""
        pool = self._pool(learned)
        settings = {**base.settings, **self._first_settings(base, pool)}
        setup, rule = self._prompting(pool, settings), base.rule
        if rule and base.ask != "never" and rule.prompt not in ("", setup.prompt_hash):
            rule = replace(rule, prompt=setup.prompt_hash)
        load = partial(rule.pool_model, same_pool=False) if rule else PoolModel.load
        return replace(
            base,
            learned=learned,
            prompting=setup,
            settings=settings,
            rule=rule,
            load_pool=cache(lambda: PoolEvidence(load(setup.selector, progress=self._progress))),
        )

    @asynccontextmanager
    async def replaying(self, prompting: Prompting) -> AsyncIterator[Replayer]:
        """Run a proxy for a set-up in this process. It stores no answer in the cache."""
        from fairshot_proxy.service import Service

        known = self._deployments[prompting]
        pools = {self._task: prompting.selector.pool}
        deployment = Deployment(known.config, pools=pools, progress=self._progress)
        setup = deployment.setups[self._task]
        setup.backends[0].key()
        setup.prepare(self._progress)
        service = Service(deployment)
        try:
            async with client_of(service) as http:
                http.headers["cache-control"] = "no-store"
                client = await TaskClient.open(http, self._task)
                replayer = Replayer(
                    client=client,
                    template=self.template,
                    derived=setup.groups.derived,
                    progress=self._progress,
                )
                replayer = replayer.under(await client.describe({}), {})
                yield replayer if _gives_text_back(setup, replayer) else _bare(replayer)
        finally:
            await asyncio.shield(service.close())

    def _current(self, settings: TaskConfig) -> LearnedSetup:
        serving, pool = self.serving, self.serving.selector.pool
        learned = read_learned(settings.learned) if settings.learned else Learned()
        rule, certification = serving.rule, None
        if isinstance(cascade := serving.cascade, Cascade):
            assert rule is not None and settings.rule is not None
            rule = rule if cascade == rule.cascade else replace(rule, cascade=cascade)
            try:
                certification = read_certification(certification_path(settings.rule))
            except ConfigError as error:
                raise ConfigError(
                    f"The cascade's promise cannot be checked for new rows, because {error}. Put "
                    f"the file back, or certify it again with `fairshot tune {self._task} FILE`."
                ) from None
        return LearnedSetup(
            learned=learned,
            prompting=self._prompting(pool, {}),
            ask=settings.ask,
            rule=rule,
            load_pool=cache(lambda: PoolEvidence(serving.pool_model(self._progress))),
            certification=certification,
        )

    def _pool(self, learned: Learned) -> Dataset:
        settings = self._config.task(self._task)
        pool = with_learned(self.own, learned.rows, settings.groups)
        if settings.pool:
            return pool
        # Under the name that it will have, so that the proxy finds its index and model saved.
        return replace(pool, source=str(self._config.folder / self._task))

    def _prompting(self, pool: Dataset, settings: Mapping[str, Any]) -> Setup:
        config = only_task(self._config, self._task, **BACKEND_ALONE, **settings)
        deployment = Deployment(config, pools={self._task: pool}, progress=self._progress)
        self._deployments[setup := deployment.setups[self._task]] = deployment
        return setup

    def _first_settings(self, base: LearnedSetup, pool: Dataset) -> dict[str, Any]:
        """Choose as `init` would for a task's first rows, but only what the user has not set."""
        before, chosen = base.prompting.selector.pool, dict[str, Any]()
        given = self._config.task(self._task).model_fields_set
        if pool.examples and not before.examples and "strategy" not in given:
            chosen["strategy"], self.reasons["strategy"] = choose_strategy(pool)
        if not (before.examples or before.model_labelled or "embedder" in given):
            rows = replace(pool, examples=pool.examples or pool.model_labelled, model_labelled=())
            start = choose_start(rows, self._progress)
            chosen |= start.search._asdict()
            self.reasons.update(zip(start.search._fields, start.reasons[1:], strict=False))
        return {key: value for key, value in chosen.items() if key not in given}


def _own_pool(task: TaskConfig) -> Dataset:
    return read_task_file(task.model_copy(update={"learned": None}))


def _check_for_a_cascade(current: LearnedSetup) -> None:
    if current.ask == "never":
        raise ConfigError(
            'The task has ask = "never", so there are no answers of a backend to learn from. Drop '
            "--from-backend, or change `ask`."
        )
    if current.rule and current.rule.setup:
        raise ConfigError(f"The task's rule is from 0.1.0, and cannot hold a cascade. {REMEDY}")


def _gives_text_back(setup: Setup, replayer: Replayer) -> bool:
    """Tell whether the proxy would store for a replay the very text that was put into it."""
    probe = Item(id="", text="A probe")
    try:
        return text_as_read(setup, replayer, probe) == probe.text
    except FairshotError:  # Its request has several fields, and the ledger has only their sum.
        return False


def _bare(replayer: Replayer) -> Replayer:
    """Send each stored text as the whole message."""
    task = replayer.client.task.model_copy(update={"match": None})
    return replace(replayer, template=None, client=replace(replayer.client, task=task))


def _past(history: TaskHistory, serving: Setup, wording: Mapping[str, Any], *, again: bool) -> Past:
    """Find the set-ups that put today's question to today's model, and what was rolled back."""
    backend, versions = serving.backends[0].config, history.versions()
    asked_always = {
        version.setup: version.settings.get("ask", "always") == "always"
        for version in versions
        if version.setup
        and version.model == backend.model
        and all(version.settings.get(key) == wording[key] for key in wording)
    }
    asked_always[serving.hash] = serving.task.ask == "always"

    def rows(version: Version) -> Sequence[LearnedRow]:
        with suppress(KeyError, ConfigError):
            return read_learned(history.copies / version.files["learned"]).rows
        return ()

    rolled_back: set[tuple[str, str, str]] = set()
    for left, version in pairwise(() if again else versions):
        if version.restores:
            rolled_back.update(map(lesson, rows(left)))
        if rolled_back and (version.restores or version.command == LEARN):
            rolled_back.difference_update(map(lesson, rows(version)))
    rule = serving.task.rule and serving.task.rule.name
    with_rule = [version for version in versions if rule and version.settings.get("rule") == rule]
    first, last = (
        {row.reply for version in ends for row in rows(version)}
        for ends in (with_rule[:1], with_rule[-1:])
    )
    return Past(
        model=backend.model,
        asked_always=asked_always,
        rolled_back=rolled_back,
        since_rule=last - first,
    )


def _without_erased(config: Config, setup: LearnedSetup) -> tuple[Learned, Certification | None]:
    """Drop what was erased meanwhile, before it is written. A later erasure waits for the lock."""
    learned, kept = setup.learned, setup.certification
    replies = {row.reply for row in learned.rows} | {
        row.reply for row in (kept.rows if kept else ())
    }
    with open_ledger(config) as ledger:
        erased = writes.erased(ledger, replies - {""})
    rows = tuple(row for row in learned.rows if row.reply not in erased)
    if kept:
        certifying = tuple(row for row in kept.rows if row.reply not in erased)
        kept = kept.model_copy(update={"rows": certifying})
    return learned.model_copy(update={"rows": rows}), kept


def _clear_away(path: Path, task: str) -> None:
    """Delete the files of earlier runs, which the history has, but not those in use."""
    config = load_config(path)
    in_use = {
        file.name for each in config.tasks.values() for file in (each.learned, each.rule) if file
    }
    own_name = re.compile(rf"{re.escape(task)}-[0-9a-f]{{8}}(\.rule|{re.escape(SUFFIX)})")
    for earlier, version in pairwise(TaskHistory(config.state, task).versions()):
        for key in ("learned", "rule") if version.command == LEARN else ():
            name = version.settings.get(key, "")
            written = name != earlier.settings.get(key) and own_name.fullmatch(name)
            if written and key in version.files and name not in in_use:
                if key == "rule":
                    certification_path(path.with_name(name)).unlink(missing_ok=True)
                path.with_name(name).unlink(missing_ok=True)
