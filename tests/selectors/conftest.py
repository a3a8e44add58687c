import pytest
from support.embedders import FakeEmbedder

from fairshot_core.records import Dataset, Example
from fairshot_selectors.selection import SelectionOptions
from fairshot_selectors.selector import ShotSelector


def _pool_of(rows, source="pool.csv"):
    """A row is a text, or (text, groups), where a string is a plain group. Ids count from 0."""
    examples = []
    for number, row in enumerate(rows):
        text, groups = (row, {}) if isinstance(row, str) else row
        groups = {"group": groups} if isinstance(groups, str) else groups
        examples.append(Example(id=str(number), text=text, label="yes", groups=groups))
    attributes = tuple(dict.fromkeys(name for it in examples for name in it.groups))
    return Dataset(
        source=source, examples=tuple(examples), labels=("yes", "no"), attributes=attributes
    )


@pytest.fixture
def pool_of():
    return _pool_of


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "état" / "indexes"


@pytest.fixture
def selector_of(folder):
    def build(rows, embedder=None):
        pool = rows if isinstance(rows, Dataset) else _pool_of(rows)
        return ShotSelector(pool, embedder=embedder or FakeEmbedder(), folder=folder)

    return build


@pytest.fixture
def rows_chosen():
    def choose(selector, strategy, text="query", *, group=None, k=10, seed=0, leave_out=False):
        """`optimized` is given the whole pool as its set. No near copy is dropped."""
        everything = tuple(range(len(selector.pool.examples)))
        choosing = SelectionOptions(listed=everything, drop_near_duplicates=False)
        plan = selector.plan(strategy, {"group": group} if isinstance(group, str) else group or {})
        shots = selector.select(
            text, plan, k=k, seed=seed, leave_out=text if leave_out else None, options=choosing
        )
        return [int(shot.id) for shot in shots]

    return choose
