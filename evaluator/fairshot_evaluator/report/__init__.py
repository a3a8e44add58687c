"""The evaluation report, as HTML, Markdown and CSV. `page` is what any report can be built on."""

from pathlib import Path

from fairshot_core.tables import write_table
from fairshot_evaluator.report.outline import outline
from fairshot_evaluator.report.spreadsheet import COLUMNS, spreadsheet_rows
from fairshot_evaluator.reports import write_page
from fairshot_evaluator.runs.results import Evaluation

__all__ = ["write_reports"]


def write_reports(evaluation: Evaluation, folder: Path) -> Path:
    """Write the three files, each whole or not at all, and return the path of the HTML."""
    html = folder / "report.html"
    write_page(outline(evaluation), html=html, markdown=folder / "report.md")
    write_table(folder / "report.csv", COLUMNS, spreadsheet_rows(evaluation.runs))
    return html
