"""Texts that a pool holds more than once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fairshot_core.duplicates import duplicate_families
from fairshot_core.names import text_key
from fairshot_core.records import Example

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
