"""Plain-text layout that fits a width by wrapping and splitting, and never cuts anything off."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_GUTTER = "  "
_WIDEST_PROSE = 100
_NAME_WIDTH = 20


def printable(text: str) -> str:
    """Spell out control characters, so that nothing in a user's file can steer the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def paragraph(lead: str, text: str, width: int) -> list[str]:
    """`text` after `lead`, with further lines indented to match."""
    # Unlike textwrap, rich knows that some characters are two columns wide.
    lines = Text(printable(text)).wrap(Console(), max(1, min(width, _WIDEST_PROSE) - len(lead)))
    return [
        (" " * len(lead) if number else lead) + line.plain.rstrip()
        for number, line in enumerate(lines)
    ]


def heading(text: str) -> Text:
    return Text(printable(text), style="bold")


def facts(named: Iterable[tuple[str, str]], width: int) -> Iterator[str]:
    for name, value in named:
        yield from paragraph(name.ljust(_NAME_WIDTH), value, width)


def note_lines(notes: Iterable[str], width: int) -> list[str]:
    lines = [line for note in notes for line in paragraph("Note: ", note, width)]
    return ["", *lines] if lines else []


def joined(lines: Iterable[str | Text]) -> Text:
    return Text("\n").join(Text(line) if isinstance(line, str) else line for line in lines)


def table(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """The first row is the header. Columns that do not fit go below, beside the names again."""
    names, *columns = zip(*([printable(cell) for cell in row] for row in rows), strict=True)
    name_width = max(size for size in [0, *map(cell_len, names)] if size <= width // 2)
    blocks = _blocks([_Column([head], body) for head, *body in columns], width - name_width)
    if len(blocks) > 1:
        blocks = _blocks([_narrow(head, body) for head, *body in columns], width - name_width)
    return [line for block in blocks for line in _lines(names, name_width, block)]


@dataclass(frozen=True, slots=True)
class _Column:
    head: list[str]
    body: list[str]

    @property
    def width(self) -> int:
        return len(_GUTTER) + max(map(cell_len, self.head + self.body))


def _narrow(head: str, body: list[str]) -> _Column:
    width = max(map(cell_len, body))
    return _Column(textwrap.wrap(head, width, break_long_words=False, break_on_hyphens=False), body)


def _blocks(columns: Sequence[_Column], width: int) -> list[list[_Column]]:
    blocks: list[list[_Column]] = []
    room = 0
    for column in columns:
        if column.width > room:
            blocks.append([])
            room = width
        blocks[-1].append(column)
        room -= column.width
    return blocks


def _lines(names: Sequence[str], name_width: int, block: Sequence[_Column]) -> Iterator[str]:
    widths = [column.width for column in block]
    height = max(len(column.head) for column in block)

    def row(name: str, *cells: str) -> Iterator[str]:
        if cell_len(name) > name_width:
            yield name
            name = ""
        padded = (_padded(_GUTTER + cell, size) for cell, size in zip(cells, widths, strict=True))
        yield (_padded(name, name_width) + "".join(padded)).rstrip()

    yield ""
    heads = [[names[0]], *(column.head for column in block)]
    for cells in zip(*([""] * (height - len(head)) + head for head in heads), strict=True):
        yield from row(*cells)
    yield "─" * (name_width + sum(widths))
    for cells in zip(names[1:], *(column.body for column in block), strict=True):
        yield from row(*cells)


def _padded(text: str, size: int) -> str:
    return text + " " * (size - cell_len(text))
