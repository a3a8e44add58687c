"""Templates: `{name}` placeholders in prompts and requests, and Jinja for pages.

`str.format` will not do: templates hold JSON braces, and what is filled in must stay as typed.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

_PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")


def placeholders(template: str) -> list[str]:
    """List the names in `template`, in order, repeats included."""
    return _PLACEHOLDER.findall(template)


def literals(template: str) -> list[str]:
    """List the text before, between and after the placeholders."""
    return _PLACEHOLDER.split(template)[::2]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace known placeholders in one pass, so braces inside a value are never expanded."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)


def environment(package: str) -> "Environment":
    """Set Jinja up for a package's `templates`, with escaping on and unknown names an error."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
