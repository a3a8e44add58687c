"""What each strategy picks."""

from collections import Counter
from itertools import islice
from random import Random

import numpy as np
import pytest
from scipy.stats import chisquare
from support.embedders import AngleEmbedder, FakeEmbedder

from fairshot_core.errors import ConfigError
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.strategies import canonical_strategy, diversity, needs_group, strategy_names
from fairshot_selectors.strategies.sampling import shuffled

ROWS = [(f"topic{n % 7} detail{n % 11} item{n}", "abc"[n % 3]) for n in range(300)]
# Two clusters of angles, with means 11.2 and 183.3.
CLUSTERED = ["180", "183", "187", "0", "7", "11", "14", "24"]


def test_names():
    assert strategy_names() == [
        "zero-shot",
        "random",
        "similarity",
        "diversity",
        "representative",
        "within",
        "within-similarity",
        "within-diversity",
        "balanced",
        "fair",
        "optimized",
    ]
    assert [name for name in strategy_names() if needs_group(name)] == strategy_names()[5:8]
    assert canonical_strategy("stratified") == "representative"
    with pytest.raises(ConfigError, match="Did you mean 'similarity'"):
        canonical_strategy("similar")


def test_zero_shot_gives_none(selector_of, rows_chosen):
    assert rows_chosen(selector_of(ROWS), "zero-shot") == []


def test_random_is_uniform_in_every_position(selector_of, rows_chosen):
    selector = selector_of(ROWS[:4])
    orders = Counter(tuple(rows_chosen(selector, "random", str(n), k=3)) for n in range(2400))
    assert len(orders) == 4 * 3 * 2
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_random_order_costs_only_what_is_read():
    assert len(set(islice(shuffled(range(10**15), Random(0)), 10))) == 10


@pytest.mark.parametrize(
    ("strategy", "by_text", "by_seed"),
    [
        ("random", True, True),
        ("within", True, True),
        ("similarity", True, False),
        ("within-similarity", True, False),
        ("representative", False, True),
        ("diversity", False, True),
        ("within-diversity", False, True),
    ],
)
def test_what_the_choice_depends_on(selector_of, rows_chosen, strategy, by_text, by_seed):
    selector = selector_of(ROWS)
    usual = rows_chosen(selector, strategy, "topic1", group="a")
    assert (rows_chosen(selector, strategy, "topic2", group="a") != usual) == by_text
    assert (rows_chosen(selector, strategy, "topic1", group="a", seed=1) != usual) == by_seed


@pytest.mark.parametrize("k", [10, 100])
def test_similarity_is_brute_force_cosine(selector_of, rows_chosen, k):
    vectors = np.array([FakeEmbedder().vector(text) for text, _ in ROWS])
    cosines = vectors @ FakeEmbedder().vector("topic3 detail5") / np.linalg.norm(vectors, axis=1)
    expected = np.argsort(-cosines).tolist()
    selector = selector_of(ROWS)
    assert rows_chosen(selector, "similarity", "topic3 detail5", k=k) == expected[:k]
    within = rows_chosen(selector, "within-similarity", "topic3 detail5", group="b", k=k)
    assert within == [row for row in expected if row % 3 == 1][:k]


def test_similarity_breaks_ties_by_pool_order(selector_of, rows_chosen):
    selector = selector_of(["90", *(f"40 text {n}" for n in range(200)), "5"], AngleEmbedder())
    assert rows_chosen(selector, "similarity", "0", k=5) == [201, 1, 2, 3, 4]


@pytest.mark.parametrize("levels", [1, 3, 50, 10_000])
def test_paged_order_is_a_stable_sort(levels):
    scores = np.random.default_rng(0).integers(levels, size=2000).astype(np.float32)
    assert list(highest_first(scores)) == sorted(range(2000), key=lambda row: -scores[row])


def test_diversity_takes_each_clusters_middle_largest_first(selector_of, rows_chosen):
    assert rows_chosen(selector_of(CLUSTERED, AngleEmbedder()), "diversity", "0", k=2) == [5, 1]


def test_diversity_counts_a_repeated_text_once(selector_of, rows_chosen):
    selector = selector_of(CLUSTERED + ["187"] * 50, AngleEmbedder())
    assert rows_chosen(selector, "diversity", "0", k=2) == [5, 1]


def test_diversity_replaces_a_left_out_row_from_its_cluster(selector_of, rows_chosen):
    selector = selector_of(CLUSTERED, AngleEmbedder())
    assert rows_chosen(selector, "diversity", "11", k=2, leave_out=True) == [6, 1]
    assert rows_chosen(selector, "diversity", "183", k=2, leave_out=True) == [5, 0]
    assert rows_chosen(selector, "diversity", "183", k=2) == [5, 1]


def test_within_diversity_clusters_each_group_alone(selector_of, rows_chosen):
    turned = [(str(int(angle) + 30), "b") for angle in CLUSTERED]
    selector = selector_of([(angle, "a") for angle in CLUSTERED] + turned, AngleEmbedder())
    assert rows_chosen(selector, "within-diversity", "0", group="a", k=2) == [5, 1]
    assert rows_chosen(selector, "within-diversity", "0", group="b", k=2) == [13, 9]


def test_a_fixed_set_is_computed_once(selector_of, rows_chosen, monkeypatch):
    runs = []
    centroids = diversity.centroids
    monkeypatch.setattr(diversity, "centroids", lambda *args: runs.append(1) or centroids(*args))
    selector = selector_of(ROWS)
    for text in ("one", "two", "three"):
        for group in "ab":
            rows_chosen(selector, "within-diversity", text, group=group, leave_out=True)
    assert len(runs) == 2


def sized(**sizes):
    return [(f"{group} {n}", group) for group, size in sizes.items() for n in range(size)]


@pytest.mark.parametrize(
    ("rows", "k", "counts"),
    [
        (sized(a=90, b=10, c=5), 9, [3, 3, 3]),
        (sized(a=90, b=10, c=5), 10, [3, 3, 4]),
        (sized(a=90, b=10, c=1), 9, [1, 4, 4]),
        (sized(a=9, b=9, c=9, d=9), 2, [1, 1]),
    ],
)
def test_representative_is_even(selector_of, rows_chosen, rows, k, counts):
    chosen = rows_chosen(selector_of(rows), "stratified", k=k)
    assert sorted(Counter(rows[row][1] for row in chosen).values()) == counts


def test_representative_favours_no_group_with_the_remainder(selector_of, rows_chosen):
    selector = selector_of(sized(a=1, b=1, c=1))
    firsts = {rows_chosen(selector, "representative", k=1, seed=seed)[0] for seed in range(30)}
    assert firsts == {0, 1, 2}


def test_representative_is_even_over_whole_intersections(selector_of, rows_chosen):
    pairs = ["fx"] * 50 + ["fy"] * 5 + ["mx"] * 3
    rows = [(str(n), {"gender": gender, "race": race}) for n, (gender, race) in enumerate(pairs)]
    rows += [(f"partly known {n}", {"gender": "m"}) for n in range(20)]
    chosen = rows_chosen(selector_of(rows), "representative", k=9)
    assert Counter(pairs[row] for row in chosen) == {"fx": 3, "fy": 3, "mx": 3}


def test_representative_with_groups_on_few_rows_or_none(selector_of, rows_chosen):
    plain = [f"plain {n}" for n in range(50)]
    chosen = rows_chosen(selector_of(sized(a=2, b=1) + plain), "representative")
    assert (sorted(chosen[:3]), len(chosen)) == ([0, 1, 2], 10)
    assert len(rows_chosen(selector_of(plain), "representative")) == 10


def test_representative_replaces_a_left_out_row_from_its_group(selector_of, rows_chosen):
    selector = selector_of(ROWS)
    usual = rows_chosen(selector, "representative")
    for row in usual:
        replay = rows_chosen(selector, "representative", ROWS[row][0], leave_out=True)
        [substitute] = set(replay) - set(usual)
        assert set(usual) - set(replay) == {row}
        assert ROWS[substitute][1] == ROWS[row][1]
