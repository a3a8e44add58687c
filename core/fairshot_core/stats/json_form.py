"""A run's figures as `--json` prints them: unrounded fractions, and null for what is undefined."""

from dataclasses import asdict
from typing import Any

from fairshot_core.stats.figures import Figures, GroupFigures, ScoredCell
from fairshot_core.stats.resampling import Interval


def figures_as_json(figures: Figures) -> dict[str, Any]:
    by_attribute = {name: _group_figures(each) for name, each in figures.attributes.items()}
    run = {
        "n": figures.n,
        "unparsed": figures.unparsed,
        "errors": figures.errors,
        "overlap": figures.overlap,
        "macro_f1": figures.macro_f1,
        "macro_f1_ci": _pair(figures.macro_f1_ci),
        "chance_macro_f1": figures.chance_macro_f1,
        "above_random": figures.above_random,
        **next(iter(by_attribute.values())),
        "labels": {cell.label: _cell(cell) for cell in figures.labels},
    }
    if len(by_attribute) > 1:
        run["attributes"] = by_attribute
    return run


def _group_figures(figures: GroupFigures) -> dict[str, Any]:
    recall: dict[str, dict[str, Any]] = {}
    for cell in figures.cells:
        recall.setdefault(cell.label, {})[cell.group] = _cell(cell)
    assessment = figures.assessment
    return {
        "one_minus_gap": figures.one_minus_gap,
        "one_minus_gap_ci": _pair(figures.one_minus_gap_ci),
        "largest_gap": figures.gap and asdict(figures.gap),
        "no_gap_reason": figures.no_gap_reason,
        "kruskal_p": figures.kruskal_p,
        "worst_group_recall": figures.worst_group_recall,
        "p_value": assessment.p_value,
        "gap_bounds": _pair(assessment.gap_bounds),
        "noise_floor": assessment.noise_floor,
        "verdict": assessment.verdict and assessment.verdict.value,
        "repeats": figures.repeats,
        "no_group": figures.no_group,
        "small_cells": [
            {"label": cell.label, "group": cell.group, "support": cell.support}
            for cell in assessment.small_cells
        ],
        "recall": recall,
    }


def _cell(cell: ScoredCell) -> dict[str, Any]:
    return {
        "recall": cell.recall,
        "support": cell.support,
        "errors": cell.errors,
        "unparsed": cell.unparsed,
    }


def _pair(interval: Interval | None) -> list[float] | None:
    return None if interval is None else list(interval)
