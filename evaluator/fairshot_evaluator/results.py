"""What `eval` and `score` give back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairshot_core.records import Dataset
from fairshot_core.stats import Figures, figures_as_json
from fairshot_evaluator.client import Answer, TaskInfo
from fairshot_evaluator.failures import Failure

JSON_SCHEMA = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed:
    """The rows of one run, and what came back for each."""

    task: TaskInfo
    strategy: str
    dataset: Dataset
    results: tuple[Answer | Failure, ...]

    @property
    def answers(self) -> list[Answer]:
        return [result for result in self.results if isinstance(result, Answer)]

    @property
    def failures(self) -> list[Failure]:
        return [result for result in self.results if isinstance(result, Failure)]

    @property
    def setup(self) -> str:
        return self.answers[0].setup

    @property
    def from_cache(self) -> int:
        return sum(answer.cache == "hit" for answer in self.answers)

    @property
    def from_backend(self) -> int:
        return len(self.answers) - self.from_cache

    @property
    def fell_back(self) -> list[Answer]:
        """The answers for which another strategy ran, for want of a known group, say."""
        return [answer for answer in self.answers if answer.strategy != self.strategy]


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    name: str
    figures: Figures
    replayed: Replayed | None = None
    """None for a run that was scored from a file."""

    def as_json(self) -> dict[str, Any]:
        """The figures alone, so that the same answers always give the same bytes."""
        return {"name": self.name, **figures_as_json(self.figures)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    runs: tuple[Run, ...]
    folder: Path | None = None
    """Where the predictions were saved."""

    @property
    def errors(self) -> int:
        """How many calls failed. With any, the evaluation is incomplete."""
        return sum(run.figures.errors for run in self.runs)

    def as_json(self) -> dict[str, Any]:
        return {"schema": JSON_SCHEMA, "runs": [run.as_json() for run in self.runs]}
