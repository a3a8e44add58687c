"""Designing a study: sampling its items from a table, and finding a model's answers to them."""

import hashlib
import logging
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from pathlib import Path
from statistics import quantiles
from typing import TypeAlias

from fairshot_core.columns import check_categories, listed, optional_column, require_column
from fairshot_core.datasets import items_from
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.label_sets import require_single_label
from fairshot_core.labels import read_labels, spell_labels
from fairshot_core.names import Names, text_key, tidy_name
from fairshot_core.records import Item
from fairshot_core.tables import Table
from fairshot_evaluator.annotation.study import (
    ModelAnswers,
    Study,
    StudyItem,
    StudySample,
    StudySettings,
    are_numbers,
    are_scores,
    build_scale,
)
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.folder import load_run, read_manifest

_Stratum: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]
_SCORE_BANDS = 5
_OPEN_QUESTION = re.compile(r"\W*(how|what|which|who|whose|why|when|where|to what)\b", re.I)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SampledRows:
    """A sample, with each of its items' row in the table and its form for the proxy."""

    sample: StudySample
    rows: Sequence[int]
    items: Sequence[Item]


def draw_sample(table: Table, settings: StudySettings) -> SampledRows:
    """Draw distinct texts from `table`, evenly over its labels and groups.

    If the label column holds scores, the draw is even over bands of them instead.
    """
    for role in ("text", "label", "id", "group"):
        named = getattr(settings.columns, role) or ()
        for name in [named] if isinstance(named, str) else named:
            require_column(table, name, remedy=f"Correct the name of the {role}'s column.")
    items = items_from(table, columns=settings.columns, input=settings.input)
    usable = _distinct_rows(items)
    if not usable:
        raise InputError(f"{table.source} has no row with a text, so there is nothing to rate.")
    if left_out := len(items) - len(usable):
        log.warning(f"Left out {left_out:,} of {len(items):,} rows with no text or a repeated one.")

    labels = _row_labels(table, settings, usable)
    names = tuple(dict.fromkeys(filter(None, labels.values())))
    scores = are_scores(names) and not settings.means.keys() >= set(names)
    strata = _score_bands(labels) if scores else labels
    rows = _balanced_sample(items, strata, size=settings.items, seed=settings.seed)
    balanced = [f"{_SCORE_BANDS} bands of the label's score" if scores else "labels"] * bool(names)
    balanced += ["groups"] * any(items[row].groups for row in usable)
    sample = StudySample(
        source=table.source,
        items=tuple(
            StudyItem(id=item.id, text=item.text, label=labels[row], groups=dict(item.groups))
            for row, item in ((row, items[row]) for row in rows)
        ),
        labels=() if scores else names,
        method=_describe_sampling(table.source, len(rows), len(usable), balanced, settings.seed),
    )
    return SampledRows(sample, rows, [items[row] for row in rows])


def design_study(settings: StudySettings, sample: StudySample, model: ModelAnswers | None) -> Study:
    """Put a study together, with a scale that fits its labels and its model's answers."""
    has_scores = (model is not None and not model.labels) or (
        not sample.labels and any(item.label for item in sample.items)
    )
    # Labels sorted by name could run against the scores, and turn agreement into its opposite.
    if has_scores and (settings.unordered or not (settings.choices or are_numbers(sample.labels))):
        raise ConfigError(
            "The labels or the model's answers are scores, so the scale needs a direction. Give "
            "it from a low score to a high one, as in: --choice No --choice Maybe --choice Yes"
        )
    nothing_to_offer = not (settings.choices or sample.labels or model)
    if nothing_to_offer and not _OPEN_QUESTION.match(settings.question):
        log.warning(f"{sample.source} has no labels, so raters answer No or Yes. See --choice.")
        settings = settings.model_copy(update={"choices": ("No", "Yes")})
    scale = build_scale(settings, sample.labels, model.labels if model else ())
    return Study(settings=settings, scale=scale, sample=sample, model=model)


def answers_from_column(
    table: Table, name: str, sampled: SampledRows, settings: StudySettings
) -> ModelAnswers:
    """Take the model's answers from a column of labels, or of scores such as 0.73."""
    position = require_column(table, name, remedy="Correct --model-column.")
    cells = [tidy_name(row[position]) for row in table.rows]
    answers = Names(sorted(filter(None, set(cells))))
    source = f"the column {table.columns[position]!r} of {table.source}"
    known = Names([*sampled.sample.labels, *settings.means, *settings.choices])
    unknown = [answer for answer in answers if known.find(answer) is None]
    numbers = [answer for answer in answers if are_numbers([answer])]
    labels: Iterable[str]
    if are_scores(numbers) and set(numbers) & set(unknown):
        labels, usable = (), Names(numbers)
    elif len(unknown) == len(answers) or are_numbers(unknown):
        # These are labels in other words, and the scale will ask what they stand for.
        labels = usable = answers
    else:
        labels = usable = Names([*sampled.sample.labels, *filter(None, map(known.find, answers))])
    if ignored := [answer for answer in answers if usable.find(answer) is None]:
        log.warning(
            f"In {source}, these count as no answer: {listed(ignored, 5)}. "
            "If one is a label, place it on the scale with --means."
        )
    return _model_answers(
        source, labels, sampled, (usable.find(cells[row]) for row in sampled.rows)
    )


def answers_from_run(path: Path, sampled: SampledRows) -> ModelAnswers:
    """Take the model's answers from a saved run.

    Items are found by their text, since two files may number their rows alike.
    """
    run = load_run(_predictions_file(path) if path.is_dir() else path)
    require_single_label(run.figures.multi_label, "A study")
    rows = [row for row in run.rows if row.text]
    by_text = {text_key(row.text or ""): row.prediction for row in reversed(rows)}
    by_row = {(row.id, row.text): row.prediction for row in rows}
    answers = [
        by_row.get((item.id, item.text), by_text.get(text_key(item.text))) for item in sampled.items
    ]
    labels = Names(run.task.get("labels") or sorted({row.label for row in rows}))
    found = [labels.find(answer or "") for answer in answers]
    return _model_answers(f"the run {run.name!r} in {path}", labels, sampled, found)


async def answers_from_proxy(
    replayer: Replayer, sampled: SampledRows, journal: Journal
) -> ModelAnswers:
    """Ask the proxy for the model's answers. As in `eval`, no text is among its own shots."""
    results, _ = await replayer.replay(sampled.items, journal, description="Asking the model")
    if failures := [result for result in results if isinstance(result, ReplayFailure)]:
        log.warning(
            f"{len(failures):,} of {len(results):,} requests failed. The first: {failures[0]}. "
            "The same command tries only those again."
        )
    else:
        journal.remove()
    task = replayer.client.task
    source = f"the task {task.name!r} ({task.model}, {task.strategy}, k = {task.k})"
    answers = [result.label if isinstance(result, ReplayAnswer) else None for result in results]
    return _model_answers(source, task.labels, sampled, answers)


def _distinct_rows(items: Sequence[Item]) -> list[int]:
    """Return the first row with each text, so that no rater meets a text twice."""
    first: dict[str, int] = {}
    for row, item in enumerate(items):
        if item.text:
            first.setdefault(text_key(item.text), row)
    return list(first.values())


def _balanced_sample(
    items: Sequence[Item], labels: Mapping[int, str], *, size: int, seed: int
) -> list[int]:
    """Draw `size` of the rows in `labels`: as many of each label, and within it of each group.

    Where a label or group runs out, the others make up for it. A larger sample begins with the
    smaller one, and the order of the rows makes no difference.
    """
    keys = {row: _random_key(items[row].text, seed) for row in labels}
    cells: defaultdict[_Stratum, list[int]] = defaultdict(list)
    for row in sorted(keys, key=keys.__getitem__, reverse=True):
        cells[labels[row], tuple(sorted(items[row].groups.items()))].append(row)
    taken: Counter[object] = Counter()

    def priority(cell: _Stratum) -> tuple[int, int, int, bytes]:
        label, groups = cell
        return taken[label], taken[cell], taken[groups], keys[cells[cell][-1]]

    queue = sorted((priority(cell), cell) for cell in cells)
    sampled: list[int] = []
    while queue and len(sampled) < size:
        queued, cell = heappop(queue)
        if queued == priority(cell):  # Otherwise its label or group has been drawn from since.
            sampled.append(cells[cell].pop())
            taken.update([*cell, cell])
        if cells[cell]:
            heappush(queue, (priority(cell), cell))
    return sampled


def _random_key(text: str, seed: int) -> bytes:
    # A running study is drawn again at each start, so this must stay the same in every release.
    return hashlib.sha256(f"{seed}:{text_key(text)}".encode()).digest()


def _row_labels(table: Table, settings: StudySettings, rows: Sequence[int]) -> dict[int, str]:
    """Return each row's label in its one spelling, or "" where it has none."""
    position = optional_column(table, "label", settings.columns.label_column, forgiving=False)
    if position is None:
        return dict.fromkeys(rows, "")
    cells = read_labels(table, position)
    typed = {row: tidy_name(cells[row]) for row in rows}
    first_rows: dict[str, int] = {}
    for row, label in typed.items():
        if label:
            first_rows.setdefault(label, row)
    if are_scores(numbers := [label for label in first_rows if are_numbers([label])]):
        if words := [label for label in first_rows if not are_numbers([label])]:
            raise InputError(
                f"{table.place(first_rows[words[0]])}: {listed(words[:1])} is no number, and "
                f"other labels are scores, such as {numbers[0]}. Correct the cell, or empty it."
            )
        return typed
    check_categories(table, position, "label")
    spellings = spell_labels(table, first_rows, None)
    return {row: spellings.get(label, "") for row, label in typed.items()}


def _score_bands(scores: dict[int, str]) -> dict[int, str]:
    """Replace each row's score with the number of its quantile band."""
    distinct = {float(score) for score in scores.values() if score}
    edges = quantiles(distinct, n=_SCORE_BANDS) if len(distinct) > 1 else []
    return {row: score and str(bisect_left(edges, float(score))) for row, score in scores.items()}


def _describe_sampling(
    source: str, size: int, total: int, balanced: Sequence[str], seed: int
) -> str:
    if size == total:
        return f"All {total:,} distinct texts of {source}."
    sampled = f"{size:,} of the {total:,} distinct texts of {source}, drawn at random (seed {seed})"
    if not balanced:
        return f"{sampled}."
    return (
        f"{sampled}, as evenly over {' and '.join(balanced)} as the file allows. "
        "Rare ones are therefore commoner than in the file."
    )


def _model_answers(
    source: str, labels: Iterable[str], sampled: SampledRows, answers: Iterable[str | None]
) -> ModelAnswers:
    pairs = zip(sampled.sample.items, answers, strict=True)
    given = {item.key: answer for item, answer in pairs if answer}
    if not given:
        raise InputError(
            f"None of the sampled items has an answer in {source}. Check that it is about "
            f"the texts of {sampled.sample.source}."
        )
    return ModelAnswers(source=source, labels=tuple(labels), answers=given)


def _predictions_file(folder: Path) -> Path:
    """Return the predictions file of a run folder that holds exactly one run."""
    manifest = read_manifest(folder)
    files: Sequence[str] = list(manifest.runs) if manifest else ()
    if not files:
        raise InputError(f"{folder} holds no finished run. Name one that `fairshot eval` saved to.")
    if len(files) > 1:
        raise InputError(
            f"{folder} holds several runs: {listed(files)}. "
            f"Name one, as in: --run {folder / files[0]}"
        )
    return folder / files[0]
