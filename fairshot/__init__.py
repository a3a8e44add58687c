"""Few-shot selection for LLM classifiers, measured by group.

What this module exports is Fairshot's whole Python API. `docs/python.md` shows it in use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairshot_core.errors import FairshotError
    from fairshot_core.records import Example
    from fairshot_selectors.strategy import Pool, Query, Strategy

__all__ = ["Example", "FairshotError", "Pool", "Query", "Strategy"]

# Each name is imported when first used, so that the command line starts quickly.
_HOMES = {
    "Example": "fairshot_core.records",
    "FairshotError": "fairshot_core.errors",
    "Pool": "fairshot_selectors.strategy",
    "Query": "fairshot_selectors.strategy",
    "Strategy": "fairshot_selectors.strategy",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairshot' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
