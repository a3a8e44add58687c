"""A task's live figures, arranged as the page shows them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from fairshot_core.config import TaskConfig
from fairshot_core.headline import AttributeEvidence, Evidence, Headline, headline
from fairshot_core.stats import Assessment, Cell, Counts, Gap, Scoring, Verdict
from fairshot_core.stats.bootstrap import Interval, holding
from fairshot_core.stats.confidence import Share
from fairshot_core.stats.feedback import Basis
from fairshot_core.stats.gaps import gap_when_answered, largest_gap_among
from fairshot_core.stats.metrics import beats_chance, chance_macro_f1, macro_f1_interval
from fairshot_core.stats.verdict import assess
from fairshot_proxy.dashboard.scan import EVERYONE, LedgerScan, ServedSetup, TrendPeriod
from fairshot_proxy.ledger.records import UNGROUPED, Routing
from fairshot_proxy.monitoring.figures import AttributeFigures, LiveFigures, recall_interval
from fairshot_proxy.monitoring.traffic import OTHER
from fairshot_selectors.decision.cascade import Cascade, Paused

_MAX_LABELS, _MAX_GROUPS, _MAX_SETUPS = 12, 12, 4
_SMALLEST_SHOWN = 0.0005  # Gaps are shown to a tenth of a point.
_SEED = Scoring().seed  # As in `fairshot audit`, so that the two give one verdict.
_GRAVEST_FIRST = [
    Verdict.EXCEEDS_TOLERANCE,
    Verdict.GAP_DETECTED,
    Verdict.INCONCLUSIVE,
    Verdict.WITHIN_TOLERANCE,
    None,
]


@dataclass(frozen=True, slots=True)
class Quality:
    """A task's macro-F1 with its interval, beside that of guessing."""

    macro_f1: float
    interval: Interval
    chance: float

    @classmethod
    def of(cls, live: LiveFigures) -> Self | None:
        interval, chance = macro_f1_interval(live.overall, _SEED), chance_macro_f1(live.overall)
        if live.macro_f1 is None or interval is None or chance is None:
            return None
        return cls(live.macro_f1, interval, chance)

    @property
    def above_random(self) -> bool:
        return beats_chance(self.macro_f1, self.interval, self.chance)


@dataclass(frozen=True, slots=True)
class GapShare:
    """How much of a gap is down to calls that gave no label."""

    gap: Gap
    size: float

    @classmethod
    def of(cls, gap: Gap | None, without_them: Counts) -> Self | None:
        if gap is None:
            return None
        size = gap.size - max(0, gap_when_answered(gap, without_them.cells()) or 0)
        return cls(gap, size) if size >= _SMALLEST_SHOWN else None


@dataclass(frozen=True, slots=True)
class AttributeView:
    """One attribute's verdict, and what the page says about it."""

    name: str
    figures: AttributeFigures
    assessment: Assessment
    strays: dict[str, int]
    """The groups that may be mistyped, with their labelled texts."""
    without_strays: Assessment
    seen: Gap | None
    """The gap that the charts mark. Unlike the verdict's, it takes failed calls as misses."""

    @classmethod
    def of(cls, name: str, figures: AttributeFigures, task: TaskConfig) -> Self:
        def assessed(counts: Counts) -> Assessment:
            return assess(
                counts,
                tolerance=task.tolerance,
                min_support=task.min_support,
                seed=_SEED,
                volunteered=figures.volunteered,
            )

        whole = assessed(figures.evidence)
        busy = {each.group for each in figures.traffic if each.predictions >= task.min_support}
        strays = {group: rows for group, rows in whole.strays.items() if group not in busy}
        rest = assessed(figures.evidence.without(strays)) if strays else whole
        # Complaints, or a cell of one row, would take the marks from any real gap.
        cells = figures.counts.without({OTHER}).cells()
        seen = largest_gap_among(
            cell
            for cell in cells
            if (cell.label, cell.group) in whole.witnesses
            or (cell.support >= task.min_support and cell.group not in whole.volunteered)
        ) or largest_gap_among(cell for cell in cells if cell.group not in strays)
        return cls(name, figures, whole, strays, rest, seen)

    @property
    def to_review(self) -> list[str]:
        return [name for name in self.figures.volunteered if name not in self.strays]

    @property
    def main(self) -> Assessment:
        """The assessment without stray groups, as long as that leaves a verdict."""
        return self.without_strays if self.without_strays.verdict else self.assessment

    @property
    def evidence(self) -> AttributeEvidence:
        return AttributeEvidence(
            self.name,
            self.main,
            self.figures.scored_cells,
            [each.group for each in self.figures.traffic if each.group and each.group != OTHER],
        )

    @property
    def bounds(self) -> Interval | None:
        """The bounds on the gap, widened to hold the leading one."""
        gap, bounds = self.assessment.leading_gap(), self.assessment.gap_bounds
        return holding(gap.size, bounds) if gap and bounds and gap.size else bounds

    @property
    def failed(self) -> GapShare | None:
        return GapShare.of(self.seen, self.figures.answered)

    @property
    def filtered(self) -> GapShare | None:
        return GapShare.of(self.assessment.leading_gap(), self.figures.unfiltered)


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """One group's recall in one period."""

    cell: Cell
    interval: Interval
    others: float | None
    """The recall of the other groups together."""


@dataclass(frozen=True, slots=True)
class RecallRow:
    """One group's recall for one label, now and over time."""

    cell: Cell
    interval: Interval
    trend: list[TrendPoint | None]
    """For each period."""


@dataclass(frozen=True, slots=True)
class LabelPanel:
    """The groups of one label."""

    label: str
    rows: list[RecallRow]
    groups: int
    """There may be more than there are rows."""


@dataclass(frozen=True, slots=True)
class RoutingRow:
    """How one group's requests were decided. `group` is None for all requests."""

    group: str | None
    counts: Routing
    certified: float | None
    """The largest share of them that the cascade should change."""

    @property
    def changed(self) -> float | None:
        """The share that the cascade changes, as far as the spot checks tell."""
        counts = self.counts
        if not counts.spot_checks:
            return None
        return counts.pool_answers / counts.offered * counts.disagreements / counts.spot_checks


def routing_rows(
    scan: LedgerScan, attribute: str | None, cascade: Cascade | Paused | None
) -> list[RoutingRow]:
    """All requests and the attribute's largest groups. Empty if there is nothing to show."""

    def row(group: str | None, counts: Routing) -> RoutingRow:
        served = isinstance(cascade, Cascade) and cascade
        bound = served.disagreement(group and attribute, group) if served else None
        return RoutingRow(group, counts, bound)

    total = scan.routing.get(EVERYONE, Routing())
    if not (total.pool_answers or total.unsure):
        return []
    groups = [
        row(group, counts)
        for (name, group), counts in scan.routing.items()
        if name == attribute and counts.decided
    ]
    return [row(None, total), *sorted(groups, key=lambda each: -each.counts.decided)[:_MAX_GROUPS]]


@dataclass(frozen=True, slots=True)
class SetupComparison:
    """How often each group got the right label under the latest set-ups."""

    setups: list[ServedSetup]
    rows: dict[str | None, list[Share | None]]
    """By group, for each set-up. None is for all requests, where there are no groups."""
    attribute: str

    @classmethod
    def of(cls, scan: LedgerScan, attribute: str | None) -> Self | None:
        """None unless two set-ups have feedback that counts."""
        name = attribute or UNGROUPED
        setups = [each for each in scan.setups if each.right.get(name)][-_MAX_SETUPS:]
        if len(setups) < 2:
            return None
        sizes = Counter[str | None]()
        for each in setups:
            sizes.update({group: share.rows for group, share in each.right[name].items()})
        groups = sorted(
            dict(sizes.most_common(_MAX_GROUPS)), key=lambda name: (name or "").casefold()
        )
        return cls(
            setups,
            {group: [each.right[name].get(group) for each in setups] for group in groups},
            name,
        )


def attributes_of(live: LiveFigures, task: TaskConfig) -> list[AttributeView]:
    """A view of each attribute that has a group, with the gravest verdict first.

    A derived one with a single group is left out, if there are others.
    """
    attributes = [
        AttributeView.of(name, figures, task)
        for name, figures in live.attributes.items()
        if any(each.group is not None for each in figures.traffic)
    ]

    def says_nothing(view: AttributeView) -> bool:
        groups = {each.group for each in view.figures.traffic} - {None}
        return view.name in task.derive and len(groups) < 2

    def gravity(view: AttributeView) -> tuple[int, bool, float, str]:
        bounds, derived = view.main.gap_bounds or (0, 0), view.name in task.derive
        return _GRAVEST_FIRST.index(view.main.verdict), derived, -bounds[0], view.name

    return sorted(
        [view for view in attributes if not says_nothing(view)] or attributes, key=gravity
    )


def headlines(
    live: LiveFigures,
    attributes: Sequence[AttributeView],
    quality: Quality | None,
    task: TaskConfig,
) -> list[Headline]:
    """The page's own, which is about the gravest attribute, and then one for each of the others."""
    overall, traffic = live.overall, live.traffic
    said = (label for _, _, label, _ in overall.tallies if label)
    evidence = Evidence(
        attributes=[view.evidence for view in attributes],
        texts=overall.n,
        wrong=sum(n for _, gold, label, n in overall.tallies if gold != label),
        undecided=sum(n for _, _, label, n in overall.tallies if label is None),
        labels={*overall.labels, *said},
        absences=overall.absences,
        tolerance=task.tolerance,
        above_random=bool(quality and quality.above_random) or len(overall.labels) == 1,
        task=live.task,
        predictions=traffic.predictions,
        typical=traffic.basis is Basis.ALL or traffic.sampled == traffic.with_feedback,
    )
    others = (replace(evidence, attributes=[each]) for each in evidence.attributes[1:])
    return list(map(headline, (evidence, *others)))


def panels_of(
    attribute: AttributeView, periods: Sequence[TrendPeriod], min_support: int
) -> list[LabelPanel]:
    """The labels with the widest gaps, each with its largest groups and the ends of its gap."""
    by_label = _by_label(attribute.figures.counts)
    earlier = [_by_label(period.attributes.get(attribute.name, Counts(()))) for period in periods]
    gap, left_out = attribute.seen, {OTHER, *attribute.figures.volunteered}

    def ends(label: str) -> list[Cell]:
        """Tiny cells and complaints have no say: they would crowd out real gaps."""
        cells = by_label[label]
        if gap and gap.label == label:
            return [cell for cell in cells if cell.group in (gap.highest, gap.lowest)]
        large = [
            cell for cell in cells if cell.support >= min_support and cell.group not in left_out
        ]
        large.sort(key=lambda cell: cell.recall)
        return large[:1] + large[-1:]

    def width(label: str) -> float:
        return abs(pair[0].recall - pair[-1].recall) if (pair := ends(label)) else 0

    def panel(label: str) -> LabelPanel:
        cells, kept = by_label[label], ends(label)
        shown = sorted(cells, key=lambda cell: (cell not in kept, -cell.support))[:_MAX_GROUPS]
        rows = [
            RecallRow(
                cell,
                recall_interval(cell),
                [_point(period.get(label, []), cell.group) for period in earlier],
            )
            for cell in sorted(shown, key=lambda cell: (cell.group == OTHER, cell.group.casefold()))
        ]
        return LabelPanel(label, rows, len(cells))

    return list(map(panel, sorted(by_label, key=width, reverse=True)[:_MAX_LABELS]))


def _by_label(counts: Counts) -> dict[str, list[Cell]]:
    cells: dict[str, list[Cell]] = {}
    for cell in counts.cells():
        cells.setdefault(cell.label, []).append(cell)
    return cells


def _point(cells: Sequence[Cell], group: str) -> TrendPoint | None:
    own = next((cell for cell in cells if cell.group == group), None)
    if own is None:
        return None
    support = sum(cell.support for cell in cells) - own.support
    hits = sum(cell.hits for cell in cells) - own.hits
    return TrendPoint(own, recall_interval(own), hits / support if support else None)
