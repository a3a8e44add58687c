"""The course of a search, which spends first where the gain is.

1. The pool model needs no call. Whether it reweighs the groups is settled on up to 1,000 rows.
2. Half the budget, and all of a small one, is kept for the rows that the rule is fitted on. A tenth
   of the budget, among those, is held out to report on, and as much again measures the current
   set-up there.
3. Of the rest, `fair` and `zero-shot` get the first share, and then the wordings, with other
   strategies, k, order and retrieval as far as it reaches. The best of each lot meets the leader.
4. The last leader gets the rule's rows. After the held-out rows have been reported on, they join
   the final fit.
5. For a cascade, a tenth of the budget is kept back from step 3, to ask about the other rows that
   the pool gets wrong.

A refit asks about the same rows as step 4, so it finds their answers in the cache.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

from fairshot_core.progress import Progress
from fairshot_core.records import Dataset
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.results import JSON_SCHEMA, Row, Run, outcomes_of
from fairshot_evaluator.tuning import DEFAULT_MAX_GROUP_LOSS, TuningOptions
from fairshot_evaluator.tuning.candidates import (
    POOL_ALONE,
    Candidate,
    Results,
    RuleMaker,
    under_rule,
    without_rule,
)
from fairshot_evaluator.tuning.certify import CascadeResult, Certifier
from fairshot_evaluator.tuning.choice import Reason, Recommendation, replacement, shortlist
from fairshot_evaluator.tuning.prompts import PromptSettings, SearchSpace
from fairshot_evaluator.tuning.race import race
from fairshot_evaluator.tuning.runner import PromptRunner
from fairshot_evaluator.tuning.sample import (
    FEWEST_ROWS,
    DevSplit,
    PoolEvidence,
    SearchSample,
    sample_of,
    split_dev,
)
from fairshot_selectors.decision.fit import CrossFit
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import Rule
from fairshot_selectors.selector import ShotSelector
from fairshot_selectors.strategies import OPTIMIZED

_RULE_SHARE, _RULE_ROWS = 0.5, (200, 2000)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 500
_SHARE_WITHOUT_RULE = 0.35
_CASCADE_SHARE = 0.1
_UNPAID_ROWS = 1000
# Of what is left for races, the part for each opening prompt, and for all of them.
_OPENING_SHARE, _MOST_FOR_OPENINGS = 0.225, 0.55
_CLIMBS = 3


@dataclass(frozen=True, slots=True)
class CurrentRule:
    """The task's own rule, which still fits it, and what its pool model says."""

    rule: Rule
    pool: PoolEvidence


@dataclass(frozen=True, slots=True)
class SearchRows:
    """The rows of a search, and the pool model that suits them. It takes no call."""

    split: DevSplit
    rules: RuleMaker
    paid: int
    """How many rows the backend is asked about under the last prompt, the held-out included."""

    @classmethod
    def drawn(
        cls, dev: Dataset, selector: ShotSelector, options: TuningOptions, progress: Progress
    ) -> Self:
        pool, budget = PoolEvidence(PoolModel.load(selector, progress=progress)), options.budget
        if options.rule is False:
            paid = int(_SHARE_WITHOUT_RULE * budget)
        else:
            paid = min(budget, max(int(_RULE_SHARE * budget), _RULE_ROWS[0]), _RULE_ROWS[1])
        most_held_out = min(int(_HELD_OUT_SHARE * budget), _MOST_HELD_OUT)
        most, seed = max(paid, _UNPAID_ROWS), options.seed
        split = split_dev(dev, pool, most_held_out=most_held_out, paid=paid, most=most, seed=seed)
        sample = sample_of(split.search, selector.pool.label_space, split.sizes)
        return cls(split, RuleMaker.reweighing_if_it_helps(pool, sample, progress), paid)


@dataclass(frozen=True, slots=True)
class HeldOut:
    """A set-up on the held-out rows."""

    candidate: Candidate
    results: Results
    """The backend's answers, or none if the set-up asks no backend."""

    def to_run(self, dev: Dataset, scoring: Scoring) -> Run:
        """Return the set-up's predictions as a run that can be saved and reported on."""
        candidate, rows = self.candidate, self.candidate.rows
        settings: dict[str, Any] = {"baseline": "pool"}
        if candidate.prompt is not None:
            settings = {**asdict(candidate.prompt), "rule": candidate.rule is not None}
            rows = list(map(_with_result, rows, self.results))
            if candidate.rule is None:
                rows = [replace(row, backend_prediction=None) for row in rows]
        figures = measure(outcomes_of(rows, dev.attributes, dev.derived), scoring)
        return Run(
            name=candidate.name,
            figures=figures,
            rows=rows,
            filled_in=[row for row in rows if row.filled_in],
            settings=settings,
            source=dev.source,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchResult:
    """What a search found, and what it took."""

    options: TuningOptions
    source: str
    current: Candidate
    """As measured on the held-out rows."""
    choice: Recommendation
    fit: CrossFit | None
    """The chosen rule, fitted again on every row that has an answer. None if it is no new one."""
    cascade: CascadeResult | None
    """None if no cascade was sought."""
    finalists: Sequence[Candidate]
    """The last prompt's set-ups, and the pool alone, on the rows that drove the choice."""
    held_out: Sequence[HeldOut]
    borrowed_rows: int
    tried: Mapping[PromptSettings, int]
    untried: Sequence[str]
    """The strategies that the budget did not reach."""
    requests: int
    backend_calls: int
    failures: int
    filtered: int
    warnings: Mapping[str, int]

    @property
    def chosen(self) -> Candidate:
        return self.choice.candidate

    @property
    def changed(self) -> bool:
        return self.choice.changes

    @property
    def new_rule(self) -> Rule | None:
        if self.fit is None:
            return None
        return replace(self.fit.rule, cascade=self.cascade.cascade if self.cascade else None)

    @property
    def changes(self) -> dict[str, Any]:
        """The changes to the task's keys, apart from `rule`."""
        assert self.chosen.prompt is not None and self.current.prompt is not None
        return self.chosen.prompt.changes_from(self.current.prompt) if self.changed else {}

    @property
    def pool_does_as_well(self) -> bool:
        """Whether the pool alone is within `max_f1_loss` in both F1 and worst-group recall."""
        held_out = {held.candidate.name: held.candidate for held in self.held_out}
        searched = next(finalist for finalist in self.finalists if finalist.name == POOL_ALONE)
        pairs = [(self.chosen, searched), (held_out[self.chosen.name], held_out[POOL_ALONE])]
        rows = sum(len(pool.predicted) for _, pool in pairs)
        return bool(searched.figures.above_random) and all(
            sum((figure(llm) - figure(pool)) * len(pool.predicted) for llm, pool in pairs) / rows
            <= self.options.max_f1_loss
            for figure in map(attrgetter, ("macro_f1", "worst_group_recall"))
        )

    def as_json(self, runs: Sequence[Run]) -> dict[str, Any]:
        """Return what `--json` prints, given the `runs` on the held-out rows."""
        return {
            "schema": JSON_SCHEMA,
            "current": self.current.name,
            "chosen": self.chosen.name,
            "changed": self.changed,
            "reason": self.choice.reason,
            "settings": self.changes,
            "rule": self.chosen.rule is not None,
            "reweigh": self.chosen.rule is not None and self.chosen.rule.reweigh,
            "pool_does_as_well": self.pool_does_as_well,
            "cascade": self.cascade and self.cascade.as_json(),
            "budget": self.options.budget,
            "requests": self.requests,
            "backend_calls": self.backend_calls,
            "errors": self.failures,
            "filtered": self.filtered,
            "runs": [run.as_json() for run in runs],
            "search": {
                "rows": len(self.chosen.predicted),
                "borrowed_rows": self.borrowed_rows,
                "tried": {prompt.name: rows for prompt, rows in self.tried.items()},
                "finalists": list(map(_finalist_as_json, self.finalists)),
            },
        }


async def search(
    dev: Dataset,
    space: SearchSpace,
    runner: PromptRunner,
    selector: ShotSelector,
    options: TuningOptions,
    own: CurrentRule | None,
    progress: Progress,
) -> SearchResult:
    """Find the best set-up. `own` is the task's rule, if it has one that is still valid."""
    rows = SearchRows.drawn(dev, selector, options, progress)
    split = rows.split
    steps = _PromptSearch(
        space=space,
        runner=runner,
        options=options,
        own=own,
        rules=rows.rules,
        held_out=rows.rules.sample.of(split.held_out),
        final_rows=min(len(split.search), rows.paid - len(split.held_out)),
    )

    prompt, why = await steps.leading_prompt()
    results = await runner.ask_first(prompt, split.search[: steps.affordable_rows(prompt)])
    finalists, pool_alone = steps.candidates(prompt, results), steps.rules.pool_alone(len(results))
    choice = steps.choose(finalists, pool_alone, why)
    held_out, current = await steps.measure_held_out(choice.candidate, pool_alone)
    fit, cascade = await steps.finish(dev, choice, pool_alone, results, held_out[0].results)
    return SearchResult(
        options=options,
        source=dev.source,
        current=current,
        choice=choice,
        fit=fit,
        cascade=cascade,
        finalists=[*finalists, pool_alone],
        held_out=held_out,
        borrowed_rows=sum(at < len(results) for at in split.borrowed),
        tried=runner.tried,
        untried=steps.untried,
        requests=runner.requests,
        backend_calls=runner.backend_calls,
        failures=runner.failures,
        filtered=runner.filtered,
        warnings=runner.warnings,
    )


def _finalist_as_json(candidate: Candidate) -> dict[str, Any]:
    groups = candidate.figures.first_attribute
    return {
        "name": candidate.name,
        "macro_f1": candidate.macro_f1,
        "unevenness": candidate.unevenness if candidate.sample.has_groups else None,
        "one_minus_gap": groups.one_minus_gap,
        "worst_group_recall": groups.worst_group_recall,
        "above_random": candidate.figures.above_random,
    }


def _with_result(row: Row, result: ReplayAnswer | ReplayFailure) -> Row:
    if isinstance(result, ReplayFailure):
        return replace(row, error=str(result))
    return replace(
        row,
        backend_prediction=result.backend_label,
        filled_in=row.prediction is not None and result.backend_label is None,
        filtered=result.filtered,
        answer=result.answer or None,
        shots=result.shots,
        in_pool=result.in_pool,
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class _PromptSearch:
    """The steps of one search."""

    space: SearchSpace
    runner: PromptRunner
    options: TuningOptions
    own: CurrentRule | None
    rules: RuleMaker
    held_out: SearchSample
    final_rows: int
    """How many of the search's rows the last prompt gets."""

    @property
    def untried(self) -> list[str]:
        """The opening strategies that the budget did not reach."""
        tried = {prompt.strategy for prompt in self.runner.tried}
        return [strategy for strategy in self.space.opening_strategies if strategy not in tried]

    async def leading_prompt(self) -> tuple[PromptSettings, Reason | None]:
        """Return the best prompt, and why it replaces the current one, if it does."""
        space, current = self.space, self.space.current
        allowed = not self.options.strategies or current.strategy in space.strategies
        leader, *challengers = dict.fromkeys([*[current] * allowed, *space.openings()])
        why: Reason | None = None if allowed else "as-asked"
        share = min(_OPENING_SHARE * len(challengers), _MOST_FOR_OPENINGS)
        for later_races in reversed(range(self._races)):
            rows = range(max(FEWEST_ROWS, self.runner.tried.get(leader, 0)), self.final_rows + 1)
            allowance = int(share * self._spare(leader))
            if found := await race(challengers, self._merit, allowance=allowance, final_rows=rows):
                challenger, size = found
                if reason := await self._beats(challenger, leader, size):
                    leader, why = challenger, why if why == "as-asked" else reason
            known = {leader, current, *self.runner.tried}
            challengers = [prompt for prompt in space.around(leader) if prompt not in known]
            share = 1 / max(later_races, 1)
        return leader, why

    def affordable_rows(self, prompt: PromptSettings) -> int:
        """Return how many of the search's rows `prompt` can have, with the held-out paid for."""
        reserve = len({prompt, self.space.current}) * len(self.held_out.examples)
        left = self._budget - self.runner.requests - reserve
        return min(self.final_rows, self.runner.tried.get(prompt, 0) + left)

    def candidates(self, prompt: PromptSettings, results: Results) -> list[Candidate]:
        """Return a prompt's set-ups. Those of the task's own prompt start with the current one."""
        sample = self.rules.sample.first(len(results))
        found = [without_rule(prompt, sample, results)]
        if self.own and prompt == self.space.current:
            found.insert(0, self._current(sample, results))
        if self.options.rule is not False:
            found += self.rules.with_rules(prompt, results)
        return found

    def choose(
        self, finalists: Sequence[Candidate], pool_alone: Candidate, why: Reason | None
    ) -> Recommendation:
        """Choose among the last prompt's set-ups. `why` is what made it replace the current one."""
        first = finalists[0]
        allowed = [finalist for finalist in finalists if self._allows(finalist)]
        floors = [pool_alone, *(finalist for finalist in finalists if finalist.rule is None)]
        if not (best := shortlist(allowed, self.options.max_f1_loss, floors)):
            return Recommendation(first, "nothing-above-random")
        if why or first not in allowed:
            return Recommendation(best[0], why or "as-asked")
        if self._is_tuned:
            better = replacement(best, first, finalists=self._finalists(allowed[1:]))
            return better or Recommendation(first, "nothing-better")
        return Recommendation(best[0], "nothing-better" if best[0] is first else "best-expected")

    async def measure_held_out(
        self, chosen: Candidate, pool_alone: Candidate
    ) -> tuple[list[HeldOut], Candidate]:
        """Measure the choice and its rivals, and return the current one too. The choice stands."""
        sample, pool, prompt = self.held_out, self.rules.pool, chosen.prompt
        assert prompt is not None and pool_alone.rule is not None
        asked = {
            each: await self.runner.ask(each, sample.examples)
            for each in dict.fromkeys([prompt, self.space.current])
        }
        current = self._current(sample, asked[self.space.current])
        measured = [without_rule(prompt, sample, asked[prompt]), current]
        if chosen.name == current.name:
            measured.insert(0, current)
        elif chosen.rule:
            ruled = under_rule(chosen.name, prompt, chosen.rule, pool, sample, asked[prompt])
            measured.insert(0, ruled)
        by_name = {one.name: HeldOut(one, asked[one.prompt]) for one in measured if one.prompt}
        alone = under_rule(POOL_ALONE, None, pool_alone.rule, pool, sample, None)
        return [*by_name.values(), HeldOut(alone, ())], current

    async def finish(
        self,
        dev: Dataset,
        choice: Recommendation,
        pool_alone: Candidate,
        searched: Results,
        held_out: Results,
    ) -> tuple[CrossFit | None, CascadeResult | None]:
        """Fit the rule that is saved, on the held-out rows too, and seek a cascade for it.

        A cascade is kept in a rule's file, so it needs a new one even if the set-up stays.
        """
        chosen, options = choice.candidate, self.options
        is_new = choice.changes and chosen.rule is not None
        if not (is_new or options.cascade) or choice.reason == "nothing-above-random":
            return None, None
        rows, size = self.rules.sample.examples, len(searched)
        everything = self.rules.sample.of([*rows[:size], *self.held_out.examples, *rows[size:]])
        results, own = [*searched, *held_out], self.own
        if own and chosen.rule is own.rule:
            maker = RuleMaker(own.pool, everything)
            fit = maker.keeping(own.rule, results, pool_lean=pool_alone.lean)
        else:
            maker, ruled = RuleMaker(self.rules.pool, everything), chosen.rule is not None
            fit = maker.finish(
                results, lean=chosen.lean, pool_lean=pool_alone.lean, overrules=ruled
            )
        if not options.cascade:
            return fit, None

        assert chosen.prompt is not None
        certifier = Certifier(
            dev,
            fit,
            everything.examples,
            results,
            maker.pool.model,
            price=self.runner.price,
            seed=options.seed,
        )
        found = await certifier.certify(
            options.max_group_loss or DEFAULT_MAX_GROUP_LOSS,
            partial(self.runner.ask, chosen.prompt),
            options.budget - self.runner.requests,
        )
        return fit if is_new or found.cascade else None, found

    @property
    def _budget(self) -> int:
        """The requests that the search itself may make."""
        kept = _CASCADE_SHARE * self.options.budget if self.options.cascade else 0
        return self.options.budget - int(kept)

    @property
    def _is_tuned(self) -> bool:
        """Whether the current set-up came from an earlier search, and so has a claim to stay."""
        return self.own is not None or self.space.current.strategy == OPTIMIZED

    @property
    def _races(self) -> int:
        return 1 + (_CLIMBS if self.space.only_fixed_sets else 1)

    def _finalists(self, rivals: Sequence[Candidate]) -> int:
        """Count the set-ups that can meet the current one: after each race, and at the end."""
        return max(len(rivals), 1) * (self._races + 1)

    def _spare(self, leader: PromptSettings) -> int:
        """Count the requests that are left for prompts that lose."""
        needed = self.final_rows + 2 * len(self.held_out.examples)
        lost = self.runner.requests - self.runner.tried.get(leader, 0)
        return self._budget - needed - lost

    def _allows(self, candidate: Candidate) -> bool:
        if self.own and candidate.rule is self.own.rule:
            # A rule from before there were cascades has no calibration, and must be fitted again.
            outdated = self.options.cascade and self.own.rule.pool_alone is None
            if self.options.keep_prompt or outdated:
                return False
        return self.options.rule in (None, candidate.rule is not None)

    def _current(self, sample: SearchSample, results: Results) -> Candidate:
        prompt = self.space.current
        if self.own is None:
            return without_rule(prompt, sample, results)
        name = f"{prompt.name} + current rule"
        return under_rule(name, prompt, self.own.rule, self.own.pool, sample, results)

    async def _ask(self, prompt: PromptSettings, size: int) -> Results:
        return await self.runner.ask_first(prompt, self.rules.sample.examples[:size])

    async def _merit(self, prompt: PromptSettings, size: int) -> float:
        results = await self._ask(prompt, size)
        if self.options.rule is False:
            return without_rule(prompt, self.rules.sample.first(size), results).merit
        return self.rules.with_rules(prompt, results)[0].merit

    async def _beats(
        self, challenger: PromptSettings, leader: PromptSettings, size: int
    ) -> Reason | None:
        """Set two prompts against each other, and say why the challenger wins, if it does."""
        if self._is_tuned and leader == self.space.current:
            current = self._current(self.rules.sample.first(size), await self._ask(leader, size))
            if self._allows(current):
                rivals = self.candidates(challenger, await self._ask(challenger, size))
                rivals = list(filter(self._allows, rivals))
                best = shortlist([current, *rivals], self.options.max_f1_loss)
                better = replacement(best, current, finalists=self._finalists(rivals))
                return better.reason if better else None
        ahead = await self._merit(challenger, size) > await self._merit(leader, size)
        return "best-expected" if ahead else None
