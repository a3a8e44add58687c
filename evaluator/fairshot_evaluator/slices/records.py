"""What a search for slices is given, and what it finds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, TypeAlias

from fairshot_core.tables import Table

Kind: TypeAlias = Literal["column", "derived", "cluster", "word", "pattern", "lookalike"]

FALSE_ALARMS = 0.05
"""The greatest chance that a search confirms any slice when errors fall at random."""
LEAST_TEXTS = 60

# The reasons for which a column is not searched.
OUTCOME = "possibly made from the label or the prediction"
FOLLOWS_ERRORS = "so close to the mistakes that it may be made from them"
IDS = "ids or free text"


@dataclass(frozen=True, slots=True)
class OtherColumns:
    """A file's columns beside the text, the labels, the id, the groups and the prediction."""

    table: Table
    positions: Sequence[int]
    rows: Sequence[int]
    """Where each of a run's rows is in the table."""
    trusted: Sequence[int] = ()
    """The positions of those that the user asked for, which are searched whatever they hold."""

    @classmethod
    def of(cls, table: Table, rows: Sequence[int], used: Iterable[str]) -> Self:
        """Take every column but those whose names are `used`."""
        taken = set(map(table.find, used))
        return cls(table, [at for at in range(len(table.columns)) if at not in taken], rows)


class Trait(NamedTuple):
    """What all of a slice's rows have: a column's value or range of values, or a word."""

    attribute: str
    value: str
    """Empty for the rows whose cell is empty."""
    is_range: bool = False


class Tested(NamedTuple):
    """A slice's rows in one half, with each text counted once."""

    rows: int
    errors: int
    expected: float
    """The errors that so many other rows with the same labels have."""
    p_value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice:
    """Rows that seem to be served worse than other rows with the same labels."""

    kind: Kind
    trait: Trait | None
    words: Sequence[str]
    """Its typical words, the most telling first."""
    label: str | None
    """The one label whose rows it was drawn from, if it is not of all rows."""
    absent: bool
    """On a multi-label task, whether it is of the rows without that label."""
    taken_for: str | None
    """The prediction, if all of that label's errors have the same one."""
    rows: Sequence[int]
    """Its places among the run's rows, in both halves and with every copy."""
    mistakes: Sequence[int]
    """Those of its `rows` that are wrong, each text once and the most typical first."""
    accuracy: float
    rest_accuracy: float
    """That of the other rows, weighted to the slice's mix of labels."""
    confirming: Tested
    p_value: float
    """From the confirming half, corrected for the number of slices that were tested there."""

    @property
    def confirmed(self) -> bool:
        return self.p_value <= FALSE_ALARMS


@dataclass(frozen=True, slots=True, kw_only=True)
class SliceSearch:
    """What a search found, and what it looked at."""

    slices: Sequence[Slice] = ()
    """The confirmed ones first, and then from the lowest accuracy up."""
    rows: int
    """How many rows were searched."""
    texts: int
    """How many of those are not copies or near copies of another."""
    errors: int
    failed: int
    """How many rows were left out because their call failed."""
    unsampled: int
    """How many were left out because there were too many."""
    templated: int = 0
    """How many texts are alike too, but in such numbers that they count as different ones."""
    embedded: bool = False
    columns: Sequence[str] = ()
    set_aside: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns that were not searched, by the reason."""

    @property
    def confirmed(self) -> list[Slice]:
        return [found for found in self.slices if found.confirmed]

    @property
    def too_small(self) -> bool:
        return self.texts < LEAST_TEXTS
