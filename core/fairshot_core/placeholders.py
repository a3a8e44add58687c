"""`{name}` placeholders in templates.

`str.format` will not do: templates hold JSON braces, and what is filled in must stay as typed.
"""

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")


def placeholders(template: str) -> list[str]:
    """The names in `template`, in order, repeats included."""
    return _PLACEHOLDER.findall(template)


def literals(template: str) -> list[str]:
    """The text before, between and after the placeholders."""
    return _PLACEHOLDER.split(template)[::2]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace known placeholders in one pass, so braces inside a value are never expanded."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)
