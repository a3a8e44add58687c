"""Results as text for a terminal."""

from fairshot_evaluator.terminal.classification import render_classification
from fairshot_evaluator.terminal.summary import render

__all__ = ["render", "render_classification"]
