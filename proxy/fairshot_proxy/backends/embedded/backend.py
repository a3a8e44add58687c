"""The embedded model, answering chat requests. It needs no key and no other server."""

import asyncio
import math
import secrets
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from zlib import crc32

from fairshot_core.api import Json
from fairshot_core.errors import ConfigError
from fairshot_core.progress import Progress, no_progress
from fairshot_proxy.backends.base import Backend, Call, Completion, LabelChoices, Relay
from fairshot_proxy.backends.embedded.conversion import content_of
from fairshot_proxy.backends.embedded.decoding import Generation, Sampling
from fairshot_proxy.backends.embedded.model import EmbeddedModel, prompts_at_once
from fairshot_proxy.backends.embedded.network import TokenIds
from fairshot_proxy.errors import RefusedError, invalid_request, timed_out, unsupported
from fairshot_proxy.payloads import as_objects
from fairshot_proxy.wire import CHAT
from fairshot_proxy.wire.chat import usage_of
from fairshot_proxy.wire.messages import is_text_part

_MAX_PROMPT_LENGTH = 4096  # Attention's memory grows with the square of this.
# No token is this long, so there is no need to tokenize a megabyte to see that it is over.
_MAX_TEXT_LENGTH = 32 * _MAX_PROMPT_LENGTH
_MAX_ANSWER_LENGTH = 512
_DEFAULT_ANSWER = 128


class EmbeddedBackend(Backend):
    """A backend whose model runs in this process. It scores the labels, or writes freely."""

    picks_labels = True
    prompt_tokens = 1024
    _model: EmbeddedModel | None = None

    @cached_property
    def identity(self) -> list[object]:
        """The model's name or its folder's content, so that a tuned rule survives a copy."""
        folder = Path(self._name)
        return [content_of(folder)] if folder.is_dir() else [self._name, []]

    @cached_property
    def model(self) -> str:
        """The model's name without its parent folder, which is not the caller's business."""
        folder = Path(self._name)
        return f"local/{folder.name}" if folder.is_absolute() else self.config.model

    def prepare(self, progress: Progress) -> None:
        self._load(progress)

    def check_answers(self, answers: Sequence[str]) -> None:
        """Raise ConfigError if the model has the same tokens for two of the labels' words."""
        if alike := self._load().indistinguishable(answers):
            raise ConfigError(
                f"{self.model} has no tokens that tell {', '.join(map(repr, alike))} apart. "
                "Give these labels English words in the task's `answers`, or use another backend."
            )

    def count_tokens(self, text: str) -> int:
        return len(text) if len(text) > _MAX_TEXT_LENGTH else len(self._load().encode(text))

    @property
    def _name(self) -> str:
        return self.config.local_model or ""

    def _load(self, progress: Progress = no_progress) -> EmbeddedModel:
        if self._model is None:
            self._model = EmbeddedModel.load(self._name, stamp=self.identity, progress=progress)
        return self._model

    def _concurrency(self) -> int:
        return min(self.config.max_concurrency, prompts_at_once())

    async def _send(self, call: Call, relay: Relay | None) -> Completion:
        try:
            async with asyncio.timeout(self.config.timeout):
                return await self._complete(call)
        except TimeoutError:
            raise timed_out(self.name, self.config.timeout) from None

    async def _complete(self, call: Call) -> Completion:
        body, choices = call.body, call.choices
        prompt, tokens = await asyncio.to_thread(self._read, body)
        count = _number(body, "n", default=1, least=1, most=16, whole=True)
        scores = None
        # Cancelling a wrapped future takes its prompt out of the queue, or ends its writing.
        if choices:
            asked = self._load().probabilities(tokens, list(choices.answers.values()))
            shares = dict(zip(choices.answers, await asyncio.wrap_future(asked), strict=True))
            scores = choices.scores(shares)
            answers = [self._pick(body, choices, shares)] * count
        else:
            writing = self._load().generate(tokens, self._sampling(call, prompt, count))
            answers = [_as_choice(generated) for generated in await asyncio.wrap_future(writing)]
        reply = {
            "object": CHAT.reply_object,
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "choices": [choice for choice, _ in answers],
            "usage": usage_of(len(tokens), sum(written for _, written in answers)),
        }
        return Completion(CHAT.check_reply(reply, self.model), scores=scores)

    def _read(self, body: Json) -> tuple[str, TokenIds]:
        prompt = _prompt(body)
        if len(prompt) <= _MAX_TEXT_LENGTH:
            tokens = self._load().encode(prompt)
            if len(tokens) <= _MAX_PROMPT_LENGTH:
                return prompt, tokens
        message = f"The prompt is over the {_MAX_PROMPT_LENGTH} tokens that {self.model} can read."
        raise RefusedError(400, "context_length_exceeded", message, param="messages")

    def _pick(
        self, body: Json, choices: LabelChoices, shares: dict[str, float]
    ) -> tuple[Json, int]:
        ranked = sorted(shares, key=shares.__getitem__, reverse=True)
        said = choices.reply(choices.scores(shares))
        choice = CHAT.new_choice(said, choices.tool or None) | {"logprobs": None}
        if not choices.tool and body.get("logprobs"):
            # Whole answers are scored, so each is reported as one token.
            tokens = [_token(choices.replies[label], shares[label]) for label in ranked]
            own = next((token for token in tokens if token["token"] == said), _token(said, 0))
            shown = _number(body, "top_logprobs", default=0, least=0, most=20, whole=True)
            choice["logprobs"] = {"content": [own | {"top_logprobs": tokens[:shown]}]}
        return choice, self.count_tokens(choices.answers[ranked[0]])

    def _sampling(self, call: Call, prompt: str, count: int) -> Sampling:
        body = call.body
        if CHAT.output_format(body) or body.get("logprobs"):
            raise unsupported(
                f"{self.model} gives JSON, tool calls and logprobs only for a task whose "
                '`decoding` is "labels". Name a task, or use another backend.'
            )
        limit = "max_completion_tokens" if body.get("max_completion_tokens") else "max_tokens"
        most = _number(body, limit, default=_DEFAULT_ANSWER, least=1, most=2**31, whole=True)
        seed = _number(body, "seed", default=None, least=-(2**63), most=2**64, whole=True)
        # One seed for every prompt would draw the same random numbers for all, which is a bias.
        seeds = (
            crc32(f"{seed}/{call.seed}/{index}/{prompt}".encode("utf-8", "replace"))
            for index in range(count)
        )
        return Sampling(
            max_tokens=min(most, _MAX_ANSWER_LENGTH),
            temperature=_number(body, "temperature", default=0.0, least=0, most=2),
            top_p=_number(body, "top_p", default=1.0, least=0, most=1),
            seeds=(None,) * count if seed is None and call.seed is None else tuple(seeds),
            stops=_stops(body),
        )


def _stops(body: Json) -> list[str]:
    given = body.get("stop")
    return [
        stop
        for stop in (given if isinstance(given, list) else [given])
        if stop and type(stop) is str
    ]


def _as_choice(generated: Generation) -> tuple[Json, int]:
    reason = "stop" if generated.finished else "length"
    return {"message": _assistant(generated.text), "finish_reason": reason}, generated.tokens


def _prompt(body: Json) -> str:
    for message in as_objects(body.get("messages")):
        content = message.get("content")
        if isinstance(content, list) and not all(map(is_text_part, content)):
            raise unsupported("The embedded model reads text only.", "messages")
    prompt = "\n".join(filter(None, CHAT.texts(body)))
    if not prompt.strip():
        raise invalid_request("`messages` must hold some text.", "messages")
    return prompt


def _number(
    body: Json, name: str, *, default: float | None, least: int, most: int, whole: bool = False
) -> Any:
    value = body.get(name)
    if value is None:
        return default
    if type(value) not in ((int,) if whole else (int, float)) or not least <= value <= most:
        kind = "whole number" if whole else "number"
        raise invalid_request(f"`{name}` must be a {kind} from {least} to {most}.", name)
    return value


def _assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}


def _token(text: str, probability: float) -> Json:
    logprob = (
        math.log(probability) if probability else -9999.0
    )  # OpenAI's mark for "very unlikely".
    return {"token": text, "logprob": logprob, "bytes": list(text.encode())}
