"""Re-exports from `fairshot._evaluation`."""

from fairshot._evaluation import Job, evaluate, finish_folder

__all__ = ["Job", "evaluate", "finish_folder"]
