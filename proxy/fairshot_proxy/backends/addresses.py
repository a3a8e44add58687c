"""Where a call goes: the backend's `base_url`, with the caller's path and query string."""

import re
from urllib.parse import quote

from yarl import URL

from fairshot_proxy.backends.base import Caller

_AZURE_DEPLOYMENT = re.compile(r"/deployments/[^/]+$")


def url_for(base: URL, path: str, caller: Caller) -> URL:
    """`path` is percent-encoded already, and is sent as it is."""
    root = base.raw_path.rstrip("/")
    if caller.deployment is not None:
        # On Azure's older API the path names the model, and passthrough keeps the caller's.
        own = f"/deployments/{quote(caller.deployment, safe='')}" if caller.deployment else ""
        root = _AZURE_DEPLOYMENT.sub(lambda _: own, root)
    asked = caller.query.split("&")
    if "api-version" in base.query or root.endswith("/openai/v1"):
        asked = [pair for pair in asked if not pair.startswith("api-version=")]
    query = "&".join(filter(None, [base.raw_query_string, *asked]))
    url = f"{base.origin()}{root}/{path}" + (f"?{query}" if query else "")
    return URL(quote(url, safe="%/:?&=@+,;$!*'()[]"), encoded=True)
