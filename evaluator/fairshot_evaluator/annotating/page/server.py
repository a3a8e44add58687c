from fairshot_evaluator.annotation.server import StudyServer as Server

__all__ = ["Server"]
