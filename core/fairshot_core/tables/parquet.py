"""Reading, writing and editing Parquet files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairshot_core.errors import InputError
from fairshot_core.tables.exports import class_names
from fairshot_core.tables.layout import normalize_table
from fairshot_core.tables.table import (
    MAX_CELL_CHARACTERS,
    Edits,
    Rewrite,
    RowNumbers,
    Table,
    cell_text,
    check_shape,
    check_unpacked,
    filled_cells,
    long_cell_error,
    parse_like,
)

_BATCH_ROWS = 64


def read_parquet(raw: bytes, source: str) -> Table:
    """Read a Parquet file. A struct's field becomes a column such as `author.gender`."""
    try:
        _check_size(raw, source)
        stored = pq.ParquetFile(pa.BufferReader(raw)).read()
        classes = class_names(stored.schema.metadata)
        while any(pa.types.is_struct(field.type) for field in stored.schema):
            stored = stored.flatten()
        named = [
            (name, _column_texts(column))
            for name, column in zip(stored.column_names, stored.columns, strict=True)
            if not name.startswith("__index_level_")  # pandas' own row numbers
        ]
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is a damaged Parquet file. Export it again.") from error
    for name, texts in named:
        if max(map(len, texts), default=0) > MAX_CELL_CHARACTERS:
            raise long_cell_error(f"{source}, column {name!r}")
    rows = list(zip(*(texts for _, texts in named), strict=True))
    names = tuple(name for name, _ in named)
    table = Table(source, names, rows, RowNumbers("row", range(1, len(rows) + 1)))
    empty_lists = {
        name.strip(): {number for number, own in enumerate(column.to_pylist(), 1) if own == []}
        for name, column in zip(stored.column_names, stored.columns, strict=True)
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    }
    return normalize_table(table).with_layout(class_names=classes, empty_lists=empty_lists)


def write_parquet(file: BinaryIO, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Write every column as strings."""
    arrays = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(columns))]
    pq.write_table(pa.Table.from_arrays(arrays, names=list(columns)), file)


def edit_parquet(raw: bytes, table: Table, edits: Edits) -> Iterator[Rewrite]:
    """Yield the edited file with its schema kept, unless a new value does not fit its type."""
    file = pq.ParquetFile(pa.BufferReader(raw))
    stored = file.read()
    changed = {row: _by_column_name(table, cells) for row, cells in edits.changed.items()}
    added = [_by_column_name(table, filled_cells(row)) for row in edits.added]
    kept = [at not in edits.removed for at in range(len(stored) + len(added))]
    codec = file.metadata.row_group(0).column(0).compression
    sink = pa.BufferOutputStream()
    try:
        columns = [
            _edit_column(field, column, changed, added)
            for field, column in zip(stored.schema, stored.columns, strict=True)
        ]
        pq.write_table(
            pa.Table.from_arrays(columns, schema=stored.schema).filter(kept),
            sink,
            compression="NONE" if codec == "UNCOMPRESSED" else codec,
        )
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return
    yield Rewrite(sink.getvalue().to_pybytes())


def _check_size(raw: bytes, source: str) -> None:
    """Refuse a file that would fill the memory once it is decoded."""
    metadata = pq.read_metadata(pa.BufferReader(raw))
    check_shape(source, rows=metadata.num_rows, columns=metadata.num_columns)
    chunks = [
        metadata.row_group(group).column(column)
        for group in range(metadata.num_row_groups)
        for column in range(metadata.num_columns)
    ]
    cells = sum(chunk.num_values for chunk in chunks)
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    check_unpacked(source, packed=len(raw), unpacked=unpacked, cells=cells)

    # A text that many rows repeat is stored once, so the sizes above leave its copies out.
    coded = {
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY" and any("DICT" in name for name in chunk.encodings)
    }
    file = pq.ParquetFile(pa.BufferReader(raw), read_dictionary=list(coded))
    copies = 0
    for group in range(metadata.num_row_groups):
        for column in file.read_row_group(group, columns=list(coded)).columns:
            copies += sum(map(_decoded_bytes, column.chunks))
    check_unpacked(source, packed=len(raw), unpacked=copies)

    # So is a start that a text shares with the one before. Only decoding them tells.
    delta = {chunk.path_in_schema for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings}
    file = pq.ParquetFile(pa.BufferReader(raw))
    for batch in file.iter_batches(_BATCH_ROWS, columns=list(delta)) if delta else ():
        copies += batch.nbytes
        check_unpacked(source, packed=len(raw), unpacked=copies)


def _decoded_bytes(array: Any) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_bytes, array.flatten()))
    return _decoded_bytes(array.values) if pa.types.is_nested(array.type) else 0


def _column_texts(column: Any) -> list[str]:
    if pa.types.is_float32(column.type):
        # Widened directly, 0.1 would become 0.100000001490116.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return [cell_text(value) for value in column.to_pylist()]


def _by_column_name(table: Table, cells: Mapping[int, str]) -> dict[str, str]:
    return {table.columns[column]: cell for column, cell in cells.items()}


def _edit_column(
    field: Any, column: Any, changed: Mapping[int, Mapping[str, str]], added: list[dict[str, str]]
) -> Any:
    name, is_coded = field.name.strip(), pa.types.is_dictionary(field.type)
    kind = field.type.value_type if is_coded else field.type
    order, values = list(range(len(column))), list[Any]()
    for row, cells in changed.items():
        if any(f"{cell}.".startswith(f"{name}.") for cell in cells):
            order[row] = len(column) + len(values)
            values.append(_edit_value(name, kind, column[row].as_py(), cells))
    order += range(len(column) + len(values), len(column) + len(values) + len(added))
    if name.startswith("__index_level_") and pa.types.is_integer(kind):  # pandas' row numbers
        first = max(column.drop_null().to_pylist(), default=-1) + 1
        values += range(first, first + len(added))
    else:
        values += [_edit_value(name, kind, None, cells) for cells in added]
    joined = pa.chunked_array([*column.cast(kind).chunks, pa.array(values, kind)], kind).take(order)
    if not is_coded:
        return joined
    # The categories keep their order, which may have a meaning, and those that no row uses.
    known = [chunk.dictionary for chunk in column.chunks]
    coded = pa.chunked_array([*known, *joined.chunks], kind).combine_chunks().dictionary_encode()
    return coded[sum(map(len, known)) :].cast(field.type)


def _edit_value(name: str, kind: Any, old: Any, cells: Mapping[str, str]) -> Any:
    if pa.types.is_struct(kind):
        return {
            child.name: _edit_value(
                f"{name}.{child.name}", child.type, (old or {}).get(child.name), cells
            )
            for child in kind
        }
    if name not in cells:
        return old
    if pa.types.is_nested(kind):
        return parse_like(cells[name], [])
    return pa.scalar(cells[name]).cast(kind).as_py()
