"""A finished response, retold as the Responses API's stream of events."""

from collections.abc import Iterator

from fairshot_proxy.documents import Json, as_objects, as_text


def response_events(response: Json) -> list[Json]:
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
    events = [_event("created", response=opening), _event("in_progress", response=opening)]
    for position, item in enumerate(response["output"]):
        events += [event | {"output_index": position} for event in _item_events(item)]
    ending = "incomplete" if response.get("status") == "incomplete" else "completed"
    events.append(_event(ending, response=response))
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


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
