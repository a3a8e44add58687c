"""The ids of the Responses API, which lead to what the backend has stored.

An id is `resp_`, Fairshot's own id, a dot and the backend's id. That last part is sealed where the
backend's key would let its holder reach more than is theirs: for an ordinary key, which shares the
backend's account with others; on a cache hit, whose stored response is another request's; and
where the stored response has a quote of the pool that the reply was spared.
"""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from hashlib import shake_256

from fairshot_core.api import Json
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.payloads import as_object, as_text

_PLAIN = re.compile(r"[A-Za-z0-9_=-]{1,1000}")
_PUBLIC = re.compile(r"resp_fs-[0-9a-f]+\.(?P<sealed>~?)(?P<rest>[A-Za-z0-9_=-]{1,1400})")
_TAG_BYTES = 16
_FETCHABLE, _HIDDEN = b"f", b"h"


@dataclass(frozen=True, slots=True)
class ResponseIds:
    """One caller's view of the ids."""

    secret: bytes
    owner: bytes
    """The digest of an ordinary key. Empty for an admin."""

    def public(self, reply_id: str, payload: Json, *, fetchable: bool) -> str:
        """The id for a response, given the response or its first event."""
        theirs = as_text(as_object(payload.get("response", payload)).get("id"))
        if not _PLAIN.fullmatch(theirs):
            return f"resp_{reply_id}"
        if self.owner or not fetchable:
            theirs = "~" + self._seal((_FETCHABLE if fetchable else _HIDDEN) + theirs.encode())
        return f"resp_{reply_id}.{theirs}"

    def stored(self, public_id: str) -> str:
        """The backend's id, to fetch or delete. Raises a 404 unless it is the caller's own."""
        found = _PUBLIC.fullmatch(public_id)
        if found is None or not found["sealed"]:
            if self.owner:
                raise _not_found()
            return found["rest"] if found else public_id
        opened = self._open(found["rest"])
        if not opened.startswith(_FETCHABLE):
            raise _not_found()
        return opened[1:].decode()

    def with_backends_previous_id(self, body: Json) -> Json:
        """A hit can be continued too: the response that it repeats had the very same request."""
        found = _PUBLIC.fullmatch(as_text(body.get("previous_response_id")))
        if found is None:
            return body
        if self.owner and not found["sealed"]:
            raise _not_found()
        theirs = self._open(found["rest"])[1:].decode() if found["sealed"] else found["rest"]
        return body | {"previous_response_id": theirs}

    def for_passthrough(self, body: Json) -> Json:
        """Outside a task nothing would keep the shots that a response holds out of the reply."""
        if self.owner and _PUBLIC.fullmatch(as_text(body.get("previous_response_id"))):
            message = "With this key, a task's response can be continued only on a task."
            raise RefusedError(403, "admin_key_required", message, param="previous_response_id")
        return self.with_backends_previous_id(body)

    def _seal(self, content: bytes) -> str:
        """The SIV construction: the tag both authenticates the content and keys its mask."""
        tag = self._tag(content)
        return urlsafe_b64encode(tag + self._masked(tag, content)).decode().rstrip("=")

    def _open(self, sealed: str) -> bytes:
        try:
            raw = urlsafe_b64decode(sealed + "==")
        except ValueError:
            raise _not_found() from None
        tag = raw[:_TAG_BYTES]
        content = self._masked(tag, raw[_TAG_BYTES:])
        if not hmac.compare_digest(tag, self._tag(content)):
            raise _not_found()
        return content

    def _tag(self, content: bytes) -> bytes:
        message = b"response\0" + self.owner.hex().encode() + b"\0" + content
        return hmac.digest(self.secret, message, "sha256")[:_TAG_BYTES]

    def _masked(self, tag: bytes, content: bytes) -> bytes:
        key = hmac.digest(self.secret, b"mask\0" + tag, "sha256")
        mask = shake_256(key).digest(len(content))
        return (int.from_bytes(content) ^ int.from_bytes(mask)).to_bytes(len(content))


def _not_found() -> RefusedError:
    return RefusedError(
        404,
        "id_not_found",
        "No stored response of this key has that id. A reply from the cache has none of its own: "
        "to get one, send the request with `Cache-Control: no-cache`.",
    )
