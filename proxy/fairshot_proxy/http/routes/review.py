"""What the dashboard's review pages call. All are POSTs, so that no text is ever in a URL."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_core.api import Json
from fairshot_core.config.values import Section
from fairshot_core.errors import InputError
from fairshot_core.history import TaskHistory
from fairshot_proxy.dashboard import decisions
from fairshot_proxy.dashboard.decisions import KnownPool
from fairshot_proxy.engine.setup import Setup, shots_by_id
from fairshot_proxy.errors import ApiError, RefusedError, invalid_request
from fairshot_proxy.http.limits import check_size
from fairshot_proxy.http.middleware import context_of
from fairshot_proxy.http.openapi import Endpoint, Handler
from fairshot_proxy.http.routes.feedback import ledger_errors_as_503
from fairshot_proxy.http.routes.tasks import read_admin_body
from fairshot_proxy.ledger import backlog, edits, queries, queues, search
from fairshot_proxy.ledger.background import LedgerExecutor
from fairshot_proxy.ledger.intake import FeedbackValidator, not_found
from fairshot_proxy.ledger.queues import QueueItem, ReviewQueue
from fairshot_proxy.ledger.records import LedgerRow, Prediction, TaskSpec, expires_before
from fairshot_proxy.ledger.search import DecisionFilter, Typed
from fairshot_proxy.ledger.setups import SeenSetup, setup_names, versions_of
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.metadata import groups_in_header
from fairshot_proxy.protocols.extension import RequestOptions, example_as_json
from fairshot_proxy.protocols.generation import GenerationAdapter
from fairshot_proxy.service import Service
from fairshot_proxy.wire import CHAT

T = TypeVar("T")

_TIMEOUT_SECONDS = 30

_Token = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_QueueName = Literal["measure", "teach"]


class _ReviewerBody(Section):
    reviewer: _Token
    """Any name that no other reviewer uses. The page makes one up for each tab."""


class _NextBody(_ReviewerBody):
    queue: _QueueName
    skipped: bool = False


class _UndoBody(_ReviewerBody):
    key: _Token


class _DecisionBody(Section):
    id: Typed


class _EditBody(_DecisionBody):
    key: _Token = Field(default_factory=lambda: secrets.token_hex(16))
    """Names the edit, so that it is safe to send again, and can be undone."""


class _SkipBody(_EditBody):
    queue: _QueueName


class _LabelBody(_EditBody):
    queue: _QueueName | None = None
    """None for a correction that is volunteered."""
    label: str | list[str]
    group: str | dict[str, str] | None = None


class _TryBody(Section):
    text: str
    group: Typed = ""
    """As in the header `X-Fairshot-Group`."""


class ReviewRoutes:
    """The routes under `/tasks/{task}/review`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        # No label waits behind a search, and no application's feedback behind either.
        self._reviews = LedgerExecutor(service.ledger, "review", threads=4)
        self._searches = LedgerExecutor(service.ledger, "search", threads=2)
        actions: dict[str, tuple[Handler, type[Section]]] = {
            "next": (self.next_item, _NextBody),
            "label": (self.label, _LabelBody),
            "skip": (self.skip, _SkipBody),
            "undo": (self.undo, _UndoBody),
            "release": (self.release, _ReviewerBody),
            "search": (self.find, DecisionFilter),
            "decision": (self.decision, _DecisionBody),
            "try": (self.try_text, _TryBody),
        }
        routes = {f"/tasks/{{task}}/review/{name}": action for name, action in actions.items()}
        self.endpoints: list[Endpoint] = [("POST", path, own[0]) for path, own in routes.items()]
        self.bodies = {path: body for path, (_, body) in routes.items()}

    async def next_item(self, request: Request) -> Response:
        """Lease the next item of a queue to a reviewer, or renew the one that they hold."""
        spec, body = self._spec(request), await read_admin_body(request, _NextBody)
        queue, most = ReviewQueue(body.queue), self._service.deployment.config.limits.groups

        def take(ledger: Ledger) -> Json:
            item = queues.take(
                ledger, spec, queue, body.reviewer, skipped=body.skipped, max_groups=most
            )
            progress = asdict(queues.progress(ledger, spec, queue))
            return {"item": item and _item_as_json(item, spec, queue), **progress}

        await self._write_waiting_rows(spec)
        return _private(await self._run(self._reviews, take))

    async def label(self, request: Request) -> Response:
        """Store a reviewer's label: for an item of a queue, or as a correction."""
        spec, body = self._spec(request), await read_admin_body(request, _LabelBody)
        validator = FeedbackValidator(self._service.signer, {spec.name: spec})
        given = validator.validate({"id": body.id, "label": body.label, "group": body.group})
        if given.groups and len(spec.groups.of(given.groups)) < len(given.groups):
            raise invalid_request("The task’s `groups` does not list that group.", "group")
        queue = ReviewQueue(body.queue) if body.queue else None
        await self._write_waiting_rows(spec)
        await self._edit(spec, partial(edits.label, key=body.key, given=given, queue=queue))
        return _private({"key": body.key})

    async def skip(self, request: Request) -> Response:
        """Put an item of a queue aside."""
        spec, body = self._spec(request), await read_admin_body(request, _SkipBody)
        queue = ReviewQueue(body.queue)
        await self._edit(
            spec, lambda ledger: edits.skip(ledger, body.key, spec.name, body.id, queue)
        )
        return _private({"key": body.key})

    async def undo(self, request: Request) -> Response:
        """Take back a label or a skip. Its item is then the reviewer's next."""
        spec, body = self._spec(request), await read_admin_body(request, _UndoBody)
        await self._edit(spec, partial(edits.undo, key=body.key, reviewer=body.reviewer))
        return _private({})

    async def release(self, request: Request) -> Response:
        """Give back the item that a reviewer holds."""
        self._spec(request)
        body = await read_admin_body(request, _ReviewerBody)
        await self._run(self._reviews, partial(queues.release, reviewer=body.reviewer))
        return _private({})

    async def find(self, request: Request) -> Response:
        """A page of the decisions that fit, newest first."""
        spec, wanted = self._spec(request), await read_admin_body(request, DecisionFilter)
        await self._write_waiting_rows(spec)
        page = await self._run(self._searches, partial(search.search, spec=spec, wanted=wanted))
        rows = [_row_as_json(row, spec) | {"text": _excerpt(row.text)} for row in page.rows]
        return _private({"decisions": rows, "after": page.after})

    async def decision(self, request: Request) -> Response:
        """One decision, with its text, its shots, the backend's words and the reasons."""
        spec, body = self._spec(request), await read_admin_body(request, _DecisionBody)
        setup = self._service.deployment.named(spec.name)
        await self._write_waiting_rows(spec)
        return _private(await self._run(self._searches, partial(self._open, spec, setup, body.id)))

    async def try_text(self, request: Request) -> Response:
        """Decide a text as for a live request, which may call the backend. Nothing is stored."""
        context, service = context_of(request), self._service
        setup = service.deployment.named(request.path_params["task"])
        body = await read_admin_body(request, _TryBody)
        check_size(len(body.text.encode()), service.deployment.config.limits, "task_body_bytes")
        groups = groups_in_header(body.group.encode().decode("latin-1"))
        chat = {"model": setup.name, "messages": [{"role": "user", "content": body.text}]}
        adapter = GenerationAdapter(CHAT, chat, context.caller(request), context.response_ids)
        tried = adapter.parse(setup, RequestOptions(group=groups, leave_out=False), context.id())
        tried = replace(tried, read_cache=False, write_cache=False)
        decision = await service.classify(setup, tried, context.log_fields)
        if decision.failed and isinstance(decision.error, ApiError):
            raise decision.error
        row, spec = Prediction.of(tried, decision, "", store_text=True), self._spec(request)
        shots = list(map(example_as_json, shots_by_id(setup.selector, decision.shots)))
        return _private(_account(row, spec) | {"asked": decision.asked, "shots": shots})

    def _open(self, spec: TaskSpec, setup: Setup, reply_id: str, ledger: Ledger) -> Json:
        with ledger.reading() as transaction:
            row = queries.record(transaction, spec.name, reply_id)
            sent = queries.request_groups(transaction, reply_id)
        if row is None or row.time < (expires_before(spec.settings) or 0):
            raise not_found("The task has no such decision. It may be erased, or have expired.")
        state = self._service.deployment.config.state
        versions = versions_of(state, spec.name)

        def pools() -> Iterator[KnownPool]:
            same = row.setup == setup.hash_with(row.backend)
            yield KnownPool(setup.selector.pool.examples, same_ids=same)
            yield from decisions.earlier_pools(ledger, TaskHistory(state, spec.name), versions, row)

        shots = decisions.find_shots(row, pools(), self._service.signer.shot_mark)
        seen = SeenSetup(row.setup, row.backend, row.time)
        return {
            **_row_as_json(row, spec),
            **_account(row, spec),
            "text": row.text,
            "request_groups": spec.groups.of(sent),
            "suggestions": decisions.suggestions(row, spec),
            "shots": [shot and example_as_json(shot) for shot in shots],
            "setup": row.setup,
            "setup_name": setup_names(ledger, spec.name, [seen], versions)[row.setup],
        }

    def _spec(self, request: Request) -> TaskSpec:
        setup = self._service.deployment.named(request.path_params["task"])
        return self._service.task_specs()[setup.name]

    async def _write_waiting_rows(self, spec: TaskSpec) -> None:
        await self._service.ledger_writer.write_now(lambda row: row.task == spec.name)

    async def _edit(self, spec: TaskSpec, edit: Callable[[Ledger], None]) -> None:
        def edit_and_count(ledger: Ledger) -> None:
            edit(ledger)
            backlog.settle(ledger, spec.name, since=None, seconds=0)

        await self._run(self._reviews, edit_and_count)

    async def _run(self, executor: LedgerExecutor, work: Callable[[Ledger], T]) -> T:
        self._service.async_ledger.start()
        try:
            with ledger_errors_as_503("A reviewer’s request"):
                return await executor.run(work, _TIMEOUT_SECONDS)
        except edits.EditConflictError as error:
            raise RefusedError(409, "review_conflict", str(error)) from None
        except InputError as error:
            raise invalid_request(str(error)) from None


def _item_as_json(item: QueueItem, spec: TaskSpec, queue: ReviewQueue) -> Json:
    """An item of the random sample has nothing of its decision, which would sway the reviewer."""
    row = item.row
    blind = {"id": row.id, "text": row.text, "groups": spec.groups.of(item.request_groups)}
    if queue is ReviewQueue.MEASURE:
        return blind
    suggestions = decisions.suggestions(row, spec)
    return blind | {"reasons": decisions.reasons(row, spec.label_space), "suggestions": suggestions}


def _row_as_json(row: LedgerRow, spec: TaskSpec) -> Json:
    origin = "teach" if row.taught else "measure" if row.sampled else "volunteered"
    return {
        **{name: getattr(row, name) for name in ("id", "time", "reference", "groups")},
        **decisions.summary(row, spec),
        "gold": decisions.shown_cell(row.gold, spec),
        "gold_from": None if row.gold is None else origin,
    }


def _account(row: LedgerRow | Prediction, spec: TaskSpec) -> Json:
    why = {"reasons": decisions.reasons(row, spec.label_space), "scores": decisions.likeliest(row)}
    return decisions.summary(row, spec) | why | {"answer": row.answer}


def _excerpt(text: str | None) -> str | None:
    return text[: search.EXCERPT] + "…" if text and len(text) > search.EXCERPT else text


def _private(content: Any) -> Response:
    return JSONResponse(content, headers={"cache-control": "no-store"})
