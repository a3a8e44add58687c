import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from aiohttp import web
from support import upstream as wire
from support.proxy import TEXT_OF, events_of, unused_url, user
from support.upstream import Upstream, eventually

from fairshot_proxy.backends.failures import Redactor
from fairshot_proxy.cache.disk import FILE_NAME, _Store
from fairshot_proxy.ledger.store import Ledger, LedgerError
from fairshot_selectors.selector import SelectionPlan, ShotSelector


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_a_backends_error_reaches_the_caller(start, upstream, status, stream):
    error = {"error": {"message": "No.", "type": "t", "param": "p", "code": "c"}}
    upstream.fails(status, error, {"retry-after": "7", "x-request-id": "req-9"})
    proxy = start(backend="forward_key = true")
    reply = proxy.post(stream=stream)
    assert (reply.status_code, reply.json()) == (status, error)
    assert (reply.headers["retry-after"], reply.headers["x-request-id"]) == ("7", "req-9")
    assert len(upstream.received) == 1
    assert [row["id"] for row in proxy.ledger()] == [reply.headers["x-fairshot-id"]]
    assert proxy.metric("fairshot_requests_total", outcome="error") == 1


@pytest.mark.parametrize("quote", [str, json.dumps, lambda sent: json.dumps(sent)[:230]])
def test_an_error_gives_away_no_pool_text_key_or_address(start, upstream, monkeypatch, quote):
    monkeypatch.setenv("BACKEND_KEY", "sk-secret")

    async def handler(received):
        about = f"Key {received.headers['authorization']} at {upstream.url}"
        error = {"message": about, "input": quote(received.messages), "code": "bad"}
        return web.json_response({"error": error}, status=422)

    upstream.handler = handler
    reply = start(backend='api_key_env = "BACKEND_KEY"').post()
    assert (reply.status_code, reply.json()["error"]["code"]) == (422, "bad")
    for secret in ("sk-secret", "127.0.0.1", *(text[:22] for text in TEXT_OF.values())):
        assert secret not in reply.text


def test_an_unreachable_backend_is_one_clear_error(start):
    reply = start(base_url=unused_url(), backend="retries = 0").post()
    assert reply.status_code == 502
    assert reply.json()["error"] == {
        "message": "Cannot reach the backend 'main'. Check that it is running, and its `base_url`.",
        "type": "server_error",
        "param": None,
        "code": "backend_unreachable",
    }


@pytest.mark.parametrize("fields", [{}, {"stream": True}])
def test_a_backend_that_hangs_times_out(start, upstream, fields):
    upstream.delay = 60
    reply = start(backend="timeout = 0.2").post(**fields)
    assert (reply.status_code, len(upstream.received)) == (504, 1)
    assert "timeout = 0.2" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", b"[]", b"{}", b'{"choices": [1]}', b'{"error": "down"}', b""]
)
def test_a_200_that_is_no_reply_is_a_502(start, upstream, body):
    async def handler(received):
        return web.Response(body=body)

    upstream.handler = handler
    reply = start().post()
    assert reply.status_code == 502
    assert reply.json()["error"]["message"]


def drop_connections(upstream, count):
    async def handler(received):
        if len(upstream.received) <= count:
            received.request.transport.close()
        return await upstream.answer(received)

    upstream.handler = handler


def test_a_dropped_connection_is_tried_again(start, upstream):
    drop_connections(upstream, 2)
    assert start().account()["label"] == "billing"


def test_retries_add_to_the_clients_and_do_not_multiply(start, upstream):
    drop_connections(upstream, 100)
    with pytest.raises(openai.InternalServerError):
        start().client(max_retries=2).chat.completions.create(model="m", messages=user("x"))
    assert len(upstream.received) == 1 + 2 + 2


def test_a_request_that_changes_something_is_not_sent_twice(start, upstream):
    drop_connections(upstream, 100)
    assert start().http.post("/v1/batches", json={}).status_code == 502
    assert len(upstream.received) == 1


@pytest.fixture
def spare():
    with Upstream() as spare:
        spare.says = "refund"
        yield spare


@pytest.fixture
def with_fallbacks(start, spare):
    dead = f'[backends.dead]\nmodel = "m"\nbase_url = "{unused_url()}"\nretries = 0\n'
    alive = f'[backends.spare]\nmodel = "spare-model"\nbase_url = "{spare.url}"'
    return start(backend='fallbacks = ["dead", "spare"]', rest=dead + alive)


@pytest.mark.parametrize("status", [429, 500])
def test_fallbacks_answer_in_order(with_fallbacks, upstream, spare, status):
    upstream.fails(status)
    account = with_fallbacks.account(headers={"authorization": "Bearer callers-key"})
    assert (account["backend"], account["label"]) == ("spare", "refund")
    assert spare.received[0].body["model"] == "spare-model"
    assert "authorization" not in spare.received[0].headers
    assert [row["backend"] for row in with_fallbacks.ledger()] == ["spare"]
    failed = with_fallbacks.samples("fairshot_backend_errors_total")
    assert {it.labels["backend"] for it in failed} == {"main", "dead"}

    upstream.reset()
    recovered = with_fallbacks.account(headers={"authorization": "Bearer callers-key"})
    assert (recovered["backend"], recovered["cache"]) == ("main", "miss")


def test_what_must_not_fall_back(with_fallbacks, upstream, spare):
    upstream.fails(401)
    assert with_fallbacks.post().status_code == 401
    upstream.fails(500)
    assert with_fallbacks.post(fairshot={"replay": True}).status_code == 500
    upstream.streams([wire.chunk({"content": "bil"})])
    assert "error" in events_of(with_fallbacks.post(stream=True))[-1]
    assert spare.received == []


def test_when_all_fail_the_first_ones_error_is_given(with_fallbacks, upstream, spare):
    upstream.fails(429, headers={"retry-after": "3"})
    spare.fails(500)
    reply = with_fallbacks.post()
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "3")


def test_requests_wait_for_a_place_up_to_the_limit(start, upstream):
    release = wire.hold_answers(upstream)
    proxy = start(backend="max_concurrency = 2", top="limits = {waiting_requests = 3}")
    with ThreadPoolExecutor(7) as threads:
        calls = [threads.submit(proxy.post, f"text {number}") for number in range(7)]
        eventually(lambda: sum(it.done() for it in calls) == 2 and len(upstream.received) == 2)
        release.set()
    replies = sorted((it.result() for it in calls), key=lambda reply: reply.status_code)
    assert [it.status_code for it in replies] == [200] * 5 + [503] * 2
    assert replies[-1].headers["retry-after"] == "1"
    assert "limits.waiting_requests = 3" in replies[-1].json()["error"]["message"]


def test_a_corrupt_cache_costs_no_answer_and_comes_back(start, tmp_path):
    file = tmp_path / ".fairshot" / "cache" / FILE_NAME
    file.parent.mkdir(parents=True)
    file.write_bytes(b"not a database" * 100)
    proxy = start()
    account = proxy.account()
    assert (account["label"], account["cache"]) == ("billing", "bypass")
    assert account["warnings"] == ["cache_failed"]
    assert proxy.metric("fairshot_warnings_total", kind="cache_failed") == 1
    assert [proxy.account()["cache"] for _ in range(2)] == ["miss", "hit"]


def test_a_full_disk_costs_no_answer_and_no_row(start, monkeypatch):
    def full(kind):
        def fail(*arguments, **options):
            raise kind(errno.ENOSPC, "No space left on device")

        return fail

    proxy = start()
    with monkeypatch.context() as disk:
        disk.setattr(_Store, "write", full(OSError))
        disk.setattr(Ledger, "_transaction", full(LedgerError))
        first = proxy.post().json()
        assert first["fairshot"]["warnings"] == ["cache_failed"]
        assert proxy.metric("fairshot_ledger_up") == 0
        assert proxy.account()["warnings"] == ["cache_failed", "ledger_failed"]
        assert proxy.feedback({"id": first["id"], "label": "billing"}).status_code == 503
    assert len(proxy.ledger()) == 2
    assert proxy.metric("fairshot_ledger_up") == 1
    assert "warnings" not in proxy.account()


def test_a_failed_selection_costs_no_answer(start, monkeypatch, caplog):
    def broken(self, text, *arguments, **options):
        raise RuntimeError(text)

    proxy = start()
    with monkeypatch.context() as patch:
        patch.setattr(ShotSelector, "select", broken)
        account = proxy.account("private words")
        replay = proxy.post(fairshot={"replay": True})
    assert (account["label"], account["strategy"], account["shots"]) == ("billing", "zero-shot", [])
    assert account["warnings"] == ["selection_failed"]
    assert proxy.metric("fairshot_warnings_total", kind="selection_failed") == 1
    assert replay.status_code == 503
    assert "private words" not in caplog.text
    assert len(proxy.account("private words")["shots"]) == 4


def test_a_backend_that_cuts_the_prompt_is_noticed(start):
    """The stand-in always counts 900 tokens."""
    proxy = start()
    assert "warnings" not in proxy.account("word " * 700)
    for _ in range(2):
        account = proxy.account("word " * 1500)
        assert (account["warnings"], account["cache"]) == (["prompt_cut"], "miss")
    assert proxy.metric("fairshot_warnings_total", kind="prompt_cut") == 2


def test_redaction_covers_any_script_and_spares_short_words():
    text = "我的卡这个月被扣了两次费用"
    redactor = Redactor(["x"], [text])
    for quoted in (text[:8], json.dumps(text)):
        assert "withheld" in redactor.text(f"Bad input: {quoted}")
    assert redactor.text("context_length_exceeded") == "context_length_exceeded"


def test_requests_waiting_for_their_shots_are_limited_too(start, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def slow(*arguments, **options):
        entered.set()
        return [] if release.wait(30) else None

    monkeypatch.setattr("fairshot_proxy.engine.selection.usable_cpus", lambda: 1)
    monkeypatch.setattr(
        ShotSelector, "plan", lambda *_: SelectionPlan("similarity", (), searches=True)
    )
    monkeypatch.setattr(ShotSelector, "select", slow)
    proxy = start(top="limits = {waiting_requests = 0}")
    with ThreadPoolExecutor() as threads:
        first = threads.submit(proxy.post, "first")
        eventually(entered.is_set)
        assert proxy.post("second").json()["error"]["code"] == "overloaded"
        release.set()
    assert first.result().status_code == 200
