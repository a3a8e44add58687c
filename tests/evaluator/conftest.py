import asyncio

import pytest


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Record each wait between retries, in place of sitting through it."""
    recorded, sleep = [], asyncio.sleep

    async def skip(seconds):
        if seconds:
            recorded.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return recorded
