"""Made-up predictions, whose errors fall where a test wants them."""

import random
from itertools import product

LABELS = ("fine", "spam")
FILLER = ["".join(parts) for parts in product("bdfgklmnprst", "aeiou", ("lo", "mi", "ra", "ven"))]
TOPICS = {
    "parcel": ("parcel", "courier", "late", "tracking", "depot"),
    "login": ("login", "password", "locked", "reset", "code"),
    "price": ("price", "invoice", "charged", "twice", "card"),
    "app": ("crash", "screen", "update", "frozen", "button"),
    "shop": ("opening", "hours", "branch", "parking", "queue"),
}


def made_up_rows(count, error_rate=lambda row: 0, *, seed=0):
    """Each text has three words of its `topic`, one of its label, and filler."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        topic, label = chance.choice(list(TOPICS)), chance.choice(LABELS)
        hint = chance.choice(("thanks", "please") if label == "fine" else ("winner", "bonus"))
        words = [*chance.sample(TOPICS[topic], 3), hint, *chance.sample(FILLER, 6)]
        row = {"id": f"r{number}", "text": " ".join(words), "label": label, "topic": topic}
        wrong = chance.random() < error_rate(row)
        rows.append(row | {"prediction": LABELS[LABELS.index(label) ^ wrong]})
    return rows
