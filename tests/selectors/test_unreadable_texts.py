"""Texts that the embedder has no tokens for, and gives one vector."""

import pytest
from support.embedders import AngleEmbedder

from fairshot_selectors import pool
from fairshot_selectors.selection import SelectionOptions

ROWS = ["ขอเงินคืน", "พัสดุอยู่ที่ไหน", "😀😃", "😢😭", "40 degrees", "80 degrees"]


class AsciiEmbedder(AngleEmbedder):
    """Puts whatever is not ASCII at 0 degrees."""

    instant = True

    def unread_share(self, text):
        return sum(not character.isascii() for character in text) / max(len(text), 1)

    def vector(self, text):
        return super().vector(text if text.isascii() else "0")


@pytest.fixture
def selector(selector_of):
    return selector_of(ROWS, AsciiEmbedder())


def shots(selector, text, retrieval, k=1):
    plan, options = selector.plan("similarity", {}), SelectionOptions(retrieval=retrieval)
    return [shot.text for shot in selector.select(text, plan, k=k, seed=0, options=options)]


@pytest.mark.parametrize("retrieval", ["dense", "hybrid", "lexical"])
@pytest.mark.parametrize(("text", "row"), [("พัสดุของฉัน", 1), ("อยากขอเงิน", 0), ("😭🫠😢", 3)])
def test_an_unreadable_text_is_retrieved_by_its_characters(selector, retrieval, text, row):
    assert shots(selector, text, retrieval) == [ROWS[row]]


@pytest.mark.parametrize("retrieval", ["dense", "hybrid"])
def test_unreadable_rows_come_last_for_a_readable_text(selector, retrieval):
    assert shots(selector, "1", retrieval, k=6) == [*ROWS[4:], *ROWS[:4]]


def test_a_large_pool_is_not_indexed_whole_for_one_text(selector, monkeypatch):
    monkeypatch.setattr(pool, "_MAX_FALLBACK_ROWS", 4)
    found = shots(selector, "พัสดุของฉัน", "dense", k=6)
    assert (found[0], sorted(found)) == (ROWS[1], sorted(ROWS))
    assert selector.retriever._lexical is None


def test_a_search_by_characters_leaves_the_event_loop(selector):
    selector.prepare("similarity")
    plan = selector.plan("similarity", {})
    assert selector.is_quick("10 degrees", plan, k=1, seed=0)
    assert not selector.is_quick("😀", plan, k=1, seed=0)
