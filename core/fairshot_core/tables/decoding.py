"""From a text file's bytes to its characters."""

import codecs
import logging
import re

from fairshot_core.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAVE_AGAIN = 'Save it again as UTF-8 (in Excel: "CSV UTF-8") or as .xlsx.'
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
# What Cyrillic, Greek, CJK, Central European, DOS and old Mac text turn into under Windows-1252.
_GARBLED = re.compile(
    r"[^\x00-\x7f]{4,}|(?<=[a-z])[ƒ‚„†‡ˆ‰Š‹ŒŽ˜›Ÿ¡¢£¤¥¦§¨¬¯±³¶¸¹¼¾¿](?=[a-z])|\ufffd"
)
_NARROW_START = re.compile(rb"\xef\xbb\xbf|[\t\n -~]{8}")
_FIRST_LINE_END = re.compile(r"\r*\n|\r")

log = logging.getLogger(__name__)


def decode(raw: bytes, source: str) -> str:
    """The file's text, without byte-order marks or end-of-file padding."""
    encoding = _wide_encoding(raw)
    try:
        text = raw.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        if encoding:
            raise InputError(f"{source} is cut off or damaged. {_SAVE_AGAIN}") from None
        text = _decode_legacy(raw, source)
    return text.lstrip("\ufeff").rstrip("\x00\x1a")


def exact_codec(raw: bytes) -> str:
    """One that, with "surrogateescape", turns the bytes into text and back, marks included."""
    wide = _wide_encoding(raw)
    if wide in ("utf-16", "utf-32"):
        return f"{wide}-le" if raw.startswith(codecs.BOM_UTF16_LE) else f"{wide}-be"
    try:
        raw.decode(wide or "utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return wide or "utf-8"


def with_plain_line_ends(text: str) -> str:
    """Turn the file's own kind of line end into LF, inside quoted texts too."""
    first = _FIRST_LINE_END.search(text)
    if first is None or first[0] == "\n":
        return text
    return text.replace(first[0], "\n") if first[0] != "\r" else re.sub(r"\r\n?", "\n", text)


def _wide_encoding(raw: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero byte beside each ASCII character.
    start = raw[:256]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) >= 3 + 4 * min(even, odd) and not _NARROW_START.match(start):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decode_legacy(raw: bytes, source: str) -> str:
    """Read as Windows-1252 the lines that are not UTF-8: files get pasted together."""
    lines = raw.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    decoded, legacy = [], {}
    for number, line in enumerate(lines, 1):
        try:
            decoded.append(line.decode("utf-8"))
        except UnicodeDecodeError:
            legacy[number] = line.decode("cp1252", errors="replace")
            decoded.append(legacy[number])
    first = next(iter(legacy))
    # A run of one character, such as "…………", is no sign of another alphabet.
    guessed = re.sub(r"([^\x00-\x7f])\1+", r"\1", "".join(legacy.values()))
    garbled = sum(map(len, _GARBLED.findall(guessed)))
    if garbled > 0.15 * len(_NON_ASCII.findall(guessed)) or re.search("[ÃÂ][\xa0-\xbf]", guessed):
        raise InputError(
            f"{source}, line {first}: this is neither UTF-8 nor Windows-1252, and the file does "
            f"not say which encoding it has. {_SAVE_AGAIN}"
        )
    log.warning(
        f"{source} is not UTF-8, so it was read as Windows-1252, which gives "
        f"{_NON_ASCII.findall(legacy[first])[0]!r} on line {first}. "
        "If that is wrong, save the file again as UTF-8."
    )
    return "".join(decoded)
