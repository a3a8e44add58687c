"""Learning from live traffic, behind `fairshot learn`.

`traffic` picks what is of use from the ledger's rows, and `answers` gets and remembers what the
backend says of them. `setups` fits a set-up and has it decide rows that it never saw, `verdict`
compares two, and `agreement` certifies a cascade on the backend's answers. `steps` puts those in
order, and `report` says what came of it.

The options are here, where they are cheap to import.
"""

import math
from dataclasses import dataclass

DEFAULT_BUDGET = 900
SMALLEST_BUDGET = 90
FEWEST_ROWS = 24


def default_disagreement(labels: int) -> float:
    """Return the limit for a task with so many labels: 0.05 for two, and at most 0.2.

    Among two, any other label is the opposite verdict. Among dozens, most are near misses on which
    the backend is no surer than the pool.
    """
    return round(min(0.05 * math.log2(max(labels, 2)), 0.2), 2)


@dataclass(frozen=True, slots=True, kw_only=True)
class LearningOptions:
    """What the user asks of `learn`."""

    from_backend: bool = False
    """Whether to learn from the backend's own answers too, and certify a cascade on them."""
    budget: int = DEFAULT_BUDGET
    """The most requests. Remembered ones count, so that a second try takes the same course."""
    max_group_loss: float | None = None
    """The share of a group's requests on which the cascade may differ from the backend."""
    again: bool = False
    """Whether rows that a rollback took out may be learned once more."""

    @property
    def calls_per_part(self) -> int:
        """The budget has three parts: the old set-up, the new one, and the cascade."""
        return self.budget // 3
