"""Whether a series of readings is flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Growth:
    """The medians of a run's second quarter and of its last. The first is for caches to fill."""

    early: float
    late: float

    @classmethod
    def of(cls, readings: Sequence[float]) -> "Growth":
        quarter = len(readings) // 4
        return cls(median(readings[quarter : 2 * quarter]), median(readings[-quarter:]))

    def is_within(self, *, share: float = 0, amount: float = 0) -> bool:
        return self.late <= self.early * (1 + share) + amount
