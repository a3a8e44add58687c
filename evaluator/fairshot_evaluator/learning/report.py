"""What came of `learn`, in plain words and as JSON. Neither holds a live text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from fairshot_core.datasets import derived_columns
from fairshot_core.headline import Evidence, Headline, cascade_headline, headline
from fairshot_core.history import VersionFigures
from fairshot_core.stats import Outcomes, Scoring, measure
from fairshot_evaluator.learning import FEWEST_ROWS
from fairshot_evaluator.learning.agreement import Agreement
from fairshot_evaluator.learning.setups import LearnedSetup
from fairshot_evaluator.learning.steps import Step
from fairshot_evaluator.learning.traffic import MOST_CHARACTERS, Reviews
from fairshot_evaluator.learning.verdict import Comparison
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Document,
    Heading,
    InTerminal,
    Paragraph,
)
from fairshot_evaluator.reports.text import counted, listed, name, percent, quoted
from fairshot_selectors.decision.promise import GroupName

_LEFT_OUT = {
    "no_text": "with no stored text",
    "repeat": "repeating a text",
    "in_pool": "already in the pool's own file, whose label stands",
    "too_long": f"of over {MOST_CHARACTERS:,} characters",
    "unknown_label": "with a label that the task no longer has",
    "removed": "that `pool remove` took out",
    "rolled_back": "that a rollback took out (--again lets them back in)",
}
_OBJECTIONS = {
    "f1_lower": "macro-F1 is lower. Check the new labels, or review more replies",
    "group_fell": "recall falls too far{groups}. Check those labels, or review more replies",
    "may_be_luck": "so few rows cannot show that it is no worse. Review more replies",
    "contradicts_pool": "the new rows make the pool model clearly worse at the rows that people "
    "labelled earlier{groups}, so many of their labels may be wrong",
    "below_chance": "it would be right less often than guessing{groups}, so those labels may be "
    "the wrong way round",
    "volunteered": "people chose which replies to label, which favours mistakes, and it would "
    "change too many of the others. Label a random sample on the dashboard's Measure page. If your "
    'feedback is one already, set count_feedback = "representative"',
    "cascade_lost": "the present cascade would end, or ask the backend much more often. To learn "
    "all the same, first end it with `fairshot tune TASK FILE --no-cascade --write`",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Learning:
    """The whole result of a run."""

    task: str
    replies: int
    reviews: Reviews
    from_people: Step
    from_backend: Step | None
    backend_calls: int
    scoring: Scoring
    derived: tuple[str, ...] = ()
    """The attributes that the opening works out from the texts. They have no say in adopting."""

    @property
    def setup(self) -> LearnedSetup | None:
        """The set-up to adopt, if there is one."""
        return (self.from_backend and self.from_backend.setup) or self.from_people.setup

    @property
    def figures(self) -> VersionFigures:
        """What the history keeps. Taught and volunteered rows are no part of it."""
        backend = self.from_backend if self.from_backend and self.from_backend.setup else None
        step = backend or self.from_people
        usual = 0 if self.setup and self.setup.ask == "never" else 1
        figures = VersionFigures(rows=0, backend_share=(step.backend_share or [usual])[-1])
        if step.agreement:
            overall = step.agreement.groups[0]
            figures = figures.model_copy(
                update={"rows": overall.rows, "agreement": overall.agreement}
            )
        if drawn := step.drawn:
            before, after = drawn.macro_f1
            measured = {"macro_f1": after, "macro_f1_before": before, "rows": len(drawn.rows)}
            figures = figures.model_copy(
                update=measured
                | {"groups": tuple(drawn.groups), "one_minus_gap": drawn.one_minus_gap}
            )
        return figures

    def as_json(self) -> dict[str, Any]:
        reviews = self.reviews
        return {
            "task": self.task,
            "adopted": self.setup is not None,
            "replies": self.replies,
            "backend_calls": self.backend_calls,
            "from_people": _step_as_json(self.from_people)
            | {
                "corrected": reviews.corrected,
                "withdrawn": reviews.withdrawn,
                "left_out": reviews.left_out,
            },
            "from_backend": self.from_backend and _step_as_json(self.from_backend),
        }

    def report(self, *, written: bool) -> Document:
        return Document(
            title=f"Fairshot learning for {quoted(self.task)}",
            headline=Headline(*self._who_and_how_sure(), self._next_step(written)),
            opening=[InTerminal(list(self._blocks()))],
        )

    def _who_and_how_sure(self) -> tuple[str, str]:
        backend, people = self.from_backend, self.from_people
        if backend and backend.setup and backend.agreement and backend.agreement.groups:
            groups = backend.agreement.groups
            return cascade_headline(
                calls=groups[0].backend_share,
                limit=backend.agreement.limit,
                texts=groups[0].rows,
                lost={each.name: 1 - each.agreement for each in groups},
                harm="get another answer than the model would have given",
            )
        if (comparison := people.comparison) is None:
            return (
                "Nothing new is known of who is served worse, since there "
                + ("are too few" if people.new_rows else "are no")
                + " new labels from people.",
                "No set-up was compared on people’s labels, so this is no sign that all is well.",
            )
        if (drawn := people.drawn) is None:
            wins, losses = comparison.changes
            return (
                "Nobody can tell from these labels who is served worse, but of "
                f"{counted(len(comparison.rows), 'text')}, the new set-up puts {wins:,} right and "
                f"gets {losses:,} wrong that were right.",
                "The texts were picked by people or as hard ones, so they do not stand for your "
                "traffic: only a random sample does.",
            )
        after, before = (self._evidence(drawn, said) for said in (drawn.after, drawn.before))
        finding, certainty, _ = headline(after, before).under("With the new set-up")
        return finding, certainty

    def _evidence(self, comparison: Comparison, predicted: Sequence[str | None]) -> Evidence:
        rows = comparison.rows
        texts = [row.text for row in rows]
        attributes = dict.fromkeys(attribute for row in rows for attribute in row.groups)
        outcomes = Outcomes(
            gold=[row.label for row in rows],
            predicted=predicted,
            multi_label=comparison.space.multi_label,
            groups={key: [row.groups.get(key) for row in rows] for key in attributes}
            | derived_columns(texts, self.derived, self.scoring.min_support, quiet=True),
            derived=self.derived,
        )
        return Evidence.of(measure(outcomes, self.scoring), self.task)

    def _next_step(self, written: bool) -> str:
        if written:
            return (
                "The new set-up has been adopted: watch it on the dashboard, and undo it if need "
                f"be with `fairshot rollback {self.task}`."
            )
        if self.setup:
            return "The new set-up passes, and is not yet adopted: to do so, add `--write`."
        if any(
            step and step.outcome == "refused" for step in (self.from_people, self.from_backend)
        ):
            return "The present set-up stays, since the new one does not pass: see below why."
        if self.from_backend:
            return "The present set-up stays: let it serve more texts, and run this again."
        more = self.from_people.more_needed or FEWEST_ROWS
        return f"Review at least {counted(more, 'more text')} on the dashboard, and run this again."

    def _blocks(self) -> Iterator[Block]:
        if self.from_backend is None:
            yield from self._from_people()
        else:
            yield Heading("From people")
            yield from self._from_people()
            yield Heading("From the backend")
            yield from _from_backend(self.from_backend)
        yield Paragraph(f"This run made {counted(self.backend_calls, 'call')} to the backend.")

    def _from_people(self) -> Iterator[Block]:
        step, reviews = self.from_people, self.reviews
        said = [
            f"The ledger has {self.replies:,} replies. They give "
            f"{counted(step.new_rows, 'new row')} with a person's label."
        ]
        if reviews.corrected:
            said.append(f"Of those, {reviews.corrected:,} correct a row that was learned earlier.")
        if reviews.withdrawn:
            said.append(
                f"Labels have been taken back from {counted(reviews.withdrawn, 'learned row')}."
            )
        if reviews.left_out:
            reasons = [f"{rows:,} {_LEFT_OUT[why]}" for why, rows in reviews.left_out.items()]
            said.append(f"Left out: {'; '.join(reasons)}.")
        if step.outcome == "too_few_rows":
            said.append(
                f"That is too few for a new comparison. It needs {step.more_needed:,} more."
            )
        if reviews.outdated and not step.setup:
            said.append(
                "Until a set-up is adopted, those rows keep their labels. To drop them now, run: "
                f"fairshot pool remove {self.task} {' '.join(reviews.outdated)}"
            )
        yield Paragraph(" ".join(said))
        if step.comparison:
            yield from _compared(step.comparison, len(step.taught))
            if step.volunteered:
                yield Paragraph(
                    f"People chose to label {len(step.volunteered):,} of these. Such rows favour "
                    "the old set-up's mistakes, so the true gain is smaller."
                )
            if step.backend_share:
                yield Paragraph(_share_of_calls(step.backend_share))
            what = "the new rows and a newly fitted rule" if step.refitted else "the new rows"
            capped = step.outcome == "refused" and step.budget_spent
            more = " A higher --budget would compare on more of them." * capped
            yield Paragraph(_decision(step, f"The set-up with {what}") + more)


def _compared(comparison: Comparison, taught: int) -> Iterator[Block]:
    wins, losses = comparison.changes
    hard = f" The teaching queue chose {taught:,} as hard, so live figures will differ." * bool(
        taught
    )
    yield Paragraph(
        f"Compared on {counted(len(comparison.rows), 'reviewed row')}, each decided without itself "
        f"or its near copies. The new set-up puts {wins:,} right, and gets {losses:,} wrong that "
        f"were right.{hard}"
    )
    rows = [["Macro-F1", f"{len(comparison.rows):,}", *map(percent, comparison.macro_f1)]]
    rows += [
        [
            f"Recall, {_group((each.attribute, each.group))}",
            f"{each.rows:,}",
            percent(each.before),
            percent(each.after),
        ]
        for each in comparison.groups
    ]
    yield DataTable.plain(["Percent", "Rows", "Before", "After"], rows)


def _from_backend(step: Step) -> Iterator[Block]:
    said = f"The backend's own answers give {counted(step.new_rows, 'new model-labelled row')}."
    agreement = step.agreement
    if step.outcome == "too_few_rows":
        said += f" A new cascade needs at least {step.more_needed:,} more requests."
        said += _missing(agreement.missing_rows) if agreement else ""
    elif agreement and not agreement.setup:
        said += (
            f" On a random sample of {agreement.rows:,}, the pool model differs from the backend "
            f"too often for a limit of {agreement.limit:g}, even where it is surest. Wait for more "
            "traffic, or raise --max-group-loss."
        )
    yield Paragraph(said)
    if not (agreement and agreement.setup and agreement.setup.rule and step.backend_share):
        return
    yield _agreement_table(agreement)
    assert agreement.setup.rule.cascade is not None
    yield Paragraph(
        f"{agreement.setup.rule.cascade.promise} That is a promise of agreement, and not of being "
        f"right. {_share_of_calls(step.backend_share)}"
    )
    if step.comparison:
        yield from _compared(step.comparison, len(step.taught))
    if step.verdict.objection == "cascade_lost":
        yield Paragraph("This cascade is not adopted, since the one from `tune` saves more calls.")
    else:
        yield Paragraph(_decision(step, "This cascade"))


def _agreement_table(agreement: Agreement) -> DataTable:
    rows = [
        [
            _group(each.name) if each.name else "All",
            f"{each.rows:,}",
            *map(percent, (each.backend_share, each.agreement, each.bound)),
        ]
        for each in agreement.groups
    ]
    return DataTable.plain(["Random sample", "Rows", "Calls", "Agree", "Differ at most"], rows)


def _missing(missing: Mapping[GroupName | None, Mapping[str, int]]) -> str:
    if not missing:
        return ""
    group, labels = max(missing.items(), key=lambda pair: sum(pair[1].values()))
    whose = f" in {_group(group)}" if group else ""
    return (
        f" The backend has too seldom answered {listed(list(map(name, labels)))}{whose}. "
        "A higher --max-group-loss needs fewer."
    )


def _share_of_calls(shares: tuple[float, float]) -> str:
    before, after = map(percent, shares)
    return f"About {after}% of requests would reach the backend, against {before}% now."


def _decision(step: Step, subject: str) -> str:
    if (objection := step.verdict.objection) is None:
        passed = ": F1 is no lower, and no recorded group falls by more than `tolerance`"
        return f"{subject} passes{passed if step.comparison else ''}."
    groups = listed(list(map(_group, step.verdict.groups))) if step.verdict.groups else ""
    why = _OBJECTIONS[objection].format(groups=groups and f" ({groups})")
    return f"{subject} is not adopted, since {why}."


def _group(group: GroupName) -> str:
    return "=".join(map(name, group))


def _step_as_json(step: Step) -> dict[str, Any]:
    comparison, agreement = step.comparison, step.agreement
    rule = agreement and agreement.setup and agreement.setup.rule
    before, after = step.backend_share or (None, None)
    return {
        "outcome": step.outcome,
        "new_rows": step.new_rows,
        "more_needed": step.more_needed,
        "objection": step.verdict.objection,
        "refitted": step.refitted,
        "backend_share_before": before,
        "backend_share": after,
        "comparison": comparison
        and {
            "rows": len(comparison.rows),
            "taught": len(step.taught),
            "volunteered": len(step.volunteered),
            **dict(zip(("macro_f1_before", "macro_f1"), comparison.macro_f1, strict=True)),
            **dict(zip(("wins", "losses"), comparison.changes, strict=True)),
            "groups": [group.model_dump() for group in comparison.groups],
        },
        "cascade": agreement
        and {
            "max_group_loss": agreement.limit,
            "rows": agreement.rows,
            "promise": rule and rule.cascade and rule.cascade.promise,
            "groups": list(map(asdict, agreement.groups)),
        },
    }
