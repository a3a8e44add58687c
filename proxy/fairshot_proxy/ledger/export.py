"""The ledger as a CSV or Parquet file, written a part at a time however long it is."""

import csv
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from fairshot_core import outputs
from fairshot_core.errors import InputError
from fairshot_core.storage import atomic_write
from fairshot_core.tables import check_writable
from fairshot_core.tables.formulas import guard
from fairshot_core.tables.table import EMPTY_LIST
from fairshot_proxy.ledger.intake import group_column
from fairshot_proxy.ledger.records import TOKENS, LedgerRow
from fairshot_proxy.ledger.schema import stored_names

_ROWS_AT_ONCE = 20_000
_ACCOUNT = ("outcome", "setup", "strategy", "backend", "cache")
_DECISION = ("confidence", "source", "status", "asked")


def check_exportable(path: Path) -> None:
    """Raise InputError unless `path` is a new .csv or .parquet file, or an unedited export."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Cannot export to {path}. End its name with .csv or .parquet.")
    check_writable(path)
    if outputs.may_hold_work(path):
        raise InputError(
            f"{path} exists, and is not an export as Fairshot left it, so it may hold someone's "
            "work. Choose another name, or delete it."
        )


def export(
    path: Path,
    records: Iterable[LedgerRow],
    attributes: Sequence[str],
    *,
    multi_label: bool = False,
) -> int:
    """Write `path` whole or not at all, and return the number of rows.

    `label` is the gold label and `prediction` the model's, as `fairshot score` names them. A label
    from the teaching queue has a column of its own, so that it is not scored. An empty cell is
    one that nobody filled, so the set with no label is written `[]`.
    """
    check_exportable(path)
    columns = [
        *("id", "time", "task", "reference", "text", "text_hash", "prediction", "label", "sampled"),
        *(*map(group_column, attributes), *_ACCOUNT, "shots", *TOKENS, *_DECISION),
        *("checked_label", "taught_label"),
        *["multi_label"] * multi_label,
    ]
    written = 0

    def rows() -> Iterator[list[Any]]:
        nonlocal written
        for record in records:
            written += 1
            yield [
                *(
                    record.id,
                    datetime.fromtimestamp(record.time, UTC),
                    record.task,
                    record.reference,
                    record.text,
                ),
                *(
                    record.text_hash,
                    _spelled_out(record.label),
                    None if record.taught else _spelled_out(record.gold),
                    record.sampled,
                    *map(record.groups.get, attributes),
                ),
                *(getattr(record, name) for name in (*_ACCOUNT, "shots", *TOKENS, *_DECISION)),
                _spelled_out(record.checked_label),
                _spelled_out(record.gold) if record.taught else None,
                *[True] * multi_label,
            ]

    with atomic_write(path) as scratch:
        (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(scratch, columns, rows())
        check_exportable(path)  # Someone may have saved it in the meantime.
    outputs.record_beside(path)
    return written


def _spelled_out(cell: str | None) -> str | None:
    return EMPTY_LIST if cell == "" else cell


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as body:
        writer = csv.writer(body, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(columns)
        plain = all(map(str.isascii, columns))
        for row in rows:
            cells = list(map(_cell, row))
            plain = plain and all(map(str.isascii, cells))
            writer.writerow(cells)
        body.seek(0)
        # Excel needs the byte-order mark to see UTF-8. Other programs are happier without it.
        with path.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
            shutil.copyfileobj(body, file)


def _cell(value: object) -> str:
    match value:
        case str():
            return guard(value)
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            return value.isoformat(timespec="milliseconds")
        case list():
            return stored_names(value)
    return str(value)


def _write_parquet(path: Path, columns: Sequence[str], rows: Iterator[Sequence[Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds: Mapping[str, Any] = dict.fromkeys(TOKENS, pa.int64()) | {
        "time": pa.timestamp("us", "UTC"),
        "sampled": pa.bool_(),
        "asked": pa.bool_(),
        "confidence": pa.float64(),
        "multi_label": pa.bool_(),
        "shots": pa.list_(pa.string()),
    }
    schema = pa.schema([(name, kinds.get(name, pa.string())) for name in columns])
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while part := list(islice(rows, _ROWS_AT_ONCE)):
            writer.write_table(pa.table(list(map(list, zip(*part, strict=True))), schema=schema))
