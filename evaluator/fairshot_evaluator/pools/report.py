"""What `fairshot pool` and its commands print."""

from collections.abc import Iterator, Mapping, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from fairshot_evaluator.pools.inspection import (
    Association,
    Breakdown,
    Copies,
    CopySets,
    Inspection,
    ThinCell,
    has_several_labels,
)
from fairshot_evaluator.pools.merge import MergeResult
from fairshot_evaluator.pools.suggestions import Suggestion, Suggestions
from fairshot_evaluator.reports.terminal import heading, joined, paragraph, printable, table
from fairshot_evaluator.reports.text import figure
from fairshot_evaluator.wording import counted

_MAX_SHOWN = 10
_MAX_IDS_SHOWN = 6
_MIN_NOTABLE_V = 0.1
_SKIP_REASONS = {
    "no_text": "with no text",
    "in_pool": "in the pool already",
    "other_group": "of other groups",
    "not_sampled": "outside a random sample",
    "near_copy": "like another row or one of the pool's",
    "guessed_other_group": "with no group and not near this one's rows",
    "unlabelled": "with no label",
    "unchanged": "already so in the pool",
    "repeated": "repeating an earlier row",
}


def render_inspection(task: str, found: Inspection, width: int) -> Text:
    """Lay out what `fairshot pool` found in one task's pool, `width` columns wide."""
    lines: list[str | Text] = [
        heading(f"{task}: {counted(sum(found.labels.values()), 'row')} in {found.source}")
    ]
    grouped = {name: breakdown for name, breakdown in found.attributes.items() if breakdown.groups}
    for attribute, breakdown in grouped.items():
        lines += _breakdown_lines(attribute, breakdown, found, width)
    if not grouped:
        rows = ([label, _format_count(n, found.min_support)] for label, n in found.labels.items())
        lines += table([["label", "rows"], *rows], width)
        lines += _thin_cell_lines(found.thin_labels, "label", found.min_support, width)
        lines += paragraph("", "No row has a group, so there is no correlation to find.", width)
    return joined([*lines, *_copy_lines(found.copies, width)])


def render_suggestions(found: Suggestions, width: int) -> Text:
    """Lay out the target, its needs and the texts that `pool suggest` chose."""
    target = found.target
    whom = f"the label {target.label!r}"
    if target.group:
        whom = f"the {target.group[0]} {target.group[1]!r}"
    lines: list[str | Text] = [heading(f"For {whom}"), *paragraph("", target.why, width)]
    needs = (
        [need.label, f"{need.pool_rows:,}", figure(need.recall, 2), f"{need.support:,}"]
        for need in sorted(target.needs, key=lambda need: -need.weight)[:_MAX_SHOWN]
    )
    lines += table(
        [["Label, most needed first", "In the pool", "Recall", "Of rows"], *needs], width
    )
    if found.chosen:
        lines += _suggestion_table(found.chosen, width, has_group=target.group is not None)
    lines += ["", *paragraph("", _summary(found), width)]
    if guessed := sum(suggestion.group_guess is not None for suggestion in found.chosen):
        guess = (
            f"The file gives no group for {guessed:,} of these. That they are in this one is a "
            "guess, from the share of their neighbours in the pool that are. It is often wrong, "
            "and is never written down: fill in a group only where you know it."
        )
        lines += paragraph("Note: ", guess, width)
    return joined(lines)


def render_merge(merge: MergeResult, source: str, width: int, *, dry_run: bool) -> Text:
    """Lay out what `pool add` changed, or with `dry_run` what it would change."""
    added, corrected = counted(len(merge.added), "row"), f"{len(merge.edits.changed):,}"
    lead = f"Added {added} to {source}, and corrected {corrected}."
    if dry_run:
        lead = f"Would add {added} to {source}, and correct {corrected}. Nothing was changed."
    lines = [printable(lead if merge.edits else f"Nothing to change in {source}.")]
    if merge.added:
        lines += paragraph("  New: ", _format_ids(merge.added), width)
    for correction in merge.corrections[: None if dry_run else _MAX_SHOWN]:
        before, after = _shorten(correction.before, 40), _shorten(correction.after, 40)
        change = f"{correction.column} {before!r} → {after!r}"
        lines += paragraph("  ", f"id {correction.id}: {change}", width)
    lines += [] if dry_run else _more_line(len(merge.corrections))
    if merge.skipped:
        lines += paragraph("", f"Skipped: {_format_reasons(merge.skipped)}.", width)
    return joined(lines)


def _breakdown_lines(
    attribute: str, found: Breakdown, pool: Inspection, width: int
) -> Iterator[str]:
    columns = {
        group: [_format_count(n, pool.min_support) for n in counts.values()]
        for group, counts in found.groups.items()
    }
    rows = [[f"label × {attribute}", *columns]]
    rows += map(list, zip(pool.labels, *columns.values(), strict=True))
    for name, counts in [("(none)", found.no_group), ("all", pool.labels)]:
        if any(counts.values()):
            for row, cell in zip(rows, [name, *(f"{n:,}" for n in counts.values())], strict=True):
                row.append(cell)
    yield from table(rows, width)
    yield from _thin_cell_lines(found.thin, "cell", pool.min_support, width)
    yield from _association_lines(attribute, found.correlation, width)


def _format_count(rows: int, min_support: int) -> str:
    return f"{rows:,}{' *' if rows < min_support else ''}"


def _thin_cell_lines(
    cells: Sequence[ThinCell], kind: str, min_support: int, width: int
) -> Iterator[str]:
    yield ""
    if not cells:
        yield f"No {kind} is thin: each has {counted(min_support, 'row')} or more."
        return
    yield f"* {counted(len(cells), f'thin {kind}')}, with fewer than {counted(min_support, 'row')}:"
    for cell in cells[:_MAX_SHOWN]:
        name = " × ".join(repr(part) for part in (cell.label, cell.group) if part is not None)
        holds = f"has {len(cell.ids):,} ({_format_ids(cell.ids)})" if cell.ids else "is empty"
        yield from paragraph("  ", f"{name} {holds}", width)
    yield from _more_line(len(cells))
    flag = " --group NAME" if kind == "cell" else ""
    missing = counted(sum(cell.missing for cell in cells), "more row")
    yield from _remedy_lines(
        f"label {missing}. `fairshot pool suggest FILE{flag}` finds some.", width
    )


def _association_lines(attribute: str, found: Association | None, width: int) -> Iterator[str]:
    yield ""
    if found is None:
        yield "It takes two labels and two groups to have a correlation."
        return
    words = f"Label and {attribute}: Cramér's V is {found.cramers_v:.2f}, on a scale of 0 to 1."
    is_real = found.cramers_v > found.by_chance or found.cramers_v > 1 - 1e-9
    if not is_real:
        words += f" Chance alone gives up to {found.by_chance:.2f} with this many rows."
    if cell := found.lopsided:
        words += (
            f" The most lopsided cell: {cell.label!r} is {_percent(cell.share_in_group)} of the "
            f"rows of {cell.group!r}, and {_percent(cell.share_elsewhere)} of the other groups'."
        )
    yield from paragraph("", words, width)
    if (scarce := found.scarce) and is_real and found.cramers_v >= _MIN_NOTABLE_V:
        yield from _remedy_lines(
            f"shots may teach a model to tell the label by the group. Add rows of {scarce.group!r} "
            f"with the label {scarce.label!r}, which {_percent(scarce.share_in_group)} of them "
            f"have, against {_percent(scarce.share_elsewhere)} elsewhere. Check that group's "
            "labels, or let `fairshot tune` reweigh the pool.",
            width,
        )


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _copy_lines(found: Copies, width: int) -> Iterator[str]:
    yield from _copy_set_lines(
        found.conflicts,
        "conflicting labels",
        "put each text in a file with its right label. `fairshot pool add FILE` corrects all its "
        "copies.",
        width,
    )
    yield from _copy_set_lines(
        found.duplicates,
        "duplicates",
        "delete all but one of each. A text is a shot once at most, but every copy is counted "
        "above, and votes.",
        width,
    )
    yield from _copy_set_lines(
        found.near,
        "near copies",
        "where the labels agree, keep one. Where they differ, check that the small difference in "
        "the text is the reason.",
        width,
    )
    if found.templated:
        words = "Many texts look made from one template. Of those, only the closest are listed."
        yield from paragraph("Note: ", words, width)


def _copy_set_lines(sets: CopySets, kind: str, remedy: str, width: int) -> Iterator[str]:
    yield ""
    if not sets:
        yield f"No {kind}."
        return
    yield f"{kind.capitalize()}: {sum(map(len, sets)):,} rows in {counted(len(sets), 'set')}."
    for rows in sets[:_MAX_SHOWN]:
        mixed = has_several_labels(rows)
        names = [f"{row.id} ({row.label})" if mixed else row.id for row in rows]
        yield from paragraph("  ", f'{_format_ids(names)}: "{_shorten(rows[0].text, 50)}"', width)
    yield from _more_line(len(sets))
    yield from _remedy_lines(remedy, width)


def _suggestion_table(chosen: Sequence[Suggestion], width: int, *, has_group: bool) -> list[str]:
    rows = [["Id", "Likely label", "Doubt", "Group"]]
    for suggestion in chosen:
        group = (
            "given" if suggestion.group_guess is None else f"guess, {suggestion.group_guess:.0%}"
        )
        rows.append(
            [suggestion.item.id, suggestion.likely_label, figure(suggestion.uncertainty, 2), group]
        )
    rows = rows if has_group else [row[:-1] for row in rows]
    room = max(20, width - max(map(cell_len, table(rows, width))) - 3)
    texts = ["Text", *(_shorten(suggestion.item.text, room) for suggestion in chosen)]
    return table([[*row, text] for row, text in zip(rows, texts, strict=True)], width)


def _summary(found: Suggestions) -> str:
    words = f"Chose {len(found.chosen):,} of {counted(found.rows, 'row')}."
    return f"{words} Left out: {_format_reasons(found.left_out)}." if found.left_out else words


def _format_reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {_SKIP_REASONS[reason]}" for reason, n in counts.items())


def _remedy_lines(words: str, width: int) -> list[str]:
    return paragraph("  Remedy: ", words, width)


def _more_line(total: int) -> list[str]:
    return [f"  and {total - _MAX_SHOWN:,} more, which --json lists"] if total > _MAX_SHOWN else []


def _format_ids(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _MAX_IDS_SHOWN:,} more" if len(ids) > _MAX_IDS_SHOWN else ""
    return f"id{'s' if len(ids) > 1 else ''} {', '.join(ids[:_MAX_IDS_SHOWN])}{more}"


def _shorten(text: str, room: int) -> str:
    line = printable(" ".join(text[: 10 * room].split()))
    return line if cell_len(line) <= room else set_cell_size(line, room - 1) + "…"
