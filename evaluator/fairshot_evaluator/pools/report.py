"""What `fairshot pool` and its commands report, as blocks for the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from fairshot_core.label_sets import NONE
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
from fairshot_evaluator.reports.document import Block, DataTable, Heading, Lines, Notes, Paragraph
from fairshot_evaluator.reports.text import counted, figure, printable

_GUTTER = 2
_MIN_TEXT_WIDTH = 20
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
    "empty": "with empty labels (write `none` where no label applies)",
    "unchanged": "already so in the pool",
    "repeated": "repeating an earlier row",
}


def inspection_report(task: str, pool: Inspection) -> Iterator[Block]:
    """Report what `fairshot pool` found in one task's pool, with a remedy for each weak spot."""
    yield Heading(f"{task}: {counted(pool.rows, 'row')} in {pool.source}")
    grouped = {name: breakdown for name, breakdown in pool.attributes.items() if breakdown.groups}
    for attribute, breakdown in grouped.items():
        yield _counts_table(attribute, breakdown, pool)
        yield _thin_cell_lines(breakdown.thin, "cell", pool.min_support)
        yield _association_lines(attribute, breakdown.correlation)
    if not grouped:
        rows = ([label, _format_count(n, pool.min_support)] for label, n in pool.labels.items())
        yield DataTable.plain(["label", "rows"], rows)
        yield _thin_cell_lines(pool.thin_labels, "label", pool.min_support)
        yield Paragraph("No row has a group, so there is no correlation to find.")
    yield from _copies_report(pool.copies)


def suggestions_report(found: Suggestions, width: int) -> Iterator[Block]:
    """Report the target, its needs and the chosen texts, which are shortened to fit `width`."""
    target = found.target
    kind, name = target.group or ("label", target.label)
    yield Heading(f"For the {kind} {name!r}")
    yield Paragraph(target.why)
    needs = (
        [need.label, f"{need.pool_rows:,}", figure(need.recall, 2), f"{need.support:,}"]
        for need in sorted(target.needs, key=lambda need: -need.weight)[:_MAX_SHOWN]
    )
    yield DataTable.plain(["Label, most needed first", "In the pool", "Recall", "Of rows"], needs)
    if found.chosen:
        yield _suggestions_table(found.chosen, width, has_group=target.group is not None)
    left_out = f" Left out: {_format_reasons(found.left_out)}." if found.left_out else ""
    yield Paragraph(f"Chose {len(found.chosen):,} of {counted(found.rows, 'row')}.{left_out}")
    if guessed := sum(suggestion.group_guess is not None for suggestion in found.chosen):
        caution = (
            f"The file gives no group for {guessed:,} of these. That they are in this one is a "
            "guess, from the share of their neighbours in the pool that are. It is often wrong, "
            "and is never written down: fill in a group only where you know it."
        )
        yield Notes([caution])


def merge_report(merge: MergeResult, source: str, *, dry_run: bool) -> Iterator[Block]:
    """Report what `pool add` changed, or with `dry_run` what it would change."""
    added, corrected = counted(len(merge.added), "row"), f"{len(merge.edits.changed):,}"
    lead = f"Added {added} to {source}, and corrected {corrected}."
    if dry_run:
        lead = f"Would add {added} to {source}, and correct {corrected}. Nothing was changed."
    lines = [lead if merge.edits else f"Nothing to change in {source}."]
    if merge.added:
        lines.append(f"  New: {_format_ids(merge.added)}")
    for correction in merge.corrections[: None if dry_run else _MAX_SHOWN]:
        before, after = _shorten(correction.before, 40), _shorten(correction.after, 40)
        lines.append(f"  id {correction.id}: {correction.column} {before!r} → {after!r}")
    if not dry_run:
        lines += _more_line(len(merge.corrections))
    if merge.skipped:
        lines.append(f"Skipped: {_format_reasons(merge.skipped)}.")
    # Unwrapped, so that the pool's path stays whole.
    yield Lines(lines, wrap=False)


def _counts_table(attribute: str, breakdown: Breakdown, pool: Inspection) -> DataTable:
    columns = [
        (group, [_format_count(n, pool.min_support) for n in counts.values()])
        for group, counts in breakdown.groups.items()
    ]
    columns += [
        (name, [f"{n:,}" for n in counts.values()])
        for name, counts in [("(none)", breakdown.no_group), ("all", pool.labels)]
        if any(counts.values())
    ]
    names, cells = zip(*columns, strict=True)
    return DataTable.plain([f"label × {attribute}", *names], zip(pool.labels, *cells, strict=True))


def _thin_cell_lines(cells: Sequence[ThinCell], kind: str, min_support: int) -> Lines:
    enough = counted(min_support, "row")
    if not cells:
        return Lines([f"No {kind} is thin: each has {enough} or more."])
    lines = [f"* {counted(len(cells), f'thin {kind}')}, with fewer than {enough}:"]
    for cell in cells[:_MAX_SHOWN]:
        name = " × ".join(repr(part) for part in (cell.label, cell.group) if part is not None)
        holds = f"has {len(cell.ids):,} ({_format_ids(cell.ids)})" if cell.ids else "is empty"
        lines.append(f"  {name} {holds}")
    flag = " --group NAME" if kind == "cell" else ""
    missing = counted(sum(cell.missing for cell in cells), "more row")
    remedy = f"  Remedy: label {missing}. `fairshot pool suggest FILE{flag}` finds some."
    return Lines([*lines, *_more_line(len(cells)), remedy])


def _association_lines(attribute: str, found: Association | None) -> Lines:
    if found is None:
        return Lines(["It takes two labels and two groups to have a correlation."])
    finding = f"Label and {attribute}: Cramér's V is {found.cramers_v:.2f}, on a scale of 0 to 1."
    is_real = found.cramers_v > found.by_chance or found.cramers_v > 1 - 1e-9
    if not is_real:
        finding += f" Chance alone gives up to {found.by_chance:.2f} with this many rows."
    if cell := found.lopsided:
        finding += (
            f" The most lopsided cell: {cell.label!r} is {_percent(cell.share_in_group)} of the "
            f"rows of {cell.group!r}, and {_percent(cell.share_elsewhere)} of the other groups'."
        )
    lines = [finding]
    if (scarce := found.scarce) and is_real and found.cramers_v >= _MIN_NOTABLE_V:
        lines.append(
            "  Remedy: shots may teach a model to tell the label by the group. Add rows of "
            f"{scarce.group!r} with the label {scarce.label!r}, which "
            f"{_percent(scarce.share_in_group)} of them have, against "
            f"{_percent(scarce.share_elsewhere)} elsewhere. Check that group's labels, or let "
            "`fairshot tune` reweigh the pool."
        )
    return Lines(lines)


def _copies_report(copies: Copies) -> Iterator[Block]:
    yield _copy_set_lines(
        copies.conflicts,
        "conflicting labels",
        "put each text in a file with its right label. `fairshot pool add FILE` corrects all its "
        "copies.",
    )
    yield _copy_set_lines(
        copies.duplicates,
        "duplicates",
        "delete all but one of each. A text is a shot once at most, but every copy is counted "
        "above, and votes.",
    )
    yield _copy_set_lines(
        copies.near,
        "near copies",
        "where the labels agree, keep one. Where they differ, check that the small difference in "
        "the text is the reason.",
    )
    if copies.templated:
        caution = "Many texts look made from one template. Of those, only the closest are listed."
        yield Notes([caution])


def _copy_set_lines(sets: CopySets, kind: str, remedy: str) -> Lines:
    if not sets:
        return Lines([f"No {kind}."])
    lines = [f"{kind.capitalize()}: {sum(map(len, sets)):,} rows in {counted(len(sets), 'set')}."]
    for rows in sets[:_MAX_SHOWN]:
        mixed = has_several_labels(rows)
        names = [f"{row.id} ({row.label or NONE})" if mixed else row.id for row in rows]
        lines.append(f'  {_format_ids(names)}: "{_shorten(rows[0].text, 50)}"')
    return Lines([*lines, *_more_line(len(sets)), f"  Remedy: {remedy}"])


def _suggestions_table(chosen: Sequence[Suggestion], width: int, *, has_group: bool) -> DataTable:
    columns = {
        "Id": [row.item.id for row in chosen],
        "Likely label": [row.likely_label for row in chosen],
        "Doubt": [figure(row.uncertainty, 2) for row in chosen],
    }
    if has_group:
        columns["Group"] = [
            "given" if row.group_guess is None else f"guess, {row.group_guess:.0%}"
            for row in chosen
        ]
    used = sum(max(map(cell_len, [name, *cells])) + _GUTTER for name, cells in columns.items())
    room = max(_MIN_TEXT_WIDTH, width - used - 1)
    columns["Text"] = [_shorten(row.item.text, room) for row in chosen]
    return DataTable.plain(list(columns), zip(*columns.values(), strict=True))


def _format_count(rows: int, min_support: int) -> str:
    return f"{rows:,}{' *' if rows < min_support else ''}"


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _format_reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {_SKIP_REASONS[reason]}" for reason, n in counts.items())


def _more_line(total: int) -> list[str]:
    return [f"  and {total - _MAX_SHOWN:,} more, which --json lists"] if total > _MAX_SHOWN else []


def _format_ids(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _MAX_IDS_SHOWN:,} more" if len(ids) > _MAX_IDS_SHOWN else ""
    return f"id{'s' if len(ids) > 1 else ''} {', '.join(ids[:_MAX_IDS_SHOWN])}{more}"


def _shorten(text: str, room: int) -> str:
    line = printable(" ".join(text[: 10 * room].split()))
    return line if cell_len(line) <= room else set_cell_size(line, room - 1) + "…"
