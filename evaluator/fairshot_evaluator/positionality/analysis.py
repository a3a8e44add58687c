"""Every figure for a file of ratings: each group against each target, and groups in pairs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.reading.ratings import Category, Ratings
from fairshot_evaluator.positionality.stats.agreement import Level, alpha
from fairshot_evaluator.positionality.stats.correlation import (
    Change,
    Correlation,
    change,
    correlate,
)
from fairshot_evaluator.positionality.stats.matched import FEWEST_ANNOTATORS, Difference, Pair
from fairshot_evaluator.positionality.stats.panel import Panel, Undefined
from fairshot_evaluator.positionality.targets import Target

MOST_GROUPS_IN_ALL_PAIRS = 12
_FALSE_DIFFERENCES = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class Method:
    rounded: bool = False
    level: Level = "ordinal"
    significance: float = 0.001
    """The study's, before it is divided among the groups."""
    seed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Alignment:
    """A group against a target. The counts are over the items that the target has a value for."""

    correlation: Correlation | Undefined
    ratings: int
    items: int
    annotators: int
    shift: Change | Undefined | None
    """For a run other than the first: how its r differs from the first's."""

    @property
    def r(self) -> float | None:
        return self.correlation.r if isinstance(self.correlation, Correlation) else None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Group:
    name: str
    panel: Panel
    alpha: float | Undefined
    alignments: dict[str, Alignment]
    """By target."""

    @property
    def people(self) -> int:
        return len(self.panel.annotators)


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    category: str
    groups: tuple[str, str]
    target: str
    difference: Difference | Undefined


@dataclass(frozen=True, kw_only=True)
class Analysis:
    method: Method
    targets: Sequence[Target]
    everyone: Group
    categories: dict[str, list[Group]]
    comparisons: list[Comparison]
    p_for_r: float
    """Below it, an r is significant: Bonferroni's correction, over the groups."""
    p_for_difference: dict[str, float]
    """For each target: 0.05, over its comparisons."""

    def is_significant(self, alignment: Alignment) -> bool:
        found = alignment.correlation
        return isinstance(found, Correlation) and found.p < self.p_for_r

    def is_different(self, comparison: Comparison) -> bool:
        found = comparison.difference
        return isinstance(found, Difference) and found.p < self.p_for_difference[comparison.target]


def analyse(
    ratings: Ratings,
    values: Floats,
    categories: Sequence[Category],
    targets: Sequence[Target],
    method: Method,
) -> Analysis:
    """`values` has a number for each of the `ratings`."""
    arrays = ratings.item.codes, ratings.annotator.codes, values
    groups = {
        category.name: [
            _group(name, Panel(arrays[0][at], arrays[1][at], values[at]), targets, method)
            for name, at in category.groups.items()
        ]
        for category in categories
    }
    comparisons = [it for name, each in groups.items() for it in _compared(name, each, targets)]
    tested = [it.target for it in comparisons if isinstance(it.difference, Difference)]
    return Analysis(
        method=method,
        targets=targets,
        everyone=_group("Everyone", Panel(*arrays), targets, method),
        categories=groups,
        comparisons=comparisons,
        p_for_r=method.significance / max(1, sum(map(len, groups.values()))),
        p_for_difference={
            it.name: _FALSE_DIFFERENCES / max(1, tested.count(it.name)) for it in targets
        },
    )


def extremes(groups: Sequence[Group], target: str) -> tuple[set[str], set[str]]:
    """The groups with the highest r, and with the lowest. None where no two differ."""
    # Rounded, so that groups with the same r tie whatever the order of their sums.
    r = {it.name: round(r, 12) for it in groups if (r := it.alignments[target].r) is not None}
    high, low = max(r.values(), default=0), min(r.values(), default=0)
    if high == low:
        return set(), set()
    return {name for name in r if r[name] == high}, {name for name in r if r[name] == low}


def _group(name: str, panel: Panel, targets: Sequence[Target], method: Method) -> Group:
    # Noise in a sum's last digit must not decide which way a half goes.
    means = np.round(panel.means.round(9)) if method.rounded else panel.means
    first_run = next((it for it in targets if it.predicted), None)
    alignments = {}
    for target in targets:
        values = target.values[panel.items]
        known = np.flatnonzero(~np.isnan(values))
        shift = None
        if target.predicted and first_run is not None and target is not first_run:
            before = first_run.values[panel.items]
            both = ~np.isnan(before + values)
            shift = change(means[both], before[both], values[both], seed=method.seed)
        alignments[target.name] = Alignment(
            correlation=correlate(means[known], values[known], seed=method.seed),
            ratings=int(panel.counts[known].sum()),
            items=len(known),
            annotators=len(panel.loads(known)),
            shift=shift,
        )
    return Group(name=name, panel=panel, alpha=alpha(panel, method.level), alignments=alignments)


def _compared(
    category: str, groups: Sequence[Group], targets: Sequence[Target]
) -> Iterator[Comparison]:
    for first, second in _pairs(groups):
        pair = Pair(first.panel, second.panel)
        for target in targets:
            yield Comparison(
                category=category,
                groups=(first.name, second.name),
                target=target.name,
                difference=pair.difference(target.values),
            )


def _pairs(groups: Sequence[Group]) -> Iterable[tuple[Group, Group]]:
    """All pairs. Of very many groups, those that can be compared, or each with the largest."""
    if len(groups) > MOST_GROUPS_IN_ALL_PAIRS:
        groups = [it for it in groups if it.people >= FEWEST_ANNOTATORS]
    if len(groups) <= MOST_GROUPS_IN_ALL_PAIRS:
        return combinations(groups, 2)
    largest = max(groups, key=lambda it: it.people)
    return [(largest, it) for it in groups if it is not largest]
