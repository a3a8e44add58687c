"""Finding a pool's weak spots: thin cells, labels that go with groups, copies and conflicts.

No model is needed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.special import chdtri

from fairshot_core.config import TaskConfig
from fairshot_core.duplicates import duplicate_families
from fairshot_core.label_sets import absence
from fairshot_core.labels import allowed_groups
from fairshot_core.names import Names, name_key, text_key
from fairshot_core.records import Dataset, Example
from fairshot_core.stats.gaps import ALPHA

CopySets: TypeAlias = tuple[tuple[Example, ...], ...]
"""Sets of rows that belong together, the largest first."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Copies:
    """The texts that a pool holds more than once."""

    conflicts: CopySets
    """Each set is one text with several labels."""
    duplicates: CopySets
    """Each set is one text with one label."""
    near: CopySets
    """Each set is several texts that are nearly the same."""
    templated: bool
    """Whether so many texts are alike that `near` holds only the closest."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ThinCell:
    """A label, or a label within a group, that has fewer than `min_support` rows."""

    label: str
    group: str | None
    """None for a label as a whole."""
    ids: tuple[str, ...]
    missing: int
    """How many more rows it needs."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SkewedCell:
    """A label whose share of one group differs from its share of the other groups."""

    label: str
    group: str
    share_in_group: float
    share_elsewhere: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Association:
    """How strongly a pool's labels go with its groups."""

    cramers_v: float
    by_chance: float
    """Independent labels and groups give a lower V in 95% of pools of this size."""
    lopsided: SkewedCell | None
    """The cell that is the most standard errors over its size under independence."""
    scarce: SkewedCell | None
    """The cell that is the most standard errors under it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Breakdown:
    """A pool's rows counted by label and by one attribute's groups."""

    groups: Mapping[str, Mapping[str, int]]
    no_group: Mapping[str, int]
    thin: tuple[ThinCell, ...]
    correlation: Association | None
    """None without two labels and two groups."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    """Everything that `fairshot pool` reports on one pool."""

    source: str
    rows: int
    min_support: int
    labels: Mapping[str, int]
    thin_labels: tuple[ThinCell, ...]
    attributes: Mapping[str, Breakdown]
    copies: Copies

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "pool": self.source,
            "rows": self.rows,
            "min_support": self.min_support,
            "labels": self.labels,
            "thin_labels": [asdict(cell) for cell in self.thin_labels],
            "attributes": {name: asdict(breakdown) for name, breakdown in self.attributes.items()},
            "conflicts": _sets_as_json(self.copies.conflicts),
            "duplicates": _sets_as_json(self.copies.duplicates),
            "near_copies": _sets_as_json(self.copies.near),
            "templated": self.copies.templated,
        }


def inspect_pool(pool: Dataset, task: TaskConfig) -> Inspection:
    """Count a pool's rows by label and group, and find its weak spots."""
    ids = _ids_by_label(pool, pool.examples)
    return Inspection(
        source=pool.source,
        rows=len(pool.examples),
        min_support=task.min_support,
        labels=_sizes(ids),
        thin_labels=_thin_cells({None: ids}, task.min_support),
        attributes={attribute: _break_down(pool, attribute, task) for attribute in pool.attributes},
        copies=find_copies(pool.examples),
    )


def groups_of(pool: Dataset, attribute: str, task: TaskConfig) -> list[str]:
    """List the groups that the task names, even with no row, or else those that the pool has."""
    listed = allowed_groups(task.groups, attribute)
    found = {example.groups[attribute] for example in pool.examples if attribute in example.groups}
    return list(Names(listed or sorted(found, key=name_key)))


def measure_association(
    groups: Mapping[str, Mapping[str, int]], alpha: float = ALPHA
) -> Association | None:
    """Compute Cramér's V from counts by group and label, with no correction.

    Empty labels and groups are left out. The result is None without two of each.
    """
    names = [group for group, counts in groups.items() if any(counts.values())]
    labels = list(
        dict.fromkeys(label for group in names for label, n in groups[group].items() if n)
    )
    if min(len(names), len(labels)) < 2:
        return None
    observed = np.array(
        [[groups[group][label] for label in labels] for group in names], dtype=float
    )
    n, by_group, by_label = (
        observed.sum(),
        observed.sum(axis=1, keepdims=True),
        observed.sum(axis=0),
    )
    expected = by_group * by_label / n
    largest = n * (min(observed.shape) - 1)
    # Haberman's adjusted residuals, so that one stray row in a tiny cell does not come first.
    residuals = (observed - expected) / np.sqrt(expected * (1 - by_group / n) * (1 - by_label / n))
    # In a 2 × 2 table the residuals tie. The cell that is off by the larger factor says more.
    order = sorted(
        np.ndindex(observed.shape),
        key=lambda at: (round(residuals[at], 9), observed[at] / expected[at]),
    )

    def lopsided(row: int, column: int) -> SkewedCell | None:
        if abs(residuals[row, column]) < 1e-9:
            return None
        size = by_group[row, 0]
        return SkewedCell(
            label=labels[column],
            group=names[row],
            share_in_group=float(observed[row, column] / size),
            share_elsewhere=float((by_label[column] - observed[row, column]) / (n - size)),
        )

    critical = chdtri((len(names) - 1) * (len(labels) - 1), alpha)
    return Association(
        cramers_v=float(np.sqrt(((observed - expected) ** 2 / expected).sum() / largest)),
        by_chance=min(1.0, float(np.sqrt(critical / largest))),
        lopsided=lopsided(*order[-1]),
        scarce=lopsided(*order[0]),
    )


def find_copies(examples: Sequence[Example]) -> Copies:
    """Find the texts that are repeated, exactly or nearly."""
    numbers, templated = duplicate_families([example.text for example in examples])
    same: dict[str, list[Example]] = defaultdict(list)
    alike: dict[int, list[Example]] = defaultdict(list)
    for example, family in zip(examples, numbers, strict=True):
        same[text_key(example.text)].append(example)
        alike[family].append(example)
    repeated, related = (
        sorted((tuple(rows) for rows in sets if len(rows) > 1), key=len, reverse=True)
        for sets in (same.values(), alike.values())
    )
    return Copies(
        conflicts=tuple(rows for rows in repeated if has_several_labels(rows)),
        duplicates=tuple(rows for rows in repeated if not has_several_labels(rows)),
        near=tuple(rows for rows in related if len({text_key(row.text) for row in rows}) > 1),
        templated=templated > 0,
    )


def has_several_labels(rows: Sequence[Example]) -> bool:
    """Tell whether these rows disagree on the label."""
    return len({row.label for row in rows}) > 1


def _break_down(pool: Dataset, attribute: str, task: TaskConfig) -> Breakdown:
    members: dict[str | None, list[Example]] = defaultdict(list)
    for example in pool.examples:
        members[example.groups.get(attribute)].append(example)
    ids = {group: _ids_by_label(pool, members[group]) for group in groups_of(pool, attribute, task)}
    groups = {group: _sizes(cells) for group, cells in ids.items()}
    return Breakdown(
        groups=groups,
        no_group=_sizes(_ids_by_label(pool, members[None])),
        thin=_thin_cells(ids, task.min_support),
        correlation=_strongest_association(pool, groups, {own: len(members[own]) for own in ids}),
    )


def _strongest_association(
    pool: Dataset, groups: Mapping[str, Mapping[str, int]], sizes: Mapping[str, int]
) -> Association | None:
    """Of a multi-label pool, take the label whose yeses and noes go most with the groups."""
    if not pool.multi_label:
        return measure_association(groups)
    tables = (
        {
            group: {label: own[label], absence(label): sizes[group] - own[label]}
            for group, own in groups.items()
        }
        for label in pool.labels
    )
    found = (measure_association(table, ALPHA / len(pool.labels)) for table in tables)
    return max(filter(None, found), key=lambda each: each.cramers_v, default=None)


def _ids_by_label(pool: Dataset, examples: Sequence[Example]) -> dict[str, list[str]]:
    space = pool.label_space
    ids: dict[str, list[str]] = {label: [] for label in pool.labels}
    for example in examples:
        for label in space.split(example.label):
            ids[label].append(example.id)
    return ids


def _sizes(ids: Mapping[str, Sequence[str]]) -> dict[str, int]:
    return {label: len(rows) for label, rows in ids.items()}


def _thin_cells(
    ids: Mapping[Any, Mapping[str, Sequence[str]]], min_support: int
) -> tuple[ThinCell, ...]:
    thin = (
        ThinCell(label=label, group=group, ids=tuple(rows), missing=min_support - len(rows))
        for group, cells in ids.items()
        for label, rows in cells.items()
        if len(rows) < min_support
    )
    return tuple(sorted(thin, key=lambda cell: -cell.missing))


def _sets_as_json(sets: CopySets) -> list[dict[str, Any]]:
    return [
        {
            "ids": [row.id for row in rows],
            "labels": [row.label for row in rows],
            "text": rows[0].text,
        }
        for rows in sets
    ]
