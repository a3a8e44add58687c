"""An audit as text for a terminal."""

from collections.abc import Iterator
from itertools import zip_longest

from rich.text import Text

from fairshot_evaluator.auditing import tables, wording
from fairshot_evaluator.auditing.results import Audit
from fairshot_evaluator.report.page.blocks import Cell, Table
from fairshot_evaluator.runs.results import Evaluation
from fairshot_evaluator.terminal import render
from fairshot_evaluator.terminal.layout import heading, joined, note_lines, paragraph, table


def render_audit(audit: Audit, width: int) -> Text:
    return joined(_lines(audit, width))


def _lines(audit: Audit, width: int) -> Iterator[str | Text]:
    scope, whole = audit.scope, audit.whole
    yield heading(f"Audit of {scope.task}")
    yield from paragraph("", wording.subtitle(audit), width)
    yield ""
    yield from paragraph("", wording.selection_finding(whole, scope), width)
    if not whole.predictions:
        return
    for attribute, selection in whole.selection.items():
        for label in selection.labels:
            yield from _table(tables.selection_table(attribute, selection, label, scope), width)
    yield from note_lines(wording.traffic_cautions(audit), width)
    yield ""
    if whole.run.figures.n:
        yield heading("The figures below cover only the predictions that have feedback.")
        yield from ("", render(Evaluation(runs=(whole.run,)), width))
        for each in tables.coverage_tables(whole.coverage):
            yield from _table(each, width)
        yield from note_lines(wording.feedback_cautions(whole, scope), width)
    else:
        yield from paragraph("", wording.without_recall(whole, scope), width)
    if audit.by_setup:
        yield from _table(tables.setups_table(audit), width)
    yield ""
    yield from paragraph("", wording.NO_LEGAL_CLAIM, width)


def _table(block: Table, width: int) -> Iterator[str | Text]:
    """A cell's details follow it, or if any take several lines, stand below it."""
    stacked = any("\n" in cell.detail for row in block.rows for cell in row)
    rows = [list(block.columns)]
    for row in block.rows:
        if stacked:
            lines = [[cell.text, *cell.detail.splitlines()] for cell in row]
            rows += map(list, zip_longest(*lines, fillvalue=""))
        else:
            rows.append(list(map(_on_one_line, row)))
    yield from ("", heading(block.title))
    yield from table(rows, width)
    yield from note_lines([block.note] if block.note else [], width)


def _on_one_line(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text
