"""The processes that serve: their supervisor, their limits and their memory.

Each visit of the garbage collector stalls requests, so it is kept off what is still in use. glibc
keeps the most memory that each thread ever used, so it is made to give that back.
"""

import asyncio
import ctypes
import gc
import multiprocessing
import os
import platform
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.supervisors import Multiprocess

_OPEN_FILES = (65_536, 10_240)  # The second is the most that macOS allows.
_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_IN_MEMORY = "/dev/shm"


_SLOW_START_SECONDS = 5
_POLL_SECONDS = 0.5
_OBJECTS_A_REQUEST = 400  # One that waits for its backend holds about 275.


_M_ARENA_MAX = -8
_ARENAS = 2
_TRIM_SECONDS = 2


class Supervisor(Multiprocess):
    """Uvicorn's supervisor of workers, which passes SIGHUP on to them."""

    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            process.child_conn.close()  # Or a ping to a worker that dies waits out its whole time.
        super().keep_subprocess_alive()

    def handle_hup(self) -> None:
        """Have each worker reload in place. Uvicorn's own answer is to restart them."""
        for process in self.processes:
            if sys.platform != "win32" and process.pid:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGHUP)


@contextmanager
def shared_metrics() -> Iterator[None]:
    """A folder for the workers' counters, in memory where there is such a place.

    The workers' counters are in mapped files, and to extend one on a full disk is fatal.
    """
    place = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
    with TemporaryDirectory(prefix="fairshot-metrics-", dir=place) as folder:
        os.environ[_METRICS_FOLDER] = folder
        yield


def tidy_up_if_orphaned() -> None:
    """Delete the counters' folder if the supervisor was killed and could not."""
    if (supervisor := multiprocessing.parent_process()) and not supervisor.is_alive():
        shutil.rmtree(os.environ[_METRICS_FOLDER], ignore_errors=True)


def ignore_sighup() -> None:
    """Ignore SIGHUP, which would end the process, until the reloader takes it over."""
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def raise_open_file_limit() -> None:
    """Allow more than the usual 1,024 open files, since a request in flight holds two."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in sorted((hard, *_OPEN_FILES), reverse=True):
        if wanted > soft != resource.RLIM_INFINITY:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


def stop_with_the_supervisor() -> None:
    """Stop this worker when its supervisor dies, or it would keep the port."""

    def wait_and_stop() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_and_stop, name="supervisor-watch", daemon=True).start()


class GcPacer:
    """Lets new objects pile up in proportion to the requests under way.

    Otherwise, with a thousand in flight, a third of the time goes into finding that all are in use.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._usual = gc.get_threshold()[0]
        self._under_way = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._under_way += 1
        gc.set_threshold(self._usual + _OBJECTS_A_REQUEST * self._under_way)
        try:
            await self._app(scope, receive, send)
        finally:
            self._under_way -= 1


@contextmanager
def freezing_loaded_objects() -> Iterator[None]:
    """Freeze what is loaded inside: the collector passes over it until `collect_frozen`."""
    started = time.monotonic()
    gc.disable()
    try:
        yield
    finally:
        # A slow start has converted a model or built an index, and must not keep the leavings.
        if time.monotonic() - started > _SLOW_START_SECONDS:
            gc.collect()
        gc.freeze()
        gc.enable()


def collect_frozen() -> None:
    """Free what is no longer used, and freeze all the rest."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


async def collect_replaced(replaced: Sized) -> None:
    """Free the set-ups that a reload `replaced`, now and once the last request has let go."""
    collect_frozen()
    if replaced:
        while replaced:  # noqa: ASYNC110 (nothing tells of the last request's end)
            await asyncio.sleep(_POLL_SECONDS)
        collect_frozen()


def trim_heap_periodically() -> None:
    """Have glibc return freed memory every few seconds.

    To be called before other threads start, since each takes an arena as it does.
    """
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, _ARENAS)

    def trim_now_and_then() -> None:
        while True:
            time.sleep(_TRIM_SECONDS)
            libc.malloc_trim(0)

    threading.Thread(target=trim_now_and_then, name="heap-trim", daemon=True).start()
