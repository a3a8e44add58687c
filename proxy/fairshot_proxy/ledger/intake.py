"""Taking in feedback, by HTTP or in a file, and writing the sheets that people label."""

import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import select

from fairshot_core.columns import listed, require_column
from fairshot_core.config import Columns
from fairshot_core.errors import InputError, unknown
from fairshot_core.labels import read_groups
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Groups
from fairshot_core.tables import Table, write_table
from fairshot_core.tables.table import EMPTY_LIST, column_key
from fairshot_proxy.errors import RefusedError, invalid_request
from fairshot_proxy.ledger import joins
from fairshot_proxy.ledger.records import (
    Feedback,
    TaskSpec,
    expires_before,
    reference_in,
    subject_of,
)
from fairshot_proxy.ledger.review import ReviewSample
from fairshot_proxy.ledger.schema import feedback
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.writes import erased_among
from fairshot_proxy.metadata import groups_in_json, reference_in_json
from fairshot_proxy.signing import Signer

_KEYS = ("id", "reference", "task", "label", "labels", "group", "sampled")
_SHAPE = 'Send {"id": "...", "label": "..."}, or "reference" in place of "id", or a list of those.'
_TYPED_SEPARATORS = re.compile("[;,|；，、\n]")


NO_SUCH_REPLY = (
    "No live reply has this id. Send the `id` of a task's reply, not a replay's, and give every "
    "replica the same FAIRSHOT_SECRET."
)
ERASED = "This reply has been erased."


EXPECTED = ("id", "reference", "label", "group", "task", "sampled")

_GROUP_PREFIX = f"{DEFAULT_ATTRIBUTE}."
_MAX_CELL_LENGTH = 32_000  # A spreadsheet holds little more.
_TRUTHS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "": False}

log = logging.getLogger(__name__)


class FeedbackValidator:
    """Checks items of feedback against the tasks' labels and the reply ids' signatures."""

    def __init__(
        self, signer: Signer, tasks: Mapping[str, TaskSpec], task: str | None = None
    ) -> None:
        """`task` is that of a reference whose item names none."""
        self._signer = signer
        self._tasks = tasks
        self._by_tag = {signer.task_tag(name): spec for name, spec in tasks.items()}
        self._default = task or (next(iter(tasks)) if len(tasks) == 1 else None)

    @property
    def takes_sets(self) -> bool:
        return any(spec.settings.multi_label for spec in self._tasks.values())

    def validate(self, item: Any) -> Feedback:
        """The item as the ledger stores it. Raises RefusedError."""
        if not isinstance(item, dict) or item.keys().isdisjoint(("label", "labels")):
            raise invalid_request(
                _SHAPE + ' Several labels go in "labels": [...].' * self.takes_sets
            )
        for key in item:
            if key not in _KEYS:
                raise invalid_request(unknown("key", key, _KEYS))
        subject, spec = self._subject(item)
        label = _gold_cell(item, spec)
        sampled = item.get("sampled")
        if not isinstance(sampled, bool | None) or (sampled and item.get("id") is None):
            raise invalid_request("`sampled` is true or false, and goes with an `id`.", "sampled")
        return Feedback(
            subject=subject,
            time=time.time(),
            task=spec.name,
            label=label,
            groups=groups_in_json(item.get("group")) or None,
            sampled=bool(sampled),
        )

    def _subject(self, item: dict[str, Any]) -> tuple[str, TaskSpec]:
        reply_id, task = item.get("id"), item.get("task")
        reference = reference_in_json(item.get("reference"))
        if not isinstance(task, str | None) or (reference is None) != isinstance(reply_id, str):
            raise invalid_request(_SHAPE)
        if task is not None and task not in self._tasks:
            message = unknown("task", task, self._tasks)
            raise RefusedError(404, "task_not_found", message, param="task")
        if reference is None:
            return self._reply(str(reply_id), task)
        if (task := task or self._default) is None:
            message = f"A reference needs its `task`: one of {', '.join(self._tasks)}."
            raise invalid_request(message, "task")
        return subject_of(task, reference), self._tasks[task]

    def _reply(self, reply_id: str, task: str | None) -> tuple[str, TaskSpec]:
        verified = self._signer.verify(reply_id)
        spec = self._by_tag.get(verified.task_tag) if verified else None
        if verified is None or spec is None or task not in (None, spec.name):
            raise not_found(NO_SUCH_REPLY)
        if verified.time < (expires_before(spec.settings) or 0):
            raise not_found("This reply is older than its task's `retention`.")
        return verified.id, spec


def _gold_cell(item: dict[str, Any], spec: TaskSpec) -> str:
    """The cell for an item's `label` or `labels`. As in a reply, the other may be null."""
    cells = set()
    for key in [key for key in ("label", "labels") if item.get(key) is not None] or ["label"]:
        try:
            cells.add(_read_cell(item.get(key), spec))
        except InputError as error:
            raise RefusedError(400, "unknown_label", str(error), param=key) from None
    if len(cells) > 1:
        raise invalid_request("`label` and `labels` differ. Send only one of them.", "labels")
    return cells.pop()


def _read_cell(given: Any, spec: TaskSpec) -> str:
    space = spec.label_space
    if isinstance(given, list):
        return space.join(map(str, given))
    text = "" if given is None else str(given)
    if not space.multi_label:
        return space.read(text)
    # A field that nobody filled in must not pass for the judgement that no label applies.
    if not (parts := list(filter(str.strip, _TYPED_SEPARATORS.split(text)))):
        raise InputError(f"The labels are missing. If none applies, give {EMPTY_LIST}.")
    cell = space.find(text)
    return space.join(parts) if cell is None else cell


def not_found(message: str) -> RefusedError:
    """The 404 for an id that takes no feedback."""
    return RefusedError(404, "id_not_found", message, param="id")


@dataclass(slots=True)
class FeedbackFile:
    """The rows of a file that can be stored, and counts of those that were left out."""

    rows: list[Feedback] = field(default_factory=list)
    unlabelled: int = 0
    unlabelled_samples: int = 0
    unknown: int = 0
    """Rows left out because their id is forged, erased or expired."""
    outdated: int = 0
    """Rows left out because their reference had this label for an earlier text."""


def group_column(attribute: str) -> str:
    """An attribute's column in a sheet or an export: `group`, or `group.NAME`."""
    return attribute if attribute == DEFAULT_ATTRIBUTE else _GROUP_PREFIX + attribute


def write_sample(path: Path, sample: ReviewSample) -> None:
    """Write a sheet to label. It omits the model's label, since reviewers tend to agree with it."""
    attributes = sorted({name for row in sample.rows for name in row.groups}) or [DEFAULT_ATTRIBUTE]
    columns = ["id", "reference", "text", "label", *map(group_column, attributes), "sampled"]
    rows = (
        [row.id, row.reference or "", _shorten(row.text or ""), ""]
        + [row.groups.get(name, "") for name in attributes]
        + ["yes"]
        for row in sample.rows
    )
    write_table(path, columns, rows)


def read_feedback(
    table: Table,
    intake: FeedbackValidator,
    ledger: Ledger,
    *,
    label_column: str | None = None,
    group_columns: Sequence[str] = (),
    skip_unknown: bool = False,
) -> FeedbackFile:
    """Check every row. Raises InputError at the first that cannot be stored."""
    labelled, places = FeedbackFile(), []
    for at, item in _items(table, label_column, group_columns, sets=intake.takes_sets):
        if not item["label"]:
            labelled.unlabelled += 1
            labelled.unlabelled_samples += item["sampled"]
            continue
        try:
            labelled.rows.append(intake.validate(item))
            places.append(at)
        except RefusedError as error:
            message = error.detail["message"]
            if error.detail["code"] != "id_not_found":
                raise _refusal(table, at, message) from None
            if not skip_unknown:
                raise _refusal(table, at, message, unknown=True) from None
            labelled.unknown += 1

    with ledger.reading() as transaction:
        erased = erased_among(transaction, [row.subject for row in labelled.rows])
    gone = [at for at, row in zip(places, labelled.rows, strict=True) if row.subject in erased]
    if gone and not skip_unknown:
        raise _refusal(table, gone[0], ERASED, unknown=True)
    labelled.unknown += len(gone)
    labelled.rows = [row for row in labelled.rows if row.subject not in erased]
    _warn_of_conflicts(table, labelled.rows)
    outdated = _outdated(ledger, labelled.rows)
    labelled.outdated = sum(row.subject in outdated for row in labelled.rows)
    labelled.rows = [row for row in labelled.rows if row.subject not in outdated]
    return labelled


def _items(
    table: Table, label_column: str | None, group_columns: Sequence[str], *, sets: bool
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row as `POST /v1/feedback` would take it."""
    label = require_column(table, label_column or "label", remedy="Name it with --label-column.")
    others = {
        name: require_column(table, name, remedy="")
        for name in ("id", "reference", "task", "sampled")
        if table.find(name) is not None
    }
    if not others.keys() & {"id", "reference"}:
        raise InputError(
            f"{table.source} needs a column `id`, with the replies' ids, or `reference`. "
            f"Its columns are {listed(table.columns)}."
        )
    groups = _groups(table, group_columns)
    # In JSON and Parquet, an empty list is read as an empty cell.
    empty_lists = table.layout.empty_lists.get(table.columns[label], ()) if sets else ()
    for at, row in enumerate(table.rows):
        is_empty_list = empty_lists and table.row_numbers.numbers[at] in empty_lists
        gold = EMPTY_LIST if is_empty_list else row[label].strip()
        cells = {name: row[position].strip() for name, position in others.items()}
        sampled = _TRUTHS.get(name_key(cells.get("sampled", "")))
        if sampled is None:
            raise _refusal(table, at, "`sampled` must be yes, no or empty.")
        subject = "id" if cells.get("id") else "reference"
        if gold and not cells.get(subject):
            raise _refusal(table, at, "It has a label, but neither an `id` nor a `reference`.")
        item = {subject: cells.get(subject), "task": cells.get("task") or None, "sampled": sampled}
        yield at, item | {"label": gold, "group": groups[at]}


def _groups(table: Table, named: Sequence[str]) -> list[Groups]:
    """Each row's, from the columns that are named, or else from `group` and `group.NAME`."""
    standard = (
        column for column in table.columns if f"{column_key(column)}.".startswith(_GROUP_PREFIX)
    )
    _, rows = read_groups(table, Columns(group=tuple(named or standard)))
    return [
        {name.removeprefix(_GROUP_PREFIX): group for name, group in row.items()} for row in rows
    ]


def _outdated(ledger: Ledger, rows: Sequence[Feedback]) -> set[str]:
    """The references whose label is stored already, and that have had another text since.

    Such a row is most likely an old one being read again, and says nothing of the new text.
    """
    labels = {row.subject: row.label for row in rows if reference_in(row.subject)}
    with ledger.reading() as transaction:
        given = select(feedback).where(transaction.among(feedback.c.subject, labels))
        same = {
            row.subject: row for row in transaction.run(given) if row.label == labels[row.subject]
        }
        texts = joins.texts_of(transaction, same)

    def text_at(subject: str, moment: float) -> str | None:
        text = joins.judged_text(texts[subject], moment)
        return text.text_hash if text else None

    now = time.time()
    return {
        subject
        for subject, row in same.items()
        if text_at(subject, now) != (row.text_hash or text_at(subject, row.time))
    }


def _warn_of_conflicts(table: Table, rows: Sequence[Feedback]) -> None:
    last = {row.subject: row.label for row in rows}
    if contested := {row.subject for row in rows if row.label != last[row.subject]}:
        log.warning(
            f"{table.source} gives more than one label for {len(contested):,} of its ids or "
            "references. The last counts."
        )


def _refusal(table: Table, at: int, message: str, *, unknown: bool = False) -> InputError:
    remedy = " To leave such rows out, pass --skip-unknown." if unknown else ""
    return InputError(f"{table.place(at)}: {message} Nothing was stored.{remedy}")


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_CELL_LENGTH else text[:_MAX_CELL_LENGTH] + " [cut short]"
