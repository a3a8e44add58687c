"""A rating study: the organiser's settings, the scale, and the sampled items.

A `Study` is stored as JSON, so its fields' names are a stored format. It holds its own copy of the
items, so that ratings never depend on a file that may change.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fairshot_core.columns import listed
from fairshot_core.config import Columns, validate
from fairshot_core.config.loading import read_toml
from fairshot_core.config.values import Count, Identifier, Name, Positive, Section
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import Names, name_key

SEPARATOR = ";"
"""It separates several answers in one cell of the export."""
MAX_ANSWER_LENGTH = 80
EXPORT_COLUMNS = ("item", "annotator", "rating", "text", "label", "group", "model")

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
# Commas and semicolons: Latin, full-width, small, ideographic, Arabic, Armenian and Ethiopic.
_COMMAS = re.compile(r"\s*[,;，；﹐﹔、､﹑\u060c\u061b\u055d\u1363\u1364]\s*")
_CONSENT = (
    "You will read short texts and give your own judgement of each. The ratings are used to "
    "learn whose judgement a data set and a model reflect, and may be used to improve them."
)
_WARNING = (
    "The texts were drawn from a data set, and may not have been screened. Some may be "
    "offensive, hateful, sexual, violent or otherwise upsetting."
)
_Text = Annotated[str, Field(min_length=1)]
_NUMBER = re.compile(r"[+-]?(\d{1,15}(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_MAX_SCALE_POINTS = 11  # A scale from 0 to 10.
_MAX_DEFAULT_CHOICES = 100
# What raters agreed to and answered. The other settings may change while a study runs.
_FIXED_SETTINGS = ("question", "instructions", "consent", "demographics", "seed")


class DemographicQuestion(Section):
    """An optional question that raters answer about themselves."""

    name: Identifier
    """The name of its column in the export."""
    ask: Name
    options: tuple[Name, ...] = ()
    several: bool = False
    own_words: bool = False
    """Whether there is a text box beside the options. Without options there always is."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if any(SEPARATOR in option for option in self.options):
            raise ValueError("an option cannot hold `;`, which separates answers in the export")
        if len(Names(self.options)) < len(self.options):
            raise ValueError("an option is there twice")
        return self

    @property
    def has_box(self) -> bool:
        """Whether raters get a text box for this question."""
        return self.own_words or not self.options

    def read(self, ticked: Sequence[str], typed: str) -> list[str]:
        """Return a rater's answers. If only one is allowed, typed words win over a tick."""
        options = Names(self.options)
        typed = _CONTROL_CHARACTERS.sub(" ", typed[: 2 * MAX_ANSWER_LENGTH]) if self.has_box else ""
        # The page shows saved answers with a space after each comma, which must not cut them short.
        typed = _COMMAS.sub(",", typed) if self.several else typed.replace(SEPARATOR, ",")
        typed = typed[:MAX_ANSWER_LENGTH]
        own = [part for part in (typed.split(",") if self.several else [typed]) if part.strip()]
        chosen = [option for option in self.options if option in ticked]
        answers = list(Names([*chosen, *(options.find(part) or part for part in own)]))
        return answers if self.several else answers[-1:]


DEFAULT_QUESTIONS = (
    DemographicQuestion(
        name="gender",
        ask="What is your gender?",
        options=("Woman", "Man", "Non-binary"),
        several=True,
        own_words=True,
    ),
    DemographicQuestion(
        name="age",
        ask="How old are you?",
        options=("Under 25", "25 to 34", "35 to 44", "45 to 54", "55 to 64", "65 or over"),
    ),
    DemographicQuestion(
        name="ethnicity",
        ask="Which of these describe your ethnicity?",
        options=(
            *("Black or African", "East or Southeast Asian", "Hispanic or Latin American"),
            *("Indigenous", "Middle Eastern or North African", "Pacific Islander"),
            *("South Asian", "White"),
        ),
        several=True,
        own_words=True,
    ),
    DemographicQuestion(name="country", ask="In which country have you lived longest?"),
    DemographicQuestion(
        name="education",
        ask="What is the highest level of education that you have finished?",
        options=(
            *("Less than secondary school", "Secondary school", "Vocational training"),
            *("Bachelor's degree", "Postgraduate degree"),
        ),
    ),
    DemographicQuestion(
        name="religion",
        ask="What is your religion, if any?",
        options=("No religion", "Buddhist", "Christian", "Hindu", "Jewish", "Muslim", "Sikh"),
        several=True,
        own_words=True,
    ),
    DemographicQuestion(
        name="native_language", ask="Which languages did you grow up with?", several=True
    ),
)


class StudySettings(Section):
    """What an organiser can choose about a study, in a TOML file or with options."""

    version: Literal[1] = 1

    items: Positive = 60
    per_rater: Positive = 20
    seed: Count = 0
    columns: Columns = Columns()
    input: str | None = None
    """A pattern that builds the text from several columns, like a task's `input`."""
    model_column: str | None = None

    question: _Text = "Which answer fits this text best?"
    instructions: str = ""
    choices: tuple[Name, ...] = ()
    """The answers, from one end of the scale to the other. By default they are the labels."""
    unordered: bool = False
    means: dict[Name, Name] = Field(default_factory=dict)
    """The choice that each label stands for, where they are worded differently."""

    title: _Text = "Rate some texts"
    contact: str = ""
    consent: _Text = _CONSENT
    warning: _Text = _WARNING
    language: str = ""
    """The texts' language, such as `de`, so that a screen reader pronounces them properly."""
    demographics: tuple[DemographicQuestion, ...] = DEFAULT_QUESTIONS

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if len(Names(self.choices)) < len(self.choices) or len(self.choices) == 1:
            raise ValueError(
                "give two or more choices, all different. Repeat --choice for each of them"
            )
        columns = [*EXPORT_COLUMNS, *(question.name for question in self.demographics)]
        if len(Names(columns)) < len(columns):
            raise ValueError(
                "each of the demographics needs a name of its own, and none of "
                + ", ".join(EXPORT_COLUMNS)
            )
        return self


def read_settings(path: Path) -> StudySettings:
    """Read and check the TOML file that `--settings` names."""
    return validate(StudySettings, read_toml(path, remedy="Correct --settings."), source=str(path))


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class RatingScale(BaseModel):
    """The answers that raters choose from, and where the labels lie among them."""

    model_config = ConfigDict(frozen=True)

    choices: tuple[str, ...]
    values: tuple[float, ...] | None
    """A number for each choice, or None if they have no order."""
    labels: dict[str, int]
    """The position of the choice that each label stands for."""

    def position(self, answer: str) -> int | None:
        """Return the position of the choice that a label, or a choice's own words, stand for."""
        named = [
            *self.labels.items(),
            *((words, position) for position, words in enumerate(self.choices)),
        ]
        return next(
            (position for name, position in named if name_key(name) == name_key(answer)), None
        )

    def cell(self, position: int | None) -> str:
        """Return a choice as it is exported: as its number, or its words if it has none.

        Unordered choices have no numbers, since those would give a meaningless correlation.
        """
        if position is None:
            return ""
        return self.choices[position] if self.values is None else f"{self.values[position]:.15g}"


class StudyItem(_FrozenModel):
    """A text to be rated, with the label and groups that raters never see."""

    id: str
    text: str
    label: str = ""
    groups: dict[str, str]

    @property
    def key(self) -> str:
        """The item's name in ratings and forms. Its id will not do, as it may reveal a label."""
        return hashlib.sha256(json.dumps([self.id, self.text]).encode()).hexdigest()[:20]


class StudySample(_FrozenModel):
    """The items that were drawn from a file, and how they were drawn."""

    source: str
    items: tuple[StudyItem, ...]
    labels: tuple[str, ...]
    """The labels of the whole file. It is empty if the file has none, or has scores instead."""
    method: str
    """How the items were drawn, as a sentence for the report's data statement."""


class ModelAnswers(_FrozenModel):
    """A model's answers to the items, for raters to compare themselves with."""

    source: str
    """Where the answers came from, such as "the column 'prediction'"."""
    labels: tuple[str, ...]
    """The labels that the model could give. It is empty if the model gives scores."""
    answers: dict[str, str]
    """The answer to each item, by the item's key."""


class Study(_FrozenModel):
    """The whole design of a study, which is all that is needed to serve it."""

    settings: StudySettings
    scale: RatingScale
    sample: StudySample
    model: ModelAnswers | None

    @cached_property
    def items(self) -> dict[str, StudyItem]:
        """The sampled items, by their keys."""
        return {item.key: item for item in self.sample.items}

    def conflicts_with(self, earlier: "Study") -> Iterator[str]:
        """Yield the differences that would change the meaning of ratings given in `earlier`."""
        for name in _FIXED_SETTINGS:
            if getattr(self.settings, name) != getattr(earlier.settings, name):
                yield f"`{name}` has changed"
        if (self.scale.choices, self.scale.values) != (earlier.scale.choices, earlier.scale.values):
            yield "the scale has changed"
        if missing := [item for key, item in earlier.items.items() if self.items.get(key) != item]:
            yield (
                f"{len(missing):,} of its {len(earlier.items):,} items would be changed or no "
                f"longer drawn from {self.sample.source} (the first is {missing[0].id[:60]!r})"
            )


def are_numbers(names: Collection[str]) -> bool:
    """Tell whether there are any `names`, and all of them are numbers."""
    return bool(names) and all(_NUMBER.fullmatch(name) for name in names)


def are_scores(names: Collection[str]) -> bool:
    """Tell whether distinct values are measurements, such as 0.73, and not points of a scale."""
    return are_numbers(names) and (
        len(names) > _MAX_SCALE_POINTS or any(float(name) * 2 % 1 for name in names)
    )


def build_scale(
    settings: StudySettings, in_file: Sequence[str], in_model: Sequence[str]
) -> RatingScale:
    """Build a scale with a place for every label of the file and of the model.

    Choices that are numbers keep their values, and others that were given count from 1. Without
    choices, two labels become 0 and 1 in alphabetical order, and more than two have no order.
    """
    labels = list(Names([*in_file, *in_model]))
    # A model may know more labels than the file has. One with other words for them adds none.
    offered = labels if len(labels) == len(in_model) else in_file
    mapped = Names(settings.means)
    choices = settings.choices or _default_choices(
        [label for label in offered if mapped.find(label) is None]
    )
    if settings.unordered:
        values = None
    elif are_numbers(choices):
        values = tuple(map(float, choices))
    elif settings.choices:
        values = tuple(map(float, range(1, len(choices) + 1)))
    else:
        values = (0.0, 1.0) if len(choices) == 2 else None
    return RatingScale(
        choices=choices, values=values, labels=_label_positions(settings, choices, labels)
    )


def _default_choices(labels: Sequence[str]) -> tuple[str, ...]:
    if not 2 <= len(labels) <= _MAX_DEFAULT_CHOICES:
        found = f"the labels are {listed(labels, 5)}" if labels else "no labels were found"
        raise ConfigError(
            f"There is no scale to rate on, since {found}. Name the labels' column with "
            "--label-column, or give a scale, as in: --choice No --choice Maybe --choice Yes"
        )
    return tuple(sorted(labels, key=float) if are_numbers(labels) else sorted(labels, key=name_key))


def _label_positions(
    settings: StudySettings, choices: Sequence[str], labels: Sequence[str]
) -> dict[str, int]:
    """Return the position of each label's choice, or raise if one has none."""
    positions = {name_key(choice): position for position, choice in enumerate(choices)}
    for choice in settings.means.values():
        if name_key(choice) not in positions:
            raise ConfigError(f"In --means: {unknown('choice', choice, choices)}")
    means = {name_key(label): choice for label, choice in settings.means.items()}
    mapped = {
        label: name_key(means.get(name_key(label), label))
        for label in Names([*labels, *settings.means])
    }
    if missing := [label for label, choice in mapped.items() if choice not in positions]:
        raise ConfigError(
            f"These labels are not on the scale: {listed(missing, 8)}. Say which choice each "
            f'stands for, as in: --means "{missing[0][:60]}={choices[0]}". '
            f"The choices are {listed(choices)}."
        )
    return {label: positions[choice] for label, choice in mapped.items()}
