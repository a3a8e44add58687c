"""Shot selection without a server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from platformdirs import user_cache_path

from fairshot._arguments import Data, PathLike, columns_named, source_of
from fairshot_core.columns import expected_names
from fairshot_core.config import DEFAULT_EMBEDDER, Retrieval
from fairshot_core.datasets import dataset_from
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Example
from fairshot_core.tables import as_table
from fairshot_core.tables.table import cell_text
from fairshot_selectors import selector
from fairshot_selectors.rules import Choosing
from fairshot_selectors.strategies import OPTIMIZED


class Selector:
    """Picks the shots that a task with the same pool and settings would. Safe from any thread.

    The index is kept in `state`, or else in the user's cache folder.
    """

    def __init__(
        self,
        pool: Data,
        *,
        strategy: str = "similarity",
        k: int = 10,
        seed: int = 0,
        embedder: str = DEFAULT_EMBEDDER,
        retrieval: Retrieval = "dense",
        shots: Sequence[str] = (),
        text_column: str | None = None,
        label_column: str | None = None,
        group_columns: str | Sequence[str] = (),
        state: PathLike | None = None,
    ) -> None:
        if k < 0:
            raise ConfigError(f"`k` must be at least 0, not {k}.")
        if retrieval not in get_args(Retrieval):
            raise ConfigError(unknown("retrieval", str(retrieval), get_args(Retrieval)))
        if strategy == OPTIMIZED and not shots:
            raise ConfigError("The strategy 'optimized' needs the `shots` that `tune` found.")
        columns = columns_named(text_column, label_column, group_columns)
        table = as_table(source_of(pool), expected=expected_names(columns))
        folder = Path(state or user_cache_path("fairshot")) / "indexes"
        self._strategy, self._k, self._seed = strategy, k, seed
        self._selector = selector.Selector(
            dataset_from(table, columns=columns), embedder=embedder, folder=folder
        )
        listed = self._selector.rows_of([str(it) for it in shots])
        self._choosing = Choosing(retrieval=retrieval, listed=listed)
        self._selector.prepare(strategy, retrieval)

    def select(self, text: str, *, group: str | Mapping[str, str] | None = None) -> list[Example]:
        """The shots for `text`, best first. Only the `within` strategies look at `group`."""
        given = group if isinstance(group, Mapping) else {DEFAULT_ATTRIBUTE: group}
        groups = {name_key(name): cell_text(it) for name, it in given.items() if cell_text(it)}
        plan = self._selector.plan(self._strategy, groups)
        return self._selector.select(
            cell_text(text), plan, k=self._k, seed=self._seed, choosing=self._choosing
        )
