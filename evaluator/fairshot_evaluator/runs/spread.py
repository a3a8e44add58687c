"""How far the figures move from one seed to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from fairshot_evaluator.runs.gravity import gravest_attribute
from fairshot_evaluator.runs.setups import series_of

if TYPE_CHECKING:
    from fairshot_evaluator.runs.results import Run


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
    attribute: str
    """The one with the gravest verdict in any seed, which `one_minus_gap` is of."""
    one_minus_gap: Spread | None


def over_seeds(runs: Sequence["Run"]) -> list[Series]:
    return [_series(name, same) for name, same in series_of(runs) if len(same) > 1]


def _series(name: str, runs: Sequence["Run"]) -> Series:
    attribute = gravest_attribute(*(run.figures for run in runs))
    return Series(
        name=name,
        seeds=[run.settings["seed"] for run in runs],
        macro_f1=_spread([run.figures.macro_f1 for run in runs]),
        attribute=attribute,
        one_minus_gap=_spread([run.figures.attributes[attribute].one_minus_gap for run in runs]),
    )


def _spread(figures: Sequence[float | None]) -> Spread | None:
    values = [it for it in figures if it is not None]
    if len(values) < len(figures):
        return None
    return Spread(mean=fmean(values), sd=stdev(values), min=min(values), max=max(values))
