"""The apostrophe that keeps a spreadsheet from running a text in a CSV file as a formula.

See https://owasp.org/www-community/attacks/CSV_Injection. People type such apostrophes too, as in
`'@bob' said`. Theirs open a quotation that is closed later, so a file's apostrophes count as
guards only if nearly all stay open, and if the file does not go on with cells that lack the guard
they need. Where that would misjudge a guard that Fairshot writes, the cell ends in an invisible
word joiner, which always marks one.
"""

import re
from collections.abc import Sequence
from itertools import chain

_RISKY = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
_ANY_GUARD = re.compile(r"'[=+\-@\t\r]")
_QUOTE_MARK = re.compile(r"(?<!\w)['’]|['’](?!\w)")
_MARK = "\u2060"
_OPEN_FOR_EACH_CLOSED = 5
# Only Fairshot writes files with these columns, and it guards every cell in them.
_OWN_COLUMNS = ({"suggestion rank"}, {"reference", "sampled"}, {"prediction", "shots", "in_pool"})


def guard(cell: str, *, marked: bool = False) -> str:
    """Prefix an apostrophe if the cell needs one. A `marked` guard is removed from any file."""
    if not _RISKY.match(cell) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}{_MARK}" if marked or cell.endswith(_MARK) else f"'{cell}"


def guard_rows(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """Guard a whole table, its header first, in the form that `unguard_rows` undoes exactly."""
    guarded = [tuple(map(guard, row)) if any(map(_RISKY.match, row)) else row for row in rows]
    if _has_guards(guarded):
        return guarded
    return [[guard(cell, marked=_is_quotation(guard(cell))) for cell in row] for row in rows]


def unguard_rows(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """Remove the guards, and also `="007"`, with which other exports protect leading zeros."""
    has_guards = _has_guards(rows)

    def unguard(cell: str) -> str:
        if cell.startswith("'") and _RISKY.match(cell):
            return cell[1:].removesuffix(_MARK) if has_guards or cell.endswith(_MARK) else cell
        wrapped = _TEXT_FORMULA.fullmatch(cell) if cell.startswith("=") else None
        return wrapped[1] if wrapped else cell

    return [tuple(map(unguard, row)) for row in rows]


def may_hold_guards(text: str) -> bool:
    """Tell quickly whether `unguard_rows` could change anything in a file's text."""
    # Two searches, each for a fixed first character, are ten times as fast as one for either.
    return '="' in text or _ANY_GUARD.search(text) is not None


def _has_guards(rows: Sequence[Sequence[str]]) -> bool:
    """Judge whether a table's leading apostrophes are guards, and not quotation marks."""
    if any(names <= set(row) for row in rows[:1] for names in _OWN_COLUMNS):
        return True
    doubtful: list[str] = []
    # Only bare cells under the last doubtful one tell: `pool add` puts guards under a user's rows.
    bare: list[str] = []
    for cell in filter(_RISKY.match, chain.from_iterable(rows)):
        if not cell.startswith("'"):
            bare += [cell] * (not _PLAIN_NUMBER.fullmatch(cell))
        elif not cell.endswith(_MARK):
            doubtful.append(cell)
            bare.clear()
    # A label such as `-` is guarded where `pool add` corrected it, and bare in the other rows.
    if 0 < len(doubtful) <= len(bare) and set(bare).isdisjoint(cell[1:] for cell in doubtful):
        return False
    closed = sum(map(_is_quotation, doubtful))
    return len(doubtful) - closed >= _OPEN_FOR_EACH_CLOSED * closed


def _is_quotation(cell: str) -> bool:
    """Tell whether a cell's quote marks pair up. The apostrophe in "it's" is not one."""
    return len(_QUOTE_MARK.findall(cell)) % 2 == 0
