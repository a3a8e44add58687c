"""Renders a document as GitHub-flavoured Markdown, without pictures and quoted texts."""

import re
from collections.abc import Iterable, Iterator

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
    TableCell,
)
from fairshot_evaluator.reports.text import with_detail, without_controls

# Besides markup: mathematics, mentions, and what would become a link or start a list.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|$~&#@]|:(?=//)|(?<=www)\.|^[-+]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")


def as_markdown(document: Document) -> str:
    """Return the whole document as Markdown, in which every string stays plain text."""
    parts = [
        f"# {_escape(document.title)}",
        _escape(document.subtitle),
        _bold(" ".join(document.headline or document.finding)),
        *_render([*document.opening, Notes(document.notes)]),
    ]
    for section in document.sections:
        if blocks := list(_render(section.blocks)):
            parts += [f"## {_escape(section.title)}", *blocks]
    return "\n\n".join(filter(None, parts)) + "\n"


def _render(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case InTerminal(inner):
                yield from _render(inner)
            case Fold(summary, inner):
                yield f"<details><summary>\n\n{_escape(summary)}\n\n</summary>"
                yield from (*_render(inner), "</details>")
            case Heading(text):
                yield f"### {_escape(text)}"
            case Paragraph(text):
                yield _escape(text)
            case Lines(items):
                yield "\n".join(f"- {_escape(item)}" for item in items)
            case Notes(items):
                yield "\n>\n".join(f"> {_escape(item)}" for item in items)
            case Definitions(items):
                yield _terms(items)
            case Facts(title, facts):
                yield f"{_escape(title)}:"
                yield _terms((fact.name, with_detail(fact.value, fact.detail)) for fact in facts)
            case Quote(about):
                yield f"- {_escape(about)}"
            case DataTable(title, _, _, note):
                yield from (_bold(title), _table(block), _escape(note))
            case LineChart(table=table):
                yield from _render([table])


def _terms(terms: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{_escape(term)}:** {_escape(meaning)}" for term, meaning in terms)


def _table(table: DataTable) -> str:
    rows = [
        [_escape(column) for column in table.columns],
        ["---"] * len(table.columns),
        *([text for cell in row for text in _cells(cell)] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(cell: TableCell) -> list[str]:
    return [_escape(with_detail(cell.text, cell.detail))] + [""] * (cell.span - 1)


def _bold(text: str) -> str:
    return f"**{_escape(text)}**" if text else ""


def _escape(text: str) -> str:
    one_line = without_controls(" ".join(text.split()))
    return _LIST_NUMBER.sub(r"\1\\\2", _ACTIVE.sub(r"\\\g<0>", one_line))
