"""A command's output is private, and what a person typed into it outlasts the next command."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
from support import dialects
from support.ledger import prediction
from support.project import write_project
from support.upstream import Upstream

from fairshot_core.config import load_config
from fairshot_core.tables import read_table, write_table
from fairshot_proxy.ledger import writes
from fairshot_proxy.ledger.store import Ledger

EVAL = ("eval", "tickets", "test.csv", "--out", "run")
CLASSIFY = ("classify", "tickets", "test.csv", "--out")
SMALL = {"pool": 36, "dev": 60}
COMMANDS = {
    "classify": (*CLASSIFY, "out/labelled.csv"),
    "eval": EVAL,
    "score": ("score", "before.csv", "--out", "run"),
    "baseline": ("baseline", "tickets", "test.csv", "--kind", "majority", "--out", "run"),
    "compare": ("compare", "before.csv", "after.csv", "--out", "out/flips.csv"),
    "audit": ("audit", "tickets", "--out", "out"),
}


@pytest.fixture
def upstream(cli):
    for name, said in [("before.csv", "no"), ("after.csv", "yes")]:
        write_table(
            Path(name), ("text", "label", "prediction"), [("a", "yes", said), ("b", "no", "no")]
        )
    with Upstream() as server:
        write_project(server)
        ledger = Ledger(load_config(None))
        writes.add_predictions(ledger, [prediction()])
        ledger.close()
        yield server


def correct(path):
    table = read_table(path)
    write_table(path, table.columns, [(*table.rows[0][:-1], "refund"), *table.rows[1:]])


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("classify", "out/labelled.csv"),
        ("eval", "run/random.csv"),
        ("score", "run/report.md"),
        ("baseline", "run/report.csv"),
        ("compare", "out/flips.csv"),
        ("audit", "out/report.html"),
    ],
)
def test_an_output_is_private_and_replaced_only_until_it_is_edited(cli, upstream, command, file):
    command, path = COMMANDS[command], Path(file)
    assert [cli(*command).code, cli(*command).code] == [0, 0]
    if sys.platform != "win32":
        assert [
            each for each in (path.parent, *path.parent.rglob("*")) if each.stat().st_mode & 0o077
        ] == []
    edited = path.read_bytes() + b"Checked by Ann\n"
    path.write_bytes(edited)
    upstream.received.clear()
    ran = cli(*command)
    assert (ran.code, upstream.received, path.read_bytes()) == (2, [], edited)
    assert f"{path} was edited" in ran.stderr


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.jsonl"])
def test_corrections_are_kept_even_where_the_checksum_is_lost(cli, upstream, name):
    assert cli(*CLASSIFY, name).code == 0
    correct(Path(name))
    corrected = Path(name).read_bytes()
    assert cli(*CLASSIFY, name).code == 2
    Path(f".{name}.sha256").unlink()
    ran = cli(*CLASSIFY, name)
    assert (ran.code, Path(name).read_bytes()) == (2, corrected)
    assert "corrected by hand" in ran.stderr


def test_a_correction_made_while_classify_runs_is_kept(cli, upstream):
    assert cli(*CLASSIFY, "out.csv").code == 0
    write_project(upstream, 'instruction = "Be brief."')
    upstream.says = lambda received: correct(Path("out.csv")) or "billing"
    assert cli(*CLASSIFY, "out.csv").code == 2
    assert read_table(Path("out.csv")).rows[0][-1] == "refund"


def test_a_folder_without_checksums_keeps_a_copy_of_what_is_replaced(cli, upstream):
    assert cli(*COMMANDS["score"]).code == 0
    manifest = json.loads(Path("run/run.json").read_bytes())
    del manifest["checksums"]
    Path("run/run.json").write_text(json.dumps(manifest))
    Path("run/report.md").write_text("Checked by Ann")
    assert cli(*COMMANDS["score"]).code == 0
    assert Path("run/report.backup-1.md").read_text() == "Checked by Ann"


def test_tune_writes_over_no_key_that_was_typed_during_its_search(cli, upstream, monkeypatch):
    config = Path("fairshot.toml")

    def says(gold, *_):
        config.write_text(edited)
        return gold

    dialects.write_project(upstream, monkeypatch, says=says, task='strategy = "zero-shot"', **SMALL)
    edited = config.read_text() + 'rule = "mine.rule"\n'
    ran = cli("tune", "posts", "dev.csv", "--refit", "--write", "--budget", 100)
    assert (ran.code, config.read_text()) == (2, edited)
    assert "`rule`" in ran.stderr


def test_tune_keeps_typed_shots_and_an_edited_report(cli, upstream, monkeypatch):
    typed = 'shots = ["pool0", "pool1"]  # chosen by Ann'
    task = f'strategy = "zero-shot"\n{typed}'
    dialects.write_project(upstream, monkeypatch, says=lambda gold, *_: gold, task=task, **SMALL)
    command = ("tune", "posts", "dev.csv", "--strategy", "optimized", "--no-rule", "--budget", 100)
    assert cli(*command).code == 0
    [report] = Path(".fairshot/runs").glob("*/report.md")
    report.write_text("Checked by Ann")
    assert (cli(*command, "--write").code, report.read_text()) == (2, "Checked by Ann")
    report.unlink()
    assert cli(*command, "--write").code == 0
    config = Path("fairshot.toml").read_text()
    assert f"# {typed}" in config
    assert tomllib.loads(config)["tasks"]["posts"]["shots"] != ["pool0", "pool1"]
