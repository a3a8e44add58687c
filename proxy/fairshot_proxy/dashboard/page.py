"""The page as an HTTP reply, which can load nothing and run only its own script."""

from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from typing import TYPE_CHECKING

from starlette.responses import Response

from fairshot_core.derived import NO_DEMOGRAPHIC

if TYPE_CHECKING:
    from jinja2 import Environment

PATH = "/dashboard"


def sign_in_page(headers: dict[str, str]) -> Response:
    """The body of a 401. It asks for a key, and says nothing about the deployment.

    Its script then sends the key as a bearer header. A browser would send a cookie or Basic
    credentials by itself, also on behalf of another site.
    """
    return reply("sign_in.html", status=401, headers=headers)


def reply(
    template: str, *, status: int = 200, headers: dict[str, str] | None = None, **values: object
) -> Response:
    """Render `template` with `values`, under headers that allow only the page's own script."""
    html = _environment().get_template(template).render(values)
    return Response(html.encode(errors="replace"), status, (headers or {}) | _headers())


@cache
def _headers() -> dict[str, str]:
    policy = [
        "default-src 'none'",
        f"script-src {_hash(_script())}",
        f"style-src {_hash(_style())}",
        "img-src data:",  # The empty icon, without which browsers ask for /favicon.ico.
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",  # Without the script, a form would put its fields into a URL.
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ]
    return {
        "content-type": "text/html; charset=utf-8",
        "content-security-policy": "; ".join(policy),
        "cache-control": "no-store",
        "cross-origin-opener-policy": "same-origin",
        "referrer-policy": "no-referrer",
        "x-content-type-options": "nosniff",
    }


def _script() -> str:
    """All of the pages' scripts as one module, since signing in swaps a page in under it."""
    return _assets("common.js", "picker.js", "queue.js", "decisions.js", "try.js", "page.js")


def _style() -> str:
    return _assets("page.css", "review.css")


def _assets(*names: str) -> str:
    folder = files(__package__) / "templates"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _hash(asset: str) -> str:
    return f"'sha256-{b64encode(sha256(asset.encode()).digest()).decode()}'"


@cache
def _environment() -> "Environment":
    from fairshot_core import templates
    from fairshot_core.glossary import meaning
    from fairshot_core.headline import around_commands

    environment = templates.environment(__package__)
    environment.globals |= {"style": _style(), "script": _script(), "release": version("fairshot")}
    environment.globals["no_demographic"] = NO_DEMOGRAPHIC
    environment.filters |= {
        "around_commands": around_commands,
        "meaning": meaning,
        "number": "{:,}".format,
        "percent": lambda share: f"{100 * share:.1f}%",
        "points": lambda share: f"{100 * share:.1f}",
        "moment": lambda time: f"{datetime.fromtimestamp(time, UTC):%d %b %H:%M}".lstrip("0"),
        "dated": lambda time: f"{datetime.fromtimestamp(time, UTC):%d %b %Y %H:%M}".lstrip("0"),
        "counted": lambda number, noun, ending="s": f"{number:,} {noun}{ending * (number != 1)}",
    }
    return environment
