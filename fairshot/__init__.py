"""Few-shot selection for LLM classifiers, measured by group.

What this module exports is Fairshot's whole Python API. `docs/python.md` shows it in use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairshot._api import (
        Classification,
        Evaluation,
        Slices,
        SwapTest,
        classify,
        create_app,
        evaluate,
        score,
        slices,
        swap,
    )
    from fairshot._classifier import Classifier, TextDecision
    from fairshot._selector import Selector
    from fairshot_core.errors import FairshotError
    from fairshot_core.records import Example
    from fairshot_selectors.strategy import Pool, Query, Strategy

__all__ = [
    "Classification",
    "Classifier",
    "Evaluation",
    "Example",
    "FairshotError",
    "Pool",
    "Query",
    "Selector",
    "Slices",
    "Strategy",
    "SwapTest",
    "TextDecision",
    "classify",
    "create_app",
    "evaluate",
    "score",
    "slices",
    "swap",
]

# Each name is imported when first used, so that the command line starts quickly.
_HOMES = {
    "Classification": "fairshot._api",
    "Classifier": "fairshot._classifier",
    "TextDecision": "fairshot._classifier",
    "Evaluation": "fairshot._api",
    "Example": "fairshot_core.records",
    "FairshotError": "fairshot_core.errors",
    "Pool": "fairshot_selectors.strategy",
    "Query": "fairshot_selectors.strategy",
    "Selector": "fairshot._selector",
    "Slices": "fairshot._api",
    "Strategy": "fairshot_selectors.strategy",
    "classify": "fairshot._api",
    "create_app": "fairshot._api",
    "evaluate": "fairshot._api",
    "score": "fairshot._api",
    "slices": "fairshot._api",
    "swap": "fairshot._api",
    "SwapTest": "fairshot._api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairshot' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
