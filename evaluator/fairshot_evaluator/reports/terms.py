"""Explains each term of a report right after the block in which a reader first meets it.

A page and the terminal show different blocks, so each renderer has this done to its own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fairshot_core.glossary import meaning, terms_in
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
    ReportSection,
    Scatter,
    TerminalOnly,
    Terms,
)


def page_with_terms(document: Document) -> Document:
    """Return the document as a page shows it, with its notes at the end of its opening."""
    glossary = Glossary()
    opening = list(glossary.explain([*document.opening, Notes(document.notes)]))
    sections = [
        ReportSection(section.title, list(glossary.explain(section.blocks, section.title)))
        for section in document.sections
    ]
    return replace(document, opening=opening, notes=(), sections=sections)


class Glossary:
    """Remembers which terms a reader has met."""

    def __init__(self, *, terminal: bool = False) -> None:
        self._terminal = terminal
        self._met: set[str] = set()
        self._met_in_folds: set[str] = set()

    def explain(
        self, blocks: Iterable[Block], title: str = "", *, folded: bool = False
    ) -> Iterator[Block]:
        """Yield the blocks, each followed by the terms that are new in it or in its heading."""
        headings = [title]
        for block in self._shown(blocks):
            if isinstance(block, Fold):
                inner = self.explain(block.blocks, block.summary, folded=not self._terminal)
                yield replace(block, blocks=list(inner))
                continue
            yield block
            if isinstance(block, Heading):
                headings.append(block.text)
                continue
            # A fold may never be opened, so its terms are explained again outside.
            met = self._met | self._met_in_folds if folded else self._met
            if new := [term for term in terms_in([*headings, *_words(block)]) if term not in met]:
                (self._met_in_folds if folded else self._met).update(new)
                yield Terms([(term, meaning(term)) for term in new])
            headings = []

    def _shown(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if not isinstance(block, InTerminal | TerminalOnly):
                yield block
            elif self._terminal or isinstance(block, InTerminal):
                yield from self._shown(block.blocks)


def _words(block: Block) -> Iterator[str]:
    """Yield a block's own words. The names in a table's first column are mostly the user's."""
    match block:
        case Paragraph(text):
            yield text
        case Lines(items) | Notes(items):
            yield from items
        case Definitions(items):
            yield from (text for item in items for text in item)
        case Facts(_, facts):
            yield from (text for fact in facts for text in (fact.name, fact.detail))
        case DataTable(title, columns, rows, note):
            yield from (title, *columns, *(row[0].detail for row in rows), note)
        case LineChart():
            yield from (block.title, block.x_title, block.y_title, block.note)
            yield from _words(block.table)
        case Scatter():
            yield from (block.x_title, block.y_title, *(text for _, text in block.legend))
            yield block.note
