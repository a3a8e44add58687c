"""Sets of labels: their one string, the forms that files give them, and recognising those."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairshot_core.config import Columns, TaskConfig
from fairshot_core.datasets import dataset_from, split_examples
from fairshot_core.errors import InputError
from fairshot_core.label_sets import LabelSpace
from fairshot_core.learned import LearnedRow, with_learned
from fairshot_core.records import Example
from fairshot_core.tables import Table, read_table
from fairshot_core.tables.reading import table_from_frame
from fairshot_core.task_kind import AmbiguousKindError, choose_columns_and_kind

SPACE = LabelSpace(("spam", "hate", "Arts, Crafts"), multi_label=True)
TICKS = ("hate", "spam", "threat")


def table(cells, columns=("label",)):
    rows = [
        (f"text number {at}", *([own] if isinstance(own, str) else own))
        for at, own in enumerate(cells)
    ]
    return Table("posts.csv", ("text", *columns), rows)


def gold(rows, **options):
    return [row.label for row in dataset_from(rows, multi_label=True, **options).examples]


def from_json(tmp_path, records):
    (tmp_path / "export.json").write_text(json.dumps(records), encoding="utf-8")
    return read_table(tmp_path / "export.json")


@pytest.mark.parametrize(
    ("given", "cell"),
    [
        ("HATE; spam;hate", "spam;hate"),
        (["hate", "Spam"], "spam;hate"),
        ('["arts, crafts", "hate"]', "hate;Arts, Crafts"),
        *((nothing, "") for nothing in ("", " ", "None", "[]", [])),
        ("hate;ham", None),
        ("[1", None),
    ],
)
def test_a_set_has_one_spelling(given, cell):
    assert SPACE.find(given) == cell


def test_a_single_label_task_never_takes_a_label_apart():
    space = LabelSpace(("a;b", "a", "none"))
    assert [space.find(given) for given in ("A;b", "none", "", ["a", "none"])] == [
        "a;b",
        "none",
        None,
        None,
    ]


@pytest.mark.parametrize("labels", [["a;b", "c"], ["spam", "Not spam"]])
def test_labels_that_could_be_confused_are_refused(labels):
    assert TaskConfig(labels=labels).labels
    with pytest.raises(ValueError, match=r"(?i)rename"):
        TaskConfig(labels=labels, multi_label=True)


@pytest.mark.parametrize(
    "both",
    [
        *("spam;hate", " Spam ; hate; ", "spam|hate", "spam, hate", "spam#hate", "spam\nhate"),
        *('["spam", "hate"]', "['spam' 'hate']", "[spam, hate]", "('spam', 'hate')", "{spam,hate}"),
    ],
)
@pytest.mark.parametrize("labels", [None, ["hate", "spam"]])
def test_labels_are_read_however_they_are_joined(both, labels):
    rows = table(["spam", both, "hate", "", "none", "[]", "#N/A"])
    assert gold(rows, labels=labels) == ["spam", "hate;spam", "hate", "", "", ""]


def test_a_comma_or_the_word_none_can_belong_to_a_label():
    assert gold(table(["Music;Arts, Crafts", "Music"])) == ["Arts, Crafts;Music", "Music"]
    assert gold(table(["none", "a, b|c"]), labels=["none", "c", "a, b"]) == ["none", "c;a, b"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["spam", "none;hate"], "row 3.*means that no label applies"),
        (["[0, 1, 1]", "[1, 0, 0]"], "row 2.*does not name its labels"),
        (["spam", '{"hate": true}'], "row 3.*other structures"),
        (["spam", '["a;b"]'], "joins the labels"),
        (["", "none"], "has no label"),
    ],
)
def test_cells_that_would_be_misread_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        gold(table(cells))


@pytest.mark.parametrize(("unlabelled", "warns"), [(2, False), (30, True)])
def test_the_place_where_labelling_stopped_is_pointed_out(caplog, unlabelled, warns):
    gold(table(["spam", "", "hate;spam"] * 10 + [""] * unlabelled))
    assert ("From posts.csv, row 32 on" in caplog.text) is warns


def test_a_row_for_each_text_and_label_is_refused():
    rows = [(f"text {at}", label) for at in range(5) for label in ("spam", "hate")]
    with pytest.raises(InputError, match="Give each text one row"):
        gold(Table("long.csv", ("text", "label"), rows))


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.0", "0,0"), (" Yes", "no"), ("TRUE", "False"), ("x", "")]
)
def test_yes_or_no_columns(yes, no):
    rows = table([(yes, yes, no), (no, no, no), ("", "", ""), (no, no, yes)], TICKS)
    # Where noes are written out, a row of blanks is one that nobody has labelled.
    expected = ["hate;spam", "", *[""] * (not no), "threat"]
    assert gold(rows, columns=Columns(label=TICKS)) == expected
    assert gold(rows, labels=TICKS, forgiving=True) == expected


@pytest.mark.parametrize("cell", ["-1", "0.4", "maybe", "#N/A"])
def test_a_tick_that_is_neither_yes_nor_no_is_refused(cell):
    with pytest.raises(InputError, match="row 3: 'spam' is"):
        gold(table([("1", "0", "0"), ("0", cell, "1")], TICKS), columns=Columns(label=TICKS))


def test_one_hot_columns_serve_a_single_label_task():
    rows, columns = [("1", "0", "0"), ("0", "0", "1")], Columns(label=TICKS)
    assert [row.label for row in dataset_from(table(rows, TICKS), columns=columns).examples] == [
        "hate",
        "threat",
    ]
    with pytest.raises(InputError, match="multi_label = true"):
        dataset_from(table([*rows, ("1", "1", "0")], TICKS), columns=columns)


def test_real_lists_in_json_and_parquet(tmp_path):
    records = [{"text": "a", "label": ["spam", "hate"]}, {"text": "b", "label": []}]
    records.insert(1, {"text": "not labelled yet", "label": None})
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "posts.parquet")
    assert gold(from_json(tmp_path, records)) == ["hate;spam", ""]
    assert gold(read_table(tmp_path / "posts.parquet")) == ["hate;spam", ""]
    assert gold(table_from_frame(records)) == ["hate;spam", ""]


def test_label_studios_annotators_vote_on_each_label(tmp_path):
    def annotation(choices):
        result = {"from_name": "tags", "to_name": "text", "value": {"choices": choices}}
        return {"result": [result] * bool(choices)}

    votes = {
        "no two agree on the set": [["a", "b"], ["a", "c"], ["a", "b", "c", "d"]],
        "most ticked nothing": [[], [], ["a"]],
        "nobody has seen it": [],
        "tied on b": [["a"], ["a", "b"]],
    }
    tasks = [
        {"data": {"text": text}, "annotations": list(map(annotation, own))}
        for text, own in votes.items()
    ]
    assert gold(from_json(tmp_path, tasks)) == ["a;b;c", ""]


def test_label_studios_short_export(tmp_path):
    answers = [{"tags": {"choices": ["b", "a"]}}, {"tags": "a"}, {}]
    rows = [
        {"text": f"t{at}", "id": at, **own, "annotator": 1, "annotation_id": at + 1}
        for at, own in enumerate(answers)
    ]
    assert gold(from_json(tmp_path, [*rows, {"text": "unseen", "id": 9}])) == ["a;b", "a", ""]


def test_prodigys_rejected_rows_do_not_count_as_having_no_label(tmp_path):
    answers = [(["b", "a"], "accept"), ([], "accept"), ([], "ignore"), (["a"], "reject")]
    rows = [
        {"text": f"t{at}", "accept": own, "answer": said} for at, (own, said) in enumerate(answers)
    ]
    assert gold(from_json(tmp_path, rows)) == ["a;b", ""]


def test_learned_rows_keep_their_sets():
    pool = dataset_from(table(["spam", "hate"]), multi_label=True)
    rows = [
        LearnedRow(reply=f"fs-{at}", text=f"live {at}", label=cell, labelled_by="person")
        for at, cell in enumerate(["spam;hate", "", "spam;gone"])
    ]
    assert [row.label for row in with_learned(pool, rows, None).examples[2:]] == ["hate;spam", ""]


@pytest.mark.parametrize(
    ("rows", "several"),
    [
        (table(["a", "b", "a;b", ""] * 5), True),
        (table(['["a"]', '["a", "b"]'] * 5), True),
        (table(["a", "b", "a#b"] * 5), True),
        (table([("x", "x", ""), ("", "", "x")] * 5, TICKS), True),
        (table(["a", "b"] * 20 + [""] * 100), False),
        (table(["Arts, Crafts", "Music", "R&D"] * 5), False),
        (table([("a", "1", "1", "0"), ("b", "0", "1", "1")] * 5, ("category", *TICKS)), False),
        (table(["a", "b"] * 1000 + ["a;b"] * 5), None),
        (table(["a", "b", "a, b"] * 5), None),
        (table(["a|b", "b|c", "a|c"] * 5), None),
        (table(["a", "", "b"] * 20), None),
        (table([("1", "0", "0"), ("0", "1", "0"), ("0", "0", "1")], TICKS), None),
    ],
)
def test_only_a_plain_file_decides_the_kind_of_task(rows, several):
    if several is None:
        with pytest.raises(AmbiguousKindError, match=r"--multi-label.*--single-label"):
            choose_columns_and_kind(rows, Columns(), None)
        assert choose_columns_and_kind(rows, Columns(), True)[1]
    else:
        assert choose_columns_and_kind(rows, Columns(), None)[1] is several


def test_a_column_with_one_bad_cell_is_still_a_labels():
    rows = table([("1", "1", "0", "1")] * 9 + [("0", "?", "1", "0")], (*TICKS, "scam"))
    with pytest.raises(InputError, match="row 11: 'spam' is"):
        choose_columns_and_kind(rows, Columns(), None)


def test_a_split_keeps_each_labels_share_in_each_group():
    random = np.random.default_rng(0)
    marks = random.normal(size=(1500, 1)) + random.normal(size=(1500, 6)) > np.linspace(0, 3, 6)
    rows = [
        Example(
            id=str(at),
            text="",
            label=";".join(np.compress(own, list("abcdef"))),
            groups={"group": "xxyz"[at % 4]},
        )
        for at, own in enumerate(marks)
    ]
    shares = {"train": 0.6, "dev": 0.2, "test": 0.2}

    def cells(positions):
        return Counter(
            (label, rows[at].groups["group"])
            for at in positions
            for label in rows[at].label.split(";")
        )

    for part, positions in split_examples(
        rows, range(1500), shares, seed=0, multi_label=True
    ).items():
        assert len(positions) == pytest.approx(1500 * shares[part], rel=0.03)
        own = cells(positions)
        assert max(abs(own[cell] - n * shares[part]) for cell, n in cells(range(1500)).items()) < 2
