"""The folder of saved indexes, which tasks and processes share.

A file is named `EMBEDDER-POOL-TEXTS.index`, after three hashes, so it never has to change and is
read without a lock. Building and deleting take one lock for the whole folder. The modification
time of an empty `.used` file beside it is when it was last in use.
"""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairshot_core.errors import ConfigError
from fairshot_core.storage import private_folder
from fairshot_selectors.digests import Digests, digest

logger = logging.getLogger(__name__)

_MONTH_SECONDS = 30 * 24 * 3600
_EARLIER_VERSIONS_KEPT = 2
_QUIET_WAIT_SECONDS = 5


def index_path(folder: Path, *, embedder: str, source: str, keys: Digests) -> Path:
    hashes = (digest(embedder)[:8], digest(source)[:4], digest(keys.tobytes())[:8])
    return folder / f"{'-'.join(it.hex() for it in hashes)}.index"


def same_embedder(path: Path) -> list[Path]:
    """The other indexes whose vectors `path` could reuse, the most recently used first."""
    embedder = path.name.split("-")[0]
    others = [other for other in _listed(path.parent, f"{embedder}-*.index") if other != path]
    return sorted(others, key=_last_used, reverse=True)


def mark_used(path: Path) -> None:
    """The index's own time is left alone: a change there tells its readers of damage."""
    with suppress(OSError):
        path.with_suffix(".used").touch()


@contextmanager
def building(folder: Path) -> Iterator[bool]:
    """Wait for any other build to end. Yields whether the folder can be written to."""
    with ExitStack() as held:
        try:
            private_folder(folder.parent)
            held.enter_context(_wait_for(FileLock(private_folder(folder) / "build.lock")))
            writable = True
        except (ConfigError, OSError) as error:
            warn_unsaved(folder, error)
            writable = False
        yield writable


def warn_unsaved(folder: Path, error: BaseException) -> None:
    logger.warning(
        "Cannot save the index in %s (%s), so it is kept in memory and built again at each start. "
        "Free some space, or set `state` or FAIRSHOT_STATE to a folder that you can write to.",
        folder,
        getattr(error.__cause__ or error, "strerror", None) or type(error).__name__,
    )


def tidy(path: Path, *, mostly_reused: Collection[Path]) -> None:
    """Delete what `path` makes stale, what is long unused, and what killed builds left.

    Call it while `building`. Tasks can read different columns of one file, so an index counts as
    an earlier version of `path` only if it also has mostly the same texts.
    """
    pool = path.name.rpartition("-")[0]
    earlier = [it for it in same_embedder(path) if it in mostly_reused and it.name.startswith(pool)]
    unfinished = _listed(path.parent, ".*.index.*.tmp")
    _delete([*earlier[_EARLIER_VERSIONS_KEPT:], *_sweep(path.parent), *unfinished])
    kept = {index.with_suffix(".used") for index in _listed(path.parent, "*.index")}
    _delete(set(_listed(path.parent, "*-*-*.used")) - kept)


def _delete(paths: Collection[Path]) -> None:
    for stale in paths:
        # Windows will not delete a file that is being read or is mapped. A later build will.
        with suppress(OSError):
            stale.unlink()


def _sweep(folder: Path) -> list[Path]:
    """Once a month: the indexes that were a month unused at the last sweep, and still are.

    Going by age alone, the first task to be built after a long break would evict all the others.
    """
    marker = folder / "last-sweep"
    last_sweep = _modified(marker)
    if time.time() - last_sweep < _MONTH_SECONDS:
        return []
    with suppress(OSError):
        marker.touch()
    indexes = _listed(folder, "*-*-*.index")
    return [index for index in indexes if _last_used(index) < last_sweep - _MONTH_SECONDS]


@contextmanager
def _wait_for(lock: FileLock) -> Iterator[None]:
    try:
        lock.acquire(timeout=_QUIET_WAIT_SECONDS)
    except Timeout:
        logger.warning("Waiting for another process to finish building an index.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _listed(folder: Path, pattern: str) -> list[Path]:
    try:
        return list(folder.glob(pattern))
    except OSError:
        return []


def _last_used(index: Path) -> float:
    return max(_modified(index), _modified(index.with_suffix(".used")))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
