"""An application that calls the proxy, and has the oracle look at everything that comes back."""

import json
import time
from collections.abc import AsyncIterable, Collection, Mapping, Sequence
from dataclasses import replace

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.faults import texts
from benchmarks.faults.books import Answered, Books, Sample
from benchmarks.faults.findings import Findings
from benchmarks.faults.replies import (
    CUT,
    SILENT,
    WRONG_ID,
    Reply,
    Request,
    Verdict,
    judge,
    judge_failure,
)

CHAT_PATH = "/v1/chat/completions"
_PATIENCE_SECONDS = 30.0


class Caller:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.books = Books()
        self.findings = Findings("")
        self._session = session

    async def ask(
        self,
        request: Request,
        expect: Collection[str] = (),
        *,
        body: AsyncIterable[bytes] | None = None,
        path: str = CHAT_PATH,
        patience: float = _PATIENCE_SECONDS,
    ) -> Verdict:
        """It must meet one of the troubles in `expect`, if there are any."""
        group = request.group or texts.group_for(request.text)
        headers = {"x-fairshot-group": group, **request.headers}
        content = body or json.dumps(request.body()).encode()
        reply = await self._send("POST", path, content, headers, patience)
        verdict = judge(request, reply)
        if (reply_id := reply.headers.get("x-fairshot-id")) and not self.books.is_new(reply_id):
            verdict = replace(verdict, troubles=verdict.troubles | {WRONG_ID})
        elif verdict.answered_id and "fairshot" not in request.fields:  # A replay has no row.
            answered = Answered(request.text, group, time.monotonic())
            self.books.answered[verdict.answered_id] = answered
        failed = bool(verdict.troubles) and not verdict.answered_id
        self.findings.take(verdict.troubles, expect, failed=failed)
        return verdict

    async def label(self, reply_id: str) -> Verdict:
        gold = texts.gold_for(self.books.answered[reply_id].text)
        return await self.send_feedback([{"id": reply_id, "label": gold}])

    async def send_feedback(
        self, items: Sequence[Mapping[str, str]], expect: Collection[str] = ()
    ) -> Verdict:
        labels = {it.get("id") or f"{texts.TASK}:{it['reference']}": it["label"] for it in items}
        reply = await self._send("POST", "/v1/feedback", json.dumps(items).encode())
        if 200 <= reply.status < 300:
            verdict = Verdict()
            self.books.acknowledged.update(labels)
            self.findings.acknowledged += len(labels)
        else:
            verdict = judge_failure(reply)
            if not 400 <= reply.status < 500:
                self.books.unsure.update(labels)
        self.findings.take(verdict.troubles, expect, failed=bool(verdict.troubles))
        return verdict

    async def get(self, path: str) -> bytes:
        reply = await self._send("GET", path)
        troubles = judge_failure(reply).troubles if reply.broken or reply.status != 200 else ()
        self.findings.take(troubles, (), failed=bool(troubles))
        return b"" if troubles else reply.body

    async def scrape(self) -> list[Sample]:
        families = text_string_to_metric_families((await self.get("/metrics")).decode())
        return [Sample(it.name, it.labels, it.value) for one in families for it in one.samples]

    async def _send(
        self,
        method: str,
        path: str,
        content: bytes | AsyncIterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        patience: float = _PATIENCE_SECONDS,
    ) -> Reply:
        reply = Reply()
        try:
            async with self._session.request(
                method,
                path,
                data=content,
                headers={"content-type": "application/json", **(headers or {})},
                timeout=aiohttp.ClientTimeout(total=patience),
            ) as response:
                heads = {name.lower(): value for name, value in response.headers.items()}
                reply = Reply(response.status, heads)
                return replace(reply, body=await response.read())
        except TimeoutError:
            return replace(reply, broken=SILENT)
        except aiohttp.ClientError:
            return replace(reply, broken=CUT)
