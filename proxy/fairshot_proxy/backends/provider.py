"""Providers with their own protocols, such as Anthropic or Bedrock, reached through litellm."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from functools import cache
from typing import Any

from fairshot_core.errors import ConfigError
from fairshot_core.progress import Progress
from fairshot_proxy.backends.base import Backend, Call, Caller, Completion, Relay
from fairshot_proxy.backends.headers import coming_back
from fairshot_proxy.backends.redaction import Redactor
from fairshot_proxy.documents import Json
from fairshot_proxy.errors import (
    ApiError,
    BackendError,
    UnreachableError,
    timed_out,
    unsupported,
)
from fairshot_proxy.wire import CHAT

# litellm takes addresses, keys and canned replies as arguments too, so only these are passed on.
_PARAMETERS = (
    *("messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n", "stop"),
    *("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "user"),
    *("logit_bias", "logprobs", "top_logprobs", "response_format", "reasoning_effort", "thinking"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "verbosity"),
)
_QUIET_AND_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",  # Or it loads the first .env file above its own folder.
}
_ADDRESS = re.compile(r"\w+://\S+|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?")


@cache
def import_litellm() -> Any:
    """Takes seconds, so it is called only when needed, and never on the event loop."""
    for name, value in _QUIET_AND_OFFLINE.items():
        os.environ.setdefault(name, value)
    import litellm

    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # Its records quote prompts.
    return litellm


class ProviderBackend(Backend):
    _litellm: Any = None
    _lacks_key = False

    def credentials(self, caller: Caller) -> Mapping[str, str]:
        """A caller's key is likely another provider's, so litellm's own credentials come first."""
        return caller.credentials if self._lacks_key else {}

    def prepare(self, progress: Progress) -> None:
        super().prepare(progress)
        litellm = import_litellm()
        try:
            litellm.get_llm_provider(self.model)
        except litellm.BadRequestError:
            raise ConfigError(
                f"backends.{self.name}.model: no provider is known for {self.model!r}. Set "
                '`base_url`, or name the provider, as in "anthropic/claude-sonnet-4-5".'
            ) from None
        missing = litellm.validate_environment(self.model)["missing_keys"]
        self._lacks_key = not self.key() and any(it.endswith("_API_KEY") for it in missing)
        self._litellm = litellm

    async def _send(self, call: Call, relay: Relay | None) -> Completion:
        litellm = self._litellm or await asyncio.to_thread(import_litellm)
        callers = self.credentials(call.caller)
        key = self.key() or callers.get("authorization", "").partition(" ")[2] or None
        arguments = {
            name: call.body[name] for name in _PARAMETERS if call.body.get(name) is not None
        }
        try:
            answer = await litellm.acompletion(
                model=self.model,
                api_key=key,
                timeout=self.config.timeout,
                max_retries=0,
                **arguments,
            )
            headers = _provider_headers(answer._hidden_params.get("additional_headers"))
            if arguments.get("stream"):
                return await self._collect(CHAT, _chunks(answer), headers, relay)
            return Completion(CHAT.checked(answer.model_dump(mode="json"), self.model), headers)
        except ApiError:
            raise
        # litellm's errors have no base of their own, and it lets others through from bad input.
        except Exception as error:
            raise self._translated(error, Redactor([key], call.shot_texts)) from None

    def _translated(self, error: Exception, redactor: Redactor) -> ApiError:
        kinds = _kinds_behind(error)
        if kinds & {"ConnectError", "ClientConnectorError"}:
            return UnreachableError(self.name)
        if "Timeout" in kinds:
            return timed_out(self.name, self.config.timeout)
        said = str(getattr(error, "message", "")).partition("Traceback")[0].strip()
        message = _ADDRESS.sub("[withheld]", redactor.text(said))
        headers = getattr(error, "litellm_response_headers", None)
        status = getattr(error, "status_code", None)
        if "UnsupportedParamsError" in kinds:
            return unsupported(message.partition(" To drop these")[0])
        if not isinstance(status, int) or (status >= 500 and kinds & _SLIPS and not headers):
            return unsupported(f"The request cannot be put into the format of {self.model}.")
        code = (
            "context_length_exceeded" if "ContextWindowExceededError" in kinds else "backend_error"
        )
        status = status if status >= 400 and (headers or status != 500) else 502
        return BackendError.saying(status, code, message, _provider_headers(headers))


_SLIPS = {"TypeError", "KeyError", "AttributeError", "IndexError", "ValueError"}
"""What litellm trips over in a malformed request, and then reports as the provider's failure."""


async def _chunks(stream: Any) -> AsyncIterator[Json]:
    try:
        async for chunk in stream:
            yield chunk.model_dump(mode="json", exclude_none=True)
    finally:
        await stream.aclose()


def _provider_headers(headers: Any) -> dict[str, str]:
    plain = {name.removeprefix("llm_provider-"): str(it) for name, it in (headers or {}).items()}
    relayed = coming_back(plain)
    if "request-id" in relayed:
        relayed.setdefault("x-request-id", relayed["request-id"])
    return relayed


def _kinds_behind(error: BaseException | None) -> set[str]:
    """The class names along a chain of errors: litellm reports a refused connection as a 500."""
    kinds: set[str] = set()
    for _ in range(20):
        if error is not None:
            kinds.add(type(error).__name__)
            error = error.__cause__ or error.__context__
    return kinds
