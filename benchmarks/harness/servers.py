"""Servers on loopback. Each runs inside `with`, and can be stopped and started again."""

import json
import os
import socket
import sys
import time
from pathlib import Path

import httpx
from support.upstream import chat

from benchmarks.harness import services


class HttpServer(services.Server):
    ready_path = "/"
    start_up_seconds = 0.0
    """From its last start to its first good answer on `ready_path`."""

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        started = time.perf_counter()
        super().start()
        self.start_up_seconds = time.perf_counter() - started

    def is_ready(self) -> bool:
        """Asks often and cheaply, so that the asking does not show in the start-up time."""
        for _ in range(100):
            try:
                with socket.create_connection(("127.0.0.1", self.port), timeout=600) as line:
                    line.sendall(f"GET {self.ready_path} HTTP/1.0\r\nHost: x\r\n\r\n".encode())
                    return b" 200 " in line.recv(64)
            except ConnectionError:
                time.sleep(0.01)
        return False


class InstantBackend(HttpServer):
    """nginx, which gives every request the same chat completion."""

    def __init__(self, answer: str) -> None:
        super().__init__()
        self._reply = json.dumps(chat(answer))

    def prepare(self) -> None:
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events { worker_connections 1000; }"
            + "http { access_log off; keepalive_requests 100000000;"
            + "".join(f"{name}_temp_path {name};" for name in temporary)
            + f"server {{ listen 127.0.0.1:{self.port}; default_type application/json;"
            + "location /status { stub_status; }"
            + f"location / {{ return 200 '{self._reply}'; }} }} }}",
            encoding="ascii",
        )

    def command(self) -> list[str | Path]:
        nginx = services.program("nginx", also_in=["/usr/sbin"])
        return [nginx, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def calls(self) -> int:
        """How many requests it has had, this one included."""
        status = httpx.get(f"{self.origin}/status", trust_env=False).text
        return int(status.splitlines()[2].split()[2])


class Fairshot(HttpServer):
    """`fairshot serve`, with `config` as its fairshot.toml and its state in its own folder."""

    ready_path = "/readyz"

    def __init__(self, config: str, *flags: str, env: dict[str, str] | None = None) -> None:
        super().__init__()
        self._config = config
        self._flags = flags
        inherited = {name: it for name, it in os.environ.items() if "FAIRSHOT_" not in name}
        self.options = {"env": inherited | (env or {})}

    def prepare(self) -> None:
        (self.folder / "fairshot.toml").write_text(self._config, encoding="utf-8")

    def command(self) -> list[str | Path]:
        return [sys.executable, "-m", "fairshot", "serve", "--port", str(self.port), *self._flags]
