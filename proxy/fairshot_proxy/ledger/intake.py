"""Checking an item of feedback, whether it came by HTTP or in a file."""

import time
from collections.abc import Mapping
from typing import Any

from fairshot_core.errors import unknown
from fairshot_proxy.errors import RefusedError, invalid_request
from fairshot_proxy.groups import groups_in_json
from fairshot_proxy.ledger.records import Feedback, subject_of
from fairshot_proxy.ledger.terms import Terms, expires_before
from fairshot_proxy.references import reference_in_json
from fairshot_proxy.signing import Signer

_KEYS = ("id", "reference", "task", "label", "group", "sampled")
_SHAPE = 'Send {"id": "...", "label": "..."}, or "reference" in place of "id", or a list of those.'


class Intake:
    def __init__(self, signer: Signer, tasks: Mapping[str, Terms], task: str | None = None) -> None:
        """`task` is that of a reference whose item names none."""
        self._signer = signer
        self._tasks = tasks
        self._by_tag = {signer.task_tag(name): terms for name, terms in tasks.items()}
        self._default = task or (next(iter(tasks)) if len(tasks) == 1 else None)

    def checked(self, item: Any) -> Feedback:
        """Raises RefusedError."""
        if not isinstance(item, dict) or "label" not in item:
            raise invalid_request(_SHAPE)
        for key in item:
            if key not in _KEYS:
                raise invalid_request(unknown("key", key, _KEYS))
        subject, terms = self._subject(item)
        given = item["label"]
        label = None if given is None else terms.labels.find(str(given))
        if label is None:
            message = unknown("label", str(given), terms.labels)
            raise RefusedError(400, "unknown_label", message, param="label")
        sampled = item.get("sampled")
        if not isinstance(sampled, bool | None) or (sampled and item.get("id") is None):
            raise invalid_request("`sampled` is true or false, and goes with an `id`.", "sampled")
        return Feedback(
            subject=subject,
            time=time.time(),
            task=terms.name,
            label=label,
            groups=groups_in_json(item.get("group")) or None,
            sampled=bool(sampled),
        )

    def _subject(self, item: dict[str, Any]) -> tuple[str, Terms]:
        reply_id, task = item.get("id"), item.get("task")
        reference = reference_in_json(item.get("reference"))
        if not isinstance(task, str | None) or (reference is None) != isinstance(reply_id, str):
            raise invalid_request(_SHAPE)
        if task is not None and task not in self._tasks:
            message = unknown("task", task, self._tasks)
            raise RefusedError(404, "task_not_found", message, param="task")
        if reference is None:
            return self._reply(str(reply_id), task)
        if (task := task or self._default) is None:
            message = f"A reference needs its `task`: one of {', '.join(self._tasks)}."
            raise invalid_request(message, "task")
        return subject_of(task, reference), self._tasks[task]

    def _reply(self, reply_id: str, task: str | None) -> tuple[str, Terms]:
        verified = self._signer.verify(reply_id)
        terms = self._by_tag.get(verified.task_tag) if verified else None
        if verified is None or terms is None or task not in (None, terms.name):
            raise not_found(NO_SUCH_REPLY)
        if verified.time < (expires_before(terms.task) or 0):
            raise not_found("This reply is older than its task's `retention`.")
        return verified.id, terms


NO_SUCH_REPLY = (
    "No live reply has this id. Send the `id` of a task's reply, not a replay's, and give every "
    "replica the same FAIRSHOT_SECRET."
)
ERASED = "This reply has been erased."


def not_found(message: str) -> RefusedError:
    return RefusedError(404, "id_not_found", message, param="id")
