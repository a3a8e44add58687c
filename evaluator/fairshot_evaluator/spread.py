"""How far the figures move from one seed to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from fairshot_evaluator.sweeps import series_of

if TYPE_CHECKING:
    from fairshot_evaluator.results import Run


@dataclass(frozen=True, slots=True, kw_only=True)
class Spread:
    mean: float
    sd: float
    """The sample standard deviation."""
    min: float
    max: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Series:
    """Runs that differ only in their seed."""

    name: str
    seeds: list[int]
    macro_f1: Spread | None
    one_minus_gap: Spread | None


def over_seeds(runs: Sequence["Run"]) -> list[Series]:
    grouped: dict[str, dict[int, Run]] = {}
    for run in runs:
        if (seed := run.settings.get("seed")) is not None:
            grouped.setdefault(series_of(run.name, seed), {})[seed] = run
    return [
        Series(
            name=name,
            seeds=list(by_seed),
            macro_f1=_spread([it.figures.macro_f1 for it in by_seed.values()]),
            one_minus_gap=_spread(
                [it.figures.first_attribute.one_minus_gap for it in by_seed.values()]
            ),
        )
        for name, by_seed in grouped.items()
        if len(by_seed) > 1
    ]


def _spread(figures: Sequence[float | None]) -> Spread | None:
    values = [it for it in figures if it is not None]
    if len(values) < len(figures):
        return None
    return Spread(mean=fmean(values), sd=stdev(values), min=min(values), max=max(values))
