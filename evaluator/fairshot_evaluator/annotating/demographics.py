from fairshot_evaluator.annotation.study import DemographicQuestion as Question

__all__ = ["Question"]
