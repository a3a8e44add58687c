"""Anthropic's Messages API: a list of content blocks, streamed as named events."""

import json
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fairshot_core.api import Json, Usage
from fairshot_proxy.errors import invalid_reply
from fairshot_proxy.payloads import as_count, as_object, as_objects, as_text, parse_object, without
from fairshot_proxy.wire import messages, sse
from fairshot_proxy.wire.base import Answer, OutputFormat, Prompt, WireFormat

THINKING = ("thinking", "redacted_thinking")

_FINISHED = (None, "end_turn", "stop_sequence", "tool_use")
_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# The field of a block that each kind of delta adds to, which the delta calls the same.
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class AnthropicFormat(WireFormat):
    """`POST /v1/messages`."""

    name = "messages"
    path = "messages"

    def user_text(self, body: Json) -> str | None:
        return messages.user_text(body.get("messages"))

    def instructions(self, body: Json) -> str | None:
        return messages.text_of(body.get("system")) or None

    def texts(self, body: Json) -> list[str]:
        return [messages.text_of(body.get("system")), *messages.texts(body.get("messages"))]

    def output_format(self, body: Json) -> OutputFormat | None:
        choice = as_object(body.get("tool_choice"))
        tools = [
            tool | {"parameters": tool.get("input_schema")}
            for tool in as_objects(body.get("tools"))
        ]
        wanted = "required" if choice.get("type") == "any" else choice.get("type")
        return messages.output_format(
            format_of(body), tools, choice if wanted == "tool" else wanted
        )

    def earlier_turns(self, body: Json) -> list[tuple[str, str]]:
        return messages.earlier_turns(body["messages"])

    def has_attachments(self, body: Json) -> bool:
        return any(
            part.get("type") not in ("text", "tool_use", "tool_result", *THINKING)
            for message in as_objects(body.get("messages"))
            for block in as_objects(message.get("content"))
            for part in [block, *as_objects(block.get("content"))]
        )

    def wants_more(self, body: Json) -> bool:
        choice = as_object(body.get("tool_choice")).get("type")
        last = as_objects(as_object(body["messages"][-1]).get("content"))
        return any(block.get("type") == "tool_result" for block in last) or messages.wants_more(
            body["messages"], body | {"tool_choice": choice}
        )

    def with_prompt(self, body: Json, prompt: Prompt) -> Json:
        turns = messages.with_prompt(body["messages"], replace(prompt, system=""), _turn, _exchange)
        if not prompt.system:
            return body | {"messages": turns}
        own = body.get("system") or []
        blocks = [text_block(own)] if isinstance(own, str) else as_objects(own)
        return body | {"messages": turns, "system": [text_block(prompt.system), *blocks]}

    def check_reply(self, reply: Json, model: str) -> Json:
        if not isinstance(reply.get("content"), list):
            raise invalid_reply("sent a message with no content in it")
        defaults = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "stop_reason": "end_turn",
            "stop_sequence": None,
        }
        usage = usage_of(Usage()) | as_object(reply.get("usage"))
        return defaults | reply | {"content": as_objects(reply["content"]), "usage": usage}

    def answers(self, reply: Json) -> list[Answer]:
        calls, reason = _calls(reply), reply.get("stop_reason")
        inputs = [arguments_of(call) for call in calls if call.get("name") == calls[0].get("name")]
        said = "".join(block["text"] for block in reply["content"] if messages.is_text_part(block))
        given, *repeats = inputs or [said]
        answer = Answer(
            given,
            tool_call=bool(calls),
            cut_off=reason not in _FINISHED,
            filtered=reason == "refusal",  # It is what Anthropic's own classifiers give.
            repeats=repeats,
        )
        return [answer]

    def with_texts(self, reply: Json, texts: Sequence[str | None]) -> Json:
        if texts[0] is None:
            return reply
        kept = [block for block in reply["content"] if block.get("type") != "text"]
        return reply | {"content": [*kept, text_block(texts[0])]}

    def with_answers(self, reply: Json, texts: Sequence[str | None]) -> Json:
        if texts[0] is None or not (calls := _calls(reply)):
            return self.with_texts(reply, texts)
        given = {"input": parse_object(texts[0]) or {}}
        content = [
            block | given if block.get("name") == calls[0].get("name") else block
            for block in reply["content"]
            if block.get("type") != "text"
        ]
        return reply | {"content": content}

    def with_new_answers(self, reply: Json, texts: Sequence[str | None], tool: str | None) -> Json:
        if (text := texts[0]) is None:
            return reply
        block = tool_use(f"toolu_{secrets.token_hex(12)}", tool, text) if tool else text_block(text)
        ending = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
        return without(reply, "stop_details") | ending | {"content": [block]}

    def empty_reply(self, model: str, choices: int) -> Json:
        return self.check_reply({"content": []}, model)

    def usage(self, reply: Json) -> Usage:
        usage = as_object(reply.get("usage"))
        prompt = sum(as_count(usage.get(name)) for name in _PROMPT_TOKENS)
        return Usage(prompt, as_count(usage.get("output_tokens")))

    def as_reply_to(self, reply: Json, body: Json) -> Json:
        return reply

    def without_reasoning(self, reply: Json) -> Json:
        content = [block for block in reply["content"] if block.get("type") not in THINKING]
        return reply | {"content": content}

    def events(self, reply: Json, body: Json) -> list[Json]:
        ending = {key: reply[key] for key in reply if key.startswith("stop_")}
        opening: Json = reply | dict.fromkeys(ending) | {"content": []}
        return [
            {"type": "message_start", "message": opening},
            *(
                event | {"index": index}
                for index, block in enumerate(reply["content"])
                for event in _block_events(block)
            ),
            {"type": "message_delta", "delta": ending, "usage": reply["usage"]},
            {"type": "message_stop"},
        ]

    def assemble(self, events: Sequence[Json]) -> Json:
        reply: Json = {}
        blocks: dict[int, Json] = {}
        pieces: dict[tuple[int, str], list[str]] = {}
        for event in events:
            kind, delta = event.get("type"), as_object(event.get("delta"))
            index = as_count(event.get("index"))
            if kind == "message_start":
                reply = dict(as_object(event.get("message")))
            elif kind == "content_block_start":
                blocks[index] = dict(as_object(event.get("content_block")))
            elif kind == "content_block_delta" and index in blocks:
                field = _DELTAS.get(as_text(delta.get("type")), "partial_json")
                pieces.setdefault((index, field), []).append(as_text(delta.get(field)))
            elif kind == "message_delta":
                counted = {key: n for key, n in as_object(event.get("usage")).items() if n}
                reply |= delta | {"usage": as_object(reply.get("usage")) | counted}
        for (index, field), parts in pieces.items():
            if field != "partial_json":
                blocks[index][field] = as_text(blocks[index].get(field)) + "".join(parts)
            elif any(parts):
                blocks[index]["input"] = parse_object("".join(parts)) or {}
        return reply | {"content": [blocks[index] for index in sorted(blocks)]}

    def piece(self, event: Json) -> str | None:
        delta, block = as_object(event.get("delta")), as_object(event.get("content_block"))
        if block.get("type") in THINKING or "thinking" in delta:
            return None
        return as_text(delta.get("text")) + as_text(delta.get("partial_json"))

    def is_finished(self, events: Sequence[Json]) -> bool:
        return bool(events) and self.may_be_last(events[-1])

    def may_be_last(self, event: Json) -> bool:
        return event.get("type") == "message_stop"

    def event_with(self, event: Json, fields: Json) -> Json:
        if isinstance(message := event.get("message"), dict):
            return event | {"message": message | fields}
        return event | without(fields, "id")

    def error_event(self, detail: Json, position: int) -> Json:
        return error_of(500, detail)

    def encode(self, event: Json) -> bytes:
        return sse.encode(event, as_text(event.get("type")))


def error_of(status: int, detail: Json) -> Json:
    """An error as Anthropic's API writes it. Fairshot's `code` stays in it."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    if status == 500 and detail.get("type") in _ERROR_TYPES.values():
        kind = detail["type"]
    return {"type": "error", "error": without(detail, "param") | {"type": kind}}


def format_of(body: Json) -> Json:
    """The structured output that a request asks for, under its present name or its first."""
    return as_object(
        as_object(body.get("output_config")).get("format") or body.get("output_format")
    )


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def tool_use(call_id: str, tool: str, arguments: str) -> Json:
    return {"type": "tool_use", "id": call_id, "name": tool, "input": parse_object(arguments) or {}}


def arguments_of(call: Json) -> str:
    return json.dumps(call.get("input"), ensure_ascii=False)


def usage_of(usage: Usage) -> Json:
    return {"input_tokens": usage.prompt, "output_tokens": usage.completion}


def _calls(reply: Json) -> list[Json]:
    return [block for block in reply["content"] if block.get("type") == "tool_use"]


def _block_events(block: Json) -> Iterator[Json]:
    deltas: list[dict[str, Any]] = [
        {"type": kind, field: block[field]} for kind, field in _DELTAS.items() if field in block
    ]
    opening = block | {field: "" for field in _DELTAS.values() if field in block}
    if block.get("type") == "tool_use":
        deltas = [{"type": "input_json_delta", "partial_json": arguments_of(block)}]
        opening["input"] = {}
    yield {"type": "content_block_start", "content_block": opening}
    yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop"}


def _turn(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def _exchange(call_id: str, tool: str, arguments: str) -> list[Json]:
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}
    return [
        {"role": "assistant", "content": [tool_use(call_id, tool, arguments)]},
        {"role": "user", "content": [result]},
        _turn("assistant", messages.DONE),
    ]
