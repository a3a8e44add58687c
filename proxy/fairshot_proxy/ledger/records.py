"""What goes into the ledger, and what comes out. Times are seconds since 1970, UTC."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from fairshot_core.config import Config, TaskConfig
from fairshot_core.datasets import read_task_file
from fairshot_core.errors import FairshotError
from fairshot_core.names import Names
from fairshot_core.records import Groups
from fairshot_core.stats.feedback import Basis
from fairshot_proxy.metadata import KnownGroups

if TYPE_CHECKING:
    from fairshot_proxy.engine.setup import Setup


UNGROUPED = ""
"""In place of an attribute: all rows, whatever their groups."""
FAILED_CALLS = ("error", "refused")
"""The outcomes in which the set-up gave no answer to judge."""
TOKENS = ("prompt_tokens", "completion_tokens", "saved_prompt_tokens", "saved_completion_tokens")


@dataclass(slots=True, kw_only=True)
class _PredictionFields:
    id: str
    time: float
    task: str
    setup: str
    strategy: str
    backend: str
    """The one that answered, or the task's own if none did."""
    outcome: str
    label: str | None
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
    reference: str | None
    """The caller's own name for what was classified."""


@dataclass(slots=True, kw_only=True)
class Prediction(_PredictionFields):
    cache_key: str | None


@dataclass(slots=True, kw_only=True)
class LedgerRow(_PredictionFields):
    """A prediction with its feedback, whose groups take the place of the request's."""

    gold: str | None
    sampled_by: tuple[str, ...]
    """The attributes whose draws picked it. Empty until its label is back from the review."""

    @property
    def sampled(self) -> bool:
        return bool(self.sampled_by)


@dataclass(slots=True, kw_only=True)
class Feedback:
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
    """The tokens that one backend's answers cost, and those that the cache spared it."""

    backend: str
    requests: int
    hits: int
    prompt_tokens: int
    completion_tokens: int
    saved_prompt_tokens: int
    saved_completion_tokens: int


def subject_of(task: str, reference: str) -> str:
    """Neither an id nor a task's name holds a colon."""
    return f"{task}:{reference}"


def reference_in(subject: str) -> str | None:
    return subject.partition(":")[2] or None


def in_sample_for(attribute: str, sampled_by: Sequence[str]) -> bool:
    """A draw of equal size from each gender is random within a gender, but not within a race."""
    if attribute == UNGROUPED:
        return bool(sampled_by)
    return attribute in sampled_by or UNGROUPED in sampled_by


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


@dataclass(frozen=True, slots=True)
class LedgerTask:
    name: str
    task: TaskConfig
    labels: Names
    groups: KnownGroups

    @classmethod
    def of(cls, setup: "Setup") -> Self:
        return cls(setup.name, setup.task, setup.vocabulary.labels, setup.groups)

    @classmethod
    def read(cls, config: Config, name: str) -> Self:
        task = config.task(name)
        pool = read_task_file(task)
        return cls(name, task, Names(pool.labels), KnownGroups(task, pool))

    @property
    def samples_only(self) -> bool:
        return self.task.count_feedback == "sampled"

    @property
    def basis(self) -> Basis | None:
        """Every group's, if the task says. Otherwise each has its own, by its coverage."""
        return {"sampled": Basis.SAMPLE, "representative": Basis.ALL}.get(self.task.count_feedback)

    def since(self) -> float:
        return window_start(self.task)

    def label(self, stored: str) -> str:
        """Labels and `groups` may have been edited since a row was written."""
        return self.labels.find(stored) or stored


def window_of(task: TaskConfig) -> timedelta:
    """What has expired is outside the window, even before it is deleted."""
    return min(task.window, task.retention or task.window)


def window_start(task: TaskConfig) -> float:
    return time.time() - window_of(task).total_seconds()


def expires_before(task: TaskConfig) -> float | None:
    return time.time() - task.retention.total_seconds() if task.retention else None
