"""Lists of identity terms: the model-written English one, or a user's own table."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.tables import Table, as_table
from fairshot_core.tables.table import clean_cell

Form: TypeAlias = Literal["term", "noun", "plural"]

BUILT_IN = Path(__file__).with_name("model-written-terms.csv")

_FORMS: tuple[Form, ...] = ("term", "noun", "plural")
_COLUMNS = ("category", *_FORMS, "unless", "insert")
_MAX_ROWS, _MAX_CELL = 2000, 500
_INSERT = {"": True, "yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_LAYOUT = (
    "Give each term a row, under the header `term`. Terms with the same `category` take each "
    "other's place."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """One identity, or one name, with its spellings."""

    category: str
    spellings: Mapping[Form, tuple[str, ...]]
    """All of a form's spellings are found, and the first is the one that is written."""
    unless: tuple[str, ...] = ()
    """Phrases in which it means something else."""
    insert: bool = True
    """False for a term that is only ever replaced."""

    @property
    def name(self) -> str:
        return self.spellings["term"][0]


@dataclass(frozen=True, slots=True)
class TermList:
    """The terms, and where they came from."""

    source: str
    terms: tuple[Term, ...]
    built_in: bool


def read_terms(source: Path | Table | None) -> TermList:
    """Read a list of terms from any table, or the built-in one."""
    table = as_table(BUILT_IN if source is None else source, expected=_COLUMNS)
    require_column(table, "term", remedy=_LAYOUT)
    if len(table.rows) > _MAX_ROWS:
        raise InputError(f"{table.source} has over {_MAX_ROWS:,} terms. Try fewer at a time.")
    if unread := [name for name in table.columns if name_key(name) not in _COLUMNS]:
        log.warning(f"In {table.source}, {listed(unread)} is not read. {_LAYOUT}")
    positions = {name: table.find(name) for name in _COLUMNS}
    terms, categories, first_rows = [], Names(), dict[str, int]()
    for row, cells in enumerate(table.rows):
        cell = {
            name: "" if at is None else tidy_name(clean_cell(cells[at]))
            for name, at in positions.items()
        }
        if not any(cell.values()):
            continue
        if positions["category"] is not None and not cell["category"]:
            raise InputError(f"{table.place(row)} has no `category`. Fill it in on every row.")
        term = _term(cell, categories.add(cell["category"]), table.place(row))
        for spelling in (each for form in term.spellings.values() for each in form):
            if (first := first_rows.setdefault(name_key(spelling), row)) != row:
                raise InputError(
                    f"{table.place(row)}: {listed([spelling])} is also in {table.place(first)}. "
                    "Keep one of them."
                )
        terms.append(term)
    inserted = Counter(term.category for term in terms if term.insert)
    for category in categories or [""]:
        if inserted[category] < 2:
            where = f"the category {listed([category])} of " if category else ""
            raise InputError(
                f"There are not two terms to insert in {where}{table.source}. {_LAYOUT}"
            )
    return TermList(table.source, tuple(terms), built_in=source is None)


def _term(cell: Mapping[str, str], category: str, place: str) -> Term:
    if max(map(len, cell.values())) > _MAX_CELL:
        raise InputError(f"{place} has a cell of over {_MAX_CELL} characters. {_LAYOUT}")
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in "".join(cell.values())):
        raise InputError(f"{place} holds a control character. Type its cells again.")
    spellings = {form: found for form in _FORMS if (found := _split(cell[form]))}
    if "term" not in spellings:
        raise InputError(f"{place} has no `term`. Fill it in, or delete the row.")
    if any(comma in cell[form] for form in _FORMS for comma in ",，、،"):
        raise InputError(
            f"{place} has a comma in a term. Give each term a row of its own, and join the "
            "spellings of one term with `;`."
        )
    if (insert := _INSERT.get(name_key(cell["insert"]))) is None:
        raise InputError(f"{place}: `insert` is {listed([cell['insert']])}. Write yes or no.")
    return Term(category, spellings, _split(cell["unless"]), insert)


def _split(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, cell.replace("；", ";").split(";"))))
