"""The processes that serve: how each is set up, and how several are kept going."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from uvicorn.supervisors import Multiprocess

_OPEN_FILES = (65_536, 10_240)  # The second is the most that macOS allows.
_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_IN_MEMORY = "/dev/shm"


class Supervisor(Multiprocess):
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
    """The workers' counters are in mapped files, and to extend one on a full disk is fatal."""
    place = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
    with TemporaryDirectory(prefix="fairshot-metrics-", dir=place) as folder:
        os.environ[_METRICS_FOLDER] = folder
        yield


def tidy_up_if_orphaned() -> None:
    """A supervisor that was killed has left the counters' files behind."""
    if (supervisor := multiprocessing.parent_process()) and not supervisor.is_alive():
        shutil.rmtree(os.environ[_METRICS_FOLDER], ignore_errors=True)


def ignore_hang_ups() -> None:
    """Until the reloader takes it over, a SIGHUP would end the process."""
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def allow_many_connections() -> None:
    """A request in flight holds two, and the usual limit is 1,024 for all open files."""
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
    """An orphan would keep the port, and no new server could start."""

    def wait_and_stop() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_and_stop, name="supervisor-watch", daemon=True).start()
