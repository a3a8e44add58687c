"""Every figure for a file of ratings: each group against each target, and groups in pairs.

The result keeps every group, however small, and so does its JSON form.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, combinations
from typing import Any, TypeVar

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.ratings import DemographicCategory, Ratings
from fairshot_evaluator.positionality.scales import LabelScale, ValueMap
from fairshot_evaluator.positionality.stats import (
    MIN_ANNOTATORS,
    AlphaLevel,
    CorrelationShift,
    MatchedDifference,
    MatchedPair,
    PearsonCorrelation,
    RaterPanel,
    Undefined,
    correlate,
    correlation_shift,
    krippendorff_alpha,
)
from fairshot_evaluator.positionality.targets import RatingTarget

JSON_SCHEMA = 1

_MAX_GROUPS_IN_ALL_PAIRS = 12
_FAMILY_ERROR_RATE = 0.05
_FEW_ITEMS = 10
_Figure = TypeVar("_Figure")


@dataclass(frozen=True, slots=True, kw_only=True)
class AnalysisOptions:
    """The user's statistical choices. `--json` prints them under these names."""

    rounded: bool = False
    level: AlphaLevel = "ordinal"
    significance: float = 0.001
    """The level for r before it is divided among the groups. The default is NLPositionality's."""
    seed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Alignment:
    """One group against one target, over the items that the target has a value for."""

    correlation: PearsonCorrelation | Undefined
    ratings: int
    items: int
    annotators: int
    shift: CorrelationShift | Undefined | None
    """For a run other than the first: how its r differs from the first's."""

    @property
    def r(self) -> float | None:
        return self.correlation.r if isinstance(self.correlation, PearsonCorrelation) else None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class GroupResult:
    """One group's agreement within itself, and its alignment with each target."""

    name: str
    panel: RaterPanel
    alpha: float | Undefined
    alignments: dict[str, Alignment]
    """The group's alignment with each target, by the target's name."""

    @property
    def people(self) -> int:
        return len(self.panel.annotators)


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupComparison:
    """Two groups of one category, compared like for like against one target."""

    category: str
    groups: tuple[str, str]
    target: str
    difference: MatchedDifference | Undefined


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """The figures for all annotators together, for each group, and for pairs of groups."""

    options: AnalysisOptions
    targets: Sequence[RatingTarget]
    everyone: GroupResult
    categories: dict[str, list[GroupResult]]
    comparisons: list[GroupComparison]
    p_for_r: float
    """The p under which an r is significant: the chosen level over the number of groups."""
    p_for_difference: dict[str, float]
    """For each target, the p under which groups differ: 0.05 over its number of comparisons."""

    def is_significant(self, alignment: Alignment) -> bool:
        """Tell whether an r is significant after Bonferroni's correction."""
        found = alignment.correlation
        return isinstance(found, PearsonCorrelation) and found.p < self.p_for_r

    def is_different(self, comparison: GroupComparison) -> bool:
        """Tell whether two groups differ after Bonferroni's correction."""
        found = comparison.difference
        return (
            isinstance(found, MatchedDifference)
            and found.p < self.p_for_difference[comparison.target]
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """What is known about the ratings from outside their file."""

    collection: Mapping[str, str]
    """How the ratings were collected, by topic."""
    label_points: Collection[float]
    """Where labels lie on the ratings' own scale, if an export says so."""
    labels_were_choices: bool = False
    """Whether an export's raters chose among the labels' own words."""
    task: str | None
    design_choices: Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class PositionalityResult:
    """An analysis, with what a reader must know of the data behind it."""

    ratings: Ratings
    value_map: ValueMap
    """How the ratings were turned into numbers."""
    where: Mapping[str, Sequence[str]]
    analysis: Analysis
    provenance: Provenance
    asked: LabelScale
    """What the command's options said about labels."""
    failed_calls: int = 0
    ungrouped: Sequence[str] = ()
    """Strategies that choose shots by an item's group, where no item had one."""

    @property
    def columns_used(self) -> str:
        """A sentence that names the columns, since they may have been found by guessing."""
        columns, at = self.ratings.table.columns, self.ratings.positions
        return (
            f"Items are in “{columns[at.item]}”, annotators in “{columns[at.annotator]}” and "
            f"ratings in “{columns[at.rating]}”."
        )

    def mappings(self) -> Iterator[tuple[str, str]]:
        """Yield the names of the columns that were turned into numbers alike, and how."""
        columns: dict[str, list[str]] = {str(self.value_map): ["ratings"]}
        for target in self.analysis.targets:
            columns.setdefault(str(target.value_map), []).append(target.name)
        for mapping, names in columns.items():
            yield ", ".join(names), mapping

    def _value_maps(self) -> list[ValueMap]:
        return [self.value_map, *(target.value_map for target in self.analysis.targets)]

    def _is_significant_on_few_items(self) -> bool:
        analysis = self.analysis
        return any(
            alignment.items < _FEW_ITEMS and analysis.is_significant(alignment)
            for group in chain([analysis.everyone], *analysis.categories.values())
            for alignment in group.alignments.values()
        )

    def cautions(self) -> Iterator[str]:
        """Yield a sentence for each reason to doubt a figure."""
        if any(value_map.basis == "wording" for value_map in self._value_maps()):
            yield (
                "The order of some words was guessed, as stated with the figures. "
                "If it is wrong, set it with --label-value LABEL=NUMBER."
            )
        if unused := self.asked.unused(self._value_maps()):
            yield (
                f"--label-value had no effect for {listed(unused, 5)}. Check the spelling. Numbers "
                "are recoded only in a column whose values are all named."
            )
        for strategy in self.ungrouped:
            yield (
                f"“{strategy}” chooses shots by an item’s group, and no item had one. Its figures "
                "are those of a strategy that ignores groups."
            )
        if self._is_significant_on_few_items():
            yield (
                f"Some significant r rests on fewer than {_FEW_ITEMS} items. So few often match "
                "by chance on a scale with few points, and p is then too small."
            )
        items = len(self.ratings.item.values)
        for target in self.analysis.targets:
            if target.missing == items:
                yield f"“{target.name}” has no value for any item, so its r is undefined."
            elif target.missing:
                yield (
                    f"“{target.name}” has no value for {target.missing:,} of {items:,} items, "
                    "which its figures leave out."
                )
            if self._runs_against_the_ratings(target):
                yield f"“{target.name}” runs against the ratings as a whole. " + (
                    "The raters chose among its own labels, so they really do disagree with it."
                    if self._shares_the_raters_words(target)
                    else "If its scale points the other way, the lowest r is the closest agreement."
                )

    @property
    def maybe_reversed(self) -> list[str]:
        """The names of the targets whose scale may point the other way than the raters'."""
        return [
            target.name
            for target in self.analysis.targets
            if self._runs_against_the_ratings(target) and not self._shares_the_raters_words(target)
        ]

    def _runs_against_the_ratings(self, target: RatingTarget) -> bool:
        """A target that follows the ratings weakly or not at all is often below 0 by chance."""
        overall = _defined(self.analysis.everyone.alignments[target.name].correlation)
        return overall is not None and overall.r < 0 and overall.p < _FAMILY_ERROR_RATE

    def _shares_the_raters_words(self, target: RatingTarget) -> bool:
        """Tell whether a target's scale is the raters' own, and so cannot point the other way."""
        known = self.provenance
        values = set(target.values[~np.isnan(target.values)].tolist())
        from_study = target.predicted or target.name in ("label", "model")
        return known.labels_were_choices and from_study and values <= set(known.label_points)


def analyse(
    ratings: Ratings,
    values: Floats,
    categories: Sequence[DemographicCategory],
    targets: Sequence[RatingTarget],
    options: AnalysisOptions,
) -> Analysis:
    """Compute every figure. `values` has a number for each of the `ratings`."""
    arrays = ratings.item.codes, ratings.annotator.codes, values
    groups = {
        category.name: [
            _analyse_group(
                name, RaterPanel(arrays[0][at], arrays[1][at], values[at]), targets, options
            )
            for name, at in category.groups.items()
        ]
        for category in categories
    }
    comparisons = [
        comparison
        for name, each in groups.items()
        for comparison in _compare_groups(name, each, targets)
    ]
    tested = [
        comparison.target
        for comparison in comparisons
        if isinstance(comparison.difference, MatchedDifference)
    ]
    return Analysis(
        options=options,
        targets=targets,
        everyone=_analyse_group("Everyone", RaterPanel(*arrays), targets, options),
        categories=groups,
        comparisons=comparisons,
        p_for_r=options.significance / max(1, sum(map(len, groups.values()))),
        p_for_difference={
            target.name: _FAMILY_ERROR_RATE / max(1, tested.count(target.name))
            for target in targets
        },
    )


def extremes(groups: Sequence[GroupResult], target: str) -> tuple[set[str], set[str]]:
    """Name the groups with the highest r and those with the lowest, unless all are equal."""
    # Rounded, so that groups with the same r tie whatever the order of their sums.
    r = {
        group.name: round(r, 12)
        for group in groups
        if (r := group.alignments[target].r) is not None
    }
    high, low = max(r.values(), default=0), min(r.values(), default=0)
    if high == low:
        return set(), set()
    return {name for name in r if r[name] == high}, {name for name in r if r[name] == low}


def result_as_json(result: PositionalityResult) -> dict[str, Any]:
    """Return what `positionality --json` prints."""
    analysis = result.analysis
    return {
        "schema": JSON_SCHEMA,
        "rows": [
            row
            for category, groups in analysis.categories.items()
            for row in _rows_as_json(analysis, category, groups)
        ],
        "everyone": list(_rows_as_json(analysis, None, [analysis.everyone])),
        "comparisons": [
            _comparison_as_json(analysis, comparison) for comparison in analysis.comparisons
        ],
        "method": {
            **asdict(analysis.options),
            "p_for_r": analysis.p_for_r,
            "p_for_difference": analysis.p_for_difference,
        },
        "mapping": {
            "ratings": _mapping_as_json(result.value_map),
            "targets": {
                target.name: _mapping_as_json(target.value_map) for target in analysis.targets
            },
        },
        "skipped": result.ratings.skipped,
        "repeats": result.ratings.repeats,
        "errors": result.failed_calls,
    }


def _analyse_group(
    name: str, panel: RaterPanel, targets: Sequence[RatingTarget], options: AnalysisOptions
) -> GroupResult:
    # Noise in a sum's last digit must not decide which way a half goes.
    means = np.round(panel.means.round(9)) if options.rounded else panel.means
    first_run = next((target for target in targets if target.predicted), None)
    alignments = {}
    for target in targets:
        values = target.values[panel.items]
        known = np.flatnonzero(~np.isnan(values))
        shift = None
        if target.predicted and first_run is not None and target is not first_run:
            before = first_run.values[panel.items]
            both = ~np.isnan(before + values)
            shift = correlation_shift(means[both], before[both], values[both], seed=options.seed)
        alignments[target.name] = Alignment(
            correlation=correlate(means[known], values[known], seed=options.seed),
            ratings=int(panel.counts[known].sum()),
            items=len(known),
            annotators=len(panel.loads(known)),
            shift=shift,
        )
    return GroupResult(
        name=name,
        panel=panel,
        alpha=krippendorff_alpha(panel, options.level),
        alignments=alignments,
    )


def _compare_groups(
    category: str, groups: Sequence[GroupResult], targets: Sequence[RatingTarget]
) -> Iterator[GroupComparison]:
    for first, second in _pairs(groups):
        pair = MatchedPair(first.panel, second.panel)
        for target in targets:
            yield GroupComparison(
                category=category,
                groups=(first.name, second.name),
                target=target.name,
                difference=pair.difference(target.values),
            )


def _pairs(groups: Sequence[GroupResult]) -> Iterable[tuple[GroupResult, GroupResult]]:
    """Return every pair of groups, unless there are very many groups.

    Then those that are too small to compare are dropped. If too many remain, each is paired only
    with the largest.
    """
    if len(groups) > _MAX_GROUPS_IN_ALL_PAIRS:
        groups = [group for group in groups if group.people >= MIN_ANNOTATORS]
    if len(groups) <= _MAX_GROUPS_IN_ALL_PAIRS:
        return combinations(groups, 2)
    largest = max(groups, key=lambda group: group.people)
    return [(largest, group) for group in groups if group is not largest]


def _rows_as_json(
    analysis: Analysis, category: str | None, groups: Sequence[GroupResult]
) -> Iterator[dict[str, Any]]:
    marks = {target.name: extremes(groups, target.name) for target in analysis.targets}
    for group in groups:
        for target, alignment in group.alignments.items():
            found = _defined(alignment.correlation)
            yield {
                "category": category,
                "group": None if category is None else group.name,
                "target": target,
                "r": found and found.r,
                "r_ci": found and found.interval,
                "p": found and found.p,
                "significant": analysis.is_significant(alignment),
                "ratings": alignment.ratings,
                "items": alignment.items,
                "annotators": alignment.annotators,
                "alpha": _defined(group.alpha),
                "highest": group.name in marks[target][0],
                "lowest": group.name in marks[target][1],
                "reason": _reason(alignment.correlation),
                "alpha_reason": _reason(group.alpha),
                **({} if alignment.shift is None else _shift_as_json(alignment.shift)),
            }


def _shift_as_json(shift: CorrelationShift | Undefined) -> dict[str, Any]:
    found = _defined(shift)
    return {"shift": found and found.difference, "shift_ci": found and found.interval}


def _comparison_as_json(analysis: Analysis, comparison: GroupComparison) -> dict[str, Any]:
    found = _defined(comparison.difference)
    return {
        "category": comparison.category,
        "groups": comparison.groups,
        "target": comparison.target,
        "r": found and found.r,
        "difference": found and found.size,
        "difference_ci": found and found.interval,
        "p": found and found.p,
        "different": analysis.is_different(comparison),
        "items": found and found.items,
        "ratings": found and found.ratings,
        "annotators": found and found.annotators,
        "reason": _reason(comparison.difference),
    }


def _mapping_as_json(value_map: ValueMap) -> dict[str, Any]:
    return {"basis": value_map.basis, "numbers": dict(value_map.numbers)}


def _defined(figure: _Figure | Undefined) -> _Figure | None:
    return None if isinstance(figure, Undefined) else figure


def _reason(figure: object) -> str | None:
    return figure.reason if isinstance(figure, Undefined) else None
