"""The kinds of baseline, and the settings of the fine-tuned ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from fairshot_core.errors import ConfigError, unknown

ALL_KINDS = "all"
_DEVICES = ("auto", "cpu", "cuda")


class BaselineKind(StrEnum):
    """A value of `--kind`."""

    RANDOM = "random"
    MAJORITY = "majority"
    PROBE = "probe"
    FINETUNED = "finetuned"
    FINETUNED_FAIR = "finetuned-fair"

    @property
    def run_name(self) -> str:
        """The run's name. A strategy is called `random` too, and may share a report."""
        return "random-classifier" if self is BaselineKind.RANDOM else self.value

    @property
    def needs_dev(self) -> bool:
        """Whether the model is chosen on development rows."""
        return self not in (BaselineKind.RANDOM, BaselineKind.MAJORITY)

    @property
    def needs_torch(self) -> bool:
        """Whether the model is a fine-tuned encoder."""
        return self in (BaselineKind.FINETUNED, BaselineKind.FINETUNED_FAIR)


def parse_kinds(names: Sequence[str]) -> list[BaselineKind]:
    """Return the kinds with these names, each once, in the order given."""
    choices = [*(kind.value for kind in BaselineKind), ALL_KINDS]
    for name in names:
        if name not in choices:
            raise ConfigError(unknown("kind", name, choices))
    return (
        list(BaselineKind)
        if ALL_KINDS in names
        else [BaselineKind(name) for name in dict.fromkeys(names)]
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingOptions:
    """How an encoder is fine-tuned.

    Attributes:
        encoder: A model's name on the hub, or its folder.
        device: "cpu", "cuda", or "auto" for CUDA where torch finds it.
        epochs: The number of passes over the training rows.
        learning_rate: The rate at its peak, after the warm-up.
        batch_size: The number of rows in a step.
        max_tokens: Where the encoder stops reading a text.
        bf16: Compute in bfloat16, which is several times faster on hardware that has it, and far
            slower on other hardware.
    """

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    device: str = "auto"
    epochs: int = 3
    learning_rate: float = 5e-5
    batch_size: int = 32
    max_tokens: int = 256
    bf16: bool = False

    def __post_init__(self) -> None:
        if self.device not in _DEVICES:
            raise ConfigError(unknown("device", self.device, _DEVICES))
        _require(self.epochs >= 1, "--epochs", "at least 1")
        _require(0 < self.learning_rate <= 1, "--learning-rate", "above 0 and at most 1")
        _require(self.batch_size >= 1, "--batch-size", "at least 1")
        _require(self.max_tokens >= 8, "--max-tokens", "at least 8")


@dataclass(frozen=True, slots=True, kw_only=True)
class FairnessOptions:
    """The fairness loss, `weight * max(0, ε - target)`, which `FairnessLoss` explains.

    The paper tried weights of 0.01 and 0.1, rates of 0.9, 0.1 and 0.01, and burn-ins of 0.5 and 1.

    Attributes:
        weight: λ, the weight of the loss.
        rate: ρ, the share of the running counts that each batch replaces. A lower one gives a
            steadier ε and a weaker pull.
        target: The ε that goes unpenalised.
        burn_in: The number of epochs before the loss starts.
    """

    weight: float = 0.1
    rate: float = 0.1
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
