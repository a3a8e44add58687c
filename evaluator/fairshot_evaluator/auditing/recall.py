"""The evaluator's figures for live traffic, counted as the proxy's gauges count them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fairshot_core.stats import Figures, GroupFigures, Outcomes, measure
from fairshot_core.stats.counts import CROSS, Column, latest_rows
from fairshot_core.stats.feedback import Basis, Coverage, bases
from fairshot_evaluator.auditing.results import Scope
from fairshot_evaluator.auditing.traffic import Kind, Traffic


def crossings(attributes: Sequence[str]) -> dict[str, Sequence[str]]:
    """Each attribute alone, and then all of them together, by name."""
    crossed = [[each] for each in attributes] + [list(attributes)] * (len(attributes) > 1)
    return {CROSS.join(each): each for each in crossed}


def bases_of(traffic: Traffic, attributes: Sequence[str], scope: Scope) -> dict[str, Basis]:
    """What each group's recall rests on, by how much of its traffic has feedback."""
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for kind, rows in traffic.sizes():
        judged, regrouped = kind.gold is not None, not set(attributes).isdisjoint(kind.regrouped)
        sampled = judged and kind.in_sample_for(attributes)
        counted = 0 if kind.failed else rows
        counts[kind.group(attributes)].update(
            predictions=counted,
            with_feedback=counted * judged,
            sampled=counted * sampled,
            regrouped=counted * regrouped,
            sampled_regrouped=counted * (sampled and regrouped),
        )
    found = bases({group: Coverage(**each) for group, each in counts.items()})
    if scope.sampled_only or scope.representative:
        return dict.fromkeys(found, Basis.SAMPLE if scope.sampled_only else Basis.ALL)
    if scope.all_feedback:
        for group, basis in found.items():
            if basis is Basis.SAMPLE and counts[group]["sampled"] < counts[group]["with_feedback"]:
                found[group] = Basis.VOLUNTEERED
    return found


def live_figures(
    traffic: Traffic, scope: Scope, resting_on: Mapping[str, Mapping[str, Basis]]
) -> Figures:
    """Unlike a file's, every figure counts a text once for each group, by its latest row."""
    attributes, everything = scope.attributes, not scope.sampled_only
    judged = traffic.where(lambda kind: kind.gold is not None and (everything or kind.sampled))
    distinct = _distinct(judged, judged.column(lambda kind: (kind.groups, kind.unlisted)))
    overall = measure(_outcomes(distinct, {}), scope.scoring)
    if not attributes:
        ((name, groups),) = overall.attributes.items()
        repeats = len(judged) - len(distinct)
        return replace(overall, attributes={name: replace(groups, repeats=repeats)})
    by_name = {
        name: _of_groups(judged, crossed, scope, resting_on[name])
        for name, crossed in crossings(attributes).items()
    }
    return replace(overall, attributes=by_name)


def _of_groups(
    judged: Traffic, attributes: Sequence[str], scope: Scope, resting_on: Mapping[str, Basis]
) -> GroupFigures:
    def counts(kind: Kind) -> bool:
        group = kind.group(attributes)
        by_sample = scope.sampled_only if group is None else resting_on[group] is Basis.SAMPLE
        return not by_sample or kind.in_sample_for(attributes)

    judged = judged.where(counts)
    volunteered = {group for group, basis in resting_on.items() if basis is Basis.VOLUNTEERED}
    distinct = _distinct(judged, judged.groups(attributes))
    outcomes = _outcomes(distinct, {"": distinct.groups(attributes).at()}, volunteered)
    figures = measure(outcomes, scope.scoring).first_attribute
    return replace(figures, repeats=len(judged) - len(distinct))


def _distinct(judged: Traffic, groups: Column) -> Traffic:
    rows = latest_rows(judged.texts, groups)
    assert rows is not None, "every prediction has a text's hash"
    return judged.at(np.sort(rows))


def _outcomes(
    traffic: Traffic, groups: dict[str, list[str | None]], volunteered: Collection[str] = ()
) -> Outcomes:
    return Outcomes(
        gold=traffic.column(lambda kind: kind.gold).at(),
        predicted=traffic.column(lambda kind: kind.predicted).at(),
        failed=traffic.column(lambda kind: kind.failed).at(),
        filtered=traffic.column(lambda kind: kind.filtered).at(),
        groups=groups,
        live=True,
        volunteered=volunteered,
    )
