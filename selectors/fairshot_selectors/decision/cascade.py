"""The pool's own answers, and the cascade that may be served with today's pool."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairshot_core.errors import ConfigError
from fairshot_core.names import text_key
from fairshot_core.storage import atomic_write
from fairshot_selectors.decision.certification import (
    Certification,
    CertifyingRow,
    ShotsFor,
    Trial,
    certification_path,
    read_certification,
    relatives,
    shots_digest,
)
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.promise import Cascade, PoolAnswer, last_refused, lowest_threshold
from fairshot_selectors.decision.rule import Calibration, Rule, Weights, fingerprint
from fairshot_selectors.digests import digest
from fairshot_selectors.index.storage import build_lock
from fairshot_selectors.questions import questions_of

__all__ = ["Cascade", "Paused", "PoolAnswer", "checked_cascade", "pool_answers", "threshold_today"]

_REMEDY = "Certify it with `fairshot tune TASK FILE --cascade --write`."
_AGREEMENT_REMEDY = "Certify it with `fairshot learn TASK --from-backend --write`."
_CHECKS_KEPT = 64


@dataclass(frozen=True, slots=True)
class Paused:
    """A cascade that may not be served, so that every request goes to the backend."""

    reason: str


def pool_answers(
    model: PoolModel, rule: Rule | None, texts: Sequence[str], leave_outs: Sequence[str | None]
) -> list[PoolAnswer]:
    """Return what the pool alone answers for each text. It searches nothing.

    Without a rule that has weights for this, the model is calibrated on the pool's own rows.
    """
    logits, pool = model.logits(texts, leave_outs), model.selector.pool
    questions, weights = questions_of(pool.label_space), rule and rule.pool_alone
    weights = weights or _own_weights(model)
    scores = weights.probe_scores(logits)
    best = questions.best(scores)
    confidences = weights.confidence(scores, questions.table(best)).tolist()
    return [
        PoolAnswer(questions.cell(number), dict(zip(pool.labels, own, strict=True)), confidence)
        for number, own, confidence in zip(
            best.tolist(), questions.shares(scores).tolist(), confidences, strict=True
        )
    ]


def _own_weights(model: PoolModel) -> Weights:
    """Return the weights that the pool's own rows gave its probes."""
    (probe, *more), offsets, thresholds, whole = (each.tolist() for each in model.calibration_parts)
    if not model.selector.pool.multi_label:
        return Weights(backend=0, vote=0, probe=probe, embedding_probe=sum(more), offsets=offsets)
    return Weights(
        backend=0,
        vote=0,
        probe=1,
        embedding_probe=1,
        offsets=tuple(-threshold for threshold in thresholds),
        calibration=Calibration(slope=1, offsets=thresholds, whole=whole),
    )


def checked_cascade(
    rule: Rule, rule_path: Path, model: PoolModel, shots_for: ShotsFor
) -> Cascade | Paused:
    """Return the rule's cascade if the pool is the same, or else check it again, with no call.

    The check may raise the threshold, and never lowers it. Its result is saved beside the indexes.
    """
    cascade, pool = rule.cascade, model.selector.fingerprint
    if cascade is None:
        return Paused(f"The rule has no cascade. {_REMEDY}")
    if cascade.pool == pool:
        return cascade
    path = certification_path(rule_path)
    remedy = _AGREEMENT_REMEDY if cascade.by_agreement else _REMEDY
    try:
        certification = read_certification(path)
        if certification.rule != fingerprint(rule):
            raise ConfigError(f"{path.name} belongs to another rule")
    except ConfigError as error:
        return Paused(
            f"The pool has changed, and the promise cannot be checked again because {error}. "
            + remedy
        )

    folder = model.selector.folder / "cascades"
    saved = folder / f"{digest(pool + repr(certification)).hex()}.json"
    with build_lock(folder) as writable:  # Other workers wait here, and then find the result.
        try:
            threshold = json.loads(saved.read_bytes())["threshold"]
            threshold = None if threshold is None else float(threshold)
        except (OSError, ValueError, TypeError, KeyError):
            threshold = threshold_today(cascade, certification, model, shots_for)
            if writable:
                _save(saved, threshold)
    if threshold is None:
        return Paused(
            f"The pool has changed, and the rows in {path.name} no longer certify the promise. "
            + remedy
        )
    return replace(cascade, threshold=threshold, pool=pool)


def threshold_today(
    cascade: Cascade, certification: Certification, model: PoolModel, shots_for: ShotsFor
) -> float | None:
    """Return the strictest threshold under any fair reading of the rows against today's pool."""
    rows, selector = certification.rows, model.selector
    if not rows:
        return None
    # The rows that join a pool are often the hard ones, so dropping them would flatter it. A near
    # copy in the pool may have taught a row's answer, or it may mean the opposite.
    _, without_relatives = relatives([row.text for row in rows], selector)
    as_served = [row.text if selector.training.holds(row.text) else None for row in rows]
    # Where the pool has a row's text under another label, either one may be the correction.
    by_people = selector.pool.examples if certification.labelled_by == "person" else ()
    pooled = {text_key(example.text): example.label for example in by_people}
    corrected = tuple(
        row.model_copy(update={"label": label, "was_right": True})
        if (label := pooled.get(text_key(row.text), row.label)) != row.label
        else row
        for row in rows
    )
    judges = [judge.as_rule() for judge in certification.judges]
    thresholds = [
        _threshold_for(cascade, reading, leave_outs, judges, model, shots_for)
        for reading in [rows, *[corrected] * (corrected != rows)]
        for leave_outs in [as_served, *[without_relatives] * (without_relatives != as_served)]
    ]
    return None if None in thresholds else max(each or 0.0 for each in thresholds)


def _threshold_for(
    cascade: Cascade,
    rows: Sequence[CertifyingRow],
    leave_outs: Sequence[str | None],
    judges: Sequence[Rule],
    model: PoolModel,
    shots_for: ShotsFor,
) -> float | None:
    trial = Trial.of(rows, leave_outs, judges, model)
    lost = trial.wrong & (trial.confidence >= cascade.threshold)
    for at in np.flatnonzero(lost).tolist():
        row = rows[at]
        # With other shots, the backend might now be right.
        if (
            row.answer
            and not trial.was_lost(at, row)
            and row.shots == shots_digest(shots_for(row.text, row.groups, leave_outs[at]))
        ):
            lost[at] = trial.loses(at, trial.in_full(at, row)[0])
    walk = trial.samples, trial.confidence, lost, cascade.max_group_loss
    return cascade.threshold if last_refused(*walk) < 0 else lowest_threshold(*walk)


def _save(path: Path, threshold: float | None) -> None:
    with suppress(OSError):
        others = sorted(path.parent.glob("*.json"), key=lambda other: -other.stat().st_mtime)
        for stale in others[_CHECKS_KEPT:]:
            stale.unlink()
        with atomic_write(path) as scratch:
            scratch.write_text(json.dumps({"threshold": threshold}), encoding="ascii")
