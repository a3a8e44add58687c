"""What is frozen out of the garbage collector's reach must not stay when it is no longer used."""

import asyncio
import gc
import weakref

import pytest
from support.proxy import unused_url, write_config

from fairshot_core.config import load_config
from fairshot_proxy import runtime
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.server import Reloader
from fairshot_proxy.service import Service


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def _thawed():
    yield
    gc.unfreeze()


def test_a_slow_start_keeps_nothing_that_it_only_built_with(monkeypatch):
    monkeypatch.setattr(runtime, "_SLOW_START_SECONDS", -1)
    with runtime.freezing_loaded_objects():
        converted_from = weakref.ref(Cycle())
    assert converted_from() is None
    assert gc.isenabled()


def test_a_pool_that_was_in_use_during_a_reload_is_freed_afterwards(tmp_path):
    async def until(condition):
        async with asyncio.timeout(30):
            while not condition():  # noqa: ASYNC110 (the collector sets no event)
                await asyncio.sleep(0.02)

    async def reload_under_a_request():
        config = write_config(tmp_path, unused_url())
        service = Service(Deployment(load_config(config)))
        in_use = service.deployment.setups["tickets"]
        in_use.selector.part = Cycle()  # As its caches are, which hold the examples.
        part = weakref.ref(in_use.selector.part)
        async with Reloader(service, config, watch_files=True).running():
            write_config(tmp_path, unused_url(), task="k = 10")
            await until(lambda: service.deployment.setups["tickets"].task.k == 10)
            del in_use
            await until(lambda: part() is None)
        await service.close()

    asyncio.run(reload_under_a_request())
