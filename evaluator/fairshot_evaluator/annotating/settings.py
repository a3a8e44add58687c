"""What an organiser can choose about a study, in a TOML file or with flags."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fairshot_core.config import Columns, validate
from fairshot_core.config.loading import read_toml
from fairshot_core.config.values import Count, Name, Positive, Section
from fairshot_core.names import Names
from fairshot_evaluator.annotating.demographics import DEFAULT_QUESTIONS, Question

EXPORT_COLUMNS = ("item", "annotator", "rating", "text", "label", "group", "model")

_CONSENT = (
    "You will read short texts and give your own judgement of each. The ratings are used to "
    "learn whose judgement a data set and a model reflect, and may be used to improve them."
)
_WARNING = (
    "The texts were drawn from a data set, and may not have been screened. Some may be "
    "offensive, hateful, sexual, violent or otherwise upsetting."
)

_Text = Annotated[str, Field(min_length=1)]


class Settings(Section):
    version: Literal[1] = 1

    items: Positive = 60
    per_rater: Positive = 20
    seed: Count = 0
    columns: Columns = Columns()
    input: str | None = None
    """As a task's `input`: how several columns make one text."""
    model_column: str | None = None

    question: _Text = "Which answer fits this text best?"
    instructions: str = ""
    choices: tuple[Name, ...] = ()
    """From one end of the scale to the other. Default: the labels."""
    unordered: bool = False
    means: dict[Name, Name] = Field(default_factory=dict)
    """The choice that each label stands for, where they are worded differently."""

    title: _Text = "Rate some texts"
    contact: str = ""
    consent: _Text = _CONSENT
    warning: _Text = _WARNING
    language: str = ""
    """Of the texts, as in `de`, so that a screen reader pronounces them."""
    demographics: tuple[Question, ...] = DEFAULT_QUESTIONS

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


def read_settings(path: Path) -> Settings:
    return validate(Settings, read_toml(path, remedy="Correct --settings."), source=str(path))
