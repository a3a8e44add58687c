"""A report's page in Chromium: light and dark, wide and narrow, and on paper."""

import re
import subprocess
from datetime import date
from importlib.metadata import version

import pytest
from support.services import program

from fairshot_core.headline import Headline
from fairshot_evaluator.reports.document import (
    DataTable,
    Document,
    Fold,
    LineChart,
    LineSeries,
    Notes,
    Paragraph,
    TableCell,
)
from fairshot_evaluator.reports.html import as_html

CELLS = [
    TableCell("above", "small", heat=1),
    TableCell("below", heat=-1),
    TableCell("strong", "small", strong=True),
    TableCell("shaded", "small", shaded=True),
]
CHART = LineChart(
    title="Curve",
    x_title="x",
    y_title="y",
    series=[LineSeries(f"s{n}", [(0, n / 10), (1, 1)]) for n in range(8)],
    table=DataTable("Cells", list("abcde"), [[TableCell("row"), *CELLS]]),
)
REPORT = Document(
    title="Audit",
    subtitle="gpt-4",
    headline=Headline(f"Texts in “{'W' * 60}” fare worse.", "Surely.", "Run `fairshot tune`."),
    opening=[
        Paragraph("The recall."),
        Notes(["A caution."]),
        CHART,
        Fold("Outer", [Fold("Inner", [DataTable.plain(["Group"], [["folded twice"]])])]),
        Fold("Shots", [Paragraph("only on screen")], printed=False),
    ],
)
# For each text, and for each line of a chart: its colour, and the first background behind it.
COLOURS = """selector => [...document.querySelectorAll(selector)]
  .filter(it => it.checkVisibility())
  .map(it => {
    let behind = it;
    const background = () => getComputedStyle(behind).backgroundColor;
    while (background() == "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    const {color, fill, stroke} = getComputedStyle(it);
    return [{text: fill, polyline: stroke}[it.tagName] ?? color, background()];
  })"""
TEXT = "p, code, li, dt, dd, th, td, small, summary, text"


def luminance(colour):
    """As WCAG 2 defines it."""
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    red, green, blue = (
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def least_contrast(page, selector):
    pairs = [sorted(map(luminance, pair)) for pair in page.evaluate(COLOURS, selector)]
    return min((light + 0.05) / (dark + 0.05) for dark, light in pairs)


def background(page):
    return luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))


@pytest.fixture
def opened(page, tmp_path):
    (file := tmp_path / "report.html").write_text(as_html(REPORT), encoding="utf-8")
    page.goto(file.as_uri())
    return page


def test_both_themes_can_be_read_at_any_width_and_paper_stays_light(opened):
    for scheme in ("light", "dark"):
        for width in (1200, 320):
            opened.emulate_media(color_scheme=scheme)
            opened.set_viewport_size({"width": width, "height": 800})
            assert (background(opened) < 0.1) == (scheme == "dark")
            assert least_contrast(opened, TEXT) >= 4.5
            assert opened.evaluate("document.documentElement.scrollWidth") <= width
    assert least_contrast(opened, "polyline") >= 3
    opened.emulate_media(media="print")
    assert background(opened) == 1 and least_contrast(opened, TEXT) >= 4.5


def test_paper_has_the_folded_tables_and_says_what_made_it(opened, tmp_path):
    assert not opened.get_by_text("folded twice").is_visible()
    assert opened.locator("script").count() == 0
    opened.pdf(path=tmp_path / "report.pdf")
    printed = subprocess.check_output(
        [program("pdftotext"), tmp_path / "report.pdf", "-"], text=True
    )
    for words in ("folded twice", "gpt-4", f"{date.today():%b %Y}", version("fairshot")):
        assert words in printed
    assert "only on screen" not in printed
