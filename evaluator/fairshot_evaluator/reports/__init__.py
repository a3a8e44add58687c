"""Reports: one document for each, rendered to the terminal, Markdown and HTML.

`document` defines the blocks that a report is made of, `text` writes its numbers and names, `terms`
explains its terms, and `terminal`, `markdown` and `html` render it. Those know nothing of runs, so
any command can use them. The other modules build the report on an evaluation, parts of which
`audit` and `tune` share.
"""

from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_core.storage import atomic_write
from fairshot_evaluator.reports.document import Document


def write_pages(document: Document, *, html: Path, markdown: Path) -> None:
    """Write the document as HTML and as Markdown, each file whole or not at all."""
    from fairshot_evaluator.reports.html import as_html
    from fairshot_evaluator.reports.markdown import as_markdown

    for path, text in {html: as_html(document), markdown: as_markdown(document)}.items():
        try:
            with atomic_write(path) as scratch:
                scratch.write_text(text, encoding="utf-8", newline="\n")
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Choose another folder."
            ) from error
