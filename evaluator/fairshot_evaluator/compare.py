"""Compares two runs on the same rows: the paired differences, and the rows that flipped.

Runs are matched by name, and their rows by id. The statistics are in `fairshot_core.stats.paired`.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import islice, permutations
from pathlib import Path
from typing import Any

from fairshot_core import outputs
from fairshot_core.errors import InputError
from fairshot_core.headline import Evidence, Headline, headline
from fairshot_core.label_sets import NONE, SEPARATOR, split_set
from fairshot_core.names import Names, name_key, text_key
from fairshot_core.stats import Outcomes, measure
from fairshot_core.stats.counts import group_columns
from fairshot_core.stats.paired import Change, Changes, measure_changes
from fairshot_core.tables import check_writable, read_table
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Document,
    Heading,
    InTerminal,
    Notes,
    TerminalOnly,
)
from fairshot_evaluator.reports.finding import evidence_of
from fairshot_evaluator.reports.text import counted, difference, figure, p_value, quoted
from fairshot_evaluator.reports.wording import strays_note
from fairshot_evaluator.runs.folder import load, read_manifest
from fairshot_evaluator.runs.results import (
    JSON_SCHEMA,
    WITH_CASCADE,
    WITH_RULE,
    EvaluationResult,
    Row,
    Run,
    outcomes_of,
)

_EXAMPLES = 3
_FLIP_COLUMNS = ("first_run", "second_run", "flip", "id", "text", "label")
_LONGEST_TEXT = 160
_WITHOUT_LABEL = {None: "a failed call", "unparsed": "no label", "filtered": "a filtered call"}

log = logging.getLogger(__name__)


def match_runs(first: Path, second: Path) -> list[tuple[Run, Run]]:
    """Load two folders or files, and pair their runs: a lone run on each side, or else by name."""
    earlier, later = (_current_runs(load(path)) for path in (first, second))
    if len(earlier) == len(later) == 1:
        pairs = list(zip(earlier.values(), later.values(), strict=True))
    else:
        namesakes = ((_namesake(name, earlier), run) for name, run in later.items())
        pairs = [(one, other) for one, other in namesakes if one]
        if not pairs:
            raise InputError(_ambiguity_message(first, second))
        if alone := sorted({*earlier, *later} - {run.name for pair in pairs for run in pair}):
            log.warning(f"Not compared, since only one side has them: {', '.join(alone)}.")
    return [
        (one, other)
        if one.name != other.name
        else (_with_path(one, first), _with_path(other, second))
        for one, other in pairs
    ]


@dataclass(frozen=True, slots=True)
class Flip:
    """A row that exactly one of the runs got right."""

    first: Row
    second: Row
    fixed: bool
    """Whether that run was the second."""

    @property
    def kind(self) -> str:
        return "fixed" if self.fixed else "broken"

    @property
    def text(self) -> str | None:
        return self.second.text or self.first.text

    @property
    def groups(self) -> Mapping[str, str]:
        return self.second.groups or self.first.groups


@dataclass(frozen=True, slots=True)
class FlipCount:
    """How many rows there are, and how many of them the second run fixed and broke."""

    rows: int
    fixed: int
    broken: int


@dataclass(frozen=True, slots=True)
class PairedRows:
    """The rows that two runs share, in the second's order and spelling."""

    outcomes: Outcomes
    """The rows, with the first run's predictions."""
    second_predicted: list[str | None]
    first_at: list[int]
    second_at: list[int]
    """Where each shared row is in its run's `rows`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunComparison:
    """Two runs on the rows that they share. Every difference is `second` minus `first`."""

    first: Run
    second: Run
    changes: Changes
    flipped: FlipCount
    flipped_by_group: Mapping[str, Mapping[str, FlipCount]]
    """By attribute, then group."""
    paired: PairedRows

    @property
    def only_in_first(self) -> int:
        return self.first.figures.n - self.flipped.rows

    @property
    def only_in_second(self) -> int:
        return self.second.figures.n - self.flipped.rows

    def flips(self, *, fixed: bool) -> Iterator[Flip]:
        """Yield the rows that the second run fixed, or those that it broke."""
        paired = self.paired
        for row, flip in enumerate(_flips(paired)):
            if flip == (1 if fixed else -1):
                first, second = paired.first_at[row], paired.second_at[row]
                yield Flip(self.first.rows[first], self.second.rows[second], fixed)

    def examples(self) -> list[Flip]:
        """Return the first few broken rows, and the first few fixed ones."""
        kinds = (self.flips(fixed=fixed) for fixed in (False, True))
        return [flip for flips in kinds for flip in islice(flips, _EXAMPLES)]

    def as_json(self) -> dict[str, Any]:
        by_attribute = {
            attribute: {
                "one_minus_gap": change and _change_as_json(change),
                "flips": {
                    group: asdict(count)
                    for group, count in self.flipped_by_group[attribute].items()
                },
            }
            for attribute, change in self.changes.one_minus_gap.items()
        }
        return {
            "first": _run_as_json(self.first, self.only_in_first),
            "second": _run_as_json(self.second, self.only_in_second),
            "n": self.flipped.rows,
            "repeats": self.changes.repeats,
            "macro_f1": _change_as_json(self.changes.macro_f1),
            "fixed": self.flipped.fixed,
            "broken": self.flipped.broken,
            **next(iter(by_attribute.values())),
            **({"attributes": by_attribute} if len(by_attribute) > 1 else {}),
            "examples": [_flip_as_json(flip) for flip in self.examples()],
        }


def compare_runs(first: Run, second: Run, *, seed: int = 0) -> RunComparison:
    """Compare two runs on the rows that both have.

    Args:
        first: The earlier run.
        second: The later run. Every difference is this one minus the first.
        seed: Seeds the intervals and tests.

    Raises:
        InputError: The runs share no row, or one id stands for different rows in them.
    """
    paired = pair_rows(first, second)
    flips = _flips(paired)
    return RunComparison(
        first=first,
        second=second,
        changes=measure_changes(paired.outcomes, paired.second_predicted, seed),
        flipped=FlipCount(len(flips), flips.count(1), flips.count(-1)),
        flipped_by_group={
            attribute: _flips_by_group(groups.at(), flips)
            for attribute, groups in group_columns(paired.outcomes).items()
        },
        paired=paired,
    )


def pair_rows(first: Run, second: Run) -> PairedRows:
    """Pair the runs' rows by id. Raises InputError if none is shared, or an id names two rows."""
    shared = _shared_attributes(first, second)
    # A run whose attributes are all derived must not hide the other's groups.
    grouped = max(second, first, key=lambda run: (run.attributes != run.derived, bool(run.derived)))
    attributes = grouped.attributes
    spelled = _shared_spelling(first, second)
    gold, texts, first_at, second_at = [], [], [], []
    before: list[str | None] = []
    after: list[str | None] = []
    groups: dict[str, list[str | None]] = {name: [] for name in attributes}
    places = {row.id: at for at, row in enumerate(first.rows)}
    for at, row in enumerate(second.rows):
        if row.id not in places:
            continue
        earlier = first.rows[places[row.id]]
        if differing := next(_differences(earlier, row, shared, spelled), None):
            raise InputError(
                f"The row with id {row.id!r} has another {differing} in {second.name!r} than in "
                f"{first.name!r}. Rows are paired by id, or by number in a file without ids. "
                "Run both on the same test file."
            )
        first_at.append(places[row.id])
        second_at.append(at)
        gold.append(spelled(row.label))
        texts.append(row.text or earlier.text or "")
        before.append(earlier.prediction and spelled(earlier.prediction))
        after.append(row.prediction and spelled(row.prediction))
        for name, column in groups.items():
            column.append((row if grouped is second else earlier).groups.get(name))
    if not gold:
        raise InputError(
            f"{first.name!r} and {second.name!r} share no row id, so they cannot be compared. "
            "Run both on the same test file, with the same --limit and --seed."
        )
    if not any(gold):
        raise InputError(f"No row that {first.name!r} and {second.name!r} share has a gold label.")
    outcomes = Outcomes(
        gold=gold,
        predicted=before,
        multi_label=second.figures.multi_label,
        groups=groups,
        derived=grouped.derived,
        texts=texts,
    )
    return PairedRows(outcomes, after, first_at, second_at)


def comparison_report(comparisons: Sequence[RunComparison]) -> Document:
    """Build the report, all of which the terminal prints."""
    blocks = [block for comparison in comparisons for block in _blocks(comparison)]
    gravest = max(comparisons, key=_gravity)
    return Document(
        title="Fairshot comparison", headline=_headline(gravest), opening=[InTerminal(blocks)]
    )


def describe_test(change: Change) -> str:
    """Give a change's p-value, and the difference that it is of if that is not the one shown."""
    test = p_value(change.p_value)
    if abs(change.tested_difference - change.difference) >= 0.0005:
        test += f", on {difference(change.tested_difference)} without repeats or tiny cells"
    return test


def comparisons_as_json(comparisons: Sequence[RunComparison]) -> dict[str, Any]:
    """Return what `compare --json` prints."""
    return {
        "schema": JSON_SCHEMA,
        "comparisons": [comparison.as_json() for comparison in comparisons],
    }


def check_flips_file(path: Path) -> None:
    """Raise unless `path` is new, or an earlier list of flipped rows that nobody has edited."""
    check_writable(path)
    outputs.check_lone_files(path)
    if path.exists():
        with suppress(InputError):
            if read_table(path).columns[: len(_FLIP_COLUMNS)] == _FLIP_COLUMNS:
                return
        raise InputError(f"{path} exists, and lists no flipped rows. Give --out a new file.")


def write_flips(path: Path, comparisons: Sequence[RunComparison]) -> None:
    """Write every flipped row with both of its predictions, the broken rows first."""
    check_flips_file(path)
    runs = [run for comparison in comparisons for run in (comparison.second, comparison.first)]
    attributes = list(dict.fromkeys(name for run in runs for name in run.attributes))
    rows = [
        [
            *(comparison.first.name, comparison.second.name, flip.kind),
            *(flip.second.id, flip.text or "", flip.second.label),
            *(_prediction(row) or "" for row in (flip.first, flip.second)),
            *(flip.groups.get(name, "") for name in attributes),
        ]
        for comparison in comparisons
        for fixed in (False, True)
        for flip in comparison.flips(fixed=fixed)
    ]
    groups = [name if name == "group" else f"group:{name}" for name in attributes]
    columns = [*_FLIP_COLUMNS, "first_prediction", "second_prediction", *groups]
    outputs.write_lone_table(path, columns, rows)


def load_baseline(path: Path) -> EvaluationResult:
    """Load a gate's baseline. Its `folder` is the run folder, also when `path` is a file in it."""
    baseline = load(path)
    return replace(baseline, folder=path.parent) if recorded_name(path) else baseline


def recorded_name(file: Path) -> str | None:
    """Return the name of the run that `file` holds, if the file is part of a run folder."""
    manifest = read_manifest(file.parent)
    return manifest.runs[file.name].name if manifest and file.name in manifest.runs else None


def baseline_for(run: Run, baseline: EvaluationResult) -> Run:
    """Pick the run to hold `run` to. Raises InputError if there is none, or it has too few rows."""
    runs = _current_runs(baseline)
    found = next(iter(runs.values())) if len(runs) == 1 else _namesake(run.name, runs)
    if found is None:
        raise InputError(
            f"The baseline has no run named {run.name!r}, only {', '.join(runs)}. "
            "Give --baseline the file of one."
        )
    if run.rule_left_out and found.settings.get("rule"):
        found = _without_rule(found)
    if found.figures.errors:
        # A failed call would make the baseline look worse than it is, and so hide a worsening.
        found = replace(found, rows=[row for row in found.rows if row.error is None])
    shared = len(pair_rows(found, run).second_at)
    if 2 * shared < run.figures.n:
        raise InputError(
            f"The baseline has answers for only {shared:,} of this run's {run.figures.n:,} rows. "
            "Make a new baseline on the same test file."
        )
    return found


def check_not_superseded(baseline: EvaluationResult, folder: Path, names: Collection[str]) -> None:
    """Raise if saving runs of these `names` to `folder` would put one in the baseline's place."""
    if baseline.folder and folder.exists() and folder.samefile(baseline.folder):
        for name in _current_runs(baseline):
            if name in names:
                raise InputError(
                    f"This command would replace its own baseline, {name!r} in {folder}, so a "
                    "failed gate would pass on a second try. Give --out another folder."
                )


def _shared_attributes(first: Run, second: Run) -> list[tuple[str, str]]:
    """Return each one's name in both runs. A predictions file calls a lone attribute `group`."""
    one, other = ([n for n in run.attributes if n not in run.derived] for run in (first, second))
    if len(one) == len(other) == 1 and "group" in one + other:
        return [(one[0], other[0])]
    return [(name, name) for name in one if name in other]


def _shared_spelling(first: Run, second: Run) -> Callable[[str], str]:
    """Return a function that writes either run's labels in one spelling, and sets in one order."""
    names = Names(cell.label for cell in second.figures.labels)
    if first.figures.multi_label != second.figures.multi_label:
        several, one = (first, second) if first.figures.multi_label else (second, first)
        raise InputError(
            f"{several.name!r} gives a text any number of labels and {one.name!r} gives it one, so "
            "they cannot be compared. If both are of a multi-label task, save the second as a run "
            "with `fairshot score FILE --multi-label --out DIR`."
        )
    if second.figures.multi_label:
        return cache(lambda cell: SEPARATOR.join(sorted(map(names.add, split_set(cell)))))
    return cache(lambda cell: names.find(cell) or cell)


def _prediction(row: Row) -> str | None:
    return NONE if row.prediction == "" else row.prediction


def _differences(
    first: Row, second: Row, attributes: list[tuple[str, str]], spelled: Callable[[str], str]
) -> Iterator[str]:
    one, other = first.text, second.text
    if one and other and one != other and text_key(one) != text_key(other):
        yield "text"
    if _differ(spelled(first.label), spelled(second.label)):
        yield "gold label"
    for first_name, second_name in attributes:
        if _differ(first.groups.get(first_name, ""), second.groups.get(second_name, "")):
            yield second_name


def _differ(one: str, other: str) -> bool:
    return one != other and name_key(one) != name_key(other)


def _flips(paired: PairedRows) -> list[int]:
    """Return 1 for each row that was fixed, -1 for each that was broken, and 0 for the others."""
    rows = zip(
        paired.outcomes.gold, paired.outcomes.predicted, paired.second_predicted, strict=True
    )
    return [(second == gold) - (first == gold) for gold, first, second in rows]


def _flips_by_group(groups: Sequence[str | None], flips: Sequence[int]) -> dict[str, FlipCount]:
    rows, flipped = Counter(groups), Counter(zip(groups, flips, strict=True))
    names = sorted(filter(None, rows), key=str.casefold)
    return {name: FlipCount(rows[name], flipped[name, 1], flipped[name, -1]) for name in names}


def _run_as_json(run: Run, unshared: int) -> dict[str, Any]:
    return {
        "name": run.name,
        "unshared": unshared,
        "errors": run.figures.errors,
        "filtered": run.figures.filtered,
        "unsure": run.figures.unsure,
        "backend_share": run.figures.backend_share,
        "above_random": run.figures.above_random,
    }


def _change_as_json(change: Change) -> dict[str, Any]:
    return {
        "first": change.first,
        "second": change.second,
        "difference": change.difference,
        "difference_ci": change.interval and list(change.interval),
        "tested_difference": change.tested_difference,
        "p_value": change.p_value,
        "finding": change.finding,
    }


def _flip_as_json(flip: Flip) -> dict[str, Any]:
    return {
        "flip": flip.kind,
        "id": flip.second.id,
        "text": flip.text,
        "label": flip.second.label,
        "groups": dict(flip.groups),
        "first_prediction": flip.first.prediction,
        "second_prediction": flip.second.prediction,
    }


def _without_rule(run: Run) -> Run:
    """Go back to the backend's own labels, for comparison with a run that the rule does not fit."""
    if any(row.asked is False for row in run.rows):
        raise InputError(
            f"This run must go without the task's decision rule, and the baseline {run.name!r} "
            "did not ask its backend about every row. Make a baseline that does, by running "
            "`fairshot eval` with --strategy and the task's own, and give --baseline that file."
        )
    ruled = (row for row in run.rows if row.prediction is not None and not row.filled_in)
    if any(row.backend_prediction is None for row in ruled):
        raise InputError(
            f"This run must go without the task's decision rule, and the baseline {run.name!r} "
            "does not say what its backend answered before the rule. Make the baseline again."
        )
    unruled: dict[str, Any] = {"filled_in": False, "confidence": None, "unsure": False}
    rows = [replace(row, prediction=row.backend_prediction, **unruled) for row in run.rows]
    figures = measure(outcomes_of(rows, run.attributes, run.derived), run.figures.scoring)
    return replace(
        run, name=f"{run.name}, before its rule", rows=rows, figures=figures, filled_in=()
    )


def _current_runs(evaluation: EvaluationResult) -> dict[str, Run]:
    """Return the runs by name. A superseded one counts only when its own file was named."""
    runs = [run for run in evaluation.runs if not run.earlier] or evaluation.runs
    return {run.name: run for run in runs}


def _namesake(name: str, runs: Mapping[str, Run]) -> Run | None:
    """Find the run of that name, or else the same with its cascade turned on or off."""
    names = name, name.replace(WITH_CASCADE, WITH_RULE), name.replace(WITH_RULE, WITH_CASCADE)
    return next((runs[own] for own in names if own in runs), None)


def _with_path(run: Run, path: Path) -> Run:
    """Rename a run after where it came from, to tell it from another of the same name."""
    return replace(run, name=f"{run.name} in {path}" if path.is_dir() else str(path))


def _ambiguity_message(first: Path, second: Path) -> str:
    manifests = {path: read_manifest(path) for path in (first, second) if path.is_dir()}
    files = [
        path / file for path, manifest in manifests.items() if manifest for file in manifest.runs
    ]
    return (
        f"Cannot tell which runs to compare: {first} and {second} have no run name in common. "
        "In place of a folder, name one of its files:" + "".join(f"\n  {file}" for file in files)
    )


def _gravity(comparison: RunComparison) -> tuple[bool, tuple[int, float, float]]:
    changes = comparison.changes
    worse = any(each and each.worse for each in (changes.macro_f1, *changes.one_minus_gap.values()))
    return worse, max(groups.severity for groups in comparison.second.figures.attributes.values())


def _headline(comparison: RunComparison) -> Headline:
    """Say whom the second run serves worse, beside the first, and which of the two to take."""
    paired, second = comparison.paired, comparison.second

    def evidence(run: Run, places: Sequence[int], predicted: Sequence[str | None]) -> Evidence:
        if len(places) == run.figures.n and run.attributes == tuple(paired.outcomes.groups):
            return evidence_of(run)
        rows = [run.rows[at] for at in places]
        shared = replace(
            paired.outcomes,
            predicted=predicted,
            failed=[row.error is not None for row in rows],
            filtered=[row.filtered for row in rows],
        )
        return evidence_of(replace(run, figures=measure(shared, second.figures.scoring)))

    before = evidence(comparison.first, paired.first_at, paired.outcomes.predicted)
    after = evidence(second, paired.second_at, paired.second_predicted)
    said = headline(after, before).under(f"With {quoted(second.name)}")
    if before.failed or after.failed:
        return said._replace(next_step="Retry the failed calls before you choose between the two.")
    advice = _which_to_take(comparison, beats_guessing=after.above_random)
    if not after.attributes:
        advice += "; to see who is served worse, run `fairshot slices`, or measure with `--derive`"
    return said._replace(next_step=f"{advice}.")


def _which_to_take(comparison: RunComparison, *, beats_guessing: bool) -> str:
    changes, second = comparison.changes, quoted(comparison.second.name)
    found = [("accurate", changes.macro_f1.finding)]
    found += [("even", change.finding) for change in changes.one_minus_gap.values() if change]
    gains, losses = (
        " and ".join(dict.fromkeys(f"{word} {what}" for what, finding in found if finding == way))
        for word, way in (("more", "better"), ("less", "worse"))
    )
    if gains and losses:
        return f"Weigh the trade: {second} is clearly {gains}, but clearly {losses}"
    if losses:
        return f"Keep {quoted(comparison.first.name)}, since {second} is clearly {losses}"
    if not beats_guessing:
        return f"Do not rely on {second} yet, since it is not clearly better than guessing"
    if gains:
        return f"Prefer {second}, which is clearly {gains}, and not clearly worse in any way tested"
    return (
        "Choose on cost, or label more texts, since these show no clear difference between the two"
    )


def _blocks(comparison: RunComparison) -> Iterator[Block]:
    first, second, flipped = comparison.first, comparison.second, comparison.flipped
    yield Heading(f"From {first.name} to {second.name}: {counted(flipped.rows, 'row')}")
    gaps = comparison.changes.one_minus_gap
    overall = [
        ("Macro-F1", _describe_change(comparison.changes.macro_f1)),
        ("Rows", f"{flipped.fixed:,} fixed, {flipped.broken:,} broken"),
    ]
    shares = [run.figures.backend_share for run in (first, second)]
    if any(share is not None and share < 1 for share in shares):
        overall.append(("Backend's share", f"{' to '.join(map(figure, shares))} of the rows"))
    if several := len(gaps) > 1:
        yield Definitions(overall)
    derived = comparison.paired.outcomes.derived
    for attribute, change in gaps.items():
        if several and attribute in derived and len(comparison.flipped_by_group[attribute]) < 2:
            continue
        if several:
            yield Heading(f"By {attribute}")
        yield Definitions([*([] if several else overall), ("1-GAP", _describe_change(change))])
        if groups := comparison.flipped_by_group[attribute]:
            rows = (
                [group, f"{count.rows:,}", f"{count.fixed:,}", f"{count.broken:,}"]
                for group, count in groups.items()
            )
            yield DataTable.plain(["Group", "Rows", "Fixed", "Broken"], rows)
    examples = [(flip.kind.capitalize(), _describe_flip(flip)) for flip in comparison.examples()]
    yield TerminalOnly([Definitions(examples)])  # They quote the user's texts.
    yield Notes(list(_notes(comparison)))


def _describe_change(change: Change | None) -> str:
    if change is None:
        return "undefined: no label has rows in two groups"
    moved = difference(change.difference)
    if change.interval:
        moved += f" (95% interval {' to '.join(map(difference, change.interval))})"
    finding = f"Significantly {change.finding}" if change.finding else "No significant change"
    return (
        f"{figure(change.first)} to {figure(change.second)}: {moved}. "
        f"{finding} ({describe_test(change)})."
    )


def _describe_flip(flip: Flip) -> str:
    predictions = " to ".join(
        _WITHOUT_LABEL[row.status] if row.prediction is None else f'"{_prediction(row)}"'
        for row in (flip.first, flip.second)
    )
    groups = f" ({', '.join(flip.groups.values())})" if flip.groups else ""
    text = " ".join((flip.text or "").split())
    shown = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    return f"id {flip.second.id}{groups}, {predictions}{': ' if shown else ''}{shown}"


def _notes(comparison: RunComparison) -> Iterator[str]:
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
    yield from filter(None, map(strays_note, comparison.second.figures.attributes.values()))
    if comparison.second.figures.multi_label:
        yield "A row is fixed or broken only if one of the runs got all of its labels right."
    if changes.repeats:
        yield f"{counted(changes.repeats, 'repeat')} of a text: set aside for the test."
    if any(
        change and not change.finding
        for change in (changes.macro_f1, *changes.one_minus_gap.values())
    ):
        yield "No significant change does not mean no change: these rows may be too few to tell."
