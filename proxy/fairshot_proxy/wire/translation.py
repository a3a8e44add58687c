"""The other wire formats by way of chat, for backends that have only that route.

What would change the answer and cannot be said in chat is refused. Storage options are dropped.
"""

import secrets
from typing import Any

from fairshot_core.api import Json
from fairshot_proxy.errors import RefusedError, unsupported
from fairshot_proxy.payloads import as_object, as_objects, as_text, without
from fairshot_proxy.wire import (
    CHAT,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    WireFormat,
    anthropic_translation,
    messages,
)
from fairshot_proxy.wire.base import Answer
from fairshot_proxy.wire.chat import tool_call
from fairshot_proxy.wire.responses import input_items, usage_of

_NEEDS_RESPONSES = ("previous_response_id", "conversation", "background", "prompt")
_ONLY_IN_RESPONSES = (
    *_NEEDS_RESPONSES,
    *("input", "instructions", "max_output_tokens", "text", "reasoning", "tools", "tool_choice"),
    *("include", "truncation", "store", "metadata", "max_tool_calls"),
)
_ONLY_IN_COMPLETIONS = ("echo", "suffix", "best_of", "logprobs")
_ECHOED = ("instructions", "metadata", "parallel_tool_calls", "text", "tool_choice", "tools")


def to_chat(wire: WireFormat, body: Json) -> Json:
    """The chat request that asks the same as `body`, never streamed."""
    if wire is MESSAGES:
        return anthropic_translation.request_as_chat(body)
    plain = without(body, "stream", "stream_options")
    return _response_request(plain) if wire is RESPONSES else _completion_request(plain)


def from_chat(wire: WireFormat, reply: Json, body: Json) -> Json:
    """A chat `reply` as the reply to `body` in its own format."""
    if wire is MESSAGES:
        return anthropic_translation.reply_from_chat(reply)
    return _response(reply, body) if wire is RESPONSES else _completion(reply)


def _untranslatable(param: str) -> RefusedError:
    return unsupported(
        f"This backend has only chat completions, which cannot carry this `{param}`. "
        "Leave it out, or use a backend that has this route.",
        param,
    )


def _completion_request(body: Json) -> Json:
    text = COMPLETIONS.user_text(body)
    if text is None:
        raise _untranslatable("prompt")
    for param in _ONLY_IN_COMPLETIONS:
        if body.get(param) and (param, body[param]) != ("best_of", 1):
            raise _untranslatable(param)
    turn = {"role": "user", "content": text}
    return without(body, "prompt", *_ONLY_IN_COMPLETIONS) | {"messages": [turn]}


def _completion(reply: Json) -> Json:
    choices = [
        {
            "index": choice["index"],
            "text": answer.text,
            "logprobs": None,
            "finish_reason": _ending(answer, "length") or "stop",
        }
        # This route has no field for a refusal, which would otherwise pass for silence.
        | ({"refusal": _refusal_in(choice["message"])} if answer.refused else {})
        for choice, answer in zip(reply["choices"], CHAT.answers(reply), strict=True)
    ]
    return reply | {"object": "text_completion", "choices": choices}


def _refusal_in(message: Json) -> str:
    parts = [message, *as_objects(message.get("content"))]
    return next(filter(None, (as_text(part.get("refusal")) for part in parts)), "Refused.")


def _ending(answer: Answer, when_cut: str) -> str | None:
    """Why `answer` is not complete, if it is not."""
    if answer.filtered:
        return "content_filter"
    return when_cut if answer.cut_off else None


def _response_request(body: Json) -> Json:
    for param in _NEEDS_RESPONSES:
        if body.get(param):
            raise _untranslatable(param)
    turns = [_message(item) for item in as_objects(input_items(body))]
    if body.get("instructions"):
        turns.insert(0, {"role": "system", "content": body["instructions"]})
    output_format = as_object(as_object(body.get("text")).get("format"))
    choice = body.get("tool_choice")
    translated = {
        "messages": turns,
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": as_object(body.get("reasoning")).get("effort"),
        "verbosity": as_object(body.get("text")).get("verbosity"),
        "logprobs": bool(body.get("top_logprobs")),
        "response_format": _nested(output_format, "json_schema"),
        "tools": [_function(tool, "tools") for tool in as_objects(body.get("tools"))],
        "tool_choice": _function(choice, "tool_choice") if isinstance(choice, dict) else choice,
    }
    return without(body, *_ONLY_IN_RESPONSES) | {
        key: value for key, value in translated.items() if value
    }


def _nested(flat: Json, kind: str) -> Json:
    """Chat nests under the type's name what the Responses API lays flat."""
    return {"type": kind, kind: without(flat, "type")} if flat.get("type") == kind else flat


def _function(tool: Json, param: str) -> Json:
    if tool.get("type") != "function":
        raise _untranslatable(param)
    return _nested(tool, "function")


def _message(item: Json) -> Json:
    call_id = as_text(item.get("call_id"))
    if item.get("type") == "function_call":
        return tool_call(call_id, as_text(item.get("name")), as_text(item.get("arguments")))
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": call_id, "content": _content(item.get("output"))}
    if "role" not in item:
        raise _untranslatable("input")
    role = "system" if item["role"] == "developer" else item["role"]
    return {"role": role, "content": _content(item.get("content"))}


def _content(content: Any) -> Any:
    return [_part(part) for part in as_objects(content)] if isinstance(content, list) else content


def _part(part: Json) -> Json:
    if messages.is_text_part(part):
        return {"type": "text", "text": part["text"]}
    if part.get("type") == "input_image" and part.get("image_url"):
        image = {"url": part["image_url"], "detail": part.get("detail") or "auto"}
        return {"type": "image_url", "image_url": image}
    raise _untranslatable("input")


def _response(reply: Json, body: Json) -> Json:
    choice = reply["choices"][0]
    reason = _ending(CHAT.answers(reply)[0], "max_output_tokens")
    status = "incomplete" if reason else "completed"
    response = {key: body[key] for key in _ECHOED if body.get(key) is not None} | {
        "id": f"resp_{secrets.token_hex(12)}",
        "status": status,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": [item | {"status": status} for item in _output(choice)],
        "usage": usage_of(CHAT.usage(reply)),
    }
    return RESPONSES.check_reply(response, reply["model"])


def _output(choice: Json) -> list[Json]:
    message = choice["message"]
    parts: list[Json] = []
    if text := messages.text_of(message.get("content")):
        logprobs = as_objects(as_object(choice.get("logprobs")).get("content"))
        parts.append({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs})
    if message.get("refusal") or messages.has_refusal(message.get("content")):
        parts.append({"type": "refusal", "refusal": _refusal_in(message)})
    said = {"type": "message", "id": f"msg_{secrets.token_hex(12)}", "role": "assistant"}
    calls = [
        as_object(call.get("function"))
        | {"type": "function_call", "id": f"fc_{secrets.token_hex(12)}", "call_id": call.get("id")}
        for call in as_objects(message.get("tool_calls"))
    ]
    return [said | {"content": parts}, *calls] if parts else calls
