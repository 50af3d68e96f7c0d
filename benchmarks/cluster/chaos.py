"""Two servers, three workers and tasks with writes, while workers die or freeze and PostgreSQL crashes."""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from agentreach import Conflict
from agentreach.core.events import CallStarted, WaitOpened
from benchmarks.cluster.deployment import TOKEN, Deployment, Node, until
from benchmarks.steps.script import Script, code_of

WRITES = 3  # in each task
_FROZEN_SECONDS = 16  # long enough to lose its tasks


class PromiseBroken(Exception):
    pass


@dataclass
class Fault:
    kind: str
    at: float
    task_ids: list[str]  # those that the worker had
    seqs: list[int]  # how long their journals were


async def chaos(cluster: Deployment, restart: Callable[..., None], tasks: int) -> dict[str, float]:
    servers = [await cluster.server() for _ in range(2)]
    workers = list(await asyncio.gather(*(cluster.worker(concurrency=24) for _ in range(3))))
    scripts = [Script("pay", WRITES, f"job{number}", 400) for number in range(tasks)]
    faults: list[Fault] = []

    async def once_done(share: float) -> None:
        await until(lambda: len(cluster.effects("paid")) >= share * tasks * WRITES)

    def strike(worker: Node, kind: str, number: signal.Signals) -> None:
        worker.process.send_signal(number)
        at = time.time()
        time.sleep(0.3)  # for a commit that was on its way
        owned = cluster.rows("SELECT id, seq FROM tasks WHERE owner = %s", worker.name)
        faults.append(Fault(kind, at, [row[0] for row in owned], [row[1] for row in owned]))

    async def kill(place: int) -> None:
        await asyncio.to_thread(strike, workers[place], "killed", signal.SIGKILL)
        workers[place] = await cluster.worker(concurrency=24)

    async def freeze(place: int) -> None:
        await asyncio.to_thread(strike, workers[place], "frozen", signal.SIGSTOP)
        await asyncio.sleep(_FROZEN_SECONDS)
        workers[place].process.send_signal(signal.SIGCONT)

    async def make_trouble() -> None:
        await once_done(0.05)
        await kill(0)
        await once_done(0.15)
        await freeze(1)
        await asyncio.sleep(1)
        await asyncio.to_thread(restart, 1)
        await once_done(0.7)
        await kill(2)
        await once_done(0.8)
        await freeze(0)

    task_ids, _ = await asyncio.gather(_submit(scripts, servers), make_trouble())
    await _settle_truthfully(cluster, tasks)
    return await _checked(cluster, dict(zip(task_ids, scripts, strict=True)), faults)


async def _submit(scripts: list[Script], servers: list[Node]) -> list[str]:
    async def submit(number: int, script: Script) -> str:
        async with http.post(f"{servers[number % 2].name}/agent/reach", json={"task": script.text}) as answer:
            return str((await answer.json())["task_id"])

    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=16)) as http:
        return await asyncio.gather(*map(submit, range(len(scripts)), scripts))


async def _settle_truthfully(cluster: Deployment, tasks: int) -> None:
    """As a person would, by looking at what was paid."""
    async with asyncio.timeout(600):
        while await asyncio.to_thread(cluster.count, "success") < tasks:
            if cluster.count("failed"):
                raise PromiseBroken("A task has failed.")
            waits, paid = await cluster.front.waits(), {effect.key for effect in cluster.effects("paid")}
            for wait in waits:
                key = wait.arguments["key"]
                with suppress(Conflict):  # a worker that has thawed settles its own
                    await cluster.front.settle(
                        wait.id, *(("done", {"code": code_of(key)}) if key in paid else ("retry",))
                    )
            await asyncio.sleep(0.5)


async def _checked(cluster: Deployment, scripts: dict[str, Script], faults: list[Fault]) -> dict[str, float]:
    states = {task_id: await cluster.front.runtime.store.load(task_id) for task_id in scripts}
    if wrong := [it.id for it in states.values() if not it.ended or it.ended.result != scripts[it.id].answer]:
        raise PromiseBroken(f"{len(wrong)} tasks have no answer, or a wrong one.")
    due = Counter(script.key(step + 1) for script in scripts.values() for step in range(WRITES))
    if (paid := Counter(effect.key for effect in cluster.effects("paid"))) != due:
        raise PromiseBroken(f"Writes: {(paid - due).total()} repeated, {(due - paid).total()} missing.")
    if not (await cluster.front.verify_audit()).ok:
        raise PromiseBroken("The audit log does not verify.")
    struck = [
        (fault, states[task_id], seq)
        for fault in faults
        for task_id, seq in zip(fault.task_ids, fault.seqs, strict=True)
    ]
    in_flight = {
        (state.id, last.call_id)
        for _, state, seq in struck
        if isinstance(last := state.events[seq - 1], CallStarted)
    }
    waits = [it.wait for state in states.values() for it in state.events if isinstance(it, WaitOpened)]
    if needless := [wait for wait in waits if (wait.task_id, wait.call_id) not in in_flight]:
        raise PromiseBroken(f"{len(needless)} waits are for a write that was not in flight: {needless[0]}")
    figures: dict[str, float] = {
        "Tasks finished": len(states),
        "Writes made, each once": paid.total(),
        "Writes in flight on a killed or frozen worker": len(in_flight),
        "Outcomes unknown, all among those": len(waits),
        "Of those, settled by a thawed worker's late result": sum(
            it.by == "late result" for state in states.values() for it in state.settled.values()
        ),
    }
    for kind in ("killed", "frozen"):
        delays = [state.events[seq].at - fault.at for fault, state, seq in struck if fault.kind == kind]
        figures[f"Seconds until the last of a {kind} worker's tasks went on"] = max(delays, default=0)
    return figures
