"""The part of a tuning report that is about the cascade."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil

from fairshot_core.headline import cascade_headline
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Fold,
    InTerminal,
    LineChart,
    LineSeries,
    Paragraph,
    ReportSection,
    TableCell,
)
from fairshot_evaluator.reports.text import counted, dollars, figure, listed, name, percent, quoted
from fairshot_evaluator.reports.wording import NO_PRICES
from fairshot_evaluator.tuning.certify import CascadeResult, GroupLoss, TradeOff
from fairshot_selectors.decision.promise import GroupName

_ALL = "All rows"
_ABOUT_SETS = (
    "Accuracy here counts the texts whose labels are all right, and the promise counts a request "
    "if any one of its labels is lost."
)
_GROUPS_IN_A_CHART, _GROUPS_NAMED, _LABELS_IN_TERMINAL = 8, 5, 8


def certified_headline(result: CascadeResult) -> tuple[str, str]:
    """Say what a certified cascade saves and who pays for it, and how sure that is."""
    return cascade_headline(
        calls=result.groups[0].served.calls,
        limit=result.max_group_loss,
        texts=result.groups[0].rows,
        lost={group.name: group.lost / group.rows for group in result.groups},
        harm="get a wrong answer that asking the model would have avoided",
    )


def _promise(result: CascadeResult, source: str) -> list[str]:
    """Say what is promised, or why nothing is and what would help."""
    if result.cascade:
        overall = result.groups[0]
        return [
            f"The cascade asks the backend about {percent(overall.served.calls)}% of requests, "
            f"for an accuracy of {percent(overall.served.accuracy)}% against "
            f"{percent(overall.curve[-1].accuracy)}% with every call.",
            result.cascade.promise,
            *[_ABOUT_SETS] * result.multi_label,
        ]
    lead = (
        f"No cascade is certified at a loss of {result.max_group_loss:g}, so the backend is asked"
    )
    if not result.missing_rows:
        return [
            f"{lead} every time. The pool is wrong on the rows that it is surest of. Add examples "
            "to the pool, or raise --max-group-loss."
        ]
    groups = {group: more for group, more in result.missing_rows.items() if group}
    by_size = sorted((groups or result.missing_rows).items(), key=lambda pair: -_total(pair[1]))
    needs = listed([_need(group, more) for group, more in by_size], most=_GROUPS_NAMED)
    least = ceil(100 * result.least_limit) / 100
    otherwise = f" These rows could certify {least:g} at best." * (least < 0.5)
    return [f"{lead} every time. {name(source)} needs at least {needs}.{otherwise}"]


def cascade_notes(result: CascadeResult, source: str) -> Iterator[str]:
    """Yield the cautions on a cascade."""
    if result.copies:
        yield (
            f"The cascade was judged both with and without {counted(result.copies, 'row')} of "
            f"{name(source)} that copy another, or nearly copy one of the pool's."
        )
    if result.unanswered:
        yield (
            f"{counted(result.unanswered, 'row')} counted as lost for want of the backend's "
            "answer. If no call failed, a larger --budget may save more calls."
        )
    if not result.cascade:
        return
    if 2 * result.from_pool > len(result.rows):
        yield (
            "The promise rests on the pool's own rows. It holds only if they are a random draw "
            "from your requests, with no paraphrases or translations of each other. If in doubt, "
            "give `tune` a FILE that is."
        )
    if lacking := list(map(quoted, result.uncovered)):
        yield f"{name(source)} has no {listed(lacking)}, so the promise is not for those groups."


def cascade_section(result: CascadeResult, source: str) -> ReportSection:
    """Give each group's loss and trade-off, or else the rows that are missing."""
    promise = InTerminal([Paragraph(" ".join(_promise(result, source)))])
    if not result.cascade:
        missing = [_missing_table(result)] * bool(result.missing_rows)
        return ReportSection("The cascade", [promise, *missing])
    overall, *groups = result.groups
    introduction = Paragraph(
        f"The pool answers alone from a confidence of {result.cascade.threshold:.4f}. A request "
        "is lost if it answers wrongly where the full set-up would have been right. Each of these "
        f"{overall.rows:,} rows was decided by weights that were fitted without it. The "
        f"calibration error of their confidence is {figure(result.calibration_error)} for the "
        f"full set-up, and {figure(result.pool_calibration_error)} for the pool alone."
    )
    blocks: list[Block] = [
        promise,
        InTerminal([introduction, _loss_table(result)]),
        *_label_tables(result),
    ]
    for attribute in dict.fromkeys(group.name[0] for group in groups if group.name) or [None]:
        own = [group for group in groups if group.name and group.name[0] == attribute]
        starts = range(0, len(own) or 1, _GROUPS_IN_A_CHART)
        blocks += [_chart(attribute, overall, own[at : at + _GROUPS_IN_A_CHART]) for at in starts]
    return ReportSection("The cascade", blocks)


def _total(more: Mapping[str, int]) -> int:
    return sum(more.values())


def _need(group: GroupName | None, more: Mapping[str, int]) -> str:
    whose = f" of {name(group[0])} {quoted(group[1])}" if group else ""
    which = listed([f"{rows:,} {quoted(label)}" for label, rows in more.items()])
    if len(more) > 3:
        which = f"over {len(more)} labels"
    return f"{counted(_total(more), 'more row')}{whose} ({which})"


def _title(group: GroupName | None) -> str:
    if group is None:
        return _ALL
    return f"{name(group[0])}: " * (group[0] != DEFAULT_ATTRIBUTE) + name(group[1])


def _missing_table(result: CascadeResult) -> DataTable:
    rows = (
        [
            _title(group),
            f"{_total(more):,}",
            ", ".join(f"{name(label)} {rows:,}" for label, rows in more.items()),
        ]
        for group, more in result.missing_rows.items()
    )
    note = (
        "So many would do if the pool loses none of them, and twice as many allow for a few. A "
        "label that a group has no row of counts as wholly lost there. A group with very few rows "
        "may be mistyped."
    )
    return DataTable.plain(["Group", "Rows", "By label"], rows, "Rows that are missing", note)


def _loss_table(result: CascadeResult) -> DataTable:
    rows = (
        [
            *(_title(group.name), f"{group.rows:,}", percent(group.served.calls)),
            *(percent(group.lost / group.rows), percent(group.bound)),
            *(percent(group.even_loss), percent(group.even_bound)),
        ]
        for group in result.groups
    )
    return DataTable.plain(
        ["Group", "Rows", "Calls", "Lost", "At most", "Lost, labels equal", "At most"],
        rows,
        "Each group's loss (%)",
        "“At most” is the upper bound, with 95% confidence, of the figure to its left.",
    )


def _label_tables(result: CascadeResult) -> Iterator[Block]:
    overall, *groups = result.groups

    def lost_recall(group: GroupLoss, label: str) -> float:
        rows, lost = group.labels[label]
        return lost / (rows or 1)

    def row(label: str) -> list[TableCell]:
        rows, lost = overall.labels[label]
        cells = [name(label), f"{rows:,}", f"{lost:,}", percent(lost / rows if rows else None)]
        if groups:
            worst = max(groups, key=lambda group: lost_recall(group, label))
            of, own = worst.labels[label]
            cells.append(f"{_title(worst.name)}, {own:,} of {of:,}" if own else "none")
        return list(map(TableCell, cells))

    # A text with several labels counts under each, whichever of them the pool got wrong.
    what = "texts" if result.multi_label else "recall"
    columns = ["Label", "Rows", "Lost", f"Lost {what} (%)", *["Most in"] * bool(groups)]
    rows = list(map(row, sorted(overall.labels, key=lambda label: -lost_recall(overall, label))))
    note = "The promise bounds the mean over the labels, so one label may lose more."
    first, rest = rows[:_LABELS_IN_TERMINAL], rows[_LABELS_IN_TERMINAL:]
    title = f"The labels that lose most {what}" if rest else f"Each label's lost {what}"
    yield InTerminal([DataTable(title, columns, first, note)])
    if rest:
        yield Fold("The other labels", [DataTable("", columns, rest)])


def _chart(attribute: str | None, overall: GroupLoss, groups: Sequence[GroupLoss]) -> LineChart:
    full_price = overall.curve[-1].dollars

    def row(group: GroupLoss) -> list[str]:
        alone, served, full = group.curve[0], group.served, group.curve[-1]
        accuracies = [percent(point.accuracy) for point in (alone, served, full)]
        prices = [dollars(point.dollars) for point in (served, full)] * bool(full_price)
        return [_title(group.name), percent(served.calls), *accuracies, *prices]

    def line(title: str, curve: Sequence[TradeOff], *, strong: bool = False) -> LineSeries:
        return LineSeries(title, [(point.calls, point.accuracy) for point in curve], strong=strong)

    columns = ["Group", "Calls", "Pool alone", "Cascade", "Every call"]
    columns += ["Cost, cascade", "Cost, every call"] * bool(full_price)
    cost = "Costs are for 1,000 requests." if full_price else NO_PRICES * (full_price is None)
    return LineChart(
        title="Calls against accuracy" + (f", by {name(attribute)}" if attribute else ""),
        x_title="Requests that reach the backend (%)"
        + ", and the cost of 1,000" * bool(full_price),
        y_title="Accuracy (%)",
        series=[
            line(_ALL, overall.curve, strong=True),
            *(line(name(group.name[1]), group.curve) for group in groups if group.name),
        ],
        table=DataTable.plain(
            columns, map(row, [overall, *groups]), "Calls and accuracy (%)", cost
        ),
        marked=(overall.served.calls, "The cascade, for all rows"),
        x_detail=(lambda calls: dollars(calls * full_price)) if full_price else None,
        note=(
            "Each line runs from the pool alone to the full set-up. One threshold serves every "
            "group, so a group that the pool is less sure of gets more calls."
        ),
    )
