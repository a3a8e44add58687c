import json
import os
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table as ExcelTable

from fairshot_core.errors import InputError
from fairshot_core.tables import read_table
from fairshot_core.tables.editing import open_table
from fairshot_core.tables.table import Edits

EXPECTED = ["text", "label"]


def edit(path, changed=None, added=()):
    """Cells are given by column name. Returns the backup."""
    with open_table(path, expected=EXPECTED, for_writing=True) as file:
        find, columns = file.table.find, file.table.columns
        edits = Edits(
            {row: {find(k): v for k, v in it.items()} for row, it in (changed or {}).items()},
            [tuple(row.get(name, "") for name in columns) for row in added],
        )
        return file.save(file.rewrite(edits)[0])


def usual_edit(path, text="né"):
    return edit(path, {1: {"label": "z"}}, [{"text": text, "label": "x"}])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("text,label\né,x\nb,y\n", "text,label\né,x\nb,z\nné,x\n"),
        ("text;label\r\né;x\r\nb;y", "text;label\r\né;x\r\nb;z\r\nné;x"),
        ("text\tlabel\ré\tx\rb\ty\r", "text\tlabel\ré\tx\rb\tz\rné\tx\r"),
        ('text\tlabel\n"é\tx\nb"c\ty\n', 'text\tlabel\n"é\tx\nb"c\tz\nné\tx\n'),
        (
            'sep=;\nPool é\n\n"text";;"label"\n"a\nb";;"x"\n\n"c;""d";;"y"\n\n# 2 rows\n',
            'sep=;\nPool é\n\n"text";;"label"\n"a\nb";;"x"\n\n"c;""d";;z\nné;;x\n\n# 2 rows\n',
        ),
        ("text,label,n\né,x,007\nb\nc,x,\n", "text,label,n\né,x,007\nb,z\nc,x,\nné,x,\n"),
        (
            '{"text": "é", "label":"x", "n": 1.10}\n\n{"text": "b", "label": "y", "m": [1]}\n',
            '{"text": "é", "label":"x", "n": 1.10}\n\n{"text": "b", "label": "z", "m": [1]}\n\n'
            '{"text": "né", "label": "x"}\n',
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
def test_text_files_change_in_no_other_byte(tmp_path, before, after, encoding):
    path = tmp_path / "pool.txt"
    path.write_bytes(before.encode(encoding))
    assert usual_edit(path) is None
    assert path.read_bytes() == after.encode(encoding)


@pytest.mark.parametrize("text", ["=1+1", 'a "b", c', "one\ntwo,x\nthree,y", "'@x", "a;b|c\td"])
def test_new_texts_stay_text(tmp_path, text):
    path = tmp_path / "pool.csv"
    path.write_text("text,label\na,x\nb,y\n")
    assert usual_edit(path, text) is None
    assert read_table(path).rows[-1] == (text, "x")
    assert "\n=" not in path.read_text()


def test_an_encoding_that_cannot_hold_a_text_gives_way_with_a_backup(tmp_path):
    path, before = tmp_path / "pool.csv", "text;label\ncafé;x\nb;y\n".encode("cp1252")
    path.write_bytes(before)
    (tmp_path / "pool.backup-1.csv").write_text("earlier")
    backup = usual_edit(path, "你好")
    assert (backup.name, backup.read_bytes()) == ("pool.backup-2.csv", before)
    assert path.read_text("utf-8-sig") == "text;label\ncafé;x\nb;z\n你好;x\n"


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_keeps_its_wrapping_nesting_and_types(tmp_path, indent):
    rows = [{"text": t, "label": 0, "who": {"group": "f", "adult": True}} for t in ("[{", "b")]
    document = {"version": 3, "data": rows}
    path = tmp_path / "pool.json"
    path.write_text(json.dumps(document, indent=indent))
    new = {"text": "12", "label": "1", "who.adult": "false"}
    assert edit(path, {0: {"label": "1", "who.group": "m"}}, [new]) is None
    rows[0] |= {"label": 1, "who": {"group": "m", "adult": True}}
    rows.append({"text": "12", "label": 1, "who": {"adult": False}})
    assert path.read_text() == json.dumps(document, indent=indent)


def test_json_in_columns_becomes_records_with_a_backup(tmp_path):
    path = tmp_path / "pool.json"
    path.write_text(before := '{"text": ["a", "b"], "label": ["x", "y"]}')
    assert usual_edit(path).read_text() == before
    assert read_table(path).rows == [("a", "x"), ("b", "z"), ("né", "x")]


def test_parquet_keeps_its_schema(tmp_path):
    path = tmp_path / "pool.parquet"
    stored = pa.table(
        {
            "text": ["a", "b"],
            "label": pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int8()), ["y", "x", "w"]),
            "n": [1, 2],
            "at": pa.array([1, 2], pa.timestamp("ns")),
            "who": [{"group": "f", "age": 30}, {"group": "m", "age": 40}],
        }
    ).replace_schema_metadata({"made": "here"})
    pq.write_table(stored, path)
    new = {"text": "c", "label": "x", "n": "3", "who.age": "5"}
    assert edit(path, {1: {"label": "z", "who.group": "f"}}, [new]) is None
    after = pq.read_table(path)
    assert after.schema.equals(stored.schema, check_metadata=True)
    assert after["at"].cast(pa.int64()).to_pylist() == [1, 2, None]
    assert after.drop_columns("at").to_pydict() == {
        "text": ["a", "b", "c"],
        "label": ["x", "z", "x"],
        "n": [1, 2, 3],
        "who": [{"group": "f", "age": 30}, {"group": "f", "age": 40}, {"group": None, "age": 5}],
    }
    assert edit(path, added=[new | {"n": "many"}]).exists()
    assert pq.read_table(path)["n"].to_pylist() == ["1", "2", "3", "many"]


def workbook(rows):
    book = Workbook()
    book.active.append(["Notes", datetime(2020, 1, 2)])
    sheet = book.create_sheet("rows")
    for row in rows:
        sheet.append(row)
    return book, sheet


def test_a_workbook_keeps_its_other_sheets_types_and_styles(tmp_path):
    book, sheet = workbook([["Pool"], [], [None, "text", "label"], [None, "a", 0], [None, "b", 1]])
    sheet["B5"].font = Font(bold=True)
    sheet.add_table(ExcelTable(displayName="pool", ref="B3:C5"))
    book.save(path := tmp_path / "pool.xlsx")
    assert edit(path, {0: {"label": "1"}}, [{"text": "=1+1", "label": "0"}]) is None
    after = load_workbook(path)
    sheet = after["rows"]
    assert list(after.active.values) == [("Notes", datetime(2020, 1, 2))]
    assert [row[1:] for row in sheet.values][3:] == [("a", 1), ("b", 1), ("=1+1", 0)]
    assert (sheet["A1"].value, sheet["B6"].data_type, sheet["B6"].font.b) == ("Pool", "s", True)
    assert sheet.tables["pool"].ref == "B3:C6"


def test_a_workbook_with_formulas_merged_cells_and_a_note_gets_a_backup(tmp_path):
    book, sheet = workbook([["text", "label"], ["a", "y"], ["b"], ["c"], [], ["Source: us"]])
    sheet.merge_cells("B2:B4")
    book.active["C1"] = "=1+1"
    book.save(path := tmp_path / "pool.xlsx")
    before = path.read_bytes()
    assert usual_edit(path).read_bytes() == before
    assert read_table(path, expected=EXPECTED).rows == [*zip(["a", "b", "c", "né"], "yzyx")]  # noqa: B905
    after = load_workbook(path)
    assert (after.active["C1"].value, after["rows"]["A7"].value) == ("=1+1", "Source: us")


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions and links")
def test_links_and_permissions_stay(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "pool.csv"
    real.write_text("text,label\na,x\nb,y\n")
    real.chmod(0o640)
    link.symlink_to(real)
    usual_edit(link, "c")
    assert link.is_symlink()
    assert (real.stat().st_mode & 0o777, real.read_text()) == (0o640, "text,label\na,x\nb,z\nc,x\n")


def test_another_programs_change_is_not_overwritten(tmp_path):
    path = tmp_path / "pool.csv"
    path.write_text("text,label\na,x\n")
    with open_table(path, for_writing=True) as file:
        rewrite, _ = file.rewrite(Edits(added=[("b", "y")]))
        path.write_text(theirs := "text,label\na,x\ntheirs,y\n")
        with pytest.raises(InputError, match="Another program changed"):
            file.save(rewrite)
    assert path.read_text() == theirs
    assert not list(tmp_path.glob("*.tmp"))


def test_rows_that_would_not_read_back_are_refused(tmp_path):
    path = tmp_path / "pool.csv"
    path.write_text(before := "text,label\na,x\nb,y\n")
    with pytest.raises(InputError, match="would not read back"):
        edit(path, added=[{"text": "text", "label": "label"}])
    assert path.read_text() == before


def remove(path, *rows):
    with open_table(path, expected=EXPECTED, for_writing=True) as file:
        return file.save(file.rewrite(Edits(removed=frozenset(rows)))[0])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('Pool\r\n\r\ntext;label\r\n"a\r\na";x\r\nb;y\r\nc;x', "Pool\r\n\r\ntext;label\r\nb;y\r\n"),
        (
            '[\n {"text": "a", "label": 1},\n {"text": "b",  "label": 1.10},\n {"text": "c"}\n]',
            '[\n {"text": "b",  "label": 1.10}\n]',
        ),
        (
            '{"text": "a"}\n{"text":"b", "label": "y"}\n{"text": "c"}\n',
            '{"text":"b", "label": "y"}\n',
        ),
    ],
)
def test_removing_rows_changes_no_other_byte(tmp_path, before, after):
    path = tmp_path / "pool.txt"
    path.write_bytes(before.encode())
    assert remove(path, 0, 2) is None
    assert path.read_bytes() == after.encode()
    with pytest.raises(InputError, match="no row left"):
        remove(path, 0)


def test_removing_rows_keeps_types_styles_and_other_sheets(tmp_path):
    parquet, excel = tmp_path / "pool.parquet", tmp_path / "pool.xlsx"
    pq.write_table(pa.table({"text": ["a", "b", "c"], "label": [1, 2, 3]}), parquet)
    assert remove(parquet, 1) is None
    assert pq.read_table(parquet).to_pydict() == {"text": ["a", "c"], "label": [1, 3]}

    book = Workbook()
    for row in [("text", "label"), ("a", 1), ("b", None), ("c", 3)]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active["A4"].font = Font(bold=True)
    book.create_sheet("Notes")["A1"] = "Mine."
    book.save(excel)
    assert remove(excel, 0) is None
    book = load_workbook(excel)
    assert list(book.active.values) == [("text", "label"), ("b", 1), ("c", 3)]
    assert (book.active["A3"].font.bold, book["Notes"]["A1"].value) == (True, "Mine.")
