"""Who rated what, the choices behind the task, and how the figures were made."""

from collections.abc import Iterator

import numpy as np

from fairshot_evaluator.positionality.findings import Findings
from fairshot_evaluator.positionality.report.shown import Shown
from fairshot_evaluator.reports.document import Block, Definitions, Heading, Paragraph
from fairshot_evaluator.reports.text import excerpt, name, quoted
from fairshot_evaluator.wording import counted

_LONGEST_NOTE = 5000


def data_statement(findings: Findings, shown: Shown) -> Iterator[Block]:
    provenance = findings.provenance
    yield Heading("Who rated")
    yield Definitions([("Annotators", _workload(findings)), *_demographics(findings, shown)])
    yield Heading("What they rated")
    collection = dict(provenance.collection)
    collection.setdefault("Sampling", "Not recorded. State it with --sampling.")
    yield _notes([*collection.items(), *_rows(findings, shown)])
    yield Heading("Design choices")
    if provenance.design_choices:
        yield Paragraph(f"As recorded in the task {quoted(provenance.task or '')}.")
        yield _notes(list(provenance.design_choices.items()))
    else:
        yield Paragraph(
            "None is recorded. Note who wrote the guidelines, who labelled the pool and how their "
            "disagreements were settled in the task’s design_choices."
        )


def method(findings: Findings) -> Iterator[Block]:
    analysis = findings.analysis
    settings = analysis.method
    rounding = "rounded to a whole number, half to even" if settings.rounded else "not rounded"
    yield _notes(
        [
            ("Columns", findings.columns_used),
            *(("Values", f"{names}: {mapping}.") for names, mapping in findings.mappings()),
            *((target.name, f"From {target.origin}.") for target in analysis.targets),
            (
                "r",
                f"One point for each item. The group’s mean is {rounding}. The interval is a "
                f"bootstrap over items (seed {settings.seed}), and so describes these annotators. "
                "With few items it is widened to take in Fisher’s. "
                f"Significance is {settings.significance:g}, divided by the number of groups.",
            ),
            (
                "α",
                f"Krippendorff’s α ({settings.level}): how far a group’s members agree with each "
                "other. 1 is fully, and 0 no more than by chance.",
            ),
            (
                "Source",
                "Santy, Liang, Le Bras, Reinecke and Sap, “NLPositionality: Characterizing Design "
                "Biases of Datasets and Models”, ACL 2023. The like-for-like comparison is "
                "Fairshot’s addition, and never rounds.",
            ),
        ]
    )


def _notes(notes: list[tuple[str, str]]) -> Definitions:
    return Definitions([(name(topic), excerpt(note, _LONGEST_NOTE)) for topic, note in notes])


def _workload(findings: Findings) -> str:
    ratings = findings.ratings
    return (
        f"{len(ratings.annotator.values):,}. At the median, one gave "
        f"{counted(round(np.median(np.bincount(ratings.annotator.codes))), 'rating')} and an item "
        f"got {round(np.median(np.bincount(ratings.item.codes))):,}."
    )


def _demographics(findings: Findings, shown: Shown) -> Iterator[tuple[str, str]]:
    everyone = findings.analysis.everyone.people
    for category, groups in shown.analysis.categories.items():
        parts = [
            f"{name(group.name)}: {_share(group.people, everyone)}"
            for group in sorted(groups, key=lambda it: -it.people)
        ]
        # Small groups and silence are one count, so that subtraction does not give the first.
        named = np.unique(np.concatenate([[], *(group.panel.annotators for group in groups)]))
        if rest := everyone - len(named):
            others = "not stated, or in a smaller group" if shown.hidden[category] else "not stated"
            parts.append(f"{others}: {_share(rest, everyone)}")
        yield name(category), "; ".join(parts)


def _share(people: int, everyone: int) -> str:
    return f"{people:,} ({100 * people / everyone:.1f}%)"


def _rows(findings: Findings, shown: Shown) -> Iterator[tuple[str, str]]:
    ratings = findings.ratings
    if findings.where and shown.everyone:
        # Among several values, one may be a small group's name.
        tests = (
            f"{column} is {values[0] if len(values) == 1 else f'one of {len(values)} values'}"
            for column, values in findings.where.items()
        )
        yield "Rows used", f"Those where {' and '.join(tests)}."
    if ratings.skipped or ratings.repeats:
        yield (
            "Rows not counted",
            f"{ratings.skipped:,} without an item, an annotator or a rating, and "
            f"{ratings.repeats:,} where the same person rated the same item again.",
        )
