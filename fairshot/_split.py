"""Splitting a labelled file into train, dev and test files. Nothing here prints."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fairshot._project import LabelledFile
from fairshot_core.columns import expected_names, label_positions, text_columns
from fairshot_core.config import (
    Columns,
    TaskConfig,
    load_config,
)
from fairshot_core.datasets import pool_from, split_examples, usable_rows
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.outputs import back_up_if_rows_lost
from fairshot_core.records import Dataset
from fairshot_core.tables import Table, check_writable, read_table, write_table
from fairshot_core.tables.table import Edits
from fairshot_core.task_kind import choose_columns_and_kind

UNLABELLED = "unlabelled"
"""The part of a split that takes the rows without a text and one label."""

_KEPT_SUFFIXES = (".json", ".jsonl", ".parquet")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class SplitResult:
    """What `split` read and wrote."""

    file: LabelledFile
    task_name: str | None
    """The task whose settings the file was read with, if the configuration has one for it."""
    task: TaskConfig
    parts: Mapping[str, list[int]]
    """The positions of each part's examples in the file's dataset."""
    paths: Mapping[str, Path]
    copies: int
    """How many rows have a copy or a near copy."""


def split_file(
    file: Path,
    folder: Path,
    *,
    dev: float,
    test: float,
    seed: int,
    named: Columns,
    config: Path,
    force: bool,
    multi_label: bool | None = None,
) -> SplitResult:
    """Write a file's rows to train, dev and test files, and keep near copies together.

    Args:
        file: The labelled texts.
        folder: Where the new files go.
        dev: The share of the rows for dev, which may be 0.
        test: The share of the rows for test.
        seed: The seed of the random order.
        named: The columns that the user named.
        config: The configuration, if it exists. A task whose pool is `file` or the new train file
            lends its settings.
        force: Replace the files of an earlier split.
        multi_label: Whether a text has any number of labels. By default, as the task has it, or
            else as the file shows.
    """
    from fairshot_core.duplicates import duplicate_families

    shares = _shares(dev, test)
    suffix = file.suffix.lower() if file.suffix.lower() in _KEPT_SUFFIXES else ".csv"
    every_path = {part: folder / f"{part}{suffix}" for part in ("train", "dev", "test", UNLABELLED)}
    name, task, source = _read_to_split(file, every_path["train"], named, config, multi_label)
    table, dataset = source.table, source.dataset
    usable = usable_rows(
        table, source.columns, task.input, task.labels, multi_label=dataset.multi_label
    )
    if dataset.multi_label:
        table = _with_agreed_labels(source, usable)
    paths = {part: every_path[part] for part in shares}
    if len(usable) < len(table.rows):
        paths[UNLABELLED] = every_path[UNLABELLED]
    unwritten = (path for part, path in every_path.items() if part not in paths)
    stale = [path for path in unwritten if path.exists() and not path.samefile(file)]
    _check_split_paths(list(paths.values()), stale, file, force=force)

    families, templated = duplicate_families([example.text for example in dataset.examples])
    if templated:
        log.warning(
            f"{templated:,} texts resemble each other as if made from a template. They are too "
            "many to keep in one file, so only the closest copies among them stay together, and "
            "test figures may flatter the model."
        )
    parts = split_examples(
        dataset.examples, families, shares, seed=seed, multi_label=dataset.multi_label
    )
    _check_parts(dataset, parts)
    _write_parts(table, {part: [usable[at] for at in parts[part]] for part in parts}, paths)
    for path in stale:
        log.warning(
            f"{path} is not part of this split, and may share rows with the new files. "
            "If an earlier split left it, delete it."
        )
    copies = sum(size for size in Counter(families).values() if size > 1)
    return SplitResult(
        file=source, task_name=name, task=task, parts=parts, paths=paths, copies=copies
    )


def _shares(dev: float, test: float) -> dict[str, float]:
    if not (dev >= 0 and test > 0 and dev + test < 1):
        raise ConfigError(
            "--dev and --test are shares such as 0.2. --test must be above 0, and the two must "
            "add up to less than 1, so that rows are left for train."
        )
    shares = {"train": 1 - dev - test, "dev": dev, "test": test}
    return {part: share for part, share in shares.items() if share}


def _read_to_split(
    file: Path, train: Path, named: Columns, config: Path, multi_label: bool | None
) -> tuple[str | None, TaskConfig, LabelledFile]:
    """Read a file with the settings of the task that it belongs to, or else with the defaults."""
    tasks = load_config(config).tasks if config.exists() else {}
    owners = (
        (name, task)
        for pool in (file, train)
        for name, task in tasks.items()
        if task.pool and task.pool.resolve() == pool.resolve()
    )
    name, task = next(owners, None) or (None, TaskConfig(pool=file))
    columns = task.columns.model_copy(update=named.model_dump(exclude_none=True))
    table = read_table(file, expected=expected_names(columns, task.input))
    is_pool = task.pool is not None and task.pool.resolve() == file.resolve()
    if name and (is_pool or _has_columns(table, columns, task.input)):
        if multi_label not in (None, task.multi_label):
            raise ConfigError(
                f"The task {name!r} reads this file, so its `multi_label` decides. "
                "Change that, or leave the flag out."
            )
        named = columns
    else:
        columns, multi_label = choose_columns_and_kind(table, named, multi_label)
        name, task = None, TaskConfig(pool=file, multi_label=multi_label)
    dataset = pool_from(table, task.model_copy(update={"columns": columns}))
    return name, task, LabelledFile(table=table, dataset=dataset, columns=columns, named=named)


def _with_agreed_labels(file: LabelledFile, usable: list[int]) -> Table:
    """Put an export's labels in its cells, since the new files will not have each annotator's."""
    table = file.table
    position = label_positions(table, file.columns, forgiving=False)[0]
    if table.columns[position] not in table.layout.ballots:
        return table
    gold = zip(usable, file.dataset.examples, strict=True)
    edits = Edits(changed={at: {position: example.label} for at, example in gold})
    return replace(table, rows=edits.rows_after(table))


def _has_columns(table: Table, columns: Columns, input: str | None) -> bool:
    names = [
        *text_columns(columns, input),
        *(columns.yes_no_columns or [columns.label_column or "label"]),
        columns.id,
        *(columns.group or ()),
    ]
    return all(
        table.find(name) is not None for name in (*names, *columns.answer_fields.values()) if name
    )


def _check_split_paths(paths: list[Path], stale: list[Path], file: Path, *, force: bool) -> None:
    for path in paths:
        check_writable(path)
        if path.exists() and path.samefile(file):
            raise InputError(f"The split would replace {file} itself. Name a folder with --out.")
    if not force and (existing := [str(path) for path in paths if path.exists()]):
        raise InputError(
            f"The split would replace {', '.join(existing)}. "
            "Name another folder with --out, or add --force."
        )
    if stale and not force:
        raise InputError(
            f"{', '.join(map(str, stale))} would be taken for part of this split. "
            "Name another folder with --out, or add --force to leave it there."
        )


def _check_parts(dataset: Dataset, parts: dict[str, list[int]]) -> None:
    if empty := [part for part, positions in parts.items() if not positions]:
        raise InputError(
            f"{dataset.source} has too few distinct texts for each label to fill "
            f"{' and '.join(empty)}. Add rows, or use it whole: `fairshot init --pool FILE`, then "
            "`fairshot eval TASK`, which leaves each row out of its own shots."
        )


def _write_parts(table: Table, parts: dict[str, list[int]], paths: dict[str, Path]) -> None:
    left_over = sorted(set(range(len(table.rows))).difference(*parts.values()))
    for path in paths.values():
        back_up_if_rows_lost(path, table.columns, table.rows)
    for part, path in paths.items():
        write_table(path, table.columns, [table.rows[at] for at in parts.get(part, left_over)])
