"""Tuning for a task that asks no backend: the pool model's weights and calibration are all."""

from dataclasses import dataclass

from fairshot_core.progress import Progress
from fairshot_core.records import Dataset
from fairshot_evaluator.tuning import TuningOptions
from fairshot_evaluator.tuning.candidates import POOL_ALONE, RuleMaker, under_rule
from fairshot_evaluator.tuning.search import HeldOut, SearchRows
from fairshot_selectors.decision.rule import Rule
from fairshot_selectors.selector import ShotSelector


@dataclass(frozen=True, slots=True)
class PoolFit:
    """The pool alone, as fitted on a development file."""

    rule: Rule
    held_out: HeldOut


def fit_pool_alone(
    dev: Dataset, selector: ShotSelector, options: TuningOptions, progress: Progress
) -> PoolFit:
    """Fit the very set-up that a search with these options reports as the pool alone."""
    rows = SearchRows.drawn(dev, selector, options, progress)
    rules, alone = rows.rules, rows.rules.pool_alone(len(rows.split.search))
    assert alone.rule is not None
    held_out = rules.sample.of(rows.split.held_out)
    measured = under_rule(POOL_ALONE, None, alone.rule, rules.pool, held_out, None)
    everything = rules.sample.of([*rules.sample.examples, *held_out.examples])
    fit = RuleMaker(rules.pool, everything).finish((), lean=0, pool_lean=alone.lean)
    return PoolFit(fit.rule, HeldOut(measured, ()))
