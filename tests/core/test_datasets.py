import pytest

from fairshot_core.columns import expected_names
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.datasets import dataset_from, items_from, read_task_file
from fairshot_core.errors import InputError
from fairshot_core.labels import read_groups
from fairshot_core.records import Example, Item
from fairshot_core.tables import read_table

MAPPED = Columns(text="Message", label="Category", group=("Gender",), id="Ticket")


def read_dataset(path, columns=Columns(), **settings):  # noqa: B008
    table = read_table(path, expected=expected_names(columns, settings.get("input")))
    return dataset_from(table, columns=columns, **settings)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def file(content, name="data.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return file


def test_each_label_and_group_has_one_spelling(file, caplog):
    rows = "007,a\x00b ,None,Female\n8,c,1.0,female \n9,d,1,NA\n10,e,none,\n"
    dataset = read_dataset(file("ID,Text,Label,Group\n" + rows))
    assert (dataset.labels, dataset.attributes) == (("1", "None"), ("group",))
    assert dataset.examples == (
        Example(id="007", text="ab", label="None", groups={"group": "Female"}),
        Example(id="8", text="c", label="1", groups={"group": "Female"}),
        Example(id="9", text="d", label="1", groups={"group": "NA"}),
        Example(id="10", text="e", label="None"),
    )
    assert not caplog.text


def test_given_labels_set_spelling_and_order(file):
    dataset = read_dataset(file("text,label\na,YES\n"), labels=["Yes", "No"])
    assert (dataset.labels, dataset.examples[0].label) == (("Yes", "No"), "Yes")
    with pytest.raises(InputError, match=r"data\.csv, row 3: Unknown label 'yess'.*Yes, No"):
        read_dataset(file("text,label\na,no\nb,yess\n"), labels=["Yes", "No"])


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (None, [{"sex": "f", "race": "x"}, {"sex": "?"}]),
        (("F", "X"), [{"sex": "F", "race": "X"}, {}]),
        ({"Sex": ("F", "M")}, [{"sex": "F", "race": "x"}, {}]),
    ],
)
def test_values_outside_the_listed_groups_are_no_group(file, groups, expected):
    table = read_table(file("race,sex\nx,f\n,?\n"))
    assert read_groups(table, Columns(group=("Sex", "Race")), groups) == (("sex", "race"), expected)


def test_input_builds_the_text(file):
    path = file("Subject,Body,label,Why\nHi,{subject} \\1,a,because\n,,b,\n")
    dataset = read_dataset(path, input="Subject: {subject}\n{body}", columns=Columns(reason="why"))
    assert [(it.text, it.fields) for it in dataset.examples] == [
        (
            "Subject: Hi\n{subject} \\1",
            {"subject": "Hi", "body": "{subject} \\1", "reason": "because"},
        )
    ]


def test_incomplete_rows_are_counted_and_keep_their_numbers(file, caplog):
    dataset = read_dataset(file("text,label\na,x\n ,y\nc,\nd,y\n"))
    assert [it.id for it in dataset.examples] == ["1", "4"]
    assert caplog.messages == [
        "Skipped 2 of 4 rows with no text or no label. The first is data.csv, row 3."
    ]


def test_no_two_rows_share_an_id(file, caplog):
    dataset = read_dataset(file("id,text,label\n7,a,x\n7.0,b,x\n,c,x\n7#2,d,x\n7,e,x\n"))
    assert [it.id for it in dataset.examples] == ["7", "7#3", "row-3", "7#2", "7#4"]
    assert "3 of 5 rows" in caplog.text


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["billing;refund"], "--multi-label"),
        (["billing", "Billing."], "count as two labels"),
        (["1", '"1,0"'], "count as two labels"),
        (["non-toxic", "non toxic"], "count as two labels"),
        (['"Arts, Crafts"', "Arts", "Sci/Tech", "C", "C++", "C#", "[other]", "1", "-1"], None),
    ],
)
def test_suspect_labels_are_pointed_out(file, caplog, labels, warning):
    dataset = read_dataset(file("text,label\n" + "".join(f"t,{it}\n" for it in labels)))
    assert len(dataset.labels) == len(labels)
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("Message,label\na,x\n", Columns(), "no column 'text'.*'Message', 'label'.*--text-column"),
        ("text,label\na,x\n", Columns(group=("sex",)), "no column 'sex'.*--group-column"),
        ("text,label\na,x\n", Columns(id="key"), "no column 'key'"),
        ("text,label\na,x\n", Columns(reason="why"), "no column 'why'"),
        ("text,label,label\na,x,y\n", Columns(), "several columns named 'label'"),
        ("text,label,group\na,x,f\nHi, you,x\nb,y,m\n", Columns(), "row 3: the label 'x' is one"),
        ("text,label\n", Columns(), "has no rows"),
        ("text,label\na,\n", Columns(), "none has a label"),
    ],
)
def test_unusable_files(file, content, columns, message):
    with pytest.raises(InputError, match=message):
        read_dataset(file(content), columns=columns)


def test_only_the_pool_must_have_the_tasks_columns(file, caplog):
    standard = "text,label,group\na,x,f\n"
    task = TaskConfig(pool=file(standard, "pool.csv"), columns=MAPPED)
    with pytest.raises(InputError, match="no column 'Message'"):
        read_task_file(task)
    assert read_dataset(file(standard), MAPPED, forgiving=True).examples == (
        Example(id="1", text="a", label="x", groups={"gender": "f"}),
    )
    assert "no column 'Gender', so 'group' stands in" in caplog.text
    caplog.clear()
    assert read_dataset(file("Message,Category\na,x\n"), MAPPED, forgiving=True).attributes == ()
    assert "no column 'Gender'" in caplog.text


def test_items_match_the_rows_one_to_one(file):
    table = read_table(file("Message,note\na,\n,call\n"))
    assert items_from(table, columns=MAPPED, input=None, groups=None) == [
        Item(id="1", text="a"),
        Item(id="2", text=""),
    ]


def test_values_that_the_listed_groups_drop_are_counted(file, caplog):
    read_groups(read_table(file("group\nMale\nFemale\nFemale\nF\n")), Columns(), ["f", "m"])
    assert "3 of 4 rows" in caplog.text
    assert "'Female', 'Male'" in caplog.text


@pytest.mark.parametrize("key", ["groups", "Label", "lable", "text_column", "ids"])
def test_a_misspelt_role_is_no_answer_field(key):
    with pytest.raises(ValueError, match=f"Unknown key '{key}'"):
        Columns(**{key: "x"})


@pytest.mark.parametrize(("at", "warned"), [(0, True), (6, False), (12, True)])
def test_a_lone_label_at_either_end_is_pointed_out(file, caplog, at, warned):
    rows = ["a,x", "b,y"] * 6
    rows.insert(at, "Total rows,12")
    read_dataset(file("\n".join(["text,label", *rows])))
    assert (f"row {at + 2}: no other row has the label '12'" in caplog.text) == warned


def test_spreadsheet_errors_are_empty(file):
    dataset = read_dataset(file("text,label,group\na,x,#N/A\nb,#N/A,f\n"))
    assert dataset.examples == (Example(id="1", text="a", label="x"),)


@pytest.mark.parametrize("rows", ["a\t yes\tno\nb\tno\tf\n", "a, yes,no\nb,no,f\nc,yes,f\n"])
def test_a_space_before_a_label_is_no_moved_cell(file, rows):
    header = "text,label,group\n".replace(",", rows[1])
    assert read_dataset(file(header + rows)).labels == ("no", "yes")


def test_a_pool_may_start_with_a_tilde(file):
    with pytest.raises(InputError, match="There is no file"):
        read_task_file(TaskConfig(pool="~$tickets.xlsx"))
