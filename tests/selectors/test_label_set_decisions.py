"""The rule and the promise where a text has any number of labels."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from fairshot_core.label_sets import LabelSpace
from fairshot_selectors.decision.fit import NaturalShares
from fairshot_selectors.decision.promise import group_samples
from fairshot_selectors.decision.rule import BackendAnswer
from fairshot_selectors.decision.set_fit import SetRuleFitter
from fairshot_selectors.decision.yes_no import f1_thresholds
from fairshot_selectors.questions import questions_of

LABELS = ("a", "b", "c")
QUESTIONS = questions_of(LabelSpace(LABELS, True))


def drawn(rows, seed, usual=(-0.5, -1.5, -3), spread=1.5):
    """Calibrated evidence, and gold labels that go together."""
    random = np.random.default_rng(seed)
    logits = random.normal(usual, spread, (rows, 3))
    gold = random.random((rows, 1)) < expit(logits)
    return np.stack([0 * logits, logits / 2, logits / 2], axis=1), gold


def said(table):
    return [BackendAnswer(";".join(np.array(LABELS)[row])) for row in table]


def fitted(backend, usual=(-0.5, -1.5, -3), spread=1.5):
    evidence, gold = drawn(1500, 0, usual, spread)
    numbers, ones = QUESTIONS.numbers(each.label for each in said(gold)), np.ones(len(gold))
    fitter = SetRuleFitter(LABELS, evidence, numbers, ones, reweigh=False)
    traffic = NaturalShares(ones, np.zeros(3))
    return fitter.finish(said(backend(gold)), ones, traffic, lean=0, pool_lean=0).rule


def flipped(share):
    return lambda gold: gold ^ (np.random.default_rng(5).random(gold.shape) < share)


def test_a_backend_that_guesses_changes_no_decision_and_a_good_one_helps():
    evidence, gold = drawn(3000, 1)

    def decided(backend):
        rule = fitted(backend)
        alone = rule.pool_alone.probe_scores(evidence[:, 1:]) >= 0
        return alone, rule.scores(rule.inputs(said(backend(gold)), evidence)) >= 0

    alone, combined = decided(flipped(0.5))
    assert (alone == combined).all()
    alone, combined = decided(flipped(0.1))
    rivals = [f1_score(gold, each, average="macro") for each in (alone, flipped(0.1)(gold))]
    assert f1_score(gold, combined, average="macro") > max(rivals) + 0.02


def test_confidence_allows_for_labels_that_go_together():
    (evidence, gold), weights = drawn(5000, 1, 1, 0.3), fitted(flipped(0.5), 1, 0.3).pool_alone
    scores = weights.probe_scores(evidence[:, 1:])
    right = ((scores >= 0) == gold).all(axis=1).mean()
    chances = expit(evidence.sum(axis=1))
    assert np.where(scores >= 0, chances, 1 - chances).prod(axis=1).mean() < right - 0.05
    assert weights.confidence(scores, scores >= 0).mean() == pytest.approx(right, abs=0.035)


def test_thresholds_are_as_good_as_the_best_in_hindsight():
    evidence, gold = drawn(20_000, 2)
    logits = evidence.sum(axis=1)
    for own, yes, threshold in zip(
        logits.T, gold.T, f1_thresholds(logits, np.ones(20_000)), strict=True
    ):
        best = max(f1_score(yes, own >= tried) for tried in np.linspace(-2.5, 0, 11))
        assert f1_score(yes, own >= threshold) > best - 0.01


def test_a_label_that_nothing_predicts_is_not_given_to_every_text():
    logits = np.tile(logit([0.001, 0.1, 0.3]), (50, 1))
    assert (logits < f1_thresholds(logits, np.ones(50))).all()


@pytest.mark.parametrize("labels", [3, 100])
def test_a_request_is_lost_if_any_one_label_is(labels):
    questions = questions_of(LabelSpace((*map(str, range(labels - 3)), *LABELS), True))
    pool, full = ["a;b", "a", "a", "", "a;b;c"], ["a", "a;b", "b", "", "a;c"]
    given, other, gold = map(questions.numbers, (pool, full, ["a;b"] * 5))
    assert questions.loses(given, other, gold).tolist() == [False, True, True, False, False]
    scores = np.where(questions.table(given), 1.0, -1.0)
    assert list(map(questions.cell, questions.best(scores))) == pool


def test_losing_every_text_of_a_rare_label_breaks_the_promise():
    gold = np.zeros((2000, 2), dtype=bool)
    gold[:1000, 0], gold[:40, 1] = True, True
    [sample] = group_samples(gold, [{}] * 2000, 2)
    assert sample.even_weights[:40].sum() == pytest.approx((40 / 1000 + 40 / 40) / 2)
    as_they_come, by_labels = sample.bounds(np.arange(40))[-1]
    assert as_they_come < 0.03 and by_labels > 0.52


def test_labels_that_share_their_rows_are_no_more_evidence_than_one():
    [sample] = group_samples(np.ones((30, 4), dtype=bool), [{}] * 30, 4)
    assert sample.bounds(np.arange(0))[0, 1] >= 1 - 0.05 ** (1 / 30)
    assert sample.missing_rows(0.05).tolist() == [30] * 4
