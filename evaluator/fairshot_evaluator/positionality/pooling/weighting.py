"""Whose ratings count, and for how much, so that each group has the same say."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names
from fairshot_core.stats.bootstrap import Floats, Integers, ratio
from fairshot_evaluator.positionality.reading.ratings import Category, Ratings

_FEW_PEOPLE = 5

log = logging.getLogger(__name__)


def weights(item: Integers, categories: Sequence[Category]) -> Floats:
    """Each rating's say in its item's label.

    The categories have an equal say, and within each so have the groups that rated the item.
    Without categories, the ratings have.
    """
    total = np.zeros(len(item)) if categories else np.ones(len(item))
    for category in categories:
        within = np.zeros(len(item))
        for ratings in category.groups.values():
            _, row, counts = np.unique(item[ratings], return_inverse=True, return_counts=True)
            within[ratings] += 1 / counts[row]
        total += _shares(item, within)
    return _shares(item, total)


def with_a_say(
    ratings: Ratings, by: Sequence[str], views: Mapping[str, Sequence[str]]
) -> list[Category]:
    """With a view, the ratings outside it are in no group."""
    viewed = [_view(ratings, name, groups) for name, groups in views.items()]
    counts = np.ones(len(ratings.item.codes), bool)
    for view in viewed:
        counts &= np.isin(np.arange(len(counts)), np.concatenate(list(view.groups.values())))
    categories = [
        Category(it.name, {name: at[counts[at]] for name, at in it.groups.items()})
        for it in [ratings.category(name) for name in Names(by)] or viewed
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


def _shares(item: Integers, weight: Floats) -> Floats:
    return np.nan_to_num(ratio(weight, np.bincount(item, weight)[item]))
