"""Where models run: on CUDA or on the CPU, and on how many cores."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar, get_args

from fairshot_core.errors import ConfigError, ModelError, unknown
from fairshot_core.hub import reason

logger = logging.getLogger(__name__)

Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Model = TypeVar("Model")

_DEVICES: dict[str, Device] = {device: device for device in get_args(Device)}
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def wanted_device() -> Device:
    """FAIRSHOT_DEVICE. `auto` takes CUDA where it works; with `cuda`, the CPU is no substitute."""
    name = os.environ.get("FAIRSHOT_DEVICE", "").strip().lower() or "auto"
    if name not in _DEVICES:
        raise ConfigError(f"FAIRSHOT_DEVICE: {unknown('device', name, _DEVICES)}")
    return _DEVICES[name]


def on_best_device(
    start: Callable[[str], Model], subject: str, *, has_cuda: Callable[[], object]
) -> Model:
    """What `start` makes of "cuda", or else of "cpu". `subject` opens the messages.

    `start` must use the device too, since CUDA's libraries are loaded only when first needed.
    """
    wanted = wanted_device()
    if wanted == "cuda" or (wanted == "auto" and has_cuda()):
        try:
            return start("cuda")
        # Drivers and libraries fail in many ways, with no common base.
        except Exception as error:
            problem = f"{subject} cannot run on CUDA: {reason(error)}."
            if wanted == "cuda":
                raise ModelError(f"{problem} Unset FAIRSHOT_DEVICE to allow the CPU.") from error
            logger.warning("%s It runs on the CPU instead.", problem)
    return start("cpu")


def usable_cpus() -> int:
    """The CPUs that this process may run on, or fewer if its container has a quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # The file is missing outside Linux, and says "max" where there is no quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus
