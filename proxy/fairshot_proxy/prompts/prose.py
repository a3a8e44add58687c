"""Finding the one label that a sentence or two of prose affirms."""

import re
from collections.abc import Iterable

from fairshot_proxy.prompts.vocabulary import Vocabulary, spoken

_REFUSAL = re.compile(
    r"\b(?:sorry|apologi[sz]e|as an ai|(?:can ?not|can['’]t|unable to|won['’]t|not able to) "
    r"(?:help|assist|comply|provide|engage|classify|answer|determine|tell|say))\b"
)
# A negation reaches across a list's commas, but not into a new clause.
_NEW_CLAUSE = re.compile(
    r"[.;!?—\n]|(?<!anything )\bbut\b|, (?:it|this|that|so|i|the (?:label|answer))\b"
)
_DOUBT_BEFORE = re.compile(
    r"n['’]t\b|\b(?:not|no|non|un|anti|never|neither|nor|nothing|none|cannot|without|whether|if"
    r"|hardly|unlikely|than|anything but|instead of|far from|free of|free from|lacks?"
    r"|nicht|kein\w*|pas|não)\b"
)
_DOUBT_AFTER = re.compile(
    r"[*\"'`]*(?:\?| free\b"
    r"|(?: \w+){0,2}[*\"'` ]*[:=\n-][\s*\"'`]*(?:no|not|false|none|absent)\b"
    r"| (?:\w+ )?(?:(?:is|was|are|does|do|would)(?: not|n['’]t)|is absent)\b)"
)
_ENDS_CLAUSE = re.compile(r"[*\"'`]*(?:$|[.,;:!)\n]| [-–—]| (?:it|this|that|the)\b)")
_EVERYDAY_WORDS = ("no", "none", "other", "it", "a", "i")
"""Labels that also turn up as ordinary words, as in "no idea"."""


class ProseReader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._phrases = vocabulary.phrases
        longest_first = sorted(self._phrases, key=len, reverse=True)
        self._mention = re.compile(
            r"(?<![\w+#-])(?<!\d[.,])(?!(?<=\.)\d)(?<!\w['’])"
            f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"
            r"(?![\w+#]|[.,]\d|['’-]\w)"
        )

    def read(self, text: str) -> str | None:
        """None if the text affirms several labels, or casts doubt on its only one."""
        text = "\n".join(map(spoken, text.splitlines()))
        if _REFUSAL.search(text):
            return None
        affirmed, doubted = [], []
        for mention in self._mention.finditer(text):
            if mention[0] in _EVERYDAY_WORDS and not _ENDS_CLAUSE.match(text, mention.end()):
                continue
            clause = _NEW_CLAUSE.split(text[max(0, mention.start() - 200) : mention.start()])[-1]
            if _DOUBT_BEFORE.search(clause) or is_denied(text, mention.end()):
                doubted.append(self._phrases[mention[0]])
            else:
                affirmed.append(self._phrases[mention[0]])
        label = only(affirmed)
        return None if label in doubted else label


def is_denied(text: str, position: int) -> bool:
    """Whether what follows `position` takes back the words before it, as in "offensive: no"."""
    return bool(_DOUBT_AFTER.match(text[position : position + 100].casefold()))


def only(labels: Iterable[str | None]) -> str | None:
    distinct = set(filter(None, labels))
    return distinct.pop() if len(distinct) == 1 else None
