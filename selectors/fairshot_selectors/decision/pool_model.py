"""The pool model: what the pool says of a text, with no backend.

Its evidence is the vote of the text's neighbours, a probe of its n-grams, which read any script,
and a probe of its embedding. It never reads a request's group. Unlike the shots, it also draws on
the pool's model-labelled rows.

It is derived from the pool, and saved beside the indexes under the pool's fingerprint. So the first
to need it after an edit trains it again.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from scipy.special import expit, logit, softmax

from fairshot_core.logistic import fit_conditional_logit
from fairshot_core.progress import Progress, no_progress
from fairshot_selectors.decision.files import DamagedFileError, ModelFile, OtherVersionError
from fairshot_selectors.decision.probe import (
    FOR_SETS,
    JOINT,
    SEPARATE,
    Probe,
    ProbeReader,
    ProbeTrainer,
    pool_classes,
)
from fairshot_selectors.decision.vote import SetVote, Vote
from fairshot_selectors.decision.yes_no import f1_thresholds, fit_whole, fit_yes_no
from fairshot_selectors.digests import digest, text_digest
from fairshot_selectors.index.search import KnownScores
from fairshot_selectors.index.storage import build_lock
from fairshot_selectors.questions import Numbers
from fairshot_selectors.reweighing import label_shares
from fairshot_selectors.selector import ShotSelector

Evidence: TypeAlias = Sequence[Sequence[float]]
"""For one text, the vote and then each probe's logits, in the pool's order of labels."""

_KIND, _VERSION = "pool-model", "1"
_FILES_KEPT = 6
# In a tiny pool, a row that is left out takes much of its label with it, and so would mislead.
_FEWEST_TO_CALIBRATE, _MOST_TO_CALIBRATE = 30, 5000

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PoolModel:
    """The vote and the probes of one pool. It is thread-safe."""

    selector: ShotSelector
    probes: Sequence[Probe]
    reader: ProbeReader
    reweigh: bool
    """Whether the pool's link between group and label is taken out."""
    vote: Vote
    calibration: Numbers
    """A weight for each probe, and then an offset for each label.

    On a multi-label task, each label's threshold follows, and then the two numbers of `fit_whole`.
    """

    @classmethod
    def load(
        cls,
        selector: ShotSelector,
        *,
        reweigh: bool = False,
        joint: bool = False,
        progress: Progress = no_progress,
    ) -> Self:
        """Read the pool's saved model, or else train and save it. No backend is called.

        Args:
            selector: The pool and its indexes.
            reweigh: Whether to reweigh the groups, which `tune` settles on development rows.
            joint: Whether it is for a rule of format 1, which weighs a single probe.
            progress: Reports the progress of training.
        """
        recipes = JOINT if joint else FOR_SETS if selector.pool.multi_label else SEPARATE
        key = repr([selector.fingerprint, reweigh, recipes])
        path = (
            selector.folder / f"{digest(selector.pool.source)[:4].hex()}-{digest(key).hex()}.model"
        )
        if (trained := _read(path)) is None:
            trainer = ProbeTrainer(selector, reweigh=reweigh)  # The index takes the lock too.
            with build_lock(selector.folder) as writable:
                if (trained := _read(path)) is None:  # Whoever held it may have done the work.
                    probes = trainer.train(recipes, progress)
                    trained = probes, _calibrate(selector.training, probes)
                    if writable:
                        _write(path, *trained)
        return cls.of(selector, *trained, reweigh=reweigh)

    @classmethod
    def of(
        cls,
        selector: ShotSelector,
        probes: Sequence[Probe],
        calibration: Numbers | None = None,
        *,
        reweigh: bool,
    ) -> Self:
        """Make a model of probes that were trained on this pool, ready to give `logits`.

        The search that `evidence` needs too is left to the retriever's `prepare`.
        """
        selector.retriever.dense.load_embedder()
        training = selector.training
        return cls(
            selector=selector,
            probes=probes,
            reader=ProbeReader(probes, training.retriever.lexical.tf_idf),
            reweigh=reweigh,
            vote=(SetVote if training.pool.multi_label else Vote)(training, reweigh=reweigh),
            calibration=_calibrate(training, probes) if calibration is None else calibration,
        )

    @cached_property
    def calibration_parts(self) -> list[Numbers]:
        labels = len(self.selector.pool.labels)
        return np.split(self.calibration, len(self.probes) + labels * np.arange(3))

    def evidence(self, text: str, leave_out: str | None) -> list[list[float]]:
        """Return the `Evidence` for a text, with no help from the pool's text `leave_out`."""
        vote = self.vote.on(self._nearest(text), leave_out)
        return [vote.tolist(), *self.logits([text], [leave_out])[0].tolist()]

    def logits(self, texts: Sequence[str], leave_outs: Sequence[str | None]) -> Numbers:
        """Return the probes' part of the evidence, as texts by probes by labels, with no search.

        They do not depend on the other texts. Each probe's are centred on 0, but on a multi-label
        task they add up to each label's log-odds, calibrated for texts like the pool's.
        """
        keys = self.selector.training.text_keys
        rows = [keys.first_row(text_digest(text)) if text else None for text in leave_outs]
        new = [text for text, row in zip(texts, rows, strict=True) if row is None]
        vectors = iter(self.selector.retriever.dense.embed_all(new))
        found = np.empty((len(texts), len(self.probes), len(self.selector.pool.labels)), np.float32)
        for place, (text, row) in enumerate(zip(texts, rows, strict=True)):
            if row is None:
                found[place] = self.reader.logits(text, next(vectors))
            else:
                found[place] = [probe.unseen_logits[row] for probe in self.probes]
        if self.selector.pool.multi_label:
            weights, offsets, *_ = self.calibration_parts
            return np.asarray(found * weights[:, None] + offsets / len(weights))
        centred: Numbers = found.astype(np.float64) - found.mean(axis=2, keepdims=True)
        return centred

    def probabilities(self, evidence: Evidence) -> dict[str, float]:
        """Return each label's probability, calibrated for texts like the pool's."""
        (weights, offsets, *_), logits = self.calibration_parts, np.array(evidence[1:])
        several = self.selector.pool.multi_label
        found = expit(logits.sum(axis=0)) if several else softmax(weights @ logits + offsets)
        return dict(zip(self.selector.pool.labels, found.tolist(), strict=True))

    def _nearest(self, text: str) -> Iterator[int]:
        training = self.selector.training
        retriever = training.retriever
        if len(self.probes) == len(SEPARATE):
            return retriever.nearest(text, (), "hybrid")
        # A rule of format 1 was fitted on a search that trusted the embedder with any script.
        rows, spelling = training.groups.rows(()), KnownScores(retriever.lexical.cosines(text))
        return retriever.dense.nearest(text, rows, (), bonus=spelling)


def _calibrate(selector: ShotSelector, probes: Sequence[Probe]) -> Numbers:
    """Fit the probes' weights and the labels' offsets, on logits from fits without each row."""
    if selector.pool.multi_label:
        return _calibrate_sets(selector, probes)
    classes, labels = pool_classes(selector), len(selector.pool.labels)
    # The probes take all labels for equally common.
    log_shares = np.log((np.bincount(classes, minlength=labels) + 0.5) / len(classes))
    prior = np.concatenate([np.full(len(probes), 1 / len(probes)), log_shares])
    if len(classes) < _FEWEST_TO_CALIBRATE:
        return prior
    rows = np.random.RandomState(0).permutation(len(classes))[:_MOST_TO_CALIBRATE]
    return fit_conditional_logit(
        np.stack([probe.unseen_logits[rows] for probe in probes], axis=2, dtype=np.float64),
        classes[rows],
        weights=np.ones(len(rows)),
        prior=prior,
        l2=np.concatenate([np.ones(len(probes)), np.full(labels, 10.0)]),
    )


def _calibrate_sets(selector: ShotSelector, probes: Sequence[Probe]) -> Numbers:
    answers, count = selector.groups.answers, len(probes)
    # The probes take yes and no for equally common.
    prior = np.concatenate([np.full(count, 1 / count), logit(label_shares(answers))])
    if len(answers) < _FEWEST_TO_CALIBRATE:
        return np.concatenate([prior, prior[count:].clip(max=0) / 2, [1, 0]])
    rows = np.random.RandomState(0).permutation(len(answers))[:_MOST_TO_CALIBRATE]
    unseen = np.stack([probe.unseen_logits[rows] for probe in probes], axis=2, dtype=np.float64)
    gold, ones = answers[rows], np.ones(len(rows))
    fitted = fit_yes_no(unseen, gold, weights=ones, prior=prior, l2=np.ones(len(prior)))
    logits = unseen @ fitted[:count] + fitted[count:]
    thresholds = f1_thresholds(logits, ones)
    return np.concatenate([fitted, thresholds, fit_whole(logits, logits >= thresholds, gold, ones)])


def _read(path: Path) -> tuple[list[Probe], Numbers] | None:
    try:
        file = ModelFile.read(path, _KIND, _VERSION)
        probes = [
            Probe(**{field.name: file.tensors[f"{number}.{field.name}"] for field in fields(Probe)})
            for number in range(int(file.settings))
        ]
        calibration = file.tensors["calibration"]
    except (OSError, DamagedFileError, OtherVersionError, KeyError):
        return None
    with suppress(OSError):
        path.touch()
    return probes, calibration


def _write(path: Path, probes: Sequence[Probe], calibration: Numbers) -> None:
    """Save a model, and delete those of the same pool's file that were used longest ago."""
    tensors = {
        f"{number}.{field.name}": getattr(probe, field.name)
        for number, probe in enumerate(probes)
        for field in fields(Probe)
    }
    file = ModelFile(_VERSION, str(len(probes)), tensors | {"calibration": calibration})
    with suppress(OSError):
        others = path.parent.glob(f"{path.name.partition('-')[0]}-*.model")
        for stale in sorted(others, key=lambda other: -other.stat().st_mtime)[_FILES_KEPT - 1 :]:
            stale.unlink()
    try:
        file.write(path, _KIND, private=True)
    except OSError as error:
        log.warning(
            f"Cannot save the pool model in {path.parent} ({error.strerror}), so it is trained "
            "again at each start. Free some space, or set `state` to another folder."
        )
