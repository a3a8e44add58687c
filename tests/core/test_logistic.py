import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from fairshot_core.logistic import fit_conditional_logit, fit_logistic, fit_roughly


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


@pytest.mark.parametrize("as_features", [np.asarray, csr_array])
def test_the_rough_fit_arrives_where_scikit_learn_does(as_features):
    luck = np.random.default_rng(0)
    features, weights = luck.normal(size=(200, 5)), luck.uniform(0.5, 2, size=200)
    gold = (features[:, :3] + luck.normal(size=(200, 3))).argmax(axis=1)
    constant = np.hstack([features, np.full((200, 1), 0.3)])
    expected = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8).fit(constant, gold, weights)
    table = fit_roughly(
        as_features(features.astype(np.float32)),
        gold,
        np.zeros((6, 3), dtype=np.float32),
        l2=2,
        weights=weights.astype(np.float32),
        offsets=np.zeros((200, 3), dtype=np.float32),
        steps=50,
    )
    assert table == pytest.approx((expected.coef_ * [1, 1, 1, 1, 1, 0.3]).T, abs=0.01)


def test_a_conditional_logit_of_two_classes_is_a_regression_on_their_difference():
    luck = np.random.default_rng(0)
    scores = luck.normal(size=(300, 2, 2))
    gold = (scores @ [2, 1] + [0, 1] + luck.gumbel(size=(300, 2))).argmax(axis=1)
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(scores[:, 1] - scores[:, 0], gold)
    *found, first, second = fit_conditional_logit(
        scores, gold, weights=np.ones(300), prior=np.zeros(4), l2=np.zeros(4)
    )
    assert [*found, second - first] == pytest.approx(
        [*expected.coef_[0], *expected.intercept_], abs=0.01
    )
