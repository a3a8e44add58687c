"""The course of a search: race, refine, judge the finalists, and measure on held-out rows.

16% of the budget is kept for held-out rows, a third of the file at most. 25% goes to a race, in
which each strategy and wording gets 24 rows or more, and the worse half is dropped and the rows
doubled until two are left. 20% goes to the same race among prompts that differ from those two in k,
order, retrieval or wording. The rest judges the two winners and the current prompt.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from fairshot_core.errors import RunStoppedError
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.replay.client import ReplayAnswer, SetupInfo
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.results import JSON_SCHEMA, Row, Run, outcomes_of
from fairshot_evaluator.tuning import TuningOptions
from fairshot_evaluator.tuning.candidates import (
    POOL_ALONE,
    VOTE_ALONE,
    Candidate,
    Recommendation,
    choose,
    inputs_without_backend,
    rule_inputs,
    with_rules,
    without_llm,
    without_rule,
)
from fairshot_evaluator.tuning.prompts import PromptSettings, SearchSpace
from fairshot_evaluator.tuning.sample import FEWEST_ROWS, DevSplit, SearchSample, split_dev
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import Rule
from fairshot_selectors.strategies import OPTIMIZED

WINNERS = 2

_MOST_FAILED_SHARE, _FAILURES_FORGIVEN = 0.05, 3
_SMALLEST_GROWTH = 4
"""However large the budget, the first cut comes after about a quarter of the rows."""
# Shares of the budget. The finalists get all that the others leave.
_HELD_OUT, _OPENING, _REFINING = 0.16, 0.25, 0.2
_CLIMBS = 3


@dataclass(frozen=True, slots=True)
class HeldOut:
    """A set-up on the held-out rows."""

    candidate: Candidate
    results: Sequence[ReplayAnswer | ReplayFailure]
    """The backend's answers, or none if the set-up asks no backend."""

    def to_run(self, attributes: Sequence[str], scoring: Scoring, source: str) -> Run:
        """Return the set-up's predictions as a run that can be saved and reported on."""
        candidate, rows = self.candidate, self.candidate.rows
        settings: dict[str, Any] = {"baseline": "pool"}
        if candidate.prompt is not None:
            settings = {**asdict(candidate.prompt), "rule": candidate.rule is not None}
            rows = list(map(_with_result, rows, self.results))
            if candidate.rule is None:
                rows = [replace(row, backend_prediction=None) for row in rows]
        figures = measure(outcomes_of(rows, attributes), scoring)
        return Run(
            name=candidate.name, figures=figures, rows=rows, settings=settings, source=source
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchResult:
    """What a search found, and what it took."""

    options: TuningOptions
    source: str
    current: Candidate
    choice: Recommendation
    finalists: Sequence[Candidate]
    """As measured on the rows that drove the choice. Those with no LLM are for comparison."""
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
        return self.chosen is not self.current

    @property
    def changes(self) -> dict[str, Any]:
        """The changes to the task's keys, apart from `rule`."""
        assert self.chosen.prompt is not None and self.current.prompt is not None
        return self.chosen.prompt.changes_from(self.current.prompt)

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


class PromptRunner:
    """Gets the backend's answers under each prompt, once, and counts them against the budget."""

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
        self._results: dict[PromptSettings, list[ReplayAnswer | ReplayFailure]] = {}

    @property
    def tried(self) -> dict[PromptSettings, int]:
        """For each prompt, on how many of the search's rows it was tried."""
        return {prompt: len(results) for prompt, results in self._results.items()}

    async def setup_of(self, prompt: PromptSettings) -> SetupInfo:
        """Return the proxy's account of the task under `prompt`."""
        if prompt not in self._setups:
            self._setups[prompt] = await self._replayer.client.describe(self._overrides(prompt))
        return self._setups[prompt]

    async def ask_first(
        self, prompt: PromptSettings, rows: Sequence[Example]
    ) -> list[ReplayAnswer | ReplayFailure]:
        """Return the answers for a prefix of the search's rows, and ask only for the new ones."""
        results = self._results.setdefault(prompt, [])
        results += await self.ask(prompt, rows[len(results) :])
        return results[: len(rows)]

    async def ask(
        self, prompt: PromptSettings, rows: Sequence[Example]
    ) -> list[ReplayAnswer | ReplayFailure]:
        """Ask for every row. Raises RunStoppedError once failed calls could decide the search."""
        if not rows:
            return []
        setup = await self.setup_of(prompt)
        replayer = self._replayer.under(setup, self._overrides(prompt))
        journal = Journal(self._folder / f"{setup.setup}.jsonl")
        results, resumed = await replayer.replay(rows, journal, description=prompt.name)
        failed = [result for result in results if isinstance(result, ReplayFailure)]
        fresh = (result for row, result in enumerate(results) if row not in resumed)
        self.requests += len(rows)
        self.backend_calls += sum(
            isinstance(result, ReplayFailure) or result.cache != "hit" for result in fresh
        )
        self.failures += len(failed)
        answers = [result for result in results if isinstance(result, ReplayAnswer)]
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


async def search(
    dev: Dataset,
    space: SearchSpace,
    runner: PromptRunner,
    pool_model: PoolModel,
    options: TuningOptions,
    rule: Rule | None,
) -> SearchResult:
    """Find the best set-up. `rule` is the task's own, if it has one that is still valid."""
    split = split_dev(
        dev,
        pool_model,
        most_held_out=int(_HELD_OUT * options.budget / 2),
        most=options.budget // 2,
        seed=options.seed,
    )
    steps = _Search(split, space, runner, pool_model, options)
    prompts = list(dict.fromkeys([space.current, *await steps.leaders()]))
    sample = steps.sample(steps.affordable_rows(prompts))
    finalists = [
        candidate for prompt in prompts for candidate in await steps.candidates(prompt, sample)
    ]
    current = finalists[0]
    if rule is not None:
        inputs = rule_inputs(
            sample, pool_model, await runner.ask_first(space.current, sample.examples)
        )
        current = replace(current, name=f"{current.name} + current rule", rule=rule)
        current = current.on(sample, inputs)
        finalists.insert(0, current)
    allowed = [
        finalist for finalist in finalists if steps.allows(finalist, stays=finalist is current)
    ]
    if options.keep_prompt and rule is not None:
        allowed.remove(current)
    choice = choose(allowed, current, options.max_f1_loss)
    no_llm = without_llm(sample, pool_model)
    return SearchResult(
        options=options,
        source=dev.source,
        current=current,
        choice=choice,
        finalists=[*finalists, *no_llm],
        held_out=await steps.held_out(choice.candidate, current, no_llm[1]),
        borrowed_rows=sum(at < len(sample.examples) for at in split.borrowed),
        tried=runner.tried,
        untried=steps.untried,
        requests=runner.requests,
        backend_calls=runner.backend_calls,
        failures=runner.failures,
        filtered=runner.filtered,
        warnings=runner.warnings,
    )


async def race(
    prompts: Sequence[PromptSettings],
    merit: Callable[[PromptSettings, int], Awaitable[float]],
    *,
    allowance: int,
    rows: range,
    tried: Mapping[PromptSettings, int],
) -> list[PromptSettings]:
    """Return the best two prompts by successive halving, within `allowance` requests.

    As many of `prompts` start, in order, as the allowance pays for. `rows` runs from the fewest to
    judge a prompt on to all that there are. `tried` has the rows that are paid for already.
    """

    def affordable(starters: int, first: int) -> bool:
        paid = sum(min(first, tried.get(prompt, 0)) for prompt in prompts[:starters])
        return _cost(starters, first, rows[-1]) - paid <= allowance

    starters = next(
        (count for count in range(len(prompts), 0, -1) if affordable(count, rows[0])), 0
    )
    if starters <= WINNERS:
        return list(prompts[:WINNERS])
    openers = rows[: len(rows) // _SMALLEST_GROWTH + 1]
    size = next(opener for opener in reversed(openers) if affordable(starters, opener))
    left = list(prompts[:starters])
    while len(left) > WINNERS:
        merits = {prompt: await merit(prompt, size) for prompt in left}
        left = sorted(left, key=lambda starter: -merits[starter])[: _survivors(len(left))]
        size = min(2 * size, rows[-1])
    return left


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
        backend_prediction=result.label,
        filtered=result.filtered,
        answer=result.answer or None,
        shots=result.shots,
        in_pool=result.in_pool,
    )


def _survivors(prompts: int) -> int:
    return max(WINNERS, prompts // 2)


def _cost(prompts: int, first: int, most: int) -> int:
    """Count the requests of a race that starts with `first` rows and stops growing at `most`."""
    total, asked, size = 0, 0, first
    while prompts > WINNERS:
        total += prompts * (size - asked)
        prompts, asked, size = _survivors(prompts), size, min(2 * size, most)
    return total


@dataclass(frozen=True, slots=True)
class _Search:
    """The steps of one search."""

    split: DevSplit
    space: SearchSpace
    runner: PromptRunner
    pool_model: PoolModel
    options: TuningOptions

    @property
    def untried(self) -> list[str]:
        """The strategies that the budget did not reach."""
        tried = {prompt.strategy for prompt in self.runner.tried}
        return [strategy for strategy in self.space.strategies if strategy not in tried]

    def sample(self, size: int) -> SearchSample:
        return SearchSample(self.split.search[:size], self._labels, self.split.sizes)

    def allows(self, candidate: Candidate, *, stays: bool = False) -> bool:
        """Tell whether the options allow a set-up. One that `stays` may keep using the group."""
        assert candidate.prompt is not None
        asked_for = candidate.prompt.strategy in self.space.strategies or self.options.keep_prompt
        asked_for |= stays and not self.options.strategies
        return asked_for and self.options.rule in (None, candidate.rule is not None)

    async def candidates(self, prompt: PromptSettings, sample: SearchSample) -> list[Candidate]:
        results = await self.runner.ask_first(prompt, sample.examples)
        inputs = rule_inputs(sample, self.pool_model, results)
        plain = without_rule(prompt, sample, inputs)
        return [plain] if self.options.rule is False else [plain, *with_rules(plain, inputs)]

    async def leaders(self) -> list[PromptSettings]:
        """Race the opening prompts, and then those near the winners."""
        current = self.space.current
        openings = [prompt for prompt in self.space.openings() if prompt != current]
        leaders = await self._race(openings, _OPENING)
        climbs = _CLIMBS if self.space.strategies == [OPTIMIZED] else 1
        for _ in range(climbs if leaders else 0):
            near = self.space.around([*leaders, current])
            untried = [
                prompt for prompt in near if prompt not in self.runner.tried and prompt != current
            ]
            leaders = await self._race(
                list(dict.fromkeys([*leaders, *untried])), _REFINING / climbs
            )
        return leaders

    def affordable_rows(self, prompts: Sequence[PromptSettings]) -> int:
        """Return the most rows on which all `prompts` can be tried, with the held-out paid for."""
        reserve = min(2, len(prompts)) * len(self.split.held_out)
        left, tried = self.options.budget - self.runner.requests - reserve, self.runner.tried
        return next(
            size
            for size in range(len(self.split.search), -1, -1)
            if sum(max(0, size - tried.get(prompt, 0)) for prompt in prompts) <= left
        )

    async def held_out(
        self, chosen: Candidate, current: Candidate, pool: Candidate
    ) -> list[HeldOut]:
        """Measure the choice and its rivals. Nothing that is learned here changes the choice."""
        sample = SearchSample(self.split.held_out, self._labels, self.split.sizes)
        asked: dict[PromptSettings, list[ReplayAnswer | ReplayFailure]] = {}
        found: dict[str, HeldOut] = {}
        for candidate in (chosen, current):
            prompt = candidate.prompt
            assert prompt is not None
            if prompt not in asked:
                asked[prompt] = await self.runner.ask(prompt, sample.examples)
            inputs = rule_inputs(sample, self.pool_model, asked[prompt])
            for measured in (candidate.on(sample, inputs), without_rule(prompt, sample, inputs)):
                found.setdefault(measured.name, HeldOut(measured, asked[prompt]))
        no_backend = inputs_without_backend(sample, self.pool_model)
        pool = pool.on(sample, no_backend)
        vote = replace(pool, name=VOTE_ALONE, rule=None, scores=no_backend.vote)
        return [*found.values(), HeldOut(vote, ()), HeldOut(pool, ())]

    @property
    def _labels(self) -> Sequence[str]:
        return self.pool_model.selector.pool.labels

    async def _race(self, prompts: Sequence[PromptSettings], share: float) -> list[PromptSettings]:
        async def merit(prompt: PromptSettings, size: int) -> float:
            found = await self.candidates(prompt, self.sample(size))
            return max(candidate.merit for candidate in found if self.allows(candidate))

        allowance = int(share * self.options.budget)
        most = min(len(self.split.search), max(FEWEST_ROWS, allowance // WINNERS))
        rows = range(FEWEST_ROWS, most + 1)
        return await race(prompts, merit, allowance=allowance, rows=rows, tried=self.runner.tried)
