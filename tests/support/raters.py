"""Scripted raters: programs that fill in the rating page's forms. None of them is a person."""

import html
import re
from pathlib import Path

from starlette.testclient import TestClient

from fairshot_core.tables import write_table
from fairshot_evaluator.annotation.server import build_app


def write_posts(path="posts.csv", rows=12):
    """Even posts are labelled rude. The model is wrong on every third."""
    labels = ("rude", "fine")
    posts = [
        (f"p{n}", f"post {n}", labels[n % 2], "ab"[n // 2 % 2], labels[(n + (n % 3 == 0)) % 2])
        for n in range(rows)
    ]
    write_table(Path(path), ("id", "text", "label", "group", "prediction"), posts)
    return posts


class ScriptedRater:
    def __init__(self, http, link):
        self.http, self.link = http, link
        self.open()

    @classmethod
    def of(cls, store, **options):
        http = TestClient(build_app(store, local=True, **options), base_url="https://localhost")
        return cls(http, f"/{store.load().invitation}/")

    def open(self, page=""):
        self.response = self.http.get(self.link + page, follow_redirects=True)
        return self

    def hidden(self, name):
        found = re.search(f'name="{name}" value="([^"]*)"', self.response.text)
        return found[1] if found else ""

    def form(self, action, **fields):
        return {
            "token": self.hidden("token"),
            "stamp": self.hidden("stamp"),
            "item": self.hidden("item"),
            "action": action,
        } | fields

    def send(self, form, **options):
        self.response = self.http.post(self.link, data=form, follow_redirects=True, **options)
        return self

    def press(self, action, **fields):
        return self.send(self.form(action, **fields))

    def join(self, **demographics):
        self.press("consent", agree="yes")
        self.code = re.search(r"<code[^>]*>(.*)</code>", self.response.text)[1]
        fields = {name.replace("__", ":"): value for name, value in demographics.items()}
        return self.press("describe", **fields)

    @property
    def text(self):
        """Of the item to be rated, if there is one."""
        found = re.search(r"<blockquote[^>]*>(.*?)</blockquote>", self.response.text, re.DOTALL)
        return html.unescape(found[1]) if found and "<progress" in self.response.text else None

    def rate_all(self, choose=lambda text: 0):
        given = {}
        while text := self.text:
            assert text not in given
            given[text] = choose(text)
            self.press("rate", choice=given[text])
        return given

    def sees(self, words):
        return words in html.unescape(self.response.text)
