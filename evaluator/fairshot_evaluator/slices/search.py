"""Finding slices on one half of the rows, and confirming them on the other.

Thousands of candidates are screened on the finding half, and a few that do not overlap are chosen.
Only those are tested on the confirming half, with Holm's correction. So however the candidates were
made, the chance that any is confirmed by luck is at most 5%.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeAlias

import numpy as np

from fairshot_core.derived import DERIVABLE, derive
from fairshot_core.stats import Outcomes
from fairshot_core.stats.corrections import holm
from fairshot_evaluator.slices.columns import Attribute, extremes_of_length, is_named_as_outcome
from fairshot_evaluator.slices.evidence import (
    Evidence,
    Mask,
    Positions,
    Proposal,
    Question,
)
from fairshot_evaluator.slices.records import OUTCOME, Kind, OtherColumns, Slice, SliceSearch, Trait
from fairshot_evaluator.slices.texts import from_texts
from fairshot_evaluator.slices.words import Words
from fairshot_selectors.embedders import Vectors

Embed: TypeAlias = Callable[[Sequence[str]], Vectors | None]
"""Gives a vector for each text, or None if the embedder cannot be had."""

MOST_ROWS = 100_000

_MOST_COLUMNS = 50
_MOST_SLICES = 8
_KEPT_OF_A_PROPOSAL = 30
_SUGGESTIVE, _PROMISING, _CLEAR = 0.2, 0.05, 0.01
_FLUKES, _FLUKES_IN_A_LABEL = 0.5, 0.1
"""How many candidates of a kind may be chosen by luck, on average."""
_LEAST_GAP = 0.02
_MOST_SHARED, _MOST_SHARED_UNNAMED = 0.5, 0.2
"""A slice that goes only by its words has blurred edges, so less overlap makes it the same."""
# Of two candidates for the same rows, the one that is easier to name and act on wins, unless the
# other has far more evidence.
_PREFERENCE: Mapping[Kind, float] = {
    "column": 4,
    "derived": 4,
    "cluster": 1,
    "lookalike": 1,
    "word": 0.8,
    "pattern": 0.7,
}
_FOR_ONE_LABEL = 1.05
"""If one label has all the evidence, the slice is of that label."""


@dataclass(frozen=True, slots=True)
class _Candidate:
    """Some of a question's rows, with an estimate of -log(p) in the finding half."""

    kind: Kind
    trait: Trait | None
    question: Question
    members: Mask
    strength: float
    rivals: int = 1
    """How many like it were screened. The best of many looks good by luck."""

    @property
    def beyond_luck(self) -> float:
        return self.strength - math.log(self.rivals)

    @property
    def merit(self) -> tuple[bool, float]:
        """A sort key. With clear evidence, the user's own columns come before all else."""
        # A length is easy to name, but seldom the cause.
        is_length = self.kind == "derived" and self.trait and self.trait.attribute == "length"
        weight = 1 if is_length else _PREFERENCE[self.kind]
        weight *= 1 if self.question.label is None else _FOR_ONE_LABEL
        is_clear = self.kind == "column" and self.beyond_luck > -math.log(_CLEAR)
        return is_clear, weight * self.beyond_luck


def find_slices(
    outcomes: Outcomes,
    others: OtherColumns | None = None,
    *,
    embed: Embed | None = None,
    seed: int = 0,
    most_rows: int = MOST_ROWS,
) -> SliceSearch:
    """Search the texts, their groups and the other columns for rows that are served worse.

    A failed call says nothing of the classifier, so its row is left out. An answer that names no
    label is an error. Of more than `most_rows` rows, a random sample is searched.
    """
    chance = np.random.default_rng(seed)
    answered = np.flatnonzero(np.logical_not(outcomes.failed or [False] * len(outcomes.gold)))
    rows = np.sort(chance.permutation(answered)[:most_rows])
    texts = [outcomes.texts[row] if outcomes.texts else "" for row in rows]
    gold, said = [outcomes.gold[row] for row in rows], [outcomes.predicted[row] for row in rows]
    failed, unsampled = len(outcomes.gold) - len(answered), len(answered) - len(rows)
    if not len(rows):
        return SliceSearch(rows=0, texts=0, errors=0, failed=failed, unsampled=0)
    evidence = Evidence(texts, gold, said, multi_label=outcomes.multi_label, chance=chance)
    search = SliceSearch(
        rows=len(rows),
        texts=int(evidence.distinct.sum()),
        errors=int(evidence.questions[0].wrong.sum()),
        failed=failed,
        unsampled=unsampled,
        templated=evidence.templated,
    )
    if search.too_small or not search.errors:
        return search

    columns = [
        Attribute(name, [cells[row] for row in rows])
        for name, cells in outcomes.groups.items()
        if name not in outcomes.derived
    ]
    usable, set_aside = _sort_out(others, rows, lambda own: own.objection(gold, said, evidence))
    columns += usable
    words, embedded = Words(texts, evidence.distinct), embed(texts) if embed else None
    proposals = chain(
        *(attribute.proposals() for attribute in [*columns, *_derived(texts)]),
        [extremes_of_length(texts)],
        from_texts(evidence, words, embedded, chance),
    )
    chosen = _choose(_screen(proposals, evidence), evidence)
    slices = list(_confirm(chosen, evidence, words, rows, said))
    slices.sort(key=lambda own: (not own.confirmed, own.accuracy, -own.rest_accuracy, own.p_value))
    return replace(
        search,
        slices=slices,
        embedded=embedded is not None,
        columns=[attribute.name for attribute in columns],
        set_aside=set_aside,
    )


def _sort_out(
    others: OtherColumns | None, rows: Positions, objection: Callable[[Attribute], str | None]
) -> tuple[list[Attribute], dict[str, list[str]]]:
    """Return the columns that may be searched, and the others' names by the reason against it."""
    if others is None:
        return [], {}
    lines = [others.table.rows[others.rows[row]] for row in rows]
    usable = [
        Attribute(others.table.columns[at], [line[at] for line in lines]) for at in others.trusted
    ]
    set_aside = defaultdict(list)
    for number, at in enumerate(at for at in others.positions if at not in others.trusted):
        name = others.table.columns[at]
        if number >= _MOST_COLUMNS:
            set_aside[f"past the first {_MOST_COLUMNS} columns"].append(name)
        elif len(set(cells := [line[at] for line in lines])) == 1:
            continue
        elif is_named_as_outcome(name):
            set_aside[OUTCOME].append(name)
        elif reason := objection(attribute := Attribute(name, cells)):
            set_aside[reason].append(name)
        else:
            usable.append(attribute)
    return usable, dict(set_aside)


def _derived(texts: Sequence[str]) -> list[Attribute]:
    groups = {text: derive(text, DERIVABLE) for text in set(texts)}
    return [
        Attribute(name, [groups[text].get(name) for text in texts], "derived") for name in DERIVABLE
    ]


def _screen(proposals: Iterable[Proposal], evidence: Evidence) -> list[_Candidate]:
    """Return each proposal's strongest candidates."""
    candidates, screened = [], Counter[tuple[Kind, bool]]()
    for proposal in proposals:
        strengths = evidence.screen(proposal)
        asked = [evidence.questions[proposal.question or at] for at in range(strengths.shape[1])]
        for question, count in zip(asked, (~np.isnan(strengths)).sum(axis=0), strict=True):
            screened[proposal.kind, question.label is None] += int(count)
        strong = np.argwhere(strengths > 1)
        best = np.argsort(-strengths[*strong.T], kind="stable")[:_KEPT_OF_A_PROPOSAL]
        for at, which in strong[best].tolist():
            question, strength = asked[which], float(strengths[at, which])
            members = (proposal.members[:, [at]].toarray().ravel() > 0) & question.scope
            trait = proposal.trait(at)
            candidates.append(_Candidate(proposal.kind, trait, question, members, strength))
    return [
        replace(own, rivals=screened[own.kind, own.question.label is None]) for own in candidates
    ]


def _choose(candidates: Sequence[_Candidate], evidence: Evidence) -> list[_Candidate]:
    """Take the best, and then each that is served worse even without those before it."""
    chosen: list[_Candidate] = []
    unexplained = evidence.finding
    # The exact test is slower, and these alone have a fair chance to pass it.
    hopeful = [candidate for candidate in candidates if candidate.beyond_luck > -2]
    of_all_labels = {own.trait: own for own in candidates if own.trait and not own.question.label}
    for candidate in sorted(hopeful, key=lambda own: own.merit, reverse=True):
        # A language that fares worst on one label mostly fares worse on the others too.
        if candidate.trait and (wider := of_all_labels.get(candidate.trait)):
            elsewhere = unexplained & ~candidate.question.scope
            if evidence.test(wider.question, wider.members, elsewhere).p_value <= _SUGGESTIVE:
                candidate = wider
        if any(_overlap(candidate, earlier) for earlier in chosen):
            continue
        tested = evidence.test(candidate.question, candidate.members, unexplained)
        # Each that is chosen takes a part of the others' chance to be confirmed.
        flukes = _FLUKES if candidate.question.label is None else _FLUKES_IN_A_LABEL
        bar = _CLEAR if candidate.trait and candidate.trait.is_range else _PROMISING
        promising = tested.p_value <= min(bar, flukes / candidate.rivals)
        if promising and tested.errors - tested.expected >= _LEAST_GAP * tested.rows:
            chosen.append(candidate)
            unexplained = unexplained & ~candidate.members
        if len(chosen) == _MOST_SLICES:
            break
    return chosen


def _overlap(first: _Candidate, second: _Candidate) -> bool:
    """Tell whether the larger holds too many of those rows of the smaller that chance would not."""
    smaller, larger = sorted((first, second), key=lambda own: int(own.members.sum()))
    by_chance = min(larger.members.mean(), 0.9)
    shared = (larger.members[smaller.members].mean() - by_chance) / (1 - by_chance)
    return bool(shared > (_MOST_SHARED if first.trait and second.trait else _MOST_SHARED_UNNAMED))


def _confirm(
    chosen: Sequence[_Candidate],
    evidence: Evidence,
    words: Words,
    rows: Positions,
    said: Sequence[str | None],
) -> Iterator[Slice]:
    tests = [evidence.test(own.question, own.members, ~evidence.finding) for own in chosen]
    p_values = holm([tested.p_value for tested in tests])
    for candidate, tested, corrected in zip(chosen, tests, p_values, strict=True):
        question, members = candidate.question, candidate.members
        size, wrong = int(members.sum()), members & question.wrong
        expected = evidence.expected_errors(question, members)
        if wrong.sum() <= expected:
            continue
        by_wording = candidate.kind not in ("column", "derived")
        typical = words.typical(members, question.scope & ~members, by_wording=by_wording)
        mistakes = words.most_typical_first(np.flatnonzero(wrong), typical)
        firsts = np.unique(evidence.families[mistakes], return_index=True)[1]
        given = {said[row] for row in np.flatnonzero(question.wrong).tolist()}
        yield Slice(
            kind=candidate.kind,
            trait=candidate.trait,
            words=typical,
            label=question.label,
            absent=question.absent,
            taken_for=given.pop() if len(given) == 1 else None,
            rows=rows[members].tolist(),
            mistakes=rows[mistakes[np.sort(firsts)]].tolist(),
            accuracy=1 - int(wrong.sum()) / size,
            rest_accuracy=1 - expected / size,
            confirming=tested,
            p_value=corrected,
        )
