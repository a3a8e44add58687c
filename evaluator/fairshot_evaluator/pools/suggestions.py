"""Choosing the unlabelled texts that are most worth labelling for a target.

A text's worth is the product of three numbers:

- Membership is 1 if the file gives the target's group, and otherwise the group's share of the
  text's neighbours in the pool.
- Uncertainty is 1 less the lead of the likeliest label in the neighbours' vote.
- Need is that vote, weighted by how low each label's recall is in the group.

A label also teaches about the texts that are like its own. So each pick is the text that covers the
most worth which neither the pool nor an earlier pick covers. That prefers a text that is typical of
many doubtful ones to an odd one (Bae and others, "Uncertainty herding", 2025).

A guessed group is never written out: it says how a text reads, not who wrote it.
"""

import heapq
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
from fairshot_evaluator.pools.targets import LabellingTarget, Recalls
from fairshot_selectors.decision.vote import VOTERS, rank_weights, vote_shares
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index.lexical import LexicalIndex
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.selector import ShotSelector

_BATCH_TEXTS = 64

_MAX_CANDIDATES = 20_000
_SHORTLIST, _MAX_SHORTLIST = 2000, 3000

_MAX_VOTED_ON = 4000

_MIN_ROWS_PER_CELL = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestion:
    """One text to label."""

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
    """The texts chosen for a target, and what became of the file's other rows."""

    target: LabellingTarget
    chosen: tuple[Suggestion, ...]
    """The best first."""
    rows: int
    left_out: Mapping[str, int]
    """How many of the file's `rows` were no candidates, by reason."""

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        attribute, group = self.target.group or (None, None)
        return {
            "target": {
                "attribute": attribute,
                "group": group,
                "label": self.target.label,
                "why": self.target.why,
                "needs": [asdict(need) for need in self.target.needs],
            },
            "rows": self.rows,
            "left_out": self.left_out,
            "suggestions": [
                {
                    "id": suggestion.item.id,
                    "text": suggestion.item.text,
                    "groups": suggestion.item.groups,
                    "group_guess": suggestion.group_guess,
                    "likely_label": suggestion.likely_label,
                    "uncertainty": suggestion.uncertainty,
                }
                for suggestion in self.chosen
            ],
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class NeighbourStats:
    """What the pool's nearest rows say of some texts. Each array has a row for each text."""

    texts: Sequence[str]
    votes: Floats
    """Each label's share, in the pool's order of labels."""
    membership: Floats
    """The share of the neighbours with a group that are in the one asked about."""
    nearest: Floats
    """The cosine with the nearest row."""
    vectors: Vectors | None

    def similarities(self, among: NDArray[np.intp]) -> Vectors:
        """Return the cosine of each of these texts with each of the others."""
        ngrams = LexicalIndex([self.texts[at] for at in among]).matrix
        lexical: Vectors = (ngrams @ ngrams.T).toarray()
        if self.vectors is None:
            return lexical
        hybrid = (lexical + self.vectors[among] @ self.vectors[among].T) / 2
        return hybrid.astype(np.float32, copy=False)


class NeighbourVoter:
    """Lets a pool's nearest rows vote on many texts at once.

    Nearness is hybrid with an `embedder`, which must be the selector's, and otherwise lexical.
    """

    def __init__(
        self, selector: ShotSelector, embedder: Embedder | None, progress: Progress = no_progress
    ) -> None:
        self.pool = selector.pool
        self._selector, self._embedder, self._progress = selector, embedder, progress
        numbers = {label: number for number, label in enumerate(self.pool.labels)}
        self._labels = np.array([numbers[example.label] for example in self.pool.examples])
        self._weights = np.array(selector.groups.weights)

    def leave_one_out(self, rows: Sequence[int], families: Sequence[int]) -> list[str | None]:
        """Return the label that each of `rows` gets from those outside its family."""
        texts = [self.pool.examples[row].text for row in rows]
        vectors = self._selector.retriever.dense.vectors(rows) if self._embedder else None
        found: list[str | None] = []
        for row, cosines in zip(rows, self._cosines(texts, vectors, "Voting"), strict=True):
            others = (other for other in highest_first(cosines) if families[other] != families[row])
            voters = list(islice(others, VOTERS))
            found.append(self.pool.labels[self._vote(voters).argmax()] if voters else None)
        return found

    def neighbour_stats(
        self, texts: Sequence[str], group: tuple[str, str] | None = None
    ) -> NeighbourStats:
        """Measure each text's neighbours. `group` is an attribute and a value."""
        groups = [example.groups.get(group[0]) if group else None for example in self.pool.examples]
        known = np.flatnonzero([name is not None for name in groups])
        inside = np.array([group is not None and groups[row] == group[1] for row in known])
        vectors = self._embed(texts)
        votes, membership, nearest = [], [], []
        for cosines in self._cosines(texts, vectors, "Comparing"):
            votes.append(self._vote(list(islice(highest_first(cosines), VOTERS))))
            nearest.append(cosines.max())
            near = list(islice(highest_first(cosines[known]), VOTERS))
            membership.append(
                np.average(inside[near], weights=rank_weights(len(near))) if near else 0.0
            )
        return NeighbourStats(
            texts=texts,
            votes=np.array(votes),
            membership=np.array(membership),
            nearest=np.array(nearest, dtype=float),
            vectors=vectors,
        )

    def _vote(self, voters: list[int]) -> Floats:
        weights = self._weights[voters] * rank_weights(len(voters))
        votes = np.bincount(self._labels[voters], weights, len(self.pool.labels))
        return vote_shares(np.asarray(votes, dtype=float))

    def _embed(self, texts: Sequence[str]) -> Vectors | None:
        if self._embedder is None:
            return None
        parts = []
        with self._progress("Embedding the texts", len(texts)) as advance:
            for start in range(0, len(texts), _BATCH_TEXTS):
                parts.append(self._embedder.embed(texts[start : start + _BATCH_TEXTS]))
                advance(len(parts[-1]))
        return np.concatenate(parts)

    def _cosines(
        self, texts: Sequence[str], vectors: Vectors | None, description: str
    ) -> Iterator[Vectors]:
        """Yield each text's cosines with every row of the pool."""
        retriever = self._selector.retriever
        ngrams = retriever.lexical.matrix.T
        dense = None if vectors is None else retriever.dense.vectors(range(len(self._labels))).T
        with self._progress(description, len(texts)) as advance:
            for start in range(0, len(texts), _BATCH_TEXTS):
                part = slice(start, start + _BATCH_TEXTS)
                columns, weights = zip(*map(retriever.lexical.vector, texts[part]), strict=True)
                starts = np.cumsum([0, *map(len, columns)], dtype=ngrams.indptr.dtype)
                queries = csr_array(
                    (np.concatenate(weights), np.concatenate(columns, dtype=starts.dtype), starts),
                    shape=(len(columns), ngrams.shape[0]),
                )
                cosines = (queries @ ngrams).toarray()
                if vectors is not None and dense is not None:
                    cosines = (cosines + vectors[part] @ dense) / 2
                yield from cosines
                advance(len(columns))


def suggest(
    voter: NeighbourVoter,
    items: Sequence[Item],
    target: LabellingTarget,
    count: int,
    seed: int = 0,
) -> Suggestions:
    """Choose `count` of the items, or fewer if there are no more candidates."""
    left_out = Counter[str]()
    rows = _find_candidates(voter.pool, items, target, seed, left_out)
    chosen = []
    if rows:
        stats = voter.neighbour_stats([items[row].text for row in rows], target.group)
        guessed = [bool(target.group and target.group[0] not in items[row].groups) for row in rows]
        membership = np.where(guessed, stats.membership, 1.0)
        membership[guessed & (membership < _base_rate(voter.pool, target) - 1e-9)] = 0
        left_out["guessed_other_group"] = int((membership == 0).sum())
        ranked = np.sort(np.pad(stats.votes, [(0, 0), (1, 0)]), axis=1)
        uncertainty = 1 - (ranked[:, -1] - ranked[:, -2])
        need = stats.votes @ np.array([each.weight for each in target.needs])
        worth = membership * np.maximum(uncertainty, 1e-6) * need
        chosen = [
            Suggestion(
                row=rows[at],
                item=items[rows[at]],
                likely_label=voter.pool.labels[stats.votes[at].argmax()],
                uncertainty=float(uncertainty[at]),
                group_guess=float(membership[at]) if guessed[at] else None,
            )
            for at in _pick_covering(worth, stats, count)
        ]
    return Suggestions(target=target, chosen=tuple(chosen), rows=len(items), left_out=+left_out)


def recalls_from_vote(voter: NeighbourVoter, seed: int) -> Recalls:
    """Estimate recalls by a leave-one-out vote, with no backend.

    Each row is judged without its near copies, which would give its label away.
    """
    pool = voter.pool
    rows = _sample_rows(pool, seed)
    votes = voter.leave_one_out(
        rows, duplicate_families([example.text for example in pool.examples]).numbers
    )
    voted = [(pool.examples[row], vote) for row, vote in zip(rows, votes, strict=True)]
    return Recalls(
        run=None,
        labels=Counts.from_rows(("all", example.label, vote) for example, vote in voted).cells(),
        attributes={
            name: Counts.from_rows(
                (example.groups.get(name), example.label, y) for example, y in voted
            ).cells()
            for name in pool.attributes
        },
    )


def _find_candidates(
    pool: Dataset, items: Sequence[Item], target: LabellingTarget, seed: int, left_out: Counter[str]
) -> list[int]:
    """List the rows that could be suggested, and count the others in `left_out`."""
    pool_texts = {text_key(example.text) for example in pool.examples}
    given, unknown = [], []
    for row, item in enumerate(items):
        group = item.groups.get(target.group[0]) if target.group else None
        if not item.text:
            left_out["no_text"] += 1
        elif text_key(item.text) in pool_texts:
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
        rows += sorted(Random(seed).sample(kind, min(len(kind), _MAX_CANDIDATES - len(rows))))
    left_out["not_sampled"] = len(given) + len(unknown) - len(rows)
    numbers, _ = duplicate_families([*pool_texts, *(items[row].text for row in rows)])
    pooled = set(numbers[: len(pool_texts)])
    firsts: dict[int, int] = {}
    for row, family in zip(rows, numbers[len(pool_texts) :], strict=True):
        if family not in pooled:
            firsts.setdefault(family, row)
    left_out["near_copy"] = len(rows) - len(firsts)
    return list(firsts.values())


def _base_rate(pool: Dataset, target: LabellingTarget) -> float:
    """Return the target's share of the rows with a group, as any text's neighbours would have."""
    if target.group is None:
        return 0.0
    attribute, name = target.group
    groups = Counter(
        example.groups[attribute] for example in pool.examples if attribute in example.groups
    )
    return groups[name] / max(1, groups.total())


def _pick_covering(worth: Floats, stats: NeighbourStats, count: int) -> Iterator[int]:
    """Pick greedily the text that brings the most worth nearer to a labelled row than it was."""
    shortlist = np.argsort(-worth, kind="stable")[: max(_SHORTLIST, min(count, _MAX_SHORTLIST))]
    shortlist = shortlist[worth[shortlist] > 0]
    if not len(shortlist):
        return
    # Squared, so that one close neighbour counts for more than many distant ones.
    closeness = np.square(stats.similarities(shortlist).clip(min=0))
    covered = np.square(stats.nearest[shortlist].clip(min=0)).astype(np.float32)
    weights = worth[shortlist].astype(np.float32)
    # A text's gain can only fall, so one that still leads when it is worked out again is the best.
    waiting = [(-np.inf, at) for at in range(len(shortlist))]
    for _ in range(min(count, len(shortlist))):
        while True:
            _, best = heapq.heappop(waiting)
            entry = -float((closeness[best] - covered).clip(min=0) @ weights), best
            if not waiting or entry <= waiting[0]:
                break
            heapq.heappush(waiting, entry)
        yield int(shortlist[best])
        covered = np.maximum(covered, closeness[best])


def _sample_rows(pool: Dataset, seed: int) -> list[int]:
    """Take every row, or in a large pool one share of each cell, topped up in small ones."""
    share = _MAX_VOTED_ON / len(pool.examples)
    cells = defaultdict(list)
    for row, example in enumerate(pool.examples):
        cells[example.label, frozenset(example.groups.items())].append(row)
    draw = Random(seed).sample
    sizes = (max(_MIN_ROWS_PER_CELL, round(share * len(rows))) for rows in cells.values())
    drawn = (
        draw(cell, min(len(cell), size)) for cell, size in zip(cells.values(), sizes, strict=True)
    )
    return sorted(row for rows in drawn for row in rows)
