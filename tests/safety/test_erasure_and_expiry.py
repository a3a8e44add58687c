"""What is erased or expired leaves the disk, and what is stored is its owner's alone."""

import os
import sqlite3
import stat
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
from support.proxy import running, write_config
from support.upstream import Upstream, eventually

SECRET = "Ann Example"
DAY = 24 * 3600


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("fairshot_proxy.ledger.background._REST_SECONDS", 0.05)
    monkeypatch.setattr("fairshot_proxy.sqlite.SCRUB_PAUSE_SECONDS", 0.01)


@pytest.fixture
def start(tmp_path):
    """Its backend quotes the text. Calling it again restarts it on the same state."""
    with Upstream() as upstream, ExitStack() as stack:
        upstream.says = lambda received: "billing\n\n" + received.last_text

        def start(task="", top=""):
            stack.close()
            config = write_config(tmp_path, upstream.url, task=task, top=top)
            return stack.enter_context(running(config))

        start.stop = stack.close
        yield start


def holders(folder, words=SECRET):
    """The files of the state that hold `words`."""
    files = [path for path in (folder / ".fairshot").rglob("*") if path.is_file()]
    # To close its own descriptor of a log's index would cost this process SQLite's locks on it.
    files = [path for path in files if not path.name.endswith("-shm")]
    return sorted(path.name for path in files if words.encode() in path.read_bytes())


@contextmanager
def being_read(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield


def erase(proxy, reply_id):
    return proxy.http.post("/v1/erase", json={"id": reply_id})


def in_days(monkeypatch, days):
    monkeypatch.setattr(time, "time", partial(float, time.time() + days * DAY))


def test_an_erasure_straight_after_the_reply_leaves_no_byte(start, tmp_path):
    proxy = start("store_text = true")
    reply = proxy.post(SECRET, fairshot={"reference": SECRET, "group": SECRET})
    assert holders(tmp_path)
    assert erase(proxy, reply.json()["id"]).json() == {"erased": 1, "found": 1}
    assert holders(tmp_path) == []


def test_the_command_waits_for_a_row_that_the_proxy_has_yet_to_write(start, cli, tmp_path):
    proxy = start("store_text = true")
    ran = cli("ledger", "erase", proxy.post(SECRET, fairshot={"group": SECRET}).json()["id"])
    assert (ran.code, holders(tmp_path)) == (0, [])


@pytest.mark.parametrize(
    ("file", "code"),
    [("ledger.sqlite3", "ledger_in_use"), ("cache/cache.db", "cache_unavailable")],
)
def test_an_erasure_is_no_success_while_a_reader_holds_the_bytes(
    start, cli, tmp_path, monkeypatch, file, code
):
    proxy = start("store_text = true")
    reply_id = proxy.post(SECRET).json()["id"]
    assert len(proxy.ledger()) == 1
    with being_read(tmp_path / ".fairshot" / file), monkeypatch.context() as sooner:
        sooner.setattr("fairshot_proxy.sqlite._CHECKPOINT_MILLISECONDS", 0, raising=False)
        refused, ran = erase(proxy, reply_id), cli("ledger", "erase", reply_id)
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, code)
        assert (ran.code, ran.stdout) == (1, "")
        assert "Another program is reading" in ran.stderr
        assert holders(tmp_path)
    eventually(lambda: not holders(tmp_path))
    assert erase(proxy, reply_id).status_code == 200


def test_an_erasure_leaves_no_copy_in_the_unused_part_of_a_page(start, cli, tmp_path):
    """SQLite leaves such copies when it moves rows. Here one is made by not overwriting a row."""
    reply_id = start("store_text = true").post(SECRET).json()["id"]
    start.stop()
    for file in ("ledger.sqlite3", "cache/cache.db"):
        with closing(sqlite3.connect(tmp_path / ".fairshot" / file)) as database:
            database.executescript(
                "PRAGMA secure_delete = OFF; CREATE TABLE moved (text);"
                f"INSERT INTO moved VALUES ('{SECRET}'), ('kept');"
                "DELETE FROM moved WHERE rowid = 1"
            )
    assert cli("ledger", "erase", reply_id).code == 0
    assert holders(tmp_path) == []


@pytest.mark.parametrize(
    ("task", "days"),
    [("", 8), ("retention = 2", 3), ("retention = 2\nstore_text = true", 3)],
    ids=["cache_ttl", "an answer past retention", "a row past retention"],
)
def test_what_has_expired_leaves_the_disk_without_traffic(start, tmp_path, monkeypatch, task, days):
    proxy = start(task)
    proxy.post(SECRET)
    assert len(proxy.ledger()) == 1
    assert holders(tmp_path)
    in_days(monkeypatch, days)
    eventually(lambda: not holders(tmp_path))


def test_a_replays_answer_does_not_outlive_the_retention_either(start, tmp_path, monkeypatch):
    start("retention = 2").post(SECRET, fairshot={"replay": True})
    assert holders(tmp_path)
    in_days(monkeypatch, 3)
    eventually(lambda: not holders(tmp_path))


@pytest.mark.parametrize("lowered", [{"task": "retention = 2"}, {"top": "cache_ttl = 172800"}])
def test_a_lowered_limit_applies_to_what_is_stored(start, cli, tmp_path, monkeypatch, lowered):
    proxy = start()
    proxy.post(SECRET)
    in_days(monkeypatch, 2)
    proxy.post("A later text")
    start(**lowered)
    start.stop()
    in_days(monkeypatch, 1)
    assert cli("ledger", "expire").code == 0
    assert (holders(tmp_path), holders(tmp_path, "A later text")) == ([], ["cache.db"])


@pytest.mark.skipif(sys.platform == "win32", reason="Checks POSIX permissions.")
def test_no_other_account_can_read_what_is_stored_in_an_open_folder(start, cli, tmp_path, request):
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    (tmp_path / ".fairshot" / "cache").mkdir(parents=True)
    proxy = start("store_text = true")
    proxy.post(SECRET)
    assert len(proxy.ledger()) == 1
    assert cli("review", "tickets", "--sample", 1, "--out", "out/review.xlsx").code == 0
    for name in ("out/rows.csv", "out/rows.parquet"):
        assert cli("ledger", "export", "tickets", "--out", name).code == 0
    stored = [*Path(".fairshot").rglob("*"), *Path("out").iterdir()]
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode)
        for path in stored
        if path.is_file() and path.suffix != ".lock"
    }
    assert {"secret", "ledger.sqlite3-wal", "cache.db", "review.xlsx"} <= set(modes)
    assert modes == dict.fromkeys(modes, 0o600)
