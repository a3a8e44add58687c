"""Fine-tuning an encoder, with or without a fairness loss. This module imports torch."""

import logging
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from fairshot_core.errors import ConfigError, ModelError
from fairshot_core.pretrained import model_revision
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_evaluator.baselines.options import FairnessOptions, TrainingOptions
from fairshot_evaluator.baselines.training import (
    DevScore,
    FittedBaseline,
    TrainDevSplit,
    label_numbers,
    score_dev,
    texts_of,
)
from fairshot_selectors.embedders.base import clip_for_tokenizer

Tokens: TypeAlias = list[int]

# RoBERTa's table of positions has two entries that no token can use.
_RESERVED_POSITIONS = 2

# Half a hit and half a miss in every cell keep the logarithm finite.
_PRIOR = 0.5

_CHECKS_PER_EPOCH = 3
_BATCHES_PER_BUCKET = 50
_WARM_UP = 0.1

log = logging.getLogger(__name__)


def finetune(
    split: TrainDevSplit,
    training: TrainingOptions,
    fairness: FairnessOptions | None = None,
    *,
    seed: int,
    min_support: int,
    progress: Progress = no_progress,
) -> FittedBaseline:
    """Train an encoder end to end, and keep the checkpoint that does best on the dev rows.

    Best is the highest macro-F1. With `fairness`, it is the highest `DevScore.fair_score` after the
    burn-in, and until then the model is the plain one of the same seed.

    Args:
        split: The training and development rows.
        training: The encoder and how to train it.
        fairness: The settings of the fairness loss, or None for cross-entropy alone.
        seed: The seed for the new weights, dropout and the order of the batches.
        min_support: The fewest development rows in a cell whose recall counts towards the gap.
        progress: Reports the training steps.
    """
    torch.manual_seed(seed % 2**64)
    try:
        model = EncoderClassifier(training, split.train.labels)
        dev = model.tokenize(texts_of(split.dev.examples))
        best = None
        for epoch in _train(model, split.train, training, fairness, seed, progress):
            score = score_dev(split.dev, model.predict(dev), min_support=min_support)
            log.info("After %.2f epochs: %s", epoch, score)
            objective = score.macro_f1 if fairness is None else score.fair_score
            if best is None or objective >= best.objective:
                state = model.modules.state_dict()
                weights = {name: values.to("cpu", copy=True) for name, values in state.items()}
                best = _ScoredWeights(
                    epoch=epoch, score=score, objective=objective, weights=weights
                )
    except torch.cuda.OutOfMemoryError as error:
        raise ModelError(
            "The GPU ran out of memory. Lower --batch-size or --max-tokens, or use --device cpu."
        ) from error
    assert best is not None
    model.modules.load_state_dict(best.weights)
    return FittedBaseline(
        predict=lambda texts: model.predict(model.tokenize(texts)),
        settings={
            **asdict(training),
            **(
                {f"fair_{name}": value for name, value in asdict(fairness).items()}
                if fairness
                else {}
            ),
            "device": model.device,
            "chosen_epoch": round(best.epoch, 2),
            **best.score.as_settings(),
        },
    )


def resolve_device(asked: str) -> str:
    """Turn "auto" into "cpu" or "cuda", and refuse "cuda" where torch finds none."""
    if asked == "cuda" and not torch.cuda.is_available():
        raise ConfigError(
            "torch finds no CUDA device. Install a CUDA build of torch, or use --device cpu."
        )
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"


class EncoderClassifier:
    """A pretrained encoder with mean pooling and a linear layer."""

    def __init__(self, training: TrainingOptions, labels: Sequence[str]) -> None:
        self.device = resolve_device(training.device)
        self._labels = labels
        self._batch_size = training.batch_size
        self._bf16 = training.bf16
        self._tokenizer, self._encoder = _load_encoder(training.encoder)
        config = self._encoder.config
        positions = getattr(config, "max_position_embeddings", 0) - _RESERVED_POSITIONS
        limits = [training.max_tokens, self._tokenizer.model_max_length, positions]
        self._max_tokens = min(limit for limit in limits if limit > 0)
        self._head = torch.nn.Linear(config.hidden_size, len(labels))
        self.modules = torch.nn.ModuleList([self._encoder, self._head]).to(self.device)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's token ids, cut to the model's limit."""
        safe = [clip_for_tokenizer(text, self._max_tokens) for text in texts]
        encoded = self._tokenizer(safe, truncation=True, max_length=self._max_tokens)
        return [ids or [self._padding] for ids in encoded["input_ids"]]

    def logits(self, batch: Sequence[Tokens]) -> torch.Tensor:
        """Return a row of logits for each tokenized text."""
        texts = [torch.tensor(tokens) for tokens in batch]
        ids = pad_sequence(texts, batch_first=True, padding_value=self._padding).to(self.device)
        mask = pad_sequence(list(map(torch.ones_like, texts)), batch_first=True).to(self.device)
        with torch.autocast(self.device, torch.bfloat16, enabled=self._bf16):
            vectors = self._encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        sums = (vectors.float() * mask[..., None]).sum(dim=1)
        return self._head(sums / mask.sum(dim=1, keepdim=True))

    def predict(self, texts: Sequence[Tokens]) -> list[str]:
        """Return the likeliest label for each tokenized text."""
        self.modules.eval()
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        numbers: list[int] = []
        with torch.no_grad():
            for start in range(0, len(texts), self._batch_size):
                batch = [texts[row] for row in by_length[start : start + self._batch_size]]
                numbers += self.logits(batch).argmax(dim=1).tolist()
        return [self._labels[number] for _, number in sorted(zip(by_length, numbers, strict=True))]

    @property
    def _padding(self) -> int:
        return self._tokenizer.pad_token_id or 0


class FairnessLoss:
    """The penalty λ · max(0, ε − target), for ε-differential equality of opportunity.

    ε is the largest |log recall(s, y) − log recall(s', y)| over groups s, s' and labels y. A batch
    is too small to estimate it, so it comes from running counts (Foulds, Islam, Keya and Pan, "An
    Intersectional Definition of Fairness", 2020).

    A cell's recall is (hits + ½) / (rows + 1), where a row's hit is the probability of its gold
    label. Each batch updates both counts as (1 − ρ) · old + ρ · batch, scaled up to the training
    set, and the gradient flows through the new batch alone. Rows with no group do not count. With
    several attributes the largest ε is penalised, and intersections are not.
    """

    def __init__(self, train: Dataset, fairness: FairnessOptions, device: str) -> None:
        self._fairness = fairness
        self._gold = torch.tensor(label_numbers(train), device=device)
        self._attributes = [
            _RunningRecall(
                [example.groups.get(attribute) for example in train.examples],
                self._gold,
                labels=len(train.labels),
                rate=fairness.rate,
            )
            for attribute in train.attributes
        ]

    def __call__(self, logits: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
        """Add a batch of training rows to the counts, and return the penalty."""
        at = torch.tensor(rows, device=logits.device)
        soft_hits = logits.softmax(dim=1).gather(1, self._gold[at, None]).squeeze(1)
        epsilon = torch.stack([each.update(soft_hits, at) for each in self._attributes]).max()
        return self._fairness.weight * torch.relu(epsilon - self._fairness.target)


class _RunningRecall:
    """Running counts of soft hits and rows, by one attribute's group and the gold label."""

    def __init__(
        self, groups: Sequence[str | None], gold: torch.Tensor, *, labels: int, rate: float
    ) -> None:
        # Rows with no group are counted in a first line of their own, which nothing reads.
        numbers = {group: number for number, group in enumerate(dict.fromkeys([None, *groups]))}
        lines = torch.tensor([numbers[group] for group in groups], device=gold.device)
        self._cells = lines * labels + gold
        self._labels = labels
        self._rate = rate
        self._hits = torch.zeros(len(numbers) * labels, device=gold.device)
        self._rows = torch.zeros_like(self._hits)
        self._seen = torch.zeros_like(self._hits, dtype=torch.bool)

    def update(self, soft_hits: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Count a batch in, and return the new ε. Its gradient reaches this batch only."""
        cells = self._cells[rows]
        # A batch stands for the whole training set. Unscaled, the prior would drown small cells.
        step = self._rate * len(self._cells) / len(rows)
        kept = 1 - self._rate
        hits = (kept * self._hits).index_add(0, cells, step * soft_hits)
        self._rows = (kept * self._rows).index_add(0, cells, step * torch.ones_like(soft_hits))
        self._hits = hits.detach()
        self._seen[cells] = True
        return self._largest_difference(torch.log((hits + _PRIOR) / (self._rows + 2 * _PRIOR)))

    def _largest_difference(self, log_recall: torch.Tensor) -> torch.Tensor:
        """Return ε. A cell with no rows is compared with nothing."""
        absent = ~self._seen.view(-1, self._labels)
        absent[0] = True
        table = log_recall.view(-1, self._labels)
        highest = table.masked_fill(absent, -torch.inf).amax(dim=0)
        lowest = table.masked_fill(absent, torch.inf).amin(dim=0)
        return (highest - lowest).max().clamp(min=0)


@dataclass(frozen=True, slots=True, kw_only=True)
class _ScoredWeights:
    epoch: float
    score: DevScore
    objective: float
    weights: dict[str, torch.Tensor]


def _train(
    model: EncoderClassifier,
    train: Dataset,
    training: TrainingOptions,
    fairness: FairnessOptions | None,
    seed: int,
    progress: Progress,
) -> Iterator[float]:
    """Train the model, and pause at each checkpoint to yield the number of epochs done."""
    texts = model.tokenize(texts_of(train.examples))
    gold = torch.tensor(label_numbers(train), device=model.device)
    penalty = None if fairness is None else FairnessLoss(train, fairness, model.device)
    steps_per_epoch = math.ceil(len(texts) / training.batch_size)
    steps = training.epochs * steps_per_epoch
    burn_in = 0 if fairness is None else math.floor(fairness.burn_in * steps_per_epoch)
    checks = training.epochs * _CHECKS_PER_EPOCH
    checked_steps = {math.ceil(steps * check / checks) for check in range(1, checks + 1)}

    optimizer = torch.optim.AdamW(model.modules.parameters(), training.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: _learning_rate_factor(done, steps)
    )
    lengths, rng = [len(tokens) for tokens in texts], random.Random(seed)
    batches = (
        rows
        for _ in range(training.epochs)
        for rows in bucketed_batches(lengths, training.batch_size, rng)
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
            _optimizer_step(loss, model, optimizer)
            schedule.step()
            done(1)
            if step > burn_in and step in checked_steps:
                yield step / steps_per_epoch


def bucketed_batches(lengths: Sequence[int], size: int, rng: random.Random) -> list[list[int]]:
    """Make one epoch's batches in random order, each of like lengths to save on padding."""
    rows = rng.sample(range(len(lengths)), len(lengths))
    batches = []
    for start in range(0, len(rows), size * _BATCHES_PER_BUCKET):
        bucket = sorted(rows[start : start + size * _BATCHES_PER_BUCKET], key=lengths.__getitem__)
        batches += [bucket[at : at + size] for at in range(0, len(bucket), size)]
    rng.shuffle(batches)
    return batches


def _load_encoder(name: str) -> tuple[Any, Any]:
    options = {"trust_remote_code": False, "revision": model_revision(name)}
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        # Weights saved in half precision are too coarse to train.
        encoder = AutoModel.from_pretrained(name, **options).float()
    # The hub client, transformers and torch each raise errors of their own.
    except Exception as error:
        raise ModelError(
            f"Cannot load the encoder {name!r} ({type(error).__name__}). Give --encoder a model's "
            "name on huggingface.co, or its folder, and check the connection."
        ) from error
    if encoder.config.is_encoder_decoder:
        raise ModelError(
            f"{name!r} is an encoder-decoder model. Give --encoder one like BERT or RoBERTa."
        )
    return tokenizer, encoder


def _optimizer_step(
    loss: torch.Tensor, model: EncoderClassifier, optimizer: torch.optim.Optimizer
) -> None:
    optimizer.zero_grad()
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(model.modules.parameters(), max_norm=1.0).isfinite():
        raise ModelError("Training diverged. Lower --learning-rate, or try another --encoder.")
    optimizer.step()


def _learning_rate_factor(done: int, steps: int) -> float:
    """Rise over the first steps, then fall to zero."""
    rising = math.ceil(_WARM_UP * steps)
    return min((done + 1) / rising, (steps - done) / (steps - rising + 1))
