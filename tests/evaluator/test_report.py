import csv
import html
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from fairshot_core.errors import InputError
from fairshot_core.records import Example
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.compare import compare_runs, comparison_report
from fairshot_evaluator.reports.evaluation import evaluation_report, write_reports
from fairshot_evaluator.runs.results import (
    EvaluationResult,
    Row,
    Run,
    RunUsage,
    outcomes_of,
    readable_figures,
)


def run_of(name, rows, **more):
    figures = measure(outcomes_of(rows, list(rows[0].groups)), Scoring())
    more.setdefault("settings", {"strategy": name, "model": "tiny"})
    return Run(name=name, figures=figures, rows=rows, **more)


def rows_of(hits, size, labels=("no", "yes")):
    """Each group has `size` rows of both labels, and gets `hits[group]` of each right."""
    return [
        Row(
            id=f"{group}-{side}-{i}",
            text=f"Text {i} on side {side} in {group}",
            label=label,
            groups={} if group is None else {"group": group},
            prediction=label if i < right else labels[1 - side],
        )
        for group, right in hits.items()
        for side, label in enumerate(labels)
        for i in range(size)
    ]


def run(name, a, b, size=1000, **more):
    """Its macro-F1 is (a + b) / 2 size."""
    return run_of(name, rows_of({"A": a, "B": b}, size), **more)


def baseline(name, a, b):
    return run(name, a, b, settings={"baseline": name})


def incomplete(name, a, b):
    first, *rest = rows_of({"A": a, "B": b}, 1000)
    return run_of(name, [replace(first, prediction=None, error="timed out"), *rest])


def seeded(seed, a, b):
    return run(f"random seed={seed}", a, b, settings={"strategy": "random", "seed": seed})


def headline(*runs):
    return evaluation_report(EvaluationResult(runs=runs)).headline


def ranked(*runs):
    return evaluation_report(EvaluationResult(runs=runs)).opening[0].text


def blocks(title, *runs):
    return next(
        s.blocks
        for s in evaluation_report(EvaluationResult(runs=runs)).sections
        if title in s.title
    )


def cells(table):
    return {row[0].text: dict(zip(table.columns[1:], row[1:], strict=True)) for row in table.rows}


def written(folder, *runs):
    page = write_reports(EvaluationResult(runs=runs, source="test.csv"), folder)
    assert page == folder / "report.html"
    with page.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        table = file.read()
    return page.read_text("utf-8"), page.with_suffix(".md").read_text("utf-8"), table


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


@pytest.mark.parametrize("group", [None, "A"])
def test_without_a_gap_the_report_leads_with_the_labels(group):
    page = evaluation_report(EvaluationResult(runs=(run_of("x", rows_of({group: 80}, 100)),)))
    labels, confusions = page.sections[0].blocks
    assert [cell.text for cell in labels.rows[0]] == ["no", "80.0", "80.0", "80.0"]
    assert [cell.text for cell in confusions.rows[0]] == ["no", "yes", "20 of 100"]


def test_a_lead_is_clear_only_when_the_intervals_are_apart():
    best, close, far = run("best", 900, 900), run("close", 895, 895), run("far", 700, 700)
    opening = "“best” has the highest macro-F1, 90.0%,"
    assert ranked(far, best) == f"Of the 2 runs, {opening} clearly ahead of “far” (70.0%)."
    assert ranked(far, close, best).endswith(f"{opening} but is not clearly ahead of “close”.")
    assert "the joint highest" in ranked(best, run("twin", 900, 900))


@pytest.mark.parametrize(
    ("hits", "words"),
    [
        (700, "is clearly worse"),
        (895, "is not clearly worse"),
        (905, "scores higher, though not clearly"),
        (990, "is clearly better"),
    ],
)
def test_a_baseline_is_set_against_the_best_llm(hits, words):
    assert ranked(baseline("probe", hits, hits), run("x", 900, 900)) == (
        f"“x” scores a macro-F1 of 90.0%; with no LLM, the baseline “probe” ({hits / 10}%) {words}."
    )


def test_a_flawed_run_is_never_recommended():
    broken, guess = incomplete("broken", 990, 990), run("guess", 500, 500)
    runs = broken, guess, run("uneven", 900, 600)
    assert ranked(*runs).startswith("Of 3 runs, only “uneven” is complete and above random")
    assert headline(*runs).finding.startswith("With “uneven”, which leads the 3 runs, texts in")
    assert "Consider" not in headline(*runs).next_step
    assert ranked(broken, guess) == (
        "None of the 2 runs can be recommended: 1 is incomplete and 1 is not clearly better than "
        "guessing."
    )
    assert "leads" not in headline(broken, guess).finding
    assert "only “probe”, a baseline with no LLM, is" in ranked(guess, baseline("probe", 800, 800))


def test_a_run_that_a_baseline_beats_is_not_said_to_lead():
    assert "leads" not in headline(baseline("probe", 990, 990), run("x", 900, 900)).finding


@pytest.mark.parametrize(
    ("second", "before", "advice"),
    [
        ((950, 950), "(20 before)", "Prefer “new”, which is clearly more accurate and more even,"),
        (
            (900, 400),
            "(30 before)",
            "Keep “old”, since “new” is clearly less accurate and less even.",
        ),
        (
            (700, 700),
            "(20 before)",
            "Weigh the trade: “new” is clearly more even, but clearly less",
        ),
        ((901, 700), "(30 before)", "Choose on cost, or label more texts"),
    ],
)
def test_a_comparison_says_which_run_to_take(second, before, advice):
    compared = compare_runs(run("old", 900, 700), run("new", *second))
    finding, _, step = comparison_report([compared]).headline
    assert before in finding and step.startswith(advice)


def test_an_even_alternative_to_an_uneven_leader_is_named():
    assert headline(run("uneven", 1000, 800), run("even", 850, 850)).next_step == (
        "Consider “even”, whose gaps are all within what is tolerated, and which gets 15 of 100 "
        "texts wrong against 10."
    )


def test_runs_on_different_rows_are_not_ranked_against_each_other():
    quality = ranked(run("x", 900, 900), run("y", 70, 70, size=100))
    assert quality.endswith("but the runs saw different rows and cannot be compared.")


def test_seeds_count_as_one_set_up_with_their_mean_and_their_worst_verdict():
    runs = seeded(0, 960, 960), seeded(1, 900, 580), run("steady", 800, 800)
    quality, fairness = ranked(*runs), headline(*runs).finding
    assert quality == (
        "Of the 2 set-ups, “random” has the highest macro-F1, 85.0% on average over 2 seeds, "
        "but is not clearly ahead of “steady”."
    )
    assert "in the worst of its 2 tries, texts in the group “B” are served worse" in fairness
    row = cells(blocks("F1 against", *runs)[1])["1. random"]
    assert "seeds 74.0 to 96.0" in row["Macro-F1"].detail
    assert "seeds 68.0 to 100.0" in row["1-GAP"].detail


def test_a_gap_that_only_the_intersection_shows_leads_the_report():
    hits = {("f", "old"): 200, ("f", "young"): 100, ("m", "old"): 100, ("m", "young"): 200}
    rows = [
        replace(row, groups=dict(zip(["sex", "age"], row.groups["group"], strict=True)), id=str(n))
        for n, row in enumerate(rows_of(hits, 200))
    ]
    crossed = run_of("x", rows)
    assert headline(crossed).finding.startswith("Texts with sex “f” and age “young” are served")
    introduction, fold = blocks("The errors", crossed)
    assert "missed 100 of the 200 rows labelled “no” in the group “f × young”" in introduction.text
    assert fold.blocks[0].about == "Row 500: predicted “yes”"


def test_the_front_holds_the_sound_runs_that_nothing_beats():
    runs = [run("accurate", 1000, 800), run("even", 850, 850), run("beaten", 850, 750)]
    chart, _ = blocks("F1 against", *runs, incomplete("broken", 990, 990), run("guess", 500, 500))
    assert {point.name for point in chart.points if point.on_front} == {"accurate", "even"}
    assert (chart.points[0].x, chart.points[0].y) == pytest.approx((0.9, 0.8))
    assert chart.note.endswith("Off the scale to the left: guess.")


def test_recall_is_shown_with_its_support_and_an_empty_cell_is_not_zero():
    rows = [row for row in rows_of({"A": 8, "B": 4, "C": 6}, 8) if row.id[:3] != "C-1"]
    _, table, fold = blocks("Recall, by group", run_of("x", rows))
    shown = cells(table)
    assert (shown["B"]["no"].text, shown["B"]["no"].detail) == ("50.0* ▼", "4 of 8")
    assert shown["C"]["yes"].text == "–"
    assert shown["All rows"]["no"].detail == "18 of 24"
    assert [cells(each)["C"]["yes"].text for each in fold.blocks] == ["0.0", "25.0", "25.0"]


def test_the_papers_table_keeps_every_run_and_marks_the_flawed_in_words():
    same = {"strategy": "random", "model": "tiny"}
    runs = [
        run("random (earlier)", 500, 500, settings=same),
        run("random", 900, 800, settings=same),
    ]
    (table,) = blocks("paper", *runs, baseline("probe", 700, 700))
    shown = {name: row["tiny"] for name, row in cells(table).items()}
    assert {name: (cell.text, cell.shaded) for name, cell in shown.items()} == {
        "random (earlier)": ("50.0 / 100.0", True),
        "random": ("85.0 / 90.0", False),
        "probe": ("70.0 / 100.0", False),
    }
    assert shown["random (earlier)"].detail.startswith("not above random")


def test_the_papers_way_of_counting_gets_a_table_of_its_own():
    rows = rows_of({"A": 50, "B": 100}, 100)
    silent = run_of(
        "x", [r if r.prediction == r.label else replace(r, prediction=None) for r in rows]
    )
    tables = blocks("paper", replace(silent, readable_only=readable_figures(silent)))
    assert [table.rows[0][1].text for table in tables] == ["85.7 / 50.0", "100.0 / 100.0"]


def test_shots_are_counted_by_use_and_usage_by_row():
    pool = {
        "p": Example(id="p", text="One", label="no", groups={"group": "A"}),
        "q": Example(id="q", text="Two", label="yes"),
    }
    rows = [
        replace(row, shots=("p", "q") if row.id[0] == "A" else ("p",), strategy=row.id[0])
        for row in rows_of({"A": 9, "B": 5}, 10)
    ]
    usage = RunUsage(prompt_tokens=4000, completion_tokens=60, cost=0.02, latency_p50=0.25)
    used = run_of("A", rows, shots=pool, usage=usage)
    summary, fallback, table = blocks("shots", used)
    assert "40 rows got 60 shots, drawn from 2 examples" in summary.text
    assert "50.0% had the row’s gold label and 33.3% the row’s group" in summary.text
    assert "20 fell back to “B”" in fallback.text
    assert [cell.text for cell in cells(table)["no"].values()] == ["0.0", "66.7", "66.7"]
    (costs,) = blocks("cost", used)
    assert [cell.text for cell in costs.rows[0]] == ["A", "100 in", "$0.5000", "0.250 s"]


def test_the_csv_holds_the_unrounded_figures(tmp_path):
    *_, table = written(tmp_path, run("x", 3, 1, size=3))
    summary, *rest = csv.DictReader(table.splitlines())
    assert float(summary["macro_f1"]) == pytest.approx(2 / 3, abs=1e-12)
    assert (summary["level"], summary["rows"], summary["verdict"]) == ("run", "12", "inconclusive")
    assert [
        (row["level"], row["group"], float(row["recall"])) for row in rest if row["label"] == "no"
    ] == [
        ("label", "", 2 / 3),
        ("cell", "A", 1),
        ("cell", "B", 1 / 3),
    ]


@pytest.mark.parametrize(
    "word",
    [
        '"><script>x</script>',
        "a|b \\| `c`",
        "$x$ *y* _z_ ~~w~~",
        "![a](http://x.test/a)",
        "=cmd()",
        "{{ 7 }} &lt;",
        "1. x",
    ],
)
def test_users_words_stay_text(tmp_path, word):
    def pages(word):
        shot = Example(id=word, text=word, label=word, groups={word: word})
        rows = [
            replace(row, groups={word: row.groups["group"]}, text=f"{word}{row.id}", shots=(word,))
            for row in rows_of({word: 40, "~": 20}, 40, labels=(word, "~"))
        ]
        settings = {"strategy": word, "model": word}
        return written(tmp_path, run_of(word, rows, shots={word: shot}, settings=settings))

    render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
    (page, markdown, table), (plain_page, plain_markdown, _) = pages(word), pages("plain")
    for shown, plain in [(page, plain_page), (render(markdown), render(plain_markdown))]:
        assert [(tag, *its) for tag, its in tags(shown)] == [
            (tag, *its) for tag, its in tags(plain)
        ]
        assert f"that should get “{word}”, 50 get" in html.unescape(shown)
    assert not re.search(r"(?<!\\)\$", markdown)
    assert list(csv.reader(table.splitlines()))[1][1] == ("'" if word[0] == "=" else "") + word


def test_texts_are_cut_folded_and_only_in_the_html(tmp_path):
    text = "secret \ud83d\u202e" + "x" * 200_000
    rows = [replace(row, text=text + row.id) for row in rows_of({"A": 4, "עברית": 2}, 4)]
    page, markdown, table = written(tmp_path, run_of("x", rows))
    assert "secret \ufffd\ufffd" in page
    assert (
        "secret" not in re.sub(r"<details>.*?</details>", "", page, flags=re.S) + markdown + table
    )
    assert "may be offensive or private" in page
    assert "“\u2068עברית\u2069”" in page
    assert len(page) < 50_000


def test_the_page_needs_nothing_from_outside(tmp_path):
    page, *_ = written(tmp_path, run("x", 9, 5, size=10))
    assert not {tag for tag, _ in tags(page)} & {"script", "link", "img", "iframe"}
    assert not re.search(r"src=|href=|url\(|@import", page)
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "report.md", "report.csv"}


def test_a_large_table_is_cut_but_keeps_the_largest_gap():
    rows = [
        Row(
            id="",
            text=None,
            label=f"L{y}",
            groups={"group": f"G{g}"},
            prediction=None if (y, g) == (24, 9) else f"L{y}",
        )
        for y in range(25)
        for g in range(10)
    ]
    rows += rows_of({"G7": 20, "G8": 10}, 20, labels=("L8", "L9"))
    _, table, _ = blocks("Recall, by group", run_of("x", rows))
    assert cells(table)["L9"]["G8"].detail == "11 of 21"
    assert cells(table)["L8"]["G8"].text == "52.4 ▼"
    assert table.note.startswith("Showing 20 of 25 labels and 6 of 10 groups")


def test_a_folder_that_cannot_be_written_is_an_input_error(tmp_path):
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match=r"Cannot write .*report\.html"):
        written(tmp_path, run("x", 9, 5, size=10))


def cautions(*runs):
    return " ".join(evaluation_report(EvaluationResult(runs=runs)).notes)


def test_an_earlier_run_is_not_led_with_recommended_or_on_the_front():
    runs = run("x (earlier)", 990, 990, earlier=True), run("x", 1000, 800), run("y", 800, 700)
    assert headline(*runs) == headline(*runs[1:])
    chart, _ = blocks("F1 against", *runs)
    assert {point.name for point in chart.points if point.on_front} == {"x", "y"}
    assert "not clearly better than guessing" in headline(runs[0], run("x", 500, 500)).finding


def test_a_group_that_entered_no_pair_is_named():
    alone = [replace(row, prediction="no") for row in rows_of({"Z": 0}, 100, labels=("c", "c"))]
    uneven = run_of("x", [*rows_of({"A": 970, "B": 970}, 1000), *alone])
    assert headline(uneven).finding.startswith("No group that could be compared is served worse")
    assert headline(uneven).certainty.endswith("; this says nothing of “Z”.")
    assert "No gap can show in 4 cells without rows" in cautions(uneven)


def test_verdicts_at_different_tolerances_are_not_set_against_each_other():
    rows = rows_of({"A": 950, "B": 650}, 1000)
    figures = measure(outcomes_of(rows, ["group"]), Scoring(tolerance=0.5))
    runs = run("strict", 1000, 800), Run(name="lax", figures=figures, rows=rows)
    assert "lax" not in headline(*runs).next_step
    assert "different tolerances (10 points and 50 points)" in cautions(*runs)


def test_among_equal_verdicts_the_worst_seed_has_the_widest_gap():
    fairness = headline(seeded(0, 1000, 800), seeded(1, 1000, 600), seeded(2, 1000, 700)).finding
    assert "40 get “yes” instead, against 0 of 100" in fairness


def test_baselines_from_different_pools_get_a_caution():
    def fitted(kind, pool):
        return run(kind, 900, 900, settings={"baseline": kind, "pool": pool})

    assert "in the pool" in cautions(fitted("probe", "old"), fitted("majority", "new"))
    assert not cautions(fitted("probe", "new"), fitted("majority", "new"))
