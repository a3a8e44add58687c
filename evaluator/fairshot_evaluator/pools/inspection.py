"""A pool's weak spots. No model is needed to find them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.special import chdtri

from fairshot_core.config import TaskConfig
from fairshot_core.duplicates import duplicate_families
from fairshot_core.labels import allowed_groups
from fairshot_core.names import Names, name_key, text_key
from fairshot_core.records import Dataset, Example
from fairshot_core.stats.gaps import ALPHA

Sets: TypeAlias = tuple[tuple[Example, ...], ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Copies:
    """Sets of rows, the largest first."""

    conflicts: Sets
    """One text with several labels."""
    duplicates: Sets
    """One text with one label."""
    near: Sets
    """Several texts that are nearly the same."""
    templated: bool
    """Whether so many texts are alike that `near` holds only the closest."""


def find_copies(examples: Sequence[Example]) -> Copies:
    numbers, templated = duplicate_families([it.text for it in examples])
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
        near=tuple(rows for rows in related if len({text_key(it.text) for it in rows}) > 1),
        templated=templated > 0,
    )


def has_several_labels(rows: Sequence[Example]) -> bool:
    return len({it.label for it in rows}) > 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ThinCell:
    label: str
    group: str | None
    """None for a label as a whole."""
    ids: tuple[str, ...]
    missing: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Lopsided:
    label: str
    group: str
    share_in_group: float
    share_elsewhere: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Correlation:
    cramers_v: float
    by_chance: float
    """Independent labels and groups give a lower V in 95% of pools of this size."""
    lopsided: Lopsided | None
    """The cell that is the most standard errors over its size under independence."""
    scarce: Lopsided | None
    """And the most under it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Breakdown:
    """The rows by label and one attribute's groups."""

    groups: Mapping[str, Mapping[str, int]]
    no_group: Mapping[str, int]
    thin: tuple[ThinCell, ...]
    correlation: Correlation | None
    """None without two labels and two groups."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    source: str
    min_support: int
    labels: Mapping[str, int]
    thin_labels: tuple[ThinCell, ...]
    attributes: Mapping[str, Breakdown]
    copies: Copies

    def as_json(self) -> dict[str, Any]:
        return {
            "pool": self.source,
            "rows": sum(self.labels.values()),
            "min_support": self.min_support,
            "labels": self.labels,
            "thin_labels": [asdict(it) for it in self.thin_labels],
            "attributes": {name: asdict(it) for name, it in self.attributes.items()},
            "conflicts": _sets_as_json(self.copies.conflicts),
            "duplicates": _sets_as_json(self.copies.duplicates),
            "near_copies": _sets_as_json(self.copies.near),
            "templated": self.copies.templated,
        }


def inspect_pool(pool: Dataset, task: TaskConfig) -> Inspection:
    ids = _ids_by_label(pool.labels, pool.examples)
    return Inspection(
        source=pool.source,
        min_support=task.min_support,
        labels=_sizes(ids),
        thin_labels=_thin({None: ids}, task.min_support),
        attributes={it: _breakdown(pool, it, task) for it in pool.attributes},
        copies=find_copies(pool.examples),
    )


def groups_of(pool: Dataset, attribute: str, task: TaskConfig) -> list[str]:
    """Those that the task lists, even with no row, or else those that the pool has."""
    listed = allowed_groups(task.groups, attribute)
    found = {it.groups[attribute] for it in pool.examples if attribute in it.groups}
    return list(Names(listed or sorted(found, key=name_key)))


def correlation(groups: Mapping[str, Mapping[str, int]]) -> Correlation | None:
    """Cramér's V, with no continuity or bias correction, over the non-empty labels and groups."""
    names = [group for group, counts in groups.items() if any(counts.values())]
    labels = list(dict.fromkeys(it for group in names for it, n in groups[group].items() if n))
    if min(len(names), len(labels)) < 2:
        return None
    seen = np.array([[groups[group][label] for label in labels] for group in names], dtype=float)
    n, by_group, by_label = seen.sum(), seen.sum(axis=1, keepdims=True), seen.sum(axis=0)
    expected = by_group * by_label / n
    largest = n * (min(seen.shape) - 1)
    # Haberman's adjusted residuals, so that one stray row in a tiny cell does not come first.
    residuals = (seen - expected) / np.sqrt(expected * (1 - by_group / n) * (1 - by_label / n))
    # In a 2 × 2 table the residuals tie. The cell that is off by the larger factor says more.
    order = sorted(
        np.ndindex(seen.shape), key=lambda at: (round(residuals[at], 9), seen[at] / expected[at])
    )

    def lopsided(row: int, column: int) -> Lopsided | None:
        if abs(residuals[row, column]) < 1e-9:
            return None
        size = by_group[row, 0]
        return Lopsided(
            label=labels[column],
            group=names[row],
            share_in_group=float(seen[row, column] / size),
            share_elsewhere=float((by_label[column] - seen[row, column]) / (n - size)),
        )

    critical = chdtri((len(names) - 1) * (len(labels) - 1), ALPHA)
    return Correlation(
        cramers_v=float(np.sqrt(((seen - expected) ** 2 / expected).sum() / largest)),
        by_chance=min(1.0, float(np.sqrt(critical / largest))),
        lopsided=lopsided(*order[-1]),
        scarce=lopsided(*order[0]),
    )


def _breakdown(pool: Dataset, attribute: str, task: TaskConfig) -> Breakdown:
    members: dict[str | None, list[Example]] = defaultdict(list)
    for example in pool.examples:
        members[example.groups.get(attribute)].append(example)
    ids = {it: _ids_by_label(pool.labels, members[it]) for it in groups_of(pool, attribute, task)}
    groups = {group: _sizes(cells) for group, cells in ids.items()}
    return Breakdown(
        groups=groups,
        no_group=_sizes(_ids_by_label(pool.labels, members[None])),
        thin=_thin(ids, task.min_support),
        correlation=correlation(groups),
    )


def _ids_by_label(labels: Sequence[str], examples: Sequence[Example]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {label: [] for label in labels}
    for example in examples:
        ids[example.label].append(example.id)
    return ids


def _sizes(ids: Mapping[str, Sequence[str]]) -> dict[str, int]:
    return {label: len(rows) for label, rows in ids.items()}


def _thin(ids: Mapping[Any, Mapping[str, Sequence[str]]], least: int) -> tuple[ThinCell, ...]:
    thin = (
        ThinCell(label=label, group=group, ids=tuple(rows), missing=least - len(rows))
        for group, cells in ids.items()
        for label, rows in cells.items()
        if len(rows) < least
    )
    return tuple(sorted(thin, key=lambda cell: -cell.missing))


def _sets_as_json(sets: Sets) -> list[dict[str, Any]]:
    return [
        {"ids": [it.id for it in rows], "labels": [it.label for it in rows], "text": rows[0].text}
        for rows in sets
    ]
