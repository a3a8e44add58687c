"""Growing a task's pool: choosing what to label, and taking the labels in. Nothing here prints."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairshot_core.columns import expected_names
from fairshot_core.config import Columns, Config, TaskConfig
from fairshot_core.datasets import dataset_from, items_from, read_task_file
from fairshot_core.errors import InputError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.tables import Table, check_writable
from fairshot_core.tables.editing import open_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_evaluator.pools import sheets
from fairshot_evaluator.pools.merge import Merge, SameId, merge
from fairshot_evaluator.pools.sheets import read_incoming, roles_in
from fairshot_evaluator.pools.suggestions import Neighbours, Suggestions, from_vote, suggest
from fairshot_evaluator.pools.targets import find_target, from_run, named_group
from fairshot_evaluator.runs.folder import load
from fairshot_evaluator.runs.results import Run
from fairshot_selectors import embedders
from fairshot_selectors.selector import Selector

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    count: int
    group: str | None = None
    run: Path | None = None
    out: Path | None = None
    seed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Added:
    source: str
    merge: Merge
    dry_run: bool
    loss: str | None
    backup: Path | None
    refit: tuple[str, ...]
    """The tasks whose decision rule no longer fits their pool."""

    def as_json(self) -> dict[str, Any]:
        return {
            "pool": self.source,
            "dry_run": self.dry_run,
            "added": self.merge.added,
            "corrected": list(dict.fromkeys(it.id for it in self.merge.corrections)),
            "changes": [asdict(it) for it in self.merge.corrections],
            "skipped": {
                reason: self.merge.skipped[reason]
                for reason in ("unlabelled", "no_text", "unchanged", "repeated")
            },
            "loss": self.loss,
            "backup": self.backup and str(self.backup),
            "refit": self.refit,
        }


def suggest_texts(
    settings: Config,
    name: str,
    file: Path,
    columns: Columns,
    wanted: Wanted,
    progress: Progress = no_progress,
) -> Suggestions:
    """Every mistake is reported before a model is loaded."""
    task = settings.task(name)
    if wanted.out:
        _check_new(wanted.out)
    pool = read_task_file(task)
    table, named = sheets.read_sheet(file, task, columns)
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Add some, each with a text.")
    items = items_from(named, columns=task.columns, input=task.input, groups=task.groups)
    group = None if wanted.group is None else named_group(wanted.group, pool, items)
    recalls = from_run(_run_in(wanted.run, task), pool) if wanted.run else None

    embedder = embedders.find_embedder(task.embedder)
    folder = settings.state / "indexes"
    selector = Selector(pool, embedder=embedder, folder=folder, progress=progress)
    neighbours = Neighbours(selector, None if task.retrieval == "lexical" else embedder, progress)
    recalls = recalls or from_vote(neighbours, wanted.seed)
    target = find_target(pool, recalls, task.min_support, group, items)
    found = suggest(neighbours, items, target, wanted.count, wanted.seed)
    if wanted.out and found.chosen:
        _check_new(wanted.out)  # Embedding may have taken minutes.
        rows = [it.row for it in found.chosen]
        sheets.write_suggestions(wanted.out, (table, named), rows, task, bool(pool.attributes))
    return found


def add_examples(
    settings: Config,
    name: str,
    file: Path,
    columns: Columns,
    *,
    new_labels: bool = False,
    same_id: SameId = None,
    dry_run: bool = False,
) -> Added:
    """All of the file is taken in, or none of it."""
    task = settings.task(name)
    sharing = {
        n: it for n, it in settings.tasks.items() if it.pool.resolve() == task.pool.resolve()
    }
    _, sheet = sheets.read_sheet(file, task, columns)
    expected = expected_names(task.columns, task.input)
    with open_table(task.pool, expected=expected, for_writing=not dry_run) as held:
        table = held.table
        with suppress_warnings():  # What is amiss in the pool itself is for `fairshot pool` to say.
            pool = _pool_in(table, task)
            items = items_from(table, columns=task.columns, input=task.input)
        incoming = read_incoming(sheet, table, pool, task, new_labels=new_labels)
        if not incoming.rows:
            raise InputError(f"{sheet.source} has no labels. Fill some in, and save it.")
        merged = merge(table, items, roles_in(table, task), incoming, same_id)
        if merged.skipped["no_text"] == len(incoming.rows):
            raise InputError(
                f"{sheet.source} has labels, but no texts. Fill them in. A review has them only if "
                "the task sets `store_text`."
            )
        loss, backup, changed = None, None, []
        if merged.edits:
            rewrite, after = held.rewrite(merged.edits)
            changed = [it for it, other in sharing.items() if _changes(it, other, table, after)]
            loss = rewrite.loss
            if not dry_run:
                backup = held.save(rewrite, keep_old=held.overwrites(merged.edits))
    refit = tuple(it for it in changed if sharing[it].rule)
    return Added(
        source=table.source, merge=merged, dry_run=dry_run, loss=loss, backup=backup, refit=refit
    )


def _check_new(sheet: Path) -> None:
    check_writable(sheet)
    if sheet.exists():
        raise InputError(f"{sheet} exists, and may hold labels. Choose another name.")


def _pool_in(table: Table, task: TaskConfig) -> Dataset:
    return dataset_from(
        table, columns=task.columns, input=task.input, labels=task.labels, groups=task.groups
    )


def _changes(name: str, task: TaskConfig, before: Table, after: Table) -> bool:
    """Whether a task that reads this file gets another pool. One that would break is an error."""
    with suppress_warnings():
        try:
            pool = _pool_in(before, task)
        except InputError:
            return False  # It reads another sheet, or was broken already.
        try:
            return _pool_in(after, task) != pool
        except InputError as error:
            raise InputError(
                f"Nothing was changed, since the task {name!r} could not read the result: {error}"
            ) from error


def _run_in(path: Path, task: TaskConfig) -> Run:
    """Of several, the latest with the task's own strategy."""
    runs = [run for run in load(path).runs if not run.earlier]
    own = [run for run in runs if run.settings.get("strategy") == task.strategy] or runs
    if len(own) > 1:
        log.warning(
            f"{path} holds several runs, and {own[-1].name!r} was read. For another, name its "
            "predictions file."
        )
    return own[-1]
