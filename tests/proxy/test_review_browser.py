"""The review pages in Chromium. Their clock is the test's, so that no test waits on a timer."""

import json

import pytest
from playwright.sync_api import expect
from support.upstream import eventually

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
STORED = "store_text = true"


@pytest.fixture
def errors(page):
    seen = []
    page.set_default_timeout(20_000)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.on("pageerror", lambda error: seen.append(str(error)))
    page.on("console", lambda said: "Failed to load" in said.text or seen.append(said.text))
    yield
    assert seen == []


def visit(page, proxy, view):
    page.goto(f"{proxy.origin}/dashboard?view={view}")


def read(page, progress):
    """Wait for the item that follows this progress, take a second over it, and return its text."""
    expect(page.locator("#progress")).to_contain_text(progress, timeout=60_000)
    page.clock.run_for(1000)
    return page.locator("#item").text_content()


def gold(proxy):
    rows = proxy.http.post("/tasks/tickets/review/search", json={}).json()["decisions"]
    return {row["text"]: (row["gold"], row["groups"]) for row in rows if row["gold"]}


@pytest.mark.usefixtures("errors")
def test_a_press_lands_only_on_the_text_that_was_read(start, page):
    proxy = start(STORED)
    for n in range(4):
        proxy.post(f"{MARKUP} {n}")
    visit(page, proxy, "measure")
    first = read(page, "0 texts")
    page.keyboard.down("1")
    expect(page.locator("#progress")).to_contain_text("1 text")
    page.get_by_role("button", name="refund").click()  # The second half of a double tap.
    second = read(page, "1 text")
    page.keyboard.down("1")  # Still held.
    page.keyboard.up("1")
    page.keyboard.press("2")
    third = read(page, "2 texts")
    assert gold(proxy) == {first: ("billing", {}), second: ("refund", {})}

    page.keyboard.press("ArrowLeft")
    assert read(page, "1 text") == second
    assert gold(proxy).keys() == {first}
    page.keyboard.press("ArrowRight")
    assert read(page, "1 skipped") == third
    assert "Reviewers skipped 1 text" in proxy.http.get("/dashboard").text

    page.route("**/review/label", lambda route: route.abort(), times=1)
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    assert (read(page, "1 text"), page.evaluate("Boolean(onbeforeunload)")) == (third, True)
    page.get_by_role("button", name="Try again").click()
    last = read(page, "2 texts")
    assert gold(proxy).keys() == {first, third}
    assert (page.locator("img").count(), page.get_by_role("alert").count()) == (0, 0)

    page.goto("about:blank")
    body = {"queue": "measure", "reviewer": "bob"}
    taken = eventually(
        lambda: proxy.http.post("/tasks/tickets/review/next", json=body).json()["item"]
    )
    assert taken["text"] == last


@pytest.mark.usefixtures("errors")
def test_many_labels_are_typed_and_a_phone_shows_any_text(start, page):
    labels = ["billing", "refund", MARKUP, *(f"card_{letter}_lost" for letter in "abcdefgh")]
    proxy = start(f"{STORED}\nlabels = {json.dumps(labels)}")
    text = "@user https://example.org/a مرحبا بك\n" + "W" * 3000
    proxy.post(text)
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, proxy, "teach")
    assert read(page, "0 texts") == text
    assert page.locator("#item .lines").evaluate_all("all => all.map(line => line.dir)") == [
        "rtl",
        "ltr",
    ]
    assert page.locator("#item").evaluate("box => box.scrollHeight > box.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    pressable = page.locator("button:visible, input:visible, summary:visible, nav a")
    assert min(pressable.evaluate_all("all => all.map(one => one.offsetHeight)")) >= 44

    page.get_by_label("Group", exact=True).fill("ger")
    page.keyboard.press("Enter")
    page.keyboard.type("lost card")
    expect(page.locator("#labels button")).to_have_count(8)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Nothing is waiting")).to_be_focused()
    assert list(gold(proxy).values()) == [("card_b_lost", {"group": "German"})]


@pytest.mark.usefixtures("errors")
def test_a_decision_is_found_corrected_and_tried_again_behind_the_key(
    start, upstream, page, monkeypatch
):
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin")
    upstream.says = f"billing {MARKUP}"
    proxy, urls = start(STORED), []
    proxy.http.headers["authorization"] = "Bearer admin"
    for text in ("My parcel is late", "My parcel is broken", "Hello"):
        proxy.post(text, fairshot={"group": MARKUP if "late" in text else "German"})
    page.on("request", lambda request: urls.append(request.url))
    visit(page, proxy, "decisions")
    page.get_by_label("Key").fill("admin")
    page.keyboard.press("Enter")
    rows = page.locator("#decisions button")
    expect(rows).to_have_count(3)
    page.get_by_role("searchbox").fill("PARCEL")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)
    page.locator("#by-group").select_option(label=MARKUP)
    expect(rows).to_have_count(1)

    rows.click()
    expect(page.locator("dialog blockquote")).to_have_text(upstream.says)
    expect(page.locator("dialog .shots li")).to_have_count(4)
    page.clock.run_for(1000)
    page.keyboard.press("2")
    expect(page.locator("#gold")).to_contain_text("volunteered")
    assert gold(proxy) == {"My parcel is late": ("refund", {"group": MARKUP})}
    page.keyboard.press("Control+z")
    expect(page.locator("#gold")).to_contain_text("None yet")
    assert gold(proxy) == {}
    page.keyboard.press("Escape")
    expect(rows).to_be_focused()

    page.get_by_role("link", name="Figures").click()
    page.get_by_label("Text", exact=True).fill("A parcel")
    page.get_by_role("button", name="Decide").click()
    expect(page.locator("#tried")).to_contain_text("named none of the labels")
    expect(page.get_by_role("status")).to_contain_text("The backend was called")
    assert page.locator("img").count() == 0
    assert not any("parcel" in url.lower() for url in urls)
