"""The live texts that have joined a task's pool, and their file.

They are kept apart from the user's own file, in one that the task's `learned` names. So a single
write of the configuration changes the pool, the rule and the settings together.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from fairshot_core.errors import ConfigError
from fairshot_core.labels import AllowedGroups, allowed_groups
from fairshot_core.names import Names, text_key
from fairshot_core.records import Dataset, Example, Groups
from fairshot_core.storage import atomic_write

SUFFIX = ".learned"
ID_PREFIX = "learned-"

_VERSION = 1
_REMEDY = "Go back to a set-up with `fairshot rollback TASK`, or remove the task's `learned`."

log = logging.getLogger(__name__)


class LearnedRow(BaseModel):
    """A live text and its label."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    reply: str
    """The id of the reply that it came from. Erasing that removes it."""
    text: str = Field(min_length=1)
    label: str
    """On a multi-label task, the cell of its labels."""
    labelled_by: Literal["person", "model"]
    model: str = ""
    """The model whose answer the label is, if it is not a person's."""
    groups: dict[str, str] = {}
    volunteered: bool = False
    """Whether someone chose to label it, as people do with mistakes."""

    @property
    def id(self) -> str:
        """Its id in the pool. Other callers see that, so it must not give the reply's away."""
        return f"{ID_PREFIX}{sha256(self.reply.encode()).hexdigest()[:16]}"


class Learned(BaseModel):
    """What the file holds."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    removed: tuple[str, ...] = ()
    """The `text_mark` of each text that `pool remove` took out, so that it is not learned again."""
    rows: tuple[LearnedRow, ...] = ()


def read_learned(path: Path) -> Learned:
    """Read the file. Raises ConfigError if it is missing, damaged or of a later release."""
    try:
        content = json.loads(path.read_bytes())
        if content["version"] > _VERSION:
            raise ConfigError(f"learned: {path} is from a later release. Upgrade Fairshot.")
        return Learned.model_validate(content)
    except OSError as error:
        raise ConfigError(f"learned: cannot read {path}: {error.strerror}. {_REMEDY}") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ConfigError(f"learned: {path} is damaged. {_REMEDY}") from None


def write_learned(folder: Path, task: str, learned: Learned) -> str:
    """Write a private file, and return its name, which the task's `learned` is then to be.

    It is named by its content, so that a running proxy never reads it with the old rule.
    """
    lines = ",\n".join(row.model_dump_json(exclude_defaults=True) for row in learned.rows)
    head = f'"version": {_VERSION}, "removed": {json.dumps(learned.removed)}'
    content = f'{{{head}, "rows": [\n{lines}\n]}}\n'.encode()
    name = f"{task}-{sha256(content).hexdigest()[:8]}{SUFFIX}"
    with atomic_write(folder / name) as scratch:
        scratch.write_bytes(content)
    return name


def with_learned(pool: Dataset, rows: Sequence[LearnedRow], groups: AllowedGroups) -> Dataset:
    """Add `rows` to a pool. Its own label for a text stands, and a person's before a model's."""
    labels, texts = pool.label_space, {text_key(example.text) for example in pool.examples}
    spellings = defaultdict[str, Names](Names)
    for attribute, group in {pair for row in pool.examples for pair in row.groups.items()}:
        spellings[attribute].add(group)

    def spelled(given: Groups) -> Groups:
        found = {}
        for attribute, group in given.items():
            allowed = allowed_groups(groups, attribute)
            spell = spellings[attribute].add if allowed is None else Names(allowed).find
            if name := spell(group):
                found[attribute] = name
        return found

    added: dict[str, list[Example]] = {"person": [], "model": []}
    replies, unknown = {}, 0
    for row in sorted(rows, key=lambda row: row.labelled_by != "person"):
        if (label := labels.find(row.label)) is None:
            unknown += 1
        elif (key := text_key(row.text)) not in texts:
            texts.add(key)
            replies[row.reply] = row.id
            example = Example(id=row.id, text=row.text, label=label, groups=spelled(row.groups))
            added[row.labelled_by].append(example)
    if unknown:
        log.warning(f"Left out {unknown:,} learned rows, whose labels the task no longer has.")
    attributes = [name for own in added.values() for row in own for name in row.groups]
    return replace(
        pool,
        examples=(*pool.examples, *added["person"]),
        attributes=tuple(dict.fromkeys([*pool.attributes, *attributes])),
        model_labelled=tuple(added["model"]),
        replies=replies,
    )
