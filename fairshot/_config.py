"""The configuration as commands need it: loaded, narrowed to one task, or edited."""

from collections.abc import Callable, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from fairshot_core.config import EMBEDDED_MODEL, Config, find_config, load_config
from fairshot_core.config.loading import toml_text
from fairshot_core.errors import ConfigError
from fairshot_core.storage import atomic_write, create_file

IMPLIED_BACKENDS = {"embedded": {"model": EMBEDDED_MODEL}}
"""What a configuration has if it lists none."""

_WRITTEN_BY_HAND = ("template", "shots")


def optional_config(path: Path | None, *, needed: bool = False) -> Config | None:
    """Load the configuration, or return None if it is not `needed`, named or found."""
    return load_config(path) if needed or path or find_config().exists() else None


def config_with_tasks(path: Path | None) -> Config:
    """Load a configuration, and refuse one that has no task."""
    config = load_config(path)
    if not config.tasks:
        raise ConfigError(
            f"{find_config(path)} has no task. Add a [tasks.NAME] table that names its `pool`."
        )
    return config


def only_task(config: Config, name: str, **changes: object) -> Config:
    """Return `config` with `changes` to one task, and without the others, whose pools go unread."""
    return config.model_copy(update={"tasks": {name: config.task(name).model_copy(update=changes)}})


def as_toml(changes: Mapping[str, Any]) -> list[str]:
    """Return a line of TOML for each change, for the user to make by hand."""
    return [
        f"# remove `{key}`" if value is None else f"{key} = {toml_value(value)}"
        for key, value in changes.items()
    ]


def toml_value(value: Any) -> str | None:
    """Write a key's value as the configuration would, or return None for one that is not set."""
    return None if value is None else tomlkit.item(value).as_string()


def edit_task(
    path: Path, task: str, changes: Mapping[str, Any], check: Callable[[Config], None]
) -> None:
    """Change one task's keys in a configuration file, and keep its comments and layout.

    A value of None removes its key. The file stays as it is unless the new one passes `check`.
    """
    original = toml_text(path)
    document = tomlkit.parse(original)
    settings = document.get("tasks", {}).get(task)
    if settings is None:
        raise ConfigError(f"{path} no longer has the task {task!r}, so it was left as it is.")
    for key, value in changes.items():
        # A template or a list of shots may be the user's own work, so it stays as a comment.
        if key in settings and (value is None or key in _WRITTEN_BY_HAND):
            old = settings[key]
            line = f"{key} = {tomlkit.item(old.unwrap()).as_string()}  {old.trivia.comment}"
            holder = settings if isinstance(settings, Table) else document
            holder.add(tomlkit.comment(line.strip()))
        if value is None:
            settings.pop(key, None)
        else:
            settings[key] = value
    replace_config(path, original, tomlkit.dumps(document), check)


def replace_config(
    path: Path, original: str, text: str, check: Callable[[Config], None] = lambda config: None
) -> None:
    """Write `text` over a file that still holds `original`, if it is valid and passes `check`."""
    if "\r\n" in text:
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")

    trial = path.with_name(f".{path.name}.trial")
    try:
        create_file(trial).write_bytes(text.encode())
        check(load_config(trial))
    finally:
        trial.unlink(missing_ok=True)
    if toml_text(path) != original:
        raise ConfigError(f"{path} was edited just now, so it was left as it is. Try again.")
    # Through a link, such as one into a repository of configurations, and not over it.
    with atomic_write(path.resolve()) as scratch:
        scratch.write_bytes(text.encode())


def with_backend(text: str, settings: Mapping[str, Any], name: str) -> tuple[str, str]:
    """Return a configuration's text with a backend of this model and address, and its name."""
    backends = tomlkit.parse(text).unwrap().get("backends") or IMPLIED_BACKENDS
    for known, own in backends.items():
        if all(own.get(key) == settings.get(key) for key in ("model", "base_url")):
            return text, known
    name = next(
        new for new in chain([name], map(f"{name}-{{}}".format, count(2))) if new not in backends
    )
    return add_backend(text, name, _as_table(settings)), name


def add_backend(text: str, name: str, table: Table) -> str:
    """Add a backend to a configuration's text. All that used the only one so far goes on to."""
    document = tomlkit.parse(text)
    listed = document.get("backends")
    if len(listed or IMPLIED_BACKENDS) == 1:
        [only] = listed or IMPLIED_BACKENDS
        for task in document.get("tasks", {}).values():
            task.setdefault("backend", only)
        document.setdefault("passthrough", only)
        text = tomlkit.dumps(document)
        if not listed:
            text = set_table(text, "backends", only, _as_table(IMPLIED_BACKENDS[only]))
    return set_table(text, "backends", name, table)


def set_table(text: str, parent: str, name: str, table: Table) -> str:
    """Return a configuration's text with `[parent.name]` added or replaced."""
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


def _as_table(settings: Mapping[str, Any]) -> Table:
    table = tomlkit.table()
    table.update(settings)
    return table
