"""The two steps of `learn`: from people's labels, and then from the backend's answers.

Each proposes a set-up, and either adopts it or says why not. Nothing is written here.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from fairshot_core.datasets import with_derived
from fairshot_core.derived import DERIVABLE
from fairshot_core.learned import Learned, LearnedRow
from fairshot_core.records import Dataset, Example
from fairshot_evaluator.learning import FEWEST_ROWS, LearningOptions, default_disagreement
from fairshot_evaluator.learning.agreement import Agreement, certify_agreement
from fairshot_evaluator.learning.answers import Asker, Refusal
from fairshot_evaluator.learning.setups import LearnedSetup
from fairshot_evaluator.learning.traffic import LiveText, Past, Reviews, Traffic, lesson
from fairshot_evaluator.learning.verdict import (
    ODDS,
    Comparison,
    Verdict,
    judge,
    judge_against_chance,
    judge_on_pool,
)
from fairshot_evaluator.sweep import digest
from fairshot_evaluator.tuning.sample import shuffled
from fairshot_selectors.decision.cascade import pool_answers, threshold_today
from fairshot_selectors.decision.certification import Trial, relatives, shots_digest
from fairshot_selectors.decision.promise import Cascade
from fairshot_selectors.decision.rule import BackendAnswer, fingerprint
from fairshot_selectors.questions import questions_of

Answers = dict[str, BackendAnswer | None]
Outcome = Literal["adopted", "refused", "too_few_rows", "nothing_new"]

_FEWEST_FOR_A_RULE = 50
_MOST_FITTED_ON = 2000
_MOST_CHECKED = 5000
_MOST_UNREVIEWED, _MOST_TIMES = 200, 500
_OLD_ROWS_PER_NEW = 3
# A try costs calls, and an adoption a version in the history, so each waits for some growth.
_GROWTH_FOR_ANOTHER_TRY, _GROWTH_FOR_ANOTHER_CASCADE = 1 / 6, 1 / 50
_MOST_CALLS_ADDED = 0.1
_SAMPLE_KEPT_UP = 500
_MOST_FOR_FIRST_SHOTS = 72
_FEWEST_TO_HAVE_FALLEN = 30  # In a smaller group, a row or two make a fall.


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """What came of one step."""

    outcome: Outcome
    new_rows: int
    setup: LearnedSetup | None = None
    """The set-up that it adopts."""
    more_needed: int = 0
    verdict: Verdict = field(default_factory=Verdict)
    comparison: Comparison | None = None
    """On gold labels."""
    taught: frozenset[str] = frozenset()
    """The ids of the compared rows that the teaching queue chose."""
    volunteered: frozenset[str] = frozenset()
    """Those that people chose to label, which favour the old set-up's mistakes."""
    budget_spent: bool = False
    """Whether more new rows could have been compared."""
    refitted: bool = False
    backend_share: tuple[float, float] | None = None
    """Before and after, where there is a cascade."""
    agreement: Agreement | None = None

    @property
    def drawn(self) -> Comparison | None:
        """The comparison on the randomly drawn rows alone, if there are enough of them."""
        if (whole := self.comparison) is None:
            return None
        drawn = whole.among({row.id for row in whole.rows} - self.taught - self.volunteered)
        return drawn if len(drawn.rows) >= FEWEST_ROWS else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Learner:
    """What both steps work from."""

    traffic: Traffic
    past: Past
    serving: str
    """The hash of the set-up that the task has now."""
    build: Callable[[LearnedSetup, Learned], LearnedSetup]
    """Gives a set-up with other learned rows, and its rule and settings carried over."""
    asker: Asker
    options: LearningOptions
    tolerance: float
    min_support: int

    async def from_people(self, current: LearnedSetup, reviews: Reviews) -> Step:
        """Take in the reviews, with a new rule or the old one, if either does no worse."""
        count, memory = len(reviews.new), self.asker.memory
        tried = {digest([row.reply, row.label])[:12] for row in reviews.new}
        refusal = (
            memory.refusal if memory.refusal and memory.refusal.setup == self.serving else None
        )
        if not count:
            return Step(outcome="nothing_new", new_rows=0)
        if count < FEWEST_ROWS:
            return Step(outcome="too_few_rows", new_rows=count, more_needed=FEWEST_ROWS - count)
        if refusal and tried != refusal.rows:
            wanted = math.floor(_GROWTH_FOR_ANOTHER_TRY * len(refusal.rows))
            if (more := wanted - len(tried ^ refusal.rows)) > 0:
                return Step(outcome="too_few_rows", new_rows=count, more_needed=more)

        by_model = [row for row in current.learned.rows if row.labelled_by == "model"]
        rows = (*reviews.rows, *by_model)
        kept = self.build(current, current.learned.model_copy(update={"rows": rows}))
        new, old = self._unseen(current, kept, reviews.new)
        if len(new) < FEWEST_ROWS:
            return Step(outcome="too_few_rows", new_rows=count, more_needed=FEWEST_ROWS - len(new))
        # A new rule may show its worth on earlier rows too, if the old one was not fitted on them.
        first_rule = not (current.rule and current.rule.overrules)
        spare = [row for row in old if first_rule or row.id in self.past.since_rule]
        compared = [*new, *spare[: _OLD_ROWS_PER_NEW * len(new)]][: self.options.calls_per_part]
        before, after = await self._answers(current, kept, compared)
        compared = [row for row in compared if row.id in before and row.id in after]
        fitted_on = list({row.id: row for row in (*compared, *new, *old)}.values())

        volunteered = self._volunteered(reviews.rows) & {row.id for row in fitted_on}
        # Among complaints the backend is nearly always wrong, and a rule would learn just that.
        if (
            len(asked_for := [row for row in fitted_on if row.id not in volunteered])
            >= _FEWEST_FOR_A_RULE
        ):
            fitted_on = asked_for

        proposals, enough = [kept], len(fitted_on) >= _FEWEST_FOR_A_RULE
        if enough and len({row.label for row in fitted_on}) > 1 and not _certified_on_gold(current):
            proposals.insert(0, self._refitted(kept, fitted_on[:_MOST_FITTED_ON], after))
        on_pool, steps = _on_pool(current, kept, changed=reviews.new), []
        # Shots nearly always help a task that has none, so its first few tries need less proof.
        had_shots = bool(current.prompting.selector.pool.examples)
        first_shots = not had_shots and count <= _MOST_FOR_FIRST_SHOTS
        for proposal in proposals:
            served = await self._with_cascade(current, proposal)
            comparison = Comparison(
                compared,
                current.decide(compared, before),
                (served or proposal).decide(compared, after),
                current.space,
            )
            verdict = judge(
                comparison,
                tolerance=self.tolerance,
                min_support=self.min_support,
                fell_before=refusal.groups if refusal else (),
                odds=1 if first_shots and proposal is kept else ODDS,
            )
            sound = comparison.among({row.id for row in compared} - volunteered)
            if not verdict.objection:
                verdict = judge_against_chance(sound)
            if not verdict.objection and len(sound.rows) < len(compared):
                verdict = await self._beyond_complaints(
                    current, served or proposal, comparison, sound
                )
            shares = None
            if served and current.certification:
                shares = _backend_share(current), _backend_share(served)
            if not served or (
                shares and shares[1] > max(2 * shares[0], shares[0] + _MOST_CALLS_ADDED)
            ):
                verdict = verdict if verdict.objection else Verdict("cascade_lost")
            verdict = on_pool if on_pool.objection else verdict
            steps.append(
                Step(
                    outcome="refused" if verdict.objection else "adopted",
                    new_rows=count,
                    setup=None if verdict.objection else served,
                    verdict=verdict,
                    comparison=comparison,
                    taught=frozenset(row.id for row in compared if self._taught(row)),
                    volunteered=frozenset(row.id for row in compared if row.id in volunteered),
                    budget_spent=len(new) > self.options.calls_per_part,
                    refitted=proposal is not kept,
                    backend_share=shares,
                )
            )
        best = max(steps, key=_merit)
        if best.outcome == "refused" and best.comparison:
            sizes = {name: len(own.rows) for name, own in best.comparison.by_group()}
            fell = {
                name for name in best.verdict.groups if sizes.get(name, 0) >= _FEWEST_TO_HAVE_FALLEN
            }
            groups = fell | (refusal.groups if refusal else set())
            memory.refusal = Refusal(setup=self.serving, rows=tried, groups=groups)
        return best

    async def from_backend(self, current: LearnedSetup) -> Step:
        """Train the pool model on the backend's answers, and certify how far it agrees with them.

        A cascade that is certified replaces the last one even if it saves less. To keep only those
        that save more would be to keep the lucky ones.
        """
        cascade = current.rule.cascade if current.rule else None
        own_limit = cascade.max_group_loss if cascade and cascade.by_agreement else None
        # Each of several labels is a choice between two answers.
        labels = 2 if current.space.multi_label else len(current.space.labels)
        limit = self.options.max_group_loss or own_limit or default_disagreement(labels)
        sampled = await self._sample(current)
        by_people = [row for row in current.learned.rows if row.labelled_by == "person"]
        by_model = self.traffic.model_labelled(sampled, by_people)
        had = set(map(lesson, current.learned.rows))
        count = sum(lesson(row) not in had for row in by_model)
        wanted = max(FEWEST_ROWS, math.ceil(_GROWTH_FOR_ANOTHER_CASCADE * len(by_model)))
        more = FEWEST_ROWS - len(sampled)
        if current.certification and limit == own_limit:
            if not count:
                return Step(outcome="nothing_new", new_rows=0)
            more = max(more, wanted - count)
        if more > 0:
            return Step(outcome="too_few_rows", new_rows=count, more_needed=more)

        rows = (*by_people, *by_model)
        trained = self.build(current, current.learned.model_copy(update={"rows": rows}))
        sample = _with_promised(_as_examples(sampled, trained), cascade, self.min_support)
        agreement = certify_agreement(trained, sample, limit)
        step = Step(outcome="refused", new_rows=count, agreement=agreement)
        if missing := agreement.missing_rows:
            more = max(sum(labels.values()) for labels in missing.values())
            return replace(step, outcome="too_few_rows", more_needed=more)
        if (served := agreement.setup) is None:
            return step
        shares = _backend_share(current), agreement.groups[0].backend_share
        step = replace(step, backend_share=shares, comparison=self._on_gold(current, served))
        verdict = _on_pool(current, served, changed=())
        if step.comparison and not verdict.objection:
            tolerance, support = self.tolerance, self.min_support
            verdict = judge(step.comparison, tolerance=tolerance, min_support=support, odds=0)
            step = replace(
                step, taught=frozenset(row.id for row in step.comparison.rows if self._taught(row))
            )
        if _certified_on_gold(current) and shares[1] >= shares[0]:
            verdict = Verdict("cascade_lost")
        if verdict.objection:
            return replace(step, verdict=verdict)
        return replace(step, outcome="adopted", setup=served)

    async def _beyond_complaints(
        self, current: LearnedSetup, proposed: LearnedSetup, whole: Comparison, sound: Comparison
    ) -> Verdict:
        """Judge without trusting the volunteered rows to be typical.

        Either the other rows pass by themselves, or the gain outweighs every change to the replies
        that nobody reviewed, each of which is taken to have been right.
        """
        limits = partial(judge, tolerance=self.tolerance, min_support=self.min_support)
        if len(sound.rows) >= FEWEST_ROWS and not limits(sound).objection:
            return Verdict()
        drawn, to_one = self.traffic.unreviewed(
            min(_MOST_UNREVIEWED, self.options.calls_per_part // 2)
        )
        rows = [live.unlabelled() for live in drawn]
        before, after = await self._answers(current, proposed, rows)
        rows = [row for row in rows if row.id in before and row.id in after]
        served = zip(rows, current.decide(rows, before), strict=True)
        rows = [replace(row, label=label) for row, label in served if label is not None]
        if not rows:
            return Verdict("volunteered") if drawn else Verdict()
        others = Comparison(
            rows, [row.label for row in rows], proposed.decide(rows, after), current.space
        )
        times = min(math.ceil(to_one * len(whole.rows) / len(rows)), _MOST_TIMES)
        return (
            Verdict("volunteered")
            if limits(whole + others * times, odds=0).objection
            else Verdict()
        )

    def _volunteered(self, rows: Sequence[LearnedRow]) -> set[str]:
        """The ledger knows best, as long as it has the row."""
        gone = (row for row in rows if row.reply not in self.traffic.reviewed)
        return self.traffic.volunteered | {row.reply for row in gone if row.volunteered}

    def _taught(self, row: Example) -> bool:
        """A row that has left the ledger is not known to be a random draw."""
        live = self.traffic.reviewed.get(row.id)
        return live is None or live.taught

    def _unseen(
        self, current: LearnedSetup, proposed: LearnedSetup, new: Sequence[LearnedRow]
    ) -> tuple[list[Example], list[Example]]:
        """Return the new rows and the earlier ones that both set-ups can decide without knowing.

        Each family of near copies gives one. The randomly drawn come first.
        """
        by_people = [row for row in proposed.learned.rows if row.labelled_by == "person"]
        fresh = {row.reply for row in new}
        rows = shuffled(_as_examples(by_people, proposed), seed=0)
        rows.sort(key=lambda row: (row.id not in fresh, self._taught(row)))
        families, known = relatives([row.text for row in rows], current.prompting.selector)
        first: dict[int, Example] = {}
        for row, family, relative in zip(rows, families, known, strict=True):
            if relative in (None, row.text) and proposed.prompting.selector.holds(row.text):
                first.setdefault(family, row)
        unseen = first.values()
        return [row for row in unseen if row.id in fresh], [
            row for row in unseen if row.id not in fresh
        ]

    async def _answers(
        self, current: LearnedSetup, proposed: LearnedSetup, rows: Sequence[Example]
    ) -> tuple[Answers, Answers]:
        """Return the backend's answers under the old shots and under the new.

        A replay lacks the application's own prompt. So where the new shots make no difference to
        it, the live answer stands for both sides.
        """
        if current.ask == "never":
            return dict.fromkeys(row.id for row in rows), dict.fromkeys(row.id for row in rows)
        after = await self.asker.ask(proposed.prompting, rows)
        live = {
            row.id: served.said
            for row in rows
            if (served := self.traffic.reviewed.get(row.id)) and served.setup == self.serving
        }
        before = {
            row: answer
            for row, answer in after.items()
            if answer and answer.label is not None and answer.label == live.get(row)
        }
        others = [row for row in rows if row.id in after and row.id not in before]
        replayed = await self.asker.ask(current.prompting, others)
        for row, old in replayed.items():
            new = after[row]
            if old and new and old.label == new.label and live.get(row) is not None:
                replayed[row] = after[row] = BackendAnswer(live[row])
        return {**before, **replayed}, after

    def _known_answer(self, row: Example) -> BackendAnswer | None:
        live = self.traffic.reviewed.get(row.id)
        remembered = self.asker.memory.latest(row.id)
        said = live.said if live else None
        if said is not None and not (remembered and remembered.label == said):
            return BackendAnswer(said)
        return remembered

    def _refitted(
        self, setup: LearnedSetup, rows: Sequence[Example], replayed: Answers
    ) -> LearnedSetup:
        answers = [
            replayed[row.id] if row.id in replayed else self._known_answer(row) for row in rows
        ]
        chosen = [self._taught(row) or row.id in self.traffic.volunteered for row in rows]
        return setup.refitted(rows, answers, chosen)

    async def _with_cascade(
        self, current: LearnedSetup, proposal: LearnedSetup
    ) -> LearnedSetup | None:
        """Certify the present cascade again for `proposal`. Returns None if that cannot be done."""
        kept, cascade = current.certification, current.rule and current.rule.cascade
        if not (kept and cascade):
            ends = proposal.ask == "when-unsure" and proposal.judges
            return replace(proposal, ask="always") if ends else proposal
        if cascade.by_agreement:
            rows = [
                Example(id=row.reply, text=row.text, label=row.label, groups=row.groups)
                for row in kept.rows
            ]
            return certify_agreement(proposal, rows, cascade.max_group_loss).setup

        assert proposal.rule is not None
        model, prompting = proposal.pool.model, proposal.prompting
        holds = model.selector.training.holds
        leave_outs = [row.text if holds(row.text) else None for row in kept.rows]
        trial = Trial.of(kept.rows, leave_outs, [each.as_rule() for each in kept.judges], model)
        at_risk = np.flatnonzero(trial.wrong & (trial.confidence >= cascade.threshold)).tolist()
        at_risk.sort(key=lambda at: -trial.confidence[at])
        stale = {}
        for at in at_risk:
            row = kept.rows[at]
            shots = shots_digest(prompting.shots_for(row.text, row.groups, leave_outs[at]))
            if shots != row.shots and not trial.was_lost(at, row):
                asked = Example(
                    id=digest(row.text), text=row.text, label=row.label, groups=row.groups
                )
                stale[at] = asked, shots
        waiting = [row for row, _ in stale.values()][: self.options.calls_per_part]
        answers, certifying = await self.asker.ask(prompting, waiting), list(kept.rows)
        for at, (asked, shots) in stale.items():
            if answer := answers.get(asked.id):
                certifying[at] = certifying[at].model_copy(
                    update={"answer": answer, "shots": shots}
                )
        kept = kept.model_copy(update={"rows": tuple(certifying)})
        if (threshold := threshold_today(cascade, kept, model, prompting.shots_for)) is None:
            return None
        cascade = replace(cascade, threshold=threshold, pool=model.selector.fingerprint)
        rule = replace(proposal.rule, cascade=cascade)
        kept = kept.model_copy(update={"rule": fingerprint(rule)})
        return replace(proposal, rule=rule, certification=kept)

    async def _sample(self, current: LearnedSetup) -> list[LearnedRow]:
        """Return a random sample of requests with the backend's labels, and ask for any missing."""
        wanted = (
            min(len(current.certification.rows), _SAMPLE_KEPT_UP) if current.certification else 0
        )
        sample = self.traffic.random_sample(wanted, self.options.calls_per_part)
        unasked = [live.unlabelled() for live in sample if not live.asked]
        answers = await self.asker.ask(current.prompting, unasked, any_shots=True)

        def label_of(live: LiveText) -> str | None:
            answer = answers.get(live.reply)
            return answer.label if answer else live.said

        rows = [
            live.learned(label, self.past.model)
            for live in sample
            if (label := label_of(live)) is not None
        ]
        return [row for row in rows if lesson(row) not in self.past.rolled_back]

    def _on_gold(self, current: LearnedSetup, proposed: LearnedSetup) -> Comparison | None:
        """Compare on the reviewed rows whose answer is known, at no call, if there are enough."""
        typical = (
            live
            for live in self.traffic.reviewed.values()
            if live.reply not in self.traffic.volunteered
        )
        rows = [live.learned(live.gold) for live in typical if live.gold is not None]
        examples = shuffled(_as_examples(rows, proposed), seed=0)[:_MOST_FITTED_ON]
        texts = [row.text for row in examples]
        _, before = relatives(texts, current.prompting.selector)
        families, after = relatives(texts, proposed.prompting.selector)
        unseen = {
            family: row
            for row, family, *known in zip(examples, families, before, after, strict=True)
            if set(known) <= {None, row.text} and self._known_answer(row)
        }
        if len(compared := list(unseen.values())) < FEWEST_ROWS:
            return None
        answers = {row.id: self._known_answer(row) for row in compared}
        return Comparison(
            compared,
            current.decide(compared, answers),
            proposed.decide(compared, answers),
            current.space,
        )


def _as_examples(rows: Sequence[LearnedRow], setup: LearnedSetup) -> list[Example]:
    """Give each row its reply for an id, and its groups as the pool spells them."""
    pool, space = setup.prompting.selector.training.pool, setup.space
    groups = {frozenset(row.groups.items()): row.groups for row in rows}
    spelled = {row.id: row.groups for row in pool.examples}
    groups |= {
        frozenset(row.groups.items()): dict(spelled[row.id]) for row in rows if row.id in spelled
    }
    return [
        Example(
            id=row.reply,
            text=row.text,
            label=label,
            groups=groups[frozenset(row.groups.items())],
        )
        for row in rows
        if (label := space.find(row.label)) is not None
    ]


def _with_promised(rows: list[Example], cascade: Cascade | None, min_support: int) -> list[Example]:
    """Give the rows the derived attributes that `cascade` has a promise for, so that it lasts."""
    promised = {attribute for attribute, _, _ in cascade.disagreements} if cascade else set()
    given = tuple({attribute for row in rows for attribute in row.groups})
    dataset = Dataset(source="", examples=tuple(rows), labels=(), attributes=given)
    wanted = [name for name in DERIVABLE if name in promised]
    return list(with_derived(dataset, wanted, min_support, quiet=True).examples)


def _certified_on_gold(setup: LearnedSetup) -> bool:
    """Such a cascade holds for its own rule only, so `learn` keeps that."""
    return setup.certification is not None and setup.certification.labelled_by == "person"


def _backend_share(setup: LearnedSetup) -> float:
    """Estimate the share of requests that reach the backend, on the cascade's own rows."""
    if not (setup.certification and setup.certification.rows):
        return 1.0
    texts = [row.text for row in setup.certification.rows]
    answers = pool_answers(setup.pool.model, setup.rule, texts, texts)
    return sum(answer.confidence < (setup.threshold or 0) for answer in answers) / len(texts)


def _on_pool(
    current: LearnedSetup, proposed: LearnedSetup, changed: Sequence[LearnedRow]
) -> Verdict:
    """Compare the two pool models on the person-labelled rows that both have, each left out."""
    holds, corrected = proposed.prompting.selector.holds, {row.text for row in changed}
    rows = shuffled(current.prompting.selector.pool.examples, seed=0)[:_MOST_CHECKED]
    rows = [row for row in rows if holds(row.text) and row.text not in corrected]
    if not rows:
        return Verdict()
    texts, questions = [row.text for row in rows], questions_of(current.space)
    before, after = (
        list(map(questions.cell, questions.best(pool.model.logits(texts, texts).sum(axis=1))))
        for pool in (current.pool, proposed.pool)
    )
    return judge_on_pool(Comparison(rows, before, after, current.space))


def _merit(step: Step) -> tuple[bool, float]:
    assert step.comparison is not None
    return step.outcome == "adopted", step.comparison.macro_f1[1]
