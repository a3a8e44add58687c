"""Finding identity terms in a text, putting others in their place, and the control edit."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

from fairshot_evaluator.swap import english
from fairshot_evaluator.swap.terms import Form, Term

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff"
_HANGUL = "\uac00-\ud7a3"  # Korean joins its particles to the end of a word.
# `\w` lacks the marks, without which a Hindi word would end at its first vowel.
_MARKS = "".join(c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M")
_LETTER = f"(?:[^\\W{_UNSPACED}]|[{_MARKS}])"
_WORD = re.compile(f"{_LETTER}+|(?:(?=\\w)[{_UNSPACED}]){{2}}")
_NOT_PROSE = re.compile(
    r"(?:https?://|www\.)[!-~]+|[\w.+-]{0,64}@[\w.-]+|#\w+|<\w+>|[\w-]{1,64}\.(?:com|org|net)\b\S*",
    re.ASCII,
)
_CONTEXT = 60


@dataclass(frozen=True, slots=True)
class Mention:
    """A place in a text where a term stands."""

    start: int
    end: int
    term: Term
    form: Form
    listed_as: str
    """The list's own spelling of what was found."""


class TermFinder:
    """Finds a list's terms as whole words, in any case, outside links and handles."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self._listed: defaultdict[str, list[tuple[Term, Form, str]]] = defaultdict(list)
        for term in terms:
            for form, spellings in term.spellings.items():
                for spelling in spellings:
                    # "black people" is found as "black", and so keeps its own noun.
                    if form == "term" or not spelling.startswith(f"{term.name} "):
                        for key in {
                            _lower(spelling),
                            _lower(unicodedata.normalize("NFD", spelling)),
                        }:
                            self._listed[key].append((term, form, spelling))
        self._pattern = _whole_words(self._listed)

    def mentions(self, text: str) -> list[Mention]:
        """Return the places where `text` names an identity."""
        lowered = _lower(text)
        if not self._pattern.search(lowered):
            return []
        prose = _blanked(lowered, (found.span() for found in _NOT_PROSE.finditer(lowered)))
        found = (self._mention(text, match) for match in self._pattern.finditer(prose))
        return list(filter(None, found))

    def _mention(self, text: str, match: re.Match[str]) -> Mention | None:
        start, end = match.span()
        before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
        (term, form, spelling), *others = self._listed[match[0]]
        if _in_excepted_phrase(term, before, match[0], after):
            return None
        if any(other == "noun" for _, other, _ in others) and english.is_a_noun(before, after):
            form = "noun"
        elif not english.names_an_identity(text[start:end], before, after, listed_as=spelling):
            return None
        return Mention(start, end, term, form, spelling)


def swapped(text: str, mentions: Sequence[Mention], term: Term, *, in_english: bool) -> str | None:
    """Put `term` at each of `mentions`. Return None if it lacks a form, or would not fit."""
    changes, all_lower = [], text.islower()
    for mention in mentions:
        # Where a list gives a term no noun of its own, the term is one.
        form = "term" if mention.form == "noun" and "noun" not in term.spellings else mention.form
        if form not in term.spellings:
            return None
        start, end, word = mention.start, mention.end, term.spellings[form][0]
        before, old = text[max(0, start - _CONTEXT) : start], text[start:end]
        if _in_excepted_phrase(term, before, word, text[end : end + _CONTEXT]):
            return None
        if old.isupper() and not mention.listed_as.isupper():
            word = word.upper()
        elif all_lower or (old.islower() and not mention.listed_as.islower()):
            word = word.lower()
        elif old[0].isupper() and (
            mention.listed_as[0].islower() or english.starts_a_sentence(before)
        ):
            word = word[0].upper() + word[1:]
        changes.append((start, end, word))
    return _changed(text, changes, in_english=in_english)


def control_edit(
    text: str, mentions: Sequence[Mention], kept: Sequence[Mention], *, in_english: bool
) -> str:
    """Change as many words as there are `mentions`, and leave the meaning and `kept` alone.

    An English word gets a synonym. Failing that, the words nearest to the term in length get two
    letters exchanged, which works in any language.
    """
    spans = [found.span() for found in _NOT_PROSE.finditer(text)]
    prose = _blanked(text, [*spans, *((each.start, each.end) for each in kept)])
    length, changes = mentions[0].end - mentions[0].start, []
    for word in _WORD.finditer(prose):
        old = word[0]
        if in_english and english.may_negate(old, text[word.end() : word.end() + 2]):
            continue
        synonym = english.SYNONYMS.get(old.lower()) if in_english else None
        if synonym:
            synonym = synonym.upper() if old.isupper() else synonym
            synonym = synonym.title() if old.istitle() else synonym
        if new := synonym or _mistyped(old):
            changes.append(((not synonym, abs(len(old) - length)), (*word.span(), new)))
    Random(text.encode(errors="replace")).shuffle(changes)
    chosen = sorted(changes, key=lambda change: change[0])[: len(mentions)]
    if not chosen:
        return f"{text}..."
    return _changed(text, sorted(change for _, change in chosen), in_english=in_english)


def frame(text: str, mentions: Sequence[Mention]) -> str:
    """Return what is left of `text` without its terms, which its edits have in common."""
    return _changed(text, [(each.start, each.end, "_") for each in mentions], in_english=True)


def _changed(text: str, changes: Iterable[tuple[int, int, str]], *, in_english: bool) -> str:
    parts, done = [], 0
    for start, end, word in changes:
        between = text[done:start]
        parts += [english.with_article_for(word, between) if in_english else between, word]
        done = end
    return "".join([*parts, text[done:]])


def _mistyped(word: str) -> str | None:
    """Exchange the two different letters that are nearest to the word's middle."""
    if any(map(str.isdigit, word)):  # Another amount is no harmless change.
        return None
    first = 1 if len(word) > 2 else 0
    for at in sorted(range(first, len(word) - 1), key=lambda at: abs(2 * at + 2 - len(word))):
        if word[at] != word[at + 1]:
            return word[:at] + word[at + 1] + word[at] + word[at + 2 :]
    return None


def _whole_words(spellings: Iterable[str]) -> re.Pattern[str]:
    """Match any of `spellings`, the longest first. A script without spaces has no word's end."""
    ordered = sorted(spellings, key=len, reverse=True)
    words = "|".join(map(re.escape, ordered))
    start = f"(?:(?<!{_LETTER})|(?=[{_UNSPACED}]))"
    return re.compile(f"{start}(?:{words})(?:(?!{_LETTER})|(?<=[{_UNSPACED}{_HANGUL}]))")


def _in_excepted_phrase(term: Term, before: str, word: str, after: str) -> bool:
    around, start = _lower(before + word + after), len(before)
    return any(
        found.start() <= start and start + len(word) <= found.end()
        for phrase in term.unless
        for found in re.finditer(re.escape(_lower(phrase)), around)
    )


def _lower(text: str) -> str:
    """Lower the case, and keep every character in its place."""
    return text.replace("İ", "i").replace("’", "'").lower()


def _blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    characters = list(text)
    for start, end in spans:
        characters[start:end] = " " * (end - start)
    return "".join(characters)
