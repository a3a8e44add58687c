import asyncio
import json
import socket
import time

import httpx
import pytest
from support import upstream as wire
from support.embedders import FakeEmbedder
from support.proxy import POOL, events_of, user
from support.upstream import eventually, hold_answers

from fairshot_core.api import BackendResponse
from fairshot_proxy.cache import disk
from fairshot_selectors.selector import ShotSelector


def test_a_repeat_is_a_hit_with_its_own_id_and_survives_a_restart(start, upstream):
    first = start().post().json()
    again = start().post()
    assert again.headers["x-fairshot-cache"] == "hit"
    assert again.json()["id"] != first["id"]
    assert again.json()["choices"] == first["choices"]
    assert again.json()["fairshot"] == first["fairshot"] | {"cache": "hit"}
    assert len(upstream.received) == 1


def test_a_hit_neither_embeds_nor_searches(start, monkeypatch):
    embedder, selections, select = FakeEmbedder(), [], ShotSelector.select

    def counted(*arguments, **options):
        selections.append(arguments)
        return select(*arguments, **options)

    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda _: embedder)
    monkeypatch.setattr(ShotSelector, "select", counted)
    first = start('strategy = "similarity"').account()
    assert len(selections) == 1
    proxy = start('strategy = "similarity"')  # It remembers no vector.
    monkeypatch.setattr(embedder, "embed", None)
    assert proxy.account() == first | {"cache": "hit"}
    assert len(selections) == 1


def test_whatever_can_change_the_answer_makes_another_entry(start, upstream):
    proxy = start()
    changes = [
        {},
        {"temperature": 0.5},
        {"seed": 1},
        {"response_format": {"type": "json_object"}},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"n": 2},
        {"logprobs": True},
        {"messages": [{"role": "system", "content": "Be kind."}, *user("Where is my invoice?")]},
        {"never_heard_of": 1},
        {"fairshot": {"sample": 1}},
        {"headers": {"authorization": "Bearer one"}},
        {"headers": {"authorization": "Bearer two"}},
    ]
    assert {proxy.account(**change)["cache"] for change in changes} == {"miss"}
    assert {proxy.account(**change)["cache"] for change in changes} == {"hit"}


def test_what_cannot_change_the_answer_does_not(start):
    proxy = start()
    proxy.post("x", temperature=0, user="ann", metadata={"a": "1"})
    reordered = {"temperature": 0, "messages": [{"content": "x", "role": "user"}], "user": "bo"}
    reply = proxy.http.post("/v1/chat/completions", json=reordered | {"model": "tickets"})
    assert reply.headers["x-fairshot-cache"] == "hit"


def test_a_changed_setup_gets_no_stale_answer(start, upstream):
    other = {"billing": "refund", "refund": "billing"}
    relabelled = [(*row[:2], other[row[2]], *row[3:]) for row in POOL]
    accounts = [
        start(pool=relabelled).account(),
        start().account(),
        start('template = "{text} -> {label}"').account(),
        start('strategy = "representative"').account(),
        start(base_url=f"{upstream.origin}/other/v1").account(),
    ]
    assert {it["cache"] for it in accounts} == {"miss"}
    assert len({it["setup"] for it in accounts}) == 5
    assert start("tolerance = 0.2", backend="timeout = 9").account()["cache"] == "hit"


@pytest.mark.parametrize(
    ("task", "calls"), [("", 1), ('strategy = "within"', 2), ("attribute_prompt = true", 2)]
)
def test_two_groups_share_an_entry_only_when_the_prompt_is_blind(start, upstream, task, calls):
    proxy = start(task)
    for group in ("English", "German", "german"):
        proxy.post(fairshot={"group": group})
    assert len(upstream.received) == calls
    groups = [json.loads(row["groups"])["group"] for row in proxy.ledger()]
    assert groups == ["English", "German", "German"]


@pytest.mark.parametrize("fault", ["error", "broken stream", "empty answer"])
def test_a_failure_is_not_stored(start, upstream, fault):
    proxy = start()
    if fault == "error":
        upstream.fails(500)
    elif fault == "broken stream":
        upstream.streams([wire.chunk({"role": "assistant", "content": "refund"})])
    else:
        upstream.says = " "
    proxy.post(stream=fault == "broken stream")
    upstream.reset()
    account = proxy.account()
    assert (account["cache"], account["label"]) == ("miss", "billing")


def test_a_hit_comes_in_the_form_that_was_asked_for(start, upstream):
    proxy = start()
    proxy.post("plain first")
    events = events_of(proxy.post("plain first", stream=True))
    assert "".join(it["choices"][0]["delta"].get("content") or "" for it in events) == "billing"
    assert events[-1]["fairshot"]["cache"] == "hit"

    proxy.post("streamed first", stream=True)
    body = proxy.post("streamed first").json()
    assert body["choices"][0]["message"] == {"role": "assistant", "content": "billing"}
    assert (body["object"], body["usage"]["total_tokens"]) == ("chat.completion", 0)
    assert len(upstream.received) == 2


def test_cache_control(start, upstream):
    proxy = start()
    assert proxy.account(headers={"cache-control": "no-store"})["cache"] == "bypass"
    assert proxy.account()["cache"] == "miss"
    upstream.says = "refund"
    fresh = proxy.account(headers={"cache-control": "max-age=0, No-Cache"})
    assert (fresh["cache"], fresh["label"]) == ("bypass", "refund")
    assert proxy.account() == fresh | {"cache": "hit"}


def test_an_entry_expires_and_a_hit_does_not_renew_it(start, monkeypatch):
    proxy, real_time = start(top="cache_ttl = 1000"), time.time
    results = []
    for later in (0, 600, 1200):
        monkeypatch.setattr(time, "time", lambda later=later: real_time() + later)
        results.append(proxy.account()["cache"])
    assert results == ["miss", "hit", "miss"]


def test_the_oldest_entries_make_room(tmp_path):
    async def fill():
        cache = disk.DiskCache(tmp_path, size_limit=500_000)
        entry = BackendResponse(body={"text": "x" * 10_000}, backend="b", strategy="s", shots=[])
        for number in range(200):
            await cache.put(str(number), entry, 60)
        kept = [await cache.get(str(number), 60) is not None for number in range(200)]
        await cache.close()
        return kept

    kept = asyncio.run(fill())
    assert kept == sorted(kept)
    assert 20 <= sum(kept) <= 50


def send_raw(proxy, body):
    """A request whose connection the test can drop."""
    content, address = json.dumps(body).encode(), httpx.URL(proxy.origin)
    connection = socket.create_connection((address.host, address.port))
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n"
    connection.sendall((head % len(content)).encode() + content)
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_identical_requests_share_one_call_whoever_hangs_up(start, upstream, stream):
    proxy, release = start(), hold_answers(upstream)
    body = {"model": "tickets", "messages": user("the same")}
    first = send_raw(proxy, body | {"stream": stream})
    eventually(lambda: upstream.received)
    others = [send_raw(proxy, body) for _ in range(49)]
    proxy.http.get("/healthz")  # By now the server has read the others too.
    time.sleep(0.3)
    first.close()
    eventually(lambda: proxy.metric("fairshot_requests_total", outcome="error"))
    release.set()

    for connection in others:
        with connection:
            assert connection.recv(15) == b"HTTP/1.1 200 OK"
    rows = [row for row in proxy.ledger() if row["label"] == "billing"]
    assert len({row["id"] for row in rows}) == 49
    assert [it.cancelled for it in upstream.received] == [False]
    assert proxy.metric("fairshot_tokens_total", kind="prompt") == (0 if stream else 900)


def test_a_caller_does_not_get_an_error_that_was_anothers_own(start, upstream):
    async def handler(received):
        if "metadata" not in received.body:
            return await upstream.answer(received)
        await asyncio.sleep(1)
        return wire.web.json_response({"error": {"message": "Bad metadata."}}, status=400)

    proxy, upstream.handler = start(), handler
    with send_raw(proxy, {"model": "tickets", "messages": user("x"), "metadata": {"a": 1}}):
        eventually(lambda: upstream.received)
        assert proxy.account("x")["label"] == "billing"


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"model": "no task"}])
def test_a_call_that_nobody_waits_for_is_cancelled(start, upstream, fields):
    upstream.delay = 60
    with send_raw(start(), {"model": "tickets", "messages": user("x")} | fields):
        eventually(lambda: upstream.received)
    assert eventually(lambda: upstream.received[0].cancelled)
