"""Precision and recall of each label, and the labels that get mistaken for each other."""

from collections.abc import Iterator

from fairshot_core.stats import Confusion, Figures
from fairshot_evaluator.reports.document import Block, Cell, Table
from fairshot_evaluator.reports.text import name, percent

_MOST_LABELS, _MOST_CONFUSIONS = 20, 8


def by_label(figures: Figures) -> Iterator[Block]:
    weakest = sorted(figures.label_rates, key=lambda rates: rates.f1 or 0)[:_MOST_LABELS]
    cut = f"Showing {len(weakest)} of {len(figures.labels):,} labels (report.csv has all)."
    yield Table(
        "Each label, lowest F1 first (%)",
        ["Label", "Precision", "Recall", "F1"],
        [
            [
                Cell(name(each.label)),
                Cell(
                    percent(each.precision),
                    f"{each.hits:,} of {each.selected:,}",
                    bar=each.precision,
                ),
                Cell(percent(each.recall), f"{each.hits:,} of {each.support:,}", bar=each.recall),
                Cell(percent(each.f1), bar=each.f1),
            ]
            for each in weakest
        ],
        cut if len(weakest) < len(figures.labels) else "",
    )
    if commonest := confusions(figures)[:_MOST_CONFUSIONS]:
        support = {cell.label: cell.support for cell in figures.labels}
        yield Table(
            "The commonest confusions",
            ["Gold label", "Predicted", "Rows"],
            [
                [
                    Cell(name(each.label)),
                    Cell("(no label)" if each.prediction is None else name(each.prediction)),
                    Cell(
                        f"{each.rows:,} of {support[each.label]:,}",
                        bar=each.rows / support[each.label],
                    ),
                ]
                for each in commonest
            ],
        )


def confusions(figures: Figures) -> list[Confusion]:
    return [each for each in figures.confusions if each.prediction != each.label]
