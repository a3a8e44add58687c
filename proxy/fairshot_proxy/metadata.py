"""What a caller reports beside a text: its groups, and a reference such as a ticket's number."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes

from fairshot_core.config import TaskConfig
from fairshot_core.derived import derive
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset, Groups
from fairshot_proxy.errors import invalid_request

_MAX_NAME = 200
_MAX_ATTRIBUTES = 16
_PAIR = re.compile(r"\s*[\w%][\w% .-]*=")


_MAX_REFERENCE = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def groups_in_header(header: str) -> Groups:
    """Read `female` or `gender=f,race=x`, percent-encoded in pieces or as a whole."""
    if _PAIR.match(header):
        pairs = [[header_text(part) for part in pair.split("=", 1)] for pair in header.split(",")]
    elif _PAIR.match(whole := header_text(header)):
        pairs = [pair.split("=", 1) for pair in whole.split(",")]
    else:
        return groups_in_json(whole)
    if any(len(pair) != 2 for pair in pairs):
        raise invalid_request("Write X-Fairshot-Group as `female`, or as `gender=f,race=x`.")
    return groups_in_json({pair[0]: pair[1] for pair in pairs})


def groups_in_json(value: Any) -> Groups:
    """Read a string, or an object of attributes. Null and blank values mean "not known"."""
    given = value if isinstance(value, dict) else {DEFAULT_ATTRIBUTE: value}
    groups = {name_key(_name(attribute)): _name(group) for attribute, group in given.items()}
    if len(groups) > _MAX_ATTRIBUTES or not all(
        0 < len(attribute) <= _MAX_NAME and len(group) <= _MAX_NAME
        for attribute, group in groups.items()
    ):
        raise invalid_request(
            f"A group may have up to {_MAX_ATTRIBUTES} attributes, with names and values of up "
            f"to {_MAX_NAME} characters.",
            "group",
        )
    return {attribute: group for attribute, group in groups.items() if group}


class KnownGroups:
    """Spells a request's groups as the task does, and drops those that it does not list."""

    def __init__(self, task: TaskConfig, pool: Dataset) -> None:
        self.in_pool = Names(
            dict.fromkeys(group for row in pool.examples for group in row.groups.values())
        )
        listed = task.groups
        self._listed_for_all = Names(listed) if isinstance(listed, tuple) else None
        by_attribute = listed if isinstance(listed, dict) else {}
        self._listed = {name_key(name): Names(groups) for name, groups in by_attribute.items()}
        if len(self._listed) == 1 == len(pool.attributes):
            self._listed.setdefault(DEFAULT_ATTRIBUTE, next(iter(self._listed.values())))
        self.derived = tuple(name for name in task.derive if name not in pool.attributes)
        """The attributes that are worked out from the text, since the pool has no such column."""
        self.in_header = lru_cache(256)(lambda header: self.of(groups_in_header(header)))

    def of(self, groups: Groups) -> Groups:
        known = {}
        for attribute, group in groups.items():
            listed = self._listed.get(attribute, self._listed_for_all)
            if attribute in self.derived:
                known[attribute] = group
            elif listed is None:
                known[attribute] = self.in_pool.find(group) or group
            elif spelling := listed.find(group):
                known[attribute] = spelling
        return known

    def with_derived(self, groups: Groups, text: str) -> Groups:
        """`groups` with those of the text itself. One that the caller gave stands."""
        return {**derive(text, self.derived), **groups} if self.derived else groups

    def given(self, groups: Groups) -> Groups:
        """`groups` without the derived ones."""
        return {name: group for name, group in groups.items() if name not in self.derived}


def header_text(text: str) -> str:
    """The text of a percent-encoded header."""
    # Headers arrive as Latin-1, though a client that does not encode them usually means UTF-8.
    raw = unquote_to_bytes(text.encode("latin-1"))
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def reference_in_header(header: str) -> str | None:
    """Read a reference from its header. An empty one is no reference."""
    return reference_in_json(header_text(header)) if header else None


def reference_in_json(value: Any) -> str | None:
    """Read a reference. Only surrounding space is dropped: `A7`, `a7` and `007` differ."""
    if value is None:
        return None
    reference = str(value).strip()
    if (
        type(value) not in (str, int)
        or len(reference) > _MAX_REFERENCE
        or _CONTROL.search(reference)
    ):
        raise invalid_request(
            f"A reference is a whole number, or one line of up to {_MAX_REFERENCE} characters.",
            "reference",
        )
    return reference or None


def _name(value: Any) -> str:
    if isinstance(value, list | dict):
        raise invalid_request("`group` must be a string, or an object of strings.", "group")
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).lower()
    return tidy_name(str(value).replace("\0", ""))
