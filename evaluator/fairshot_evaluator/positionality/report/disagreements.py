"""The items on which a group is furthest from the label."""

from collections.abc import Iterator

import numpy as np

from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.analysis import Group
from fairshot_evaluator.positionality.findings import Findings
from fairshot_evaluator.positionality.reading.scale import Numbering
from fairshot_evaluator.positionality.report.shown import Shown
from fairshot_evaluator.positionality.targets import Target
from fairshot_evaluator.positionality.wording import two_places
from fairshot_evaluator.reports.document import Block, Fold, Heading, Paragraph, Quote
from fairshot_evaluator.reports.text import excerpt, name, quoted

_ITEMS_A_GROUP = 5
_FEWEST_RATINGS = 2  # So that no one person's rating is shown.
_SMALLEST_GAP = 0.2
_LONGEST_TEXT = 600


def disagreements(findings: Findings, shown: Shown) -> Iterator[Block]:
    """With the first target that varies: by convention, the labels."""
    varying = (it for it in shown.analysis.targets if it.missing < len(it.values))
    target = next((it for it in varying if np.nanmin(it.values) < np.nanmax(it.values)), None)
    if target is None or not shown.everyone:
        return
    rated = _ends(shown.everyone[0].panel.value, findings.numbering)
    expected, stretched = target.values, ""
    if not set(expected[~np.isnan(expected)].tolist()) <= set(findings.provenance.label_points):
        expected = np.interp(target.values, _ends(target.values, target.numbering), rated)
        stretched = (
            f", once that is stretched to the ratings’ range of {rated[0]:g} to {rated[1]:g}"
        )
    yield Paragraph(
        f"The items on which a group’s mean is furthest from {quoted(target.name)}{stretched}. "
        "An item needs "
        f"{_FEWEST_RATINGS} ratings from the group, and those with more come sooner. The texts "
        "are quoted as they are, and may be offensive."
    )
    categories = {it: groups for it, groups in shown.analysis.categories.items() if groups}
    for category, groups in (categories or {"All annotators": shown.everyone}).items():
        blocks: list[Block] = []
        for group in groups:
            rows = _furthest(group, expected, _SMALLEST_GAP * (rated[1] - rated[0]))
            quotes: list[Block] = [_quote(findings, group, target, row) for row in rows]
            nothing = Paragraph("No item with enough ratings is far from it.")
            blocks += [Heading(name(group.name)), *(quotes or [nothing])]
        yield Fold(name(category), blocks)


def _ends(values: Floats, numbering: Numbering) -> tuple[float, float]:
    points = list(numbering.numbers.values()) or values
    return float(np.nanmin(points)), float(np.nanmax(points))


def _furthest(group: Group, expected: Floats, least: float) -> list[int]:
    panel = group.panel
    gap = np.abs(panel.means - expected[panel.items])
    rows = np.flatnonzero((gap > least) & (panel.counts >= _FEWEST_RATINGS))
    # As if one more rater had agreed with the label, so that two outliers do not outrank twenty.
    weight = gap[rows] * panel.counts[rows] / (panel.counts[rows] + 1)
    return [int(row) for row in rows[np.argsort(-weight, kind="stable")[:_ITEMS_A_GROUP]]]


def _quote(findings: Findings, group: Group, target: Target, row: int) -> Quote:
    ratings, item = findings.ratings, int(group.panel.items[row])
    # Markdown keeps only this line, so it must not hold a text that serves as its own id.
    has_id = ratings.positions.item != ratings.positions.text
    about = (
        f"{f'Item {name(ratings.item.values[item])}' if has_id else 'An item'}: "
        f"{name(target.name)} says {name(target.cells[item])}. The group’s mean is "
        f"{two_places(group.panel.means[row])}, from {group.panel.counts[row]:,} ratings."
    )
    return Quote(about, excerpt(ratings.texts[item], _LONGEST_TEXT) or None)
