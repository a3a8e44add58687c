"""The web server for raters: its socket, its one route, and the checks on every request.

All of a study lies under its secret invitation. Every link is relative, so a reverse proxy may put
the study under any path.
"""

import errno
import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

import uvicorn
from filelock import FileLock, Timeout
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from fairshot_core.errors import ConfigError
from fairshot_core.storage import private_folder
from fairshot_evaluator.annotation.feedback import OtherRaters
from fairshot_evaluator.annotation.pages import (
    COOKIE,
    Actions,
    Handler,
    RaterRequest,
    Screens,
    error_page,
    set_cookie,
    stylesheet,
)
from fairshot_evaluator.annotation.store import Raters, StoreError, StudyStore, new_code, read_code

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-robots-tag": "noindex",
}
_MAX_FORM_BYTES = 64 * 1024
_NOT_FROM_THE_PAGE = (
    "That was not saved. The page was out of date, or it came from another site, or your browser "
    "blocks the one cookie that this study needs."
)
_NO_STUDY = "There is no study at this address. Use the whole link that you were sent."
_FOREIGN_HOST = (
    "This study is served to its own machine only. To serve it under another name, start it with "
    "--public-url."
)
_NOT_SAVED = "That could not be saved. Try again in a moment, or tell the organiser."

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class StudyServer:
    """A study with a socket that is ready to serve it."""

    store: StudyStore
    listener: socket.socket
    public_url: str | None

    @property
    def address(self) -> str:
        """The URL of the socket itself."""
        host, port = self.listener.getsockname()[:2]
        host = socket.gethostname() if ip_address(host).is_unspecified else host
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def link(self) -> str:
        """The link to send to raters."""
        return f"{(self.public_url or self.address).rstrip('/')}/{self.store.load().invitation}/"

    @property
    def local(self) -> bool:
        """Whether only this machine can reach the study."""
        return self.public_url is None and ip_address(self.listener.getsockname()[0]).is_loopback

    def run(self) -> None:
        """Serve until Ctrl-C."""
        secure = urlsplit(self.link).scheme == "https"
        if not (self.local or secure):
            log.warning(
                "This link is plain HTTP, so others on the network could read ratings and what "
                "raters say about themselves. Serve it behind HTTPS, and give --public-url."
            )
        config = uvicorn.Config(
            build_app(self.store, local=self.local, secure=secure),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # It would hold raters' addresses.
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self.listener])


@contextmanager
def reserve_server(
    store: StudyStore, *, host: str, port: int, public_url: str | None
) -> Iterator[StudyServer]:
    """Take the port and the study, so that nobody else revises it while it is being served."""
    if public_url is not None:
        _check_public_url(public_url)
    lock = FileLock(private_folder(store.path.parent) / f"{store.path.name}.lock", timeout=0)
    try:
        with lock, _listen(host, port) as listener:
            yield StudyServer(store, listener, public_url)
    except Timeout as error:
        if error.lock_file != lock.lock_file:
            raise
        raise ConfigError(
            f"The study in {store.path} is already being served. Stop that first."
        ) from None


def build_app(store: StudyStore, *, local: bool, secure: bool = False) -> Starlette:
    """Build the application for a stored study.

    With `local`, it answers only to this machine's own names. `secure` says that raters use HTTPS.
    """
    stored, raters = store.load(), Raters(store)
    screens = Screens(stored.study, raters, OtherRaters(stored.study.scale, raters))
    actions = Actions(screens, raters, secure)
    pages: dict[str, Handler] = {
        "": screens.current,
        "about": screens.about,
        "data": screens.data,
        "leave": screens.leave,
        "signed-out": partial(screens.farewell, "signed_out"),
        "withdrawn": partial(screens.farewell, "withdrawn"),
        "page.css": stylesheet,
    }

    async def respond(request: Request) -> Response:
        invitation, slash, name = request.path_params["path"].partition("/")
        invited = _same_secret(invitation, stored.invitation)
        if invited and local and not _has_loopback_host(request):
            raise HTTPException(403, _FOREIGN_HOST)
        if invited and not slash:
            return RedirectResponse(f"{stored.invitation}/", 303)
        if not invited or name not in pages:
            raise HTTPException(404, _NO_STUDY)
        rater_request = await _receive(request)
        if request.method == "POST" and not _is_from_the_page(request, rater_request):
            if repeated := actions.repeated(rater_request):
                return repeated
            raise HTTPException(403, _NOT_FROM_THE_PAGE)
        handler = actions.handle if request.method == "POST" else pages[name]
        if (response := await run_in_threadpool(handler, rater_request)) is None:
            raise HTTPException(400, "That form is not one of this study's.")
        if _needs_cookie(request, rater_request):
            set_cookie(response, rater_request.code, secure=secure)
        return response

    async def endpoint(request: Request) -> Response:
        try:
            response = await respond(request)
        except HTTPException as refused:
            response = error_page(refused.detail, refused.status_code)
        except StoreError as error:
            log.error(str(error))
            response = error_page(_NOT_SAVED, 503)
        response.headers.update(_HEADERS)
        return response

    return Starlette(routes=[Route("/{path:path}", endpoint, methods=["GET", "POST"])])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        reason = "it is already in use" if in_use else error
        raise ConfigError(
            f"Cannot listen on port {port} of {host}: {reason}. Change --port or --host."
        ) from None


def _check_public_url(url: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not any(parts[3:]):
            return
    raise ConfigError("--public-url needs a full address, such as https://rate.example.org.")


async def _receive(request: Request) -> RaterRequest:
    """Identify the rater and read their form."""
    code = read_code(request.cookies.get(COOKIE, "")) or new_code()
    return RaterRequest(code, await _read_form(request) if request.method == "POST" else {})


def _is_from_the_page(request: Request, rater_request: RaterRequest) -> bool:
    from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    return from_here and _same_secret(rater_request.field("token"), rater_request.token)


def _needs_cookie(request: Request, rater_request: RaterRequest) -> bool:
    """Tell whether to set the cookie.

    A page that another site embeds comes with no cookie, and must not replace the real one.
    """
    whole_page = request.headers.get("sec-fetch-dest", "document") == "document"
    return whole_page and request.cookies.get(COOKIE) != rater_request.code


def _has_loopback_host(request: Request) -> bool:
    """Check the Host header, which exposes a site whose name was pointed at this machine."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _same_secret(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), expected.encode())


async def _read_form(request: Request) -> dict[str, list[str]]:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MAX_FORM_BYTES:
                raise HTTPException(413, "That was too long, and was not saved.")
    except ClientDisconnect:
        raise HTTPException(400, "The connection broke, and that was not saved.") from None
    return parse_qs(body.decode(errors="replace"))
