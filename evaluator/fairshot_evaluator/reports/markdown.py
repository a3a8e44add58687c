"""Renders a document as GitHub-flavoured Markdown, without pictures and quoted texts."""

import re
from collections.abc import Iterable, Iterator

from fairshot_core.headline import around_commands
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Document,
    Facts,
    Fold,
    Heading,
    LineChart,
    Lines,
    Notes,
    Paragraph,
    Quote,
    TableCell,
    Terms,
)
from fairshot_evaluator.reports.terms import page_with_terms
from fairshot_evaluator.reports.text import with_detail, without_controls, written_today

# Besides markup: mathematics, mentions, and what would become a link or start a list.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|$~&#@]|:(?=//)|(?<=www)\.|^[-+]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")


def as_markdown(document: Document) -> str:
    """Return the whole document as Markdown, in which every string stays plain text."""
    document = page_with_terms(document)
    parts = [
        f"# {_escape(document.title)}",
        _escape(document.subtitle),
        *(f"**{_with_commands(sentence)}**" for sentence in document.headline or ()),
        *_render(document.opening),
    ]
    for section in document.sections:
        if blocks := list(_render(section.blocks)):
            parts += [f"## {_escape(section.title)}", *blocks]
    return "\n\n".join(filter(None, [*parts, f"{written_today()}."])) + "\n"


def _render(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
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
            case Terms(items):
                yield "  \n".join(f"*{_escape(term)}:* {_escape(text)}" for term, text in items)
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


def _with_commands(sentence: str) -> str:
    parts = enumerate(around_commands(_one_line(sentence)))
    return "".join(f"`{part}`" if at % 2 else _ACTIVE.sub(r"\\\g<0>", part) for at, part in parts)


def _one_line(text: str) -> str:
    return without_controls(" ".join(text.split()))


def _escape(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _ACTIVE.sub(r"\\\g<0>", _one_line(text)))
