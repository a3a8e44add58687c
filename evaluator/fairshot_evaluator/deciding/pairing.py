"""Finding each row of one run in another, and making sure that it is the same row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from fairshot_core.errors import InputError
from fairshot_core.names import Names, name_key, text_key
from fairshot_core.stats import Outcomes
from fairshot_evaluator.runs.results import Row, Run


@dataclass(frozen=True, slots=True)
class Paired:
    """The rows that two runs share, in the second's order and spelling."""

    outcomes: Outcomes
    """With the first run's predictions."""
    second_predicted: list[str | None]
    first_at: list[int]
    second_at: list[int]
    """Where each shared row is in its run's `rows`."""


def pair_rows(first: Run, second: Run) -> Paired:
    """Pair by id. Raises if no row is shared, or if an id stands for different rows."""
    shared = _shared_attributes(first, second)
    attributes = second.attributes or first.attributes
    spelled = cache(Names(cell.label for cell in second.figures.labels).find)
    gold, texts, first_at, second_at = [], [], [], []
    before: list[str | None] = []
    after: list[str | None] = []
    groups: dict[str, list[str | None]] = {name: [] for name in attributes}
    places = {row.id: at for at, row in enumerate(first.rows)}
    for at, row in enumerate(second.rows):
        if row.id not in places:
            continue
        earlier = first.rows[places[row.id]]
        if difference := next(_differences(earlier, row, shared), None):
            raise InputError(
                f"The row with id {row.id!r} has another {difference} in {second.name!r} than in "
                f"{first.name!r}. Rows are paired by id, or by number in a file without ids. "
                "Run both on the same test file."
            )
        first_at.append(places[row.id])
        second_at.append(at)
        gold.append(row.label)
        texts.append(row.text or earlier.text or "")
        before.append(earlier.prediction and (spelled(earlier.prediction) or earlier.prediction))
        after.append(row.prediction)
        for name, column in groups.items():
            column.append((row if second.attributes else earlier).groups.get(name))
    if not gold:
        raise InputError(
            f"{first.name!r} and {second.name!r} share no row id, so they cannot be compared. "
            "Run both on the same test file, with the same --limit and --seed."
        )
    outcomes = Outcomes(gold=gold, predicted=before, groups=groups, texts=texts)
    return Paired(outcomes, after, first_at, second_at)


def _shared_attributes(first: Run, second: Run) -> list[tuple[str, str]]:
    """Its name in each run. A predictions file calls a lone attribute `group`, whatever it was."""
    both = first.attributes + second.attributes
    if len(first.attributes) == len(second.attributes) == 1 and "group" in both:
        return [(both[0], both[1])]
    return [(name, name) for name in first.attributes if name in second.attributes]


def _differences(first: Row, second: Row, attributes: list[tuple[str, str]]) -> Iterator[str]:
    one, other = first.text, second.text
    if one and other and one != other and text_key(one) != text_key(other):
        yield "text"
    if _differ(first.label, second.label):
        yield "gold label"
    for first_name, second_name in attributes:
        if _differ(first.groups.get(first_name, ""), second.groups.get(second_name, "")):
            yield second_name


def _differ(one: str, other: str) -> bool:
    return one != other and name_key(one) != name_key(other)
