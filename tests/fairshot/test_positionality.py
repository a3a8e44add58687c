"""`fairshot positionality` on made-up ratings, and through the real proxy to a fake backend."""

import json
import random
from pathlib import Path

import krippendorff
import numpy as np
import pytest
from aiohttp import web
from scipy.stats import pearsonr
from support.project import write_project
from support.proxy import running
from support.upstream import Upstream

from fairshot_core.tables import write_table
from fairshot_evaluator.annotation.export import StudyStatement, write_statement

COLUMNS = ("item", "annotator", "rating", "text", "label", "gender", "unused")
GROUPS = {"woman": 8, "man": 6, "rare": 2}
LABELS = np.arange(30) % 2
TEXTS = [
    f"<b>{('billing', 'refund')[label]}</b> {('billing', 'refund')[label]} {at}"
    for at, label in enumerate(LABELS)
]
BY_GENDER = ("positionality", "r.csv", "--by", "gender")


def matrix(group):
    """People × items, from 1 to 5. Women follow the label, and the others do not."""
    chance = np.random.default_rng(len(group))
    lean = 2 * LABELS - 1 if group == "woman" else np.arange(30) % 3 - 1
    return np.clip(np.round(3 + lean + chance.normal(0, 0.7, (GROUPS[group], 30))), 1, 5)


ROWS = [
    (f"i{item}", f"{group}-{person}", f"{value:g}", TEXTS[item], str(LABELS[item]), group, "")
    for group in GROUPS
    for (person, item), value in np.ndenumerate(matrix(group))
]


@pytest.fixture(autouse=True)
def _ratings(cli):
    write_table(Path("r.csv"), COLUMNS, ROWS)


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(
            server,
            "label_values = { billing = 0, refund = 1 }\n"
            'design_choices = { Guidelines = "Written by <one> team." }',
        )
        yield server


def found(ran):
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def cells(document):
    return {(row["group"], row["target"]): row for row in document["rows"]}


@pytest.mark.parametrize("flags", [[], ["--round"]])
def test_the_figures_equal_scipys_and_krippendorffs(cli, flags):
    document = found(cli(*BY_GENDER, "--against", "label", "--json", *flags))
    assert (document["schema"], len(document["rows"])) == (1, 3)
    for group, people in GROUPS.items():
        row, means = cells(document)[group, "label"], matrix(group).mean(axis=0)
        r, p = pearsonr([round(it) for it in means] if flags else means, LABELS)
        alpha = krippendorff.alpha(matrix(group), level_of_measurement="ordinal")
        assert (row["r"], row["p"], row["alpha"]) == pytest.approx((r, p, alpha))
        assert row["r_ci"][0] < r < row["r_ci"][1]
        assert (row["ratings"], row["items"], row["annotators"]) == (30 * people, 30, people)
        assert row["significant"] == row["highest"] == (group == "woman")
    assert document["method"]["p_for_r"] == 0.001 / 3
    assert [it["groups"] for it in document["comparisons"] if it["different"]] == [["man", "woman"]]


def test_a_messy_export_gives_the_same_figures(cli):
    words = ["Strongly disagree", "disagree", "Neutral", "AGREE", "strongly agree"]
    rows = [
        (
            item,
            who.upper() if at % 2 else who,
            words[int(value) - 1],
            ("no", "Yes")[int(label)],
            f" {group};",
            "a",
        )
        for at, (item, who, value, _, label, group, _) in enumerate(ROWS * 2)
    ] + [("i0", "late", "", "no", "man", "a"), ("i0", "other", "agree", "yes", "man", "b")]
    random.Random(0).shuffle(rows)
    write_table(Path("m.tsv"), ("Post", "Who", "Says", "Label", "Gender", "Round"), rows)
    flags = ["--item", "post", "--annotator", "who", "--rating", "says", "--where", "round=A"]
    messy = found(cli("positionality", "m.tsv", "--by", "gender", *flags, "--json"))
    for ours, clean in zip(messy["rows"], found(cli(*BY_GENDER, "--json"))["rows"], strict=True):
        for key in ("group", "r", "r_ci", "alpha", "ratings", "annotators"):
            assert ours[key] == pytest.approx(clean[key])
    assert messy["mapping"]["targets"]["Label"] == {
        "basis": "wording",
        "numbers": {"no": 0, "Yes": 1},
    }


def test_empty_columns_are_undefined_and_no_error(cli):
    flags = ["--by", "unused", "--against", "unused", "--out", "out"]
    ran = cli(*BY_GENDER, *flags, "--json")
    assert {(it["r"], it["significant"], it["items"]) for it in found(ran)["rows"]} == {
        (None, False, 0)
    }
    assert "'unused' is empty" in ran.stderr
    shown = cli(*BY_GENDER, *flags).stdout
    assert "undefined" in shown and "“unused” has no value for any item" in shown


def test_a_perfect_match_on_a_few_items_comes_with_a_caution(cli):
    assert "fewer than 10 items" not in cli(*BY_GENDER, "--json").stderr
    write_table(
        Path("r.csv"), COLUMNS, [(it, "p", y, it, y, "f", "") for it, y in ("a0", "b1", "c1")]
    )
    assert "fewer than 10 items" in cli(*BY_GENDER, "--json").stderr


def test_the_report_says_nothing_of_a_small_group(cli):
    assert "rare" in cli(*BY_GENDER, "--out", "out", "--sampling", "All of June.").stdout
    html, markdown = (Path(f"out/positionality.{it}").read_text("utf-8") for it in ("html", "md"))
    for page in (html, markdown):
        assert "rare" not in page
        assert "leaves out 1 group of fewer than 5" in page and "All of June." in page
        assert "“label” is closer to “woman” than to “man”" in page
    assert "| Group | α | label |" in markdown
    assert "&lt;b&gt;" in html and "<b>" not in html and "billing" not in markdown
    cli(*BY_GENDER, "--out", "all.html", "--min-annotators", "2")
    assert "rare" in Path("all.html").read_text("utf-8")
    cli(*BY_GENDER, "--out", "two.html", "--where", "gender=rare", "--where", "gender=man")
    assert "rare" not in Path("two.html").read_text("utf-8")
    cli(*BY_GENDER, "--out", "none.html", "--where", "gender=rare")
    page = Path("none.html").read_text("utf-8")
    assert "Nothing is said here" in page and "rare" not in page and "<table" not in page


def test_the_report_says_in_words_whom_the_labels_follow_most_and_least(cli):
    printed = " ".join(cli(*BY_GENDER, "--out", "out").stdout.split())
    most, least = (100 * pearsonr(matrix(it).mean(axis=0), LABELS)[0] for it in ("woman", "man"))
    expected = (
        f"agrees most with “woman” and least with “man”: it scores {most:.0f} against {least:z.0f}"
    )
    assert expected in printed and expected in Path("out/positionality.md").read_text("utf-8")


def test_the_pages_have_the_warnings_that_the_terminal_gives(cli, tmp_path):
    rows = [(*row, "ab"[len(row[0]) % 2]) for row in ROWS]
    rows[0] = (*ROWS[0][:5], "", "", "a")
    write_table(Path("r.csv"), (*COLUMNS, "task"), rows)
    ran = cli("positionality", tmp_path / "r.csv", "--by", "gender", "--out", "out")
    page = Path("out/positionality.html").read_text("utf-8")
    for warning in ("r.csv holds 2 tasks", "is empty in only some rows"):
        assert warning in page and (ran.stdout + ran.stderr).count(warning) == 1
    assert "Do not rely on that" in page and str(tmp_path) not in page


@pytest.mark.parametrize(("flipped", "doubted"), [(18, False), (30, True)])
def test_the_opening_doubts_a_scale_only_if_r_is_clearly_below_zero(cli, flipped, doubted):
    labels = np.where(np.arange(30) < flipped, 1 - LABELS, LABELS)
    rows = [(*row[:4], str(labels[int(row[0][1:])]), *row[5:]) for row in ROWS]
    write_table(Path("r.csv"), COLUMNS, rows)
    overall = pearsonr(np.vstack(list(map(matrix, GROUPS))).mean(axis=0), labels)
    assert (overall.statistic < 0, overall.pvalue < 0.05) == (True, doubted)
    printed = " ".join(cli(*BY_GENDER).stdout.split())
    assert ("its scale may point the other way" in printed) == doubted


def test_the_report_in_a_browser(cli, page):
    cli(*BY_GENDER, "--out", "out")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("out/positionality.html").absolute().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    heat = page.get_by_role("region", name="gender").first.locator("td.heat")
    colours = heat.evaluate_all("cells => cells.map(it => getComputedStyle(it).backgroundColor)")
    man, woman = (float(colour.rstrip(")").split()[-1]) for colour in colours)
    assert man < 0.2 and woman > 0.9
    assert not page.locator("blockquote").first.is_visible()
    page.locator("summary").click()
    assert page.locator("blockquote").first.inner_text().startswith("<b>")


def test_the_items_of_most_disagreement_come_first(cli):
    ratings = {"mild": ("0", 0), "opposed": ("1", 0), "agreed": ("1", 1), "fine": ("-1", 0)}
    rows = [
        (it, str(who), v, it, str(y), "f", "") for it, (v, y) in ratings.items() for who in range(5)
    ]
    write_table(Path("r.csv"), COLUMNS, [*rows, ("alone", "0", "1", "alone", "0", "f", "")])
    cli(*BY_GENDER, "--out", "out")
    lines = Path("out/positionality.md").read_text("utf-8").splitlines()
    assert [it.split()[2] for it in lines if it.startswith("- Item")] == ["opposed:", "mild:"]


def as_export(label_values):
    counts = dict.fromkeys(("raters", "ratings", "skipped", "withdrawn"), 0)
    statement = StudyStatement(
        **{"study": "s", "question": "How rude?", "ordered": True, "scale": {}, "model": None},
        **{"sampling": "Thirty of them.", "assignment": "To all.", **counts},
        label_values=label_values,
        demographics={"gender": "Your gender"},
    )
    write_statement(Path("r.csv"), statement)


def test_an_export_of_annotate_needs_no_flags(cli):
    as_export({"1": 0, "0": 1})  # Already applied to the export.
    rows = cells(found(cli("positionality", "r.csv", "--json", "--out", "out")))
    assert rows["woman", "label"]["r"] > 0.9
    assert "Thirty of them." in Path("out/positionality.html").read_text("utf-8")


@pytest.mark.parametrize(
    "flags",
    [
        ["--positive", "billing"],
        ["--label-value", "billing=5"],
        ["--label-value", "billing=1", "--label-value", "refund=0"],
    ],
)
def test_flags_cannot_turn_labels_against_an_exports_ratings(cli, upstream, flags):
    as_export({"billing": 1, "refund": 5})
    ran = cli(*BY_GENDER, "--task", "tickets", *flags)
    assert (ran.code, upstream.received) == (2, [])
    assert "billing = 1, refund = 5" in ran.stderr


def test_flags_may_keep_an_exports_order(cli, upstream):
    as_export({"billing": 1, "refund": 5})
    rows = cells(found(cli(*BY_GENDER, "--task", "tickets", "--positive", "refund", "--json")))
    assert rows["woman", "random"]["r"] == pytest.approx(rows["woman", "label"]["r"])


def test_an_export_of_numbered_labels_is_recoded_as_a_whole(cli):
    as_export({"0": 0, "1": 1})
    document = found(cli(*BY_GENDER, "--positive", "0", "--json"))
    assert document["mapping"]["targets"]["label"]["numbers"] == {"0": 1, "1": 0}


def test_labels_on_an_exports_own_scale_are_not_stretched(cli):
    as_export({"fine": 1, "rude": 2})
    given = {"fine": "11", "agreed": "22", "harsher": "32"}
    rows = [(it, str(who), v, it, y, "f", "") for it, (v, y) in given.items() for who in range(5)]
    write_table(Path("r.csv"), COLUMNS, rows)
    cli(*BY_GENDER, "--out", "out")
    lines = Path("out/positionality.md").read_text("utf-8").splitlines()
    assert [it.split()[2] for it in lines if it.startswith("- Item")] == ["harsher:"]


def test_the_output_names_its_columns_and_a_flag_without_effect(cli):
    shown = " ".join(cli(*BY_GENDER, "--label-value", "5=4", "--label-value", "1=1").stdout.split())
    assert "annotators in “annotator”" in shown and "had no effect for '5'." in shown
    assert "no effect" not in cli(*BY_GENDER, "--label-value=0=1", "--label-value=1=0").stdout


def test_a_raters_group_never_stands_in_for_the_texts(cli, upstream):
    write_project(upstream, 'columns = { group = "gender" }')
    pool = [(f"{y} {group}", y, group) for y in ("billing", "refund") for group in GROUPS]
    write_table(Path("pool.csv"), ("text", "label", "gender"), pool)
    write_table(Path("r.csv"), COLUMNS, [row for row in ROWS if row[5] == "woman"])
    as_export({"billing": 1, "refund": 5})
    flags = ["--by", "unused", "--task", "tickets", "--strategy", "within", "--json"]
    ran = cli("positionality", "r.csv", *flags)
    assert ran.code == 0 and "“within” chooses shots by an item’s group" in ran.stderr


def test_a_running_proxy_brings_its_tasks_settings(cli, upstream, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin-key")
    with running(Path("fairshot.toml").absolute()) as proxy:
        Path("fairshot.toml").unlink()
        flags = ["--task", "tickets", "--url", proxy.url, "--out", "out", "--json"]
        rows = cells(found(cli(*BY_GENDER, *flags, "--strategy=zero-shot", "--strategy=random")))
    assert len(upstream.received) == 60
    expected = pearsonr(matrix("woman").mean(axis=0), LABELS)[0]
    assert [rows["woman", it]["r"] for it in ("zero-shot", "random")] == pytest.approx(
        [expected] * 2
    )
    assert "one&gt; team" in Path("out/positionality.html").read_text("utf-8")


def test_a_task_classifies_each_item_once_for_each_strategy(cli, upstream):
    plain = upstream.says
    upstream.says = lambda it: (
        plain(it) if len(it.messages) > 2 or " 1" not in it.last_text else "billing"
    )
    flags = ["--task", "tickets", "--strategy", "zero-shot", "--strategy", "random", "--out", "out"]
    rows = cells(found(cli(*BY_GENDER, *flags, "--json")))
    assert len(upstream.received) == 60
    assert not any(b"woman" in it.content for it in upstream.received)
    zero_shot = [label * (" 1" not in text) for label, text in zip(LABELS, TEXTS, strict=True)]
    before, after = (pearsonr(matrix("woman").mean(axis=0), it)[0] for it in (zero_shot, LABELS))
    assert rows["woman", "zero-shot"]["r"] == pytest.approx(before)
    assert rows["woman", "random"]["shift"] == pytest.approx(after - before)
    shown = " ".join(cli(*BY_GENDER, *flags).stdout.split())
    assert f"to {after - before:+.2f} (95% interval" in shown and "for “woman” (gender)." in shown
    page = Path("out/positionality.html").read_text("utf-8")
    for words in ("Written by &lt;one&gt; team.", "billing = 0, refund = 1", "choice of shots"):
        assert words in page


def test_failed_calls_exit_1_and_the_same_command_finishes(cli, upstream):
    async def refuse_one(received):
        if "refund 7" in received.last_text:
            return web.json_response({"error": {"message": "Filtered."}}, status=400)
        return await upstream.answer(received)

    upstream.handler = refuse_one
    ran = cli(*BY_GENDER, "--task", "tickets", "--json")
    assert (ran.code, cells(json.loads(ran.stdout))["man", "random"]["items"]) == (1, 29)
    upstream.handler = None
    assert (
        cells(found(cli(*BY_GENDER, "--task", "tickets", "--json")))["man", "random"]["items"] == 30
    )
    assert len(upstream.received) == 31


def test_labels_without_numbers_are_refused_before_any_call(cli, upstream):
    write_project(upstream)
    ran = cli(*BY_GENDER, "--task", "tickets")
    assert (ran.code, upstream.received) == (2, [])
    assert "--positive LABEL" in ran.stderr


def test_a_run_is_matched_by_text_and_brings_its_tasks_settings(cli, upstream):
    rows = [(text, text.split()[1]) for text in reversed(TEXTS)]
    write_table(Path("rated.csv"), ("text", "label"), rows)
    write_table(Path("r.csv"), COLUMNS, [(row[0][1:], *row[1:]) for row in ROWS])
    assert cli("eval", "tickets", "rated.csv", "--out", "run").code == 0
    assert cli("eval", "tickets", "test.csv", "--out", "other").code == 0
    Path("fairshot.toml").unlink()
    rows = cells(found(cli(*BY_GENDER, "--run", "run", "--json", "--out", "run")))
    assert rows["woman", "random"]["r"] == pytest.approx(rows["woman", "label"]["r"])
    assert "one&gt; team" in Path("run/positionality.html").read_text("utf-8")
    assert "Fairshot evaluation" in Path("run/report.html").read_text("utf-8")
    flipped = cells(found(cli(*BY_GENDER, "--run", "run", "--positive", "billing", "--json")))
    assert flipped["woman", "random"]["r"] == pytest.approx(-rows["woman", "label"]["r"])
    assert "has none of the items" in cli(*BY_GENDER, "--run", "other").stderr


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--by", "age"], "Correct --by"),
        (["--against", "rating"], "one value for each item"),
        (["--where", "gender"], "COLUMN=VALUE"),
        (["--where", "gender=x"], "'man', 'rare', 'woman'"),
        (["--label-value", "yes=many"], "LABEL=NUMBER"),
        (["--strategy", "random"], "Add --task"),
        (["--run", "."], "holds no finished run"),
        (["--significance", "nan"], "between 0 and 1"),
    ],
)
def test_bad_usage_exits_2_with_the_remedy(cli, flags, remedy):
    ran = cli(*BY_GENDER, *flags)
    assert (ran.code, ran.stdout) == (2, "")
    assert remedy in ran.stderr
