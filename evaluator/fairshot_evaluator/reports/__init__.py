"""A report as a tree of blocks, and its HTML and Markdown forms. Nothing here knows of runs."""

from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_core.storage import replacing
from fairshot_evaluator.reports.document import Document
from fairshot_evaluator.reports.html import as_html
from fairshot_evaluator.reports.markdown import as_markdown


def write_page(page: Document, *, html: Path, markdown: Path | None) -> None:
    files = {html: as_html(page)} | ({markdown: as_markdown(page)} if markdown else {})
    for path, text in files.items():
        try:
            with replacing(path) as scratch:
                scratch.write_text(text, encoding="utf-8", newline="\n")
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Choose another folder."
            ) from error
