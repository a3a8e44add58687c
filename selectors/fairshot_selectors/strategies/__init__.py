"""The strategies by name: the built-in ones, a module each, and those of other packages."""

import logging
from collections.abc import Mapping
from functools import cache

from fairshot_core.errors import ConfigError, unknown
from fairshot_selectors.strategies import plugins
from fairshot_selectors.strategies.diversity import Diversity, WithinDiversity
from fairshot_selectors.strategies.sampling import (
    Optimized,
    Representative,
    Uniform,
    Within,
    ZeroShot,
)
from fairshot_selectors.strategies.similarity import Balanced, Fair, Similarity, WithinSimilarity
from fairshot_selectors.strategy import Strategy

logger = logging.getLogger(__name__)

ZERO_SHOT = "zero-shot"
OPTIMIZED = "optimized"
BUILT_IN: Mapping[str, Strategy] = {
    ZERO_SHOT: ZeroShot(),
    "random": Uniform(),
    "similarity": Similarity(),
    "diversity": Diversity(),
    "representative": Representative(),
    "within": Within(),
    "within-similarity": WithinSimilarity(),
    "within-diversity": WithinDiversity(),
    "balanced": Balanced(),
    "fair": Fair(),
    OPTIMIZED: Optimized(),
}
ALIASES = {"stratified": "representative"}


def strategy_names() -> list[str]:
    """The built-in strategies, then the plug-ins. A broken plug-in is left out, with a warning."""
    names = list(BUILT_IN)
    for name in plugins.installed():
        if name in BUILT_IN or name in ALIASES:
            logger.warning("The plug-in strategy %r is ignored: a built-in one has its name.", name)
            continue
        try:
            names.append(canonical_strategy(name))
        except ConfigError as error:
            logger.warning("%s", error)
    return names


def canonical_strategy(name: str) -> str:
    """`name`, or the name that it is an alias of. Raises ConfigError if it cannot be used."""
    load_strategy(name)
    return ALIASES.get(name, name)


def needs_group(name: str) -> bool:
    """Whether the strategy's choice depends on the request's group."""
    return load_strategy(name).blind_twin is not None


def retrieves(name: str) -> bool:
    """Whether the strategy looks for rows that are near the request's text."""
    strategy = load_strategy(name)
    return strategy.uses_index and not strategy.fixed


@cache
def load_strategy(name: str) -> Strategy:
    strategy = _find(name)
    twin = strategy.blind_twin
    if twin is not None and (twin not in _known() or _find(twin).blind_twin is not None):
        raise ConfigError(
            f"The plug-in strategy {name!r} has blind_twin = {twin!r}. "
            "That must name a strategy that needs no group, such as 'random'."
        )
    return strategy


def _find(name: str) -> Strategy:
    if built_in := BUILT_IN.get(ALIASES.get(name, name)):
        return built_in
    if name not in plugins.installed():
        raise ConfigError(unknown("strategy", name, _known()))
    return plugins.load(name)


def _known() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *plugins.installed()]))
