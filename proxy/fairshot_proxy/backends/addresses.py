"""Where a call goes: the backend's `base_url`, with the caller's path and query string."""

import re
from functools import lru_cache
from urllib.parse import quote

from yarl import URL

_AZURE_DEPLOYMENT = re.compile(r"/deployments/[^/]+$")


@lru_cache(256)
def url_for(base: URL, path: str, callers_query: str, deployment: str | None) -> URL:
    """`path` is percent-encoded already, and is sent as it is."""
    root = base.raw_path.rstrip("/")
    if deployment is not None:
        # On Azure's older API the path names the model, and passthrough keeps the caller's.
        own = f"/deployments/{quote(deployment, safe='')}" if deployment else ""
        root = _AZURE_DEPLOYMENT.sub(lambda _: own, root)
    asked = callers_query.split("&")
    if "api-version" in base.query or root.endswith("/openai/v1"):
        asked = [pair for pair in asked if not pair.startswith("api-version=")]
    query = "&".join(filter(None, [base.raw_query_string, *asked]))
    url = f"{base.origin()}{root}/{path}" + (f"?{query}" if query else "")
    return URL(quote(url, safe="%/:?&=@+,;$!*'()[]"), encoded=True)
