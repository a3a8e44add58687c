"""Writes `report.csv`: every figure as rows of one table, unrounded, with no text from the data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from fairshot_core.stats import GroupFigures, Rates
from fairshot_core.tables import write_table
from fairshot_evaluator.runs.results import Run

_COLUMNS = (
    *("level", "run", "attribute", "group", "label", "rows", "errors", "unparsed"),
    *("macro_f1", "macro_f1_low", "macro_f1_high", "above_random"),
    *("one_minus_gap", "one_minus_gap_low", "one_minus_gap_high", "gap_lower_bound"),
    *("gap_upper_bound", "noise_floor", "p_value", "kruskal_p", "worst_group_recall", "verdict"),
    *("recall", "precision", "false_positive_rate", "selection_rate"),
    *("prompt_tokens", "completion_tokens", "cost", "latency_p50", "latency_p95"),
    *("filtered", "one_minus_gap_bootstrap_low", "one_minus_gap_bootstrap_high"),
    *("unsure", "calibration_error", "backend_share"),
    *("saved_calls", "saved_prompt_tokens", "saved_completion_tokens", "saved_cost"),
)
_POSITIONS = {column: position for position, column in enumerate(_COLUMNS)}


def write_spreadsheet(path: Path, runs: Sequence[Run]) -> None:
    """Write a row for each run and attribute, and then one for each label and each cell."""
    write_table(path, _COLUMNS, _rows(runs))


def _rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    for run in runs:
        for attribute, groups in run.figures.attributes.items():
            yield _row(_summary(run, attribute, groups))
    for run in runs:
        for attribute_or_none in (None, *run.figures.attributes):
            yield from _details(run, attribute_or_none)


def _summary(run: Run, attribute: str, groups: GroupFigures) -> dict[str, object]:
    figures, assessment = run.figures, groups.assessment
    return {
        "level": "run",
        "run": run.name,
        "attribute": attribute if groups.cells else None,
        "rows": figures.n,
        "errors": figures.errors,
        "unparsed": figures.unparsed,
        "filtered": figures.filtered,
        "unsure": figures.unsure,
        "calibration_error": figures.calibration_error,
        "backend_share": figures.backend_share,
        "macro_f1": figures.macro_f1,
        **_ends("macro_f1_low", "macro_f1_high", figures.macro_f1_ci),
        "above_random": str(bool(figures.above_random)).lower(),
        "one_minus_gap": groups.one_minus_gap,
        **_ends("one_minus_gap_low", "one_minus_gap_high", groups.one_minus_gap_bounds),
        **_ends(
            "one_minus_gap_bootstrap_low", "one_minus_gap_bootstrap_high", groups.one_minus_gap_ci
        ),
        **_ends("gap_lower_bound", "gap_upper_bound", assessment.gap_bounds),
        "noise_floor": assessment.noise_floor,
        "p_value": assessment.p_value,
        "kruskal_p": groups.kruskal_p,
        "worst_group_recall": groups.worst_group_recall,
        "verdict": assessment.verdict,
        **(asdict(run.usage) if run.usage else {}),
        **({f"saved_{key}": n for key, n in asdict(run.savings).items()} if run.savings else {}),
    }


def _details(run: Run, attribute: str | None) -> Iterator[list[str]]:
    """Yield a row for each of the attribute's cells, or without one for each label."""
    rates: Sequence[Rates] = run.figures.label_rates
    cells = run.figures.labels
    if attribute is not None:
        rates, cells = (
            run.figures.attributes[attribute].rates,
            run.figures.attributes[attribute].cells,
        )
    misses = {
        (cell.label, cell.group): (cell.errors, cell.unparsed, cell.filtered) for cell in cells
    }
    for rate in rates:
        errors, unparsed, filtered = misses.get((rate.label, rate.group), (0, 0, 0))
        yield _row(
            {
                "level": "label" if attribute is None else "cell",
                "run": run.name,
                "attribute": attribute,
                "group": None if attribute is None else rate.group,
                "label": rate.label,
                "rows": rate.support,
                "errors": errors,
                "unparsed": unparsed,
                "filtered": filtered,
                "recall": rate.recall,
                "precision": rate.precision,
                "false_positive_rate": rate.false_positive_rate,
                "selection_rate": rate.selection_rate,
            }
        )


def _ends(low: str, high: str, interval: tuple[float, float] | None) -> dict[str, float]:
    return {} if interval is None else {low: interval[0], high: interval[1]}


def _row(values: Mapping[str, object]) -> list[str]:
    row = [""] * len(_COLUMNS)
    for column, value in values.items():
        if value is not None:
            row[_POSITIONS[column]] = str(value)
    return row
