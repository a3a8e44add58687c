"""Every limit at its default: at it and just over it, with many callers at once."""

import asyncio
import time
from collections.abc import Awaitable
from itertools import product

from benchmarks.faults import bodies, misbehaving, texts
from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Settings
from benchmarks.faults.replies import Request, Verdict
from benchmarks.faults.trial import Trial, trial

_TASK_BYTES, _PASSTHROUGH_BYTES = 2**20, 32 * 2**20
_DEPTH, _K, _GROUPS, _FEEDBACK_ITEMS, _WAITING, _IN_FLIGHT = 64, 100, 100, 10_000, 1024, 1024
_OVER, _OVERLOADED = ["limit_exceeded"], "overloaded"


async def run(found: list[Findings]) -> None:
    async with trial(found, Settings()) as it:
        await _sizes(it, "task_body_bytes", _TASK_BYTES, callers=16, passthrough=False)
        await _sizes(it, "passthrough_body_bytes", _PASSTHROUGH_BYTES, callers=2, passthrough=True)
        await _many_large_bodies(it)
        await _dense_bodies(it)
        await _depth_and_k(it)
        await _waiting(it)
        await _feedback_items(it)
        await _groups(it)


async def _refused(it: Trial, asking: Awaitable[Verdict], key: str, value: int) -> None:
    message = (await asking).message
    it.findings.expect(f"{key} = {value}" in message, f"a refusal does not give {key}'s value")


async def _sizes(it: Trial, key: str, limit: int, *, callers: int, passthrough: bool) -> None:
    async with it.fault(f"Limit: {key}"), asyncio.TaskGroup() as group:
        for declared, _ in product((True, False), range(callers)):
            request, body = bodies.of_size(
                Request(passthrough=passthrough), limit, declared=declared
            )
            group.create_task(it.caller.ask(request, body=body))
            request, body = bodies.of_size(request, limit + 1, declared=declared)
            group.create_task(_refused(it, it.caller.ask(request, _OVER, body=body), key, limit))


async def _many_large_bodies(it: Trial) -> None:
    """Each is within the limit. Together, on a slow backend, they are more than the cap."""
    gate = asyncio.Event()
    async with it.fault("Limit: held_body_bytes, 80 × 32 MiB", [_OVERLOADED]) as findings:
        asking = []
        for _ in range(80):
            request, body = bodies.of_size(Request(passthrough=True), _PASSTHROUGH_BYTES)
            it.backend.behaviours[request.text] = misbehaving.wait_for(gate)
            asking.append(asyncio.create_task(it.caller.ask(request, body=body, patience=60)))
        verdicts = await _let_through(it, asking, gate, waiting=0)
        findings.expect(any(not one.troubles for one in verdicts), "none was answered")


async def _dense_bodies(it: Trial) -> None:
    async with it.fault("Limit: 3 bodies of 11 million objects", [_OVERLOADED]):
        requests = [Request(passthrough=True) for _ in range(3)]
        made = [bodies.of_size(one, _PASSTHROUGH_BYTES, bodies.OBJECTS) for one in requests]
        await asyncio.gather(*(it.caller.ask(one, body=body, patience=90) for one, body in made))


async def _depth_and_k(it: Trial) -> None:
    async def with_k_shots() -> None:
        verdict = await it.caller.ask(Request(fields={"fairshot": {"k": _K}}))
        it.findings.expect(len(verdict.shots) == _K, f"a prompt does not have {_K} shots")

    async with it.fault("Limits: json_depth and k"), asyncio.TaskGroup() as group:
        for passthrough, _ in product((False, True), range(10)):
            group.create_task(it.caller.ask(bodies.of_depth(_DEPTH, passthrough=passthrough)))
            too_deep = it.caller.ask(bodies.of_depth(_DEPTH + 1, passthrough=passthrough), _OVER)
            group.create_task(_refused(it, too_deep, "json_depth", _DEPTH))
            group.create_task(with_k_shots())
            too_many = Request(fields={"fairshot": {"k": _K + 1}})
            refusal = it.caller.ask(too_many, [*_OVER, "invalid_override"])
            group.create_task(_refused(it, refusal, "k", _K))


async def _waiting(it: Trial) -> None:
    """The steady load takes a few of the places, and is turned away once there are none."""
    gate, room, asking = asyncio.Event(), _IN_FLIGHT + _WAITING, []
    async with it.fault("Limit: waiting_requests", [_OVERLOADED]) as findings:
        for number in range(room + 100):
            request = Request(passthrough=number % 2 == 0)
            it.backend.behaviours[request.text] = misbehaving.wait_for(gate)
            asking.append(asyncio.create_task(it.caller.ask(request, patience=60)))
            if number % 100 == 0:
                await asyncio.sleep(0.02)  # Or the listening socket's backlog would overflow.
        verdicts = await _let_through(it, asking, gate, waiting=_WAITING)
        refusals = [one.message for one in verdicts if one.troubles]
        findings.expect(100 <= len(refusals) <= 120, f"{len(refusals)} were turned away, not 100")
        said = f"waiting_requests = {_WAITING}"
        findings.expect(all(said in one for one in refusals), f"a refusal does not say {said}")


async def _let_through(
    it: Trial, asking: list[asyncio.Task[Verdict]], gate: asyncio.Event, *, waiting: int
) -> list[Verdict]:
    """Open the gate once each request is at the backend, is turned away, or is one of `waiting`."""

    def all_have_come() -> bool:
        return sum(one.done() for one in asking) + it.backend.misbehaving + waiting >= len(asking)

    try:
        await it.until(all_have_come, "requests are neither served nor turned away")
        it.findings.expect(it.backend.misbehaving <= _IN_FLIGHT, "too many calls in flight")
    finally:
        gate.set()
        it.fault_is_over()
        await asyncio.wait(asking)
    return [one.result() for one in asking]


async def _feedback_items(it: Trial) -> None:
    """By reference, since ids would take as many replies."""

    def items(count: int) -> list[dict[str, str]]:
        batch = time.monotonic_ns()
        return [{"reference": f"{batch}-{at}", "label": texts.LABELS[0]} for at in range(count)]

    async with it.fault("Limit: feedback_items"), asyncio.TaskGroup() as group:
        for _ in range(2):
            group.create_task(it.caller.send_feedback(items(_FEEDBACK_ITEMS)))
            too_many = it.caller.send_feedback(items(_FEEDBACK_ITEMS + 1), _OVER)
            group.create_task(_refused(it, too_many, "feedback_items", _FEEDBACK_ITEMS))


async def _groups(it: Trial) -> None:
    async with it.fault("Limit: groups") as findings:
        requests = [Request(group=f"group {number}") for number in range(3 * _GROUPS)]
        await asyncio.gather(*map(it.caller.ask, requests))
        await asyncio.sleep(0.5)

        async def are_bounded(metric: str) -> bool:
            groups = {one.labels["group"] for one in await it.caller.scrape() if one.name == metric}
            return "__other__" in groups and len(groups - {"__other__", ""}) == _GROUPS

        findings.expect(await are_bounded("fairshot_predictions_total"), "counters are not bounded")
        await it.until(lambda: are_bounded("fairshot_group_predictions"), "gauges are not bounded")
