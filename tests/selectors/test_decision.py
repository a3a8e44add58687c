import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from support import dialects
from support.embedders import AngleEmbedder

from fairshot_core.errors import ConfigError
from fairshot_core.records import Dataset, Example
from fairshot_selectors.decision.fit import NaturalShares, RuleFitter
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.probe import ProbeTrainer
from fairshot_selectors.decision.rule import (
    BackendAnswer,
    Rule,
    Weights,
    fingerprint,
    read_rule,
    write_rule,
)

WEIGHTS = Weights(backend=1, vote=2, probe=0.5, offsets=(0, 0.25))
RULE = Rule(prompt="p", labels=("a", "b"), for_answers=WEIGHTS)
EVIDENCE = [[-1.0, -0.5], [1.0, -1.0], [0.0, 0.0]]
FORMAT_1 = Path(__file__).with_name("format-1.rule")


def pool(rows):
    examples = tuple(Example(id=i, text=t, label=y, groups={"group": g}) for i, t, y, g in rows)
    labels = tuple(dict.fromkeys(it.label for it in examples))
    return Dataset(source="pool.csv", examples=examples, labels=labels, attributes=("group",))


def likeliest(odds):
    return max(odds, key=odds.get)


def says(model, text, leave_out=None):
    return model.probabilities(model.evidence(text, leave_out))


def sigmoid(lead):
    return 1 / (1 + math.exp(-lead))


def test_the_vote_by_hand(selector_of):
    rows = [("1", "1", "a", "x"), ("2", "20", "b", "x"), ("3", "40", "b", "x")]
    model = PoolModel.load(selector_of(pool(rows), AngleEmbedder()))
    # `a` is half as common, so weighs twice as much. Ranks count 1/3, 1/4 and 1/5.
    share = (2 / 3) / (2 / 3 + 1 / 4 + 1 / 5)
    vote = model.evidence("1", None)[0]
    assert np.exp(vote) == pytest.approx([0.98 * share + 0.01, 0.98 * (1 - share) + 0.01])
    assert np.exp(model.evidence("1", "1")[0]) == pytest.approx([0.01, 0.99])


def test_a_probe_never_judges_a_row_that_it_was_trained_on(selector_of):
    rows = dialects.rows("pool", 120, cued=0)  # Nothing but memory can tell these labels.
    model = PoolModel.load(selector_of(pool(rows)))

    def accuracy(leaves_out):
        said = [model.evidence(text, text if leaves_out else None)[1] for _, text, _, _ in rows]
        labels = np.array(model.selector.pool.labels)[np.argmax(said, axis=1)]
        return np.mean(labels == [label for _, _, label, _ in rows])

    assert accuracy(leaves_out=False) > 0.7
    assert accuracy(leaves_out=True) < 0.6


def test_the_pool_model_is_as_sure_as_it_is_right(selector_of):
    """Six texts in ten have their label's cue, and the rest any, so eight in ten can be told."""
    model = PoolModel.load(selector_of(pool(dialects.rows("pool", 600, cued=0.6))))
    rows = dialects.rows("dev", 400, cued=0.6)
    said = [(says(model, text), label) for _, text, label, _ in rows]
    accuracy = np.mean([likeliest(odds) == label for odds, label in said])
    assert accuracy == pytest.approx(0.8, abs=0.06)
    assert np.mean([max(odds.values()) for odds, _ in said]) == pytest.approx(accuracy, abs=0.05)


def test_reweighing_takes_the_dialect_out(selector_of):
    rows = dialects.rows("pool", 960, cued=0.6)
    lopsided = [row for at, row in enumerate(rows) if row[2:] != ("kind", "south") or at < 200]
    selector = selector_of(pool(lopsided))

    def blame(reweigh):
        model = PoolModel.load(selector, reweigh=reweigh)
        south, north = (
            np.mean([says(model, f"{mark} smile")["rude"] for mark in dialects.MARKS[group]])
            for group in ("south", "north")
        )
        return south - north

    assert abs(blame(reweigh=True)) < 0.6 * blame(reweigh=False)


def test_texts_that_all_embed_alike_are_told_by_their_characters(selector_of):
    class Illiterate(AngleEmbedder):
        def embed(self, texts):
            return super().embed(["0"] * len(texts))

    words = {"a": "ขอบคุณมาก", "b": "አመሰግናለሁ"}
    rows = [(str(n), f"{words['ab'[n % 2]]} {n * 7919}", "ab"[n % 2], "x") for n in range(8)]
    model = PoolModel.load(selector_of(pool(rows), Illiterate()))
    assert [likeliest(says(model, word)) for word in words.values()] == ["a", "b"]


def test_a_label_without_rows_is_unlikely_even_in_a_pool_of_one(selector_of):
    lone = replace(pool([("1", "hello", "a", "x")]), labels=("a", "b"))
    assert likeliest(says(PoolModel.load(selector_of(lone)), "anything")) == "a"


def test_the_model_is_trained_once_for_each_pool(selector_of, folder, monkeypatch):
    rows, trained, train = dialects.rows("pool", 48), [], ProbeTrainer.train
    monkeypatch.setattr(ProbeTrainer, "train", lambda *given: trained.append(1) or train(*given))

    def load(rows):
        return says(PoolModel.load(selector_of(pool(rows))), "palm snarl")

    assert (load(rows), len(trained)) == (load(rows), 1)
    [saved] = folder.glob("*.model")
    first, content = load(rows), saved.read_bytes()
    saved.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert (load(rows), len(trained)) == (first, 2)
    for size in range(40, 48):
        assert load(rows[:size]) != first
    assert len(list(folder.glob("*.model"))) == 6


def test_a_rule_by_hand():
    # a: 1 - 2 + 0.5 = -0.5. b: 0 - 1 - 0.5 + 0.25 = -1.25.
    sure = BackendAnswer("a", {"a": 0.6, "b": 0.4})
    for answer in (BackendAnswer("a"), sure):
        assert RULE.probabilities(answer, EVIDENCE)["a"] == pytest.approx(sigmoid(0.75))
    found = replace(RULE, for_probabilities=WEIGHTS).probabilities(sure, EVIDENCE)
    assert found["a"] == pytest.approx(sigmoid(math.log(0.601 / 0.401) - 0.25))


@pytest.mark.parametrize(
    ("mentions", "lead"), [((), -0.25), (("b",), -3.25), (("a", "b"), 0.75), (("b", "a"), -1.25)]
)
def test_silence_by_hand(mentions, lead):
    silence = BackendAnswer(None, mentions=mentions)
    assert RULE.probabilities(silence, EVIDENCE) is None
    rule = replace(
        RULE, for_silence=WEIGHTS.model_copy(update={"mentioned": 2, "first_mention": 1})
    )
    assert rule.probabilities(silence, EVIDENCE)["a"] == pytest.approx(sigmoid(lead))


def fitted(labels, answer_for, *, pool_signal=0.0, rows=400):
    """Fit on rows whose labels take turns, and return the rule and its cross-validated accuracy."""
    luck, gold = np.random.default_rng(0), np.arange(rows) % len(labels)
    evidence = luck.normal(size=(rows, 3, len(labels)))
    evidence[np.arange(rows), 0, gold] += pool_signal
    fitter = RuleFitter(labels, evidence.tolist(), gold, np.ones(rows), reweigh=False)
    rule, scores = fitter.fit([answer_for(labels[place], luck) for place in gold], np.ones(rows))
    return rule, np.mean(scores.argmax(axis=1) == gold)


def test_a_backend_at_random_leaves_the_pool_model_to_decide():
    rule, accuracy = fitted(
        "ab", lambda _, luck: BackendAnswer(luck.choice([*"ab"])), pool_signal=4
    )
    weights = rule.for_answers
    assert weights.backend + weights.mentioned + weights.first_mention < 1 < weights.vote
    assert (rule.for_probabilities, accuracy > 0.98) == (None, True)


def test_probabilities_overrule_an_answer_that_is_always_the_same():
    def timid(label, _):
        return BackendAnswer("a", {"a": 0.99, "b": 0.01} if label == "a" else {"a": 0.6, "b": 0.4})

    assert fitted("ab", timid)[1] > 0.98


def test_the_rule_learns_that_the_first_mention_is_meant():
    def wordy(label, luck):
        return BackendAnswer(None, mentions=(label, "abc".replace(label, "")[luck.integers(2)]))

    assert fitted("abc", wordy)[1] > 0.98


def test_the_rule_learns_what_silence_means_but_nothing_from_a_block():
    assert fitted("abc", lambda label, _: BackendAnswer(None if label == "c" else label))[1] > 0.95
    rule, _ = fitted("abc", lambda label, _: None if label == "c" else BackendAnswer(label))
    assert np.ptp(rule.for_silence.offsets) < 0.3


def test_among_many_labels_the_rule_learns_which_are_mistaken_for_which():
    labels = [f"label {number}" for number in range(20)]
    swapped = {
        labels[0]: labels[1],
        labels[1]: labels[0],
        labels[2]: labels[3],
        labels[3]: labels[2],
    }
    rule, accuracy = fitted(labels, lambda label, _: BackendAnswer(swapped.get(label, label)))
    assert rule.confusions == ((0, 1, 20), (1, 0, 20), (2, 3, 20), (3, 2, 20))
    assert accuracy > 0.98


def test_a_rule_comes_back_from_its_file(tmp_path):
    rule = replace(RULE, for_silence=WEIGHTS, confusions=((0, 1, 2),), reweigh=False)
    write_rule(tmp_path / "é.rule", rule)
    assert read_rule(tmp_path / "é.rule") == rule
    assert fingerprint(rule) != fingerprint(RULE)


def test_a_rule_of_format_1_still_decides_as_it_did(selector_of):
    """Its probe reads the lexical index by column, so this pins the n-grams' hashes too."""
    rule = read_rule(FORMAT_1)
    assert (rule.labels, rule.for_answers) == (("rude", "kind"), WEIGHTS)
    assert fingerprint(rule) == safe_open(FORMAT_1, "numpy").metadata()["checksum"]

    def kindness(size):
        selector = selector_of(pool(dialects.rows("pool", size)))
        model = rule.pool_model(selector, same_pool=size == 24)
        said = [model.evidence(text, None) for _, text, _, _ in dialects.rows("dev", 4)]
        assert rule.probabilities(BackendAnswer(None), said[0]) is None
        return [rule.probabilities(BackendAnswer("kind"), each)["kind"] for each in said]

    as_released = [0.5886293, 0.801853, 0.7717871, 0.8779853]
    assert kindness(24) == pytest.approx(as_released, abs=1e-6)
    assert kindness(25) == pytest.approx(as_released, abs=0.08)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "there is no file"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"0.25", b"0.75")), "is damaged"),
        (lambda path: save_file({"x": np.zeros(1)}, path), "is no decision rule"),
        (lambda path: save_file({}, path, {"version": "4", "rule": "{}"}), "Upgrade Fairshot"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, spoil, message):
    write_rule(tmp_path / "a.rule", RULE)
    spoil(tmp_path / "a.rule")
    with pytest.raises(ConfigError, match=message):
        read_rule(tmp_path / "a.rule")


def skewed(rows, share, luck):
    """Rows of which `share` are "b", with a backend that is silent, bare or scored in turns."""
    gold = (luck.random(rows) < share).astype(int)
    evidence = luck.normal(size=(rows, 3, 2))
    evidence[np.arange(rows), :, gold] += 0.6
    answers = []
    for row, lead in enumerate(luck.normal(2 * gold - 1, 1.5)):
        label, scores = "ab"[int(lead > 0)], {"a": sigmoid(-3 * lead), "b": sigmoid(3 * lead)}
        answers.append(
            [BackendAnswer(None), BackendAnswer(label), BackendAnswer(label, scores)][row % 3]
        )
    return gold, evidence, answers


def test_confidence_is_for_requests_as_they_come_and_changes_no_label():
    luck = np.random.default_rng(0)
    gold, evidence, answers = skewed(1200, 0.5, luck)
    fitter = RuleFitter("ab", evidence.tolist(), gold, np.ones(1200), reweigh=False)
    traffic = NaturalShares(np.where(gold, 0.1, 0.9), np.log([0.9, 0.1]))
    rule = fitter.finish(answers, np.ones(1200), traffic, lean=0.25, pool_lean=0).rule
    before = fitter.fit(answers, np.ones(1200))[0].with_offsets(0.25 * traffic.log_shares)

    gold, evidence, answers = skewed(3000, 0.1, luck)
    said, sure, raw = [], [], []
    for answer, own in zip(answers, evidence.tolist(), strict=True):
        shares = rule.probabilities(answer, own)
        assert shares == before.probabilities(answer, own)
        said.append(label := max(shares, key=shares.get))
        sure.append(rule.confidence(answer, shares, label))
        raw.append(shares[label])
    flagged, sure, raw = np.array(said) == "b", np.array(sure), np.array(raw)
    for kind in range(3):
        rows = flagged & (np.arange(3000) % 3 == kind)
        assert abs(sure[rows].mean() - gold[rows].mean()) < 0.08
        assert raw[rows].mean() - gold[rows].mean() > 0.15
    scores = rule.pool_alone.probe_scores(evidence[:, 1:])
    assert rule.pool_alone.calibrated(scores)[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_with_no_calibration_confidence_is_the_rules_probability():
    shares = {"a": 0.7, "b": 0.3}
    assert RULE.confidence(BackendAnswer("a"), shares, "b") == pytest.approx(0.3)


def test_an_answer_that_stands_unjudged_is_not_taken_for_certain():
    rule, answer = replace(RULE, unjudged=(1,)), BackendAnswer("b")
    assert rule.confidence(answer, rule.probabilities(answer, EVIDENCE), "b") == 0.5
