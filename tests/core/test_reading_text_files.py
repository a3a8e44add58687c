"""CSV and its relatives, as people save them."""

import csv
import io

import pytest

from fairshot_core.errors import InputError
from fairshot_core.tables import read_table

HINTS = ("text", "label", "group", "id")
COLUMNS = ("id", "text", "label", "group")
ROWS = [
    ("007", "Café, très bon; merci", "praise", "NA"),
    ("8", 'He said "no"\ntwice', "None", ""),
    ("9", "Charged twice", "billing", "f"),
]
CLEAN = (
    "id,text,label,group\n"
    '007,"Café, très bon; merci",praise,NA\n'
    '8,"He said ""no""\ntwice",None,\n'
    "9,Charged twice,billing,f\n"
)
SEMICOLONS = (
    "id;text;label;group\n"
    '007;"Café, très bon; merci";praise;NA\n'
    '8;"He said ""no""\ntwice";None;\n'
    "9;Charged twice;billing;f\n"
)
TABS = CLEAN.replace(",", "\t").replace("\t très", ", très")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="data.csv", expected=HINTS):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, expected=expected)

    return read


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 LE, no mark": CLEAN.encode("utf-16-le"),
    "UTF-16 BE, no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "DOS end of file": CLEAN + "\x1a",
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": TABS,
    "bars": CLEAN.replace(",", "|").replace("| très", ", très"),
    "title": "Tickets\n\n" + CLEAN,
    "padded title": "Tickets,,,\nExported by,Ana,,\n,,,\n" + CLEAN,
    "title with a comma": "Tickets, March\n" + SEMICOLONS,
    "title with quotes": '"Q3" tickets\n' + CLEAN,
    "comment": "# one, two, three, four, five\n" + CLEAN,
    "empty rows": CLEAN.replace("\n9", "\n\n,,,\n  \n9") + "\n,,,\n",
    "empty columns": CLEAN.replace("\n", ",,\n").replace('"",,\n', '""\n'),
    "delimiter after each row": CLEAN.replace("NA\n", "NA,\n").replace(",f\n", ",f,\n"),
    "last cell left off": CLEAN.replace("None,", "None"),
    "repeated header": CLEAN.replace("\n9", "\n\ufeffid,text,label,group\n9"),
    "total": CLEAN + "Total,,3,\n",
    "notes": CLEAN + "\nChecked by Ana,,,\nAsk her\n",
    "row count": CLEAN + "(3 rows)\n",
    "backslash escapes": CLEAN.replace('""no""', '\\"no\\"'),
    "text formula": CLEAN.replace("007", '="007"'),
}


@pytest.mark.parametrize("expected", [HINTS, ()])
@pytest.mark.parametrize("kind", SAME_AS_CLEAN)
def test_reads_as_the_clean_file(read, kind, expected):
    table = read(SAME_AS_CLEAN[kind], expected=expected)
    assert (table.columns, list(table.rows)) == (COLUMNS, ROWS)


@pytest.mark.parametrize("name", ["DATA.CSV", "data.txt", "data.tsv", "data.xlsx", "d.json", "d"])
def test_content_decides_the_format(read, name):
    assert list(read(CLEAN, name).rows) == ROWS


def test_places_are_what_the_user_sees(read):
    table = read("Tickets\n\n" + CLEAN)
    assert [table.place(at) for at in range(3)] == [
        "data.csv, row 4",
        "data.csv, row 5",
        "data.csv, row 6 (line 7)",
    ]


def test_columns_match_regardless_of_case_and_space(read):
    table = read(" Text ,LABEL\u200b\nhi,a\n")
    assert (table.find("text"), table.find(" label"), table.find("group")) == (0, 1, None)


def test_unnamed_and_repeated_columns_keep_their_values(read):
    table = read(",text,note,note\n0,hi,a,b\n")
    assert table.columns == ("column 1", "text", "note", "note (2)")
    assert list(table.rows) == [("0", "hi", "a", "b")]


def test_a_very_long_text_is_one_row(read):
    text = "word, " * 40_000
    assert list(read(f'text,label\n"{text}",a\nb,c\n').rows) == [(text, "a"), ("b", "c")]


@pytest.mark.parametrize("expected", [HINTS, ()])
@pytest.mark.parametrize(
    "texts",
    [
        ["Hello, world", "Yes, please", "No, thanks"],
        ["a, b, c", "plain", "x; y\uffff", "tab\there"],
        ['"Great" service, really', '6" nails'],
    ],
)
def test_a_single_column_keeps_its_commas(read, texts, expected):
    table = read("text\n" + "\n".join(texts), expected=expected)
    assert (table.columns, list(table.rows)) == (("text",), [(text,) for text in texts])


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\tlabel\n"Hi he said\ta\nfine\tb\n', ['"Hi he said', "fine"]),
        ('text\tlabel\n"Hi\ta\nfine\tb\nis 6"\tb\nok\ta\n', ['"Hi', "fine", 'is 6"', "ok"]),
        ('text,label\n"Great" service,a\n"x, y",b\n', ['"Great" service', "x, y"]),
        ('text,label\n"He said "hi" to me",a\n6" nails,b\n', ['He said "hi" to me', '6" nails']),
        ('label, text\na, "x, y"\nb, z\n', ["x, y", "z"]),
        ('text,label\n"Hi, there\nthanks, bye",a\nok,a\n', ["Hi, there\nthanks, bye", "ok"]),
        ("text,label\nline\u2028separator\x0c,a\n", ["line\u2028separator\x0c"]),
        ('id,text\n2,a\n7,"I paid\n2,000"\n', ["a", "I paid\n2,000"]),
        ("text,label\na,1\nb,1\nTotal,1\n", ["a", "b", "Total"]),
        ("text,note\na,x\nb,y\nNote: call me,\n", ["a", "b", "Note: call me"]),
        ("text,note\n\na,x\n\nb,y\n\nlast\n", ["a", "b", "last"]),
    ],
)
def test_odd_texts_are_kept(read, content, texts):
    table = read(content)
    assert [row[table.find("text")] for row in table.rows] == texts


def test_a_label_is_not_taken_for_the_header(read):
    assert read("Foo,Bar\nhi,comment\nyo,spam\n", expected=["comment"]).columns == ("Foo", "Bar")


def test_windows_1252_is_read_with_a_warning_that_shows_a_letter(read, caplog):
    table = read("text,label\nplain,a\ncafé,b\n".encode("cp1252"))
    assert [row[0] for row in table.rows] == ["plain", "café"]
    assert "Windows-1252, which gives 'é' on line 3" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_is_read(read, encoding):
    content = "text,label\n" + "My card was declined,a\n" * 20_000 + "It’s £5 at the café,b\n"
    assert read(content.encode(encoding)).rows[-1] == ("It’s £5 at the café", "b")


@pytest.mark.parametrize(
    "text", ["<meta charset='cp1251'> é", "<meta charset='utf-16'>", "\x1b[1m\x01\x02", "+AGE-"]
)
def test_what_a_text_says_does_not_choose_the_encoding(read, text):
    assert read(f"text,label\n{text},a\n").rows[0] == (text, "a")


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    "texts",
    [("La qualità è pessima", "Così non va"), ("I paid £20", "“Great” – not", "€30 twice…")],
)
def test_windows_1252_that_another_encoding_could_explain_is_read(read, texts, rows):
    content = "text,label\n" + "".join(f"{text},a\n" for text in texts) * rows
    assert [row[0] for row in read(content.encode("cp1252")).rows] == list(texts) * rows


def test_a_utf8_mark_before_windows_1252_is_refused(read):
    with pytest.raises(InputError, match="Save it again"):
        read(b"\xef\xbb\xbf" + "text,label\ncafé,a\n".encode("cp1252"))


def test_one_row_in_another_alphabet_among_english_ones_is_refused(read):
    content = "text,label\n" + "My card was declined,a\n" * 300 + "Верните деньги,b\n"
    with pytest.raises(InputError, match="line 302: this is neither UTF-8"):
        read(content.encode("cp1251"))


@pytest.mark.parametrize("utf8_rows", [1, 300])
def test_files_pasted_together_in_two_encodings_are_refused_at_the_line(read, utf8_rows):
    content = ("text,label\n" + "It’s a naïve idea,a\n" * utf8_rows).encode()
    with pytest.raises(InputError, match=f"line {utf8_rows + 2}: this is neither UTF-8"):
        read(content + "café,b\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\nok,a\n"open,a\nnext,b\n', "line 3: a quote"),
        ('text,label\nok,a\n"open,a\n"x, y",b\n', "line 3: a quote"),
        ('text,label\nok,a\n"open,a\nb,a\nc,a\nd,a\nis 6",b\n', "line 3: a quote"),
        ('id,text\n1,ok\n2,"open\n3,a\n4,b\n5,c\n6,is 6"\n', "line 3: a quote"),
        ("text,label\nok,a\nHi, you,a\n", "row 3 has 3 cells"),
        ("text,label,group\nok,a,f\nHi, you,a,\nno,b,\n", "row 3 has 4 cells"),
        ("text,label,group\nok,a,f\n1,000 ants,a,\nno,b,\n", "row 3 has 4 cells"),
        ("text,label,group\nok,a\nHi, you,a\nno,b\n", "row 3 has 3 cells"),
        ("text,label,\nok,a,\nHi, you,a\nno,b,\n", "row 3 has 3 cells"),
        ("id,text,label,group\n1,ok,a,f\n2,cut\nhere,a,f\n3,no,b,m\n", "row 4 has 3 cells"),
        ("text,label\nПривет мир,a\n".encode("cp1251"), "line 2: this is neither UTF-8"),
        ("text,label\nこんにちは,a\n".encode("shift_jis"), "neither UTF-8"),
        ("text,label\nzapłata błędna,a\n".encode("cp1250"), "neither UTF-8"),
        ("text,label\nzurück,a\n".encode("mac_roman"), "neither UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "cut off"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls"),
        (b"PK\x03\x04broken", "not an Excel workbook"),
        ("<html><table></table></html>", "web page"),
        ("", "is empty"),
        (" \n,,\n", "is empty"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"no file .*absent"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        [("label", "text"), ("no", "bad"), ("no", "Was it good?\nno, it was awful")],
        [("by", "text", "label"), ("Anna", "a", "x"), ("Eve", "Hi, team\nAnna, yours, was", "x")],
        [("text", "label"), ("a", "refund"), ("Tags: billing,refund\nplease help", "refund")],
        [("text", "label"), ("ok", "a"), ("open,a\nnext,b\nis 6", "b")],
    ],
)
def test_a_valid_text_that_looks_like_rows_is_read_with_a_warning(read, caplog, rows):
    assert list(read(as_csv(rows)).rows) == rows[1:]
    assert "line 3: a quoted text runs over several lines" in caplog.text


@pytest.mark.parametrize(
    ("above", "header", "columns"),
    [
        ("Feedback\n\n", "Verbatim,Team,Via", None),
        ("Export of March,2024-03-01,Ana\n\n", "Verbatim,Team,Via", None),
        ("Group,All\n\n", "Customer message,Assigned category,Customer gender", None),
        ("", "# Ticket,Verbatim,Team", None),
        ("", "Verbatim,Team,", ("Verbatim", "Team", "column 3")),
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_the_header_is_neither_a_title_nor_a_row(read, above, header, columns, gap):
    rows = [(f"Hi {at}", ["bug", "label"][at % 2], ["mail", "text"][at % 2]) for at in range(30)]
    body = as_csv(rows[:5]) + gap + as_csv(rows[5:])
    table = read(f"{above}{header}\n{body}")
    assert (table.columns, list(table.rows)) == (columns or tuple(header.split(",")), rows)


def test_a_gap_under_the_header_loses_no_row(read):
    rows = [(f"Hi {at}", "ab"[at % 2]) for at in range(30)]
    assert list(read("Verbatim,Team\n\n" + as_csv(rows)).rows) == rows


def test_a_run_of_dots_is_windows_1252(read):
    assert read("text\nwaiting…………ok\n".encode("cp1252")).rows[0] == ("waiting…………ok",)
