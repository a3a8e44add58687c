"""JSON that is asked for in the prompt's own words, with no schema in the request."""

import json
import re
from itertools import islice

from fairshot_core.config import TaskConfig
from fairshot_proxy.documents import Json, parse_object
from fairshot_proxy.prompts.schemas import SchemaField

_MOST_KEYS = 50
_FEW_WORDS = 6
_ASKS = re.compile(r"(?<!not )(?<!never )\b(?:reply|respond|answer|return|output)\b[^.]{0,60}json")
_QUOTED = r"[\"'`](\w{1,40})[\"'`]"
_NAMED_KEY = re.compile(
    rf"{_QUOTED} ?:|(?:key|field) (?:named |called )?{_QUOTED}|{_QUOTED} (?:key|field)"
)
_DESCRIBES_KEYS = re.compile(r"[{:]|\b(?:key|field|with|give|contain\w*|includ\w*)\b")
_MORE_KEYS = re.compile(r"\b(?:keys|fields|properties|and|also|plus)\b")


def asks_for_json(wording: str) -> bool:
    return bool(_ASKS.search(wording.casefold()))


def schema_in(wording: str) -> Json | None:
    """A JSON schema that is quoted in a system prompt, as instructor's JSON modes do."""
    if '"properties"' in wording:
        for start in islice(re.finditer(r'\{\s{0,40}"', wording), 5):
            try:
                end = json.JSONDecoder().raw_decode(wording, start.start())[1]
            except (ValueError, RecursionError):
                continue
            found = parse_object(wording[start.start() : end]) or {}
            if isinstance(found.get("properties"), dict):
                return found
    return None


def fields_in(wording: str, text: str, task: TaskConfig) -> list[SchemaField]:
    """The answer's fields, or none if in doubt: shots in a guessed shape would teach the model
    keys that the application cannot read.
    """
    keys = {"".join(it.groups("")) for it in islice(_NAMED_KEY.finditer(wording), _MOST_KEYS)}
    words = wording.casefold()
    if task.label_field:
        keys |= {task.label_field, *task.columns.answer_fields}
    elif len(keys) == 1 and _MORE_KEYS.search(words.partition("json")[2]):
        return []
    elif not keys and _names_no_keys(words) and "json" not in text.casefold():
        keys = {"label"}
    return [SchemaField(tuple(key.split(".")), "", [], True, False) for key in sorted(keys)]


def _names_no_keys(words: str) -> bool:
    describes = _DESCRIBES_KEYS.search(words) or _MORE_KEYS.search(words)
    return len(words.split()) <= _FEW_WORDS and not describes
