"""A set-up as `learn` builds it, its rule's fit, and its decisions on rows that it never saw.

A row of the pool gets its evidence from probes that were trained without it and its near copies,
and is decided by weights that were fitted without it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fairshot_core.label_sets import LabelSpace
from fairshot_core.learned import Learned
from fairshot_core.records import Example
from fairshot_evaluator.learning.answers import Prompting
from fairshot_evaluator.tuning.candidates import RuleMaker
from fairshot_evaluator.tuning.sample import PoolEvidence, SearchSample, sample_of
from fairshot_selectors.decision.cascade import pool_answers
from fairshot_selectors.decision.certification import Certification
from fairshot_selectors.decision.fit import CrossFit, NaturalShares
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import BackendAnswer, Rule
from fairshot_selectors.questions import Numbers
from fairshot_selectors.reweighing import cell_of

NO_PROMPT = "no backend"
"""No prompt has this hash, so a rule that ignores the backend is stale once a backend is asked."""

_LEAN = 0.5
_ROWS_ADDED_TO_EACH_LABEL = 5
_WEIGHT_OF_TAUGHT = 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class LearnedSetup:
    """Everything that `learn` may change of a task."""

    learned: Learned
    prompting: Prompting
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The keys that were chosen for the task's first rows."""
    ask: str
    rule: Rule | None = None
    load_pool: Callable[[], PoolEvidence]
    judges: Mapping[str, Rule] = field(default_factory=dict)
    """For each text that the rule was fitted on, the same rule as fitted without it."""
    certification: Certification | None = None
    """The rows of its cascade, if it serves one."""

    @property
    def pool(self) -> PoolEvidence:
        """The rule's pool model, or else the plain one. The first use may have to train it."""
        return self.load_pool()

    @property
    def space(self) -> LabelSpace:
        return self.prompting.selector.pool.label_space

    @property
    def threshold(self) -> float | None:
        """The confidence from which the pool answers alone, if it ever does."""
        if self.ask == "never":
            return 0
        cascade = self.rule and self.rule.cascade
        return cascade.threshold if cascade and self.certification else None

    def refitted(
        self,
        rows: Sequence[Example],
        answers: Sequence[BackendAnswer | None],
        taught: Sequence[bool],
    ) -> "LearnedSetup":
        """Return this set-up under a new rule, which has no cascade yet.

        The rows that were `taught` are the hard ones. They have no say in how common a label is,
        and little in the calibration.
        """
        selector = self.prompting.selector
        labels, pool = selector.pool.labels, self.pool
        sample = _sample(rows, self.space)
        if self.rule is None or self.rule.setup:  # One of format 1 weighs another kind of model.
            plain = PoolEvidence(PoolModel.load(selector)) if self.rule else pool
            pool = (
                RuleMaker.reweighing_if_it_helps(plain, sample).pool if sample.has_groups else plain
            )
        drawn = [row for row, chosen in zip(rows, taught, strict=True) if not chosen]
        shares = NaturalShares(np.where(taught, _WEIGHT_OF_TAUGHT, 1.0), _log_shares(drawn, labels))
        fit = sample.fitter(pool.of(rows), reweigh=pool.model.reweigh).finish(
            () if self.ask == "never" else answers,
            shares.weights if self.space.multi_label else sample.even_weights,
            shares,
            lean=_LEAN,
            pool_lean=_LEAN,
        )
        prompt = NO_PROMPT if self.ask == "never" else self.prompting.prompt_hash
        folds = zip(rows, fit.folds.tolist(), strict=True)
        return replace(
            self,
            rule=replace(fit.rule, prompt=prompt, embedder=selector.embedder_identity),
            load_pool=lambda: pool,
            judges={row.text: fit.without_fold[fold] for row, fold in folds},
        )

    def alone(self, row: Example) -> str | None:
        """Return the pool's label for a row, if the backend would not be asked about it."""
        if (threshold := self.threshold) is None:
            return None
        rule = self.judges.get(row.text, self.rule)
        [answer] = pool_answers(self.pool.model, rule, [row.text], [row.text])
        return answer.label if answer.confidence >= threshold else None

    def in_full(self, row: Example, answer: BackendAnswer | None) -> str | None:
        """Return a row's label once the backend has answered. A refusal, None, gets no label."""
        rule = self.judges.get(row.text, self.rule)
        if answer is None or rule is None:
            return answer.label if answer else None
        scores = rule.probabilities(answer, self.pool.of([row])[0])
        return rule.label_for(scores) if scores else answer.label

    def decide(
        self, rows: Sequence[Example], answers: Mapping[str, BackendAnswer | None]
    ) -> list[str | None]:
        """Return the labels that it would serve, given the backend's answers by the rows' ids."""
        return [
            self.in_full(row, answers.get(row.id)) if (alone := self.alone(row)) is None else alone
            for row in rows
        ]


def fit_agreement(pool: PoolEvidence, rows: Sequence[Example]) -> CrossFit:
    """Fit the pool's own answers to the backend's labels for a random sample of requests.

    Those are not gold, so the rule overrules nothing. Its vote is never read, and needs no search.
    """
    texts = [row.text for row in rows]
    logits = pool.model.logits(texts, texts)
    evidence = np.concatenate([np.zeros_like(logits[:, :1]), logits], axis=1).tolist()
    space = pool.model.selector.pool.label_space
    shares = NaturalShares(np.ones(len(rows)), _log_shares(rows, space.labels))
    fitter = _sample(rows, space).fitter(evidence, reweigh=pool.model.reweigh)
    fit = fitter.finish((), np.ones(0), shares, lean=0, pool_lean=_LEAN)
    rule, *others = (replace(each, overrules=False) for each in (fit.rule, *fit.without_fold))
    return replace(fit, rule=rule, without_fold=others)


def _sample(rows: Sequence[Example], space: LabelSpace) -> SearchSample:
    return sample_of(rows, space, Counter(map(cell_of, rows)))


def _log_shares(rows: Sequence[Example], labels: Sequence[str]) -> Numbers:
    counts = Counter(row.label for row in rows)
    sizes = np.array([counts[label] + _ROWS_ADDED_TO_EACH_LABEL for label in labels])
    return np.asarray(np.log(sizes / sizes.sum()))
