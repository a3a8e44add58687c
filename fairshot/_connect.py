"""An HTTP client for the proxy: a running one, or one that lives inside this process."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import httpx

from fairshot_core.config import Config
from fairshot_core.errors import ConfigError
from fairshot_core.progress import Progress, no_progress

# The proxy has its own time-out for each backend, and answers when that runs out.
_TIMEOUT = httpx.Timeout(None, connect=5)


@asynccontextmanager
async def connect(
    config: Config | None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    task: str,
    strategies: Sequence[str] = (),
    progress: Progress = no_progress,
    calls_backend: bool = True,
) -> AsyncIterator[httpx.AsyncClient]:
    """Without `url`, first load what `task` needs to run `strategies` (by default, its own)."""
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    if url is not None:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        async with httpx.AsyncClient(
            base_url=url, headers=headers, timeout=_TIMEOUT, limits=limits
        ) as client:
            yield client
        return
    if config is None:
        raise ConfigError("Give a configuration, or the address of a running proxy.")

    from fairshot_proxy.access import Keys
    from fairshot_proxy.app import build_app
    from fairshot_proxy.deployment import Deployment
    from fairshot_proxy.service import Service

    only_this_task = config.model_copy(update={"tasks": {task: config.task(task)}})
    deployment = Deployment(only_this_task, progress=progress)
    setup = deployment.setups[task]
    # The embedded model's tokenizer decides which shots fit, so it is needed without calls too.
    if calls_backend or setup.backends[0].picks_labels:
        setup.prepare_backend(setup.backends[0], progress)
    for strategy in strategies or [setup.strategy]:
        setup.selector.prepare(strategy)
    service = Service(deployment, Keys())
    try:
        # No key is sent: with Fairshot's keys off, it would be taken for the backend's.
        transport = httpx.ASGITransport(build_app(service))
        async with httpx.AsyncClient(base_url="http://fairshot", transport=transport) as client:
            yield client
    finally:
        await asyncio.shield(service.close())
