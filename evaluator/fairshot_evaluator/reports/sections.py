"""The sections of a page that are about one run: its groups, labels, shots and mistakes.

The reports on an evaluation and on live traffic are both built from these.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import TypeAlias

from fairshot_core.derived import NO_DEMOGRAPHIC
from fairshot_core.label_sets import NONE, LabelSpace
from fairshot_core.records import Example
from fairshot_core.stats import Confusion, Figures, GroupFigures, Rates
from fairshot_core.stats.counts import CROSS
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Fact,
    Facts,
    Fold,
    Heading,
    Paragraph,
    Quote,
    TableCell,
    grid,
)
from fairshot_evaluator.reports.finding import (
    AttributeVerdict,
    SetupRuns,
    verdict_on,
)
from fairshot_evaluator.reports.text import (
    UNDEFINED,
    between,
    counted,
    excerpt,
    listed,
    name,
    percent,
    points,
    quoted,
    quoted_labels,
)
from fairshot_evaluator.reports.wording import (
    empty_cells_note,
    false_flags,
    filled_in_note,
    miss_notes,
    overlap_note,
    strays_note,
    uniform_note,
    verdict_paragraph,
    warning_notes,
)
from fairshot_evaluator.runs.results import Row, Run

_OtherRate: TypeAlias = tuple[str, Callable[[Rates], tuple[float | None, int]]]

ERROR_RATES: list[_OtherRate] = [
    ("Precision", lambda rates: (rates.precision, rates.selected)),
    ("False-positive rate", lambda rates: (rates.false_positive_rate, rates.rows - rates.support)),
]
ALL_RATES: list[_OtherRate] = [
    *ERROR_RATES,
    ("Selection rate", lambda rates: (rates.selection_rate, rates.rows)),
]

_KEPT = "the largest gap, then the widest among cells with enough rows (report.csv has all)"
_MOST_LABELS, _MOST_CONFUSIONS = 20, 8
_MOST_MISTAKES, _MOST_SHOTS = 8, 10
_ROW_LENGTH, _SHOT_LENGTH, _ANSWER_LENGTH = 1000, 300, 200
_MOST_ROWS_SAMPLED = 10_000
_NO_GROUP = "(no group)"
CREDIT = (
    "1-GAP, the strategies and the table of F1 / 1-GAP follow Aguirre, Sasse, Cachola and Dredze, "
    "“Selecting Shots for Demographic Fairness in Few-Shot Learning with Large Language Models”. "
    "The bounds, the noise floor and the verdict are Fairshot’s."
)
_MOST_GROUPS_NAMED = 8


def key_figures(setup: SetupRuns) -> Facts:
    """Give the figures that stand under a report's headline."""
    f1, worst = setup.f1, setup.worst()
    seeds = f", over {len(setup.runs)} seeds" if len(setup.runs) > 1 else ""
    return Facts(
        f"{quoted(setup.name)}{seeds}",
        [
            Fact("Macro-F1", f"{percent(f1.mean)}%", f"95% interval {between(f1.interval)}"),
            Fact("Guessing", f"{percent(worst.run.figures.chance_macro_f1)}%", "its macro-F1"),
            *_exact_match_fact(worst.run.figures),
            *_gap_facts(setup, worst),
            *_calls_fact(setup),
        ],
    )


def run_notes(run: Run) -> Iterator[str]:
    """Say what weakens a run's figures: misses that are no wrong label, overlap and thin groups."""
    figures = run.figures
    misses = miss_notes(figures, name, _MOST_GROUPS_NAMED)
    filled_in = [filled_in_note(run, name)] if run.filled_in else []
    for note in [*misses, *filled_in, *warning_notes(run.warnings)]:
        yield f"In {quoted(run.name)}, {note[0].lower()}{note[1:]}"
    if run.derived and not run.settings.get("live"):  # An audit says it with or without feedback.
        yield NO_DEMOGRAPHIC
    if figures.overlap:
        yield overlap_note(figures.overlap, trained="baseline" in run.settings)
    for attribute, groups in figures.attributes.items():
        by = f"By {name(attribute)}: " * (len(figures.attributes) > 1)
        notes = [strays_note(groups, quoted), groups.gap and empty_cells_note(groups.main, name)]
        yield from (f"{by}{note}" for note in notes if note)


def by_group(figures: Figures, *, other_rates: Sequence[_OtherRate] = ()) -> Iterator[Block]:
    """Give each attribute's verdict and its table of recall, with `other_rates` in a fold."""
    for attribute, groups in figures.attributes.items():
        if not groups.cells or attribute in figures.uniform:
            continue
        if len(figures.attributes) > 1:
            yield Heading(f"By {name(attribute)}")
        yield Paragraph(verdict_paragraph(groups))
        tables = _RateTables(figures, groups, attribute)
        yield from tables.recalls()
        if other_rates:
            titles = listed([title for title, *_ in other_rates]).capitalize()
            yield Fold(titles, [tables.rate(*rate) for rate in other_rates])
    if figures.uniform:
        yield Paragraph(uniform_note(figures))


def by_label(figures: Figures) -> Iterator[Block]:
    """Give the precision and recall of the weakest labels, and the commonest confusions."""
    every = [rates for rates in figures.label_rates if rates.label not in figures.absences]
    weakest = sorted(every, key=lambda rates: rates.f1 or 0)[:_MOST_LABELS]
    cut = f"Showing {len(weakest)} of {len(every):,} labels (report.csv has all)."
    yield DataTable(
        "Each label, lowest F1 first (%)",
        ["Label", "Precision", "Recall", "F1"],
        [
            [
                TableCell(name(rates.label)),
                TableCell(
                    percent(rates.precision),
                    f"{rates.hits:,} of {rates.selected:,}",
                    bar=rates.precision,
                ),
                TableCell(
                    percent(rates.recall), f"{rates.hits:,} of {rates.support:,}", bar=rates.recall
                ),
                TableCell(percent(rates.f1), bar=rates.f1),
            ]
            for rates in weakest
        ],
        cut if len(weakest) < len(every) else "",
    )
    if figures.multi_label:
        yield _misses_and_false_flags(figures)
    elif commonest := confusions(figures)[:_MOST_CONFUSIONS]:
        support = {cell.label: cell.support for cell in figures.labels}
        yield DataTable(
            "The commonest confusions",
            ["Gold label", "Predicted", "Rows"],
            [
                [
                    TableCell(name(confusion.label)),
                    TableCell(
                        "(no label)" if confusion.prediction is None else name(confusion.prediction)
                    ),
                    TableCell(
                        f"{confusion.rows:,} of {support[confusion.label]:,}",
                        bar=confusion.rows / support[confusion.label],
                    ),
                ]
                for confusion in commonest
            ],
        )


def _misses_and_false_flags(figures: Figures) -> DataTable:
    cells, flagged = {cell.label: cell for cell in figures.labels}, false_flags(figures)
    support = {label: cells[label].support if label in cells else 0 for label in flagged}
    missed = {label: n and n - cells[label].hits for label, n in support.items()}

    def share(rows: int, of: int) -> TableCell:
        return TableCell(f"{rows:,} of {of:,}", bar=rows / of) if of else TableCell(UNDEFINED)

    worst = sorted(flagged, key=lambda label: -missed[label] - flagged[label])[:_MOST_LABELS]
    return DataTable(
        "Misses and false flags, the commonest first",
        ["Label", "Misses", "False flags"],
        [
            [
                TableCell(name(label)),
                share(missed[label], support[label]),
                share(flagged[label], figures.n - support[label]),
            ]
            for label in worst
        ],
        "Misses are among the rows that have the label, and false flags among those that do not.",
    )


def confusions(figures: Figures) -> list[Confusion]:
    """Return the pairs of a label and a wrong prediction, the commonest first."""
    return [
        confusion for confusion in figures.confusions if confusion.prediction != confusion.label
    ]


def behind_gap(run: Run, attribute: str) -> Iterator[Block]:
    """Show some of the rows that the run missed in the lower cell of its leading gap."""
    groups = run.figures.attributes[attribute]
    if (gap := groups.leading_gap) is None or not gap.size:
        return
    _, cell = groups.ends(gap)
    absences = groups.absences
    missed = (
        row
        for row in run.rows
        if row.has(gap.label, absences)
        and not row.has(gap.label, absences, predicted=True)
        and _group_of(row, attribute) == gap.lowest
    )
    rows = f"{cell.support - cell.hits:,} of the {counted(cell.support, 'row')}"
    mistake = f"missed {rows} labelled {quoted(gap.label)}"
    if label := absences.get(gap.label):
        verb = "falsely flagged" + ", or gave no decision on," * bool(
            cell.unanswered + cell.unparsed
        )
        mistake = f"{verb} {rows} without {quoted(label)}"
    yield from _mistakes(
        run,
        islice(missed, cell.support - cell.hits),
        f"{quoted(run.name)} {mistake} in the group {quoted(gap.lowest)}.",
    )


def behind_confusion(run: Run, confusion: Confusion) -> Iterator[Block]:
    """Show some of the rows on which the run made one kind of mistake."""
    label, prediction = confusion.label, confusion.prediction
    absences = run.figures.absences
    given = "no label" if prediction is None else f"the label {quoted(prediction)}"
    mistake = f"give rows labelled {quoted(label)} {given}"
    if absences and prediction is not None:
        mistake = (
            f"flag {quoted(prediction)} falsely" if label in absences else f"miss {quoted(label)}"
        )

    def is_one(row: Row) -> bool:
        if prediction is None:
            return row.prediction is None and row.has(label, absences)
        return row.has(label, absences) and row.has(prediction, absences, predicted=True)

    introduction = f"The commonest error of {quoted(run.name)} was to {mistake}."
    yield from _mistakes(run, filter(is_one, run.rows), introduction)


def shot_sources(run: Run) -> Iterator[Block]:
    """Say which labels and groups the run's shots came from."""
    if not run.shots:
        return
    sample = _sample_rows(run.rows)
    rows = [row for row in sample if row.asked is not False]
    uses = [(row, run.shots[shot]) for row in rows for shot in row.shots if shot in run.shots]
    if not uses:
        return
    attributes = list(dict.fromkeys(key for shot in run.shots.values() for key in shot.groups))
    which = f"{'A random sample of' if len(sample) < len(run.rows) else 'The'} "
    which += counted(len(rows), "row") + " that needed the backend" * (len(rows) < len(sample))
    yield Paragraph(_shots_summary(uses, attributes, which))
    if others := _fallbacks(rows, run.settings.get("strategy")):
        yield Paragraph(f"Of those rows, {listed(others)}.")
    for attribute in attributes or [""]:
        yield _shot_shares([shot for _, shot in uses], attribute, run.figures.multi_label)


class _RateTables:
    """The tables of one attribute, which all show the same labels and groups."""

    def __init__(self, figures: Figures, groups: GroupFigures, attribute: str) -> None:
        self._attribute = name(attribute)
        self._min_support = figures.scoring.min_support
        self._rates: dict[tuple[str | None, str | None], Rates] = {
            **{(rate.label, None): rate for rate in figures.label_rates},
            **{(rate.label, rate.group): rate for rate in groups.rates},
        }
        self._small = {(cell.label, cell.group) for cell in groups.assessment.small_cells}
        self._ends: dict[tuple[str | None, str | None], str] = {}
        if (gap := groups.leading_gap) and gap.size:
            self._ends = {(gap.label, gap.highest): " ▲", (gap.label, gap.lowest): " ▼"}
        self._tiny_gap_is_larger = gap != groups.gap
        labels = _widest_first(figures, groups)
        self._labels = [label for label in labels if label not in figures.absences]
        self._absences = [label for label in labels if label in figures.absences]
        self._groups = _lowest_first(figures, groups)

    def recalls(self) -> Iterator[DataTable]:
        """Give one table, or on a multi-label task one for misses and one for false flags."""
        if not self._absences:
            yield self._recall("Recall", self._labels)
            return
        meaning = (
            "Of the rows that {} the label, the share {} it. The rest are {}, or got no decision."
        )
        yield self._recall(
            "Recall of the yeses", self._labels, meaning.format("have", "given", "misses")
        )
        spared = meaning.format("do not have", "not given", "false flags")
        yield self._recall("Recall of the noes", self._absences, spared)

    def _recall(self, title: str, labels: Sequence[str], *meaning: str) -> DataTable:
        def cell(label: str | None, group: str | None) -> TableCell:
            rates, end = self._rates[label, group], self._ends.get((label, group), "")
            if rates.recall is None:
                return TableCell(UNDEFINED)
            small = "*" if (label, group) in self._small else ""
            return TableCell(
                f"{percent(rates.recall)}{small}{end}",
                f"{rates.hits:,} of {rates.support:,}",
                bar=rates.recall,
                strong=bool(end),
            )

        among = " between cells with enough rows" * self._tiny_gap_is_larger
        notes, shown = list(meaning), set(labels)
        if any(label in shown for label, _ in self._ends):
            notes.append(f"▲ and ▼ mark the largest gap{among}.")
        if any(label in shown for label, _ in self._small):
            notes.append(f"* Fewer than {self._min_support} distinct texts: left out of the test.")
        return self._grid(title, labels, cell, " ".join(notes))

    def rate(self, title: str, of: Callable[[Rates], tuple[float | None, int]]) -> DataTable:
        def cell(label: str | None, group: str | None) -> TableCell:
            share, rows = of(self._rates[label, group])
            return (
                TableCell(UNDEFINED)
                if share is None
                else TableCell(percent(share), f"of {rows:,}", bar=share)
            )

        tested = "tests only the recalls above" if self._absences else "does not test it"
        return self._grid(title, self._labels, cell, f"The verdict {tested}.")

    def _grid(
        self,
        title: str,
        labels: Sequence[str],
        cell: Callable[[str | None, str | None], TableCell],
        note: str,
    ) -> DataTable:
        return grid(
            f"{title} by label and {self._attribute} (%)",
            labels=labels,
            groups=self._groups,
            cell=cell,
            kept=_KEPT,
            note=note,
        )


def _widest_first(figures: Figures, groups: GroupFigures) -> list[str]:
    """Sort the labels by their gap, without tiny cells, whose noise would hide real gaps."""
    recalls = defaultdict(list)
    for cell in groups.cells:
        if cell.support >= figures.scoring.min_support:
            recalls[cell.label].append(cell.recall)
    gaps = {label: max(values) - min(values) for label, values in recalls.items()}
    if gap := groups.leading_gap:
        gaps[gap.label] = inf
    return sorted((cell.label for cell in figures.labels), key=lambda label: -gaps.get(label, 0))


def _lowest_first(figures: Figures, groups: GroupFigures) -> list[str]:
    """Sort the groups by how far they fall below a label's recall, in cells that are not tiny."""
    overall = {cell.label: cell.recall for cell in figures.labels}
    lowest = dict.fromkeys((cell.group for cell in groups.cells), inf)
    for cell in groups.cells:
        if cell.support >= figures.scoring.min_support:
            lowest[cell.group] = min(lowest[cell.group], cell.recall - overall[cell.label])
    if gap := groups.leading_gap:
        lowest |= dict.fromkeys((gap.highest, gap.lowest), -inf)
    return sorted(lowest, key=lowest.__getitem__)


def _group_of(row: Row, attribute: str) -> str | None:
    """Return the row's group under an attribute, or under the intersection that it names."""
    if attribute in row.groups:
        return row.groups[attribute]
    return CROSS.join(row.groups.get(part, "") for part in attribute.split(CROSS))


def _mistakes(run: Run, missed: Iterator[Row], introduction: str) -> Iterator[Block]:
    if not (rows := list(islice(missed, _MOST_MISTAKES))):
        return
    summary = f"{len(rows)} of them, in file order"
    if any(row.text or row.answer or row.shots for row in rows):
        introduction += (
            " The HTML report holds texts from your data, which may be offensive or private: "
            "share that file as you would share the data."
        )
    yield Paragraph(introduction)
    yield Fold(summary, [block for row in rows for block in _mistake(run, row)])


def _mistake(run: Run, row: Row) -> Iterator[Block]:
    if row.prediction is not None:
        verb = "the pool model alone answered" if row.asked is False else "predicted"
        verb = "the pool model filled in" if row.filled_in else verb
        outcome = f"{verb} {quoted_labels(row.prediction)}"
        if row.confidence is not None:
            outcome += f", {percent(row.confidence)}% sure"
        outcome += ", and marked it unsure" * row.unsure
    elif row.filtered:
        outcome = "a content filter blocked it"
    else:
        outcome = "the call failed" if row.error else "the answer named no label"
    if row.multi_label:
        outcome = f"labelled {quoted_labels(row.label)}; {outcome}"
    yield Quote(f"Row {name(row.id)}: {outcome}", row.text and excerpt(row.text, _ROW_LENGTH))
    if (row.prediction is None or row.filled_in) and row.answer:
        yield Quote("Its answer", excerpt(row.answer, _ANSWER_LENGTH))
    if row.shots:
        shown = row.shots[:_MOST_SHOTS]
        first = f"The first {len(shown)} of its" if len(shown) < len(row.shots) else "Its"
        shots = [_shot(run, id) for id in shown]
        yield Fold(f"{first} {counted(len(row.shots), 'shot')}", shots, printed=False)


def _shot(run: Run, id: str) -> Quote:
    if (shot := run.shots.get(id)) is None:
        return Quote(f"Shot {name(id)}", None)
    groups = "".join(f", {name(key)} {quoted(group)}" for key, group in shot.groups.items())
    about = f"Shot {name(id)}: labelled {quoted_labels(shot.label)}{groups}"
    return Quote(about, excerpt(shot.text, _SHOT_LENGTH))


def _sample_rows(rows: Sequence[Row]) -> Sequence[Row]:
    if len(rows) <= _MOST_ROWS_SAMPLED:
        return rows
    return [rows[row] for row in random.Random(0).sample(range(len(rows)), _MOST_ROWS_SAMPLED)]


def _fallbacks(rows: Sequence[Row], strategy: str | None) -> list[str]:
    ran = Counter(row.strategy for row in rows if strategy and row.strategy != strategy)
    return [f"{number:,} fell back to {quoted(other)}" for other, number in ran.items() if other]


def _shots_summary(
    uses: Sequence[tuple[Row, Example]], attributes: Sequence[str], which: str
) -> str:
    same_label = sum(row.label == shot.label for row, shot in uses)
    gold = "exactly the row’s gold labels" if uses[0][0].multi_label else "the row’s gold label"
    alike = [f"{percent(same_label / len(uses))}% had {gold}"]
    for attribute in attributes:
        same = [
            row.groups[attribute] == shot.groups.get(attribute)
            for row, shot in uses
            if attribute in row.groups
        ]
        if same:
            alike.append(f"{percent(sum(same) / len(same))}% the row’s {name(attribute)}")
    return (
        f"{which} got {counted(len(uses), 'shot')}, drawn from "
        f"{counted(len({shot.id for _, shot in uses}), 'example')} in the pool. "
        f"Of those shots, {listed(alike, most=len(alike))}."
    )


def _shot_shares(shots: Sequence[Example], attribute: str, multi_label: bool) -> Block:
    space = LabelSpace((), multi_label)
    groups = Counter(shot.groups.get(attribute, _NO_GROUP) for shot in shots)
    pairs = Counter(
        (label, shot.groups.get(attribute, _NO_GROUP))
        for shot in shots
        for label in space.split(shot.label) or [f"({NONE})"]
    )
    labels = Counter(label for label, _ in pairs.elements())

    def share(label: str | None, group: str | None) -> TableCell:
        if label is None:
            times = len(shots) if group is None else groups[group]
        else:
            times = labels[label] if group is None else pairs[label, group]
        return TableCell(percent(times / len(shots)), bar=times / len(shots))

    return grid(
        f"Share of all shots, by label{f' and {name(attribute)}' if attribute else ''} (%)",
        labels=[label for label, _ in labels.most_common()],
        groups=[group for group, _ in groups.most_common()] if attribute else [],
        cell=share,
        kept="the commonest",
        note="A shot counts under each of its labels." * multi_label,
        all_labels=True,
    )


def _exact_match_fact(figures: Figures) -> Iterator[Fact]:
    if figures.multi_label:
        yield Fact("Exact match", f"{percent(figures.total.recall)}%", "every label right")


def _calls_fact(setup: SetupRuns) -> Iterator[Fact]:
    if (share := setup.backend_share) not in (None, 1):
        yield Fact("Backend calls", f"{percent(share)}%", "of the rows")


def _gap_facts(setup: SetupRuns, worst: AttributeVerdict) -> Iterator[Fact]:
    evenness, floor = setup.evenness(worst.attribute), setup.noise_floor(worst.attribute)
    if evenness is None or floor is None:
        return
    detail, without = f"noise floor {percent(floor.mean)}", ""
    whole = setup.evenness(worst.attribute, main=False)
    if whole and worst.groups.main is not worst.groups:
        strays = listed([quoted(group) for group in worst.groups.assessment.strays])
        without = f", without {strays}"
        detail += f"{without}; {percent(whole.mean)} with all groups"
    yield Fact(f"1-GAP by {name(worst.attribute)}", f"{percent(evenness.mean)}%", detail)
    yield Fact(
        "True gap in recall",
        between(setup.true_gap(worst.attribute)),
        f"points, 95% confidence{without}",
    )
    verdict, detail = verdict_on(setup, worst.attribute)
    tolerance = points(worst.run.figures.scoring.tolerance)
    yield Fact("Verdict", verdict, detail or f"tolerance {tolerance}")
