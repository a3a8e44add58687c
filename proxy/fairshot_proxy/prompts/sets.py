"""Reading a multi-label task's answer. A set is read whole, or not at all.

One label that is missed or misread makes the set wrong, so every word of the statement must be
known: the labels, what joins them, and a few English ways to introduce or deny them.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fairshot_core.api import AnswerShape, Json
from fairshot_proxy.payloads import as_text, parse, value_at
from fairshot_proxy.prompts.plain import APPLIES_KEYS, NEXT_EXAMPLE, SET_KEYS
from fairshot_proxy.prompts.prose import RETRACTION
from fairshot_proxy.prompts.reader import MAX_ANSWER_LENGTH, object_in, without_thoughts
from fairshot_proxy.prompts.shapes import SetShape
from fairshot_proxy.prompts.vocabulary import Vocabulary, split_camel_case, spoken
from fairshot_proxy.wire.base import Answer

_MARKUP = re.compile(r"[*`\"“”„«»]|(?<!\w)['‘’_]|['‘’_](?!\w)")
_FENCE = re.compile(r"^```\w*\s|\s```$")
_MARKER = re.compile(r"^(?:[-•]|(\d{1,3})[.)]) ")
_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}
_HEADING = re.compile(
    r"(?:(?:final|applicable|relevant|predicted|detected|matched|assigned|selected|content) )?"
    rf"(?:{'|'.join(SET_KEYS)}|emotions|topics|themes|violations|harms|flags|results?|output)"
)
"""What is known to stand before the labels that apply. Any other heading may mean the opposite."""
_FAILURE_KEY = re.compile(r"errors?|refus\w+", re.IGNORECASE)
_INABILITY = re.compile(
    r"\b(?:provided|given|read\w*|underst\w+|access\w*|load\w*|determin\w+|classif\w+|assess\w*"
    r"|evaluat\w+|judg\w+|analy[sz]\w+|unclear|empty|missing|english|enough|\w*sufficient|sorry"
    r"|able|possible|allowed|my|i)\b"
)

# The patterns below match a text in which each label has been replaced by this mark.
_LABEL = "\ue000"
_LIST = rf"{_LABEL}(?:(?: ?[,;&+、，；،\n] ?(?:and )?| and | as well as ){_LABEL})*"
_SUBJECT = r"(?:it|this|(?:the|this) (?:text|post|message|comment|tweet|review|ticket|email))"
_LABELS = rf"(?:{'|'.join(SET_KEYS)})"
_LEAD = (
    rf"(?:{_SUBJECT} (?:is|is about|contains|expresses|conveys|shows|has|is label?led(?: as)?)"
    rf"|the (?:applicable |relevant |correct )?{_LABELS}(?: that appl(?:y|ies))? (?:are|is)"
    rf"|the following {_LABELS} apply|i would (?:label|classify|tag) {_SUBJECT} as):?\s"
)
_NOTHING = (
    r"(?:none(?: of (?:these|them|the above|the labels|these labels))?"
    rf"|no {_LABELS})(?: appl(?:y|ies))?"
)
_DENIED = rf"{_LABEL}(?:(?:,? n?or ){_LABEL}|, {_LABEL}(?=,| n?or ))*"
_STATEMENT = re.compile(
    rf"(?:(?P<heading>[^\W\d_]+(?: [^\W\d_]+)?) ?[:：]\s?)?(?:{_LEAD})?"
    rf"(?:(?:not (?P<first>{_DENIED}),? but )?(?:both |only )?\[?(?P<given>{_LIST})\]?"
    rf"(?: only| appl(?:y|ies))?(?:(?:,|,? but|,? and) (?:not|no|neither) (?P<last>{_DENIED}))?"
    rf"|{_NOTHING}|\[\])(?:[.!。।]?$|[.!。।]?\n|[.!] |,? (?=because ))"
)
_ALSO_DENIED = re.compile(rf"{_SUBJECT} (?:is not|does not (?:contain|express)) {_DENIED}(?:\.|$)")
_REASON = re.compile(r"(?:(?:explanation|reason|reasoning):|because|it|the|this|there) \S+ \S")
_DOUBT = re.compile(
    r"n't\b|\b(?:not|no|never|cannot|unable|but|however|though|although|also|too|unless|if|except"
    r"|options?|rather|instead|wrong|incorrect|doubt\w*|unlikely|absent|lacks?)\b|\?"
)


class SetReader:
    """Reads the cell of labels from any answer: plain text, JSON or a tool call."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        longest_first = sorted(vocabulary.phrases, key=len, reverse=True)
        self._label = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")

    def read(self, answer: Answer, shape: AnswerShape | None = None) -> str | None:
        """The labels that `answer` gives. One that was cut off may have gone on to give more."""
        if answer.refused or answer.filtered or answer.cut_off:
            return None
        texts = (answer.text, *answer.repeats)
        cells = {self._in_text(text, shape, is_tool_call=answer.tool_call) for text in texts}
        return cells.pop() if len(cells) == 1 else None

    def mentions(self, answer: Answer) -> list[str]:
        """No rule weighs the labels that an answer only mentions."""
        return []

    def scores(self, answer: Answer, label: str) -> None:
        """The log-probabilities of a list do not tell how likely each label is."""

    def in_value(self, value: Any) -> str | None:
        """The labels in a JSON value: an array, an object of booleans, or a string."""
        if isinstance(value, str):
            return self._in_words(value)
        if isinstance(value, dict):
            return self._in_flags(value)
        if not isinstance(value, list):
            return None
        if len(value) == 1 and spoken(as_text(value[0])) == self._vocabulary.none:
            return ""
        return self._cell(
            None if isinstance(item, bool) else self._vocabulary.label_for_value(item)
            for item in value
        )

    def _in_text(self, text: str, shape: AnswerShape | None, *, is_tool_call: bool) -> str | None:
        text = NEXT_EXAMPLE.split(without_thoughts(text))[0]
        if not text or len(text) > MAX_ANSWER_LENGTH:
            return None
        before, document, after = object_in(text)
        if document is not None:
            around = spoken(f"{before} {after}")
            if self._label.search(around) or _DOUBT.search(around) or RETRACTION.search(around):
                return None
            if self._reports_a_failure(document):
                return None
            if isinstance(shape, SetShape) and shape.flags:
                flags = {label: value_at(document, path) for label, path in shape.flags.items()}
                known = all(isinstance(flag, bool) for flag in flags.values())
                return self._cell(label for label in flags if flags[label]) if known else None
            if shape and shape.read_path:
                return self.in_value(value_at(document, shape.read_path))
            return self._in_document(document, by_name_only=is_tool_call)
        if is_tool_call:
            return None
        text = _FENCE.sub("", text).strip()
        try:
            return self.in_value(parse(text)) if text.startswith("[") else self._in_words(text)
        except (ValueError, RecursionError):
            return self._in_words(text)

    def _reports_a_failure(self, document: Json) -> bool:
        return any(
            value and _FAILURE_KEY.fullmatch(key) and not self._vocabulary.label_for_flag(key)
            for key, value in document.items()
        )

    def _in_document(self, document: Json, *, by_name_only: bool) -> str | None:
        if (cell := self._in_flags(document)) is not None:
            return cell
        if any(document.get(key) is False for key in APPLIES_KEYS):
            return None
        keys = [key for key in document if key.casefold() in SET_KEYS]
        if not (keys or by_name_only):
            keys = list(filter(_heads_labels, document))
        if len(keys) != 1 or (cell := self.in_value(document[keys[0]])) is None:
            return None
        # Another field that names a label may add it to the list.
        values = (each for it in document.values() for each in (it if type(it) is list else [it]))
        named = {self._vocabulary.label_for(each) for each in values if isinstance(each, str)}
        named |= {self._vocabulary.label_for_flag(key) for key in document if document[key] is True}
        return cell if named <= {None, *self._vocabulary.space.split(cell)} else None

    def _in_flags(self, document: Mapping[str, Any]) -> str | None:
        """A label that is left out does not apply only if the object lists none but true ones."""
        flags: dict[str, bool] = {}
        for key, value in document.items():
            flag = _TRUTHS.get(value.casefold()) if isinstance(value, str) else value
            label = self._vocabulary.label_for_flag(key)
            if label and not (isinstance(flag, bool) and flags.setdefault(label, flag) == flag):
                return None
        lists_all = len(flags) == len(self._vocabulary.labels)
        if lists_all or (len(flags) == len(document) > 0 and all(flags.values())):
            return self._cell(label for label in flags if flags[label])
        return None

    def _in_words(self, text: str) -> str | None:
        if label := self._vocabulary.label_for(text):
            return label
        lines = [line for line in map(self._line, text.splitlines()) if line]
        asked = [line.rstrip(".,").rpartition(": ") for line in lines]
        if asked and all(self._vocabulary.label_for(label) for label, _, _ in asked):
            flags = {label: reply for label, _, reply in asked}
            return self._in_flags(flags) if len(flags) == len(asked) else None
        plain = "\n".join(lines)
        if _LABEL in plain:
            return None
        named = [self._vocabulary.phrases[found] for found in self._label.findall(plain)]
        marked = self._label.sub(_LABEL, plain)
        if not (found := _STATEMENT.match(marked)):
            return None
        if found["heading"] and not _heads_labels(found["heading"]):
            return None
        start = (found["first"] or "").count(_LABEL)
        end = start + (found["given"] or "").count(_LABEL)
        given, others = named[start:end], named[:start] + named[end:]
        # Beside the statement, a label may be denied, or else one that was given may be explained.
        rest = marked[found.end() :].strip()
        in_rest = named[len(named) - rest.count(_LABEL) :]
        if rest and not _ALSO_DENIED.fullmatch(rest):
            others = others[: len(others) - len(in_rest)]
            if not _only_explains(rest, doubts=bool(given)) or set(in_rest) - set(given):
                return None
        return None if set(given) & set(others) else self._cell(given)

    def _line(self, typed: str) -> str:
        line = spoken(_MARKUP.sub("", typed))
        marker = _MARKER.match(line)
        is_marker = marker and not self._vocabulary.label_for(marker[1] or "")
        return line[marker.end() :] if marker and is_marker else line

    def _cell(self, labels: Iterable[str | None]) -> str | None:
        found = list(labels)
        return None if None in found else self._vocabulary.space.join(filter(None, found))


def _only_explains(rest: str, *, doubts: bool) -> bool:
    """Whether what follows a statement is English that neither adds to it nor takes from it.

    A negation `doubts` a list of labels. After "none" it is what a reason would have, unless the
    reason is that the text could not be judged.
    """
    if not all(map(_REASON.match, rest.splitlines())) or RETRACTION.search(rest):
        return False
    if doubts:
        return not _DOUBT.search(rest)
    return not (_INABILITY.search(rest) or _DOUBT.search(re.sub(r"\b(?:no|not)\b|n't\b", "", rest)))


def _heads_labels(heading: str) -> bool:
    return bool(_HEADING.fullmatch(spoken(split_camel_case(heading))))
