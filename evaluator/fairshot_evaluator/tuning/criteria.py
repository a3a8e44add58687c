"""Re-exports from `fairshot_evaluator.tuning.sample`."""

from fairshot_evaluator.tuning.sample import Sample
from fairshot_selectors.decision.rule import NO_LABEL

__all__ = ["NO_LABEL", "Sample"]
