"""What each run took in tokens, money and time."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from fairshot_evaluator.report.contenders import Contender
from fairshot_evaluator.report.page.blocks import Block, Cell, Table
from fairshot_evaluator.report.page.text import UNDEFINED, name

_COLUMNS = [
    ("Prompt tokens a row", ",.0f"),
    ("Answer tokens a row", ",.1f"),
    ("Dollars for 1,000 rows", ",.4f"),
    ("Median latency (ms)", ",.0f"),
    ("95th percentile (ms)", ",.0f"),
]
_NOTE = (
    "A cached answer counts with its original tokens, and not in the latency. "
    f"{UNDEFINED} means unknown: the model has no listed price, or every answer was cached."
)


def usage_table(contenders: Sequence[Contender]) -> Iterator[Block]:
    rows = []
    for contender in contenders:
        if seeds := list(_per_seed(contender)):
            figures = zip(zip(*seeds, strict=True), _COLUMNS, strict=True)
            rows.append(
                [Cell(name(contender.name)), *(_mean(each, form) for each, (_, form) in figures)]
            )
    if rows:
        yield Table(
            "For each run", ["Run", *(title for title, _ in _COLUMNS)], rows, _NOTE, cards=True
        )


def _per_seed(contender: Contender) -> Iterator[list[float | None]]:
    for run in contender.runs:
        if (usage := run.usage) and (answered := run.figures.n - run.figures.errors):
            yield [
                usage.prompt_tokens / answered,
                usage.completion_tokens / answered,
                usage.cost and 1000 * usage.cost / answered,
                usage.latency_p50 and 1000 * usage.latency_p50,
                usage.latency_p95 and 1000 * usage.latency_p95,
            ]


def _mean(values: Iterable[float | None], form: str) -> Cell:
    known = [value for value in values if value is not None]
    return Cell(format(fmean(known), form) if known else UNDEFINED)
