"""Changing cells and adding or removing rows in a user's own file, and leaving the rest as it is.

Writing the table out anew would lose titles, notes, other sheets, formulas, types and the encoding,
and would show every row as changed in a diff. So each format's module edits its own files, and a
plain rewrite is the last resort, with a backup. Nothing is saved that does not read back as meant.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairshot_core.decoding import decode
from fairshot_core.errors import InputError
from fairshot_core.storage import atomic_write, back_up, remove_abandoned
from fairshot_core.tables.delimited import edit_delimited
from fairshot_core.tables.exports import decode_export
from fairshot_core.tables.json_records import edit_json
from fairshot_core.tables.reading import (
    parse_stored,
    parse_table,
    read_bytes,
    suppress_warnings,
)
from fairshot_core.tables.table import Edits, Rewrite, Table, filled_cells, same_cell
from fairshot_core.tables.writing import table_bytes

_LOCK_TIMEOUT_SECONDS = 120


class TableFile:
    """A table's file as it was when opened, from which an edited one is made and saved."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        self._path, self._expected = path, expected
        self._raw = read_bytes(path)
        self._stored = parse_stored(self._raw, path, expected)
        self._export = decode_export(self._stored, expected)
        self.table = self._export.table if self._export else self._stored

    def rewrite(self, edits: Edits) -> tuple[Rewrite, Table]:
        """Return the most faithful new content, and its table. The file must have a row."""
        if not (wanted := edits.rows_after(self.table)):
            raise InputError(f"{self.table.source} would have no row left, so it was not changed.")
        with suppress_warnings():
            for rewrite in self._rewrites(edits):
                with suppress(InputError):
                    table = parse_table(rewrite.content, self._path, self._expected)
                    if table.columns == self.table.columns and _same_rows(table.rows, wanted):
                        return rewrite, table
        raise InputError(
            f"{self.table.source} would not read back as it should with these rows, so nothing "
            "was changed. Save it as JSON Lines, which can hold any text, and try again."
        )

    def save(self, rewrite: Rewrite, *, keep_old: bool = False) -> Path | None:
        """Replace the file, whole or not at all, and return the backup if one was made.

        A backup is made with `keep_old`, and whenever the rewrite loses something.
        """
        path = self._path.resolve()  # A link stays a link.
        backup = None
        try:
            with atomic_write(path) as scratch:
                scratch.write_bytes(rewrite.content)
                if path.read_bytes() != self._raw:
                    raise InputError(
                        f"Another program changed {self.table.source} meanwhile, so nothing was "
                        "saved. Run this again."
                    )
                if rewrite.loss or keep_old:
                    backup = back_up(path)
        except OSError as error:
            raise InputError(
                f"Cannot write {self.table.source}: {error.strerror}. It is unchanged. If another "
                "program has it open, close it."
            ) from error
        return backup

    def overwrites(self, edits: Edits) -> bool:
        """Tell whether the edits replace anything that the file says, or only add to it."""
        return any(
            self._stored.rows[row][column].strip() not in ("", cell)
            for row, cells in self._to_stored_edits(edits).changed.items()
            for column, cell in cells.items()
        )

    def _to_stored_edits(self, edits: Edits) -> Edits:
        """Translate edits into the file's own columns, which differ in an export."""
        export, stored = self._export, self._stored
        if export is None:
            return edits
        changed = {
            at: export.encode(cells, stored.rows[at])
            for row, cells in edits.changed.items()
            for at in export.stored_rows[row]
        }
        blank = [""] * len(stored.columns)
        added = (export.encode(filled_cells(row), blank) for row in edits.added)
        removed = frozenset(at for row in edits.removed for at in export.stored_rows[row])
        return Edits(
            changed, [[new.get(at, "") for at in range(len(blank))] for new in added], removed
        )

    def _rewrites(self, wanted: Edits) -> Iterator[Rewrite]:
        """Yield ways to save the edits, from the most faithful to a plain new table."""
        table, edits = self._stored, self._to_stored_edits(wanted)
        if table.layout.format == "workbook":
            from fairshot_core.tables.workbook import edit_workbook

            yield from edit_workbook(self._raw, table, edits)
            suffix, loss = ".xlsx", "it holds only the table, with no other sheet or formatting"
        elif table.layout.format == "parquet":
            from fairshot_core.tables.parquet import edit_parquet

            yield from edit_parquet(self._raw, table, edits)
            suffix, loss = ".parquet", "a value did not fit its column's type, so all are now text"
        elif table.layout.format == "json":
            yield from self._text_rewrites(edit_json, edits)
            suffix = ".json" if self._path.suffix.lower() == ".json" else ".jsonl"
            loss = "it is now a plain list of records, whose values are text"
        else:
            yield from self._text_rewrites(edit_delimited, edits)
            suffix = ".tsv" if table.layout.delimiter == "\t" else ".csv"
            loss = f"it is now plain UTF-8 {suffix[1:].upper()}, with no titles or notes"
        content = table_bytes(suffix, self.table.columns, wanted.rows_after(self.table))
        yield Rewrite(content, loss)

    def _text_rewrites(
        self, edit: Callable[[str, Table, Edits], Iterator[str]], edits: Edits
    ) -> Iterator[Rewrite]:
        """Yield the edited text in its own encoding, then as UTF-8 if that was Windows-1252."""
        text, own = decode(self._raw, self.table.source)
        losses: dict[str, str | None] = {own: None}
        if own == "cp1252":
            losses["utf-8-sig"] = "it is now UTF-8, to hold the new text"
        for encoding, loss in losses.items():
            for edited in edit(text, self._stored, edits):
                with suppress(UnicodeEncodeError):
                    yield Rewrite(edited.encode(encoding), loss)


@contextmanager
def open_table(
    path: Path, *, expected: Sequence[str] = (), for_writing: bool
) -> Iterator[TableFile]:
    """Open a table for editing. With `for_writing`, other writers wait until the block ends."""
    with ExitStack() as held:
        if for_writing and path.is_file():
            real = path.resolve()
            if not (os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)):
                raise InputError(f"Cannot write {path}: it or its folder is read-only.")
            try:
                lock = real.with_name(f".{real.name}.lock")
                held.enter_context(FileLock(lock, timeout=_LOCK_TIMEOUT_SECONDS))
            except Timeout:
                raise InputError(f"Another command is changing {path}. Try again later.") from None
            remove_abandoned(real.parent)
        yield TableFile(path, expected)


def _same_rows(read: Sequence[Sequence[str]], written: Sequence[Sequence[str]]) -> bool:
    return len(read) == len(written) and all(
        first == second or all(map(same_cell, first, second))
        for first, second in zip(read, written, strict=True)
    )
