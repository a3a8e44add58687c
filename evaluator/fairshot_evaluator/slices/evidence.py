"""The two halves of the rows, and the evidence that some rows have more than their share of errors.

Rows are compared only with rows that have the same gold labels, so a hard label is no finding.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array
from scipy.special import gammaln, rel_entr

from fairshot_core.duplicates import duplicate_families
from fairshot_core.label_sets import split_set
from fairshot_core.stats.counts import Column
from fairshot_evaluator.slices.records import Kind, Tested, Trait

Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Positions: TypeAlias = NDArray[np.intp]

LEAST_ROWS = 10
"""A slice needs so many rows in the half that finds it, and so many beside it."""

_LEAST_ERRORS = 4
_MOST_QUESTIONS = 100
_CHARACTERS_AT_EACH_END = 500
_NEGLIGIBLE, _LEAST_P = 1e-40, 1e-30


@dataclass(frozen=True, slots=True, eq=False)
class Question:
    """Some rows, and which of them got a wrong answer: all rows, or those of one label."""

    scope: Mask
    wrong: Mask
    """False outside the `scope`."""
    label: str | None = None
    absent: bool = False
    """On a multi-label task, whether these are the rows without the label."""


@dataclass(frozen=True, slots=True)
class Proposal:
    """Candidates of one kind, which were made without a look at the confirming half's errors."""

    kind: Kind
    members: csc_array
    """A row for each row, and a column of ones and zeros for each candidate."""
    trait: Callable[[int], Trait | None] = lambda candidate: None
    question: int | None = None
    """The one question that they were made for, if they do not suit all."""


class Evidence:
    """The rows in two halves, one to find slices and one to confirm them.

    A family of copies and near copies lies in one half, and counts as one row. Neither the halves
    nor the row that speaks for a family depend on the predictions.
    """

    def __init__(
        self,
        texts: Sequence[str],
        gold: Sequence[str],
        predicted: Sequence[str | None],
        *,
        multi_label: bool,
        chance: np.random.Generator,
    ) -> None:
        self.strata = Column.of(gold).codes
        self.families, self.templated = _families(texts)
        self._order = chance.permutation(len(gold))
        firsts = self._order[np.sort(np.unique(self.families[self._order], return_index=True)[1])]
        self.distinct = np.isin(np.arange(len(gold)), firsts)
        """One row of each family."""
        # Dealt like cards, label by label, so that both halves have the same mix of labels.
        turns = np.empty(len(firsts), dtype=np.intp)
        dealt = firsts[np.argsort(self.strata[firsts], kind="stable")]
        turns[self.families[dealt]] = np.arange(len(firsts))
        self.finding: Mask = turns[self.families] % 2 == 0
        self.turns: Positions = turns[self.families] // 2
        """Each family's number within its half, by which that can be cut into folds."""

        wrong = np.array([own != said for own, said in zip(gold, predicted, strict=True)])
        each = _each_answer(gold, predicted) if multi_label else _each_label(gold, wrong)
        asked = [(int((q.wrong & self.finding & self.distinct).sum()), q) for q in each]
        asked.sort(key=lambda pair: -pair[0])
        self.questions = [
            Question(np.ones(len(gold), dtype=bool), wrong),
            *(question for errors, question in asked if errors >= _LEAST_ERRORS),
        ]
        """That of all rows, and then the labels', from most errors in the finding half down."""

    def surprises(self, question: Question) -> Floats:
        """Return each finding row's error minus its labels' rate of errors, and 0 for the rest."""
        rows = question.scope & self.finding
        rates = self._rates(question, rows * self._weights)
        surprises: Floats = np.where(rows, question.wrong - rates, 0)
        return surprises

    def screen(self, proposal: Proposal) -> Floats:
        """Estimate -log(p) in the finding half, for each candidate and each question.

        It is NaN for a candidate that has too few rows, or too few beside it.
        """
        asked = slice(None) if proposal.question is None else [proposal.question]
        parts = [part[:, asked] for part in self._by_question]
        rows, errors, expected = (proposal.members.T @ part for part in parts)
        all_rows, all_errors = parts[0].sum(axis=0), parts[1].sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            rights, expected_rights = (rows - errors).clip(0), (rows - expected).clip(1e-6)
            deviance = rel_entr(errors, expected.clip(1e-6)) + rel_entr(rights, expected_rights)
            # A large slice pulls the expected rate towards its own, which understates the gap.
            beside = (1 - expected / all_errors).clip(0.05)
            strength = np.where(errors > expected, deviance / beside, 0)
        large_enough = np.minimum(rows, all_rows - rows) >= LEAST_ROWS - 1e-3
        return np.where(large_enough, strength, np.nan)

    def test(self, question: Question, members: Mask, among: Mask) -> Tested:
        """Test whether `members` have more errors than the other rows `among` these.

        This is Fisher's exact test, summed over the labels. A family with rows on both sides counts
        once on each, which can only hide a difference.
        """
        rows = self._order[(question.scope & among)[self._order]]
        rows = rows[np.unique(2 * self.families[rows] + members[rows], return_index=True)[1]]
        inside, wrong, strata = members[rows], question.wrong[rows], self.strata[rows]
        totals, sizes, errors = (
            np.bincount(strata[part], minlength=self.strata.max() + 1)
            for part in (slice(None), inside, wrong)
        )
        seen = int((inside & wrong).sum())
        expected = _errors_at_others_rates(strata, wrong, inside)
        return Tested(int(inside.sum()), seen, expected, _tail(totals, sizes, errors, seen))

    def expected_errors(self, question: Question, members: Mask) -> float:
        """Return the errors that all of a slice's rows would have at the other rows' rates."""
        scope = question.scope
        return _errors_at_others_rates(self.strata[scope], question.wrong[scope], members[scope])

    @cached_property
    def _weights(self) -> Floats:
        weights: Floats = 1 / np.bincount(self.families)[self.families]
        return weights

    @cached_property
    def _by_question(self) -> NDArray[np.float32]:
        """Each finding row's weight, error and expected error, with a column for each question."""
        parts = np.zeros((3, len(self.strata), len(self.questions)), dtype=np.float32)
        for at, question in enumerate(self.questions):
            weights = self._weights * (question.scope & self.finding)
            rates = self._rates(question, weights)
            parts[:, :, at] = weights, weights * question.wrong, weights * rates
        return parts

    def _rates(self, question: Question, weights: Floats) -> Floats:
        errors = np.bincount(self.strata, weights * question.wrong)
        rates: Floats = (errors / np.bincount(self.strata, weights).clip(1e-9))[self.strata]
        return rates


def one_hot(codes: NDArray[np.integer], count: int) -> csc_array:
    """Make a candidate of the rows with each code. A row whose code is negative is in none."""
    rows = np.flatnonzero(codes >= 0)
    ones = np.ones(len(rows), dtype=np.float32)
    return csc_array((ones, (rows, codes[rows])), shape=(len(codes), count))


def from_masks(masks: Sequence[Mask]) -> csc_array:
    """Make a candidate of each mask."""
    return csc_array(np.column_stack(masks), dtype=np.float32)


def _families(texts: Sequence[str]) -> tuple[Positions, int]:
    """Number the families from 0, and count the templated texts. An empty text copies none."""
    end = _CHARACTERS_AT_EACH_END
    ends = [text if len(text) <= 2 * end else text[:end] + text[-end:] for text in texts]
    found = duplicate_families(ends)
    numbers = np.where(list(map(bool, texts)), found.numbers, -1 - np.arange(len(texts)))
    return np.unique(numbers, return_inverse=True)[1], found.templated


def _each_label(gold: Sequence[str], wrong: Mask) -> Iterator[Question]:
    labels = Column.of(gold)
    if len(labels.values) > 1:
        for code in np.argsort(-np.bincount(labels.codes), kind="stable")[:_MOST_QUESTIONS]:
            scope = labels.codes == code
            yield Question(scope, wrong & scope, labels.values[code])


def _each_answer(gold: Sequence[str], predicted: Sequence[str | None]) -> Iterator[Question]:
    """Ask of each label who is missed, and who is flagged falsely. No decision is both."""
    own, said = Column.of(gold), Column.of(predicted)
    undecided = np.array([cell is None for cell in said.values])[said.codes]
    own_sets, said_sets = ([split_set(cell or "") for cell in c.values] for c in (own, said))
    counts = Counter(label for cell in gold for label in split_set(cell))
    counts.update({label: 0 for labels in said_sets for label in labels})
    for label, _ in counts.most_common(_MOST_QUESTIONS // 2):
        has = np.array([label in labels for labels in own_sets])[own.codes]
        flagged = np.array([label in labels for labels in said_sets])[said.codes]
        yield Question(has, has & ~flagged, label)
        yield Question(~has, ~has & (flagged | undecided), label, absent=True)


def _errors_at_others_rates(strata: NDArray[np.integer], wrong: Mask, inside: Mask) -> float:
    """Where only the slice has some labels, its own rate stands in, so that they make no gap."""
    sizes, own, others, their_errors = (
        np.bincount(strata, part) for part in (inside, inside & wrong, ~inside, ~inside & wrong)
    )
    return float(np.where(others > 0, sizes * their_errors / others.clip(1), own).sum())


def _tail(totals: Positions, sizes: Positions, errors: Positions, seen: int) -> float:
    """Return the chance of `seen` errors or more, if each label's fell on its rows at random."""
    fewest = (sizes + errors - totals).clip(0)
    most = np.minimum(sizes, errors)
    chances, start = np.ones(1), int(fewest.sum())
    for at in np.flatnonzero(most > fewest):
        inside = np.arange(fewest[at], most[at] + 1)
        outside = errors[at] - inside
        cells = np.array([inside, outside, sizes[at] - inside, totals[at] - sizes[at] - outside])
        logs = -gammaln(cells + 1).sum(axis=0)
        hypergeometric = np.exp(logs - logs.max())
        chances = np.convolve(chances, hypergeometric / hypergeometric.sum())
        first, last = np.flatnonzero(chances > _NEGLIGIBLE)[[0, -1]]
        chances, start = chances[first : last + 1], start + first
    return float(np.clip(chances[max(seen - start, 0) :].sum(), _LEAST_P, 1))
