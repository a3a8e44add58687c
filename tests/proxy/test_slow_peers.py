"""Callers and backends that are slow or large, and must not hold a worker's memory or places."""

import asyncio
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from support.proxy import user
from support.upstream import eventually, hold_answers

LARGE = "x" * 100_000


def opened(proxy, path, length, body):
    line = socket.create_connection(("127.0.0.1", urlsplit(proxy.origin).port), timeout=60)
    line.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode())
    line.sendall(body)
    return line


def test_large_bodies_share_a_budget_that_small_ones_do_not_need(start, upstream):
    proxy, release = start(top="limits = {held_body_bytes = 50_000}"), hold_answers(upstream)
    with ThreadPoolExecutor() as threads:
        alone = threads.submit(proxy.post, LARGE)
        eventually(lambda: upstream.received)
        refused, small = proxy.post(LARGE + "y"), threads.submit(proxy.post, "small")
        eventually(lambda: len(upstream.received) == 2)
        release.set()
    assert [it.status_code for it in (alone.result(), small.result(), refused)] == [200, 200, 503]
    assert refused.headers["retry-after"] == "1"
    assert "limits.held_body_bytes = 50000" in refused.json()["error"]["message"]
    eventually(lambda: proxy.post(LARGE + "y").status_code == 200)


def test_a_body_counts_for_what_it_takes_once_parsed(start, upstream):
    proxy, release = start(top="limits = {held_body_bytes = 500_000}"), hold_answers(upstream)
    with ThreadPoolExecutor() as threads:
        threads.submit(proxy.post, LARGE)
        eventually(lambda: upstream.received)
        assert proxy.post("y", metadata=[{}] * 25_000).status_code == 503
        as_long = threads.submit(proxy.post, LARGE + "y")
        eventually(lambda: len(upstream.received) == 2)
        release.set()
    assert as_long.result().status_code == 200


@pytest.mark.parametrize("sent", [b"", b'{"model"'])
def test_an_upload_that_stalls_is_given_up(start, monkeypatch, sent):
    monkeypatch.setattr("fairshot_proxy.http.limits._STALL_SECONDS", 0.1)
    with opened(start(), "/v1/chat/completions", 100, sent) as line:
        assert line.recv(1000).startswith(b"HTTP/1.1 408")


def endless(content_type, piece, pause):
    async def handler(received):
        reply = web.StreamResponse(headers={"content-type": content_type})
        await reply.prepare(received.request)
        while True:
            await reply.write(piece)
            await asyncio.sleep(pause)

    return handler


@pytest.mark.parametrize("stream", [False, True])
def test_a_whole_reply_may_not_drip_for_ever(start, upstream, stream):
    upstream.handler = endless("application/json", b" ", 0.02)
    proxy = start(backend="timeout = 0.3")
    assert proxy.post(stream=stream).json()["error"]["code"] == "backend_timeout"
    with opened(proxy, "/v1/embeddings", 2, b"{}") as line:
        relayed = b"".join(iter(lambda: line.recv(1000), b""))
    assert not relayed.endswith(b"0\r\n\r\n")  # Cut off, so that it cannot pass for a whole one.


def test_nor_may_a_stream_that_nobody_asked_for(start, upstream):
    upstream.handler = endless("text/event-stream", b": still here\n\n", 0.02)
    proxy = start(backend="timeout = 0.3")
    assert proxy.post().json()["error"]["code"] == "backend_timeout"


def test_a_caller_that_stops_reading_gives_up_its_place(start, upstream):
    upstream.handler = endless("text/event-stream", b"data: %s\n\n" % LARGE.encode(), 0)
    proxy = start(backend="timeout = 1\nmax_concurrency = 1", top="limits = {waiting_requests = 0}")
    with opened(proxy, "/v1/embeddings", 2, b"{}"):
        eventually(lambda: upstream.received)
        upstream.handler = None
        body = {"model": "m", "messages": user("x")}
        eventually(lambda: proxy.http.post("/v1/chat/completions", json=body).is_success, 60)


def test_feedback_is_acknowledged_only_with_its_prediction_on_disk(start, tmp_path, monkeypatch):
    for waiting in ("_BATCH_SECONDS", "_MOMENT_SECONDS"):
        monkeypatch.setattr(f"fairshot_proxy.ledger.background.{waiting}", 600)
    proxy = start()
    reply_id = proxy.post().json()["id"]
    proxy.feedback({"id": reply_id, "label": "refund"}).raise_for_status()
    with closing(sqlite3.connect(tmp_path / ".fairshot" / "ledger.sqlite3")) as ledger:
        assert ledger.execute("SELECT id FROM predictions").fetchall() == [(reply_id,)]
