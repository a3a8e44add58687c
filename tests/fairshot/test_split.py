import os
import random
import shlex
import string
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from fairshot_core.config import load_config
from fairshot_core.datasets import dataset_from
from fairshot_core.tables import read_table

PARTS = ("train", "dev", "test")


@pytest.fixture
def sheet(cli):
    """100 rows, half in each category. A fifth have a gender."""
    chance = random.Random(0)

    def sentence():
        return " ".join("".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(9))

    frame = pd.DataFrame(
        {
            "Ticket ID": [f"{number:03}" for number in range(100)],
            "Message": [sentence() for _ in range(100)],
            "Category": ["billing", "delivery"] * 50,
            "Gender": ["f", "f", "m", "m"] * 5 + [""] * 80,
        }
    )
    frame.to_excel("My Tickets.xlsx", index=False)
    return frame


def part(name, folder="."):
    return pd.read_csv(Path(folder) / f"{name}.csv", dtype=str, keep_default_na=False)


def test_one_spreadsheet_becomes_three_even_files(cli, sheet):
    ran = cli("split", "My Tickets.xlsx")
    assert ran.code == 0
    together = pd.concat(map(part, PARTS)).sort_values("Ticket ID")
    assert together.to_dict("records") == sheet.to_dict("records")
    assert Counter(zip(part("test").Category, part("test").Gender, strict=True)) == {
        (label, group): count
        for label in ("billing", "delivery")
        for group, count in (("f", 1), ("m", 1), ("", 8))
    }
    assert ["billing", "(none)", "24", "8", "8"] in [it.split() for it in ran.stdout.splitlines()]
    assert "too thin" in ran.stderr


@pytest.mark.skipif(os.name == "nt", reason="parses the commands as a POSIX shell would")
@pytest.mark.parametrize("config", [None, "fairshot.toml"])
def test_the_printed_commands_work(cli, sheet, config):
    if config:
        Path(config).write_text("[tasks.other]\npool = 'other.csv'")
    lines = cli("split", "My Tickets.xlsx", "--out", "it's here").stdout.splitlines()
    commands = (line for line in lines if line.startswith("    fairshot "))
    init, tune, measure, _ = (shlex.split(command)[1:] for command in commands)
    assert (tune[0], Path(tune[2]).stem, tune[3]) == ("tune", "dev", "--write")
    assert cli(*init).code == 0
    task = load_config(Path(measure[-1]) if config else None).task(measure[1])
    test = dataset_from(read_table(Path(measure[2])), columns=task.columns)
    assert (len(test.examples), test.attributes) == (20, ("gender",))


def test_a_tasks_pool_is_split_with_the_tasks_columns(cli, sheet):
    cli("init", "--pool", "My Tickets.xlsx", "--task", "t", "--label-column", "Gender")
    ran = cli("split", "My Tickets.xlsx", "--out", "data")
    assert 'pool = "data/train.csv"' in ran.stdout
    assert Counter(part("test", "data").Gender) == {"f": 2, "m": 2}
    assert len(part("unlabelled", "data")) == 80


def test_near_copies_share_a_file(cli, sheet):
    copies = sheet.assign(Message="Re: " + sheet.Message.str.upper() + "!")
    pd.concat([sheet, copies]).to_csv("all.csv", index=False)
    assert "200 rows are copies" in cli("split", "all.csv").stdout
    assert [set(Counter(part(name)["Ticket ID"]).values()) for name in PARTS] == [{2}] * 3


def test_the_seed_decides_the_split(cli, sheet):
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        cli("split", "My Tickets.xlsx", "--out", folder, "--seed", seed)
    assert part("test", "a").equals(part("test", "b"))
    assert not part("test", "a").equals(part("test", "c"))


def test_shares_and_format(cli, sheet):
    sheet.to_json("all.jsonl", orient="records", lines=True)
    cli("split", "all.jsonl", "--out", "data", "--dev", 0, "--test", 0.4)
    lengths = {it.name: len(pd.read_json(it, lines=True)) for it in Path("data").iterdir()}
    assert lengths == {"train.jsonl": 60, "test.jsonl": 40}


def test_nothing_is_replaced_by_surprise(cli, sheet):
    Path("test.csv").write_text("mine")
    assert cli("split", "My Tickets.xlsx").code == 2
    assert (Path("test.csv").read_text(), Path("train.csv").exists()) == ("mine", False)
    assert cli("split", "My Tickets.xlsx", "--force").code == 0
    ran = cli("split", "train.csv", "--force")
    assert (ran.code, "itself" in ran.stderr, len(part("train"))) == (2, True, 60)


@pytest.mark.parametrize("flags", [["--test", 20], ["--test", 0], ["--dev", -1], ["--dev", "nan"]])
def test_impossible_shares(cli, sheet, flags):
    ran = cli("split", "My Tickets.xlsx", *flags)
    assert (ran.code, "shares such as 0.2" in ran.stderr) == (2, True)


def test_too_few_rows(cli):
    Path("few.csv").write_text("text,label\na,x\nb,y\n")
    ran = cli("split", "few.csv")
    assert (ran.code, "fairshot init" in ran.stderr, Path("train.csv").exists()) == (2, True, False)


def test_a_file_left_by_an_earlier_split_is_named(cli, sheet):
    Path("dev.csv").write_text("old")
    assert cli("split", "My Tickets.xlsx", "--dev", 0).code == 2
    ran = cli("split", "My Tickets.xlsx", "--dev", 0, "--force")
    assert (ran.code, "dev.csv is not part of this split" in ran.stderr) == (0, True)


def test_another_tasks_columns_are_not_imposed(cli, sheet):
    Path("fairshot.toml").write_text("[tasks.t]\npool = 'train.csv'\ncolumns = {text = 'Body'}")
    assert "text 'Message', label 'Category'" in cli("split", "My Tickets.xlsx").stdout
