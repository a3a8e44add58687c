"""Turning ratings back into labels, for a pool or test file that `init` and `eval` can read.

Each item gets the label with the most weight. The weights can give every group the same say.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.outputs import back_up_if_rows_lost
from fairshot_core.stats.bootstrap import Floats, Integers, ratio
from fairshot_core.tables import check_writable, read_table, write_table
from fairshot_evaluator.positionality.ratings import CodedColumn, DemographicCategory, Ratings
from fairshot_evaluator.positionality.scales import LabelScale, ValueMap, parse_number
from fairshot_evaluator.reports.document import Block, DataTable, Lines, Notes
from fairshot_evaluator.reports.text import counted
from fairshot_evaluator.reports.text import listed as in_words

_MAX_LABELS = 20
_ROUNDING = 1e-9
_FEW_PEOPLE = 5
_FIGURES = ("disagreement", "ratings", "mean_rating")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsensusOptions:
    """Whose ratings count, and what to write. The groups of each `by` category weigh alike."""

    by: Sequence[str] = ()
    view: Mapping[str, Sequence[str]]
    """For a category, the groups whose ratings alone count."""
    labels: Mapping[str, float] = field(default_factory=dict)
    """The labels to write, with their numbers. Empty for the ratings' own words."""
    exported: Mapping[str, float] = field(default_factory=dict)
    """The labels behind the numbers in an export's `label` column."""
    keep: Sequence[str] = ()
    min_ratings: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsensusSummary:
    """What was written. `--json` prints these fields under their names."""

    labels: dict[str, int]
    tied: int
    left_out: int
    """How many items had no text, or too few ratings that count."""
    disagreement: float
    """The mean disagreement of the rows that were written."""
    votes: dict[str, list[str]]
    """The answers that count for each label."""


def check_output(out: Path, source: Path) -> None:
    """Raise unless `out` is new, empty, or what an earlier command of this kind wrote."""
    check_writable(out)
    if not out.exists() or not out.stat().st_size:
        return
    with suppress(InputError):
        if not out.samefile(source) and set(_FIGURES) <= set(read_table(out).columns):
            return
    raise InputError(f"{out} already holds something else. Delete it, or change --out.")


def write_pool(
    ratings: Ratings, scale: LabelScale, options: ConsensusOptions, out: Path
) -> ConsensusSummary:
    """Vote on each item's label, and write the items to `out`. A tie leaves the label empty."""
    if not any(ratings.texts):
        raise InputError(
            f"{ratings.table.source} has no texts, which a pool needs. Name their column with "
            f"--text-column. Its columns are {listed(ratings.table.columns)}."
        )
    matrix, value_map = _vote_matrix(ratings, scale, options.labels)
    item, answer = ratings.item.codes, ratings.answer
    weight = _rating_weights(item, _voting_categories(ratings, options.by, options.view))
    found = _vote(item, answer.codes, weight, matrix, answer.numbers(value_map))
    rows = [
        at
        for at, text in enumerate(ratings.texts)
        if text and found.ratings[at] >= options.min_ratings
    ]
    if not rows:
        raise InputError(
            f"No item has a text and {counted(options.min_ratings, 'rating')} that count. "
            "Check --by, --view and --min-ratings."
        )
    ids = {} if ratings.positions.item == ratings.positions.text else {"id": ratings.item.values}
    figures = (
        [f"{share:.4g}" for share in found.disagreement.round(4)],
        [str(count) for count in found.ratings],
        ["" if np.isnan(mean) else f"{mean:z.6g}" for mean in found.mean.round(4)],
    )
    columns = {**ids, "text": ratings.texts, "label": [label or "" for label in found.labels]}
    columns |= _item_columns(ratings, options) | dict(zip(_FIGURES, figures, strict=True))
    cells = [[column[row] for column in columns.values()] for row in rows]
    back_up_if_rows_lost(out, list(columns), cells)
    write_table(out, list(columns), cells)
    labels = Counter(label for row in rows if (label := found.labels[row]))
    return ConsensusSummary(
        labels={label: labels[label] for label in matrix.labels},
        tied=len(rows) - labels.total(),
        left_out=len(ratings.texts) - len(rows),
        disagreement=float(found.disagreement[rows].mean()),
        votes={
            label: [answer.values[at] for at in np.flatnonzero(column)]
            for label, column in zip(matrix.labels, matrix.votes.T, strict=True)
        },
    )


def describe_pool(summary: ConsensusSummary, path: Path) -> list[Block]:
    """Say what was written to `path`, and which ratings counted for each label."""
    written = counted(sum(summary.labels.values()) + summary.tied, "row")
    opening = f"Wrote {written} to {path}. Their mean disagreement is {summary.disagreement:.2f}."
    rows = [
        [label, f"{count:,}", in_words(summary.votes[label], most=6)]
        for label, count in summary.labels.items()
    ]
    notes = []
    if summary.tied:
        notes.append(
            f"The vote is tied on {counted(summary.tied, 'item')}. `init` and `eval` skip a row "
            "without a label until you give it one."
        )
    if summary.left_out:
        left_out = counted(summary.left_out, "item")
        notes.append(f"Left out for want of a text, or of ratings that count: {left_out}.")
    return [
        Lines([opening], wrap=False),
        DataTable.plain(["Label", "Items", "Ratings that count for it"], rows),
        Notes(notes),
    ]


@dataclass(frozen=True, slots=True)
class _VoteMatrix:
    """The label or labels that each distinct answer votes for."""

    labels: Sequence[str]
    votes: Floats
    """An array of distinct answers × labels, in which each row adds up to 1."""


def _vote_matrix(
    ratings: Ratings, scale: LabelScale, labels: Mapping[str, float]
) -> tuple[_VoteMatrix, ValueMap]:
    """Work out the votes, and the answers' numbers if they have any.

    The answers are their own labels, unless `labels` has other words.
    """
    answers, known = ratings.answer.values, Names(labels)
    if labels and not all(map(known.find, answers)):
        value_map = scale.value_map(answers, ratings.place_of)
        if value_map.basis in ("wording", "alphabet"):
            raise InputError(
                f"The ratings {listed(answers, 8)} are not among the labels "
                f"{listed(list(labels))}. Give each a number with --label-value LABEL=NUMBER, "
                "and name the labels to write with --label."
            )
        values = value_map.values(answers)
        matrix = _nearest_label(values, labels)
        _check_same_scale(values, labels, matrix)
        return matrix, value_map
    if len(answers) > _MAX_LABELS and all(parse_number(answer) is not None for answer in answers):
        raise InputError(
            f"The ratings take {len(answers):,} values, too many to be labels. Name the labels "
            "and their numbers, as in: --label-value fine=0 --label-value toxic=100"
        )
    value_map = ValueMap()
    with suppress(InputError):  # Labels without an order can be voted on, but have no mean.
        value_map = scale.value_map(answers, ratings.place_of)
    matrix = _VoteMatrix([known.find(answer) or answer for answer in answers], np.eye(len(answers)))
    return matrix, ValueMap() if value_map.basis == "alphabet" else value_map


def _nearest_label(values: Floats, labels: Mapping[str, float]) -> _VoteMatrix:
    """Give each answer's vote to the label with the nearest number. One halfway is split."""
    distance = np.abs(np.subtract.outer(values, list(labels.values())))
    nearest = distance <= distance.min(axis=1, keepdims=True) + _ROUNDING
    return _VoteMatrix(list(labels), nearest / nearest.sum(axis=1, keepdims=True))


def _check_same_scale(values: Floats, labels: Mapping[str, float], matrix: _VoteMatrix) -> None:
    """Warn or raise if the labels' numbers seem to be on another scale than the ratings.

    With labels numbered 0 and 1, every rating from 1 to 5 would vote for the higher one.
    """
    below, above = values.min() < min(labels.values()), values.max() > max(labels.values())
    if below == above:
        return
    mismatch = (
        f"The ratings run from {values.min():g} to {values.max():g}, and the labels' numbers seem "
        f"to be on another scale: {ValueMap(labels, 'given')}."
    )
    remedy = "Set them with --label-value LABEL=NUMBER."
    if len(voted := np.flatnonzero(matrix.votes.any(axis=0))) == 1:
        raise InputError(f"{mismatch} Every item would be {matrix.labels[voted[0]]!r}. {remedy}")
    log.warning(f"{mismatch} {remedy}")


def _voting_categories(
    ratings: Ratings, by: Sequence[str], views: Mapping[str, Sequence[str]]
) -> list[DemographicCategory]:
    """Return the categories whose groups vote. Ratings outside a view are in no group."""
    viewed = [_view(ratings, name, groups) for name, groups in views.items()]
    counts = np.ones(len(ratings.item.codes), bool)
    for view in viewed:
        counts &= np.isin(np.arange(len(counts)), np.concatenate(list(view.groups.values())))
    categories = [
        DemographicCategory(
            category.name, {name: at[counts[at]] for name, at in category.groups.items()}
        )
        for category in [ratings.category(name) for name in Names(by)] or viewed
    ]
    for category in categories:
        sizes = {
            group: len(set(ratings.annotator.codes[at])) for group, at in category.groups.items()
        }
        if small := [name for name, size in sizes.items() if 0 < size < _FEW_PEOPLE]:
            log.warning(
                f"In {category.name!r}, fewer than {_FEW_PEOPLE} people speak for each of "
                f"{listed(small, 5)}, with as much say as any other group."
            )
    return categories


def _view(ratings: Ratings, name: str, wanted: Sequence[str]) -> DemographicCategory:
    """Return the category `name` with only the `wanted` groups."""
    category = ratings.category(name, flag="--view")
    names, groups = Names(category.groups), {}
    for group in wanted:
        if (spelling := names.find(group)) is None:
            raise InputError(unknown(f"group in {category.name!r}:", group, names))
        groups[spelling] = category.groups[spelling]
    return DemographicCategory(category.name, groups)


def _rating_weights(item: Integers, categories: Sequence[DemographicCategory]) -> Floats:
    """Return each rating's share of the vote on its item.

    The categories have an equal say, and within each so have the groups that rated the item.
    Without categories, every rating weighs the same.
    """
    total = np.zeros(len(item)) if categories else np.ones(len(item))
    for category in categories:
        within = np.zeros(len(item))
        for ratings in category.groups.values():
            _, row, counts = np.unique(item[ratings], return_inverse=True, return_counts=True)
            within[ratings] += 1 / counts[row]
        total += _shares(item, within)
    return _shares(item, total)


def _shares(item: Integers, weight: Floats) -> Floats:
    """Scale the weights so that each item's add up to 1."""
    return np.nan_to_num(ratio(weight, np.bincount(item, weight)[item]))


@dataclass(frozen=True, slots=True, kw_only=True)
class _Consensus:
    """The outcome of the vote, with an entry for each item in each field."""

    labels: list[str | None]
    """The winning label, or None where the vote is tied or nobody has a say."""
    disagreement: Floats
    """The share of the weight that is not for the leading label."""
    ratings: Integers
    mean: Floats


def _vote(
    item: Integers, answer: Integers, weight: Floats, matrix: _VoteMatrix, values: Floats
) -> _Consensus:
    """Count the votes. `item`, `answer`, `weight` and `values` have an entry for each rating."""
    shape = int(item.max()) + 1, len(matrix.votes)
    shares = np.asarray(csr_array((weight, (item, answer)), shape=shape) @ matrix.votes)
    lead = shares.max(axis=1)
    decided = ((shares >= lead[:, None] - _ROUNDING).sum(axis=1) == 1) & (lead > 0)
    return _Consensus(
        labels=[
            matrix.labels[label] if clear else None
            for label, clear in zip(shares.argmax(axis=1), decided, strict=True)
        ],
        disagreement=np.maximum(1 - lead, 0),
        ratings=np.bincount(item[weight > 0], minlength=shape[0]),
        mean=np.asarray(np.bincount(item, weight * values), float),
    )


def _item_columns(ratings: Ratings, options: ConsensusOptions) -> dict[str, list[str]]:
    """Return the columns to copy: those of `--keep`, and the items' own `group` and `label`."""
    table, kept = ratings.table, {}
    asked = [require_column(table, name, remedy="Correct --keep.") for name in options.keep]
    annotator_columns = {table.find(name) for name in (*options.by, *options.view)}
    usual = [
        at
        for at in map(table.find, ("group", "label"))
        if at is not None and at not in annotator_columns
    ]
    for position in dict.fromkeys([*usual, *asked]):
        name = table.columns[position]
        cells, conflict = ratings.per_item(ratings.sheet.column(position).as_names())
        if conflict is not None and position in asked:
            raise InputError(
                f"{ratings.sheet.place(conflict)}: {name!r} differs from an earlier row of the "
                "same item. --keep takes a column with one value for each item."
            )
        if conflict is None and position != ratings.positions.rating:
            if name_key(name) == "label":
                cells = _label_names(cells, options.exported)
            taken = name_key(name) in ("id", "text", "label", *_FIGURES)
            kept[f"earlier_{name_key(name)}" if taken else name] = cells.cells()
    return kept


def _label_names(column: CodedColumn, numbers: Mapping[str, float]) -> CodedColumn:
    """Turn an export's numbers back into the labels that they stand for."""
    words: dict[float | None, list[str]] = {}
    for label, number in numbers.items():
        words.setdefault(number, []).append(label)
    return column.map_values(lambda cell: " or ".join(words.get(parse_number(cell), [cell])))
