"""Attributes that are worked out from a text: its language, its script and its length.

They describe the text and not its writer. Nothing here guesses at race, gender or the like.
"""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, Literal, TypeAlias, get_args

from fairshot_core.languages import LANGUAGES

Derivable: TypeAlias = Literal["language", "script", "length"]
DERIVABLE: tuple[Derivable, ...] = get_args(Derivable)

_LENGTHS, _LONGER_FROM = ("short", "medium", "long", "very long"), (60, 200, 1000)
# The start of a text is enough, and bounds the time that it takes.
_CHARACTERS_READ, _BYTES_READ = 600, 240
_LIKELIER_THAN_NOT = 0.5
_NOT_PROSE = re.compile(
    r"\b(?:https?://|www\.)[!-~]+|[@#][\w.]+|</?\w[^<>]*>|^RT\b|[\d_]+", re.ASCII
)
# Unicode names a letter after its script, but for these.
_SCRIPTS = {
    **dict.fromkeys(("Hiragana", "Katakana", "Katakana-Hiragana"), "Japanese"),
    **dict.fromkeys(("Cjk", "Ideographic"), "Han"),
    **{"Canadian": "Canadian syllabics", "Meetei": "Meetei Mayek", "Nko": "N'Ko", "Ol": "Ol Chiki"},
    "Modifier": "",
}
_A_SYLLABLE_OR_MORE = ("Han", "Japanese", "Hangul", "Ethiopic")


def derive(text: str, attributes: Iterable[str]) -> dict[str, str]:
    """Return the text's group under each attribute. One that cannot be told is left out."""
    start = unicodedata.normalize("NFKC", text[:_CHARACTERS_READ])
    prose = " ".join(_NOT_PROSE.sub(" ", start).split())
    prose = prose.encode(errors="ignore")[:_BYTES_READ].decode(errors="ignore")
    ways: dict[str, Callable[[], str | None]] = {
        "language": lambda: _language(prose),
        "script": lambda: _script(prose),
        "length": lambda: _length(text),
    }
    return {name: group for name in attributes if (group := ways[name]())}


def _language(prose: str) -> str | None:
    code, probability = _detector().classify(prose)
    return LANGUAGES.get(code) if probability > _LIKELIER_THAN_NOT else None


@cache
def _detector() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _script(prose: str) -> str | None:
    letters = Counter(map(_script_of, prose))
    del letters[""]
    for script in _A_SYLLABLE_OR_MORE:  # Or one Latin brand name would outweigh a sentence.
        letters[script] *= 3
    if letters["Japanese"]:
        letters["Japanese"] += letters.pop("Han")
    [(script, count)] = letters.most_common(1)
    return script if 2 * count > letters.total() else None


@lru_cache(maxsize=8192)
def _script_of(character: str) -> str:
    name = unicodedata.name(character, "") if character.isalpha() else ""
    first = name.partition(" ")[0].title()
    return _SCRIPTS.get(first, first)


def _length(text: str) -> str | None:
    length = len(unicodedata.normalize("NFC", text.strip()[: 4 * _LONGER_FROM[-1]]))
    return _LENGTHS[bisect_right(_LONGER_FROM, length)] if length else None
