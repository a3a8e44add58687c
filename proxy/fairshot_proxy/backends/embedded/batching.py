"""Work that piles up while the model is busy is done together. Nothing ever waits for company."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class _Job:
    run: Callable[[Sequence[Any]], Sequence[Any]]
    item: object
    kind: Hashable
    size: int
    future: Future[Any]


class Batcher:
    """The oldest job always goes next, and takes along others of its kind, up to a total size."""

    def __init__(self, *, workers: int, largest: int) -> None:
        self._workers = workers
        self._largest = largest
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="fairshot-model")
        self._waiting: dict[Future[Any], _Job] = {}
        self._lock = threading.Lock()

    def submit(
        self,
        run: Callable[[Sequence[_Item]], Sequence[_Result]],
        item: _Item,
        *,
        kind: Hashable,
        size: int,
    ) -> Future[_Result]:
        """`run` gives a result for each item of a batch, and must suit every job of this `kind`.

        The future can be cancelled until it has its result. A job that still waits is never run.
        """
        future: Future[_Result] = Future()
        future.add_done_callback(self._forget)
        with self._lock:
            self._waiting[future] = _Job(run, item, kind, size, future)
        # A turn for every job, so none is left behind. A turn may find nothing more to do.
        self._threads.submit(self._take_turn)
        return future

    def _forget(self, future: Future[Any]) -> None:
        with self._lock:
            self._waiting.pop(future, None)

    def _take_turn(self) -> None:
        _run(self._next_batch())

    def _next_batch(self) -> list[_Job]:
        with self._lock:
            if not self._waiting:
                return []
            first = next(iter(self._waiting.values()))
            # More than its share would leave the other workers idle.
            share = math.ceil(len(self._waiting) / self._workers)
            most = max(1, min(share, self._largest // first.size))
            alike = [job for job in self._waiting.values() if job.kind == first.kind]
            return [self._waiting.pop(job.future) for job in alike[:most]]


def _run(jobs: Sequence[_Job]) -> None:
    batch = [job for job in jobs if not job.future.cancelled()]
    if not batch:
        return
    try:
        done = list(zip(batch, batch[0].run([job.item for job in batch]), strict=True))
    # A panic in a Rust library is no Exception, and its callers must not wait for ever.
    except BaseException as error:
        if len(batch) == 1:
            if batch[0].future.set_running_or_notify_cancel():
                batch[0].future.set_exception(error)
            return
    else:
        for job, result in done:
            if job.future.set_running_or_notify_cancel():
                job.future.set_result(result)
        return
    # Alone, only the job that is at fault fails.
    for job in batch:
        _run([job])
