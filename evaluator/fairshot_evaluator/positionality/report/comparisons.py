"""Groups on the items that they share, and the finding that rests on that."""

from collections import defaultdict
from collections.abc import Iterator

from fairshot_evaluator.positionality import wording
from fairshot_evaluator.positionality.analysis import Analysis, Comparison
from fairshot_evaluator.positionality.report.shown import Shown
from fairshot_evaluator.positionality.stats.panel import Undefined
from fairshot_evaluator.positionality.wording import UNDEFINED, between, two_places
from fairshot_evaluator.reports.document import Block, Cell, Fold, Paragraph, Table
from fairshot_evaluator.reports.text import name, quoted
from fairshot_evaluator.wording import counted

_MOST_IN_FINDING = 2


def finding(shown: Shown) -> list[str]:
    analysis = shown.analysis
    if not shown.everyone:
        return [f"Fewer than {shown.fewest} people gave these ratings, so no figure is shown."]
    sentences = wording.differences(analysis, analysis.comparisons, name)
    if (more := len(sentences) - _MOST_IN_FINDING) > 0:
        sentences[_MOST_IN_FINDING:] = [f"Below: {counted(more, 'more such difference')}."]
    alignments = shown.everyone[0].alignments
    r = {target: r for target, it in alignments.items() if (r := it.r) is not None}
    if not r:
        return ["No correlation is defined. The table gives the reasons."]
    best = max(r, key=r.__getitem__)
    closest = f", the highest of {len(r)}" if len(r) > 1 else ""
    return [
        f"{quoted(best)} has r = {two_places(r[best])} with the annotators as a whole{closest}."
        if r[best] > 0
        else "No label or model correlates positively with the annotators as a whole.",
        *(sentences or [wording.no_difference(analysis.comparisons)]),
    ]


def like_for_like(shown: Shown) -> Iterator[Block]:
    analysis = shown.analysis
    if not analysis.comparisons:
        return
    yield Paragraph(
        "Each pair of groups is compared on the items that both rated, each item with as many "
        "raters from either. A cell is the first group’s r less the second’s, with a 95% interval "
        "that allows for other items and other people. It says “differs” only where that holds "
        "after Bonferroni’s correction for all of its column’s pairs, in every category."
    )
    pairs: dict[str, dict[tuple[str, str], list[Comparison]]] = defaultdict(dict)
    for it in analysis.comparisons:
        pairs[it.category].setdefault(it.groups, []).append(it)
    columns = ["Groups", *(name(target.name) for target in analysis.targets)]
    for category, compared in pairs.items():
        differing = {pair for pair, of in compared.items() if any(map(analysis.is_different, of))}
        rows = [
            [Cell(" − ".join(map(name, pair))), *(_cell(analysis, it) for it in compared[pair])]
            for pair in sorted(compared, key=lambda pair: pair not in differing)
        ]
        table = Table(name(category), columns, rows, even=True)
        found = f"a difference in {len(differing) or 'none'} of {counted(len(rows), 'pair')}"
        yield Fold(f"{name(category)}: {found}", [table]) if len(rows) > 3 else table


def _cell(analysis: Analysis, comparison: Comparison) -> Cell:
    if isinstance(found := comparison.difference, Undefined):
        return Cell(UNDEFINED, found.reason, shaded=True)
    differs = analysis.is_different(comparison)
    return Cell(
        two_places(found.size, signed=True) + " differs" * differs,
        f"{between(found.interval)}\n{found.items:,} items",
        strong=differs,
    )
