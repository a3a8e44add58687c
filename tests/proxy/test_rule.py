import json
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel
from support.embedders import FakeEmbedder
from support.proxy import POOL, running, unused_url, user, write_config

from fairshot_core.config import load_config
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import Rule, Weights, read_rule, write_rule

NEW_REASON = "Decided from labelled examples."
REFUND = "Please send my money back for the chair"
CHARGE = "My card was charged twice last week"
BY_VOTE = Weights(backend=0, vote=1, probe=0, offsets=(0, 0))


class Ticket(BaseModel):
    reason: str
    team: Literal["Billing", "Refund"]


@pytest.fixture
def embedder(monkeypatch):
    embedder = FakeEmbedder()
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: embedder)
    return embedder


@pytest.fixture
def ruled(tmp_path, upstream, embedder):
    """The backend always says `billing`. The vote outweighs its answer, but not its certainty."""

    def start(task="", url=upstream.url, silence=None, **more):
        config = write_config(tmp_path, url, task=task, **more)
        rule = Rule(
            prompt=Deployment(load_config(config)).setups["tickets"].prompt_hash,
            labels=("billing", "refund"),
            for_answers=Weights(backend=0.1, vote=1, probe=0, offsets=(0, 0)),
            for_probabilities=Weights(backend=1, vote=1, probe=0, offsets=(0, 0)),
            for_silence=silence,
        )
        write_rule(tmp_path / "a.rule", rule)
        write_config(tmp_path, url, task=f'rule = "a.rule"\n{task}', **more)
        return stack.enter_context(running(config))

    upstream.reset()
    with ExitStack() as stack:
        yield start


def chat_reply(message, **choice):
    message = {"role": "assistant", "content": None} | message
    return {"choices": [{"message": message, "finish_reason": "stop"} | choice]}


def test_a_changed_label_says_so_and_is_what_the_ledger_gets(ruled):
    proxy = ruled('answers = { refund = "money" }')
    changed, kept = proxy.post(REFUND), proxy.post(CHARGE)
    assert ChatCompletion.model_validate(changed.json()).choices[0].message.content == "money"
    account = changed.json()["fairshot"]
    assert (account["label"], changed.headers["x-fairshot-label"]) == ("refund", "refund")
    assert (account["rule"]["changed"], account["rule"]["backend_label"]) == (True, "billing")
    assert changed.headers["x-fairshot-rule"] == "changed"
    assert not kept.json()["fairshot"]["rule"]["changed"]
    assert "x-fairshot-rule" not in kept.headers
    assert [row["label"] for row in proxy.ledger()] == ["refund", "billing"]


def test_the_ledger_keeps_each_decisions_source_status_and_scores(ruled, upstream):
    proxy = ruled()
    told = proxy.account(REFUND)["rule"]["scores"]
    upstream.says = "I cannot tell."
    proxy.post(CHARGE)
    upstream.fails(500, {"error": {"message": "Down."}})
    proxy.post("Is anybody there?")
    decided, unread, failed = proxy.ledger()
    assert (decided["status"], decided["source"]) == ("ok", "combined")
    assert json.loads(decided["scores"]) == told
    assert (unread["status"], unread["source"], unread["scores"]) == ("unparsed", "backend", None)
    assert (failed["outcome"], failed["status"], failed["source"]) == ("error", None, None)


def test_the_group_changes_nothing_and_a_hit_does_not_search(ruled, upstream, monkeypatch):
    proxy = ruled()
    first = proxy.account(REFUND, headers={"x-fairshot-group": "English"})
    unstored = {"x-fairshot-group": "German", "cache-control": "no-store"}
    assert proxy.account(REFUND, headers=unstored)["rule"] == first["rule"]
    monkeypatch.setattr(PoolModel, "evidence", None)
    assert proxy.account(REFUND) == first | {"cache": "hit"}


def test_streams_and_every_route_carry_the_rules_label(ruled):
    client = ruled().client()
    chunks = client.chat.completions.create(model="m", messages=user(REFUND), stream=True)
    assert "".join(it.choices[0].delta.content or "" for it in chunks) == "refund"
    assert client.completions.create(model="m", prompt=REFUND).choices[0].text == "refund"
    with client.responses.stream(model="m", input=REFUND) as stream:
        assert stream.get_final_response().output_text == "refund"


def test_a_structured_answer_keeps_its_fields_and_the_schemas_spelling(ruled, upstream):
    upstream.says = json.dumps({"reason": "billing", "team": "Billing"})
    client, expected = ruled().client(), Ticket(reason=NEW_REASON, team="Refund")
    reply = client.chat.completions.parse(model="m", messages=user(REFUND), response_format=Ticket)
    assert reply.choices[0].message.parsed == expected
    assert client.responses.parse(model="m", input=REFUND, text_format=Ticket).output_parsed == (
        expected
    )


def test_a_tool_call_stays_one(ruled, upstream):
    proxy, arguments = ruled(), '{"reason": "é", "team": "Billing"}'
    tool = {"name": "route", "parameters": Ticket.model_json_schema()}
    call = {"id": "c", "type": "function", "function": {"name": "route", "arguments": arguments}}
    upstream.sends(chat_reply({"tool_calls": [call]}))
    tools = [{"type": "function", "function": tool}]
    message = proxy.post(REFUND, tools=tools, tool_choice="required").json()["choices"][0][
        "message"
    ]
    assert message["content"] is None
    expected = {"reason": NEW_REASON, "team": "Refund"}
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == expected

    item = {"type": "function_call", "call_id": "c", "name": "route", "arguments": arguments}
    upstream.sends({"id": "r", "status": "completed", "output": [item]})
    reply = proxy.client().responses.create(
        model="m", input=REFUND, tools=[{"type": "function", **tool}], tool_choice="required"
    )
    assert json.loads(reply.output[0].arguments) == expected


@pytest.mark.parametrize("said", ['"billing"', '[ "billing" ]'])
def test_json_that_is_no_object_stays_json(ruled, upstream, said):
    upstream.says = said
    reply = ruled().post(REFUND, response_format={"type": "json_object"}).json()
    assert reply["choices"][0]["message"]["content"] == said.replace("billing", "refund")


def test_a_label_that_the_schema_lacks_is_never_chosen(ruled, upstream):
    upstream.says = '{"label": "billing"}'
    schema = {"type": "object", "properties": {"label": {"enum": ["billing"]}}}
    asked = {"type": "json_schema", "json_schema": {"name": "t", "schema": schema}}
    assert ruled().account(REFUND, response_format=asked)["label"] == "billing"


@pytest.mark.parametrize(("other", "label"), [(-0.9, "refund"), (-20, "billing")])
def test_probabilities_count_and_stale_logprobs_go(ruled, upstream, other, label):
    tokens = [{"token": "billing", "logprob": -0.5}, {"token": "refund", "logprob": other}]
    logprobs = {"content": [tokens[0] | {"top_logprobs": tokens}]}
    upstream.sends(chat_reply({"content": "billing"}, logprobs=logprobs))
    choice = ruled().post(REFUND).json()["choices"][0]
    assert choice["message"]["content"] == label
    assert choice["logprobs"] == (logprobs if label == "billing" else None)


def test_each_choice_is_ruled_on_and_one_without_a_label_is_left(ruled, upstream):
    said = ["I cannot tell", "billing"]
    upstream.sends({"choices": [chat_reply({"content": it})["choices"][0] for it in said]})
    reply = ruled().post(REFUND, n=2).json()
    assert [it["message"]["content"] for it in reply["choices"]] == ["I cannot tell", "refund"]
    assert reply["fairshot"]["label"] is None


def test_a_fallbacks_answer_is_not_ruled_on(ruled, upstream):
    spare = f'[backends.spare]\nmodel = "other"\nbase_url = "{upstream.url}"'
    proxy = ruled(url=unused_url(), backend='fallbacks = "spare"\nretries = 0', rest=spare)
    account = proxy.account(REFUND)
    assert (account["label"], account["warnings"]) == ("billing", ["rule_skipped"])


def test_a_broken_rule_costs_no_live_answer_and_fails_a_replay(ruled, embedder):
    proxy = ruled()
    embedder.embed = None
    assert proxy.account(REFUND)["warnings"] == ["rule_skipped"]
    assert proxy.post(REFUND, fairshot={"replay": True}).status_code == 503


def test_only_the_tasks_own_set_up_has_the_rule_and_answers_are_shared(ruled, upstream):
    proxy = ruled()
    own = proxy.account(REFUND, fairshot={"k": 4})
    off = proxy.account(REFUND, fairshot={"setup": {"rule": False}})
    assert (own["label"], off["label"], off["cache"]) == ("refund", "billing", "hit")
    assert own["setup"] != off["setup"]
    assert proxy.account(REFUND, fairshot={"k": 2})["label"] == "billing"
    assert proxy.post(REFUND, fairshot={"setup": {"rule": "a.rule"}}).status_code == 400


def restarted(tmp_path, upstream, task="", **changes):
    changes = {"base_url": upstream.url, "task": f'rule = "a.rule"\n{task}'} | changes
    return running(write_config(tmp_path, **changes))


@pytest.mark.parametrize(
    "change",
    [
        {"task": "k = 2"},
        {"task": 'instruction = "Pick a team."'},
        {"pool": [*POOL, ("s1", "Where is my parcel?", "shipping", "English", "")]},
    ],
)
def test_a_stale_rule_is_left_out_with_a_warning_and_a_gauge(ruled, tmp_path, upstream, change):
    assert ruled().metric("fairshot_rule_stale", task="tickets") == 0
    with restarted(tmp_path, upstream, **change) as proxy:
        account = proxy.account(REFUND)
        assert (account["label"], account["source"]) == ("billing", "backend")
        assert account["warnings"] == ["rule_stale"]
        assert proxy.metric("fairshot_rule_stale", task="tickets") == 1


def test_after_a_pool_edit_the_rule_holds_and_weighs_the_new_pool(ruled, tmp_path, upstream):
    assert ruled('strategy = "zero-shot"').account(REFUND)["label"] == "refund"
    swap = {"billing": "refund", "refund": "billing"}
    swapped = [(*row[:2], swap[row[2]], *row[3:]) for row in POOL]
    with restarted(tmp_path, upstream, 'strategy = "zero-shot"', pool=swapped) as proxy:
        accounts = [proxy.account(text) for text in (REFUND, CHARGE)]
    assert [(each["label"], each["source"]) for each in accounts] == [
        ("billing", "combined"),
        ("refund", "combined"),
    ]
    assert (accounts[0]["cache"], len(upstream.received)) == ("hit", 2)


def test_a_first_format_rule_outlives_a_pool_edit_too(ruled, tmp_path, upstream):
    ruled()
    path = tmp_path / "a.rule"
    setup = Deployment(load_config(tmp_path / "fairshot.toml")).setups["tickets"]
    write_rule(path, replace(read_rule(path), prompt="", setup=setup.answers_hash))
    for change, source in [
        ({}, "combined"),
        ({"pool": POOL[1:]}, "combined"),
        ({"task": "k = 2"}, "backend"),
    ]:
        with restarted(tmp_path, upstream, **change) as proxy:
            assert proxy.account(REFUND)["source"] == source


def test_pool_add_keeps_a_first_format_rule_that_was_never_served(ruled, tmp_path, upstream, cli):
    ruled()
    path, config = tmp_path / "a.rule", tmp_path / "fairshot.toml"
    setup = Deployment(load_config(config)).setups["tickets"]
    write_rule(path, replace(read_rule(path), prompt="", setup=setup.answers_hash))
    (tmp_path / "new.csv").write_text(
        "text,label\nWhere is my invoice?,billing\n", encoding="utf-8"
    )
    assert cli("pool", "add", "tickets", tmp_path / "new.csv", "--config", config).code == 0
    after = Deployment(load_config(config)).setups["tickets"]
    assert after.answers_hash != setup.answers_hash
    assert after.rule is not None


def test_only_the_prompts_that_an_edit_changes_are_asked_again(tmp_path, upstream, embedder):
    def accounts(pool):
        config = write_config(
            tmp_path, upstream.url, task='strategy = "similarity"\nk = 2', pool=pool
        )
        with running(config) as proxy:
            return [proxy.account(text) for text in (REFUND, CHARGE, CHARGE)]

    upstream.reset()
    before = accounts(POOL)
    corrected = before[0]["shots"][0]
    after = accounts(
        [(*row[:2], "billing", *row[3:]) if row[0] == corrected else row for row in POOL]
    )
    assert [each["cache"] for each in after] == ["miss", "hit", "hit"]
    assert after[1]["setup"] != before[1]["setup"]
    assert len(upstream.received) == 3


def test_an_answer_without_a_label_is_filled_in_on_every_route(ruled, upstream):
    upstream.says = "I cannot tell."
    proxy = ruled(silence=BY_VOTE)
    reply, client = proxy.post(REFUND), proxy.client()
    account = reply.json()["fairshot"]
    assert ChatCompletion.model_validate(reply.json()).choices[0].message.content == "refund"
    assert (account["label"], account["source"], account["status"]) == (
        "refund",
        "pool",
        "unparsed",
    )
    assert (reply.headers["x-fairshot-source"], account["rule"]["backend_label"]) == ("pool", None)
    chunks = client.chat.completions.create(model="m", messages=user(REFUND), stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "refund"
    assert client.responses.create(model="m", input=REFUND).output_text == "refund"
    row = proxy.ledger()[0]
    assert (row["outcome"], row["status"], row["source"]) == ("unparsed", "unparsed", "pool")


def test_a_cut_off_structured_answer_is_filled_in_whole(ruled, upstream):
    upstream.sends(chat_reply({"content": '{"reason": "It is ab'}, finish_reason="length"))
    parse = ruled(silence=BY_VOTE).client().chat.completions.parse
    reply = parse(model="m", messages=user(REFUND), response_format=Ticket)
    assert reply.choices[0].message.parsed == Ticket(reason=NEW_REASON, team="Refund")


def test_a_value_that_cannot_be_known_is_not_made_up(ruled, upstream):
    class Claim(BaseModel):
        amount: float
        team: Literal["Billing", "Refund"]

    upstream.says = "I cannot tell."
    schema = {"name": "claim", "schema": Claim.model_json_schema()}
    account = ruled(silence=BY_VOTE).account(
        REFUND,
        response_format={"type": "json_schema", "json_schema": schema},
        fairshot={"replay": True},
    )
    assert (account["label"], account["warnings"]) == (None, ["rule_skipped"])
    assert account["fillable"] is False


def test_the_labels_that_a_wordy_answer_mentions_count(ruled, upstream):
    silence = BY_VOTE.model_copy(update={"first_mention": 100})
    upstream.says = "Billing or refund, it could be either."
    account = ruled(silence=silence).account(REFUND, fairshot={"replay": True})
    assert (account["label"], account["mentions"]) == ("billing", ["billing", "refund"])


BLOCKS = {
    "refusal": (200, chat_reply({"refusal": "I cannot help with that."}), "unparsed"),
    "filter": (200, chat_reply({}, finish_reason="content_filter"), "filtered"),
    "filter's error": (400, {"error": {"code": "content_filter", "message": "No."}}, "filtered"),
}


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(("on_error", "label"), [("fail", None), ("pool", "refund")])
def test_a_block_gets_a_label_only_under_on_error(ruled, upstream, block, on_error, label):
    code, document, status = BLOCKS[block]
    upstream.fails(code, document)
    reply = ruled(f'on_error = "{on_error}"', silence=BY_VOTE).post(REFUND)
    account = reply.json()["fairshot"]
    assert (account["label"], account["status"]) == (label, status)
    assert reply.status_code == (200 if label else code)
    if label:
        message = ChatCompletion.model_validate(reply.json()).choices[0].message
        assert (message.content, message.refusal, account["source"]) == (label, None, "pool")


@pytest.mark.parametrize(
    "message", [{"refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}]
)
@pytest.mark.parametrize(
    ("route", "field"),
    [("chat/completions", "messages"), ("completions", "prompt"), ("responses", "input")],
)
def test_a_refusal_is_not_filled_in_by_any_route(ruled, upstream, message, route, field):
    upstream.sends(chat_reply(message))
    proxy = ruled(backend='routes = ["chat"]', silence=BY_VOTE)
    body = {field: user(REFUND) if field == "messages" else REFUND}
    account = proxy.http.post(f"{proxy.url}/{route}", json=body).json()["fairshot"]
    assert (account["label"], account["status"]) == (None, "unparsed")


def test_a_block_that_the_pool_answers_still_counts_against_its_group(ruled, upstream):
    upstream.fails(*BLOCKS["filter"][:2])
    proxy = ruled('on_error = "pool"')
    assert proxy.account(REFUND, headers={"x-fairshot-group": "German"})["label"] == "refund"
    assert proxy.metric("fairshot_group_outcomes", group="German", outcome="filtered") == 1


def test_a_fixed_shot_that_has_left_the_pool_is_dropped(tmp_path, upstream):
    task = 'strategy = "optimized"\nshots = ["b0", "r0"]'
    upstream.reset()
    with running(write_config(tmp_path, upstream.url, task=task, pool=POOL[1:])) as proxy:
        assert proxy.account()["shots"] == ["r0"]


def test_on_error_answers_through_an_outage_but_hides_no_bad_key(tmp_path, upstream, embedder):
    tool = {"type": "function", "name": "route", "parameters": Ticket.model_json_schema()}
    with running(write_config(tmp_path, upstream.url, task='on_error = "pool"')) as proxy:
        upstream.fails(503, {"error": {"message": "Down."}})
        account = proxy.account(REFUND)
        assert (account["label"], account["source"]) == ("refund", "pool")
        assert account["warnings"] == ["backend_failed"]
        body = {"input": CHARGE, "tools": [tool], "tool_choice": "required"}
        response = Response.model_validate(
            proxy.http.post(f"{proxy.url}/responses", json=body).json()
        )
        assert json.loads(response.output[0].arguments) == {"reason": NEW_REASON, "team": "Billing"}
        assert response.usage.total_tokens == 0
        assert len(proxy.post(REFUND, n=3).json()["choices"]) == 3
        assert proxy.post(REFUND, fairshot={"replay": True}).status_code == 503
        upstream.fails(401, {"error": {"message": "Bad key."}})
        with pytest.raises(openai.AuthenticationError):
            proxy.client().chat.completions.create(model="m", messages=user(REFUND))


def test_no_field_of_a_changed_answer_argues_for_the_old_label(ruled, upstream):
    said = {
        "label": "billing",
        "begründung": "Es geht um eine doppelte Abbuchung.",
        "evidence": ["charged"],
        "confidence": 0.99,
        "is_billing": True,
        "scores": {"billing": 0.99, "refund": 0.01},
        "product": "Oak dining chair with armrests",
        "city": "São Paulo",
        "refund_amount": 49.99,
        "billing_address_changed": True,
        "transaction_id": 7,
        "language": "en",
        "urgent": False,
    }
    content = f"It is about a charge.\n```json\n{json.dumps(said)}\n```"
    upstream.sends(chat_reply({"content": content, "reasoning_content": "It must be billing."}))
    reply = ruled().post(REFUND).json()
    message, scores = reply["choices"][0]["message"], reply["fairshot"]["rule"]["scores"]
    assert set(message) == {"role", "content"}
    assert json.loads(message["content"].removeprefix("```json").removesuffix("```")) == said | {
        "label": "refund",
        "begründung": NEW_REASON,
        "evidence": [],
        "confidence": round(scores["refund"], 3),
        "is_billing": False,
        "scores": {label: round(score, 3) for label, score in scores.items()},
    }


@pytest.mark.parametrize(
    "field", [{"action": "dispute"}, {"label_id": 0}, {"perustelu": "Kyse on tuplaveloituksesta."}]
)
def test_the_label_stands_if_a_field_may_follow_from_it_in_an_unknown_way(ruled, upstream, field):
    upstream.says = json.dumps({"label": "billing"} | field)
    reply = ruled().post(REFUND).json()
    assert reply["choices"][0]["message"]["content"] == upstream.says
    account = reply["fairshot"]
    assert (account["label"], account["warnings"]) == ("billing", ["rule_skipped"])
