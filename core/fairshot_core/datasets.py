"""Turning tables into a task's items and examples, and splitting those into train, dev and test."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from fairshot_core.columns import (
    check_categories,
    expected_names,
    label_positions,
    listed,
    optional_column,
    require_column,
    role_column,
)
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.derived import derive
from fairshot_core.errors import InputError
from fairshot_core.gold import (
    check_label_count,
    read_label_sets,
    read_one_hot,
    warn_of_blank_ending,
)
from fairshot_core.label_sets import LabelSpace, check_set_labels
from fairshot_core.labels import (
    AllowedGroups,
    check_no_label_is_displaced,
    read_groups,
    read_labels,
    spell_labels,
    split_labels,
    warn_of_stray_rows,
)
from fairshot_core.learned import read_learned, with_learned
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.records import Dataset, Example, Groups, Item
from fairshot_core.stats.counts import strays_among
from fairshot_core.tables import Table, read_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import clean_cell
from fairshot_core.templates import fill, placeholders

TRAIN = "train"

_DEFAULT_COLUMNS = Columns()
_MAX_NEW_LABELS = 20
_NO_FIELDS: Mapping[str, str] = {}

log = logging.getLogger(__name__)


def read_task_file(task: TaskConfig) -> Dataset:
    """Read the task's pool with the task's settings: its own file, and then its learned rows."""
    if task.pool is None:
        # Indexes are filed under the source, so it stays the same from one `learn` to the next.
        source = str(task.learned).rpartition("-")[0] or str(task.learned or "the pool")
        pool = Dataset(
            source=source,
            examples=(),
            labels=task.labels or (),
            attributes=(),
            multi_label=task.multi_label,
        )
    else:
        table = read_table(task.pool, expected=expected_names(task.columns, task.input))
        pool = pool_from(table, task)
    return (
        with_learned(pool, read_learned(task.learned).rows, task.groups) if task.learned else pool
    )


def pool_from(table: Table, task: TaskConfig) -> Dataset:
    """Read a table as the task reads its pool's file."""
    return dataset_from(
        table,
        columns=task.columns,
        input=task.input,
        labels=task.labels,
        groups=task.groups,
        multi_label=task.multi_label,
    )


def dataset_from(
    table: Table,
    *,
    columns: Columns = _DEFAULT_COLUMNS,
    input: str | None = None,
    labels: Sequence[str] | None = None,
    groups: AllowedGroups = None,
    multi_label: bool = False,
    forgiving: bool = False,
) -> Dataset:
    """Build a dataset of the rows that have a text and a label, and warn of the others.

    Args:
        table: The rows.
        columns: The names of the text, label, group and id columns.
        input: The task's template for a text that is made from several columns.
        labels: The only labels allowed. By default, those that the table has.
        groups: The groups that count. By default, all.
        multi_label: Whether a text has any number of labels. An empty cell then means none.
        forgiving: For a file other than the pool, which may use the standard column names in place
            of the task's, and may lack the task's group, id and answer columns.
    """
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Add some, each with a text and a label.")
    texts, fields = _read_texts(table, columns, input, forgiving=forgiving)
    headings = labels if labels and multi_label else ()
    positions = label_positions(table, columns, forgiving=forgiving, labels=headings)
    if input is None and (position := table.find(columns.text or "text")) in positions:
        raise InputError(
            f"{table.source}: {table.columns[position or 0]!r} cannot hold both the text and the "
            "label. Name a different column for each."
        )
    if labels is None and not multi_label:
        check_categories(table, positions[0], "label")
    attributes, memberships = read_groups(table, columns, groups, forgiving=forgiving)
    if missing := [name for name in columns.group or () if name_key(name) not in attributes]:
        log.warning(f"{table.source} has no column {listed(missing)}, so it has no such groups.")

    space, gold = (_read_sets if multi_label else _read_single)(table, positions, texts, labels)
    ids = read_ids(table, columns, forgiving=forgiving)
    examples = tuple(
        Example(id=ids[at], text=texts[at], label=cell, groups=memberships[at], fields=fields[at])
        for at, cell in gold.items()
    )
    return Dataset(
        source=table.source,
        examples=examples,
        labels=space.labels,
        attributes=attributes,
        multi_label=multi_label,
    )


def with_derived(
    dataset: Dataset, attributes: Sequence[str], min_support: int, *, quiet: bool = False
) -> Dataset:
    """Add derived attributes. A group column of the same name takes the place of one."""
    if not (new := tuple(name for name in attributes if name not in dataset.attributes)):
        return dataset
    columns = derived_columns([row.text for row in dataset.examples], new, min_support, quiet=quiet)
    examples = tuple(
        replace(
            row,
            groups={
                **row.groups,
                **{name: own for name, own in zip(new, groups, strict=True) if own},
            },
        )
        for row, *groups in zip(dataset.examples, *columns.values(), strict=True)
    )
    return replace(dataset, examples=examples, attributes=dataset.attributes + new, derived=new)


def derived_columns(
    texts: Sequence[str], attributes: Sequence[str], min_support: int, *, quiet: bool = False
) -> dict[str, list[str | None]]:
    """Return a column of groups for each attribute.

    A group with a handful of texts beside many is mostly the detector's slips, and counts as none.
    """
    found = {text: derive(text, attributes) for text in dict.fromkeys(texts)}
    columns = {}
    for name in attributes:
        sizes = Counter(groups[name] for groups in found.values() if name in groups)
        few = strays_among(sizes, min_support)
        kept = {own: own for own in sizes.keys() - few}
        if few and not quiet:
            log.warning(
                f"Under {name!r}, {listed(few, 5)} had fewer than {min_support} texts, which count "
                "in no group. No figure, gate or promise is about them."
            )
        columns[name] = [kept.get(found[text].get(name, "")) for text in texts]
    return columns


def items_from(
    table: Table,
    *,
    columns: Columns = _DEFAULT_COLUMNS,
    input: str | None = None,
    groups: AllowedGroups = None,
) -> list[Item]:
    """Build an item for each row, in order, even where the text is empty. No label is needed."""
    texts, fields = _read_texts(table, columns, input, forgiving=True)
    _, memberships = read_groups(table, columns, groups, forgiving=True)
    ids = read_ids(table, columns, forgiving=True)
    return [
        Item(id=ids[at], text=text, groups=memberships[at], fields=fields[at])
        for at, text in enumerate(texts)
    ]


def usable_rows(
    table: Table,
    columns: Columns,
    input: str | None,
    labels: Sequence[str] | None = None,
    *,
    multi_label: bool = False,
) -> list[int]:
    """Return the position in `table` of each example that `dataset_from` returns."""
    texts, _ = _read_texts(table, columns, input, forgiving=False)
    positions = label_positions(table, columns, forgiving=False)
    if multi_label or len(positions) > 1:
        with suppress_warnings():
            sets = enumerate(read_label_sets(table, positions, labels or ()))
        return [at for at, own in sets if texts[at] and (own or (multi_label and own is not None))]
    cells = [clean_cell(row[positions[0]]) for row in table.rows]
    lists = split_labels(cells, Names(labels or ()))
    return [at for at, text in enumerate(texts) if text and len(lists[cells[at]]) == 1]


def distinct_ids(table: Table, given: list[str]) -> list[str]:
    """Return an id for every row, no two alike: the file's own, or else row numbers.

    Where only some are missing, the third row becomes `row-3`. A second `7` becomes `7#2`.
    """
    if not any(given):
        return [str(number) for number in range(1, len(table.rows) + 1)]
    taken = set(given)
    if len(taken) == len(given) and "" not in taken:
        return given
    suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))
    unused = taken - {""}
    ids, changed = [], []
    for at, name in enumerate(given):
        if name in unused:
            unused.remove(name)
        else:
            name = stem = name or f"row-{at + 1}"
            while name in taken:
                name = f"{stem}#{next(suffixes[stem])}"
            taken.add(name)
            changed.append(at)
        ids.append(name)
    log.warning(
        f"{len(changed):,} of {len(ids):,} rows have a missing or repeated id, and were given one "
        f"of their own. The first is {table.place(changed[0])}, now {ids[changed[0]]!r}."
    )
    return ids


def split_examples(
    examples: Sequence[Example],
    families: Sequence[int],
    shares: Mapping[str, float],
    *,
    seed: int,
    multi_label: bool = False,
) -> dict[str, list[int]]:
    """Split examples evenly over label and group, and return each part's positions.

    Examples of one family stay together, and every label reaches train. Each family goes to the
    part that is furthest behind its share of those labels, and of those labels in those groups.
    This is Sainte-Laguë's rule for seats, so it also rounds small counts without bias.

    A text with several labels cannot suit them all. Rare labels therefore choose first and weigh
    most, as in iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011).
    """
    space = LabelSpace((), multi_label)
    labels = [space.split(example.label) for example in examples]
    strata_of = [
        [stratum for label in own or [None] for stratum in _strata(label, example.groups)]
        for own, example in zip(labels, examples, strict=True)
    ]
    sizes = Counter(stratum for own in strata_of for stratum in own) if multi_label else None
    members: defaultdict[int, list[int]] = defaultdict(list)
    for at, family in enumerate(families):
        members[family].append(at)
    batches = list(members.values())
    random.Random(seed).shuffle(batches)
    if sizes:
        batches.sort(key=lambda batch: min(sizes[own] for at in batch for own in strata_of[at]))
    batches.sort(key=len, reverse=True)  # Small families come last, to even out the large ones.

    parts: dict[str, list[int]] = {part: [] for part in shares}
    counts: dict[str, Counter[Hashable]] = {part: Counter() for part in shares}
    for batch in batches:
        strata = Counter(stratum for at in batch for stratum in strata_of[at])
        if all(counts[TRAIN][label] for at in batch for label in labels[at]):
            fullness = {
                part: _fullness(counts[part], strata, sizes) / shares[part] for part in shares
            }
            part = min(fullness, key=fullness.__getitem__)
        else:
            part = TRAIN
        parts[part] += batch
        counts[part].update(strata)
    return {part: sorted(positions) for part, positions in parts.items()}


def _read_single(
    table: Table, positions: Sequence[int], texts: list[str], labels: Sequence[str] | None
) -> tuple[LabelSpace, dict[int, str]]:
    """Return the labels, and each usable row's own by its position."""
    position = positions[0]
    is_one_hot = len(positions) > 1
    typed = (
        read_one_hot(table, positions) if is_one_hot else read_labels(table, position, labels or ())
    )
    usable = [at for at, text in enumerate(texts) if text and typed[at]]
    _report_incomplete_rows(table, texts, usable)
    first_rows: dict[str, int] = {}
    for at in usable:
        first_rows.setdefault(typed[at], at)
    spellings = _spell(table, position, first_rows, labels)
    gold = {at: spellings[typed[at]] for at in usable}
    if labels is None:
        warn_of_stray_rows(table, usable, list(gold.values()))
    names = sorted(set(spellings.values()), key=name_key) if labels is None else Names(labels)
    return LabelSpace(tuple(names)), gold


def _read_sets(
    table: Table, positions: Sequence[int], texts: list[str], labels: Sequence[str] | None
) -> tuple[LabelSpace, dict[int, str]]:
    """Return the labels, and each usable row's cell of them by its position."""
    sets = enumerate(read_label_sets(table, positions, labels or ()))
    typed = {at: own for at, own in sets if texts[at] and own is not None}
    _report_incomplete_rows(table, texts, list(typed))
    _check_one_row_for_a_text(table, texts, typed)
    warn_of_blank_ending(table, positions)
    first_rows: dict[str, int] = {}
    for at, own in typed.items():
        for label in own:
            first_rows.setdefault(label, at)
    spellings = _spell(table, positions[0], first_rows, labels)
    if labels is None:
        headings = [table.columns[at] for at in positions] if len(positions) > 1 else None
        labels = headings or sorted(set(spellings.values()), key=name_key)
        check_label_count(table, positions[0], labels, len(typed))
        pairs = [(at, spellings[label]) for at, own in typed.items() for label in own]
        warn_of_stray_rows(table, [at for at, _ in pairs], [label for _, label in pairs])
    check_set_labels(labels)
    space = LabelSpace(tuple(Names(labels)), multi_label=True)
    cells = {own: space.join(own) for own in set(typed.values())}
    return space, {at: cells[own] for at, own in typed.items()}


def _check_one_row_for_a_text(
    table: Table, texts: list[str], typed: Mapping[int, tuple[str, ...]]
) -> None:
    """Refuse a file with a row for each text and label. Each row would deny the others' labels."""
    if any(len(own) > 1 for own in typed.values()):
        return
    first: dict[str, int] = {}
    repeats = [at for at, own in typed.items() if own != typed[first.setdefault(texts[at], at)]]
    if len(repeats) > max(2, len(typed) / 20):
        raise InputError(
            f"{table.place(repeats[0])} repeats a text with another label, as {len(repeats):,} "
            "rows do. Give each text one row, with its labels joined by `;`."
        )


def _spell(
    table: Table, position: int, first_rows: Mapping[str, int], labels: Sequence[str] | None
) -> dict[str, str]:
    check_no_label_is_displaced(table, position, first_rows)
    if labels is not None:
        _check_are_labels(table, position, list(first_rows), Names(labels))
    return spell_labels(table, first_rows, labels)


def _check_are_labels(table: Table, position: int, values: Sequence[str], labels: Names) -> None:
    unknown = [value for value in values if labels.find(value) is None]
    if len(unknown) > max(_MAX_NEW_LABELS, len(values) / 2):
        raise InputError(
            f"{table.source}: the label column {table.columns[position]!r} has {len(unknown):,} "
            f"values that are not the task's labels, such as {listed(unknown[:2])}, so it is "
            "probably the wrong column. Name the right one with --label-column NAME."
        )


def _read_texts(
    table: Table, columns: Columns, input: str | None, *, forgiving: bool
) -> tuple[list[str], list[Mapping[str, str]]]:
    """Return each row's text, and the values of its `input` and answer fields."""
    names = placeholders(input or "")
    if (
        forgiving
        and "text" not in names
        and _has_columns(table, ["text"])
        and not _has_columns(table, names)
    ):
        input, names = None, []
    positions = {
        name: role_column(table, "text", columns.text, forgiving=forgiving)
        if name == "text"
        else require_column(table, name, remedy="The task's `input` needs it.")
        for name in names
    }
    for name, column in columns.answer_fields.items():
        if not forgiving or _has_columns(table, [column]):
            positions[name] = require_column(table, column, remedy=f"Correct `columns.{name}`.")
    fields = [
        {name: clean_cell(row[at]) for name, at in positions.items()} if positions else _NO_FIELDS
        for row in table.rows
    ]
    if input is None:
        position = role_column(table, "text", columns.text, forgiving=forgiving)
        return [clean_cell(row[position]) for row in table.rows], fields
    return [fill(input, row) if any(map(row.get, names)) else "" for row in fields], fields


def _has_columns(table: Table, names: Sequence[str]) -> bool:
    return all(table.find(name) is not None for name in names)


def _report_incomplete_rows(table: Table, texts: list[str], usable: list[int]) -> None:
    if not usable:
        raise InputError(
            f"{table.source} has no usable rows: none has {'a label' if any(texts) else 'a text'}. "
            "Each row needs both a text and a label."
        )
    if skipped := len(texts) - len(usable):
        first = next((at for at, kept in enumerate(usable) if at != kept), len(usable))
        log.warning(
            f"Skipped {skipped:,} of {len(texts):,} rows with no text or no label. "
            f"The first is {table.place(first)}."
        )


def read_ids(table: Table, columns: Columns, *, forgiving: bool) -> list[str]:
    """Return the id of each of the table's rows, as its item or example has it."""
    position = optional_column(table, "id", columns.id, forgiving=forgiving)
    given = [] if position is None else [tidy_name(clean_cell(row[position])) for row in table.rows]
    return distinct_ids(table, given)


def _strata(label: str | None, groups: Groups) -> tuple[Hashable, ...]:
    """Return the label, and the label in these groups. Having no group counts as one."""
    cell = (label, *groups.items())
    if len(groups) < 2:
        return label, cell
    return label, cell, *((label, group) for group in groups.items())


def _fullness(
    held: Counter[Hashable], adding: Counter[Hashable], sizes: Counter[Hashable] | None
) -> float:
    return sum(
        count * (held[stratum] + count / 2) / (sizes[stratum] if sizes else 1)
        for stratum, count in adding.items()
    )
