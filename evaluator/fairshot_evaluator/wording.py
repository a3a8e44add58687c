"""Re-exports from `fairshot_evaluator.reports.text`."""

from fairshot_evaluator.reports.text import counted

__all__ = ["counted"]
