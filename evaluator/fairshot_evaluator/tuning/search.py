"""The course of a search: race, refine, judge the finalists, and measure on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairshot_core.records import Dataset
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.tuning import entrants
from fairshot_evaluator.tuning.asking import Asker
from fairshot_evaluator.tuning.choosing import choose
from fairshot_evaluator.tuning.combining import Combiner
from fairshot_evaluator.tuning.criteria import Sample
from fairshot_evaluator.tuning.entrants import Entrant
from fairshot_evaluator.tuning.evidence import Evidence
from fairshot_evaluator.tuning.options import Options
from fairshot_evaluator.tuning.outcome import HeldOut, Outcome
from fairshot_evaluator.tuning.prompts import Prompt, Space
from fairshot_evaluator.tuning.racing import WINNERS, race
from fairshot_evaluator.tuning.rows import FEWEST_ROWS, Dealt, deal
from fairshot_selectors.decision.rule import Rule
from fairshot_selectors.strategies import OPTIMIZED

# Shares of the budget. The finalists get all that the others leave.
_HELD_OUT, _OPENING, _REFINING = 0.16, 0.25, 0.2
_CLIMBS = 3


async def search(
    dev: Dataset,
    space: Space,
    asker: Asker,
    evidence: Evidence,
    options: Options,
    rule: Rule | None,
) -> Outcome:
    """`rule` is the task's own, if it has one that is still valid."""
    dealt = deal(
        dev,
        evidence,
        most_held_out=int(_HELD_OUT * options.budget / 2),
        most=options.budget // 2,
        seed=options.seed,
    )
    course = _Course(dealt, space, asker, evidence, options)
    prompts = list(dict.fromkeys([space.current, *await course.leaders()]))
    sample = course.sample(course.affordable_rows(prompts))
    finalists = [it for prompt in prompts for it in await course.entrants(prompt, sample)]
    current = finalists[0]
    if rule is not None:
        combiner = Combiner(rule.for_answers, rule.for_probabilities, rule.unjudged)
        said = entrants.sources(sample, evidence, await asker.first(space.current, sample.examples))
        current = replace(current, name=f"{current.name} + current rule", combiner=combiner)
        current = current.on(sample, said)
        finalists.insert(0, current)
    allowed = [it for it in finalists if course.allows(it, stays=it is current)]
    if options.keep_prompt and rule is not None:
        allowed.remove(current)
    choice = choose(allowed, current, options.max_f1_loss)
    no_llm = entrants.without_llm(sample, evidence)
    return Outcome(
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
class _Course:
    dealt: Dealt
    space: Space
    asker: Asker
    evidence: Evidence
    options: Options

    @property
    def untried(self) -> list[str]:
        """The strategies that the budget did not reach."""
        tried = {prompt.strategy for prompt in self.asker.tried}
        return [it for it in self.space.strategies if it not in tried]

    def sample(self, size: int) -> Sample:
        return Sample(self.dealt.search[:size], self._labels, self.dealt.sizes)

    def allows(self, entrant: Entrant, *, stays: bool = False) -> bool:
        """A strategy that needs the group may stay as it is, even where none may be brought in."""
        assert entrant.prompt is not None
        asked_for = entrant.prompt.strategy in self.space.strategies or self.options.keep_prompt
        asked_for |= stays and not self.options.strategies
        return asked_for and self.options.rule in (None, entrant.combiner is not None)

    async def entrants(self, prompt: Prompt, sample: Sample) -> list[Entrant]:
        results = await self.asker.first(prompt, sample.examples)
        said = entrants.sources(sample, self.evidence, results)
        plain = entrants.unruled(prompt, sample, said)
        return [plain] if self.options.rule is False else [plain, *entrants.ruled(plain, said)]

    async def leaders(self) -> list[Prompt]:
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

    def affordable_rows(self, prompts: Sequence[Prompt]) -> int:
        """The most on which all of `prompts` can be tried, leaving the held-out rows paid for."""
        reserve = min(2, len(prompts)) * len(self.dealt.held_out)
        left, tried = self.options.budget - self.asker.requests - reserve, self.asker.tried
        return next(
            size
            for size in range(len(self.dealt.search), -1, -1)
            if sum(max(0, size - tried.get(it, 0)) for it in prompts) <= left
        )

    async def held_out(self, chosen: Entrant, current: Entrant, pool: Entrant) -> list[HeldOut]:
        """The choice first. Nothing that is learned here changes it."""
        sample = Sample(self.dealt.held_out, self._labels, self.dealt.sizes)
        asked: dict[Prompt, list[Answer | Failure]] = {}
        found: dict[str, HeldOut] = {}
        for entrant in (chosen, current):
            prompt = entrant.prompt
            assert prompt is not None
            if prompt not in asked:
                asked[prompt] = await self.asker.ask(prompt, sample.examples)
            said = entrants.sources(sample, self.evidence, asked[prompt])
            for each in (entrant.on(sample, said), entrants.unruled(prompt, sample, said)):
                found.setdefault(each.name, HeldOut(each, asked[prompt]))
        silence = entrants.no_sources(sample, self.evidence)
        pool = pool.on(sample, silence)
        vote = replace(pool, name=entrants.VOTE_ALONE, combiner=None, scores=silence.vote)
        return [*found.values(), HeldOut(vote, ()), HeldOut(pool, ())]

    @property
    def _labels(self) -> Sequence[str]:
        return self.evidence.selector.pool.labels

    async def _race(self, prompts: Sequence[Prompt], share: float) -> list[Prompt]:
        async def merit(prompt: Prompt, size: int) -> float:
            found = await self.entrants(prompt, self.sample(size))
            return max(it.merit for it in found if self.allows(it))

        allowance = int(share * self.options.budget)
        most = min(len(self.dealt.search), max(FEWEST_ROWS, allowance // WINNERS))
        rows = range(FEWEST_ROWS, most + 1)
        return await race(prompts, merit, allowance=allowance, rows=rows, tried=self.asker.tried)
