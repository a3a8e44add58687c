"""Re-exports from `fairshot_evaluator.sweep`."""

from fairshot_evaluator.sweep import Plan, plan

__all__ = ["Plan", "plan"]
