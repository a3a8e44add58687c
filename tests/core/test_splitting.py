import random
import string
from collections import Counter

import pytest

from fairshot_core.datasets import split_examples
from fairshot_core.duplicates import duplicate_families
from fairshot_core.records import Example

SHARES = {"train": 0.6, "dev": 0.2, "test": 0.2}


def examples_of(cells):
    return [
        Example(id="", text="", label=label, groups={"group": group} if group else {})
        for (label, group), count in cells.items()
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_every_cell_gets_its_share(seed):
    cells = {("a", ""): 500, ("a", "f"): 10, ("a", "m"): 25, ("b", ""): 50, ("b", "f"): 5}
    examples = examples_of(cells)
    parts = split_examples(examples, range(len(examples)), SHARES, seed=seed)
    assert sorted(at for part in parts.values() for at in part) == list(range(590))
    for part, positions in parts.items():
        got = Counter(
            (examples[at].label, examples[at].groups.get("group", "")) for at in positions
        )
        assert all(abs(got[cell] - SHARES[part] * count) <= 1 for cell, count in cells.items())


def test_labels_stay_even_when_each_group_has_one_row():
    examples = examples_of({("a", f"g{number}"): 1 for number in range(100)})
    parts = split_examples(examples, range(100), SHARES, seed=0)
    assert [len(part) for part in parts.values()] == pytest.approx([60, 20, 20], abs=1)


def test_a_rare_label_reaches_train_however_small_train_is():
    examples = examples_of({("rare", ""): 1, ("a", ""): 20})
    assert 0 in split_examples(examples, range(21), {"train": 0.1, "test": 0.9}, seed=0)["train"]


def test_copies_and_near_copies_are_one_family():
    texts = [
        "I was charged twice for my order last week and nobody has answered my emails",
        "I WAS charged twice, for my order last week and nobody has answered my emails!!",
        "I was chraged twice for my order last week and nobody has answered my emails",
        "Hi, I was charged twice for my order last week and nobody has answered my emails. Thanks",
        "I was charged for a subscription that I cancelled",
        "先週の注文で二重に請求されましたが、まだ誰からも返事をもらっていません",
        "先週の注文で二重に請求されましたが、まだ誰からも返事をもらっていませんよ",
        *["ok", "OK.", "no", "👍", "👎"],
    ]
    assert duplicate_families(texts).numbers == [0, 0, 0, 0, 1, 2, 2, 3, 3, 4, 5, 6]


def test_near_copies_are_found_among_many_texts():
    chance = random.Random(0)
    texts = ["".join(chance.choices(string.ascii_lowercase, k=90)) for _ in range(1000)]
    families, _ = duplicate_families(texts + [text[:40] + "?" + text[41:] for text in texts])
    assert families == [*range(1000), *range(1000)]


def test_a_template_does_not_chain_everything_together():
    texts = [f"Please tell me where my order number {number} has got to" for number in range(400)]
    families, templated = duplicate_families([*texts, texts[0].upper()])
    assert max(Counter(families).values()) <= 11
    assert families[0] == families[-1]
    assert templated > 300


def test_vowel_signs_tell_texts_apart():
    assert len(set(duplicate_families(["दिल", "दाल", "दल", "दिल!"]).numbers)) == 3
