"""A page as one HTML file, with no script and no outside asset."""

from functools import cache

from jinja2 import Environment

from fairshot_core import templates
from fairshot_evaluator.report.page.blocks import Page
from fairshot_evaluator.report.page.drawing import draw


def as_html(page: Page) -> str:
    return _environment().get_template("page.html").render(page=page)


@cache
def _environment() -> Environment:
    environment = templates.environment(__package__)
    environment.keep_trailing_newline = True
    environment.filters |= {"kind": lambda block: type(block).__name__, "draw": draw}
    return environment
