"""Running a strategy under the common rules: seeded, distinct, exactly k, none left out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from threading import Lock
from typing import NamedTuple

from fairshot_core.config import Retrieval
from fairshot_selectors.cache import FifoCache
from fairshot_selectors.digests import TextDigests, digest
from fairshot_selectors.near_copies import NearCopyDetector, NearCopyFilter
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT, load_strategy, retrieves
from fairshot_selectors.strategy import Group, Pool, Query

_CACHED_SETS = 1024
_FALLBACK_STRATEGY = "random"


@dataclass(frozen=True, slots=True, kw_only=True)
class SelectionOptions:
    """The task's settings that only some strategies use."""

    retrieval: Retrieval = "dense"
    drop_near_duplicates: bool = True
    listed: tuple[int, ...] = ()
    """The rows of the task's `shots`."""


class SelectionRequest(NamedTuple):
    """Everything that a choice of shots depends on."""

    strategy: str
    group: Group
    text: str
    k: int
    seed: int
    left_out: frozenset[bytes]
    """The `text_digest` of each text of the pool that may not be a shot."""
    options: SelectionOptions


class StrategyRunner:
    """Runs strategies on one pool, and caches their fixed sets. It is thread-safe."""

    def __init__(self, pools: Mapping[Retrieval, Pool]) -> None:
        """`pools` are views of the same rows, one for each kind of retrieval."""
        self._pools = pools
        examples = pools["dense"].examples
        self.keys = TextDigests(example.text for example in examples)
        self._detector = NearCopyDetector(examples)
        self._fixed_sets: FifoCache[SelectionRequest, Sequence[int]] = FifoCache(_CACHED_SETS)
        # One lock a strategy, so that a quick one never waits for another's k-means.
        self._locks: dict[str, Lock] = {}

    def choose(self, request: SelectionRequest) -> Sequence[int]:
        """Return the rows of the shots, best first."""
        if request.strategy == ZERO_SHOT:
            return ()
        if not load_strategy(request.strategy).fixed:
            return self._run(request)
        fixed = _fixed_set_key(request)
        usual = self._cached_set(fixed)
        # Only a replay of one of its members, or of a near copy, changes a fixed set.
        if request.left_out and any(self.keys[row] in request.left_out for row in usual):
            return self._cached_set(fixed._replace(left_out=request.left_out))
        return usual

    def has_cached(self, request: SelectionRequest) -> bool:
        """Tell whether the request's shots are a fixed set that is already chosen."""
        return self._fixed_sets.get(_fixed_set_key(request)) is not None

    def _cached_set(self, request: SelectionRequest) -> Sequence[int]:
        if (rows := self._fixed_sets.get(request)) is not None:
            return rows
        with self._locks.setdefault(request.strategy, Lock()):
            rows = self._fixed_sets.get(request)
            return self._fixed_sets.put(request, self._run(request)) if rows is None else rows

    def _run(self, request: SelectionRequest) -> Sequence[int]:
        available = self.keys.distinct - len(request.left_out)
        if request.k > available:
            request = request._replace(k=available)
        if request.k <= 0:
            return ()
        strategy = load_strategy(request.strategy)
        pool = self._pools[request.options.retrieval]
        shots = _ShotList(self.keys, self._detector, request)
        query = Query(
            text=request.text,
            k=request.k,
            group=request.group,
            random=Random(digest(f"{request.seed}:{request.text}")),
            admits=shots.admits,
            listed=request.options.listed,
        )
        shots.take(strategy.rank(pool, query))
        copies, shots.near_copies = shots.near_copies, None
        if copies and not shots.full:
            shots.take(copies.dropped)  # Better a near copy than fewer than k shots.
        if not shots.full:
            top_up = strategy.blind_twin or _FALLBACK_STRATEGY
            shots.take(self.choose(request._replace(strategy=top_up, group=())))
        return tuple(shots.rows)


class _ShotList:
    """The rows taken so far, with at most one for each text."""

    def __init__(
        self, keys: TextDigests, detector: NearCopyDetector, request: SelectionRequest
    ) -> None:
        self.rows: list[int] = []
        drops = request.options.drop_near_duplicates and retrieves(request.strategy)
        self.near_copies = NearCopyFilter(detector) if drops else None
        self._keys = keys
        self._excluded = set(request.left_out)
        self._k = request.k

    @property
    def full(self) -> bool:
        return len(self.rows) == self._k

    def admits(self, row: int) -> bool:
        if self._keys[row] in self._excluded:
            return False
        return not (self.near_copies and self.near_copies.repeats(row))

    def take(self, candidates: Iterable[int]) -> None:
        for row in filter(self.admits, candidates):
            self.rows.append(row)
            self._excluded.add(self._keys[row])
            if self.full:
                return
            if self.near_copies:
                self.near_copies.take(row)


def _fixed_set_key(request: SelectionRequest) -> SelectionRequest:
    strategy, group, _, k, seed, _, options = request
    if strategy == OPTIMIZED:
        k = min(k, len(options.listed))
    return SelectionRequest(strategy, group, "", k, seed, frozenset(), options)
