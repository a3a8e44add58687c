"""Setting a project up: its first configuration, its train, dev and test files, and its indexes.

Nothing here prints.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import tomlkit
from tomlkit.items import InlineTable
from tomlkit.items import Table as TomlTable

from fairshot._config import replace_config
from fairshot_core.columns import choose_columns, expected_names, text_columns
from fairshot_core.config import (
    DEFAULT_EMBEDDER,
    EMBEDDED_MODEL,
    EXAMPLE_MODEL,
    Columns,
    Config,
    TaskConfig,
    load_config,
    validate,
)
from fairshot_core.config.loading import toml_text
from fairshot_core.datasets import dataset_from, read_task_file, split_examples, usable_rows
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.outputs import back_up_if_rows_lost
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset, Example
from fairshot_core.storage import atomic_write, back_up
from fairshot_core.tables import Table, check_writable, read_table, write_table
from fairshot_core.tables.exports import ACCEPT_MEANS

if TYPE_CHECKING:
    from fairshot._start import Start
    from fairshot_selectors.selector import ShotSelector

UNLABELLED = "unlabelled"
"""The part of a split that takes the rows without a text and one label."""

_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY"}
_BACKEND_OPTIONS = ("model", "base_url", "api_key_env")
_KEPT_SUFFIXES = (".json", ".jsonl", ".parquet")
_MAX_ROWS_MODELLED_UNASKED = 100_000  # The model needs every row's n-grams in memory.

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledFile:
    """A user's file of labelled texts, and which of its columns were taken for what."""

    table: Table
    dataset: Dataset
    columns: Columns
    named: Columns
    """Those of the `columns` that the user or the task named. The others were recognised."""


@dataclass(frozen=True, slots=True, kw_only=True)
class InitResult:
    """What `init` read and wrote."""

    pool: LabelledFile
    reasons: Sequence[str]
    """Why the task starts as it does, in a clause for each choice."""
    instruction: str | None
    backend: str | None
    """The name of the task's backend, if the file has any."""
    other_tasks: Sequence[str]
    min_support: int
    backup: Path | None
    """The configuration as it was, if anything in it was replaced."""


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


def backend_settings(
    model: str | None, base_url: str | None, api_key_env: str | None
) -> dict[str, str]:
    """Turn the options of `init` into a backend's keys. There are none for the embedded model."""
    if model is None and (base_url or api_key_env):
        flag = "--base-url" if base_url else "--api-key-env"
        raise ConfigError(f"{flag} needs --model, the name of the model to ask there.")
    if base_url and not api_key_env:
        api_key_env = _KEY_VARIABLES.get(host_of(base_url))
    settings = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
    return {key: value for key, value in settings.items() if value is not None}


def init_config(
    path: Path,
    *,
    task: str,
    pool: Path,
    named: Columns,
    backend: Mapping[str, str],
    force: bool,
    progress: Progress,
) -> InitResult:
    """Check a pool, choose how a task for it starts, and write that to a configuration.

    Args:
        path: The configuration file. If it exists, the task is added to it.
        task: What to call the task.
        pool: The file of labelled texts.
        named: The columns that the user named. The others are recognised.
        backend: What `backend_settings` returned.
        force: Replace the file, or only this task if the file has it among others.
        progress: Reports the progress of trying embedders.
    """
    from fairshot._start import choose_start, yes_or_no_question

    if path.resolve() == pool.resolve():
        raise ConfigError(f"The configuration would replace the pool, {pool}. Change --config.")
    settings = {"tasks": {task: {"pool": pool}}, "backends": {"main": backend} if backend else {}}
    defaults = validate(Config, settings, source="The options").task(task)
    existing = _config_to_join(path, task, force=force)
    original = toml_text(path) if existing else ""

    table = read_table(pool, expected=expected_names(named))
    columns = choose_columns(table, named)
    dataset = dataset_from(table, columns=columns)
    _check_labels(dataset)
    start = choose_start(dataset, progress)
    instruction = _prodigy_instruction(table) or yes_or_no_question(
        dataset.labels, column=columns.label or "label", task=task
    )
    section = _starter_task(path_from(path, pool), columns, instruction, start)
    if existing:
        text, backend_name = _with_task(original, existing, task, section, backend)
        backup = back_up(path) if task in existing.tasks and text != original else None
        replace_config(path, original, text)
    else:
        text, backend_name = _starter_config(task, section, backend), "main" if backend else None
        differs = path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") != text.encode()
        backup = back_up(path) if differs else None
        with atomic_write(path, private=False) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return InitResult(
        pool=LabelledFile(table=table, dataset=dataset, columns=columns, named=named),
        reasons=start.reasons,
        instruction=instruction,
        backend=backend_name,
        other_tasks=[name for name in existing.tasks if name != task] if existing else [],
        min_support=defaults.min_support,
        backup=backup,
    )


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
    """
    from fairshot_core.duplicates import duplicate_families

    shares = _shares(dev, test)
    suffix = file.suffix.lower() if file.suffix.lower() in _KEPT_SUFFIXES else ".csv"
    every_path = {part: folder / f"{part}{suffix}" for part in ("train", "dev", "test", UNLABELLED)}
    name, task, source = _read_to_split(file, every_path["train"], named, config)
    table, dataset = source.table, source.dataset
    usable = usable_rows(table, source.columns, task.input, task.labels)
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
    parts = split_examples(dataset.examples, families, shares, seed=seed)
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


def read_checked_pool(config: Config, name: str) -> Dataset:
    """Read a task's pool, once its strategy is known to exist."""
    from fairshot_selectors.strategies import canonical_strategy

    task = config.task(name)
    try:
        canonical_strategy(task.strategy)
    except ConfigError as error:
        raise ConfigError(f"tasks.{name}.strategy: {error}") from error
    return read_task_file(task)


def update_index(config: Config, name: str, pool: Dataset, progress: Progress) -> dict[str, Any]:
    """Build or update a task's index and pool model, and return what `index --json` prints."""
    from fairshot_selectors.embedders import find_embedder
    from fairshot_selectors.selector import ShotSelector

    def named(description: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return progress(f"{name}: {description}", total)

    task = config.task(name)
    update = None
    if _needs_vectors(task):
        embedder, folder = find_embedder(task.embedder), config.state / "indexes"
        selector = ShotSelector(pool, embedder=embedder, folder=folder, progress=named)
        update = selector.retriever.dense.update()
        _build_pool_model(task, selector, named)
    return {
        "name": name,
        "embedder": task.embedder,
        "rows": len(pool.examples),
        "embedded": update.embedded if update else 0,
        "reused": update.reused if update else 0,
        "labels": _count_labels(pool, pool.examples),
        "attributes": {attribute: _count_groups(pool, attribute) for attribute in pool.attributes},
    }


def columns_setting(columns: Columns) -> InlineTable:
    """Return the value of a task's `columns` key."""
    mapping = tomlkit.inline_table()
    for role, name in columns.model_dump(exclude_none=True).items():
        mapping[role] = name[0] if role == "group" and len(name) == 1 else name
    return mapping


def path_from(config: Path, file: Path) -> str:
    """Spell `file` relative to the configuration, so that the two can be moved together."""
    try:
        path = Path(os.path.relpath(file.parent.resolve() / file.name, config.parent.resolve()))
    except ValueError:  # Another drive, on Windows.
        path = file.resolve()
    return f"./{path.as_posix()}" if str(path).startswith("~") else path.as_posix()


def host_of(url: str) -> str:
    """Return an address's host, or "" for a bad one, which the configuration's check reports."""
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _check_labels(pool: Dataset) -> None:
    if len(pool.labels) < 2:
        raise InputError(
            f"Every row of {pool.source} has the label {pool.labels[0][:60]!r}, and a task needs "
            "at least two. Add rows with another, or name another column with --label-column."
        )
    if len(pool.labels) > max(20, len(pool.examples) / 2):
        log.warning(
            f"{pool.source} has {len(pool.labels):,} labels in {len(pool.examples):,} rows. "
            "If that is the wrong column, name the right one with --label-column."
        )


def _prodigy_instruction(table: Table) -> str | None:
    """Word an instruction for a Prodigy export whose classes are accept and reject.

    Left to itself, a model would take `accept` for harmless, even under the label "toxic".
    """
    position = table.find(ACCEPT_MEANS)
    label = "" if position is None else max(row[position] for row in table.rows)
    if not label:
        return None
    return f"Does the label '{label}' apply to the text? Answer accept if so, and reject if not."


def _config_to_join(path: Path, task: str, *, force: bool) -> Config | None:
    """Load the configuration that the task is to join, or return None if it gets a new one."""
    if not path.exists():
        return None
    try:
        config = load_config(path)
    except ConfigError as error:
        if force:
            return None
        raise ConfigError(
            f"{error} Correct that, write another file with --config, or replace it with --force."
        ) from error
    if force:
        return config if len(config.tasks) > 1 else None
    if task in config.tasks:
        raise ConfigError(
            f"{path} already exists, and has the task {task!r}. Name a new one with --task, "
            "or start this one afresh with --force."
        )
    return config


def _with_task(
    text: str, config: Config, task: str, section: TomlTable, backend: Mapping[str, str]
) -> tuple[str, str | None]:
    """Add a task to a configuration's text. Return that, and its backend if the file names any."""
    name = _backend_name(config, task, backend)
    if name not in config.backends:
        if len(config.backends) == 1:
            text = _naming_its_backend(text, config)
        text = _set_table(text, "backends", name, _starter_backend(backend))
    if len({name, *config.backends}) > 1:
        section["backend"] = name
    text = _set_table(text, "tasks", task, section)
    return text, name if tomlkit.parse(text).get("backends") else None


def _naming_its_backend(text: str, config: Config) -> str:
    """Have all that uses the only backend name it, and so keep it when another is added."""
    [(name, backend)] = config.backends.items()
    document = tomlkit.parse(text)
    for task in config.tasks:
        document.get("tasks", {})[task].setdefault("backend", name)
    document.setdefault("passthrough", name)
    text = tomlkit.dumps(document)
    if document.get("backends"):
        return text
    return _set_table(text, "backends", name, _starter_backend({"model": backend.model}))


def _backend_name(config: Config, task: str, backend: Mapping[str, str]) -> str:
    """Name the backend that the options describe: one that the file has, or else a new one."""
    if not backend:
        chosen = config.tasks[task].backend if task in config.tasks else None
        return chosen or next(iter(config.backends))
    for name, settings in config.backends.items():
        if all(getattr(settings, key) == backend.get(key) for key in _BACKEND_OPTIONS):
            return name
    names = chain(["main", task], (f"{task}-{number}" for number in count(2)))
    return next(name for name in names if name not in config.backends)


def _set_table(text: str, parent: str, name: str, table: TomlTable) -> str:
    document = tomlkit.parse(text)
    holder = document.get(parent, {})
    if isinstance(holder, InlineTable):
        holder[name] = tomlkit.inline_table()
        holder[name].update(table.unwrap())
    elif name in holder:
        holder[name] = table
    else:
        # At the end: among dotted keys, tomlkit puts a table where it swallows those that follow.
        return f"{text.rstrip()}\n\n{tomlkit.dumps({parent: {name: table}})}"
    return tomlkit.dumps(document)


def _starter_config(task: str, section: TomlTable, backend: Mapping[str, str]) -> str:
    document = tomlkit.document()
    document.add(tomlkit.comment("Fairshot's settings. Paths are relative to this file."))
    document["version"] = 1
    document.add(tomlkit.nl())
    if backend:
        document["backends"] = {"main": _starter_backend(backend)}
    else:
        for line in (
            f"With no backend, {EMBEDDED_MODEL} runs on this machine. To use another model:",
            "[backends.main]",
            f'model = "{EXAMPLE_MODEL}"',
            'base_url = "https://api.openai.com/v1"',
            'api_key_env = "OPENAI_API_KEY"',
        ):
            document.add(tomlkit.comment(line))
    document["tasks"] = {task: section}
    return tomlkit.dumps(document)


def _starter_backend(backend: Mapping[str, str]) -> TomlTable:
    table = tomlkit.table()
    table.update(backend)
    if "base_url" in backend and "api_key_env" not in backend:
        for line in (
            "No key is sent to this address. If it needs one, set one of these:",
            'api_key_env = "NAME"  # the environment variable that holds the key',
            "forward_key = true  # pass on each caller's own key",
        ):
            table.add(tomlkit.comment(line))
    return table


def _starter_task(
    pool: str, columns: Columns, instruction: str | None, start: "Start"
) -> TomlTable:
    task = tomlkit.table()
    embedder, retrieval = start.search
    settings = (
        ("pool", pool, "the labelled examples that shots are picked from"),
        ("columns", columns_setting(columns), "the file's own names"),
        ("instruction", instruction, "what the labels mean"),
        ("strategy", start.strategy, "compare them with `fairshot eval TASK --strategy all`"),
        ("embedder", embedder != DEFAULT_EMBEDDER and embedder, "the default reads only English"),
        ("retrieval", retrieval != "dense" and retrieval, "by meaning and by spelling"),
        ("k", 10, "shots in each prompt"),
        ("reply", "label", 'answer with the bare label; "original" keeps the model\'s words'),
    )
    for key, value, comment in settings:
        if value:
            task[key] = tomlkit.item(value).comment(comment)
    return task


def _shares(dev: float, test: float) -> dict[str, float]:
    if not (dev >= 0 and test > 0 and dev + test < 1):
        raise ConfigError(
            "--dev and --test are shares such as 0.2. --test must be above 0, and the two must "
            "add up to less than 1, so that rows are left for train."
        )
    shares = {"train": 1 - dev - test, "dev": dev, "test": test}
    return {part: share for part, share in shares.items() if share}


def _read_to_split(
    file: Path, train: Path, named: Columns, config: Path
) -> tuple[str | None, TaskConfig, LabelledFile]:
    """Read a file with the settings of the task that it belongs to, or else with the defaults."""
    tasks = load_config(config).tasks if config.exists() else {}
    owners = (
        (name, task)
        for pool in (file, train)
        for name, task in tasks.items()
        if task.pool.resolve() == pool.resolve()
    )
    name, task = next(owners, None) or (None, TaskConfig(pool=file))
    columns = task.columns.model_copy(update=named.model_dump(exclude_none=True))
    table = read_table(file, expected=expected_names(columns, task.input))
    if name and (task.pool.resolve() == file.resolve() or _has_columns(table, columns, task.input)):
        named = columns
    else:
        name, task, columns = None, TaskConfig(pool=file), choose_columns(table, named)
    dataset = dataset_from(
        table, columns=columns, input=task.input, labels=task.labels, groups=task.groups
    )
    return name, task, LabelledFile(table=table, dataset=dataset, columns=columns, named=named)


def _has_columns(table: Table, columns: Columns, input: str | None) -> bool:
    names = [
        *text_columns(columns, input),
        columns.label or "label",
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


def _needs_vectors(task: TaskConfig) -> bool:
    """Tell whether a task embeds. With lexical retrieval, only k-means or a pool model does."""
    from fairshot_selectors.strategies import load_strategy, retrieves

    clusters = load_strategy(task.strategy).uses_index and not retrieves(task.strategy)
    return task.retrieval != "lexical" or clusters or task.uses_pool_model


def _build_pool_model(task: TaskConfig, selector: "ShotSelector", progress: Progress) -> None:
    """Train the pool model that the task's rule weighs, or else the one that `tune` starts from."""
    from fairshot_selectors.decision.pool_model import PoolModel
    from fairshot_selectors.decision.rule import read_rule

    if task.rule:
        read_rule(task.rule).pool_model(selector, same_pool=False, progress=progress)
    elif task.uses_pool_model or len(selector.pool.examples) <= _MAX_ROWS_MODELLED_UNASKED:
        PoolModel.load(selector, progress=progress)


def _count_labels(pool: Dataset, examples: Iterable[Example]) -> dict[str, int]:
    counts = Counter(example.label for example in examples)
    return {label: counts[label] for label in pool.labels}


def _count_groups(pool: Dataset, attribute: str) -> dict[str, Any]:
    members: dict[str | None, list[Example]] = defaultdict(list)
    for example in pool.examples:
        members[example.groups.get(attribute)].append(example)
    return {
        "groups": {
            group: _count_labels(pool, members[group]) for group in sorted(filter(None, members))
        },
        "no_group": _count_labels(pool, members[None]),
    }
