"""What each run took in tokens, money and time."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from fairshot_evaluator.report.contenders import Contender
from fairshot_evaluator.reports.document import Block, Cell, Table
from fairshot_evaluator.reports.text import UNDEFINED, name
from fairshot_evaluator.runs.results import Usage

_COLUMNS = ["Run", "Tokens a row", "Cost of 1,000 rows", "Latency"]
_NOTE = (
    "A cached answer counts with its original tokens, and not in the latency. "
    "A dash is a figure that is not known, such as the cost of a model with no listed price."
)


def usage_table(contenders: Sequence[Contender]) -> Iterator[Block]:
    rows = []
    for contender in contenders:
        seeds = [
            (run.usage, run.figures.n - run.figures.errors)
            for run in contender.runs
            if run.usage and run.figures.n > run.figures.errors
        ]
        if seeds:
            rows.append([Cell(name(contender.name)), *_cells(seeds)])
    if rows:
        yield Table("Mean tokens, dollars and median latency", _COLUMNS, rows, _NOTE)


def _cells(seeds: Sequence[tuple[Usage, int]]) -> list[Cell]:
    """`seeds` holds each run's usage and how many rows it answered."""
    prompt = fmean(usage.prompt_tokens / rows for usage, rows in seeds)
    answer = fmean(usage.completion_tokens / rows for usage, rows in seeds)
    cost = _mean(usage.cost and usage.cost / rows for usage, rows in seeds)
    median = _mean(usage.latency_p50 for usage, _ in seeds)
    slow = _mean(usage.latency_p95 for usage, _ in seeds)
    return [
        Cell(f"{prompt:,.0f} in", f"{answer:,.1f} out") if prompt or answer else Cell(UNDEFINED),
        Cell(UNDEFINED if cost is None else f"${1000 * cost:,.4f}"),
        Cell(
            UNDEFINED if median is None else f"{1000 * median:,.0f} ms",
            "" if slow is None else f"p95 {1000 * slow:,.0f} ms",
        ),
    ]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
