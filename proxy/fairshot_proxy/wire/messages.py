"""Lists of messages, which chat completions and the Responses API write almost alike."""

from collections.abc import Callable
from typing import Any

from fairshot_core.api import Json
from fairshot_proxy.payloads import as_object, as_objects, as_text
from fairshot_proxy.wire.base import OutputFormat, Prompt

DONE = "Done."
"""What the assistant says after a shot's tool call has had its result."""
SYSTEM_ROLES = ("system", "developer")

_TEXT_PARTS = ("text", "input_text", "output_text")


def is_text_part(part: Any) -> bool:
    return as_object(part).get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def has_refusal(content: Any) -> bool:
    return any(part.get("type") == "refusal" for part in as_objects(content))


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if is_text_part(part))
    return ""


def user_text(messages: Any) -> str | None:
    position = _last_user_position(messages)
    return None if position is None else text_of(messages[position].get("content"))


def system_texts(messages: Any) -> list[str]:
    return [
        text_of(message.get("content"))
        for message in as_objects(messages)
        if message.get("role") in SYSTEM_ROLES
    ]


def texts(messages: Any) -> list[str]:
    return [text_of(message.get("content")) for message in as_objects(messages)]


def earlier_turns(messages: Any) -> list[tuple[str, str]]:
    earlier = as_objects(messages[: _last_user_position(messages) or 0])
    turns = [(as_text(message.get("role")), text_of(message.get("content"))) for message in earlier]
    return [(role, text) for role, text in turns if role not in SYSTEM_ROLES]


def has_attachments(messages: Any) -> bool:
    return any(
        not is_text_part(part) and part.get("type") != "refusal"
        for message in as_objects(messages)
        if message.get("role")
        for part in as_objects(message.get("content"))
    )


def wants_more(messages: Any, body: Json) -> bool:
    """Whether the model is to go on from a tool's result or its own words, or may pick a tool."""
    tools, choice = body.get("tools") or body.get("functions"), body.get("tool_choice")
    if tools and choice in (None, "auto"):
        return True
    later = as_objects(messages[(_last_user_position(messages) or 0) + 1 :])
    return any(message.get("role") not in SYSTEM_ROLES for message in later)


def input_of(call: Json) -> str:
    """A function's arguments, or a custom tool's input."""
    return as_text(call.get("arguments")) or as_text(call.get("input"))


def inputs_of_first_tool(calls: list[Json]) -> list[str]:
    return [input_of(call) for call in calls if call.get("name") == calls[0].get("name")]


def with_input(calls: list[Json], text: str) -> list[Json]:
    """`calls`, with `text` given to every call of the first one's tool."""
    key = "input" if "input" in calls[0] else "arguments"
    return [
        call | {key: text} if call.get("name") == calls[0].get("name") else call for call in calls
    ]


def with_prompt(
    messages: list[Any],
    prompt: Prompt,
    turn: Callable[[str, str], Json],
    tool_exchange: Callable[[str, str, str], list[Json]],
) -> list[Any]:
    """`messages` with the shots just before the last user message."""
    position = _last_user_position(messages)
    assert position is not None
    shots: list[Json] = []
    for number, (question, answer) in enumerate(prompt.turns, 1):
        shots.append(turn("user", question))
        if prompt.tool:
            # Nine letters and digits: the one form of call id that every provider accepts.
            shots += tool_exchange(f"shot{number:05}", prompt.tool, answer)
        else:
            shots.append(turn("assistant", answer))
    last = messages[position]
    content = last["content"]
    if results := [part for part in as_objects(content) if part.get("type") == "tool_result"]:
        # They must follow their calls at once.
        shots.insert(0, {**last, "content": results})
        content = [part for part in content if part not in results]
    query = {**last, "content": _wrap(content, prompt)}
    system = [turn("system", prompt.system)] if prompt.system else []
    return [*system, *messages[:position], *shots, query, *messages[position + 1 :]]


def output_format(requested: Json, functions: list[Json], choice: Any) -> OutputFormat | None:
    """What a request demands, given its flattened format, tools and tool choice."""
    named = as_text(as_object(choice).get("name"))
    forced = bool(named) or choice == "required"
    if not forced:
        if requested.get("type") == "json_schema":
            return OutputFormat(as_object(requested.get("schema")))
        if requested.get("type") == "json_object":
            return OutputFormat()
    if choice == "none" or not functions:
        return None
    offered = [function for function in functions if not named or function.get("name") == named]
    if len(offered) != 1 or not as_text(offered[0].get("name")):
        return OutputFormat(required=False)
    return OutputFormat(
        as_object(offered[0].get("parameters")), offered[0]["name"], required=forced
    )


def _last_user_position(messages: Any) -> int | None:
    if isinstance(messages, list):
        for position in reversed(range(len(messages))):
            message = as_object(messages[position])
            if message.get("role") == "user" and not _has_only_results(message.get("content")):
                return position
    return None


def _has_only_results(content: Any) -> bool:
    """Anthropic's API sends a tool's result in the user's name."""
    if not isinstance(content, list):
        return False
    return {part.get("type") == "tool_result" for part in as_objects(content)} == {True}


def _wrap(content: str | list[Any], prompt: Prompt) -> str | list[Any]:
    if isinstance(content, str):
        return prompt.before + content + prompt.after
    parts = [dict(part) if is_text_part(part) else part for part in content]
    text_parts = [part for part in parts if is_text_part(part)]
    text_parts[0]["text"] = prompt.before + text_parts[0]["text"]
    text_parts[-1]["text"] += prompt.after
    return parts
