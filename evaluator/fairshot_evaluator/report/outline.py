"""What the evaluation report says, and in which order."""

from collections.abc import Iterator, Sequence

from fairshot_evaluator.report.contenders import Contender, contenders_of, ranked
from fairshot_evaluator.report.finding import finding
from fairshot_evaluator.report.sections import evidence, labels, mistakes
from fairshot_evaluator.report.sections.glossary import glossary
from fairshot_evaluator.report.sections.groups import ALL_RATES, by_group
from fairshot_evaluator.report.sections.overview import overview
from fairshot_evaluator.report.sections.paper import paper_tables
from fairshot_evaluator.report.sections.shots import shot_sources
from fairshot_evaluator.report.sections.usage import usage_table
from fairshot_evaluator.reports.document import Block, Cautions, Fold, Page, Paragraph, Section
from fairshot_evaluator.reports.text import listed, name, quoted
from fairshot_evaluator.runs.results import Evaluation
from fairshot_evaluator.wording import counted

_MOST_OTHERS = 11


def outline(evaluation: Evaluation) -> Page:
    as_run = contenders_of(evaluation.runs)
    leader, *others = contenders = ranked(as_run)
    worst = leader.worst()
    run, attribute, has_gap = worst.run, worst.attribute, worst.verdict is not None
    whose = f" of {quoted(run.name)}" if len(evaluation.runs) > 1 else ""

    side_by_side = list(overview(contenders, attribute))
    each_label = Section(
        f"Precision and recall{whose}, by label", list(labels.by_label(run.figures))
    )
    each_group = Section(
        f"Recall{whose}, by group", list(by_group(run.figures, other_rates=ALL_RATES))
    )
    if has_gap:
        first = [Section("F1 against 1-GAP", side_by_side), each_group]
    else:
        first = [each_label, Section("The runs side by side", side_by_side), each_group]
    return Page(
        title="Fairshot evaluation",
        subtitle=_subtitle(evaluation),
        finding=finding(contenders),
        opening=[
            evidence.headline(leader),
            Cautions([*evidence.cautions(contenders), *evidence.run_notes(run)]),
        ],
        sections=[
            *first,
            Section("The paper’s table", list(paper_tables(as_run, attribute))),
            Section("Tokens, cost and latency", list(usage_table(contenders))),
            _shots(contenders),
            Section(
                "The errors behind the largest gap" if has_gap else "The commonest error",
                list(_errors(leader)),
            ),
            *([each_label] if has_gap else []),
            Section("The other runs in detail", list(_others(others))),
            Section("Glossary", list(glossary(with_gaps=has_gap))),
        ],
    )


def _subtitle(evaluation: Evaluation) -> str:
    runs = evaluation.runs
    source = evaluation.source or runs[0].source
    models = dict.fromkeys(name(model) for run in runs if (model := run.settings.get("model")))
    sizes = {run.figures.n for run in runs}
    parts = [
        name(source),
        counted(sizes.pop(), "row") if len(sizes) == 1 else "",
        counted(len(runs), "run"),
        listed(list(models)),
    ]
    return " · ".join(filter(None, parts))


def _shots(contenders: Sequence[Contender]) -> Section:
    """Those of the best run that had any."""
    runs = [each.worst().run for each in contenders]
    run = next((each for each in runs if each.shots), runs[0])
    return Section(f"Where the shots of {quoted(run.name)} came from", list(shot_sources(run)))


def _errors(contender: Contender) -> Iterator[Block]:
    worst = contender.worst()
    if worst.verdict is not None:
        yield from mistakes.behind_gap(worst.run, worst.attribute)
    elif confusions := labels.confusions(worst.run.figures):
        yield from mistakes.behind_confusion(worst.run, confusions[0])


def _others(contenders: Sequence[Contender]) -> Iterator[Block]:
    for each in contenders[:_MOST_OTHERS]:
        worst = each.worst()
        run = worst.run
        tables = labels.by_label(run.figures) if worst.verdict is None else by_group(run.figures)
        yield Fold(
            name(run.name) + (f" ({listed(each.flaws)})" if each.flaws else ""),
            [Cautions(list(evidence.run_notes(run))), *tables, *shot_sources(run), *_errors(each)],
        )
    if rest := contenders[_MOST_OTHERS:]:
        yield Paragraph(f"report.csv has the figures of these and of the other {len(rest)}.")
