"""`fairshot slices`, and the search that a report without groups includes."""

import json
import re
from pathlib import Path

import pytest
from support.embedders import FakeEmbedder
from support.slices import TOPICS, made_up_rows
from support.upstream import Upstream

import fairshot
from fairshot_core.errors import ModelError
from fairshot_core.tables import write_table

FIELDS = ["name", "kind", "n", "accuracy", "rest_accuracy", "p_value", "confirmed", "ids"]
ROWS = made_up_rows(500, lambda row: 0.7 if row["topic"] == "parcel" else 0.05)
SCORED = ("id", "text", "label", "prediction")


def write(name, columns=SCORED, rows=ROWS):
    write_table(Path(name), columns, [[row.get(column, "") for column in columns] for row in rows])


def prose(text):
    return " ".join(text.split())


def quotes_a_text(content):
    return any(row["text"] in prose(content) for row in ROWS)


@pytest.fixture(autouse=True)
def embedder(monkeypatch):
    fake = FakeEmbedder()
    monkeypatch.setattr("fairshot._slices.find_embedder", lambda name: fake)
    return fake


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


def test_scored_rows_need_no_configuration(cli, embedder):
    write("rows.csv", SCORED[1:])
    ran = cli("slices", "--scored", "rows.csv", "--json")
    printed = json.loads(ran.stdout)
    assert (ran.code, list(printed), printed["schema"]) == (0, ["schema", "slices"], 1)
    worst = printed["slices"][0]
    assert list(worst) == FIELDS and worst["confirmed"]
    assert set(worst["name"].split(", ")) <= set(TOPICS["parcel"])
    topics = [ROWS[int(number) - 1]["topic"] for number in worst["ids"]]
    assert topics.count("parcel") > 0.85 * len(topics)
    assert len(embedder.embedded) == 500
    assert [path.name for path in Path().iterdir()] == ["rows.csv"]
    assert fairshot.slices(scored="rows.csv").to_dict() == printed


def test_only_the_terminal_and_the_html_quote_texts_and_edits_are_kept(cli):
    write("rows.csv")
    ran = cli("slices", "--scored", "rows.csv", "--out", "out")
    assert re.match(r"\d+ texts that use words such as", ran.stdout)
    saved = {path.name: path.read_text("utf-8") for path in Path("out").iterdir()}
    assert quotes_a_text(ran.stdout)
    assert [name for name, content in saved.items() if quotes_a_text(content)] == ["slices.html"]

    assert cli("slices", "--scored", "rows.csv", "--out", "out").code == 0
    Path("out/slices.md").write_text("My notes")
    again = cli("slices", "--scored", "rows.csv", "--out", "out")
    assert again.code == 2 and "was edited" in again.stderr


def test_an_embedder_that_cannot_be_had_is_done_without(cli, embedder):
    def refuse():
        raise ModelError("Cannot download it.")

    embedder.load = refuse
    write("rows.csv")
    ran = cli("slices", "--scored", "rows.csv", "--json")
    assert ran.code == 0 and "goes on without it" in ran.stderr
    assert json.loads(ran.stdout)["slices"][0]["confirmed"]


def test_failed_calls_are_no_slice(cli):
    rows = [
        row | {"prediction": "", "error": "timed out"} if row["topic"] == "login" else row
        for row in made_up_rows(400, lambda row: 0.1)
    ]
    write("rows.csv", (*SCORED, "error", "topic"), rows)
    ran = cli("slices", "--scored", "rows.csv")
    assert ran.code == 1 and "whose call failed" in prose(ran.stdout)
    assert ran.stdout.startswith("No slice")


@pytest.mark.parametrize(
    ("count", "opening"), [(1, "No search"), (40, "No search"), (300, "No slice")]
)
def test_finding_nothing_shows_no_evenness(cli, count, opening):
    write("rows.csv", rows=made_up_rows(count, lambda row: 0.2))
    ran = cli("slices", "--scored", "rows.csv")
    assert ran.code == 0 and ran.stdout.startswith(opening)
    assert "does not show that everyone is served evenly" in prose(ran.stdout)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((), "either a task or"),
        (("rows.csv",), "--scored FILE"),
        (("tickets", "--scored", "rows.csv"), "either a task or"),
        (("--scored", "rows.csv", "--limit", 5), "--limit goes only with a task"),
        (("tickets", "--prediction-column", "x"), "goes only with scored rows"),
        (("--scored", "bare.csv"), "--text-column"),
        (("--scored", "rows.csv", "--out", "rows.csv"), "is a file"),
    ],
)
def test_bad_usage(cli, arguments, error):
    write("rows.csv")
    write("bare.csv", SCORED[2:])
    ran = cli("slices", *arguments)
    assert ran.code == 2 and error in ran.stderr


def test_a_task_reuses_evals_answers_and_searches_the_files_columns(cli, upstream):
    answers = {row["text"]: row["prediction"] for row in ROWS}
    upstream.says = lambda received: next(
        said for text, said in answers.items() if text in received.last_text
    )
    Path("fairshot.toml").write_text(
        f'[backends.main]\nmodel = "their-model"\nbase_url = "{upstream.url}"\n'
        '[tasks.tickets]\nlabels = ["fine", "spam"]\nstrategy = "zero-shot"\n'
    )
    rows = [{"id": "unlabelled", "text": "skipped", "topic": "app"}, *ROWS[:250]]
    write("test.csv", ("id", "text", "label", "topic"), rows)

    assert cli("eval", "tickets", "test.csv").stdout.startswith("Texts with topic “parcel”")
    upstream.says = lambda received: "no idea"
    ran = cli("slices", "tickets", "test.csv", "--json")
    [worst] = [found for found in json.loads(ran.stdout)["slices"] if found["confirmed"]]
    assert worst["name"] == "topic = parcel"
    assert worst["ids"] == [row["id"] for row in ROWS[:250] if row["topic"] == "parcel"]
    [folder] = Path(".fairshot/runs").iterdir()
    assert (folder / "slices.html").exists() and (folder / "report.html").exists()


def test_a_report_without_groups_opens_with_a_slice_and_loads_no_embedder(cli, embedder):
    write("rows.csv")
    ran = cli("score", "rows.csv", "--out", "run")
    saved = {path.name: path.read_text("utf-8") for path in Path("run").iterdir()}
    for shown in (ran.stdout, saved["report.md"], saved["report.html"]):
        assert "are served worse: of 100" in prose(shown)[: prose(shown).index("Macro-F1")]
    quoting = {name for name, content in saved.items() if quotes_a_text(content)}
    assert quoting == {"rows.csv", "report.html"} and not quotes_a_text(ran.stdout)
    assert not embedder.loaded
    assert "slice" not in cli("score", "rows.csv", "--json").stdout


def test_a_report_with_groups_has_no_slices(cli):
    write("rows.csv", (*SCORED, "topic"))
    assert "slice" not in cli("score", "rows.csv", "--group-column", "topic").stdout.lower()


def test_a_search_that_fails_does_not_fail_the_report(cli, monkeypatch):
    monkeypatch.setattr("fairshot_evaluator.slices.search.Evidence", None)
    write("rows.csv")
    ran = cli("score", "rows.csv", "--out", "run")
    assert ran.code == 0 and "Macro-F1" in ran.stdout and "search for slices failed" in ran.stderr
