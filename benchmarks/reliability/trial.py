"""Many tasks under one setup, judged by the API's books."""

import asyncio
import dataclasses
from collections import Counter
from dataclasses import dataclass

from agentreach import Reach, Task
from agentreach.connectors.http import HttpConnector
from benchmarks.reliability.api import Api, price_of
from benchmarks.reliability.model import FINISHED, ITEMS, buyer, request_for
from benchmarks.reliability.setups import Setup, Timing


@dataclass(frozen=True)
class Trial:
    setup: Setup
    keys: bool  # whether writes carry an idempotency key
    tries: int  # of one step, by the model


@dataclass(frozen=True)
class Score:
    endings: Counter[str]  # "finished", "gave up", or what the task waits for
    doubled_writes: int
    requests: int
    faults: int


async def run(trial: Trial, tasks: int, seed: int, timing: Timing, gap_seconds: float) -> Score:
    """The tasks share one Reach, and so its breakers. One starts every `gap_seconds`."""
    api = Api(seed, timing.stall_seconds)
    async with api.serving():
        http = HttpConnector(hosts=[api.url], idempotency_header="Idempotency-Key" if trial.keys else None)
        read, write = await http.open()
        read = dataclasses.replace(read, timeout=timing.read_seconds)
        write = dataclasses.replace(write, timeout=timing.write_seconds)
        try:
            async with Reach(
                buyer(trial.tries), store="sqlite://", **trial.setup(read, write, timing)
            ) as reach:

                async def one(number: int) -> Task:
                    await asyncio.sleep(number * gap_seconds)
                    return await reach.run(request_for(api.url, number))

                ended = await asyncio.gather(*map(one, range(tasks)))
        finally:
            await http.close()
    endings = Counter(_ending(task, number, api) for number, task in enumerate(ended))
    return Score(endings, api.orders.total() - len(api.orders), api.requests.total(), api.faults)


def _ending(task: Task, number: int, api: Api) -> str:
    if task.waits:
        return f"waits: {task.waits[0].kind}"
    if task.result != FINISHED:
        return "gave up" if task.status == "success" else task.status
    has_all = all((number, item, price_of(number, item)) in api.orders for item in range(ITEMS))
    return "finished" if has_all else "claimed without the orders"
