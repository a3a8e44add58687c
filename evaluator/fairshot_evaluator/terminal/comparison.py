"""Two runs on the same rows: the differences, their test, and the rows that flipped."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from rich.text import Text

from fairshot_core.stats.paired import Change
from fairshot_evaluator.deciding.comparison import Comparison, Flip
from fairshot_evaluator.reports.terminal import facts, heading, joined, note_lines, table
from fairshot_evaluator.reports.text import figure, p_value
from fairshot_evaluator.wording import counted, stray_groups

_LONGEST_TEXT = 160
_WITHOUT_LABEL = {None: "a failed call", "unparsed": "no label", "filtered": "a filtered call"}


def render_comparisons(comparisons: Sequence[Comparison], width: int) -> Text:
    return joined([line for each in comparisons for line in ("", *_lines(each, width))][1:])


def _lines(comparison: Comparison, width: int) -> Iterator[str | Text]:
    first, second, flipped = comparison.first, comparison.second, comparison.flipped
    yield heading(f"From {first.name} to {second.name}: {counted(flipped.rows, 'row')}")
    yield ""
    gaps = comparison.changes.one_minus_gap
    flips = f"{flipped.fixed:,} fixed, {flipped.broken:,} broken"
    yield from facts([("Macro-F1", _change(comparison.changes.macro_f1)), ("Rows", flips)], width)
    for attribute, change in gaps.items():
        if len(gaps) > 1:
            yield from ("", heading(f"By {attribute}"), "")
        yield from facts([("1-GAP", _change(change))], width)
        if groups := comparison.flipped_by_group[attribute]:
            rows = ([g, f"{n.rows:,}", f"{n.fixed:,}", f"{n.broken:,}"] for g, n in groups.items())
            yield from table([["Group", "Rows", "Fixed", "Broken"], *rows], width)
    if examples := comparison.examples():
        yield ""
        yield from facts(((it.kind.capitalize(), _example(it)) for it in examples), width)
    yield from note_lines(_notes(comparison), width)


def _change(change: Change | None) -> str:
    if change is None:
        return "undefined: no label has rows in two groups"
    spread = (
        " (95% interval {:+.3f} to {:+.3f})".format(*change.interval) if change.interval else ""
    )
    finding = f"Significantly {change.finding}" if change.finding else "No significant change"
    test = p_value(change.p_value)
    if abs(change.tested_difference - change.difference) >= 0.0005:
        test += f", on {change.tested_difference:+.3f} without repeats or tiny cells"
    return (
        f"{figure(change.first)} to {figure(change.second)}: {change.difference:+.3f}{spread}. "
        f"{finding} ({test})."
    )


def _example(flip: Flip) -> str:
    said = " to ".join(
        f'"{row.prediction}"' if row.prediction else _WITHOUT_LABEL[row.status]
        for row in (flip.first, flip.second)
    )
    groups = f" ({', '.join(flip.groups.values())})" if flip.groups else ""
    text = " ".join((flip.text or "").split())
    shown = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    return f"id {flip.second.id}{groups}, {said}{': ' if shown else ''}{shown}"


def _notes(comparison: Comparison) -> Iterator[str]:
    changes = comparison.changes
    unshared = comparison.only_in_first, comparison.only_in_second
    if any(unshared):
        yield (
            "The runs are on different rows. Every figure here is of the rows that they share, "
            "leaving out {:,} of the first and {:,} of the second.".format(*unshared)
        )
    for run in (comparison.first, comparison.second):
        if run.figures.errors:
            failed = counted(run.figures.errors, "call")
            yield f"Incomplete: {failed} failed in {run.name}. Each counts as a miss."
        if run.figures.filtered:
            blocked = counted(run.figures.filtered, "row")
            yield f"A content filter blocked {blocked} in {run.name}. Each counts as a miss."
        if not run.figures.above_random:
            yield f"{run.name} is not above random, so a high 1-GAP means nothing there."
    for run, other in permutations((comparison.first, comparison.second)):
        if run.rule_left_out and other.settings.get("rule"):
            yield (
                f"{other.name} has the task's decision rule, and {run.name} went without it. The "
                "differences include the rule's effect."
            )
    yield from filter(None, map(stray_groups, comparison.second.figures.attributes.values()))
    if changes.repeats:
        yield f"{counted(changes.repeats, 'repeat')} of a text: set aside for the test."
    if any(it and not it.finding for it in (changes.macro_f1, *changes.one_minus_gap.values())):
        yield "No significant change does not mean no change: these rows may be too few to tell."
