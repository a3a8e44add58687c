"""The real proxy on a loopback port, in a thread or as `fairshot serve`."""

import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from support.upstream import eventually

import fairshot
from fairshot_core.tables import write_table

COLUMNS = ("id", "text", "label", "group", "why")
POOL = [
    (f"{label[0]}{number}", f"{text} ({number})", label, ("English", "German")[number % 2], why)
    for label, text, why in (
        ("billing", "My card was charged twice this month", "It is about a charge."),
        ("refund", "Please send my money back for the lamp", "It asks for money back."),
    )
    for number in range(6)
]
TEXT_OF = {row[0]: row[1] for row in POOL}
LABEL_OF = {row[0]: row[2] for row in POOL}


def write_config(folder, base_url, *, task="", backend="", top="", rest="", pool=POOL):
    """The task `tickets`. By default it takes 4 random shots, and so loads no model."""
    write_table(folder / "pool.csv", COLUMNS[: len(pool[0])], pool)
    defaults = {"strategy": '"random"', "k": "4", "backend": '"main"'}
    task += "".join(
        f"\n{key} = {it}" for key, it in defaults.items() if not re.search(rf"(?m)^{key} =", task)
    )
    if base_url:
        backend += f'\nmodel = "their-model"\nbase_url = "{base_url}"'
    path = folder / "fairshot.toml"
    path.write_text(
        f'{top}\n[backends.main]\n{backend}\n[tasks.tickets]\npool = "pool.csv"\n{task}\n{rest}',
        encoding="utf-8",
    )
    return path


def unused_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def user(text):
    return [{"role": "user", "content": text}]


@dataclass
class Proxy:
    origin: str
    folder: Path
    process: subprocess.Popen | None = None

    def __post_init__(self):
        self.http = httpx.Client(base_url=self.origin, timeout=60, verify=False)
        self.url = f"{self.origin}/tasks/tickets/v1"

    def client(self, **options):
        defaults = {"base_url": self.url, "api_key": "callers-key", "max_retries": 0}
        return openai.OpenAI(**defaults | options)

    def post(self, text="Where is my invoice?", *, headers=None, **fields):
        body = {"model": "app-model", "messages": user(text), **fields}
        return self.http.post(f"{self.url}/chat/completions", json=body, headers=headers)

    def account(self, *arguments, **fields):
        """The `fairshot` field of a reply."""
        reply = self.post(*arguments, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()["fairshot"]

    def feedback(self, body, **options):
        return self.http.post("/v1/feedback", json=body, **options)

    def samples(self, name, **wanted):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        found = [it for family in families for it in family.samples if it.name == name]
        return [it for it in found if wanted.items() <= it.labels.items()]

    def metric(self, name, **wanted):
        found = self.samples(name, **wanted)
        return sum(it.value for it in found) if found else None

    def ledger(self):
        self.http.get("/metrics")  # A scrape first writes the rows that are waiting.
        with closing(sqlite3.connect(self.folder / ".fairshot" / "ledger.sqlite3")) as database:
            database.row_factory = sqlite3.Row
            return [dict(it) for it in database.execute("SELECT * FROM predictions ORDER BY time")]

    def log(self):
        return (self.folder / "serve.log").read_text(encoding="utf-8")

    def log_entries(self):
        return [json.loads(line) for line in self.log().splitlines() if line.startswith("{")]


@contextmanager
def in_thread(app, folder, prefix=""):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        proxy = Proxy(f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}", folder)
        thread.start()
        try:
            with proxy.http:
                yield proxy
        finally:
            server.should_exit = True
            thread.join()


def running(config):
    return in_thread(fairshot.create_app(config), config.parent)


@contextmanager
def served(config, *flags, env=None):
    """`fairshot serve`, as a process."""
    log = config.parent / "serve.log"
    command = [sys.executable, "-m", "fairshot", "serve", "--port", "0", "--config", config, *flags]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stderr=output, env=os.environ | (env or {}))

    def address():
        said = log.read_text(encoding="utf-8")
        assert process.poll() is None, said
        return re.search(r"listening on (\S+)\n", said)

    try:
        proxy = Proxy(eventually(address, 300)[1], config.parent, process)
        with proxy.http:
            proxy.http.get("/readyz").raise_for_status()
            yield proxy
    finally:
        process.terminate()
        process.wait(60)


def events_of(response):
    """The JSON events of a streamed reply."""
    data = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
    return [json.loads(it) for it in data if it != "[DONE]"]
