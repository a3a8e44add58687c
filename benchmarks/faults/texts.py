"""The texts that are sent. All that is true of one follows from it, so any reply can be checked."""

from hashlib import sha256
from itertools import count, islice, product

TASK = "tickets"
LABELS = ("billing", "refund", "shipping")
GROUPS = ("north", "south", "west")
POPULAR = [f"A question that many ask, no. {number}" for number in range(40)]

_WHO = ("I", "My mother", "Our school", "A neighbour", "The bakery", "My dentist")
_DID = ("lost", "ordered", "returned", "dropped", "never got", "paid twice for", "repaired")
_WHAT = ("a kettle", "two tyres", "the violin", "a tent", "some seeds", "a ladder", "ink", "skis")
_WHEN = ("in spring", "last night", "on holiday", "before the move", "during a storm")
_numbers = count()


def fresh() -> str:
    return f"A question that nobody has asked, no. {next(_numbers)}"


def pool(rows: int) -> list[str]:
    """Up to 1,680 texts, each with words of its own. A longer pool begins with the shorter."""
    return [" ".join(words) for words in islice(product(_WHEN, _WHO, _DID, _WHAT), rows)]


def fingerprint(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def label_for(text: str) -> str:
    return LABELS[_draw("label", text) % len(LABELS)]


def answer_to(text: str) -> str:
    """What the backend says. No two texts have the same answer."""
    return f"{label_for(text)}\n{fingerprint(text)}"


def gold_for(text: str) -> str:
    return label_for(text) if _draw("right", text) % 4 else LABELS[_draw("gold", text) % 3]


def group_for(text: str) -> str:
    return GROUPS[_draw("group", text) % len(GROUPS)]


def _draw(purpose: str, text: str) -> int:
    return int(fingerprint(purpose + text), 16)
