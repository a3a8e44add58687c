"""Re-exports from `fairshot_evaluator.audit.traffic`."""

from fairshot_evaluator.audit.traffic import ends

__all__ = ["ends"]
