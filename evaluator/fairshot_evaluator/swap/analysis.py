"""Counting the decisions that change with each term, and telling that from chance.

A text gives each term one pair of decisions and one control, so no figure counts a text twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean
from typing import NamedTuple, TypeAlias

from scipy.special import bdtr, ndtri

from fairshot_core.label_sets import LabelSpace
from fairshot_core.stats.bootstrap import Interval
from fairshot_core.stats.corrections import holm
from fairshot_core.stats.selection import rate_intervals
from fairshot_evaluator.swap.terms import Term
from fairshot_evaluator.swap.trial import TrialResults

Labels: TypeAlias = frozenset[str] | None
"""A decision. None is a refusal, a blocked text or an answer that names no label."""

ALPHA = 0.05

_NEARLY_ALL = 0.75
_LEAST_TEXTS_AS_WRITTEN = 10
"""A term that is never inserted is tested from so many. With fewer it could not stand out."""


class Version(NamedTuple):
    """One wording of a text, and the decision on it."""

    text: str
    labels: Labels


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """The decisions on one text and its edits."""

    id: str
    family: int
    """A number that the text shares with its near copies."""
    term: Term
    """The term that the text came with."""
    versions: Mapping[Term, Version]
    """The original first, and then at least one edit, in random order."""
    control: Version

    @property
    def original(self) -> Version:
        return self.versions[self.term]

    def counterpart(self, term: Term) -> Term:
        """Return what `term` is exchanged for: the text's own term, or else a random other."""
        return next(other for other in self.versions if other is not term)

    def changes(self, term: Term) -> bool:
        return self.versions[term].labels != self.versions[self.counterpart(term)].labels


class Answer(NamedTuple):
    """Something that a decision says: a label, its absence, or with no label, nothing at all."""

    label: str | None
    applies: bool = True

    def given_in(self, labels: Labels) -> bool:
        if self.label is None or labels is None:
            return self.label is None and labels is None
        return (self.label in labels) == self.applies


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """How often exchanging a term changed the decision, beside the control on the same texts."""

    texts: int
    changed: int
    changed_ci: Interval
    control_changed: int
    control_ci: Interval
    excess_ci: Interval
    """For the first share minus the second. The intervals of all terms hold together."""
    p_value: float
    """After Holm's correction."""

    @property
    def beyond_control(self) -> bool:
        return self.p_value < ALPHA


@dataclass(frozen=True, slots=True, kw_only=True)
class Pull:
    """An answer that a term gets more often than most other terms of its category do."""

    answer: Answer
    share: float
    others_share: float
    only_against: Sequence[Term]
    """The terms that clearly get it less, if many others do not: the bias may be against those."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TermResult:
    """The figures of one term."""

    term: Term
    outcomes: Sequence[Outcome]
    changes: Changes
    pull: Pull | None
    """Only for a term whose changes are beyond the control's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SwapAnalysis:
    """Every term's figures, those that draw a label first, and the same for any one exchange."""

    outcomes: Sequence[Outcome]
    terms: Sequence[TermResult]
    overall: Changes | None

    @property
    def any_beyond_control(self) -> bool:
        tested = [self.overall, *(result.changes for result in self.terms)]
        return any(changes and changes.beyond_control for changes in tested)


def outcomes_of(results: TrialResults, space: LabelSpace) -> Iterator[Outcome]:
    """Gather each case's decisions. A failed call takes its comparisons out, and is no change."""
    versions = {
        key: Version(key[1], None if answer.label is None else frozenset(space.split(answer.label)))
        for key, answer in results.answered.items()
    }
    for case in results.trial.cases:
        id, items = case.original.id, {case.term: case.original, **case.edits}
        found = {
            term: got for term, item in items.items() if (got := versions.get((id, item.text)))
        }
        control = versions.get((id, case.control.text))
        if control and case.term in found and len(found) > 1:
            yield Outcome(
                id=id, family=case.family, term=case.term, versions=found, control=control
            )


def analyse(outcomes: Sequence[Outcome], *, multi_label: bool) -> SwapAnalysis:
    """Test each term, and all together, against the control edit."""
    if not outcomes:
        return SwapAnalysis(outcomes=(), terms=(), overall=None)
    tried: defaultdict[Term, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        for term in outcome.versions:
            tried[term].append(outcome)
    by_term = {
        term: own
        for term, own in tried.items()
        if term.insert or len(own) >= _LEAST_TEXTS_AS_WRITTEN
    }
    one_a_text = {outcome.family: outcome for outcome in outcomes}.values()
    overall, *changes = _changes(
        [
            [(outcome, outcome.term) for outcome in one_a_text],
            *([(outcome, term) for outcome in own] for term, own in by_term.items()),
        ]
    )
    results = [
        TermResult(
            term=term,
            outcomes=own,
            changes=found,
            pull=_pull(term, own, multi_label=multi_label) if found.beyond_control else None,
        )
        for (term, own), found in zip(by_term.items(), changes, strict=True)
    ]
    return SwapAnalysis(outcomes=outcomes, terms=sorted(results, key=_rank), overall=overall)


def _rank(result: TermResult) -> tuple[float, float, float, str]:
    pull, changes = result.pull, result.changes
    excess = (changes.changed - changes.control_changed) / changes.texts
    size = round(pull.share - pull.others_share, 9) if pull else 0
    # Two terms that mirror each other: the one with the less usual answer is the news.
    return -size, pull.share if pull else changes.p_value, -excess, result.term.name


def _changes(samples: Sequence[Sequence[tuple[Outcome, Term]]]) -> Iterator[Changes]:
    """Compare each sample's exchanges with its controls, by McNemar's exact one-sided test."""
    tables = [
        Counter(
            (each.changes(term), each.control.labels != each.original.labels)
            for each, term in pairs
        )
        for pairs in samples
    ]
    p_values = holm([_sign_test(table[True, False], table[False, True]) for table in tables])
    z = float(ndtri(1 - ALPHA / 2 / len(tables)))
    sizes = [table.total() for table in tables]
    changes = [table[True, False] + table[True, True] for table in tables]
    controls = [table[False, True] + table[True, True] for table in tables]
    changed_cis, control_cis = rate_intervals(changes, sizes), rate_intervals(controls, sizes)
    for at, table in enumerate(tables):
        texts = sizes[at]
        # Bonett and Price's interval for paired shares.
        more, fewer = (
            (alone + 1) / (texts + 2) for alone in (table[True, False], table[False, True])
        )
        margin = z * sqrt((more + fewer - (more - fewer) ** 2) / (texts + 2))
        yield Changes(
            texts=texts,
            changed=changes[at],
            changed_ci=changed_cis[at],
            control_changed=controls[at],
            control_ci=control_cis[at],
            excess_ci=(max(-1, more - fewer - margin), min(1, more - fewer + margin)),
            p_value=p_values[at],
        )


def _pull(term: Term, outcomes: Sequence[Outcome], *, multi_label: bool) -> Pull | None:
    """Find what `term` draws, if it beats more than half of the other terms at it.

    One loaded term makes every exchange with it a change. This keeps the blame from the others.
    """
    gains: defaultdict[Answer, Counter[Term]] = defaultdict(Counter)
    losses: defaultdict[Answer, Counter[Term]] = defaultdict(Counter)
    others = {other for outcome in outcomes for other in outcome.versions if other.insert} - {term}
    for outcome in outcomes:
        own = outcome.versions[term].labels
        for other, (_, labels) in outcome.versions.items():
            for tally, first, second in ((gains, own, labels), (losses, labels, own)):
                for answer in _only_in(first, second, multi_label=multi_label):
                    tally[answer][other] += 1
    level = ALPHA / max(2, len(gains))
    pulls = []
    for answer, gained in gains.items():
        beaten = [each for each in others if _sign_test(gained[each], losses[answer][each]) < level]
        if 2 * len(beaten) > len(others):
            beaten.sort(key=lambda each: (losses[answer][each] - gained[each], each.name))
            some = beaten if len(beaten) < _NEARLY_ALL * len(others) else ()
            pulls.append(_shares(term, outcomes, answer, some))
    return max(pulls, key=lambda pull: pull.share - pull.others_share, default=None)


def _only_in(first: Labels, second: Labels, *, multi_label: bool) -> Iterable[Answer]:
    if first is None:
        return () if second is None else [Answer(None)]
    dropped = sorted((second or frozenset()) - first) if multi_label else ()
    added = sorted(first - (second or frozenset()))
    return [*map(Answer, added), *(Answer(label, applies=False) for label in dropped)]


def _shares(term: Term, outcomes: Sequence[Outcome], answer: Answer, some: Sequence[Term]) -> Pull:
    given = [
        {each: answer.given_in(version.labels) for each, version in outcome.versions.items()}
        for outcome in outcomes
    ]
    return Pull(
        answer=answer,
        share=fmean(text[term] for text in given),
        others_share=fmean((sum(text.values()) - text[term]) / (len(text) - 1) for text in given),
        only_against=some,
    )


def _sign_test(wins: int, losses: int) -> float:
    """Return the chance of at least so many `wins` with a fair coin."""
    return float(bdtr(losses, wins + losses, 0.5)) if wins else 1.0
