"""A caller's own name for what it has classified, such as a ticket's number."""

import re
from typing import Any

from fairshot_proxy.errors import invalid_request
from fairshot_proxy.groups import header_text

_LONGEST = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def reference_in_header(header: str) -> str | None:
    return reference_in_json(header_text(header)) if header else None


def reference_in_json(value: Any) -> str | None:
    """Only surrounding space is dropped: `A7`, `a7` and `007` are all different references."""
    if value is None:
        return None
    reference = str(value).strip()
    if type(value) not in (str, int) or len(reference) > _LONGEST or _CONTROL.search(reference):
        raise invalid_request(
            f"A reference is a whole number, or one line of up to {_LONGEST} characters.",
            "reference",
        )
    return reference or None
