"""Recognising a task, the reply, groups and replays."""

from urllib.parse import quote

import openai
import pytest
from openai.types.chat import ChatCompletion
from support import upstream as wire
from support.proxy import TEXT_OF, user

from fairshot_proxy.metadata import groups_in_header

OTHER_TASKS = "".join(
    f'[tasks.{name}]\npool = "pool.csv"\nstrategy = "zero-shot"\n{more}\n'
    for name, more in [("by-header", ""), ("by-model", ""), ("by-match", 'match = "Sort: {text}"')]
)


@pytest.mark.parametrize(
    ("root", "header", "model", "text", "task"),
    [
        ("/tasks/tickets/v1", "by-header", "by-model", "Sort: x", "tickets"),
        ("/v1", "by-header", "by-model", "Sort: x", "by-header"),
        ("/v1", "", "by-model", "Sort: x", "by-model"),
        ("/v1", "", "gpt", "Sort: x", "by-match"),
        ("/v1", "", "gpt", "Tell me a joke", None),
    ],
)
def test_the_four_ways_to_name_a_task_in_order(start, root, header, model, text, task):
    reply = start(rest=OTHER_TASKS).http.post(
        f"{root}/chat/completions",
        json={"model": model, "messages": user(text)},
        headers={"x-fairshot-task": header},
    )
    assert reply.status_code == 200
    assert reply.json().get("fairshot", {}).get("task") == task


def test_an_unknown_task_is_404(start, upstream):
    proxy, body = start(), {"messages": user("x")}
    for reply in [
        proxy.http.post("/tasks/ticket/v1/chat/completions", json=body),
        proxy.http.post("/v1/chat/completions", json=body, headers={"x-fairshot-task": "ticket"}),
        proxy.http.get("/tasks/ticket/v1/files"),
    ]:
        assert reply.status_code == 404
        assert "Did you mean 'tickets'?" in reply.json()["error"]["message"]
        assert reply.headers["x-fairshot-id"]
    assert upstream.received == []


def test_the_reply_is_the_backends_plus_the_fairshot_field(start, upstream):
    upstream.says = "It is about **Billing**."
    reply = start().post()
    body = reply.json()
    ChatCompletion.model_validate(body)
    account = body.pop("fairshot")
    assert body == wire.chat(upstream.says) | {"id": reply.headers["x-fairshot-id"]}
    assert len(set(account.pop("shots")) & set(TEXT_OF)) == 4
    assert account.pop("setup")
    assert account == {
        "task": "tickets",
        "label": "billing",
        "labels": ["billing"],
        "confidence": None,
        "status": "ok",
        "source": "backend",
        "asked": True,
        "scores": None,
        "strategy": "random",
        "cache": "miss",
        "backend": "main",
    }
    assert reply.headers["x-fairshot-cache"] == "miss"
    assert reply.headers["x-fairshot-label"] == "billing"
    assert reply.headers["x-request-id"] == "req-upstream"


def test_the_label_header_is_percent_encoded(start, upstream):
    upstream.says = "größe 50%"
    proxy = start(pool=[("1", "one", "Größe 50%"), ("2", "two", "other")])
    assert proxy.post().headers["x-fairshot-label"] == "Gr%C3%B6%C3%9Fe%2050%25"


@pytest.mark.parametrize(
    "answer",
    [
        wire.chat(None),
        wire.chat(None, refusal="I will not."),
        wire.chat("The answer is billing, or", finish_reason="length"),
        wire.chat("Who can say?"),
    ],
)
def test_an_answer_with_no_label_still_reaches_the_caller(start, upstream, answer):
    upstream.sends(answer)
    proxy = start('reply = "label"')
    reply = proxy.post()
    assert reply.json()["choices"] == answer["choices"]
    assert reply.json()["fairshot"]["label"] is None
    assert "x-fairshot-label" not in reply.headers
    assert proxy.metric("fairshot_requests_total", outcome="unparsed") == 1


def test_reply_label_gives_each_choice_its_own_bare_label(start, upstream):
    choices = [wire.chat(said)["choices"][0] for said in ("Refund!", "It is billing.", "Unsure")]
    numbered = [choice | {"index": index} for index, choice in enumerate(choices)]
    upstream.sends(wire.chat("") | {"choices": numbered})
    body = start('reply = "label"').post(n=3).json()
    assert [it["message"]["content"] for it in body["choices"]] == ["refund", "billing", "Unsure"]
    assert body["fairshot"]["label"] == "refund"


def test_logprobs_come_back_and_give_scores(start, upstream):
    top = [{"token": "bill", "logprob": -0.10536}, {"token": "ref", "logprob": -2.30259}]
    answer = wire.chat("billing")
    answer["choices"][0]["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
    upstream.sends(answer)
    body = start().post(logprobs=True, top_logprobs=2).json()
    assert body["choices"] == answer["choices"]
    assert body["fairshot"]["scores"] == pytest.approx({"billing": 0.9, "refund": 0.1}, abs=1e-4)


@pytest.mark.parametrize(
    ("header", "groups"),
    [
        ("female", {"group": "female"}),
        (" Z%C3%BCrich ", {"group": "Zürich"}),
        ("Zürich".encode().decode("latin-1"), {"group": "Zürich"}),
        ("Gender=f, race=x", {"gender": "f", "race": "x"}),
        (quote("gender=f,race=x"), {"gender": "f", "race": "x"}),
        ("race=Black%2C%20African", {"race": "Black, African"}),
        (quote("<=25"), {"group": "<=25"}),
        ("age>=65", {"group": "age>=65"}),
        ("gender=,race=x", {"race": "x"}),
        ("", {}),
    ],
)
def test_the_group_header(header, groups):
    assert groups_in_header(header) == groups


def test_a_replay_never_gets_its_own_text_and_leaves_no_trace(start):
    proxy, text = start("k = 12"), TEXT_OF["b0"].upper()
    account = proxy.account(text, fairshot={"replay": True})
    assert sorted(account["shots"]) == [f"r{number}" for number in range(6)]  # No near copy either.
    assert (account["in_pool"], account["answer"]) == (True, "billing")
    assert proxy.ledger() == []
    assert [it.labels["outcome"] for it in proxy.samples("fairshot_requests_total")] == ["replay"]
    assert proxy.samples("fairshot_tokens_total") == []
    assert "b0" in proxy.account(text)["shots"]


def test_a_replay_can_name_its_text_among_other_words(start):
    text = TEXT_OF["b0"]
    account = start("k = 12").account(f"Sort this: {text}", fairshot={"text": text})
    assert sorted(account["shots"]) == [f"r{number}" for number in range(6)]  # No near copy either.
    assert account["in_pool"]


def test_a_stray_slash_does_not_turn_a_route_into_passthrough(start, upstream):
    proxy = start()
    reply = proxy.http.post("/tasks/tickets/v1//chat/completions/", json={"messages": user("x")})
    stored = proxy.http.post("/v1/feedback/", json={"id": reply.json()["id"], "label": "refund"})
    assert (stored.json(), len(upstream.received)) == ({"stored": 1}, 1)


def test_overrides_make_a_replay_under_another_setup(start, upstream):
    proxy = start()
    own = proxy.account(fairshot={"strategy": "random"})
    fewer = proxy.account(fairshot={"k": 1})
    explicit = proxy.account(fairshot={"setup": {"shots": ["r1", "b2"], "layout": "single"}})
    assert proxy.ledger() == []
    assert own["setup"] == proxy.account()["setup"]
    assert len({own["setup"], fewer["setup"], explicit["setup"]}) == 3
    assert fewer["shots"] == own["shots"][:1]
    assert explicit["shots"] == ["r1", "b2"]
    assert len(upstream.received[2].messages) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "nearest"}, "Unknown strategy 'nearest'"),
        ({"k": 101}, "limits.k = 100"),
        ({"k": "3"}, "k: Input should be a valid integer"),
        ({"grup": "x"}, "Did you mean 'group'?"),
        ({"setup": {"pool": "other.csv"}}, "names a path or a model"),
        ({"setup": {"embedder": "other/model"}}, "names a path or a model"),
        ({"setup": {"base_url": "elsewhere"}}, "Unknown key 'base_url'"),
        ({"setup": {"backend": "other"}}, "Unknown backend 'other'"),
        ({"setup": {"shots": ["nope"]}}, "no example with the id 'nope'"),
        ({"setup": {"labels": ["a", "b"]}}, "The pool cannot be read with these overrides."),
        ("replay", "fairshot: Input should be"),
    ],
)
def test_a_bad_override_is_refused(start, upstream, options, message):
    reply = start().post(fairshot=options)
    assert reply.status_code == 400
    assert message in reply.json()["error"]["message"]
    assert upstream.received == []


def test_rollout_gives_shots_to_a_stable_share_of_texts(start):
    texts = [f"ticket {number}" for number in range(200)]
    proxy = start("rollout = 0.1")
    with_shots = {text for text in texts if proxy.account(text)["shots"]}
    assert 8 <= len(with_shots) <= 34  # Three standard deviations around 20.
    rows = proxy.ledger()
    assert len({(row["strategy"], row["setup"]) for row in rows}) == 2
    assert sum(row["strategy"] == "zero-shot" for row in rows) == 200 - len(with_shots)
    assert all(proxy.account(text, fairshot={"replay": True})["shots"] for text in texts[:10])

    wider = start("rollout = 0.5")
    assert all(wider.account(text.upper())["shots"] for text in with_shots)


def test_models_lists_the_tasks_and_the_backends_own(start, upstream):
    client = start().client()
    assert [model.id for model in client.models.list()] == ["tickets", "their-model"]
    assert client.models.retrieve("tickets").owned_by == "fairshot"
    upstream.fails(500)
    assert [model.id for model in client.models.list()] == ["tickets", "their-model"]
    upstream.fails(401)
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
