"""A task's labels, and all the words that stand for each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fairshot_core.errors import ConfigError, unknown
from fairshot_core.label_sets import NONE, LabelSpace
from fairshot_core.names import Names, name_key

_JOINER = re.compile(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])")
_TRUTHS = {True: ("true", "yes", "1"), False: ("false", "no", "0")}


def spoken(words: str) -> str:
    """`words` in lower case, with `card_arrival` and `card-arrival` written as `card arrival`."""
    return _JOINER.sub(" ", name_key(words))


def split_camel_case(name: str) -> str:
    """`isSpam` as `is Spam`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


class Vocabulary:
    """A task's labels, the word that shots answer with for each, and their synonyms."""

    def __init__(
        self,
        labels: Iterable[str],
        answers: Mapping[str, str] | None = None,
        synonyms: Mapping[str, Sequence[str]] | None = None,
        *,
        multi_label: bool = False,
    ) -> None:
        self.labels = Names(labels)
        self.space = LabelSpace(tuple(self.labels), multi_label)
        self.answers = {label: label for label in self.labels}
        """What the model is taught to say for each label."""
        for label, answer in (answers or {}).items():
            self.answers[self._known(label, "answers")] = answer
        taught = [(answer, label) for label, answer in self.answers.items()]
        for label, words in (synonyms or {}).items():
            taught += [(word, self._known(label, "synonyms")) for word in words if word.strip()]

        self._exact: dict[str, str] = {}
        for words_, label in taught:
            if self._exact.setdefault(name_key(words_), label) != label:
                raise ConfigError(
                    f"{words_!r} stands for both {self._exact[name_key(words_)]!r} and {label!r}. "
                    "Give each label its own `answers` and `synonyms`."
                )
        for label in self.labels:
            self._exact.setdefault(name_key(label), label)

        meanings: dict[str, set[str]] = {}
        for phrase, label in self._exact.items():
            meanings.setdefault(spoken(phrase), set()).add(label)
        self.phrases = {phrase: min(meant) for phrase, meant in meanings.items() if len(meant) == 1}
        """Each phrase, as `spoken`, that stands for just one label."""
        self.none = "no labels" if self.label_for(NONE) else NONE
        """What the model is taught to say when no label applies."""

    def answer_for(self, cell: str) -> str:
        """What the model is taught to say for a text with these labels."""
        return ", ".join(map(self.answers.__getitem__, self.space.split(cell))) or self.none

    @property
    def is_yes_or_no(self) -> bool:
        """Whether the labels themselves are truth values, so that a boolean can only mean one."""
        truths = (*_TRUTHS[True], *_TRUTHS[False])
        return len(self.labels) == 2 and all(name_key(label) in truths for label in self.labels)

    def label_for(self, words: str) -> str | None:
        """The label that `words`, as a whole, stand for."""
        return self._exact.get(name_key(words)) or self.phrases.get(spoken(words))

    def label_for_value(self, value: Any) -> str | None:
        """The label that a JSON value stands for."""
        if isinstance(value, bool):
            return next(filter(None, map(self.label_for, _TRUTHS[value])), None)
        return self.label_for(str(value)) if isinstance(value, str | int | float) else None

    def label_for_flag(self, key: str) -> str | None:
        """The label that a boolean such as `spam` or `is_spam` is true of."""
        words = spoken(split_camel_case(key))
        return self.label_for(key) or self.label_for(re.sub(r"^(?:is|has|contains) ", "", words))

    def begun_by(self, start: str) -> set[str]:
        """The labels with a phrase that begins with `start`."""
        start = spoken(start)
        return {label for words, label in self._exact.items() if spoken(words).startswith(start)}

    def _known(self, label: str, key: str) -> str:
        found = self.labels.find(label)
        if found is None:
            raise ConfigError(f"{key}: {unknown('label', label, self.labels)}")
        return found
