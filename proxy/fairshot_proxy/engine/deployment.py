"""Everything that one reading of the configuration and the pools gives. A reload makes another."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import orjson

from fairshot_core.api import ClassifyRequest, Json
from fairshot_core.config import BackendConfig, Config, TaskConfig, validate
from fairshot_core.datasets import read_task_file
from fairshot_core.errors import ConfigError, FairshotError, InputError, unknown
from fairshot_core.history import TaskHistory, text_mark
from fairshot_core.names import text_key
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.storage import atomic_write, private_folder
from fairshot_proxy.backends.base import Backend
from fairshot_proxy.backends.compatible import CompatibleBackend, ConnectionPool
from fairshot_proxy.backends.decisions import DecisionsBackend
from fairshot_proxy.backends.embedded.backend import EmbeddedBackend
from fairshot_proxy.backends.provider import ProviderBackend
from fairshot_proxy.engine.setup import Setup, shots_by_id
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.logs import log
from fairshot_proxy.payloads import without
from fairshot_selectors.decision.rule import REMEDY, Rule, read_rule
from fairshot_selectors.selector import ShotSelector
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT

_NOT_OVERRIDABLE = ("pool", "learned", "request", "embedder")
_CHANGE_THE_POOL = ("columns", "input", "labels", "groups", "multi_label")
_CACHED_VARIANTS = 128


class Deployment:
    """The backends and each task's set-up. It reads pools, but loads no model until `prepare`."""

    def __init__(
        self,
        config: Config,
        *,
        progress: Progress = no_progress,
        previous: "Deployment | None" = None,
        pools: Mapping[str, Dataset] | None = None,
    ) -> None:
        self.config = config
        self.read_at = time.time_ns()
        self.connections: ConnectionPool = previous.connections if previous else ConnectionPool()
        self._progress = progress
        self.backends: dict[str, Backend] = {
            name: self._backend(name, settings, previous)
            for name, settings in config.backends.items()
        }
        self.setups: dict[str, Setup] = {}
        self._without_shots: dict[str, Setup] = {}
        for name, task in config.tasks.items():
            try:
                pool = pools[name] if pools else _read_pool(config, name)
                selector = self._selector(task, pool)
                present = _without_missing_shots(name, task, selector)
                self.setups[name] = self._with_own_rule(self._setup(name, present, selector))
            except ConfigError as error:
                raise ConfigError(f"tasks.{name}: {error}") from None
            if task.rollout < 1 and task.ask != "never":
                control = task.model_copy(update={"strategy": ZERO_SHOT, "ask": "always"})
                self._without_shots[name] = self._setup(name, control, selector)
        self._variants: dict[tuple[str, bytes], Setup] = {}
        self.passthrough = self._passthrough()

    def prepare(self) -> None:
        """Load every model and index that is in use, and check that the backends have keys."""
        setups = self.setups.values()
        extra = [self.passthrough] if self.passthrough else []
        for backend in [
            *extra,
            *(backend for setup in setups for backend in setup.called_backends),
        ]:
            backend.key()  # The quick check comes before any slow download.
        for setup in setups:
            setup.prepare(self._progress)
        for backend in extra:
            backend.prepare(self._progress)

    @cached_property
    def learned_replies(self) -> set[str]:
        """The replies whose texts are in a pool."""
        return {reply for setup in self.setups.values() for reply in setup.selector.pool.replies}

    def without(self, replies: set[str]) -> "Deployment":
        """The same with these replies' rows gone from the pools, whatever the files now say."""
        pools = {
            name: _without(setup.selector.pool, replies) for name, setup in self.setups.items()
        }
        smaller = Deployment(self.config, previous=self, pools=pools)
        smaller.read_at = self.read_at
        return smaller

    def named(self, task: str) -> Setup:
        """The task's set-up. Raises a 404 if there is no such task."""
        if task not in self.setups:
            raise RefusedError(404, "task_not_found", unknown("task", task, self.setups))
        return self.setups[task]

    def find(self, model: str, message: str) -> Setup | None:
        """The task that `model` names, or else the first whose `match` fits the message."""
        if setup := self.setups.get(model):
            return setup
        fitting = (
            setup for setup in self.setups.values() if (setup.text_in(message) or "").strip()
        )
        return next(fitting, None)

    def rolled_out(self, setup: Setup, request: ClassifyRequest) -> Setup:
        """`setup` for replays and a stable share of texts, and its zero-shot twin for the rest."""
        if setup.name not in self._without_shots or request.replay:
            return setup
        digest = sha256(f"{setup.name}\n{text_key(request.text)}".encode()).digest()
        chosen = int.from_bytes(digest[:6]) / 2**48 < setup.task.rollout
        return setup if chosen else self._without_shots[setup.name]

    async def variant(self, setup: Setup, overrides: Json) -> Setup:
        """`setup` with a replay's overrides."""
        if not overrides:
            return setup
        key = setup.name, orjson.dumps(overrides, option=orjson.OPT_SORT_KEYS)
        variant = self._variants.pop(key, None)
        if variant is None:
            try:
                variant = await asyncio.to_thread(self._build_variant, setup, overrides)
            except InputError:
                # The error's own message would quote the pool.
                message = "The pool cannot be read with these overrides."
                raise RefusedError(400, "invalid_override", message, param="fairshot") from None
            except FairshotError as error:
                raise RefusedError(400, "invalid_override", str(error), param="fairshot") from None
        self._variants[key] = variant
        if len(self._variants) > _CACHED_VARIANTS:
            del self._variants[next(iter(self._variants))]
        return variant

    def accepts(self, setup: Setup, rule: Rule) -> bool:
        """Whether `rule` was fitted for the model, the prompt and the labels of `setup`."""
        pool = setup.selector.pool
        if (rule.labels, rule.multi_label) != (tuple(pool.labels), pool.multi_label):
            return False
        if setup.task.ask == "never" and rule.embedder == setup.selector.embedder_identity:
            return True  # Only its part for the pool model is used.
        return (rule.prompt or self._prompt_of_first_format(rule, setup)) == setup.prompt_hash

    def _passthrough(self) -> Backend | None:
        """The backend for other requests. Tasks that never ask one need no model or key for it."""
        config, name = self.config, self.config.passthrough_backend
        backend = self.backends[name] if name else None
        asked = not config.tasks or any(task.ask != "never" for task in config.tasks.values())
        if backend is None or asked or config.passthrough:
            return backend
        with suppress(ConfigError):
            backend.key()
            return None if backend.config.local_model else backend
        return None

    def _build_variant(self, setup: Setup, overrides: Json) -> Setup:
        for key in _NOT_OVERRIDABLE:
            if key in overrides:
                raise ConfigError(f"setup: {key!r} names a path or a model, so cannot be set here.")
        if overrides.get("rule", False) is not False:
            raise ConfigError("setup: 'rule' names a path, so can only be turned off, with false.")
        settings = setup.task.model_dump(exclude_unset=True) | without(overrides, "shots", "rule")
        task = validate(TaskConfig, settings, source="setup", folder=Path(self.config.state.anchor))
        task = task.model_copy(update={"embedder": setup.task.embedder})
        if task.backend is not None and task.backend not in self.backends:
            raise ConfigError(unknown("backend", task.backend, self.backends))
        ids = overrides.get("shots")
        if ids is not None and not (
            isinstance(ids, list) and all(type(shot) is str for shot in ids)
        ):
            raise ConfigError("setup: shots: give a list of the pool's ids, as strings.")
        if max(task.k, len(ids or ())) > self.config.limits.k:
            raise ConfigError(f"Too many shots (limits.k = {self.config.limits.k}).")
        same_pool = all(getattr(task, key) == getattr(setup.task, key) for key in _CHANGE_THE_POOL)
        selector = setup.selector if same_pool else self._selector(task, read_task_file(task))
        backend = self.backends[task.backend] if task.backend else setup.backends[0]
        if ids is not None and task.strategy == OPTIMIZED:
            task, ids = task.model_copy(update={"shots": tuple(ids)}), None
        fixed = None if ids is None else shots_by_id(selector, ids)
        variant = Setup(setup.name, task, selector, [backend], fixed)
        # A rule knows one set-up's answers, under any seed. Any other runs without it.
        same = variant.answers_hash == setup.answers_hash or set(overrides) == {"seed"}
        if same and "rule" not in overrides:
            variant = variant.with_rule_of(setup)
        elif task.ask == "when-unsure":  # The cascade goes with the rule.
            task = task.model_copy(update={"ask": "always"})
            variant = Setup(setup.name, task, selector, [backend], fixed)
        is_ready = backend in setup.called_backends and task.answers == setup.task.answers
        if variant.called_backends and not is_ready:
            variant.prepare_backend(backend, no_progress)
        variant.cascade  # noqa: B018 - It may have to be checked, which must not stall the loop.
        return variant

    def _with_own_rule(self, setup: Setup) -> Setup:
        if setup.task.rule is None:
            return setup
        rule = read_rule(setup.task.rule)
        if self.accepts(setup, rule):
            return setup.with_rule(rule)
        changed = "the labels" if rule.prompt else "the pool"
        log.warning(
            f"tasks.{setup.name}: a model, the prompt or {changed} changed since "
            f"{setup.task.rule} was fitted, so the backend's labels stand. {REMEDY}"
        )
        return setup.with_stale_rule()

    def _prompt_of_first_format(self, rule: Rule, setup: Setup) -> str | None:
        """The `prompt_hash` of a rule from 0.1.0, which has one hash for the prompt and the pool.

        It is noted while that hash still matches, so that the rule outlives later pool edits.
        """
        note = self.config.state / "indexes" / f"rule-{rule.setup}.prompt"
        with suppress(OSError, FairshotError):
            if rule.setup != setup.answers_hash:
                return note.read_bytes().decode(errors="replace")
            if not note.exists():
                private_folder(note.parent)
                with atomic_write(note) as scratch:
                    scratch.write_text(setup.prompt_hash, encoding="ascii")
        return setup.prompt_hash if rule.setup == setup.answers_hash else None

    def _selector(self, task: TaskConfig, pool: Dataset) -> ShotSelector:
        folder = self.config.state / "indexes"
        return ShotSelector(pool, embedder=task.embedder, folder=folder, progress=self._progress)

    def _setup(self, name: str, task: TaskConfig, selector: ShotSelector) -> Setup:
        first = self.backends[self.config.backend_of(task)]
        names = dict.fromkeys([first.name, *first.config.fallbacks])
        return Setup(name, task, selector, [self.backends[name] for name in names])

    def _backend(self, name: str, config: BackendConfig, previous: "Deployment | None") -> Backend:
        waiting_limit = self.config.limits.waiting_requests
        backend: Backend
        if config.base_url:
            remote = DecisionsBackend if "decisions" in (config.routes or ()) else CompatibleBackend
            backend = remote(name, config, waiting_limit, self.connections)
        else:
            kind = EmbeddedBackend if config.local_model else ProviderBackend
            backend = kind(name, config, waiting_limit)
        old = previous.backends.get(name) if previous else None
        same = old and (old.config, old.waiting_limit) == (config, waiting_limit)
        # The old one's calls in flight still count against its limit.
        return old if old and same and old.identity == backend.identity else backend


def _read_pool(config: Config, name: str) -> Dataset:
    """The task's pool, which also knows the replies that `pool add` took from a review."""
    pool = read_task_file(config.tasks[name])
    marks: Mapping[str, str] = {}
    with suppress(FairshotError, OSError):  # A damaged history must not stop the task.
        marks = TaskHistory(config.state, name).replies_in_pool_file()
    if not marks:
        return pool
    ids = {text_mark(example.text): example.id for example in pool.examples}
    reviewed = {reply: ids[mark] for reply, mark in marks.items() if mark in ids}
    return replace(pool, replies=reviewed | dict(pool.replies))


def _without(pool: Dataset, replies: set[str]) -> Dataset:
    gone = {pool.replies[reply] for reply in pool.replies.keys() & replies}
    return replace(
        pool,
        examples=tuple(row for row in pool.examples if row.id not in gone),
        model_labelled=tuple(row for row in pool.model_labelled if row.id not in gone),
        replies={reply: row for reply, row in pool.replies.items() if row not in gone},
    )


def _without_missing_shots(name: str, task: TaskConfig, selector: ShotSelector) -> TaskConfig:
    """A pool edit may delete a fixed shot. The task serves on, as long as any is left."""
    if task.strategy != OPTIMIZED:
        return task
    ids = {example.id for example in selector.pool.examples}
    kept = tuple(filter(ids.__contains__, task.shots))
    if len(kept) in (0, len(task.shots)):
        return task
    missing = ", ".join(repr(shot[:100]) for shot in task.shots if shot not in ids)
    log.warning(f"tasks.{name}: shots: the pool has no {missing}, so the others are used alone.")
    return task.model_copy(update={"shots": kept})
