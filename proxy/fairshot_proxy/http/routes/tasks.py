"""The routes that describe what there is to call: models, tasks, set-ups and examples."""

import asyncio
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_core.api import Caller, Json
from fairshot_core.config import validate
from fairshot_core.config.values import Section
from fairshot_core.errors import ConfigError
from fairshot_proxy.backends.base import Backend
from fairshot_proxy.backends.compatible import CompatibleBackend
from fairshot_proxy.backends.embedded.model import prompts_at_once
from fairshot_proxy.engine.setup import Setup, shots_by_id
from fairshot_proxy.errors import ApiError, RefusedError, invalid_request
from fairshot_proxy.http.limits import read_json
from fairshot_proxy.http.middleware import context_of, named_task
from fairshot_proxy.http.routes.passthrough import pass_through
from fairshot_proxy.payloads import as_objects, as_text, parse_object
from fairshot_proxy.protocols.extension import RequestOptions, example_as_json
from fairshot_selectors.decision.cascade import Cascade, Paused
from fairshot_selectors.strategies import ALIASES, load_strategy, needs_group, strategy_names

_TIMEOUT_SECONDS = 5


_PATHS = {"pool", "learned", "request", "embedder", "rule"}

_Body = TypeVar("_Body", bound=Section)


async def list_models(request: Request) -> Response:
    """The tasks, then the passthrough backend's models."""
    deployment = context_of(request).service.deployment
    named_task(request, deployment)
    models = {name: _model(name, "fairshot") for name in deployment.setups}
    if backend := deployment.passthrough:
        for model in await _models_of(backend, context_of(request).caller(request)):
            models.setdefault(model["id"], model)
    return JSONResponse({"object": "list", "data": list(models.values())})


async def get_model(request: Request) -> Response:
    """One task as a model, or else the backend's own description of that model."""
    deployment = context_of(request).service.deployment
    named_task(request, deployment)
    name, backend = request.path_params["model"], deployment.passthrough
    if name in deployment.setups:
        return JSONResponse(_model(name, "fairshot"))
    if backend and not isinstance(backend, CompatibleBackend) and name == backend.model:
        return JSONResponse(_model(name, backend.name))
    request.path_params["path"] = f"models/{name}"
    return await pass_through(request)


async def describe_task(request: Request) -> Response:
    """What an evaluator needs to know about a task."""
    setup = context_of(request).service.deployment.named(request.path_params["task"])
    return JSONResponse(await asyncio.to_thread(task_summary, setup))


def task_summary(setup: Setup) -> Json:
    """A task's labels, settings and set-up, as JSON. It may have to check the cascade."""
    settings = {"k", "seed", "match", "tolerance", "min_support", "groups", "ask", "unsure_below"}
    strategies = strategy_names()
    return {
        "release": version("fairshot"),
        "name": setup.name,
        "labels": list(setup.vocabulary.labels),
        "multi_label": setup.task.multi_label,
        "setup": setup.hash,
        "prompt": setup.prompt_hash,
        "strategy": setup.strategy,
        "rule": setup.rule is not None,
        "rule_stale": setup.rule_is_stale,
        "cascade": _cascade_summary(setup.cascade),
        "backend": setup.backends[0].name,
        "model": setup.backends[0].model,
        "strategies": strategies,
        "aliases": dict(ALIASES),
        "group_strategies": list(filter(needs_group, strategies)),
        "derive": list(setup.groups.derived),
        **setup.task.model_dump(mode="json", include=settings),
    }


def _cascade_summary(cascade: Cascade | Paused | None) -> Json | None:
    terms = ("threshold", "max_group_loss", "promise")
    if isinstance(cascade, Paused):
        return dict.fromkeys(terms) | {"paused": cascade.reason}
    return {name: getattr(cascade, name) for name in terms} | {"paused": None} if cascade else None


class _ExamplesRequest(Section):
    """The body of a request for examples."""

    ids: list[str]
    pool: str | None = None
    """The fingerprint of the pool that the ids came from."""


async def describe_setup(request: Request) -> Response:
    """The set-up that a replay with these overrides gets. No backend is called."""
    options = await read_admin_body(request, RequestOptions)
    deployment = context_of(request).service.deployment
    named = deployment.named(request.path_params["task"])
    setup = await deployment.variant(named, options.overrides)
    backend, embedder = setup.backends[0].config, Path(setup.task.embedder)
    embedded = backend.local_model is not None
    places = prompts_at_once() if embedded else backend.max_concurrency
    details = {
        "pool": setup.selector.fingerprint,
        "embedder": embedder.name if embedder.is_absolute() else setup.task.embedder,
        "uses_embedder": load_strategy(setup.strategy).uses_index or setup.uses_pool_model,
        "embedded": embedded,
        "concurrency": min(places, backend.max_concurrency),
        **backend.model_dump(include={"input_price", "output_price"}),
        "settings": setup.task.model_dump(mode="json", exclude=_PATHS),
    }
    return JSONResponse(await asyncio.to_thread(task_summary, setup) | details)


async def list_examples(request: Request) -> Response:
    """The pool's examples with these `ids`."""
    wanted = await read_admin_body(request, _ExamplesRequest)
    selector = context_of(request).service.deployment.named(request.path_params["task"]).selector
    if wanted.pool not in (None, selector.fingerprint):
        raise RefusedError(409, "pool_changed", "The pool has changed, so its ids may have too.")
    try:
        examples = shots_by_id(selector, wanted.ids)
    except ConfigError as error:
        raise invalid_request(str(error), "ids") from None
    return JSONResponse({"examples": list(map(example_as_json, examples))})


async def _models_of(backend: Backend, caller: Caller) -> list[Json]:
    """The backend's own list. If that cannot be had, just its configured model."""
    listed: list[Json] = []
    if isinstance(backend, CompatibleBackend):
        try:
            listed = await asyncio.wait_for(_listed_by(backend, caller), _TIMEOUT_SECONDS)
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and error.status == 401:
                raise  # Applications list models to find out whether their key works.
    models = [
        _model(model["id"], backend.name) | model for model in listed if as_text(model.get("id"))
    ]
    return models or [_model(backend.model, backend.name)]


async def _listed_by(backend: CompatibleBackend, caller: Caller) -> list[Json]:
    async with backend.request("GET", "models", b"", caller) as response:
        if response.status >= 400:
            raise await backend.error_from(response)
        return as_objects((parse_object(await backend.read(response)) or {}).get("data"))


def _model(name: str, owner: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": owner}


async def read_admin_body(request: Request, kind: type[_Body]) -> _Body:
    """Read a JSON body of this `kind`. Raises a 400 if it is not one."""
    context = context_of(request)
    context.role.require_admin("This route")
    limits = context.service.deployment.config.limits
    document = await read_json(request, limits)
    try:
        return validate(kind, document, source="The body")
    except ConfigError as error:
        raise invalid_request(str(error)) from None
