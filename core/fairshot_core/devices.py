"""Where the user wants models to run."""

import os
from typing import Literal, TypeAlias, get_args

from fairshot_core.errors import ConfigError, unknown

Device: TypeAlias = Literal["auto", "cpu", "cuda"]

_DEVICES: dict[str, Device] = {device: device for device in get_args(Device)}


def wanted_device() -> Device:
    """FAIRSHOT_DEVICE. `auto` takes CUDA where it works; with `cuda`, the CPU is no substitute."""
    name = os.environ.get("FAIRSHOT_DEVICE", "").strip().lower() or "auto"
    if name not in _DEVICES:
        raise ConfigError(f"FAIRSHOT_DEVICE: {unknown('device', name, _DEVICES)}")
    return _DEVICES[name]
