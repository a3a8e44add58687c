"""`/dashboard` in Chromium."""

import re

import pytest
from support.proxy import POOL

MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>"
SIZES = "[document.documentElement.scrollWidth, innerWidth]"
# Chromium reports refused requests, and an autofocus that came after the test's typing.
EXPECTED = re.compile("status of 4|Autofocus processing was blocked")


@pytest.fixture
def watched(page):
    """Every address that the page asks for, and every error that it reports."""
    seen = {"urls": [], "errors": []}
    page.on("request", lambda request: seen["urls"].append(request.url))
    page.on("pageerror", lambda error: seen["errors"].append(str(error)))
    page.on("console", lambda it: EXPECTED.search(it.text) or seen["errors"].append(it.text))
    return seen


def judge(proxy, said, gold, group, times):
    replies = [proxy.post(f"{said} {gold} {n}", fairshot={"group": group}) for n in range(times)]
    proxy.feedback([{"id": it.json()["id"], "label": gold} for it in replies]).raise_for_status()


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    page.get_by_label("Key").press("Enter")


def try_text(page, text, group=""):
    page.get_by_label("Text", exact=True).fill(text)
    page.get_by_role("textbox", name="Group").fill(group)
    page.get_by_role("button", name="Show its shots").click()
    page.wait_for_selector("#try-status:not(:has-text('Choosing'))")
    return page.locator("#shots li p").all_text_contents()


def test_the_page_shows_recall_and_a_texts_shots(start, upstream, page, watched):
    upstream.says = lambda received: received.last_text.split()[1]
    pool = [(id, text + MARKUP, *rest) for id, text, *rest in POOL]
    proxy = start('strategy = "within"', pool=pool)
    long_name = MARKUP + "W" * 140
    judge(proxy, "refund", "refund", "English", 12)
    judge(proxy, "billing", "refund", long_name, 12)
    calls = len(upstream.received)

    page.goto(f"{proxy.origin}/dashboard/")
    assert page.get_by_role("heading", name="Exceeds tolerance").is_visible()
    rows = page.locator("table.recall tbody tr")
    assert [" ".join(row.split()) for row in rows.all_inner_texts()] == [
        f"{long_name} 0.0% ▼ 0 of 12 0.0 to 26.5",
        "English 100.0% ▲ 12 of 12 73.5 to 100.0",
    ]
    axis, dot = (rows.last.locator(it).bounding_box() for it in ("svg", "circle"))
    assert dot["x"] + dot["width"] / 2 == pytest.approx(axis["x"] + axis["width"], abs=1)

    expected = proxy.post("Wo ist ÿ😀?", fairshot={"explain": True, "group": "German"}).json()
    assert try_text(page, "Wo ist ÿ😀?", "german") == [shot["text"] for shot in expected["shots"]]
    assert "4 shots by the strategy within" in page.get_by_role("status").inner_text()
    assert page.locator("img").count() == 0

    opening = page.get_by_role("region", name="In short").locator("p").all_inner_texts()
    assert len(opening) == 3 and "100 get “billing” instead, against 0 of 100" in opening[0]

    table = page.get_by_role("region", name="Recall of refund over time")
    assert not table.is_visible()
    page.emulate_media(media="print")
    assert page.locator("details details table").evaluate("it => it.checkVisibility()")
    page.emulate_media(media="screen")
    page.get_by_text("As a table").click()
    page.set_viewport_size({"width": 320, "height": 640})
    content, window = page.evaluate(SIZES)
    assert content <= window

    assert try_text(page, "Hello", "gender=f,x") == []
    assert "gender=f,race=x" in page.get_by_role("status").inner_text()
    assert (len(upstream.received), len(proxy.ledger())) == (calls, 24)
    assert page.title() == "tickets · Fairshot"
    assert all(url.startswith((proxy.origin, "data:")) for url in watched["urls"])
    assert watched["errors"] == []


def test_signing_in_leaves_the_browser_nothing_to_send_by_itself(start, monkeypatch, page, watched):
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "viewer-secret")
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "ädmin-secret")
    proxy = start(rest='[tasks.second]\npool = "pool.csv"\nstrategy = "random"\nk = 2')

    assert page.goto(f"{proxy.origin}/dashboard").status == 401
    sign_in(page, "wrong-secret")
    page.get_by_text("That key was not accepted.").wait_for()
    sign_in(page, "viewer-secret")
    page.get_by_text("That is not an admin key.").wait_for()
    assert page.evaluate("sessionStorage.length") == 0

    sign_in(page, "ädmin-secret")
    page.get_by_role("link", name="second").click()
    page.get_by_role("heading", name="second").wait_for()
    assert len(try_text(page, "Where is my invoice?")) == 2

    assert page.context.cookies() == []
    assert page.evaluate("fetch('/metrics').then((reply) => reply.status)") == 401
    other_tab = page.context.new_page()
    other_tab.goto(f"{proxy.origin}/dashboard")
    assert other_tab.get_by_label("Key").is_visible()
    assert not any("secret" in url for url in watched["urls"])
    assert watched["errors"] == []

    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Key").wait_for()
    assert page.evaluate("sessionStorage.length") == 0
