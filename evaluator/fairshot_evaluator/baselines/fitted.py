"""What every baseline is, once it has learnt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Fitted:
    predict: Callable[[Sequence[str]], list[str]]
    """From texts alone, so that no test label or group can reach a prediction."""
    settings: Mapping[str, Any]
    """What was given and what was chosen, to be saved with the run."""
