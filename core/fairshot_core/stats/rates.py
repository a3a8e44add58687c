"""Each label against the rest, by group: precision, false-positive rate and selection rate."""

from collections import Counter
from dataclasses import dataclass

from fairshot_core.stats.counts import Counts


@dataclass(frozen=True, slots=True, kw_only=True)
class Rates:
    """One label in one group. A rate is None when no row could enter it."""

    label: str
    group: str
    rows: int
    """The group's rows, whatever their gold label."""
    support: int
    """Those whose gold label is `label`. It may be 0."""
    selected: int
    """Those that were predicted `label`."""
    hits: int

    @property
    def recall(self) -> float | None:
        return _share(self.hits, self.support)

    @property
    def precision(self) -> float | None:
        return _share(self.hits, self.selected)

    @property
    def f1(self) -> float | None:
        return _share(2 * self.hits, self.support + self.selected)

    @property
    def false_positive_rate(self) -> float | None:
        return _share(self.selected - self.hits, self.rows - self.support)

    @property
    def selection_rate(self) -> float:
        return self.selected / self.rows


@dataclass(frozen=True, slots=True)
class Confusion:
    """How many rows with the gold `label` got `prediction`. None is no label, or a failed call."""

    label: str
    prediction: str | None
    rows: int


def rates(counts: Counts) -> tuple[Rates, ...]:
    """For every gold label and every group, by label and then group."""
    rows = Counter[str]()
    selected = Counter[tuple[str | None, str]]()
    for group, _, predicted, n in counts.tallies:
        if group is not None:
            rows[group] += n
            selected[predicted, group] += n
    cells = {(cell.label, cell.group): cell for cell in counts.cells()}
    groups = sorted(rows, key=lambda group: (group.casefold(), group))

    def of(label: str, group: str) -> Rates:
        cell = cells.get((label, group))
        return Rates(
            label=label,
            group=group,
            rows=rows[group],
            support=cell.support if cell else 0,
            selected=selected[label, group],
            hits=cell.hits if cell else 0,
        )

    return tuple(of(label, group) for label in counts.labels for group in groups)


def confusions(counts: Counts) -> tuple[Confusion, ...]:
    """The non-empty cells of the confusion matrix, right answers included, largest first."""
    rows = Counter[tuple[str, str | None]]()
    for _, gold, predicted, n in counts.tallies:
        rows[gold, predicted] += n
    return tuple(Confusion(*pair, n) for pair, n in rows.most_common())


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
