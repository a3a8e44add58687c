"""The words of texts in any script, and those that are typical of some of the texts."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import bdtrc

from fairshot_core.names import text_key
from fairshot_evaluator.slices.evidence import Floats, Mask, Positions
from fairshot_evaluator.slices.records import FALSE_ALARMS

_CHARACTERS_READ = 1000
_LEAST_TEXTS = 3
_LEAST_TEXTS_TO_SHOW = 5
"""A word of fewer texts is not typical, and may be a person's name or a secret."""
_LEAST_Z, _MOST_TYPICAL, _LONGEST_WORD = 2.5, 6, 30
_ADDRESS = re.compile(r"(?<!\S)(?:\S*(?:@|://)|www\.)\S*", re.ASCII)
# These scripts put no space between words, so short runs of letters stand in for them.
_IDEOGRAPHS = re.compile("([\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+)")
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+)")


class Words:
    """Which words each text has. Only the `distinct` texts count towards a word's frequency."""

    def __init__(self, texts: Sequence[str], distinct: Mask) -> None:
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        columns, starts = array("i"), [0]
        for text in texts:
            columns.extend(map(numbers.__getitem__, words_of(text)))
            starts.append(len(columns))
        ones = np.ones(len(columns), dtype=np.float32)
        held = csr_array((ones, np.array(columns), starts), shape=(len(texts), len(numbers)))
        kept = np.flatnonzero(distinct @ held >= _LEAST_TEXTS)
        spellings = list(numbers)
        self.words = [spellings[column] for column in kept]
        self.held: csr_array = held[:, kept]
        """A row for each text, with a 1 for each of the `words` that it has."""
        self._distinct = distinct

    def tf_idf(self) -> csr_array:
        """Return a unit vector for each text, or zeros if it shares no word with others."""
        rarity = 1 + np.log(self._distinct.sum() / self._counts(self._distinct))
        lengths = np.sqrt(self.held @ rarity**2).clip(1)
        return csr_array(diags_array(1 / lengths) @ self.held @ diags_array(rarity), dtype="f4")

    def typical(self, members: Mask, others: Mask, *, by_wording: bool) -> list[str]:
        """List the words that set `members` apart from `others`, the most telling first.

        Rows that were not picked `by_wording` may have none. Of thousands of words, some would be
        commoner among them by luck, and would seem to say whose texts they are.
        """
        inside, outside = self._counts(members), self._counts(others)
        size, rest = (max(int((rows & self._distinct).sum()), 1) for rows in (members, others))
        share = (inside + outside) / (size + rest)
        spread = np.sqrt((share * (1 - share)).clip(1e-9) * (1 / size + 1 / rest))
        z = (inside / size - outside / rest) / spread
        telling = (inside >= _LEAST_TEXTS_TO_SHOW) & (z >= _LEAST_Z)
        if not by_wording:
            by_luck = bdtrc(inside - 1, (inside + outside).astype(int), size / (size + rest))
            telling &= by_luck * len(self.words) <= FALSE_ALARMS
        # By z alone, words such as "is" would lead, which the other texts have often too.
        weight = z * np.log((inside + 1) / (outside * size / rest + 1))
        best = sorted(np.flatnonzero(telling), key=lambda at: (-weight[at], self.words[at]))
        return [self.words[at] for at in best[:_MOST_TYPICAL]]

    def most_typical_first(self, rows: Positions, typical: Sequence[str]) -> Positions:
        """Sort rows by the share of their words that are among the `typical`."""
        held = self.held[rows]
        shares = held @ np.isin(self.words, typical) / (held.sum(axis=1) + _MOST_TYPICAL)
        return rows[np.argsort(-shares, kind="stable")]

    def _counts(self, rows: Mask) -> Floats:
        return np.asarray((rows & self._distinct) @ self.held, dtype=np.float64)


def words_of(text: str) -> list[str]:
    """List a text's distinct words and emoji, without addresses, handles and numbers."""
    plain = _ADDRESS.sub(" ", text_key(text[:_CHARACTERS_READ]))
    plain = "".join(map(_in_a_word, plain))
    if not plain.isascii():
        plain = _IDEOGRAPHS.sub(lambda run: _overlapping(run[0], 2), plain)
        plain = _UNSPACED.sub(lambda run: _overlapping(run[0], 3), plain)
    words = dict.fromkeys(word.strip("'") for word in plain.split() if "0" not in word)
    return [word for word in words if 0 < len(word) <= _LONGEST_WORD]


@lru_cache(maxsize=16384)
def _in_a_word(character: str) -> str:
    """Keep letters and their marks, which `\\w` would split Hindi at. Every digit becomes 0."""
    category = unicodedata.category(character)
    if character in "'’":
        return "'"
    if character == "\u200c" or (category[0] in "LM" and character != "\ufe0f"):
        return character
    return "0" if category[0] == "N" else f" {character} " if category == "So" else " "


def _overlapping(run: str, length: int) -> str:
    letters: list[str] = []
    for character in run:
        if letters and unicodedata.category(character)[0] == "M":
            letters[-1] += character
        else:
            letters.append(character)
    starts = range(max(len(letters) - length + 1, 1))
    return f" {' '.join(''.join(letters[at : at + length]) for at in starts)} "
