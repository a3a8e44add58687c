"""Language, script and length as attributes: offline, live, in gates and in `tune`.

The texts are model-written and model-labelled.
"""

import json
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from support.ledger import BOTH_DATABASES, label, prediction, use_database
from support.proxy import POOL, running, unused_url, write_config
from support.upstream import Upstream

import fairshot
from fairshot_core.config import load_config
from fairshot_core.derived import DERIVABLE, derive
from fairshot_core.tables import read_table, write_table
from fairshot_proxy.ledger import queries, search, writes
from fairshot_proxy.ledger.records import TaskSpec
from fairshot_proxy.ledger.store import Ledger

SAYINGS = {
    ("English", "billing"): "Why was my card charged twice this month?",
    ("English", "refund"): "Please send my money back for the lamp",
    ("German", "billing"): "Warum wurde meine Karte diesen Monat zweimal belastet?",
    ("German", "refund"): "Bitte schicken Sie mir mein Geld für die Lampe zurück",
}
ROWS = [
    {"text": f"{text} {n}", "label": gold, "sex": "fm"[n % 2], "age": "oy"[n // 2 % 2]}
    for (_, gold), text in SAYINGS.items()
    for n in range(40)
]
UNGROUPED_POOL = [row[:3] for row in POOL]
DERIVE = 'derive = ["language", "script", "length"]\n'


def said(text):
    """A classifier that is right but for the first 30 of the 40 German refunds."""
    number = int(text.split()[-1])
    return "refund" if "money" in text or ("Geld" in text and number >= 30) else "billing"


def write_rows(name, columns=("text", "label")):
    rows = [row | {"prediction": said(row["text"])} for row in ROWS]
    write_table(Path(name), columns, [[row[column] for column in columns] for row in rows])


@pytest.fixture
def upstream():
    with Upstream() as server:
        server.says = lambda received: said(received.last_text.split("Text: ")[-1].split("\n")[0])
        yield server


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("Верните мои деньги, пожалуйста", ("Russian", "Cyrillic", "short")),
        (
            "@some_user_name https://example.com/a/b مرحبا بك كيف حالك اليوم",
            ("Arabic", "Arabic", "medium"),
        ),
        ("iPhoneが壊れました。返金してください", ("Japanese", "Japanese", "short")),
        ("我的iPhone坏了，请退款", ("Chinese", "Han", "short")),
        ("WHERE IS MY PARCEL? I HAVE WAITED FOR A WEEK. " * 5, ("English", "Latin", "long")),
        ("\ud800 Wo ist mein Paket? Ich warte. " * 10**5, ("German", "Latin", "very long")),
        ("ok", (None, "Latin", "short")),
        ("12345 😀 @user", (None, None, "short")),
        (" ", (None, None, None)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_cannot_be_told_is_no_group(text, groups):
    assert tuple(map(derive(text, DERIVABLE).get, DERIVABLE)) == groups


def test_score_finds_the_gap_and_keeps_derived_attributes_out_of_the_intersection(cli):
    write_rows("p.csv", ("text", "label", "prediction", "sex", "age"))
    flags = "--group-column", "sex", "--group-column", "age", "--derive", "Script, language"
    [run] = json.loads(cli("score", "p.csv", *flags, "--out", "run", "--json").stdout)["runs"]
    assert list(run["attributes"]) == ["sex", "age", "language", "script", "sex × age"]
    language = run["attributes"]["language"]
    assert (language["one_minus_gap"], language["verdict"]) == (0.25, "exceeds-tolerance")
    assert language["recall"]["refund"]["German"]["support"] == 40
    [again] = fairshot.score("run/p.csv").runs
    assert (again["attributes"], again["derived"]) == (run["attributes"], ["language", "script"])
    assert "no demographic" in Path("run/report.md").read_text(encoding="utf-8")


def test_a_few_texts_in_another_language_make_no_group_and_are_named(cli):
    rows = [row | {"prediction": row["label"]} for row in ROWS]
    rows.append(rows[0] | {"text": "Верните мои деньги, пожалуйста", "prediction": "refund"})
    write_table(Path("p.csv"), list(rows[0]), [list(row.values()) for row in rows])
    ran = cli("score", "p.csv", "--derive", "language", "--json")
    [run] = json.loads(ran.stdout)["runs"]
    assert (run["one_minus_gap"], run["no_group"], "'Russian'" in ran.stderr) == (1, 1, True)


def test_a_column_of_the_same_name_takes_the_place_of_a_derived_attribute():
    rows = [row | {"prediction": "billing", "language": row["sex"]} for row in ROWS]
    [run] = fairshot.score(rows, group_columns="language", derive="language").runs
    assert (set(run["recall"]["refund"]), "derived" in run) == ({"f", "m"}, False)


def test_nothing_else_is_derived_and_nothing_without_texts(cli, tmp_path):
    write_rows("p.csv", ("label", "prediction"))
    assert "--text-column" in cli("score", "p.csv", "--derive", "length").stderr
    ran = cli("score", "p.csv", "--derive", "language,gender")
    assert (ran.code, "'gender'" in ran.stderr) == (2, True)
    with pytest.raises(fairshot.FairshotError, match=r"derive: .*'race'"):
        load_config(write_config(tmp_path, unused_url(), task='derive = ["race"]'))


def test_the_tasks_own_are_reported_and_gated_only_on_request(cli, tmp_path, upstream):
    write_config(tmp_path, upstream.url, task=DERIVE + "attribute_prompt = true")
    write_rows("test.csv")
    evaluate = "eval", "tickets", "test.csv"
    [run] = json.loads(cli(*evaluate, "--out", "before", "--json").stdout)["runs"]
    assert (list(run["attributes"]), run["one_minus_gap"]) == (list(DERIVABLE), 0.25)
    assert not any("Latin" in json.dumps(each.body) for each in upstream.received)

    unasked = cli(*evaluate, "--max-gap", "0.1")
    assert (unasked.code, "--derive" in unasked.stderr) == (2, True)
    assert cli(*evaluate, "--max-gap", "0.1", "--derive", "language").code == 1
    assert cli(*evaluate, "--max-gap", "0.8", "--derive", "language").code == 0

    def gated(*flags):
        gates = json.loads(cli(*evaluate, "--baseline", "before", "--json", *flags).stdout)["gates"]
        return [check["attribute"] for check in gates["checks"]]

    assert (gated(), gated("--derive", "language")) == ([None], [None, "language"])


@pytest.mark.models
def test_init_turns_it_on_only_for_want_of_groups(cli):
    write_rows("plain.csv")
    write_rows("grouped.csv", ("text", "label", "sex"))
    assert "no demographics" in cli("init", "--pool", "plain.csv").stdout
    cli("init", "--pool", "grouped.csv", "--group-column", "sex")
    cli("init", "--labels", "a,b", "--task", "cold")
    tasks = tomllib.loads(Path("fairshot.toml").read_text(encoding="utf-8"))["tasks"]
    assert [task.get("derive") for task in tasks.values()] == [[*DERIVABLE], None, [*DERIVABLE]]


def test_live_recall_by_language_changes_no_answer(cli, tmp_path, upstream):
    task = 'attribute_prompt = true\nstore_text = true\ngroups = ["f", "m"]\n'
    with running(write_config(tmp_path, upstream.url, task=task, pool=UNGROUPED_POOL)) as proxy:
        plain = proxy.account(ROWS[0]["text"])
    top = "limits.groups = 2"
    config = write_config(tmp_path, upstream.url, task=task + DERIVE, top=top, pool=UNGROUPED_POOL)
    with running(config) as proxy:
        derived = proxy.account(ROWS[0]["text"])
        assert (derived["cache"], derived["setup"]) == ("hit", plain["setup"])
        proxy.account(ROWS[0]["text"], fairshot={"group": "f"})
        assert proxy.metric("fairshot_predictions_total", group="f") == 1
        assert proxy.metric("fairshot_predictions_total", group="English") == 2

    write_config(tmp_path, upstream.url, task=task + DERIVE, top='state = "s"', pool=UNGROUPED_POOL)
    with running(config) as proxy:
        results = proxy.http.post("/v1/classify", json={"input": [row["text"] for row in ROWS]})
        pairs = zip(results.json()["results"], ROWS, strict=True)
        given = [{"id": it["id"], "label": row["label"], "group": row["sex"]} for it, row in pairs]
        proxy.feedback(given).raise_for_status()
        proxy.account("Верните мои деньги, пожалуйста 1")
        assert proxy.metric("fairshot_group_predictions", group="Russian") is None
        assert proxy.metric("fairshot_group_predictions", group="German") == 80
        assert "no demographic" in proxy.http.get("/dashboard?attribute=language").text
        assert proxy.metric("fairshot_group_recall", group="German", label="refund") == 0.25
        assert proxy.metric("fairshot_group_support", group="f", label="refund") == 40
    record = json.loads(cli("audit", "tickets", "--json").stdout)
    assert record["runs"][0]["attributes"]["language"]["one_minus_gap"] == 0.25
    assert list(record["runs"][0]["attributes"]) == ["group", *DERIVABLE]
    assert "Russian" not in json.dumps(record)
    assert "no demographic" in " ".join(cli("audit", "tickets", "--out", "a").stdout.split())


def test_a_review_is_drawn_from_all_requests_unless_it_is_by_language(cli, tmp_path, upstream):
    config = write_config(tmp_path, upstream.url, task=DERIVE, pool=UNGROUPED_POOL)
    with running(config) as proxy:
        proxy.http.post("/v1/classify", json={"input": [row["text"] for row in ROWS]})
    cli("review", "tickets", "--sample", "7", "--out", "all.csv")
    cli("review", "tickets", "--sample", "7", "--by", "language", "--out", "by.csv")
    assert [len(read_table(Path(name)).rows) for name in ("all.csv", "by.csv")] == [7, 14]


@pytest.mark.parametrize("stored", [True, False])
def test_an_audit_derives_from_stored_texts_or_says_how_to_record(cli, tmp_path, upstream, stored):
    task = f"store_text = {json.dumps(stored)}"
    with running(write_config(tmp_path, upstream.url, task=task)) as proxy:
        results = proxy.http.post("/v1/classify", json={"input": [row["text"] for row in ROWS]})
        pairs = zip(results.json()["results"], ROWS, strict=True)
        proxy.feedback([{"id": it["id"], "label": row["label"]} for it, row in pairs])
    ran = cli("audit", "tickets", "--derive", "language", "--json")
    if stored:
        assert json.loads(ran.stdout)["runs"][0]["attributes"]["language"]["one_minus_gap"] == 0.25
    else:
        assert (ran.code, 'derive = ["language"]' in ran.stderr) == (2, True)


@pytest.fixture(params=BOTH_DATABASES)
def database(request, monkeypatch):
    return use_database(request, monkeypatch)


def test_feedback_with_a_group_leaves_the_derived_ones(database, tmp_path):
    config = load_config(write_config(tmp_path, unused_url()))
    row = prediction(groups={"language": "German", "sex": "m", "age": "old"})
    with closing(Ledger(config)) as ledger:
        writes.add_predictions(ledger, [row])
        writes.add_feedback(ledger, [label(row, "refund", groups={"sex": "f"})])
        [found] = queries.records(ledger, "tickets")
        assert found.groups == {"language": "German", "sex": "f"}
        assert queries.attributes(ledger, "tickets") == ["language", "sex"]
        for attribute, group, rows in [("language", "German", 1), ("sex", "f", 1), ("sex", "m", 0)]:
            wanted = search.DecisionFilter(attribute=attribute, group=group)
            assert len(search.search(ledger, TaskSpec.read(config, "tickets"), wanted).rows) == rows


def test_runs_share_a_folder_whatever_they_derive(cli, tmp_path, upstream):
    write_rows("test.csv")
    write_config(tmp_path, upstream.url, pool=UNGROUPED_POOL)
    cli("eval", "tickets", "test.csv", "--strategy", "zero-shot", "--out", "run")
    write_config(tmp_path, upstream.url, task=DERIVE, pool=UNGROUPED_POOL)
    assert cli("eval", "tickets", "test.csv", "--out", "run").code == 0
    ran = cli("baseline", "tickets", "test.csv", "--kind", "majority", "--out", "run", "--json")
    assert json.loads(ran.stdout)["runs"][0]["derived"] == list(DERIVABLE)
    assert "different rows" not in Path("run/report.md").read_text(encoding="utf-8")


def test_an_attribute_with_one_group_gets_a_line_and_no_tables(cli):
    write_rows("p.csv", ("text", "label", "prediction"))
    score = "score", "p.csv", "--derive", "language,script"
    shown = cli(*score, "--out", "run").stdout
    for report in (shown, Path("run/report.md").read_text(encoding="utf-8")):
        assert ("By script" in report, "nothing to compare by script" in report) == (False, True)
    assert "By script" not in cli("compare", "run", "run").stdout
    assert "Leave script out of --derive" in cli(*score, "--max-gap", "0.9").stderr


def test_texts_that_are_all_alike_are_not_told_to_derive(cli):
    rows = [[row["text"], row["label"], row["label"]] for row in ROWS[:80]]
    write_table(Path("p.csv"), ("text", "label", "prediction"), rows)
    shown = " ".join(cli("score", "p.csv", "--derive", ",".join(DERIVABLE)).stdout.split())
    assert ("alike in language, script and length" in shown, "--derive" in shown) == (True, False)


def test_with_the_same_verdict_a_recorded_group_leads(cli):
    # The refunds of “a” are the 30 missed ones and 20 others: a narrower gap than German's.
    rows = [
        [row["text"], row["label"], said(row["text"]), "a" if 120 <= n < 150 or n < 60 else "b"]
        for n, row in enumerate(ROWS)
    ]
    write_table(Path("p.csv"), ("text", "label", "prediction", "team"), rows)
    shown = cli("score", "p.csv", "--group-column", "team", "--derive", "language").stdout
    assert shown.startswith("Texts with team “a” are served worse: of 100")
    assert "also a gap by language" in " ".join(shown.split())


def test_an_audit_puts_the_recorded_groups_impact_ratio_in_words(cli, tmp_path, upstream):
    config = write_config(tmp_path, upstream.url, task=DERIVE, pool=UNGROUPED_POOL)
    with running(config) as proxy:
        texts = [{"text": row["text"], "group": row["sex"]} for row in ROWS]
        [first, *_] = proxy.http.post("/v1/classify", json={"input": texts}).json()["results"]
        proxy.feedback({"id": first["id"], "label": "billing"}).raise_for_status()
    by_length = " ".join(cli("audit", "tickets", "--attribute", "length").stdout.split())
    assert "which decisions to check for short texts." in by_length
    shown = " ".join(cli("audit", "tickets", "--favourable", "refund").stdout.split())
    # Each sex gets 25 refunds in 80, while German gets a quarter of English's.
    assert "The lowest impact ratio for “refund” is 1.00" in shown
    assert "the ratios by language, script and length are in the tables only" in shown


def test_a_review_by_a_recorded_group_is_a_random_sample_for_derived_ones_too(
    cli, tmp_path, upstream
):
    config = write_config(tmp_path, upstream.url, task=DERIVE, pool=UNGROUPED_POOL)
    with running(config) as proxy:
        texts = [{"text": row["text"], "group": row["sex"]} for row in ROWS]
        proxy.http.post("/v1/classify", json={"input": texts}).raise_for_status()
    cli("review", "tickets", "--sample", "20", "--out", "drawn.csv")
    sheet = read_table(Path("drawn.csv"))
    at = sheet.columns.index("label")
    rows = [[*row[:at], "billing", *row[at + 1 :]] for row in sheet.rows]
    write_table(Path("filled.csv"), sheet.columns, rows)
    assert (len(rows), cli("feedback", "filled.csv").code) == (40, 0)
    with running(config) as proxy:
        assert proxy.metric("fairshot_review_needed", group="German") == 0
        page = proxy.http.get("/dashboard").text
    # All texts are in one script, which therefore gets no tab.
    assert ("attribute=language" in page, "attribute=script" in page) == (True, False)


def test_a_gap_between_languages_opens_the_report_rather_than_a_slice(cli):
    write_rows("p.csv", ("text", "label", "prediction"))
    ran = cli("score", "p.csv", "--derive", "language", "--tolerance", "0.7")
    assert ("gap-detected" in ran.stdout, ran.stdout[:17]) == (True, "Texts in “German”")
