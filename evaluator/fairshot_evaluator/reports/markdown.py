"""A page as GitHub-flavoured Markdown, without its charts and quoted texts."""

import re
from collections.abc import Iterable, Iterator

from fairshot_evaluator.reports.document import (
    Block,
    Notes,
    TableCell,
    Definitions,
    Facts,
    Fold,
    Heading,
    Document,
    Paragraph,
    Quote,
    DataTable,
)

# Besides markup: mathematics, mentions, and what would become a link or start a list.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|$~&#@]|:(?=//)|(?<=www)\.|^[-+]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")


def as_markdown(page: Document) -> str:
    parts = [
        f"# {_escape(page.title)}",
        _escape(page.subtitle),
        f"**{_escape(' '.join(page.finding))}**",
        *_blocks(page.opening),
    ]
    for section in page.sections:
        if section.blocks:
            parts += [f"## {_escape(section.title)}", *_blocks(section.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Paragraph(text):
                yield _escape(text)
            case Heading(text):
                yield f"### {_escape(text)}"
            case Notes(items):
                yield "\n>\n".join(f"> {_escape(item)}" for item in items)
            case Facts(title, facts):
                yield f"{_escape(title)}:"
                yield _terms((fact.name, _detailed(fact.value, fact.detail)) for fact in facts)
            case Definitions(terms):
                yield _terms(terms)
            case DataTable():
                yield from (f"**{_escape(block.title)}**", _table(block), _escape(block.note))
            case Quote(about):
                yield f"- {_escape(about)}"
            case Fold(summary, folded):
                yield f"<details><summary>\n\n{_escape(summary)}\n\n</summary>"
                yield from (*_blocks(folded), "</details>")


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
    return [_escape(_detailed(cell.text, cell.detail))] + [""] * (cell.span - 1)


def _detailed(text: str, detail: str) -> str:
    return f"{text} ({'; '.join(detail.splitlines())})" if detail else text


def _escape(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _ACTIVE.sub(r"\\\g<0>", " ".join(text.split())))
