"""Parquet files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fairshot_core.errors import InputError
from fairshot_core.tables.cells import cell_text
from fairshot_core.tables.layout import square
from fairshot_core.tables.table import Places, Table


def read_parquet(raw: bytes, source: str) -> Table:
    try:
        stored = pq.ParquetFile(pa.BufferReader(raw)).read()
        while any(pa.types.is_struct(field.type) for field in stored.schema):
            stored = stored.flatten()
        named = [
            (name, _texts(column))
            for name, column in zip(stored.column_names, stored.columns, strict=True)
            if not name.startswith("__index_level_")  # pandas' own row numbers
        ]
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is a damaged Parquet file. Export it again.") from error
    rows = list(zip(*(texts for _, texts in named), strict=True))
    names = tuple(name for name, _ in named)
    return square(Table(source, names, rows, Places("row", range(1, len(rows) + 1))))


def write_parquet(path: Path, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    arrays = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(columns))]
    with path.open("wb") as file:
        pq.write_table(pa.Table.from_arrays(arrays, names=list(columns)), file)


def _texts(column: Any) -> list[str]:
    if pa.types.is_float32(column.type):
        # Widened directly, 0.1 would become 0.100000001490116.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return [cell_text(value) for value in column.to_pylist()]
