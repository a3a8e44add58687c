"""A cache that can be asked what it holds, which `functools.lru_cache` cannot."""

from threading import Lock
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class FifoCache(Generic[Key, Value]):
    """Holds the values that were put in last. It is thread-safe, and reading never waits."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Key, Value] = {}
        self._lock = Lock()

    def get(self, key: Key) -> Value | None:
        """Return the value under `key`, or None."""
        return self._values.get(key)

    def put(self, key: Key, value: Value) -> Value:
        """Store and return `value`, and drop the oldest one if the cache is full."""
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                del self._values[next(iter(self._values))]
        return value
