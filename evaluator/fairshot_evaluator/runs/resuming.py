"""Re-exports from `fairshot_evaluator.evaluation`."""

from fairshot_evaluator.evaluation import (
    default_folder,
    exclusive,
    has_answers,
    journal_of,
    remove_if_unused,
)

__all__ = ["default_folder", "exclusive", "has_answers", "journal_of", "remove_if_unused"]
