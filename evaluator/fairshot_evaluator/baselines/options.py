"""The kinds of baseline, and the settings of the fine-tuned ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from fairshot_core.errors import ConfigError, unknown

ALL_KINDS = "all"
_DEVICES = ("auto", "cpu", "cuda")


class Kind(StrEnum):
    RANDOM = "random"
    MAJORITY = "majority"
    PROBE = "probe"
    FINETUNED = "finetuned"
    FINETUNED_FAIR = "finetuned-fair"

    @property
    def run_name(self) -> str:
        """A strategy is called `random` too, and the two must be able to share a report."""
        return "random-classifier" if self is Kind.RANDOM else self.value

    @property
    def needs_dev(self) -> bool:
        return self not in (Kind.RANDOM, Kind.MAJORITY)

    @property
    def needs_torch(self) -> bool:
        return self in (Kind.FINETUNED, Kind.FINETUNED_FAIR)


def kinds_named(names: Sequence[str]) -> list[Kind]:
    """Each once, in the order given."""
    choices = [*(kind.value for kind in Kind), ALL_KINDS]
    for name in names:
        if name not in choices:
            raise ConfigError(unknown("kind", name, choices))
    return list(Kind) if ALL_KINDS in names else [Kind(name) for name in dict.fromkeys(names)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Training:
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    device: str = "auto"
    epochs: int = 3
    learning_rate: float = 5e-5
    batch_size: int = 32
    max_tokens: int = 256
    bf16: bool = False
    """Several times faster where the processor has bfloat16, and far slower where it has not."""

    def __post_init__(self) -> None:
        if self.device not in _DEVICES:
            raise ConfigError(unknown("device", self.device, _DEVICES))
        _require(self.epochs >= 1, "--epochs", "at least 1")
        _require(0 < self.learning_rate <= 1, "--learning-rate", "above 0 and at most 1")
        _require(self.batch_size >= 1, "--batch-size", "at least 1")
        _require(self.max_tokens >= 8, "--max-tokens", "at least 8")


@dataclass(frozen=True, slots=True, kw_only=True)
class Fairness:
    """The loss gains `weight * max(0, ε - target)` after `burn_in` epochs."""

    weight: float = 0.1
    rate: float = 0.1
    """The share of the running counts that each batch replaces."""
    target: float = 0.0
    burn_in: float = 0.5

    def __post_init__(self) -> None:
        _require(0 < self.weight < math.inf, "--fair-weight", "a number above 0")
        _require(0 < self.rate <= 1, "--fair-rate", "above 0 and at most 1")
        _require(0 <= self.target < math.inf, "--fair-target", "a number, 0 or more")
        _require(0 <= self.burn_in < math.inf, "--burn-in", "a number, 0 or more")


def _require(holds: bool, flag: str, rule: str) -> None:
    if not holds:
        raise ConfigError(f"{flag} must be {rule}.")
