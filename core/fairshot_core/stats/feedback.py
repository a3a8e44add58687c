"""Which of a group's feedback stands for its traffic.

Feedback that people volunteer favours mistakes, and more so in a group that complains more.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

# The rows that people chose to leave out can move a recall by about their share.
NEARLY_ALL = 0.9


class Basis(StrEnum):
    """What a group's recall rests on."""

    ALL = "all"
    """All of its feedback, which covers nearly all of its predictions."""
    SAMPLE = "sample"
    """Its random sample alone."""
    VOLUNTEERED = "volunteered"
    """Feedback that may not be typical, and so proves nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Coverage:
    """How many of a group's predictions have feedback. Repeats count, and failed calls do not."""

    predictions: int = 0
    with_feedback: int = 0
    sampled: int = 0
    regrouped: int = 0
    """The predictions whose request gave no group, and that feedback put in this one."""
    sampled_regrouped: int = 0
    skipped: int = 0
    """Texts that were drawn, and that a reviewer put aside. Those tend to be the hard ones."""


def bases(groups: Mapping[str | None, Coverage]) -> dict[str, Basis]:
    """Decide the basis of each of an attribute's groups. None holds the predictions with no group.

    A group that comes only with feedback always looks fully covered. So regrouped rows count only
    where nearly all of the requests that gave no group were followed up.
    """
    unknown = groups.get(None, Coverage())
    moved = sum(group.regrouped for group in groups.values())
    moved_in_sample = sum(group.sampled_regrouped for group in groups.values())
    followed_up = _nearly_all(moved + unknown.with_feedback, moved + unknown.predictions)
    sample_has_groups = _nearly_all(
        moved_in_sample, moved_in_sample + unknown.sampled + unknown.skipped
    )

    def basis(group: Coverage) -> Basis:
        covered = group.with_feedback - (0 if followed_up else group.regrouped)
        if _nearly_all(covered, group.predictions):
            return Basis.ALL
        drawn = group.sampled - (0 if sample_has_groups else group.sampled_regrouped)
        whole = drawn and _nearly_all(drawn, group.sampled + group.skipped)
        return Basis.SAMPLE if whole else Basis.VOLUNTEERED

    return {name: basis(group) for name, group in groups.items() if name is not None}


def _nearly_all(part: int, whole: int) -> bool:
    return whole <= 0 or part / whole >= NEARLY_ALL
