"""Finding a table's text, label, group and id columns, by their names or else by their look."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean
from typing import Literal

from fairshot_core.config import Columns
from fairshot_core.errors import InputError
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.tables import Table
from fairshot_core.templates import placeholders

MAX_LABELS = 2_000
MAX_GROUPS = 1_000
DECISION = ("labels", "confidence", "source", "status")
ADDED = (*DECISION, "asked", "error")
"""What `classify` writes after its prediction, in this order. The last two may be missing."""

_SPARSE_LABELS = 1_500
_SPARSE_VALUES = 100
_SENTENCE_CHARACTERS = 60
_MOST_TICK_SPELLINGS = 12
_ID_NAME = re.compile(r"(?i:(^|[\W_])(uu)?id)$|[a-z]I[dD]$")

_NUMBER = re.compile(r"_\d+$")  # What `classify` adds to a name that is taken.

_TEXT_NAMES = (
    *("text", "message", "body", "content", "comment", "review", "sentence", "utterance"),
    *("tweet", "post", "description", "question", "query", "input", "prompt", "document", "bio"),
    *("feedback", "narrative", "texto", "texte", "mensaje", "nachricht"),
)
_LABEL_NAMES = (
    *("label", "category", "class", "classification", "intent", "sentiment", "gold", "emotion"),
    *("verdict", "choice", "etiqueta", "categoría", "catégorie", "kategorie"),
)
_WEAK_LABEL_NAMES = ("type", "target", "tag", "topic")
_MACHINE_WORDS = ("predicted", "prediction", "pred", "model", "auto", "automatic", "llm", "gpt")
_COUNT_WORDS = ("total", "num", "number", "count", "n")
_GROUP_NAMES = ("gender", "sex", "race", "ethnicity", "dialect", "religion", "demographic")
_POSSIBLE_GROUP_NAMES = (
    *("group", "age", "language", "lang", "locale", "country", "region", "nationality"),
    *("disability", "accent", "segment", "geschlecht", "género", "sprache", "idioma"),
)
_ANY_GROUP_NAMES = (*_GROUP_NAMES, *_POSSIBLE_GROUP_NAMES)
_COMMON_NAMES = (*_TEXT_NAMES, *_LABEL_NAMES, *_WEAK_LABEL_NAMES, *_GROUP_NAMES, "group", "id")

_SAMPLE_ROWS = 5000
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_TWO_WORDS = re.compile(r"[^\W\d]{2}\S*\s+\S*[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{4}")

log = logging.getLogger(__name__)


def expected_names(columns: Columns, input: str | None = None) -> list[str]:
    """List the column names to give `read_table` as a hint."""
    named = [columns.text, columns.label_column, columns.id, *(columns.group or ())]
    named += columns.yes_no_columns
    return ["text", "label", "group", "id", *filter(None, named), *placeholders(input or "")]


def text_columns(columns: Columns, input: str | None) -> list[str]:
    """List the names of the columns that a row's text is made from."""
    text = columns.text or "text"
    return [text if name == "text" else name for name in placeholders(input or "{text}")]


def require_column(table: Table, name: str, *, remedy: str) -> int:
    """Return a column's position. If it is missing, the error ends with `remedy`."""
    position = table.find(name)
    if position is None:
        raise InputError(
            f"{table.source} has no column {name!r}. "
            f"Its columns are {listed(table.columns) or 'none'}. {remedy}"
        )
    if position in table.contested:
        raise InputError(
            f"{table.source} has several columns named {name!r}, with different values. "
            "Rename or remove all but one."
        )
    return position


def role_column(table: Table, role: str, name: str | None, *, forgiving: bool) -> int:
    """Find the column `name`, or the one named after its role.

    With `forgiving`, the column named after the role also stands in for a `name` that is missing.
    """
    if name is None or (forgiving and table.find(name) is None and table.find(role) is not None):
        name = role
    remedy = f'Name the right one in the task, with columns = {{ {role} = "NAME" }}'
    flag = "" if role == "id" else f", or with --{role}-column NAME"
    return require_column(table, name, remedy=f"{remedy}{flag}.")


def label_positions(
    table: Table, columns: Columns, *, forgiving: bool, labels: Sequence[str] = ()
) -> list[int]:
    """Find the label's column, or the yes-or-no column of each label.

    With `forgiving`, either form stands in for the other: a column named `label`, or one named
    after each of a multi-label task's `labels`.
    """
    names: Sequence[str] = columns.yes_no_columns
    is_missing = all(table.find(name) is None for name in ("label", columns.label_column) if name)
    if forgiving and is_missing and not names and None not in map(table.find, labels):
        names = labels
    is_joined = table.find("label") is not None and all(table.find(name) is None for name in names)
    if not names or (forgiving and is_joined):
        return [role_column(table, "label", columns.label_column, forgiving=forgiving)]
    remedy = "Add it, or correct the list in the task's `columns.label`."
    return [require_column(table, name, remedy=remedy) for name in names]


def optional_column(table: Table, role: str, name: str | None, *, forgiving: bool) -> int | None:
    """Find a column as `role_column` does, or return None if it may be absent.

    It must be there only if it was named and `forgiving` is off.
    """
    absent = table.find(name or role) is None and table.find(role) is None
    if absent and (forgiving or name is None):
        return None
    return role_column(table, role, name, forgiving=forgiving)


def group_columns(table: Table, columns: Columns, *, forgiving: bool) -> dict[str, int]:
    """Return the position of each attribute's column."""
    if columns.group is not None and len(columns.group) != 1:
        return {
            name_key(name): role_column(table, "group", name, forgiving=False)
            for name in columns.group
            if not forgiving or table.find(name) is not None
        }
    name = columns.group[0] if columns.group else None
    position = optional_column(table, "group", name, forgiving=forgiving)
    if name and position is not None and table.find(name) is None:
        log.warning(
            f"{table.source} has no column {name!r}, so {table.columns[position]!r} stands in for "
            "it. If that holds something else, rename it or name the right one with --group-column."
        )
    return {} if position is None else {name_key(name or DEFAULT_ATTRIBUTE): position}


def max_groups(values: int, rows: int) -> int:
    """Return the limit on an attribute's groups, which is lower if most values are unique."""
    return _SPARSE_VALUES if values > rows / 2 else MAX_GROUPS


def check_categories(table: Table, position: int, role: Literal["label", "group"]) -> None:
    """Refuse a label or group column with so many values that it must be the wrong column."""
    cells = Counter(map(itemgetter(position), table.rows))
    values = [cell for cell in cells if cell.strip()]
    if len(values) <= _SPARSE_VALUES:
        return
    rows = sum(cells[value] for value in values)
    count = len({value.strip().casefold() for value in values})
    name = table.columns[position]
    if role == "group":
        most = max_groups(count, rows)
    elif count <= rows / 2:
        most = MAX_LABELS
    else:
        # A pool may well have one example of each label, but not of ids or sentences.
        is_prose = sum(map(len, values)) > _SENTENCE_CHARACTERS * len(values)
        most = _SPARSE_VALUES if is_prose or _ID_NAME.search(name) else _SPARSE_LABELS
    if count > most:
        raise InputError(
            f"{table.source}: the {role} column {name!r} has {count:,} different values in "
            f"{rows:,} rows, such as {listed(values[:2])}, so it is probably the wrong column. "
            f"Name the right one with --{role}-column NAME, or in the task with "
            f'columns = {{ {role} = "NAME" }}. If these are the {role}s, list them in the '
            f"task's `{role}s`."
        )


def choose_columns(table: Table, named: Columns) -> Columns:
    """Complete `named` where the choice is obvious, or raise an error that gives the flags.

    A column that has its standard name stays unset. Only a column called after a demographic
    attribute becomes a group; `possible_groups` has the other candidates.
    """
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Add some, each with a text and a label.")
    free = _profile_unused_columns(table, named)
    chosen: dict[str, str | tuple[str, ...]] = {}
    doubts = {}
    questions = list(table.layout.questions)
    for role, find in (("text", _text_candidates), ("label", _label_candidates)):
        if given := getattr(named, role):
            for name in [given] if isinstance(given, str) else given:
                role_column(table, role, name, forgiving=False)
        elif role == "label" and questions and "label" not in map(name_key, questions):
            doubts[role] = questions
        elif table.find(role) is None:
            candidates = find([profile for profile in free if profile.name not in chosen.values()])
            # Prose is plainly a text, but a column with a few values can be anything.
            names = (*_LABEL_NAMES, *_WEAK_LABEL_NAMES)
            if len(candidates) == 1 and (role == "text" or candidates[0].is_called(names)):
                chosen[role] = candidates[0].name
            else:
                doubts[role] = [candidate.name for candidate in candidates]
    if not named.label:
        _check_has_header(table, free)
    if doubts:
        raise _ambiguous_columns_error(table, doubts)
    if named.group is None and table.find("group") is None:
        rest = [profile for profile in free if profile.name not in chosen.values()]
        if groups := tuple(
            profile.name for profile in rest if profile.is_called(_GROUP_NAMES) and profile.filled
        ):
            chosen["group"] = groups
    return named.model_copy(update=chosen)


def possible_groups(table: Table, columns: Columns) -> list[str]:
    """List the unused columns that could hold a group, the likeliest first."""
    free = [
        profile
        for profile in _profile_unused_columns(table, columns)
        if not profile.mentions(_MACHINE_WORDS)
    ]
    named = [
        profile
        for profile in free
        if profile.is_called(_ANY_GROUP_NAMES) or profile.mentions(_GROUP_NAMES)
    ]
    named.sort(key=lambda profile: not profile.mentions(_GROUP_NAMES))
    by_name = [profile.name for profile in named if profile.filled]
    if by_name or columns.group or table.find("group") is not None:
        return by_name
    return [
        profile.name for profile in free if profile.holds_categories and len(profile.values) <= 12
    ]


def possible_labels(table: Table, columns: Columns) -> list[str]:
    """List the unused columns that could hold the label."""
    free = [
        profile
        for profile in _profile_unused_columns(table, columns)
        if not profile.mentions(_MACHINE_WORDS)
    ]
    return [
        profile.name
        for profile in free
        if profile.holds_categories and not profile.is_called(_ANY_GROUP_NAMES)
    ]


def possible_ticks(table: Table, columns: Columns) -> list[str]:
    """List the unused columns that are so plain, and so named, that each could be a label's."""
    return [
        profile.name
        for profile in _profile_unused_columns(table, columns)
        if len(profile.values) <= _MOST_TICK_SPELLINGS
        and not (profile.mentions(_MACHINE_WORDS) or profile.is_called(_GROUP_NAMES))
    ]


def decision_columns(table: Table) -> dict[int, dict[str, int]]:
    """Find the columns that `classify` added, by the position of the prediction before them."""
    names = [_NUMBER.sub("", name) for name in table.columns]
    decisions = {}
    for at in range(len(names)):
        found: dict[str, int] = {}
        for name in ADDED:
            if (following := at + 1 + len(found)) < len(names) and names[following] == name:
                found[name] = following
        if found.keys() >= set(DECISION):
            decisions[at] = found
    return decisions


def listed(names: Sequence[str], limit: int = 30) -> str:
    """Quote and shorten names from a file, for a message."""
    shown = [repr(name if len(name) <= 60 else name[:57] + "...") for name in names[:limit]]
    return ", ".join(shown) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


@dataclass(frozen=True, slots=True, eq=False)
class _ColumnProfile:
    """What a column is called, and what its cells look like."""

    name: str
    filled: int
    values: Counter[str]

    def is_called(self, names: Sequence[str]) -> bool:
        """Match by the last word: "Customer message" is a message, "Message ID" not."""
        words = _WORD.findall(re.sub(r"\(.*\)", "", self.name))
        last = words[-1].casefold() if words else ""
        return last in names or last.removesuffix("s") in names

    def mentions(self, names: Sequence[str]) -> bool:
        return any(word.casefold() in names for word in _WORD.findall(self.name))

    @property
    def holds_categories(self) -> bool:
        few = 2 <= len(self.values) <= max(2, 0.7 * self.filled)
        return few and fmean(map(len, self.values)) <= 60

    @property
    def holds_prose(self) -> bool:
        wordy = sum(bool(_TWO_WORDS.search(value[:200])) for value in self.values)
        return wordy > len(self.values) / 2 and len(self.values) > self.filled / 4

    @property
    def holds_words(self) -> bool:
        return sum(any(map(str.isalpha, value)) for value in self.values) > len(self.values) / 2


def _profile_unused_columns(table: Table, columns: Columns) -> list[_ColumnProfile]:
    taken = [columns.text or "text", columns.label_column or "label", columns.id or "id"]
    taken += columns.yes_no_columns
    positions = {table.find(name) for name in (*taken, *(columns.group or ["group"]))}
    # A classifier's own `labels` must never be taken for people's.
    positions |= {at for added in decision_columns(table).values() for at in added.values()}
    sample = table.rows[:: 1 + len(table.rows) // _SAMPLE_ROWS]
    profiles = []
    for at, name in enumerate(table.columns):
        if at not in positions:
            # Labels and groups may be on so few rows that the sample misses them.
            cells = [row[at] for row in sample if row[at].strip()]
            cells = cells or [row[at] for row in table.rows if row[at].strip()][:_SAMPLE_ROWS]
            profiles.append(_ColumnProfile(name, len(cells), Counter(map(name_key, cells))))
    return profiles


def _text_candidates(profiles: list[_ColumnProfile]) -> list[_ColumnProfile]:
    fullest = max((profile.filled for profile in profiles), default=0)
    full = [profile for profile in profiles if profile.filled > fullest / 2 and profile.holds_words]
    named = [profile for profile in full if profile.is_called(_TEXT_NAMES)]
    labels = (*_LABEL_NAMES, *_WEAK_LABEL_NAMES)
    prose = [profile for profile in full if profile.holds_prose and not profile.is_called(labels)]
    return _intersection(named, prose) or named + prose


def _label_candidates(profiles: list[_ColumnProfile]) -> list[_ColumnProfile]:
    by_people = [
        profile for profile in profiles if not profile.mentions((*_MACHINE_WORDS, *_COUNT_WORDS))
    ]
    named = [profile for profile in by_people if profile.is_called(_LABEL_NAMES)]
    weakly_named = [profile for profile in by_people if profile.is_called(_WEAK_LABEL_NAMES)]
    categories = [
        profile
        for profile in by_people
        if profile.holds_categories and not profile.is_called(_ANY_GROUP_NAMES)
    ]
    return _intersection(named, categories) or named or categories or weakly_named


def _intersection(
    first: list[_ColumnProfile], second: list[_ColumnProfile]
) -> list[_ColumnProfile]:
    return list(filter(set(second).__contains__, first))


def _check_has_header(table: Table, profiles: list[_ColumnProfile]) -> None:
    if any(table.find(name) is not None for name in _COMMON_NAMES):
        return
    for column in profiles:
        if column.holds_categories and name_key(column.name) in column.values:
            raise InputError(
                f"{table.source} seems to have no row of column names: it starts with "
                f"{listed(table.columns)}. Add one at the top, with `text` and `label` in it."
            )


def _ambiguous_columns_error(table: Table, doubts: dict[str, list[str]]) -> InputError:
    reasons = [
        f"the {role} could be in {'any of ' * (len(names) > 1)}{listed(names)}"
        + ", but that is only a guess" * (len(names) == 1)
        if names
        else f"no column is plainly the {role}"
        for role, names in doubts.items()
    ]
    flags = [
        f'--{role}-column "{names[0] if names and names[0].isprintable() else "NAME"}"'
        for role, names in doubts.items()
    ]
    several = len(doubts.get("label", ())) > 1
    ticks = "If each label has a yes-or-no column, repeat --label-column for each. " * several
    return InputError(
        f"In {table.source}, {' and '.join(reasons)}. Its columns are {listed(table.columns)}. "
        f"{ticks}Say which, as in: {' '.join(flags)}"
    )
