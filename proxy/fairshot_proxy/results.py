"""What comes of a query: the answer, and a trace of how it was reached."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from fairshot_proxy.documents import Json
from fairshot_proxy.wire.base import Usage

CacheResult: TypeAlias = Literal["hit", "miss", "bypass"]
Outcome: TypeAlias = Literal["ok", "unparsed", "error", "refused", "replay"]
Mishap: TypeAlias = Literal[
    "cache_failed", "selection_failed", "ledger_failed", "prompt_cut", "rule_skipped"
]
"""Something that went wrong without costing the answer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answered:
    """A backend's reply to a prompt. This is what the cache keeps and concurrent callers share."""

    reply: Json
    backend: str
    strategy: str
    shots: Sequence[str]
    scores: Mapping[str, float] | None = None
    mishaps: Sequence[Mishap] = ()
    evidence: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    """What the pool says of the text, by the hash of the set-up whose rule asked."""


@dataclass(slots=True)
class Trace:
    """Filled in along the request path, and recorded at its end, however that comes."""

    cache: CacheResult = "miss"
    cache_key: str | None = None
    answered: Answered | None = None
    label: str | None = None
    overruled: bool = False
    backend_headers: Mapping[str, str] = field(default_factory=dict)
    failed_backends: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    """What this request cost. Nothing, on a hit."""
    sound: bool = True
    """Whether the backend seems to have read the whole prompt, and to have finished its answer."""
    mishaps: list[Mishap] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started
