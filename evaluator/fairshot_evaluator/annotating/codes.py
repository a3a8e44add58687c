"""A rater's secret code. Their browser and they keep it, and the store keeps only its digest."""

import hashlib
import secrets

# Crockford's base 32, which leaves out the letters that are mistaken for digits.
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_LOOK_ALIKES = str.maketrans("OIL", "011")
_LENGTH = 16  # 80 bits


def new_code() -> str:
    return _grouped("".join(secrets.choice(_ALPHABET) for _ in range(_LENGTH)))


def read_code(typed: str) -> str | None:
    """The code in its one spelling, however it was copied, or None if it cannot be one."""
    symbols = "".join(filter(str.isalnum, typed.upper())).translate(_LOOK_ALIKES)
    return _grouped(symbols) if len(symbols) == _LENGTH and set(symbols) <= set(_ALPHABET) else None


def digest(code: str, purpose: str) -> str:
    return hashlib.sha256(f"{purpose}:{code}".encode()).hexdigest()


def _grouped(symbols: str) -> str:
    return "-".join(symbols[at : at + 4] for at in range(0, _LENGTH, 4))
