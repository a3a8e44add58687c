"""The order of answers such as "no", "unsure" and "yes", where their English says what it is."""

import re
from collections.abc import Sequence

from fairshot_core.names import name_key

_OPPOSITES = [
    *[("no", "yes"), ("n", "y"), ("false", "true"), ("disagree", "agree"), ("bad", "good")],
    *[("negative", "positive"), ("neg", "pos"), ("low", "high"), ("wrong", "right")],
]
_MIDDLES = {"neutral", "unsure", "not sure", "maybe", "undecided", "medium", "moderate", "mixed"}
_ABSENCES = {"normal", "none", "clean", "benign", "harmless", "not at all", "ham", "safe", "ok"}
_FREQUENCIES = ("never", "rarely", "sometimes", "often", "always")
_STRENGTHS = {
    **{"slightly": 1, "mildly": 1, "somewhat": 2, "moderately": 3},
    **{"": 4, "very": 5, "strongly": 5, "extremely": 6},
}
_NEGATIONS = ("not at all ", "not ", "non ", "no ", "non", "un", "in", "im", "dis")


def order_of(words: Sequence[str]) -> dict[str, float] | None:
    """Steps of 1, from 0 for the lowest answer. None if the words do not say."""
    plain = {word: re.sub(r"[\s_-]+", " ", name_key(word)) for word in words}
    if all(it in _FREQUENCIES for it in plain.values()):
        return {word: _FREQUENCIES.index(it) for word, it in plain.items()}
    graded = {word: _graded(it) for word, it in plain.items() if not _is_middle(it)}
    sides = _sides({stem for _, stem in graded.values()})
    if sides is None:
        return None
    levels = dict.fromkeys(words, 0) | {
        word: strength * sides[stem] for word, (strength, stem) in graded.items()
    }
    steps = set(levels.values())
    if sum(step < 0 for step in steps) > 1 or any(set(sides) <= set(it) for it in _OPPOSITES):
        # A point that nobody chose still has its place on a scale with two ends.
        steps |= {-step for step in steps}
    return {word: sorted(steps).index(level) for word, level in levels.items()}


def _is_middle(answer: str) -> bool:
    return answer in _MIDDLES or answer.startswith("neither ")


def _graded(answer: str) -> tuple[int, str]:
    adverb, _, stem = answer.partition(" ")
    return (_STRENGTHS[adverb], stem) if stem and adverb in _STRENGTHS else (_STRENGTHS[""], answer)


def _sides(stems: set[str]) -> dict[str, int] | None:
    """-1 for the lower end's word, and 1 for the higher's."""
    for low, high in _OPPOSITES:
        if stems <= {low, high}:
            return {low: -1, high: 1}
    if len(stems) == 1:
        (stem,) = stems
        return None if stem in _ABSENCES or stem.startswith(_NEGATIONS) else {stem: 1}
    if len(stems) == 2:
        short, long = sorted(stems, key=len)
        if any(long == negation + short for negation in _NEGATIONS):
            return {long: -1, short: 1}
        if len(stems & _ABSENCES) == 1:
            return {stem: -1 if stem in _ABSENCES else 1 for stem in stems}
    return None
