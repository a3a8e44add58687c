"""What callers send about earlier replies: gold labels, and requests to erase them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_core.erasure import StillLearnedError
from fairshot_proxy.cache import CacheError
from fairshot_proxy.errors import GatewayError, RefusedError, invalid_request, over_limit
from fairshot_proxy.http.limits import read_json
from fairshot_proxy.http.middleware import context_of, named_task
from fairshot_proxy.ledger.intake import ERASED, NO_SUCH_REPLY, FeedbackValidator, not_found
from fairshot_proxy.ledger.records import (
    ErasedError,
    InUseError,
    LedgerError,
    Prediction,
)
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.writes import add_feedback, known_ids
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.payloads import as_objects, as_text
from fairshot_proxy.signing import ledger_id

T = TypeVar("T")


async def feedback(request: Request) -> Response:
    """Store gold labels for earlier replies: all of them, durably, or none."""
    context = context_of(request)
    context.role.require_admin("Feedback")
    service, deployment = context.service, context.service.deployment
    named = named_task(request, deployment)
    items, numbered = await _items(request)
    intake = FeedbackValidator(service.signer, service.task_specs(), named.name if named else None)

    def check_and_store(ledger: Ledger) -> None:
        rows = _each(intake.validate, items, numbered=numbered)
        try:
            add_feedback(ledger, rows)
        except ErasedError as error:
            at = next(at for at, row in enumerate(rows, 1) if row.subject in error.ids)
            raise not_found(f"Item {at}: {ERASED}" if numbered else ERASED) from None

    # Or a crash could keep the feedback, and lose the prediction that it judges.
    await service.ledger_writer.write_now(_judged_by(items))
    with ledger_errors_as_503("Feedback"):
        await service.async_ledger.run(check_and_store)
    return JSONResponse({"stored": len(items)})


async def erase(request: Request) -> Response:
    """Delete replies from the ledger, with their feedback and their answers in the cache."""
    context = context_of(request)
    context.role.require_admin("Erasure")
    service = context.service
    items, numbered = await _items(request)

    given = _each(_id_in, items, numbered=numbered)
    await service.ledger_writer.write_now(_judged_by(items))
    with ledger_errors_as_503("An erasure"):
        known = await service.async_ledger.run(
            lambda ledger: known_ids(ledger, service.signer, given)
        )
        ids = set(_each(_found, known, numbered=numbered))
        try:
            found = await service.async_ledger.erase(ids)
        except CacheError as error:
            warn_rarely("erasure_waits", f"Erased answers are still in the cache. {error}")
            message = "Erased from the ledger, but not yet from the cache. Send it again."
            raise GatewayError(503, "cache_unavailable", message) from None
        except StillLearnedError as error:
            warn_rarely("erasure_waits", f"Erased texts are still in a pool's files. {error}")
            message = (
                "Erased, and no longer served, but the file of a pool still has the text. Run "
                "`fairshot ledger erase` where that file can be written."
            )
            raise GatewayError(503, "pool_not_writable", message) from None
        except InUseError as error:
            warn_rarely("erasure_waits", f"Erased rows are still in the ledger's files. {error}")
            message = (
                "Erased, but the ledger's files keep a copy while another program is reading "
                "them. Send it again when that has finished."
            )
            raise GatewayError(503, "ledger_in_use", message) from None
    return JSONResponse({"erased": len(ids), "found": found})


def _judged_by(items: list[Any]) -> Callable[[Prediction], bool]:
    """A test for the waiting ledger rows that `items`, which are not yet checked, may name."""
    judgements = as_objects(items)
    ids = {ledger_id(as_text(judgement.get("id"))) for judgement in judgements}
    by_reference = any("reference" in judgement for judgement in judgements)
    return lambda row: row.id in ids or (by_reference and row.reference is not None)


def _id_in(item: Any) -> str:
    if not isinstance(item, dict) or list(item) != ["id"] or not isinstance(item["id"], str):
        raise invalid_request('Send {"id": "..."}, or a list of those.')
    return item["id"]


def _found(reply_id: str | None) -> str:
    if reply_id is None:
        raise not_found(NO_SUCH_REPLY)
    return reply_id


async def _items(request: Request) -> tuple[list[Any], bool]:
    """The body's items, and whether they came as a list."""
    limits = context_of(request).service.deployment.config.limits
    document = await read_json(request, limits)
    items = document if isinstance(document, list) else [document]
    if len(items) > limits.feedback_items:
        raise over_limit(400, "Too many items in one call", "feedback_items", limits.feedback_items)
    return items, items is document


def _each(check: Callable[[Any], T], items: Sequence[Any], *, numbered: bool) -> list[T]:
    checked: list[T] = []
    try:
        for item in items:
            checked.append(check(item))  # noqa: PERF401 (the error needs its length)
    except RefusedError as error:
        if not numbered:
            raise
        detail = error.detail
        message = f"Item {len(checked) + 1}: {detail['message']}"
        raise RefusedError(error.status, detail["code"], message, param=detail["param"]) from None
    return checked


@contextmanager
def ledger_errors_as_503(what: str) -> Iterator[None]:
    """Tell the caller to try again if the ledger fails, and log that `what` was turned away."""
    try:
        yield
    except LedgerError as error:
        warn_rarely("ledger_failed", f"{what} was turned away. {error}")
        message = "The ledger is not available. Send this again later: repeating it does no harm."
        raise GatewayError(503, "ledger_unavailable", message) from None
