"""The search for a task's best set-up, behind `fairshot tune`.

`prompts` proposes ways of asking the backend, `sample` picks the rows and measures on them,
`candidates` turns answers into set-ups, `choice` picks one, `search` spends the budget on all that,
through a `runner` and by `race`s, and `report` says what was found. `certify` then finds the
cascade, for `cascade_report`, and `alone` is all the tuning of a task that asks no backend.

The options are here, where they are cheap to import.
"""

from collections.abc import Sequence
from dataclasses import dataclass

DEFAULT_BUDGET = 1000
SMALLEST_BUDGET = 100
DEFAULT_MAX_F1_LOSS = 0.02
DEFAULT_MAX_GROUP_LOSS, SMALLEST_GROUP_LOSS = 0.05, 0.001


@dataclass(frozen=True, slots=True, kw_only=True)
class TuningOptions:
    """What the user asks of a search."""

    budget: int = DEFAULT_BUDGET
    """The most requests. Cached ones count, so that a second try takes the same course for free."""
    max_f1_loss: float = DEFAULT_MAX_F1_LOSS
    """How much macro-F1 a fairer set-up may give up against the most accurate one."""
    strategies: Sequence[str] = ()
    """The only strategies that may be chosen, or none to allow all."""
    allow_group: bool = False
    """Whether to try the strategies that need each request's group."""
    rule: bool | None = None
    """Whether the choice must have a decision rule (True), must have none, or may have one."""
    keep_prompt: bool = False
    """Whether to try no other prompt, and only fit a rule for the task's own."""
    cascade: bool | None = None
    """Whether to certify a cascade. By default, only if the task serves one."""
    max_group_loss: float | None = None
    """The share of a group's requests that a cascade may lose. By default, what it may today."""
    derive: Sequence[str] = ()
    """The derived attributes whose groups count in the choice, and in a cascade's promise."""
    seed: int = 0
    """Seeds the split of the rows and the drawing of fixed shots."""
