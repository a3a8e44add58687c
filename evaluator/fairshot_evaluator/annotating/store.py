from fairshot_evaluator.annotation.store import StudyStore as Store

__all__ = ["Store"]
