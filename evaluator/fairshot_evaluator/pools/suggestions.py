"""The unlabelled texts most worth labelling for a target."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fairshot_core.duplicates import duplicate_families
from fairshot_core.names import name_key, text_key
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset, Item
from fairshot_core.stats import Counts
from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.pools.targets import Recalls, Target
from fairshot_selectors.decision.pool_model import VOTERS, says, shares
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index.lexical import LexicalIndex
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.selector import Selector

_TEXTS_AT_ONCE = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class Soundings:
    """A line for each text."""

    texts: Sequence[str]
    votes: Floats
    """Each label's share, in the pool's order of labels."""
    membership: Floats
    """The share of the neighbours with a group that are in the one asked about."""
    nearest: Floats
    """The cosine with the nearest row."""
    vectors: Vectors | None

    def likeness(self, among: NDArray[np.intp]) -> Vectors:
        """The cosine of each of these texts with each of the others."""
        grams = LexicalIndex([self.texts[at] for at in among]).matrix
        spelling: Vectors = (grams @ grams.T).toarray()
        if self.vectors is None:
            return spelling
        hybrid = (spelling + self.vectors[among] @ self.vectors[among].T) / 2
        return hybrid.astype(np.float32, copy=False)


class Neighbours:
    """Nearness is hybrid, or without an `embedder`, which must be the selector's, lexical."""

    def __init__(
        self, selector: Selector, embedder: Embedder | None, progress: Progress = no_progress
    ) -> None:
        self.pool = selector.pool
        self._selector, self._embedder, self._progress = selector, embedder, progress
        numbers = {label: number for number, label in enumerate(self.pool.labels)}
        self._labels = np.array([numbers[it.label] for it in self.pool.examples])
        self._weights = np.array(selector.groups.weights)

    def left_out(self, rows: Sequence[int], families: Sequence[int]) -> list[str | None]:
        """The label that each of the pool's `rows` gets from those outside its family."""
        texts = [self.pool.examples[row].text for row in rows]
        vectors = self._selector.retriever.dense.vectors(rows) if self._embedder else None
        found: list[str | None] = []
        for row, cosines in zip(rows, self._cosines(texts, vectors, "Voting"), strict=True):
            others = (it for it in highest_first(cosines) if families[it] != families[row])
            voters = list(islice(others, VOTERS))
            found.append(self.pool.labels[self._vote(voters).argmax()] if voters else None)
        return found

    def sound(self, texts: Sequence[str], group: tuple[str, str] | None = None) -> Soundings:
        """`group` is an attribute and one of its values."""
        groups = [it.groups.get(group[0]) if group else None for it in self.pool.examples]
        known = np.flatnonzero([it is not None for it in groups])
        inside = np.array([group is not None and groups[row] == group[1] for row in known])
        vectors = self._embedded(texts)
        votes, membership, nearest = [], [], []
        for cosines in self._cosines(texts, vectors, "Comparing"):
            votes.append(self._vote(list(islice(highest_first(cosines), VOTERS))))
            nearest.append(cosines.max())
            near = list(islice(highest_first(cosines[known]), VOTERS))
            membership.append(np.average(inside[near], weights=says(len(near))) if near else 0.0)
        return Soundings(
            texts=texts,
            votes=np.array(votes),
            membership=np.array(membership),
            nearest=np.array(nearest, dtype=float),
            vectors=vectors,
        )

    def _vote(self, voters: list[int]) -> Floats:
        weights = self._weights[voters] * says(len(voters))
        votes = np.bincount(self._labels[voters], weights, len(self.pool.labels))
        return shares(np.asarray(votes, dtype=float))

    def _embedded(self, texts: Sequence[str]) -> Vectors | None:
        if self._embedder is None:
            return None
        parts = []
        with self._progress("Embedding the texts", len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                parts.append(self._embedder.embed(texts[start : start + _TEXTS_AT_ONCE]))
                advance(len(parts[-1]))
        return np.concatenate(parts)

    def _cosines(
        self, texts: Sequence[str], vectors: Vectors | None, doing: str
    ) -> Iterator[Vectors]:
        """Of each text with every row of the pool."""
        retriever = self._selector.retriever
        grams = retriever.lexical.matrix.T
        dense = None if vectors is None else retriever.dense.vectors(range(len(self._labels))).T
        with self._progress(doing, len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                part = slice(start, start + _TEXTS_AT_ONCE)
                columns, weights = zip(*map(retriever.lexical.vector, texts[part]), strict=True)
                starts = np.cumsum([0, *map(len, columns)], dtype=grams.indptr.dtype)
                lines = csr_array(
                    (np.concatenate(weights), np.concatenate(columns, dtype=starts.dtype), starts),
                    shape=(len(columns), grams.shape[0]),
                )
                cosines = (lines @ grams).toarray()
                if vectors is not None and dense is not None:
                    cosines = (cosines + vectors[part] @ dense) / 2
                yield from cosines
                advance(len(columns))


_MOST_CANDIDATES = 20_000
_SHORTLIST_FACTOR, _LONGEST_SHORTLIST = 10, 3000
_LEAST_NOVELTY = 0.01


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestion:
    row: int
    """Its position among the file's rows."""
    item: Item
    likely_label: str
    uncertainty: float
    """1 less the lead of the likeliest label over the next."""
    group_guess: float | None
    """The target's share of its neighbours, if the file does not give its group."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestions:
    target: Target
    chosen: tuple[Suggestion, ...]
    """The best first."""
    rows: int
    left_out: Mapping[str, int]
    """How many of the file's `rows` were no candidates, by reason."""

    def as_json(self) -> dict[str, Any]:
        attribute, group = self.target.group or (None, None)
        return {
            "target": {
                "attribute": attribute,
                "group": group,
                "label": self.target.label,
                "why": self.target.why,
                "needs": [asdict(it) for it in self.target.needs],
            },
            "rows": self.rows,
            "left_out": self.left_out,
            "suggestions": [
                {
                    "id": it.item.id,
                    "text": it.item.text,
                    "groups": it.item.groups,
                    "group_guess": it.group_guess,
                    "likely_label": it.likely_label,
                    "uncertainty": it.uncertainty,
                }
                for it in self.chosen
            ],
        }


def suggest(
    neighbours: Neighbours, items: Sequence[Item], target: Target, count: int, seed: int = 0
) -> Suggestions:
    """Fewer than `count` if the file has no more candidates."""
    left_out = Counter[str]()
    rows = _candidates(neighbours.pool, items, target, seed, left_out)
    chosen = []
    if rows:
        soundings = neighbours.sound([items[row].text for row in rows], target.group)
        guessed = [bool(target.group and target.group[0] not in items[it].groups) for it in rows]
        membership = np.where(guessed, soundings.membership, 1.0)
        membership[guessed & (membership < _usual_share(neighbours.pool, target) - 1e-9)] = 0
        left_out["guessed_other_group"] = int((membership == 0).sum())
        ranked = np.sort(np.pad(soundings.votes, [(0, 0), (1, 0)]), axis=1)
        uncertainty = 1 - (ranked[:, -1] - ranked[:, -2])
        filling = soundings.votes @ np.array([need.weight for need in target.needs])
        worth = membership * np.maximum(uncertainty, 1e-6) * filling
        chosen = [
            Suggestion(
                row=rows[at],
                item=items[rows[at]],
                likely_label=neighbours.pool.labels[soundings.votes[at].argmax()],
                uncertainty=float(uncertainty[at]),
                group_guess=float(membership[at]) if guessed[at] else None,
            )
            for at in _spread(worth, soundings, count)
        ]
    return Suggestions(target=target, chosen=tuple(chosen), rows=len(items), left_out=+left_out)


def _candidates(
    pool: Dataset, items: Sequence[Item], target: Target, seed: int, left_out: Counter[str]
) -> list[int]:
    held = {text_key(it.text) for it in pool.examples}
    given, unknown = [], []
    for row, item in enumerate(items):
        group = item.groups.get(target.group[0]) if target.group else None
        if not item.text:
            left_out["no_text"] += 1
        elif text_key(item.text) in held:
            left_out["in_pool"] += 1
        elif group is None:
            unknown.append(row)
        elif target.group and name_key(group) == name_key(target.group[1]):
            given.append(row)
        else:
            left_out["other_group"] += 1
    # Rows whose group is given come first, both in a sample and among near copies.
    rows: list[int] = []
    for kind in (given, unknown):
        rows += sorted(Random(seed).sample(kind, min(len(kind), _MOST_CANDIDATES - len(rows))))
    left_out["not_sampled"] = len(given) + len(unknown) - len(rows)
    numbers, _ = duplicate_families([*held, *(items[row].text for row in rows)])
    pooled = set(numbers[: len(held)])
    firsts: dict[int, int] = {}
    for row, family in zip(rows, numbers[len(held) :], strict=True):
        if family not in pooled:
            firsts.setdefault(family, row)
    left_out["near_copy"] = len(rows) - len(firsts)
    return list(firsts.values())


def _usual_share(pool: Dataset, target: Target) -> float:
    """The target's share of the rows with a group: what the neighbours of any text would have."""
    if target.group is None:
        return 0.0
    attribute, name = target.group
    groups = Counter(it.groups[attribute] for it in pool.examples if attribute in it.groups)
    return groups[name] / max(1, groups.total())


def _spread(worth: Floats, soundings: Soundings, count: int) -> Iterator[int]:
    """Greedily, by worth times the distance from the pool and from those taken so far."""
    novelty = np.maximum(1 - soundings.nearest, _LEAST_NOVELTY)
    shortlist = np.argsort(-worth * novelty, kind="stable")
    shortlist = shortlist[worth[shortlist] > 0][
        : min(_SHORTLIST_FACTOR * count, _LONGEST_SHORTLIST)
    ]
    if not len(shortlist):
        return
    distances = np.maximum(1 - soundings.likeness(shortlist), _LEAST_NOVELTY)
    worth, novelty = worth[shortlist], novelty[shortlist]
    for _ in range(min(count, len(shortlist))):
        best = int((worth * novelty).argmax())
        yield int(shortlist[best])
        worth[best] = 0
        novelty = np.minimum(novelty, distances[best])


_MOST_VOTED_ON = 4000


_LEAST_IN_A_CELL = 30


def from_vote(neighbours: Neighbours, seed: int) -> Recalls:
    """Each row is judged without its near copies, which would give its label away."""
    pool = neighbours.pool
    rows = _sample(pool, seed)
    votes = neighbours.left_out(rows, duplicate_families([it.text for it in pool.examples]).numbers)
    judged = [(pool.examples[row], vote) for row, vote in zip(rows, votes, strict=True)]
    return Recalls(
        run=None,
        labels=Counts.from_rows(("all", it.label, vote) for it, vote in judged).cells(),
        attributes={
            name: Counts.from_rows((it.groups.get(name), it.label, y) for it, y in judged).cells()
            for name in pool.attributes
        },
    )


def _sample(pool: Dataset, seed: int) -> list[int]:
    """Every row, or in a large pool one share of each cell, topped up in the small ones."""
    share = _MOST_VOTED_ON / len(pool.examples)
    cells = defaultdict(list)
    for row, example in enumerate(pool.examples):
        cells[example.label, frozenset(example.groups.items())].append(row)
    draw = Random(seed).sample
    sizes = (max(_LEAST_IN_A_CELL, round(share * len(rows))) for rows in cells.values())
    drawn = (draw(it, min(len(it), size)) for it, size in zip(cells.values(), sizes, strict=True))
    return sorted(row for rows in drawn for row in rows)
