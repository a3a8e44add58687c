"""Ways to damage a file. Each works in place, as a failing disk or a stray command would."""

import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

Damage: TypeAlias = Callable[[Path], bool]
"""Returns whether it found anything to damage."""


def overwrite(path: Path) -> bool:
    with path.open("r+b") as file:
        return file.write(random.Random(0).randbytes(path.stat().st_size)) > 0


def truncate(path: Path) -> bool:
    size = path.stat().st_size
    os.truncate(path, size // 3)
    return size > 0


def flip(path: Path, places: Iterable[int], change: Callable[[int], int]) -> bool:
    flipped = False
    with path.open("r+b", buffering=0) as file:
        for place in places:
            if byte := os.pread(file.fileno(), 1, place):
                flipped = os.pwrite(file.fileno(), bytes([change(byte[0])]), place) > 0
    return flipped


def to_all_in(folder: Path, damage: Damage) -> None:
    """SQLite's `-shm` file is spared: it is shared memory, and is not read from the disk."""
    files = [it for it in folder.rglob("*") if it.is_file() and not it.name.endswith("-shm")]
    if not sum(map(damage, files)):
        raise LookupError(f"there was nothing to damage in {folder.name}")
