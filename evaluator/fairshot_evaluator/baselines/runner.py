"""Fitting each kind of baseline on a pool, and measuring it on a test file."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np

from fairshot_core.errors import ConfigError, InputError, ModelError
from fairshot_core.logistic import LogisticModel, fit_logistic
from fairshot_core.names import text_key
from fairshot_core.pretrained import allow_several_runtimes
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.stats import Counts, Scoring, largest_gap
from fairshot_evaluator.baselines.options import BaselineKind, FairnessOptions, TrainingOptions
from fairshot_evaluator.baselines.training import (
    FittedBaseline,
    TrainDevSplit,
    label_numbers,
    score_dev,
    split_pool,
    text_keys,
    texts_of,
    without_texts,
)
from fairshot_evaluator.runs.folder import rows_digest
from fairshot_evaluator.runs.results import Run, run_from_predictions
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.index.pool_index import check_vectors

# Strongest first, so that a tie goes to the simpler model.
_L2 = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
_CLASS_WEIGHTS = ("none", "balanced")
_TEXTS_PER_STEP = 64

log = logging.getLogger(__name__)


class TextEmbeddings:
    """Embeds any texts. The pool's vectors come from its index, and others are not saved."""

    def __init__(
        self, pool: Dataset, *, embedder: Embedder, folder: Path, progress: Progress = no_progress
    ) -> None:
        self.embedder = embedder
        self._folder = folder
        self._progress = progress
        self._index = PoolIndex(pool, embedder=embedder, folder=folder, progress=progress)
        self._rows = {example.text: row for row, example in enumerate(pool.examples)}

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text."""
        vectors = self._index.vectors([self._rows.get(text, 0) for text in texts])
        if new := [at for at, text in enumerate(texts) if text not in self._rows]:
            self.embedder.load()
            with self._progress("Embedding", len(new)) as advance:
                for start in range(0, len(new), _TEXTS_PER_STEP):
                    step = new[start : start + _TEXTS_PER_STEP]
                    embedded = self.embedder.embed([texts[at] for at in step])
                    check_vectors(embedded, vectors.shape[1], self.embedder, self._folder)
                    vectors[step] = embedded
                    advance(len(step))
        return vectors


@dataclass(frozen=True, kw_only=True)
class BaselineRunner:
    """Fits and measures baselines, all on the same rows."""

    pool: Dataset
    dev: Dataset | None
    test: Dataset
    """The whole file. Its texts are kept out of the other two, and it plays no other part."""
    embeddings: TextEmbeddings
    scoring: Scoring
    training: TrainingOptions
    fairness: FairnessOptions
    progress: Progress = no_progress

    def check(self, kinds: Sequence[BaselineKind]) -> None:
        """Raise early what would stop one kind after another has trained for an hour."""
        train = self._split.train if any(kind.needs_dev for kind in kinds) else self._pool
        if BaselineKind.FINETUNED_FAIR in kinds:
            self._check_fairness(train)
        if any(kind.needs_torch for kind in kinds):
            _check_torch(self.training)

    def run(self, kind: BaselineKind, rows: Dataset) -> Run:
        """Fit a baseline, and measure it on `rows`: the test file, or a sample of it."""
        fitted = self._fit(kind)
        settings = {"baseline": kind.value, "seed": self.scoring.seed, **fitted.settings}
        settings["pool"] = rows_digest(self.pool.examples)[:16]
        if kind.needs_dev:
            settings["train_rows"] = len(self._split.train.examples)
            settings["dev_rows"] = len(self._split.dev.examples)
        predictions = fitted.predict(texts_of(rows.examples))
        run = run_from_predictions(kind.run_name, rows, predictions, self.scoring, settings)
        known = text_keys(self.pool)
        marked = [replace(row, in_pool=text_key(row.text or "") in known) for row in run.rows]
        overlap = sum(bool(row.in_pool) for row in marked)
        return replace(run, rows=tuple(marked), figures=replace(run.figures, overlap=overlap))

    def _fit(self, kind: BaselineKind) -> FittedBaseline:
        seed, min_support = self.scoring.seed, self.scoring.min_support
        if kind is BaselineKind.RANDOM:
            return fit_uniform(self._pool, seed=seed)
        if kind is BaselineKind.MAJORITY:
            return fit_majority(self._pool)
        if kind is BaselineKind.PROBE:
            return fit_probe(
                self._split, self.embeddings, min_support=min_support, progress=self.progress
            )
        from fairshot_evaluator.baselines.finetuning import finetune

        return finetune(
            self._split,
            self.training,
            self.fairness if kind is BaselineKind.FINETUNED_FAIR else None,
            seed=seed,
            min_support=min_support,
            progress=self.progress,
        )

    @cached_property
    def _pool(self) -> Dataset:
        return without_texts(self.pool, self.test)

    @cached_property
    def _split(self) -> TrainDevSplit:
        dev = None if self.dev is None else without_texts(self.dev, self.test)
        return split_pool(self._pool, dev, seed=self.scoring.seed)

    def _check_fairness(self, train: Dataset) -> None:
        if not has_groups_to_compare(train):
            raise InputError(
                f"{BaselineKind.FINETUNED_FAIR} evens out recall between groups, but no label has "
                f"training rows in two groups in {train.source}. Give the pool a group column, or "
                f"use --kind {BaselineKind.FINETUNED}."
            )
        if self.fairness.burn_in >= self.training.epochs:
            raise ConfigError("--burn-in must be less than --epochs, or the loss is never used.")
        if not has_groups_to_compare(self._split.dev):
            log.warning(
                "No label has development rows in two groups, so the checkpoint of "
                f"{BaselineKind.FINETUNED_FAIR} is chosen by macro-F1 alone."
            )


def fit_uniform(pool: Dataset, *, seed: int) -> FittedBaseline:
    """Make the baseline that draws a label at random."""
    # A stream of its own: a sample or a split drawn with the same seed must not show through.
    stream = f"random baseline {seed}"
    return FittedBaseline(
        predict=lambda texts: random.Random(stream).choices(pool.labels, k=len(texts)), settings={}
    )


def fit_majority(pool: Dataset) -> FittedBaseline:
    """Make the baseline that gives the commonest label, or on a tie the task's first."""
    counts = Counter(example.label for example in pool.examples)
    label = max(pool.labels, key=counts.__getitem__)
    return FittedBaseline(predict=lambda texts: [label] * len(texts), settings={"label": label})


def fit_probe(
    split: TrainDevSplit,
    embeddings: TextEmbeddings,
    *,
    min_support: int,
    progress: Progress = no_progress,
) -> FittedBaseline:
    """Fit a logistic regression on the task's embeddings.

    The penalty and the class weights are those with the best macro-F1 on the development rows.
    """
    train, dev = (embeddings.embed(texts_of(part.examples)) for part in (split.train, split.dev))
    gold = np.array(label_numbers(split.train))
    balanced = len(gold) / (len(split.train.labels) * np.bincount(gold)[gold])

    def labels(model: LogisticModel, vectors: Vectors) -> list[str]:
        return [split.train.labels[number] for number in model.predict(vectors)]

    tried = []
    with progress("Fitting the probe", len(_L2) * len(_CLASS_WEIGHTS)) as advance:
        for l2, class_weight in product(_L2, _CLASS_WEIGHTS):
            weights = balanced if class_weight == "balanced" else None
            model = fit_logistic(train, gold, l2=l2, weights=weights)
            score = score_dev(split.dev, labels(model, dev), min_support=min_support)
            tried.append((score, model, {"l2": l2, "class_weight": class_weight}))
            advance(1)
    score, best, chosen = max(tried, key=lambda each: each[0].macro_f1)
    return FittedBaseline(
        predict=lambda texts: labels(best, embeddings.embed(texts)),
        settings={"embedder": embeddings.embedder.identity, **chosen, **score.as_settings()},
    )


def has_groups_to_compare(dataset: Dataset) -> bool:
    """Tell whether any label has rows in two groups of one attribute."""
    return any(
        largest_gap(
            Counts.from_rows(
                (example.groups.get(name), example.label, None) for example in dataset.examples
            )
        )
        for name in dataset.attributes
    )


def _check_torch(training: TrainingOptions) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise ModelError(
            "Fine-tuning needs torch and transformers. "
            'Run `pip install ".[sentence-transformers]"` in the Fairshot checkout.'
        )
    allow_several_runtimes()
    from fairshot_evaluator.baselines.finetuning import resolve_device

    resolve_device(training.device)
