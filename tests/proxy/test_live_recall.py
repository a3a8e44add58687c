"""The ledger, feedback and the gauges."""

import json
import time

import pytest
from sklearn.metrics import f1_score


@pytest.fixture(autouse=True)
def says_what_it_is_told(upstream):
    upstream.says = lambda received: received.last_text.split()[1]


def judge(proxy, text, gold, group=None):
    """The backend answers with the text's first word."""
    reply_id = proxy.post(text, fairshot={"group": group}).headers["x-fairshot-id"]
    assert proxy.feedback({"id": reply_id, "label": gold}).status_code == 200
    return reply_id


def cells(proxy, name="fairshot_group_recall", attribute="group"):
    found = proxy.samples(name, task="tickets", attribute=attribute)
    return {(it.labels["group"], it.labels["label"]): it.value for it in found}


def test_recall_by_group_is_right_and_survives_a_restart(start):
    rows = [
        *[("English", "billing", "billing")] * 3,
        ("English", "billing", "refund"),
        ("German", "billing", "billing"),
        ("german ", "billing", "unreadable"),
        ("English", "refund", "refund"),
        (None, "refund", "billing"),
    ]
    proxy = start()
    for number, (group, gold, said) in enumerate(rows):
        judge(proxy, f"{said} {number}", gold, group)
    proxy.post("refund without feedback", fairshot={"group": "German"})

    proxy = start("k = 2")
    english, german = ("English", "billing"), ("German", "billing")
    assert cells(proxy) == {english: 0.75, german: 0.5, ("English", "refund"): 1}
    assert cells(proxy, "fairshot_group_support") == {
        english: 4,
        german: 2,
        ("English", "refund"): 1,
    }
    assert proxy.metric("fairshot_one_minus_gap") == 0.75
    assert proxy.metric("fairshot_gap_lower_bound") == 0
    _, gold, said = zip(*rows, strict=True)
    expected = f1_score(gold, said, labels=["billing", "refund"], average="macro")
    assert proxy.metric("fairshot_macro_f1") == pytest.approx(expected)


def test_what_is_undefined_has_no_sample(start):
    proxy = start()
    assert proxy.metric("fairshot_macro_f1") is None
    judge(proxy, "billing", "billing", "English")
    assert proxy.metric("fairshot_macro_f1") == 1
    assert proxy.metric("fairshot_one_minus_gap") is None


def test_a_repeated_text_counts_once_for_each_group_by_its_latest_gold_label(start):
    proxy = start()
    for text, gold in [("billing a", "refund"), ("billing  A", "refund"), ("billing a", "billing")]:
        judge(proxy, text, gold, "English")
    judge(proxy, "billing a", "billing", "German")
    supports = cells(proxy, "fairshot_group_support")
    assert supports == {("English", "billing"): 1, ("German", "billing"): 1}


def test_a_failed_call_is_a_miss(start, upstream):
    proxy = start()
    judge(proxy, "billing a", "billing", "German")
    upstream.fails(500)
    judge(proxy, "billing b", "billing", "German")
    assert cells(proxy) == {("German", "billing"): 0.5}


def test_feedback_again_replaces_and_may_bring_the_group(start):
    proxy = start()
    reply_id = judge(proxy, "billing", "refund", "English")
    proxy.feedback([{"id": reply_id, "label": " BILLING", "group": {"Gender": "f", "age": 30}}])
    assert cells(proxy) == {}
    assert cells(proxy, attribute="gender") == {("f", "billing"): 1}
    assert cells(proxy, attribute="age") == {("30", "billing"): 1}


def test_a_batch_is_taken_whole_or_not_at_all(start):
    proxy = start(top="limits = {feedback_items = 2}")
    good = {"id": proxy.post("billing").json()["id"], "label": "billing"}
    forged = good["id"][:-1] + ("0" if good["id"][-1] != "0" else "1")
    replay = proxy.post("billing", fairshot={"replay": True}).json()["id"]
    for batch, status, message in [
        ([good, good | {"id": forged}], 404, "Item 2: No live reply has this id."),
        ([good, good | {"id": replay}], 404, "Item 2: No live reply has this id."),
        ([good, good | {"id": "chatcmpl-1"}], 404, "Item 2: No live reply has this id."),
        ([good, good | {"label": "biling"}], 400, "Item 2: Unknown label 'biling'."),
        ([good, good | {"grup": "x"}], 400, "Item 2: Unknown key 'grup'."),
        ([good, {"id": good["id"]}], 400, "Item 2: Send"),
        ([good] * 3, 400, "limits.feedback_items = 2"),
    ]:
        reply = proxy.feedback(batch)
        assert reply.status_code == status
        assert message in reply.json()["error"]["message"]
    assert proxy.metric("fairshot_macro_f1") is None
    assert proxy.feedback([good, good]).json() == {"stored": 2}


def test_an_id_is_good_wherever_the_secret_is_shared(start, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_SECRET", "shared")
    item = {"id": start().post("billing").json()["id"], "label": "billing"}
    replica = start(top='state = "elsewhere"')
    assert replica.feedback(item).status_code == 200
    assert replica.metric("fairshot_unmatched_feedback") == 1
    monkeypatch.setenv("FAIRSHOT_SECRET", "another")
    assert start().feedback(item).status_code == 404


def test_only_the_window_counts(start, monkeypatch):
    proxy, real_time = start('window = "2h"'), time.time
    judge(proxy, "refund a", "billing", "English")
    monkeypatch.setattr(time, "time", lambda: real_time() + 3 * 3600)
    judge(proxy, "billing b", "billing", "English")
    assert cells(proxy) == {("English", "billing"): 1}


def test_groups_that_the_task_does_not_list_are_no_group(start):
    proxy = start('groups = ["English", "German"]')
    judge(proxy, "billing a", "billing", "ENGLISH")
    judge(proxy, "refund b", "billing", "Klingon")
    assert cells(proxy) == {("English", "billing"): 1}


def test_groups_beyond_the_limit_are_pooled_and_enter_no_gap(start):
    proxy = start(top="limits = {groups = 2}")
    for number, group in enumerate("aabb"):
        judge(proxy, f"billing {number}", "billing", group)
    for group in "cde":
        judge(proxy, "refund", "billing", group)
    assert cells(proxy) == {("a", "billing"): 1, ("b", "billing"): 1, ("__other__", "billing"): 0}
    assert proxy.metric("fairshot_one_minus_gap") == 1
    counted = cells(proxy, "fairshot_predictions_total")
    assert counted == {("a", "billing"): 2, ("b", "billing"): 2, ("__other__", "refund"): 3}


def test_traffic_is_counted(start):
    proxy = start()
    for text in ("billing", "billing", "shrug"):
        proxy.post(text)
    assert proxy.metric("fairshot_requests_total", outcome="ok") == 2
    assert proxy.metric("fairshot_cache_lookups_total", result="hit") == 1
    assert proxy.metric("fairshot_cache_lookups_total", result="miss") == 2
    assert proxy.metric("fairshot_tokens_total", kind="prompt") == 2 * 900
    assert proxy.metric("fairshot_stage_duration_seconds_count", stage="total") == 3
    assert proxy.metric("fairshot_stage_duration_seconds_count", stage="select") == 2


def test_a_row_describes_the_request_but_holds_no_text(start, tmp_path):
    proxy = start()
    body = proxy.post("billing for Ann Example", headers={"x-fairshot-group": "German"}).json()
    [row] = proxy.ledger()
    assert (row["id"], row["setup"]) == (body["id"], body["fairshot"]["setup"])
    assert json.loads(row["shots"]) == body["fairshot"]["shots"]
    assert (row["label"], row["prompt_tokens"], row["cache"]) == ("billing", 900, "miss")
    stored = b"".join(it.read_bytes() for it in (tmp_path / ".fairshot").rglob("*") if it.is_file())
    assert b"Ann Example" not in stored
