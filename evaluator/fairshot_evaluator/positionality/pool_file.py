"""A pool or test file from ratings, which `init` and `eval` read as it is."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.tables import check_writable, read_table, write_table
from fairshot_evaluator.positionality.consensus import Ballot, consensus, nearest_label, weights
from fairshot_evaluator.positionality.reading.cells import number_in
from fairshot_evaluator.positionality.reading.ratings import Category, Ratings
from fairshot_evaluator.positionality.reading.scale import Numbering, Scale
from fairshot_evaluator.positionality.reading.sheet import Column
from fairshot_evaluator.wording import counted

_FIGURES = ("disagreement", "ratings", "mean_rating")
_MOST_LABELS = 20
_FEW_PEOPLE = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    by: Sequence[str] = ()
    view: Mapping[str, Sequence[str]]
    """For a category, the groups whose ratings alone count."""
    labels: Mapping[str, float] = field(default_factory=dict)
    """The labels to write, with their numbers. Empty for the ratings' own words."""
    keep: Sequence[str] = ()
    min_ratings: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    labels: dict[str, int]
    tied: int
    left_out: int
    """Items without a text, or with too few ratings that count."""
    disagreement: float
    """The mean over the rows."""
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


def write_pool(ratings: Ratings, scale: Scale, recipe: Recipe, out: Path) -> Written:
    if not any(ratings.texts):
        raise InputError(
            f"{ratings.table.source} has no texts, which a pool needs. Name their column with "
            f"--text-column. Its columns are {listed(ratings.table.columns)}."
        )
    ballot, numbering = _ballot(ratings, scale, recipe.labels)
    item, answer = ratings.item.codes, ratings.answer
    weight = weights(item, _categories(ratings, recipe))
    found = consensus(item, answer.codes, weight, ballot, numbering.values(answer))
    rows = [
        at
        for at, text in enumerate(ratings.texts)
        if text and found.ratings[at] >= recipe.min_ratings
    ]
    if not rows:
        raise InputError(
            f"No item has a text and {counted(recipe.min_ratings, 'rating')} that count. "
            "Check --by, --view and --min-ratings."
        )
    ids = {} if ratings.positions.item == ratings.positions.text else {"id": ratings.item.values}
    figures = (
        [f"{it:.4g}" for it in found.disagreement.round(4)],
        [str(it) for it in found.ratings],
        ["" if np.isnan(it) else f"{it:z.6g}" for it in found.mean.round(4)],
    )
    columns = {**ids, "text": ratings.texts, "label": [it or "" for it in found.labels]}
    columns |= _kept(ratings, recipe.keep) | dict(zip(_FIGURES, figures, strict=True))
    write_table(out, list(columns), ([it[row] for it in columns.values()] for row in rows))
    labels = Counter(label for row in rows if (label := found.labels[row]))
    return Written(
        labels={label: labels[label] for label in ballot.labels},
        tied=len(rows) - labels.total(),
        left_out=len(ratings.texts) - len(rows),
        disagreement=float(found.disagreement[rows].mean()),
        votes={
            label: [answer.values[at] for at in np.flatnonzero(column)]
            for label, column in zip(ballot.labels, ballot.votes.T, strict=True)
        },
    )


def _ballot(
    ratings: Ratings, scale: Scale, labels: Mapping[str, float]
) -> tuple[Ballot, Numbering]:
    answers, known = ratings.answer.values, Names(labels)
    if labels and not all(map(known.find, answers)):
        numbering = scale.numbering(answers, ratings.place_of)
        if numbering.basis in ("wording", "alphabet"):
            raise InputError(
                f"The ratings {listed(answers, 8)} are not among the labels "
                f"{listed(list(labels))}. Give each a number with --label-value LABEL=NUMBER, "
                "and name the labels to write with --label."
            )
        values = numbering.values(Column.of(answers)).tolist()
        if not min(values) <= np.mean(list(labels.values())) <= max(values):
            log.warning(
                f"The ratings run from {min(values):g} to {max(values):g}, and the labels' numbers "
                "seem to be on another scale. Set them with --label-value LABEL=NUMBER."
            )
        return nearest_label(values, labels), numbering
    if len(answers) > _MOST_LABELS and all(number_in(it) is not None for it in answers):
        raise InputError(
            f"The ratings take {len(answers):,} values, too many to be labels. Name the labels "
            "and their numbers, as in: --label-value fine=0 --label-value toxic=100"
        )
    numbering = Numbering()
    with suppress(InputError):  # Labels without an order can be voted on, but have no mean.
        numbering = scale.numbering(answers, ratings.place_of)
    ballot = Ballot([known.find(it) or it for it in answers], np.eye(len(answers)))
    return ballot, Numbering() if numbering.basis == "alphabet" else numbering


def _categories(ratings: Ratings, recipe: Recipe) -> list[Category]:
    """With a view, the ratings outside it are in no group."""
    views = [_view(ratings, name, groups) for name, groups in recipe.view.items()]
    counts = np.ones(len(ratings.item.codes), bool)
    for view in views:
        counts &= np.isin(np.arange(len(counts)), np.concatenate(list(view.groups.values())))
    categories = [
        Category(it.name, {name: at[counts[at]] for name, at in it.groups.items()})
        for it in [ratings.category(name) for name in recipe.by] or views
    ]
    for category in categories:
        sizes = {it: len(set(ratings.annotator.codes[at])) for it, at in category.groups.items()}
        if small := [name for name, size in sizes.items() if 0 < size < _FEW_PEOPLE]:
            log.warning(
                f"In {category.name!r}, fewer than {_FEW_PEOPLE} people speak for each of "
                f"{listed(small, 5)}, with as much say as any other group."
            )
    return categories


def _view(ratings: Ratings, name: str, wanted: Sequence[str]) -> Category:
    category = ratings.category(name, flag="--view")
    names, groups = Names(category.groups), {}
    for group in wanted:
        if (spelling := names.find(group)) is None:
            raise InputError(unknown(f"group in {category.name!r}:", group, names))
        groups[spelling] = category.groups[spelling]
    return Category(category.name, groups)


def _kept(ratings: Ratings, names: Sequence[str]) -> dict[str, list[str]]:
    """The items' own `group` and earlier `label` come along unasked, if items have one each."""
    table, kept = ratings.table, {}
    asked = [require_column(table, name, remedy="Correct --keep.") for name in names]
    usual = [at for at in map(table.find, ("group", "label")) if at is not None]
    for position in dict.fromkeys([*usual, *asked]):
        name = table.columns[position]
        cells, clash = ratings.per_item(ratings.sheet.column(position).as_names())
        if clash is not None and position in asked:
            raise InputError(
                f"{ratings.sheet.place(clash)}: {name!r} differs from an earlier row of the same "
                "item. --keep takes a column with one value for each item."
            )
        if clash is None and position != ratings.positions.rating:
            taken = name_key(name) in ("id", "text", "label", *_FIGURES)
            kept[f"earlier_{name_key(name)}" if taken else name] = cells.cells()
    return kept
