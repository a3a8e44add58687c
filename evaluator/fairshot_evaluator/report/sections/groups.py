"""Recall and the other rates of one run, by group and label."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import TypeAlias

from fairshot_core.stats import Figures, GroupFigures, Rates
from fairshot_evaluator.report.sections.evidence import judgement
from fairshot_evaluator.reports.document import Block, Cell, Fold, Heading, Paragraph, Table, grid
from fairshot_evaluator.reports.text import UNDEFINED, listed, name, percent

_KEPT = "the largest gap, then the widest among cells with enough rows (report.csv has all)"
_OtherRate: TypeAlias = tuple[str, str, Callable[[Rates], tuple[float | None, int]]]
ERROR_RATES: list[_OtherRate] = [
    (
        "Precision",
        "Of the rows given the label, the share that have it.",
        lambda rates: (rates.precision, rates.selected),
    ),
    (
        "False-positive rate",
        "Of the rows that do not have the label, the share given it.",
        lambda rates: (rates.false_positive_rate, rates.rows - rates.support),
    ),
]
ALL_RATES: list[_OtherRate] = [
    *ERROR_RATES,
    (
        "Selection rate",
        "Of all rows, the share given the label.",
        lambda rates: (rates.selection_rate, rates.rows),
    ),
]


def by_group(figures: Figures, *, other_rates: Sequence[_OtherRate] = ()) -> Iterator[Block]:
    for attribute, groups in figures.attributes.items():
        if not groups.cells:
            continue
        if len(figures.attributes) > 1:
            yield Heading(f"By {name(attribute)}")
        yield Paragraph(judgement(groups))
        tables = _Tables(figures, groups, attribute)
        yield tables.recall()
        if other_rates:
            titles = listed([title for title, *_ in other_rates]).capitalize()
            yield Fold(titles, [tables.rate(*rate) for rate in other_rates])


class _Tables:
    def __init__(self, figures: Figures, groups: GroupFigures, attribute: str) -> None:
        self._attribute = name(attribute)
        self._min_support = figures.scoring.min_support
        self._rates: dict[tuple[str | None, str | None], Rates] = {
            **{(each.label, None): each for each in figures.label_rates},
            **{(each.label, each.group): each for each in groups.rates},
        }
        self._small = {(cell.label, cell.group) for cell in groups.assessment.small_cells}
        self._ends: dict[tuple[str | None, str | None], str] = {}
        if (gap := groups.leading_gap) and gap.size:
            self._ends = {(gap.label, gap.highest): " ▲", (gap.label, gap.lowest): " ▼"}
        self._tiny_gap_is_larger = gap != groups.gap
        self._labels = _widest_first(figures, groups)
        self._groups = _lowest_first(figures, groups)

    def recall(self) -> Table:
        def cell(label: str | None, group: str | None) -> Cell:
            rates, end = self._rates[label, group], self._ends.get((label, group), "")
            if rates.recall is None:
                return Cell(UNDEFINED)
            small = "*" if (label, group) in self._small else ""
            return Cell(
                f"{percent(rates.recall)}{small}{end}",
                f"{rates.hits:,} of {rates.support:,}",
                bar=rates.recall,
                strong=bool(end),
            )

        among = " between cells with enough rows" * self._tiny_gap_is_larger
        notes = [f"▲ and ▼ mark the largest gap{among}."] if self._ends else []
        if self._small:
            notes.append(f"* Fewer than {self._min_support} distinct texts: left out of the test.")
        return self._grid("Recall", cell, " ".join(notes))

    def rate(
        self, title: str, meaning: str, of: Callable[[Rates], tuple[float | None, int]]
    ) -> Table:
        def cell(label: str | None, group: str | None) -> Cell:
            share, rows = of(self._rates[label, group])
            return (
                Cell(UNDEFINED)
                if share is None
                else Cell(percent(share), f"of {rows:,}", bar=share)
            )

        return self._grid(title, cell, f"{meaning} The verdict does not test it.")

    def _grid(self, title: str, cell: Callable[[str | None, str | None], Cell], note: str) -> Table:
        return grid(
            f"{title} by label and {self._attribute} (%)",
            labels=self._labels,
            groups=self._groups,
            cell=cell,
            kept=_KEPT,
            note=note,
        )


def _widest_first(figures: Figures, groups: GroupFigures) -> list[str]:
    """After the largest gap, tiny cells have no say: their noise would crowd out real gaps."""
    recalls = defaultdict(list)
    for cell in groups.cells:
        if cell.support >= figures.scoring.min_support:
            recalls[cell.label].append(cell.recall)
    gaps = {label: max(each) - min(each) for label, each in recalls.items()}
    if gap := groups.leading_gap:
        gaps[gap.label] = inf
    return sorted((cell.label for cell in figures.labels), key=lambda label: -gaps.get(label, 0))


def _lowest_first(figures: Figures, groups: GroupFigures) -> list[str]:
    """By the furthest that a group falls below a label's recall, in cells that are not tiny."""
    overall = {cell.label: cell.recall for cell in figures.labels}
    lowest = dict.fromkeys((cell.group for cell in groups.cells), inf)
    for cell in groups.cells:
        if cell.support >= figures.scoring.min_support:
            lowest[cell.group] = min(lowest[cell.group], cell.recall - overall[cell.label])
    if gap := groups.leading_gap:
        lowest |= dict.fromkeys((gap.highest, gap.lowest), -inf)
    return sorted(lowest, key=lowest.__getitem__)
