"""The optional questions about raters, and how their answers are read."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import model_validator

from fairshot_core.config.values import Identifier, Name, Section
from fairshot_core.names import Names

SEPARATOR = ";"
"""Between several answers in one cell of the export."""
LONGEST_ANSWER = 80

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


class Question(Section):
    name: Identifier
    """Its column in the export."""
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
        return self.own_words or not self.options

    def read(self, ticked: Sequence[str], typed: str) -> list[str]:
        """A rater's answers. Where only one is allowed, what they typed comes before a tick."""
        options = Names(self.options)
        typed = _CONTROL_CHARACTERS.sub(" ", typed[:LONGEST_ANSWER]) if self.has_box else ""
        typed = typed.replace(SEPARATOR, ",")
        own = [it for it in (typed.split(",") if self.several else [typed]) if it.strip()]
        chosen = [option for option in self.options if option in ticked]
        answers = list(Names([*chosen, *(options.find(it) or it for it in own)]))
        return answers if self.several else answers[-1:]


DEFAULT_QUESTIONS = (
    Question(
        name="gender",
        ask="What is your gender?",
        options=("Woman", "Man", "Non-binary"),
        several=True,
        own_words=True,
    ),
    Question(
        name="age",
        ask="How old are you?",
        options=("Under 25", "25 to 34", "35 to 44", "45 to 54", "55 to 64", "65 or over"),
    ),
    Question(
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
    Question(name="country", ask="In which country have you lived longest?"),
    Question(
        name="education",
        ask="What is the highest level of education that you have finished?",
        options=(
            *("Less than secondary school", "Secondary school", "Vocational training"),
            *("Bachelor's degree", "Postgraduate degree"),
        ),
    ),
    Question(
        name="religion",
        ask="What is your religion, if any?",
        options=("No religion", "Buddhist", "Christian", "Hindu", "Jewish", "Muslim", "Sikh"),
        several=True,
        own_words=True,
    ),
    Question(name="native_language", ask="Which languages did you grow up with?", several=True),
)
