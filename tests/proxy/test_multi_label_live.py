"""A multi-label task in live traffic: feedback, the gauges, the pages and the ledger's commands."""

import json
from pathlib import Path
from random import Random

import pytest
from playwright.sync_api import expect
from sklearn.metrics import f1_score, recall_score
from support.ledger import BOTH_DATABASES, use_database

from fairshot import Classifier
from fairshot_core.tables import read_table, write_table

LABELS = ["hate", "spam", "threat"]
POSTS = [("1", "Vile", "hate"), ("2", "Buy", "spam"), ("3", "Beware", "threat")]
SINGLE = f"store_text = true\nlabels = {json.dumps(LABELS)}\n"
TASK = SINGLE + "multi_label = true\n"
UNREADABLE = None


@pytest.fixture(params=BOTH_DATABASES)
def database(request, monkeypatch):
    return use_database(request, monkeypatch)


@pytest.fixture(autouse=True)
def says_what_it_is_told(upstream):
    upstream.says = lambda received: received.last_text.split("|")[1]


@pytest.fixture
def proxy(start):
    return start(TASK, pool=POSTS)


def send(proxy, number, said, group=None):
    answer = "Hard to say" if said is UNREADABLE else ", ".join(said) or "none"
    return proxy.post(f"Post {number} |{answer}|", fairshot={"group": group}).json()["id"]


def judge(proxy, rows):
    """Each row has a group, the gold labels and the backend's."""
    items = [
        {"id": send(proxy, number, said, group), "labels": gold}
        for number, (group, gold, said) in enumerate(rows)
    ]
    assert proxy.feedback(items).status_code == 200


def cells(proxy, name="fairshot_group_recall"):
    return {(one.labels["group"], one.labels["label"]): one.value for one in proxy.samples(name)}


def found(proxy, **wanted):
    return proxy.http.post("/tasks/tickets/review/search", json=wanted).json()["decisions"]


def test_gauges_audit_and_scored_exports_equal_scikit_learn(database, proxy, cli):
    draw = Random(0)

    def some():
        return [label for label in LABELS if draw.random() < 0.4]

    rows = [(group, some(), some()) for group in "ab" * 15]
    rows += [("a", [], []), ("b", [], UNREADABLE), ("b", ["spam"], UNREADABLE)]
    judge(proxy, rows)
    send(proxy, "without feedback", ["spam"], "a")

    expected = {}
    for group in "ab":
        own = [row[1:] for row in rows if row[0] == group]
        for label in LABELS:
            due = [int(label in gold) for gold, _ in own]
            given = [2 if said is UNREADABLE else int(label in said) for _, said in own]
            no, yes = recall_score(due, given, labels=[0, 1], average=None)
            expected |= {(group, label): yes, (group, f"not {label}"): no}
    marks = [[[label in (row[at] or ()) for label in LABELS] for row in rows] for at in (1, 2)]
    f1 = pytest.approx(f1_score(*marks, average="macro"))
    assert (cells(proxy), proxy.metric("fairshot_macro_f1")) == (pytest.approx(expected), f1)
    assert proxy.metric("fairshot_group_feedback") == len(rows)

    commands = [("audit", "tickets")]
    for file in ("all.csv", "all.parquet"):
        assert cli("ledger", "export", "tickets", "--out", file).code == 0
        commands.append(("score", file))
    for command in commands:
        [run] = json.loads(cli(*command, "--json").stdout)["runs"]
        recalls = {
            (group, label): cell["recall"]
            for label, groups in run["recall"].items()
            for group, cell in groups.items()
        }
        assert (recalls, run["macro_f1"]) == (pytest.approx(expected), f1)
        assert (run["n"], run["unparsed"]) == (len(rows), 2)
    assert cli("feedback", "all.csv").stdout == f"Stored {len(rows)} labels.\n"
    assert cells(proxy) == pytest.approx(expected)


def test_a_set_too_long_for_a_database_key_is_counted(database, start):
    many = [Random(number).randbytes(20).hex() for number in range(80)]
    proxy = start(f"multi_label = true\nlabels = {json.dumps(LABELS + many)}", pool=POSTS)
    judge(proxy, [("a", many, many[1:])])
    assert cells(proxy) == {("a", label): label != many[0] for label in many}
    proxy.feedback({"id": found(proxy)[0]["id"], "labels": many[1:]})
    assert cells(proxy) == {("a", label): 1 for label in many[1:]}


def test_none_is_told_from_no_decision_in_counters_and_searches(database, proxy):
    judge(proxy, [("a", [], []), ("a", [], UNREADABLE), ("a", ["spam"], ["spam", "hate"])])
    given = {("a", "__none__"): 1, ("a", "hate"): 1, ("a", "spam"): 1}
    assert cells(proxy, "fairshot_predictions_total") == given
    for wanted, labels in [
        ({"label": "spam"}, ["hate;spam"]),
        ({"label": "s_am"}, []),
        ({"label": "[]"}, [""]),
        ({"gold": "differs"}, ["hate;spam", None]),
    ]:
        assert [row["label"] for row in found(proxy, **wanted)] == labels


def test_feedback_takes_a_set_in_each_form_and_no_blank(proxy):
    reply = send(proxy, 0, [])
    for body, cell in [
        ({"labels": ["Spam", "hate", "spam"]}, "hate;spam"),
        ({"labels": []}, ""),
        ({"label": "threat; hate"}, "hate;threat"),
        ({"label": "none"}, ""),
        ({"label": None, "labels": ["spam"]}, "spam"),
        ({"label": "spam, hate"}, "hate;spam"),
    ]:
        assert proxy.feedback({"id": reply, **body}).status_code == 200
        assert found(proxy)[0]["gold"] == cell
    for body in [
        *({"label": blank} for blank in ("", " ; ", None, [""], "spam;none", {}, False)),
        {"labels": ["spam", "junk"]},
        {"label": "spam", "labels": []},
    ]:
        assert proxy.feedback({"id": reply, **body}).status_code == 400, body


def test_the_classifier_takes_feedback_that_no_label_applies(proxy):
    with Classifier("tickets", proxy.folder / "fairshot.toml") as classifier:
        classifier.feedback(classifier.classify("Post |spam|", group="a").id, [])
    assert cells(proxy) == {("a", "not spam"): 0}


def test_an_empty_cell_of_a_sheet_is_not_reviewed(proxy, cli):
    ids = [send(proxy, number, ["spam"]) for number in range(3)]
    proxy.ledger()
    assert "write `none`" in cli("review", "tickets", "--sample", 9, "--out", "r.csv").stdout
    table, typed = read_table(Path("r.csv")), dict(zip(ids, ["", "None", "spam;hate"], strict=True))
    write_table(Path("r.csv"), ["id", "label"], [[row[0], typed[row[0]]] for row in table.rows])
    assert cli("feedback", "r.csv").stdout == "Stored 2 labels.\n"
    assert [row["gold"] for row in found(proxy)] == ["hate;spam", "", None]

    lists = [{"id": ids[0], "label": None}, {"id": ids[2], "label": []}]
    Path("r.json").write_text(json.dumps(lists))
    assert cli("feedback", "r.json").stdout == "Stored 1 label.\n"
    assert [row["gold"] for row in found(proxy)] == ["", "", None]


def test_a_task_changes_its_kind_and_back_over_one_ledger(start, cli):
    proxy = start(SINGLE.replace("]", ', "fine", "not spam"]'), pool=POSTS)
    judge(proxy, [("a", ["spam"], ["fine"]), ("a", ["not spam"], ["spam"])])
    proxy = start(TASK, pool=POSTS)
    assert cells(proxy) == {("a", "spam"): 0, ("a", "not spam"): 0}
    judge(proxy, [("b", [], []), ("b", ["hate", "spam"], ["hate"]), ("b", ["hate"], LABELS)])
    assert cells(proxy)["b", "hate"] == 1

    proxy = start(SINGLE, pool=POSTS)
    assert cells(proxy) == {("a", "spam"): 0, ("a", "not spam"): 0, ("b", "hate"): 0}
    assert json.loads(cli("audit", "tickets", "--json").stdout)["runs"][0]["n"] == 3
    assert proxy.http.get("/dashboard").status_code == 200


@pytest.mark.parametrize(
    ("favourable", "selected"),
    [(["None"], (2, 1)), (["spam"], (2, 1)), (["not spam"], (2, 2)), (["hate", "none"], (3, 2))],
)
def test_an_audit_selects_by_a_label_or_by_having_none(proxy, cli, favourable, selected):
    said = {"a": [[], [], ["spam"], ["hate", "spam"]], "b": [[], UNREADABLE, ["spam"], ["hate"]]}
    for group, own in said.items():
        for number, labels in enumerate(own):
            send(proxy, f"{group}{number}", labels, group)
    proxy.ledger()
    options = [part for label in favourable for part in ("--favourable", label)]
    [run] = json.loads(cli("audit", "tickets", *options, "--json").stdout)["runs"]
    [rates] = run["selection"]["group"]["labels"].values()
    assert (rates["a"]["selection_rate"], rates["b"]["selected"]) == (selected[0] / 4, selected[1])
    assert rates["b"]["impact_ratio"] == pytest.approx(selected[1] / selected[0])
    assert (rates["a"]["no_label"], rates["b"]["no_label"], run["traffic"]["unparsed"]) == (0, 1, 1)


def test_the_dashboard_counts_each_set_ups_misses_and_false_flags(start):
    judge(start(TASK, pool=POSTS), [("a", ["hate", "spam"], ["threat"]), ("a", [], [])])
    proxy = start(TASK + "k = 1", pool=POSTS)
    judge(proxy, [("a", [], ["hate", "spam"])])
    page = proxy.http.get("/dashboard").text
    assert "2 misses, <span>1 false flag<" in page
    assert "0 misses, <span>2 false flags<" in page


def test_labels_are_ticked_and_then_saved(proxy, page):
    for number in range(3):
        send(proxy, number, ["spam"])
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(f"{proxy.origin}/dashboard?view=measure")

    def read(progress):
        expect(page.locator("#progress")).to_contain_text(progress, timeout=60_000)
        page.clock.run_for(1000)
        return page.locator("#item").text_content()

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    first = read("0 texts")
    press("Enter", "0", "3", "2", "3")  # With no tick, Enter saves nothing.
    page.get_by_role("button", name="hate").dblclick()
    press("Enter")
    expect(page.locator("#progress")).to_contain_text("1 text")
    press("3", "Enter")  # Before anyone could have read the next text.
    second = read("1 text")
    expect(page.locator('[aria-pressed="true"]')).to_have_count(0)
    press("1", "0", "Enter")
    read("2 texts")
    gold = {row["text"]: row["gold"] for row in found(proxy, gold="any")}
    assert gold == {first: "hate;spam", second: ""}
    press("ArrowLeft")
    assert read("1 text") == second

    page.goto(f"{proxy.origin}/dashboard?view=decisions")
    page.get_by_text("missed hate").click()
    expect(page.locator('[aria-pressed="true"]')).to_have_count(2)
    page.clock.run_for(1000)
    press("0", "Enter")
    expect(page.get_by_text("falsely flagged spam")).to_have_count(1)
