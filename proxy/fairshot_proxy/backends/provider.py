"""Providers with their own protocols, such as Anthropic or Bedrock, reached through litellm."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import cache
from typing import Any

from fairshot_core.api import Caller, Json
from fairshot_core.config import EXAMPLE_PROVIDER_MODEL
from fairshot_core.errors import ConfigError
from fairshot_core.progress import Progress
from fairshot_proxy.backends.base import Backend, Call, Completion, Relay, downstream_headers
from fairshot_proxy.backends.failures import Redactor, backend_error, status_in, with_key_advice
from fairshot_proxy.errors import (
    ApiError,
    UnreachableError,
    error_body,
    timed_out,
    unsupported,
)
from fairshot_proxy.payloads import as_object, as_text, without
from fairshot_proxy.wire import CHAT

# litellm takes addresses, keys and canned replies as arguments too, so only these are passed on.
_PARAMETERS = (
    *("messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n", "stop"),
    *("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "user"),
    *("logit_bias", "logprobs", "top_logprobs", "response_format", "reasoning_effort", "thinking"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "verbosity"),
    *("store", "service_tier", "modalities", "prompt_cache_retention"),
)
# litellm drops these without a word for any other provider.
_OF_PROVIDERS = {"safety_settings": ("gemini", "vertex_ai"), "guardrailConfig": ("bedrock",)}
# Any other field is refused, except those that the configuration decides or the model never sees.
_IGNORED = (
    *("model", "api_base", "base_url", "api_key", "mock_response"),
    *("metadata", "safety_identifier", "prompt_cache_key"),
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
    """Import litellm, quiet and offline. It takes seconds, so never call this on the event loop."""
    for name, value in _QUIET_AND_OFFLINE.items():
        os.environ.setdefault(name, value)
    import litellm

    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # Its records quote prompts.
    return litellm


class ProviderBackend(Backend):
    """A backend that is named by its provider, as in `anthropic/MODEL`, and has no `base_url`."""

    _litellm: Any = None
    _supported: Sequence[str] = ()
    _provider = ""
    _lacks_key = _is_openai = False

    @property
    def takes_callers_key(self) -> bool:
        by_default = self.config.forward_key is None and self._is_openai and self._lacks_key
        return by_default or super().takes_callers_key

    def credentials(self, caller: Caller) -> Mapping[str, str]:
        return caller.credentials if self.takes_callers_key else {}

    def prepare(self, progress: Progress) -> None:
        super().prepare(progress)
        litellm = import_litellm()
        try:
            _, self._provider, *_ = litellm.get_llm_provider(self.model)
        except litellm.BadRequestError:
            raise ConfigError(
                f"backends.{self.name}.model: no provider is known for {self.model!r}. Set "
                f'`base_url`, or name the provider, as in "{EXAMPLE_PROVIDER_MODEL}".'
            ) from None
        missing = litellm.validate_environment(self.model)["missing_keys"]
        self._lacks_key = not self.key() and any(name.endswith("_API_KEY") for name in missing)
        elsewhere = any(map(os.environ.get, ("OPENAI_BASE_URL", "OPENAI_API_BASE")))
        self._is_openai = self._provider == "openai" and not elsewhere
        self._supported = litellm.get_supported_openai_params(self.model) or []
        self._litellm = litellm

    def _as_chat(self, call: Call) -> Json:
        """The chat request, with the caller's `store = false` kept.

        litellm sends some models' chat on by the Responses API, which stores by default.
        """
        unstored = call.body.get("store") is False and "store" in self._supported
        return super()._as_chat(call) | ({"store": False} if unstored else {})

    def _arguments(self, body: Json) -> Json:
        arguments = {name: value for name, value in body.items() if value is not None}
        arguments = without(arguments, *_IGNORED)
        for name in arguments:
            if not (name in _PARAMETERS or self._provider.startswith(_OF_PROVIDERS.get(name, ()))):
                message = f"`{name[:100]}` is unsupported for {self.model}. Leave it out."
                raise unsupported(message, name[:100])
        return arguments

    async def _send(self, call: Call, relay: Relay | None) -> Completion:
        litellm = self._litellm or await asyncio.to_thread(import_litellm)
        callers = self.credentials(call.caller)
        key = (
            self.key()
            or callers.get("authorization", "").partition(" ")[2]
            or callers.get("x-api-key")
        )
        arguments = self._arguments(call.body)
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
            return Completion(CHAT.check_reply(answer.model_dump(mode="json"), self.model), headers)
        except ApiError:
            raise
        # litellm's errors have no base of their own, and it lets others through from bad input.
        except Exception as error:
            raise self._translate_error(error, Redactor([key], call.shot_texts)) from None

    def _translate_error(self, error: Exception, redactor: Redactor) -> ApiError:
        chain = _chain(error)
        kinds = {type(link).__name__ for link in chain}
        if kinds & {"ConnectError", "ClientConnectorError"}:
            return UnreachableError(self.name)
        if "Timeout" in kinds:
            return timed_out(self.name, self.config.timeout)
        said = str(getattr(error, "message", "")).partition("Traceback")[0].strip()
        message = _ADDRESS.sub("[withheld]", redactor.text(said))
        headers = getattr(error, "litellm_response_headers", None)
        # The innermost error has the provider's own status: litellm makes a 529 a 500.
        statuses = [getattr(link, "status_code", None) for link in reversed(chain)]
        status = next((code for code in statuses if isinstance(code, int)), None)
        if "MidStreamFallbackError" in kinds or status == 500:
            status = next((own for own in map(status_in, _bodies(chain)) if own != 502), status)
        if "UnsupportedParamsError" in kinds:
            return unsupported(message.partition(" To drop these")[0])
        if not isinstance(status, int) or (
            status >= 500 and kinds & _BAD_INPUT_ERRORS and not headers
        ):
            return unsupported(f"The request cannot be put into the format of {self.model}.")
        code = next((_CODES[kind] for kind in _CODES if kind in kinds), _own_code(chain))
        status = status if status >= 400 and (headers or status != 500) else 502
        content = error_body(status, code, message)
        relayed = backend_error(status, content, _provider_headers(headers), Redactor([], []))
        sent_none = self._lacks_key and not self.takes_callers_key
        return with_key_advice(relayed, self.name) if status == 401 and sent_none else relayed


_CODES = {
    "ContextWindowExceededError": "context_length_exceeded",
    "ContentPolicyViolationError": "content_filter",
}
_BAD_INPUT_ERRORS = {"TypeError", "KeyError", "AttributeError", "IndexError", "ValueError"}
"""What litellm trips over in a malformed request, and then reports as the provider's failure."""


async def _chunks(stream: Any) -> AsyncIterator[Json]:
    try:
        async for chunk in stream:
            yield chunk.model_dump(mode="json", exclude_none=True)
    finally:
        await stream.aclose()


def _provider_headers(headers: Any) -> dict[str, str]:
    plain = {
        name.removeprefix("llm_provider-"): str(value) for name, value in (headers or {}).items()
    }
    relayed = downstream_headers(plain)
    if "request-id" in relayed:
        relayed.setdefault("x-request-id", relayed["request-id"])
    return relayed


def _chain(error: BaseException | None) -> list[BaseException]:
    """`error` and its causes: litellm reports even a refused connection as a 500."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _own_code(chain: Sequence[BaseException]) -> str:
    """The provider's code, which tells a rate limit from an empty account."""
    return next(
        filter(None, (as_text(body.get("code")) for body in _bodies(chain))), "backend_error"
    )


def _bodies(chain: Sequence[BaseException]) -> list[Json]:
    return [as_object(getattr(link, "body", None)) for link in reversed(chain)]
