"""The pool model's answer, the shots and the prompt for one text, as the proxy gives them."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fairshot._target import connect
from fairshot_core.config import Config
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.progress import Progress
from fairshot_core.records import Item
from fairshot_core.requests import build_request, load_template
from fairshot_proxy.prompts.writer import MatchPattern


async def explain(
    config: Config,
    task: str,
    text: str,
    *,
    group: str | None,
    strategy: str | None,
    request: Path | None,
    progress: Progress,
) -> dict[str, Any]:
    """What live traffic would get: a text that is in the pool may be among its own shots."""
    settings = config.task(task)
    request = request or settings.request
    route, body = build_request(
        task,
        _item(text, settings.input),
        template=load_template(request) if request else None,
        match=settings.match,
    )
    body["fairshot"] = {"explain": True, "leave_out": False, "strategy": strategy}
    if strategy and settings.ask == "never":  # A strategy has a part only where a backend does.
        body["fairshot"]["setup"] = {"ask": "always"}
    headers = {"x-fairshot-group": quote(group or "", safe="=,", errors="replace")}
    async with connect(config, task=task, progress=progress) as connection:
        connection.prepare(strategies=[strategy] if strategy else [], calls_backend=False)
        response = await connection.http.post(
            f"/tasks/{task}/v1{route}", content=json.dumps(body), headers=headers
        )
    explanation: dict[str, Any] = response.json()
    if response.is_error:
        raise ConfigError(explanation["error"]["message"])
    return explanation


def _item(text: str, input_template: str | None) -> Item:
    if not text.strip():
        raise InputError("TEXT is empty. Give the text to classify, in quotes.")
    fields = MatchPattern(input_template, None).fields_in(text) if input_template else None
    return Item(id="", text=text, fields=fields or {})
