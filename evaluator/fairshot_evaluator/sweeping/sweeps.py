"""Re-exports from `fairshot_evaluator.sweep`."""

from fairshot_evaluator.sweep import Sweep, variants

__all__ = ["Sweep", "variants"]
