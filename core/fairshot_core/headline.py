"""The three sentences that open every report, for a reader who is no statistician.

People repeat them, so each must be true by itself. A group "is" served worse only where that very
gap is proven, and a figure that may not be typical of the traffic is not given at all.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor
from typing import NamedTuple, Self

from fairshot_core.derived import DERIVABLE, LENGTHS
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.stats import Assessment, Cell, Figures, Gap, ScoredCell, Verdict
from fairshot_core.stats.counts import CROSS, comparable
from fairshot_core.stats.gaps import largest_gap_among, surest_gap
from fairshot_core.words import counted, listed, name, quoted

_PROVEN = (Verdict.EXCEEDS_TOLERANCE, Verdict.GAP_DETECTED)
_ENOUGH_TO_BEAT_GUESSING = 100
_ROUNDING = 1e-9
_SINGULAR = {"get": "gets", "are": "is", "do": "does"}
_PLURAL = re.compile(r"^(?:get|are|do)\b|\bget(?= no decision$)")
# So narrow that a backtick in a group's name can make nothing but code of plain words.
_COMMAND = re.compile(r'`((?:fairshot |--|\w+ = )[\w ,.="/-]+)`')


class Headline(NamedTuple):
    """Three plain sentences that a manager can repeat. None of them needs a glossary."""

    finding: str
    """Who is served worse and on what, in numbers out of 100."""
    certainty: str
    """How sure that is."""
    next_step: str
    """What to do now. A command stands in `backticks`."""

    def under(self, condition: str) -> Self:
        """Open the finding with what it holds for, such as "With the new set-up"."""
        return self._replace(finding=f"{condition}, {self.finding[0].lower()}{self.finding[1:]}")


@dataclass(frozen=True, slots=True)
class AttributeEvidence:
    """What is known of one attribute's groups."""

    name: str
    assessment: Assessment
    """Without stray groups, as long as that leaves a verdict."""
    cells: Sequence[ScoredCell]
    """With repeats, failed calls and stray groups."""
    unlabelled: Collection[str] = ()
    """The groups that have traffic, and no text with a gold label."""

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys([*(cell.group for cell in self.cells), *self.unlabelled]))

    @property
    def trusted(self) -> list[Cell]:
        volunteered = self.assessment.volunteered
        return [cell for cell in self.assessment.cells if cell.group not in volunteered]

    @property
    def unjudged(self) -> list[str]:
        """The groups that the verdict says nothing of."""
        compared = {cell.group for same in comparable(self.trusted) for cell in same}
        return [group for group in self.groups if group not in compared]


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """What a headline rests on, from a replay or from live traffic."""

    attributes: Sequence[AttributeEvidence]
    """Those that have a group, with the gravest verdict first."""
    texts: int
    """How many have a gold label."""
    wrong: int
    undecided: int
    """Those of the `wrong` ones that got no label at all."""
    labels: Collection[str]
    """Every label that is gold or was given."""
    absences: Mapping[str, str]
    """On a multi-label task, the label that each name such as `not spam` denies."""
    tolerance: float
    above_random: bool
    """True too if all texts have one label, since no classifier could then beat guessing."""
    failed: int = 0
    """The failed calls that another try would mend. Live traffic cannot be run again."""
    task: str = ""
    """Empty for predictions that Fairshot did not make, and so cannot tune."""
    tuned: bool = False
    """Whether it has just been tuned, so that tuning is no remedy."""
    predictions: int | None = None
    """In live traffic, how many there were, with or without a gold label."""
    typical: bool = True
    """Whether the labelled texts, taken together, stand for all of them."""

    @classmethod
    def of(cls, figures: Figures, task: str = "") -> Self:
        gravest_first = sorted(
            figures.attributes.items(),
            key=lambda item: figures.severity(item[0], main=True),
            reverse=True,
        )
        said = (each.prediction for each in figures.confusions)
        return cls(
            attributes=[
                AttributeEvidence(attribute, groups.main.assessment, groups.cells)
                for attribute, groups in gravest_first
                if groups.cells
            ],
            texts=figures.n,
            wrong=figures.n - figures.total.hits,
            undecided=figures.total.unanswered + figures.total.unparsed,
            labels={*(cell.label for cell in figures.labels), *filter(None, said)},
            absences=figures.absences,
            tolerance=figures.scoring.tolerance,
            above_random=bool(figures.above_random) or len(figures.labels) == 1,
            failed=figures.errors,
            task=task,
        )

    @property
    def live(self) -> bool:
        return self.predictions is not None

    @property
    def verdict(self) -> Verdict | None:
        return self.attributes[0].assessment.verdict if self.attributes else None

    @property
    def shows_a_gap(self) -> bool:
        return self.verdict in _PROVEN

    def command(self, verb: str) -> str:
        return f"`fairshot {verb} {self.task}`" if self.task else f"`fairshot {verb}`"


def headline(evidence: Evidence, before: Evidence | None = None) -> Headline:
    """Say who is served worse. `before` is an earlier set-up's evidence on the same texts."""
    if not evidence.texts:
        return _no_labels(evidence)
    if not evidence.shows_a_gap and (outage := _outage(evidence)):
        return outage
    if evidence.shows_a_gap:
        said = _gap(evidence, before)
    elif evidence.attributes and evidence.attributes[0].assessment.volunteered:
        said = _volunteered(evidence)
    elif evidence.typical and not evidence.above_random:
        said = _guessing(evidence, before)
    elif evidence.verdict is None:
        said = _nothing_to_compare(evidence, before)
    else:
        said = _gap(evidence, before)
    if not evidence.failed:
        return said
    return Headline(
        said.finding,
        f"It is not final: {evidence.failed:,} of {counted(evidence.texts, 'call')} failed, and a "
        "failed call counts as a mistake, which can open or hide a gap.",
        "Before you judge, run the evaluation again, which retries the failed calls.",
    )


def cascade_headline(
    *,
    calls: float,
    limit: float,
    texts: int,
    lost: Mapping[tuple[str, str] | None, float],
    harm: str,
) -> tuple[str, str]:
    """Say what a certified cascade saves and who pays, and how sure that is.

    `lost` has the share that comes to `harm` in each attribute's group, and under None in all.
    """
    saves = f"Answering the surest texts without the model saves {of_100(1 - calls)} of 100 calls"
    groups = {group: share for group, share in lost.items() if group and share > lost[None]}
    finding = f"{saves}, at a price: of 100 texts, {_doing(of_100(lost[None]), harm)}."
    if groups:
        worst = max(groups, key=groups.__getitem__)
        finding = (
            f"{saves}, and {texts_of(*worst)} pay most for it: of 100, "
            f"{_doing(of_100(groups[worst]), harm)}, against {of_100(lost[None])} of all texts."
        )
    elif not lost[None]:
        finding = f"{saves}, and of the texts that were checked, none {harm}."
    where = "in every group that was checked" if len(lost) > 1 else "overall, with no group checked"
    return finding, (
        f"With 95% confidence that stays at or under {100 * limit:g} in 100 {where}, as long as "
        f"requests are like these {counted(texts, 'text')}."
    )


def around_commands(sentence: str) -> list[str]:
    """Split a sentence so that every second part is a command, without its backticks."""
    return _COMMAND.split(sentence)


def of_100(share: float) -> str:
    """Write a share as a number out of 100, which is 0 or 100 only if the share is exactly so."""
    rounded = int(100 * share + 0.5 + _ROUNDING)
    if 0 < share < 1 and rounded in (0, 100):
        return "over 99" if rounded else "under 1"
    return str(rounded)


def texts_of(attribute: str, group: str) -> str:
    """Name a group's texts as one would say it: texts in “Yoruba”, short texts."""
    attributes, groups = attribute.split(CROSS), group.split(CROSS)
    if len(attributes) != len(groups):
        attributes, groups = [attribute], [group]
    adjective, phrases, others = "", [], []
    for kind, value in zip(attributes, groups, strict=True):
        if kind == "length" and value in LENGTHS:
            adjective = "medium-length " if value == "medium" else f"{value} "
        elif kind == "language":
            phrases.append(f" in {quoted(value)}")
        elif kind == "script":
            phrases.append(f" in {quoted(value)} script")
        elif kind == DEFAULT_ATTRIBUTE:
            phrases.append(f" in the group {quoted(value)}")
        else:
            others.append(f"{name(kind)} {quoted(value)}")
    rest = f" with {listed(others, most=len(others))}" * bool(others)
    return f"{adjective}texts{''.join(phrases)}{rest}"


def _no_labels(evidence: Evidence) -> Headline:
    if not evidence.predictions:
        return Headline(
            "Nobody can tell who is served worse, since no text was classified in this period.",
            "That is no sign that all is well.",
            "Choose a longer period, or check that the application sends its texts to this task.",
        )
    return Headline(
        "Nobody can tell yet who is served worse, since there is no person’s label to hold "
        f"against the {counted(evidence.predictions, 'decision')}.",
        "Until then, mistakes cannot be seen, so this is no sign that all is well.",
        _review_step(evidence),
    )


def _volunteered(evidence: Evidence) -> Headline:
    first = evidence.attributes[0]
    groups = listed(
        [
            texts_of(first.name, group) if first.name in DERIVABLE else quoted(group)
            for group in first.assessment.volunteered
        ]
    )
    return Headline(
        "Nobody can tell yet who is served worse, since people chose which decisions to check for "
        f"{groups}.",
        "Volunteered feedback favours mistakes, so a group that complains more would look worse "
        "served.",
        _review_step(evidence),
    )


def _guessing(evidence: Evidence, before: Evidence | None) -> Headline:
    few = evidence.texts < _ENOUGH_TO_BEAT_GUESSING
    even = "even treatment would be no merit, since guessing treats all groups alike"
    if not evidence.attributes:
        even = "nobody can tell who fares worst, since no text has a group"
    step = f"Do not rely on it yet: {'label more texts' if few else _improve(evidence)}"
    return Headline(
        "Everyone may be served badly, since the classifier is not clearly better than guessing: "
        f"{_overall(evidence, before)}.",
        f"That rests on {'only ' * few}{counted(evidence.texts, 'labelled text')}, and {even}.",
        f"{step}, and measure again."
        if evidence.attributes
        else f"{step}, and then {_ways_without_groups(evidence)}.",
    )


def _nothing_to_compare(evidence: Evidence, before: Evidence | None) -> Headline:
    step = "Label texts from at least two groups, with the same labels in each, and measure again."
    if not evidence.attributes:
        why, step = "no text has a group", f"To find out, {_ways_without_groups(evidence)}."
    elif all(each.name in DERIVABLE and len(each.groups) == 1 for each in evidence.attributes):
        why = f"they are alike in {listed([each.name for each in evidence.attributes])}"
        step = f"To find out, {_ways_without_groups(evidence)}."
    elif len(groups := (first := evidence.attributes[0]).groups) == 1:
        why = f"the only ones with a group are {texts_of(first.name, groups[0])}"
        step = f"Label texts from other groups too, or {_ways_without_groups(evidence)}."
    elif comparable(first.cells):
        why = "no two groups share a label once repeated texts and failed calls are set aside"
    else:
        why = "no two groups have labelled texts of the same label"
    lead = f"Nobody can tell from these texts who is served worse, since {why}"
    if not evidence.typical:
        return Headline(
            f"{lead}.",
            "Even the overall figures are in doubt, since people chose which decisions to check.",
            step,
        )
    return Headline(
        f"{lead}: overall, {_overall(evidence, before)}.",
        f"That average rests on {counted(evidence.texts, 'labelled text')}, and can hide a group "
        "that fares far worse.",
        step,
    )


def _ways_without_groups(evidence: Evidence) -> str:
    search = "run `fairshot slices` to search for texts that fare worse"
    if set(DERIVABLE) <= {attribute.name for attribute in evidence.attributes}:
        return search
    option = f"--derive {','.join(DERIVABLE)}"
    derive = (
        f"run `fairshot audit {evidence.task} {option}`" if evidence.live else f"add `{option}`"
    )
    return f"{derive} to compare by what the texts themselves show, or {search}"


def _overall(evidence: Evidence, before: Evidence | None) -> str:
    what = (
        "do not get exactly the right labels"
        if evidence.absences
        else "get a wrong label" + " or none" * (evidence.undecided > 0)
    )
    texts = min(evidence.texts, 100)  # So few are not blown up.

    def wrong(own: Evidence) -> str:
        return str(own.wrong) if texts < 100 else of_100(own.wrong / own.texts)

    earlier = f" ({wrong(before)} before)" if before else ""
    return f"of {counted(texts, 'text')}, {_doing(wrong(evidence), what)}{earlier}"


def _outage(evidence: Evidence) -> Headline | None:
    """Live verdicts leave out failed calls, but whoever gets no answer is served worse too."""
    for attribute in evidence.attributes if evidence.live else ():
        witnesses = attribute.assessment.witnesses
        judged = {(cell.label, cell.group) for cell in attribute.assessment.cells}
        cells = [
            Cell(cell.label, cell.group, cell.support - cell.errors, cell.support)
            for cell in attribute.cells
            if cell.group not in attribute.assessment.volunteered
            and ((key := (cell.label, cell.group)) in witnesses or key not in judged or cell.errors)
        ]
        if (gap := largest_gap_among(cells)) is None or gap.size <= evidence.tolerance:
            continue
        high, low, least = surest_gap(cells, gap, 0)
        if least > 0:
            whose = texts_of(attribute.name, low.group)
            answered = {
                None: "the answered texts cannot be compared",
                Verdict.WITHIN_TOLERANCE: "among the answered texts the groups are about even",
            }.get(attribute.assessment.verdict, "the answered texts are too few to show a bias")
            return Headline(
                f"Calls fail more often for {whose}: of 100 {_kind(evidence, low.label)}, "
                f"{_doing(_missed(low), 'get no answer')}, against {_missed(high)} of 100 "
                f"{texts_of(attribute.name, high.group)}.",
                f"That is more than chance ({_counts(high, low)}), but an outage is not bias, and "
                f"{answered}.",
                "Find out in the proxy’s log why those calls failed.",
            )
    return None


def _gap(evidence: Evidence, before: Evidence | None) -> Headline:
    attribute, verdict = evidence.attributes[0], evidence.verdict
    cells, tolerance = attribute.trusted, evidence.tolerance
    gap = attribute.assessment.leading_gap()
    if thin := gap is None:
        gap = largest_gap_among(cells)
    assert gap is not None, "a verdict on trusted cells has a pair of them"
    limit = tolerance if verdict is Verdict.EXCEEDS_TOLERANCE else 0 if verdict in _PROVEN else 1
    pair = _Pair(evidence, attribute, *surest_gap(cells, gap, limit))
    if thin and not evidence.shows_a_gap:  # One text in one would read as 100 in 100.
        return Headline(
            "There are too few labelled texts to tell who is served worse: overall, "
            f"{_overall(evidence, before)}.",
            f"That average rests on {counted(evidence.texts, 'text')}, with only a handful of a "
            "label in a group, so even a wide gap could go unseen.",
            pair.next_step(),
        )
    return Headline(pair.finding(before), pair.certainty(), pair.next_step())


@dataclass(frozen=True, slots=True)
class _Pair:
    """The two groups that a headline names, on one label."""

    evidence: Evidence
    attribute: AttributeEvidence
    high: Cell
    low: Cell
    least: float
    """A lower bound on their true gap."""

    @property
    def whose(self) -> str:
        return texts_of(self.attribute.name, self.low.group)

    @property
    def scored(self) -> list[ScoredCell]:
        """Both cells with their kinds of miss. Live, failed calls are no part of the gap."""
        own = {cell.group: cell for cell in self.attribute.cells if cell.label == self.low.label}
        cells = [own[self.high.group], own[self.low.group]]
        if self.evidence.live:
            return [replace(cell, support=cell.support - cell.errors, errors=0) for cell in cells]
        return cells

    @property
    def cause(self) -> tuple[str, str] | None:
        """If texts with no label make up most of the gap: why they got none, and the remedy."""
        high, low = self.scored
        kinds = {
            "errors": ("calls failed", "Find out why those calls failed"),
            "filtered": (
                "a content filter blocked them",
                "Ask the provider to relax its filter, or have the pool answer in its place with "
                '`on_error = "pool"`',
            ),
            "unparsed": (
                "the model’s answers could not be read",
                "Read those answers, make the prompt ask for a label alone",
            ),
        }
        parts = {
            kind: getattr(low, kind) / low.support - getattr(high, kind) / high.support
            for kind in kinds
        }
        if not 2 * sum(parts.values()) > high.recall - low.recall > 0:
            return None
        causes = sorted((kind for kind in kinds if parts[kind] > 0), key=lambda kind: -parts[kind])
        return listed([kinds[kind][0] for kind in causes], word="or"), kinds[causes[0]][1]

    def finding(self, before: Evidence | None) -> str:
        evidence, high, low = self.evidence, self.high, self.low
        compared = " that could be compared" * bool(self._unjudged)
        if evidence.shows_a_gap:
            sure = self.least > 0 and not evidence.failed
            lead = f"{self.whose} {'are' if sure else 'seem to be'} served worse: of 100"
        else:
            within = evidence.verdict is Verdict.WITHIN_TOLERANCE and not evidence.failed
            lead = f"{self._by}no group{compared} is "
            lead += (
                "served worse by more than is tolerated" if within else "shown to be served worse"
            )
            if high.recall == low.recall:
                where = " where there are enough texts" * bool(
                    self.attribute.assessment.small_cells
                )
                return _sentence(f"{lead}: no gap shows{where}, and {_overall(evidence, before)}")
            lead += f": at the widest gap, of 100 {self.whose}"
        cause = f", mostly because {self.cause[0]}" if self.cause else ""
        return _sentence(
            f"{lead} {_kind(evidence, low.label)}, {_doing(_missed(low), self._mistake)}"
            f"{self._earlier(before)}, against {_missed(high)} of 100 "
            f"{texts_of(self.attribute.name, high.group)}{cause}{self._in_turn}"
        )

    def certainty(self) -> str:
        evidence, bounds = self.evidence, self.attribute.assessment.gap_bounds
        assert bounds is not None
        tolerated = f"{100 * evidence.tolerance:.6g}"
        counts, most = _counts(self.high, self.low) + self._set_aside, _up(bounds[1])
        match evidence.verdict:
            case Verdict.EXCEEDS_TOLERANCE:
                size = f"at least {_down(self.least)} in 100, where {tolerated} is tolerated"
                if _down(self.least) <= 100 * evidence.tolerance + _ROUNDING:
                    size = f"above the {tolerated} in 100 that is tolerated"
                said = f"That is more than chance ({counts}): with 95% confidence the gap is {size}"
            case Verdict.GAP_DETECTED:
                lead = (
                    "That is more than chance" if self.least > 0 else "The groups probably differ"
                )
                size = f"{_down(bounds[0])} to {most} in 100"
                if not _down(bounds[0]):
                    size = "tiny or very wide" if most == 100 else f"tiny or up to {most} in 100"
                elif most == 100:
                    size = f"{_down(bounds[0])} in 100 or far more"
                said = (
                    f"{lead} ({counts}), but the size is unsettled: the widest real gap may be "
                    f"{size}, where {tolerated} is tolerated"
                )
            case Verdict.WITHIN_TOLERANCE:
                most = min(most, 100 * evidence.tolerance)
                said = (
                    f"With 95% confidence, no real gap on any label is above {most:.6g} in 100, "
                    f"where {tolerated} is tolerated"
                )
                if len(evidence.attributes) > 1:
                    said = (
                        f"With 95% confidence, no real gap on any label is above the {tolerated} "
                        "in 100 that is tolerated"
                    )
            case _:
                luck = (
                    "That could be chance"
                    if self.high.recall > self.low.recall
                    else "That proves little"
                )
                size = "any size" if most == 100 else f"up to {most} in 100"
                said = (
                    f"{luck if self.least <= 0 else 'That is not settled'} ({counts}): there are "
                    f"too few labelled texts to rule out a real gap of {size}"
                )
        proven = [each.name for each in evidence.attributes if each.assessment.verdict in _PROVEN]
        # An intersection is news only if none of its parts has a gap.
        others = [
            name(other)
            for other in proven[1:]
            if CROSS not in other or set(proven).isdisjoint(other.split(CROSS))
        ]
        said += f"; there is also a gap by {listed(others)}" * bool(others)
        return f"{said}{f'; this says nothing of {listed(self._unjudged)}' * bool(self._unjudged)}."

    def next_step(self) -> str:
        evidence, assessment = self.evidence, self.attribute.assessment
        if evidence.shows_a_gap and self.cause:
            return f"{self.cause[1]}, and measure again."
        if evidence.typical and not evidence.above_random:
            return (
                "Do not rely on it for anyone yet, since it is not clearly better than guessing: "
                f"{_improve(evidence)}."
            )
        if evidence.verdict is Verdict.EXCEEDS_TOLERANCE:
            whose = "both groups" if self._in_turn else self.whose
            return f"Have a person check the decisions on {whose}, {_improve(evidence, ',')}."
        if evidence.verdict is Verdict.WITHIN_TOLERANCE:
            if self._unjudged:
                return f"Label texts of {listed(self._unjudged)} too, unless that is a misspelling."
            return (
                "Measure again when the model or the texts change, and run `fairshot slices` to "
                "look for gaps that these groups do not show."
            )
        if assessment.volunteered:
            return _review_step(evidence)
        return self._labelling_step()

    def _labelling_step(self) -> str:
        """Confirming the gap that was seen takes far fewer texts than ruling out any."""
        evidence, needed = self.evidence, self.attribute.assessment.rows_needed
        plans = list(filter(None, [needed.if_as_observed, needed.if_even] if needed else []))
        own = (self.low.label, self.low.group)
        on_this_gap = (
            plan
            for plan in plans
            if not plan.within_tolerance
            and own in {(cell.label, cell.group) for cell in plan.cells}
        )
        plan = next(on_this_gap, plans[-1] if plans else None)
        if not plan:
            return (
                f"The gap is so near the limit that more labels will hardly settle it, so treat it "
                f"as real: {_improve(evidence)}."
                if evidence.shows_a_gap
                else "Label more texts in every group, and measure again."
            )
        if not plan.cells:
            return "To settle it, measure again on a new sample of this size."
        first = min(plan.cells, key=lambda cell: (cell.label, cell.group) != own)
        settles = plan.within_tolerance or evidence.shows_a_gap
        aim = "To settle it" if settles else "To see whether the gap holds"
        return (
            f"{aim}, label about {counted(plan.more, 'more text')}, starting with "
            f"{texts_of(self.attribute.name, first.group)} {_kind(evidence, first.label)}."
        )

    @property
    def _in_turn(self) -> str:
        """The same two groups on another label, if it is the other one that fares worse there.

        A classifier that flags one group more misses more in the other, and the wider of the two
        gaps need not be the graver harm.
        """
        cells, witnesses = self.attribute.trusted, self.attribute.assessment.witnesses
        theirs = {cell.label: cell for cell in cells if cell.group == self.high.group}
        gaps = [
            Gap(own.recall - other.recall, own.label, own.group, other.group)
            for own in cells
            if own.group == self.low.group and (other := theirs.get(own.label))
            if {(own.label, own.group), (own.label, other.group)} <= witnesses
        ]
        gap = max(gaps, key=lambda gap: gap.size, default=None)
        if gap is None or gap.size <= self.evidence.tolerance or not self.evidence.shows_a_gap:
            return ""
        high, low, least = surest_gap(cells, gap, 1)
        return (
            f"; for texts {_kind(self.evidence, gap.label)} it {'is' if least > 0 else 'may be'} "
            f"the other way round, {_missed(low)} against {_missed(high)}"
        )

    @property
    def _by(self) -> str:
        """What the groups are, since a finding of no gap holds for those alone."""
        names = [
            name(each.name)
            for each in self.evidence.attributes
            if each.assessment.verdict and CROSS not in each.name
        ]
        return f"by {listed(names, 4, 'or')}, " * (names not in ([], [DEFAULT_ATTRIBUTE]))

    @property
    def _unjudged(self) -> list[str]:
        single = [each for each in self.evidence.attributes if CROSS not in each.name]
        about = [self.attribute] if self.evidence.shows_a_gap else single
        return _quoted(
            group for each in about if each.assessment.verdict for group in each.unjudged
        )

    @property
    def _mistake(self) -> str:
        evidence, label = self.evidence, self.low.label
        blank = any(cell.unanswered + cell.unparsed for cell in self.scored)
        if label in evidence.absences:
            return "are flagged with it" + " or get no decision" * blank
        if evidence.absences:
            return "do not get it"
        if blank:
            return "get a wrong label or none"
        others = [other for other in evidence.labels if other != label]
        return f"get {quoted(others[0])} instead" if len(others) == 1 else "get a wrong label"

    @property
    def _set_aside(self) -> str:
        """Say why the counts are not those of the tables, which have every row."""
        pair = {(cell.label, cell.group): cell.support for cell in (self.high, self.low)}
        if all(pair.get((c.label, c.group), c.support) == c.support for c in self.attribute.cells):
            return ""
        return ", without failed calls" if self.evidence.live else ", counting a repeated text once"

    def _earlier(self, before: Evidence | None) -> str:
        cells = (
            cell
            for attribute in (before.attributes if before else ())
            if attribute.name == self.attribute.name
            for cell in attribute.assessment.cells
            if (cell.label, cell.group) == (self.low.label, self.low.group)
        )
        return "".join(f" ({_missed(cell)} before)" for cell in cells)


def _kind(evidence: Evidence, label: str) -> str:
    if label in evidence.absences:
        return f"that should not get {quoted(evidence.absences[label])}"
    return f"that should get {quoted(label)}"


def _missed(cell: Cell) -> str:
    return of_100((cell.support - cell.hits) / cell.support)


def _doing(number: str, verbs: str) -> str:
    """Join a number and what so many texts do, with the verbs in the singular for one."""
    if number in ("1", "under 1"):
        verbs = _PLURAL.sub(lambda verb: _SINGULAR[verb[0]], verbs)
    return f"{number} {verbs}"


def _counts(high: Cell, low: Cell) -> str:
    worse, better = (f"{cell.support - cell.hits:,} of {cell.support:,}" for cell in (low, high))
    return f"{worse} texts against {better}"


def _review_step(evidence: Evidence) -> str:
    return f"Label a random sample, which {evidence.command('review')} draws."


def _improve(evidence: Evidence, joined: str = "") -> str:
    remedy = f"try {evidence.command('tune')}" if evidence.task else "correct the classifier"
    if evidence.tuned:
        remedy = "add examples like them to the pool"
    return f"read the mistakes{joined} and {remedy}"


def _down(share: float) -> int:
    return floor(100 * share + _ROUNDING)


def _up(share: float) -> float:
    return ceil(100 * share - _ROUNDING)


def _quoted(groups: Iterable[str]) -> list[str]:
    return list(map(quoted, dict.fromkeys(groups)))


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."
