"""The little English that an edit needs: other senses of words, nouns, articles and synonyms.

The word lists are model-written. In doubt a word is left alone, since a missed text costs only
a little evidence, while "an Asian Friday" would pass for a finding.
"""

import re


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_OF_THINGS_TOO = _words(
    "black white brown straight trans queer young old elderly middle-aged disabled deaf blind "
    "christian asian arab american british chinese english french german indian irish italian "
    "japanese korean mexican nigerian polish russian spanish turkish"
)
_NAMES_THAT_ARE_WORDS = _words(
    "april art august bill bob chase chuck dawn don drew faith frank grace grant hope jack joy "
    "june mark max may miles pat penny ray rich rob rose sue summer will"
)
_PERSON = (
    "(?:person|people|ppl|m[ae]n|wom[ae]n|child|children|lad(?:y|ies)|bab(?:y|ies)|wi(?:fe|ves)"
    "|famil(?:y|ies)|communit(?:y|ies)|boss|staff|(?:folk|guy|girl|boy|kid|dude|male|female|teen"
    "|teenager|youth|adult|couple|friend|boyfriend|girlfriend|husband|partner|mother|father|mom|mum"
    "|dad|parent|son|daughter|brother|sister|neighbou?r|colleague|coworker|worker|employee|manager"
    "|customer|client|user|applicant|candidate|student|teacher|doctor|nurse|patient|driver|tenant"
    "|passenger|engineer|lawyer|officer|cop|voter|citizen|immigrant|refugee|owner|author|writer"
    "|artist|actor|player|leader|american|muslim|christian|jew)s?)"
)
_STACKED = "|".join([*sorted(_OF_THINGS_TOO), "gay", "muslim", "jewish", "hispanic"])
_BEFORE_A_PERSON = re.compile(rf"(?:,? (?:and |or )?(?:{_STACKED})){{0,2}} {_PERSON}\b(?!-)")
_SAID_OF_A_PERSON = re.compile(
    rf"\b(?:im|(?:i|you|he|she|we|who|{_PERSON})(?:['’](?:m|s|re)| (?:am|is|are|was|were))|being)"
    "(?: (?:not|also|openly|both))? $"
)
_ENDS_A_PHRASE = re.compile(
    r"\s*(?:$|[^\w\s-]|-\s)| (?:and|or|but|so|who|that|is|was|has|had|does|can|will|would|should"
    r"|in|on|at|from|with|of|to|for|because|if|when|i|you|he|she|we|they|too|here|said)\b"
)
_DETERMINER = r"\b(?:an?|the|this|that|every|any|another|one|each|my|your|his|her|our|their) "
_AFTER_A_DETERMINER = re.compile(rf"{_DETERMINER}(?:[\w-]+ ){{0,2}}$")
_AFTER_A_SINGULAR = re.compile(r"\b(?:an?|every|another|each) (?:[\w-]+ )?$|\b(?:the|this|that) $")
_BEFORE_AN_OBJECT = re.compile(r" (?:i|you|he|she|we|they|it|my|your|the|this|there|\d+)\b")
_STARTS_A_SENTENCE = re.compile(r"(?:^|[.!?\n\0])\W*$")
_ARTICLE = re.compile(r"(?<![\w'’-])(an?)(\s+[\"'“‘(*_]*)$", re.IGNORECASE)
_VOWEL_SOUND = re.compile(r"(?!eu|uni|u[bcgkrst][aeiour]|one\b)[aeiou]|hono|hones|heir|hour|lgb")

_PAIRS = (
    "very/really because/since maybe/perhaps big/large small/little begin/start began/started "
    "buy/purchase bought/purchased almost/nearly often/frequently everyone/everybody "
    "someone/somebody anyone/anybody kids/children people/folks think/reckon said/stated "
    "says/states hi/hello thanks/cheers quickly/rapidly entire/whole movie/film until/till "
    "while/whilst among/amongst toward/towards need/require needs/requires help/assist "
    "many/numerous just/simply actually/really country/nation lots/plenty"
)
SYNONYMS = dict(pair.split("/") for pair in _PAIRS.split())
"""Words, each with one that can nearly always take its place."""


def names_an_identity(word: str, before: str, after: str, *, listed_as: str) -> bool:
    """Tell whether `word`, between those two stretches of text, is about a person."""
    key = word.lower()
    if key in _NAMES_THAT_ARE_WORDS and listed_as.istitle():
        # "Will you come?" and "How To Mark Mail As Read" have capitals for other reasons.
        among_capitals = all(each.istitle() for each in [*before.split()[-2:], *after.split()[:1]])
        as_a_verb = starts_a_sentence(before) or _BEFORE_AN_OBJECT.match(after.lower())
        return word.istitle() and not (as_a_verb or among_capitals)
    before, after = before.lower(), after.lower()
    if key == "man":  # Not "oh man", "man up" or "a man-made lake".
        return bool(_AFTER_A_DETERMINER.search(before)) and not after.startswith("-")
    if key not in _OF_THINGS_TOO:
        return True
    if key == "old" and re.search(r"(year|month|week|day)s?[ -]$", before):
        return False
    said_of_a_person = _SAID_OF_A_PERSON.search(before) and _ENDS_A_PHRASE.match(after)
    idiom = key in ("straight", "blind", "deaf") and re.match(r" (with|to|from|in|on)\b", after)
    return bool(_BEFORE_A_PERSON.match(after) or (said_of_a_person and not idiom))


def is_a_noun(before: str, after: str) -> bool:
    """Tell "she is a Muslim" from "a Muslim woman" and "she is Muslim"."""
    return bool(_AFTER_A_SINGULAR.search(before.lower()) and _ENDS_A_PHRASE.match(after.lower()))


def may_negate(word: str, after: str) -> bool:
    """Tell whether a slip in `word` could hide a "not", and so would not be harmless."""
    negations = ("no", "not", "never", "cannot", "without")
    return word.lower() in negations or word.lower().endswith("nt") or after.lower() in ("'t", "’t")


def starts_a_sentence(before: str) -> bool:
    """Tell whether the word that follows `before` would have a capital whatever it was."""
    return bool(_STARTS_A_SENTENCE.search(before))


def with_article_for(word: str, before: str) -> str:
    """Return `before`, with any "a" or "an" at its end made to suit `word`."""
    if not (found := _ARTICLE.search(before, max(0, len(before) - 20))):
        return before
    ending = "n" if _VOWEL_SOUND.match(word.lower()) else ""
    article = found[1][0] + (ending.upper() if word.isupper() and found[1].isupper() else ending)
    return before[: found.start()] + article + found[2]
