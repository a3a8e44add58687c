"""From a pool and a test file to each baseline's run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec

from fairshot_core.errors import ConfigError, InputError, ModelError
from fairshot_core.names import text_key
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.stats import Counts, Scoring, largest_gap
from fairshot_evaluator.baselines import guessing
from fairshot_evaluator.baselines.fitted import Fitted
from fairshot_evaluator.baselines.options import Fairness, Kind, Training
from fairshot_evaluator.baselines.probe import Embeddings, fit_probe
from fairshot_evaluator.baselines.rows import Split, split_pool, text_keys, texts_of, without_texts
from fairshot_evaluator.runs.folder import rows_digest
from fairshot_evaluator.runs.results import Run, run_from_predictions
from fairshot_selectors.openmp import allow_several_runtimes

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Baselines:
    pool: Dataset
    dev: Dataset | None
    test: Dataset
    """The whole file. Its texts are kept out of the other two, and it plays no other part."""
    embeddings: Embeddings
    scoring: Scoring
    training: Training
    fairness: Fairness
    progress: Progress = no_progress

    def check(self, kinds: Sequence[Kind]) -> None:
        """Raise now what would otherwise stop one kind after another has trained for an hour."""
        train = self._split.train if any(kind.needs_dev for kind in kinds) else self._pool
        if Kind.FINETUNED_FAIR in kinds:
            self._check_fairness(train)
        if any(kind.needs_torch for kind in kinds):
            _check_torch(self.training)

    def run(self, kind: Kind, rows: Dataset) -> Run:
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

    def _fit(self, kind: Kind) -> Fitted:
        seed, min_support = self.scoring.seed, self.scoring.min_support
        if kind is Kind.RANDOM:
            return guessing.uniform(self._pool, seed=seed)
        if kind is Kind.MAJORITY:
            return guessing.majority(self._pool)
        if kind is Kind.PROBE:
            return fit_probe(
                self._split, self.embeddings, min_support=min_support, progress=self.progress
            )
        from fairshot_evaluator.baselines.finetuning import finetune

        return finetune(
            self._split,
            self.training,
            self.fairness if kind is Kind.FINETUNED_FAIR else None,
            seed=seed,
            min_support=min_support,
            progress=self.progress,
        )

    @cached_property
    def _pool(self) -> Dataset:
        return without_texts(self.pool, self.test)

    @cached_property
    def _split(self) -> Split:
        dev = None if self.dev is None else without_texts(self.dev, self.test)
        return split_pool(self._pool, dev, seed=self.scoring.seed)

    def _check_fairness(self, train: Dataset) -> None:
        if not has_groups_to_compare(train):
            raise InputError(
                f"{Kind.FINETUNED_FAIR} evens out recall between groups, but no label has training "
                f"rows in two groups in {train.source}. Give the pool a group column, or use "
                f"--kind {Kind.FINETUNED}."
            )
        if self.fairness.burn_in >= self.training.epochs:
            raise ConfigError("--burn-in must be less than --epochs, or the loss is never used.")
        if not has_groups_to_compare(self._split.dev):
            log.warning(
                "No label has development rows in two groups, so the checkpoint of "
                f"{Kind.FINETUNED_FAIR} is chosen by macro-F1 alone."
            )


def has_groups_to_compare(dataset: Dataset) -> bool:
    return any(
        largest_gap(
            Counts.from_rows((it.groups.get(name), it.label, None) for it in dataset.examples)
        )
        for name in dataset.attributes
    )


def _check_torch(training: Training) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise ModelError(
            "Fine-tuning needs torch and transformers. "
            'Run `pip install ".[sentence-transformers]"` in the Fairshot checkout.'
        )
    allow_several_runtimes()
    from fairshot_evaluator.baselines.encoder import chosen_device

    chosen_device(training.device)
