"""An audit as text for a terminal: the report's findings and main tables."""

from collections.abc import Iterator
from itertools import zip_longest

from rich.text import Text

from fairshot_evaluator.auditing import tables, wording
from fairshot_evaluator.auditing.results import Audit
from fairshot_evaluator.report.sections.groups import by_group
from fairshot_evaluator.report.sections.labels import by_label
from fairshot_evaluator.reports.document import Block, Cell, Heading, Paragraph, Table
from fairshot_evaluator.reports.terminal import heading, joined, note_lines, paragraph, table

_MOST_LABELS = 8


def render_audit(audit: Audit, width: int) -> Text:
    return joined(
        [
            heading(f"Audit of {audit.scope.task}"),
            *paragraph("", wording.subtitle(audit), width),
            *(line for block in _blocks(audit) for line in _lines(block, width)),
            *note_lines(wording.cautions(audit), width),
        ]
    )


def _blocks(audit: Audit) -> Iterator[Block]:
    whole, figures = audit.whole, audit.whole.run.figures
    yield Paragraph(" ".join(wording.findings(audit)))
    if whole.selection:
        yield Paragraph(wording.ABOUT_SELECTION)
    for attribute, selection in whole.selection.items():
        for label in list(selection.labels)[:_MOST_LABELS]:
            yield tables.selection_table(attribute, selection, label, audit.scope)
        if len(selection.labels) > _MOST_LABELS:
            yield Paragraph(f"selection.csv has all {len(selection.labels):,} labels.")
    if figures.n:
        yield from list(by_group(figures)) or by_label(figures)
        yield from tables.coverage_tables(whole.coverage)
    if audit.by_setup:
        yield from tables.setup_tables(audit)


def _lines(block: Block, width: int) -> Iterator[str | Text]:
    yield ""
    match block:
        case Paragraph(text):
            yield from paragraph("", text, width)
        case Heading(text):
            yield heading(text)
        case Table(title, _, _, note):
            yield heading(title)
            yield from table(_rows(block), width)
            yield from paragraph("", note, width) if note else ()


def _rows(block: Table) -> list[list[str]]:
    """A cell's details follow it, or stand below it where one line would get too long."""
    rows = [list(block.columns)]
    if not any(row[0].detail or "\n" in cell.detail for row in block.rows for cell in row):
        return rows + [list(map(_on_one_line, row)) for row in block.rows]
    for row in block.rows:
        lines = [[cell.text, *cell.detail.splitlines()] for cell in row]
        rows += map(list, zip_longest(*lines, fillvalue=""))
    return rows


def _on_one_line(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text
