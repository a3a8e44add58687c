"""What comes of a query: the answer, and a trace of how it was reached."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from fairshot_proxy.payloads import Json
from fairshot_proxy.wire.base import Usage

CacheResult: TypeAlias = Literal["hit", "miss", "bypass"]
Status: TypeAlias = Literal["ok", "unparsed", "filtered"]
"""What came of a call that did not fail: a label, no label, or a content filter's block."""
Outcome: TypeAlias = Status | Literal["error", "refused", "replay"]
WarningCode: TypeAlias = Literal[
    "cache_failed",
    "selection_failed",
    "ledger_failed",
    "prompt_cut",
    "rule_skipped",
    "shots_filtered",
    "no_room_for_shots",
    "parameter_dropped",
    "quote_withheld",
]
"""Something that went wrong without costing the answer."""


@dataclass(slots=True, kw_only=True)
class BackendResponse:
    """A backend's reply to a prompt. This is what the cache keeps and concurrent callers share."""

    reply: Json
    backend: str
    strategy: str
    shots: Sequence[str]
    scores: Mapping[str, float] | None = None
    mishaps: Sequence[WarningCode] = ()
    evidence: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    """What the pool says of the text, by the hash of the set-up whose rule asked."""
    replays_only: bool = False
    """Whether live traffic asks again, since it is unreadable, cut or filtered."""


@dataclass(slots=True)
class Trace:
    """Filled in along the request path, and recorded at its end, however that comes."""

    cache: CacheResult = "miss"
    cache_key: str | None = None
    answered: BackendResponse | None = None
    label: str | None = None
    status: Status | None = None
    overruled: bool = False
    backend_headers: Mapping[str, str] = field(default_factory=dict)
    failed_backends: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    """What this request cost. Nothing, on a hit."""
    sound: bool = True
    """Whether the backend seems to have read the whole prompt, and to have finished its answer."""
    mishaps: list[WarningCode] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    def stage(self, name: str) -> "_Stage":
        """Times what is done inside `with`."""
        return _Stage(self.seconds, name)


@dataclass(slots=True)
class _Stage:
    seconds: dict[str, float]
    name: str
    started: float = 0

    def __enter__(self) -> None:
        self.started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        spent = time.perf_counter() - self.started
        self.seconds[self.name] = self.seconds.get(self.name, 0) + spent
