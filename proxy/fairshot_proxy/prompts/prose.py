"""Finding the one label that English prose affirms.

There are endless ways to deny a label, in endless languages, and few to give one. So a label
counts only in a clause of which every other word is known to be harmless. A clause with "doubt",
"niet" or any other word that is not listed here gives none.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fairshot_proxy.prompts.vocabulary import Vocabulary, spoken


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_VERBS = _words(
    """is it's that's i'd i'm i'll i've are was be been seems seem appears appear looks sounds reads
    falls fall fits fit belongs belong relate relates pertains concerns discusses talks describes
    involves contains expresses conveys indicates suggest suggests shows reflects matches qualifies
    constitutes applies deserves gets has wants needs requests goes categorize categorise classify
    classified label rate give call say think believe conclude find judge consider choose pick
    select assign put place mark tag route go like"""
)
_MODIFIERS = _words(
    """would will can could should may might must most best more very quite rather highly mostly
    mainly primarily overall generally broadly clearly definitely certainly obviously probably
    likely possibly potentially perhaps still also indeed therefore thus so hence then however
    directly closely specifically typically usually often strongly completely perfectly totally
    entirely extremely overwhelmingly largely slightly somewhat fairly really simply just"""
)
_NOUNS = _words(
    """text post message comment tweet review ticket email article piece news sentence statement
    excerpt snippet content passage query question request issue inquiry problem complaint input
    information item customer user author writer reviewer speaker writer person sentiment tone
    intent emotion opinion attitude language speech nature topic subject theme category class
    classification answer result verdict rating score type kind one choice option match case example
    field domain occupation team department remark phrase reply response conversation prompt
    feedback document headline report movie product star stars"""
)
_OTHER_WORDS = _words(
    """the this that it i we you you're a an its my your these which there here of to in into within
    under as for with about on regarding concerning related written have categorized categorised
    labeled labelled considered deemed rated routed assigned described expressed conveyed provided
    given above discussing asking requesting talking expressing correct final appropriate suitable
    fitting relevant accurate closest main primary right customer's user's text's"""
)
_KNOWN = _VERBS | _MODIFIERS | _NOUNS | _OTHER_WORDS
# "One might think", "To be toxic, it must" and "For it to be toxic" suppose, and do not state.
_SUPPOSING = _words("one you to for")
_AUXILIARIES = _words("is are would will can could should may might must has")
_TENTATIVE = _words("seems seem appears appear looks sounds may might could possibly perhaps")
_EVERYDAY_WORDS = ("no", "none", "other", "it", "a", "i")
"""Labels that also turn up as ordinary words, as in "no idea"."""

_MARKUP = re.compile(r"[*`\"“”„«»]|(?<![^\W_])_|_(?![^\W_])|(?<!\w)['‘’]|['‘’](?!\w)")
_BULLET = re.compile(r"^[-•#>]+ ")
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|(?<!:)\n")
_REFUSAL = re.compile(
    r"\b(?:as an ai|(?:can ?not|can't|unable to|won't|not able to) "
    r"(?:help|assist|comply|provide|engage|classify|answer|determine|tell|say))\b"
)
_APOLOGY = re.compile(r"^(?:i'm |i am )?(?:sorry|i apologi[sz]e),(?: but)? ")
RETRACTION = re.compile(
    r"(?:^|[.!?,;\n] ?)(?:wait|actually|correction|hmm|sorry|i meant|just kidding|scratch that"
    r"|on (?:second thought|reflection)|or not|not really|not?[,.!]|nope|i doubt|i think not"
    r"|(?:that|which)(?:'s| is| would be) (?:wrong|false)|(?:the|this) label does(?: not|n't)"
    r"|(?:and )?there is none|(?:it|i|this|this one) (?:is|would|does|do)(?: not|n't)(?:[.!]|$))"
)
_REASON = re.compile(r"\b(?:because|since|due to|given|considering|based on|as (?:it|the|this))\b")
_CLAUSE_START = re.compile(
    r".*(?:[,:—–]| - |\band (?=(?:it|this|so|seems|appears|talks|is|would)\b))"
)
# What may stand before the clause, in its sentence, without taking it back.
_LEAD_IN = re.compile(
    r"(?:a|an|based on|given|as|since|because|from|among|of|out of|on a|in this|in my|according to"
    r"|considering|without|after|sure|okay|yes|no|the|this|it|it's|there|however|therefore|thus"
    r"|overall|so|in conclusion|in summary|in short|upon|looking at|here)\b"
)
_SOMEONE_ELSES = re.compile(
    r"\b(?:if|unless|whether|suppose|assuming|says?|said|claims?|argues?|thinks?|believes?|doubt\w*"
    r"|wrong|false|incorrect|mistake|glance|surface|not true|not the case|reads)\b"
)
_OBJECT = r"\b(?:for|of|towards?) (?=(?:the|an?|their|his|her) (?!.*(?:\bnot|n't|\bbut)\b))"
_CLAUSE_END = re.compile(
    rf"[,:;.!?(/—–]| - |$|{_REASON.pattern}|\b(?:and|but|or|rather than|instead of|specifically)\b"
    rf"|{_OBJECT}"
)
_GOES_ON = re.compile(
    rf"[\s,:(—–-]*(?:{_REASON.pattern}|(?:and|which|it|it's|this|the|i think|i believe|specifically"
    r"|particularly|especially|possibly|likely|with|more|not|rather than|instead of|so|or)\b)"
    rf"|/|, as (?!if|long|though)|{_OBJECT}"
)
_OR_ELSE = re.compile(r"[\s,]*or\b|/")
_OTHER_TOPIC = re.compile(
    r"(?:(?<=related to )|(?<=relate to )|(?<=about )|(?<=category of ))\w+(?: or |/)$"
    r"|(?:(?<=is )|(?<=is a ))\w+ and $"
)
_ABOUT = re.compile(r"\b(?:related to|about|under|regarding)\b")
_ABOUT_WORDS = re.compile(r"\b(?:about|discusses|discussing) $")
_CONTRAST = re.compile(r"\b(?:but|however|yet|though|although|in fact|in reality|except|only)\b")
_CAVEAT = re.compile(
    r"without (?:\w+ ){0,3}(?:context|translation|information|details)|translation|hard to|unclear"
    r"|difficult to|more (?:context|information|details)|categor"
    r"|not (?:\w+ ){0,2}(?:clear|specific|complete|enough|english|news)"
)
_NEGATION = re.compile(
    r"n't\b|\b(?:not|no|non|un|anti|never|neither|nor|nothing|none|cannot|without|whether|if|doubt"
    r"|hardly|unlikely|than|anything but|instead of|far from|free of|free from|lacks?|false|absent"
    r"|wrong|incorrect|n/a)\b"
)
# A negation reaches across a list's commas, but not into a new clause.
_NEW_CLAUSE = re.compile(r"—|(?<!anything )\bbut\b|, (?:it|this|that|so|i|which|the \w+ is)\b")
_DENIED_AFTER = re.compile(
    r"\?| free\b|(?: \w+){0,2} ?[:=-] ?(?:no|not|false|none|absent)\b"
    r"| (?:\w+ )?(?:(?:is|was|are|does|do|would)(?: not|n't)|is absent)\b"
)
_ENDS_CLAUSE = re.compile(r"$|[.,;:!)]| [-–—]| (?:it|this|that|the)\b")
_ABOUT_ITSELF = re.compile(r", i\b(?! think| believe| would|'d)")
_IN_ENGLISH = re.compile(r"(?:\w+ )?(?:it|the|this|there)\b")
_REACH = 300
_MAX_MENTIONS = 100


@dataclass(frozen=True, slots=True)
class _Mention:
    """One place where the text names a label, with the words around it."""

    label: str
    phrase: str
    before: str
    after: str
    """`before` and `after` are the rest of its sentence."""
    later: str
    """The sentences that follow."""

    @property
    def is_denied(self) -> bool:
        clause = _NEW_CLAUSE.split(self.before)[-1]
        return bool(_NEGATION.search(clause) or _DENIED_AFTER.match(self.after))

    @property
    def is_in_a_reason(self) -> bool:
        is_alternative = re.search(r"\bor (?:\w+ ){0,2}$", self.before)
        return bool(_REASON.search(self.before, 1) and not is_alternative)

    @property
    def is_affirmed(self) -> bool:
        if self.after.endswith("?"):
            return False
        if self.phrase in ("yes", "no") and not self.before:
            # "Yes, I can help" answers something else.
            return bool(_ENDS_CLAUSE.match(self.after) and not _ABOUT_ITSELF.match(self.after))
        start, end = _CLAUSE_START.match(self.before), _CLAUSE_END.search(self.after)
        assert end is not None
        lead, rest = start[0] if start else "", self.after[end.start() :]
        opening, closing = (
            _OTHER_TOPIC.sub("", self.before[len(lead) :]).split(),
            self.after[: end.start()].split(),
        )
        if not _KNOWN.issuperset(opening + closing) or RETRACTION.search(rest + self.later):
            return False
        if lead and not (_LEAD_IN.match(lead) and not _SOMEONE_ELSES.search(lead)):
            return False
        is_number = self.phrase.lstrip("-").isdigit()
        # In "has 1 complaint" it counts something. In "4 and a half" it is only a part.
        if is_number and (set(closing) - {"star", "stars"} or re.search(r"\d|half", rest)):
            return False
        # In "discusses toxic language" it describes the text's subject, and not the text.
        if _ABOUT_WORDS.search(self.before) and closing[:1] in (
            ["language"],
            ["speech"],
            ["content"],
        ):
            return False
        if _VERBS.intersection(opening + closing):
            first = opening[0] if len(opening) > 1 else ""
            states = first not in _SUPPOSING and bool(lead or first not in _AUXILIARIES)
            return states and self._stands(rest, tentative=not _TENTATIVE.isdisjoint(opening))
        if is_number:
            return False  # It may be the number of a list's item.
        # With no verb, as in "Spam: it has no links", the rest may just as well deny the label.
        explained = not _NEGATION.search(rest) or _REASON.match(rest.lstrip(" ,"))
        alone = _MODIFIERS.issuperset(opening) and (
            lead in ("", "overall,", "sure,") or opening == ["so"]
        )
        return bool(alone and explained and self._stands(rest, tentative=False))

    def _stands(self, rest: str, *, tentative: bool) -> bool:
        """Whether the `rest` of its sentence, and those that follow, leave the clause standing."""
        if rest.strip(" .!;") and not (_GOES_ON.match(rest) or _is_caveat(rest)):
            return False
        # "About sports or games" still names its topic. "Toxic or harmless" decides nothing.
        if _OR_ELSE.match(rest) and not _ABOUT.search(self.before):
            return False
        if re.match(r"[\s,:(—–-]*(?:which|it|it's|this|and) (?:\w+ ){0,2}(?:not|\w+n't)\W*$", rest):
            return False
        # "It looks toxic, but is a joke" takes the label back. "But it is hard to say" does not.
        contrast = _CONTRAST.search(following := f"{rest} {self.later}")
        return not (tentative and contrast) or _is_caveat(following[contrast.start() :])


class ProseReader:
    """Reads the label from English sentences."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._phrases = vocabulary.phrases
        longest_first = sorted(self._phrases, key=len, reverse=True)
        self._mention = re.compile(
            r"(?<![\w+#-])(?<!\d[.,/])(?!(?<=\.)\d)(?<!\w')"
            f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"
            r"(?![\w+#]|[.,]\d|['-]\w)"
        )

    def read(self, text: str) -> str | None:
        """The one label that the text affirms, if it leaves no doubt about any other."""
        text = _plain(text)
        if _REFUSAL.search(text) or self._rambles(text):
            return None
        mentions = self._mentions(text)
        label = only(each.label for each in mentions if each.is_affirmed and not each.is_denied)
        for mention in mentions:
            if mention.label == label:
                if mention.is_denied and not mention.is_in_a_reason:
                    return None
            elif not (mention.is_denied or mention.is_in_a_reason):
                return None
        return label

    def contradicts(self, text: str, label: str) -> bool:
        """Whether `text`, which stands beside a label that was stated outright, takes it back."""
        text = _plain(text)
        if self._rambles(text) or (RETRACTION.search(text) and label != "no"):
            return True
        for mention in self._mentions(text):
            if mention.label == label:
                if mention.is_denied and len(mention.after) < 3:
                    return True
            # Another label may be named in passing, if that can be seen.
            elif not mention.is_denied and (
                mention.is_affirmed or not _IN_ENGLISH.match(mention.before)
            ):
                return True
        return False

    def labels_in(self, text: str) -> list[str]:
        """The labels that `text` names, in the order of their first mention."""
        found = self._mention.findall(_plain(text))
        return list(dict.fromkeys(map(self._phrases.__getitem__, found)))

    def names_another(self, text: str, label: str | None) -> bool:
        return any(self._phrases[found] != label for found in self._mention.findall(_plain(text)))

    def _rambles(self, text: str) -> bool:
        return len(self._mention.findall(text)) > _MAX_MENTIONS

    def _mentions(self, text: str) -> list[_Mention]:
        sentences = [_BULLET.sub("", sentence).strip() for sentence in _SENTENCE_END.split(text)]
        mentions = []
        for position, sentence in enumerate(sentences):
            for found in self._mention.finditer(sentence):
                start, end = found.span()
                if found[0] in _EVERYDAY_WORDS and not _ENDS_CLAUSE.match(sentence, end):
                    continue
                # A sentence that is too long to take in whole is not understood.
                before = (
                    sentence[:start] if start < _REACH else f"… {sentence[start - _REACH : start]}"
                )
                later = " ".join(["", *sentences[position + 1 : position + 4]])[:_REACH]
                label = self._phrases[found[0]]
                mentions.append(
                    _Mention(label, found[0], before, sentence[end : end + _REACH], later)
                )
        return mentions


def only(labels: Iterable[str | None]) -> str | None:
    """The one label among these, or None if there are none or several."""
    distinct = set(filter(None, labels))
    return distinct.pop() if len(distinct) == 1 else None


def _plain(text: str) -> str:
    lines = "\n".join(map(spoken, text.splitlines()))
    plain = _APOLOGY.sub("", _MARKUP.sub("", lines).replace("’", "'"))
    return re.sub(r"\b(is|be|as|under):\s+", r"\1 ", plain)


def _is_caveat(text: str) -> bool:
    """Whether a contrast is only about how sure the model is."""
    return bool(_CONTRAST.match(text.lstrip(" ,")) and _CAVEAT.search(text))
