import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fairshot_core.logistic import fit_logistic


def rows(classes, seed=0):
    chance = np.random.default_rng(seed)
    gold = chance.integers(classes, size=200)
    return chance.normal(size=(classes, 6))[gold] * 0.6 + chance.normal(size=(200, 6)), gold


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("l2", [0.01, 10])
@pytest.mark.parametrize("weighted", [False, True])
def test_probabilities_agree_with_scikit_learn(classes, l2, weighted):
    features, gold = rows(classes)
    weights = np.random.default_rng(1).uniform(0.1, 5, len(gold)) if weighted else None
    reference = LogisticRegression(C=(2 if classes == 2 else 1) / l2, tol=1e-10, max_iter=10_000)
    reference.fit(features, gold, sample_weight=weights)

    model = fit_logistic(features, gold, l2=l2, weights=weights)

    assert model.probabilities(features) == pytest.approx(
        reference.predict_proba(features), abs=1e-4
    )
    assert model.predict(features).tolist() == reference.predict(features).tolist()


def test_a_class_with_no_weight_is_never_predicted():
    features, gold = rows(3)
    model = fit_logistic(features, gold, l2=1, weights=gold != 1)
    assert model.classes.tolist() == [0, 2]
    assert set(model.predict(features)) == {0, 2}


def test_one_class_is_certain():
    model = fit_logistic([[0.0], [1.0]], [7, 7], l2=1)
    assert (model.predict([[5.0]]).tolist(), model.probabilities([[5.0]]).tolist()) == ([7], [[1]])


@pytest.mark.parametrize("weights", [[0, 0], [1, -1], [1, np.nan], [1]])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        fit_logistic([[0.0], [1.0]], [0, 1], l2=1, weights=weights)
