"""Gold labels: one spelling for each, and one label for each row."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence

from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.tables import Table

_WRITTEN_LIST = re.compile(r"""\[\s*(['"].*['"]|-?\d+(\s*,\s*-?\d+)*)\s*\]|.*\w\s*[;|]\s*\w.*""")
_SEPARATOR = re.compile(r"\s*[,/+&\n]\s*")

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
    return spellings


def _first_list(labels: Iterable[str]) -> str | None:
    """A label that lists several. "Arts, Crafts" does so only if both are labels themselves."""
    keys = {name_key(label) for label in labels}
    for label in labels:
        parts = _SEPARATOR.split(label[:500])
        joins_labels = len(parts) > 1 and all(name_key(part) in keys for part in parts)
        if joins_labels or _WRITTEN_LIST.fullmatch(label[:500]):
            return label
    return None
