"""Edits to a Parquet file that keep its schema."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fairshot_core.tables.editing.edits import Edits, Rewrite, filled_cells, typed_like
from fairshot_core.tables.table import Table


def rewrites(raw: bytes, table: Table, edits: Edits) -> Iterator[Rewrite]:
    """None if a new value does not fit its column's type."""
    file = pq.ParquetFile(pa.BufferReader(raw))
    stored = file.read()
    changed = {row: _named(table, cells) for row, cells in edits.changed.items()}
    added = [_named(table, filled_cells(row)) for row in edits.added]
    codec = file.metadata.row_group(0).column(0).compression
    sink = pa.BufferOutputStream()
    try:
        columns = [
            _column(field, column, changed, added)
            for field, column in zip(stored.schema, stored.columns, strict=True)
        ]
        pq.write_table(
            pa.Table.from_arrays(columns, schema=stored.schema),
            sink,
            compression="NONE" if codec == "UNCOMPRESSED" else codec,
        )
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return
    yield Rewrite(sink.getvalue().to_pybytes())


def _named(table: Table, cells: Mapping[int, str]) -> dict[str, str]:
    return {table.columns[column]: cell for column, cell in cells.items()}


def _column(
    field: Any, column: Any, changed: Mapping[int, Mapping[str, str]], added: list[dict[str, str]]
) -> Any:
    name, is_coded = field.name.strip(), pa.types.is_dictionary(field.type)
    kind = field.type.value_type if is_coded else field.type
    order, values = list(range(len(column))), list[Any]()
    for row, cells in changed.items():
        if any(f"{it}.".startswith(f"{name}.") for it in cells):
            order[row] = len(column) + len(values)
            values.append(_value(name, kind, column[row].as_py(), cells))
    order += range(len(column) + len(values), len(column) + len(values) + len(added))
    if name.startswith("__index_level_") and pa.types.is_integer(kind):  # pandas' row numbers
        first = max(column.drop_null().to_pylist(), default=-1) + 1
        values += range(first, first + len(added))
    else:
        values += [_value(name, kind, None, cells) for cells in added]
    joined = pa.chunked_array([*column.cast(kind).chunks, pa.array(values, kind)], kind).take(order)
    if not is_coded:
        return joined
    # The categories keep their order, which may have a meaning, and those that no row uses.
    known = [chunk.dictionary for chunk in column.chunks]
    coded = pa.chunked_array([*known, *joined.chunks], kind).combine_chunks().dictionary_encode()
    return coded[sum(map(len, known)) :].cast(field.type)


def _value(name: str, kind: Any, old: Any, cells: Mapping[str, str]) -> Any:
    if pa.types.is_struct(kind):
        return {
            it.name: _value(f"{name}.{it.name}", it.type, (old or {}).get(it.name), cells)
            for it in kind
        }
    if name not in cells:
        return old
    if pa.types.is_nested(kind):
        return typed_like(cells[name], [])
    return pa.scalar(cells[name]).cast(kind).as_py()
