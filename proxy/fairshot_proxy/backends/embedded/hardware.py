"""Which device the embedded model runs on, and on how many threads."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from fairshot_core.devices import wanted_device
from fairshot_core.errors import ModelError

logger = logging.getLogger(__name__)

_Part = TypeVar("_Part")

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def on_best_device(start: Callable[[str], _Part], part: str) -> _Part:
    """`start` must use the device too, since CUDA's libraries are loaded only when first needed."""
    import ctranslate2

    wanted = wanted_device()
    if wanted == "cuda" or (wanted == "auto" and ctranslate2.get_cuda_device_count()):
        try:
            return start("cuda")
        # ONNX Runtime's errors have no common base.
        except Exception as error:
            problem = f"The embedded model's {part} cannot run on CUDA: {str(error).rstrip('.')}."
            if wanted == "cuda":
                raise ModelError(f"{problem} Unset FAIRSHOT_DEVICE to allow the CPU.") from error
            logger.warning("%s It runs on the CPU instead.", problem)
    return start("cpu")


def share_out_cpus() -> tuple[int, int]:
    """How many batches run at once, and on how many threads each.

    Batches side by side scale better than threads within one, which wait for each other.
    """
    cpus = _usable_cpus()
    threads_each = max(1, min(4, cpus // 2))
    return cpus // threads_each, threads_each


def _usable_cpus() -> int:
    """The CPUs that this process may run on, or fewer if its container has a quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # The file is missing outside Linux, and says "max" where there is no quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus
