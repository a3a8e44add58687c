"""The ranking of an evaluation's set-ups, and the two sentences that open its report.

Runs that differ only in seed count as one set-up: its figures are means, its intervals cover every
seed's, and its verdict is the worst seed's. With several attributes the gravest verdict counts. The
finding says how good the best set-up is, and how even.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.stats import Figures, GroupFigures, Verdict
from fairshot_core.stats.bootstrap import Interval
from fairshot_core.stats.counts import comparable
from fairshot_evaluator.reports.text import counted, listed, name, percent, points, quoted
from fairshot_evaluator.reports.wording import (
    mistake_in,
    unanswered_note,
    verdict_name,
    why_no_verdict,
)
from fairshot_evaluator.runs.results import Run, series_of, severity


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
        return max(verdicts, key=lambda judged: severity(judged.groups))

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
        cells = (*figures.labels, *figures.first_attribute.cells)
        return tuple((cell.label, cell.group, cell.support) for cell in cells)

    return len({sizes(setup.runs[0].figures) for setup in setups}) == 1


def finding(setups: Sequence[SetupRuns]) -> tuple[str, str]:
    """Say how good and how even the best of the `setups` is, which `rank_setups` has sorted.

    Superseded set-ups count only if there is no current one.
    """
    setups = [setup for setup in setups if not setup.earlier] or setups
    if setups[0].flaws:
        return _none_sound(setups), _no_merit(setups)
    return _quality(setups), _fairness(setups)


def verdict_on(setup: SetupRuns, attribute: str) -> tuple[str, str]:
    """Return the gravest news on any attribute, and as a detail the verdict on this one."""
    here, worst = setup.worst(attribute), setup.worst()
    if setup.flaws:
        return setup.flaws[0].capitalize(), f"gap: {verdict_name(here.verdict).lower()}"
    if worst.verdict is here.verdict:
        return verdict_name(here.verdict), ""
    milder = f"by {name(attribute)}: {verdict_name(here.verdict).lower()}"
    return verdict_name(worst.verdict), f"by {name(worst.attribute)}\n{milder}"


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
        if len(setups) == 1:
            return f"{subject} {scores}"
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


def _fairness(setups: Sequence[SetupRuns]) -> str:
    leader = setups[0]
    worst = leader.worst()
    if worst.verdict is None:
        return _not_measured(worst.groups)
    sentence = _verdict(leader, worst, lead="However,", alone=len(setups) == 1)
    even = [
        setup
        for setup in setups
        if not setup.flaws
        and setup.tolerance == leader.tolerance
        and setup.worst().verdict is Verdict.WITHIN_TOLERANCE
    ]
    if even and even[0] is not leader:
        sentence += f"; {_with_score(even[0], 'macro-F1 ')} is within the tolerance"
    part = unanswered_note(worst.groups, quoted)
    return f"{sentence}{_uncompared(worst)}.{f' {part}' if part else ''}"


def _uncompared(worst: AttributeVerdict) -> str:
    """Name the groups that share no label with another, of which a verdict says nothing."""
    alone: dict[str, None] = {}
    for groups in worst.run.figures.attributes.values():
        if groups.assessment.verdict:
            paired = {cell.group for same in comparable(groups.assessment.cells) for cell in same}
            alone |= {quoted(cell.group): None for cell in groups.cells if cell.group not in paired}
    if not alone:
        return ""
    verb = "was" if len(alone) == 1 else "were"
    return (
        f"; {listed(list(alone))} {verb} compared with no other group, for want of a shared label"
    )


def _verdict(setup: SetupRuns, worst: AttributeVerdict, *, lead: str, alone: bool) -> str:
    """Put the verdict in a sentence, which `lead` opens if the news is bad."""
    tolerance = f"the tolerance of {points(worst.run.figures.scoring.tolerance)}"
    recall = "its recall" if alone else f"the recall of {quoted(setup.name)}"
    if any(
        AttributeVerdict(run, worst.attribute).verdict is not worst.verdict for run in setup.runs
    ):
        recall = f"in the worst of {len(setup.runs)} seeds {recall}"
    groups = _groups([worst.attribute])
    if worst.verdict is Verdict.INCONCLUSIVE and worst.groups.assessment.volunteered:
        return (
            f"Volunteered feedback cannot tell whether {recall} is equal across {groups}: label a "
            "random sample, which “fairshot review” draws"
        )
    differs = f"{lead} {recall} differs across {groups}"
    rest = _but_for_strays(worst)
    match worst.verdict:
        case Verdict.EXCEEDS_TOLERANCE:
            return f"{differs} by more than {tolerance}{_widest(worst)}"
        case Verdict.GAP_DETECTED:
            return f"{differs}, and these rows cannot tell whether by more than {tolerance}{rest}"
        case Verdict.INCONCLUSIVE:
            opening = "These rows cannot tell whether"
        case _:
            opening = "With 95% confidence,"
            attributes = worst.run.figures.attributes
            groups = _groups([key for key in attributes if attributes[key].assessment.verdict])
    return f"{opening} {recall} is equal across {groups}, to within {tolerance}{rest}"


def _but_for_strays(worst: AttributeVerdict) -> str:
    """Give the verdict without stray groups, whose wide bounds can leave it open."""
    groups = worst.groups
    if (verdict := groups.main.assessment.verdict) is worst.verdict:
        return ""
    strays = listed([quoted(group) for group in groups.assessment.strays])
    if verdict is Verdict.EXCEEDS_TOLERANCE:
        return f"; without {strays} the gap exceeds it{_widest(worst)}"
    return f"; without {strays} the gap is within it" * (verdict is Verdict.WITHIN_TOLERANCE)


def _widest(worst: AttributeVerdict) -> str:
    """Name the leading gap, unless repeated texts have brought it within the tolerance."""
    groups, tolerance = worst.groups, worst.run.figures.scoring.tolerance
    gap = groups.assessment.leading_gap(groups.cells)
    if gap is None or gap.size <= tolerance:
        return ""
    recall = {cell.group: percent(cell.recall) for cell in groups.cells if cell.label == gap.label}
    return (
        f", with the widest gap on {quoted(gap.label)}: "
        f"{recall[gap.highest]}% for {quoted(gap.highest)} "
        f"against {recall[gap.lowest]}% for {quoted(gap.lowest)}{mistake_in(groups, gap)}"
    )


def _none_sound(setups: Sequence[SetupRuns]) -> str:
    first = setups[0]
    if len(setups) > 1:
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
    if first.errors:
        calls = counted(sum(run.figures.n for run in first.runs), "call")
        why = f"it is incomplete, as {first.errors:,} of its {calls} failed"
    else:
        figures = next(run.figures for run in first.runs if not run.figures.above_random)
        why = (
            f"{'in at least one seed ' if len(first.runs) > 1 else ''}its macro-F1 of "
            f"{percent(figures.macro_f1)}% is not clearly above the "
            f"{percent(figures.chance_macro_f1)}% of guessing"
        )
    return f"{quoted(first.name)} cannot be recommended: {why}."


def _no_merit(setups: Sequence[SetupRuns]) -> str:
    worst = setups[0].worst()
    if worst.verdict is None:
        return _not_measured(worst.groups)
    if any(setup.errors for setup in setups):
        return (
            "Failed calls count as misses, which can open or hide a gap in recall across groups, "
            "so finish the evaluation before you judge."
        )
    uneven = worst.verdict in (Verdict.EXCEEDS_TOLERANCE, Verdict.GAP_DETECTED)
    if uneven or worst.groups.assessment.volunteered:
        sentence = _verdict(setups[0], worst, lead="Besides,", alone=len(setups) == 1)
        return f"{sentence}{_uncompared(worst)}."
    return "Equal recall across groups would be no merit here, since guessing treats all alike."


def _not_measured(groups: GroupFigures) -> str:
    return f"Whether recall is equal across groups was not measured, as {why_no_verdict(groups)}."


def _groups(attributes: Sequence[str]) -> str:
    if attributes == [DEFAULT_ATTRIBUTE]:
        return "groups"
    return f"the groups of {listed([name(attribute) for attribute in attributes], most=4)}"


def _runs(setups: Sequence[SetupRuns], kind: str = "") -> str:
    seeded = any(len(setup.runs) > 1 for setup in setups)
    return counted(len(setups), kind + ("set-up" if seeded else "run"))


def _sound(setups: Sequence[SetupRuns]) -> str:
    return f"{'complete and ' if any(setup.errors for setup in setups) else ''}above random"


def _over_seeds(setup: SetupRuns) -> str:
    return f" on average over {len(setup.runs)} seeds" if len(setup.runs) > 1 else ""


def _with_score(setup: SetupRuns, unit: str = "") -> str:
    return f"{quoted(setup.name)} ({unit}{percent(setup.f1.mean)}%)"
