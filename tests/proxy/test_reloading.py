"""The reloader's waiting, with its clock sped up."""

import asyncio
import sys

import pytest
from support.proxy import unused_url, write_config

from fairshot_core.config import load_config
from fairshot_proxy import server
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.service import Service


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who has a file open")
def test_a_new_file_in_the_pools_place_is_not_read_while_it_is_short_and_open(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(server, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(server, "_DOUBTFUL_SECONDS", 0)
    config, pool = write_config(tmp_path, unused_url()), tmp_path / "pool.csv"
    lines = pool.read_text().splitlines(keepends=True)

    async def rewrite():
        service = Service(first := Deployment(load_config(config)))
        async with server.Reloader(service, config, watch_files=True).running():
            pool.rename(tmp_path / "old.csv")
            with pool.open("w", buffering=1) as file:
                file.writelines(lines[:9])
                await asyncio.sleep(0.5)
                assert service.deployment is first
                file.writelines(lines[9:])
            async with asyncio.timeout(30):
                while service.deployment is first:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        await service.close()

    asyncio.run(rewrite())
