"""Feedback by reference, erasure and retention, over HTTP."""

import time
from contextlib import closing

import pytest
from scipy.stats import binomtest
from support.ledger import BOTH_DATABASES, prediction, use_database
from support.services import eventually

from fairshot_core.config import load_config
from fairshot_proxy.cache import CacheError
from fairshot_proxy.cache.disk import DiskCache
from fairshot_proxy.ledger import background, writes
from fairshot_proxy.ledger.queries import records
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.writes import add_predictions
from fairshot_proxy.monitoring import gauges

SECOND_TASK = '[tasks.reviews]\npool = "pool.csv"\nstrategy = "random"'


@pytest.fixture(params=BOTH_DATABASES)
def database(request, monkeypatch):
    return use_database(request, monkeypatch)


@pytest.fixture
def eager_upkeep(monkeypatch):
    monkeypatch.setattr(background, "_REST_SECONDS", 0.1)
    monkeypatch.setattr(background, "_DUE_SECONDS", 0)


def recalls(proxy):
    found = proxy.samples("fairshot_group_recall")
    return {(it.labels["task"], it.labels["group"], it.labels["label"]): it.value for it in found}


def erase(proxy, body, **options):
    return proxy.http.post("/v1/erase", json=body, **options)


def error_of(reply):
    return reply.status_code, reply.json()["error"]["message"]


def test_feedback_by_reference_may_come_first_and_bring_the_group(database, start, upstream):
    proxy = start()
    early = {"reference": "Ticket/7 ü", "label": "billing", "group": "German"}
    assert proxy.feedback(early).json() == {"stored": 1}
    assert proxy.metric("fairshot_unmatched_feedback") == 1
    proxy.post("a", headers={"X-Fairshot-Reference": "Ticket%2F7%20%C3%BC"})
    reply = proxy.post("a", fairshot={"reference": 8, "group": "English"})
    assert reply.json()["fairshot"]["cache"] == "hit"
    proxy.feedback([{"reference": "8", "label": "refund"}, {"reference": "08", "label": "billing"}])
    german, english = ("tickets", "German", "billing"), ("tickets", "English", "refund")
    assert recalls(proxy) == {german: 1, english: 0}
    assert proxy.metric("fairshot_unmatched_feedback") == 1

    # The later label counts, however it names the reply, and a correction keeps the group.
    proxy.feedback({"id": reply.json()["id"], "label": "billing"})
    proxy.feedback({"reference": "Ticket/7 ü", "label": "refund"})
    assert recalls(proxy) == {("tickets", "German", "refund"): 0, (*english[:2], "billing"): 1}


def test_a_nul_in_a_request_does_not_block_the_ledger(database, start):
    proxy = start("store_text = true")
    reply_id = proxy.post("a\0", fairshot={"group": {"a\0ge": "o\0ld"}}).json()["id"]
    proxy.feedback({"id": reply_id, "label": "billing"})
    assert proxy.metric("fairshot_group_recall", attribute="age", group="old") == 1


def test_a_reference_belongs_to_one_task(start):
    proxy = start(rest=SECOND_TASK)
    reply_id = proxy.post(fairshot={"reference": "7", "group": "German"}).json()["id"]
    item = {"reference": "7", "label": "billing"}
    for bad, status, message in [
        (item, 400, "A reference needs its `task`: one of tickets, reviews."),
        (item | {"task": "ticket"}, 404, "Did you mean 'tickets'?"),
        (item | {"task": ["tickets"]}, 400, "Send"),
        (item | {"id": reply_id}, 400, "Send"),
        (item | {"reference": " "}, 400, "Send"),
        (item | {"reference": "a\0"}, 400, "A reference is"),
        (item | {"reference": 7.5}, 400, "A reference is"),
        (item | {"task": "tickets", "sampled": True}, 400, "goes with an `id`"),
        ({"id": reply_id, "label": "billing", "task": "reviews"}, 404, "No live reply"),
    ]:
        got, said = error_of(proxy.feedback(bad))
        assert (got, message in said) == (status, True), said
    assert proxy.post(fairshot={"reference": "x" * 201}).status_code == 400

    assert proxy.feedback(item | {"task": "reviews"}).status_code == 200
    assert recalls(proxy) == {}
    assert proxy.http.post(f"{proxy.url}/feedback", json=item).status_code == 200
    assert recalls(proxy) == {("tickets", "German", "billing"): 1}


def test_coverage_intervals_and_savings_are_exported(start):
    proxy = start("tolerance = 0.2", backend="input_price = 2.0\noutput_price = 10.0")
    groups = ["English"] * 4 + ["German", None]
    ids = [proxy.post("same", fairshot={"group": it}).json()["id"] for it in groups]
    proxy.feedback([{"id": it, "label": "billing"} for it in ids[:3]])

    def by_group(name):
        return {it.labels["group"]: it.value for it in proxy.samples(f"fairshot_{name}")}

    assert by_group("group_predictions") == {"English": 4, "German": 1, "": 1}
    assert by_group("group_feedback") == {"English": 3, "German": 0, "": 0}
    assert by_group("feedback_coverage") == {"English": 0.75, "German": 0, "": 0}
    low, high = binomtest(1, 1).proportion_ci()
    assert by_group("group_recall_lower_bound") == {"English": pytest.approx(low)}
    assert by_group("group_recall_upper_bound") == {"English": high}
    assert (proxy.metric("fairshot_tolerance"), proxy.metric("fairshot_min_support")) == (0.2, 10)
    assert proxy.metric("fairshot_cache_saved_tokens_total", kind="prompt") == 5 * 900
    dollars = 5 * (900 * 2 + 2 * 10) / 1e6
    assert proxy.metric("fairshot_cache_saved_dollars_total") == pytest.approx(dollars)


def test_promtool_finds_nothing(start, promtool):
    proxy = start(backend="input_price = 2.0\noutput_price = 10.0")
    for group in ("English", 'a "b"\\ ü', None):
        reply_id = proxy.post(fairshot={"group": group}).json()["id"]
        proxy.feedback({"id": reply_id, "label": "billing"})
    scraped = proxy.http.get("/metrics").text
    assert "fairshot_gap_lower_bound{" in scraped
    ran = promtool("check", "metrics", stdin=scraped)
    assert (ran.code, ran.stdout + ran.stderr) == (0, "")


def test_erasure_reaches_the_gauges_the_cache_and_the_files(database, start, tmp_path):
    proxy = start("store_text = true")
    kept, gone = (
        proxy.post(text, fairshot={"group": group, "reference": text}).json()["id"]
        for text, group in [("other", "English"), ("Ann Example", "Klingon")]
    )
    proxy.feedback(
        [{"id": kept, "label": "billing"}, {"reference": "Ann Example", "label": "refund"}]
    )
    assert len(recalls(proxy)) == 2

    def stored():
        return b"".join(it.read_bytes() for it in (tmp_path / ".fairshot").glob("ledger.sqlite3*"))

    assert (b"Ann Example" in stored()) == (database == "sqlite")
    status, message = error_of(erase(proxy, [{"id": kept}, {"id": "fs-00"}]))
    assert (status, message[:21]) == (404, "Item 2: No live reply")
    replay = proxy.post("other", fairshot={"replay": True}).json()["id"]
    assert erase(proxy, {"id": replay}).status_code == 404
    assert erase(proxy, {"ids": [gone]}).status_code == 400
    assert erase(proxy, {"id": gone}).json() == {"erased": 1, "found": 1}
    assert erase(proxy, {"id": gone}).json() == {"erased": 1, "found": 0}
    assert b"Ann Example" not in stored()
    assert b"Klingon" not in stored()
    assert recalls(proxy) == {("tickets", "English", "billing"): 1}
    again = proxy.feedback([{"id": it, "label": "refund"} for it in (kept, gone)])
    assert error_of(again) == (404, "Item 2: This reply has been erased.")
    assert recalls(proxy) == {("tickets", "English", "billing"): 1}
    assert [proxy.account(it)["cache"] for it in ("other", "Ann Example")] == ["hit", "miss"]


def test_a_row_that_was_waiting_in_a_batch_stays_erased(start, cli, monkeypatch, eager_upkeep):
    monkeypatch.setattr(background, "_BATCH_SECONDS", 3600)
    monkeypatch.setattr(writes, "_WAIT_SECONDS", 0)
    proxy = start()
    assert "0 had a row" in cli("ledger", "erase", proxy.post().json()["id"]).stdout
    assert proxy.ledger() == []
    eventually(lambda: proxy.account()["cache"] == "miss")


def test_an_erasure_is_finished_when_the_cache_is_back(start, monkeypatch, eager_upkeep):
    async def fail(*_):
        raise CacheError("It is down.")

    proxy = start()
    reply_id = proxy.post().json()["id"]
    assert len(proxy.ledger()) == 1
    with monkeypatch.context() as outage:
        outage.setattr(DiskCache, "delete", fail)
        assert erase(proxy, {"id": reply_id}).json()["error"]["code"] == "cache_unavailable"
        assert proxy.ledger() == []
        assert proxy.account()["cache"] == "hit"
    eventually(lambda: proxy.account()["cache"] == "miss")


def test_erasure_needs_an_admin_key(start, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "ordinary")
    assert erase(start(), [], headers={"api-key": "ordinary"}).status_code == 403


def test_rows_expire_unaided_and_then_take_no_feedback(start, monkeypatch, eager_upkeep):
    proxy, real_time = start('retention = "2h"'), time.time
    old = {"id": proxy.post("old", fairshot={"group": "German"}).json()["id"], "label": "billing"}
    proxy.feedback(old)
    assert len(recalls(proxy)) == 1
    monkeypatch.setattr(time, "time", lambda: real_time() + 3 * 3600)
    new = proxy.post("new").json()["id"]
    assert recalls(proxy) == {}
    eventually(lambda: [row["id"] for row in proxy.ledger()] == [new])
    assert error_of(proxy.feedback(old)) == (
        404,
        "This reply is older than its task's `retention`.",
    )


def test_rows_expire_in_an_app_that_gets_no_request(start, tmp_path, eager_upkeep):
    start('retention = "2h"')
    with closing(Ledger(load_config(tmp_path / "fairshot.toml"), timeout=120)) as ledger:
        add_predictions(ledger, [prediction(time=time.time() - 3 * 3600)])
        eventually(lambda: not list(records(ledger, "tickets")))


def test_a_busy_ledger_is_settled_in_the_background_and_never_shown_stale(start, monkeypatch):
    monkeypatch.setattr(gauges, "_QUIET_PREDICTIONS", -1)
    monkeypatch.setattr(background, "_REST_SECONDS", 0.1)
    monkeypatch.setattr(background, "_DUE_SECONDS", 10**6)
    proxy, real_time = start(), time.time
    proxy.feedback(
        {"id": proxy.post(fairshot={"group": "German"}).json()["id"], "label": "billing"}
    )
    monkeypatch.setattr(time, "time", lambda: real_time() + 15)
    assert proxy.metric("fairshot_ledger_lag_seconds") >= 15
    assert proxy.metric("fairshot_unmatched_feedback") is None
    monkeypatch.setattr(background, "_DUE_SECONDS", 0)
    eventually(lambda: recalls(proxy) == {("tickets", "German", "billing"): 1})
