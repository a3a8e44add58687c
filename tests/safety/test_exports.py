"""The exports of annotation tools, read and grown as they are. The texts are model-written."""

import json
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.upstream import Upstream

LABELS = ("billing", "refund")
WORDS = ["parcel", "invoice", "lamp", "voucher", "kettle", "blanket", "ticket", "cable"]
ROWS = [(f"{LABELS[n % 2]} for my {word}", LABELS[n % 2]) for n, word in enumerate(WORDS)]
COUNTS = {"billing": 4, "refund": 4}


def annotation(*choices, question="topic", **details):
    result = [
        {"from_name": question, "to_name": "text", "type": "choices", "value": {"choices": choices}}
    ]
    return {"result": result if choices else [], "was_cancelled": False} | details


def task(number, text, annotations, key="text", **data):
    return {
        "id": number,
        "annotations": annotations,
        "predictions": [annotation("predicted")],
        "data": {key: text, **data},
        "meta": {},
        "total_annotations": len(annotations),
    }


def write_json(name, records):
    lines = name.endswith(".jsonl")
    text = "".join(f"{json.dumps(record)}\n" for record in records)
    Path(name).write_text(text if lines else json.dumps(records), encoding="utf-8")
    return name


def label_studio(key="text"):
    votes = [[annotation(label)] for _, label in ROWS]
    votes[0] += [annotation("refund"), annotation("billing"), annotation()]
    votes[1] += [annotation("billing", was_cancelled=True)] * 2
    votes[3] += [annotation("billing", last_action="rejected")]
    votes[4] += [annotation("refund", reviews=[{"accepted": True}, {"accepted": False}])]
    votes[5] = [annotation("refund", reviews=[{"accepted": False}], last_action="updated")]
    votes[2] = [
        annotation("refund"),
        annotation("billing", ground_truth=True),
        annotation("refund"),
    ]
    votes += [[], [annotation("spam", was_cancelled=True)], [annotation(y) for y in LABELS]]
    votes += [[annotation(*LABELS)]]
    texts = [text for text, _ in ROWS] + ["never seen", "skipped", "a tie", "two labels"]
    tasks = [task(n, *pair, key) for n, pair in enumerate(zip(texts, votes, strict=True), 1)]
    return write_json("export.json", tasks)


def annotation_rows():
    rows = [(n, text, label) for n, (text, label) in enumerate(ROWS, 1)]
    rows += [(1, ROWS[0][0], "refund"), (1, ROWS[0][0], "Billing ")]
    rows += [(9, "a tie", y) for y in LABELS]
    return [*rows, (10, "two labels", {"choices": LABELS})]


def label_studio_min():
    records = [
        {"text": text, "id": n, "answer1": label, "annotator": at, "annotation_id": at}
        for at, (n, text, label) in enumerate(annotation_rows())
    ]
    return write_json("export.json", records)


def label_studio_csv():
    lines = ['"annotation_id","Annotator","answer1","id","lead_time","text"']
    for at, (n, text, label) in enumerate(annotation_rows()):
        cell = label if isinstance(label, str) else json.dumps(label).replace('"', '""')
        lines.append(f'{at},{at % 3},"{cell}",{n},2.5,"{text}"')
    Path("export.csv").write_text("\n".join(lines) + "\n")
    return "export.csv"


def prodigy():
    records = [{"text": text, "label": label, "answer": "accept"} for text, label in ROWS]
    records += [{"text": no, "label": "refund", "answer": no} for no in ("Reject", "ignore")]
    return write_json("export.jsonl", records)


def prodigy_choice(ids=LABELS):
    options = [{"id": key, "text": label} for key, label in zip(ids, LABELS, strict=True)]
    rows = [(text, [ids[LABELS.index(label)]], "accept") for text, label in ROWS]
    rows += [("no", ids[:1], "reject"), ("both", ids, "accept"), ("neither", [], "accept")]
    records = [{"text": t, "options": options, "accept": ids, "answer": a} for t, ids, a in rows]
    return write_json("export.jsonl", records)


def doccano_csv():
    rows = [*ROWS, ("two labels", "refund#billing"), ("none", "")]
    lines = [f"{n},{text},{label}," for n, (text, label) in enumerate(rows, 1)]
    Path("export.csv").write_text("\n".join(["id,text,label,Comments", *lines]))
    return "export.csv"


def doccano_jsonl():
    rows = [(text, [label]) for text, label in ROWS] + [("two", LABELS), ("none", [])]
    records = [{"id": n, "text": t, "label": y, "Comments": []} for n, (t, y) in enumerate(rows, 1)]
    return write_json("export.jsonl", records)


def hugging_face(as_lists=False, last=-1):
    feature = {"names": ["refund", "billing"], "_type": "ClassLabel"}
    codes = [feature["names"].index(label) for _, label in ROWS] + [last]
    if as_lists:
        feature, codes = {"feature": feature, "_type": "List"}, [[code] for code in codes]
    table = pa.table({"text": [text for text, _ in ROWS] + ["unlabelled"], "label": codes})
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pq.write_table(table.replace_schema_metadata(metadata), "export.parquet")
    return "export.parquet"


EXPORTS = {
    "label-studio": label_studio,
    "label-studio-other-key": lambda: label_studio("ticket_body"),
    "label-studio-min": label_studio_min,
    "label-studio-csv": label_studio_csv,
    "prodigy": prodigy,
    "prodigy-choice": prodigy_choice,
    "prodigy-numbered-choice": lambda: prodigy_choice((1, 2)),
    "doccano-csv": doccano_csv,
    "doccano-jsonl": doccano_jsonl,
    "hugging-face": hugging_face,
    "hugging-face-lists": lambda: hugging_face(as_lists=True),
}
every_export = pytest.mark.parametrize("write", EXPORTS.values(), ids=EXPORTS)


def summary(cli, pool, settings=""):
    Path("t.toml").write_text(f'[tasks.t]\npool = "{pool}"\nretrieval = "lexical"\n{settings}')
    ran = cli("index", "--json", "--config", "t.toml")
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)["tasks"][0]


def labels_in(cli, pool, settings=""):
    return summary(cli, pool, settings)["labels"]


@every_export
def test_an_export_is_a_pool_as_it_is(cli, write):
    ran = cli("init", "--pool", write(), "--single-label")
    assert "8 rows, 2 labels ('billing', 'refund')" in ran.stdout, ran.stderr
    assert labels_in(cli, write()) == COUNTS


@every_export
def test_split_keeps_each_label_with_its_text(cli, write):
    suffix = Path(write()).suffix
    assert cli("split", write(), "--single-label", "--dev", "0", "--test", "0.5").code == 0
    for part in ("train", "test"):
        assert labels_in(cli, f"{part}{suffix}") == {"billing": 2, "refund": 2}


@every_export
def test_pool_add_writes_in_the_exports_own_terms(cli, write):
    pool = write()
    labels_in(cli, pool)
    Path("new.csv").write_text(f"text,label\n{ROWS[0][0]},refund\nquite new,refund\n")
    added = json.loads(cli("pool", "add", "new.csv", "--json", "--config", "t.toml").stdout)
    assert (len(added["added"]), len(added["corrected"]), added["loss"]) == (1, 1, None)
    assert labels_in(cli, pool) == {"billing": 3, "refund": 6}


@every_export
def test_pool_add_takes_only_the_rows_with_one_sure_label(cli, write):
    Path("pool.csv").write_text("text,label\none,billing\nother,refund\n")
    labels_in(cli, "pool.csv")
    assert cli("pool", "add", write(), "--allow-new-labels", "--config", "t.toml").code == 0
    assert labels_in(cli, "pool.csv") == {"billing": 5, "refund": 5}


def test_a_correction_leaves_the_annotators_work_in_place(cli):
    before = json.loads(Path(label_studio()).read_text())
    labels_in(cli, "export.json")
    Path("new.csv").write_text(f"text,label\n{ROWS[0][0]},refund\n")
    cli("pool", "add", "new.csv", "--config", "t.toml")
    after = json.loads(Path("export.json").read_text())
    assert after[0]["annotations"].pop()["ground_truth"]
    assert after == before


@pytest.mark.parametrize("write", [label_studio, prodigy, doccano_csv, hugging_face])
def test_an_export_is_a_test_file_as_it_is(cli, write):
    with Upstream() as upstream:
        upstream.says = lambda received: "billing"
        Path("pool.csv").write_text("text,label\none,billing\nother,refund\n")
        Path("fairshot.toml").write_text(
            f'[backends.main]\nmodel = "m"\nbase_url = "{upstream.url}"\n'
            '[tasks.t]\npool = "pool.csv"\nstrategy = "zero-shot"\n'
        )
        ran = cli("eval", "t", write(), "--json")
        assert len(upstream.received) == 8
    # billing has precision 1/2 and recall 1, and refund is never found.
    assert json.loads(ran.stdout)["runs"][0]["macro_f1"] == pytest.approx((2 / 3 + 0) / 2)


def test_label_studios_own_names_can_still_be_given(cli):
    tasks = [
        task(
            n, text, [annotation(label), annotation("high", question="urgency")], gender="fm"[n % 2]
        )
        for n, (text, label) in enumerate(ROWS)
    ]
    write_json("export.json", tasks)
    columns = 'columns = { text = "data.text", label = "topic", group = "data.gender" }'
    found = summary(cli, "export.json", columns)
    assert found["attributes"]["data.gender"]["groups"]["f"] == {"billing": 4, "refund": 0}


def two_questions(text, label):
    answers = annotation(label)["result"] + annotation("calm", question="sentiment")["result"]
    return task(0, text, [{"result": answers}], label="imported")


def imported_label(text, label):
    details = {"annotator": 1, "annotation_id": 1}
    return {"text": text, "label": "imported", "id": text, "topic": label, **details}


@pytest.mark.parametrize("record", [two_questions, imported_label])
def test_init_does_not_choose_among_label_studios_answers(cli, record):
    command = ("init", "--pool", write_json("export.json", [record(*row) for row in ROWS]))
    ran = cli(*command)
    assert (ran.code, '--label-column "topic"' in ran.stderr) == (2, True)
    assert "2 labels ('billing', 'refund')" in cli(*command, "--label-column", "topic").stdout


def test_a_spreadsheets_own_answer_column_is_not_prodigys(cli):
    rows = "".join(f"{text},{label},reject\n" for text, label in ROWS)
    Path("claims.csv").write_text(f"text,label,answer\n{rows}")
    assert labels_in(cli, "claims.csv") == COUNTS


def test_a_prodigy_task_may_carry_a_prediction(cli):
    rows = [(*row, "accept") for row in ROWS] + [("no", "refund", "reject")]
    extras = {"prediction": "refund", "_input_hash": 1}
    records = [{"text": text, "label": y, "answer": answer, **extras} for text, y, answer in rows]
    assert labels_in(cli, write_json("export.jsonl", records)) == COUNTS


def test_predictions_are_no_labels(cli):
    tasks = [task(n, text, [annotation()] * (n % 2)) for n, (text, _) in enumerate(ROWS)]
    ran = cli("init", "--pool", write_json("export.json", tasks))
    assert (ran.code, "no column is plainly the label" in ran.stderr) == (2, True)


def test_with_one_prodigy_label_the_answers_are_the_classes(cli):
    answers = ["accept", "reject", "reject", "ignore"] * 2
    records = [
        {"text": t, "label": "TOXIC", "answer": a} for t, a in zip(WORDS, answers, strict=True)
    ]
    assert labels_in(cli, write_json("export.jsonl", records)) == {"accept": 2, "reject": 4}
    assert cli("split", "export.jsonl", "--dev", "0", "--test", "0.5").code == 0
    assert cli("init", "--pool", "train.jsonl", "--task", "t").code == 0
    instruction = tomllib.loads(Path("fairshot.toml").read_text())["tasks"]["t"]["instruction"]
    assert "'TOXIC'" in instruction


def test_a_class_number_without_a_name_is_refused(cli):
    ran = cli("init", "--pool", hugging_face(last=2))
    assert (ran.code, "row 9: 'label' is '2'" in ran.stderr) == (2, True)


def pool_of(labels):
    return write_json("pool.json", [{"text": f"t {n}", "label": y} for n, y in enumerate(labels)])


@pytest.mark.parametrize(
    ("others", "cell", "parts"),
    [
        (LABELS, "refund#billing", "'refund', 'billing'"),
        (LABELS, "refund#late fee", "'refund', 'late fee'"),
        (LABELS, "login#delivery", "'login', 'delivery'"),
        (LABELS, "billing; refund", "'billing', 'refund'"),
        (LABELS, "billing|refund", "'billing', 'refund'"),
        (LABELS, "billing, refund", "'billing', 'refund'"),
        (LABELS, "['billing' 'refund']", "'billing', 'refund'"),
        (("C#", "Java"), "C##Java", "'C#', 'Java'"),
        (("1", "2"), "1#2", "'1', '2'"),
        (("👍", "👎"), "👍#👎", "'👍', '👎'"),
    ],
)
def test_a_row_with_two_labels_is_named_and_left_out(cli, others, cell, parts):
    ran = cli("init", "--pool", pool_of([*others, cell]), "--single-label")
    assert "2 rows, 2 labels" in ran.stdout
    assert f"record 3, with {parts}" in ran.stderr


@pytest.mark.parametrize(
    "labels",
    [
        ["C", "C#", "F#", "C++", "C#/.NET", "#1", "Tier", "Tier#2"],
        ["food#quality", "food#price", "service#speed"],
        ["Arts", "Arts &amp; Crafts", "R&amp;D", "Sci/Tech"],
    ],
)
def test_a_label_may_hold_a_separator(cli, labels):
    assert labels_in(cli, pool_of(labels)).keys() == set(labels)


def test_a_listed_label_is_never_taken_apart(cli):
    labels = ["a", "b", "a#b"]
    assert list(labels_in(cli, pool_of(labels), f"labels = {json.dumps(labels)}")) == labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", "b", *["a#b"] * 3], "3 of 5 rows have several"), ([[[0, 4, "PER"]], []], "spans")],
)
def test_a_file_for_another_kind_of_task_is_refused(cli, labels, message):
    ran = cli("init", "--pool", pool_of(labels), "--single-label")
    assert (ran.code, message in ran.stderr) == (2, True)


@pytest.mark.parametrize("command", [["init", "--pool"], ["split"]])
@pytest.mark.parametrize("name", ["channel", "total_annotations"])
def test_a_guessed_label_column_stops_the_command(cli, command, name):
    rows = "".join(f"{text},{label}\n" for text, label in ROWS)
    Path("f.csv").write_text(f"message,{name}\n{rows}")
    ran = cli(*command, "f.csv")
    assert (ran.code, name in ran.stderr, "--label-column" in ran.stderr) == (2, True, True)
    assert [path.name for path in Path().iterdir()] == ["f.csv"]
    assert cli(*command, "f.csv", "--label-column", name).code == 0
