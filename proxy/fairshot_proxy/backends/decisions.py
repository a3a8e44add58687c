"""A server that is asked by OpenAI's `/v1/decisions`, which gives each label's probability."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from fairshot_core.api import Json
from fairshot_proxy.backends.base import Call, Completion, Relay
from fairshot_proxy.backends.compatible import CompatibleBackend
from fairshot_proxy.errors import invalid_reply
from fairshot_proxy.payloads import as_object, as_objects
from fairshot_proxy.wire import CHAT, RESPONSES, messages
from fairshot_proxy.wire.chat import usage_of

_QUESTION = "Which label is right for the text in the last user message?"


class DecisionsBackend(CompatibleBackend):
    """A backend whose `routes` has `decisions`. Like the embedded one, it picks a label."""

    picks_labels = True

    @cached_property
    def identity(self) -> list[object]:
        return [self.config.model, self.config.base_url, "decisions"]

    async def _by_some_route(self, call: Call, relay: Relay | None) -> Completion:
        if (choices := call.choices) is None:
            return await super()._by_some_route(call, relay)
        if call.wire is not CHAT:
            return await self._by_chat(call)
        offered = [{"value": word} for word in choices.words.values()]
        body = {
            "model": self.model,
            "input": list(map(_as_input, as_objects(call.body.get("messages")))),
            "questions": [{"type": "choice", "instructions": _QUESTION, "choices": offered}],
        }
        reply = await self._post("decisions", body, call.caller, call.shot_texts)
        answer = next(iter(as_objects(reply.get("answers"))), as_object(None))
        scores = None
        choice: Json = {"message": {"role": "assistant", "content": None, "refusal": "Refused."}}
        if answer.get("type") != "refusal":
            scores = _scores(answer, choices.words)
            best = max(scores, key=scores.__getitem__)
            choice = CHAT.new_choice(choices.replies[best], choices.tool)
        usage = RESPONSES.usage(reply)
        chat = {
            "choices": [{"finish_reason": "stop", "logprobs": None} | choice],
            "usage": usage_of(usage.prompt, usage.completion),
        }
        return Completion(CHAT.check_reply(chat, self.model), scores=scores)


def _as_input(message: Json) -> Json:
    role, content = message.get("role"), message.get("content")
    images = [as_object(part.get("image_url")).get("url") for part in as_objects(content)]
    parts: list[Json] = [{"type": "input_image", "image_url": url} for url in images if url]
    text = messages.text_of(content)
    return {
        "role": role,
        "content": [{"type": "input_text", "text": text}, *parts] if parts else text,
    }


def _scores(answer: Json, words: Mapping[str, str]) -> dict[str, float]:
    given: dict[str, Any] = {
        str(each.get("value")): each.get("probability")
        for each in as_objects(answer.get("probabilities"))
    }
    scores = {label: given.get(word, 0) for label, word in words.items()}
    valid = all(type(share) in (int, float) and 0 <= share <= 1 for share in scores.values())
    if not (valid and any(scores.values())):
        raise invalid_reply("sent a decision without a probability for the labels")
    return scores
