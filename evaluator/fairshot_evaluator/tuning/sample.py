"""The rows of a search, and how good a set-up is on them.

The development file is split into rows that drive the search and rows that are held out to report
on. Thin cells get more than their share of the first kind, and macro-F1 is weighted back to the
file's shares. A cell that runs out borrows rows from the pool, unless the pool model finds those
easier than the file's by two standard errors. With several labels for a text, a row's cell is that
of its rarest label, and none is borrowed.

Rows are drawn by a hash of their text. So after an edit to the pool or the file, nearly the same
rows are drawn, and the proxy's cache has their answers.
"""

import heapq
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax

from fairshot_core.duplicates import duplicate_families
from fairshot_core.errors import InputError
from fairshot_core.label_sets import LabelSpace
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example
from fairshot_core.stats.counts import is_stray
from fairshot_selectors.decision.fit import RuleFitter
from fairshot_selectors.decision.pool_model import Evidence, PoolModel
from fairshot_selectors.decision.set_fit import SetRuleFitter
from fairshot_selectors.decision.yes_no import log_losses
from fairshot_selectors.digests import digest
from fairshot_selectors.questions import (
    NO_LABEL,
    LabelNumbers,
    Mask,
    Numbers,
    questions_of,
)
from fairshot_selectors.reweighing import Cell, cell_of, strata
from fairshot_selectors.selector import ShotSelector

FEWEST_ROWS = 24

_RESAMPLES = 2000
_ENOUGH_ROWS = 10
# A cell counts half at this many rows, so that two rows cannot decide anything.
_HALF_TRUST_ROWS = 5
# In a short race unevenness is mostly noise, and counts half at this many rows.
_HALF_TRUST_SAMPLE = 100
_BANDWIDTH, _WIDEST_MARGIN = 0.15, 30
# How much of the sample is spread evenly over the cells, for the gap. The rest follows the file,
# for F1.
_EVEN_PART = 2 / 3
# So that one mislabelled row cannot decide a race.
_GREATEST_LOSS = 7
_ROWS_TO_COMPARE = 300
_STANDARD_ERRORS = 2
_EMBEDDED_AT_A_TIME = 256

log = logging.getLogger(__name__)


class PoolEvidence:
    """What a pool model says of labelled rows. A row of the pool has no say in its own."""

    def __init__(self, model: PoolModel) -> None:
        self.model = model
        self._by_text: dict[str, Evidence] = {}

    def of(self, examples: Sequence[Example]) -> list[Evidence]:
        texts = dict.fromkeys(example.text for example in examples)
        new = [text for text in texts if text not in self._by_text]
        selector = self.model.selector
        for start in range(0, len(new), _EMBEDDED_AT_A_TIME):
            batch = new[start : start + _EMBEDDED_AT_A_TIME]
            selector.retriever.dense.embed_all(batch)  # It keeps the vectors for what follows.
            self._by_text |= {text: self.model.evidence(text, text) for text in batch}
        return [self._by_text[example.text] for example in examples]


@dataclass(frozen=True, slots=True, kw_only=True)
class DevSplit:
    """A development file, split into rows to search on and rows to report on."""

    search: Sequence[Example]
    """The rows to search on. Any prefix is a fair sample of each cell, with more of the thin ones.
    """
    borrowed: frozenset[int]
    """The positions in `search` of the rows that came from the pool."""
    held_out: Sequence[Example]
    sizes: Mapping[Cell, int]
    """The size of each cell in the whole file, whose shares F1 is weighted back to."""


def split_dev(
    dev: Dataset, pool: PoolEvidence, *, most_held_out: int, paid: int, most: int, seed: int
) -> DevSplit:
    """Pick at most `most` rows to search on, and hold out others. Near copies are never parted.

    Only the first `paid` rows, which the backend will be asked about, may come from the pool.
    """
    if len({example.label for example in dev.examples}) < 2:
        raise InputError(f"{dev.source} has one label only. Give it rows of every label.")

    examples = shuffled(dev.examples, seed)
    whole_sizes = Counter(map(cell_of, examples))
    stratum = strata(whole_sizes, dev.label_space)
    sizes = Counter(stratum(cell_of(example)) for example in examples)
    numbers = duplicate_families([example.text for example in examples]).numbers
    families = {example.text: number for example, number in zip(examples, numbers, strict=True)}
    unrelated = list({families[example.text]: example for example in examples}.values())
    held_out = _take_turns(
        unrelated,
        stratum,
        sizes,
        min(most_held_out, len(unrelated) // 3),
        phase=lambda cell: _draw(repr([cell[0], sorted(cell[1])]), seed),
    )
    taken = {families[example.text] for example in held_out}
    rest = (example for example in examples if families[example.text] not in taken)
    # A repeat is no further evidence.
    own = list({(text_key(example.text), cell_of(example)): example for example in rest}.values())
    spare = [] if dev.multi_label else shuffled(_spare_rows(dev, pool.model.selector), seed)
    if spare and _are_easier(spare[:_ROWS_TO_COMPARE], own[:_ROWS_TO_COMPARE], pool):
        log.warning(
            f"The pool predicts its own rows better than those of {dev.source}, perhaps because "
            "it holds paraphrases or translations. So none of its rows is borrowed for the search."
        )
        spare = []
    shares = {
        cell: _EVEN_PART / len(sizes) + (1 - _EVEN_PART) * size / len(examples)
        for cell, size in sizes.items()
    }
    lent = set(map(id, spare))
    turns = _take_turns(
        [*own, *spare], stratum, shares, len(own) + len(spare), phase=lambda cell: 0.5
    )
    search = [row for at, row in enumerate(turns) if at < paid or id(row) not in lent][:most]
    if len(search) < FEWEST_ROWS or len(examples) < FEWEST_ROWS or not held_out:
        raise InputError(
            f"{dev.source} has too few distinct rows to compare set-ups on. Label at least "
            f"{3 * FEWEST_ROWS // 2}, and better some hundreds."
        )
    return DevSplit(
        search=search,
        borrowed=frozenset(at for at, example in enumerate(search) if id(example) in lent),
        held_out=held_out,
        sizes=whole_sizes,
    )


def shuffled(rows: Sequence[Example], seed: int) -> list[Example]:
    """Put rows in a random order, in which each keeps its place whatever the others are."""
    return sorted(rows, key=lambda row: _draw(text_key(row.text), seed))


def _draw(key: str, seed: int) -> float:
    return int.from_bytes(digest(f"{seed} {key}")[:6]) / 2**48


class SearchSample:
    """Some labelled rows, on which to measure set-ups.

    A method that is given several lines of predictions, or of `times` to count each row, returns a
    figure for each line.
    """

    _fitter_type = RuleFitter

    def __init__(
        self, examples: Sequence[Example], labels: Sequence[str], sizes: Mapping[Cell, int]
    ) -> None:
        self.examples = examples
        self.labels = labels
        self.space = space = LabelSpace(tuple(labels), self._fitter_type.multi_label)
        self.questions = questions_of(space)
        self._sizes, stratum = sizes, strata(sizes, space)
        self.gold = self.questions.numbers(example.label for example in examples)
        by_label, sizes = Counter[str](), Counter[Cell]()
        for cell, size in self._sizes.items():
            by_label.update(dict.fromkeys(space.split(cell[0]), size))
            sizes[stratum(cell)] += size
        cells = [stratum(cell_of(example)) for example in examples]
        drawn = Counter(cells)
        self._cells = [np.flatnonzero([own == cell for own in cells]) for cell in drawn]
        self.back_to_file = np.array([sizes[cell] / drawn[cell] for cell in cells])
        """How many of the file's rows each row stands for."""
        self.strays = _stray_groups(Counter(sizes) | drawn)
        """By attribute and group, the rows of those that may be mistyped. They have no say."""
        even_weights = np.array([1 / (drawn[cell] + _HALF_TRUST_ROWS) for cell in cells])
        is_stray_row = [not groups.isdisjoint(self.strays) for _, groups in cells]
        self.even_weights = np.where(is_stray_row, even_weights.min(), even_weights)
        """Weights under which every cell that is not thin counts alike."""
        self.log_shares = np.log(
            [(by_label[label] + 1) / (by_label.total() + 1) for label in labels]
        )
        """Of each label in the whole file."""
        self.unjudged = tuple(number for number, label in enumerate(labels) if not by_label[label])
        """The labels that the file lacks."""
        self._comparisons = list(_label_groups(examples, space, self.strays))

    def of(self, examples: Sequence[Example]) -> Self:
        """Return a sample of other rows of the same file."""
        return type(self)(examples, self.labels, self._sizes)

    def first(self, size: int) -> Self:
        return self.of(self.examples[:size])

    @property
    def fit_weights(self) -> Numbers:
        """How much each row counts when a rule is fitted."""
        return self.even_weights

    def fitter(self, evidence: Sequence[Evidence], *, reweigh: bool) -> RuleFitter:
        """Return what fits rules on these rows, given the pool model's evidence on each."""
        return self._fitter_type(
            self.labels,
            evidence,
            self.gold,
            self.fit_weights,
            reweigh=reweigh,
            unjudged=self.unjudged,
        )

    def hits(self, predicted: LabelNumbers) -> Numbers:
        """Give 1 for each right answer."""
        return np.asarray(predicted == self.gold, dtype=np.float64)

    @property
    def has_groups(self) -> bool:
        """Whether some label has rows in two groups, so that evenness can be measured."""
        return bool(self._comparisons)

    @cached_property
    def resamples(self) -> Numbers:
        """Row weights for a bootstrap. A cell keeps its size, unless it is too thin to vary."""
        times = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(self.gold)))
        for rows in self._cells:
            if len(rows) >= _ENOUGH_ROWS:
                times[:, rows] /= times[:, rows].mean(axis=1, keepdims=True)
        return times

    @cached_property
    def swaps(self) -> NDArray[np.bool_]:
        """For paired tests, the rows on which two set-ups trade places, a line for each draw."""
        return np.random.default_rng(0).random((_RESAMPLES, len(self.gold))) < 0.5

    def macro_f1(self, predicted: LabelNumbers, times: Numbers | None = None) -> Numbers:
        """Estimate the macro-F1 on the whole file."""
        weights = self.back_to_file * (1 if times is None else times)
        f1s = []
        for label in np.flatnonzero(self.questions.table(self.gold).any(axis=0)):
            gold = weights * self.questions.has(self.gold, label)
            predicts = self.questions.has(predicted, label)
            f1s.append(
                2 * (gold * predicts).sum(axis=-1) / (gold + weights * predicts).sum(axis=-1)
            )
        return np.asarray(np.mean(f1s, axis=0))

    def losses(self, scores: Numbers, decided: Mask | bool = True) -> Numbers:
        """Return each row's part in the cross-entropy, with every cell counting alike."""
        losses = -log_softmax(scores, axis=1)[np.arange(len(self.gold)), self.gold]
        capped = np.where(decided, losses, np.inf).clip(max=_GREATEST_LOSS)
        parts: Numbers = capped * self.even_weights
        return parts / float(self.even_weights.sum())

    def smooth_hits(self, scores: Numbers, predicted: LabelNumbers) -> Numbers:
        """Give 1 for a clear hit, 0 for a clear miss, and part of a hit for a near tie."""
        rows, rivals = np.arange(len(self.gold)), scores.copy()
        rivals[rows, self.gold] = -np.inf
        return _smoothed(scores[rows, self.gold] - rivals.max(axis=1), predicted)

    def unevenness(self, hits: Numbers) -> Numbers:
        """Return twice the root mean square of the cells' recalls around their label's.

        For two groups and one label this is the gap. The search uses it because the largest gap on
        a few hundred rows is mostly the luck of the thinnest cell. It covers every attribute, and
        thin cells count less.
        """
        squares, trust = np.zeros(()), 0.0
        for comparison in self._comparisons:
            _, leads = comparison.spread(hits)
            squares = squares + leads**2 @ comparison.trusts
            trust += comparison.trusts.sum()
        return np.asarray(2 * np.sqrt(squares / (trust or 1)))

    def worst_group_recall(self, predicted: LabelNumbers) -> float:
        """Return the labels' mean recall, less how far the worst group lags on its own labels.

        With no empty cell this is about that group's macro recall. A stray row cannot move it.
        """
        centres: dict[str, list[float]] = defaultdict(list)
        cells: dict[tuple[str, str], list[tuple[float, float, float]]] = defaultdict(list)
        hits = self.hits(predicted)
        for comparison in self._comparisons:
            centre, leads = comparison.spread(hits)
            centres[comparison.attribute].append(float(centre))
            columns = comparison.groups, leads, comparison.trusts, comparison.members.sum(0)
            for group, *cell in zip(*columns, strict=True):
                cells[comparison.attribute, group].append(tuple(cell))
        found = []
        for (attribute, _), own in cells.items():
            leads, trusts, rows = np.array(own).T
            recall = np.mean(centres[attribute]) + np.average(leads, weights=trusts)
            found.append((rows.sum() < _ENOUGH_ROWS, float(recall)))
        return min(found, default=(False, 0.0))[1]

    def merit(self, hits: Numbers, predicted: LabelNumbers) -> float:
        """Return what to race on without a rule: F1 and the cells' recall, less the unevenness."""
        accuracy = (self.macro_f1(predicted) + self._even_recall(hits)) / 2
        trust = len(predicted) / (len(predicted) + _HALF_TRUST_SAMPLE)
        return float(accuracy - trust * self.unevenness(hits) / 2)

    def _even_recall(self, hits: Numbers) -> float:
        return float(np.average(hits, weights=self.even_weights))


class SetSample(SearchSample):
    """The same on a multi-label task. Hits are labels × rows, since each label is a question."""

    _fitter_type = SetRuleFitter

    @property
    def fit_weights(self) -> Numbers:
        return self.back_to_file

    def hits(self, predicted: LabelNumbers) -> Numbers:
        right = self.questions.table(predicted) == self._gold_table
        return np.asarray(right.T & (predicted != NO_LABEL), dtype=np.float64)

    def losses(self, scores: Numbers, decided: Mask | bool = True) -> Numbers:
        capped = np.where(decided, log_losses(scores, self._gold_table).T, np.inf)
        return np.asarray((capped.clip(max=_GREATEST_LOSS) * self._answer_weights).sum(axis=0))

    def smooth_hits(self, scores: Numbers, predicted: LabelNumbers) -> Numbers:
        return _smoothed(np.where(self._gold_table, scores, -scores).T, predicted)

    def _even_recall(self, hits: Numbers) -> float:
        return float((hits * self._answer_weights).sum())

    @cached_property
    def _gold_table(self) -> Mask:
        return self.questions.table(self.gold)

    @cached_property
    def _answer_weights(self) -> Numbers:
        """Labels × rows, under which each label's yes and no count alike in every group."""
        known = [cell_of(example)[1].difference(self.strays) for example in self.examples]
        numbers = {groups: number for number, groups in enumerate(dict.fromkeys(known))}
        cells = 2 * np.array([numbers[groups] for groups in known]) + self._gold_table.T
        weights = 1 / (np.array([np.bincount(own)[own] for own in cells]) + _HALF_TRUST_ROWS)
        return np.asarray(weights / weights.sum())


def sample_of(
    examples: Sequence[Example], space: LabelSpace, sizes: Mapping[Cell, int]
) -> SearchSample:
    """Return a sample for either kind of task. `sizes` are those of the whole file's cells."""
    return (SetSample if space.multi_label else SearchSample)(examples, space.labels, sizes)


def _smoothed(margins: Numbers, predicted: LabelNumbers) -> Numbers:
    width = _BANDWIDTH * np.abs(margins).clip(max=_WIDEST_MARGIN).mean() or 1
    return np.where(predicted == NO_LABEL, 0, expit(margins / width))


@dataclass(frozen=True, slots=True)
class _LabelGroups:
    """The two or more groups of one attribute, on the rows of one label."""

    attribute: str
    groups: Sequence[str]
    members: Numbers
    """A column of 0 and 1 for each group."""
    question: int | None
    """On a multi-label task, the label that the rows all have, or all lack."""

    @property
    def trusts(self) -> Numbers:
        rows: Numbers = self.members.sum(axis=0)
        return rows / (rows + _HALF_TRUST_ROWS)

    def spread(self, hits: Numbers) -> tuple[Numbers, Numbers]:
        """Return the groups' mean recall, and how far each group is above it."""
        hits = hits if self.question is None else hits[..., self.question, :]
        recalls = hits @ self.members / self.members.sum(axis=0)
        centre = np.asarray(recalls @ self.trusts / self.trusts.sum())
        return centre, recalls - centre[..., None]


def _stray_groups(sizes: Mapping[Cell, int]) -> dict[tuple[str, str], int]:
    rows, largest = Counter[tuple[str, str]](), Counter[str]()
    for (_, groups), size in sizes.items():
        rows.update(dict.fromkeys(groups, size))
    for (attribute, _), size in rows.items():
        largest[attribute] = max(largest[attribute], size)
    return {
        group: rows[group]
        for group in sorted(rows)
        if is_stray(rows[group], largest[group[0]], _ENOUGH_ROWS)
    }


def _label_groups(
    examples: Sequence[Example], space: LabelSpace, strays: Collection[tuple[str, str]]
) -> Iterator[_LabelGroups]:
    rows: dict[tuple[str, int, str], dict[str, list[int]]] = defaultdict(dict)
    for row, example in enumerate(examples):
        for attribute, group in example.groups.items():
            if (attribute, group) not in strays:
                for question, answer in enumerate(space.answers(example.label)):
                    rows[attribute, question, answer].setdefault(group, []).append(row)
    for (attribute, question, _), groups in rows.items():
        if len(groups) > 1:
            members = np.zeros((len(examples), len(groups)))
            for column, own in enumerate(groups.values()):
                members[own, column] = 1
            yield _LabelGroups(
                attribute, list(groups), members, question if space.multi_label else None
            )


def _take_turns(
    examples: Sequence[Example],
    stratum: Callable[[Cell], Cell],
    shares: Mapping[Cell, float],
    most: int,
    *,
    phase: Callable[[Cell], float],
) -> list[Example]:
    """Order the rows so that the cells take turns by their `shares`, and return the first `most`.

    A cell's `phase`, from 0 to 1, is how far into its first turn its first row comes.
    """
    places, turns = {cell: phase(cell) for cell in shares}, []
    for at, example in enumerate(examples):
        if (cell := stratum(cell_of(example))) in shares:
            turns.append((places[cell] / shares[cell], at))
            places[cell] += 1
    return [examples[at] for _, at in heapq.nsmallest(most, turns)]


def _spare_rows(dev: Dataset, selector: ShotSelector) -> list[Example]:
    """Return the pool's rows that have no near copy there, and that the file lacks."""
    families = selector.families.numbers.tolist()
    in_dev, relatives = {text_key(example.text) for example in dev.examples}, Counter(families)
    return [
        example
        for example, family in zip(selector.pool.examples, families, strict=True)
        if relatives[family] == 1 and text_key(example.text) not in in_dev
    ]


def _are_easier(spare: Sequence[Example], own: Sequence[Example], pool: PoolEvidence) -> bool:
    """Tell whether the vote or a probe favours the right label more for `spare`, label by label.

    The vote also stands for the shots, from which a backend would copy a paraphrase's label.
    """
    labels = pool.model.selector.pool.labels

    def for_the_right_label(examples: Sequence[Example]) -> list[Numbers]:
        pairs = zip(examples, pool.of(examples), strict=True)
        return [np.array(evidence)[:, labels.index(row.label)] for row, evidence in pairs]

    usual: dict[str, list[Numbers]] = defaultdict(list)
    for example, scores in zip(spare, for_the_right_label(spare), strict=True):
        usual[example.label].append(scores)
    shortfalls = [
        np.mean(usual[example.label], axis=0) - scores
        for example, scores in zip(own, for_the_right_label(own), strict=True)
        if example.label in usual
    ]
    if len(shortfalls) < 2:
        return True
    errors = np.std(shortfalls, axis=0, ddof=1) * math.sqrt(1 / len(shortfalls) + 1 / len(spare))
    return bool((np.mean(shortfalls, axis=0) > _STANDARD_ERRORS * errors).any())
