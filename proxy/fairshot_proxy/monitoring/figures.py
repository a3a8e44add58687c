"""The live figures: the ledger's tallies, put through the evaluator's statistics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeAlias

from fairshot_core.names import Names, name_key
from fairshot_core.stats import Cell, Counts, Gap, Tally, gap_bounds, largest_gap, macro_f1
from fairshot_core.stats.bootstrap import Interval
from fairshot_core.stats.counts import strays_among
from fairshot_core.stats.feedback import Basis, Coverage, bases
from fairshot_core.stats.figures import ScoredCell, scored_cells
from fairshot_core.stats.gaps import largest_gap_among
from fairshot_core.stats.selection import rate_intervals
from fairshot_proxy.ledger import tallies
from fairshot_proxy.ledger.records import FAILED_CALLS, UNGROUPED, TaskSpec
from fairshot_proxy.ledger.tallies import FAILED, FILTERED, Tallies, TallyKind, cell_in
from fairshot_proxy.monitoring.traffic import OTHER

Shown: TypeAlias = dict[tuple[str, str], str]
"""The name under which each stored attribute and group counts."""
_Totals: TypeAlias = Counter[tuple[str, str]]
"""One group's predictions, by kind of tally and outcome."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupTraffic:
    """What became of a group's predictions in the window. Repeats count."""

    group: str | None
    """None for those whose group is not known."""
    predictions: int
    with_feedback: int
    """Under `count_feedback = "sampled"`, only those in a sample."""
    failed: int
    filtered: int
    unparsed: int
    sampled: int
    skipped: int
    """Texts of its random sample that a reviewer put aside."""
    basis: Basis | None
    """None where there is no recall to rest on anything."""

    @property
    def coverage(self) -> float:
        return self.with_feedback / self.predictions


@dataclass(frozen=True)
class AttributeFigures:
    """The labelled texts and the traffic of one attribute's groups."""

    texts: list[Tally]
    """One row for each distinct text and group, with FAILED or FILTERED in place of a label."""
    traffic: list[GroupTraffic]
    multi_label: bool

    @cached_property
    def counts(self) -> Counts:
        return self._counts_without()

    @cached_property
    def answered(self) -> Counts:
        """The counts without failed calls, which say nothing of the classifier."""
        any_failed = any(said == FAILED for _, _, said, _ in self.texts)
        return self._counts_without(FAILED) if any_failed else self.counts

    @property
    def unfiltered(self) -> Counts:
        """The counts without failed calls and filtered texts."""
        return self._counts_without(FAILED, FILTERED)

    @property
    def scored_cells(self) -> tuple[ScoredCell, ...]:
        """The cells that can enter a gap, with why their misses got no label."""

        def only(outcome: str) -> Counts:
            texts = (each for each in self.texts if each[2] == outcome)
            return as_counts(texts, multi_label=self.multi_label)

        counts = _without_other(self.counts)
        return scored_cells(counts, failed=only(FAILED), filtered=only(FILTERED))

    @property
    def volunteered(self) -> list[str]:
        """The groups whose feedback proves nothing, so that they need a random review."""
        needing = (each.group for each in self.traffic if each.basis is Basis.VOLUNTEERED)
        return [group for group in needing if group and group != OTHER]

    @property
    def gap(self) -> Gap | None:
        return largest_gap(_without_other(self.counts))

    @property
    def evidence(self) -> Counts:
        """What the bounds and the verdict rest on."""
        return _without_other(self.answered)

    @property
    def gap_bounds(self) -> Interval | None:
        return gap_bounds(self.evidence, self.volunteered)

    def leading_gap(self, min_support: int, lower_bound: float) -> Gap | None:
        """The largest gap in the evidence. Small cells count only if they prove a larger one."""
        volunteered = set(self.volunteered)
        cells = [cell for cell in self.evidence.cells() if cell.group not in volunteered]
        gap = largest_gap_among(cell for cell in cells if cell.support >= min_support)
        return gap if gap and gap.size >= lower_bound else largest_gap_among(cells)

    def _counts_without(self, *left_out: str) -> Counts:
        return as_counts(self.texts, *left_out, multi_label=self.multi_label)


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveFigures:
    """One task's figures over its window."""

    task: str
    min_support: int
    traffic: GroupTraffic
    """All of it, whatever its groups."""
    unmatched_feedback: int
    overall: Counts
    macro_f1: float | None
    attributes: dict[str, AttributeFigures]


def live_figures(counted: Tallies, spec: TaskSpec, max_groups: int) -> LiveFigures:
    """Work a task's figures out from its tallies. Groups beyond `max_groups` count as OTHER."""
    shown = shown_groups(counted, spec, max_groups)
    traffic = traffic_by_group(counted, spec, shown)
    texts = texts_that_count(counted, spec, shown, traffic)
    multi_label = spec.settings.multi_label
    overall = as_counts(texts[UNGROUPED], multi_label=multi_label)
    return LiveFigures(
        task=spec.name,
        min_support=spec.settings.min_support,
        traffic=traffic[UNGROUPED][0],
        unmatched_feedback=counted[tallies.UNMATCHED],
        overall=overall,
        macro_f1=macro_f1(overall),
        attributes={
            attribute: AttributeFigures(
                texts[attribute],
                [each for each in traffic[attribute] if each.predictions > 0],
                multi_label,
            )
            for attribute in sorted(traffic.keys() - {UNGROUPED})
        },
    )


def recall_intervals(cells: Sequence[Cell]) -> list[Interval]:
    """95% Clopper-Pearson intervals, for each cell taken alone."""
    return rate_intervals([cell.hits for cell in cells], [cell.support for cell in cells])


def recall_interval(cell: Cell) -> Interval:
    return recall_intervals([cell])[0]


def shown_groups(counted: Tallies, spec: TaskSpec, most: int) -> Shown:
    """The name that each stored group is shown under.

    The `most` groups with the most labelled texts, and then predictions, keep their names. The rest
    count as OTHER. Derived groups are ranked apart. A group that the task does not list counts as
    none, and so does a derived one with a handful of predictions.
    """
    spellings: dict[str, Names] = defaultdict(Names)
    spelled = {
        (attribute, group): (attribute, spellings[attribute].add(known))
        for attribute, group in sorted({key[1:3] for key in counted if key[1] != UNGROUPED})
        for known in spec.groups.of({attribute: group}).values()
    }
    texts = TallyKind.SAMPLED_TEXTS if spec.samples_only else TallyKind.TEXTS
    sizes = {kind: Counter[tuple[str, str]]() for kind in (texts, TallyKind.PREDICTIONS)}
    for key, n in counted.items():
        if key[0] in sizes and key[1:3] in spelled:
            sizes[TallyKind(key[0])][spelled[key[1:3]]] += n
    for attribute in spec.groups.derived:
        seen = sizes[TallyKind.PREDICTIONS]
        own = {pair[1]: seen[pair] for pair in spelled.values() if pair[0] == attribute}
        misread = {(attribute, group) for group in strays_among(own, spec.settings.min_support)}
        spelled = {stored: pair for stored, pair in spelled.items() if pair not in misread}
    ranked = sorted(
        set(spelled.values()), key=lambda pair: (*(-size[pair] for size in sizes.values()), pair)
    )
    derived = [pair for pair in ranked if pair[0] in spec.groups.derived]
    given = [pair for pair in ranked if pair[0] not in spec.groups.derived]
    kept = {*given[:most], *derived[:most]}
    attributes = {attribute for attribute, _ in kept}
    return {(UNGROUPED, ""): ""} | {
        stored: pair[1] if pair in kept and name_key(pair[1]) != OTHER else OTHER
        for stored, pair in spelled.items()
        if pair[0] in attributes
    }


def traffic_by_group(
    counted: Tallies, spec: TaskSpec, shown: Shown
) -> dict[str, list[GroupTraffic]]:
    """For each attribute, its groups and then the rest. UNGROUPED has all as one group."""
    totals: dict[str, dict[str, _Totals]] = defaultdict(lambda: defaultdict(Counter))
    everyone = totals[UNGROUPED][""]
    for (kind, attribute, group, gold, outcome), n in counted.items():
        if not gold and (name := shown.get((attribute, group))) is not None:
            totals[attribute][name][kind, FAILED if outcome in FAILED_CALLS else outcome] += n
    traffic = {}
    for attribute, named in totals.items():
        groups: dict[str | None, _Totals] = {name: named[name] for name in sorted(named)}
        groups[None] = everyone - sum(named.values(), Counter())
        chosen = bases({name: _coverage(own) for name, own in groups.items()})
        traffic[attribute] = [
            _traffic(name, own, spec, None if name is None else spec.basis or chosen[name])
            for name, own in groups.items()
        ]
    return traffic


def texts_that_count(
    counted: Tallies, spec: TaskSpec, shown: Shown, traffic: Mapping[str, Sequence[GroupTraffic]]
) -> dict[str, list[Tally]]:
    """For each attribute, the distinct texts that each group's basis takes in."""
    by_sample = {
        (attribute, each.group or "")
        for attribute, groups in traffic.items()
        for each in groups
        # A draw of the same size from each group is no sample of the whole.
        if each.basis is Basis.SAMPLE and attribute != UNGROUPED
    }
    cell = cache(lambda said: said if said in (FAILED, FILTERED) else spec.cell(cell_in(said)))
    found: dict[str, list[Tally]] = defaultdict(list)
    for (kind, attribute, group, gold, said), n in counted.items():
        if (name := shown.get((attribute, group))) is not None:
            sampled = spec.samples_only or (attribute, name) in by_sample
            counts = kind == (TallyKind.SAMPLED_TEXTS if sampled else TallyKind.TEXTS)
            if counts and (due := cell(gold)) is not None:
                found[attribute].append((name or None, due, cell(said), n))
    return found


def as_counts(texts: Iterable[Tally], *left_out: str, multi_label: bool) -> Counts:
    """Count `texts`. Failed calls and filtered texts are misses, unless they are `left_out`."""
    kept = (
        (group, gold, None if said in (FAILED, FILTERED) else said, n)
        for group, gold, said, n in texts
        if said not in left_out
    )
    return Counts.from_tallies(kept, multi_label=multi_label)


def _without_other(counts: Counts) -> Counts:
    """`counts` without OTHER, which enters no gap."""
    return Counts(tuple(tally for tally in counts.tallies if tally[0] != OTHER), counts.multi_label)


def _coverage(own: _Totals) -> Coverage:
    return Coverage(
        predictions=own[TallyKind.PREDICTIONS, ""] - own[TallyKind.FAILURES, FAILED],
        with_feedback=own[TallyKind.FEEDBACK, ""] - own[TallyKind.JUDGED_FAILURES, FAILED],
        sampled=own[TallyKind.SAMPLED_FEEDBACK, ""],
        regrouped=own[TallyKind.REGROUPED, ""],
        sampled_regrouped=own[TallyKind.SAMPLED_REGROUPED, ""],
        skipped=own[TallyKind.SKIPPED, ""],
    )


def _traffic(group: str | None, own: _Totals, spec: TaskSpec, basis: Basis | None) -> GroupTraffic:
    predictions = own[TallyKind.PREDICTIONS, ""]
    with_feedback = own[TallyKind.SAMPLED_FEEDBACK if spec.samples_only else TallyKind.FEEDBACK, ""]
    return GroupTraffic(
        group=group or None,
        predictions=predictions,
        with_feedback=min(predictions, with_feedback),
        failed=own[TallyKind.FAILURES, FAILED],
        filtered=own[TallyKind.FAILURES, "filtered"],
        unparsed=own[TallyKind.FAILURES, "unparsed"],
        sampled=own[TallyKind.SAMPLED_FEEDBACK, ""],
        skipped=own[TallyKind.SKIPPED, ""],
        basis=basis if with_feedback else None,
    )
