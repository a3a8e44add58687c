"""Growing a task's pool: choosing what to label, and taking the labels in. Nothing here prints."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from fairshot._config import only_task
from fairshot_core.columns import expected_names
from fairshot_core.config import Columns, Config, TaskConfig
from fairshot_core.datasets import dataset_from, items_from, read_task_file
from fairshot_core.errors import FairshotError, InputError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.tables import Table, check_writable
from fairshot_core.tables.editing import open_table
from fairshot_core.tables.reading import suppress_warnings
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
class AddResult:
    """What `pool add` changed, or would change."""

    source: str
    merge: MergeResult
    dry_run: bool
    loss: str | None
    """How the pool's file differs beyond the edits, if it does."""
    backup: Path | None
    refit: tuple[str, ...]
    """The tasks that gain or lose a label, which their decision rule has no weights for."""
    cascades: tuple[CascadeCheck, ...]

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "pool": self.source,
            "dry_run": self.dry_run,
            "added": self.merge.added,
            "corrected": list(
                dict.fromkeys(correction.id for correction in self.merge.corrections)
            ),
            "changes": [asdict(correction) for correction in self.merge.corrections],
            "skipped": {
                reason: self.merge.skipped[reason]
                for reason in ("unlabelled", "no_text", "unchanged", "repeated")
            },
            "loss": self.loss,
            "backup": self.backup and str(self.backup),
            "refit": self.refit,
            "cascades": list(map(asdict, self.cascades)),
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
    if options.out:
        _check_new(options.out)
    pool = read_task_file(task)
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
    settings: Config,
    name: str,
    file: Path,
    columns: Columns,
    *,
    new_labels: bool = False,
    same_id: SameId = None,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> AddResult:
    """Take a file's new and corrected examples into a task's pool: all of them, or none.

    Args:
        settings: The configuration.
        name: The task.
        file: A table of labelled rows. One with an id or a text that the pool has corrects that
            example.
        columns: The file's columns, where they differ from the pool's.
        new_labels: Accept labels that the pool does not have.
        same_id: Whether a row with one of the pool's ids, but another text, replaces that example
            or is added. By default it is an error.
        dry_run: Work out the changes, and save nothing.
        progress: Reports the training of the pool model, which a cascade is checked with.

    Returns:
        The changes, the backup if one was made, and what became of each cascade.

    Raises:
        InputError: A row cannot be taken in, or the pool cannot be written. The pool is unchanged.
    """
    task = settings.task(name)
    sharing = {
        key: other
        for key, other in settings.tasks.items()
        if other.pool.resolve() == task.pool.resolve()
    }
    _, sheet = sheets.read_sheet(file, task, columns)
    if not dry_run:
        _recognise_first_format_rules(settings, sharing)
    expected = expected_names(task.columns, task.input)
    with open_table(task.pool, expected=expected, for_writing=not dry_run) as pool_file:
        table = pool_file.table
        with suppress_warnings():  # What is amiss in the pool itself is for `fairshot pool` to say.
            pool = _read_pool(table, task)
            items = items_from(table, columns=task.columns, input=task.input)
        incoming = read_incoming(sheet, table, pool, task, new_labels=new_labels)
        if not incoming.rows:
            raise InputError(f"{sheet.source} has no labels. Fill some in, and save it.")
        merged = merge_rows(table, items, column_roles(table, task), incoming, same_id)
        if merged.skipped["no_text"] == len(incoming.rows):
            raise InputError(
                f"{sheet.source} has labels, but no texts. Fill them in. A review has them only if "
                "the task sets `store_text`."
            )
        loss, backup, relabelled = None, None, []
        if merged.edits:
            rewrite, after = pool_file.rewrite(merged.edits)
            relabelled = [
                key for key, other in sharing.items() if _labels_change(key, other, table, after)
            ]
            loss = rewrite.loss
            if not dry_run:
                backup = pool_file.save(rewrite, keep_old=pool_file.overwrites(merged.edits))
    refit = tuple(key for key in relabelled if sharing[key].rule)
    cascading = [key for key, other in sharing.items() if other.ask == "when-unsure"]
    checked = cascading if merged.edits and not dry_run else []
    return AddResult(
        source=table.source,
        merge=merged,
        dry_run=dry_run,
        loss=loss,
        backup=backup,
        refit=refit,
        cascades=tuple(_check_cascade(settings, key, progress) for key in checked),
    )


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
    message = (
        f"{whose} keeps its promise by asking the backend more often: its threshold is {now:.4f}, "
        f"up from {certified:.4f}. `fairshot tune {name} FILE --refit --write` may lower it again."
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


def _read_pool(table: Table, task: TaskConfig) -> Dataset:
    return dataset_from(
        table, columns=task.columns, input=task.input, labels=task.labels, groups=task.groups
    )


def _labels_change(name: str, task: TaskConfig, before: Table, after: Table) -> bool:
    """Tell whether a task that reads this file gets other labels, and raise if it breaks."""
    with suppress_warnings():
        try:
            pool = _read_pool(before, task)
        except InputError:
            return False  # It reads another sheet, or was broken already.
        try:
            return _read_pool(after, task).labels != pool.labels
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
