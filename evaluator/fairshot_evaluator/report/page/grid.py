"""A table of labels against groups that stays readable however many there are of either."""

from collections.abc import Callable, Sequence

from fairshot_evaluator.report.page.blocks import Cell, Table
from fairshot_evaluator.report.page.text import name

_MOST_COLUMNS, _MOST_ROWS = 6, 20


def grid(
    title: str,
    *,
    labels: Sequence[str],
    groups: Sequence[str],
    cell: Callable[[str | None, str | None], Cell],
    kept: str,
    note: str = "",
    all_labels: bool = False,
) -> Table:
    """The shorter side runs across. Of too many names, the first stay, and `kept` says which.

    `cell` takes a label and a group. It gets None for the total over groups, and with
    `all_labels` for the total over labels.
    """
    labels_across = len(labels) < len(groups)
    shown_labels = labels[: _MOST_COLUMNS if labels_across else _MOST_ROWS]
    shown_groups = groups[: _MOST_ROWS if labels_across else _MOST_COLUMNS]
    cuts = [
        f"{len(shown)} of {len(names):,} {noun}"
        for shown, names, noun in [
            (shown_labels, labels, "labels"),
            (shown_groups, groups, "groups"),
        ]
        if len(shown) < len(names)
    ]
    if cuts:
        note = f"Showing {' and '.join(cuts)}: {kept}. {note}".strip()

    by_label = _headed(shown_labels, "All labels" if all_labels else None)
    by_group = _headed(shown_groups, "All rows" if not all_labels else "All groups")
    down, across = (by_group, by_label) if labels_across else (by_label, by_group)
    rows = [
        [Cell(heading), *(cell(b, a) if labels_across else cell(a, b) for b, _ in across)]
        for a, heading in down
    ]
    corner = "Group" if labels_across else "Label"
    return Table(title, [corner, *(heading for _, heading in across)], rows, note)


def _headed(names: Sequence[str], total: str | None) -> list[tuple[str | None, str]]:
    headed: list[tuple[str | None, str]] = [
        (each, name(each)) for each in sorted(names, key=str.casefold)
    ]
    return [*headed, (None, total)] if total else headed
