from fairshot_evaluator.annotation.study import StudySettings as Settings

__all__ = ["Settings"]
