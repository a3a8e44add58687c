"""A model's answers to the sampled items, for raters to compare themselves with."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError
from fairshot_core.names import Names, text_key, tidy_name
from fairshot_core.tables import Table
from fairshot_evaluator.annotating.design import Drawn
from fairshot_evaluator.annotating.scale import are_numbers, are_scores
from fairshot_evaluator.annotating.settings import Settings
from fairshot_evaluator.annotating.study import ModelAnswers
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs.folder import load_run, read_manifest

log = logging.getLogger(__name__)


def from_column(table: Table, name: str, drawn: Drawn, settings: Settings) -> ModelAnswers:
    """The column holds labels, or scores such as 0.73."""
    position = require_column(table, name, remedy="Correct --model-column.")
    cells = [tidy_name(row[position]) for row in table.rows]
    said = Names(sorted(filter(None, set(cells))))
    source = f"the column {table.columns[position]!r} of {table.source}"
    known = Names([*drawn.sample.labels, *settings.means, *settings.choices])
    strangers = [it for it in said if known.find(it) is None]
    numbers = [it for it in said if are_numbers([it])]
    labels: Iterable[str]
    if are_scores(numbers) and set(numbers) & set(strangers):
        labels, usable = (), Names(numbers)
    elif len(strangers) == len(said) or are_numbers(strangers):
        # These are labels in other words, and the scale will ask what they stand for.
        labels = usable = said
    else:
        labels = usable = Names([*drawn.sample.labels, *filter(None, map(known.find, said))])
    if ignored := [it for it in said if usable.find(it) is None]:
        log.warning(
            f"In {source}, these count as no answer: {listed(ignored, 5)}. "
            "If one is a label, place it on the scale with --means."
        )
    return _gathered(source, labels, drawn, (usable.find(cells[row]) for row in drawn.rows))


def from_run(path: Path, drawn: Drawn) -> ModelAnswers:
    """Items are found by their text, since two files may number their rows alike."""
    run = load_run(_predictions_file(path) if path.is_dir() else path)
    rows = [row for row in run.rows if row.text]
    by_text = {text_key(row.text or ""): row.prediction for row in reversed(rows)}
    by_row = {(row.id, row.text): row.prediction for row in rows}
    answers = [by_row.get((it.id, it.text), by_text.get(text_key(it.text))) for it in drawn.items]
    labels = Names(run.task.get("labels") or sorted({row.label for row in rows}))
    found = [labels.find(answer or "") for answer in answers]
    return _gathered(f"the run {run.name!r} in {path}", labels, drawn, found)


async def from_proxy(replayer: Replayer, drawn: Drawn, journal: Journal) -> ModelAnswers:
    """As in an evaluation, a text that the pool holds is not among its own shots."""
    results, _ = await replayer.replay(drawn.items, journal, description="Asking the model")
    if failures := [result for result in results if isinstance(result, Failure)]:
        log.warning(
            f"{len(failures):,} of {len(results):,} requests failed. The first: {failures[0]}. "
            "The same command tries only those again."
        )
    else:
        journal.remove()
    task = replayer.client.task
    source = f"the task {task.name!r} ({task.model}, {task.strategy}, k = {task.k})"
    answers = [result.label if isinstance(result, Answer) else None for result in results]
    return _gathered(source, task.labels, drawn, answers)


def _gathered(
    source: str, labels: Iterable[str], drawn: Drawn, answers: Iterable[str | None]
) -> ModelAnswers:
    pairs = zip(drawn.sample.items, answers, strict=True)
    given = {item.key: answer for item, answer in pairs if answer}
    if not given:
        raise InputError(
            f"None of the sampled items has an answer in {source}. Check that it is about "
            f"the texts of {drawn.sample.source}."
        )
    return ModelAnswers(source=source, labels=tuple(labels), answers=given)


def _predictions_file(folder: Path) -> Path:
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
