"""Re-exports from `fairshot_evaluator.evaluation`."""

from fairshot_evaluator.evaluation import run_plan, sample

__all__ = ["run_plan", "sample"]
