"""Which headers cross the proxy. Both ways it is an allow-list.

A gateway behind Fairshot may take its target or key from a header, and the HTTP client has
already undone the reply's `Content-Encoding`.
"""

from collections.abc import Container, Mapping

CREDENTIALS = ("authorization", "api-key", "openai-organization", "openai-project")

_UPSTREAM = (
    *("accept", "content-type", "user-agent", "idempotency-key", "openai-beta", "anthropic-beta"),
    *(
        "x-request-id",
        "x-client-request-id",
        "traceparent",
        "tracestate",
        "http-referer",
        "x-title",
    ),
)
_DOWNSTREAM = (
    *("retry-after", "retry-after-ms", "x-should-retry", "x-request-id", "request-id"),
    *("apim-request-id", "openai-processing-ms", "openai-version", "openai-poll-after-ms"),
)
_CONTENT = ("content-type", "content-disposition", "cache-control", "etag", "last-modified")


def going_upstream(headers: Mapping[str, str]) -> dict[str, str]:
    return chosen(headers, _UPSTREAM, "x-stainless-")


def credentials_in(headers: Mapping[str, str]) -> dict[str, str]:
    return chosen(headers, CREDENTIALS)


def coming_back(headers: Mapping[str, str], *, with_content: bool = False) -> dict[str, str]:
    """`with_content` adds those that describe the body, for one that is relayed as it is."""
    return chosen(headers, _DOWNSTREAM + (_CONTENT if with_content else ()), "x-ratelimit-")


def chosen(headers: Mapping[str, str], names: Container[str], *prefixes: str) -> dict[str, str]:
    return {
        name: value
        for typed, value in headers.items()
        if ((name := typed.lower()) in names or name.startswith(prefixes))
        and value.isascii()
        and value.isprintable()
    }
