"""Taking erased replies out of every file that they were learned into, the history's too."""

import glob
import json
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeAlias

from fairshot_core import learned
from fairshot_core.columns import expected_names
from fairshot_core.config import Columns, Config
from fairshot_core.errors import ConfigError, InputError, RunStoppedError
from fairshot_core.history import TaskHistory, locked, text_mark
from fairshot_core.storage import atomic_write, remove_abandoned
from fairshot_core.tables.editing import open_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import Edits, clean_cell

ErasedAmong: TypeAlias = Callable[[set[str]], set[str]]
"""Given some replies' ids, gives those that have been erased."""

# Learned rows, and a cascade's. Both are JSON, with `rows` that may each name a `reply`.
_SUFFIXES = (learned.SUFFIX, ".rows")


class StillLearnedError(RunStoppedError):
    """A file that holds an erased text cannot be changed. It is safe to try again."""


def erase_from_files(config: Config, erased_among: ErasedAmong) -> None:
    """Raises StillLearnedError."""
    try:
        if TaskHistory.of_every_task(config.state) or _files_of_rows(config):
            with locked(config.state):
                erase_while_locked(config, erased_among)
    except OSError as error:
        raise StillLearnedError(f"Cannot change {error.filename}: {error.strerror}.") from None
    except (ConfigError, InputError, RunStoppedError) as error:
        raise StillLearnedError(str(error)) from None


def erase_while_locked(config: Config, erased_among: ErasedAmong) -> None:
    """The same, for a command that holds the history's lock."""
    histories = TaskHistory.of_every_task(config.state)
    for folder in (config.folder, *(history.copies for history in histories)):
        remove_abandoned(folder)
    added = {history: history.replies_in_pool_file() for history in histories}
    gone = {
        history: erased_among(set(marks)) if marks else set() for history, marks in added.items()
    }
    # `tune` may have copied such a text from the pool's file to a cascade's rows.
    texts = {added[history][reply] for history in histories for reply in gone[history]}
    for path in _files_of_rows(config):
        _erase_rows(path, erased_among, texts)
    for history, marks in added.items():
        if erased := gone[history]:
            _erase_from_pools(config, history, {marks[reply] for reply in erased})
            for version in history.versions():
                if not version.replies.keys().isdisjoint(erased):
                    kept = {key: version.replies[key] for key in version.replies.keys() - erased}
                    history.save(version.model_copy(update={"replies": kept}))


def _files_of_rows(config: Config) -> set[Path]:
    """Those in use, those that a command has left beside them, and the history's copies."""
    tasks = config.tasks.values()
    named = [path for task in tasks for path in (task.learned, task.rule) if path]
    folders = {config.folder, *(path.parent for path in named)}
    folders |= {history.copies for history in TaskHistory.of_every_task(config.state)}
    found = {path for folder in folders for end in _SUFFIXES for path in folder.glob(f"*{end}")}
    return found | {task.learned for task in tasks if task.learned and task.learned.exists()}


def _erase_rows(path: Path, erased_among: ErasedAmong, marks: Collection[str]) -> None:
    try:
        content = json.loads(path.read_bytes())
        rows = [row for row in content["rows"] if not (marks and text_mark(row["text"]) in marks)]
        replies = {row["reply"] for row in rows if row.get("reply")}
    except (ValueError, TypeError, KeyError, AttributeError, IsADirectoryError):
        return  # It is some other program's.
    erased = erased_among(replies) if replies else set()
    if erased or len(rows) < len(content["rows"]):
        content["rows"] = [row for row in rows if row.get("reply") not in erased]
        with atomic_write(path.resolve()) as scratch:
            scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="ascii")


def _erase_from_pools(config: Config, history: TaskHistory, marks: set[str]) -> None:
    """Remove the rows that `pool add` took from a review, from the pool's file and its copies."""
    task = config.tasks.get(history.task)
    if task and task.pool and task.pool.exists():
        expected, pool = expected_names(task.columns, task.input), task.pool.resolve()
        _erase_table_rows(pool, expected, marks, is_copy=False)
        for backup in pool.parent.glob(f"{glob.escape(pool.stem)}.backup-*{pool.suffix}"):
            _erase_table_rows(backup, expected, marks, is_copy=True)
    copies = {each.files["pool"]: each for each in history.versions() if "pool" in each.files}
    for name, version in copies.items():
        columns = Columns.model_validate(version.settings.get("columns", {}))
        expected = expected_names(columns, version.settings.get("input"))
        if version.setup:  # Or it may be no table at all.
            _erase_table_rows(history.copies / name, expected, marks, is_copy=True)


def _erase_table_rows(
    path: Path, expected: Iterable[str], marks: Collection[str], *, is_copy: bool
) -> None:
    with suppress_warnings(), open_table(path, expected=list(expected), for_writing=True) as file:
        found = frozenset(
            at
            for at, row in enumerate(file.table.rows)
            if any(text_mark(clean_cell(cell)) in marks for cell in row)
        )
        if not found:
            return
        rewrite, _ = file.rewrite(Edits(removed=found))
        if rewrite.loss and not is_copy:  # The backup that this calls for would keep the text.
            raise StillLearnedError(
                f"Delete {file.table.place(min(found))} by hand. If Fairshot did, {rewrite.loss}."
            )
        with atomic_write(path.resolve()) as scratch:
            scratch.write_bytes(rewrite.content)
