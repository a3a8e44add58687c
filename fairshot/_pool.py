"""A task's pool: choosing what to label, and adding or removing rows. Nothing here prints."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict, dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any, Literal

from fairshot._config import edit_task, only_task
from fairshot._history import recording
from fairshot_core.columns import expected_names, listed, text_columns
from fairshot_core.config import Columns, Config, TaskConfig, load_config
from fairshot_core.datasets import items_from, pool_from, read_task_file
from fairshot_core.errors import FairshotError, InputError
from fairshot_core.history import Change, text_mark
from fairshot_core.label_sets import require_single_label
from fairshot_core.learned import Learned, read_learned, write_learned
from fairshot_core.names import name_key
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset, Item
from fairshot_core.tables import Table, check_writable, write_table
from fairshot_core.tables.editing import open_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import Edits
from fairshot_evaluator.pools import sheets
from fairshot_evaluator.pools.merge import MergeResult, SameId, merge_rows
from fairshot_evaluator.pools.sheets import column_roles, read_incoming
from fairshot_evaluator.pools.suggestions import (
    NeighbourVoter,
    Suggestions,
    recalls_from_vote,
    suggest,
)
from fairshot_evaluator.pools.targets import find_target, recalls_from_run, resolve_group
from fairshot_evaluator.runs.folder import load
from fairshot_evaluator.runs.results import Run
from fairshot_selectors import embedders
from fairshot_selectors.decision.cascade import Paused
from fairshot_selectors.decision.rule import read_rule
from fairshot_selectors.selector import ShotSelector

_REPLY = re.compile(r"fs-[0-9a-f]+")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class SuggestOptions:
    """The options of `pool suggest`.

    Attributes:
        count: How many texts to choose.
        group: The group to serve, as NAME or ATTRIBUTE=NAME. By default, the worst served.
        run: A run's folder or predictions file to take recalls from. By default, the pool's own
            vote.
        out: A new file to write the texts to, for labelling.
        seed: The seed for samples of large files.
    """

    count: int
    group: str | None = None
    run: Path | None = None
    out: Path | None = None
    seed: int = 0


@dataclass(frozen=True, slots=True)
class CascadeCheck:
    """What became of a task's cascade when its promise was checked with the edited pool."""

    task: str
    outcome: Literal["holds", "tightened", "paused", "unchecked"]
    message: str
    threshold: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolEdit:
    """What came of editing a pool's file, beyond the edit itself."""

    source: str
    loss: str | None
    """How the pool's file differs beyond the edits, if it does."""
    backup: Path | None
    refit: tuple[str, ...]
    """The tasks that gain or lose a label, which their decision rule has no weights for."""
    cascades: tuple[CascadeCheck, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "pool": self.source,
            "loss": self.loss,
            "backup": self.backup and str(self.backup),
            "refit": self.refit,
            "cascades": list(map(asdict, self.cascades)),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class AddResult(PoolEdit):
    """What `pool add` changed, or would change."""

    merge: MergeResult
    dry_run: bool

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return PoolEdit.as_json(self) | {
            "dry_run": self.dry_run,
            "added": self.merge.added,
            "corrected": list(
                dict.fromkeys(correction.id for correction in self.merge.corrections)
            ),
            "changes": [asdict(correction) for correction in self.merge.corrections],
            "skipped": {
                reason: self.merge.skipped[reason]
                for reason in (
                    "unlabelled",
                    "no_text",
                    "unchanged",
                    "repeated",
                    *self.merge.skipped,
                )
            },
        }


def suggest_texts(
    settings: Config,
    name: str,
    file: Path,
    columns: Columns,
    options: SuggestOptions,
    progress: Progress = no_progress,
) -> Suggestions:
    """Choose the texts in a file that are most worth labelling for a task's pool.

    No backend is called, and every mistake is reported before a model is loaded.

    Args:
        settings: The configuration.
        name: The task.
        file: A table of unlabelled texts.
        columns: The file's text and group columns, where they differ from the pool's.
        options: How many texts to choose, for whom, and where to write them.
        progress: Reports the progress of embedding and voting.

    Returns:
        The target and the chosen texts, best first.

    Raises:
        FairshotError: A file or an option cannot be used, or `options.out` exists.
    """
    task = settings.task(name)
    require_single_label(
        task.multi_label, "`pool suggest`", "To find texts worth labelling, use `fairshot review`."
    )
    if options.out:
        _check_new(options.out)
    if not (pool := read_task_file(task)).examples:
        raise InputError(f"The task {name!r} has no pool yet, so any texts will do to label first.")
    table, named = sheets.read_sheet(file, task, columns)
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Add some, each with a text.")
    items = items_from(named, columns=task.columns, input=task.input, groups=task.groups)
    group = None if options.group is None else resolve_group(options.group, pool, items)
    recalls = recalls_from_run(_load_run(options.run, task), pool) if options.run else None

    embedder = embedders.find_embedder(task.embedder)
    folder = settings.state / "indexes"
    selector = ShotSelector(pool, embedder=embedder, folder=folder, progress=progress)
    voter = NeighbourVoter(selector, None if task.retrieval == "lexical" else embedder, progress)
    recalls = recalls or recalls_from_vote(voter, options.seed)
    target = find_target(pool, recalls, task.min_support, group, items)
    found = suggest(voter, items, target, options.count, options.seed)
    if options.out and found.chosen:
        _check_new(options.out)  # Embedding may have taken minutes.
        rows = [suggestion.row for suggestion in found.chosen]
        sheets.write_suggestions(options.out, (table, named), rows, task, bool(pool.attributes))
    return found


def add_examples(
    config: Path,
    name: str,
    file: Path,
    columns: Columns,
    *,
    new_labels: bool = False,
    same_id: SameId = None,
    empty: sheets.EmptyMeans = None,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> AddResult:
    """Take a file's new and corrected examples into a task's pool: all of them, or none.

    Args:
        config: The configuration file. A task that has no pool file gets one beside it.
        name: The task.
        file: A table of labelled rows. One with an id or a text that the pool has corrects that
            example.
        columns: The file's columns, where they differ from the pool's.
        new_labels: Accept labels that the pool does not have.
        same_id: Whether a row with one of the pool's ids, but another text, replaces that example
            or is added. By default it is an error.
        empty: On a multi-label task, what a row with empty label cells means.
        dry_run: Work out the changes, and save nothing.
        progress: Reports the training of the pool model, which a cascade is checked with.

    Returns:
        The changes, the backup if one was made, and what became of each cascade.

    Raises:
        InputError: A row cannot be taken in, or the pool cannot be written. The pool is unchanged.
    """
    settings = load_config(config)
    task, sharing = settings.task(name), _sharing_its_pool(settings, name)
    _, sheet = sheets.read_sheet(file, task, columns)
    change = Change(command="pool add")
    if not dry_run:
        _recognise_first_format_rules(settings, sharing)

    def merge(table: Table, pool: Dataset, items: Sequence[Item]) -> MergeResult:
        incoming = read_incoming(sheet, table, pool, task, new_labels=new_labels, empty=empty)
        if not incoming.rows:
            raise InputError(f"{sheet.source} has no labels. Fill some in, and save it.")
        merged = merge_rows(table, items, column_roles(table, task), incoming, same_id)
        if merged.skipped["no_text"] == len(incoming.rows):
            raise InputError(
                f"{sheet.source} has labels, but no texts. Fill them in. A review has them only if "
                "the task sets `store_text`."
            )
        # So that erasing a reply finds the row that was made of it.
        known = {text_mark(item.text) for item in items}
        marks = {row.id: text_mark(row.text) for row in incoming.rows if _REPLY.fullmatch(row.id)}
        new = {reply: mark for reply, mark in marks.items() if mark not in known}
        intend(change.model_copy(update={"replies": new}))
        return merged

    loss, backup, relabelled = None, None, []
    unrecorded = nullcontext(lambda _: None)
    with unrecorded if dry_run else recording(config, list(sharing), change) as intend:
        if task.pool is None:
            path, table, pool = _first_pool_file(settings, name, sheet)
            merged = merge(table, pool, [])
            if not dry_run:
                write_table(path, table.columns, merged.edits.added)
                edit_task(config, name, {"pool": path.name}, lambda _: None)
        else:
            expected = expected_names(task.columns, task.input)
            with open_table(task.pool, expected=expected, for_writing=not dry_run) as pool_file:
                table = pool_file.table
                with suppress_warnings():  # What is amiss in it is for `fairshot pool` to say.
                    pool = pool_from(table, task)
                if (merged := merge(table, pool, _items(table, task))).edits:
                    rewrite, after = pool_file.rewrite(merged.edits)
                    relabelled, loss = _relabelled(sharing, table, after), rewrite.loss
                    if not dry_run:
                        backup = pool_file.save(
                            rewrite, keep_old=pool_file.overwrites(merged.edits)
                        )
    return AddResult(
        source=table.source,
        merge=merged,
        dry_run=dry_run,
        loss=loss,
        backup=backup,
        refit=tuple(relabelled),
        cascades=_check_cascades(config, sharing if merged.edits and not dry_run else {}, progress),
    )


def remove_examples(
    config: Path, name: str, ids: Sequence[str], progress: Progress = no_progress
) -> PoolEdit:
    """Take the rows with these ids out of a task's pool, whether its own or learned: all, or none.

    Raises:
        InputError: The pool lacks an id, or could not do without the rows. It is unchanged.
    """
    settings = load_config(config)
    sharing = _sharing_its_pool(settings, name)
    _recognise_first_format_rules(settings, sharing)
    loss, backup, relabelled = None, None, []
    with recording(config, list(sharing), Change(command="pool remove")), ExitStack() as opened:
        task, wanted = load_config(config).task(name), set(ids)
        learned = read_learned(task.learned) if task.learned else Learned()
        gone = [row for row in learned.rows if row.id in wanted]
        wanted -= {row.id for row in gone}
        if wanted and task.pool:
            expected = expected_names(task.columns, task.input)
            file = opened.enter_context(open_table(task.pool, expected=expected, for_writing=True))
            items = _items(file.table, task)
            places = frozenset(at for at, item in enumerate(items) if item.id in wanted)
            wanted -= {item.id for item in items}
        if wanted:
            raise InputError(
                f"The pool has no row with the id {listed(sorted(wanted), 5)}, so nothing was "
                f"removed. `fairshot explain {name} TEXT` shows the ids of the rows near a text."
            )
        if len(gone) < len(set(ids)):
            rewrite, after = file.rewrite(Edits(removed=places))
            relabelled, loss = _relabelled(sharing, file.table, after), rewrite.loss
            for key, other in sharing.items():
                _check_fixed_shots(key, other, file.table, after)
            backup = file.save(rewrite)
        if gone:
            rest = Learned(
                rows=tuple(row for row in learned.rows if row not in gone),
                removed=(*learned.removed, *(text_mark(row.text) for row in gone)),
            )
            named = {"learned": write_learned(config.parent, name, rest)}
            edit_task(config, name, named, lambda _: None)
    return PoolEdit(
        source=str(task.pool or task.learned),
        loss=loss,
        backup=backup,
        refit=tuple(relabelled),
        cascades=_check_cascades(config, sharing, progress),
    )


def _sharing_its_pool(settings: Config, name: str) -> dict[str, TaskConfig]:
    """Return the task, and the others that read the same file."""
    own = settings.task(name).pool
    return {
        key: task
        for key, task in settings.tasks.items()
        if key == name or (own and task.pool and task.pool.resolve() == own.resolve())
    }


def _first_pool_file(settings: Config, name: str, sheet: Table) -> tuple[Path, Table, Dataset]:
    """Return where a task's first pool file goes, and its table and rows while it is empty."""
    task = settings.task(name)
    names = chain([f"{name}-pool.csv"], (f"{name}-pool-{number}.csv" for number in count(2)))
    path = next(path for path in map(settings.folder.joinpath, names) if not path.exists())
    grouped = sheet.find(DEFAULT_ATTRIBUTE) is not None
    groups = task.columns.group or (DEFAULT_ATTRIBUTE,) * grouped
    columns = (
        *text_columns(task.columns, task.input),
        *(task.columns.yes_no_columns or [task.columns.label_column or "label"]),
        *groups,
    )
    pool = Dataset(
        source=path.name,
        examples=(),
        labels=task.labels or (),
        attributes=tuple(map(name_key, groups)),
        multi_label=task.multi_label,
    )
    return path, Table(source=path.name, columns=columns, rows=[]), pool


def _items(table: Table, task: TaskConfig) -> list[Item]:
    with suppress_warnings():
        return items_from(table, columns=task.columns, input=task.input)


def _check_fixed_shots(name: str, task: TaskConfig, before: Table, after: Table) -> None:
    """Where ids are row numbers, they move up when a row goes, and would name other shots."""
    if not task.shots:
        return
    texts = {item.id: item.text for item in _items(before, task)}
    for item in _items(after, task):
        if item.id in task.shots and texts.get(item.id) != item.text:
            raise InputError(
                f"Nothing was removed, since the `shots` of the task {name!r} are row numbers, "
                "which would change. First give the pool an id column with today's numbers."
            )


def _relabelled(tasks: Mapping[str, TaskConfig], before: Table, after: Table) -> list[str]:
    """Return the tasks whose rule an edit sets aside, and raise if it would break any task."""
    return [
        key for key, task in tasks.items() if _labels_change(key, task, before, after) and task.rule
    ]


def _check_cascades(
    config: Path, tasks: Mapping[str, TaskConfig], progress: Progress
) -> tuple[CascadeCheck, ...]:
    cascading = [name for name, task in tasks.items() if task.ask == "when-unsure"]
    return tuple(_check_cascade(load_config(config), name, progress) for name in cascading)


def _check_cascade(settings: Config, name: str, progress: Progress) -> CascadeCheck:
    """Do now what the proxy would do on reading the pool. It then finds the result saved."""
    from fairshot_proxy.engine.deployment import Deployment

    whose = f"The cascade of the task {name!r}"
    try:
        with suppress_warnings():
            setup = Deployment(only_task(settings, name), progress=progress).setups[name]
        if setup.rule:
            setup.pool_model(progress)
        cascade = setup.cascade
    except FairshotError as error:  # The edit is saved, so the command has not failed.
        message = f"{whose} is not checked yet, which the proxy does before it serves. {error}"
        return CascadeCheck(name, "unchecked", message)
    assert cascade is not None
    if isinstance(cascade, Paused):
        message = f"{whose} is paused, so every request goes to the backend. {cascade.reason}"
        return CascadeCheck(name, "paused", message)
    assert setup.rule is not None and setup.rule.cascade is not None
    certified, now = setup.rule.cascade.threshold, cascade.threshold
    if now == certified:
        return CascadeCheck(name, "holds", f"{whose} still keeps its promise.", now)
    again = f"learn {name} --from-backend" if cascade.by_agreement else f"tune {name} FILE --refit"
    message = (
        f"{whose} keeps its promise by asking the backend more often: its threshold is {now:.4f}, "
        f"up from {certified:.4f}. `fairshot {again} --write` may lower it again."
    )
    return CascadeCheck(name, "tightened", message, now)


def _recognise_first_format_rules(settings: Config, tasks: Mapping[str, TaskConfig]) -> None:
    """Load each rule of 0.1.0 while the pool is as it knew it, so that it outlives the edit."""
    for name, task in tasks.items():
        with suppress(FairshotError), suppress_warnings():
            if task.rule and not read_rule(task.rule).prompt:
                from fairshot_proxy.engine.deployment import Deployment

                Deployment(only_task(settings, name))


def _check_new(sheet: Path) -> None:
    check_writable(sheet)
    if sheet.exists():
        raise InputError(f"{sheet} exists, and may hold labels. Choose another name.")


def _labels_change(name: str, task: TaskConfig, before: Table, after: Table) -> bool:
    """Tell whether a task that reads this file gets other labels, and raise if it breaks."""
    with suppress_warnings():
        try:
            pool = pool_from(before, task)
        except InputError:
            return False  # It reads another sheet, or was broken already.
        try:
            labels = pool_from(after, task).labels
            if len(labels) < min(2, len(pool.labels)):
                raise InputError("It would have only one label.")
            return labels != pool.labels
        except InputError as error:
            raise InputError(
                f"Nothing was changed, since the task {name!r} could not read the result: {error}"
            ) from error


def _load_run(path: Path, task: TaskConfig) -> Run:
    """Load a run. Of several, take the latest with the task's own strategy."""
    runs = [run for run in load(path).runs if not run.earlier]
    own = [run for run in runs if run.settings.get("strategy") == task.strategy] or runs
    if len(own) > 1:
        log.warning(
            f"{path} holds several runs, and {own[-1].name!r} was read. For another, name its "
            "predictions file."
        )
    return own[-1]
