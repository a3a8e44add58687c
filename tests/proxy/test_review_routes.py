"""Reviewing over HTTP, as the dashboard's pages do."""

import csv
import json
import logging

import pytest
from support.proxy import POOL

ACTIONS = ["next", "label", "skip", "undo", "release", "search", "decision", "try"]
STORED = "store_text = true"


def call(proxy, action, status=200, **body):
    reply = proxy.http.post(f"/tasks/tickets/review/{action}", json=body)
    assert reply.status_code == status, reply.text
    return reply.json()


def work_through(proxy, queue, gold, most=100):
    """Label the queue's items, and return their texts."""
    texts = []
    while len(texts) < most and (item := call(proxy, "next", queue=queue, reviewer="ann")["item"]):
        call(proxy, "label", queue=queue, id=item["id"], label=gold)
        texts.append(item["text"])
    return texts


@pytest.mark.parametrize("counting", ["all", "sampled", "representative"])
def test_a_taught_label_is_in_no_figure_until_its_text_is_drawn(start, upstream, counting):
    upstream.says = "billing"
    proxy = start(f'{STORED}\ncount_feedback = "{counting}"')
    texts = [f"Ticket {n}" for n in range(3)]
    for text in texts:
        proxy.post(text, fairshot={"group": "German"})
    assert sorted(work_through(proxy, "teach", "refund")) == texts
    assert proxy.metric("fairshot_group_feedback") == 0
    assert proxy.metric("fairshot_macro_f1") is None
    assert sorted(work_through(proxy, "measure", "billing")) == texts
    assert proxy.metric("fairshot_group_support", label="billing") == 3
    assert proxy.metric("fairshot_macro_f1") == 1


def test_neither_an_audit_nor_an_export_scores_a_taught_label(start, upstream, cli):
    upstream.says = "billing"
    proxy = start(f'{STORED}\ncount_feedback = "representative"')
    for n in range(2):
        proxy.post(f"Ticket {n}")
    work_through(proxy, "teach", "refund")
    item = call(proxy, "next", queue="measure", reviewer="ann")["item"]
    call(proxy, "skip", queue="measure", id=item["id"])
    audit = json.loads(cli("audit", "tickets", "--json").stdout)
    [run] = audit["runs"]
    assert (run["coverage"]["with_feedback"], run["traffic"]["skipped"]) == (0, 1)
    assert audit["setup_names"][run["traffic"]["setups"][0]].startswith("their-model, ")
    cli("ledger", "export", "tickets", "--out", "out.csv")
    with (proxy.folder / "out.csv").open(encoding="utf-8") as file:
        labels = [(row["label"], row["taught_label"]) for row in csv.DictReader(file)]
    assert labels == [("", "refund")] * 2


def test_the_sample_is_blind_and_the_teaching_queue_says_why(start, upstream):
    upstream.says = "It is billing."
    proxy = start(STORED)
    reply = proxy.post("Hello", fairshot={"group": "german"}).json()["id"]
    blind = {"id": reply, "text": "Hello", "groups": {"group": "German"}}
    expected = {"item": blind, "labelled": 0, "skipped": 0}
    assert call(proxy, "next", queue="measure", reviewer="ann") == expected
    assert call(proxy, "next", queue="teach", reviewer="ann")["item"] == blind | {
        "reasons": ["The backend was shown 4 examples, and said “\u2068billing\u2069”."],
        "suggestions": ["billing"],
    }


def test_a_correction_is_volunteered_and_only_adds_groups(start):
    proxy = start(f'{STORED}\ngroups = {{sex = ["f", "m"]}}')
    reply = proxy.post(fairshot={"group": {"age": "old"}}).json()["id"]
    assert call(proxy, "label", 400, id=reply, label="typo")["error"]["code"] == "unknown_label"
    call(proxy, "label", 400, id=reply, label="refund", group={"sex": "x"})
    call(proxy, "label", 404, id=reply[:-2], label="refund")
    call(proxy, "label", 409, id=reply, label="refund", queue="measure")
    call(proxy, "label", id=reply, label="Refund", group={"sex": "f", "age": "young"})
    opened = call(proxy, "decision", id=reply)
    assert (opened["gold"], opened["gold_from"]) == ("refund", "volunteered")
    assert opened["groups"] == {"age": "old", "sex": "f"}


@pytest.mark.parametrize("setting", [STORED, ""])
def test_a_decision_never_shows_a_shot_that_it_did_not_have(start, upstream, cli, setting):
    pool = [(str(n), *rest) for n, (_, *rest) in enumerate(POOL)]
    upstream.says = "refund " + "x" * 5000
    proxy = start(setting, pool=pool)
    reply = proxy.post().json()
    shots = [pool[int(shot)][1] for shot in reply["fairshot"]["shots"]]

    def shown():
        opened = call(proxy, "decision", id=reply["id"])
        assert opened["answer"] == (upstream.says[:2000] + "…" if setting else None)
        return [shot and shot["text"] for shot in opened["shots"]]

    assert shown() == shots
    moved = [(str(n), *row[1:]) for n, row in enumerate(reversed(pool)) if row[1] != shots[0]]
    proxy = start(setting, pool=moved)
    assert shown() == ([None, *shots[1:]] if setting else [None] * 4)

    start(setting, pool=pool)
    assert cli("history", "tickets").code == 0
    proxy = start(setting, pool=moved)
    assert shown() == shots
    assert call(proxy, "decision", id=reply["id"])["setup_name"].endswith("(version 1)")


def test_trying_a_text_asks_the_backend_and_stores_nothing(start, upstream, caplog):
    caplog.set_level(logging.DEBUG, "fairshot")
    upstream.says = "Refund."
    proxy = start(STORED)
    tried = call(proxy, "try", text="My secret", group="Ελληνικά")
    assert (tried["label"], tried["source"], tried["answer"]) == ("refund", "backend", "Refund.")
    assert len(tried["shots"]) == 4
    assert proxy.ledger() == []
    assert proxy.account("My secret")["cache"] == "miss"
    assert len(call(proxy, "search", words="secret")["decisions"]) == 1
    call(proxy, "try", 400, text=" ")
    call(proxy, "search", 400, words="secret" * 100)
    assert "secret" not in str([vars(record) for record in caplog.records])


def test_only_an_admin_may_review(start, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "app")
    monkeypatch.setenv("FAIRSHOT_METRICS_KEYS", "scraper")
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin")
    proxy = start(STORED)

    def status(action, key):
        headers = {"authorization": f"Bearer {key}"}
        return proxy.http.post(
            f"/tasks/tickets/review/{action}", json=[], headers=headers
        ).status_code

    paths = proxy.http.get("/openapi.json", headers={"authorization": "Bearer admin"}).json()[
        "paths"
    ]
    assert [path.rpartition("/")[2] for path in paths if "/review/" in path] == ACTIONS
    for action in ACTIONS:
        assert [status(action, key) for key in ("x", "app", "scraper", "admin")] == [
            401,
            403,
            403,
            400,
        ]
        assert "requestBody" in paths[f"/tasks/{{task}}/review/{action}"]["post"]


def test_without_keys_no_other_site_may_review(start):
    proxy = start(STORED)
    foreign = (
        {"origin": "https://example.org"},
        {"host": "example.org"},
        {"content-type": "text/plain"},
    )
    for action in ACTIONS:
        for headers in foreign:
            reply = proxy.http.post(
                f"/tasks/tickets/review/{action}", content="{}", headers=headers
            )
            assert reply.status_code == 403
