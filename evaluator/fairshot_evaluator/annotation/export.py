"""Exporting a study's ratings as the table that `fairshot positionality` reads.

A statement of how the study was run is written beside the table, for the report.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from fairshot_core.errors import InputError
from fairshot_core.names import Names
from fairshot_core.outputs import checksum
from fairshot_core.storage import atomic_write
from fairshot_core.tables import check_writable, read_table, write_table
from fairshot_evaluator.annotation.store import Rater, Raters, StoredStudy, StudyStore
from fairshot_evaluator.annotation.study import SEPARATOR, Study, StudyItem, are_numbers
from fairshot_evaluator.reports.text import counted

_ASSIGNMENT = (
    "Each rater was given the item with the fewest ratings that they had not yet seen, could skip "
    "it, and saw neither its label nor the model's answer before rating it."
)
_FEEDBACK = " After each round they were shown the model's answers, and could go on rating."
_COMPARISON = "A round may have ended with how often the rater had agreed with the others."


class StudyStatement(BaseModel):
    """How a study was run. Its fields are the stored format of `NAME.study.json`."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    version: Literal[1] = Field(default=1, alias="schema")
    study: str
    """A random id, the same in every export of one study."""
    question: str
    instructions: str = ""
    ordered: bool
    scale: dict[str, float | None]
    """The words that raters chose from, each with its number in `rating`. None without an order."""
    label_values: dict[str, float]
    """Each label's number in the `label` and `model` columns. Empty without an order."""
    demographics: dict[str, str]
    """The question behind each column."""
    sampling: str
    assignment: str
    comparison: str = ""
    """What raters learned of each other's answers."""
    model: str | None
    """Where the `model` column came from."""
    raters: int
    ratings: int
    skipped: int
    withdrawn: int
    sha256: str | None = None
    """The checksum of the export, by which the next one tells whether it was edited."""

    @property
    def scale_text(self) -> str:
        """The choices and their numbers, for a person to read."""
        return format_scale(self.scale) + ("" if self.ordered else " (in no order)")

    @property
    def labels_are_choices(self) -> bool:
        """Whether each label is a word that raters could choose, at the same place on the scale."""
        labels = self.label_values
        return labels.items() <= self.scale.items() and not are_numbers(labels)

    def facts(self) -> list[tuple[str, str]]:
        """Return headings and their sentences, ready for a report."""
        turnout = (
            f"At export, {counted(self.raters, 'rater')} had given "
            f"{counted(self.ratings, 'rating')}, with {counted(self.skipped, 'skip')}. "
            f"Not counted: {counted(self.withdrawn, 'withdrawal')}. "
            "Raters described themselves, and could leave any question out."
        )
        facts = {
            "Question": self.question,
            "Instructions": self.instructions,
            "Scale": self.scale_text,
            "Labels": "" if self.label_values == self.scale else format_scale(self.label_values),
            "Sampling": self.sampling,
            "Assignment": f"{self.assignment} {self.comparison}".strip(),
            "Turnout": turnout,
            "Model": self.model,
        }
        return [(heading, fact) for heading, fact in facts.items() if fact]


@dataclass(frozen=True, slots=True)
class StudyResults:
    """A study and all of its raters, as they were at one moment."""

    stored: StoredStudy
    raters: Sequence[Rater]

    @classmethod
    def read(cls, store: StudyStore) -> "StudyResults":
        store.load()  # Raises if there is no study.
        # The raters are read first: a study that has any can only gain items in the meantime.
        raters = Raters(store).everyone()
        return cls(store.load(), raters)

    @property
    def study(self) -> Study:
        return self.stored.study

    @property
    def ratings(self) -> list[tuple[str, Rater, int]]:
        """Each rating as an item's key, a rater and their choice. Skips are left out."""
        return [
            (key, rater, choice)
            for rater in self.raters
            for key, choice in sorted(rater.answers.items())
            if choice is not None
        ]

    @property
    def ratings_per_item(self) -> list[int]:
        """How many ratings each item has, in the sample's order."""
        counts = Counter(key for key, _, _ in self.ratings)
        return [counts[key] for key in self.study.items]

    @property
    def statement(self) -> StudyStatement:
        """The statement that describes these results."""
        study, ratings = self.study, self.ratings
        settings, scale, values = study.settings, study.scale, study.scale.values
        return StudyStatement(
            study=self.stored.id,
            question=settings.question,
            instructions=settings.instructions,
            ordered=values is not None,
            scale={
                words: values[position] if values else None
                for position, words in enumerate(scale.choices)
            },
            label_values={name: values[position] for name, position in scale.labels.items()}
            if values
            else {},
            demographics={question.name: question.ask for question in settings.demographics},
            sampling=study.sample.method,
            assignment=_ASSIGNMENT + (_FEEDBACK if study.model else ""),
            comparison=_COMPARISON,
            model=f"From {study.model.source}." if study.model else None,
            raters=len({rater.pseudonym for _, rater, _ in ratings}),
            ratings=len(ratings),
            skipped=sum(len(rater.answers) for rater in self.raters) - len(ratings),
            withdrawn=self.stored.withdrawn,
        )


def export_ratings(results: StudyResults, out: Path) -> list[str]:
    """Write the ratings and their statement, and return the columns that are not empty."""
    study = results.study
    about_items = {key: _item_cells(study, item) for key, item in study.items.items()}
    known = [
        column
        for column in ("label", "group", "model")
        if any(cells[column] for cells in about_items.values())
    ]
    # Raters type `india` and `India`, which are one group.
    spellings = {question.name: Names(question.options) for question in study.settings.demographics}
    about_raters = {
        rater.pseudonym: [
            SEPARATOR.join(map(names.add, (rater.demographics or {}).get(column, ())))
            for column, names in spellings.items()
        ]
        for rater in results.raters
    }
    columns = ["item", "annotator", "rating", "text", *known, *spellings]
    rows = [
        [
            *(study.items[key].id, rater.pseudonym, study.scale.cell(choice)),
            *(about_items[key][column] for column in ("text", *known)),
            *about_raters[rater.pseudonym],
        ]
        for key, rater, choice in results.ratings
    ]
    _check_output(out, results, columns, rows)
    write_table(out, columns, rows)
    write_statement(out, results.statement.model_copy(update={"sha256": checksum(out)}))
    return [column for position, column in enumerate(columns) if any(row[position] for row in rows)]


def statement_file(ratings: Path) -> Path:
    """Return the path of the statement that belongs to an export."""
    return ratings.with_name(f"{ratings.name}.study.json")


def write_statement(ratings: Path, statement: StudyStatement) -> None:
    """Write `statement` beside the export `ratings`."""
    with atomic_write(statement_file(ratings)) as scratch:
        scratch.write_bytes(statement.model_dump_json(indent=2).encode() + b"\n")


def read_statement(ratings: Path) -> StudyStatement | None:
    """Read the statement beside an export. Ratings that were collected elsewhere have none."""
    path = statement_file(ratings)
    try:
        written = json.loads(path.read_bytes())
        if written["schema"] > 1:
            raise InputError(f"{path} was written by a later release. Upgrade Fairshot.")
        return StudyStatement.model_validate(written)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged. Delete it and {ratings.name}, then export the ratings again."
        ) from None


def format_scale(values: Mapping[str, float | None]) -> str:
    """List the words of a scale with their numbers, as in "no = 0, yes = 1"."""
    return ", ".join(
        name if value is None or name == f"{value:g}" else f"{name} = {value:g}"
        for name, value in values.items()
    )


def _item_cells(study: Study, item: StudyItem) -> dict[str, str]:
    """Return an item's cells in the export, with its labels put on the raters' scale."""

    def exported(answer: str, labels: Sequence[str]) -> str:
        return study.scale.cell(study.scale.position(answer)) if labels else answer

    model = study.model
    several = len({attribute for item in study.sample.items for attribute in item.groups}) > 1
    groups = (f"{name}: {group}" if several else group for name, group in item.groups.items())
    return {
        "text": item.text,
        "label": exported(item.label, study.sample.labels),
        "group": SEPARATOR.join(groups),
        "model": exported(model.answers.get(item.key, ""), model.labels) if model else "",
    }


def _check_output(
    out: Path, results: StudyResults, columns: Sequence[str], rows: Sequence[Sequence[str]]
) -> None:
    """Raise unless `out` is new, or an export of this study that nobody has edited.

    An edited export is refused and not backed up, since a copy would keep raters who have
    withdrawn.
    """
    check_writable(out)
    if not out.exists() or not out.stat().st_size:
        return
    earlier = read_statement(out)
    if earlier is None or earlier.study != results.stored.id:
        raise InputError(
            f"{out} holds something other than an export of this study. Delete it, or give "
            "--export another name."
        )
    if earlier.sha256 == checksum(out):
        return
    # Saving it again changes its bytes, and version 0.1.0 recorded no checksum.
    old = read_table(out, expected=columns)
    if old.columns[:2] == tuple(columns[:2]) and set(old.columns) <= set(columns):
        positions = [columns.index(name) for name in old.columns]
        current = {tuple(row[position] for position in positions) for row in rows}
        present = {rater.pseudonym for rater in results.raters}
        absent = {row[1] for row in old.rows} - present
        if len(absent) <= results.stored.withdrawn and all(
            tuple(row) in current for row in old.rows if row[1] in present
        ):
            return
    raise InputError(
        f"{out} was edited after it was exported, and exporting again would undo that. "
        "Give --export another name, or delete it."
    )
