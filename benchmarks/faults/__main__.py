"""Inject faults into a real `fairshot serve` under load, and check that nothing is lost.

    python -m benchmarks.faults                  # every scenario but the soak
    python -m benchmarks.faults kills limits
    python -m benchmarks.faults soak --minutes 10

Prints a table, and exits 1 if any check failed. See docs/results.md.

Needs Linux and the dev, redis and postgres extras. `disk` mounts a tmpfs, which takes root. The
load is up to 80 classifications a second, with feedback on half. After each fault it checks that
every reply matches its own request, that the ledger has all acknowledged feedback and none that
was refused, that the gauges equal a recount, and that every kind of request works again. A
watchdog kills the proxy above 2 GiB. No power is cut, so what a disk does with an fsync is not
tested.
"""

import argparse
import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import pytest

from benchmarks.faults.findings import Findings, table
from benchmarks.faults.scenarios import (
    backends,
    cache,
    clients,
    disk,
    index,
    kills,
    limits,
    soak,
    stores,
)
from benchmarks.faults.trial import last_line
from benchmarks.harness.usage import allow_open_files, machine

Scenario = Callable[[list[Findings]], Awaitable[None]]

_SCENARIOS: dict[str, Scenario] = {
    "kills": kills.run,
    "disk": disk.run,
    "cache": cache.run,
    "index": index.run,
    "backends": backends.run,
    "clients": clients.run,
    "stores": stores.run,
    "limits": limits.run,
}
_OPEN_FILES = 10_000


async def run(scenarios: dict[str, Scenario]) -> list[Findings]:
    found: list[Findings] = []
    for name, scenario in scenarios.items():
        try:
            await scenario(found)
        except pytest.skip.Exception as reason:  # How the harness says that a program is missing.
            found.append(Findings(name, skipped=str(reason)))
        except Exception as error:
            found.append(Findings(name))
            found[-1].problems[last_line(error)] += 1
    return found


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.faults", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenario", nargs="*", help=", ".join([*_SCENARIOS, "soak"]))
    parser.add_argument("--minutes", type=float, default=10, help="the soak's length (default: 10)")
    options = parser.parse_args()
    known = _SCENARIOS | {"soak": partial(soak.run, seconds=options.minutes * 60)}
    if unknown := set(options.scenario) - known.keys():
        parser.error(f"no scenario is called {unknown.pop()!r}. Choose from {', '.join(known)}.")

    allow_open_files(_OPEN_FILES)
    found = asyncio.run(run({name: known[name] for name in options.scenario or _SCENARIOS}))
    print(table(found), "", *(line for it in found for line in it.remarks()), machine(), sep="\n")
    return int(any(it.problems for it in found))


if __name__ == "__main__":
    sys.exit(main())
