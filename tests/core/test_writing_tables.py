import csv
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from fairshot_core.errors import InputError
from fairshot_core.tables import check_writable, read_table, write_table

SUFFIXES = [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"]
PIECES = [
    *"'=+-@\t\r\n,;|\"\\ a1é😀\x00\x1a\x1b\ufeff\uffff\u2028",
    *["\r\n", "1.0", "007", "#N/A", "_x000D_", "_x005F_", "x005F_", '="1"', "TRUE"],
]
CELLS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(cells=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8))
def test_what_is_written_is_read_back(suffix, cells):
    rows = [(text, f"r{at}", label) for at, (text, label) in enumerate(cells)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"out{suffix}"
        write_table(path, ["=text", "id", "label"], rows)
        table = read_table(path)
    assert (table.columns, list(table.rows)) == (("=text", "id", "label"), rows)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("text", ["a,x\n2,b", "a\tx\n2\tb"])
def test_a_text_that_looks_like_rows_is_read_back(tmp_path, suffix, text):
    rows = [("1", "plain", "x"), ("3", text, "x")]
    write_table(tmp_path / f"out{suffix}", ["id", "text", "label"], rows)
    assert list(read_table(tmp_path / f"out{suffix}").rows) == rows


def test_csv_opens_safely_in_excel(tmp_path):
    cells = ["=1+1", "+a", "-a", "@a", "\ta", "-1", "-0.5", "-1+2", "'=a", "'tis", "é"]
    write_table(tmp_path / "out.csv", ["text"], [[cell] for cell in cells])
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == [
            *["\ufefftext", "'=1+1", "'+a", "'-a", "'@a", "'\ta"],
            *["-1", "-0.5", "'-1+2", "''=a", "'tis", "é"],
        ]


def test_workbooks_hold_no_formulas(tmp_path):
    write_table(tmp_path / "out.xlsx", ["text", "id"], [["=1+1", "007"]])
    cells = load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), ("007", "s")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_half_an_emoji_is_replaced(tmp_path, suffix):
    write_table(tmp_path / "new" / f"out{suffix}", ["text"], [["a\ud83d"]])
    assert list(read_table(tmp_path / "new" / f"out{suffix}").rows) == [("a\ufffd",)]


def test_a_text_too_long_for_excel_is_refused_and_the_old_file_kept(tmp_path):
    path = tmp_path / "out.xlsx"
    path.write_text("old")
    with pytest.raises(InputError, match="32,767"):
        write_table(path, ["text"], [["x" * 40_000]])
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xls", "which format"), ("", "is a folder"), ("file/out.csv", "is a file")],
)
def test_an_unusable_path_is_refused_early(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / name)
