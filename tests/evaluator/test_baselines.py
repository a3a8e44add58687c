"""The rows that baselines learn from, the choice on dev, and the baselines without torch."""

from collections import Counter
from dataclasses import replace

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from support.embedders import FakeEmbedder
from support.encoders import biased_rows

from fairshot_core.errors import InputError
from fairshot_core.records import Dataset, Example
from fairshot_evaluator.baselines import runner
from fairshot_evaluator.baselines.runner import TextEmbeddings, fit_probe
from fairshot_evaluator.baselines.training import TrainDevSplit, score_dev, split_pool, texts_of
from fairshot_selectors.index import PoolIndex


def cells(**sizes):
    """`cells(a_x=3)` has three rows with the label a in the group x."""
    examples = tuple(
        Example(id=f"{name}{n}", text=f"{name} {n}", label=name[0], groups={"group": name[2]})
        for name, size in sizes.items()
        for n in range(size)
    )
    labels = tuple(sorted({it.label for it in examples}))
    return Dataset(source="pool.csv", examples=examples, labels=labels, attributes=("group",))


def test_the_held_out_part_is_even_over_label_and_group_and_seeded():
    pool = cells(a_x=100, a_y=40, b_x=20, b_y=200)
    split = split_pool(pool, None, seed=0)
    held = Counter(it.text[:3] for it in split.dev.examples)
    assert held == pytest.approx({"a_x": 15, "a_y": 6, "b_x": 3, "b_y": 30}, abs=1)
    assert sorted(texts_of(split.train.examples + split.dev.examples)) == sorted(
        texts_of(pool.examples)
    )
    assert split == split_pool(pool, None, seed=0) != split_pool(pool, None, seed=1)


def test_copies_of_a_text_are_on_one_side_of_the_split():
    pool = cells(a_x=50, b_x=50)
    copies = tuple(replace(it, text=it.text.upper()) for it in pool.examples)
    split = split_pool(replace(pool, examples=pool.examples + copies), None, seed=0)
    train, dev = ({it.text.lower() for it in part.examples} for part in (split.train, split.dev))
    assert dev and not train & dev


def test_pool_rows_that_are_in_dev_are_not_trained_on(caplog):
    split = split_pool(cells(a_x=3, b_x=2, c_x=1), cells(a_x=2, c_x=1), seed=0)
    assert texts_of(split.train.examples) == ["a_x 2", "b_x 0", "b_x 1"]
    assert split.train.labels == ("a", "b")
    assert "Left out 3 of the 6 rows" in caplog.text


def test_too_little_to_learn_from_is_an_error():
    with pytest.raises(InputError, match="--dev FILE"):
        split_pool(cells(a_x=1, b_x=1), None, seed=0)
    with pytest.raises(InputError, match="all have one label"):
        split_pool(cells(a_x=5, b_x=1), cells(b_x=1), seed=0)


def test_a_constant_answer_loses_to_an_uneven_model_that_has_learnt_something():
    dev = cells(a_x=10, a_y=10, b_x=10, b_y=10)
    constant = score_dev(dev, ["a"] * 40, min_support=10)
    uneven = score_dev(dev, list("a" * 10 + "aabbbbbbbb" + "b" * 20), min_support=10)
    even = score_dev(dev, list("aaaaaabbbb" * 2 + "b" * 20), min_support=10)

    assert constant.one_minus_gap == 1
    # Both have 12 hits of 20 on a, and 20 hits in 28 answers on b. Chance is 0.5.
    lead = (24 / 32 + 40 / 48) / 2 - 0.5
    assert constant.fair_score == pytest.approx(1 / 3 - 0.5)
    assert uneven.fair_score == pytest.approx(lead * 0.2)
    assert even.fair_score == pytest.approx(lead)


def test_a_tiny_dev_cell_steers_the_choice_only_when_there_are_no_others():
    dev = cells(a_x=10, a_y=10, a_z=1)
    predicted = list("a" * 19 + "bb")
    assert score_dev(dev, predicted, min_support=10).one_minus_gap == pytest.approx(0.9)
    assert score_dev(dev, predicted, min_support=11).one_minus_gap == 0


def test_random_is_uniform_whatever_the_pool_and_seeded():
    pool, texts = cells(a_x=98, b_x=1, c_x=1), [""] * 3000
    predicted = runner.fit_uniform(pool, seed=0).predict(texts)
    assert Counter(predicted) == pytest.approx(dict.fromkeys("abc", 1000), abs=100)
    assert predicted == runner.fit_uniform(pool, seed=0).predict(texts)
    assert predicted != runner.fit_uniform(pool, seed=1).predict(texts)


def test_the_probe_is_the_best_on_dev_of_scikit_learns_models(tmp_path):
    pool, dev, test = biased_rows(300, 0), biased_rows(100, 1), biased_rows(100, 2)
    rare = [it for n, it in enumerate(pool.examples) if it.label == "fine" or n % 5 == 0]
    pool, embedder = replace(pool, examples=tuple(rare)), FakeEmbedder(width=16)
    embeddings = TextEmbeddings(pool, embedder=embedder, folder=tmp_path)

    probe = fit_probe(TrainDevSplit(train=pool, dev=dev), embeddings, min_support=10)

    def columns(part):
        # In float32, where scikit-learn stops depends on the processor.
        vectors = embedder.embed(texts_of(part.examples)).astype(float)
        return vectors, [it.label for it in part.examples]

    def reference(l2, weights):
        weights = None if weights == "none" else weights
        return LogisticRegression(C=2 / l2, class_weight=weights, tol=1e-8).fit(*columns(pool))

    vectors, gold = columns(dev)
    best = max(
        f1_score(gold, reference(l2, weights).predict(vectors), average="macro")
        for l2 in (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
        for weights in ("none", "balanced")
    )
    assert probe.settings["dev_macro_f1"] == pytest.approx(best)
    assert probe.settings["class_weight"] == "balanced"
    chosen = reference(probe.settings["l2"], "balanced")
    assert probe.predict(texts_of(test.examples)) == chosen.predict(columns(test)[0]).tolist()


def test_the_probe_reuses_the_index_and_adds_nothing_to_it(tmp_path):
    pool = cells(a_x=20, b_x=20)
    PoolIndex(pool, embedder=FakeEmbedder(), folder=tmp_path).update()
    [saved], embedder = tmp_path.glob("*.index"), FakeEmbedder()
    embeddings = TextEmbeddings(pool, embedder=embedder, folder=tmp_path)

    probe = fit_probe(split_pool(pool, None, seed=0), embeddings, min_support=10)

    assert probe.predict(["b_x", "a_x 3", "a_x"]) == ["b", "a", "a"]
    assert (embedder.embedded, list(tmp_path.glob("*.index"))) == (["b_x", "a_x"], [saved])
