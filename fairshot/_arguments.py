"""The forms that the Python API's arguments may take."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from fairshot_core.config import Columns
from fairshot_core.names import name_key
from fairshot_core.tables import Table
from fairshot_core.tables.reading import table_from_frame

PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Any
"""A file's path, a pandas or polars frame, an Arrow table, or a list of dicts."""


def source_of(data: Data) -> Path | Table:
    """Return a path as a `Path`, and anything else as a table."""
    return Path(data) if isinstance(data, str | os.PathLike) else table_from_frame(data)


def listed(names: str | Sequence[str]) -> tuple[str, ...]:
    """Return one name, or several, as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


def label_columns(names: str | Sequence[str] | None) -> str | tuple[str, ...] | None:
    """Return the label's column, or several yes-or-no columns, as `Columns` takes them."""
    distinct = tuple({name_key(name): name for name in listed(names or ())}.values())
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def columns_named(
    text: str | None, label: str | Sequence[str] | None, groups: str | Sequence[str]
) -> Columns:
    """Build the `Columns` from the API's column arguments."""
    return Columns(text=text, label=label_columns(label), group=listed(groups) or None)
