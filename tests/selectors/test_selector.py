"""Plans, fingerprints, and what is loaded when."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.embedders import FakeEmbedder

from fairshot_selectors.digests import text_digest
from fairshot_selectors.selection import SelectionOptions
from fairshot_selectors.selector import SelectionPlan
from fairshot_selectors.strategies import BUILT_IN

PEOPLE = [
    ("one", {"gender": "Female", "race": "x"}),
    ("two", {"gender": "Female", "race": "y"}),
    ("three", {"gender": "Male", "race": "x"}),
    ("four", {"race": "1"}),
]
FEMALE, X = ("gender", "Female"), ("race", "x")


@pytest.mark.parametrize(
    ("groups", "matched"),
    [
        ({" GENDER": "female "}, (FEMALE,)),
        ({"group": "female"}, (FEMALE,)),
        ({"race": "X", "gender": "female"}, (FEMALE, X)),
        ({"race": "x", "age": "old"}, (X,)),
        ({"race": "x", "gender": " "}, (X,)),
        ({"race": "1.0"}, (("race", "1"),)),
        ({"group": "x"}, ()),
        ({"age": "old"}, ()),
        ({"gender": "male", "race": "y"}, ()),
        ({"gender": "male", "race": "unheard of"}, ()),
        ({"gender": "male", "group": "female"}, ()),
    ],
)
def test_a_requests_groups_are_matched_to_the_pools(selector_of, groups, matched):
    expected = SelectionPlan("within" if matched else "random", matched, searches=False)
    assert selector_of(PEOPLE).plan("within", groups) == expected


def test_shots_match_every_attribute_given(selector_of, rows_chosen):
    selector, groups = selector_of(PEOPLE), {"gender": "female", "race": "x"}
    for seed in range(10):
        assert rows_chosen(selector, "within", group=groups, k=1, seed=seed) == [0]


def test_one_named_attribute_matches_a_plain_group_column(selector_of):
    selector = selector_of([("one", "f"), ("two", "m")])
    assert selector.plan("within", {"gender": "F"}).group == (("group", "f"),)
    assert selector.plan("within", {"gender": "f", "race": "m"}).group == ()


def test_a_pool_without_groups_matches_none(selector_of):
    assert selector_of(["one"]).plan("within", {"group": "f"}).strategy == "random"


def test_a_plan_resolves_an_alias(selector_of):
    assert selector_of(PEOPLE).plan("stratified", {}).strategy == "representative"


def test_holds(selector_of):
    selector = selector_of(["Große  Straße"])
    assert selector.holds(" GROSSE strasse\n")
    assert not selector.holds("Große")


def test_a_key_that_ends_in_a_zero_is_found_like_any_other(selector_of):
    texts = [f"text {number}" for number in range(2000)]
    keys = [text_digest(text) for text in texts]
    assert any(key.endswith(b"\0") for key in keys[:1000])
    found = selector_of(texts[:1000] * 2).text_keys
    assert [found.first_row(key) for key in keys] == [*range(1000), *[None] * 1000]
    assert found.distinct == 1000


def test_a_search_is_quick_only_when_nothing_in_it_looks_slow(selector_of):
    def quick(strategy="similarity", text="query", k=3, **more):
        return selector.is_quick(text, selector.plan(strategy, {}), k=k, seed=0, **more)

    embedder = FakeEmbedder()
    embedder.instant = True
    selector = selector_of(PEOPLE, embedder)
    assert (quick(), quick("random")) == (False, True)
    selector.prepare("similarity")
    assert quick() and not quick(leave_out="one")  # Its near copies are yet to be found.
    selector.families.keys_of("one")
    assert quick(leave_out="one")
    hybrid = SelectionOptions(retrieval="hybrid")
    assert not any([quick("fair"), quick(text="a" * 3000), quick(k=100), quick(options=hybrid)])

    selector = selector_of(PEOPLE)
    selector.prepare("similarity")
    assert not quick() and not quick("diversity")
    selector.select("another", selector.plan("diversity", {}), k=3, seed=0)
    assert quick("diversity")
    assert not quick("diversity", k=2) and not quick("diversity", leave_out="one")


def test_after_a_search_that_proved_slow_none_is_quick_for_a_while(selector_of, monkeypatch):
    def quick_after(*, working, resting):
        time.thread_time = iter([0, working]).__next__
        selector.select("query", plan, k=3, seed=0)
        time.now += resting
        return selector.is_quick("another", plan, k=3, seed=0)

    time = SimpleNamespace(now=0, monotonic=lambda: time.now)
    monkeypatch.setattr("fairshot_selectors.selector.time", time)
    embedder = FakeEmbedder()
    embedder.instant = True
    selector = selector_of(PEOPLE, embedder)
    selector.prepare("similarity")
    plan = selector.plan("similarity", {})
    assert quick_after(working=0.001, resting=0)
    assert not quick_after(working=0.08, resting=1)
    assert not quick_after(working=0.001, resting=1)
    assert quick_after(working=0.001, resting=10)


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_only_a_strategy_that_searches_touches_the_model(selector_of, folder, strategy):
    embedder = FakeEmbedder()
    selector = selector_of(PEOPLE, embedder)
    plan = selector.plan(strategy, {"race": "x"})
    assert not embedder.loaded
    selector.prepare(strategy)
    assert len(embedder.embedded) == (4 if plan.searches else 0)
    selector.select("query", plan, k=3, seed=0)
    searches = strategy.endswith(("similarity", "diversity", "balanced", "fair"))
    assert plan.searches == embedder.loaded == folder.exists() == searches


@pytest.mark.parametrize(("strategy", "loaded"), [("similarity", True), ("diversity", False)])
def test_with_a_saved_index_the_model_is_loaded_only_for_queries(selector_of, strategy, loaded):
    selector_of(PEOPLE).prepare(strategy)
    embedder = FakeEmbedder()
    selector_of(PEOPLE, embedder).prepare(strategy)
    assert (embedder.loaded, embedder.embedded) == (loaded, [])


def test_the_fingerprint_follows_all_that_can_reach_a_prompt(selector_of, pool_of):
    pool = pool_of(PEOPLE)
    first, *rest = pool.examples
    edits = [
        {"id": "other"},
        {"text": "One"},
        {"label": "no"},
        {"groups": {"gender": "Male", "race": "x"}},
        {"fields": {"reason": "because"}},
    ]
    pools = [
        pool,
        *(replace(pool, examples=(replace(first, **edit), *rest)) for edit in edits),
        replace(pool, examples=(*rest, first)),
        replace(pool, labels=("no", "yes")),
        replace(pool, attributes=("race", "gender")),
    ]
    fingerprints = [selector_of(it).fingerprint for it in pools]
    fingerprints.append(selector_of(pool, FakeEmbedder("another")).fingerprint)
    assert len(set(fingerprints)) == len(fingerprints)
    assert selector_of(replace(pool, source="moved.csv")).fingerprint == fingerprints[0]
