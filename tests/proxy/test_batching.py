"""Requests that are embedded and answered together, and must not notice."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from support.embedders import FakeEmbedder
from support.proxy import running, write_config
from support.upstream import eventually

from fairshot_proxy.concurrency import Batcher
from fairshot_proxy.errors import RefusedError


class Held:
    """A batcher with one thread, which is held up by a first item until `finish`."""

    def __init__(self):
        self.batches, self._go = [], Event()
        self._batcher = Batcher(self._work, 1, "a test")

    def _work(self, kind, items):
        assert self._go.wait(60)
        self.batches.append(items)
        return [kind(item) for item in items]

    async def add(self, item, kind=int, share=0.25, **limit):
        task = asyncio.create_task(self._batcher.run(kind, item, share=share, **limit))
        for _ in range(3):
            await asyncio.sleep(0)
        return task

    async def finish(self, tasks):
        self._go.set()
        return await asyncio.gather(*tasks, return_exceptions=True)


def test_what_piles_up_goes_together_by_kind_and_a_long_item_goes_alone():
    async def scenario():
        held = Held()
        tasks = [await held.add("0"), await held.add("1"), await held.add("2", share=5)]
        tasks += [await held.add("3", float), *[await held.add(item) for item in "4567"]]
        assert await held.finish(tasks) == list(range(8))
        assert ["".join(batch) for batch in held.batches] == ["0", "1456", "2", "3", "7"]

    asyncio.run(scenario())


def test_a_bad_item_and_callers_that_hang_up_harm_no_other():
    async def scenario():
        held = Held()
        tasks = [await held.add(item) for item in "01x34"]
        tasks[0].cancel()  # Under way.
        tasks[3].cancel()  # Waiting.
        await asyncio.sleep(0)
        _, one, bad, _, four = await held.finish(tasks)
        assert (one, type(bad), four) == (1, ValueError, 4)
        assert not any("3" in batch for batch in held.batches)

    asyncio.run(scenario())


def test_the_queue_is_bounded_and_a_hang_up_frees_its_place():
    async def scenario():
        held = Held()
        tasks = [await held.add(item, max_waiting=2) for item in "0123"]
        tasks[1].cancel()
        await asyncio.sleep(0)
        zero, _, two, refused, four = await held.finish(
            [*tasks, await held.add("4", max_waiting=2)]
        )
        assert (zero, two, four) == (0, 2, 4)
        assert isinstance(refused, RefusedError) and refused.status == 503

    asyncio.run(scenario())


def test_on_the_loop_a_batch_is_what_arrived_in_one_turn():
    async def scenario():
        batcher = Batcher(lambda kind, items: [len(items)] * len(items), 0, "a test")
        sizes = await asyncio.gather(*(batcher.run(None, item, share=0.25) for item in range(6)))
        assert sizes == [4, 4, 4, 4, 2, 2]
        assert await batcher.run(None, 0, share=0.25) == 1

    asyncio.run(scenario())


class Gated(FakeEmbedder):
    def __init__(self):
        super().__init__()
        self.open, self.sizes = Event(), []
        self.open.set()

    def embed(self, texts):
        assert self.open.wait(60)
        self.sizes.append(len(texts))
        return super().embed(texts)


@pytest.mark.parametrize("task", ['strategy = "similarity"', 'ask = "never"'])
def test_concurrent_requests_get_what_they_would_alone(tmp_path, upstream, monkeypatch, task):
    embedder, queued, run = Gated(), [], Batcher.run
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: embedder)
    monkeypatch.setattr("fairshot_proxy.engine.selection.usable_cpus", lambda: 1)
    monkeypatch.setattr(
        Batcher, "run", lambda *given, **more: queued.append(1) or run(*given, **more)
    )
    config = write_config(tmp_path, upstream.url, task=task)
    texts = [f"My {word} back {count}" for word in ("card", "money") for count in range(5)]

    def decide(text):
        account = proxy.account(text, headers={"cache-control": "no-store"})
        return account["shots"], account["label"], account["confidence"]

    with running(config) as proxy:
        proxy.http.get("/readyz").raise_for_status()
        alone = list(map(decide, texts))
    with running(config) as proxy, ThreadPoolExecutor(len(texts)) as callers:
        proxy.http.get("/readyz").raise_for_status()
        for record in embedder.open, embedder.sizes, queued:
            record.clear()
        together = callers.map(decide, texts)
        eventually(lambda: len(queued) == len(texts))
        embedder.open.set()
        assert list(together) == alone
    assert len(embedder.sizes) <= 2 and sum(embedder.sizes) == len(texts)
