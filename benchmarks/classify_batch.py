"""How much faster `/v1/classify` answers 1,000 texts in one call than one at a time.

    python benchmarks/classify_batch.py DATA --out DIR

DATA holds train.csv, which is the pool, and dev.csv. The task has ask = "never" and the static
embedder, and one worker serves it. Every text ends in a number of its own, so none is cached.
"""

import argparse
import asyncio
import csv
import json
import re
import subprocess
import sys
import time
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

import aiohttp

TEXTS, ROUNDS = 1000, 7


async def rate(session, url, texts, *, size, callers):
    calls = iter([texts[at : at + size] for at in range(0, len(texts), size)])

    async def call():
        for part in calls:
            async with session.post(url, json={"input": part}) as reply:
                results = (await reply.json())["results"]
            assert [result["source"] for result in results] == ["pool"] * len(part)

    started = time.perf_counter()
    await asyncio.gather(*(call() for _ in range(callers)))
    return len(texts) / (time.perf_counter() - started)


async def measure(url, dev):
    texts = map("{} {}".format, cycle(dev), count())
    ways = {"one call": (TEXTS, 1), "singly, in turn": (1, 1), "singly, 16 at once": (1, 16)}
    rates = {way: [] for way in ways}
    async with aiohttp.ClientSession() as session:
        for _ in range(ROUNDS):
            for way, (size, callers) in ways.items():
                await asyncio.sleep(0.5)  # The ledger's rows of the last run are written.
                fresh = list(islice(texts, TEXTS))
                rates[way].append(await rate(session, url, fresh, size=size, callers=callers))
    for way, found in rates.items():
        ratio = median(rates["one call"]) / median(found)
        print(f"{way}: {median(found):,.0f} texts a second; one call is {ratio:.1f} times that")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--multi-label", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    config, log = options.out / "fairshot.toml", options.out / "serve.log"
    pool = json.dumps(str(options.data / "train.csv"))
    several = "multi_label = true\n" * options.multi_label
    config.write_text(f'[tasks.t]\npool = {pool}\nask = "never"\nembedder = "static"\n{several}')
    with (options.data / "dev.csv").open(encoding="utf-8", newline="") as file:
        dev = [row["text"] for row in csv.DictReader(file)]
    command = [sys.executable, "-m", "fairshot", "serve", "--port", "0", "--config", config]
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            while not (found := re.search(r"listening on (\S+)\n", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            asyncio.run(measure(f"{found[1]}/v1/classify", dev))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
