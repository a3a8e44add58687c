"""Callers choose the names of groups, and each is a series for as long as the server lives."""

import os
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import orjson
from filelock import FileLock

from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Groups

OTHER = "__other__"


class FirstGroups:
    """Each task's first groups keep their names. All of a server's workers agree on which."""

    def __init__(self) -> None:
        self._shown: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)

    def of(self, task: str, groups: Groups, most: int) -> set[tuple[str, str]]:
        """The (attribute, group) pairs under which to count `groups`."""
        shown, pairs = self._shown[task], set()
        for attribute, group in groups.items():
            key = attribute, name_key(group)
            if key not in shown and len(shown) < most:
                with suppress(OSError):  # A full disk must not cost the answer.
                    self._admit(task, attribute, group, most)
            if key in shown:
                pairs.add((attribute, shown[key]))
            else:
                seen = any(attribute == known for known, _ in shown)
                pairs.add((attribute if seen else OTHER, OTHER))
        return pairs or {(DEFAULT_ATTRIBUTE, "")}

    def _admit(self, task: str, attribute: str, group: str, most: int) -> None:
        """Blocks for a moment, but at most `most` times in a worker's life."""
        shown, key = self._shown[task], (attribute, name_key(group))
        if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            shown[key] = group
            return
        path = Path(folder) / f"{sha256(task.encode()).hexdigest()[:16]}.groups"
        with FileLock(path.with_suffix(".lock"), timeout=1):
            pairs = orjson.loads(path.read_bytes()) if path.exists() else []
            shown.update({(name, name_key(spelling)): spelling for name, spelling in pairs})
            if key not in shown and len(shown) < most:
                scratch = path.with_suffix(".new")
                scratch.write_bytes(orjson.dumps([*pairs, (attribute, group)]))
                scratch.replace(path)
                shown[key] = group
