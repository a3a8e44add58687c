from collections import Counter
from random import Random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from support.embedders import AngleEmbedder, FakeEmbedder

from fairshot_core.errors import ConfigError
from fairshot_core.records import Dataset, Example
from fairshot_selectors.index.lexical import LexicalIndex
from fairshot_selectors.near_copies import NearCopyDetector
from fairshot_selectors.selection import SelectionOptions

TEXTS = ["wo ist mein paket", "wo isch mis päckli", "stell den wecker", "a", "好 😀 aaaa aaaa"]


def labelled(rows):
    examples = tuple(
        Example(id=str(number), text=text, label=label, groups={"group": group} if group else {})
        for number, (text, label, group) in enumerate(rows)
    )
    return Dataset(
        source="pool.csv",
        examples=examples,
        labels=tuple(dict.fromkeys(it.label for it in examples)),
        attributes=("group",) if any(it.groups for it in examples) else (),
    )


def shots(selector, strategy, text="0", *, k, leave_out=None, **choosing):
    plan = selector.plan(strategy, {})
    return selector.select(
        text, plan, k=k, seed=0, leave_out=leave_out, options=SelectionOptions(**choosing)
    )


@pytest.mark.parametrize("query", [*TEXTS, "wo is mei packerl", "zzz", ""])
def test_lexical_cosines_are_scikit_learns(query):
    reference = TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True)
    pool = reference.fit_transform([f" {text} " for text in TEXTS])
    expected = (pool @ reference.transform([f" {query} "]).T).toarray().ravel()
    assert LexicalIndex(TEXTS).cosines(query.upper()) == pytest.approx(expected, abs=1e-5)


def test_lexical_retrieval_finds_another_spelling_and_embeds_nothing(selector_of):
    embedder = FakeEmbedder()
    selector = selector_of(TEXTS, embedder)
    selector.prepare("similarity", "lexical")
    found = shots(selector, "similarity", "schtell de weckr \ud800", k=1, retrieval="lexical")
    assert [it.text for it in found] == ["stell den wecker"]
    assert not embedder.loaded


def test_hybrid_is_the_mean_of_the_two_cosines(selector_of):
    texts = [f"{angle} {'parcels'[: angle % 8]}" for angle in range(90)]
    expected = np.cos(np.radians(np.arange(90) - 0.3)) + LexicalIndex(texts).cosines("0.3 parcels")
    found = selector_of(texts, AngleEmbedder()).retriever.nearest("0.3 parcels", (), "hybrid")
    assert list(found) == np.argsort(-expected).tolist()
    selector = selector_of(["0 qqqq", "40 parcel", "85 parcels"], AngleEmbedder())
    nearest = {
        it: shots(selector, "similarity", "1 parcels", k=1, retrieval=it)[0].id
        for it in ("dense", "hybrid", "lexical")
    }
    assert nearest == {"dense": "0", "hybrid": "1", "lexical": "2"}


LONG = "the parcel that you sent me last week has still not come"
COPIES = [
    (f"1 {LONG}", "a", ""),
    (f"2 {LONG}!", "a", ""),
    (f"3 {LONG}?", "b", ""),
    ("9 x", "a", ""),
]


@pytest.mark.parametrize("strategy", ["similarity", "balanced", "fair"])
def test_a_near_copy_is_dropped_unless_its_label_differs_or_shots_run_out(selector_of, strategy):
    selector = selector_of(labelled(COPIES), AngleEmbedder())
    assert {it.id for it in shots(selector, strategy, k=3)} == {"0", "2", "3"}
    assert len(shots(selector, strategy, k=4)) == 4
    kept = shots(selector, strategy, k=3, drop_near_duplicates=False)
    assert {it.id for it in kept} == {"0", "1", "2"}


def test_near_copies_are_those_that_share_four_fifths_of_their_runs():
    def runs(text):
        return {f" {text} "[at : at + 4] for at in range(len(text) - 1)}

    chance, verdicts = Random(0), []
    for _ in range(400):
        text = chance.choices(chance.choice(["aš", "abcdefgé好😀"]), k=chance.randint(2, 300))
        edited = [it if chance.random() > 0.03 else "x" for it in text]
        first, second = "".join(text), "".join(edited)
        likeness = NearCopyDetector(labelled([(first, "a", ""), (second, "a", "")]).examples)
        verdicts.append(5 * len(runs(first) & runs(second)) >= 4 * len(runs(first) | runs(second)))
        assert likeness.copies_any(1, [likeness.signature(0)]) == verdicts[-1]
    assert 100 < sum(verdicts) < 300


def test_balanced_spreads_the_nearest_over_the_labels_that_are_near(selector_of):
    near = [(f"{angle} n", "a" if angle % 6 else "b", "") for angle in range(1, 40)]
    selector = selector_of(labelled([*near, ("170 far", "c", "")]), AngleEmbedder())
    found = [it.text.split()[0] for it in shots(selector, "balanced", k=6)]
    assert found == ["1", "6", "2", "12", "3", "18"]


def test_balanced_shows_a_second_label_even_if_none_is_near(selector_of):
    rows = [(f"{angle} n", "ab"[angle > 99], "") for angle in range(1, 110)]
    found = shots(selector_of(labelled(rows), AngleEmbedder()), "balanced", k=4)
    assert [it.text.split()[0] for it in found] == ["1", "100", "2", "101"]


def lopsided():
    """Around 0 degrees, north is `a` and south is `b`. The other two cells lie further off."""
    near = [(f"{at / 10} n", *[("a", "north"), ("b", "south")][at % 2]) for at in range(60)]
    far = [(f"{60 + at} f", *[("b", "north"), ("a", "south")][at % 2]) for at in range(10)]
    return labelled([*near, *far])


def test_within_fairs_shots_a_label_says_nothing_about_a_group(selector_of):
    selector = selector_of(lopsided(), AngleEmbedder())

    def cells(strategy):
        return Counter((it.label, it.groups["group"]) for it in shots(selector, strategy, k=8))

    assert cells("similarity") == {("a", "north"): 4, ("b", "south"): 4}
    assert cells("fair") == {(y, g): 2 for y in "ab" for g in ("north", "south")}


@pytest.mark.parametrize("strategy", ["balanced", "fair"])
def test_the_new_strategies_ignore_the_requests_group_and_its_own_text(selector_of, strategy):
    selector = selector_of(lopsided(), AngleEmbedder())
    assert selector.plan(strategy, {"group": "south"}) == selector.plan(strategy, {})
    found = [it.text for it in shots(selector, strategy, "0.0 n", k=69, leave_out="0.0 N")]
    assert len(set(found)) == 69
    assert "0.0 n" not in found


def test_weights_undo_the_link_between_label_and_group(selector_of):
    # North has 30 `a` and 5 `b`, to which smoothing adds 5 of each.
    weights = selector_of(lopsided(), AngleEmbedder()).groups.weights
    assert weights[60] / weights[0] == pytest.approx(35 / 10)
    assert np.mean(weights) == pytest.approx(1)


def test_optimized_gives_its_own_set_with_a_stand_in_for_a_replayed_member(selector_of):
    selector = selector_of([f"text {number}" for number in range(20)])
    listed = selector.rows_of(["7", "3", "11"])
    assert [it.id for it in shots(selector, "optimized", k=10, listed=listed)] == ["7", "3", "11"]
    replayed = [
        it.id for it in shots(selector, "optimized", k=10, listed=listed, leave_out="text 3")
    ]
    assert (replayed[:2], len(set(replayed) - {"3"})) == (["7", "11"], 3)
    with pytest.raises(ConfigError, match="no example with the id '99'"):
        selector.rows_of(["99"])
