"""What the user asks of a search."""

from collections.abc import Sequence
from dataclasses import dataclass

DEFAULT_BUDGET = 3000
SMALLEST_BUDGET = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    budget: int = DEFAULT_BUDGET
    """Requests, cached ones included, so that a second try takes the same course for free."""
    max_f1_loss: float = 0.02
    strategies: Sequence[str] = ()
    """The only ones that may be chosen. Empty for all."""
    allow_group: bool = False
    rule: bool | None = None
    """Whether the choice must have a decision rule, must have none, or may have one."""
    keep_prompt: bool = False
    seed: int = 0
