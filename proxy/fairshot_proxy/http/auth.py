"""Who may call what."""

import hmac
import os
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from hashlib import sha256
from typing import Self

from starlette.types import Scope

from fairshot_proxy.backends.compatible import is_loopback
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.signing import key_digest

_ROOT = r"(?:/tasks/[^/]+)?/(?:v1|openai|openai/v1|(?:v1|openai)/deployments/[^/]+)"
# What runs a model, and reads or changes nothing in the backend's account.
_INFERENCE = re.compile(
    rf"POST {_ROOT}/(?:chat/completions|completions|responses(?:/input_tokens|/compact)?"
    r"|classify|embeddings|moderations|decisions|rerank|messages(?:/count_tokens)?"
    r"|audio/(?:speech|transcriptions|translations)|images/(?:generations|edits|variations))"
    rf"|(?:GET|HEAD) {_ROOT}/models(?:/.+)?"
    # Passthrough checks that the stored response is the caller's own.
    rf"|(?:GET|DELETE) {_ROOT}/responses/resp_fs-[^/]+"
)
_ABOUT_THE_LEDGER = re.compile(r"/(?:erase|feedback|review/\w+)$")
_BARE_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_SAFE_METHODS = ("GET", "HEAD")


class Role(Enum):
    """What a key may do. Each value is the variable that lists the role's keys."""

    SCRAPER = "FAIRSHOT_METRICS_KEYS"
    CALLER = "FAIRSHOT_API_KEYS"
    ADMIN = "FAIRSHOT_ADMIN_KEYS"

    @property
    def admin(self) -> bool:
        return self is Role.ADMIN

    def require_admin(self, action: str) -> None:
        if not self.admin:
            raise _forbidden(action, Role.ADMIN.value)


class ApiKeys:
    """The proxy's keys. With none at all, programs on this machine are admins."""

    def __init__(
        self,
        keys: Mapping[Role, Sequence[str]] | None = None,
        *,
        no_auth: bool = False,
        host: str = "localhost",
    ) -> None:
        """`no_auth` says that something else guards the port, whose local name is `host`."""
        # Digests are all of one length, so a comparison's time says nothing about a key's.
        self._digests = [
            (sha256(os.fsencode(key)).digest(), role)
            for role, listed in (keys or {}).items()
            for key in listed
        ]
        self._no_auth = no_auth
        self._host = host.lower()

    @classmethod
    def from_environment(cls, *, no_auth: bool = False, host: str = "localhost") -> Self:
        """The keys that each role's variable lists, with commas between them."""
        return cls({role: _listed(role.value) for role in Role}, no_auth=no_auth, host=host)

    @property
    def on(self) -> bool:
        return bool(self._digests)

    def admit(self, scope: Scope, path: str, headers: Mapping[str, str]) -> Role:
        """The request's role. Raises a 401 without a valid key, and a 403 for a closed route."""
        if not self.on:
            self._check_source(scope, path, headers)
            return Role.ADMIN
        offered = key_digest(headers)
        roles = {role for digest, role in self._digests if hmac.compare_digest(offered, digest)}
        if Role.ADMIN in roles:
            return Role.ADMIN
        needed = _role_for(scope["method"], path)
        if not roles:
            raise RefusedError(
                401,
                "invalid_api_key",
                f"Send one of the keys in {needed.value} as `Authorization: Bearer KEY`.",
                headers={"www-authenticate": "Bearer"},
            )
        if needed not in roles:
            raise _forbidden("This route", needed.value)
        return needed

    def _check_source(self, scope: Scope, path: str, headers: Mapping[str, str]) -> None:
        """Refuse other machines and other sites' pages, which without keys would be admins."""
        if not (self._no_auth or self._is_local(scope, headers.get("host", self._host))):
            raise RefusedError(
                403,
                "not_local",
                "Without keys, Fairshot answers only this machine, as localhost. Set "
                "FAIRSHOT_API_KEYS. If something else guards it, use `serve --no-auth` or "
                "`create_app(no_auth=True)`.",
            )
        content_type = headers.get("content-type", "")
        # A browser sends JSON across sites only if the guard in front has allowed it by CORS.
        allowed = self._no_auth and content_type.startswith("application/json")
        # What a page's script sends without asking, should its `Origin` have been stripped.
        unasked = content_type.startswith("text/plain") and _ABOUT_THE_LEDGER.search(path)
        if unasked or (_is_cross_site(scope["method"], headers) and not allowed):
            message = (
                "Without keys, Fairshot takes no request that another site's page could have sent. "
                "Send JSON from a program, or set FAIRSHOT_API_KEYS."
            )
            raise RefusedError(403, "cross_site_request", message)

    def _is_local(self, scope: Scope, host: str) -> bool:
        """Whether both the peer and the `host` that it asked for are this machine.

        A foreign name that leads here is a page's way around the same-origin policy.
        """
        name = re.sub(r":\d*$", "", host).strip("[]").lower()
        # No site on the web has a name without a dot. Clients for tests make one up.
        named_so = name == self._host or is_loopback(name) or bool(_BARE_NAME.fullmatch(name))
        peer = (scope.get("client") or ["localhost"])[0]
        return named_so and (is_loopback(peer) or peer.isalpha())


def _role_for(method: str, path: str) -> Role:
    """The role that a route needs. One that is not listed needs an admin, so it starts closed."""
    if _INFERENCE.fullmatch(f"{method} {path}"):
        return Role.CALLER
    return Role.SCRAPER if path == "/metrics" else Role.ADMIN


def _is_cross_site(method: str, headers: Mapping[str, str]) -> bool:
    if site := headers.get("sec-fetch-site"):
        followed_a_link = method in _SAFE_METHODS and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not followed_a_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _forbidden(action: str, variable: str) -> RefusedError:
    return RefusedError(403, "admin_key_required", f"{action} needs one of the keys in {variable}.")


def _listed(variable: str) -> list[str]:
    return [key.strip() for key in os.environ.get(variable, "").split(",") if key.strip()]
