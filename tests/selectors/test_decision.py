import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import dialects
from support.embedders import AngleEmbedder

from fairshot_core.errors import ConfigError
from fairshot_core.records import Dataset, Example
from fairshot_selectors.decision.pool_model import pool_says, train_probe
from fairshot_selectors.decision.rule import (
    Rule,
    Weights,
    fingerprint,
    read_rule,
    write_rule,
)

WEIGHTS = Weights(backend=1, vote=2, probe=0.5, offsets=(0, 0.25))
RULE = Rule(setup="s", labels=("a", "b"), for_answers=WEIGHTS, for_probabilities=None, probe=None)


def pool(rows):
    examples = tuple(Example(id=i, text=t, label=y, groups={"group": g}) for i, t, y, g in rows)
    labels = tuple(dict.fromkeys(it.label for it in examples))
    return Dataset(source="pool.csv", examples=examples, labels=labels, attributes=("group",))


def test_the_vote_by_hand(selector_of):
    rows = [("1", "1", "a", "x"), ("2", "20", "b", "x"), ("3", "40", "b", "x")]
    selector = selector_of(pool(rows), AngleEmbedder())
    # `a` is half as common, so weighs twice as much. Ranks count 1/3, 1/4 and 1/5.
    share = (2 / 3) / (2 / 3 + 1 / 4 + 1 / 5)
    vote, _ = pool_says(selector, None, "1", None)
    assert np.exp(vote) == pytest.approx([0.98 * share + 0.01, 0.98 * (1 - share) + 0.01])
    assert np.exp(pool_says(selector, None, "1", "1")[0]) == pytest.approx([0.01, 0.99])


def test_the_probe_never_judges_a_row_that_it_was_trained_on(selector_of):
    rows = dialects.rows("pool", 120, cued=0)  # Nothing but memory can tell these labels.
    selector = selector_of(pool(rows))
    probe = train_probe(selector, range(len(rows)))

    def accuracy(leaves_out):
        said = [pool_says(selector, probe, t, t if leaves_out else None)[1] for _, t, _, _ in rows]
        return np.mean(
            np.array(selector.pool.labels)[np.argmax(said, axis=1)] == [r[2] for r in rows]
        )

    assert accuracy(leaves_out=False) > 0.7
    assert accuracy(leaves_out=True) < 0.6


def test_the_probe_learns_the_cues_and_not_the_dialect(selector_of):
    selector = selector_of(pool(dialects.rows("pool", 240)))
    probe = train_probe(selector, range(240))
    for _, text, label, _ in dialects.rows("dev", 24):
        assert selector.pool.labels[pool_says(selector, probe, text, None)[1].argmax()] == label


def test_a_rule_by_hand():
    evidence = [[-1.0, -0.5], [1.0, -1.0]]
    # a: 1 - 2 + 0.5 = -0.5. b: 0 - 1 - 0.5 + 0.25 = -1.25.
    expected = 1 / (1 + math.exp(-0.75))
    assert RULE.probabilities("a", None, evidence)["a"] == pytest.approx(expected)
    assert RULE.probabilities("a", {"a": 0.6, "b": 0.4}, evidence)["a"] == pytest.approx(expected)
    finer = replace(RULE, for_probabilities=WEIGHTS)
    odds = 0.601 / 0.401 * math.exp(-0.25)
    found = finer.probabilities("a", {"a": 0.6, "b": 0.4}, evidence)
    assert found["a"] == pytest.approx(odds / (1 + odds))


def test_a_rule_comes_back_from_its_file(selector_of, tmp_path):
    rule = replace(RULE, probe=train_probe(selector_of(pool(dialects.rows("p", 24))), range(24)))
    write_rule(tmp_path / "é.rule", rule)
    read = read_rule(tmp_path / "é.rule")
    assert np.array_equal(read.probe.gram_weights, rule.probe.gram_weights)
    assert fingerprint(read) == fingerprint(rule) != fingerprint(RULE)


def test_a_rule_of_format_1_still_decides_as_it_did(selector_of):
    """Its probe reads the lexical index by column, so this pins the n-grams' hashes too."""
    rule = read_rule(Path(__file__).with_name("format-1.rule"))
    selector = selector_of(pool(dialects.rows("pool", 24)))
    assert (rule.labels, rule.for_answers) == (("rude", "kind"), WEIGHTS)
    fresh = train_probe(selector, range(24))
    for _, text, _, _ in dialects.rows("dev", 6):
        expected = pool_says(selector, fresh, text, None)[1]
        assert pool_says(selector, rule.probe, text, None)[1] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "there is no file"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"0.25", b"0.75")), "is damaged"),
        (lambda path: save_file({"x": np.zeros(1)}, path), "is no decision rule"),
        (lambda path: save_file({}, path, {"version": "2", "rule": "{}"}), "Upgrade Fairshot"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, spoil, message):
    write_rule(tmp_path / "a.rule", RULE)
    spoil(tmp_path / "a.rule")
    with pytest.raises(ConfigError, match=message):
        read_rule(tmp_path / "a.rule")
