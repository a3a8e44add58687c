import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.embedders import FakeEmbedder

from fairshot._pool import add_examples
from fairshot_core.config import Columns
from fairshot_core.tables import read_table, write_table
from fairshot_proxy.ledger.intake import group_column
from fairshot_selectors import embedders

POOL = """id,text,label,group,note
1,where is my invoice,billing,en,first
2,send my money back,refund,en,
3,donde esta mi factura,billing,es,
4,WHERE is my  invoice,refund,en,
5,send my money back,refund,es,
6,"donde esta mi factura?",billing,,
"""
NOUNS = "lamp chair kettle blanket printer monitor bicycle wardrobe"
COSAS = "lampara silla tetera manta impresora pantalla bicicleta armario"
UNLABELLED = [
    ("1", "quiero cambiar una alfombra", "es", "web"),
    ("2", "my sofa is broken", "en", "mail"),
    ("3", "quiero devolver un espejo grande", "", "web"),
    ("4", "=invoice please for the desk", "", "mail"),
    ("5", "QUIERO silla", "es", "web"),
    ("6", "quiero cambiar una alfombra!", "es", "web"),
    ("7", "", "es", "web"),
]


def write(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def project(pool=POOL, task="", name="pool.csv"):
    if pool:
        write(name, pool)
    write("fairshot.toml", f'[tasks.tickets]\npool = "{name}"\n{task}\n')


def result(ran):
    assert ran.code == 0, ran.stderr
    document = json.loads(ran.stdout)
    assert document["schema"] == 1
    return document


def prose(ran):
    return " ".join(ran.stdout.split())


@pytest.fixture(autouse=True)
def embedder(monkeypatch):
    fake = FakeEmbedder()
    monkeypatch.setattr(embedders, "find_embedder", lambda name: fake)
    return fake


@pytest.fixture
def uneven(cli):
    """An English text says its label. A Spanish one does not."""
    rows = [(f"invoice please {it}", "billing", "en") for it in NOUNS.split()]
    rows += [(f"{it} broken, money back", "refund", "en") for it in NOUNS.split()]
    rows += [
        (f"quiero {it}", ("billing", "refund")[at % 2], "es") for at, it in enumerate(COSAS.split())
    ]
    numbered = [(str(at), *row) for at, row in enumerate(rows, 1)]
    write_table(Path("pool.csv"), ("id", "text", "label", "group"), numbered)
    write_table(Path("new.csv"), ("id", "text", "group", "channel"), UNLABELLED)
    project(None, "min_support = 4")
    return rows


def test_inspecting_names_rows_and_loads_no_model(cli, embedder):
    project(task='min_support = 2\ngroups = ["en", "es", "fr"]')
    [found] = result(cli("pool", "--json"))["tasks"]
    thin = {(it["label"], it["group"]): it["ids"] for it in found["attributes"]["group"]["thin"]}
    assert thin == {
        ("billing", "fr"): [],
        ("refund", "fr"): [],
        ("billing", "en"): ["1"],
        ("billing", "es"): ["3"],
        ("refund", "es"): ["5"],
    }
    sets = [[it["ids"] for it in found[key]] for key in ("conflicts", "duplicates", "near_copies")]
    assert sets == [[["1", "4"]], [["2", "5"]], [["3", "6"]]]
    said = prose(cli("pool", "tickets"))
    for words in (
        "billing 1 * 1 * 0 * 1 3",
        "'fr' is empty",
        "V is 0.17",
        "1 (billing), 4 (refund)",
    ):
        assert words in said
    assert not embedder.loaded


def test_inspecting_a_pool_with_no_groups(cli):
    project("text,label\n[red]a\x1b,x\n[red]a\x1b,x\nb,y\n", "min_support = 2")
    said = prose(cli("pool"))
    assert "'y' has 1 (id 3)" in said
    assert r'ids 1, 2: "[red]a\x1b"' in said


def test_every_spelling_with_several_tasks(cli):
    project(task='retrieval = "lexical"\n[tasks.other]\npool = "pool.csv"')
    Path("fairshot.toml").rename("my.toml")
    write("new.csv", "text,label\nsomething else,refund\n")
    flags = ("--config", "my.toml", "--json")
    assert [it["name"] for it in result(cli("pool", *flags))["tasks"]] == ["tickets", "other"]
    assert [it["name"] for it in result(cli("pool", *flags, "other"))["tasks"]] == ["other"]
    for command in ("suggest", "add"):
        for words in (["tickets", "new.csv"], ["new.csv", "--task", "tickets"]):
            assert result(cli("pool", command, *words, *flags))["task"] == "tickets"
        assert "--task tickets or --task other" in cli("pool", *flags, command, "new.csv").stderr
    assert "Did you mean 'tickets'?" in cli("pool", "ticket", *flags).stderr
    assert "suggest" in cli("pool", "--help").stdout


@pytest.mark.parametrize("sheet", ["out.xlsx", "out.csv"])
def test_suggestions_go_out_and_come_back(cli, uneven, sheet):
    found = result(cli("pool", "suggest", "new.csv", "--out", sheet, "--json"))
    assert found["target"]["group"] == "es"
    assert "leave-one-out vote" in found["target"]["why"]
    guessed = {it["id"]: it["group_guess"] is not None for it in found["suggestions"]}
    assert guessed == {"1": False, "3": True}
    reasons = ("other_group", "in_pool", "no_text", "near_copy", "guessed_other_group")
    assert found["left_out"] == dict.fromkeys(reasons, 1)
    table = read_table(Path(sheet))
    assert table.columns == ("id", "text", "group", "channel", "label", "suggestion rank")
    assert sorted(row[:5] for row in table.rows) == [(*UNLABELLED[at], "") for at in (0, 2)]
    assert "exists" in cli("pool", "suggest", "new.csv", "--out", sheet).stderr
    assert "has no labels" in cli("pool", "add", sheet).stderr

    # Its ids are the pool's too, by accident.
    labelled = [(*row[:4], "Refund" * (row[0] == "3"), row[5]) for row in table.rows]
    write_table(Path(sheet), table.columns, labelled)
    added = result(cli("pool", "add", sheet, "--json"))
    assert (added["added"], added["corrected"], added["skipped"]["unlabelled"]) == (["25"], [], 1)
    assert read_table(Path("pool.csv")).rows[-1] == ("25", UNLABELLED[2][1], "refund", "")


def test_a_guess_is_called_one_and_never_written(cli, uneven, embedder):
    project(None, 'min_support = 4\nretrieval = "lexical"')
    write("new.csv", "body\nquiero devolver un espejo\ninvoice please for the desk\n")
    ran = cli("pool", "suggest", "new.csv", "--text-column", "body", "--out", "out.csv")
    assert "is a guess" in prose(ran)
    assert "pool add tickets out.csv --text-column body" in ran.stdout
    assert Path("out.csv").read_text() == (
        "body,label,group,suggestion rank\nquiero devolver un espejo,,,1\n"
    )
    assert not embedder.loaded


def test_the_group_can_be_named_or_come_from_a_run(cli, uneven):
    named = result(cli("pool", "suggest", "new.csv", "--group", "group=EN", "--json"))
    assert {it["id"] for it in named["suggestions"]} == {"2", "4"}
    assert "Choose from: en, es" in cli("pool", "suggest", "new.csv", "--group", "de").stderr
    rows = [(y, "billing" if group == "en" else y, group.upper()) for _, y, group in uneven]
    write_table(Path("scored.csv"), ("label", "prediction", "group"), rows)
    assert cli("score", "scored.csv", "--out", "run").code == 0
    target = result(cli("pool", "suggest", "new.csv", "--run", "run", "--json"))["target"]
    assert (target["group"], [it["recall"] for it in target["needs"]]) == ("en", [1, 0])
    assert "the run 'scored': 0.50 on 16 rows" in target["why"]


def test_a_group_that_the_pool_lacks_comes_first(cli, uneven):
    rows = [(f"je veux {it}", "fr") for it in ("une lampe", "un tapis", "du pain", "mon argent")]
    write_table(Path("new.csv"), ("text", "group"), [*rows, ("ich will", "de"), ("quoi", "")])
    found = result(cli("pool", "suggest", "new.csv", "--json"))
    assert "4 of its rows and the pool has 0" in found["target"]["why"]
    assert sorted(it["id"] for it in found["suggestions"]) == ["1", "2", "3", "4"]


def test_without_groups_the_worst_label_is_served(cli, uneven):
    rows = [row[:2] for row in uneven if row[2] == "en"] + [("my sofa is late", "delivery")]
    write_table(Path("pool.csv"), ("text", "label"), rows)
    found = result(cli("pool", "suggest", "new.csv", "--json"))
    assert (found["target"]["group"], found["target"]["label"]) == (None, "delivery")
    assert [it["weight"] for it in found["target"]["needs"]] == [0, 1, 0]
    assert {it["group_guess"] for it in found["suggestions"]} == {None}


def test_adding_and_correcting(cli):
    project(task='rule = "rule.safetensors"')
    write(
        "new.csv",
        "id;text;label;group;note;other\n3;;REFUND;;;\n;where is my invoice;billing;;;\n"
        ";Send my money back;refund;ES;;\n6;donde esta mi factura?;billing;ES;;\n"
        ";a, new one;refund;fr;mine;x\n;A, new one;refund;;;\n7;later;billing;;;\n8;unsure;;;;\n",
    )
    dry = result(cli("pool", "add", "new.csv", "--dry-run", "--json"))
    assert Path("pool.csv").read_text() == POOL
    ran = cli("pool", "add", "new.csv", "--json")
    backup = Path("pool.backup-1.csv").resolve()
    assert result(ran) == dry | {"dry_run": False, "backup": str(backup)}
    assert (dry["added"], dry["corrected"]) == (["8", "7"], ["3", "4", "6"])
    assert dry["skipped"] == {"unlabelled": 1, "no_text": 0, "unchanged": 1, "repeated": 1}
    after = POOL.replace("factura,billing", "factura,refund").replace("billing,,", "billing,es,")
    after = after.replace("invoice,refund", "invoice,billing")
    after += '8,"a, new one",refund,fr,mine\n7,later,billing,,\n'
    assert Path("pool.csv").read_text() == after
    for words in ("'fr' is new", "column 'other'"):
        assert words in ran.stderr
    again = cli("pool", "add", "new.csv")
    assert "Nothing to change" in again.stdout
    assert "--refit" not in ran.stderr + again.stderr
    write("new.csv", "text,label\nI love it,praise\n")
    ran = cli("pool", "add", "new.csv", "--allow-new-labels", "--json")
    assert result(ran)["refit"] == ["tickets"]
    assert "fairshot tune tickets FILE --refit --write" in ran.stderr


@pytest.mark.parametrize(
    ("rows", "task", "flags", "message"),
    [
        (",x,refnud", "", [], "row 3: Unknown label 'refnud'. Did you mean 'refund'?"),
        (",x,spam", 'labels = ["billing", "refund"]', ["--allow-new-labels"], "task's `labels`"),
        (
            ",x,spam",
            '[tasks.other]\npool = "pool.csv"\nlabels = ["billing", "refund"]',
            ["--allow-new-labels"],
            "the task 'other' could not read",
        ),
        ("2,another text,billing", "", [], "--same-id replace"),
        ("99,,billing", "", [], "the pool has no id '99'"),
        (",FINE,billing", "", [], "new.csv, row 2 calls 'refund'"),
    ],
)
def test_one_bad_row_changes_nothing(cli, rows, task, flags, message):
    project(task=task)
    write("new.csv", f"id,text,label\n,fine,refund\n{rows}\n")
    ran = cli("pool", "add", "tickets", "new.csv", *flags)
    assert (ran.code, Path("pool.csv").read_text()) == (2, POOL)
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("same_id", "after"),
    [
        ("replace", POOL.replace("2,send my money back,refund", "2,buy now,spam")),
        ("add", f"{POOL}7,buy now,spam,,\n"),
    ],
)
def test_the_same_id_with_another_text(cli, same_id, after):
    project()
    write("new.csv", "id,text,label\n2,buy now,spam\n")
    assert cli("pool", "add", "new.csv", "--allow-new-labels", "--same-id", same_id).code == 0
    assert Path("pool.csv").read_text() == after


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"])
def test_every_format_keeps_its_row_numbers(cli, suffix):
    path = Path(f"pool.{suffix}")
    write_table(path, ("text", "label"), [("a", "x"), ("waiting", ""), ("c", "y")])
    project(None, name=path.name)
    write("new.csv", "id,text,label\n1,=new,y\n2,Waiting,x\n")
    added = result(cli("pool", "add", "new.csv", "--json"))
    assert (added["added"], added["corrected"], added["backup"]) == (["4"], ["2"], None)
    assert cli("pool", "add", write("new.csv", "id,label\n3,x\n")).code == 0
    assert read_table(path).rows == [("a", "x"), ("waiting", "x"), ("c", "x"), ("=new", "y")]


def test_a_review_is_taken_in(cli):
    project(
        "key,subject,body,topic,sex,age\na,Hi,there,x,f,old\nb,Bye,now,y,m,old\n",
        'input = "Subject: {subject}\\n{body}"\n'
        'columns = { id = "key", label = "topic", group = ["sex", "age"] }',
    )
    columns = ["id", "reference", "text", "label", *map(group_column, ["age", "sex"]), "sampled"]
    rows = [
        ("r1", "", "Subject: New\nthing", "x", "old", "F", "yes"),
        ("r2", "", "Subject: Hi\nthere", "y", "", "", "yes"),
        ("r3", "", "", "y", "", "", "yes"),
    ]
    write_table(Path("review.xlsx"), columns, rows)
    ran = cli("pool", "add", "review.xlsx")
    assert ("1 with no text" in ran.stdout, ran.stderr) == (True, "")
    assert Path("pool.csv").read_text().splitlines()[1:] == [
        "a,Hi,there,y,f,old",
        "b,Bye,now,y,m,old",
        "r1,New,thing,x,f,old",
    ]
    write_table(Path("review.xlsx"), columns, rows[2:])
    assert "store_text" in cli("pool", "add", "review.xlsx").stderr


def test_several_at_once_lose_nothing(cli):
    project()
    files = [Path(write(f"{at}.csv", f"text,label\nnew {at},refund\n")) for at in range(6)]
    with ThreadPoolExecutor(len(files)) as threads:
        list(
            threads.map(
                lambda it: add_examples(Path("fairshot.toml"), "tickets", it, Columns()), files
            )
        )
    rows = read_table(Path("pool.csv")).rows
    assert [row[0] for row in rows] == [str(at) for at in range(1, 13)]
    assert sorted(row[1] for row in rows[6:]) == [f"new {at}" for at in range(6)]
