"""What the stages hand to one another, and the meter that times them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fairshot_core.api import BackendResponse, CacheResult, Usage, WarningCode
from fairshot_proxy.errors import ApiError


@dataclass(frozen=True, slots=True)
class Result:
    """What came of asking the backend or the cache, for one request."""

    outcome: BackendResponse | ApiError
    cache: CacheResult = "miss"
    cache_key: str = ""
    warnings: tuple[WarningCode, ...] = ()
    """This request's own. A response has more, which all who share it get."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The backend's, if this request called it."""
    complete: bool = True
    """Whether the backend seems to have read the whole prompt, and to have finished its answer."""

    def with_warning(self, code: WarningCode) -> "Result":
        return replace(self, warnings=(*self.warnings, code))


class Meter:
    """Adds up one request's time and tokens. Stages only add to it, and decide nothing by it."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._seconds: dict[str, float] = {}
        self._started = time.perf_counter()

    def stage(self, name: str) -> "_StageTimer":
        """Time what is done inside `with`."""
        return _StageTimer(self._seconds, name)

    def seconds(self) -> dict[str, float]:
        """The time of each stage so far, and the `total`."""
        return self._seconds | {"total": time.perf_counter() - self._started}


@dataclass(slots=True)
class _StageTimer:
    seconds: dict[str, float]
    name: str
    started: float = 0

    def __enter__(self) -> None:
        self.started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        spent = time.perf_counter() - self.started
        self.seconds[self.name] = self.seconds.get(self.name, 0) + spent
