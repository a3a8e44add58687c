"""`fairshot annotate` as a process of its own, with scripted raters over HTTP and in Chromium."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from support.raters import ScriptedRater, write_posts
from support.services import Server, answers, eventually

from fairshot_core.tables import write_table
from fairshot_evaluator.annotation.export import StudyResults
from fairshot_evaluator.annotation.store import StudyStore

MARKUP = "<script>document.title='run'</script><img src=x> {{ 7 * 7 }} &amp;\n" + "w" * 300
ARABIC = ("هذا", "فيلم", "رائع")
LEFT_EDGES = """(quote, words) => words.map((word) => {
  const texts = document.createTreeWalker(quote, NodeFilter.SHOW_TEXT), range = new Range();
  while (!texts.nextNode().data.includes(word));
  const at = texts.currentNode.data.indexOf(word);
  range.setStart(texts.currentNode, at);
  range.setEnd(texts.currentNode, at + word.length);
  return range.getBoundingClientRect().left;
})"""


class Annotate(Server):
    def prepare(self):
        write_posts(self.folder / "posts.csv", rows=40)

    def command(self):
        program = [sys.executable, "-m", "fairshot", "annotate"]
        return [*program, "posts.csv", "--study", "s.db", "--port", str(self.port)]

    def is_ready(self):
        return "Raters go to" in self.log and answers(f"{self.link}page.css")

    @property
    def link(self):
        return re.search(r"Raters go to: (\S+)", self.log)[1]

    @property
    def collected(self):
        return StudyResults.read(StudyStore(self.folder / "s.db"))


class AnnotateMarkup(Annotate):
    def prepare(self):
        rows = [
            (f"{MARKUP} {n}", label, "<b>rude") for n, label in enumerate(["<b>rude", "fine"] * 2)
        ]
        write_table(self.folder / "posts.csv", ("text", "label", "prediction"), rows)


class AnnotateArabic(Annotate):
    def prepare(self):
        starts = ["@user", "RT @user:", "https://example.org/a?b"]
        rows = [(f"{start} {' '.join(ARABIC)}!", str(n % 2)) for n, start in enumerate(starts)]
        write_table(self.folder / "posts.csv", ("text", "label"), rows)


def test_no_confirmed_rating_is_lost_when_the_server_is_killed():
    confirmed = {}

    def work(rater, until):
        with suppress(httpx.TransportError):
            while text := rater.text:
                rater.press("rate", choice=len(text) % 2)
                assert rater.response.status_code == 200
                confirmed[rater.code, text] = len(text) % 2
                if len(confirmed) >= until:
                    process.kill()

    def stored():
        collected = server.collected
        return [(collected.study.items[key].text, it) for key, _, it in collected.ratings]

    with Annotate() as server, ThreadPoolExecutor(6) as threads:
        process, link = server.process, server.link
        clients = [httpx.Client(timeout=90, trust_env=False) for _ in range(6)]
        raters = [ScriptedRater(http, link).join() for http in clients]
        list(threads.map(work, raters, [40] * 6))
        server.stop()
        server.start()
        assert 40 <= len(confirmed) <= len(stored()) <= len(confirmed) + 6 < 120
        list(threads.map(work, [rater.open() for rater in raters], [1000] * 6))
        assert all(rater.sees("You have given 20 ratings") for rater in raters)
        assert len(stored()) == 120 and all(choice == len(text) % 2 for text, choice in stored())
        assert "Traceback" not in server.log and server.log.count("127.0.0.1") == 2
        for http in clients:
            http.close()


@pytest.fixture
def server():
    with AnnotateMarkup() as running:
        yield running


def test_a_scripted_rater_needs_only_a_keyboard_and_a_narrow_screen(server, page):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 320, "height": 640})

    def submit(*keys):
        for key in keys[:-1]:
            page.keyboard.press(key)
        with page.expect_navigation():
            page.keyboard.press(keys[-1])

    def check_screen(title):
        assert page.title().startswith(title) and page.locator("h1").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        assert not page.locator("script, img, b").count()
        outline = page.locator("body").aria_snapshot()
        assert not re.search(r"- (radio|checkbox|textbox|button|link)\b(?! \")", outline)

    page.goto(server.link)
    check_screen("Before you start")
    submit("Tab", "Space", "Tab", "Enter")
    check_screen("About you")
    code = page.locator("code").inner_text()
    for key in ("Tab", "Space", "Enter", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type('"><b>scripted')
    page.keyboard.press("Enter")  # It must not send the half that is filled in.
    page.get_by_role("radio").first.press("Enter")
    page.get_by_label("In which country").press_sequentially("Peru\n")
    with page.expect_navigation():
        page.get_by_role("button").press("Enter")

    check_screen("Text 1 of 4")
    assert page.get_by_role("group", name="Which answer fits").get_by_role("radio").count() == 2
    assert page.locator("blockquote").inner_text().startswith(MARKUP)
    submit("Tab", "ArrowDown", "Enter")
    with page.expect_navigation():
        page.get_by_role("button", name="Undo").press("Enter")
    submit("Tab", "Space", "Enter")
    page.go_back()
    check_screen("Text 2 of 4")
    submit("Tab", "ArrowDown", "Enter")
    submit("Tab", "Tab", "Tab", "Enter")
    submit("Tab", "Space", "Enter")
    page.locator("summary").press("Enter")
    page.get_by_text("Differed.").wait_for()
    assert "agreed on 2 of 3 texts" in page.inner_text("main")
    (stored,) = server.collected.raters
    assert list(stored.answers.values()) == [0, 1, None, 0]
    assert stored.demographics["gender"] == ["Woman", '"><b>scripted']
    assert stored.demographics["country"] == ["Peru"]
    page.reload()
    check_screen("Thank you")
    page.goto(f"{server.link}about")
    check_screen("About you")

    page.context.clear_cookies()
    page.goto(f"{server.link}data")
    page.get_by_role("textbox", name="Code").fill(code)
    submit("Tab", "Tab", "Enter")
    check_screen("Your data")
    submit("Tab", "Tab", "Space", "Enter")
    check_screen("You have withdrawn")
    assert not server.collected.raters
    eventually(lambda: "has withdrawn" in server.log)
    assert all(url.startswith(f"http://127.0.0.1:{server.port}/") for url in requests)
    assert not complaints


def test_on_a_phone_no_page_takes_a_second_tap_and_arabic_reads_from_the_right(page):
    # Tall, so that every control of every page can be tapped without scrolling.
    size = {"width": 430, "height": 3000}
    phone = page.context.browser.new_page(viewport=size, has_touch=True, is_mobile=True)
    # The pages' time stands still, so that no test waits on it or races it.
    phone.context.new_cdp_session(phone).send("Animation.setPlaybackRate", {"playbackRate": 0})
    phone.add_init_script("onclick = (event) => (window.tapped ??= []).push(event.target.tagName)")

    def arrive(title):
        """Half a second after the page has come, tap on all that it has."""
        assert phone.title().startswith(title)
        phone.evaluate("document.getAnimations().forEach((each) => { each.currentTime = 500; })")
        for control in phone.locator("a, button:not(.unseen), label").all()[-6:]:
            box = control.bounding_box()
            phone.touchscreen.tap(box["x"] + 9, box["y"] + 9)
        assert phone.evaluate("[...new Set(tapped)]") == ["HTML"]
        phone.evaluate("document.getAnimations().forEach((each) => { each.currentTime = 999; })")

    def go(name, title, role="button"):
        with phone.expect_navigation():
            phone.get_by_role(role, name=name).tap()
        arrive(title)

    with AnnotateArabic() as server:
        phone.goto(server.link)
        arrive("Before you start")
        phone.get_by_role("checkbox").tap()
        go("Start", "About you")
        code = phone.locator("code").inner_text()
        go("Continue", "Text 1")
        for after in ("Text 2", "Text 3", None):
            quote = phone.locator("blockquote")
            first = ["@", "user"] if "@" in quote.inner_text() else ["https", "?b"]
            start, end, *rest = quote.evaluate(LEFT_EDGES, [*first, *ARABIC, "!"])
            assert start < end and [start, *rest] == sorted([start, *rest], reverse=True)
            if after:
                phone.get_by_role("radio").first.tap()
                go("Save and go on", after)
        go("Sign out", "Sign out", "link")
        go("Sign out of this browser", "You are signed out")
        phone.go_back()
        assert code not in phone.content()
        phone.goto(f"{server.link}data")
        arrive("Your data")
        phone.get_by_role("textbox").fill(code)
        go("Carry on", "Text 3")
        go("Stop here", "Thank you")
        assert len(server.collected.ratings) == 2
