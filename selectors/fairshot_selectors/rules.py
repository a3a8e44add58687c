"""The rules that hold for every strategy: seeded, distinct, exactly k, never the left-out text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from threading import Lock

from fairshot_selectors.digests import digest, sameness_key
from fairshot_selectors.strategies import ZERO_SHOT, load_strategy
from fairshot_selectors.strategy import Group, Pool, Query

_REMEMBERED_SETS = 1024
_LAST_RESORT = "random"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Request:
    """Everything that a choice of shots depends on."""

    strategy: str
    group: Group
    text: str
    k: int
    seed: int
    left_out: bytes | None


class _Shots:
    """The rows taken so far, one for each text."""

    def __init__(self, keys: Sequence[bytes], request: _Request) -> None:
        self.rows: list[int] = []
        self._keys = keys
        self._barred = {request.left_out}
        self._k = request.k

    @property
    def full(self) -> bool:
        return len(self.rows) == self._k

    def admits(self, row: int) -> bool:
        return self._keys[row] not in self._barred

    def take(self, candidates: Iterable[int]) -> None:
        for row in filter(self.admits, candidates):
            self.rows.append(row)
            self._barred.add(self._keys[row])
            if self.full:
                return


class Rules:
    """Runs strategies on one pool. Thread-safe."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._keys = [sameness_key(example.text) for example in pool.examples]
        self._distinct = frozenset(self._keys)
        self._remembered = lru_cache(_REMEMBERED_SETS)(self._run)
        # One lock a strategy, so that a quick one never waits for another's k-means.
        self._locks: dict[str, Lock] = {}

    def holds(self, text: str) -> bool:
        return sameness_key(text) in self._distinct

    def choose(
        self, strategy: str, group: Group, text: str, *, k: int, seed: int, leave_out: str | None
    ) -> Sequence[int]:
        """The rows of the shots, best first."""
        if strategy == ZERO_SHOT:
            return ()
        left_out = None if leave_out is None else sameness_key(leave_out)
        return self._choose(
            _Request(strategy=strategy, group=group, text=text, k=k, seed=seed, left_out=left_out)
        )

    def _choose(self, request: _Request) -> Sequence[int]:
        if not load_strategy(request.strategy).fixed:
            return self._run(request)
        request = replace(request, text="")
        with self._locks.setdefault(request.strategy, Lock()):
            usual = self._remembered(replace(request, left_out=None))
            # Only a replay of one of its own members changes a fixed set.
            if any(self._keys[row] == request.left_out for row in usual):
                return self._remembered(request)
            return usual

    def _run(self, request: _Request) -> Sequence[int]:
        available = len(self._distinct) - (request.left_out in self._distinct)
        request = replace(request, k=min(request.k, available))
        if request.k <= 0:
            return ()
        strategy = load_strategy(request.strategy)
        shots = _Shots(self._keys, request)
        query = Query(
            text=request.text,
            k=request.k,
            group=request.group,
            random=Random(digest(f"{request.seed}:{request.text}")),
            admits=shots.admits,
        )
        shots.take(strategy.rank(self._pool, query))
        if not shots.full:
            top_up = strategy.blind_twin or _LAST_RESORT
            shots.take(self._choose(replace(request, strategy=top_up, group=())))
        return tuple(shots.rows)
