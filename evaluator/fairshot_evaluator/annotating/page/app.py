from fairshot_evaluator.annotation.server import build_app

__all__ = ["build_app"]
