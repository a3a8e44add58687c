"""The terminal, Markdown and HTML render one document, and so agree."""

import html
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from fairshot_core.headline import Headline
from fairshot_core.stats import Outcomes, Scoring, measure
from fairshot_evaluator.reports import text
from fairshot_evaluator.reports.document import (
    DataTable,
    Definitions,
    Document,
    Fact,
    Facts,
    Fold,
    Heading,
    InTerminal,
    LineChart,
    Lines,
    LineSeries,
    Notes,
    Paragraph,
    ReportSection,
    TableCell,
    TerminalOnly,
)
from fairshot_evaluator.reports.evaluation import evaluation_report, terminal_report
from fairshot_evaluator.reports.html import as_html
from fairshot_evaluator.reports.markdown import as_markdown
from fairshot_evaluator.reports.terminal import as_text
from fairshot_evaluator.runs.results import EvaluationResult, Run


def as_read(document):
    """What a reader sees in the terminal, in Markdown and in HTML, each on one line."""
    pages = (
        MarkdownIt("commonmark").enable("table").render(as_markdown(document)),
        as_html(document),
    )
    bare = (html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", p, flags=re.S)) for p in pages)
    return [" ".join(form.split()) for form in (as_text(document, 80).plain, *bare)]


def report_with(p_value):
    predicted = ["yes"] * 45 + ["no"] * 5 + ["yes"] * 37 + ["no"] * 13
    outcomes = Outcomes(gold=["yes"] * 100, predicted=predicted, groups={"g": "a" * 50 + "b" * 50})
    figures = measure(outcomes, Scoring())
    groups = figures.first_attribute
    groups = replace(groups, assessment=replace(groups.assessment, p_value=p_value))
    runs = (Run(name="x", figures=replace(figures, attributes={"g": groups})),)
    return runs, evaluation_report(EvaluationResult(runs=runs))


@pytest.mark.parametrize(("p_value", "shown"), [(100 / 2001, "0.049"), (101 / 2001, "0.050")])
def test_a_p_value_near_the_threshold_reads_the_same_everywhere(p_value, shown):
    for form in as_read(report_with(p_value)[1]):
        assert set(re.findall(r"ermutation test:? p = ([\d.]+)", form)) == {shown}


def test_what_the_command_prints_is_the_reports_own_part_and_the_pages_have_its_facts():
    runs, report = report_with(0.5)
    printed = as_text(terminal_report(runs), 200).plain
    assert printed in as_text(report, 200).plain
    facts = " ".join(printed.split("\n\n")[4].split())
    _, markdown, page = as_read(report)
    assert facts in page
    assert facts.replace(":", "") in markdown.replace(":", "")


def test_a_percentage_has_the_digits_of_its_fraction():
    for value in (hits / 2000 for hits in range(2001)):
        assert int(text.percent(value).replace(".", "")) == int(text.figure(value).replace(".", ""))


def test_each_form_shows_every_block_that_is_meant_for_it_as_plain_text():
    words = [f"[bold]<b>*{number}*:smile:" for number in range(14)]
    both = [
        Heading(words[2]),
        Paragraph(words[3]),
        Lines([words[4]]),
        Notes([words[5]]),
        Definitions([(words[6], words[7])]),
        Facts("Key", [Fact("F1", words[8])]),
        Fold(
            words[9],
            [DataTable(words[10], ["", words[11]], [[TableCell("a"), TableCell(*words[12:])]])],
        ),
    ]
    blocks = [InTerminal(both), Paragraph("on pages"), TerminalOnly([Paragraph("private")])]
    terminal, *pages = as_read(
        Document(
            title="T",
            headline=Headline(words[0], "b", "c"),
            notes=words[1:2],
            sections=[ReportSection("S", blocks)],
        )
    )
    assert all(word in form for word in words for form in (terminal, *pages))
    assert ("private" in terminal, "on pages" in terminal) == (True, False)
    assert all("on pages" in page and "private" not in page for page in pages)


def test_control_characters_reach_no_form():
    document = Document(title="T", headline=Headline("a\x1b[2J\ud83d", "b", "c"))
    for form in as_read(document):
        assert form.isprintable()


@pytest.mark.parametrize("width", [1, 12, 30, 60])
def test_a_narrow_terminal_cuts_no_figure(width):
    figures = [f"0.{n}25 [0.{n}00, 0.{n}50]" for n in range(6)]
    table = DataTable.plain(["Run", *"ABCDEF"], [["a run with a very long name", *figures]])
    shown = as_text([table], width).plain
    assert all(figure in shown for figure in figures)
    assert width < 30 or max(map(cell_len, shown.splitlines())) <= width


def test_a_line_chart_has_its_table_everywhere_and_its_names_stay_text():
    chart = LineChart(
        title="Curve",
        x_title="x",
        y_title="y",
        series=[LineSeries("<b>all</b>", [(0.5, 0.4), (0.9, 0.8)], strong=True)],
        table=DataTable.plain(["Said", "Right"], [["50.0", "40.0"]]),
        diagonal="even",
    )
    document = Document(title="Report", opening=[InTerminal([chart])])
    assert all("50.0 40.0" in form for form in as_read(document))
    assert "<b>" not in as_html(document)
    assert as_html(document).count("<polyline") == 2  # For a wide page, and for a narrow one.


def test_every_form_opens_with_the_same_three_sentences():
    said = Headline("Texts in “`b`” fare worse.", "Surely.", "Run `fairshot tune a_b`.")
    for form in as_read(Document(title="T", headline=said, opening=[InTerminal([Paragraph("x")])])):
        assert re.search(r"“`b`” fare worse\. Surely\. Run `?fairshot tune a_b`? ?\. x", form)


def test_a_term_is_explained_once_where_each_reader_first_meets_it():
    blocks = [
        Paragraph("The label “precision” is no term."),
        Fold("More", [Paragraph("Folded recall.")]),
        Paragraph("Open recall."),
        InTerminal([Paragraph("Printed recall."), Paragraph("Recall again.")]),
    ]
    terminal, *pages = as_read(Document(title="T", headline=Headline(*"abc"), opening=blocks))
    explained = r"(\w+) recall\.\W+Recall: Of the rows that should"
    assert re.findall(explained, terminal) == ["Printed"]
    for page in pages:
        assert re.findall(explained, page) == ["Folded", "Open"]
        assert "Precision:" not in page
