"""A stand-in for the proxy that answers as a test tells it to, and records what it was asked."""

import asyncio
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from fairshot_core.records import Dataset, Example
from fairshot_evaluator.evaluation import run_plan
from fairshot_evaluator.replay.client import TaskClient
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.sweep import Sweep, plan, variants

TASK = {
    "name": "tickets",
    "release": "0",
    "labels": ["billing", "refund"],
    "setup": "one",
    "strategy": "similarity",
    "k": 10,
    "seed": 0,
    "backend": "main",
    "model": "small-model",
    "strategies": ["zero-shot", "similarity", "representative", "within-similarity"],
    "aliases": {"stratified": "representative"},
    "group_strategies": ["within-similarity"],
    "match": None,
    "tolerance": 0.1,
    "min_support": 10,
    "groups": None,
    "pool": "pool",
    "embedder": "small-embedder",
    "uses_embedder": False,
    "embedded": False,
    "concurrency": 1024,
    "input_price": None,
    "output_price": None,
    "settings": {"template": None, "attribute_prompt": False, "parameters": {}},
}


def error(status, code=None, *, relayed=False, headers=None):
    source = {"x-fairshot-error-source": "backend"} if relayed else {}
    body = {"error": {"message": "It went wrong.", "code": code}}
    return httpx.Response(status, json=body, headers={**source, **(headers or {})})


def dataset(*rows, attributes=("group",)):
    """From rows of text, label, and a group or None for each attribute."""
    examples = tuple(
        Example(
            id=str(number),
            text=text,
            label=label,
            groups={name: group for name, group in zip(attributes, groups, strict=True) if group},
        )
        for number, (text, label, *groups) in enumerate(rows, 1)
    )
    labels = tuple(sorted({example.label for example in examples}))
    return Dataset(source="test.csv", examples=examples, labels=labels, attributes=attributes)


class ScriptedProxy:
    """The label is a text's first word. `script(text)` may give a response, or other fields."""

    def __init__(self, script=lambda text: None, **task):
        self.script = script
        self.task = {**TASK, **task}
        self.bodies = []
        self.most_at_once = self._in_flight = 0

    @property
    def texts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    def run(self, work, **options):
        """Await `work(replayer)` against this proxy."""

        async def connected():
            transport = httpx.MockTransport(self._handle)
            async with httpx.AsyncClient(transport=transport, base_url="http://proxy") as http:
                return await work(
                    Replayer(client=await TaskClient.open(http, "tickets"), **options)
                )

        return asyncio.run(connected())

    def evaluate(self, rows, strategy=None, seed=0, **options):
        async def work(replayer):
            sweep = Sweep(strategies=[strategy] if strategy else [], seed=seed)
            (planned,) = await plan(replayer, variants(sweep, await replayer.client.describe({})))
            return await run_plan(planned, rows, Journal(Path(scratch, "answers")), seed=seed)

        with TemporaryDirectory() as scratch:
            return self.run(work, **options)

    async def _handle(self, request):
        if request.method == "GET":
            return httpx.Response(200, json=self.task)
        body = json.loads(request.content)
        if request.url.path.endswith("/setup"):
            return httpx.Response(200, json=self.task | body)
        if request.url.path.endswith("/examples"):
            examples = [{"id": it, "text": f"shot {it}", "label": "refund"} for it in body["ids"]]
            return httpx.Response(200, json={"examples": examples})
        self.bodies.append(body)
        self._in_flight += 1
        self.most_at_once = max(self.most_at_once, self._in_flight)
        await asyncio.sleep(0)
        self._in_flight -= 1

        text = body["messages"][-1]["content"]
        scripted = self.script(text)
        if isinstance(scripted, httpx.Response):
            return scripted
        said = text.split()[0]
        field = {
            "label": said if said in self.task["labels"] else None,
            "answer": said,
            "strategy": body["fairshot"].get("strategy", self.task["strategy"]),
            "shots": ["3", "007"],
            "cache": "miss",
            "setup": self.task["setup"],
            "in_pool": False,
        }
        return httpx.Response(200, json={"fairshot": {**field, **(scripted or {})}})
