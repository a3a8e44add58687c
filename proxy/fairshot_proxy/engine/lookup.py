"""When two requests may have the same answer."""

from hashlib import sha256

import orjson

from fairshot_proxy.http.auth import key_digest
from fairshot_proxy.payloads import without
from fairshot_proxy.query import Query
from fairshot_proxy.wire import RESPONSES

_FORMAT = 2

# Every other field is part of the key, including those that Fairshot has never heard of.
_IGNORED_FIELDS = (
    "model",  # The backend's model takes its place.
    *("stream", "stream_options"),  # A stored answer is served in either form.
    *("user", "metadata", "safety_identifier", "prompt_cache_key"),  # The model never sees them.
)
_FEATURE_HEADERS = ("openai-beta", "anthropic-beta")


def cache_key(query: Query) -> str:
    """Needs no embedding and no search: the shots follow from the set-up, the plan and the text."""
    setup, caller = query.setup, query.caller
    parts = [
        _FORMAT,
        setup.name,
        setup.answers_hash,  # A decision rule is applied to what is stored.
        query.wire.name,
        without(query.body, *_IGNORED_FIELDS),
        [query.plan.strategy, query.plan.group, query.leave_out and query.own_text, query.sample],
        dict(query.groups) if setup.task.attribute_prompt else None,
        # An answer that one caller's key paid for, or was allowed, is not another's.
        dict(setup.backends[0].credentials(caller)),
        None if setup.backends[0].config.api_key_env else dict(caller.credentials),
        # Nor is a response that the backend keeps, and that its id leads to.
        key_digest(caller.all_headers).hex() if _is_kept_upstream(query) else None,
        [caller.query, *map(caller.headers.get, _FEATURE_HEADERS)],
    ]
    return sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _is_kept_upstream(query: Query) -> bool:
    return query.wire is RESPONSES and query.body.get("store") is not False
