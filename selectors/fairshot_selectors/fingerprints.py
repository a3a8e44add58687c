"""A hash of all that can reach a prompt or a choice. Where the pool's file lies cannot."""

import json
from functools import lru_cache
from hashlib import sha256
from json.encoder import encode_basestring_ascii as quoted

from fairshot_core.records import Dataset
from fairshot_selectors.index.sketch import MOST_SEARCHED_EXACTLY
from fairshot_selectors.index.widening import RECIPE


def pool_fingerprint(pool: Dataset, embedder: str) -> str:
    """Cached answers and decision rules are bound to its value, so that must not drift."""

    @lru_cache(4096)
    def groups_json(groups: tuple[tuple[str, str], ...]) -> str:
        return json.dumps(sorted(groups))

    hashed = sha256(json.dumps([embedder, pool.labels, pool.attributes]).encode())
    for it in pool.examples:
        # What json.dumps makes of a list of these five, in a third of its time.
        groups = groups_json(tuple(it.groups.items()))
        fields = ", ".join([f"[{quoted(name)}, {quoted(it.fields[name])}]" for name in it.fields])
        row = f"[{quoted(it.id)}, {quoted(it.text)}, {quoted(it.label)}, {groups}, [{fields}]]"
        hashed.update(row.encode())
    if len(pool.examples) > MOST_SEARCHED_EXACTLY:
        hashed.update(RECIPE.encode())
    return hashed.hexdigest()
