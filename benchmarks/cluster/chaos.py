"""Tasks with writes, while processes die or freeze and PostgreSQL crashes.

They come from two servers, from a chat bot that the three workers share, and from a LangChain agent.
"""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from agentreach import Conflict
from agentreach.core.events import CallStarted, WaitOpened
from agentreach.core.waits import is_for_host
from benchmarks.cluster.chat import Office
from benchmarks.cluster.deployment import TOKEN, Deployment, Node, PromiseBroken, until
from benchmarks.cluster.hosted import HostedJobs
from benchmarks.steps.script import Script, code_of
from tests.chat.feishu_stand_in import FeishuStandIn

WRITES = 3  # in each task
_FROZEN_SECONDS = 16  # long enough to lose its tasks
_STUCK_SECONDS = 600


@dataclass
class Fault:
    kind: str
    at: float
    task_ids: list[str]  # those that the worker had
    seqs: list[int]  # how long their journals were


async def chaos(cluster: Deployment, restart: Callable[..., None], tasks: int) -> dict[str, float]:
    async with FeishuStandIn().serving() as chat:
        office, hosted = Office(chat), HostedJobs(cluster)
        servers = [await cluster.server() for _ in range(2)]
        trouble = Trouble(cluster, office, hosted, tasks * WRITES)
        await trouble.start_nodes()
        scripts = [_script(f"job{number}") for number in range(tasks)]
        async with asyncio.timeout(_STUCK_SECONDS), asyncio.TaskGroup() as group:
            group.create_task(_submit(scripts, servers))
            making = group.create_task(trouble.make(restart))
            while not making.done():
                group.create_task(office.ask(_script(f"chat{len(office.scripts)}")))
                hosted.add(_script(f"agent{len(hosted.scripts)}"))
                await asyncio.sleep(1)
        scripts += office.scripts
        await _settle_truthfully(cluster, len(scripts) + len(hosted.scripts) * WRITES)
        await until(lambda: hosted.are_done() and office.are_answered())
        figures = await _checked(cluster, scripts, hosted.scripts, trouble.faults)
        hosted.check()
        office.check()
    return figures | {
        "Runs of the LangChain agent, each told every result": len(hosted.scripts),
        "Chat messages, each one task and answered once": len(office.scripts),
        "Deliveries of those messages": office.deliveries,
    }


def _script(job: str) -> Script:
    return Script("pay", WRITES, job, 400)


@dataclass
class Trouble:
    cluster: Deployment
    office: Office
    hosted: HostedJobs
    writes: int  # of the tasks that the servers get
    workers: list[Node] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    async def start_nodes(self) -> None:
        await asyncio.gather(self.hosted.start(), *(self._add_worker() for _ in range(3)))

    async def make(self, restart: Callable[..., None]) -> None:
        await self._once_done(0.05)
        await self._kill(await self._worker_with_the_bot())
        await self._once_done(0.15)
        await asyncio.gather(self._freeze(await self._worker_with_the_bot()), self._kill_agent())
        await asyncio.sleep(1)
        await asyncio.to_thread(restart, 1)
        await self._once_done(0.7)
        await self._kill(self.workers[0])
        await self._once_done(0.8)
        await asyncio.gather(self._freeze(self.workers[0]), self._kill_agent())

    async def _once_done(self, share: float) -> None:
        await until(lambda: len(self.cluster.effects("paid")) >= share * self.writes)

    async def _add_worker(self) -> None:
        self.workers.append(await self.cluster.worker(24, self.office.config()))

    async def _worker_with_the_bot(self) -> Node:
        while True:
            holders = self.cluster.rows("SELECT node FROM holds WHERE name = 'chat default bot'")
            for worker in self.workers:
                if (worker.name,) in holders and self.office.chat.sockets:
                    return worker
            await asyncio.sleep(0.2)

    async def _kill(self, worker: Node) -> None:
        await self._strike(worker, "killed", signal.SIGKILL)
        self.workers.remove(worker)
        await self._add_worker()

    async def _freeze(self, worker: Node) -> None:
        await self._strike(worker, "frozen", signal.SIGSTOP)
        await asyncio.sleep(_FROZEN_SECONDS)
        worker.process.send_signal(signal.SIGCONT)

    async def _kill_agent(self) -> None:
        await self.hosted.once_writing(_script(f"agent{len(self.hosted.scripts)}"))
        await self._strike(self.hosted.node, "agent killed", signal.SIGKILL)
        await self.hosted.start()

    async def _strike(self, node: Node, kind: str, number: signal.Signals) -> None:
        def strike() -> None:
            node.process.send_signal(number)
            at = time.time()
            time.sleep(0.3)  # for a commit that was on its way
            owned = self.cluster.rows("SELECT id, seq FROM tasks WHERE owner = %s", node.name)
            self.faults.append(Fault(kind, at, [row[0] for row in owned], [row[1] for row in owned]))

        await asyncio.to_thread(strike)


async def _submit(scripts: list[Script], servers: list[Node]) -> list[str]:
    async def submit(number: int, script: Script) -> str:
        async with http.post(f"{servers[number % 2].name}/agent/reach", json={"task": script.text}) as answer:
            return str((await answer.json())["task_id"])

    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=16)) as http:
        return await asyncio.gather(*map(submit, range(len(scripts)), scripts))


async def _settle_truthfully(cluster: Deployment, tasks: int) -> None:
    """As a person would, by looking at what was paid."""
    async with asyncio.timeout(_STUCK_SECONDS):
        while await asyncio.to_thread(cluster.count, "success") < tasks:
            if cluster.count("failed"):
                raise PromiseBroken("A task has failed.")
            waits, paid = await cluster.front.waits(), {effect.key for effect in cluster.effects("paid")}
            for wait in [it for it in waits if not is_for_host(it)]:
                key = wait.arguments["key"]
                with suppress(Conflict):  # a worker that has thawed settles its own
                    await cluster.front.settle(
                        wait.id, *(("done", {"code": code_of(key)}) if key in paid else ("retry",))
                    )
            await asyncio.sleep(0.5)


async def _checked(
    cluster: Deployment, scripts: list[Script], hosted: list[Script], faults: list[Fault]
) -> dict[str, float]:
    store = cluster.front.runtime.store
    states = {task_id: await store.load(task_id) for (task_id,) in cluster.rows("SELECT id FROM tasks")}
    own = [it for it in states.values() if not it.started.host]
    answers = Counter((it.started.request, it.ended and it.ended.result) for it in own)
    if answers != Counter((it.text, it.answer) for it in scripts):
        raise PromiseBroken("A request has no task or several, or its task has no answer or a wrong one.")
    if len(states) - len(own) != len(hosted) * WRITES:
        raise PromiseBroken("A call of the agent has no task, or several.")
    due = Counter(script.key(step + 1) for script in scripts + hosted for step in range(WRITES))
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
    opened = [it.wait for state in states.values() for it in state.events if isinstance(it, WaitOpened)]
    waits = [wait for wait in opened if not is_for_host(wait)]
    if needless := [wait for wait in waits if (wait.task_id, wait.call_id) not in in_flight]:
        raise PromiseBroken(f"{len(needless)} waits are for a write that was not in flight: {needless[0]}")
    figures: dict[str, float] = {
        "Tasks finished": len(states),
        "Writes made, each once": paid.total(),
        "Writes in flight on a killed or frozen process": len(in_flight),
        "Outcomes unknown, all among those": len(waits),
        "Of those, in calls of the agent": sum(bool(states[it.task_id].started.host) for it in waits),
        "Of those, settled by a thawed worker's late result": sum(
            it.by == "late result" for state in states.values() for it in state.settled.values()
        ),
    }
    for kind in ("killed", "frozen"):
        delays = [state.events[seq].at - fault.at for fault, state, seq in struck if fault.kind == kind]
        figures[f"Seconds until the last of a {kind} worker's tasks went on"] = max(delays, default=0)
    return figures
