"""The label in an answer that is plain text.

A few forms are sure in any language: the bare label, `Word: label`, and a number with its unit or
scale. Anything else is prose, which is read only in English. The words of denial in this file never
give a label. They only take one away from a form that would otherwise pass for sure.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from fairshot_proxy.prompts.prose import ProseReader, only
from fairshot_proxy.prompts.vocabulary import Vocabulary, spoken

LABEL_KEYS = ("label", "category", "classification", "class", "answer", "intent", "prediction")
SET_KEYS = (*LABEL_KEYS, "labels", "categories", "classes", "intents", "tags")
APPLIES_KEYS = ("applies", "applicable", "detected", "present", "match", "matches", "value")
DECORATION = " \t\r\n*_`\"'“”‘’„«»[]().!¡,:;…。．，、！「」『』【】（）《》<>।۔،\u200e\u200f"
OTHER_HEADING = re.compile(
    r"not|unlikely|exclu\w+|reject\w*|ruled out|eliminated|discarded|avoid|wrong|incorrect"
    r"|alternative\w*|second\w*|options?|draft|checked|confidence|certainty|probability|reason\w*"
    r"|explanation|text|input|example|keywords?|scale|max\w*|min|minimum|step|errors?"
)
"""Headings and keys that are known to stand before something other than the label."""

_NO = (
    r"no|not|non|none|never|false|hardly|without|nee|niet|geen|nein|nicht|kein\w*|pas|não|nie|nej"
    r"|inte|ikke|ei|ne|nem|nu|değil\w*|hayır|không|tidak|bukan|не|нет|ні|όχι|δεν|لا|ليس|غير|לא"
)
_DENIAL = re.compile(rf"\b(?:{_NO})\b|[不非否没無]|ない|除外|排除|ไม่|아[니닙님]|नही")
_OPENS_WITH_NO = re.compile(rf"(?:{_NO}|否|不是|いいえ)(?:$|[,.!，。])")
_CROSSED_OUT = re.compile(r"\[ \]|[❌❎✗✘✖🚫⛔☐❓]")

_LABEL_HEADING = (
    r"(?:[a-z]+[ _-]){0,2}"
    rf"(?:{'|'.join(LABEL_KEYS)}|verdict|decision|rating|boxed)(?:[ _](?:is|result))?"
)
_HEADING = re.compile(
    rf"\W{{0,8}}({_LABEL_HEADING})\W{{0,3}}?(?: [-–—→] | ?= ?)(.*)"
    r"|[\W\d_]{0,8}([^\W\d_][^:：]{0,40}?)[\s*_\"']{0,8}[:：](.*)",
    re.IGNORECASE,
)
_WRAPPED = re.compile(
    r"<(\w{1,20})>([^<>]{1,300})</\1>|\$?\\(boxed)\{(?:\\text\{)?([^{}]{1,300})\}\}?\$?"
)
# A model that only continues text goes on to invent more examples.
NEXT_EXAMPLE = re.compile(r"\n+Text: ")
_UNFINISHED = re.compile(r"\b((?:is|be|as|under):)\s+")
_FULL_STOP = re.compile(r"(?<=[^\W\d][.!])\s+|(?<=[。！।])")
_MARKER = re.compile(r"(?:\(?(\w)[).]|[-•→]|=>) +")
_CONFIDENCE = re.compile(
    r"(?: \(|[,;] | \| )(?i:confidence:? (?:high|medium|[\d.]{1,6}%?)|0\.[5-9]\d*|[5-9]\d%)\)?\.?$"
)
_REMARK = re.compile(r" \(([^()\d]{1,300})\)\.?$|(?<=\d)(?: [-–—]|:) ([^\d]{1,300})$")
_MAX_LINES = 200

_FRACTION = re.compile(
    r"(?<![\d.,/])(-?\d+(?:[.,]\d+)?)(?: stars)?(?: ?/ ?| (?:out of|of|von|van|sur|su|de|av|из) )"
    r"(\d+)(?: stars| points)?\b"
)
_SCALE = re.compile(r"[Oo]n a scale (?:of|from) -?\d+(?: to |-)(\d+)")
_NUMBER_WITH_UNIT = re.compile(r"(-?\d+)(?:\.0)?(?:[ -](\D{1,20})|([^\x00-\u0dff]{1,3}))")
_NO_UNIT = re.compile(
    r"[半未以]|이상|이하|미만|^(?:or|maybe|unlikely|plus|minus|max|min|percent|reason|issue|error|typo"
    r"|word|sentence|label|option)(?:s|imum)?$"
)


@dataclass(frozen=True, slots=True, eq=False)
class _Line:
    """A line or a sentence of an answer."""

    heading: str
    """In lower case, and empty if there is none."""
    value: str
    label: str | None
    """The one that all of `value` stands for."""

    @property
    def is_aside(self) -> bool:
        return bool(OTHER_HEADING.fullmatch(self.heading))

    @property
    def promises_label(self) -> bool:
        first = self.heading.partition(" ")[0]
        doubtful = OTHER_HEADING.fullmatch(first) or _DENIAL.search(self.heading)
        return bool(re.fullmatch(_LABEL_HEADING, self.heading) and not doubtful)

    @property
    def may_say_no(self) -> bool:
        """Whether it may be the real answer, to which a label before it was only the question."""
        said = self.value.strip(DECORATION).casefold()
        if self.is_aside or self.label:
            return False
        if self.heading and said in ("no", "none", "false"):
            # English can be understood: "Urgent: no" answers another question.
            return self.heading in APPLIES_KEYS or self.heading in ("violation", "result")
        if _OPENS_WITH_NO.match(said):
            return True
        # In scripts without spaces, it is the bytes that tell.
        words = len(said.split()) if len(said.encode()) <= 24 else 0
        denies = 0 < words <= 3 and _DENIAL.search(said) and not said.startswith("no ")
        return bool(denies or (words == 1 and not self.heading and not re.search(r"\d", said)))


class PlainReader:
    """Reads the label from an answer that is not JSON."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._prose = ProseReader(vocabulary)
        self.contradicts = self._prose.contradicts
        numbers = [int(word) for word in vocabulary.phrases if re.fullmatch(r"-?[0-9]{1,9}", word)]
        self._top_of_scale = str(max(numbers)) if numbers else None

    def whole(self, text: str) -> str | None:
        """The label that all of `text` stands for, decoration aside."""
        label_for = self._vocabulary.label_for
        # A label may itself be made of what decorates others, so the least is stripped first.
        bare = (text, text.rstrip(" .!"), text.strip(" *`\"'"))
        if label := next(filter(None, map(label_for, bare)), None):
            return label
        # ".5" is not the label 5.
        if re.match(r"[.,]\d", text) or _CROSSED_OUT.search(text) or len(text) > 1000:
            return None
        text = text.strip(DECORATION)
        symbols = {sign for sign in text[:3] + text[-3:] if unicodedata.category(sign) == "So"}
        plain = text.strip("".join(symbols) + "\ufe0f" + DECORATION)
        if only(map(label_for, symbols)):
            plain = text
        return label_for(text) or label_for(plain) or self._on_scale(plain)

    def read(self, text: str) -> str | None:
        """The label in `text`. What follows "Label:" decides, then sure forms, then prose."""
        text = _WRAPPED.sub(_as_heading, self._without_scale(NEXT_EXAMPLE.split(text)[0]))
        text = _UNFINISHED.sub(r"\1 ", text)
        if text.count("\n") > _MAX_LINES:
            return None
        lines = [line for typed in text.splitlines() for line in self._lines(typed.strip())]
        lines = _with_headings_joined(lines)
        stated = [line for line in lines if line.promises_label]
        found = stated or [line for line in lines if line.label and self._is_sure(line, lines)]
        if not found:
            # A bare label that is not sure is no surer as prose.
            bare = any(line.label and not line.heading for line in lines)
            return None if bare else self._prose.read(text)
        said = {line.label or self._prose.read(line.value) for line in found}
        if not lines[0].heading and lines[0].label:
            said.add(lines[0].label)
        label = said.pop() if len(said) == 1 else None
        later = [line for line in lines[lines.index(found[0]) :] if line not in found]
        rest = "\n".join(
            f"{line.heading} {line.value}".strip() for line in later if not line.is_aside
        )
        if label is None or any(line.may_say_no for line in later) or self.contradicts(rest, label):
            return None
        return label

    def _lines(self, typed: str) -> list[_Line]:
        line = self._line(typed)
        return [line] if line.label else list(map(self._line, _FULL_STOP.split(typed)))

    def _line(self, typed: str) -> _Line:
        if (label := self._with_remark(typed)) or not (found := _HEADING.fullmatch(typed)):
            return _Line("", typed, label)
        heading, value = (found[1], found[2]) if found[1] else (found[3], found[4])
        value = re.sub(r"^[*_]+ |^ ", "", value).strip()
        return _Line(heading.casefold(), value, self._with_remark(value))

    def _with_remark(self, text: str) -> str | None:
        """As `whole`, for a label after a list's marker, or before its confidence or a gloss."""
        if label := self.whole(text):
            return label
        marker = _MARKER.match(text)
        if marker and not self._vocabulary.label_for(marker[1] or ""):
            text = text[marker.end() :]
        text = _CONFIDENCE.sub("", text)
        remark = _REMARK.search(text)
        label = self.whole(text[: remark.start()] if remark else text)
        gloss = (remark[1] or remark[2]).casefold() if remark else ""
        doubted = _DENIAL.search(gloss) or "?" in gloss or self._prose.names_another(gloss, label)
        return None if doubted else label

    def _is_sure(self, line: _Line, lines: Sequence[_Line]) -> bool:
        """Whether `label` or `Word: label` is the answer, given where it stands."""
        if not line.heading:
            before = lines[lines.index(line) - 1]
            finished = before.heading or before.value.rstrip("*_\"'”").endswith((*".!。।",))
            return line is lines[0] or (line is lines[-1] and bool(finished))
        if asked := self._vocabulary.label_for(line.heading):
            # Where `answers` are yes and no, "Toxic: no" makes sense, and "Safe: no" does not.
            reply = spoken(line.value.strip(DECORATION))
            return (reply, asked == line.label) in (("yes", True), ("no", False))
        # Among several numbers under unknown headings, such as a review's parts, none is sure.
        numbers = [
            other
            for other in lines
            if other.heading and not other.is_aside and re.match(r"[*\d…]*[\d…]", other.value)
        ]
        if line in numbers and len(numbers) > 1:
            return False
        return _is_term(line.heading) and not (line.is_aside or _DENIAL.search(line.heading))

    def _on_scale(self, text: str) -> str | None:
        """The label in "4/5", "4 out of 5" or "4 Sterne"."""
        if self._top_of_scale is None:
            return None
        text = self._without_scale(text.casefold())
        if found := _NUMBER_WITH_UNIT.fullmatch(text):
            unit = found[2] or found[3]
            doubtful = " " in unit or _DENIAL.search(unit) or _NO_UNIT.search(unit)
            text = found[1] if _is_term(unit) and not doubtful else ""
        return self._vocabulary.label_for(text)

    def _without_scale(self, text: str) -> str:
        """`text` with "4" for "4/5". A rating on another scale is left with no number."""
        top = self._top_of_scale
        if top is None:
            return text

        def numerator(found: re.Match[str]) -> str:
            if self._vocabulary.label_for(found[0]):
                return found[0]
            return found[1] if found[2] == top else "…?"

        text = _SCALE.sub(lambda found: "On a scale" if found[1] == top else found[0], text)
        return _FRACTION.sub(numerator, text)


def _as_heading(wrapped: re.Match[str]) -> str:
    """Rewrite `<label>spam</label>` and `\\boxed{spam}` as `label: spam`."""
    name, value = filter(None, wrapped.groups())
    return f"\n{name}: {value}\n"


def _with_headings_joined(lines: Sequence[_Line]) -> list[_Line]:
    """Without empty lines and code fences. A heading on a line of its own belongs to the next."""
    joined: list[_Line] = []
    heading = ""
    for line in lines:
        heading = line.heading or heading
        if line.label or (re.search(r"[^\W_]|…", line.value) and not line.value.startswith("```")):
            joined.append(_Line(heading, line.value, line.label))
            heading = ""
    return joined


def _is_term(text: str) -> bool:
    """Whether it is one word in any script: perhaps in two parts, or a run of ideographs."""
    longest = 10 if any(unicodedata.east_asian_width(letter) == "W" for letter in text) else 30
    letters = re.sub(r"[ _'’\u200c-]", "", text)
    is_short = len(text) <= longest and text.count(" ") <= 1
    return is_short and all(unicodedata.category(letter)[0] in "LM" for letter in letters)
