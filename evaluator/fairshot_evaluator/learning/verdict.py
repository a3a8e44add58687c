"""Whether a new set-up may replace the old one, however often that is asked.

A figure that is merely no lower comes up by luck sooner or later. So the rows on which the two
differ must also show that the new one is not worse. That is tested by a bet, whose winnings are a
martingale: by Ville's inequality they are unlikely ever to get large, at any number of looks
(Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting", 2024).
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import eq
from statistics import fmean
from typing import Literal, Self

import numpy as np
from scipy.special import bdtr, logsumexp

from fairshot_core.history import GroupChange
from fairshot_core.label_sets import LabelSpace
from fairshot_core.records import Example
from fairshot_core.stats import Counts, macro_f1
from fairshot_core.stats.counts import is_stray
from fairshot_core.stats.gaps import largest_gap
from fairshot_selectors.decision.promise import GroupName

MARGIN = 0.02
"""The loss of accuracy that the bet is against."""
ODDS = 10
"""What the bet must win. A set-up that is worse by the margin ever does so once in as many."""

_STAKES = np.linspace(0.1, 0.9, 9)
_FEWEST_WITH_NO_LOSS = 36
_SIGNIFICANCE = 0.05
_ROUNDING = 1e-9
_ONE_LABEL_EACH = LabelSpace(())

Objection = Literal[
    "f1_lower",
    "group_fell",
    "may_be_luck",
    "contradicts_pool",
    "below_chance",
    "volunteered",
    "cascade_lost",
]


@dataclass(frozen=True, slots=True)
class Comparison:
    """How two set-ups labelled the same rows, which neither was trained on."""

    rows: Sequence[Example]
    before: Sequence[str | None]
    after: Sequence[str | None]
    space: LabelSpace = _ONE_LABEL_EACH
    """On a multi-label task, a row is right only if all of its labels are."""

    def among(self, ids: Collection[str]) -> Self:
        """Return the comparison on the rows with these ids."""
        return self._at([at for at, row in enumerate(self.rows) if row.id in ids])

    def __add__(self, other: "Comparison") -> Self:
        return type(self)(
            [*self.rows, *other.rows],
            [*self.before, *other.before],
            [*self.after, *other.after],
            self.space,
        )

    def __mul__(self, times: int) -> Self:
        return self._at(list(range(len(self.rows))) * times)

    @property
    def one_minus_gap(self) -> float | None:
        """After, for the first attribute."""
        first = next((attribute for row in self.rows for attribute in row.groups), "")
        return 1 - gap.size if (gap := largest_gap(self._counts(self.after, first))) else None

    @property
    def macro_f1(self) -> tuple[float, float]:
        """Before and after."""
        return macro_f1(self._counts(self.before)) or 0.0, macro_f1(self._counts(self.after)) or 0.0

    @property
    def changes(self) -> tuple[int, int]:
        """How many rows only the new set-up gets right, and how many only the old one."""
        outcomes = zip(self.rows, self.before, self.after, strict=True)
        seen = Counter(
            (after == row.label) - (before == row.label) for row, before, after in outcomes
        )
        return seen[1], seen[-1]

    @property
    def groups(self) -> list[GroupChange]:
        """Each group's mean recall over its labels, on a multi-label task both recalls of each."""
        return [
            GroupChange(
                attribute=attribute,
                group=group,
                rows=len(own.rows),
                before=fmean(own._recalls(own.before).values()),
                after=fmean(own._recalls(own.after).values()),
            )
            for (attribute, group), own in self.by_group()
        ]

    @property
    def fall(self) -> float:
        """How far mean recall falls: by misses or by false flags, lest one hide the other."""
        before, after = self._recalls(self.before), self._recalls(self.after)
        falls = defaultdict(list)
        for answer, recall in before.items():
            is_no = self.space.multi_label and answer not in self.space.labels
            falls[is_no].append(recall - after[answer])
        return max(map(fmean, falls.values()))

    def by_group(self) -> Iterator[tuple[GroupName, Self]]:
        places = defaultdict(list)
        for at, row in enumerate(self.rows):
            for name in row.groups.items():
                places[name].append(at)
        return ((name, self._at(own)) for name, own in sorted(places.items()))

    def _at(self, places: Sequence[int]) -> Self:
        rows, before, after = self.rows, self.before, self.after
        return replace(
            self,
            rows=[rows[at] for at in places],
            before=[before[at] for at in places],
            after=[after[at] for at in places],
        )

    def _counts(self, predicted: Sequence[str | None], attribute: str = "") -> Counts:
        pairs = zip(self.rows, predicted, strict=True)
        rows = ((row.groups.get(attribute), row.label, said) for row, said in pairs)
        return Counts.from_rows(rows, multi_label=self.space.multi_label)

    def _recalls(self, predicted: Sequence[str | None]) -> dict[str, float]:
        """Return the recall of each answer that is due. Both set-ups have the same ones."""
        support, hits = Counter[str](), Counter[str]()
        pairs = Counter(zip((row.label for row in self.rows), predicted, strict=True))
        for (gold, said), n in pairs.items():
            given = set(() if said is None else self.space.answers(said))
            for answer in self.space.answers(gold):
                support[answer] += n
                hits[answer] += n * (answer in given)
        return {answer: hits[answer] / rows for answer, rows in support.items()}


@dataclass(frozen=True, slots=True)
class Verdict:
    """What speaks against a new set-up, if anything does."""

    objection: Objection | None = None
    groups: Sequence[GroupName] = ()
    """The groups that the objection is about."""


def judge(
    comparison: Comparison,
    *,
    tolerance: float,
    min_support: int,
    fell_before: Collection[GroupName] = (),
    odds: float = ODDS,
) -> Verdict:
    """Adopt only if F1 is no lower, no group falls by more than `tolerance`, and that is no luck.

    A group that `fell_before`, in an earlier try, may not fall at all.
    """
    groups, largest = dict(comparison.by_group()), Counter[str]()
    for (attribute, _), own in groups.items():
        largest[attribute] = max(largest[attribute], len(own.rows))
    fallen = [
        name
        for name, own in groups.items()
        if not is_stray(len(own.rows), largest[name[0]], min_support)
        and own.fall > tolerance * (name not in fell_before) + _ROUNDING
    ]
    (before, after), (wins, losses) = comparison.macro_f1, comparison.changes
    if after < before - _ROUNDING:
        return Verdict("f1_lower", fallen)
    if fallen:
        return Verdict("group_fell", fallen)
    # A row that is lost stays lost at every later look, so "none yet" gains nothing by looking.
    rows = len(comparison.rows)
    if (losses or rows < _FEWEST_WITH_NO_LOSS) and winnings(wins, losses, rows) < odds:
        return Verdict("may_be_luck")
    return Verdict()


def winnings(wins: int, losses: int, rows: int) -> float:
    """Return what 1 grows to, when staked row by row against a fall in accuracy of `MARGIN`."""
    outcomes, times = np.array([1, -1, 0]) + MARGIN, [wins, losses, rows - wins - losses]
    logarithms = np.log1p(np.outer(_STAKES, outcomes)) @ times
    return float(np.exp(min(logsumexp(logarithms), 700))) / len(_STAKES)


def judge_on_pool(comparison: Comparison) -> Verdict:
    """Object if new rows make the pool model clearly worse at the rows that it had already.

    Labels that are wrong in a regular way agree with each other, so only earlier ones can show it.
    """
    parts: list[tuple[GroupName | None, Comparison]] = [(None, comparison), *comparison.by_group()]
    worse = [
        name
        for name, own in parts
        for wins, losses in [own.changes]
        if losses - wins > MARGIN * len(own.rows)
        and bdtr(wins, wins + losses, 0.5) < _SIGNIFICANCE / len(parts)
    ]
    return Verdict("contradicts_pool", list(filter(None, worse))) if worse else Verdict()


def judge_against_chance(comparison: Comparison) -> Verdict:
    """Object if the new set-up is right clearly less often than guessing: the labels are amiss."""
    parts: list[tuple[GroupName | None, Comparison]] = [(None, comparison), *comparison.by_group()]
    space, worse = comparison.space, []
    chance = 1 / 2 if space.multi_label else 1 / len(space.labels)
    for name, own in parts:
        right = [  # Rows × questions.
            list(map(eq, space.answers(row.label), space.answers(said)))
            for row, said in zip(own.rows, own.after, strict=True)
            if said is not None
        ]
        if right:
            hits = np.sum(right, axis=0)
            if bdtr(hits.min(), len(right), chance) < _SIGNIFICANCE**2 / len(parts) / len(hits):
                worse.append(name)
    return Verdict("below_chance", list(filter(None, worse))) if worse else Verdict()
