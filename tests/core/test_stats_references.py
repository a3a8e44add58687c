"""The figures against scikit-learn, Fairlearn and scipy, on seeded random tables."""

from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from pytest import approx
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.metrics import (
    accuracy_score,
    confusion_matrix,
    f1_score,
    precision_recall_fscore_support,
    precision_score,
)

from fairshot_core.stats import Counts, Outcomes, Scoring, gap_bounds, measure
from fairshot_core.stats.gaps import kruskal_wallis
from fairshot_core.stats.verdict import assess


def random_table(seed, rows=None):
    random = np.random.default_rng(seed)
    rows = rows or random.integers(30, 300)

    def column(prefix):
        names = [f"{prefix}{i}" for i in range(random.integers(2, 6))]
        return random.choice(names, rows, p=random.dirichlet([3] * len(names)))

    gold, groups = column("label"), column("group")
    wrong = random.choice([*np.unique(gold), "no gold label", ""], rows)
    return gold, np.where(random.random(rows) < 0.6, gold, wrong), groups


def measured(gold, predicted, groups):
    outcomes = Outcomes(
        gold=gold.tolist(),
        predicted=[label or None for label in predicted.tolist()],
        groups={"group": groups.tolist()},
    )
    return measure(outcomes, Scoring())


def sklearn_f1(gold, predicted):
    return f1_score(gold, predicted, labels=np.unique(gold), average="macro", zero_division=0)


def counts_of(*labels):
    """From a list of (hits, support) for each label."""
    return Counts.from_tallies(
        (f"g{group}", f"y{label}", predicted, n)
        for label, cells in enumerate(labels)
        for group, (hits, support) in enumerate(cells)
        for predicted, n in [(f"y{label}", hits), (None, support - hits)]
    )


def assessed(counts):
    return assess(counts, tolerance=0.1, min_support=10, seed=0)


@pytest.mark.parametrize("seed", range(10))
def test_point_figures_agree_with_scikit_learn_and_fairlearn(seed):
    gold, predicted, groups = random_table(seed)
    frame = MetricFrame(
        metrics=accuracy_score,
        y_true=gold,
        y_pred=predicted,
        sensitive_features=groups,
        control_features=gold,
    )
    figures = measured(gold, predicted, groups)
    by_group = figures.first_attribute
    assert figures.macro_f1 == approx(sklearn_f1(gold, predicted))
    assert by_group.one_minus_gap == approx(1 - frame.difference().max())
    recalls = {(cell.label, cell.group): cell.recall for cell in by_group.cells}
    assert recalls == approx(frame.by_group.dropna().to_dict())
    assert by_group.worst_group_recall == approx(frame.by_group.unstack().dropna().mean().min())


@pytest.mark.parametrize("seed", range(5))
def test_rates_by_group_agree_with_fairlearn(seed):
    gold, predicted, groups = random_table(seed, rows=40)
    metrics = {
        "recall": true_positive_rate,
        "false_positive_rate": false_positive_rate,
        "selection_rate": selection_rate,
        "precision": partial(precision_score, zero_division=np.nan),
    }
    rates = measured(gold, predicted, groups).first_attribute.rates
    assert {(it.label, it.group) for it in rates} == set(product(gold, groups))
    for label in np.unique(gold):
        real, said = (gold == label).astype(int), (predicted == label).astype(int)
        frame = MetricFrame(metrics=metrics, y_true=real, y_pred=said, sensitive_features=groups)
        for each in (it for it in rates if it.label == label):
            expected = frame.by_group.loc[each.group].dropna().to_dict()
            # Fairlearn gives 0 for a rate with no rows to it.
            for name, rows in [("recall", real), ("false_positive_rate", 1 - real)]:
                if not rows[groups == each.group].any():
                    del expected[name]
            found = {name: it for name in metrics if (it := getattr(each, name)) is not None}
            assert found == approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_figures_by_label_and_confusions_agree_with_scikit_learn(seed):
    gold, predicted, groups = random_table(seed)
    figures = measured(gold, predicted, groups)
    scores = precision_recall_fscore_support(gold, predicted, labels=np.unique(gold))
    found = [(it.precision, it.recall, it.f1, it.support) for it in figures.label_rates]
    assert np.array(found) == approx(np.transpose(scores))
    names = np.unique([*gold, *predicted])
    matrix = confusion_matrix(gold, predicted, labels=names)
    assert {(it.label, it.prediction or ""): it.rows for it in figures.confusions} == {
        (names[i], names[j]): rows for (i, j), rows in np.ndenumerate(matrix) if rows
    }


def test_intervals_agree_with_resampling_the_rows():
    table = random_table(3, rows=600)
    gold, predicted, groups = np.unique(np.concatenate(table), return_inverse=True)[1].reshape(
        3, -1
    )

    def both(rows):
        y, s, hit = gold[rows], groups[rows], (gold == predicted)[rows]
        recalls = [[hit[(y == k) & (s == g)].mean() for g in set(s[y == k])] for k in set(y)]
        return sklearn_f1(y, predicted[rows]), 1 - max(map(np.ptp, recalls))

    low, high = stats.bootstrap(
        (np.arange(600),), both, n_resamples=600, method="percentile", rng=0
    ).confidence_interval
    figures = measured(*table)
    assert figures.macro_f1_ci == approx((low[0], high[0]), abs=0.008)
    assert figures.first_attribute.one_minus_gap_ci == approx((low[1], high[1]), abs=0.04)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.9, 0.06, 0.04], [0.97, 0.03]])
def test_chance_agrees_with_dummy_classifiers(shares):
    gold = np.random.default_rng(0).choice(len(shares), 50_000, p=shares)
    dummies = [DummyClassifier(strategy=s, random_state=1) for s in ("uniform", "most_frequent")]
    best = max(sklearn_f1(gold, dummy.fit(gold, gold).predict(gold)) for dummy in dummies)
    names = gold.astype(str)
    assert measured(names, names, names).chance_macro_f1 == approx(best, abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_kruskal_wallis_agrees_with_scipy_on_tied_values(seed):
    random = np.random.default_rng(seed)
    samples = [random.integers(0, 6 + i, random.integers(5, 100)) / 9 for i in range(2 + seed)]
    assert kruskal_wallis(samples) == approx(stats.kruskal(*samples).pvalue)


def test_kruskal_wallis_is_run_on_the_label_with_the_largest_gap():
    gold, groups = np.repeat(["even", "uneven"], 100), np.tile(np.repeat(["a", "b"], 50), 2)
    predicted = np.where(np.arange(200) < 175, gold, "")
    fully_apart = stats.kruskal([1.0] * 100, np.linspace(0.3, 0.7, 100)).pvalue
    p = measured(gold, predicted, groups).first_attribute.kruskal_p
    assert np.log10(p) == approx(np.log10(fully_apart), abs=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_gap_bounds_agree_with_scipys_exact_limits(seed):
    random = np.random.default_rng(seed)
    sizes = [random.choice([1, 2, 40, 500], random.integers(2, 7)) for _ in range(1 + seed % 3)]
    labels = [[(random.binomial(n, random.random()), int(n)) for n in each] for each in sizes]
    pairs = [pair for cells in labels for pair in combinations(cells, 2)]
    lower, upper = [0], []
    for pair in pairs:
        tests = [stats.binomtest(*cell) for cell in pair]
        p1, p2 = (test.statistic for test in tests)
        (l1, u1), (l2, u2) = (test.proportion_ci(1 - 0.05 / len(pairs)) for test in tests)
        low = p1 - p2 - np.sqrt((p1 - l1) ** 2 + (u2 - p2) ** 2)
        high = p1 - p2 + np.sqrt((u1 - p1) ** 2 + (p2 - l2) ** 2)
        lower += [low, -high]
        upper += [high, -low]
    assert gap_bounds(counts_of(*labels)) == approx((max(lower), max(upper)), abs=1e-7)


def test_p_value_and_noise_floor_agree_with_the_exact_distribution():
    labels = [[(17, 20), (17, 30)], [(8, 12), (30, 40)]]
    laws = []
    for (hits_a, a), (hits_b, b) in labels:
        total = hits_a + hits_b
        hits = np.arange(max(0, total - b), min(a, total) + 1)
        tables = [[[h, a - h], [total - h, b - total + h]] for h in hits]
        chi = np.array([stats.chi2_contingency(t, correction=False).statistic for t in tables])
        chance = stats.hypergeom.pmf(hits, a + b, a, total)
        laws.append((chance, chi, abs(hits / a - (total - hits) / b), chi[hits == hits_a][0]))
    chances, chis, gaps, observed = zip(*laws, strict=True)
    joint = np.outer(*chances)

    assessment = assessed(counts_of(*labels))
    as_large = np.maximum.outer(*chis) >= max(observed)
    assert assessment.p_value == approx(joint[as_large].sum(), abs=0.02)
    assert assessment.noise_floor == approx(1 - (joint * np.maximum.outer(*gaps)).sum(), abs=0.006)
