"""What one cell says: a number, nothing, or some groups."""

import json
import math
import re
from contextlib import suppress

from fairshot_core.names import name_key, text_key
from fairshot_core.tables.table import cell_text

_NOTHING = frozenset({"", "na", "n/a", "nan", "null", "<na>", "-", "–", "—", "?", "."})
_SPREADSHEET_ERROR = re.compile(r"#(n/a|(ref|value|div/0|num|null)!|name\?)")
_DIGITS = r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?"
# Forms and labelling tools explain their points: "1 - Not at all", "5 (very)", "3: unsure".
_NUMBER = re.compile(rf"({_DIGITS}) ?(?:(%)|(?:[(:=)–—]|[-.] |(?<= )-) ?[^\W\d].*)?")


def is_blank(cell: str) -> bool:
    """Empty, or one of the marks that programs write for a missing value."""
    key = name_key(cell)
    return key in _NOTHING or _SPREADSHEET_ERROR.fullmatch(key) is not None


def number_in(cell: str) -> float | None:
    found = _NUMBER.fullmatch(cell) or _NUMBER.fullmatch(text_key(cell).replace("−", "-"))
    if found is None:
        return None
    number = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
    return number if math.isfinite(number * number) else None


def groups_in(cell: str) -> list[str]:
    """Several are separated by `;`, or are a JSON list. As everywhere, `NA` is a group."""
    parts = _json_list(cell) or cell.split(";")
    return [it for it in map(str.strip, parts) if it and not _SPREADSHEET_ERROR.match(it.lower())]


def unwrapped(cell: str) -> str:
    """Labelling tools export a single choice as a list of one."""
    choices = _json_list(cell)
    return choices[0] if len(choices) == 1 else cell


def _json_list(cell: str) -> list[str]:
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return [cell_text(it) for it in json.loads(cell)] or [""]
    return []
