"""`fairshot classify`, through the real proxy to a fake backend."""

from pathlib import Path

import pytest
from aiohttp import web
from support.project import LABELS, write_project
from support.upstream import Upstream

from fairshot_core.tables import read_table, write_table

ROWS = [("007", "a refund please"), ("=1+1", ""), ("NA", "mumble"), ("4", "billing example 2")]


@pytest.fixture
def upstream(cli):
    write_table(Path("in.csv"), ("ticket", "text"), ROWS)
    with Upstream() as server:
        write_project(server)
        yield server


@pytest.mark.parametrize("out", ["out.csv", "new/out.xlsx"])
def test_a_column_is_added_and_nothing_else_changes(cli, upstream, out):
    for _ in range(2):
        ran = cli("classify", "tickets", "in.csv", "--out", out)
        assert (ran.code, len(upstream.received)) == (0, 3)
    table = read_table(Path(out))
    assert table.columns == (
        "ticket",
        "text",
        "prediction",
        "labels",
        "confidence",
        "source",
        "status",
    )
    assert [tuple(row[:2]) for row in table.rows] == ROWS
    assert [row[2] for row in table.rows] == ["refund", "", "", "billing"]
    assert list(table.rows[0][3:]) == ['["refund"]', "", "backend", "ok"]
    assert list(table.rows[2][3:]) == ["", "", "", "unparsed"]
    assert f"Wrote 4 rows to {Path(out)}" in ran.stdout
    assert "in.csv, row 3" in ran.stderr


def test_a_text_in_the_pool_may_be_its_own_shot(cli, upstream):
    settings = Path("fairshot.toml")
    settings.write_bytes(settings.read_bytes().replace(b"k = 4", b"k = 12"))
    cli("classify", "tickets", "in.csv", "--out", "out.csv")
    (sent,) = [it for it in upstream.received if "billing example 2" in it.last_text]
    assert sent.content.count(b"billing example 2") == 2


def test_failed_rows_exit_1_and_the_same_command_finishes_the_job(cli, upstream):
    async def refuse_one(received):
        if "please" in received.last_text:
            return web.json_response({"error": {"message": "Filtered."}}, status=400)
        return await upstream.answer(received)

    upstream.handler = refuse_one
    assert cli("classify", "tickets", "in.csv", "--out", "out.csv").code == 1
    assert list(read_table(Path("out.csv")).rows[0][2:]) == [""] * 5 + ["HTTP 400: Filtered"]

    upstream.handler = None
    ran = cli("classify", "tickets", "in.csv", "--out", "out.csv")
    assert (ran.code, read_table(Path("out.csv")).rows[0][2:3]) == (0, ("refund",))
    assert "error" not in read_table(Path("out.csv")).columns
    assert "Resumed with 2 answers" in ran.stdout


@pytest.mark.parametrize("out", ["./in.csv", "pool.csv", "out.doc"])
def test_a_bad_output_is_refused_before_any_call(cli, upstream, out):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    ran = cli("classify", "tickets", "in.csv", "--out", out)
    assert (ran.code, upstream.received) == (2, [])
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_the_labels_that_it_wrote_are_not_taken_for_gold_ones(cli, upstream):
    write_table(Path("in.csv"), ["text"], [[f"{y} {i}"] for y in LABELS for i in range(5)])
    cli("classify", "tickets", "in.csv", "--out", "out.csv")
    ran = cli("init", "--pool", "out.csv", "--force")
    assert (ran.code, "no column is plainly the label" in ran.stderr) == (2, True)
