import logging
import random
from dataclasses import replace
from math import log

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from support.encoders import biased_rows, write_encoder  # noqa: E402

from fairshot_core.errors import ConfigError, ModelError  # noqa: E402
from fairshot_core.records import Dataset, Example  # noqa: E402
from fairshot_evaluator.baselines.finetuning import (  # noqa: E402
    EncoderClassifier,
    FairnessLoss,
    bucketed_batches,
    finetune,
    resolve_device,
)
from fairshot_evaluator.baselines.options import FairnessOptions, TrainingOptions  # noqa: E402
from fairshot_evaluator.baselines.training import (  # noqa: E402
    TrainDevSplit,
    score_dev,
    texts_of,
)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    encoder = write_encoder(tmp_path_factory.mktemp("encoder"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More only wait for each other on so small a model.
    yield TrainingOptions(
        encoder=encoder, device="cpu", epochs=3, learning_rate=0.01, batch_size=48
    )
    torch.set_num_threads(threads)


def loss_on(rows, **fairness):
    """Each row is a label, a or b, and then its groups."""
    examples = tuple(Example(id="", text="", label=label, groups=groups) for label, groups in rows)
    attributes = tuple(dict.fromkeys(name for _, groups in rows for name in groups))
    train = Dataset(source="", examples=examples, labels=("a", "b"), attributes=attributes)
    return FairnessLoss(train, FairnessOptions(**fairness), "cpu")


def saying(*chances_of_a):
    return torch.tensor([[log(p), log(1 - p)] for p in chances_of_a], requires_grad=True)


X, Y = {"g": "x"}, {"g": "y"}


def test_the_loss_over_two_batches_matches_arithmetic_by_hand():
    loss = loss_on([("a", X), ("a", Y), ("b", X), ("b", Y)], weight=2, rate=0.25, target=0.05)

    # The whole set: each cell has 0.25 rows, and a has 0.25 × 0.9 and 0.25 × 0.3 hits.
    first = loss(saying(0.9, 0.3, 0.5, 0.4), [0, 1, 2, 3])
    assert first.item() == pytest.approx(2 * (log(0.725 / 0.575) - 0.05), abs=1e-6)

    # Half of the set, so each row counts twice: 0.75 × old + 0.25 × 2 × batch.
    second = loss(saying(0.8, 0.1), [0, 3])
    a_x = (0.75 * 0.225 + 0.5 * 0.8 + 0.5) / (0.75 * 0.25 + 0.5 + 1)
    a_y = (0.75 * 0.075 + 0.5) / (0.75 * 0.25 + 1)
    b_x = (0.75 * 0.125 + 0.5) / (0.75 * 0.25 + 1)
    b_y = (0.75 * 0.15 + 0.5 * 0.9 + 0.5) / (0.75 * 0.25 + 0.5 + 1)
    epsilon = max(log(a_x / a_y), log(b_y / b_x))
    assert second.item() == pytest.approx(2 * (epsilon - 0.05), abs=1e-6)


def test_the_gradient_lifts_the_worse_group_and_skips_rows_with_no_group():
    logits = saying(0.9, 0.3, 0.01)
    penalty = loss_on([("a", X), ("a", Y), ("a", {})], weight=1, rate=1)(logits, [0, 1, 2])
    penalty.backward()
    assert penalty.item() == pytest.approx(log(1.4 / 0.8))
    # d log(p + 0.5) / d logit = p (1 - p) / (p + 0.5)
    assert logits.grad[:, 0].tolist() == pytest.approx([0.09 / 1.4, -0.21 / 0.8, 0])


@pytest.mark.parametrize(
    ("rows", "target"),
    [([("a", X), ("b", Y)], 0), ([("a", X), ("a", {})], 0), ([("a", X), ("a", Y)], 0.6)],
    ids=["empty cells", "one group", "under the target"],
)
def test_nothing_to_penalise(rows, target):
    logits = saying(0.9, 0.3)
    penalty = loss_on(rows, rate=1, target=target)(logits, [0, 1])
    penalty.backward()
    assert (penalty.item(), logits.grad.abs().sum().item()) == (0, 0)


def test_the_most_uneven_attribute_sets_the_loss():
    rows = [("a", {"g": g, "h": h}) for g in "xy" for h in "xy"]
    penalty = loss_on(rows, weight=1, rate=1)(saying(0.9, 0.2, 0.8, 0.1), [0, 1, 2, 3])
    assert penalty.item() == pytest.approx(log(2.2 / 0.8))


@pytest.mark.parametrize("seed", [0, 1])
def test_the_loss_narrows_the_gap_on_biased_rows(training, seed):
    split = TrainDevSplit(train=biased_rows(1500, 0), dev=biased_rows(500, 1))
    test = biased_rows(2000, 2)

    def measured(fairness):
        model = finetune(split, training, fairness, seed=seed, min_support=10)
        return score_dev(test, model.predict(texts_of(test.examples)), min_support=10)

    plain, fair = measured(None), measured(FairnessOptions(weight=5))
    assert plain.one_minus_gap < 0.6 and plain.macro_f1 > 0.8
    assert fair.one_minus_gap > 0.85 and fair.macro_f1 > 0.7


def test_the_best_checkpoint_is_the_one_that_predicts(training, caplog):
    """Dev has the labels swapped, so the less the model has learnt, the better it scores."""
    caplog.set_level(logging.INFO, "fairshot_evaluator")
    dev, other = biased_rows(200, 1), {"fine": "toxic", "toxic": "fine"}
    dev = replace(dev, examples=tuple(replace(it, label=other[it.label]) for it in dev.examples))
    split = TrainDevSplit(train=biased_rows(300, 0), dev=dev)

    model = finetune(split, training, seed=0, min_support=10)

    seen = [record.args[1].macro_f1 for record in caplog.records if "epochs" in record.msg]
    score = score_dev(dev, model.predict(texts_of(dev.examples)), min_support=10)
    assert score.macro_f1 == model.settings["dev_macro_f1"] == max(seen) > seen[-1]


def test_a_seed_repeats_and_no_fair_checkpoint_is_from_the_burn_in(training):
    split = TrainDevSplit(train=biased_rows(200, 0), dev=biased_rows(100, 1))
    first, again = (
        finetune(split, training, FairnessOptions(burn_in=2.7), seed=3, min_support=10)
        for _ in range(2)
    )
    texts = texts_of(biased_rows(300, 2).examples)
    assert first.predict(texts) == again.predict(texts)
    assert first.settings["chosen_epoch"] == 3


def test_padding_and_odd_texts_change_nothing(training):
    model = EncoderClassifier(training, ["a", "b"])
    model.modules.eval()
    short, *others = model.tokenize(["rude w1", "w2 " * 50_000, "\ud800", " "])
    together = model.logits([short, *others])
    assert together[0].tolist() == pytest.approx(model.logits([short])[0].tolist(), abs=1e-5)
    assert together.isfinite().all()


def test_an_epoch_has_every_row_once_in_batches_of_like_length():
    lengths = random.Random(0).choices(range(1, 200), k=1003)
    batches = bucketed_batches(lengths, 16, random.Random(0))
    assert sorted(row for batch in batches for row in batch) == list(range(1003))
    padded = sum(len(batch) * max(lengths[row] for row in batch) for batch in batches)
    assert len(batches) == 63 and padded < 1.1 * sum(lengths)


def test_a_folder_that_holds_no_model_is_named(training, tmp_path):
    with pytest.raises(ModelError, match=r"Cannot load the encoder .*--encoder"):
        EncoderClassifier(replace(training, encoder=str(tmp_path)), ["a", "b"])


def test_with_fake_cuda_the_device_is_used_when_present_and_never_silently_replaced(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [resolve_device(it) for it in ("auto", "cpu", "cuda")] == ["cuda", "cpu", "cuda"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(ConfigError, match="--device cpu"):
        resolve_device("cuda")
