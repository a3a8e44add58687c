"""Files that only their owner can read, and that a crash never leaves half written.

Whatever is created here is private. Whatever was there before keeps its permissions.
"""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from fairshot_core.errors import ConfigError

if sys.platform != "win32":
    import fcntl

_SCRATCH = re.compile(r"\..+\.fairshot-[0-9a-f]{8}\.tmp")


@contextmanager
def atomic_write(path: Path, *, private: bool = True) -> Iterator[Path]:
    """Yield an empty scratch file that atomically takes the place of `path` if the block succeeds.

    Missing folders are created. `private=False` is for a file that holds nobody's texts.
    """
    if private:
        create_folder(path.parent)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent)
    scratch, held = _locked_scratch(path, 0o600 if private else 0o666)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if path.is_file():
            _copy_permissions(path, scratch)
        if sys.platform == "win32":
            held.close()  # Windows cannot rename an open file.
        scratch.replace(path)
    finally:
        held.close()
        scratch.unlink(missing_ok=True)


def back_up(path: Path) -> Path:
    """Copy `pool.csv` to `pool.backup-1.csv`, or to the next number that is free."""
    names = (path.with_stem(f"{path.stem}.backup-{number}") for number in count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    with atomic_write(backup) as scratch:
        shutil.copyfile(path, scratch)
    return backup


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch files that killed commands left in a folder."""
    with suppress(OSError):
        for scratch in [other for other in folder.iterdir() if _SCRATCH.fullmatch(other.name)]:
            with suppress(OSError):  # Its writer is alive, and holds it open and locked.
                if sys.platform == "win32":
                    scratch.unlink()
                    continue
                with scratch.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    scratch.unlink()


def create_folder(path: Path) -> Path:
    """Create `path` and its missing parents, so that only their owner can enter them."""
    missing = [folder for folder in (path, *path.parents) if not folder.is_dir()]
    for folder in reversed(missing):
        folder.mkdir(mode=0o700, exist_ok=True)
    return path


def create_file(path: Path) -> Path:
    """Create `path`, empty and private, unless it exists. For a journal or a database."""
    create_folder(path.parent)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return path


def private_folder(path: Path) -> Path:
    """Create `state` or a folder in it, or raise a `ConfigError` that gives the remedy."""
    try:
        return create_folder(path)
    except OSError as error:
        raise ConfigError(
            f"Cannot create the folder {path}: {error.strerror}. "
            "Set `state` or FAIRSHOT_STATE to a folder that you can write to."
        ) from error


def _locked_scratch(path: Path, mode: int) -> tuple[Path, BinaryIO]:
    while True:
        scratch = path.with_name(f".{path.name}.fairshot-{secrets.token_hex(4)}.tmp")
        held = os.fdopen(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")
        if sys.platform != "win32":
            with suppress(OSError):  # On a file system without locks, nothing is removed either.
                fcntl.flock(held, fcntl.LOCK_EX)
        if scratch.exists():  # Before it was locked, another process may have removed it.
            return scratch, held
        held.close()


def _copy_permissions(model: Path, path: Path) -> None:
    if sys.platform != "win32":
        with suppress(OSError):  # Only root may give a file away, but a member may keep its group.
            os.chown(path, -1, model.stat().st_gid)
            os.chown(path, model.stat().st_uid, -1)
    with suppress(PermissionError):  # Shares and memory sticks may have no permissions to set.
        shutil.copymode(model, path)
