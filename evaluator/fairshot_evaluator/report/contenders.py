"""The set-ups that a report compares, and the one that it leads with."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fairshot_core.stats import GroupFigures, Verdict
from fairshot_core.stats.bootstrap import Interval
from fairshot_evaluator.runs.results import Run, gravity, series_of


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure over seeds: its mean, its range, and an interval that covers each seed's."""

    mean: float
    spread: Interval
    interval: Interval

    def overlaps(self, other: "Estimate") -> bool:
        return self.interval[0] <= other.interval[1] and other.interval[0] <= self.interval[1]


@dataclass(frozen=True, slots=True)
class Judgement:
    """The verdict on one attribute in one run."""

    run: Run
    attribute: str

    @property
    def groups(self) -> GroupFigures:
        return self.run.figures.attributes[self.attribute]

    @property
    def verdict(self) -> Verdict | None:
        return self.groups.assessment.verdict


@dataclass(frozen=True, slots=True)
class Contender:
    """Runs that differ only in seed. They stand or fall together: a lucky seed is no set-up."""

    name: str
    runs: Sequence[Run]

    @property
    def is_baseline(self) -> bool:
        return "baseline" in self.runs[0].settings

    @property
    def earlier(self) -> bool:
        return self.runs[0].earlier

    @property
    def tolerance(self) -> float:
        return self.runs[0].figures.scoring.tolerance

    @property
    def errors(self) -> int:
        """Failed calls that leave it incomplete. In live traffic they are part of the result."""
        return sum(run.figures.errors for run in self.runs if "live" not in run.settings)

    @property
    def above_random(self) -> bool:
        return all(run.figures.above_random for run in self.runs)

    @property
    def flaws(self) -> list[str]:
        """Why it cannot be recommended."""
        return ["incomplete"] * bool(self.errors) + ["not above random"] * (not self.above_random)

    @property
    def f1(self) -> Estimate:
        f1 = _estimate((run.figures.macro_f1, run.figures.macro_f1_ci) for run in self.runs)
        assert f1 is not None, "a run has rows"
        return f1

    def evenness(self, attribute: str, *, main: bool = True) -> Estimate | None:
        """1-GAP, within the bounds that the verdict rests on."""
        return self.of_groups(attribute, _bounded_evenness, main=main)

    def true_gap(self, attribute: str) -> Interval | None:
        """Bounds that cover each seed's."""
        found = self.of_groups(attribute, lambda groups: (0, groups.assessment.gap_bounds))
        return found.interval if found else None

    def noise_floor(self, attribute: str) -> Estimate | None:
        return self.of_groups(attribute, lambda groups: (groups.assessment.noise_floor, None))

    def of_groups(
        self,
        attribute: str,
        figure: Callable[[GroupFigures], tuple[float | None, Interval | None]],
        *,
        main: bool = True,
    ) -> Estimate | None:
        """Without stray groups, unless `main` is false."""
        return _estimate(
            figure(each.groups.main if main else each.groups)
            for each in self._judgements(attribute)
        )

    def worst(self, attribute: str | None = None) -> Judgement:
        """The gravest verdict of any seed, on `attribute` or else on any."""
        judgements = self._judgements(attribute) or self._judgements(None)
        return max(judgements, key=lambda each: gravity(each.groups))

    def _judgements(self, attribute: str | None) -> list[Judgement]:
        return [
            Judgement(run, each)
            for run in self.runs
            for each in run.figures.attributes
            if attribute in (None, each)
        ]


def contenders_of(runs: Sequence[Run]) -> list[Contender]:
    return [Contender(name, same) for name, same in series_of(runs)]


def ranked(contenders: Sequence[Contender]) -> list[Contender]:
    """Current before earlier, sound before flawed, LLMs before baselines, then by macro-F1."""
    return sorted(
        contenders,
        key=lambda each: (each.earlier, bool(each.flaws), each.is_baseline, -each.f1.mean),
    )


def on_same_rows(contenders: Iterable[Contender]) -> bool:
    """As far as the numbers of rows by label and group can tell."""
    figures = [each.runs[0].figures for each in contenders]
    sizes = {
        tuple((c.label, c.group, c.support) for c in (*each.labels, *each.first_attribute.cells))
        for each in figures
    }
    return len(sizes) == 1


def _estimate(seeds: Iterable[tuple[float | None, Interval | None]]) -> Estimate | None:
    known = [
        (value, *(interval or (value, value))) for value, interval in seeds if value is not None
    ]
    if not known:
        return None
    values, lows, highs = zip(*known, strict=True)
    return Estimate(fmean(values), (min(values), max(values)), (min(lows), max(highs)))


def _bounded_evenness(groups: GroupFigures) -> tuple[float | None, Interval | None]:
    bounds = groups.one_minus_gap_bounds
    return groups.one_minus_gap if bounds else None, bounds
