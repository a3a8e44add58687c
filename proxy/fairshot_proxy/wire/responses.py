"""The Responses API: a list of output items, streamed as named events."""

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any

from fairshot_core.api import Json, Usage
from fairshot_proxy.errors import invalid_reply
from fairshot_proxy.payloads import as_count, as_object, as_objects, as_text, without
from fairshot_proxy.wire import messages, sse
from fairshot_proxy.wire.base import Answer, OutputFormat, Prompt, WireFormat
from fairshot_proxy.wire.chat import first_tokens

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CALLS = ("function_call", "custom_tool_call")
_UNFINISHED = ("failed", "cancelled", "in_progress", "queued")
_REPEATED = ("instructions", "user", "metadata", "safety_identifier", "prompt_cache_key")


class ResponsesFormat(WireFormat):
    """`POST /v1/responses`."""

    name = "responses"
    path = "responses"

    def user_text(self, body: Json) -> str | None:
        return messages.user_text(input_items(body))

    def instructions(self, body: Json) -> str | None:
        found = messages.system_texts(input_items(body))
        if instructions := as_text(body.get("instructions")):
            found.insert(0, instructions)
        return "\n".join(found) if found else None

    def texts(self, body: Json) -> list[str]:
        return [as_text(body.get("instructions")), *messages.texts(input_items(body))]

    def output_format(self, body: Json) -> OutputFormat | None:
        output_format = as_object(as_object(body.get("text")).get("format"))
        tools = as_objects(body.get("tools"))
        return messages.output_format(output_format, tools, body.get("tool_choice"))

    def earlier_turns(self, body: Json) -> list[tuple[str, str]]:
        return messages.earlier_turns(input_items(body))

    def has_attachments(self, body: Json) -> bool:
        return messages.has_attachments(input_items(body))

    def wants_more(self, body: Json) -> bool:
        reasoning, included = as_object(body.get("reasoning")), body.get("include")
        return bool(
            body.get("previous_response_id")  # What the backend has stored is part of the request.
            or body.get("top_logprobs")
            or reasoning.get("summary")
            or (isinstance(included, list) and "message.output_text.logprobs" in included)
            or messages.wants_more(input_items(body), body)
        )

    def with_prompt(self, body: Json, prompt: Prompt) -> Json:
        return body | {
            "input": messages.with_prompt(input_items(body), prompt, _turn, _tool_exchange)
        }

    def check_reply(self, reply: Json, model: str) -> Json:
        if reply.get("status") in _UNFINISHED:
            raise invalid_reply("gave up before its answer was finished")
        if not isinstance(reply.get("output"), list):
            raise invalid_reply("sent a response with no output in it")
        defaults = {
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }
        return defaults | reply | {"output": as_objects(reply["output"])}

    def answers(self, reply: Json) -> list[Answer]:
        calls = _calls(reply)
        parts = as_objects((_final_message(reply) or {}).get("content"))
        given, *repeats = messages.inputs_of_first_tool(calls) or [messages.text_of(parts)]
        answer = Answer(
            given,
            tool_call=bool(calls),
            cut_off=reply.get("status") == "incomplete",
            refused=messages.has_refusal(parts),
            filtered=as_object(reply.get("incomplete_details")).get("reason") == "content_filter",
            repeats=repeats,
            tokens=first_tokens(parts[0].get("logprobs")) if parts else (),
        )
        return [answer]

    def with_texts(self, reply: Json, texts: Sequence[str | None]) -> Json:
        said = _final_message(reply)
        if texts[0] is None or said is None:
            return reply
        first = next(filter(messages.is_text_part, said["content"]))
        changed = said | {"content": [first | {"text": texts[0], "annotations": []}]}
        # Clients join the text of all messages, so earlier ones would spoil the bare label.
        kept = [item for item in reply["output"] if item.get("type") != "message"]
        return reply | {"output": [*kept, changed]}

    def with_answers(self, reply: Json, texts: Sequence[str | None]) -> Json:
        if texts[0] is None:
            return reply
        if calls := _calls(reply):
            others = [
                item for item in reply["output"] if item.get("type") not in ("message", *_CALLS)
            ]
            return reply | {"output": [*others, *messages.with_input(calls, texts[0])]}
        *others, said = self.with_texts(reply, texts)["output"]
        content = [without(part, "logprobs") for part in said["content"]]
        return reply | {"output": [*others, said | {"content": content}]}

    def with_new_answers(self, reply: Json, texts: Sequence[str | None], tool: str | None) -> Json:
        if (text := texts[0]) is None:
            return reply
        unique = secrets.token_hex(12)
        item: Json = {"type": "function_call", "id": f"fc_{unique}", "call_id": f"call_{unique}"}
        item |= {"name": tool, "arguments": text}
        if tool is None:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item = {
                "type": "message",
                "id": f"msg_{unique}",
                "role": "assistant",
                "content": content,
            }
        finished = {"status": "completed"}
        return reply | finished | {"incomplete_details": None, "output": [item | finished]}

    def empty_reply(self, model: str, choices: int) -> Json:
        return self.check_reply({"output": [], "usage": usage_of(Usage())}, model)

    def usage(self, reply: Json) -> Usage:
        usage = as_object(reply.get("usage"))
        return Usage(as_count(usage.get("input_tokens")), as_count(usage.get("output_tokens")))

    def as_reply_to(self, reply: Json, body: Json) -> Json:
        own = {name: body[name] for name in _REPEATED if name in body}
        return self.without_echo(reply) | own | {"usage": reply.get("usage") or usage_of(Usage())}

    def without_reasoning(self, reply: Json) -> Json:
        # The item itself stays: a tool call cannot be continued without it.
        output: list[Json] = [
            without(item, "content") | {"summary": []} if item.get("type") == "reasoning" else item
            for item in reply["output"]
        ]
        return reply | {"output": output}

    def without_echo(self, reply: Json) -> Json:
        return without(reply, *_REPEATED)

    def events(self, reply: Json, body: Json) -> list[Json]:
        return response_events(reply)

    def assemble(self, events: Sequence[Json]) -> Json:
        return as_object(events[-1].get("response")) if self.is_finished(events) else {}

    def piece(self, event: Json) -> str | None:
        return None if "reasoning" in as_text(event.get("type")) else as_text(event.get("delta"))

    def is_finished(self, events: Sequence[Json]) -> bool:
        return bool(events) and self.may_be_last(events[-1])

    def may_be_last(self, event: Json) -> bool:
        return event.get("type") in _LAST_EVENTS

    def event_with(self, event: Json, fields: Json) -> Json:
        response = event.get("response")
        return event | {"response": response | fields} if isinstance(response, dict) else event

    def error_event(self, detail: Json, position: int) -> Json:
        # The official client raises only for an event that has an `error` key.
        return detail | {"type": "error", "sequence_number": position, "error": detail}

    def encode(self, event: Json) -> bytes:
        return sse.encode(event, as_text(event.get("type")))


def response_events(response: Json) -> list[Json]:
    """A finished response, retold as the stream of events that would have built it."""
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
    events = [_event("created", response=opening), _event("in_progress", response=opening)]
    for position, item in enumerate(response["output"]):
        events += [event | {"output_index": position} for event in _item_events(item)]
    ending = "incomplete" if response.get("status") == "incomplete" else "completed"
    events.append(_event(ending, response=response))
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def input_items(body: Json) -> Any:
    """The request's `input`, as a list of items even if it was a string."""
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def usage_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt + usage.completion,
    }


def _event(kind: str, **fields: object) -> Json:
    return {"type": f"response.{kind}", **fields}


def _item_events(item: Json) -> Iterator[Json]:
    item_id = item.get("id")
    if item.get("type") == "message":
        yield _event("output_item.added", item=item | {"status": "in_progress", "content": []})
        for position, part in enumerate(as_objects(item.get("content"))):
            for event in _part_events(part):
                yield event | {"item_id": item_id, "content_index": position}
    elif item.get("type") == "function_call":
        arguments, name = as_text(item.get("arguments")), item.get("name")
        yield _event("output_item.added", item=item | {"status": "in_progress", "arguments": ""})
        yield _event("function_call_arguments.delta", item_id=item_id, delta=arguments)
        yield _event(
            "function_call_arguments.done", item_id=item_id, name=name, arguments=arguments
        )
    else:
        yield _event("output_item.added", item=item)
    yield _event("output_item.done", item=item)


def _part_events(part: Json) -> Iterator[Json]:
    if part.get("type") == "refusal":
        refusal = as_text(part.get("refusal"))
        yield _event("content_part.added", part=part | {"refusal": ""})
        yield _event("refusal.delta", delta=refusal)
        yield _event("refusal.done", refusal=refusal)
    else:
        text, logprobs = as_text(part.get("text")), as_objects(part.get("logprobs"))
        yield _event("content_part.added", part=part | {"text": ""})
        yield _event("output_text.delta", delta=text, logprobs=logprobs)
        yield _event("output_text.done", text=text, logprobs=logprobs)
    yield _event("content_part.done", part=part)


def _calls(reply: Json) -> list[Json]:
    return [item for item in reply["output"] if item.get("type") in _CALLS]


def _final_message(reply: Json) -> Json | None:
    return next((item for item in reversed(reply["output"]) if item.get("type") == "message"), None)


def _turn(role: str, text: str) -> Json:
    # OpenAI takes a message without its type, but llama.cpp does not.
    return {"type": "message", "role": role, "content": text}


def _tool_exchange(call_id: str, tool: str, arguments: str) -> list[Json]:
    return [
        {"type": "function_call", "call_id": call_id, "name": tool, "arguments": arguments},
        {"type": "function_call_output", "call_id": call_id, "output": "ok"},
        _turn("assistant", messages.DONE),
    ]
