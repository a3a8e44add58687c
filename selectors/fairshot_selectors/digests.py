"""Hashes that are the same in every process, which Python's `hash()` is not."""

from hashlib import sha256

from fairshot_core.names import text_key

DIGEST_BYTES = 16


def digest(content: str | bytes) -> bytes:
    if isinstance(content, str):
        # JSON can carry half a surrogate pair, which strict UTF-8 refuses.
        content = content.encode("utf-8", "surrogatepass")
    return sha256(content).digest()[:DIGEST_BYTES]


def sameness_key(text: str) -> bytes:
    """Equal for texts that count as the same shot."""
    return digest(text_key(text))
