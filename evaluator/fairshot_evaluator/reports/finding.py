"""The ranking of an evaluation's set-ups, and the headline of its report.

Runs that differ only in seed count as one set-up: its figures are means, its intervals cover every
seed's, and its verdict is the worst seed's. With several attributes the gravest verdict counts.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fairshot_core.headline import Evidence, Headline, headline, of_100
from fairshot_core.stats import Figures, GroupFigures, Verdict
from fairshot_core.stats.bootstrap import Interval
from fairshot_evaluator.reports.slices import slices_headline
from fairshot_evaluator.reports.text import counted, listed, name, percent, quoted
from fairshot_evaluator.reports.wording import verdict_name
from fairshot_evaluator.runs.results import Run, series_of


@dataclass(frozen=True, slots=True)
class SeedEstimate:
    """A figure over seeds: its mean, its range, and an interval that covers each seed's."""

    mean: float
    spread: Interval
    interval: Interval

    def overlaps(self, other: "SeedEstimate") -> bool:
        return self.interval[0] <= other.interval[1] and other.interval[0] <= self.interval[1]


@dataclass(frozen=True, slots=True)
class AttributeVerdict:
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
class SetupRuns:
    """The runs of one set-up, which differ only in seed. A lucky seed cannot win alone."""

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
        """The failed calls that leave it incomplete. In live traffic they are a result too."""
        return sum(run.figures.errors for run in self.runs if "live" not in run.settings)

    @property
    def backend_share(self) -> float | None:
        """The mean share of its rows that needed the backend, if that is known."""
        share = _estimate((run.figures.backend_share, None) for run in self.runs)
        return share.mean if share else None

    @property
    def above_random(self) -> bool:
        return all(run.figures.above_random for run in self.runs)

    @property
    def flaws(self) -> list[str]:
        """The reasons why it cannot be recommended, if there are any."""
        return ["incomplete"] * bool(self.errors) + ["not above random"] * (not self.above_random)

    @property
    def wrong(self) -> float:
        """The mean share of its rows that are not wholly right."""
        return 1 - fmean(run.figures.total.recall for run in self.runs)

    @property
    def f1(self) -> SeedEstimate:
        f1 = _estimate((run.figures.macro_f1, run.figures.macro_f1_ci) for run in self.runs)
        assert f1 is not None, "a run has rows"
        return f1

    def evenness(self, attribute: str, *, main: bool = True) -> SeedEstimate | None:
        """Return its 1-GAP, with the bounds that the verdict rests on as the interval."""
        return self.of_groups(attribute, _bounded_evenness, main=main)

    def true_gap(self, attribute: str) -> Interval | None:
        """Return bounds on the largest gap that cover each seed's."""
        found = self.of_groups(attribute, lambda groups: (0, groups.assessment.gap_bounds))
        return found.interval if found else None

    def noise_floor(self, attribute: str) -> SeedEstimate | None:
        """Return the 1-GAP that an even classifier would average on its rows."""
        return self.of_groups(attribute, lambda groups: (groups.assessment.noise_floor, None))

    def of_groups(
        self,
        attribute: str,
        figure: Callable[[GroupFigures], tuple[float | None, Interval | None]],
        *,
        main: bool = True,
    ) -> SeedEstimate | None:
        """Sum up one figure over the seeds, without stray groups unless `main` is false."""
        return _estimate(
            figure(judged.groups.main if main else judged.groups)
            for judged in self._verdicts(attribute)
        )

    def worst(self, attribute: str | None = None) -> AttributeVerdict:
        """Return the gravest verdict of any seed, on `attribute` or else on any attribute."""
        verdicts = self._verdicts(attribute) or self._verdicts(None)
        return max(verdicts, key=lambda judged: judged.run.figures.severity(judged.attribute))

    def _verdicts(self, attribute: str | None) -> list[AttributeVerdict]:
        return [
            AttributeVerdict(run, measured)
            for run in self.runs
            for measured in run.figures.attributes
            if attribute in (None, measured)
        ]


def setups_of(runs: Sequence[Run]) -> list[SetupRuns]:
    """Gather the runs into set-ups, in the order in which they were run."""
    return [SetupRuns(name, same) for name, same in series_of(runs)]


def rank_setups(setups: Sequence[SetupRuns]) -> list[SetupRuns]:
    """Sort current before earlier, sound before flawed, LLMs before baselines, then by F1."""
    return sorted(
        setups,
        key=lambda setup: (setup.earlier, bool(setup.flaws), setup.is_baseline, -setup.f1.mean),
    )


def on_same_rows(setups: Iterable[SetupRuns]) -> bool:
    """Tell whether the set-ups saw the same rows, as far as the size of each cell shows."""

    def sizes(figures: Figures) -> tuple[tuple[str, str, int], ...]:
        recorded = next(iter(figures.attributes)) not in figures.derived
        cells = (*figures.labels, *(figures.first_attribute.cells if recorded else ()))
        return tuple((cell.label, cell.group, cell.support) for cell in cells)

    return len({sizes(setup.runs[0].figures) for setup in setups}) == 1


def evidence_of(run: Run) -> Evidence:
    return Evidence.of(run.figures, run.task.get("name", ""))


def leader_headline(setups: Sequence[SetupRuns]) -> Headline:
    """Say whom the best of the `setups` serves worse. `rank_setups` has sorted them."""
    leader, *others = _current(setups)
    worst = leader.worst()
    # A flawed seed must not hide behind a sound one with a graver verdict.
    flawed = (run for run in leader.runs if run.figures.errors or not run.figures.above_random)
    run = next(flawed, worst.run)
    said = headline(evidence_of(run))
    # A large proven gap, or any between languages, names who is served worse better than a slice.
    has_news = worst.verdict is Verdict.EXCEEDS_TOLERANCE or (
        worst.verdict is Verdict.GAP_DETECTED and worst.attribute != "length"
    )
    if not (leader.flaws or has_news) and run.slices and run.slices.confirmed:
        said = slices_headline(run)
    even = [
        setup
        for setup in others
        if not setup.flaws
        and setup.tolerance == leader.tolerance
        and setup.worst().verdict is Verdict.WITHIN_TOLERANCE
        and on_same_rows([leader, setup])
    ]
    if even and worst.verdict is not Verdict.WITHIN_TOLERANCE:
        theirs, own = (of_100(setup.wrong) for setup in (even[0], leader))
        said = said._replace(
            next_step=f"Consider {quoted(even[0].name)}, whose gaps are all within what is "
            f"tolerated, and which gets {theirs} of 100 texts wrong against {own}."
        )
    which = [quoted(leader.name)]
    beaten = any(other.f1.mean > leader.f1.mean and not other.flaws for other in others)
    if others and not (leader.flaws or beaten) and on_same_rows([leader, *others]):
        which.append(f"which leads the {_runs([leader, *others])}")
    if len(leader.runs) > 1:
        which.append(f"in the worst of its {len(leader.runs)} tries")
    return said.under(f"With {', '.join(which)}") if others or len(leader.runs) > 1 else said


def ranking(setups: Sequence[SetupRuns]) -> str:
    """Say how far the best of several sorted `setups` is ahead. It is empty for a single one."""
    if len(setups := _current(setups)) == 1:
        return ""
    return _none_sound(setups) if setups[0].flaws else _quality(setups)


def verdict_on(setup: SetupRuns, attribute: str) -> tuple[str, str]:
    """Return the gravest news on any attribute, and as a detail the verdict on this one."""
    here, worst = setup.worst(attribute), setup.worst()
    if setup.flaws:
        return setup.flaws[0].capitalize(), f"gap: {verdict_name(here.verdict).lower()}"
    if worst.verdict is here.verdict:
        return verdict_name(here.verdict), ""
    milder = f"by {name(attribute)}: {verdict_name(here.verdict).lower()}"
    return verdict_name(worst.verdict), f"by {name(worst.attribute)}\n{milder}"


def _current(setups: Sequence[SetupRuns]) -> Sequence[SetupRuns]:
    """Superseded set-ups count only if there is no current one."""
    return [setup for setup in setups if not setup.earlier] or setups


def _estimate(seeds: Iterable[tuple[float | None, Interval | None]]) -> SeedEstimate | None:
    known = [
        (value, *(interval or (value, value))) for value, interval in seeds if value is not None
    ]
    if not known:
        return None
    values, lows, highs = zip(*known, strict=True)
    return SeedEstimate(fmean(values), (min(values), max(values)), (min(lows), max(highs)))


def _bounded_evenness(groups: GroupFigures) -> tuple[float | None, Interval | None]:
    bounds = groups.one_minus_gap_bounds
    return groups.one_minus_gap if bounds else None, bounds


def _quality(setups: Sequence[SetupRuns]) -> str:
    leader, *rivals = sound = [setup for setup in setups if not setup.flaws]
    score = f"{percent(leader.f1.mean)}%{_over_seeds(leader)}"
    subject = quoted(leader.name) + (", a baseline with no LLM," if leader.is_baseline else "")
    if not rivals:
        chance = percent(leader.runs[0].figures.chance_macro_f1)
        scores = f"scores a macro-F1 of {score}, clearly above the {chance}% of guessing."
        return f"Of {_runs(setups)}, only {subject} is {_sound(setups)}: it {scores}"

    peers = [rival for rival in rivals if rival.is_baseline == leader.is_baseline]
    baselines = [rival for rival in rivals if rival.is_baseline != leader.is_baseline]
    mixed = not leader.is_baseline and any(setup.is_baseline for setup in setups)
    field = _runs([leader, *peers], "LLM " if mixed else "")
    if any(setup.flaws and setup.is_baseline <= leader.is_baseline for setup in setups):
        field += f" that are {_sound(setups)}"
    if peers:
        rank = "the joint highest" if peers[0].f1.mean == leader.f1.mean else "the highest"
        opening = f"Of the {field}, {subject} has {rank} macro-F1, {score}"
    else:
        opening = f"{subject} scores a macro-F1 of {score}"
    if not on_same_rows(sound):
        return f"{opening}, but the runs saw different rows and cannot be compared."
    return f"{opening}{_against_peers(leader, peers)}{_against_baselines(leader, baselines)}."


def _against_peers(leader: SetupRuns, peers: Sequence[SetupRuns]) -> str:
    if close := [quoted(peer.name) for peer in peers if peer.f1.overlaps(leader.f1)]:
        return f", but is not clearly ahead of {listed(close, word='or')}"
    return f", clearly ahead of {_with_score(peers[0])}" if peers else ""


def _against_baselines(leader: SetupRuns, baselines: Sequence[SetupRuns]) -> str:
    if not baselines:
        return ""
    best = baselines[0]
    higher = best.f1.mean > leader.f1.mean
    if best.f1.overlaps(leader.f1):
        how = "scores higher, though not clearly" if higher else "is not clearly worse"
    else:
        how = "is clearly better" if higher else "is clearly worse"
    return f"; with no LLM, the baseline {_with_score(best)} {how}"


def _none_sound(setups: Sequence[SetupRuns]) -> str:
    incomplete = sum(bool(setup.errors) for setup in setups)
    reasons = [
        f"{number} {'is' if number == 1 else 'are'} {flaw}"
        for number, flaw in [
            (incomplete, "incomplete"),
            (len(setups) - incomplete, "not clearly better than guessing"),
        ]
        if number
    ]
    return f"None of the {_runs(setups)} can be recommended: {' and '.join(reasons)}."


def _runs(setups: Sequence[SetupRuns], kind: str = "") -> str:
    seeded = any(len(setup.runs) > 1 for setup in setups)
    return counted(len(setups), kind + ("set-up" if seeded else "run"))


def _sound(setups: Sequence[SetupRuns]) -> str:
    return f"{'complete and ' if any(setup.errors for setup in setups) else ''}above random"


def _over_seeds(setup: SetupRuns) -> str:
    return f" on average over {len(setup.runs)} seeds" if len(setup.runs) > 1 else ""


def _with_score(setup: SetupRuns) -> str:
    return f"{quoted(setup.name)} ({percent(setup.f1.mean)}%)"
