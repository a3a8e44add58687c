"""A server that is asked by OpenAI's `/v1/decisions`, which gives each label's probability."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from fairshot_core.api import Json
from fairshot_proxy.backends.base import Call, Completion, LabelChoices, Relay, SetChoices
from fairshot_proxy.backends.compatible import CompatibleBackend
from fairshot_proxy.errors import invalid_reply
from fairshot_proxy.payloads import as_object, as_objects
from fairshot_proxy.wire import CHAT, RESPONSES, messages
from fairshot_proxy.wire.chat import usage_of

_QUESTION = "Which label is right for the text in the last user message?"
_PREDICATE = "Does the label {!r} apply to the text in the last user message?"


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
        body = {
            "model": self.model,
            "input": list(map(_as_input, as_objects(call.body.get("messages")))),
            "questions": _questions(choices),
        }
        reply = await self._post("decisions", body, call.caller, call.shot_texts)
        answers = as_objects(reply.get("answers"))
        scores = None
        choice: Json = {"message": {"role": "assistant", "content": None, "refusal": "Refused."}}
        if all(answer.get("type") != "refusal" for answer in answers):
            scores = _scores(answers, choices)
            choice = CHAT.new_choice(choices.reply(scores), choices.tool)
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


def _questions(choices: LabelChoices) -> list[Json]:
    words = choices.words.values()
    if isinstance(choices, SetChoices):
        return [
            {"type": "predicate", "name": word, "instructions": _PREDICATE.format(word)}
            for word in words
        ]
    offered = [{"value": word} for word in words]
    return [{"type": "choice", "instructions": _QUESTION, "choices": offered}]


def _scores(answers: Sequence[Json], choices: LabelChoices) -> dict[str, float]:
    """A choice may leave out its unlikely values, but every predicate needs its answer."""
    are_predicates = isinstance(choices, SetChoices)
    key, absent = ("name", None) if are_predicates else ("value", 0)
    if answers and not are_predicates:
        answers = as_objects(answers[0].get("probabilities"))
    given = {str(each.get(key)): each.get("probability") for each in answers}
    scores: dict[str, Any] = {
        label: given.get(word, absent) for label, word in choices.words.items()
    }
    valid = all(type(share) in (int, float) and 0 <= share <= 1 for share in scores.values())
    if not (valid and (are_predicates or any(scores.values()))):
        raise invalid_reply("sent a decision without a probability for the labels")
    return scores
