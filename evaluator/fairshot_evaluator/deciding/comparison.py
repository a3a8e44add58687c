"""Re-exports from `fairshot_evaluator.compare`."""

from fairshot_evaluator.compare import compare_runs

__all__ = ["compare_runs"]
