"""The gateway inside TensorZero's package, which picks its own port and writes it to `port`."""

import signal
from pathlib import Path
from urllib.parse import urlsplit

from tensorzero.tensorzero import _start_http_gateway

gateway = _start_http_gateway(
    config_file="tensorzero.toml",
    clickhouse_url=None,
    postgres_url=None,
    valkey_url=None,
    async_setup=False,
)
Path("port").write_text(str(urlsplit(gateway.base_url).port))
signal.pause()
