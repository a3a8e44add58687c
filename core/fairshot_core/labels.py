"""Gold labels: one spelling for each, and one label for each row."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.tables import Table

_WRITTEN_LIST = re.compile(r"""\[\s*(['"].*['"]|-?\d+(\s*,\s*-?\d+)*)\s*\]|.*\w\s*[;|]\s*\w.*""")
_SEPARATOR = re.compile(r"\s*[,/+&\n]\s*")
_SLIPS = re.compile(r"[\u200b-\u200f\ufeff]|[.,;:]$|(?<=\d),00?$|(?<=[^\W\d])[ _-](?=[^\W\d])")
_EDGE_ROWS = 3
_ROWS_TO_JUDGE_BY = 10

log = logging.getLogger(__name__)


def spell_labels(
    table: Table, first_rows: Mapping[str, int], allowed: Sequence[str] | None
) -> dict[str, str]:
    """Map each label as typed to its one spelling. `first_rows` says where each first occurs."""
    if listing := _first_list(first_rows):
        log.warning(
            f"{table.place(first_rows[listing])}: the label {listing[:60]!r} looks like a list. "
            "An item has one label, so this counts as a label of its own. To give an item "
            "several, make one yes-or-no task per label."
        )
    names = Names(first_rows if allowed is None else allowed)
    spellings = {}
    for label, index in first_rows.items():
        spelling = names.find(label)
        if spelling is None:
            raise InputError(
                f"{table.place(index)}: {unknown('label', label, names)} "
                "Correct the row, or add the label to the task's pool and `labels`."
            )
        spellings[label] = spelling
    if allowed is None:
        warn_of_look_alikes(table, "labels", names)
    return spellings


def check_no_label_is_displaced(table: Table, position: int, first_rows: Mapping[str, int]) -> None:
    """Refuse `Hi, you,billing`, which has as many cells as `text,label,group` and so reads well."""
    if not table.comma_separated or position + 1 == len(table.columns):
        return
    for index in first_rows.values():
        cell, following = table.rows[index][position : position + 2]
        if not (cell.startswith(" ") and following.strip() in first_rows):
            continue
        if any(row[position] == cell.strip() for row in table.rows):
            continue  # A label that others have, typed with a space.
        others = (row for at, row in enumerate(table.rows) if at != index)
        if sum(row[position + 1].strip() in first_rows for row in others) < len(table.rows) / 4:
            raise InputError(
                f"{table.place(index)}: the label {following.strip()!r} is one column too far to "
                'the right. If the text holds a comma, put double quotes (") around it.'
            )


def warn_of_stray_rows(table: Table, rows: Sequence[int], labels: Sequence[str]) -> None:
    """Point out a second header, units or a total: a row at either end with a label of its own."""
    counts = Counter(labels)
    lone = {at: label for at, label in zip(rows, labels, strict=True) if counts[label] == 1}
    if len(labels) < _ROWS_TO_JUDGE_BY or len(lone) > 2 * _EDGE_ROWS:
        return
    for at in lone:
        if not _EDGE_ROWS <= at < len(table.rows) - _EDGE_ROWS:
            log.warning(
                f"{table.place(at)}: no other row has the label {lone[at][:60]!r}. "
                "If this row is a heading, a note or a total, delete it."
            )


def warn_of_look_alikes(table: Table, kind: str, names: Names) -> None:
    """Point out names that differ by a slip, such as a full stop. They are never merged."""
    first_spellings: dict[str, str] = {}
    for name in names:
        skeleton = _SLIPS.sub("", unicodedata.normalize("NFKC", name).casefold())
        if (first := first_spellings.setdefault(skeleton, name)) != name:
            log.warning(
                f"{table.source} has both {first[:60]!r} and {name[:60]!r}, which count as two "
                f"{kind}. If they are one, correct the file."
            )
            return


def _first_list(labels: Iterable[str]) -> str | None:
    """A label that lists several. "Arts, Crafts" does so only if both are labels themselves."""
    keys = {name_key(label) for label in labels}
    for label in labels:
        parts = _SEPARATOR.split(label[:500])
        joins_labels = len(parts) > 1 and all(name_key(part) in keys for part in parts)
        if joins_labels or _WRITTEN_LIST.fullmatch(label[:500]):
            return label
    return None
