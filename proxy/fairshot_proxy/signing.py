"""What the deployment's secret is for: reply ids that any replica can verify, and keyed hashes."""

import hmac
import os
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from fairshot_core.errors import ConfigError
from fairshot_core.names import text_key
from fairshot_core.records import Example
from fairshot_core.storage import atomic_write, private_folder

_PREFIX = "fs-"
_VERSION = b"\x01"
_SIGNATURE_BYTES = 10
_CACHED_TAGS = 1024


def load_secret(state: Path) -> bytes:
    """FAIRSHOT_SECRET, or else the one in `state`, which the first process to need it writes."""
    if secret := os.environ.get("FAIRSHOT_SECRET"):
        return os.fsencode(secret)
    path = private_folder(state) / "secret"
    try:
        with FileLock(state / "secret.lock"):
            if not path.exists() or not path.read_bytes().strip():
                with atomic_write(path) as scratch:
                    scratch.write_text(secrets.token_hex(32), encoding="ascii")
            return path.read_bytes().strip()
    except OSError as error:
        raise ConfigError(
            f"Cannot keep a secret in {path}: {error.strerror}. Set FAIRSHOT_SECRET, or set "
            "`state` to a folder that you can write to."
        ) from error


def ledger_id(public_id: str) -> str | None:
    """An id as it would stand in the ledger, if it has the form of one."""
    # The Responses API's ids have a prefix, and the backend's own id after a dot.
    digits = public_id.strip().removeprefix("resp_").partition(".")[0].removeprefix(_PREFIX)
    try:
        return _PREFIX + bytes.fromhex(digits).hex()
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class VerifiedId:
    """What a reply id with a valid signature says of itself."""

    id: str
    """As it stands in the ledger."""
    task_tag: bytes
    time: float


class Signer:
    """Makes and verifies reply ids, and hashes texts.

    An id is, in hex: a version (1 byte), the time in ms (6), a nonce (8), a tag for the task (5)
    and a signature (10). Feedback may come days later, so every version must stay readable.
    """

    def __init__(self, secret: bytes) -> None:
        self._keyed = hmac.new(secret, digestmod="sha256")
        self.task_tag = lru_cache(_CACHED_TAGS)(self._task_tag)

    @property
    def fingerprint(self) -> str:
        """A value that tells secrets apart, and gives no more away than an id does."""
        return self._mac(b"fingerprint", b"")[:8].hex()

    def new_id(self, task: str = "") -> str:
        """An id for a reply. Without `task` it has no ledger row, and takes no feedback."""
        now = (time.time_ns() // 1_000_000).to_bytes(6)
        payload = _VERSION + now + secrets.token_bytes(8) + self.task_tag(task)
        return _PREFIX + (payload + self._mac(b"id", payload)[:_SIGNATURE_BYTES]).hex()

    def verify(self, public_id: str) -> VerifiedId | None:
        """What `public_id` says, or None if this secret did not sign it."""
        if (stored := ledger_id(public_id)) is None:
            return None
        raw = bytes.fromhex(stored.removeprefix(_PREFIX))
        payload, signature = raw[:-_SIGNATURE_BYTES], raw[-_SIGNATURE_BYTES:]
        signed = hmac.compare_digest(signature, self._mac(b"id", payload)[:_SIGNATURE_BYTES])
        if not (signed and payload.startswith(_VERSION)):
            return None
        return VerifiedId(stored, payload[-5:], int.from_bytes(payload[1:7]) / 1000)

    def is_live(self, public_id: str) -> bool:
        """Whether the id was signed for a reply that gets a ledger row, as a replay does not."""
        verified = self.verify(public_id)
        return verified is not None and verified.task_tag != self.task_tag("")

    def text_hash(self, text: str) -> str:
        """A hash that is equal for repeats. Without the secret it cannot test a guess at a text."""
        return self._mac(b"text", text_key(text).encode())[:16].hex()

    def shot_mark(self, shot: Example) -> str:
        """A short hash of a shot's text and label, which stays the same when its id moves."""
        return self._mac(b"shot", f"{shot.label}\0{text_key(shot.text)}".encode())[:6].hex()

    def _task_tag(self, task: str) -> bytes:
        return self._mac(b"task", task.encode())[:5]

    def _mac(self, purpose: bytes, message: bytes) -> bytes:
        mac = self._keyed.copy()
        mac.update(purpose + b"\0" + message)
        return mac.digest()


def key_digest(headers: Mapping[str, str]) -> bytes:
    """A digest of the key that a request offers, whether it is Fairshot's or the backend's."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    # Azure's clients send `api-key`, and Anthropic's `x-api-key`.
    named = headers.get("api-key") or headers.get("x-api-key", "")
    key = token if scheme.lower() == "bearer" else named
    return sha256(key.strip().encode("latin-1")).digest()
