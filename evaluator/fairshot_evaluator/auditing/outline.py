"""What the audit's report says, and in which order."""

from collections.abc import Iterator

from fairshot_evaluator.auditing import tables, wording
from fairshot_evaluator.auditing.results import Audit, Part, Scope
from fairshot_evaluator.report.contenders import Contender
from fairshot_evaluator.report.sections import evidence
from fairshot_evaluator.report.sections.glossary import glossary
from fairshot_evaluator.report.sections.groups import ERROR_RATES, by_group
from fairshot_evaluator.report.sections.labels import by_label
from fairshot_evaluator.reports.document import (
    Block,
    Cautions,
    Definitions,
    Fold,
    Page,
    Paragraph,
    Section,
)
from fairshot_evaluator.reports.text import name, quoted
from fairshot_evaluator.wording import counted

_MOST_SETUPS = 12
_MOST_OPEN_LABELS, _MOST_LABELS = 2, 20
_TERMS = [
    (
        "Prediction",
        "One live request to the task. A person who was classified twice counts twice.",
    ),
    (
        "Selection rate",
        "Of a category’s predictions, the share that were given the label, rightly or not. It "
        "needs no feedback. Beside it is a 95% interval for that rate alone.",
    ),
    (
        "Impact ratio",
        "A category’s selection rate divided by the highest in its table. Its bounds hold for the "
        "whole table at once, with 95% confidence. Four fifths (0.8) is a rule of thumb from US "
        "employment practice. A ratio does not say why the rates differ.",
    ),
    ("Set-up", "The pool, the settings and the backend that a prediction was made with."),
]


def outline(audit: Audit) -> Page:
    scope, whole = audit.scope, audit.whole
    figures = whole.run.figures
    headline = [evidence.headline(Contender(scope.task, [whole.run]))] if figures.n else []
    coverage = tables.coverage_tables(whole.coverage) if whole.predictions else ()
    return Page(
        title=f"Fairshot audit of {quoted(scope.task)}",
        subtitle=wording.subtitle(audit),
        finding=wording.findings(audit),
        opening=[*headline, Cautions(wording.cautions(audit))],
        sections=[
            Section("Selection rates and impact ratios", list(_selection(whole, scope))),
            Section("Recall by group", list(_recall(whole))),
            Section("Precision and recall by label", list(by_label(figures) if figures.n else ())),
            Section("Which predictions have feedback", list(coverage)),
            Section("The set-ups side by side", list(_setups(audit))),
            Section("Glossary", [Definitions(_TERMS), *glossary(with_gaps=True)]),
        ],
    )


def _selection(part: Part, scope: Scope) -> Iterator[Block]:
    if not part.selection:
        return
    yield Paragraph(wording.ABOUT_SELECTION)
    labels = list(next(iter(part.selection.values())).labels)
    for label in labels[:_MOST_LABELS]:
        shown = [tables.selection_table(*each, label, scope) for each in part.selection.items()]
        yield from shown if len(labels) <= _MOST_OPEN_LABELS else [Fold(name(label), shown)]
    if len(labels) > _MOST_LABELS:
        yield Paragraph(f"selection.csv has all {len(labels):,} labels.")


def _recall(part: Part) -> Iterator[Block]:
    if part.run.figures.n:
        if notes := list(evidence.run_notes(part.run)):
            yield Paragraph(f"Among the predictions with feedback: {' '.join(notes)}")
        yield from by_group(part.run.figures, other_rates=ERROR_RATES)


def _setups(audit: Audit) -> Iterator[Block]:
    if not audit.by_setup:
        return
    yield from tables.setup_tables(audit)
    for part in audit.by_setup[-_MOST_SETUPS:]:
        details = [*_selection(part, audit.scope), *_recall(part)]
        if details:
            yield Fold(f"{name(part.run.name)}: {wording.described(part)}", details)
    if earlier := audit.by_setup[:-_MOST_SETUPS]:
        yield Paragraph(
            f"The CSV files have the details of {counted(len(earlier), 'more set-up')}."
        )
