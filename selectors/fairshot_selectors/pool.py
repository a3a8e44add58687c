"""The pool as strategies see it: its rows by group, and the search for those nearest to a text."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import islice
from math import ceil, sqrt
from pathlib import Path
from threading import Lock
from types import MappingProxyType
from typing import TypeVar
from unicodedata import east_asian_width

import numpy as np
from numpy.typing import NDArray

from fairshot_core.config import Retrieval
from fairshot_core.names import Names, name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset, Groups
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.index.lexical import MAX_ROWS_UNSAVED, LexicalIndex
from fairshot_selectors.index.search import (
    KnownScores,
    Positions,
    Scorer,
    approximate_ranking,
    highest_first,
)
from fairshot_selectors.questions import Mask, questions_of
from fairshot_selectors.reweighing import answer_weights, independence_weights
from fairshot_selectors.strategy import Group

Item = TypeVar("Item")

_CACHED_GROUPS = 1024

# The two differ, so that no text is searched for by meaning while the rows most like it come last.
_MAX_UNREAD_IN_QUERY = 1 / 3
_MAX_UNREAD_IN_ROW = 1 / 2
_ROWS_PROBED = 64
_MAX_FALLBACK_ROWS = 50_000
_SYMBOLS_COMPARED = 2000
_SHORTEST_LIST = 128


class PoolGroups:
    """Which rows of a pool are in which group, and which group a request means."""

    def __init__(self, pool: Dataset) -> None:
        self._attributes = {name_key(attribute): attribute for attribute in pool.attributes}
        self._values = {attribute: Names() for attribute in pool.attributes}
        # Arrays, since a list of Python's own integers takes five times the memory.
        intersections: dict[Group, array[int]] = defaultdict(partial(array, "q"))
        for row, example in enumerate(pool.examples):
            known = example.groups
            group = tuple(
                [
                    (attribute, known[attribute])
                    for attribute in pool.attributes
                    if attribute in known
                ]
            )
            intersections[group].append(row)
        self.intersections: Mapping[Group, Sequence[int]] = MappingProxyType(
            {group: memoryview(rows).toreadonly() for group, rows in intersections.items()}
        )
        self._members: dict[tuple[str, str], array[int]] = defaultdict(partial(array, "q"))
        for group, rows in intersections.items():
            for attribute, value in group:
                self._members[attribute, self._values[attribute].add(value)] += rows
        self._examples, self._space = pool.examples, pool.label_space
        self.rows = lru_cache(_CACHED_GROUPS)(self._find_rows)

    @cached_property
    def weights(self) -> Sequence[float]:
        """For each row, a weight under which every group has every label equally often."""
        if not self._space.multi_label:
            weights = independence_weights(self._examples, self.intersections)
            return np.array(weights).data.toreadonly()
        joint = answer_weights(self.answers, self.intersections).prod(axis=1)
        return np.asarray(joint / joint.mean()).data.toreadonly()

    @cached_property
    def answers(self) -> Mask:
        """Rows × labels: whether the row has the label."""
        questions = questions_of(self._space)
        return questions.table(questions.numbers(example.label for example in self._examples))

    def match(self, groups: Groups) -> Group:
        """Return a request's groups as the pool spells them, or `()` if no row has them all.

        An attribute that the pool lacks is ignored.
        """
        given = {name: value for name, value in groups.items() if value.strip()}
        found: dict[str, str] = {}
        for name, value in given.items():
            if attribute := self._attribute(name, alone=len(given) == 1):
                spelling = self._values[attribute].find(value)
                if spelling is None or found.setdefault(attribute, spelling) != spelling:
                    return ()
        group = tuple(
            (attribute, found[attribute]) for attribute in self._values if attribute in found
        )
        return group if len(self.rows(group)) else ()

    def _attribute(self, name: str, *, alone: bool) -> str | None:
        key = name_key(name)
        if key in self._attributes:
            return self._attributes[key]
        if key == DEFAULT_ATTRIBUTE or (alone and list(self._attributes) == [DEFAULT_ATTRIBUTE]):
            return next(iter(self._attributes.values()), None)
        return None

    def _find_rows(self, group: Group) -> NDArray[np.int64]:
        matches = np.zeros(len(self._examples), dtype=np.int32)
        for pair in group:
            matches[self._members.get(pair, [])] += 1
        rows = np.flatnonzero(matches == len(group)).astype(np.int64)
        rows.flags.writeable = False
        return rows


class Retriever:
    """Finds the rows nearest to a text in meaning, in spelling, or in both.

    An embedder gives all the texts that it has no tokens for much the same vector. So such a text
    is searched for by its characters, and such rows come last for any other text.

    It is thread-safe, and makes each index when that is first needed.
    """

    def __init__(self, pool: Dataset, groups: PoolGroups, dense: PoolIndex, folder: Path) -> None:
        self.dense = dense
        self._examples = pool.examples
        self._groups = groups
        self._saved_as = folder, pool.source
        self._lexical: LexicalIndex | None = None
        self._sample: tuple[Positions, LexicalIndex] | None = None
        self._lock = Lock()
        # Rows are judged as searches come across them, so that a large pool starts no slower.
        self._unreadable: list[bool | None] = [None] * len(pool.examples)

    @property
    def lexical(self) -> LexicalIndex:
        """The TF-IDF index of the pool's texts."""
        with self._lock:
            if self._lexical is None or self._lexical.is_stale:
                self._lexical = None  # Windows will not replace a file that is mapped.
                self._lexical = self._index_of(range(len(self._examples)))
            return self._lexical

    def prepare(self, retrieval: Retrieval) -> None:
        """Do all the slow work that the first search would, for a text in any script."""
        if self.embeds(retrieval):
            self.dense.prepare(for_texts=True)
            self.reads("")
        if retrieval == "dense" and self.embeds(retrieval):
            self._prepare_fallback()
        else:
            self.lexical.scorer("", self._groups.rows(()))

    def embeds(self, retrieval: Retrieval) -> bool:
        """Tell whether a search for a text needs its vector."""
        return retrieval != "lexical" and self.dense.has_embedder

    def reads(self, text: str) -> bool:
        """Tell whether the embedder has tokens for enough of a text to search by its vector."""
        return self.dense.unread_share(text) <= _MAX_UNREAD_IN_QUERY

    def nearest(self, target: str | Vectors, group: Group, retrieval: Retrieval) -> Iterator[int]:
        """Yield every row of `group`, nearest first. A vector is searched for by meaning."""
        rows = self._groups.rows(group)
        if not isinstance(target, str):
            return map(rows.item, self.dense.nearest(target, rows, group))
        if not (self.embeds(retrieval) and self.reads(target)):
            falls_back = retrieval == "dense" and self.embeds(retrieval)
            scorer = self._fallback_scorer if falls_back else self.lexical.scorer
            return map(rows.item, self._by_characters(target, rows, scorer(target, rows)))
        bonus = self.lexical.scorer(target, rows) if retrieval == "hybrid" else None
        positions = self.dense.nearest(target, rows, group, bonus=bonus)
        return self._readable_first(map(rows.item, positions))

    def _readable_first(self, rows: Iterator[int]) -> Iterator[int]:
        last = []
        for row in rows:
            if self._unreadable[row] is None:
                share = self.dense.unread_share(self._examples[row].text)
                self._unreadable[row] = share > _MAX_UNREAD_IN_ROW
            if self._unreadable[row]:
                last.append(row)
            else:
                yield row
        yield from last

    def _by_characters(self, text: str, rows: Positions, scorer: Scorer) -> Iterator[int]:
        """Yield the places of rows that share n-grams with the text, and then symbols."""

        def rank_all(cosines: Vectors) -> Iterator[int]:
            yield from islice(highest_first(cosines), int(np.count_nonzero(cosines)))
            rest = np.flatnonzero(cosines == 0).tolist()
            # One emoji or ideograph is a word, but too short to be an n-gram.
            if wide := {sign for sign in text[:_SYMBOLS_COMPARED] if east_asian_width(sign) == "W"}:
                find = re.compile(f"[{''.join(wide)}]").findall
                texts = [self._examples[row].text for row in rows.tolist()]
                rest.sort(key=lambda at: -len(set(find(texts[at], 0, _SYMBOLS_COMPARED))))
            yield from rest

        if isinstance(scorer, KnownScores):
            return rank_all(scorer.known)
        size = max(_SHORTEST_LIST, int(sqrt(len(rows))))
        return approximate_ranking(len(rows), size, scorer.shortlist, scorer.scores, rank_all)

    def _prepare_fallback(self) -> None:
        """Index the spelling, or the first text that the embedder cannot read would wait for it."""
        # A small pool's takes a moment, and is put off unless such texts are to be expected.
        small, probed = (
            len(self._examples) <= MAX_ROWS_UNSAVED,
            _spread(self._examples, _ROWS_PROBED),
        )
        if not (small and all(self.reads(row.text) for row in probed)):
            self._fallback()

    def _fallback_scorer(self, text: str, rows: Positions) -> Scorer:
        sampled, index = self._fallback()
        if sampled is None:
            return index.scorer(text, rows)
        cosines = np.zeros(len(self._examples), dtype=np.float32)
        cosines[sampled] = index.cosines(text)
        return KnownScores(cosines[rows])

    def _fallback(self) -> tuple[Positions | None, LexicalIndex]:
        """Return the index of spelling for dense retrieval, and its rows if it lacks some.

        The largest pools use dense retrieval to do without such an index, so they get a sample's.
        """
        if len(self._examples) <= _MAX_FALLBACK_ROWS:
            return None, self.lexical
        with self._lock:
            if self._sample is None or self._sample[1].is_stale:
                beyond_ascii = [n for n, row in enumerate(self._examples) if not row.text.isascii()]
                chosen = _spread(beyond_ascii or range(len(self._examples)), _MAX_FALLBACK_ROWS)
                self._sample = np.array(chosen), self._index_of(chosen)
            return self._sample

    def _index_of(self, rows: Sequence[int]) -> LexicalIndex:
        return LexicalIndex([self._examples[row].text for row in rows], *self._saved_as)


class IndexedPool:
    """The implementation of `strategy.Pool`, which documents each member."""

    def __init__(
        self, pool: Dataset, groups: PoolGroups, retriever: Retriever, retrieval: Retrieval
    ) -> None:
        self.examples = pool.examples
        self.intersections = groups.intersections
        self._groups = groups
        self._retriever = retriever
        self._retrieval = retrieval

    @property
    def weights(self) -> Sequence[float]:
        return self._groups.weights

    def rows(self, group: Group = ()) -> Sequence[int]:
        # Gives plain ints, with no copy.
        return self._groups.rows(group).data

    def nearest(self, target: str | Vectors, group: Group = ()) -> Iterator[int]:
        return self._retriever.nearest(target, group, self._retrieval)

    def vectors(self, rows: Sequence[int]) -> Vectors:
        return self._retriever.dense.vectors(rows)


def _spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Return up to `most` of the items, at even steps."""
    return items[:: ceil(len(items) / most) or 1]
