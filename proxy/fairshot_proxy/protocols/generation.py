"""Which task a request belongs to, and what it asks of that task."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field

from fairshot_core.config import validate
from fairshot_core.config.schema import SHOW_THE_PROMPT
from fairshot_core.config.values import Count, Section
from fairshot_core.errors import ConfigError
from fairshot_proxy.backends.base import Caller
from fairshot_proxy.backends.parameters import with_parameters
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import RefusedError, invalid_request, unsupported
from fairshot_proxy.metadata import groups_in_json, reference_in_header, reference_in_json
from fairshot_proxy.payloads import Json, as_object, as_text, without
from fairshot_proxy.prompts.shapes import shape_for
from fairshot_proxy.query import Query
from fairshot_proxy.wire import WireFormat


class Options(Section):
    """The request's `fairshot` field."""

    group: Any = None
    reference: Any = None
    replay: bool | None = Field(default=None, strict=True)
    explain: bool | None = Field(default=None, strict=True)
    leave_out: bool | None = Field(default=None, strict=True)
    text: str | None = None
    strategy: str | None = None
    k: Count | None = None
    seed: Count | None = None
    sample: Count | None = None
    setup: dict[str, Any] | None = None

    @cached_property
    def overrides(self) -> Json:
        short = {"strategy": self.strategy, "k": self.k, "seed": self.seed}
        return (self.setup or {}) | {key: it for key, it in short.items() if it is not None}

    @cached_property
    def is_replay(self) -> bool:
        tweaked = any(it is not None for it in (self.sample, self.leave_out, self.text, self.setup))
        return bool(self.replay or self.explain or self.overrides or tweaked)


_NO_OPTIONS = Options()


@dataclass(slots=True)
class Incoming:
    """A request on one of the generation routes."""

    wire: WireFormat
    body: Json
    headers: Mapping[str, str]
    caller: Caller


def task_in_body(deployment: Deployment, request: Incoming) -> Setup | None:
    """The task that the `model` names, or else the first whose `match` fits the message."""
    if setup := deployment.setups.get(as_text(request.body.get("model"))):
        return setup
    message = request.wire.user_text(request.body) or ""
    for setup in deployment.setups.values():
        if (setup.text_in(message) or "").strip():
            return setup
    return None


def options_of(request: Incoming) -> Options:
    given = request.body.get("fairshot")
    try:
        return _NO_OPTIONS if given is None else validate(Options, given, source="fairshot")
    except ConfigError as error:
        raise RefusedError(400, "invalid_override", str(error), param="fairshot") from None


async def query_for(
    deployment: Deployment, setup: Setup, request: Incoming, options: Options, reply_id: str
) -> Query:
    wire, replay = request.wire, options.is_replay
    # A gateway behind Fairshot may unpack `extra_body`.
    for fields in (request.body, as_object(request.body.get("extra_body"))):
        for name in filter(fields.__contains__, SHOW_THE_PROMPT):
            # `prompt_logprobs = 0` asks for the prompt's tokens too.
            if fields[name] is not None and fields[name] is not False:
                raise unsupported(f"`{name}` would show the task's examples. Leave it out.", name)
    if request.body.get("background"):
        raise unsupported("A task must see the answer, so it takes no `background`.", "background")
    if not isinstance(request.body.get("stream"), bool | None):
        raise invalid_request("`stream` must be true or false.", "stream")
    setup = await deployment.variant(setup, options.overrides)

    message = wire.user_text(request.body) or ""
    cut_out = setup.text_in(message)
    text = message if cut_out is None else cut_out
    if not text.strip():
        raise invalid_request(
            f"The task {setup.name!r} found no text to classify. Send one text a request, as the "
            "last user message (or as the `prompt`)."
        )
    if not replay:
        setup = deployment.rolled_out(setup, text)

    if options.group is not None:
        groups = setup.groups.of(groups_in_json(options.group))
    else:
        groups = setup.groups.in_header(request.headers.get("x-fairshot-group", ""))
    if options.reference is not None:
        reference = reference_in_json(options.reference)
    else:
        reference = reference_in_header(request.headers.get("x-fairshot-reference", ""))
    # Only the application's own words can ask for a shape: never the text to classify.
    pattern = None if cut_out is None else setup.task.match
    own_words = "\n".join(filter(None, [wire.instructions(request.body), pattern]))
    directives = {it.strip() for it in request.headers.get("cache-control", "").lower().split(",")}
    storable = "no-store" not in directives
    body = without(request.body, "fairshot")
    structure = wire.structure(with_parameters(wire, body, setup.task.parameters))
    own_text = text if options.text is None else options.text
    leaves_out = replay and options.leave_out is not False and setup.selector.holds(own_text)
    return Query(
        id=reply_id,
        setup=setup,
        wire=wire,
        body=body,
        caller=request.caller,
        text=text,
        wording=None if cut_out is None else setup.wording,
        shape=shape_for(structure, own_words, text, setup.vocabulary, setup.task),
        groups=groups,
        reference=reference,
        plan=setup.plan(groups),
        replay=replay,
        own_text=own_text,
        leave_out=leaves_out,
        sample=options.sample or 0,
        read_cache=storable and "no-cache" not in directives,
        write_cache=storable,
    )
