"""Works out an audit's figures: recall, selection rates and coverage, in all and by set-up.

Recall is counted as the proxy's gauges count it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import combinations

import numpy as np

from fairshot_core.columns import max_groups
from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.history import Version
from fairshot_core.label_sets import SEPARATOR, LabelSpace, absence
from fairshot_core.names import Names, name_key
from fairshot_core.stats import Figures, GroupFigures, Outcomes, Scoring, measure
from fairshot_core.stats.confidence import Decisions, measure_decisions
from fairshot_core.stats.counts import CROSS, Column, crossings, latest_rows, tally
from fairshot_core.stats.feedback import NEARLY_ALL, Basis, Coverage, bases
from fairshot_core.stats.selection import Selection, SelectionRate, measure_selection
from fairshot_evaluator.audit.traffic import (
    AuditPeriod,
    AuditTraffic,
    FeedbackCoverage,
    Origins,
    PredictionKind,
)
from fairshot_evaluator.runs.predictions import MAX_COMBINATIONS
from fairshot_evaluator.runs.results import Run

FOUR_FIFTHS = 0.8

_MOST_ATTRIBUTES = 8  # Which make 28 pairs.


@dataclass(frozen=True, kw_only=True)
class AuditScope:
    """What an audit is asked to cover, and how it counts."""

    task: str
    period: AuditPeriod
    kept_since: datetime | None = None
    """The time before which predictions have expired, if the task has a retention."""
    scoring: Scoring
    labels: tuple[str, ...]
    """The task's own labels. The ledger may have others, from before they were edited."""
    multi_label: bool = False
    pool_attributes: tuple[str, ...] = ()
    """The pool's attributes, which come first in the report."""
    attributes: tuple[str, ...] = ()
    """The attributes to report on, or none for all that the predictions have."""
    derived: tuple[str, ...] = ()
    """The attributes that are worked out from the texts."""
    setups: tuple[str, ...] = ()
    """The hashes of the set-ups to cover, or their beginnings, or none for all."""
    favourable: tuple[str, ...] = ()
    """The labels that count as being selected. Default: each label in turn."""
    sampled_only: bool = False
    all_feedback: bool = False
    """Whether volunteered feedback counts in a group's recall although the group has a sample."""
    representative: bool = False
    """Whether the task vouches for its feedback, however little that covers."""
    exclude_small: bool = False
    setup_names: Mapping[str, str] = field(default_factory=dict)
    """What to call each set-up, by its hash."""
    versions: Sequence[Version] = ()
    """The task's history."""

    @cached_property
    def label_space(self) -> LabelSpace:
        return LabelSpace(self.labels, self.multi_label)

    @property
    def crossings(self) -> dict[str, list[str]]:
        return crossings(self.attributes, self.derived)

    @property
    def selectable(self) -> tuple[str, ...]:
        """What selection rates are given for by default: each label, and having none."""
        return (*self.labels, *[self.label_space.none] * self.multi_label)

    def setup_name(self, setup: str) -> str:
        return self.setup_names.get(setup, setup)


@dataclass(frozen=True, slots=True)
class Impact:
    """One impact ratio, and where it stands."""

    attribute: str
    label: str
    selected: SelectionRate
    ratio: float
    bounds: tuple[float, float]

    @property
    def doubtful(self) -> bool:
        """Whether its category may be mistyped, and shows no clear shortfall."""
        return self.selected.category.stray and self.bounds[1] >= FOUR_FIFTHS


def lowest_impact(impacts: Iterable[Impact]) -> Impact:
    """Return the lowest impact ratio, passing over doubtful ones if there are others."""
    return min(impacts, key=lambda impact: (impact.doubtful, impact.ratio))


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditPart:
    """The figures for all the audited predictions, or for one set-up's."""

    run: Run
    """Recall and the rest, on the predictions that have feedback. It may have no rows."""
    selection: dict[str, Selection]
    """The selection rates for each attribute and intersection."""
    coverage: FeedbackCoverage
    bases: dict[str, dict[str, Basis]]
    """By attribute and group, what its recall rests on."""
    origins: Origins
    origins_by_group: dict[str, dict[str, Origins]]
    """By attribute and group, if any label is the pool model's or unsure."""
    with_confidence: int
    distinct_texts: int
    errors: int
    unparsed: int
    filtered: int
    skipped: int
    """Texts of a random sample that a reviewer put aside."""
    setups: tuple[str, ...]
    strategies: tuple[str, ...]
    backends: tuple[str, ...]
    first: datetime | None
    last: datetime | None

    @property
    def predictions(self) -> int:
        return self.coverage.total.predictions

    def impacts(self) -> Iterator[Impact]:
        """Yield every impact ratio that has a value, over all attributes and labels."""
        for attribute, selection in self.selection.items():
            for label, categories in selection.labels.items():
                for rate in categories:
                    if rate.impact_ratio is not None and rate.impact_ratio_bounds is not None:
                        ratio, bounds = rate.impact_ratio, rate.impact_ratio_bounds
                        yield Impact(attribute, label, rate, ratio, bounds)


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit:
    """What an audit found."""

    scope: AuditScope
    """What was covered, with its labels and attributes as the ledger spells them."""
    whole: AuditPart
    by_setup: tuple[AuditPart, ...]
    """Each set-up in the order of its first prediction, if there are several."""

    @property
    def parts(self) -> tuple[AuditPart, ...]:
        return (self.whole, *self.by_setup)


def audit(traffic: AuditTraffic, scope: AuditScope) -> Audit:
    """Measure a period's live predictions, in all and for each set-up.

    Args:
        traffic: The predictions, with the feedback on them.
        scope: Which of them to cover, and how to count.

    Raises:
        ConfigError: `scope` names a label, attribute or set-up that the predictions lack.
        InputError: An attribute has too many values to be groups.
    """
    if scope.setups:
        wanted = {_find_setup(start, traffic, scope) for start in scope.setups}
        traffic = traffic.where(lambda kind: kind.setup in wanted)
    for attribute in scope.derived:  # Their strays are mostly misread texts.
        traffic = traffic.without_strays(attribute, scope.scoring.min_support)
    kinds: Sequence[PredictionKind] = traffic.kinds.values
    cells = (kind.predicted for kind in kinds if kind.predicted)
    given = (label for cell in cells for label in scope.label_space.split(cell))
    scope = replace(scope, labels=tuple(Names([*scope.labels, *given])))
    known = Names([*scope.selectable, *map(absence, scope.labels if scope.multi_label else ())])
    favourable = (_known_spelling("label", label, known) for label in scope.favourable)
    scope = replace(
        scope,
        favourable=tuple(dict.fromkeys(favourable)),
        attributes=_choose_attributes(kinds, scope),
    )
    scope = replace(scope, derived=tuple(n for n in scope.attributes if n in scope.derived))
    _check_groups(traffic, scope)
    setups = _distinct(kind.setup for kind in kinds)

    def of_setup(setup: str) -> AuditPart:
        return _measure_part(setup, traffic.where(lambda kind: kind.setup == setup), scope)

    return Audit(
        scope=scope,
        whole=_measure_part(scope.task, traffic, scope),
        by_setup=tuple(map(of_setup, setups)) if len(setups) > 1 else (),
    )


def _group_bases(
    traffic: AuditTraffic, attributes: Sequence[str], scope: AuditScope
) -> dict[str, Basis]:
    """Decide what each group's recall rests on, by how much of its traffic has feedback."""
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
            skipped=rows * kind.skipped_for(attributes),
        )
    found = bases({group: Coverage(**count) for group, count in counts.items()})
    if scope.sampled_only or scope.representative:
        return dict.fromkeys(found, Basis.SAMPLE if scope.sampled_only else Basis.ALL)
    if scope.all_feedback:
        for group, basis in found.items():
            if basis is Basis.SAMPLE and counts[group]["sampled"] < counts[group]["with_feedback"]:
                found[group] = Basis.VOLUNTEERED
    return found


def _live_figures(
    traffic: AuditTraffic, scope: AuditScope, bases_by_group: Mapping[str, Mapping[str, Basis]]
) -> Figures:
    """Measure the rows with feedback. Unlike in a file, a text counts once for each group."""
    attributes, everything = scope.attributes, not scope.sampled_only
    judged = traffic.where(lambda kind: kind.gold is not None and (everything or kind.sampled))
    distinct = _latest_of_each_text(
        judged, judged.column(lambda kind: (kind.groups, kind.unlisted))
    )
    overall = replace(
        measure(_outcomes(distinct, scope, {}), scope.scoring),
        unsure=sum(n for kind, n in distinct.sizes() if kind.unsure),
        decisions=_live_decisions(traffic, scope),
    )
    if not attributes:
        ((name, groups),) = overall.attributes.items()
        repeats = len(judged) - len(distinct)
        return replace(overall, attributes={name: replace(groups, repeats=repeats)})
    by_name = {
        name: _measure_groups(judged, crossed, scope, bases_by_group[name])
        for name, crossed in scope.crossings.items()
    }
    return replace(overall, attributes=by_name, derived=scope.derived)


def _live_decisions(traffic: AuditTraffic, scope: AuditScope) -> Decisions | None:
    """Judge the confidence by feedback that stands for the traffic.

    Volunteered feedback favours mistakes, and would make any confidence look too high.
    """
    rated = traffic.at(~np.isnan(traffic.confidences))
    judged = rated.where(lambda kind: kind.gold is not None)
    covered = scope.representative or len(judged) >= NEARLY_ALL * len(rated)
    by_sample = scope.sampled_only or not covered
    if by_sample:
        judged = judged.where(lambda kind: kind.sampled)
    judged = _latest_of_each_text(judged, judged.column(lambda kind: (kind.groups, kind.unlisted)))

    def groups(attribute: str) -> list[str | None]:
        coverage = FeedbackCoverage.of(rated.sizes(), [attribute], scope.label_space).by_group[
            attribute
        ]

        def group(kind: PredictionKind) -> str | None:
            own = kind.group([attribute])
            typical = scope.representative or (coverage[own].share or 0) >= NEARLY_ALL
            return own if (typical and not by_sample) or kind.in_sample_for([attribute]) else None

        return judged.column(group).at()

    outcomes = _outcomes(
        judged, scope, {attribute: groups(attribute) for attribute in scope.attributes}
    )
    outcomes = replace(
        outcomes,
        derived=scope.derived,
        confidence=judged.confidences.tolist(),
        unsure=judged.column(lambda kind: kind.unsure).at(),
        asked=judged.column(lambda kind: kind.asked).at(),
    )
    scoring = scope.scoring
    return measure_decisions(outcomes, None, min_support=scoring.min_support, seed=scoring.seed)


def _measure_groups(
    judged: AuditTraffic,
    attributes: Sequence[str],
    scope: AuditScope,
    bases_by_group: Mapping[str, Basis],
) -> GroupFigures:
    def counts(kind: PredictionKind) -> bool:
        group = kind.group(attributes)
        by_sample = scope.sampled_only if group is None else bases_by_group[group] is Basis.SAMPLE
        return not by_sample or kind.in_sample_for(attributes)

    judged = judged.where(counts)
    volunteered = {group for group, basis in bases_by_group.items() if basis is Basis.VOLUNTEERED}
    distinct = _latest_of_each_text(judged, judged.groups(attributes))
    outcomes = _outcomes(distinct, scope, {"": distinct.groups(attributes).at()}, volunteered)
    figures = measure(outcomes, scope.scoring).first_attribute
    return replace(figures, repeats=len(judged) - len(distinct))


def _latest_of_each_text(judged: AuditTraffic, groups: Column) -> AuditTraffic:
    rows = latest_rows(judged.texts, groups)
    assert rows is not None, "every prediction has a text's hash"
    return judged.at(np.sort(rows))


def _outcomes(
    traffic: AuditTraffic,
    scope: AuditScope,
    groups: dict[str, list[str | None]],
    volunteered: Collection[str] = (),
) -> Outcomes:
    return Outcomes(
        gold=traffic.column(lambda kind: kind.gold).at(),
        predicted=traffic.column(lambda kind: kind.predicted).at(),
        failed=traffic.column(lambda kind: kind.failed).at(),
        filtered=traffic.column(lambda kind: kind.filtered).at(),
        multi_label=scope.multi_label,
        groups=groups,
        live=True,
        volunteered=volunteered,
    )


def _measure_part(name: str, traffic: AuditTraffic, scope: AuditScope) -> AuditPart:
    sizes = traffic.sizes()
    ends = traffic.times[[0, -1]].tolist() if len(traffic) else []
    first, last = [datetime.fromtimestamp(time, UTC) for time in ends] or (None, None)
    bases = {
        name: _group_bases(traffic, crossed, scope) for name, crossed in scope.crossings.items()
    }
    origins = Origins.of(traffic)
    return AuditPart(
        run=Run(name=name, figures=_live_figures(traffic, scope, bases), settings={"live": True}),
        selection=_measure_selection(traffic, scope),
        coverage=FeedbackCoverage.of(sizes, scope.attributes, scope.label_space),
        bases=bases,
        origins=origins,
        origins_by_group={
            attribute: {
                group: Origins.of(traffic.at(rows))
                for group, rows in traffic.groups([attribute]).members().items()
            }
            for attribute in (scope.attributes if origins.any else ())
        },
        with_confidence=int(np.count_nonzero(~np.isnan(traffic.confidences))),
        distinct_texts=len(np.unique(traffic.texts.codes)),
        errors=sum(n for kind, n in sizes if kind.failed),
        unparsed=sum(
            n for kind, n in sizes if kind.predicted is None and not (kind.failed or kind.filtered)
        ),
        filtered=sum(n for kind, n in sizes if kind.filtered),
        skipped=sum(n for kind, n in sizes if kind.skipped_by),
        setups=_distinct(kind.setup for kind, _ in sizes),
        strategies=_commonest_first((kind.strategy, n) for kind, n in sizes),
        backends=_commonest_first((kind.backend, n) for kind, n in sizes),
        first=first,
        last=last,
    )


def _measure_selection(traffic: AuditTraffic, scope: AuditScope) -> dict[str, Selection]:
    """Measure selection for each attribute, each pair of them, and all together."""
    favourable, space = " or ".join(scope.favourable), scope.label_space

    def selected_for(kind: PredictionKind) -> str | None:
        if kind.predicted is None:
            return None
        if not favourable:
            return SEPARATOR.join(kind.given(space))
        answers = {*kind.given(space), *space.answers(kind.predicted)}
        return "" if answers.isdisjoint(scope.favourable) else favourable

    given = [name for name in scope.attributes if name not in scope.derived]
    predicted = traffic.column(selected_for)
    unanswered = traffic.column(lambda kind: kind.failed or kind.filtered)
    rows = np.flatnonzero(np.array(unanswered.values, dtype=bool)[unanswered.codes])
    return {
        CROSS.join(crossed): measure_selection(
            traffic.groups(crossed),
            predicted,
            traffic.texts,
            labels=[favourable] if favourable else scope.selectable,
            min_support=scope.scoring.min_support,
            exclude_small=scope.exclude_small,
            unanswered=rows,
            multi_label=scope.multi_label,
        )
        for size in sorted({1, 2, len(given)} - {0})
        for crossed in combinations(given if size > 1 else scope.attributes, size)
    }


def _choose_attributes(kinds: Sequence[PredictionKind], scope: AuditScope) -> tuple[str, ...]:
    seen = {attribute for kind in kinds for attribute, _ in kind.groups}
    in_order = [
        *map(name_key, scope.pool_attributes),
        *sorted(seen - set(scope.derived)),
        *scope.derived,
    ]
    known = Names(attribute for attribute in in_order if attribute in seen)
    chosen = _distinct(
        _known_spelling("attribute", name, known) for name in scope.attributes or known
    )
    if len(set(chosen) - set(scope.derived)) > _MOST_ATTRIBUTES:
        raise ConfigError(
            f"An audit takes up to {_MOST_ATTRIBUTES} attributes, and there are {len(chosen):,}: "
            f"{', '.join(chosen[:20])}. Choose some with --attribute NAME."
        )
    return chosen


def _check_groups(traffic: AuditTraffic, scope: AuditScope) -> None:
    """Refuse an attribute that holds ids or the like, and more combinations than can be read."""
    for name, crossed in scope.crossings.items():
        column = traffic.groups(crossed)
        sizes = {group: rows for group, rows in tally([column]) if group}
        most = MAX_COMBINATIONS
        if len(crossed) == 1:
            most = max_groups(len(sizes), sum(sizes.values()))
        if len(sizes) > most:
            raise InputError(
                f"The attribute {name[:200]!r} has {len(sizes):,} different values in "
                f"{sum(sizes.values()):,} predictions, which is too many to be groups. Choose "
                "others with --attribute NAME, or list the real groups in the task's `groups`."
            )


def _find_setup(start: str, traffic: AuditTraffic, scope: AuditScope) -> str:
    setups = _distinct(kind.setup for kind in traffic.kinds.values)
    fitting = [setup for setup in setups if setup.startswith(start.strip().lower())]
    if len(fitting) != 1:
        problem = (
            "Several set-ups begin with" if fitting else "No set-up in this period begins with"
        )
        names = scope.setup_names
        named = (f"{key} [{names[key]}]" if key in names else key for key in fitting or setups)
        choices = ", ".join(named) or "(none: widen the period with --since)"
        raise ConfigError(f"{problem} {start[:100]!r}. Choose from: {choices}.")
    return fitting[0]


def _known_spelling(kind: str, name: str, known: Names) -> str:
    if (spelling := known.find(name)) is None:
        raise ConfigError(unknown(kind, name, known))
    return spelling


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _commonest_first(sizes: Iterable[tuple[str, int]]) -> tuple[str, ...]:
    totals = Counter[str]()
    for name, n in sizes:
        totals[name] += n
    return tuple(name for name, _ in totals.most_common())
