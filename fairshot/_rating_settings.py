"""What a task, a run or `annotate` has recorded about labels, and how flags add to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairshot_core.config import Config
from fairshot_core.errors import ConfigError
from fairshot_core.names import Names, name_key
from fairshot_evaluator.annotating.statement import StudyStatement, numbered
from fairshot_evaluator.positionality.reading.cells import number_in
from fairshot_evaluator.positionality.reading.scale import Scale
from fairshot_evaluator.runs.results import Run


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskNotes:
    name: str | None = None
    labels: Sequence[str] = ()
    label_values: Mapping[str, float] = field(default_factory=dict)
    design_choices: Mapping[str, str] = field(default_factory=dict)


def notes_of(name: str, settings: Mapping[str, Any]) -> TaskNotes:
    return TaskNotes(
        name=name,
        labels=settings.get("labels") or (),
        label_values=settings.get("label_values", {}),
        design_choices=settings.get("design_choices", {}),
    )


def task_notes(config: Config | None, name: str | None, runs: Sequence[Run] = ()) -> TaskNotes:
    """Those of the task `name`, or else of the runs' task, or else of the only one."""
    tasks = config.tasks if config else {}
    recorded = next((run.task for run in runs if "name" in run.task), None)
    if name is None and recorded:
        if recorded["name"] not in tasks:
            return notes_of(recorded["name"], recorded.get("settings", {}))
        name = recorded["name"]
    if name is None and len(tasks) == 1:
        (name,) = tasks
    return notes_of(name, config.task(name).model_dump()) if config and name else TaskNotes()


def label_numbers(notes: TaskNotes, study: StudyStatement | None) -> Mapping[str, float]:
    """An export's numbers come first, since its ratings are on their scale."""
    return study.label_values if study and study.label_values else notes.label_values


def scales(asked: Scale, notes: TaskNotes, study: StudyStatement | None) -> tuple[Scale, Scale]:
    """One for the file's columns, and one for a model's labels."""
    numbers = label_numbers(notes, study)
    if study and study.label_values:
        _check_direction(asked, study.label_values)
    # An export's columns are numbers already, and must not be recoded a second time.
    recoded = study is not None and study.ordered
    in_file = {it: value for it, value in numbers.items() if not recoded or number_in(it) is None}
    return asked.over(in_file), asked.over(numbers)


def _check_direction(asked: Scale, exported: Mapping[str, float]) -> None:
    """An export's ratings stay as they are, so labels that were turned round would oppose them."""
    # Labels that are their own numbers are recoded along with the ratings.
    labels = Names(label for label, was in exported.items() if number_in(label) != was)
    if not any(map(labels.find, [*asked.numbers, *asked.positive])):
        return
    scale = asked.over(exported)
    moves = [
        (was, now) for label, was in exported.items() if (now := scale.number(label)) is not None
    ]
    after = [now for _, now in sorted(moves)]
    flattened = len(set(after)) == 1 < len({was for was, _ in moves})
    if after != sorted(after) or flattened:
        raise ConfigError(
            f"These ratings were exported as numbers, with {numbered(exported)}. --label-value "
            "and --positive must keep that order, and can be left out."
        )


def asked_scale(values: Mapping[str, float | None], positive: Sequence[str] = ()) -> Scale:
    return Scale({name_key(label): number for label, number in values.items()}, positive)


def conditions(pairs: Sequence[str], *, flag: str, example: str) -> dict[str, list[str]]:
    """From COLUMN=VALUE flags, each column's values."""
    wanted: dict[str, list[str]] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals or not column.strip():
            raise ConfigError(f"{flag} takes COLUMN=VALUE, such as {example}, not {pair[:100]!r}.")
        wanted.setdefault(name_key(column), []).append(value.strip())
    return wanted
