"""The other gateways, and the slow backend. Each package gets an environment of its own."""

import json
import os
import re
import subprocess
import sys
import time
import venv
from pathlib import Path

from platformdirs import user_cache_path
from support.upstream import chat

from benchmarks.harness.servers import HttpServer
from benchmarks.overhead.workload import KEY

LITELLM = "litellm[proxy]==1.108.22"
TENSORZERO = "tensorzero==2026.6.0"
_HERE = Path(__file__).parent


def installed(*requirements: str) -> Path:
    """The `bin` folder of an environment that has them, on the same build of Python as this."""
    name = re.sub(r"\W+", "-", f"{requirements[0]} {sys.version}")
    folder = user_cache_path("fairshot") / "benchmarks" / name
    if not (folder / "complete").exists():
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", *requirements], check=True)
        (folder / "complete").touch()
    return folder / "bin"


class LiteLlm(HttpServer):
    """With no database or callbacks. Its cache, if on, is its quickest: in memory."""

    ready_path = "/health/liveliness"

    def __init__(self, backend_url: str, *, cache: bool) -> None:
        super().__init__()
        # Fairshot and the floor have uvicorn's quick parser, so it should too.
        self._programs = installed(LITELLM, "httptools")
        model = {"model": "openai/mock", "api_base": backend_url, "api_key": "none"}
        self._config = {
            "model_list": [{"model_name": "mock", "litellm_params": model}],
            "litellm_settings": {"cache": True, "cache_params": {"type": "local"}} if cache else {},
        }
        offline = ("LOCAL_MODEL_COST_MAP", "LOCAL_ANTHROPIC_BETA_HEADERS", "OFFLINE_MODE")
        production = {
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MASTER_KEY": KEY,
        }
        self.options = {
            "env": os.environ | production | {f"LITELLM_{it}": "True" for it in offline}
        }

    def prepare(self) -> None:
        (self.folder / "config.yaml").write_text(json.dumps(self._config), encoding="ascii")

    def command(self) -> list[str | Path]:
        place = ("--host", "127.0.0.1", "--port", str(self.port))
        return [self._programs / "litellm", "--config", "config.yaml", *place, "--num_workers", "1"]


class TensorZero(HttpServer):
    """With no observability, cache or retrieval."""

    def __init__(self, backend_url: str) -> None:
        super().__init__()
        self._programs = installed(TENSORZERO)
        self._config = f"""
            [gateway]
            disable_pseudonymous_usage_analytics = true
            observability.enabled = false
            [models.mock]
            routing = ["mock"]
            [models.mock.providers.mock]
            type = "openai"
            api_base = "{backend_url}"
            model_name = "mock"
            api_key_location = "none"
        """
        self.options = {"env": os.environ | {"TOKIO_WORKER_THREADS": "1"}}

    def prepare(self) -> None:
        (self.folder / "tensorzero.toml").write_text(self._config, encoding="ascii")

    def command(self) -> list[str | Path]:
        (self.folder / "port").write_text("")
        return [self._programs / "python", _HERE / "tensorzero_gateway.py"]

    def is_ready(self) -> bool:
        for _ in range(100):
            if port := (self.folder / "port").read_text():
                self.port = int(port)
                return True
            time.sleep(0.01)
        return False


class Floor(HttpServer):
    def __init__(self, backend_url: str) -> None:
        super().__init__()
        self._backend_url = backend_url

    def command(self) -> list[str | Path]:
        return [sys.executable, _HERE / "floor.py", str(self.port), self._backend_url]


class SlowBackend(HttpServer):
    def __init__(self, answer: str) -> None:
        super().__init__()
        self._reply = json.dumps(chat(answer))

    def command(self) -> list[str | Path]:
        return [sys.executable, _HERE / "slow_backend.py", str(self.port), self._reply]
