"""The figures behind a verdict, and what a reader must know before trusting them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairshot_core.stats import GroupFigures, Plan
from fairshot_evaluator.report.contenders import Contender, Judgement, on_same_rows
from fairshot_evaluator.report.finding import points, why_unjudged
from fairshot_evaluator.report.sections.overview import in_words, verdict_on
from fairshot_evaluator.reports.document import Fact, Facts
from fairshot_evaluator.reports.text import between, listed, name, percent, quoted
from fairshot_evaluator.runs.results import Run, unnamed_differences
from fairshot_evaluator.wording import (
    counted,
    empty_cells,
    overlap,
    stray_groups,
    unanswered_part,
    warned,
)

_SETTINGS = {"pool": "the pool or its embedder", "request": "the request"}


def headline(contender: Contender) -> Facts:
    f1, worst = contender.f1, contender.worst()
    seeds = f", over {len(contender.runs)} seeds" if len(contender.runs) > 1 else ""
    return Facts(
        f"{quoted(contender.name)}{seeds}",
        [
            Fact("Macro-F1", f"{percent(f1.mean)}%", f"95% interval {between(f1.interval)}"),
            Fact("Guessing", f"{percent(worst.run.figures.chance_macro_f1)}%", "its macro-F1"),
            *_gap_facts(contender, worst),
        ],
    )


def _gap_facts(contender: Contender, worst: Judgement) -> Iterator[Fact]:
    evenness, floor = contender.evenness(worst.attribute), contender.noise_floor(worst.attribute)
    if evenness is None or floor is None:
        return
    detail, without = f"noise floor {percent(floor.mean)}", ""
    whole = contender.evenness(worst.attribute, main=False)
    if whole and worst.groups.main is not worst.groups:
        strays = listed([quoted(group) for group in worst.groups.assessment.strays])
        without = f", without {strays}"
        detail += f"{without}; {percent(whole.mean)} with all groups"
    yield Fact(f"1-GAP by {name(worst.attribute)}", f"{percent(evenness.mean)}%", detail)
    yield Fact(
        "True gap in recall",
        between(contender.true_gap(worst.attribute)),
        f"points, 95% confidence{without}",
    )
    verdict, detail = verdict_on(contender, worst.attribute)
    tolerance = points(worst.run.figures.scoring.tolerance)
    yield Fact("Verdict", verdict, detail or f"tolerance {tolerance}")


def cautions(contenders: Sequence[Contender]) -> Iterator[str]:
    if len(contenders) > 1 and (failed := [quoted(c.name) for c in contenders if c.errors]):
        yield f"Incomplete, with failed calls that count as misses: {listed(failed, most=5)}."
    if not on_same_rows(contenders):
        yield "The runs were measured on different rows, so their figures cannot be compared."
    if keys := unnamed_differences([run for each in contenders for run in each.runs]):
        settings = listed([_SETTINGS.get(key, quoted(key)) for key in keys], most=6)
        yield (
            f"The runs differ in more than their names say: in {settings}. That may be why their "
            "figures differ. Run them again under one configuration before you choose."
        )
    if len(tolerances := sorted({each.tolerance for each in contenders})) > 1:
        yield (
            f"The runs were judged at different tolerances ({listed(list(map(points, tolerances)))}"
            "), so their verdicts cannot be compared. The finding and the chart use "
            f"{points(contenders[0].tolerance)}."
        )


def run_notes(run: Run) -> Iterator[str]:
    figures, groups = run.figures, run.figures.first_attribute
    errors, unparsed, filtered = Counter[str](), Counter[str](), Counter[str]()
    for cell in groups.cells:
        errors[cell.group] += cell.errors
        unparsed[cell.group] += cell.unparsed
        filtered[cell.group] += cell.filtered
    if figures.errors:
        yield (
            f"In {quoted(run.name)}, {counted(figures.errors, 'call')} failed{_by_group(errors)}. "
            "Each is a miss."
        )
    if figures.unparsed:
        yield (
            f"In {quoted(run.name)}, {counted(figures.unparsed, 'answer')} named no "
            f"label{_by_group(unparsed)}. Each is a miss."
        )
    if figures.filtered:
        yield (
            f"In {quoted(run.name)}, a content filter blocked {counted(figures.filtered, 'row')}"
            f"{_by_group(filtered)}. Each is a miss."
        )
    yield from (f"In {quoted(run.name)}, {warning}" for warning in warned(run.warnings))
    if figures.overlap:
        yield overlap(figures.overlap, trained="baseline" in run.settings)
    for attribute, each in figures.attributes.items():
        by = f"By {name(attribute)}: " * (len(figures.attributes) > 1)
        notes = [stray_groups(each, quoted), each.gap and empty_cells(each.main, name)]
        yield from (f"{by}{note}" for note in notes if note)


def judgement(groups: GroupFigures) -> str:
    assessment = groups.assessment
    if assessment.verdict is None:
        return f"There is no gap to measure, as {why_unjudged(groups)}."
    p = assessment.p_value
    test = "too few rows for a permutation test" if p is None else f"permutation test {_p(p)}"
    sentences = [
        f"{in_words(assessment.verdict)}: the true largest gap is {between(assessment.gap_bounds)} "
        f"points ({test}).",
        *_remedies(groups),
        *filter(None, [unanswered_part(groups, quoted)]),
    ]
    if volunteered := [quoted(group) for group in assessment.volunteered]:
        sentences.append(f"The recall of {listed(volunteered)} rests on volunteered feedback.")
    if groups.no_group:
        sentences.append(f"Left out: {counted(groups.no_group, 'row')} with no group.")
    if groups.repeats:
        sentences.append(f"The verdict sets aside {counted(groups.repeats, 'repeat')} of a text.")
    return " ".join(sentences)


def _remedies(groups: GroupFigures) -> Iterator[str]:
    if (needed := groups.assessment.rows_needed) is None or groups.assessment.volunteered:
        return
    if needed.if_even:
        yield f"If recall is truly even, showing it would take {_plan(needed.if_even)}."
    if plan := needed.if_as_observed:
        side = "within" if plan.within_tolerance else "above"
        yield (
            f"If it is as seen here, showing the gap to be {side} tolerance would take "
            f"{_plan(plan)}."
        )


def _plan(plan: Plan) -> str:
    if not plan.cells:
        return "a new sample of this size"
    cell, rows = plan.cells[0], round(plan.more, 2 - len(str(plan.more)))
    total = f"about {counted(rows, 'more labelled row')}"
    where = f"{quoted(cell.label)} in {quoted(cell.group)}"
    if len(plan.cells) == 1:
        return f"{total}, of {where}"
    return f"{total} over {len(plan.cells):,} cells, starting with {cell.more:,} of {where}"


def _by_group(totals: Counter[str]) -> str:
    shares = [f"{number:,} in {quoted(group)}" for group, number in (+totals).most_common()]
    return f" ({listed(shares, most=8)})" if shares else ""


def _p(value: float) -> str:
    # Rounded down, so that a p just under 0.05 is never shown as 0.050.
    return "p < 0.001" if value < 0.001 else f"p = {int(1000 * value) / 1000:.3f}"
