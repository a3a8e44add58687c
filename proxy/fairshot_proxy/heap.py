"""Having glibc give freed memory back. Left alone, it keeps the most that each thread ever used."""

import ctypes
import platform
import sys
import threading
import time

_M_ARENA_MAX = -8
_ARENAS = 2
_TRIM_SECONDS = 2


def keep_trimmed() -> None:
    """To be called before other threads start, since each takes an arena as it does."""
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, _ARENAS)

    def trim_now_and_then() -> None:
        while True:
            time.sleep(_TRIM_SECONDS)
            libc.malloc_trim(0)

    threading.Thread(target=trim_now_and_then, name="heap-trim", daemon=True).start()
