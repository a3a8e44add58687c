"""This checkout's throughput beside another's, to see what a change has cost.

    git worktree add ../before main
    python -m benchmarks.overhead.against ../before FOLDER...

Takes the same folders as `benchmarks.overhead`, and measures Fairshot's routes as that does. Both
checkouts run on this environment's libraries, and take turns, so that a slow minute of the
machine's spares neither. Exits with 1 if a median rate has fallen by more than a tenth.
"""

import argparse
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.harness.servers import InstantBackend
from benchmarks.harness.usage import machine
from benchmarks.overhead.measuring import Case, Figures, measure
from benchmarks.overhead.tables import Route
from benchmarks.overhead.workload import TASK, Workload

HERE = Path(__file__).parents[2]
LEAST_RATIO = 0.9


def cases(running: ExitStack, workload: Workload, url: str, checkout: Path) -> dict[Route, Case]:
    sources = [checkout / part for part in ("", "core", "selectors", "proxy", "evaluator")]

    def server(**settings: str):
        fairshot = workload.fairshot(url, **settings)
        fairshot.options["env"]["PYTHONPATH"] = os.pathsep.join(map(str, sources))
        return running.enter_context(fairshot)

    similarity, new = server(), workload.traffic
    return {
        Route.HIT: Case(similarity, new(TASK, repeated=True), recorded=True),
        Route.PASSTHROUGH: Case(similarity, new("mock")),
        Route.FIXED: Case(server(strategy="representative"), new(TASK), recorded=True),
        Route.STATIC: Case(server(embedder="static"), new(TASK), recorded=True),
        Route.SIMILARITY: Case(similarity, new(TASK), recorded=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, metavar="CHECKOUT")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5, help="of which the median is shown")
    parser.add_argument("--seconds", type=int, default=4, help="of load in each")
    parser.add_argument("--only", nargs="+", metavar="ROUTE", help="such as hit, fixed or static")
    options = parser.parse_args()
    if not (options.other / "proxy" / "fairshot_proxy").is_dir():
        sys.exit(f"{options.other} is not a checkout of Fairshot.")

    with ExitStack() as running:
        workload = Workload.read(options.folders)
        backend = running.enter_context(InstantBackend(workload.answer))
        sides = [
            cases(running, workload, f"{backend.origin}/v1", checkout.resolve())
            for checkout in (options.other, HERE)
        ]
        seen: dict[Route, tuple[list[Figures], ...]] = {
            route: ([], [])
            for route in sides[0]
            if not options.only or route.name.lower() in options.only
        }
        for turn in range(options.rounds):
            for route, figures in seen.items():
                for side in (turn % 2, 1 - turn % 2):
                    figures[side].append(measure(sides[side][route], backend, options.seconds))

    print(f"{machine()}.\n")
    print("| Request | Other, a second | This one | Ratio | Other, CPU ms | This one |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for route, both in seen.items():
        rates = [median(run.rate for run in runs) for runs in both]
        cpu = [1000 * median(run.cpu for run in runs) for runs in both]
        ratios.append(rates[1] / rates[0])
        cells = (
            f"{rates[0]:,.0f} | {rates[1]:,.0f} | {ratios[-1]:.2f} | {cpu[0]:.3f} | {cpu[1]:.3f}"
        )
        print(f"| {route} | {cells} |")
    sys.exit(0 if min(ratios) >= LEAST_RATIO else 1)


if __name__ == "__main__":
    main()
