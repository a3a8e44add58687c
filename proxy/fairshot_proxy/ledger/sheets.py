"""The files that people label: a sample going out, and feedback coming back."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import select

from fairshot_core.columns import listed, require_column
from fairshot_core.config import Columns
from fairshot_core.errors import InputError
from fairshot_core.labels import read_groups
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Groups
from fairshot_core.tables import Table, write_table
from fairshot_core.tables.table import column_key
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.ledger import joining
from fairshot_proxy.ledger.intake import ERASED, Intake
from fairshot_proxy.ledger.records import Feedback, reference_in
from fairshot_proxy.ledger.removal import erased_among
from fairshot_proxy.ledger.sampling import Sample
from fairshot_proxy.ledger.schema import feedback
from fairshot_proxy.ledger.store import Ledger

EXPECTED = ("id", "reference", "label", "group", "task", "sampled")

_GROUP_PREFIX = f"{DEFAULT_ATTRIBUTE}."
_LONGEST_CELL = 32_000  # A spreadsheet holds little more.
_TRUTHS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "": False}

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Labelled:
    rows: list[Feedback] = field(default_factory=list)
    unlabelled: int = 0
    unlabelled_samples: int = 0
    unknown: int = 0
    """Rows left out because their id is forged, erased or expired."""
    outdated: int = 0
    """Rows left out because their reference had this label for an earlier text."""


def group_column(attribute: str) -> str:
    return attribute if attribute == DEFAULT_ATTRIBUTE else _GROUP_PREFIX + attribute


def write_sample(path: Path, sample: Sample) -> None:
    """The model's label is left out: reviewers who see it tend to agree with it."""
    attributes = sorted({name for row in sample.rows for name in row.groups}) or [DEFAULT_ATTRIBUTE]
    columns = ["id", "reference", "text", "label", *map(group_column, attributes), "sampled"]
    rows = (
        [row.id, row.reference or "", _shortened(row.text or ""), ""]
        + [row.groups.get(name, "") for name in attributes]
        + ["yes"]
        for row in sample.rows
    )
    write_table(path, columns, rows)


def read_feedback(
    table: Table,
    intake: Intake,
    ledger: Ledger,
    *,
    label_column: str | None = None,
    group_columns: Sequence[str] = (),
    skip_unknown: bool = False,
) -> Labelled:
    """Check every row. Raises InputError at the first that cannot be stored."""
    labelled, places = Labelled(), []
    for at, item in _items(table, label_column, group_columns):
        if not item["label"]:
            labelled.unlabelled += 1
            labelled.unlabelled_samples += item["sampled"]
            continue
        try:
            labelled.rows.append(intake.checked(item))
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
    table: Table, label_column: str | None, group_columns: Sequence[str]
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
    for at, row in enumerate(table.rows):
        cells = {name: row[position].strip() for name, position in others.items()}
        sampled = _TRUTHS.get(name_key(cells.get("sampled", "")))
        if sampled is None:
            raise _refusal(table, at, "`sampled` must be yes, no or empty.")
        subject = "id" if cells.get("id") else "reference"
        if row[label].strip() and not cells.get(subject):
            raise _refusal(table, at, "It has a label, but neither an `id` nor a `reference`.")
        item = {subject: cells.get(subject), "task": cells.get("task") or None, "sampled": sampled}
        yield at, item | {"label": row[label].strip(), "group": groups[at]}


def _groups(table: Table, named: Sequence[str]) -> list[Groups]:
    """Each row's, from the columns that are named, or else from `group` and `group.NAME`."""
    standard = (it for it in table.columns if f"{column_key(it)}.".startswith(_GROUP_PREFIX))
    _, rows = read_groups(table, Columns(group=tuple(named or standard)))
    return [{name.removeprefix(_GROUP_PREFIX): it for name, it in row.items()} for row in rows]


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
        texts = joining.texts_of(transaction, same)

    def text_at(subject: str, moment: float) -> str | None:
        text = joining.judged_text(texts[subject], moment)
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


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + " [cut short]"
