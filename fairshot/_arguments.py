"""The forms that the Python API's arguments may take."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from fairshot_core.config import Columns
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


def columns_named(text: str | None, label: str | None, groups: str | Sequence[str]) -> Columns:
    """Build the `Columns` from the API's column arguments."""
    return Columns(text=text, label=label, group=listed(groups) or None)
