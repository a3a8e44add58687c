"""Typed values, from JSON, Parquet and xlsx, as the text that a person would have typed."""

import json
import math
import re
from datetime import date, datetime, time

_SURROGATE = re.compile("[\ud800-\udfff]")
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def encodable(text: str) -> str:
    """`text` with U+FFFD for each half of a broken emoji, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def cell_text(value: object) -> str:
    match value:
        case str():
            return encodable(value)
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return _number(value)
        case datetime():
            return value.isoformat(sep=" ").removesuffix(" 00:00:00")
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.decode("utf-8", errors="replace")
        case list() | dict():
            return encodable(json.dumps(value, ensure_ascii=False, default=str)) if value else ""
        case _:
            return str(value)


def _number(value: float) -> str:
    if math.isnan(value):
        return ""
    # Spreadsheets show 15 digits, which hides the noise in 0.1 + 0.2.
    return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"


def clean_cell(cell: str) -> str:
    """What a cell says. A spreadsheet's error says nothing."""
    # Tokenizers and databases choke on NUL.
    text = cell.replace("\x00", "").strip()
    return "" if text in _SPREADSHEET_ERRORS else text
