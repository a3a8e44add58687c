"""`POST /v1/feedback`: gold labels for earlier replies."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_core.errors import unknown
from fairshot_proxy.errors import NoAnswerError, RefusedError, invalid_request, over_limit
from fairshot_proxy.groups import groups_in_json
from fairshot_proxy.ledger.schema import Feedback
from fairshot_proxy.ledger.store import LedgerError
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.routes.edge import visit_of
from fairshot_proxy.routes.receiving import named_task, read_json
from fairshot_proxy.setups import Setup
from fairshot_proxy.signing import Signer

_KEYS = ("id", "label", "group")


async def feedback(request: Request) -> Response:
    """Store gold labels for earlier replies: all of them, durably, or none."""
    visit = visit_of(request)
    visit.role.require_admin("Feedback")
    service, deployment = visit.service, visit.service.deployment
    named_task(request, deployment)
    limits = deployment.config.limits
    document = await read_json(request, limits)
    items = document if isinstance(document, list) else [document]
    if len(items) > limits.feedback_items:
        raise over_limit(400, "Too many items in one call", "feedback_items", limits.feedback_items)

    def check_and_store() -> None:
        tasks = {service.signer.task_tag(name): it for name, it in deployment.setups.items()}
        rows = [
            _checked(item, f"Item {number}: " if items is document else "", service.signer, tasks)
            for number, item in enumerate(items, 1)
        ]
        if rows:
            service.ledger.add_feedback(rows)

    try:
        await asyncio.to_thread(check_and_store)
    except LedgerError as error:
        warn_rarely("ledger_failed", f"Feedback was turned away. {error}")
        message = "The ledger is not available, and nothing was stored. Try again."
        raise NoAnswerError(503, "ledger_unavailable", message) from None
    return JSONResponse({"stored": len(items)})


def _checked(item: Any, place: str, signer: Signer, tasks: Mapping[bytes, Setup]) -> Feedback:
    if not isinstance(item, dict) or not isinstance(item.get("id"), str) or "label" not in item:
        raise invalid_request(f'{place}Send {{"id": "...", "label": "..."}}, or a list of those.')
    for key in item:
        if key not in _KEYS:
            raise invalid_request(place + unknown("key", key, _KEYS))
    verified = signer.verify(item["id"])
    setup = tasks.get(verified.task_tag) if verified else None
    if verified is None or setup is None:
        message = (
            f"{place}No live reply has this id. Send the `id` of a task's reply, not a replay's."
        )
        raise RefusedError(404, "id_not_found", message, param="id")
    label = None if item["label"] is None else setup.vocabulary.labels.find(str(item["label"]))
    if label is None:
        message = place + unknown("label", str(item["label"]), setup.vocabulary.labels)
        raise RefusedError(400, "unknown_label", message, param="label")
    groups = groups_in_json(item.get("group")) or None
    return Feedback(id=verified.id, time=time.time(), task=setup.name, label=label, groups=groups)
