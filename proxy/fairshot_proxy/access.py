"""Who may call what."""

import hmac
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from fairshot_proxy.errors import RefusedError


@dataclass(frozen=True, slots=True)
class Role:
    admin: bool

    def require_admin(self, action: str) -> None:
        if not self.admin:
            message = f"{action} needs one of the keys in FAIRSHOT_ADMIN_KEYS."
            raise RefusedError(403, "admin_key_required", message)


ADMIN, CALLER = Role(admin=True), Role(admin=False)


class Keys:
    """With no keys at all, everyone is an admin."""

    def __init__(self, keys: Sequence[str] = (), admin_keys: Sequence[str] = ()) -> None:
        self._keys = [_digest(os.fsencode(key)) for key in keys]
        self._admin_keys = [_digest(os.fsencode(key)) for key in admin_keys]

    @classmethod
    def from_environment(cls) -> Self:
        return cls(_listed("FAIRSHOT_API_KEYS"), _listed("FAIRSHOT_ADMIN_KEYS"))

    @property
    def on(self) -> bool:
        return bool(self._keys or self._admin_keys)

    def role(self, headers: Mapping[str, str]) -> Role:
        """Raises a 401 unless the request has a valid key."""
        if not self.on:
            return ADMIN
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # Azure's clients send `api-key`.
        key = token if scheme.lower() == "bearer" else headers.get("api-key", "")
        offered = _digest(key.strip().encode("latin-1"))
        admin, ordinary = _among(offered, self._admin_keys), _among(offered, self._keys)
        if not (admin or ordinary):
            raise RefusedError(
                401,
                "invalid_api_key",
                "Send one of the keys in FAIRSHOT_API_KEYS as `Authorization: Bearer KEY`.",
                headers={"www-authenticate": "Bearer"},
            )
        return ADMIN if admin else CALLER


def _listed(variable: str) -> list[str]:
    return [key.strip() for key in os.environ.get(variable, "").split(",") if key.strip()]


def _digest(key: bytes) -> bytes:
    # Digests are all of one length, so the comparison's time says nothing about a key's.
    return sha256(key).digest()


def _among(offered: bytes, digests: Sequence[bytes]) -> bool:
    return sum(hmac.compare_digest(offered, digest) for digest in digests) > 0
