"""A memory cap that needs no privileges: over it, the proxy is killed, as in a container."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

CAP_BYTES = 2 * 2**30  # The limit in deploy/kubernetes.
_EVERY_SECONDS = 0.05
_RELIST_SECONDS = 0.5


class Watchdog:
    def __init__(self, processes: Callable[[], list[psutil.Process]]) -> None:
        self.peak_bytes = 0
        self._processes = processes
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> "Watchdog":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        watched, listed_at = [], 0.0
        while not self._done.wait(_EVERY_SECONDS):
            if time.monotonic() - listed_at > _RELIST_SECONDS:  # Listing is what takes time.
                watched, listed_at = self._processes(), time.monotonic()
            used = total(watched, lambda it: it.memory_info().rss)
            self.peak_bytes = max(self.peak_bytes, used)
            if used > CAP_BYTES:
                kill(watched)


def total(processes: Iterable[psutil.Process], measure: Callable[[psutil.Process], int]) -> int:
    amount = 0
    for process in processes:
        with suppress(psutil.Error):
            amount += measure(process)
    return amount


def kill(processes: Iterable[psutil.Process]) -> None:
    """`kill -9`. psutil makes sure that an id has not passed to another process."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
