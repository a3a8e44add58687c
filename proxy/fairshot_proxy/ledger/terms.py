"""What the ledger needs to know of a task. None of it takes a model."""

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from fairshot_core.config import Config, TaskConfig
from fairshot_core.datasets import read_task_file
from fairshot_core.names import Names
from fairshot_proxy.groups import KnownGroups
from fairshot_proxy.ledger.records import Record

if TYPE_CHECKING:
    from fairshot_proxy.setups import Setup


@dataclass(frozen=True, slots=True)
class Terms:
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

    def since(self) -> float:
        return window_start(self.task)

    def label(self, stored: str) -> str:
        """Labels and `groups` may have been edited since a row was written."""
        return self.labels.find(stored) or stored

    def respelled(self, record: Record) -> Record:
        return replace(
            record,
            label=record.label and self.label(record.label),
            gold=record.gold and self.label(record.gold),
            groups=self.groups.of(record.groups),
        )


def window_start(task: TaskConfig) -> float:
    """What has expired is outside the window, even before it is deleted."""
    return time.time() - min(task.window, task.retention or task.window).total_seconds()


def expires_before(task: TaskConfig) -> float | None:
    return time.time() - task.retention.total_seconds() if task.retention else None
