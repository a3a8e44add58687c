"""The answers that raters choose from, and where labels and a model's answers lie among them."""

import re
from collections.abc import Collection, Sequence

from pydantic import BaseModel, ConfigDict

from fairshot_core.columns import listed
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import Names, name_key
from fairshot_evaluator.annotating.settings import Settings

_NUMBER = re.compile(r"[+-]?(\d{1,15}(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_MOST_POINTS = 11  # A scale from 0 to 10.
_MOST_DEFAULT_CHOICES = 100


class Scale(BaseModel):
    model_config = ConfigDict(frozen=True)

    choices: tuple[str, ...]
    values: tuple[float, ...] | None
    """A number for each choice, or None if they have no order."""
    labels: dict[str, int]
    """The position of the choice that each label stands for."""

    def position(self, answer: str) -> int | None:
        """Of the choice that a label, or a choice's own words, stand for."""
        named = [*self.labels.items(), *((words, at) for at, words in enumerate(self.choices))]
        return next((at for name, at in named if name_key(name) == name_key(answer)), None)

    def cell(self, position: int | None) -> str:
        """A choice in the export. Numbers for unordered choices would give a meaningless r."""
        if position is None:
            return ""
        return self.choices[position] if self.values is None else f"{self.values[position]:.15g}"


def are_numbers(names: Collection[str]) -> bool:
    return bool(names) and all(_NUMBER.fullmatch(name) for name in names)


def are_scores(names: Collection[str]) -> bool:
    """Whether distinct values are measurements, such as 0.73, and not the points of a scale."""
    return are_numbers(names) and (
        len(names) > _MOST_POINTS or any(float(name) * 2 % 1 for name in names)
    )


def build_scale(settings: Settings, in_file: Sequence[str], in_model: Sequence[str]) -> Scale:
    """Every label that the file or the model uses must have a place on the scale."""
    labels = list(Names([*in_file, *in_model]))
    # A model may know more labels than the file has. One with other words for them adds none.
    offered = labels if len(labels) == len(in_model) else in_file
    meant = Names(settings.means)
    choices = settings.choices or _choices_from([it for it in offered if meant.find(it) is None])
    if settings.unordered:
        values = None
    elif are_numbers(choices):
        values = tuple(map(float, choices))
    elif settings.choices:
        values = tuple(map(float, range(1, len(choices) + 1)))
    else:
        values = (0.0, 1.0) if len(choices) == 2 else None
    return Scale(choices=choices, values=values, labels=_positions(settings, choices, labels))


def _choices_from(labels: Sequence[str]) -> tuple[str, ...]:
    if not 2 <= len(labels) <= _MOST_DEFAULT_CHOICES:
        found = f"the labels are {listed(labels, 5)}" if labels else "no labels were found"
        raise ConfigError(
            f"There is no scale to rate on, since {found}. Name the labels' column with "
            "--label-column, or give a scale, as in: --choice No --choice Maybe --choice Yes"
        )
    return tuple(sorted(labels, key=float) if are_numbers(labels) else sorted(labels, key=name_key))


def _positions(settings: Settings, choices: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    positions = {name_key(choice): at for at, choice in enumerate(choices)}
    for choice in settings.means.values():
        if name_key(choice) not in positions:
            raise ConfigError(f"In --means: {unknown('choice', choice, choices)}")
    means = {name_key(label): choice for label, choice in settings.means.items()}
    meant = {
        label: name_key(means.get(name_key(label), label))
        for label in Names([*labels, *settings.means])
    }
    if lost := [label for label, choice in meant.items() if choice not in positions]:
        raise ConfigError(
            f"These labels are not on the scale: {listed(lost, 8)}. Say which choice each stands "
            f'for, as in: --means "{lost[0][:60]}={choices[0]}". The choices are {listed(choices)}.'
        )
    return {label: positions[choice] for label, choice in meant.items()}
