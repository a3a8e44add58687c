from pathlib import Path

import numpy as np
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association
from support.embedders import FakeEmbedder

import fairshot
from fairshot_core.datasets import dataset_from
from fairshot_core.records import Dataset, Example, Item
from fairshot_core.stats import Cell
from fairshot_core.tables import read_table
from fairshot_evaluator.pools.inspection import measure_association
from fairshot_evaluator.pools.suggestions import NeighbourVoter, recalls_from_vote, suggest
from fairshot_evaluator.pools.targets import LabellingTarget, LabelNeed, Recalls, find_target
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.selector import ShotSelector


def as_groups(counts):
    return {f"g{at}": {f"y{i}": n for i, n in enumerate(row)} for at, row in enumerate(counts)}


def pool_of(rows):
    examples = tuple(
        Example(id=str(at), text=text, label=label, groups={"group": group})
        for at, (text, label, group) in enumerate(rows)
    )
    labels = tuple(sorted({it.label for it in examples}))
    return Dataset(source="pool", examples=examples, labels=labels, attributes=("group",))


def lexical(pool, folder):
    return NeighbourVoter(ShotSelector(pool, embedder=FakeEmbedder(), folder=folder), None)


@pytest.mark.parametrize("shape", [(2, 2), (2, 5), (4, 3), (6, 6)])
def test_correlation_agrees_with_scipy(shape):
    for seed in range(10):
        counts = np.random.RandomState(seed).randint(1, 30, shape)
        found = measure_association(
            as_groups(np.pad(counts, (0, 1)).tolist())
        )  # An empty row and column.
        assert found.cramers_v == pytest.approx(association(counts, method="cramer"))
        is_significant = chi2_contingency(counts, correction=False).pvalue < 0.05
        assert (found.cramers_v > found.by_chance) == is_significant


def test_the_most_lopsided_cell():
    cell = measure_association(as_groups([[8, 2], [10, 90]])).lopsided
    assert (cell.label, cell.group) == ("y0", "g0")
    assert (cell.share_in_group, cell.share_elsewhere) == (0.8, 0.1)
    scarce = measure_association(as_groups([[8, 2], [10, 90]])).scarce
    assert (scarce.label, scarce.group, scarce.share_elsewhere) == ("y1", "g0", 0.9)
    assert measure_association(as_groups([[2, 4], [3, 6]])).lopsided is None
    assert measure_association(as_groups([[2, 4], [0, 0]])) is None


def test_the_vote_is_the_decision_rules(tmp_path):
    demo = Path(fairshot.__file__).parent / "demo_data"
    pool, embedder = dataset_from(read_table(demo / "pool.csv")), FakeEmbedder()
    selector = ShotSelector(pool, embedder=embedder, folder=tmp_path)
    texts = [it.text for it in dataset_from(read_table(demo / "test.csv")).examples[:70]]
    model = PoolModel.load(selector, reweigh=True)
    expected = np.exp([model.evidence(text, None)[0] for text in texts])
    assert NeighbourVoter(selector, embedder).neighbour_stats(texts).votes == pytest.approx(
        expected, abs=0.01
    )


def test_a_near_copy_does_not_give_a_label_away(tmp_path):
    rare = [("a very rare kind of text", "rare", "a"), ("A very rare kind of text!", "rare", "a")]
    pool = pool_of([*rare, ("one thing", "usual", "a"), ("other matters", "usual", "a")])
    assert recalls_from_vote(lexical(pool, tmp_path), 0).labels[0] == Cell("rare", "all", 0, 2)


def test_the_target_has_the_lowest_mean_recall_among_groups_of_some_size():
    pool = pool_of([("t", label, group) for label in "xy" for group in "abc" for _ in range(10)])
    hits = {"a": [(90, 100), (2, 10)], "b": [(6, 10), (6, 10)], "c": [(0, 2), (0, 2)]}
    cells = [Cell(y, g, *n) for g, it in hits.items() for y, n in zip("xy", it, strict=True)]
    target = find_target(pool, Recalls(run="r", labels=[], attributes={"group": cells}), 10)
    assert target.group == ("group", "a")
    for words in ("0.55 on 110 rows", "0.60 for the next, 'b'", "be chance", "worse off: 'c'"):
        assert words in target.why
    assert [it.weight for it in target.needs] == pytest.approx([11 / 102, 9 / 12])


@pytest.fixture
def choose(tmp_path):
    words = {"fruit": "apple pear plum cherry", "tool": "hammer wrench chisel drill"}
    rows = [
        (f"{word} {ending}", label, "a")
        for label, some in words.items()
        for word in some.split()
        for ending in ("today", "is wanted")
    ]
    neighbours = lexical(pool_of(rows), tmp_path)

    def chosen(texts, fruit=1, tool=1):
        needs = tuple(
            LabelNeed(label=label, pool_rows=8, recall=None, support=0, weight=weight)
            for label, weight in [("fruit", fruit), ("tool", tool)]
        )
        items = [Item(id=it, text=it, groups={"group": "a"}) for it in texts]
        target = LabellingTarget(group=("group", "a"), why="", needs=needs)
        return [it.item.text for it in suggest(neighbours, items, target, len(texts)).chosen]

    return chosen


def test_doubtful_texts_come_first(choose):
    assert choose(["apple pear plum cherry", "apple hammer pear drill"])[0].endswith("drill")


def test_texts_for_weak_cells_come_first(choose):
    texts = ["apple pear plum cherry", "hammer wrench chisel drill"]
    assert choose(texts, tool=0.1) == texts
    assert choose(texts, fruit=0.1) == texts[::-1]


def test_texts_like_a_chosen_one_come_last(choose):
    alike = ["apple hammer pear drill", "drill pear hammer apple"]
    other = "cherry plum pear"
    assert [choose([other, it])[0] for it in alike] == alike
    assert choose([*alike, other])[1] == other
