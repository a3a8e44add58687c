"""The evaluator's figures for live traffic, counted as the proxy's gauges count them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairshot_core.stats import Figures, GroupFigures, Outcomes, measure
from fairshot_core.stats.columns import CROSS, Column, latest_rows
from fairshot_evaluator.auditing.results import Scope
from fairshot_evaluator.auditing.traffic import Traffic


def live_figures(traffic: Traffic, scope: Scope) -> Figures:
    """Unlike a file's, every figure counts a text once for each group, by its latest row."""
    attributes, everything = scope.attributes, not scope.sampled_only
    judged = traffic.where(lambda kind: kind.gold is not None and (everything or kind.sampled))
    distinct = _distinct(judged, judged.column(lambda kind: (kind.groups, kind.unlisted)))
    overall = measure(_outcomes(distinct, {}), scope.scoring)
    if not attributes:
        ((name, groups),) = overall.attributes.items()
        repeats = len(judged) - len(distinct)
        return replace(overall, attributes={name: replace(groups, repeats=repeats)})
    crossings = [[each] for each in attributes] + [list(attributes)] * (len(attributes) > 1)
    by_name = {CROSS.join(each): _of_groups(judged, each, scope) for each in crossings}
    return replace(overall, attributes=by_name)


def _of_groups(judged: Traffic, attributes: Sequence[str], scope: Scope) -> GroupFigures:
    if scope.sampled_only:
        judged = judged.where(lambda kind: kind.in_sample_for(attributes))
    distinct = _distinct(judged, judged.groups(attributes))
    outcomes = _outcomes(distinct, {"": distinct.groups(attributes).at()})
    figures = measure(outcomes, scope.scoring).first_attribute
    return replace(figures, repeats=len(judged) - len(distinct))


def _distinct(judged: Traffic, groups: Column) -> Traffic:
    rows = latest_rows(judged.texts, groups)
    assert rows is not None, "every prediction has a text's hash"
    return judged.at(np.sort(rows))


def _outcomes(traffic: Traffic, groups: dict[str, list[str | None]]) -> Outcomes:
    return Outcomes(
        gold=traffic.column(lambda kind: kind.gold).at(),
        predicted=traffic.column(lambda kind: kind.predicted).at(),
        failed=traffic.column(lambda kind: kind.failed).at(),
        groups=groups,
    )
