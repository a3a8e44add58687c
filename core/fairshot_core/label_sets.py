"""A text's labels as one string, which is how rows, files and the ledger hold them.

On a multi-label task that *cell* has the labels in the task's order, joined by `;`. It is "" when
none applies, while None means that nothing was decided. On any other task it is the one label.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names, name_key

SEPARATOR = ";"
NONE = "none"
"""What a person may write, and is shown, for a text that has no label."""


def split_set(cell: str) -> tuple[str, ...]:
    """Return the labels in a multi-label task's cell."""
    return tuple(cell.split(SEPARATOR)) if cell else ()


def absence(label: str) -> str:
    """Name the other answer to a label's yes-or-no question, which has a recall of its own."""
    return f"not {label}"


def require_single_label(multi_label: bool, feature: str, remedy: str = "") -> None:
    """Refuse a multi-label task where a `feature` would give a wrong result for one."""
    if multi_label:
        remedy = remedy or "Make a yes-or-no task of the label that matters most, and use that."
        raise InputError(
            f"{feature} needs one label for each text, and this task has several. {remedy}"
        )


def check_set_labels(labels: Iterable[str]) -> None:
    """Refuse labels that a multi-label task could not tell apart in a cell or in a report."""
    names = Names(labels)
    for label in names:
        if SEPARATOR in label:
            raise InputError(
                f"The label {label[:60]!r} has a `{SEPARATOR}`, which joins the labels of a "
                "multi-label task. Rename it."
            )
        if opposite := names.find(absence(label)):
            raise InputError(
                f"A multi-label task cannot have both {label[:60]!r} and {opposite[:60]!r}, since "
                "the second is what it means to lack the first. Remove or rename one."
            )


@dataclass(frozen=True)
class LabelSpace:
    """A task's labels, and whether a text has exactly one of them or any number."""

    labels: tuple[str, ...]
    multi_label: bool = False

    @property
    def none(self) -> str:
        """What a person writes for the set with no label. A label may have taken the word."""
        return "[]" if self._names.find(NONE) else NONE

    def split(self, cell: str) -> tuple[str, ...]:
        """Return the labels in a cell."""
        return split_set(cell) if self.multi_label else (cell,)

    def answers(self, cell: str) -> tuple[str, ...]:
        """Return a cell's answer to each of the task's questions: one, or one for each label."""
        if not self.multi_label:
            return (cell,)
        own = split_set(cell)
        return tuple(label if label in own else absence(label) for label in self.labels)

    def join(self, labels: Iterable[str]) -> str:
        """Return the cell for `labels`, in any order and spelling, or raise an `InputError`."""
        found = set()
        for label in labels:
            if (spelled := self._names.find(label)) is None:
                raise InputError(unknown("label", label, self.labels))
            found.add(spelled)
        if not self.multi_label and len(found) != 1:
            raise InputError(f"This task gives a text one label, and here are {len(found)}.")
        return SEPARATOR.join(sorted(found, key=self._order.__getitem__))

    def read(self, given: str | Sequence[str]) -> str:
        """Return the cell for what a person gave, or raise an `InputError`.

        That is a list of labels, or a string. On a multi-label task the string may have joined
        labels, a JSON list, or `none`.
        """
        if not isinstance(given, str):
            return self.join(given)
        if not self.multi_label or self._names.find(given):
            return self.join([given])
        if name_key(given) == NONE:
            return ""
        parts = _json_strings(given)
        return self.join(filter(str.strip, given.split(SEPARATOR) if parts is None else parts))

    def find(self, given: str | Sequence[str]) -> str | None:
        """Return what `read` does, or None in place of an error."""
        try:
            return self.read(given)
        except InputError:
            return None

    @cached_property
    def _names(self) -> Names:
        return Names(self.labels)

    @cached_property
    def _order(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self._names)}


def _json_strings(text: str) -> list[str] | None:
    try:
        items = json.loads(text) if text.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        return None
    return None if items is None else list(map(str, items))
