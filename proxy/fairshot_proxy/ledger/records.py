"""What goes into the ledger, and what comes out. Times are seconds since 1970, UTC."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import cached_property
from heapq import nlargest
from typing import Self

from fairshot_core.api import ClassifyRequest, Decision, Scores, Usage
from fairshot_core.config import Config, TaskConfig
from fairshot_core.datasets import read_task_file
from fairshot_core.errors import FairshotError
from fairshot_core.label_sets import SEPARATOR, LabelSpace, split_set
from fairshot_core.names import Names
from fairshot_core.records import Groups
from fairshot_core.stats.feedback import Basis
from fairshot_proxy.metadata import KnownGroups

UNGROUPED = ""
"""In place of an attribute: all rows, whatever their groups."""
FAILED_CALLS = ("error", "refused")
"""The outcomes in which the set-up gave no answer to judge."""
TOKENS = ("prompt_tokens", "completion_tokens", "saved_prompt_tokens", "saved_completion_tokens")

_SCORES_KEPT = 20  # With a thousand labels, all would make a row a hundred times as large.
_ANSWER_KEPT = 2000


class LedgerError(FairshotError):
    """The ledger cannot be read or written just now."""


class LaterReleaseError(LedgerError):
    """The ledger's schema is one that this release does not know."""


class InUseError(LedgerError):
    """Deleted rows are still in the ledger's files, for a reader that began before they went."""


class ErasedError(FairshotError):
    """Feedback names a reply that has been erased."""

    def __init__(self, ids: set[str]) -> None:
        super().__init__("Feedback names a reply that has been erased.")
        self.ids = ids


@dataclass(slots=True, kw_only=True)
class _PredictionFields:
    """What a prediction has both when it is written and when it is read."""

    id: str
    time: float
    task: str
    setup: str
    strategy: str
    backend: str
    """The one that answered, or the task's own if none did."""
    outcome: str
    """`ok`, `unparsed`, `filtered`, or one of `FAILED_CALLS`. The pool may have given a label."""
    label: str | None
    """Like every label here, a cell: "" is the set with no label, and None is no decision."""
    status: str | None = None
    """As the caller was told. None for a failed call."""
    source: str | None = None
    """None for a failed call, and for a row from before schema 0004."""
    scores: Scores | None = None
    """Those of the likeliest labels, if the decision had any."""
    confidence: float | None = None
    asked: bool = True
    """False if the pool model answered without the backend."""
    backend_label: str | None = None
    """The backend's own, before any rule. None too in a row from before schema 0005."""
    checked_label: str | None = None
    """The full set-up's, if the pool model answered and a spot check followed."""
    groups: Groups
    shots: list[str]
    cache: str
    prompt_tokens: int
    completion_tokens: int
    saved_prompt_tokens: int
    """What a hit would have cost."""
    saved_completion_tokens: int
    text_hash: str
    text: str | None
    answer: str | None = None
    """The start of what the backend said. Like `text`, it is kept only under `store_text`."""
    shot_marks: Sequence[str] = ()
    """A keyed hash of each shot, by which it is found when ids have moved. Kept as `text` is."""
    reference: str | None
    """The caller's own name for what was classified."""


@dataclass(slots=True, kw_only=True)
class Prediction(_PredictionFields):
    """One live request and its decision, as the ledger stores them."""

    cache_key: str | None
    model: str = ""
    """That of `backend`. It is stored once for each set-up."""

    @classmethod
    def of(
        cls,
        request: ClassifyRequest,
        decision: Decision,
        text_hash: str,
        *,
        store_text: bool,
        model: str = "",
        shot_marks: Sequence[str] = (),
    ) -> Self:
        saved, scores = decision.saved, decision.scores
        answer = decision.choices[0].text if store_text and decision.choices else ""
        if len(answer) > _ANSWER_KEPT:
            answer = answer[:_ANSWER_KEPT] + "…"
        if scores and len(scores) > _SCORES_KEPT:
            scores = {
                name: scores[name] for name in nlargest(_SCORES_KEPT, scores, scores.__getitem__)
            }
        return cls(
            id=request.id,
            time=time.time(),
            task=request.task,
            setup=decision.setup,
            strategy=decision.strategy,
            backend=decision.backend,
            outcome=decision.outcome,
            label=decision.prediction,
            status=None if decision.failed else decision.status,
            source=None if decision.failed else decision.source,
            scores=scores,
            confidence=decision.confidence,
            asked=decision.asked,
            backend_label=decision.backend_label,
            groups=request.groups,
            shots=list(decision.shots),
            cache=decision.cache,
            cache_key=decision.cache_key,
            prompt_tokens=decision.usage.prompt,
            completion_tokens=decision.usage.completion,
            saved_prompt_tokens=saved.prompt,
            saved_completion_tokens=saved.completion,
            text_hash=text_hash,
            text=request.text if store_text else None,
            answer=answer or None,
            shot_marks=shot_marks,
            reference=request.reference,
            model=model,
        )


@dataclass(slots=True, kw_only=True)
class LedgerRow(_PredictionFields):
    """A prediction with its feedback, whose groups take the place of the request's."""

    gold: str | None
    sampled_by: tuple[str, ...]
    """The attributes whose draws picked it. Empty until its label is back from the review."""
    taught: bool = False
    """Whether `gold` is from the teaching queue, so that no figure may count it."""

    @property
    def sampled(self) -> bool:
        return bool(self.sampled_by)


@dataclass(slots=True, kw_only=True)
class Feedback:
    """A gold label for a reply."""

    subject: str
    """A reply's id, or what `subject_of` makes of a reference."""
    time: float
    task: str
    label: str
    groups: Groups | None = None
    """None leaves the groups as they are."""
    sampled: bool = False
    """Whether the label was given because the reply was drawn for review."""


@dataclass(slots=True, kw_only=True)
class Savings:
    """The tokens that one backend's answers cost, and the calls that it was spared."""

    backend: str
    requests: int
    hits: int
    pool_answers: int
    spot_checks: int
    paid_calls: int
    """Those for which tokens were counted, spot checks included."""
    prompt_tokens: int
    completion_tokens: int
    saved_prompt_tokens: int
    """What the hits would have cost."""
    saved_completion_tokens: int

    @property
    def calls_saved_by_pool(self) -> int:
        return self.pool_answers - self.spot_checks

    @property
    def saved(self) -> Usage:
        """By hits and by pool answers, each of which counts as the mean of the paid calls."""
        share = self.calls_saved_by_pool / self.paid_calls if self.paid_calls else 0
        return Usage(
            self.saved_prompt_tokens + round(share * self.prompt_tokens),
            self.saved_completion_tokens + round(share * self.completion_tokens),
        )


@dataclass(slots=True, kw_only=True)
class Routing:
    """How some requests were decided, and how their spot checks went."""

    decided: int = 0
    offered: int = 0
    """Those of a set-up that let the pool model answer at all."""
    unsure: int = 0
    pool_answers: int = 0
    spot_checks: int = 0
    disagreements: int = 0

    def __add__(self, other: "Routing") -> "Routing":
        return Routing(**{name: n + getattr(other, name) for name, n in asdict(self).items()})


def subject_of(task: str, reference: str) -> str:
    """What feedback by reference is stored under. No id or task's name has a colon."""
    return f"{task}:{reference}"


def reference_in(subject: str) -> str | None:
    """The reference in a subject, or None if the subject is a reply's id."""
    return subject.partition(":")[2] or None


def in_sample_for(attribute: str, sampled_by: Sequence[str]) -> bool:
    """Whether a reply that these attributes' draws picked is in a random sample for `attribute`.

    A draw of equal size from each gender is random within a gender, but not within a race.
    """
    if attribute == UNGROUPED:
        return bool(sampled_by)
    return attribute in sampled_by or UNGROUPED in sampled_by


@dataclass(frozen=True)
class TaskSpec:
    """What the ledger needs to know of a task. None of it takes a model."""

    name: str
    settings: TaskConfig
    labels: Names
    groups: KnownGroups

    @classmethod
    def read(cls, config: Config, name: str) -> Self:
        """Read the task's pool, for its labels and groups."""
        task = config.task(name)
        pool = read_task_file(task)
        return cls(name, task, Names(pool.labels), KnownGroups(task, pool))

    @property
    def samples_only(self) -> bool:
        return self.settings.count_feedback == "sampled"

    @property
    def basis(self) -> Basis | None:
        """The feedback that recall rests on. None if each group's coverage decides."""
        return {"sampled": Basis.SAMPLE, "representative": Basis.ALL}.get(
            self.settings.count_feedback
        )

    def since(self) -> float:
        """When the task's window starts."""
        return window_start(self.settings)

    @cached_property
    def label_space(self) -> LabelSpace:
        return LabelSpace(tuple(self.labels), self.settings.multi_label)

    def cell(self, stored: str | None) -> str | None:
        """A stored cell as the task reads it today, which may be as the other kind of task.

        A set loses the labels that the task no longer has, since nobody asks about them now. To a
        task with one label for each text, a set of none or several says nothing.
        """
        if stored is None:
            return None
        if known := self.labels.find(stored):
            return known
        parts = [self.labels.find(part) for part in split_set(stored)]
        if self.settings.multi_label:
            return self.label_space.join(filter(None, parts))
        return None if not stored or (SEPARATOR in stored and all(parts)) else stored


def window_of(task: TaskConfig) -> timedelta:
    """The time that the task's figures cover. It is no longer than `retention`."""
    return min(task.window, task.retention or task.window)


def window_start(task: TaskConfig) -> float:
    return time.time() - window_of(task).total_seconds()


def expires_before(task: TaskConfig) -> float | None:
    """The time before which the task's rows have expired. None if they are kept for good."""
    return time.time() - task.retention.total_seconds() if task.retention else None
