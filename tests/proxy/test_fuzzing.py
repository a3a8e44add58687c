"""Nothing that a client or a backend sends gives a 500. The generators are seeded."""

import copy
import json

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import upstream as wire
from support.proxy import running, user, write_config

SEEDED = settings(
    max_examples=250,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

SCHEMA = {
    "type": "object",
    "properties": {
        "team": {"anyOf": [{"$ref": "#/$defs/Team"}, {"type": "null"}]},
        "more": {"type": ["array", "null"], "items": {"$ref": "#"}},
    },
    "required": ["team"],
    "$defs": {"Team": {"type": "string", "enum": ["billing", "refund"]}},
}
OPTIONS = {"group": {"a": "b"}, "k": 2, "setup": {"template": "{text}", "answers": {"refund": "r"}}}
PARTS = [{"type": "text", "text": "Sort: x"}, {"type": "input_image", "image_url": "data:,"}]
FUNCTION = {"name": "route", "parameters": SCHEMA}
REQUESTS = [
    ("chat/completions", {"messages": [{"role": "system", "content": "JSON"}, *user(PARTS)]}),
    ("chat/completions", {"messages": user("x"), "fairshot": OPTIONS, "stream": True}),
    (
        "chat/completions",
        {
            "messages": user("x"),
            "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
            "stream": True,
            "stream_options": {"include_usage": True},
        },
    ),
    (
        "chat/completions",
        {
            "messages": user("x"),
            "tools": [{"type": "function", "function": FUNCTION}],
            "tool_choice": {"type": "function", "function": {"name": "route"}},
        },
    ),
    (
        "responses",
        {
            "model": "tickets",
            "instructions": "x",
            "input": [{"type": "function_call", "call_id": "c"}, *user(PARTS)],
            "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
            "tools": [{"type": "function", **FUNCTION}],
            "previous_response_id": None,
            "stream": True,
        },
    ),
    ("completions", {"model": "tickets", "prompt": ["Sort: x"], "logprobs": 0, "stream": False}),
    ("feedback", [{"id": "fs-00", "label": "refund", "group": {"a": "b"}}]),
]
REPLIES = [
    ("chat/completions", wire.chat("refund", refusal=None)),
    ("chat/completions", wire.chat("{}", REQUESTS[3][1])),
    ("chat/completions", wire.chat_chunks("refund", {})[:-1]),
    ("chat/completions", wire.chat_chunks("{}", REQUESTS[3][1])[:-1]),
    ("responses", wire.response("refund", {})),
    ("responses", wire.response_events("refund", {})),
    ("completions", wire.completion("refund")),
]

TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
WORDS = st.sampled_from(["user", "refund", "text", "array", "#", "{text}", "required", "message"])
ANYTHING = st.recursive(
    SCALARS | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT | WORDS, inner, max_size=2),
    max_leaves=3,
)


def places(document):
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


@st.composite
def damaged(draw, samples):
    """A valid sample with one to three values replaced or removed, so that it gets far."""
    route, document = copy.deepcopy(draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(1, 3))):
        if found := list(places(document)):
            parent, key = found[draw(st.integers(0, len(found) - 1))]
            if draw(st.integers(0, 4)):
                parent[key] = draw(ANYTHING)
            else:
                del parent[key]
    return route, document


@pytest.fixture(scope="module")
def backend():
    with wire.Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module", params=["", 'routes = ["chat"]'])
def proxy(request, backend, tmp_path_factory):
    task = 'match = "Sort: {text}"\nreply = "label"\nattribute_prompt = true'
    folder = tmp_path_factory.mktemp("fuzzing")
    with running(write_config(folder, backend.url, task=task, backend=request.param)) as proxy:
        yield proxy


def answer_whatever_is_asked(backend):
    async def handler(received):
        reply = wire.response("refund", {}) if "responses" in received.path else wire.chat("refund")
        return wire.web.json_response(reply | wire.completion("refund") | reply)

    backend.reset()
    backend.handler = handler


@SEEDED
@given(damaged(REQUESTS), st.sampled_from(["/tasks/tickets/v1", "/v1"]))
def test_damaged_requests(proxy, backend, case, root):
    answer_whatever_is_asked(backend)
    route, body = case
    reply = proxy.http.post(f"{root}/{route}", content=json.dumps(body))
    assert reply.status_code != 500


@SEEDED
@given(
    st.sampled_from(["x-fairshot-group", "x-fairshot-task", "authorization", "content-type"]),
    st.binary(max_size=12).map(lambda raw: bytes(it for it in raw if it > 32 and it != 127)),
    st.text("%./ae25?=&;é", max_size=8),
)
def test_odd_headers_and_paths(proxy, backend, name, value, path):
    answer_whatever_is_asked(backend)
    assert proxy.post(headers={name: value}).status_code != 500
    assert proxy.http.post(f"/v1/x{path}", headers={name: value}).status_code != 500


@SEEDED
@given(damaged(REPLIES), st.booleans(), st.booleans())
def test_damaged_replies(proxy, backend, case, stream, relayed):
    route, sent = case
    backend.reset()
    backend.streams(sent) if isinstance(sent, list) else backend.sends(sent or {"a": 1})
    text = {"responses": {"input": "x"}, "completions": {"prompt": "x"}}
    body = text.get(route, {"messages": user("x")}) | {"stream": stream}
    body["fairshot"] = {"setup": {"reply": "original"}} if relayed else None
    reply = proxy.http.post(
        f"{proxy.url}/{route}", json=body, headers={"cache-control": "no-cache"}
    )
    assert reply.status_code in (200, 502)


def test_every_documented_operation(proxy, backend):
    answer_whatever_is_asked(backend)
    config = schemathesis.Config.from_dict({"parameters": {"path.task": "tickets"}})
    api = schemathesis.openapi.from_url(f"{proxy.origin}/openapi.json", config=config)
    operations = [result.ok() for result in api.get_all_operations()]
    statuses = set()

    @settings(SEEDED, max_examples=15)
    @given(st.data())
    def exercise(operation, mode, data):
        case = data.draw(operation.as_strategy(generation_mode=mode))
        status = case.call(headers={"x-fairshot-task": "tickets"}).status_code
        assert status != 500
        statuses.add(status)

    for operation in operations:
        exercise(operation, schemathesis.GenerationMode.POSITIVE)
        if operation.method == "post" and "{task}" not in operation.path:
            exercise(operation, schemathesis.GenerationMode.NEGATIVE)
    assert {200, 400} <= statuses
