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
from fairshot_selectors.selection import SelectionOptions
from fairshot_selectors.strategies import OPTIMIZED


class Selector:
    """Picks the shots that a task with the same pool and settings would, with no server.

    Creating one reads the pool, and builds or loads its index if the strategy needs one. It can
    then be used from any thread.

    Args:
        pool: The labelled examples: a file's path, a pandas or polars frame, an Arrow table, or a
            list of dicts.
        strategy: The name of a built-in strategy or of a plug-in.
        k: How many shots to pick.
        seed: The seed of the strategy's random choices.
        embedder: "static", or a sentence-transformers or model2vec model by its name on the hub or
            its folder. The default and "paraphrase-multilingual-MiniLM-L12-v2" need no torch.
        retrieval: What makes a text near: meaning ("dense"), spelling ("lexical") or both
            ("hybrid").
        shots: The ids of the examples that the strategy "optimized" gives, as `tune` found them.
        text_column: The pool's column with the text. The default is `text`.
        label_column: Its column with the label, or a yes-or-no column for each label. The default
            is `label`.
        group_columns: Its column or columns with a group. The default is `group`, if it has one.
        multi_label: Whether a text has any number of labels, joined by `;` or in a list.
        state: The folder to keep the index in. The default is the user's cache folder.

    Raises:
        FairshotError: The pool cannot be read, a setting is wrong, or the embedder cannot be
            loaded.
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
        label_column: str | Sequence[str] | None = None,
        group_columns: str | Sequence[str] = (),
        multi_label: bool = False,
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
        multi_label = multi_label or bool(columns.yes_no_columns)
        rows = dataset_from(table, columns=columns, multi_label=multi_label)
        self._selector = selector.ShotSelector(rows, embedder=embedder, folder=folder)
        listed = self._selector.rows_of(list(map(str, shots)))
        self._options = SelectionOptions(retrieval=retrieval, listed=listed)
        self._selector.prepare(strategy, retrieval)

    def select(self, text: str, *, group: str | Mapping[str, str] | None = None) -> list[Example]:
        """Pick the shots for one text.

        Args:
            text: The text to classify.
            group: The text's group, or its group under each attribute, as in `{"gender": "f"}`. Of
                the built-in strategies, only the `within` ones use it.

        Returns:
            The shots, best first: `k` of them, unless the pool has fewer distinct texts or the
            strategy gives fewer, as "zero-shot" does.
        """
        given = group if isinstance(group, Mapping) else {DEFAULT_ATTRIBUTE: group}
        groups = {
            name_key(name): cell_text(value) for name, value in given.items() if cell_text(value)
        }
        plan = self._selector.plan(self._strategy, groups)
        return self._selector.select(
            cell_text(text), plan, k=self._k, seed=self._seed, options=self._options
        )
