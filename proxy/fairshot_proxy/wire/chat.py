"""Chat completions and legacy completions: replies made of `choices`, streamed as chunks."""

import re
import secrets
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from fairshot_core.api import Json, Usage
from fairshot_proxy.errors import invalid_reply
from fairshot_proxy.payloads import as_count, as_object, as_objects, as_text, without
from fairshot_proxy.wire import messages, sse
from fairshot_proxy.wire.base import Answer, OutputFormat, Prompt, Token, WireFormat

_MAX_LABEL_TOKENS = 32
_SENT_WHOLE = ("role", "id", "type", "name")
"""Strings that some backends repeat in every chunk, and that must not be joined."""

# Providers' own values of `finish_reason`, in lower case.
_COMPLETE = (
    *("", "stop", "tool_calls", "function_call", "tool_call", "tool_use"),
    *("eos", "eos_token", "end", "end_turn", "stop_sequence", "complete", "completed"),
)
_FILTERED = re.compile(r"filter|safety|sensitive|guardrail|toxic|prohibited|block|spii|recit|refus")
_FAILED = re.compile(r"error|abort|cancel|fail|timeout|interrupt|insufficient|malformed")


_ANSWER_KEYS = ("role", "content", "refusal", "tool_calls", "function_call")
_REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details")


class ChoicesFormat(WireFormat):
    """What chat and legacy completions share."""

    reply_object: ClassVar[str]
    chunk_object: ClassVar[str]
    _blank: ClassVar[Json]
    """An empty answer, which a filtered choice may come without."""
    end_of_stream = b"data: " + sse.DONE + b"\n\n"

    @abstractmethod
    def _has_answer(self, choice: Json) -> bool: ...

    @abstractmethod
    def _choice_with_text(self, choice: Json, text: str) -> Json: ...

    def _choice_answering(self, choice: Json, text: str) -> Json:
        return self._choice_with_text(choice, text)

    def new_choice(self, text: str, tool: str | None) -> Json:
        """A finished choice that says `text`, or calls `tool` with it."""
        return self._choice_with_text(self._blank, text) | {"finish_reason": "stop"}

    def _split(self, choice: Json) -> list[Json]:
        """One whole choice as the pieces of a stream."""
        return [choice]

    def _joined(self, choice: Json) -> Json:
        """The merged pieces of a stream as one whole choice."""
        return choice

    def check_reply(self, reply: Json, model: str) -> Json:
        choices = as_objects(reply.get("choices"))
        if any(map(_has_failed, choices)):
            raise invalid_reply("gave up before its answer was finished")
        choices = [
            choice | self._blank if is_filtered(choice) and not self._has_answer(choice) else choice
            for choice in choices
        ]
        if not choices or not all(map(self._has_answer, choices)):
            raise invalid_reply("sent a reply with no answer in it")
        numbered = [{"index": index} | choice for index, choice in enumerate(choices)]
        defaults = {"object": self.reply_object, "created": int(time.time()), "model": model}
        return defaults | reply | {"choices": sorted(numbered, key=_index)}

    def with_texts(self, reply: Json, texts: Sequence[str | None]) -> Json:
        choices = [
            choice if text is None else self._choice_with_text(choice, text)
            for choice, text in zip(reply["choices"], texts, strict=True)
        ]
        return reply | {"choices": choices}

    def with_answers(self, reply: Json, texts: Sequence[str | None]) -> Json:
        choices = [
            choice if text is None else self._choice_answering(choice, text) | {"logprobs": None}
            for choice, text in zip(reply["choices"], texts, strict=True)
        ]
        return reply | {"choices": choices}

    def with_new_answers(self, reply: Json, texts: Sequence[str | None], tool: str | None) -> Json:
        choices = [
            choice
            if text is None
            else {"index": choice["index"], "logprobs": None} | self.new_choice(text, tool)
            for choice, text in zip(reply["choices"], texts, strict=True)
        ]
        return reply | {"choices": choices}

    def empty_reply(self, model: str, choices: int) -> Json:
        return self.check_reply(
            {"choices": [self._blank] * choices, "usage": usage_of(0, 0)}, model
        )

    def usage(self, reply: Json) -> Usage:
        usage = as_object(reply.get("usage"))
        return Usage(as_count(usage.get("prompt_tokens")), as_count(usage.get("completion_tokens")))

    def as_reply_to(self, reply: Json, body: Json) -> Json:
        return reply if reply.get("usage") else reply | {"usage": usage_of(0, 0)}

    def events(self, reply: Json, body: Json) -> list[Json]:
        head = without(reply, "choices", "usage") | {"object": self.chunk_object}
        pieces = [piece for choice in reply["choices"] for piece in self._split(choice)]
        chunks = [head | {"choices": [piece]} for piece in pieces]
        if as_object(body.get("stream_options")).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": self.as_reply_to(reply, body)["usage"]})
        return chunks

    def assemble(self, events: Sequence[Json]) -> Json:
        reply: Json = {}
        choices: dict[int, Json] = {}
        for chunk in events:
            reply |= {key: value for key, value in chunk.items() if value}
            for piece in as_objects(chunk.get("choices")):
                _merge(choices.setdefault(_index(piece), {}), piece)
        whole = [self._joined(_with_texts_joined(choices[index])) for index in sorted(choices)]
        ended = [
            choice | {"finish_reason": choice.get("finish_reason") or "stop"} for choice in whole
        ]
        return reply | {"object": self.reply_object, "choices": ended}

    def is_finished(self, events: Sequence[Json]) -> bool:
        pieces = [piece for chunk in events for piece in as_objects(chunk.get("choices"))]
        finished = {_index(piece) for piece in pieces if piece.get("finish_reason")}
        return bool(pieces) and finished == set(map(_index, pieces))

    def may_be_last(self, event: Json) -> bool:
        pieces = as_objects(event.get("choices"))
        return not pieces or any(piece.get("finish_reason") for piece in pieces)

    def event_with(self, event: Json, fields: Json) -> Json:
        return event | fields

    def error_event(self, detail: Json, position: int) -> Json:
        return {"error": detail}

    def encode(self, event: Json) -> bytes:
        return sse.encode(event)


class ChatFormat(ChoicesFormat):
    """`POST /v1/chat/completions`."""

    name = "chat"
    path = "chat/completions"
    reply_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    _blank: ClassVar[Json] = {"message": {"role": "assistant", "content": None}}

    def user_text(self, body: Json) -> str | None:
        return messages.user_text(body.get("messages"))

    def instructions(self, body: Json) -> str | None:
        found = messages.system_texts(body.get("messages"))
        return "\n".join(found) if found else None

    def texts(self, body: Json) -> list[str]:
        return messages.texts(body.get("messages"))

    def output_format(self, body: Json) -> OutputFormat | None:
        if body.keys().isdisjoint(("response_format", "tools", "functions")):
            return None
        output_format = as_object(body.get("response_format"))
        choice = body.get("tool_choice")
        demanded = messages.output_format(
            as_object(output_format.get("json_schema")) | {"type": output_format.get("type")},
            [as_object(tool.get("function")) for tool in as_objects(body.get("tools"))],
            choice.get("function") if isinstance(choice, dict) else choice,
        )
        # The older form of tools. Shots cannot call those, but the label is still in its field.
        return demanded or messages.output_format({}, as_objects(body.get("functions")), None)

    def earlier_turns(self, body: Json) -> list[tuple[str, str]]:
        return messages.earlier_turns(body["messages"])

    def has_attachments(self, body: Json) -> bool:
        return messages.has_attachments(body.get("messages"))

    def wants_more(self, body: Json) -> bool:
        extras = ("logprobs", "audio", "web_search_options")
        return any(map(_is_set, map(body.get, extras))) or messages.wants_more(
            body["messages"], body
        )

    def with_prompt(self, body: Json, prompt: Prompt) -> Json:
        return body | {
            "messages": messages.with_prompt(body["messages"], prompt, _turn, _tool_exchange)
        }

    def answers(self, reply: Json) -> list[Answer]:
        return [_answer(choice) for choice in reply["choices"]]

    def piece(self, event: Json) -> str | None:
        said = ""
        for choice in as_objects(event.get("choices")):
            delta = as_object(choice.get("delta"))
            if any(without(delta, *_ANSWER_KEYS).values()) or type(delta.get("content")) is list:
                return None
            said += as_text(delta.get("content")) + as_text(delta.get("refusal"))
            said += "".join(map(messages.input_of, _calls(delta)))
        return said

    def _has_answer(self, choice: Json) -> bool:
        return isinstance(choice.get("message"), dict)

    def _choice_with_text(self, choice: Json, text: str) -> Json:
        return choice | {"message": choice["message"] | {"content": text}}

    def new_choice(self, text: str, tool: str | None) -> Json:
        if tool is None:
            return super().new_choice(text, tool)
        message = tool_call(f"call_{secrets.token_hex(12)}", tool, text)
        return {"message": message, "finish_reason": "tool_calls"}

    def without_reasoning(self, reply: Json) -> Json:
        choices = [
            choice | {"message": without(choice["message"], *_REASONING_KEYS)}
            for choice in reply["choices"]
        ]
        return reply | {"choices": choices}

    def _choice_answering(self, choice: Json, text: str) -> Json:
        message = choice["message"]
        called = _calls(message)
        if not (called and messages.input_of(called[0])):
            return self._choice_with_text(choice, text)
        if calls := as_objects(message.get("tool_calls")):
            changed = messages.with_input(called, text)
            calls = [call | {_kind(call): new} for call, new in zip(calls, changed, strict=True)]
            return choice | {"message": message | {"content": None, "tool_calls": calls}}
        [function] = messages.with_input(called, text)
        return choice | {"message": message | {"content": None, "function_call": function}}

    def _split(self, choice: Json) -> list[Json]:
        delta = {key: value for key, value in choice["message"].items() if value and key != "role"}
        if calls := as_objects(delta.get("tool_calls")):
            delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
        opening = {"role": "assistant", "content": "" if "content" in delta else None}
        going_on = {"index": choice["index"], "finish_reason": None}
        ending: Json = {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        return [
            going_on | {"delta": opening},
            going_on | {"delta": delta, "logprobs": choice.get("logprobs")},
            without(choice, "message", "logprobs") | ending,
        ]

    def _joined(self, choice: Json) -> Json:
        message: Json = {"content": None} | as_object(choice.get("delta")) | {"role": "assistant"}
        if calls := as_objects(message.get("tool_calls")):
            message["tool_calls"] = [without(call, "index") for call in calls]
        return without(choice, "delta") | {"message": message}


class CompletionsFormat(ChoicesFormat):
    """`POST /v1/completions`, the legacy route."""

    name = "completions"
    path = "completions"
    reply_object = chunk_object = "text_completion"
    has_turns = False
    _blank: ClassVar[Json] = {"text": ""}

    def user_text(self, body: Json) -> str | None:
        """The prompt, unless it is a batch or a list of token ids."""
        prompt = body.get("prompt")
        if isinstance(prompt, list) and len(prompt) == 1:
            prompt = prompt[0]
        return prompt if isinstance(prompt, str) else None

    def instructions(self, body: Json) -> str | None:
        return None

    def texts(self, body: Json) -> list[str]:
        return [self.user_text(body) or ""]

    def wants_more(self, body: Json) -> bool:
        return _is_set(body.get("logprobs"))

    def output_format(self, body: Json) -> OutputFormat | None:
        return None

    def with_prompt(self, body: Json, prompt: Prompt) -> Json:
        return body | {"prompt": f"{prompt.before}{self.user_text(body)}{prompt.after}"}

    def answers(self, reply: Json) -> list[Answer]:
        return [
            Answer(
                as_text(choice["text"]),
                cut_off=is_cut_off(choice),
                refused=bool(choice.get("refusal")),
                filtered=is_filtered(choice),
            )
            for choice in reply["choices"]
        ]

    def piece(self, event: Json) -> str | None:
        return "".join(as_text(choice.get("text")) for choice in as_objects(event.get("choices")))

    def _has_answer(self, choice: Json) -> bool:
        return "text" in choice

    def _choice_with_text(self, choice: Json, text: str) -> Json:
        return choice | {"text": text}


def usage_of(prompt: int, completion: int) -> Json:
    total = prompt + completion
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}


def is_filtered(choice: Json) -> bool:
    """Whether a content filter ended the choice."""
    return bool(_FILTERED.search(_finish_reason(choice)))


def is_cut_off(choice: Json) -> bool:
    """Whether the choice ended early. An unknown ending is not taken for a complete one."""
    return _finish_reason(choice) not in _COMPLETE


class _TextPieces:
    """A string that arrives in pieces. Adding them up one by one would take quadratic time."""

    def __init__(self) -> None:
        self.pieces: list[str] = []


def tool_call(call_id: str, tool: str, arguments: str) -> Json:
    """The assistant message that calls `tool`."""
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def first_tokens(entries: Any) -> list[Token]:
    """An answer's tokens from its first word on, as far as a label can reach."""
    tokens: list[Token] = []
    for entry in as_objects(entries)[:_MAX_LABEL_TOKENS]:
        if (text := as_text(entry.get("token"))).strip() or tokens:
            alternatives = [
                (as_text(other.get("token")), other["logprob"])
                for other in as_objects(entry.get("top_logprobs"))
                if isinstance(other.get("logprob"), int | float)
            ]
            tokens.append(Token(text, alternatives))
    return tokens


def _finish_reason(choice: Json) -> str:
    return as_text(choice.get("finish_reason")).lower()


def _has_failed(choice: Json) -> bool:
    # litellm turns an error into "stop", and keeps the provider's own word aside.
    native = as_object(choice.get("provider_specific_fields")).get("native_finish_reason")
    said = f"{_finish_reason(choice)} {as_text(native).lower()}"
    return bool(_FAILED.search(said)) and not is_filtered(choice)


def _index(item: Json) -> int:
    return as_count(item.get("index"))


def _merge(whole: Json, piece: Json) -> None:
    for key, value in piece.items():
        so_far: Any = whole.get(key)
        if key == "tool_calls" and value:
            calls = whole[key] = as_objects(so_far)
            for call in as_objects(value):
                same = [earlier for earlier in calls if _index(earlier) == _index(call)]
                if not same:
                    calls.append({})
                _merge(same[0] if same else calls[-1], call)
        elif isinstance(value, dict):
            whole[key] = as_object(so_far)
            _merge(whole[key], value)
        elif isinstance(value, list):
            whole[key] = so_far if isinstance(so_far, list) else []
            whole[key] += value
        elif key == "finish_reason" and value:
            # A filter that runs beside the model may object after the answer has ended.
            whole[key] = so_far if is_cut_off(whole) else value
        elif isinstance(value, str) and key in _SENT_WHOLE:
            whole[key] = as_text(so_far) or value
        elif isinstance(value, str):
            text = whole[key] = so_far if isinstance(so_far, _TextPieces) else _TextPieces()
            text.pieces.append(value)
        elif value is not None or key not in whole:
            whole[key] = value


def _with_texts_joined(merged: Any) -> Any:
    if isinstance(merged, dict):
        return {key: _with_texts_joined(value) for key, value in merged.items()}
    if isinstance(merged, list):
        return list(map(_with_texts_joined, merged))
    return "".join(merged.pieces) if isinstance(merged, _TextPieces) else merged


def _turn(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def _tool_exchange(call_id: str, tool: str, arguments: str) -> list[Json]:
    # Providers reject a tool call that has no result, and Mistral a user's turn right after one.
    result = {"role": "tool", "tool_call_id": call_id, "content": "ok"}
    return [tool_call(call_id, tool, arguments), result, _turn("assistant", messages.DONE)]


def _kind(call: Json) -> str:
    return "custom" if call.get("custom") else "function"


def _calls(message: Json) -> list[Json]:
    """Each tool call's name, with its arguments or input."""
    if not (message.get("tool_calls") or message.get("function_call")):
        return []
    calls = [as_object(call.get(_kind(call))) for call in as_objects(message.get("tool_calls"))]
    return calls or as_objects([message.get("function_call") or None])


def _answer(choice: Json) -> Answer:
    message = choice["message"]
    calls = _calls(message)
    given, *repeats = messages.inputs_of_first_tool(calls) if calls else [""]
    return Answer(
        given or messages.text_of(message.get("content")),
        tool_call=bool(calls),
        cut_off=is_cut_off(choice),
        refused=bool(message.get("refusal")) or messages.has_refusal(message.get("content")),
        filtered=is_filtered(choice),
        repeats=repeats,
        tokens=first_tokens(as_object(choice.get("logprobs")).get("content")),
    )


def _is_set(value: Any) -> bool:
    """`logprobs = 0` and `web_search_options = {}` ask for something too."""
    return value is not None and value is not False
