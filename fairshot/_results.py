"""Re-exports from `fairshot._api`."""

from fairshot._api import Classification, Evaluation

__all__ = ["Classification", "Evaluation"]
