"""A study's design. It holds its own copy of the items, so ratings never depend on a file."""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property

from pydantic import BaseModel, ConfigDict

from fairshot_evaluator.annotating.scale import Scale
from fairshot_evaluator.annotating.settings import Settings

# What raters agreed to and answered. The other settings may change while a study runs.
_FIXED = ("question", "instructions", "consent", "demographics", "seed")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class StudyItem(_Record):
    id: str
    text: str
    label: str = ""
    groups: dict[str, str]

    @property
    def key(self) -> str:
        """What ratings and forms name the item by. An id could give its label away."""
        return hashlib.sha256(json.dumps([self.id, self.text]).encode()).hexdigest()[:20]


class ModelAnswers(_Record):
    source: str
    """As in "the column 'prediction'"."""
    labels: tuple[str, ...]
    """All that it could have answered. Empty if it gives scores."""
    answers: dict[str, str]
    """By the item's key."""


class Sample(_Record):
    source: str
    items: tuple[StudyItem, ...]
    labels: tuple[str, ...]
    """Of the whole file. Empty if it has none, or holds scores in their place."""
    method: str
    """A sentence for the data statement."""


class Study(_Record):
    settings: Settings
    scale: Scale
    sample: Sample
    model: ModelAnswers | None

    @cached_property
    def items(self) -> dict[str, StudyItem]:
        return {item.key: item for item in self.sample.items}

    def breaks_with(self, earlier: "Study") -> Iterator[str]:
        """The differences that would change the meaning of ratings given in `earlier`."""
        for name in _FIXED:
            if getattr(self.settings, name) != getattr(earlier.settings, name):
                yield f"`{name}` has changed"
        if (self.scale.choices, self.scale.values) != (earlier.scale.choices, earlier.scale.values):
            yield "the scale has changed"
        if lost := [item for key, item in earlier.items.items() if self.items.get(key) != item]:
            yield (
                f"{len(lost):,} of its {len(earlier.items):,} items would be changed or no longer "
                f"drawn from {self.sample.source} (the first is {lost[0].id[:60]!r})"
            )
