"""Training an encoder end to end, and keeping the checkpoint that does best on the dev rows."""

import logging
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import torch

from fairshot_core.errors import ModelError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_evaluator.baselines.choosing import DevScore, score_dev
from fairshot_evaluator.baselines.encoder import EncoderClassifier
from fairshot_evaluator.baselines.fairness_loss import FairnessLoss
from fairshot_evaluator.baselines.fitted import Fitted
from fairshot_evaluator.baselines.options import Fairness, Training
from fairshot_evaluator.baselines.rows import Split, label_numbers, texts_of

_CHECKS_AN_EPOCH = 3
_BATCHES_A_BUCKET = 50
_WARM_UP = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Checkpoint:
    epoch: float
    score: DevScore
    merit: float
    weights: dict[str, torch.Tensor]


def finetune(
    split: Split,
    training: Training,
    fairness: Fairness | None = None,
    *,
    seed: int,
    min_support: int,
    progress: Progress = no_progress,
) -> Fitted:
    """With the same seed, the fair model is the plain one until its burn-in ends."""
    torch.manual_seed(seed % 2**64)
    try:
        model = EncoderClassifier(training, split.train.labels)
        dev = model.tokenize(texts_of(split.dev.examples))
        best = None
        for epoch in _train(model, split.train, training, fairness, seed, progress):
            score = score_dev(split.dev, model.predict(dev), min_support=min_support)
            log.info("After %.2f epochs: %s", epoch, score)
            merit = score.macro_f1 if fairness is None else score.fair_merit
            if best is None or merit >= best.merit:
                state = model.modules.state_dict()
                weights = {name: values.to("cpu", copy=True) for name, values in state.items()}
                best = _Checkpoint(epoch=epoch, score=score, merit=merit, weights=weights)
    except torch.cuda.OutOfMemoryError as error:
        raise ModelError(
            "The GPU ran out of memory. Lower --batch-size or --max-tokens, or use --device cpu."
        ) from error
    assert best is not None
    model.modules.load_state_dict(best.weights)
    return Fitted(
        predict=lambda texts: model.predict(model.tokenize(texts)),
        settings={
            **asdict(training),
            **({f"fair_{name}": it for name, it in asdict(fairness).items()} if fairness else {}),
            "device": model.device,
            "chosen_epoch": round(best.epoch, 2),
            **best.score.as_settings(),
        },
    )


def _train(
    model: EncoderClassifier,
    train: Dataset,
    training: Training,
    fairness: Fairness | None,
    seed: int,
    progress: Progress,
) -> Iterator[float]:
    """Pauses at each checkpoint worth scoring, with the number of epochs done."""
    texts = model.tokenize(texts_of(train.examples))
    gold = torch.tensor(label_numbers(train), device=model.device)
    penalty = None if fairness is None else FairnessLoss(train, fairness, model.device)
    an_epoch = math.ceil(len(texts) / training.batch_size)
    steps = training.epochs * an_epoch
    burn_in = 0 if fairness is None else math.floor(fairness.burn_in * an_epoch)
    checks = training.epochs * _CHECKS_AN_EPOCH
    checked_steps = {math.ceil(steps * check / checks) for check in range(1, checks + 1)}

    optimizer = torch.optim.AdamW(model.modules.parameters(), training.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: _rate_share(done, steps))
    lengths, shuffler = [len(tokens) for tokens in texts], random.Random(seed)
    batches = (
        rows
        for _ in range(training.epochs)
        for rows in bucketed_batches(lengths, training.batch_size, shuffler)
    )
    with progress("Fine-tuning" + (" with the fairness loss" if fairness else ""), steps) as done:
        for step, rows in enumerate(batches, 1):
            model.modules.train()
            logits = model.logits([texts[row] for row in rows])
            loss = torch.nn.functional.cross_entropy(logits, gold[rows])
            if penalty is not None:
                # The counts run during the burn-in too, so that they are settled when it ends.
                unfairness = penalty(logits, rows)
                loss = loss + unfairness if step > burn_in else loss
            _descend(loss, model, optimizer)
            schedule.step()
            done(1)
            if step > burn_in and step in checked_steps:
                yield step / an_epoch


def _descend(
    loss: torch.Tensor, model: EncoderClassifier, optimizer: torch.optim.Optimizer
) -> None:
    optimizer.zero_grad()
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(model.modules.parameters(), max_norm=1.0).isfinite():
        raise ModelError("Training diverged. Lower --learning-rate, or try another --encoder.")
    optimizer.step()


def _rate_share(done: int, steps: int) -> float:
    """The learning rate rises over the first steps, then falls to zero."""
    rising = math.ceil(_WARM_UP * steps)
    return min((done + 1) / rising, (steps - done) / (steps - rising + 1))


def bucketed_batches(lengths: Sequence[int], size: int, shuffler: random.Random) -> list[list[int]]:
    """One epoch's batches, in random order, each of texts of like length to save on padding."""
    rows = shuffler.sample(range(len(lengths)), len(lengths))
    batches = []
    for start in range(0, len(rows), size * _BATCHES_A_BUCKET):
        bucket = sorted(rows[start : start + size * _BATCHES_A_BUCKET], key=lengths.__getitem__)
        batches += [bucket[at : at + size] for at in range(0, len(bucket), size)]
    shuffler.shuffle(batches)
    return batches
