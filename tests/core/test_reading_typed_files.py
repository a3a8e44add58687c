"""JSON, Parquet and xlsx, as other programs write them."""

import json
import zipfile
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from fairshot_core.errors import InputError
from fairshot_core.tables import read_table

HINTS = ("text", "label")
FRAME = pd.DataFrame({"text": ["hi", "né", "yo"], "label": [1.0, None, 0.0]})
ROWS = [("hi", "1"), ("né", ""), ("yo", "0")]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_json(tmp_path, text, expected=HINTS):
    (tmp_path / "a.json").write_text(text, encoding="utf-8")
    return read_table(tmp_path / "a.json", expected=expected)


def read_book(tmp_path, book):
    book.save(tmp_path / "a.xlsx")
    return read_table(tmp_path / "a.xlsx", expected=HINTS)


def book_of(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("expected", [HINTS, ()])
@pytest.mark.parametrize(
    "text",
    [
        *(FRAME.to_json(orient=it) for it in ("records", "columns", "index", "split")),
        FRAME.to_json(orient="table", index=False),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_json(orient="records", lines=True, indent=2),
        json.dumps(FRAME.to_dict("list")),
        json.dumps({"count": 3, "result": {"items": FRAME.to_dict("records")}}),
        json.dumps([["text", "label"], *ROWS]),
    ],
)
def test_json_shapes(tmp_path, text, expected):
    table = read_json(tmp_path, text, expected)
    assert (table.columns, list(table.rows)) == (("text", "label"), ROWS)


def test_json_values_become_text(tmp_path):
    record = '{"text": "a\\ud83d", "id": 12345678901234567890, "ok": true, "meta": {"sex": "f"}}'
    table = read_json(tmp_path, record + '\n\n{"tags": ["x", "y"]}')
    assert table.columns == ("text", "id", "ok", "meta.sex", "tags")
    assert list(table.rows) == [
        ("a\ufffd", "12345678901234567890", "true", "f", ""),
        ("", "", "", "", '["x", "y"]'),
    ]
    assert table.place(1) == "a.json, line 3"


def test_json_lines_with_one_record(tmp_path):
    table = read_json(tmp_path, '{"text": "hi", "label": "a", "spans": [{"start": 0}]}\n')
    assert list(table.rows) == [("hi", "a", '[{"start": 0}]')]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"text": "a"}\n{"text": "b",}\n', r"line 2, column \d+: this is not valid JSON"),
        ('```json\n[{"text": "a"}]\n```', "code fences"),
        ('[{"text": "a"}, 5]', "record 2: this is not an object"),
        ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several lists.*'train', 'test'"),
        ('{"text": ["a", "b"], "label": ["x"]}', "unequal length"),
        pytest.param("[" * 100_000, "too deep", id="deep"),
    ],
)
def test_json_that_is_no_table(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_json(tmp_path, text)


def test_parquet_from_pandas(tmp_path):
    FRAME.set_axis([5, 3, 9]).astype({"text": "category"}).to_parquet(tmp_path / "a.csv")
    table = read_table(tmp_path / "a.csv")
    assert (table.columns, list(table.rows)) == (("text", "label"), ROWS)


def test_parquet_values_become_text(tmp_path):
    columns = {
        "score": pa.array([0.1], pa.float32()),
        "at": pa.array([86_400 * 10**9 + 1], pa.timestamp("ns")),
        "who": [{"sex": "f"}],
        "raw": ["é".encode()],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert dict(zip(table.columns, table.rows[0], strict=True)) == {
        "score": "0.1",
        "at": "1970-01-02",
        "who.sex": "f",
        "raw": "é",
    }


def test_cut_off_parquet(tmp_path):
    (tmp_path / "a.parquet").write_bytes(FRAME.to_parquet()[:-9])
    with pytest.raises(InputError, match="damaged"):
        read_table(tmp_path / "a.parquet")


def test_workbook_values_are_what_the_sheet_shows(tmp_path):
    cells = [1.0, True, datetime(2024, 3, 1), 0.1 + 0.2, 7, "#N/A", "a_x000D_b"]
    book = book_of(["Tickets"], [], [None, *"abcdefg"], [None, *cells])
    book.active["F4"].number_format = "000"
    table = read_book(tmp_path, book)
    assert list(table.rows) == [("1", "true", "2024-03-01", "0.3", "007", "", "a\rb")]
    assert table.place(0) == "a.xlsx, row 4"


def test_a_merged_label_holds_for_each_row(tmp_path):
    book = book_of(["Tickets"], HINTS, ["a", "x"], ["b"], ["c", "y"])
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B4")
    assert list(read_book(tmp_path, book).rows) == [("a", "x"), ("b", "x"), ("c", "y")]


def test_formulas_give_their_saved_result(tmp_path, caplog):
    assert list(read_book(tmp_path, book_of(HINTS, ["a", "=1+1"])).rows) == [("a", "")]
    assert "no saved result, as in cell B2" in caplog.text

    caplog.clear()
    with zipfile.ZipFile("a.xlsx") as old, zipfile.ZipFile("b.xlsx", "w") as new:
        for name in old.namelist():
            xml = old.read(name).replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>")
            new.writestr(name, xml)
    assert list(read_table(tmp_path / "b.xlsx").rows) == [("a", "2")]
    assert not caplog.text


def test_the_sheet_with_the_data_is_found(tmp_path, caplog):
    book = book_of(["Read me"], ["Fill in the next sheet"], ["Thanks"], ["Ana"])
    for title, length in (("Old", 3), ("Data", 2)):
        sheet = book.create_sheet(title)
        for row in [HINTS, *[(title, "x")] * length]:
            sheet.append(row)
    book["Old"].sheet_state = "hidden"
    assert read_book(tmp_path, book).place(0) == "a.xlsx, sheet 'Data', row 2"
    assert not caplog.text

    book["Old"].sheet_state = "visible"
    assert len(read_book(tmp_path, book).rows) == 3
    assert "Only 'Old' was read, not 'Data'" in caplog.text


@pytest.mark.parametrize(
    ("data", "other"),
    [
        (["Message", "Team"], ["Category", "Description"]),
        (["Message", "Team"], ["id", "label", "Description"]),
        (["text", "label"], ["id", "text", "label"]),
    ],
)
def test_a_short_sheet_does_not_win_by_incidental_names(tmp_path, caplog, data, other):
    book = book_of(other, ["a"] * len(other))
    sheet = book.create_sheet("Data")
    for row in [data, *[("hi", "x")] * 9]:
        sheet.append(row)
    book.save("a.xlsx")
    assert len(read_table(tmp_path / "a.xlsx", expected=[*HINTS, "id"]).rows) == 9
    assert "Only 'Data' was read, not 'Sheet'" in caplog.text


def test_a_skipped_list_is_named(tmp_path, caplog):
    lists = {"rows": [{"text": "a", "label": "x"}], "codes": [{"id": 1, "label": "x"}]}
    assert read_json(tmp_path, json.dumps(lists), [*HINTS, "id"]).columns == HINTS
    assert "Only 'rows' was read, not 'codes'" in caplog.text
    lists["codes"][0]["text"] = "b"
    with pytest.raises(InputError, match="several lists"):
        read_json(tmp_path, json.dumps(lists), [*HINTS, "id"])


def test_a_text_that_only_looks_escaped_is_kept(tmp_path):
    assert read_book(tmp_path, book_of(HINTS, ["col_x1234_y", "a"])).rows[0][0] == "col_x1234_y"
