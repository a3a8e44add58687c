"""The choice between CUDA and the CPU."""

import logging
from collections.abc import Callable
from typing import TypeVar

from fairshot_core.devices import wanted_device
from fairshot_core.errors import ModelError
from fairshot_selectors.embedders.base import reason

logger = logging.getLogger(__name__)

Model = TypeVar("Model")


def on_cuda(name: str, start: Callable[[], Model], *, offered: bool, remedy: str) -> Model | None:
    """The model that `start` puts on CUDA and tries there, or None if the CPU is to run it.

    `offered` is whether the library offers CUDA, and `remedy` what to do if it does not.
    """
    wanted = wanted_device()
    if wanted == "cpu" or (wanted == "auto" and not offered):
        return None
    if not offered:
        raise ModelError(
            f"FAIRSHOT_DEVICE is cuda, but the embedder {name!r} finds no CUDA. {remedy}, "
            "or set FAIRSHOT_DEVICE=auto."
        )
    try:
        return start()
    # Drivers and libraries fail in many ways, with no common base.
    except Exception as error:
        failure = f"The embedder {name!r} cannot run on CUDA ({reason(error)})."
        if wanted == "cuda":
            raise ModelError(f"{failure} Mend that, or set FAIRSHOT_DEVICE=cpu.") from error
        logger.warning("%s It runs on the CPU. Set FAIRSHOT_DEVICE=cpu not to try.", failure)
        return None
