"""A multi-label task at the command line and in Python: its files, its pool and its figures."""

import io
import json
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.embedders import FakeEmbedder
from support.scripted_proxy import ScriptedProxy, error
from support.upstream import Upstream

import fairshot
from fairshot import Classification, _start
from fairshot_core.config import load_config
from fairshot_core.datasets import dataset_from, items_from, read_task_file
from fairshot_core.tables import read_table, write_table
from fairshot_evaluator.classification import classify_table
from fairshot_evaluator.runs import folder as run_folder

LABELS = ["hate", "spam", "threat"]
SETS = [["hate"], ["spam"], [], ["hate", "threat"], ["hate", "spam"], []]
WORDS = ["apple", "brick", "cloud", "drum", "eagle", "flute", "grape", "hinge", "igloo", "jelly"]


@pytest.fixture(autouse=True)
def _no_model(monkeypatch):
    monkeypatch.setattr(_start, "find_embedder", lambda name: FakeEmbedder())


def posts():
    return [
        {
            "text": f"{WORDS[at % 10]} {WORDS[at // 10] * 3} {at**5}",
            "label": SETS[at % 6],
            "group": "ab"[at // 6 % 2],
        }
        for at in range(48)
    ]


def write_json(name, records):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in records), encoding="utf-8")
    return name


def joined(separator=";"):
    rows = ([row["text"], separator.join(row["label"]), row["group"]] for row in posts())
    write_table(Path("posts.csv"), ["text", "label", "group"], rows)
    return "posts.csv"


def ticked(yes="1", no="0"):
    rows = (
        [row["text"], *(yes if label in row["label"] else no for label in LABELS), row["group"]]
        for row in posts()
    )
    write_table(Path("posts.xlsx"), ["text", *LABELS, "group"], rows)
    return "posts.xlsx"


def label_studio():
    def task(row):
        result = {"from_name": "tags", "to_name": "text", "value": {"choices": row.pop("label")}}
        return {
            "data": row,
            "annotations": [{"result": [result] * bool(result["value"]["choices"])}],
        }

    return write_json("posts.jsonl", map(task, posts()))


def prodigy():
    rows = ({"accept": row.pop("label"), "answer": "accept", **row} for row in posts())
    return write_json("posts.jsonl", rows)


FORMS = {
    "joined": joined,
    "lists": lambda: write_json("posts.jsonl", posts()),
    "tags": lambda: write_json(
        "posts.jsonl", ({"tags": row.pop("label"), **row} for row in posts())
    ),
    "nulls": lambda: write_json(
        "posts.jsonl", (row | {"label": row["label"] or None} for row in posts())
    ),
    "ones": ticked,
    "crosses": lambda: ticked("x", ""),
    "label-studio": label_studio,
    "prodigy": prodigy,
}


def pool():
    return {row.text: row.label for row in read_task_file(load_config().task("posts")).examples}


def sheet(*rows):
    write_table(Path("new.csv"), ["text", "label"], rows)
    return "new.csv"


@pytest.mark.parametrize("form", [*FORMS, "commas"])
def test_a_pool_is_read_and_edited_in_its_own_form(cli, form):
    file, flags = (FORMS[form](), []) if form in FORMS else (joined(", "), ["--multi-label"])
    ran = cli("init", "--pool", file, *flags)
    assert "16 rows have several, and 16 have none" in ran.stdout, ran.stderr
    expected = {row["text"]: ";".join(row["label"]) for row in posts()}
    assert pool() == expected

    first, _, third, fourth = list(expected)[:4]
    rows = [
        ("new", "Threat; spam"),
        ("calm", "none"),
        ("later", ""),
        (first, "none"),
        (third, "spam;hate"),
        (fourth, "threat;hate"),
    ]
    added = json.loads(cli("pool", "add", sheet(*rows), "--json").stdout)
    assert (added["loss"], added["skipped"]["empty"], added["skipped"]["unchanged"]) == (None, 1, 1)
    assert pool() == expected | {"new": "spam;threat", "calm": "", first: "", third: "hate;spam"}
    assert cli("pool", "remove", "posts", "3").code == 0
    assert third not in pool()


@pytest.mark.parametrize("form", ["joined", "crosses", "label-studio"])
def test_a_split_reads_back_with_the_command_that_it_prints(cli, form):
    ran = cli("split", FORMS[form](), "--out", "parts", "--dev", "0", "--test", "0.5")
    command = next(line for line in ran.stdout.splitlines() if "fairshot init" in line)
    assert cli(*shlex.split(command.partition("fairshot ")[2])).code == 0
    assert sorted(pool().values()) == sorted(";".join(labels) for labels in SETS * 4)


def test_empty_cells_to_add_are_never_guessed_at(cli):
    cli("init", "--pool", joined())
    file = sheet(("new", "spam"), ("calm", ""))
    ran = cli("pool", "add", file)
    assert (ran.code, len(pool())) == (2, 48)
    assert "--empty none" in ran.stderr
    cli("pool", "add", file, "--empty", "skip")
    assert len(pool()) == 49
    cli("pool", "add", file, "--empty", "none")
    assert pool()["calm"] == ""


@pytest.mark.parametrize(("typed", "several"), [("y\n", True), ("n\n", False)])
def test_init_asks_a_person_and_tells_a_script_the_flags(cli, monkeypatch, typed, several):
    ran = cli("init", "--pool", joined("|"))
    assert (ran.code, Path("fairshot.toml").exists()) == (2, False)
    assert "posts.csv, row 5, with 'hate|threat'" in ran.stderr
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert cli("init", "--pool", "posts.csv").code == 0
    assert load_config().task("posts").multi_label is several


def test_a_task_starts_from_its_labels(cli):
    ran = cli("init", "--labels", "hate,off topic,spam", "--multi-label", "--task", "posts")
    assert 'flag = ["hate", "spam"]' in ran.stdout
    cli("pool", "add", sheet(("new", "spam;hate"), ("calm", "none")))
    assert pool() == {"new": "hate;spam", "calm": ""}


def test_the_pool_is_counted_by_label_and_not_by_set(cli):
    cli("init", "--pool", joined())
    (found,) = json.loads(cli("pool", "--json").stdout)["tasks"]
    assert (found["rows"], found["labels"]) == (48, {"hate": 24, "spam": 16, "threat": 8})
    assert found["attributes"]["group"]["correlation"]["cramers_v"] == 0


@pytest.mark.parametrize(
    "command", ["baseline posts posts.csv --kind probe", "pool suggest posts.csv"]
)
def test_what_needs_one_label_refuses(cli, command):
    cli("init", "--pool", joined())
    ran = cli(*command.split())
    assert (ran.code, "needs one label for each text" in ran.stderr) == (2, True)


def predictions(flags_group=None):
    """Every label is found, and every text of one group is also flagged as a threat."""
    rows = [row | {"text": f"{row['text']} {copy}"} for row in posts() for copy in range(5)]
    return [
        row | {"prediction": row["label"] + ["threat"] * (row["group"] == flags_group)}
        for row in rows
    ]


def test_false_flags_fail_a_gate_and_are_named_in_the_report(cli):
    file = write_json("scored.jsonl", predictions("b"))
    ran = cli("score", file, "--max-gap", "0.1", "--out", "run")
    assert ran.code == 1
    assert 'on "not threat", a against b, which gets more false flags' in ran.stderr
    report = Path("run/report.md").read_text(encoding="utf-8")
    assert "falsely flagged 100 of the 100 rows without “threat” in the group “b”" in report
    # Threat has 40 hits and 100 false flags.
    for scored in (file, "run/scored.csv"):
        (run,) = json.loads(cli("score", scored, "--json").stdout)["runs"]
        assert run["macro_f1"] == pytest.approx((1 + 1 + 80 / 180) / 3)


def test_runs_are_compared_whatever_the_order_of_their_labels(cli):
    rows = predictions()
    write_json(
        "first.jsonl",
        (row | {"label": [label.upper() for label in row["label"][::-1]]} for row in rows),
    )
    second = write_json("second.jsonl", predictions("b"))
    (compared,) = json.loads(cli("compare", "first.jsonl", second, "--json").stdout)["comparisons"]
    assert (compared["fixed"], compared["broken"]) == (0, 100)
    assert compared["one_minus_gap"]["finding"] == compared["macro_f1"]["finding"] == "worse"
    assert cli("score", second, "--baseline", "first.jsonl").code == 1
    unchanged = cli("score", write_json("third.jsonl", rows), "--baseline", "first.jsonl")
    assert (unchanged.code, "Smallest fall in one cell's recall" in unchanged.stderr) == (0, True)


def test_python_takes_lists_and_gives_them_back():
    frame = pd.DataFrame(predictions("b"))
    frame["label"] = frame["label"].map(set)
    frame["error"] = ["timed out"] + [None] * 239
    frame.at[0, "prediction"] = None
    scored = fairshot.score(frame)
    rows = scored.to_pandas("predictions")
    assert rows["prediction"][[0, 10, 15]].tolist() == [None, [], ["hate", "threat"]]
    assert rows["label"][15] == ["hate", "threat"]
    assert fairshot.score(rows).runs[0]["recall"] == scored.runs[0]["recall"]


def test_a_saved_run_tells_no_label_from_no_decision(tmp_path):
    def reply(labels, status="ok", source="combined", backend=None):
        rule = {"backend_label": None, "backend_labels": backend}
        return {"label": None, "labels": labels, "status": status, "source": source, "rule": rule}

    replies = {
        "both": reply(["spam", "hate"], backend=[]),
        "none": reply([], backend=["spam"]),
        "filled": reply([], "unparsed", "pool"),
        "unread": reply(None, "unparsed", "backend"),
        "failed": error(400),
    }
    write_table(tmp_path / "test.csv", ["text", "label"], ([text, "hate;spam"] for text in replies))
    task = {"labels": ["spam", "hate"], "multi_label": True}
    rows = dataset_from(read_table(tmp_path / "test.csv"), **task)
    run = ScriptedProxy(replies.get, rule=True, **task).evaluate(rows)
    run_folder.save_run(tmp_path / "run", run)
    (saved,) = run_folder.load(tmp_path / "run").runs
    for each in (run, saved):
        assert [row.prediction for row in each.rows] == ["spam;hate", "", "", None, None]
        assert [row.backend_prediction for row in each.rows] == ["", "spam", None, None, None]
        assert (each.figures.errors, each.figures.unparsed, len(each.filled_in)) == (1, 1, 1)
    assert run_folder.read_manifest(tmp_path / "run").version == 2


def test_classified_rows_are_scored_as_they_were_decided(cli):
    replies = {"both": ["hate", "spam"], "none": [], "unread": None}

    def reply(text):
        status = "unparsed" if replies[text] is None else "ok"
        return {"label": None, "labels": replies[text], "status": status, "source": "backend"}

    table = read_table(Path(sheet(("both", "hate"), ("none", ""), ("unread", ""), ("", "spam"))))
    classified = ScriptedProxy(reply, labels=LABELS, multi_label=True).run(
        lambda replayer: classify_table(replayer, table, items_from(table), Path("out.xlsx"))
    )
    assert Classification(classified, None).labels == [["hate", "spam"], [], None, None]
    assert [row[2:4] for row in map(tuple, read_table(Path("out.xlsx")).rows)] == [
        ("hate;spam", '["hate", "spam"]'),
        ("", "[]"),
        ("", ""),
        ("", ""),
    ]
    (run,) = json.loads(cli("score", "out.xlsx", "--json").stdout)["runs"]
    assert (run["unparsed"], run["exact_match"]) == (2, 0.25)


def test_a_task_is_measured_and_labels_rows_through_the_real_proxy(cli):
    answers = {row["text"]: ", ".join(row["label"]) or "none" for row in posts()}
    answers[posts()[0]["text"]] = "spam"  # It is hate.
    with Upstream() as upstream:
        upstream.says = lambda received: next(
            said for text, said in answers.items() if text in received.last_text
        )
        Path("fairshot.toml").write_text(
            f'[backends.main]\nmodel = "their-model"\nbase_url = "{upstream.url}"\n'
            f'[tasks.posts]\npool = "{joined()}"\nmulti_label = true\n'
            'strategy = "random"\nretrieval = "lexical"\n',
            encoding="utf-8",
        )
        (run,) = json.loads(cli("eval", "posts", ticked(), "--json").stdout)["runs"]
        assert len(upstream.received) == 48
        labelled = fairshot.classify("posts", posts()[:4])
    assert run["macro_f1"] == pytest.approx((46 / 47 + 32 / 33 + 1) / 3)
    assert labelled.labels == [["spam"], ["spam"], [], ["hate", "threat"]]
    (counted,) = json.loads(cli("index", "--json").stdout)["tasks"]
    assert counted["labels"] == {"hate": 24, "spam": 16, "threat": 8}
