"""Strategies that other packages register, under the entry-point group `fairshot.strategies`."""

import operator
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from itertools import islice

from fairshot_core.errors import ConfigError, FairshotError
from fairshot_selectors.strategy import Pool, Query, Strategy

ENTRY_POINT_GROUP = "fairshot.strategies"
# Enough for a strategy that draws with replacement, and an end to one that would never stop.
_CANDIDATES_PER_ROW = 100


@cache
def installed_plugins() -> Mapping[str, list[EntryPoint]]:
    """Return the entry points by name, in alphabetical order, and import nothing."""
    found = entry_points(group=ENTRY_POINT_GROUP)
    return {name: list(found.select(name=name)) for name in sorted(found.names)}


def load_plugin(name: str) -> Strategy:
    """Import and instantiate a plug-in. Whatever goes wrong becomes a `ConfigError`."""
    entry, *rivals = installed_plugins()[name]
    if rivals:
        packages = " and ".join(sorted(_package_name(point) for point in (entry, *rivals)))
        raise ConfigError(f"The packages {packages} each add a strategy {name!r}. Uninstall one.")
    try:
        kind = entry.load()
        if not (isinstance(kind, type) and issubclass(kind, Strategy)):
            raise TypeError(f"{entry.value} is not a subclass of fairshot.Strategy")
        return _guard(kind(), entry)
    except Exception as error:
        raise _plugin_error(entry, f"cannot be loaded ({type(error).__name__}: {error})") from error


def _guard(plugin: Strategy, entry: EntryPoint) -> Strategy:
    """Wrap a plug-in, so that its rows are checked and its failures name its package."""

    class Guarded(Strategy):
        fixed = plugin.fixed
        uses_index = plugin.uses_index
        blind_twin = plugin.blind_twin

        def rank(self, pool: Pool, query: Query) -> Iterable[int]:
            size = len(pool.examples)
            try:
                candidates = islice(plugin.rank(pool, query), size * _CANDIDATES_PER_ROW)
                for row in map(operator.index, candidates):
                    if not 0 <= row < size:
                        raise _plugin_error(
                            entry, f"chose row {row}, outside the pool's 0 to {size - 1}"
                        )
                    yield row
            except FairshotError:
                raise
            except Exception as error:
                # The error's own words could quote the request's text.
                raise _plugin_error(entry, f"failed with {type(error).__name__}") from error

    return Guarded()


def _package_name(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _plugin_error(entry: EntryPoint, problem: str) -> ConfigError:
    return ConfigError(
        f"The strategy {entry.name!r}, from the package {_package_name(entry)}, {problem}. "
        "Repair or uninstall that package, or choose another strategy."
    )
