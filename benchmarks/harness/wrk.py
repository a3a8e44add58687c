"""Load from wrk: chat completions, every reply checked."""

import json
import random
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import services

_NUMBER = "{number}"
_runs = count(1)


class LoadError(Exception):
    """A run in which a request failed gives no figure."""


@dataclass(frozen=True)
class Traffic:
    """The texts are sent in turn. With `distinct`, each ends in a number that never returns."""

    model: str
    texts: Sequence[str]
    distinct: bool
    path: str = "/v1/chat/completions"
    groups: Sequence[str] = ("first", "second")
    headers: Mapping[str, str] | None = None

    def body(self, text: str) -> dict[str, object]:
        return {"model": self.model, "messages": [{"role": "user", "content": text}]}


@dataclass(frozen=True)
class Load:
    replies: int
    seconds: float
    p50: float
    p99: float

    @property
    def rate(self) -> float:
        return self.replies / self.seconds


def run(
    origin: str, traffic: Traffic, *, connections: int, seconds: int, staggered: bool = False
) -> Load:
    """With `staggered`, the connections send their first requests in turn, over a second."""
    texts = [f"{it} {_NUMBER}" for it in traffic.texts] if traffic.distinct else traffic.texts
    number = next(_runs)
    # Or every run would start with the same texts, and a slow gateway would meet no others.
    texts = random.Random(number).sample(texts, len(texts))
    with TemporaryDirectory() as folder:
        bodies = Path(folder, "bodies.jsonl")
        bodies.write_text("".join(f"{json.dumps(traffic.body(it))}\n" for it in texts), "ascii")
        headers = {"Content-Type": "application/json", **(traffic.headers or {})}
        command = [
            *(services.program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s"),
            *("--timeout", "60s", "-s", Path(__file__).with_name("wrk.lua")),
            *(f"-H{name}: {value}" for name, value in headers.items()),
            *(origin + traffic.path, "--", bodies, str(number)),
            *(str(connections if staggered else 0), *traffic.groups),
        ]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    summary = json.loads(said.splitlines()[-1])
    if summary.pop("good") != summary["replies"] or summary.pop("broken") or not summary["replies"]:
        raise LoadError(f"Not every request to {origin} got a 200:\n{said}")
    return Load(**summary)
