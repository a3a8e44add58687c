"""`ask`, confidence, `unsure_below` and spot checks, as callers and operators see them."""

import json
from contextlib import ExitStack
from typing import Literal

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel
from support.embedders import FakeEmbedder
from support.proxy import POOL, running, unused_url, user, write_config
from support.upstream import eventually

from fairshot_core.config import load_config
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.cascade import Cascade
from fairshot_selectors.decision.rule import Calibration, Rule, Weights, write_rule

SURE = "Please send my money back for the chair"
UNSURE = "Zzz"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TEAM = {"type": "object", "properties": {"team": {"enum": ["billing", "refund"]}}}
TOOL = {"type": "function", "function": {"name": "route", "parameters": TEAM}}
CASCADE = 'ask = "when-unsure"\nspot_check = 0\n'


class Team(BaseModel):
    team: Literal["Billing", "Refund"]
    confidence: float


def schema(**properties):
    shape = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": shape}}


@pytest.fixture(autouse=True)
def _embedder(monkeypatch):
    embedder = FakeEmbedder()
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: embedder)


@pytest.fixture
def serving(tmp_path, upstream):
    """The rule follows the backend's `billing`, at odds of e² to 1, or e to 1 once calibrated."""

    def start(task=CASCADE, *, url=upstream.url, served_pool=POOL, **more):
        setup = Deployment(load_config(write_config(tmp_path, url, **more))).setups["tickets"]
        halved = Calibration(slope=0.5, offsets=(0, 0))
        rule = Rule(
            prompt=setup.prompt_hash,
            embedder=setup.selector.embedder_identity,
            labels=("billing", "refund"),
            for_answers=Weights(backend=2, vote=0, probe=0, offsets=(0, 0), calibration=halved),
            pool_alone=Weights(backend=0, vote=0, probe=2, offsets=(0, 0)),
            cascade=Cascade(
                0.9, 0.05, setup.selector.fingerprint, 0.04, (("group", "German", 0.07),)
            ),
        )
        write_rule(tmp_path / "a.rule", rule)
        config = write_config(
            tmp_path, url, task=f'rule = "a.rule"\n{task}', pool=served_pool, **more
        )
        return stack.enter_context(running(config))

    with ExitStack() as stack:
        yield start


def test_a_decision_under_a_rule_has_its_calibrated_confidence_everywhere(serving):
    proxy = serving("")
    reply = proxy.post(SURE)
    told = reply.json()["fairshot"]
    assert told["rule"]["scores"]["billing"] == pytest.approx(0.8808, abs=1e-4)
    assert told["confidence"] == pytest.approx(0.7311, abs=1e-4)
    assert (told["labels"], told["source"], told["asked"]) == (["billing"], "combined", True)
    assert float(reply.headers["x-fairshot-confidence"]) == told["confidence"]
    [row] = proxy.ledger()
    assert (row["confidence"], row["backend_label"]) == (told["confidence"], "billing")


def test_without_a_rule_there_is_no_confidence(start):
    reply = start().post(SURE)
    assert reply.json()["fairshot"]["confidence"] is None
    assert "x-fairshot-confidence" not in reply.headers


@pytest.mark.parametrize(("least", "status"), [(0.73, "ok"), (0.74, "unsure")])
def test_an_unsure_decision_keeps_its_label_and_is_marked(serving, least, status):
    proxy = serving(f"unsure_below = {least}")
    reply = proxy.post(SURE, headers={"x-fairshot-group": "German"})
    assert reply.json()["choices"][0]["message"]["content"] == "billing"
    assert reply.json()["fairshot"]["status"] == reply.headers["x-fairshot-status"] == status
    [row] = proxy.ledger()
    assert (row["status"], row["outcome"]) == (status, "ok")
    assert proxy.metric("fairshot_unsure_total", group="German") == (status == "unsure" or None)


def test_a_label_with_no_confidence_is_not_passed_off_as_sure(start, upstream):
    proxy = start("unsure_below = 0.5")
    assert proxy.account(SURE)["status"] == "unsure"
    upstream.says = "No idea."
    assert proxy.account(UNSURE)["status"] == "unparsed"


def test_the_pool_answers_what_it_is_sure_of_whatever_the_group_or_the_cache(serving, upstream):
    proxy = serving()
    asked = proxy.account(UNSURE)
    assert (asked["source"], asked["asked"], len(upstream.received)) == ("combined", True, 1)
    proxy.account(SURE, fairshot={"setup": {"ask": "always"}})  # It is now in the cache.
    told = proxy.account(SURE)
    assert (told["label"], told["source"], told["asked"]) == ("refund", "pool", False)
    assert (told["shots"], told["cache"], told["confidence"] >= 0.9) == ([], "bypass", True)
    assert proxy.account(SURE, headers={"x-fairshot-group": "German"}) == told
    assert len(upstream.received) == 2
    assert [row["asked"] for row in proxy.ledger()] == [True, False, False]
    assert proxy.metric("fairshot_cache_lookups_total") == 1


@pytest.mark.parametrize("task", [CASCADE, 'ask = "never"'])
def test_a_pool_answer_is_a_whole_reply_on_every_route(serving, task):
    client = serving(task, url=unused_url()).client()
    chat, raw = {"model": "m", "messages": user(SURE)}, client.with_raw_response
    whole = ChatCompletion.model_validate_json(raw.chat.completions.create(**chat, n=2).text)
    assert [choice.message.content for choice in whole.choices] == ["refund"] * 2
    legacy = Completion.model_validate_json(raw.completions.create(model="m", prompt=SURE).text)
    response = Response.model_validate_json(raw.responses.create(model="m", input=SURE).text)
    assert legacy.choices[0].text == response.output_text == "refund"
    assert {reply.usage.total_tokens for reply in (whole, legacy, response)} == {0}

    with client.chat.completions.stream(**chat, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert (streamed.choices[0].message.content, streamed.usage.total_tokens) == ("refund", 0)
    chunks = client.completions.create(model="m", prompt=SURE, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "refund"
    with client.responses.stream(model="m", input=SURE, text_format=Team) as stream:
        assert stream.get_final_response().output_parsed.team == "Refund"

    parsed = client.chat.completions.parse(**chat, response_format=Team)
    given = parsed.choices[0].message.parsed
    assert given.confidence == pytest.approx(parsed.fairshot["confidence"], abs=0.001)
    called = client.chat.completions.create(**chat, tools=[TOOL], tool_choice="required")
    [call] = called.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "route",
        {"team": "refund"},
    )


@pytest.mark.parametrize(
    "more",
    [
        {"messages": user([{"type": "text", "text": SURE}, IMAGE])},
        {"messages": [*user([IMAGE]), *user(SURE)]},
        {"messages": [*user(SURE), {"role": "tool", "tool_call_id": "a", "content": "Paid."}]},
        {"response_format": schema(label={"type": "string"}, reason={"type": "string"})},
        {"response_format": schema(label={"type": "string"}, urgent={"type": "boolean"})},
        {"response_format": schema(label={"enum": ["billing"]})},
        {
            "response_format": schema(
                label={"type": "string"}, refund_probability={"type": "number"}
            )
        },
        {
            "messages": [
                *user("Is this about my card?"),
                {"role": "assistant", "content": "Say."},
                *user(SURE),
            ]
        },
        {"messages": user(f"{SURE}. " * 60)},
        {"logprobs": True},
        {"tools": [TOOL]},
    ],
)
def test_a_request_that_needs_more_than_a_label_goes_to_the_backend(serving, upstream, more):
    assert serving().account(SURE, **more)["asked"]
    assert len(upstream.received) == 1


def test_an_applications_own_examples_are_no_reason_to_ask(serving):
    example = [*user("Charged twice"), {"role": "assistant", "content": "billing"}]
    assert not serving().account(messages=[*example, *user(SURE)])["asked"]


def test_the_pool_model_has_no_say_on_what_it_cannot_see(serving, upstream):
    shown = {"messages": user([{"type": "text", "text": SURE}, IMAGE])}
    proxy = serving('on_error = "pool"')
    told = proxy.account(**shown)
    assert (told["source"], told["confidence"], told["warnings"]) == (
        "backend",
        None,
        ["rule_skipped"],
    )
    upstream.fails(503, {"error": {"message": "Down."}})
    assert proxy.post(**shown, temperature=0).status_code == 503
    rescued = proxy.account(SURE)
    assert (rescued["label"], rescued["asked"], rescued["confidence"] > 0.9) == (
        "refund",
        True,
        True,
    )


@pytest.mark.parametrize("backend", ["", '[backends.a]\nmodel = "m"\napi_key_env = "NOT_SET"'])
def test_never_needs_no_backend_key_model_or_rule(tmp_path, monkeypatch, backend):
    monkeypatch.setattr("fairshot_proxy.backends.embedded.model.EmbeddedModel.load", None)
    config = write_config(tmp_path, None)
    config.write_text(f'{backend}\n[tasks.tickets]\npool = "pool.csv"\nask = "never"\nrollout = 0')
    with running(config) as proxy:
        assert proxy.account(SURE)["label"] == "refund"
        assert proxy.account(UNSURE)["confidence"] < proxy.account(SURE)["confidence"]
        explained = proxy.post(SURE, fairshot={"explain": True}).json()
        assert (explained["pool_answer"]["label"], explained["request"]) == ("refund", None)
        for more, cause in [
            ({"messages": user([{"type": "text", "text": SURE}, IMAGE])}, "attachment"),
            ({"response_format": schema(label={}, age={"type": "integer"})}, "only give a label"),
        ]:
            refusal = proxy.post(SURE, **more)
            assert (refusal.status_code, cause in refusal.text) == (400, True)


def test_under_never_a_rule_outlives_its_backend(serving, tmp_path):
    told = serving('ask = "never"').account(SURE)
    config = tmp_path / "fairshot.toml"
    config.write_text('[tasks.tickets]\npool = "pool.csv"\nask = "never"\nrule = "a.rule"')
    with running(config) as proxy:
        alone = proxy.account(SURE)
    assert (alone["confidence"], "warnings" in alone) == (told["confidence"], False)


def test_an_unchecked_cascade_pauses_and_says_so(serving, upstream):
    proxy = serving(served_pool=POOL[1:])
    told = proxy.account(SURE)
    assert (told["source"], told["warnings"]) == ("combined", ["cascade_paused"])
    assert proxy.metric("fairshot_cascade_paused") == 1
    assert "--cascade" in proxy.http.get("/tasks/tickets").json()["cascade"]["paused"]
    assert "The cascade is paused" in proxy.http.get("/dashboard").text


def test_a_replay_takes_the_cascade_only_with_its_rule_and_is_never_checked(serving, upstream):
    proxy = serving('ask = "when-unsure"\nspot_check = 1')
    assert not proxy.account(SURE, fairshot={"seed": 3, "pool_only": True})["asked"]
    refusal = proxy.post(UNSURE, fairshot={"pool_only": True})
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (409, "backend_needed")
    other = proxy.account(SURE, fairshot={"k": 2})
    assert (other["source"], "warnings" in other, len(upstream.received)) == ("backend", False, 1)


def test_spot_checks_are_counted_by_group_against_what_was_certified(serving, upstream):
    prices = "input_price = 1000\noutput_price = 0"
    proxy = serving('ask = "when-unsure"\nspot_check = 1', backend=prices)
    for group, text in [("German", SURE), ("German", "My card was charged twice"), ("Thai", SURE)]:
        assert not proxy.account(text, headers={"x-fairshot-group": group})["asked"]
    eventually(lambda: [row["checked_label"] for row in proxy.ledger()] == ["billing"] * 3)

    def by(name, *keys):
        return {tuple(map(each.labels.get, keys)): each.value for each in proxy.samples(name)}

    assert by("fairshot_spot_checks_total", "group", "result") == {
        ("German", "agreed"): 1,
        ("German", "disagreed"): 1,
        ("Thai", "agreed"): 0,
        ("Thai", "disagreed"): 1,
    }
    assert by("fairshot_certified_disagreement", "group") == {("German",): 0.07, ("Thai",): 0.04}
    assert by("fairshot_decisions_total", "group", "asked") == {
        ("German", "no"): 2,
        ("Thai", "no"): 1,
    }
    assert [row["label"] for row in proxy.ledger()] == ["refund", "billing", "refund"]
    page = proxy.http.get("/dashboard").text
    assert "1 of 2 checks" in page
    assert "saved 0 calls" in page


def test_no_caller_waits_for_a_spot_check_or_hears_of_its_failure(serving):
    proxy = serving('ask = "when-unsure"\nspot_check = 1', url=unused_url(), backend="retries = 0")
    assert "warnings" not in proxy.account(SURE)
    eventually(lambda: proxy.metric("fairshot_backend_errors_total") == 1)
    assert proxy.metric("fairshot_spot_checks_total") is None


def test_savings_are_counted_at_the_mean_of_the_calls_that_were_made(serving):
    proxy = serving(backend="input_price = 1000000\noutput_price = 0")
    tokens = proxy.post(UNSURE).json()["usage"]["prompt_tokens"]
    for _ in range(3):
        proxy.post(SURE)
    assert proxy.metric("fairshot_pool_answers_total") == 3
    assert proxy.metric("fairshot_pool_saved_dollars_total") == pytest.approx(3 * tokens)
    page = proxy.http.get("/dashboard").text
    assert "75.0%" in page
    assert f"${3 * tokens:,.2f}" in page
