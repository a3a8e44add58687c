"""Errors that reach a caller, in the shape that OpenAI's clients know."""

from collections.abc import Mapping

import orjson

from fairshot_core.api import Json
from fairshot_proxy.payloads import as_object, parse_object


class ApiError(Exception):
    """A complete error reply. Its text never holds a pool text, a key or an internal address."""

    def __init__(self, status: int, content: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(status)
        self.status = status
        self.content = content
        self.headers = {"content-type": "application/json", **headers}

    @property
    def detail(self) -> Json:
        """The error object alone, for a stream, whose status has been sent already."""
        error = as_object(as_object(parse_object(self.content)).get("error"))
        return error or _detail(self.status, "backend_error", "The backend failed.")

    @property
    def transient(self) -> bool:
        """Whether another backend might succeed with the same request."""
        return self.status in (402, 408, 429) or self.status >= 500


class RefusedError(ApiError):
    """Fairshot will not, or cannot, carry out the request."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, error_body(status, code, message, param), headers or {})


class BackendError(ApiError):
    """The backend answered with an error, which is relayed."""

    def __init__(self, status: int, content: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(status, content, {**headers, "x-fairshot-error-source": "backend"})


class FilteredError(BackendError):
    """The provider's content filter blocked the call. That is an outcome, and no failure."""


class GatewayError(ApiError):
    """The backend gave nothing that could be used or relayed."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, error_body(status, code, message), {})


class UnreachableError(GatewayError):
    """No connection to the backend could be made."""

    def __init__(self, backend: str) -> None:
        super().__init__(
            502,
            "backend_unreachable",
            f"Cannot reach the backend {backend!r}. Check that it is running, and its `base_url`.",
        )


def timed_out(backend: str, seconds: float) -> GatewayError:
    message = f"The backend {backend!r} did not answer in time (timeout = {seconds:g})."
    return GatewayError(504, "backend_timeout", message)


def invalid_reply(problem: str) -> GatewayError:
    return GatewayError(502, "backend_invalid_reply", f"The backend {problem}.")


def invalid_request(message: str, param: str | None = None) -> RefusedError:
    return RefusedError(400, "invalid_request", message, param=param)


def unsupported(message: str, param: str | None = None) -> RefusedError:
    return RefusedError(400, "unsupported_request", message, param=param)


def over_limit(status: int, what: str, key: str, value: int) -> RefusedError:
    return RefusedError(status, "limit_exceeded", f"{what} (limits.{key} = {value}).")


def error_body(status: int, code: str, message: str, param: str | None = None) -> bytes:
    """An error as OpenAI's API writes it."""
    printable = message.encode(errors="replace").decode()
    return orjson.dumps({"error": _detail(status, code, printable, param)})


def _detail(status: int, code: str, message: str, param: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"message": message, "type": kind, "param": param, "code": code}
