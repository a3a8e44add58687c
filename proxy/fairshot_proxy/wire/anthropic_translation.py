"""Between Anthropic's messages and chat, in both directions, for a backend that has only one.

What would change the answer and cannot be said in the other format is refused.
"""

import re
from collections.abc import Iterator
from typing import Any

from fairshot_core.api import Json
from fairshot_core.config.schema import TOKEN_LIMITS
from fairshot_proxy.errors import RefusedError, unsupported
from fairshot_proxy.payloads import as_object, as_objects, as_text, without
from fairshot_proxy.wire import CHAT, MESSAGES, anthropic, chat, messages
from fairshot_proxy.wire.anthropic import THINKING, arguments_of, text_block, tool_use

_DEFAULT_MAX_TOKENS = 1024  # Anthropic needs a limit, and chat does not.
_SAME = ("model", "temperature", "top_p")
# They say how to cache, bill, sample or think, and ask for no other answer.
_LEFT_OUT_OF_CHAT = (
    *("stream", "metadata", "cache_control", "service_tier", "speed", "thinking", "top_k"),
    "diagnostics",
)
_LEFT_OUT_OF_MESSAGES = (
    *("stream", "stream_options", "user", "metadata", "store", "safety_identifier", "seed"),
    *("prompt_cache_key", "service_tier", "logprobs", "top_logprobs", "parallel_tool_calls"),
    *("frequency_penalty", "presence_penalty", "reasoning_effort", "verbosity"),
)
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,")


def request_as_chat(body: Json) -> Json:
    """The chat request that asks the same as one for `/v1/messages`."""
    handled = ("system", "messages", "tools", "tool_choice", "output_config", "output_format")
    _refuse_others(body, *_SAME, *_LEFT_OUT_OF_CHAT, *handled, "max_tokens", "stop_sequences")
    system, given = messages.text_of(body.get("system")), as_objects(body.get("messages"))
    turns = [turn for message in given for turn in _chat_turns(message)]
    choice, schema = as_object(body.get("tool_choice")), anthropic.format_of(body).get("schema")
    translated = {
        "messages": [{"role": "system", "content": system}, *turns] if system else turns,
        "max_tokens": body.get("max_tokens"),
        "stop": body.get("stop_sequences"),
        "tools": list(map(_function, as_objects(body.get("tools")))),
        "tool_choice": {"type": "function", "function": {"name": choice.get("name")}}
        if choice.get("type") == "tool"
        else _TOOL_CHOICES.get(as_text(choice.get("type"))),
        "response_format": schema
        and {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
    }
    return _kept(body, _SAME) | {key: value for key, value in translated.items() if value}


def reply_from_chat(reply: Json) -> Json:
    """A chat reply as a message."""
    message, answer = reply["choices"][0]["message"], CHAT.answers(reply)[0]
    said = messages.text_of(message.get("content")) or as_text(message.get("refusal"))
    calls = list(_tool_uses(message))
    reason = "tool_use" if calls else "end_turn"
    if answer.filtered or answer.refused or answer.cut_off:
        reason = "refusal" if answer.filtered or answer.refused else "max_tokens"
    translated = {
        "content": [text_block(said), *calls] if said else calls,
        "stop_reason": reason,
        "usage": anthropic.usage_of(CHAT.usage(reply)),
    }
    return MESSAGES.check_reply(translated, reply["model"])


def chat_as_request(body: Json) -> Json:
    """The request for `/v1/messages` that asks the same as a chat request."""
    handled = ("messages", "tools", "tool_choice", "response_format", "stop", *TOKEN_LIMITS)
    one_choice = without(body, "n") if body.get("n") == 1 else body
    _refuse_others(one_choice, *_SAME, *_LEFT_OUT_OF_MESSAGES, *handled)
    given, choice = as_objects(body.get("messages")), body.get("tool_choice")
    schema = as_object(as_object(body.get("response_format")).get("json_schema")).get("schema")
    named, stop = as_object(as_object(choice).get("function")).get("name"), body.get("stop")
    kind = next((kind for kind, word in _TOOL_CHOICES.items() if word == choice), None)
    translated = {
        "system": "\n".join(messages.system_texts(given)),
        "messages": [
            _turn(each) for each in given if each.get("role") not in messages.SYSTEM_ROLES
        ],
        "max_tokens": next(filter(None, map(body.get, TOKEN_LIMITS)), _DEFAULT_MAX_TOKENS),
        "stop_sequences": [stop] if isinstance(stop, str) else stop,
        "tools": list(map(_tool, as_objects(body.get("tools")))),
        "tool_choice": {"type": "tool", "name": named} if named else kind and {"type": kind},
        "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
    }
    return _kept(body, _SAME) | {key: value for key, value in translated.items() if value}


def reply_as_chat(reply: Json) -> Json:
    """A message as a chat reply."""
    answer, usage = MESSAGES.answers(reply)[0], MESSAGES.usage(reply)
    reason = "tool_calls" if answer.tool_call else "stop"
    if answer.filtered or answer.cut_off:
        reason = "content_filter" if answer.filtered else "length"
    *_, message = _chat_turns({"role": "assistant", "content": reply["content"]}, lenient=True)
    translated = {
        "id": reply["id"],
        "choices": [{"message": message, "finish_reason": reason, "logprobs": None}],
        "usage": chat.usage_of(usage.prompt, usage.completion),
    }
    return CHAT.check_reply(translated, reply["model"])


def _untranslatable(param: str) -> RefusedError:
    return unsupported(
        f"This backend speaks another API, which cannot carry this `{param[:100]}`. "
        "Leave it out, or use a backend that has this route.",
        param[:100],
    )


def _refuse_others(body: Json, *known: str) -> None:
    for param, value in without(body, *known).items():
        if value is not None:
            raise _untranslatable(param)


def _kept(body: Json, keys: tuple[str, ...]) -> Json:
    return {key: body[key] for key in keys if body.get(key) is not None}


# To chat


def _function(tool: Json) -> Json:
    if "input_schema" not in tool:  # One that Anthropic's servers would run.
        raise _untranslatable("tools")
    own = _kept(tool, ("name", "description", "strict")) | {"parameters": tool["input_schema"]}
    return {"type": "function", "function": own}


def _chat_turns(message: Json, *, lenient: bool = False) -> Iterator[Json]:
    """Each tool's result is a message of its own in chat."""
    role, content = message.get("role"), message.get("content")
    if not isinstance(content, list):
        yield {"role": role, "content": content}
        return
    parts, calls = [], []
    for block in as_objects(content):
        if (kind := block.get("type")) == "tool_result":
            if not (lenient or all(map(messages.is_text_part, as_objects(block.get("content"))))):
                raise _untranslatable("messages")
            said = messages.text_of(block.get("content"))
            yield {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": said}
        elif kind == "tool_use":
            name, call_id = as_text(block.get("name")), as_text(block.get("id"))
            calls += chat.tool_call(call_id, name, arguments_of(block))["tool_calls"]
        elif kind == "text" or not (lenient or kind in THINKING):
            parts.append(_part(block))
    if role == "assistant":
        turn = {"role": role, "content": messages.text_of(parts) or None}
        yield turn | {"tool_calls": calls} if calls else turn
    elif parts:
        plain = all(map(messages.is_text_part, parts))  # Not every server takes a list.
        yield {"role": role, "content": messages.text_of(parts) if plain else parts}


def _part(block: Json) -> Json:
    if messages.is_text_part(block):
        return text_block(block["text"])
    source = as_object(block.get("source"))
    if block.get("type") != "image" or source.get("type") not in ("base64", "url"):
        raise _untranslatable("messages")
    url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    return {"type": "image_url", "image_url": {"url": url}}


# To messages


def _tool(tool: Json) -> Json:
    if tool.get("type") != "function":
        raise _untranslatable("tools")
    own = as_object(tool.get("function"))
    schema = own.get("parameters") or {"type": "object"}
    return _kept(own, ("name", "description", "strict")) | {"input_schema": schema}


def _turn(message: Json) -> Json:
    content: Any = message.get("content")
    if message.get("role") == "tool":
        said, call_id = messages.text_of(content), message.get("tool_call_id")
        result = {"type": "tool_result", "tool_use_id": call_id, "content": said}
        return {"role": "user", "content": [result]}
    if isinstance(content, list):
        content = list(map(_block, as_objects(content)))
    if calls := list(_tool_uses(message)):
        said = messages.text_of(content)
        content = [text_block(said), *calls] if said else calls
    return {"role": message.get("role"), "content": content}


def _tool_uses(message: Json) -> Iterator[Json]:
    for call in as_objects(message.get("tool_calls")):
        function = as_object(call.get("function"))
        name, arguments = as_text(function.get("name")), messages.input_of(function)
        yield tool_use(as_text(call.get("id")), name, arguments)


def _block(part: Json) -> Json:
    if messages.is_text_part(part):
        return text_block(part["text"])
    if not (url := as_text(as_object(part.get("image_url")).get("url"))):
        raise _untranslatable("messages")
    source = {"type": "url", "url": url}
    if inline := _DATA_URL.match(url):
        source = {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "image", "source": source}
