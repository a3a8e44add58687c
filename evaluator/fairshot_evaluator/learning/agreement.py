"""Certifies a cascade on the backend's own answers to a random sample of requests.

The walk and its bounds are those of a cascade on gold labels. Here a request is lost whenever the
pool answers it with another label than the backend's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairshot_core.records import Example
from fairshot_evaluator.learning.setups import LearnedSetup, fit_agreement
from fairshot_selectors.decision.certification import (
    Certification,
    CertifyingRow,
    Trial,
    relatives,
)
from fairshot_selectors.decision.promise import Cascade, GroupName, GroupSample, lowest_threshold
from fairshot_selectors.decision.rule import BackendAnswer, RuleSettings, fingerprint
from fairshot_selectors.questions import Mask


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupAgreement:
    """What a cascade would do to one group, or to all requests."""

    attribute: str | None
    group: str | None
    rows: int
    backend_share: float
    agreement: float
    bound: float
    """On the share that differs: as requests come, or by labels, whichever is higher."""

    @property
    def name(self) -> GroupName | None:
        return (self.attribute, self.group) if self.attribute and self.group else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Agreement:
    """A set-up with a certified cascade, or else what stood in its way."""

    limit: float
    rows: int
    setup: LearnedSetup | None = None
    groups: Sequence[GroupAgreement] = ()
    """All requests first."""
    missing_rows: Mapping[GroupName | None, Mapping[str, int]]
    """For each group that has too few rows, how many more of each label it needs."""


def certify_agreement(setup: LearnedSetup, sample: Sequence[Example], limit: float) -> Agreement:
    """Find the lowest threshold for a `sample`, whose ids are replies and labels the backend's.

    A rule that was fitted on gold labels keeps its say wherever the backend is asked.
    """
    model, own = setup.pool.model, setup.rule if setup.rule and setup.rule.overrules else None
    families, in_pool = relatives([row.text for row in sample], model.selector)
    first = dict(reversed(list(zip(families, sample, strict=True))))
    fit = fit_agreement(setup.pool, list(first.values()))
    judges = [
        replace(own, pool_alone=each.pool_alone, cascade=None) if own else each
        for each in (fit.rule, *fit.without_fold)
    ]
    fold_of = dict(zip(first, fit.folds.tolist(), strict=True))
    rows = [
        CertifyingRow(
            reply=row.id,
            text=row.text,
            label=row.label,
            groups=dict(row.groups),
            judge=1 + fold_of[family],
            near_copy=relative not in (None, row.text),
        )
        for row, family, relative in zip(sample, families, in_pool, strict=True)
    ]
    leave_outs = [row.text if model.selector.training.holds(row.text) else None for row in rows]
    trial = Trial.of(rows, leave_outs, judges, model)
    missing = {
        group.name: {label: int(n) for label, n in zip(fit.rule.labels, more, strict=True) if n}
        for group in trial.samples
        if (more := group.missing_rows(limit)).any()
    }
    threshold = lowest_threshold(trial.samples, trial.confidence, trial.wrong, limit)
    if threshold is None:
        return Agreement(limit=limit, rows=len(rows), missing_rows=missing)

    answered = trial.confidence >= threshold
    # Spot checks compare the pool's label with the full set-up's, which a rule may have changed.
    differs = answered & trial.wrong
    for at in np.flatnonzero(answered).tolist() if own else ():
        said = rows[at].model_copy(update={"answer": BackendAnswer(rows[at].label)})
        differs[at] = trial.in_full(at, said)[0] != trial.predicted[at]
    overall, *groups = [(group.name, _bounds(group, differs)[0]) for group in trial.samples]
    cascade = Cascade(
        threshold,
        limit,
        model.selector.fingerprint,
        overall[1],
        tuple((*name, bound) for name, bound in groups if name),
        by_agreement=True,
    )
    rule = replace(
        judges[0],
        cascade=cascade,
        prompt=setup.prompting.prompt_hash,
        embedder=model.selector.embedder_identity,
    )
    certification = Certification(
        rule=fingerprint(rule),
        labelled_by="model",
        judges=tuple(map(RuleSettings.of, judges)),
        rows=tuple(rows),
    )
    unseen = {
        text: replace(judge, pool_alone=rule.pool_alone) for text, judge in setup.judges.items()
    }
    for row in rows:
        base = unseen.get(row.text, judges[row.judge])
        unseen[row.text] = replace(base, pool_alone=judges[row.judge].pool_alone)
    return Agreement(
        limit=limit,
        rows=len(rows),
        setup=replace(
            setup, ask="when-unsure", rule=rule, judges=unseen, certification=certification
        ),
        groups=[_measured(group, answered, trial.wrong) for group in trial.samples],
        missing_rows={},
    )


def _bounds(group: GroupSample, lost: Mask) -> list[float]:
    return list(map(float, group.bounds(np.flatnonzero(lost[group.rows]))[-1]))


def _measured(group: GroupSample, answered: Mask, wrong: Mask) -> GroupAgreement:
    attribute, name = group.name or (None, None)
    return GroupAgreement(
        attribute=attribute,
        group=name,
        rows=len(group.rows),
        backend_share=1 - float(answered[group.rows].mean()),
        agreement=1 - float((answered & wrong)[group.rows].mean()),
        bound=max(_bounds(group, answered & wrong)),
    )
