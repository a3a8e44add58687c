"""What the commands that replay rows share: reaching the proxy, and being interrupted."""

import os
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Exit, Option

from fairshot._cli.console import note
from fairshot_core.errors import ConfigError

if TYPE_CHECKING:
    from fairshot._runs import Target

_INTERRUPTED = 130  # What a shell reports for Ctrl-C.

_Result = TypeVar("_Result")

Url = Annotated[
    str | None,
    Option("--url", metavar="URL", help="A running proxy. Default: run one in this process."),
]
ApiKeyEnv = Annotated[
    str | None,
    Option(
        "--api-key-env",
        metavar="NAME",
        help="The variable that holds the proxy's admin key. Default: FAIRSHOT_ADMIN_KEYS.",
    ),
]
RequestFile = Annotated[
    Path | None,
    Option("--request", metavar="FILE", help="Your application's JSON request, with {text} in it."),
]
Concurrency = Annotated[
    int | None,
    Option("--concurrency", metavar="N", min=1, max=1024, help="Requests at a time. Default: 16."),
]


def run_resumable(work: Coroutine[Any, Any, _Result]) -> _Result:
    import asyncio

    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        note("Interrupted. The answers so far are kept, and the same command carries on.")
        raise Exit(_INTERRUPTED) from None


def chosen_target(
    task: str,
    config: Path | None,
    url: str | None,
    api_key_env: str | None,
    request: Path | None,
    concurrency: int | None,
) -> "Target":
    from fairshot._runs import Target
    from fairshot_core.config import find_config, load_config
    from fairshot_evaluator.replaying.replay import DEFAULT_CONCURRENCY

    wanted = url is None or config is not None or find_config().exists()
    return Target(
        task=task,
        config=load_config(config) if wanted else None,
        url=url,
        api_key=_api_key(api_key_env),
        request=request,
        concurrency=concurrency or DEFAULT_CONCURRENCY,
    )


def _api_key(variable: str | None) -> str | None:
    keys = os.environ.get(variable or "FAIRSHOT_ADMIN_KEYS", "").split(",")
    key = next(filter(None, map(str.strip, keys)), None)
    # Neither message names the variable, in case the key itself was typed in its place.
    if key is None and variable is not None:
        raise ConfigError("The variable that --api-key-env names is not set. Put the key in it.")
    if key is not None and not (key.isascii() and key.isprintable()):
        raise ConfigError("The admin key holds a character that HTTP cannot carry. Copy it again.")
    return key
