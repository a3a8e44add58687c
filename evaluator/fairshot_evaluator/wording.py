"""Words that the terminal and the report share."""

from collections.abc import Callable

from fairshot_core.stats import GroupFigures


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def empty_cells(groups: GroupFigures, shown: Callable[[str], str] = str) -> str | None:
    empty = [each for each in groups.rates if not each.support]
    if not empty:
        return None
    return (
        f"No gap can show in {counted(len(empty), 'cell')} without rows, such as "
        f'"{shown(empty[0].label)}" for {shown(empty[0].group)}.'
    )


def overlap(rows: int, *, trained: bool) -> str:
    return f"The pool holds the text of {counted(rows, 'row')}. " + (
        "Those were left out of training." if trained else "A row is never among its own shots."
    )
