"""The outcome of `tune`."""

from collections.abc import Sequence

from rich.text import Text

from fairshot_evaluator.reports.terminal import heading, joined, note_lines, paragraph, table
from fairshot_evaluator.reports.text import UNDEFINED_NUMBERS, figure
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.tuning import wording
from fairshot_evaluator.tuning.outcome import Outcome


def render_tuning(outcome: Outcome, runs: Sequence[Run], width: int) -> Text:
    has_groups = runs[0].figures.first_attribute.gap is not None
    rows = [["Set-up", "Macro-F1", "95% interval", "1-GAP", "True gap", "Worst group"]]
    for run in runs:
        groups = run.figures.first_attribute.main
        rows.append(
            [
                run.name,
                figure(run.figures.macro_f1),
                _between(run.figures.macro_f1_ci),
                figure(groups.one_minus_gap),
                _between(groups.assessment.gap_bounds),
                figure(groups.worst_group_recall),
            ]
        )
    return joined(
        [
            *(line for it in wording.finding(outcome) for line in paragraph("", it, width)),
            "",
            heading(f"On {runs[0].figures.n:,} held-out rows, which had no part in the choice"),
            *table([row if has_groups else row[:3] for row in rows], width),
            "",
            *paragraph("", wording.effort(outcome), width),
            *note_lines(wording.cautions(outcome, runs), width),
        ]
    )


def _between(interval: tuple[float, float] | None) -> str:
    return UNDEFINED_NUMBERS if interval is None else " to ".join(figure(it, 2) for it in interval)
