"""Renders a document as text for a terminal, without pictures.

The text fits a width by wrapping prose and by splitting wide tables, and no figure is ever cut off.
Strings reach rich as `Text`, so nothing in them is read as markup.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Document,
    Facts,
    Fold,
    Heading,
    InTerminal,
    LineChart,
    Lines,
    Notes,
    Paragraph,
    Quote,
    TerminalOnly,
    Terms,
)
from fairshot_evaluator.reports.terms import Glossary
from fairshot_evaluator.reports.text import printable, with_detail

_GUTTER = 2
_WIDEST_PROSE = 100
_TERM_WIDTH = 20
_NARROWEST_NAMES = 8


def as_text(content: Document | Iterable[Block], width: int) -> Text:
    """Lay out the terminal's part of a document, or all of some blocks, in `width` columns.

    Print the result without wrapping it again.
    """
    blocks = _terminal_part(content) if isinstance(content, Document) else content
    return Text("\n\n").join(Text("\n").join(lines) for lines in _render(blocks, width) if lines)


def _terminal_part(document: Document) -> Iterator[Block]:
    if document.terminal_title:
        yield from (Heading(document.terminal_title), Paragraph(document.subtitle))
    blocks = [
        *_marked(document.opening),
        *(block for section in document.sections for block in _marked(section.blocks)),
        Notes(document.notes),
    ]
    if document.headline:
        yield from map(Paragraph, document.headline)
        yield from Glossary(terminal=True).explain(blocks)
    else:
        yield from blocks


def _marked(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, InTerminal | TerminalOnly):
            yield block
        elif isinstance(block, Fold):
            yield from _marked(block.blocks)


def _render(blocks: Iterable[Block], width: int) -> Iterator[list[Text]]:
    """Yield the groups of lines, between which there will be a blank one."""
    for block in blocks:
        match block:
            case InTerminal(inner) | TerminalOnly(inner):
                yield from _render(inner, width)
            case Fold(summary, inner):
                yield from _render([Heading(summary), *inner], width)
            case Heading(text):
                yield [Text(printable(text), style="bold")] if text else []
            case Paragraph(text):
                yield _wrap("", text, width)
            case Lines(items, wrap=False):
                yield [Text(printable(item)) for item in items]
            case Lines(items):
                indents = (" " * (len(item) - len(item.lstrip(" "))) for item in items)
                yield _hang(zip(indents, (item.lstrip(" ") for item in items), strict=True), width)
            case Notes(items):
                yield _hang((("Note: ", item) for item in items), width)
            case Definitions(items):
                terms = ((f"{printable(term)} ".ljust(_TERM_WIDTH), text) for term, text in items)
                yield _hang(terms, width)
            case Terms(items):
                lines = _hang((("  · ", f"{term}: {text}") for term, text in items), width)
                yield [Text(line.plain, style="dim") for line in lines]
            case Facts(title, facts):
                values = [(fact.name, with_detail(fact.value, fact.detail)) for fact in facts]
                yield from _render([Heading(title), Definitions(values)], width)
            case Quote(about, text):
                yield _hang([("", about), ("  ", text or "")], width)
            case DataTable(title, _, _, note):
                yield from _render([Heading(title)], width)
                *others, last = _tables(block, width)
                yield from (*others, last + _wrap("", note, width))
            case LineChart(table=table):
                yield from _render([table], width)


def _hang(items: Iterable[tuple[str, str]], width: int) -> list[Text]:
    return [line for lead, text in items for line in _wrap(lead, text, width)]


def _wrap(lead: str, text: str, width: int) -> list[Text]:
    """Wrap `text` after `lead`, with its further lines indented to match."""
    if not text:
        return []
    indent = cell_len(lead)
    lines = Text(printable(text)).wrap(Console(), max(1, min(width, _WIDEST_PROSE) - indent))
    return [
        Text((" " * indent if number else lead) + line.plain.rstrip())
        for number, line in enumerate(lines)
    ]


@dataclass(frozen=True, slots=True)
class _TextColumn:
    """One column of a table, with the width that it is drawn at."""

    heading: str
    cells: Sequence[str]
    width: int

    @classmethod
    def fitted(cls, heading: str, cells: Sequence[str], *, narrow: bool) -> "_TextColumn":
        """Size a column to its text. A `narrow` one wraps its heading to the width of its cells."""
        width = max([1, *map(cell_len, cells)])
        lines = [heading]
        if narrow:
            lines = textwrap.wrap(heading, width, break_long_words=False, break_on_hyphens=False)
        return cls("\n".join(lines), cells, max([width, *map(cell_len, lines)]))


def _tables(table: DataTable, width: int) -> Iterator[list[Text]]:
    """Yield the table in as many parts as its columns need, each with the rows' headings.

    Left to itself, rich would narrow the columns until the figures did not fit in them.
    """
    (corner, *names), *others = zip(*_text_rows(table), strict=True)
    name_width = max(map(cell_len, [corner, *names]))
    for narrow in (False, True):
        columns = [_TextColumn.fitted(head, cells, narrow=narrow) for head, *cells in others]
        room = width - sum(column.width + _GUTTER for column in columns)
        if name_width <= room:
            break
    # Long names are wrapped: to half of the width, or to less if one column needs the rest.
    beside_widest = width - max((column.width + _GUTTER for column in columns), default=0)
    most = max(_NARROWEST_NAMES, room, min(width // 2, beside_widest))
    first = _TextColumn(corner, names, max(1, min(name_width, most)))
    for part in _split(columns, width - first.width):
        yield _draw([first, *part])


def _text_rows(table: DataTable) -> list[list[str]]:
    """Return the header and the rows. Details follow their cells, or stand below if long."""
    stacked = any(row[0].detail or "\n" in cell.detail for row in table.rows for cell in row)
    rows: list[Sequence[str]] = [table.columns]
    for row in table.rows:
        lines: list[list[str]] = []
        for cell in row:
            details = cell.detail.splitlines()
            lines.append(
                [cell.text, *details] if stacked else [with_detail(cell.text, cell.detail)]
            )
            lines += [[]] * (cell.span - 1)
        rows += zip_longest(*lines, fillvalue="")
    return [list(map(printable, row)) for row in rows]


def _split(columns: Sequence[_TextColumn], width: int) -> list[list[_TextColumn]]:
    """Divide the columns into runs that each fit `width`, or hold a single column."""
    parts: list[list[_TextColumn]] = [[]]
    room = width
    for column in columns:
        if parts[-1] and column.width + _GUTTER > room:
            parts.append([])
            room = width
        parts[-1].append(column)
        room -= column.width + _GUTTER
    return parts


def _draw(columns: Sequence[_TextColumn]) -> list[Text]:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        table.add_column(
            Text(column.heading), width=column.width, overflow="fold", vertical="bottom"
        )
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*map(Text, row))
    # As wide as the table needs, so that a column which is wider than the terminal stays whole.
    console = Console(width=sum(column.width + _GUTTER for column in columns), legacy_windows=False)
    lines = console.render_lines(table, pad=False)
    return [Text("".join(segment.text for segment in line).rstrip()) for line in lines]
