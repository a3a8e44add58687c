import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from json import dumps
from threading import Event, Semaphore
from unittest.mock import Mock

import pytest
from support.proxy import user
from support.t5 import Passes, labels, save_tiny_t5
from support.upstream import eventually

from fairshot_proxy.backends.embedded import model, network
from fairshot_proxy.backends.embedded.conversion import converted_model
from fairshot_proxy.backends.embedded.decoding import Sampling
from fairshot_proxy.backends.embedded.model import Batcher, EmbeddedModel
from fairshot_proxy.backends.embedded.network import Decoder

NO_STORE = {"cache-control": "no-store"}


class Doubler:
    """A batcher whose work is to double numbers, and which fails on a negative one."""

    def __init__(self, workers=1, largest=100):
        self.batcher, self.batches = Batcher(workers=workers, largest=largest), []

    def submit(self, number, kind="a", size=1):
        return self.batcher.submit(self.run, number, kind=kind, size=size)

    def run(self, numbers):
        self.batches.append(numbers)
        if min(numbers) < 0:
            raise ValueError("negative")
        return [2 * number for number in numbers]

    @contextmanager
    def busy(self):
        """One worker is taken."""
        started, free = Semaphore(0), Event()
        self.batcher.submit(lambda _: [started.release() or free.wait(60)], 0, kind=0, size=1)
        assert started.acquire(timeout=60)
        try:
            yield
        finally:
            free.set()


def results(futures):
    return [future.result(60) for future in futures]


class TestBatcher:
    def test_a_lone_job_does_not_wait_for_company(self):
        doubler = Doubler()
        assert [doubler.submit(number).result(60) for number in (1, 2)] == [2, 4]
        assert doubler.batches == [[1], [2]]

    def test_the_oldest_job_goes_first_with_those_of_its_kind(self):
        doubler = Doubler()
        with doubler.busy():
            futures = [doubler.submit(number, kind) for number, kind in enumerate("babcab")]
        assert results(futures) == [0, 2, 4, 6, 8, 10]
        assert doubler.batches == [[0, 2, 5], [1, 4], [3]]

    def test_a_batch_is_bounded_and_a_larger_job_goes_alone(self):
        doubler = Doubler(largest=100)
        with doubler.busy():
            futures = [doubler.submit(number, size=40) for number in range(5)]
            futures += [doubler.submit(number, "large", size=500) for number in (5, 6)]
        results(futures)
        assert doubler.batches == [[0, 1], [2, 3], [4], [5], [6]]

    def test_a_worker_leaves_the_others_their_share(self):
        doubler = Doubler(workers=2)
        with doubler.busy():
            with doubler.busy():
                futures = [doubler.submit(number) for number in range(6)]
            results(futures)
        assert doubler.batches[0] == [0, 1, 2]

    def test_a_cancelled_job_is_dropped_at_once(self):
        doubler = Doubler()
        with doubler.busy():
            first, cancelled, last = map(doubler.submit, (1, 2, 3))
            assert cancelled.cancel()
            assert len(doubler.batcher._waiting) == 2
        assert results([first, last]) == [2, 6]
        assert doubler.batches == [[1, 3]]

    def test_a_job_that_fails_does_so_alone(self):
        doubler = Doubler()
        with doubler.busy():
            first, bad, last = map(doubler.submit, (1, -1, 3))
        assert results([first, last]) == [2, 6]
        assert doubler.batches[0] == [1, -1, 3]
        with pytest.raises(ValueError, match="negative"):
            bad.result(60)

    def test_a_panic_in_a_library_reaches_the_caller(self):
        class Panic(BaseException):
            """As Rust libraries raise."""

        future = Doubler().batcher.submit(Mock(side_effect=Panic), 0, kind=0, size=1)
        assert isinstance(future.exception(10), Panic)

    def test_every_caller_gets_its_own_result_in_a_crowd(self):
        doubler = Doubler(workers=3, largest=7)

        def ask(number):
            future = doubler.submit(number, kind=number % 3)
            return 2 * number if number % 5 == 0 and future.cancel() else future.result(60)

        with ThreadPoolExecutor(16) as threads:
            assert list(threads.map(ask, range(2000))) == list(range(0, 4000, 2))


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A model with one worker."""
    monkeypatch.setenv("FAIRSHOT_MODELS", str(tmp_path / "store"))
    monkeypatch.setattr(network, "usable_cpus", lambda: 1)
    return save_tiny_t5(tmp_path / "tiny")


def test_a_mixed_crowd_gets_the_very_results_that_each_gets_alone(tiny, monkeypatch):
    embedded, passes = EmbeddedModel(converted_model(tiny)), Passes(monkeypatch)
    short = [embedded.encode(text) for text in ("a", "hello there", "the quick brown fox")]
    long = [embedded.encode(letter * count) for letter, count in (("x", 40), ("y", 60))]
    samplings = [
        Sampling(60, seeds=[None, None]),
        Sampling(60, temperature=20, seeds=[1, 2]),
        Sampling(60, temperature=5, top_p=0.9, seeds=[1, 3]),
    ]
    asks = [(embedded.probabilities, it, labels(13)) for it in short + long]
    asks += [(embedded.probabilities, it, ["yes", "no"]) for it in short]
    asks += [(embedded.generate, *it) for it in zip(short, samplings, strict=True)]
    alone = [ask(*arguments).result() for ask, *arguments in asks]
    assert len({str(it) for it in alone}) == len(asks)
    assert len({it.tokens for answers in alone[-3:] for it in answers}) > 1

    with passes.held():
        embedded.probabilities(short[0], ["busy"])
        assert passes.arrived.acquire(timeout=60)
        futures = [ask(*arguments) for ask, *arguments in asks]
    assert results(futures) == alone
    assert passes.batches[1:] == [short, long, short, short]


@pytest.fixture
def steps(monkeypatch):
    """How many prompts each of the decoder's steps had."""
    seen, step = [], Decoder.step

    def counted(decoder, context, *arguments):
        seen.append(len(context))
        return step(decoder, context, *arguments)

    monkeypatch.setattr(Decoder, "step", counted)
    return seen


def test_an_answer_that_is_given_up_ends_and_its_batch_goes_on(tiny, monkeypatch, steps):
    embedded, passes = EmbeddedModel(converted_model(tiny)), Passes(monkeypatch)
    asked = embedded.encode("hello"), Sampling(20)
    [alone] = embedded.generate(*asked).result()
    assert alone.tokens == 20

    mates = []

    def ask_twice(_):
        mates.extend(embedded.generate(*asked) for _ in range(2))
        return [None]

    steps.clear()
    with passes.held():
        # Asked from the one worker, so that both are waiting when it is free.
        embedded._batcher.submit(ask_twice, 0, kind=0, size=1).result(60)
        assert passes.arrived.acquire(timeout=60)
        assert mates[0].cancel()
    assert mates[1].result(60) == [alone]
    assert steps == [2] + [1] * 19


class TestThroughTheProxy:
    @pytest.fixture
    def serve(self, start, tiny):
        backend = f"model = {dumps(f'local/{tiny}')}"
        return lambda more="", **settings: start(
            "k = 0", base_url=None, backend=f"{backend}\n{more}", **settings
        )

    def write(self, proxy, **fields):
        body = {"model": "m", "messages": user("hello"), **fields}
        return proxy.http.post("/v1/chat/completions", json=body, timeout=20)

    @contextmanager
    def busy(self, proxy, passes):
        with ThreadPoolExecutor(8) as threads, passes.held():
            threads.submit(proxy.post, "first")
            assert passes.arrived.acquire(timeout=60)
            yield threads

    def waiting(self, tiny):
        return len(model._models[tiny][1]._batcher._waiting)

    def test_waiting_requests_go_together_and_a_bad_one_fails_alone(self, serve, tiny, monkeypatch):
        proxy, passes = serve(), Passes(monkeypatch)
        texts = ["one", "two", "six", "ten"]
        alone = [proxy.account(text, headers=NO_STORE)["scores"] for text in texts]
        assert len({str(it) for it in alone}) == 4
        with self.busy(proxy, passes) as threads:
            bad = threads.submit(proxy.post, "bad", logprobs=True, top_logprobs=99)
            calls = [threads.submit(proxy.account, text, headers=NO_STORE) for text in texts]
            eventually(lambda: self.waiting(tiny) == 5)
        assert [it["scores"] for it in results(calls)] == alone
        assert bad.result().status_code == 400
        assert [len(batch) for batch in passes.batches] == [1, 5]

    def test_a_caller_who_hangs_up_leaves_the_queue(self, serve, tiny, monkeypatch):
        proxy, passes = serve(), Passes(monkeypatch)
        with self.busy(proxy, passes):
            connection = HTTPConnection(proxy.origin.removeprefix("http://"))
            body = dumps({"model": "m", "messages": user("gone")})
            headers = {"content-type": "application/json"}
            connection.request("POST", "/tasks/tickets/v1/chat/completions", body, headers)
            eventually(lambda: self.waiting(tiny) == 1)
            connection.close()
            eventually(lambda: self.waiting(tiny) == 0)
        proxy.account("next")
        assert [len(batch) for batch in passes.batches] == [1, 1]

    def test_the_timeout_holds_and_ends_the_writing(self, serve, tiny, monkeypatch, steps):
        proxy, passes = serve("timeout = 0.2"), Passes(monkeypatch)
        steps.clear()
        with passes.held():
            reply = self.write(proxy, max_tokens=20)
        assert (reply.status_code, reply.json()["error"]["code"]) == (504, "backend_timeout")
        model._models[tiny][1]._batcher._threads.shutdown()
        assert len(steps) <= 1

    def test_writing_ends_at_a_stop(self, serve):
        proxy = serve()
        write = partial(self.write, proxy, max_tokens=20, temperature=2, seed=1)
        whole = write().json()
        text = whole["choices"][0]["message"]["content"]
        stopped = write(stop=["never said", text[2]]).json()
        [choice] = stopped["choices"]
        assert choice["message"]["content"] == text.partition(text[2])[0]
        assert choice["finish_reason"] == "stop"
        spent = stopped["usage"]["completion_tokens"]
        assert spent < whole["usage"]["completion_tokens"]
        assert text[2] not in write(max_tokens=spent - 1).json()["choices"][0]["message"]["content"]

    def test_replies_in_one_tick_of_the_clock_have_their_own_ids(self, serve, monkeypatch):
        proxy, now = serve(), time.time_ns()
        monkeypatch.setattr(time, "time_ns", lambda: now)
        label = {"type": "string", "enum": ["billing", "refund"]}
        schema = {"type": "object", "properties": {"team": label}, "required": ["team"]}
        tools = [{"type": "function", "function": {"name": "route", "parameters": schema}}]
        replies = [proxy.post(text, tools=tools, tool_choice="required").json() for text in "ab"]
        assert len({it["choices"][0]["message"]["tool_calls"][0]["id"] for it in replies}) == 2

    def test_requests_beyond_the_waiting_limit_are_refused(self, serve, tiny, monkeypatch):
        monkeypatch.setattr(model, "_PROMPTS_A_WORKER", 3)
        proxy, passes = serve(top="limits = {waiting_requests = 2}"), Passes(monkeypatch)
        with self.busy(proxy, passes) as threads:
            calls = [threads.submit(proxy.post, letter) for letter in "abcdef"]
            eventually(lambda: sum(it.done() for it in calls) == 2 and self.waiting(tiny) == 2)
        assert sorted(it.status_code for it in results(calls)) == [200] * 4 + [503] * 2
