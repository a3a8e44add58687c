"""A set-up: one task's pool, settings and backend, checked and ready to classify."""

import json
import re
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from hashlib import sha256

from fairshot_core.api import AnswerShape, BackendResponse, Json, WarningCode
from fairshot_core.config import TaskConfig
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import text_key
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Example, Groups
from fairshot_core.requests import load_template
from fairshot_proxy.backends.base import Backend
from fairshot_proxy.backends.embedded.backend import EmbeddedBackend
from fairshot_proxy.logs import log
from fairshot_proxy.metadata import KnownGroups
from fairshot_proxy.prompts.reader import LabelReader, SubstringReader
from fairshot_proxy.prompts.sets import SetReader
from fairshot_proxy.prompts.vocabulary import Vocabulary
from fairshot_proxy.prompts.writer import MatchPattern, PromptWriter
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.decision.cascade import Cascade, Paused, checked_cascade
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import Rule, fingerprint
from fairshot_selectors.selection import SelectionOptions
from fairshot_selectors.selector import SelectionPlan, ShotSelector
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT, canonical_strategy, retrieves

_READERS = {"careful": LabelReader, "substring": SubstringReader}
_NEIGHBOURS = 300
_NAMED_LABELS = 10
_NOT_CERTIFIED = (
    "No cascade is certified for this set-up. Run `fairshot tune TASK FILE --cascade --write`."
)

# The settings that are left out of the hash. A new one is in it until it is listed here.
_NOT_HASHED = {
    # The pool's fingerprint has the effect of these.
    *("pool", "learned", "columns", "embedder", "groups"),
    *("backend", "strategy", "rule"),  # What they name is hashed in their place.
    *("request", "rollout"),  # They decide what arrives, not how it is answered.
    *("ask", "spot_check", "unsure_below", "on_error", "flag"),  # No call depends on them.
    *("tolerance", "min_support", "window", "store_text"),  # They only measure.
    *("retention", "count_feedback", "label_values", "design_choices", "derive"),  # So do these.
}


class Setup:
    """One task as it serves. It never changes, so a request sees one pool from start to end."""

    def __init__(
        self,
        name: str,
        task: TaskConfig,
        selector: ShotSelector,
        backends: Sequence[Backend],
        fixed_shots: Sequence[Example] | None = None,
    ) -> None:
        self.name = name
        self.task = task
        self.selector = selector
        self.backends = backends
        """The task's backend, then its fallbacks."""
        self._fixed_shots = fixed_shots
        self.strategy = canonical_strategy(task.strategy)
        if not selector.pool.examples:
            _check_without_pool(name, task)
            self.strategy = ZERO_SHOT
        self.vocabulary = Vocabulary(
            selector.pool.labels, task.answers, task.synonyms, multi_label=task.multi_label
        )
        if task.multi_label and task.reading != "careful":
            raise ConfigError(f'reading = "{task.reading}" finds one label. Remove `reading`.')
        reader = SetReader if task.multi_label else _READERS[task.reading]
        self.reader: LabelReader | SetReader = reader(self.vocabulary)
        self.writer = PromptWriter(task, self.vocabulary)
        self.pattern = MatchPattern(task.match, task.input) if task.match else None
        self.flags = tuple(map(self._known_label, task.flag))
        self.groups = KnownGroups(task, selector.pool)
        self._options = self._selection_options()
        pool = selector.fingerprint
        self._hashes = {backend.name: self._hash(backend, pool) for backend in backends}
        self.answers_hash = self._hashes[backends[0].name]
        """Of all that decides the backend's answers, and so of everything but the rule."""
        self.prompt_hash = self._hash(backends[0], selector.embedder_identity)
        """The same without the pool's rows. A rule and cached answers outlive an edit by it."""
        self.hash = self._decisions_hash(None)
        self.rule: Rule | None = None
        self.rule_is_stale = False
        """Whether the task names a rule that was fitted for another model, prompt or labels."""
        self._load_pool_model: Callable[..., PoolModel] = partial(PoolModel.load, selector)
        self._pool_model: PoolModel | None = None
        self._load_cascade: Callable[[], Cascade | Paused] = partial(Paused, _NOT_CERTIFIED)
        self._cascade: Cascade | Paused | None = None

    def with_rule(self, rule: Rule) -> "Setup":
        """This set-up under a decision rule. It has another `hash`, but the same cached answers."""
        pool = self.selector.pool
        if not (pool.examples or pool.model_labelled):  # Erasures have left it nothing to weigh.
            return self.with_stale_rule()
        ruled, same_pool = copy(self), rule.setup == self.answers_hash
        ruled.rule, ruled._pool_model, ruled._cascade = rule, None, None
        ruled.hash = self._decisions_hash(rule)
        ruled._load_pool_model = partial(rule.pool_model, self.selector, same_pool=same_pool)
        ruled._load_cascade = ruled._check_cascade
        return ruled

    def with_stale_rule(self) -> "Setup":
        """This set-up with no rule, but with a warning on every reply that it should have one."""
        stale = copy(self)
        stale.rule_is_stale = True
        return stale

    def with_rule_of(self, other: "Setup") -> "Setup":
        """This set-up under the rule and the pool model of another, which has the same pool."""
        if other.rule is None:
            return self.with_stale_rule() if other.rule_is_stale else self
        ruled = self.with_rule(other.rule)
        ruled._load_pool_model, ruled._load_cascade = other.pool_model, other._checked_cascade
        return ruled

    @property
    def uses_pool_model(self) -> bool:
        """Whether the label may be another than the backend's, so that no stream is relayed."""
        return self.rule is not None or self.task.on_error == "pool" or self.task.ask == "never"

    @property
    def cascade(self) -> Cascade | Paused | None:
        """What `ask = "when-unsure"` serves with today's pool. Before `prepare` it may block."""
        return self._checked_cascade() if self.task.ask == "when-unsure" else None

    @property
    def warnings(self) -> frozenset[WarningCode]:
        """What every reply is told: that the task does not decide as it was set up to."""
        stale: list[WarningCode] = ["rule_stale"] * self.rule_is_stale
        paused: list[WarningCode] = ["cascade_paused"] * isinstance(self.cascade, Paused)
        return frozenset(stale + paused)

    def pool_model(self, progress: Progress = no_progress) -> PoolModel:
        """The classifier of today's pool. The first call may have to train it."""
        if self._pool_model is None:
            self._pool_model = self._load_pool_model(progress=progress)
        return self._pool_model

    def hash_with(self, backend: str) -> str:
        """The hash for an answer of `backend`. A fallback's is of another set-up, with no rule."""
        return (
            self.hash if backend == self.backends[0].name else self._hashes.get(backend, self.hash)
        )

    @property
    def called_backends(self) -> Sequence[Backend]:
        return () if self.task.ask == "never" else self.backends

    def prepare(self, progress: Progress) -> None:
        """Load the models and the index, and raise FairshotError if requests could not work."""
        for backend in self.called_backends:
            self.prepare_backend(backend, progress)
        if self.uses_pool_model:
            self.pool_model(progress)
        self.prepare_selection(self.strategy)
        self.groups.with_derived({}, "")  # It loads the language detector.

    def prepare_selection(self, strategy: str) -> None:
        if self.task.ask != "never":
            self.selector.prepare(strategy, self.task.retrieval)
            if self.rule:  # For the neighbours' vote.
                self.selector.training.retriever.prepare("hybrid")
        if self.uses_pool_model:
            self.pool_model()
        if isinstance(self.cascade, Paused):
            log.warning(
                f"tasks.{self.name}: every request goes to the backend. {self.cascade.reason}"
            )
        if self.task.unsure_below and not (self.rule or self.task.ask == "never"):
            log.warning(
                f"tasks.{self.name}: without a rule no decision has a confidence, so "
                f"`unsure_below` marks them all. Fit one with `fairshot tune {self.name} --write`."
            )

    def prepare_backend(self, backend: Backend, progress: Progress) -> None:
        backend.prepare(progress)
        if isinstance(backend, EmbeddedBackend) and self.task.decoding == "labels":
            backend.check_answers(list(self.vocabulary.answers.values()))

    @cached_property
    def template(self) -> Json | None:
        """The application's request, for texts that come without one. Raises ConfigError."""
        return load_template(self.task.request) if self.task.request else None

    def text_in(self, message: str) -> str | None:
        """The `{text}` of a message that fits the task's `match`."""
        return self.pattern.text_in(message) if self.pattern else None

    def read_label(self, answer: Answer, shape: AnswerShape | None) -> str | None:
        """The label that `answer` names, or its cell of labels. None if there is any doubt."""
        if isinstance(self.reader, SetReader):
            return self.reader.read(answer, shape)
        return self.reader.read(answer, shape.read_path if shape else ())

    def labels_in(self, cell: str | None) -> tuple[str, ...] | None:
        return None if cell is None else self.vocabulary.space.split(cell)

    def is_stand_in(self, response: BackendResponse) -> bool:
        """Whether `response` came from a fallback, or without the shots that it should have had."""
        return response.backend != self.backends[0].name or "selection_failed" in response.warnings

    def plan(self, groups: Groups) -> SelectionPlan:
        """Which strategy picks the shots for a request with these groups. It never searches."""
        if self._fixed_shots is not None:
            return SelectionPlan("explicit", (), searches=False)
        return self.selector.plan(self.strategy, groups)

    def select(self, text: str, plan: SelectionPlan, *, leave_out: str | None) -> list[Example]:
        """The shots for `text`, best first. It may search, and so block."""
        if self._fixed_shots is None:
            k, seed = self.task.k, self.task.seed
            return self.selector.select(
                text, plan, k=k, seed=seed, leave_out=leave_out, options=self._options
            )
        own = None if leave_out is None else text_key(leave_out)
        return [shot for shot in self._fixed_shots if text_key(shot.text) != own]

    def shots_for(self, text: str, groups: Groups, leave_out: str | None) -> list[Example]:
        return self.select(text, self.plan(groups), leave_out=leave_out)

    def selects_quickly(self, text: str, plan: SelectionPlan, *, leave_out: str | None) -> bool:
        """Whether `select` takes less time than a trip to a thread."""
        k, seed = self.task.k, self.task.seed
        return self.selector.is_quick(
            text, plan, k=k, seed=seed, leave_out=leave_out, options=self._options
        )

    def plausible_labels(self, text: str, *, leave_out: str | None) -> list[str]:
        """The labels of the rows nearest to `text`, likeliest first. It searches, and may block."""
        # A strategy that needs no model should not come to need one for this.
        retrieval = self.task.retrieval if retrieves(self.strategy) else "lexical"
        neighbours = self.selector.select(
            text,
            self.selector.plan("similarity", {}),
            k=_NEIGHBOURS,
            seed=0,
            leave_out=leave_out,
            options=SelectionOptions(retrieval=retrieval, drop_near_duplicates=False),
        )
        # A label with no examples has only its name to be found by.
        words = set(re.findall(r"\w+", text.casefold()))
        named = sorted(self._without_examples, key=lambda label: -_share_of_words(label, words))
        named = [label for label in named[:_NAMED_LABELS] if _share_of_words(label, words)]
        split = self.vocabulary.space.split
        return [*named, *(label for example in neighbours for label in split(example.label))]

    @cached_property
    def _without_examples(self) -> list[str]:
        cells = {example.label for example in self.selector.pool.examples}
        pooled = {label for cell in cells for label in self.vocabulary.space.split(cell)}
        return [label for label in self.vocabulary.labels if label not in pooled]

    def _selection_options(self) -> SelectionOptions:
        task = self.task
        optimized = self.strategy == OPTIMIZED and self._fixed_shots is None
        if optimized and not task.shots:
            raise ConfigError(
                "The strategy 'optimized' has no `shots` yet. Search for them with "
                f"`fairshot tune {self.name} FILE --strategy optimized --write`."
            )
        return SelectionOptions(
            retrieval=task.retrieval,
            drop_near_duplicates=task.drop_near_duplicates,
            listed=self.selector.rows_of(task.shots) if optimized else (),
        )

    def _known_label(self, name: str) -> str:
        if (label := self.vocabulary.labels.find(name)) is None:
            raise ConfigError(f"flag: {unknown('label', name, self.vocabulary.labels)}")
        return label

    def _checked_cascade(self) -> Cascade | Paused:
        if self._cascade is None:
            self._cascade = self._load_cascade()
        return self._cascade

    def _check_cascade(self) -> Cascade | Paused:
        rule, path = self.rule, self.task.rule
        if not (rule and rule.cascade and path):
            return Paused(_NOT_CERTIFIED)
        if rule.cascade.pool == self.selector.fingerprint:  # Then no model need be loaded for it.
            return rule.cascade
        return checked_cascade(rule, path, self.pool_model(), self.shots_for)

    def _decisions_hash(self, rule: Rule | None) -> str:
        added = (fingerprint(rule) if rule else "") + self.task.ask * (self.task.ask != "always")
        if not added:
            return self.answers_hash
        return sha256(f"{self.answers_hash}{added}".encode()).hexdigest()[:16]

    def _hash(self, backend: Backend, pool: str) -> str:
        # Defaults are left out, so that a release which adds a setting keeps every hash.
        left_out = _NOT_HASHED | (set() if self.strategy == OPTIMIZED else {"shots"})
        settings = self.task.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
        shots = None if self._fixed_shots is None else [shot.id for shot in self._fixed_shots]
        parts = [pool, backend.identity, self.writer.words]
        described = json.dumps([settings, self.strategy, shots, *parts], sort_keys=True)
        return sha256(described.encode()).hexdigest()[:16]


def shots_by_id(selector: ShotSelector, ids: Sequence[str]) -> list[Example]:
    """The pool's examples with these ids. Raises ConfigError for an id that it lacks."""
    return [selector.pool.examples[row] for row in selector.rows_of(ids)]


def _check_without_pool(name: str, task: TaskConfig) -> None:
    if task.ask == "never" and not task.learned:
        raise ConfigError(
            'ask = "never" needs examples to answer from, and the task has none yet. Remove it, or '
            f"add some with `fairshot pool add {name} FILE`."
        )


def _share_of_words(label: str, words: set[str]) -> float:
    own = re.findall(r"[^\W_]+", label.casefold())
    return sum(word in words for word in own) / max(len(own), 1)
