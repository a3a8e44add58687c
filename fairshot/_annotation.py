"""The work behind `fairshot annotate`: setting a study up, and looking after it. Nothing prints."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any

from fairshot._config import optional_config
from fairshot._target import Target
from fairshot_core.columns import expected_names
from fairshot_core.config import validate
from fairshot_core.config.values import expand_home
from fairshot_core.errors import InputError, RunStoppedError
from fairshot_core.label_sets import require_single_label
from fairshot_core.progress import Progress, no_progress
from fairshot_core.tables import Table, read_table
from fairshot_evaluator.annotation.design import (
    answers_from_column,
    answers_from_proxy,
    answers_from_run,
    design_study,
    draw_sample,
)
from fairshot_evaluator.annotation.export import StudyResults
from fairshot_evaluator.annotation.store import Rater, Raters, StudyStore, read_code
from fairshot_evaluator.annotation.study import ModelAnswers, Study, StudySettings, read_settings
from fairshot_evaluator.replay.replayer import Journal
from fairshot_evaluator.reports.text import counted
from fairshot_evaluator.runs.decisions import PREDICTION


@dataclass(frozen=True, slots=True, kw_only=True)
class StudyOptions:
    """What the organiser asks for this time. Everything else stays as the study has it.

    `flags` and `columns` hold only the settings and the columns that were given as options.
    """

    file: Path
    settings_file: Path | None
    flags: Mapping[str, Any]
    columns: Mapping[str, Any]
    model: Path | Target | None
    """The source of the model's answers: a saved run, or a task to ask."""


def default_store(file: Path, config: Path | None) -> Path:
    """Return where the study of `file` is stored unless `--study` says otherwise."""
    if settings := optional_config(config):
        state = settings.state
    else:
        state = expand_home(Path(os.environ.get("FAIRSHOT_STATE") or ".fairshot"))
    state = state.relative_to(Path.cwd()) if state.is_relative_to(Path.cwd()) else state
    return state / "studies" / f"{file.name}.sqlite3"


async def prepare_study(
    store: StudyStore, options: StudyOptions, progress: Progress = no_progress
) -> None:
    """Save the study that `options` describe, unless that would harm ratings already given."""
    stored = store.find()
    earlier = stored.study if stored else None
    settings = _study_settings(options, earlier)
    if isinstance(options.model, Target):
        store.save(await _design_with_task(options.model, options.file, settings, store, progress))
        return
    table = read_table(options.file, expected=expected_names(settings.columns, settings.input))
    sampled = draw_sample(table, settings)
    model: ModelAnswers | None = earlier.model if earlier else None
    if options.model is not None:
        model = answers_from_run(options.model, sampled)
    elif column := settings.model_column or (None if model else _prediction_column(table)):
        model = answers_from_column(table, column, sampled, settings)
        settings = settings.model_copy(update={"model_column": column})
    store.save(design_study(settings, sampled.sample, model))


def withdraw_rater(store: StudyStore, name: str) -> Rater:
    """Erase the rater who has the code or the pseudonym `name`, and return what was erased."""
    raters, code = Raters(store), read_code(name)
    owner = raters.find(code) if code else None
    rater = raters.withdraw(owner.pseudonym if owner else name.strip().lower())
    if rater is None:
        raise InputError(
            f"Nobody in {store.path} has that code or pseudonym. Either it is mistyped, or "
            "they have already withdrawn."
        )
    return rater


def describe_study(results: StudyResults) -> str:
    """Summarise a study's design and turnout for its organiser, one fact to a line."""
    study, statement, counts = results.study, results.statement, results.ratings_per_item
    facts = {
        "Items": statement.sampling,
        "Question": statement.question,
        "Scale": statement.scale_text,
        "Model": "None to compare raters with. --model-column, --run or --task adds one.",
        "So far": (
            f"{counted(statement.ratings, 'rating')} by {counted(statement.raters, 'rater')}, "
            f"{counted(statement.skipped, 'skip')}, {counted(statement.withdrawn, 'withdrawal')}."
        ),
    }
    if study.model:
        answered = len(study.items.keys() & study.model.answers.keys())
        facts["Model"] = f"{statement.model} It answered {answered:,} of {len(counts):,} items."
    if statement.ratings:
        facts["Per item"] = f"{min(counts)} to {max(counts)} ratings, median {median_low(counts)}."
    return "\n".join(f"  {heading:<9} {fact}" for heading, fact in facts.items())


def _study_settings(options: StudyOptions, earlier: Study | None) -> StudySettings:
    """Lay the options over the settings file, or else over the `earlier` study's settings."""
    base = earlier.settings if earlier else StudySettings()
    if options.settings_file:
        # The file says all about the study, but need not repeat how FILE is read.
        written = read_settings(options.settings_file)
        reading = {"columns", "input", "model_column"} - written.model_fields_set
        base = written.model_copy(update={name: getattr(base, name) for name in reading})
    elif tuple(options.flags.get("choices", base.choices)) != base.choices:
        base = base.model_copy(update={"means": {}, "unordered": False})  # Of the old scale.
    settings = base.model_dump() | dict(options.flags)
    settings["columns"] |= options.columns
    if options.model is not None:
        settings["model_column"] = None
    return validate(StudySettings, settings, source="")


def _prediction_column(table: Table) -> str | None:
    """Name the column that `classify` and `eval` write, if the table has it."""
    return None if table.find(PREDICTION) is None else PREDICTION


async def _design_with_task(
    target: Target, file: Path, settings: StudySettings, store: StudyStore, progress: Progress
) -> Study:
    """Design a study whose file is read as a task would read it, and ask that task's model."""
    table, columns = target.read(file, settings.columns)
    async with target.opened(progress) as (connection, replayer):
        task = replayer.client.task
        require_single_label(task.multi_label, "A study")
        # A file may lack some of the task's columns.
        found = {
            role: name if name and table.find(name) is not None else None
            for role, name in (
                ("text", columns.text),
                ("label", columns.label_column),
                ("id", columns.id),
            )
        }
        groups = tuple(name for name in columns.group or () if table.find(name) is not None)
        reading = {
            "columns": columns.model_copy(update={**found, "group": groups or None}),
            "input": settings.input or target.input(task),
        }
        settings = settings.model_copy(update=reading)
        sampled = draw_sample(table, settings)
        # Whatever is wrong with the design is said before any request is paid for.
        no_answers = ModelAnswers(source="", labels=task.labels, answers={})
        store.check(design_study(settings, sampled.sample, no_answers))
        connection.prepare()
        journal = Journal(store.path.with_name(f".{store.path.name}.progress"))
        try:
            model = await answers_from_proxy(replayer, sampled, journal)
        except RunStoppedError as error:
            raise RunStoppedError(target.explained(error, task)) from error
    return design_study(settings, sampled.sample, model)
