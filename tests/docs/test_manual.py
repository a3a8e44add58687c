"""The manual's links lead somewhere, and its generated pages are up to date."""

import re
import runpy
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tests/*/README.md")])
SOURCES = ("fairshot", "core", "selectors", "proxy", "evaluator", "benchmarks", "scripts", "deploy")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", prose(page))


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, *, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_relative_link_and_anchor_resolves(page):
    relative = [link for link in links(page) if not urlsplit(link).scheme]
    assert [link for link in relative if not resolves(link, page=page)] == []


def test_every_page_that_the_source_names_exists():
    named = {
        (file.relative_to(ROOT).as_posix(), link.decode())
        for folder in SOURCES
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
        for link in re.findall(rb"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", file.read_bytes())
    }
    assert named
    assert {pair for pair in named if not resolves(pair[1], page=ROOT / "README.md")} == set()


def test_the_readme_lists_every_page():
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()


def test_the_generated_references_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "scripts" / "reference.py"))["pages"]()
    for page, text in pages.items():
        assert page.read_text(encoding="utf-8") == text, "Run `python scripts/reference.py`."
