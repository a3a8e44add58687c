"""What an evaluator asks around a replay: the set-up that it will get, and its shots' texts."""

from pathlib import Path
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_core.config import validate
from fairshot_core.config.values import Section
from fairshot_core.errors import ConfigError
from fairshot_proxy.backends.embedded.model import prompts_at_once
from fairshot_proxy.errors import RefusedError, invalid_request
from fairshot_proxy.recognition import Options
from fairshot_proxy.replies import example_as_json
from fairshot_proxy.routes.catalogue import task_summary
from fairshot_proxy.routes.edge import visit_of
from fairshot_proxy.routes.receiving import read_json
from fairshot_proxy.setups import shots_by_id
from fairshot_selectors.strategies import load_strategy

_PATHS = {"pool", "request", "embedder", "rule"}

_Body = TypeVar("_Body", bound=Section)


class _Wanted(Section):
    ids: list[str]
    pool: str | None = None
    """The fingerprint of the pool that the ids came from."""


async def describe_setup(request: Request) -> Response:
    """The set-up that a replay with these overrides gets. No backend is called."""
    options = await _admins_body(request, Options)
    deployment = visit_of(request).service.deployment
    named = deployment.named(request.path_params["task"])
    setup = await deployment.variant(named, options.overrides)
    backend, embedder = setup.backends[0].config, Path(setup.task.embedder)
    embedded = backend.local_model is not None
    places = prompts_at_once() if embedded else backend.max_concurrency
    details = {
        "pool": setup.selector.fingerprint,
        "embedder": embedder.name if embedder.is_absolute() else setup.task.embedder,
        "uses_embedder": load_strategy(setup.strategy).uses_index or setup.rule is not None,
        "embedded": embedded,
        "concurrency": min(places, backend.max_concurrency),
        **backend.model_dump(include={"input_price", "output_price"}),
        "settings": setup.task.model_dump(mode="json", exclude=_PATHS),
    }
    return JSONResponse(task_summary(setup) | details)


async def list_examples(request: Request) -> Response:
    """The pool's examples with these `ids`."""
    wanted = await _admins_body(request, _Wanted)
    selector = visit_of(request).service.deployment.named(request.path_params["task"]).selector
    if wanted.pool not in (None, selector.fingerprint):
        raise RefusedError(409, "pool_changed", "The pool has changed, so its ids may have too.")
    try:
        examples = shots_by_id(selector, wanted.ids)
    except ConfigError as error:
        raise invalid_request(str(error), "ids") from None
    return JSONResponse({"examples": list(map(example_as_json, examples))})


async def _admins_body(request: Request, kind: type[_Body]) -> _Body:
    visit = visit_of(request)
    visit.role.require_admin("A replay")
    limits = visit.service.deployment.config.limits
    document = await read_json(request, limits)
    try:
        return validate(kind, document, source="The body")
    except ConfigError as error:
        raise invalid_request(str(error)) from None
