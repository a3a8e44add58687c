"""What `serve` changes about its own process, each in a process of its own."""

import platform
import subprocess
import sys

import pytest


def printed(script):
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return [int(it) for it in ran.stdout.split()]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc keeps it")
def test_freed_memory_goes_back_to_the_system():
    [kept, trimmed] = printed("""
import time, psutil
from fairshot_proxy import runtime

def megabytes():
    return (psutil.Process().memory_info().rss - before) // 2**20

before = psutil.Process().memory_info().rss
pieces = [b"x" * size for size in [50_000, 1000] * 2000]
del pieces[::2]
print(megabytes())
runtime._TRIM_SECONDS = 0.01
runtime.trim_heap_periodically()
deadline = time.monotonic() + 60
while megabytes() > 40 and time.monotonic() < deadline:
    time.sleep(0.01)
print(megabytes())
""")
    assert trimmed <= 40 < 80 < kept


def test_the_collector_leaves_requests_in_flight_alone_but_not_their_garbage():
    [while_in_flight, afterwards] = printed("""
import asyncio, gc
from fairshot_proxy.runtime import GcPacer

def collections():
    return sum(it["collections"] for it in gc.get_stats())

async def waits(*_):
    held = [[] for _ in range(275)]
    await asyncio.sleep(0)

async def litters(*_):
    for _ in range(275):
        cycle = []
        cycle.append(cycle)

async def main():
    app, alone = GcPacer(waits), GcPacer(litters)
    requests = [asyncio.create_task(app({}, None, None)) for _ in range(1000)]
    gc.collect()
    before = collections()
    await asyncio.sleep(0)
    print(collections() - before)
    await asyncio.gather(*requests)
    before = collections()
    for _ in range(100):
        await alone({}, None, None)
    print(collections() - before)

asyncio.run(main())
""")
    assert while_in_flight == 0
    assert afterwards >= 20
