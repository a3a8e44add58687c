"""The course of a search: race, refine, judge the finalists, and measure on held-out rows."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from fairshot_core.errors import RunStoppedError
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.replay.client import Answer, SetupInfo
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs.results import JSON_SCHEMA, Row, Run, outcomes_of
from fairshot_evaluator.tuning import candidates
from fairshot_evaluator.tuning.candidates import POOL_ALONE, Candidate, Recommendation, choose
from fairshot_evaluator.tuning.prompts import PromptSettings, SearchSpace, TuningOptions
from fairshot_evaluator.tuning.sample import FEWEST_ROWS, DevSplit, Sample, split_dev
from fairshot_selectors.decision.fit import Combiner, PoolModel
from fairshot_selectors.decision.rule import Rule
from fairshot_selectors.strategies import OPTIMIZED

_MOST_FAILED_SHARE, _FAILURES_FORGIVEN = 0.05, 3


class PromptRunner:
    def __init__(self, replayer: Replayer, current: PromptSettings, folder: Path) -> None:
        self.requests = 0
        self.backend_calls = 0
        self.failures = 0
        self.filtered = 0
        self.warnings = Counter[str]()
        self._replayer = replayer
        self._current = current
        self._folder = folder
        self._setups: dict[PromptSettings, SetupInfo] = {}
        self._results: dict[PromptSettings, list[Answer | Failure]] = {}

    @property
    def tried(self) -> dict[PromptSettings, int]:
        """On how many of the search's rows each prompt was."""
        return {prompt: len(results) for prompt, results in self._results.items()}

    async def setup_of(self, prompt: PromptSettings) -> SetupInfo:
        if prompt not in self._setups:
            self._setups[prompt] = await self._replayer.client.describe(self._overrides(prompt))
        return self._setups[prompt]

    async def first(
        self, prompt: PromptSettings, rows: Sequence[Example]
    ) -> list[Answer | Failure]:
        """For the first so many of the search's rows."""
        results = self._results.setdefault(prompt, [])
        results += await self.ask(prompt, rows[len(results) :])
        return results[: len(rows)]

    async def ask(self, prompt: PromptSettings, rows: Sequence[Example]) -> list[Answer | Failure]:
        if not rows:
            return []
        setup = await self.setup_of(prompt)
        replayer = self._replayer.under(setup, self._overrides(prompt))
        journal = Journal(self._folder / f"{setup.setup}.jsonl")
        results, resumed = await replayer.replay(rows, journal, description=prompt.name)
        failed = [it for it in results if isinstance(it, Failure)]
        fresh = (it for row, it in enumerate(results) if row not in resumed)
        self.requests += len(rows)
        self.backend_calls += sum(isinstance(it, Failure) or it.cache != "hit" for it in fresh)
        self.failures += len(failed)
        answers = [result for result in results if isinstance(result, Answer)]
        self.filtered += sum(answer.filtered for answer in answers)
        self.warnings.update(warning for answer in answers for warning in answer.warnings)
        if self.failures > max(_FAILURES_FORGIVEN, _MOST_FAILED_SHARE * self.requests):
            raise RunStoppedError(
                f"{self.failures:,} of {self.requests:,} calls failed ({failed[-1]}), which would "
                "decide the search."
            )
        return results

    def _overrides(self, prompt: PromptSettings) -> dict[str, object]:
        changes = prompt.changes_from(self._current)
        return {"setup": changes} if changes else {}


@dataclass(frozen=True, slots=True)
class HeldOut:
    entrant: Candidate
    results: Sequence[Answer | Failure]
    """Empty if it asks no backend."""

    def as_run(self, attributes: Sequence[str], scoring: Scoring, source: str) -> Run:
        entrant, rows = self.entrant, self.entrant.rows
        settings: dict[str, Any] = {"baseline": "pool"}
        if entrant.prompt is not None:
            settings = {**asdict(entrant.prompt), "rule": entrant.combiner is not None}
            rows = list(map(_with_result, rows, self.results))
            if entrant.combiner is None:
                rows = [replace(row, backend_prediction=None) for row in rows]
        figures = measure(outcomes_of(rows, attributes), scoring)
        return Run(name=entrant.name, figures=figures, rows=rows, settings=settings, source=source)


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchResult:
    options: TuningOptions
    source: str
    current: Candidate
    choice: Recommendation
    finalists: Sequence[Candidate]
    """On the rows that drove the choice. Those with no LLM are there to compare with."""
    held_out: Sequence[HeldOut]
    borrowed_rows: int
    tried: Mapping[PromptSettings, int]
    untried: Sequence[str]
    """Strategies."""
    requests: int
    backend_calls: int
    failures: int
    filtered: int
    warnings: Mapping[str, int]

    @property
    def chosen(self) -> Candidate:
        return self.choice.entrant

    @property
    def changed(self) -> bool:
        return self.chosen is not self.current

    @property
    def changes(self) -> dict[str, Any]:
        """To the task's keys, apart from `rule`."""
        assert self.chosen.prompt is not None and self.current.prompt is not None
        return self.chosen.prompt.changes_from(self.current.prompt)

    @property
    def pool_does_as_well(self) -> bool:
        """Within `max_f1_loss` in F1 and in worst-group recall, over all rows that were asked."""
        held_out = {it.entrant.name: it.entrant for it in self.held_out}
        searched = next(it for it in self.finalists if it.name == POOL_ALONE)
        pairs = [(self.chosen, searched), (held_out[self.chosen.name], held_out[POOL_ALONE])]
        rows = sum(len(pool.predicted) for _, pool in pairs)
        return bool(searched.figures.above_random) and all(
            sum((figure(llm) - figure(pool)) * len(pool.predicted) for llm, pool in pairs) / rows
            <= self.options.max_f1_loss
            for figure in map(attrgetter, ("macro_f1", "worst_group_recall"))
        )

    def as_json(self, runs: Sequence[Run]) -> dict[str, Any]:
        """`runs` are those on the held-out rows."""
        return {
            "schema": JSON_SCHEMA,
            "current": self.current.name,
            "chosen": self.chosen.name,
            "changed": self.changed,
            "reason": self.choice.reason,
            "settings": self.changes,
            "rule": self.chosen.combiner is not None,
            "pool_does_as_well": self.pool_does_as_well,
            "budget": self.options.budget,
            "requests": self.requests,
            "backend_calls": self.backend_calls,
            "errors": self.failures,
            "filtered": self.filtered,
            "runs": [run.as_json() for run in runs],
            "search": {
                "rows": len(self.current.predicted),
                "borrowed_rows": self.borrowed_rows,
                "tried": {prompt.name: rows for prompt, rows in self.tried.items()},
                "finalists": list(map(_finalist_as_json, self.finalists)),
            },
        }


def _finalist_as_json(entrant: Candidate) -> dict[str, Any]:
    groups = entrant.figures.first_attribute
    return {
        "name": entrant.name,
        "macro_f1": entrant.macro_f1,
        "unevenness": entrant.unevenness if entrant.sample.has_groups else None,
        "one_minus_gap": groups.one_minus_gap,
        "worst_group_recall": groups.worst_group_recall,
        "above_random": entrant.figures.above_random,
    }


def _with_result(row: Row, result: Answer | Failure) -> Row:
    if isinstance(result, Failure):
        return replace(row, error=str(result))
    return replace(
        row,
        backend_prediction=result.label,
        filtered=result.filtered,
        answer=result.answer or None,
        shots=result.shots,
        in_pool=result.in_pool,
    )


WINNERS = 2
_SMALLEST_GROWTH = 4
"""However large the budget, the first cut comes after about a quarter of the rows."""


async def race(
    prompts: Sequence[PromptSettings],
    merit: Callable[[PromptSettings, int], Awaitable[float]],
    *,
    allowance: int,
    rows: range,
    tried: Mapping[PromptSettings, int],
) -> list[PromptSettings]:
    """The best two. As many of `prompts` start, in order, as `allowance` requests pay for.

    `rows` runs from the fewest to judge a prompt on to all that there are. `tried` has the rows
    that are paid for already.
    """

    def affordable(starters: int, first: int) -> bool:
        paid = sum(min(first, tried.get(it, 0)) for it in prompts[:starters])
        return _cost(starters, first, rows[-1]) - paid <= allowance

    starters = next((it for it in range(len(prompts), 0, -1) if affordable(it, rows[0])), 0)
    if starters <= WINNERS:
        return list(prompts[:WINNERS])
    openers = rows[: len(rows) // _SMALLEST_GROWTH + 1]
    size = next(it for it in reversed(openers) if affordable(starters, it))
    left = list(prompts[:starters])
    while len(left) > WINNERS:
        merits = {prompt: await merit(prompt, size) for prompt in left}
        left = sorted(left, key=lambda it: -merits[it])[: _survivors(len(left))]
        size = min(2 * size, rows[-1])
    return left


def _survivors(prompts: int) -> int:
    return max(WINNERS, prompts // 2)


def _cost(prompts: int, first: int, most: int) -> int:
    total, asked, size = 0, 0, first
    while prompts > WINNERS:
        total += prompts * (size - asked)
        prompts, asked, size = _survivors(prompts), size, min(2 * size, most)
    return total


# Shares of the budget. The finalists get all that the others leave.
_HELD_OUT, _OPENING, _REFINING = 0.16, 0.25, 0.2
_CLIMBS = 3


async def search(
    dev: Dataset,
    space: SearchSpace,
    asker: PromptRunner,
    evidence: PoolModel,
    options: TuningOptions,
    rule: Rule | None,
) -> SearchResult:
    """`rule` is the task's own, if it has one that is still valid."""
    dealt = split_dev(
        dev,
        evidence,
        most_held_out=int(_HELD_OUT * options.budget / 2),
        most=options.budget // 2,
        seed=options.seed,
    )
    course = _Search(dealt, space, asker, evidence, options)
    prompts = list(dict.fromkeys([space.current, *await course.leaders()]))
    sample = course.sample(course.affordable_rows(prompts))
    finalists = [it for prompt in prompts for it in await course.entrants(prompt, sample)]
    current = finalists[0]
    if rule is not None:
        combiner = Combiner(rule.for_answers, rule.for_probabilities, rule.unjudged)
        said = candidates.sources(
            sample, evidence, await asker.first(space.current, sample.examples)
        )
        current = replace(current, name=f"{current.name} + current rule", combiner=combiner)
        current = current.on(sample, said)
        finalists.insert(0, current)
    allowed = [it for it in finalists if course.allows(it, stays=it is current)]
    if options.keep_prompt and rule is not None:
        allowed.remove(current)
    choice = choose(allowed, current, options.max_f1_loss)
    no_llm = candidates.without_llm(sample, evidence)
    return SearchResult(
        options=options,
        source=dev.source,
        current=current,
        choice=choice,
        finalists=[*finalists, *no_llm],
        held_out=await course.held_out(choice.entrant, current, no_llm[1]),
        borrowed_rows=sum(at < len(sample.examples) for at in dealt.borrowed),
        tried=asker.tried,
        untried=course.untried,
        requests=asker.requests,
        backend_calls=asker.backend_calls,
        failures=asker.failures,
        filtered=asker.filtered,
        warnings=asker.warnings,
    )


@dataclass(frozen=True, slots=True)
class _Search:
    dealt: DevSplit
    space: SearchSpace
    asker: PromptRunner
    evidence: PoolModel
    options: TuningOptions

    @property
    def untried(self) -> list[str]:
        """The strategies that the budget did not reach."""
        tried = {prompt.strategy for prompt in self.asker.tried}
        return [it for it in self.space.strategies if it not in tried]

    def sample(self, size: int) -> Sample:
        return Sample(self.dealt.search[:size], self._labels, self.dealt.sizes)

    def allows(self, entrant: Candidate, *, stays: bool = False) -> bool:
        """A strategy that needs the group may stay as it is, even where none may be brought in."""
        assert entrant.prompt is not None
        asked_for = entrant.prompt.strategy in self.space.strategies or self.options.keep_prompt
        asked_for |= stays and not self.options.strategies
        return asked_for and self.options.rule in (None, entrant.combiner is not None)

    async def entrants(self, prompt: PromptSettings, sample: Sample) -> list[Candidate]:
        results = await self.asker.first(prompt, sample.examples)
        said = candidates.sources(sample, self.evidence, results)
        plain = candidates.without_rule(prompt, sample, said)
        return (
            [plain] if self.options.rule is False else [plain, *candidates.with_rules(plain, said)]
        )

    async def leaders(self) -> list[PromptSettings]:
        current = self.space.current
        openings = [it for it in self.space.openings() if it != current]
        leaders = await self._race(openings, _OPENING)
        climbs = _CLIMBS if self.space.strategies == [OPTIMIZED] else 1
        for _ in range(climbs if leaders else 0):
            near = self.space.around([*leaders, current])
            untried = [it for it in near if it not in self.asker.tried and it != current]
            leaders = await self._race(
                list(dict.fromkeys([*leaders, *untried])), _REFINING / climbs
            )
        return leaders

    def affordable_rows(self, prompts: Sequence[PromptSettings]) -> int:
        """The most on which all of `prompts` can be tried, leaving the held-out rows paid for."""
        reserve = min(2, len(prompts)) * len(self.dealt.held_out)
        left, tried = self.options.budget - self.asker.requests - reserve, self.asker.tried
        return next(
            size
            for size in range(len(self.dealt.search), -1, -1)
            if sum(max(0, size - tried.get(it, 0)) for it in prompts) <= left
        )

    async def held_out(
        self, chosen: Candidate, current: Candidate, pool: Candidate
    ) -> list[HeldOut]:
        """The choice first. Nothing that is learned here changes it."""
        sample = Sample(self.dealt.held_out, self._labels, self.dealt.sizes)
        asked: dict[PromptSettings, list[Answer | Failure]] = {}
        found: dict[str, HeldOut] = {}
        for entrant in (chosen, current):
            prompt = entrant.prompt
            assert prompt is not None
            if prompt not in asked:
                asked[prompt] = await self.asker.ask(prompt, sample.examples)
            said = candidates.sources(sample, self.evidence, asked[prompt])
            for each in (entrant.on(sample, said), candidates.without_rule(prompt, sample, said)):
                found.setdefault(each.name, HeldOut(each, asked[prompt]))
        silence = candidates.no_sources(sample, self.evidence)
        pool = pool.on(sample, silence)
        vote = replace(pool, name=candidates.VOTE_ALONE, combiner=None, scores=silence.vote)
        return [*found.values(), HeldOut(vote, ()), HeldOut(pool, ())]

    @property
    def _labels(self) -> Sequence[str]:
        return self.evidence.selector.pool.labels

    async def _race(self, prompts: Sequence[PromptSettings], share: float) -> list[PromptSettings]:
        async def merit(prompt: PromptSettings, size: int) -> float:
            found = await self.entrants(prompt, self.sample(size))
            return max(it.merit for it in found if self.allows(it))

        allowance = int(share * self.options.budget)
        most = min(len(self.dealt.search), max(FEWEST_ROWS, allowance // WINNERS))
        rows = range(FEWEST_ROWS, most + 1)
        return await race(prompts, merit, allowance=allowance, rows=rows, tried=self.asker.tried)
