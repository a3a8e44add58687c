"""What `positionality --json` prints. It keeps every group, however small."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from fairshot_evaluator.positionality.analysis import Analysis, Comparison, Group, extremes
from fairshot_evaluator.positionality.findings import Findings
from fairshot_evaluator.positionality.reading.scale import Numbering
from fairshot_evaluator.positionality.stats.correlation import Change, Correlation
from fairshot_evaluator.positionality.stats.matched import Difference
from fairshot_evaluator.positionality.stats.panel import Undefined

JSON_SCHEMA = 1


def findings_as_json(findings: Findings) -> dict[str, Any]:
    analysis = findings.analysis
    return {
        "schema": JSON_SCHEMA,
        "rows": [
            row
            for category, groups in analysis.categories.items()
            for row in _rows(analysis, category, groups)
        ],
        "everyone": list(_rows(analysis, None, [analysis.everyone])),
        "comparisons": [_comparison(analysis, it) for it in analysis.comparisons],
        "method": {
            **asdict(analysis.method),
            "p_for_r": analysis.p_for_r,
            "p_for_difference": analysis.p_for_difference,
        },
        "mapping": {
            "ratings": _mapping(findings.numbering),
            "targets": {it.name: _mapping(it.numbering) for it in analysis.targets},
        },
        "skipped": findings.ratings.skipped,
        "repeats": findings.ratings.repeats,
        "errors": findings.failed_calls,
    }


def _rows(
    analysis: Analysis, category: str | None, groups: Sequence[Group]
) -> Iterator[dict[str, Any]]:
    marks = {target.name: extremes(groups, target.name) for target in analysis.targets}
    for group in groups:
        for target, alignment in group.alignments.items():
            found = it if isinstance(it := alignment.correlation, Correlation) else None
            yield {
                "category": category,
                "group": None if category is None else group.name,
                "target": target,
                "r": found and found.r,
                "r_ci": found and found.interval,
                "p": found and found.p,
                "significant": analysis.is_significant(alignment),
                "ratings": alignment.ratings,
                "items": alignment.items,
                "annotators": alignment.annotators,
                "alpha": None if isinstance(group.alpha, Undefined) else group.alpha,
                "highest": group.name in marks[target][0],
                "lowest": group.name in marks[target][1],
                "reason": _reason(alignment.correlation),
                "alpha_reason": _reason(group.alpha),
                **({} if alignment.shift is None else _shift(alignment.shift)),
            }


def _shift(shift: Change | Undefined) -> dict[str, Any]:
    found = shift if isinstance(shift, Change) else None
    return {"shift": found and found.difference, "shift_ci": found and found.interval}


def _comparison(analysis: Analysis, comparison: Comparison) -> dict[str, Any]:
    found = it if isinstance(it := comparison.difference, Difference) else None
    return {
        "category": comparison.category,
        "groups": comparison.groups,
        "target": comparison.target,
        "r": found and found.r,
        "difference": found and found.size,
        "difference_ci": found and found.interval,
        "p": found and found.p,
        "different": analysis.is_different(comparison),
        "items": found and found.items,
        "ratings": found and found.ratings,
        "annotators": found and found.annotators,
        "reason": _reason(comparison.difference),
    }


def _mapping(numbering: Numbering) -> dict[str, Any]:
    return {"basis": numbering.basis, "numbers": dict(numbering.numbers)}


def _reason(figure: object) -> str | None:
    return figure.reason if isinstance(figure, Undefined) else None
