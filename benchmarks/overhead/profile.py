"""Where a worker's event loop spends its time.

    python -m benchmarks.overhead.profile FOLDER...

Takes the same folders as `benchmarks.overhead`, and also needs py-spy and the right to use it.
"""

import argparse
import re
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.harness import services, wrk
from benchmarks.harness.servers import Fairshot, InstantBackend
from benchmarks.harness.usage import allow_open_files
from benchmarks.overhead.measuring import CONNECTIONS, IN_FLIGHT
from benchmarks.overhead.peers import SlowBackend
from benchmarks.overhead.workload import TASK, Workload

SECONDS = 10
# A sample counts for the first of these that one of its frames fits, from the innermost out.
PARTS = {
    "Selection, with embedding": r"fairshot_selectors/",
    "The prompt and the reply": r"fairshot_proxy/(prompts|wire|protocols|engine/(prompt|decision))",
    "The cache": r"fairshot_proxy/cache/|diskcache/",
    "Ledger, metrics and log": r"fairshot_proxy/(ledger|monitoring|logs|service|signing)",
    "The rest of Fairshot": r"fairshot_proxy/(?!server)",
    "aiohttp": r"aiohttp/",
    "uvicorn and FastAPI": r"uvicorn/(protocols|middleware)|starlette/|fastapi/",
    "The event loop and its sockets": r"asyncio/runners",
}


def shares(server: Fairshot, traffic: wrk.Traffic, connections: int) -> dict[str, float]:
    with server:
        file = server.folder / "stacks.txt"
        wrk.run(server.origin, traffic, connections=connections, seconds=3)
        spy = [services.program("py-spy"), "record", "--nonblocking", "--threads", "-f", "raw"]
        spy += ["-o", str(file), "-p", str(server.process.pid), "-d", str(SECONDS), "-r", "200"]
        with subprocess.Popen(spy, stdout=subprocess.DEVNULL):
            wrk.run(server.origin, traffic, connections=connections, seconds=SECONDS)
        lines = file.read_text(encoding="utf-8").splitlines()
    samples = Counter[str]()
    for stack, _, count in (line.rpartition(" ") for line in lines if "MainThread" in line):
        frames = reversed(stack.split(";"))
        fitting = (part for frame in frames for part in PARTS if re.search(PARTS[part], frame))
        if part := next(fitting, None):
            samples[part] += int(count)
    return {part: samples[part] / samples.total() for part in PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    folders = parser.parse_args().folders
    allow_open_files(4 * IN_FLIGHT)
    workload = Workload.read(folders)
    with SlowBackend(workload.answer) as slow, InstantBackend(workload.answer) as instant:
        fixed = workload.fairshot(f"{slow.origin}/v1", strategy="representative")
        static = workload.fairshot(f"{instant.origin}/v1", embedder="static")
        alone = workload.fairshot(f"{instant.origin}/v1", embedder="static", ask="never")
        columns = {
            "Cache hit": shares(static, workload.traffic(TASK, repeated=True), CONNECTIONS),
            "Fixed shots, 1,000 in flight": shares(fixed, workload.traffic(TASK), IN_FLIGHT),
            "`similarity`, static embedder": shares(static, workload.traffic(TASK), CONNECTIONS),
            "Pool answer, static embedder": shares(alone, workload.traffic(TASK), CONNECTIONS),
        }
    print(f"| | {' | '.join(columns)} |")
    print("|---|" + "--:|" * len(columns))
    for part in PARTS:
        print(f"| {part} | {' | '.join(f'{found[part]:.0%}' for found in columns.values())} |")


if __name__ == "__main__":
    main()
