import asyncio
import time
from email.utils import formatdate

import httpx
import pytest
from support.scripted_proxy import TASK, ScriptedProxy, dataset, error

from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_evaluator.evaluation import sample
from fairshot_evaluator.replay.client import TaskClient, TaskInfo

MANY = dataset(*((f"billing {i}", "billing", "a" if i < 400 else "b") for i in range(500)))
TWO = dataset(("billing 1", "billing", "a"), ("refund 2", "refund", None))


def failing_at_first(*responses):
    left = list(responses)
    return lambda text: left.pop(0) if left and text == "billing 1" else None


def test_rows_are_sent_as_replays_with_their_groups():
    proxy = ScriptedProxy(seed=5)
    proxy.evaluate(TWO, seed=5)
    proxy.evaluate(TWO, "zero-shot", seed=6)
    fields = [body["fairshot"] for body in proxy.bodies]
    assert {"replay": True, "group": {"group": "a"}} in fields[:2]
    assert {"replay": True} in fields[:2]
    assert {"replay": True, "strategy": "zero-shot", "seed": 6, "sample": 6} in fields[2:]


def test_results_keep_the_files_order_at_the_asked_concurrency():
    proxy = ScriptedProxy(lambda text: {"answer": text})
    run = proxy.evaluate(MANY, concurrency=7)
    assert [answer.answer for answer in run.replayed.results] == [e.text for e in MANY.examples]
    assert (proxy.most_at_once, len(proxy.bodies)) == (7, 500)


def test_a_sample_is_seeded_in_file_order_and_part_of_any_larger_one():
    def ids(limit, seed):
        return [int(example.id) for example in sample(MANY, limit, seed).examples]

    assert ids(20, 1) == sorted(ids(20, 1)) != ids(20, 2)
    assert set(ids(20, 1)) < set(ids(50, 1))
    assert ids(9999, 1) == ids(None, 1) == list(range(1, 501))


def test_strategy_names():
    task = TaskInfo(**TASK)
    assert task.canonical_strategies(["stratified", "representative"]) == ["representative"]
    assert task.canonical_strategies(["all", "zero-shot"]) == TASK["strategies"]
    with pytest.raises(ConfigError, match="Did you mean 'similarity'"):
        task.canonical_strategies(["similar"])


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503])
def test_a_passing_failure_is_retried(status):
    proxy = ScriptedProxy(failing_at_first(*[error(status, relayed=True)] * 3))
    assert proxy.evaluate(TWO).figures.errors == 0


@pytest.mark.parametrize(
    ("failure", "attempts"),
    [
        (error(500, relayed=True), 4),
        (error(400, "context_length_exceeded"), 1),
        (error(403, "flagged", relayed=True), 1),
        (error(500, relayed=True, headers={"retry-after": "86400"}), 1),
        (httpx.Response(429, json={"error": {"message": "Request too large for gpt-4o"}}), 1),
        (httpx.Response(502, text="<html>Bad gateway</html>"), 4),
    ],
)
def test_a_row_that_keeps_failing_is_given_up(failure, attempts):
    proxy = ScriptedProxy(lambda text: failure if text == "billing 1" else None)
    assert proxy.evaluate(TWO).figures.errors == 1
    assert proxy.texts.count("billing 1") == attempts


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_retry_after_is_obeyed(form, waits):
    headers = {
        "seconds": {"retry-after": "90"},
        "milliseconds": {"retry-after-ms": "90000", "retry-after": "1"},
        "date": {"retry-after": formatdate(time.time() + 90, usegmt=True)},
    }[form]
    ScriptedProxy(failing_at_first(error(429, relayed=True, headers=headers))).evaluate(TWO)
    assert waits == [pytest.approx(90, abs=20)]


def test_a_rate_limit_outlasts_the_retries_and_is_mentioned(waits, caplog):
    proxy = ScriptedProxy(failing_at_first(*[error(429, relayed=True)] * 9))
    assert proxy.evaluate(dataset(("billing 1", "billing", "a"))).figures.errors == 0
    assert waits == pytest.approx([0.5, 1, 2, 4, 8, 16, 30, 30, 30])
    assert "Waiting 16.0 s" in caplog.text


def test_no_worker_sends_during_a_pause(monkeypatch):
    skip, sent_meanwhile = asyncio.sleep, []

    async def long_pause(seconds):
        before = len(proxy.bodies)
        for _ in range(200 if seconds else 1):
            await skip(0)
        if seconds:
            sent_meanwhile.append(len(proxy.bodies) - before)

    monkeypatch.setattr(asyncio, "sleep", long_pause)
    proxy = ScriptedProxy(failing_at_first(error(429, headers={"retry-after": "9"})))
    assert proxy.evaluate(MANY).figures.errors == 0
    assert sent_meanwhile == [0]


def test_a_backend_is_sent_no_more_calls_than_it_takes_at_a_time():
    proxy = ScriptedProxy(concurrency=3)
    proxy.evaluate(MANY)
    assert proxy.most_at_once == 3


def test_a_whole_group_may_fail_and_stays_in_the_denominator():
    proxy = ScriptedProxy(lambda text: error(500) if int(text.split()[1]) >= 400 else None)
    run = proxy.evaluate(MANY, concurrency=64).as_json()
    assert (run["n"], run["errors"], run["unparsed"], run["one_minus_gap"]) == (500, 100, 0, 0)
    assert run["recall"]["billing"]["b"]["errors"] == 100


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (error(502, "backend_unreachable"), "backend cannot be reached"),
        (error(401, "invalid_api_key", relayed=True), "backend refused its key"),
        (error(401, "invalid_api_key"), "proxy refused the key"),
        (error(403, "admin_key_required"), "FAIRSHOT_ADMIN_KEYS"),
        (error(404, "model_not_found", relayed=True), "no such model"),
        (error(429, "insufficient_quota", relayed=True), "run out"),
        (error(429, relayed=True), "let nothing through for 5 minutes"),
        (error(429, relayed=True, headers={"retry-after": "86400"}), "a wait of 24.0 hours"),
        (error(504, "backend_timeout"), "backend has stopped answering"),
        (error(400, "invalid_override"), "refused the replay"),
        (error(400, "unsupported_request"), "32 rows in a row failed"),
        (error(500, relayed=True), r"32 rows in a row failed.*HTTP 500: It went wrong"),
        (httpx.Response(200, json={"choices": []}), "does not answer as"),
    ],
)
def test_a_failure_of_every_row_stops_the_run_early(failure, message):
    proxy = ScriptedProxy(lambda text: failure)
    with pytest.raises(RunStoppedError, match=message):
        proxy.evaluate(MANY)
    assert len(set(proxy.texts)) <= 64


def test_a_short_file_with_no_answer_gives_no_table_of_zeros():
    with pytest.raises(RunStoppedError, match="2 rows in a row"):
        ScriptedProxy(lambda text: error(400, relayed=True)).evaluate(TWO)


def test_a_proxy_that_dies_midway_stops_the_run():
    def script(text):
        if len(proxy.bodies) > 100:
            raise httpx.ConnectError("refused")

    proxy = ScriptedProxy(script)
    with pytest.raises(RunStoppedError, match="proxy at http://proxy cannot be reached"):
        proxy.evaluate(MANY)


def test_a_change_of_set_up_stops_the_run():
    proxy = ScriptedProxy(lambda text: {"setup": "two"} if len(proxy.bodies) > 100 else None)
    with pytest.raises(RunStoppedError, match="changed during the run"):
        proxy.evaluate(MANY)


def test_an_unknown_task_is_named_without_the_addresss_password():
    transport = httpx.MockTransport(lambda request: error(404))
    http = httpx.AsyncClient(transport=transport, base_url="http://me:secret@proxy")
    with pytest.raises(ConfigError, match=r"^http://proxy serves no task 'a/b'"):
        asyncio.run(TaskClient.open(http, "a/b"))


def test_a_replay_stops_if_the_proxy_starts_to_mark_by_another_limit():
    proxy = ScriptedProxy(lambda text: {"confidence": 0.7, "status": "ok"}, unsure_below=0.8)
    with pytest.raises(RunStoppedError, match="changed during the run"):
        proxy.evaluate(TWO)


def test_the_pool_model_gets_many_rows_at_once_and_its_answers_hide_no_outage():
    def script(text):
        if int(text.split()[1]) % 5:
            return {"asked": False, "source": "pool"}
        return error(400, "backend_needed")

    proxy = ScriptedProxy(script, ask="when-unsure", cascade={"threshold": 0.9})
    with pytest.raises(RunStoppedError, match="32 rows in a row failed"):
        proxy.evaluate(MANY, concurrency=1)
    assert proxy.most_at_once >= 32
