"""The live figures: the ledger's tallies, put through the evaluator's statistics."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from fairshot_core.names import Names, name_key
from fairshot_core.stats import Cell, Counts, Gap, Tally, gap_bounds, largest_gap, macro_f1
from fairshot_core.stats.resampling import Interval
from fairshot_core.stats.selection import rate_intervals
from fairshot_proxy.ledger import tallies
from fairshot_proxy.ledger.records import UNGROUPED
from fairshot_proxy.ledger.tallies import Kind, Tallies
from fairshot_proxy.ledger.terms import Terms
from fairshot_proxy.metrics.bounding import OTHER


@dataclass(frozen=True, slots=True)
class Coverage:
    """How many of a group's predictions have feedback that counts."""

    group: str | None
    """None for those whose group is not known."""
    predictions: int
    with_feedback: int

    @property
    def share(self) -> float:
        return self.with_feedback / self.predictions


@dataclass(frozen=True, slots=True, kw_only=True)
class AttributeFigures:
    counts: Counts
    """One row for each distinct text and group."""
    compared: Counts
    """The same without OTHER, which enters no gap."""
    gap: Gap | None
    gap_bounds: Interval | None
    coverage: list[Coverage]


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveFigures:
    task: str
    predictions: int
    with_feedback: int
    unmatched_feedback: int
    overall: Counts
    macro_f1: float | None
    attributes: dict[str, AttributeFigures]


def live_figures(counted: Tallies, terms: Terms, most_groups: int) -> LiveFigures:
    shown = shown_groups(counted, terms, most_groups)
    texts = text_counts(counted, terms, shown)
    totals = _totals(counted, shown)
    made, given = totals[Kind.PREDICTIONS], totals[_kinds(terms)[0]]
    overall = texts.get(UNGROUPED, Counts(()))

    def of(attribute: str) -> AttributeFigures:
        counts = texts.get(attribute, Counts(()))
        compared = Counts(tuple(it for it in counts.tallies if it[0] != OTHER))
        sizes: list[tuple[str | None, int, int]] = [
            (group, n, given[attribute][group]) for group, n in sorted(made[attribute].items())
        ]
        unknown = (it[UNGROUPED].total() - it[attribute].total() for it in (made, given))
        sizes.append((None, next(unknown), next(unknown)))
        return AttributeFigures(
            counts=counts,
            compared=compared,
            gap=largest_gap(compared),
            gap_bounds=gap_bounds(compared),
            coverage=[Coverage(group, n, min(n, some)) for group, n, some in sizes if n > 0],
        )

    return LiveFigures(
        task=terms.name,
        predictions=made[UNGROUPED].total(),
        with_feedback=given[UNGROUPED].total(),
        unmatched_feedback=counted[tallies.UNMATCHED],
        overall=overall,
        macro_f1=macro_f1(overall),
        attributes={it: of(it) for it in sorted({name for name, _ in shown} - {UNGROUPED})},
    )


def recall_intervals(cells: Sequence[Cell]) -> list[Interval]:
    """95% Clopper-Pearson intervals, for each cell taken alone."""
    return rate_intervals([it.hits for it in cells], [it.support for it in cells])


def recall_interval(cell: Cell) -> Interval:
    return recall_intervals([cell])[0]


def _kinds(terms: Terms) -> tuple[Kind, Kind]:
    if terms.samples_only:
        return Kind.SAMPLED_FEEDBACK, Kind.SAMPLED_TEXTS
    return Kind.FEEDBACK, Kind.TEXTS


def shown_groups(counted: Tallies, terms: Terms, most: int) -> dict[tuple[str, str], str]:
    """The name under which each stored attribute and group counts. An unlisted one has none.

    The `most` groups with the most labelled texts, and then predictions, keep their own.
    """
    spellings: dict[str, Names] = defaultdict(Names)
    spelled = {
        (attribute, group): (attribute, spellings[attribute].add(known))
        for attribute, group in sorted({key[1:3] for key in counted if key[1] != UNGROUPED})
        for known in terms.groups.of({attribute: group}).values()
    }
    sizes = {kind: Counter[tuple[str, str]]() for kind in (_kinds(terms)[1], Kind.PREDICTIONS)}
    for key, n in counted.items():
        if key[0] in sizes and key[1:3] in spelled:
            sizes[Kind(key[0])][spelled[key[1:3]]] += n
    ranked = sorted(
        set(spelled.values()), key=lambda it: (*(-size[it] for size in sizes.values()), it)
    )
    kept = set(ranked[:most])
    attributes = {attribute for attribute, _ in kept}
    return {(UNGROUPED, ""): ""} | {
        stored: pair[1] if pair in kept and name_key(pair[1]) != OTHER else OTHER
        for stored, pair in spelled.items()
        if pair[0] in attributes
    }


def text_counts(
    counted: Tallies, terms: Terms, shown: dict[tuple[str, str], str]
) -> dict[str, Counts]:
    """For each attribute, the distinct texts whose feedback counts."""
    wanted, label = _kinds(terms)[1], cache(terms.label)
    found: dict[str, list[Tally]] = defaultdict(list)
    for (kind, attribute, group, gold, said), n in counted.items():
        if kind == wanted and (name := shown.get((attribute, group))) is not None:
            found[attribute].append((name or None, label(gold), label(said) or None, n))
    return {attribute: Counts.from_tallies(rows) for attribute, rows in found.items()}


def _totals(
    counted: Tallies, shown: dict[tuple[str, str], str]
) -> dict[str, dict[str, Counter[str]]]:
    """By kind, attribute and group."""
    totals: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for (kind, attribute, group, gold, _), n in counted.items():
        if not gold and (name := shown.get((attribute, group))) is not None:
            totals[kind][attribute][name] += n
    return totals
