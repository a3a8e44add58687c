"""Turning the bytes of a user's text file into text. Every reader of such a file uses `decode`.

chardet names the encoding. Unicode is read in any form. Of the legacy encodings only Windows-1252
is read, with a warning, because a guess among the others is too often wrong on a short file.
"""

import logging
import re
from typing import NamedTuple

from fairshot_core.errors import InputError

_ENCODINGS = (
    *("ascii", "cp1252", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# How other encodings show in Windows-1252. For sure: a byte that it lacks, or UTF-8's accents and
# punctuation. Probably: a run of different accents, or a symbol inside a word.
_NOT_CP1252 = re.compile(r"\ufffd|[ÃÂ][\xa0-\xbf]|â€|ðŸ|^ï»¿")
_GARBLED = re.compile(
    r"(?:([^\x00-\x7f])(?!\1)){4,}|(?<=[a-z])[ƒ‚„†‡ˆ‰Š‹ŒŽ˜›Ÿ¡¢£¤¥¦§¨¬¯±³¶¸¹¼¾¿](?=[a-z])"
)
_MAX_GARBLED_SHARE = 0.15
_SAVE_AGAIN = 'Save it again as UTF-8 (in Excel: "CSV UTF-8") or as .xlsx.'

log = logging.getLogger(__name__)


class DecodedText(NamedTuple):
    """A file's text, and the encoding in which to write it back."""

    text: str
    encoding: str


def decode(raw: bytes, source: str, *, remedy: str = _SAVE_AGAIN) -> DecodedText:
    """Decode a whole file, and drop its byte-order mark and end-of-file padding.

    Args:
        raw: The file's content.
        source: What to call the file in messages.
        remedy: The sentence that ends an error. The default suits a table.

    Raises:
        InputError: The file is damaged, mixes encodings, or is in another legacy encoding.
    """
    import chardet

    # The whole file, since its only accent may be in the last row.
    detected = chardet.detect(
        raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = detected["encoding"] or "utf-8"
    if not encoding.startswith("utf"):
        encoding = "utf-8" if raw.isascii() else _confirm_cp1252(raw, source, remedy)
    try:
        return DecodedText(raw.decode(encoding).lstrip("\ufeff").rstrip("\x00\x1a"), encoding)
    except UnicodeDecodeError:
        raise InputError(f"{source} is cut off or damaged, or mixes encodings. {remedy}") from None


def _confirm_cp1252(raw: bytes, source: str, remedy: str) -> str:
    """Return "cp1252" with a warning, or refuse a file that is garbled in it."""
    text = raw.decode("cp1252", errors="replace")
    # The first byte that UTF-8 cannot explain. In a file that mixes the two, it shows which line.
    start = raw.decode("utf-8", errors="replace").partition("\ufffd")[0].encode()
    line = len(raw[: len(start) + 1].splitlines())
    garbled = sum(len(found[0]) for found in _GARBLED.finditer(text))
    accents = len(raw) - len(raw.decode("ascii", errors="ignore"))
    if garbled > _MAX_GARBLED_SHARE * accents or _NOT_CP1252.search(text):
        raise InputError(
            f"{source}, line {line}: this is neither UTF-8 nor Windows-1252 throughout, and the "
            f"file does not say which encoding it has. {remedy}"
        )
    log.warning(
        f"{source} is not UTF-8, so it was read as Windows-1252, which gives "
        f"{text[len(start) :][:1]!r} on line {line}. "
        "If that is wrong, save the file again as UTF-8."
    )
    return "cp1252"
