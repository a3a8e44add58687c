"""The results, and whether they meet the targets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.harness.wrk import Load
from benchmarks.overhead.measuring import CONNECTIONS, Figures


class Gateway(StrEnum):
    FAIRSHOT = "Fairshot"
    STATIC = "Fairshot, static embedder"
    FIXED = "Fairshot, fixed shots"
    POOL_CHARACTERS = "Fairshot, pool answers by characters only"
    POOL_STATIC = "Fairshot, pool answers, static embedder"
    POOL = "Fairshot, pool answers"
    HYBRID = "Fairshot, hybrid"
    HYBRID_LARGE = "Fairshot, hybrid, 100,000 rows"
    HYBRID_STATIC = "Fairshot, hybrid, static embedder"
    HYBRID_STATIC_LARGE = "Fairshot, hybrid, static embedder, 100,000 rows"
    LITELLM = "LiteLLM"
    UNCACHED = "LiteLLM, cache off"
    TENSORZERO = "TensorZero"
    FLOOR = "Bare FastAPI + aiohttp"


class Route(StrEnum):
    HIT = "Fairshot, cache hit"
    PASSTHROUGH = "Fairshot, passthrough"
    FIXED = "Fairshot, miss with fixed shots"
    STATIC = "Fairshot, `similarity` miss, static embedder"
    SIMILARITY = "Fairshot, `similarity` miss"
    POOL_CHARACTERS = "Fairshot, pool answer by characters only"
    POOL_STATIC = "Fairshot, pool answer, static embedder"
    POOL = "Fairshot, pool answer"
    HYBRID = "Fairshot, hybrid miss"
    HYBRID_LARGE = "Fairshot, hybrid miss, 100,000 rows"
    HYBRID_STATIC = "Fairshot, hybrid miss, static embedder"
    HYBRID_STATIC_LARGE = "Fairshot, hybrid miss, static embedder, 100,000 rows"
    LITELLM_HIT = "LiteLLM, cache hit"
    LITELLM_MISS = "LiteLLM, miss"
    LITELLM_UNCACHED = "LiteLLM, cache off"
    TENSORZERO = "TensorZero"
    FLOOR = "Bare FastAPI + aiohttp"


IN_FLIGHT_ROUTES = (Route.PASSTHROUGH, Route.FIXED, Route.FLOOR)
_ARRIVALS = {True: "arriving over a second", False: "arriving at once"}
_TIMES_A_MISS = {
    Route.POOL_CHARACTERS: 20,
    Route.POOL_STATIC: 20,
    Route.POOL: 6,
    Route.SIMILARITY: 5,
    Route.STATIC: 10,
    Route.FIXED: 15,
    Route.PASSTHROUGH: 15,
}
_AT_A_TENTH = {Route.HYBRID_LARGE: Route.HYBRID, Route.HYBRID_STATIC_LARGE: Route.HYBRID_STATIC}


@dataclass(frozen=True)
class Results:
    figures: Mapping[Route, Figures]
    rates: Mapping[Route, Sequence[float]]
    """Of each round."""
    start_up: Mapping[Gateway, float]
    memory: Mapping[Gateway, int]
    private_memory: Mapping[Gateway, int]
    """Without the pages of files, which workers share."""
    help_seconds: float
    in_flight: Mapping[tuple[Route, bool], Load]


def show(results: Results) -> bool:
    """Whether every target is met."""
    _head("", "p50, ms", "p99, ms", f"A second at {CONNECTIONS}", "Range", "CPU, ms")
    for route, it in results.figures.items():
        rates = results.rates[route]
        latencies = (f"{1000 * seconds:.2f}" for seconds in (it.p50, it.p99))
        spread = f"{min(rates):,.0f}–{max(rates):,.0f}"
        _row(route, *latencies, f"{it.rate:,.0f}", spread, f"{1000 * it.cpu:.2f}")
    _head("", "Start-up, s", "Memory, MB", "Of it private")
    for gateway, seconds in results.start_up.items():
        sizes = results.memory[gateway], results.private_memory[gateway]
        _row(gateway, f"{seconds:.2f}", *(f"{size / 1e6:.0f}" for size in sizes))
    _head("1,000 in flight: p50 and p99, s", *map(str.capitalize, _ARRIVALS.values()))
    for route in IN_FLIGHT_ROUTES:
        loads = (results.in_flight[route, staggered] for staggered in _ARRIVALS)
        _row(route, *(f"{it.p50:.2f} and {it.p99:.2f}" for it in loads))
    _head("", "Target", "Measured", "")
    targets = list(_targets(results))
    for *cells, met in targets:
        _row(*cells, "met" if met else "**missed**")
    return all(met for *_, met in targets)


def _targets(results: Results) -> Iterator[tuple[str, str, str, bool]]:
    """LiteLLM is taken at its best: with its cache on or off, whichever does better."""
    figures = results.figures
    misses = figures[Route.LITELLM_MISS], figures[Route.LITELLM_UNCACHED]
    times = figures[Route.HIT].rate / figures[Route.LITELLM_HIT].rate
    yield Route.HIT, "20 × LiteLLM's hit", f"{times:.1f} ×", times >= 20
    for route, target in _TIMES_A_MISS.items():
        times = figures[route].rate / max(it.rate for it in misses)
        yield route, f"{target} × LiteLLM's miss", f"{times:.1f} ×", times >= target
    for large, small in _AT_A_TENTH.items():
        share = figures[large].rate / figures[small].rate
        yield large, "half the rate at 10,000", f"{share:.0%} of it", share >= 0.5
    share = figures[Route.SIMILARITY].p50 / min(miss.p50 for miss in misses)
    yield "A `similarity` miss's p50", "under LiteLLM's", f"{share:.0%} of it", share < 1

    for name, measured, most, target in (
        ("Start-up", results.start_up, 1 / 3, "a third of LiteLLM's"),
        ("Memory", results.memory, 1, "under LiteLLM's"),
    ):
        best = min(measured[Gateway.LITELLM], measured[Gateway.UNCACHED])
        share = measured[Gateway.FAIRSHOT] / best
        yield name, target, f"{share:.0%} of it", share < most
    seconds = results.help_seconds
    yield "`fairshot --help`", "under 0.3 s", f"{seconds:.2f} s", seconds < 0.3
    for (route, staggered), load in results.in_flight.items():
        if route is not Route.FLOOR:
            case = f"{route}, 1,000 {_ARRIVALS[staggered]}"
            yield case, "no errors, p99 under 1.5 s", f"{load.p99:.2f} s", load.p99 < 1.5


def _head(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")
