"""The rows that Fairshot learns from and is measured on."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from fairshot_core.label_sets import LabelSpace

Groups: TypeAlias = Mapping[str, str]
"""A person's group under each attribute, as in `{"gender": "f"}`. Unknown ones are absent."""

DEFAULT_ATTRIBUTE = "group"
"""The attribute of a group that is given as a plain string."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """A text to classify."""

    id: str
    """The file's own id, or else the row's number, counting data rows from 1."""
    text: str
    groups: Groups = field(default_factory=dict)
    fields: Mapping[str, str] = field(default_factory=dict)
    """The values of the task's `input` fields and of its extra `columns`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Example(Item):
    """A text with its gold label: a row of a pool or of a test file.

    Attributes:
        id: The file's own id, or else the row's number, counting data rows from 1.
        text: The text.
        label: Its gold label. On a multi-label task, its labels joined by `;`, or "" for none.
        groups: Its group under each attribute, as in `{"gender": "f"}`. Unknown ones are absent.
        fields: The values of the task's `input` fields and of its extra `columns`.
    """

    label: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Dataset:
    """The labelled rows of one file, with each label and group in a single spelling."""

    source: str
    """What to call the file in messages."""
    examples: tuple[Example, ...]
    labels: tuple[str, ...]
    attributes: tuple[str, ...]
    """One name for each group column, in the order configured. Empty without groups."""
    derived: tuple[str, ...] = ()
    """Those of the `attributes` that were worked out from the texts."""
    model_labelled: tuple[Example, ...] = ()
    """A pool's further rows, with a backend's labels. Only the pool model learns from them."""
    replies: Mapping[str, str] = field(default_factory=dict)
    """For each live reply that a pool's row came from, that row's id."""
    multi_label: bool = False
    """Whether a text has any number of labels, which its `label` then joins."""

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace(self.labels, self.multi_label)

    def answers_by_group(self, attribute: str) -> list[Counter[tuple[str, str]]]:
        """For each of the task's questions, count the examples by their answer and their group."""
        rows = (row for row in self.examples if attribute in row.groups)
        questions, space = defaultdict[int, Counter[tuple[str, str]]](Counter), self.label_space
        for (cell, group), n in Counter((row.label, row.groups[attribute]) for row in rows).items():
            for at, answer in enumerate(space.answers(cell)):
                questions[at][answer, group] += n
        return list(questions.values())
