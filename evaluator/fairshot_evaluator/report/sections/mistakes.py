"""The rows behind the largest gap, or else the commonest confusion, with their shots."""

from collections.abc import Iterator
from itertools import islice

from fairshot_core.stats import Confusion
from fairshot_core.stats.counts import CROSS
from fairshot_evaluator.reports.document import Block, Fold, Paragraph, Quote
from fairshot_evaluator.reports.text import excerpt, name, quoted
from fairshot_evaluator.runs.results import Row, Run
from fairshot_evaluator.wording import counted

_MOST_ROWS, _MOST_SHOTS = 8, 10
_ROW_LENGTH, _SHOT_LENGTH, _ANSWER_LENGTH = 1000, 300, 200


def behind_gap(run: Run, attribute: str) -> Iterator[Block]:
    groups = run.figures.attributes[attribute]
    if (gap := groups.leading_gap) is None or not gap.size:
        return
    _, cell = groups.ends(gap)
    missed = (
        row
        for row in run.rows
        if row.label == gap.label != row.prediction and _group(row, attribute) == gap.lowest
    )
    yield from _shown(
        run,
        islice(missed, cell.support - cell.hits),
        f"{quoted(run.name)} missed {cell.support - cell.hits:,} of the "
        f"{counted(cell.support, 'row')} labelled {quoted(gap.label)} in the group "
        f"{quoted(gap.lowest)}.",
    )


def behind_confusion(run: Run, confusion: Confusion) -> Iterator[Block]:
    label, prediction = confusion.label, confusion.prediction
    yield from _shown(
        run,
        (row for row in run.rows if row.label == label and row.prediction == prediction),
        f"The commonest error of {quoted(run.name)} was to give rows labelled {quoted(label)} "
        f"{'no label' if prediction is None else f'the label {quoted(prediction)}'}.",
    )


def _group(row: Row, attribute: str) -> str | None:
    """The row's group under an attribute, or under the intersection that `attribute` names."""
    if attribute in row.groups:
        return row.groups[attribute]
    return CROSS.join(row.groups.get(each, "") for each in attribute.split(CROSS))


def _shown(run: Run, missed: Iterator[Row], introduction: str) -> Iterator[Block]:
    if not (rows := list(islice(missed, _MOST_ROWS))):
        return
    summary = f"Show {len(rows)} of them, in file order"
    if any(row.text or row.answer or row.shots for row in rows):
        introduction += (
            " The HTML report holds texts from your data, which may be offensive or private: "
            "share that file as you would share the data."
        )
    yield Paragraph(introduction)
    yield Fold(summary, [block for row in rows for block in _mistake(run, row)])


def _mistake(run: Run, row: Row) -> Iterator[Block]:
    if row.prediction is not None:
        outcome = f"predicted {quoted(row.prediction)}"
    elif row.filtered:
        outcome = "a content filter blocked it"
    else:
        outcome = "the call failed" if row.error else "the answer named no label"
    yield Quote(f"Row {name(row.id)}: {outcome}", row.text and excerpt(row.text, _ROW_LENGTH))
    if row.prediction is None and row.answer:
        yield Quote("Its answer", excerpt(row.answer, _ANSWER_LENGTH))
    if row.shots:
        shown = row.shots[:_MOST_SHOTS]
        first = f"The first {len(shown)} of its" if len(shown) < len(row.shots) else "Its"
        yield Fold(f"{first} {counted(len(row.shots), 'shot')}", [_shot(run, id) for id in shown])


def _shot(run: Run, id: str) -> Quote:
    if (shot := run.shots.get(id)) is None:
        return Quote(f"Shot {name(id)}", None)
    groups = "".join(f", {name(key)} {quoted(group)}" for key, group in shot.groups.items())
    about = f"Shot {name(id)}: labelled {quoted(shot.label)}{groups}"
    return Quote(about, excerpt(shot.text, _SHOT_LENGTH))
