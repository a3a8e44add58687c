"""Recording each change to a task, and going back to an earlier set-up. Nothing here prints.

A command that is killed leaves the old set-up or the new one, and the next command finishes the
record. The files are read as they are, so that a task which no longer loads can be rolled back.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from fairshot._config import IMPLIED_BACKENDS, only_task, replace_config, with_backend
from fairshot_core.config import Config, load_config
from fairshot_core.config.loading import read_toml, state_of, toml_text
from fairshot_core.config.values import expand_home
from fairshot_core.erasure import erase_while_locked
from fairshot_core.errors import ConfigError, FairshotError, unknown
from fairshot_core.history import (
    Change,
    GroupChange,
    TaskHistory,
    Version,
    VersionFigures,
    locked,
    reload_signal,
)
from fairshot_core.stats import Figures
from fairshot_core.storage import atomic_write
from fairshot_core.tables.reading import suppress_warnings

BY_HAND = "by hand"
"""In place of a command, for a set-up that none wrote."""
LEARN = "learn"
"""The command that, like `rollback`, reaches running proxies by itself."""
KEPT_BY_ROLLBACK = ("store_text", "retention")
"""Going back must neither store texts that were not to be stored, nor delete any rows."""

_FILE_KEYS = ("pool", "learned", "rule", "request")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollback:
    """What a rollback did."""

    left: Version | None
    restored: Version
    now: Version
    moved: Mapping[str, str]
    """The keys that name another file than they did, since that one is not this task's alone."""


@contextmanager
def recording(
    path: Path, tasks: Sequence[str], change: Change
) -> Iterator[Callable[[Change], None]]:
    """Record the tasks' set-ups before and after the block, in which no other command changes one.

    Args:
        path: The configuration file. It need not exist yet.
        tasks: The tasks that the block may change.
        change: What to record beside each new set-up.

    Yields:
        A function that replaces `change`, for a command that learns more before it writes.
    """
    state = state_of(path)
    with locked(state):
        histories = [TaskHistory(state, task) for task in tasks]

        def intend(intended: Change) -> None:
            for history in histories:
                history.pending = intended

        for history in histories:
            _catch_up(path, history)
        intend(change)
        try:
            yield intend
        finally:
            for history in histories:
                _catch_up(path, history)


def figures_of(
    after: Figures, before: Figures | None, backend_share: float | None
) -> VersionFigures:
    """Return what is kept of a new set-up's figures, and of the old one's on the same rows."""
    earlier = _group_recalls(before) if before else {}
    return VersionFigures(
        rows=after.n,
        macro_f1=after.macro_f1,
        macro_f1_before=before and before.macro_f1,
        one_minus_gap=after.first_attribute.one_minus_gap,
        backend_share=backend_share,
        groups=tuple(
            GroupChange(
                attribute=attribute,
                group=group,
                rows=rows,
                before=earlier.get((attribute, group), (0, None))[1],
                after=recall,
            )
            for (attribute, group), (rows, recall) in _group_recalls(after).items()
        ),
    )


def versions_of(path: Path, task: str) -> list[Version]:
    """Return a task's versions, oldest first. The last is the set-up as it is now."""
    state = state_of(path)
    history = _known(path, state, task)
    with locked(state):
        _catch_up(path, history)
        return history.versions()


def _ask_proxies_to_reload(state: Path) -> None:
    """Have every `serve` that shares this `state` take up the configuration as it is now."""
    with atomic_write(reload_signal(state)) as scratch:
        scratch.write_text(f"{datetime.now(UTC).isoformat()}\n", encoding="ascii")


def erase_again(config: Config) -> None:
    """Under the history's lock, take out of the files whatever the ledger says is erased."""
    from fairshot_proxy.ledger import writes
    from fairshot_proxy.ledger.store import Ledger, has_ledger

    if has_ledger(config):
        with closing(Ledger(config)) as ledger:
            erase_while_locked(config, lambda replies: writes.erased(ledger, replies))


def rollback(path: Path, task: str, number: int | None) -> Rollback:
    """Restore the version with this `number`, or else the last one before today's set-up."""
    state = state_of(path)
    history = _known(path, state, task)
    with locked(state):
        unfinished = history.pending
        _catch_up(path, history)
        versions = history.versions()
        # To run it again after a crash must not undo what the first run did.
        left: Version | None
        done = unfinished and unfinished.restores == versions[-1].restores and unfinished.restores
        if done and number in (None, done):
            left, wanted = versions[-2], _wanted(versions, done, present=None)
        else:
            present = versions[-1] if task in _tasks(path) else None
            left, wanted = present, _wanted(versions, number, present)
            history.pending = Change(
                command="rollback", restores=wanted.number, figures=wanted.figures
            )
            try:
                _restore(path, history, wanted)
            finally:
                _catch_up(path, history)
        now = history.versions()[-1]
    named = {key: now.settings[key] for key in _FILE_KEYS if key in now.settings}
    moved = {key: name for key, name in named.items() if name != wanted.settings.get(key)}
    return Rollback(left=left, restored=wanted, now=now, moved=moved)


# Recording


def _group_recalls(figures: Figures) -> dict[tuple[str, str], tuple[int, float]]:
    """Return each group's number of rows, and its mean recall over its labels."""
    cells = defaultdict(list)
    for attribute, own in figures.attributes.items():
        for cell in own.cells:
            cells[attribute, cell.group].append(cell)
    return {
        (attribute, total.group): (
            total.support,
            fmean(cell.recall for cell in cells[attribute, total.group]),
        )
        for attribute, own in figures.attributes.items()
        for total in own.totals
        if cells[attribute, total.group]
    }


def _known(path: Path, state: Path, task: str) -> TaskHistory:
    tasks = read_toml(path, remedy="Name yours with --config.").get("tasks", {})
    history = TaskHistory(state, task)
    if task not in tasks and not history.versions():
        raise ConfigError(unknown("task", task, tasks))
    return history


def _document(path: Path) -> dict[str, Any]:
    """Read the configuration unchecked. One that `init` is about to write or replace is empty."""
    try:
        return read_toml(path, remedy="")
    except ConfigError:
        return {}


def _tasks(path: Path) -> dict[str, dict[str, Any]]:
    tasks = _document(path).get("tasks")
    tables = tasks.items() if isinstance(tasks, dict) else ()
    return {name: table for name, table in tables if isinstance(table, dict)}


def _backend_of(path: Path, settings: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    backends = _document(path).get("backends") or IMPLIED_BACKENDS
    name = str(settings.get("backend") or next(iter(backends)))
    return name, backends.get(name, {})


def _files(path: Path, settings: Mapping[str, Any]) -> dict[str, Path]:
    """Return the files that a task's settings name, whether they exist or not."""
    named = {key: settings[key] for key in _FILE_KEYS if isinstance(settings.get(key), str)}
    files = {key: path.absolute().parent / expand_home(Path(name)) for key, name in named.items()}
    return files | {"rows": files["rule"].with_suffix(".rows")} if "rule" in files else files


def _catch_up(path: Path, history: TaskHistory) -> None:
    """Record the task's set-up unless it is the last version, and end any unfinished change."""
    change = history.pending or Change(command=BY_HAND)
    if change.restores:
        _unstage(path, history.task)
    if (settings := _tasks(path).get(history.task)) is not None:
        files = {key: file for key, file in _files(path, settings).items() if file.is_file()}
        contents = {key: file.read_bytes() for key, file in files.items()}
        (backend, backend_settings), versions = _backend_of(path, settings), history.versions()
        last = versions[-1] if versions else None
        if not (
            last
            and (last.settings, last.backend_settings) == (settings, backend_settings)
            and _contents(history, last, lost_ok=True) == contents
        ):
            version = Version(
                **dict(change),
                number=last.number + 1 if last else 1,
                time=datetime.now(UTC),
                model=str(backend_settings.get("model", "")),
                settings=settings,
                backend=backend,
                backend_settings=backend_settings,
                files={key: history.keep(contents[key], files[key].suffix) for key in files},
                **_as_served(path, history.task),
            )
            history.save(version)
    if change.restores or change.command == LEARN:
        _ask_proxies_to_reload(history.state)
    history.pending = None


def _contents(history: TaskHistory, version: Version, *, lost_ok: bool = False) -> dict[str, bytes]:
    contents = {}
    for key, name in version.files.items():
        try:
            contents[key] = history.content(name)
        except FileNotFoundError:
            if not lost_ok:
                raise ConfigError(
                    f"The copy of version {version.number}'s {key} is gone from {history.copies}, "
                    "so nothing was changed. Choose another version."
                ) from None
    return contents


def _as_served(path: Path, task: str) -> dict[str, Any]:
    from fairshot_proxy.engine.deployment import Deployment

    with suppress(FairshotError), suppress_warnings():
        setup = Deployment(only_task(load_config(path), task)).setups[task]
        pool = setup.selector.pool
        rows = {"pool_rows": len(pool.examples), "model_labelled_rows": len(pool.model_labelled)}
        return {"setup": setup.hash, **rows}
    return {"setup": None}


# Restoring


def _wanted(versions: Sequence[Version], number: int | None, present: Version | None) -> Version:
    if number is None:
        earlier = [each for each in versions if each.setup and each is not present]
        if not earlier:
            raise ConfigError("The task has had no other set-up, so there is none to go back to.")
        return earlier[-1]
    wanted = next((each for each in versions if each.number == number), None)
    if wanted is None:
        raise ConfigError(
            f"There is no version {number}. The last is {versions[-1].number}, and "
            "`fairshot history TASK` lists them."
        )
    if wanted.setup is None:
        raise ConfigError(f"Version {number} could not be served. Choose another.")
    return wanted


def _restore(path: Path, history: TaskHistory, version: Version) -> None:
    """Write the files where today's set-up does not look, and then switch the configuration.

    A file that is in use is staged under another name. `_unstage` gives it its own name back.
    """
    tasks, task = _tasks(path), history.task
    today = tasks.pop(task, {})
    settings = {
        key: value for key, value in version.settings.items() if key not in KEPT_BY_ROLLBACK
    }
    keeping = today or version.settings
    settings |= {key: keeping[key] for key in KEPT_BY_ROLLBACK if key in keeping}
    in_use = {file.resolve() for file in _files(path, today).values()}
    others = {file.resolve() for other in tasks.values() for file in _files(path, other).values()}
    contents, written = _contents(history, version), []

    for key, file in _files(path, settings).items():
        if key == "rows" or not file.exists() or file.read_bytes() == contents[key]:
            continue
        # A file that the task no longer names may have been edited since, and no copy has that.
        if file.resolve() in in_use - others and os.access(file.resolve().parent, os.W_OK):
            settings[key] = _staged(settings[key])
        else:
            unused = f"{file.stem}.version-{version.number}-{version.files[key][:8]}{file.suffix}"
            settings[key] = unused
    try:
        for key, file in _files(path, settings).items():
            if key in contents and not (file.exists() and file.read_bytes() == contents[key]):
                written += [] if file.exists() else [file]
                _write(file, contents[key])
        original = toml_text(path)
        text = _with_settings(original, path, task, settings, version)
        replace_config(path, original, text, lambda config: _check(config, task))
    except FairshotError:
        for file in written:
            file.unlink(missing_ok=True)
        raise


def _check(config: Config, task: str) -> None:
    from fairshot_proxy.engine.deployment import Deployment

    erase_again(config)  # A copy from a backup may hold what has been erased since.
    Deployment(only_task(config, task))


def _staged(name: str) -> str:
    file = Path(name)
    return name.removesuffix(file.name) + f".rollback.{file.name}"


def _unstage(path: Path, task: str) -> None:
    """Copy the staged files to their own names, switch to those, and delete what is staged."""
    settings = _tasks(path).get(task, {})
    own = {
        key: name.removesuffix(Path(name).name) + Path(name).name.removeprefix(".rollback.")
        for key in _FILE_KEYS
        if isinstance(name := settings.get(key), str)
    }
    files = _files(path, own)
    if moved := {key: name for key, name in own.items() if name != settings[key]}:
        for key, staged in _files(path, settings).items():
            if staged != files[key] and staged.exists():
                _write(files[key], staged.read_bytes())
        original = toml_text(path)
        document = tomlkit.parse(original)
        document.get("tasks", {})[task].update(moved)
        replace_config(path, original, tomlkit.dumps(document))
    for file in files.values():
        file.with_name(_staged(file.name)).unlink(missing_ok=True)


def _write(file: Path, content: bytes) -> None:
    with atomic_write(file.resolve(), private=file.suffix != ".rule") as scratch:
        scratch.write_bytes(content)


def _with_settings(
    text: str, path: Path, task: str, settings: dict[str, Any], version: Version
) -> str:
    """Return the configuration's text with the task's settings, and its model, as they were."""
    backends = _document(path).get("backends") or IMPLIED_BACKENDS
    name, then = version.backend, version.backend_settings
    if any(backends.get(name, {}).get(key) != then.get(key) for key in ("model", "base_url")):
        # Today's backend is left for other tasks and other requests.
        text, name = with_backend(text, then, f"{name}-{version.number}")
    document = tomlkit.parse(text)
    if len(document.get("backends", {})) > 1:
        settings = settings | {"backend": name}
    tasks = document.setdefault("tasks", tomlkit.table(is_super_table=True))
    table = tasks.setdefault(task, tomlkit.inline_table() if isinstance(tasks, InlineTable) else {})
    now = table.unwrap()
    for key in now.keys() - settings.keys():
        del table[key]
    for key, value in settings.items():
        if now.get(key) != value:
            table[key] = _inline(value)
    return tomlkit.dumps(document)


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
