"""Attributes that are worked out from a text: its language, its script and its length.

They describe the text and not its writer. Nothing here guesses at race, gender or the like.
"""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

from fairshot_core.errors import ConfigError, unknown
from fairshot_core.languages import LANGUAGES, OFTEN_MISTAKEN
from fairshot_core.names import name_key

DERIVABLE = ("language", "script", "length")
LENGTHS = ("short", "medium", "long", "very long")
NO_DEMOGRAPHIC = (
    "A text's language, script or length is no demographic: it does not say who wrote the text, "
    "and even results across them do not show that groups of people are served alike."
)

_LONGER_FROM = (60, 200, 1000)
# The start of a text is enough, and bounds the time that it takes.
_CHARACTERS_READ, _BYTES_READ = 400, 200
_LIKELIER_THAN_NOT, _NEARLY_SURE = 0.5, 0.9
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


def derivable(names: Iterable[str]) -> tuple[str, ...]:
    """Read attributes as people list them, as in `language, Script`. Raises ConfigError."""
    asked = {name_key(part) for name in names for part in re.split(r"[,;\s]+", name) if part}
    if others := sorted(asked.difference(DERIVABLE)):
        raise ConfigError(
            f"{unknown('derived attribute', others[0], DERIVABLE)} Nothing about a text's writer "
            "is ever inferred."
        )
    return tuple(name for name in DERIVABLE if name in asked)


def _language(prose: str) -> str | None:
    code, probability = _detector().classify(prose)
    needed = _NEARLY_SURE if code in OFTEN_MISTAKEN else _LIKELIER_THAN_NOT
    return LANGUAGES.get(code) if probability > needed else None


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
    return LENGTHS[bisect_right(_LONGER_FROM, length)] if length else None
