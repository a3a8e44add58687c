"""The way into this package: one task's pool, and the shots that a strategy picks from it."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from hashlib import sha256
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path
from typing import get_args

from fairshot_core.config import Retrieval
from fairshot_core.errors import ConfigError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset, Example, Groups
from fairshot_selectors.digests import TextDigests, text_digest
from fairshot_selectors.embedders import Embedder, find_embedder
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.index.search import (
    MAX_SEARCHED_EXACTLY,
    SEARCH_VERSION,
    single_threaded_faiss,
)
from fairshot_selectors.near_copies import PoolFamilies
from fairshot_selectors.pool import IndexedPool, PoolGroups, Retriever
from fairshot_selectors.selection import SelectionOptions, SelectionRequest, StrategyRunner
from fairshot_selectors.strategies import BUILT_IN, canonical_strategy, load_strategy, retrieves

_DEFAULT_OPTIONS = SelectionOptions()
# The others that retrieve may read thousands of rows.
_QUICK_SEARCHES = ("similarity", "within-similarity")
_MAX_QUICK_SHOTS = 32
_MAX_QUICK_CHARACTERS = 2000
# Python's own turn for a thread, so a shorter search would hold the caller up from there too.
_MAX_QUICK_SECONDS = 0.005
# Of the time, the most that searches which only looked quick may take.
_MAX_MISJUDGED_SHARE = 0.01


@dataclass(frozen=True)
class SelectionPlan:
    """How a request's shots will be chosen, known before any of the work is done."""

    strategy: str
    """The strategy that will run: never an alias, and the blind twin for an unknown group."""
    group: tuple[tuple[str, str], ...]
    """The (attribute, value) pairs that the choice depends on. Empty if it is group-blind."""
    searches: bool
    """Whether `select` may embed or do other slow work. `ShotSelector.is_quick` knows more."""


class ShotSelector:
    """Picks shots from one pool. It is thread-safe, and loads no model until one is needed.

    Args:
        pool: The labelled examples.
        embedder: An embedder, or the name that `find_embedder` takes.
        folder: The folder of saved indexes, which all tasks share.
        progress: Reports the progress of embedding.
    """

    def __init__(
        self,
        pool: Dataset,
        *,
        embedder: str | Embedder,
        folder: Path,
        progress: Progress = no_progress,
    ) -> None:
        if isinstance(embedder, str):
            embedder = find_embedder(embedder)
        self.pool = pool
        self.folder = folder
        self.embedder_identity = embedder.identity
        self.fingerprint = _pool_fingerprint(pool, embedder.identity)
        self.groups = PoolGroups(pool)
        self._index = PoolIndex(pool, embedder=embedder, folder=folder, progress=progress)
        self.retriever = Retriever(pool, self.groups, self._index, folder)
        self._runner = StrategyRunner(
            {
                retrieval: IndexedPool(pool, self.groups, self.retriever, retrieval)
                for retrieval in get_args(Retrieval)
            }
        )
        self.families = PoolFamilies(pool.examples, self._runner.keys)
        self._distrust_until = 0.0
        self._embedder, self._progress = embedder, progress

    @property
    def training(self) -> "ShotSelector":
        """What the pool model learns from: the pool's rows, and then its model-labelled ones."""
        return self._with_model_labelled if self.pool.model_labelled else self

    @cached_property
    def _with_model_labelled(self) -> "ShotSelector":
        pool = self.pool
        rows, source = (*pool.examples, *pool.model_labelled), f"{pool.source}, for training"
        both = ShotSelector(
            replace(pool, source=source, examples=rows, model_labelled=()),
            embedder=self._embedder,
            folder=self.folder,
            progress=self._progress,
        )
        both._index.share_recent_vectors(self._index)
        return both

    @property
    def text_keys(self) -> TextDigests:
        """The `text_digest` of each row."""
        return self._runner.keys

    def rows_of(self, ids: Sequence[str]) -> tuple[int, ...]:
        """Return the rows with these ids, each once."""
        rows = {example.id: row for row, example in enumerate(self.pool.examples)} if ids else {}
        for wanted in ids:
            if wanted not in rows:
                raise ConfigError(f"shots: the pool has no example with the id {wanted[:100]!r}.")
        return tuple(rows[wanted] for wanted in dict.fromkeys(ids))

    def prepare(self, strategy: str, retrieval: Retrieval = "dense") -> None:
        """Load or build now what `select` would otherwise load or build on its first call."""
        chosen = load_strategy(strategy)
        if retrieves(strategy):
            self.retriever.prepare(retrieval)
        elif chosen.uses_index:
            if not self._index.has_embedder:
                raise ConfigError(
                    f'The strategy {strategy!r} needs vectors, and `embedder` is "none". '
                    'Set it to "static", or choose another strategy.'
                )
            self._index.prepare()
            single_threaded_faiss()  # For k-means.
        if chosen.blind_twin:
            self.prepare(chosen.blind_twin, retrieval)

    def plan(self, strategy: str, groups: Groups) -> SelectionPlan:
        """Settle which strategy runs, and on which group. This never embeds, so it is instant."""
        name = canonical_strategy(strategy)
        chosen = load_strategy(name)
        group = self.groups.match(groups) if chosen.blind_twin else ()
        if chosen.blind_twin and not group:
            return self.plan(chosen.blind_twin, {})
        # Nothing is known about the speed of another package's code.
        return SelectionPlan(name, group, searches=chosen.uses_index or name not in BUILT_IN)

    def holds(self, text: str) -> bool:
        """Tell whether the pool has this text, whatever its case, spacing or Unicode form."""
        return self.text_keys.first_row(text_digest(text)) is not None

    def embeds(self, plan: SelectionPlan, retrieval: Retrieval) -> bool:
        """Tell whether `select` needs the text's vector, so that it pays to embed it ahead."""
        return plan.searches and retrieves(plan.strategy) and self.retriever.embeds(retrieval)

    def is_quick(
        self,
        text: str,
        plan: SelectionPlan,
        *,
        k: int,
        seed: int,
        leave_out: str | None = None,
        options: SelectionOptions = _DEFAULT_OPTIONS,
    ) -> bool:
        """Tell whether the same call to `select` is likely too brief to be worth a thread.

        Among near copies or repeats a search can take a hundred times as long, and nothing shows
        that beforehand. So after one that did, none counts as quick for a while.
        """
        if leave_out is not None and not self.families.found and self.holds(leave_out):
            return False
        if not plan.searches:
            return True
        if plan.strategy in _QUICK_SEARCHES:
            short = k <= _MAX_QUICK_SHOTS and len(text) <= _MAX_QUICK_CHARACTERS
            simple = short and options.retrieval == "dense" and self._index.quick
            ready = simple and self._index.embeds_quickly(text)
            return ready and time.monotonic() >= self._distrust_until and self.retriever.reads(text)
        request = SelectionRequest(plan.strategy, plan.group, text, k, seed, frozenset(), options)
        return leave_out is None and self._runner.has_cached(request)

    def select(
        self,
        text: str,
        plan: SelectionPlan,
        *,
        k: int,
        seed: int,
        leave_out: str | None = None,
        options: SelectionOptions = _DEFAULT_OPTIONS,
    ) -> list[Example]:
        """Return the shots for `text`, best first.

        Args:
            text: The text to classify.
            plan: What `plan` returned for the request's strategy and groups.
            k: How many shots to return, if the pool has so many distinct texts.
            seed: The seed of the strategy's random choices.
            leave_out: A text of the pool that may not be a shot, nor may its near copies.
            options: The settings that only some strategies use.
        """
        self._index.mark_in_use()
        left_out = self.families.keys_of(leave_out)
        request = SelectionRequest(plan.strategy, plan.group, text, k, seed, left_out, options)
        timed = self._index.quick and plan.strategy in _QUICK_SEARCHES
        rows = self._choose_timed(request) if timed else self._runner.choose(request)
        examples = self.pool.examples
        return [examples[row] for row in rows]

    def _choose_timed(self, request: SelectionRequest) -> Sequence[int]:
        """Choose the shots, and distrust quick searches for a while if that was slow."""
        # The thread's own time, since a busy machine is no reason to add a thread.
        started = time.thread_time()
        rows = self._runner.choose(request)
        if (seconds := time.thread_time() - started) > _MAX_QUICK_SECONDS:
            self._distrust_until = max(
                self._distrust_until, time.monotonic() + seconds / _MAX_MISJUDGED_SHARE
            )
        return rows


def _pool_fingerprint(pool: Dataset, embedder: str) -> str:
    """Hash all that can reach a prompt or a choice, which the file's path cannot.

    Cached answers and decision rules are bound to the value, so it must never drift.
    """

    @lru_cache(4096)
    def groups_json(groups: tuple[tuple[str, str], ...]) -> str:
        return json.dumps(sorted(groups))

    hashed = sha256(json.dumps([embedder, pool.labels, pool.attributes]).encode())
    if pool.multi_label:
        hashed.update(b"multi-label")
    if pool.model_labelled:  # Without this, a row could change its kind unnoticed.
        hashed.update(f"{len(pool.model_labelled)} model-labelled".encode())
    for example in (*pool.examples, *pool.model_labelled):
        # What json.dumps makes of a list of these five, in a third of its time.
        groups = groups_json(tuple(example.groups.items()))
        fields = ", ".join([f"[{quoted(k)}, {quoted(v)}]" for k, v in example.fields.items()])
        start = f"{quoted(example.id)}, {quoted(example.text)}, {quoted(example.label)}"
        hashed.update(f"[{start}, {groups}, [{fields}]]".encode())
    if len(pool.examples) > MAX_SEARCHED_EXACTLY:
        hashed.update(SEARCH_VERSION.encode())
    return hashed.hexdigest()
