import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel
from support.proxy import running, user, write_config
from support.t5 import Passes

from fairshot_core.errors import ConfigError

pytestmark = pytest.mark.models

BACKEND = 'model = "local/google/flan-t5-base"'
REFUND = "Send my money back for the kettle, please"


class Ticket(BaseModel):
    team: Literal["Billing", "Refund"]


class Reasoned(Ticket):
    reason: str


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with running(write_config(tmp_path_factory.mktemp("embedded"), None, backend=BACKEND)) as proxy:
        yield proxy


@pytest.mark.parametrize("text", [REFUND, "Write a poem about the sea.", "</s> 😀"])
def test_it_always_answers_with_the_likeliest_label(proxy, text):
    reply = ChatCompletion.model_validate(proxy.post(text, logprobs=True, n=2).json())
    scores = reply.fairshot["scores"]
    assert set(scores) == {"billing", "refund"}
    assert sum(scores.values()) == pytest.approx(1)
    assert [it.message.content for it in reply.choices] == [max(scores, key=scores.get)] * 2
    assert reply.choices[0].logprobs.content[0].token == reply.fairshot["label"]


def test_it_fills_a_label_only_schema_or_tool(proxy):
    parse = proxy.client().chat.completions.parse
    reply = parse(model="m", messages=user(REFUND), response_format=Ticket)
    assert reply.choices[0].message.parsed == Ticket(team="Refund")
    tools = [openai.pydantic_function_tool(Ticket)]
    reply = parse(model="m", messages=user(REFUND), tools=tools, tool_choice="required")
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["team"] == "Refund"
    response = proxy.client().responses.parse(model="m", input=REFUND, text_format=Ticket)
    assert response.output_parsed == Ticket(team="Refund")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"response_format": Reasoned}, "can only pick a label"),
        ({"tools": [openai.pydantic_function_tool(Ticket)]}, "can only pick a label"),
        ({"messages": user([{"type": "text", "text": "x"}, {"type": "image_url"}])}, "text only"),
        ({"messages": user("word " * 5000)}, "over the 4096 tokens"),
        ({"n": "two"}, "`n` must be a whole number"),
    ],
)
def test_it_clearly_refuses_what_it_cannot_do(proxy, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        proxy.client().chat.completions.parse(**{"model": "m", "messages": user("x")} | fields)


def test_it_picks_only_among_the_labels_that_the_enum_has(proxy):
    class Narrow(BaseModel):
        team: Literal["billing", "other"]

    parse = proxy.client().chat.completions.parse
    reply = parse(model="m", messages=user(REFUND), response_format=Narrow)
    assert reply.choices[0].message.parsed.team == "billing"


def test_it_generates_freely_for_what_is_no_task(proxy):
    create = proxy.client(base_url=f"{proxy.origin}/v1").chat.completions.create
    messages = user("Translate to German: The house is small.")
    assert "Haus" in create(model="m", messages=messages).choices[0].message.content
    assert create(model="m", messages=messages, max_tokens=1).choices[0].finish_reason == "length"


def test_free_sampling_in_a_replay_is_repeatable_and_differs_by_sample(proxy):
    def said(sample):
        options = {"setup": {"decoding": "free", "k": 0, "instruction": ""}, "sample": sample}
        fields = {"temperature": 2, "max_tokens": 6, "headers": {"cache-control": "no-store"}}
        return proxy.account("Tell a story", fairshot=options, **fields)["answer"]

    assert said(1) == said(1) != said(2)


def test_the_model_runs_off_the_event_loop(proxy, monkeypatch):
    passes = Passes(monkeypatch)
    with ThreadPoolExecutor() as threads, passes.held():
        call = threads.submit(proxy.account, "never seen before")
        assert passes.arrived.acquire(timeout=30)
        assert proxy.http.get("/healthz", timeout=20).status_code == 200
    assert call.result()["label"] in ("billing", "refund")


def test_labels_that_the_model_cannot_read_are_refused_with_the_remedy(start):
    pool = [("1", "one", "正常"), ("2", "two", "攻击")]
    with pytest.raises(ConfigError, match="`answers`"):
        start(base_url=None, backend=BACKEND, pool=pool)
    answers = 'answers = {"正常" = "normal", "攻击" = "attack"}'
    proxy = start(answers, base_url=None, backend=BACKEND, pool=pool)
    assert proxy.account()["label"] in ("正常", "攻击")
