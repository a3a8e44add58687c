"""Which columns hold the item, the annotator, the rating and the text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError
from fairshot_core.tables import Table
from fairshot_core.tables.table import column_key

# In order of preference, without spaces or underscores.
_USUAL = {
    "item": ("item", "itemid", "exampleid", "textid", "postid", "commentid", "unitid", "taskid"),
    "annotator": (
        *("annotator", "annotatorid", "rater", "raterid", "worker", "workerid", "participant"),
        *("participantid", "coder", "labeler", "labeller", "reviewer", "user", "userid"),
    ),
    "rating": ("rating", "annotation", "judgement", "judgment", "answer", "response", "vote"),
    "text": ("text", "itemtext", "commenttext", "sentence", "post", "message", "content"),
}
_FLAGS = {"text": "--text-column"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """The columns that the user has named. The others are looked for by their usual names."""

    item: str | None = None
    annotator: str | None = None
    rating: str | None = None
    text: str | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A row counts if each of these columns has one of its values."""

    @property
    def expected(self) -> list[str]:
        """The names to give `read_table` as a hint."""
        named = [self.item, self.annotator, self.rating, self.text, *self.where]
        return [*filter(None, named), *_USUAL, "item_id", "annotator_id"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Positions:
    item: int
    annotator: int
    rating: int
    text: int | None


def find_columns(table: Table, layout: Layout) -> Positions:
    """A file without ids for its items may tell them apart by their texts."""
    found = {role: _find(table, role, getattr(layout, role)) for role in _USUAL}
    if found["item"] is None:
        found["item"] = table.find("id") if found["text"] is None else found["text"]
    item, annotator, rating = found["item"], found["annotator"], found["rating"]
    if item is None or annotator is None or rating is None:
        missing = [role for role, at in found.items() if at is None and role != "text"]
        raise InputError(
            f"{table.source} needs one row per rating, and has no column for the "
            f"{' or the '.join(missing)}. Its columns are {listed(table.columns) or 'none'}. "
            f"Say which, as in: {' '.join(f'--{role} NAME' for role in missing)}"
        )
    if len({item, annotator, rating}) < 3:
        raise InputError("--item, --annotator and --rating must name three different columns.")
    return Positions(item=item, annotator=annotator, rating=rating, text=found["text"])


def _find(table: Table, role: str, name: str | None) -> int | None:
    if name is None:
        present = {_bare(column): column for column in reversed(table.columns)}
        name = next((present[it] for it in _USUAL[role] if it in present), None)
    remedy = f"Name the right one with {_FLAGS.get(role, f'--{role}')} NAME."
    return None if name is None else require_column(table, name, remedy=remedy)


def _bare(name: str) -> str:
    return re.sub(r"[\s_.-]", "", column_key(name))
