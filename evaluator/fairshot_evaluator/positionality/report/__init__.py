"""The positionality report. It is for passing on, so it says nothing of a small group."""

import logging
from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_core.outputs import may_hold_work, record_beside
from fairshot_core.storage import back_up, replacing
from fairshot_evaluator.positionality.findings import Findings
from fairshot_evaluator.positionality.report import comparisons, heat_map
from fairshot_evaluator.positionality.report.disagreements import disagreements
from fairshot_evaluator.positionality.report.shown import Shown
from fairshot_evaluator.positionality.report.statement import data_statement, method
from fairshot_evaluator.reports.document import Cautions, Page, Section
from fairshot_evaluator.reports.html import as_html
from fairshot_evaluator.reports.markdown import as_markdown
from fairshot_evaluator.reports.text import name
from fairshot_evaluator.wording import counted

__all__ = ["write_report"]

log = logging.getLogger(__name__)


def write_report(findings: Findings, out: Path, *, min_annotators: int) -> Path:
    """`out` is the HTML file, whose path is returned, or a folder, which gets Markdown too."""
    # Not report.html, which in a run folder is taken.
    html = out if out.suffix.lower() in (".html", ".htm") else out / "positionality.html"
    page = _outline(findings, min_annotators)
    _write(html, as_html(page))
    if html != out:
        _write(html.with_suffix(".md"), as_markdown(page))
    return html


def _write(path: Path, text: str) -> None:
    try:
        if may_hold_work(path):
            log.warning(f"{path} may hold your own work, so it is kept as {back_up(path)}.")
        with replacing(path) as scratch:
            scratch.write_bytes(text.encode())
        record_beside(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another folder."
        ) from error


def _outline(findings: Findings, min_annotators: int) -> Page:
    ratings, shown = findings.ratings, Shown(findings.analysis, min_annotators)
    subtitle = [
        name(Path(ratings.table.source).name),
        counted(len(ratings.item.codes), "rating"),
        counted(len(ratings.item.values), "item"),
        counted(len(ratings.annotator.values), "annotator"),
    ]
    cautions = [*shown.omissions(), *(findings.cautions() if shown.everyone else ())]
    return Page(
        title="Whose judgement the labels and models reflect",
        subtitle=" · ".join(subtitle),
        finding=comparisons.finding(shown),
        opening=[Cautions(cautions)],
        sections=[
            Section("How closely each group is followed", list(heat_map.heat_map(shown))),
            Section("Whether the choice of shots moves it", list(heat_map.shifts(shown))),
            Section("Groups compared like for like", list(comparisons.like_for_like(shown))),
            Section("Where a group most disagrees", list(disagreements(findings, shown))),
            Section("Data statement", list(data_statement(findings, shown))),
            Section("Method", list(method(findings))),
        ],
    )
