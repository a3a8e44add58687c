"""The strategies by name: the built-in ones, and those that other packages register."""

import logging
from collections.abc import Mapping
from functools import cache

from fairshot_core.errors import ConfigError, unknown
from fairshot_selectors.strategies.diversity import Diversity, WithinDiversity
from fairshot_selectors.strategies.plugins import installed_plugins, load_plugin
from fairshot_selectors.strategies.sampling import (
    Optimized,
    Representative,
    Uniform,
    Within,
    ZeroShot,
)
from fairshot_selectors.strategies.similarity import Balanced, Fair, Similarity, WithinSimilarity
from fairshot_selectors.strategy import Strategy

log = logging.getLogger(__name__)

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
    """List the built-in strategies, then the plug-ins. A broken one gets a warning instead."""
    names = list(BUILT_IN)
    for name in installed_plugins():
        if name in BUILT_IN or name in ALIASES:
            log.warning("The plug-in strategy %r is ignored: a built-in one has its name.", name)
            continue
        try:
            names.append(canonical_strategy(name))
        except ConfigError as error:
            log.warning("%s", error)
    return names


def canonical_strategy(name: str) -> str:
    """Resolve an alias, and raise `ConfigError` if the strategy cannot be used."""
    load_strategy(name)
    return ALIASES.get(name, name)


def needs_group(name: str) -> bool:
    """Tell whether the strategy's choice depends on the request's group."""
    return load_strategy(name).blind_twin is not None


def retrieves(name: str) -> bool:
    """Tell whether the strategy looks for rows that are near the request's text."""
    strategy = load_strategy(name)
    return strategy.uses_index and not strategy.fixed


@cache
def load_strategy(name: str) -> Strategy:
    """Return the one instance of a strategy. A plug-in is imported on the first call."""
    strategy = _find(name)
    twin = strategy.blind_twin
    if twin is not None and (twin not in _known_names() or _find(twin).blind_twin is not None):
        raise ConfigError(
            f"The plug-in strategy {name!r} has blind_twin = {twin!r}. "
            "That must name a strategy that needs no group, such as 'random'."
        )
    return strategy


def _find(name: str) -> Strategy:
    if built_in := BUILT_IN.get(ALIASES.get(name, name)):
        return built_in
    if name not in installed_plugins():
        raise ConfigError(unknown("strategy", name, _known_names()))
    return load_plugin(name)


def _known_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *installed_plugins()]))
