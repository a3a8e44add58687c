"""Setting a project up: its first configuration and its indexes. Nothing here prints."""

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

from fairshot._config import add_backend, replace_config, set_table
from fairshot._history import recording
from fairshot_core.columns import expected_names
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
from fairshot_core.datasets import dataset_from, read_task_file
from fairshot_core.derived import DERIVABLE
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.history import Change
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset, Example
from fairshot_core.storage import atomic_write, back_up
from fairshot_core.tables import Table, read_table
from fairshot_core.tables.exports import ACCEPT_MEANS
from fairshot_core.task_kind import choose_columns_and_kind

if TYPE_CHECKING:
    from fairshot._start import Start
    from fairshot_selectors.selector import ShotSelector

RETENTION_DAYS = 30
"""How long a task that starts without a pool keeps its requests' texts."""

_DERIVE = ("derive", list(DERIVABLE), "measure recall by these, for want of groups")
_BARE_LABEL = ("reply", "label", 'answer with the bare label; "original" keeps the model\'s words')
_SEVERAL = "a text has any number of labels, or none"
_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY"}
_BACKEND_OPTIONS = ("model", "base_url", "api_key_env")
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

    pool: LabelledFile | None
    labels: Sequence[str]
    multi_label: bool
    reasons: Sequence[str]
    """Why the task starts as it does, in a clause for each choice."""
    instruction: str | None
    backend: str | None
    """The name of the task's backend, if the file has any."""
    other_tasks: Sequence[str]
    min_support: int
    backup: Path | None
    """The configuration as it was, if anything in it was replaced."""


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
    pool: Path | None,
    labels: Sequence[str] | None,
    named: Columns,
    backend: Mapping[str, str],
    force: bool,
    progress: Progress,
    multi_label: bool | None = None,
) -> InitResult:
    """Check a pool, choose how a task for it starts, and write that to a configuration.

    Args:
        path: The configuration file. If it exists, the task is added to it.
        task: What to call the task.
        pool: The file of labelled texts, or None for a task that is to learn from its traffic.
        labels: The task's labels. By default, the pool's.
        named: The columns that the user named. The others are recognised.
        backend: What `backend_settings` returned.
        force: Replace the file, or only this task if the file has it among others.
        progress: Reports the progress of trying embedders.
        multi_label: Whether a text has any number of labels. By default, what the pool shows.
    """
    from fairshot._start import choose_start, yes_or_no_question

    if pool and path.resolve() == pool.resolve():
        raise ConfigError(f"The configuration would replace the pool, {pool}. Change --config.")
    own = {"pool": pool, "labels": labels, "multi_label": bool(multi_label)}
    settings = {"tasks": {task: own}, "backends": {"main": backend} if backend else {}}
    defaults = validate(Config, settings, source="The options").task(task)
    existing = _config_to_join(path, task, force=force)
    original = toml_text(path) if existing else ""

    if pool is None:
        file, reasons, names = None, [], defaults.labels or ()
        instruction = yes_or_no_question(names, column="label", task=task)
        section = _task_without_pool(names, instruction, bool(multi_label))
    else:
        table = read_table(pool, expected=expected_names(named))
        columns, multi_label = choose_columns_and_kind(table, named, multi_label, labels or ())
        dataset = dataset_from(
            table, columns=columns, labels=defaults.labels, multi_label=multi_label
        )
        _check_labels(dataset)
        start = choose_start(dataset, progress)
        file = LabelledFile(table=table, dataset=dataset, columns=columns, named=named)
        reasons, names = list(start.reasons), dataset.labels
        instruction = _prodigy_instruction(table) or yes_or_no_question(
            names, column=columns.label_column or "label", task=task
        )
        section = _starter_task(
            path_from(path, pool), columns, defaults.labels, instruction, start, dataset
        )

    with recording(path, [task], Change(command="init")):
        if existing:
            text, backend_name = _with_task(original, existing, task, section, backend)
            backup = back_up(path) if task in existing.tasks and text != original else None
            replace_config(path, original, text)
        else:
            text, backend_name = (
                _starter_config(task, section, backend),
                "main" if backend else None,
            )
            same = not path.is_file() or path.read_bytes().replace(b"\r\n", b"\n") == text.encode()
            backup = None if same else back_up(path)
            with atomic_write(path, private=False) as scratch:
                scratch.write_text(text, encoding="utf-8")
    return InitResult(
        pool=file,
        labels=names,
        multi_label=bool(multi_label),
        reasons=reasons,
        instruction=instruction,
        backend=backend_name,
        other_tasks=[name for name in existing.tasks if name != task] if existing else [],
        min_support=defaults.min_support,
        backup=backup,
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
    embedder, folder = find_embedder(task.embedder), config.state / "indexes"
    selector = ShotSelector(pool, embedder=embedder, folder=folder, progress=named)
    update = None
    if pool.examples and _needs_vectors(task):
        update = selector.retriever.dense.update()
        _build_pool_model(task, selector, named)
    if pool.examples and task.ask != "never":  # So that `serve` has nothing left to build.
        selector.prepare(task.strategy, "hybrid" if task.rule else task.retrieval)
    return {
        "name": name,
        "embedder": task.embedder,
        "rows": len(pool.examples),
        "embedded": update.embedded if update else 0,
        "reused": update.reused if update else 0,
        "labels": _count_labels(pool, pool.examples),
        "attributes": {attribute: _count_groups(pool, attribute) for attribute in pool.attributes},
    } | ({"multi_label": True} if pool.multi_label else {})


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
        rows = f"Every {'labelled ' * pool.multi_label}row of {pool.source}"
        raise InputError(
            f"{rows} has the label {pool.labels[0][:60]!r}, and a task needs "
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
        text = add_backend(text, name, _starter_backend(backend))
    if len({name, *config.backends}) > 1:
        section["backend"] = name
    text = set_table(text, "tasks", task, section)
    return text, name if tomlkit.parse(text).get("backends") else None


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
    pool: str,
    columns: Columns,
    labels: Sequence[str] | None,
    instruction: str | None,
    start: "Start",
    dataset: Dataset,
) -> TomlTable:
    embedder, retrieval = start.search
    return _commented(
        ("pool", pool, "the labelled examples that shots are picked from"),
        ("columns", columns_setting(columns), "the file's own names"),
        ("labels", labels and list(labels), "in the order that prompts list them"),
        ("multi_label", dataset.multi_label, _SEVERAL),
        *[_DERIVE] * (not dataset.attributes),
        ("instruction", instruction, "what the labels mean"),
        ("strategy", start.strategy, "compare them with `fairshot eval TASK --strategy all`"),
        ("embedder", embedder != DEFAULT_EMBEDDER and embedder, "the default reads only English"),
        ("retrieval", retrieval != "dense" and retrieval, "by meaning and by spelling"),
        ("k", 10, "shots in each prompt"),
        _BARE_LABEL,
    )


def _task_without_pool(
    labels: Sequence[str], instruction: str | None, multi_label: bool
) -> TomlTable:
    return _commented(
        ("labels", list(labels), "say what they mean in `descriptions`"),
        ("multi_label", multi_label, _SEVERAL),
        _DERIVE,
        ("instruction", instruction, "what the labels mean"),
        ("store_text", True, "keep each request's text, to review it and learn from it"),
        ("retention", RETENTION_DAYS, "days until a request's row is deleted, text and all"),
        _BARE_LABEL,
    )


def _commented(*settings: tuple[str, Any, str]) -> TomlTable:
    """Make a table of those keys that have a value, each with its comment."""
    table = tomlkit.table()
    for key, value, comment in settings:
        if value:
            table[key] = tomlkit.item(value).comment(comment)
    return table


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
    space = pool.label_space
    counts = Counter(label for example in examples for label in space.split(example.label))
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
