"""Listening for raters."""

import errno
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

import uvicorn
from filelock import FileLock, Timeout

from fairshot_core.errors import ConfigError
from fairshot_core.storage import private_folder
from fairshot_evaluator.annotating.page.app import build_app
from fairshot_evaluator.annotating.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Server:
    store: Store
    listener: socket.socket
    public_url: str | None

    @property
    def address(self) -> str:
        host, port = self.listener.getsockname()[:2]
        host = socket.gethostname() if ip_address(host).is_unspecified else host
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def link(self) -> str:
        return f"{(self.public_url or self.address).rstrip('/')}/{self.store.load().invitation}/"

    @property
    def local(self) -> bool:
        return self.public_url is None and ip_address(self.listener.getsockname()[0]).is_loopback

    def run(self) -> None:
        """Until Ctrl-C."""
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
def reserved(store: Store, *, host: str, port: int, public_url: str | None) -> Iterator[Server]:
    """Take the port and the study, so that nobody else revises it while it is being served."""
    if public_url is not None:
        _check_address(public_url)
    lock = FileLock(private_folder(store.path.parent) / f"{store.path.name}.lock", timeout=0)
    try:
        with lock, _listen(host, port) as listener:
            yield Server(store, listener, public_url)
    except Timeout as error:
        if error.lock_file != lock.lock_file:
            raise
        raise ConfigError(
            f"The study in {store.path} is already being served. Stop that first."
        ) from None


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


def _check_address(url: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not any(parts[3:]):
            return
    raise ConfigError("--public-url needs a full address, such as https://rate.example.org.")
