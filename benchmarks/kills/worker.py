"""The process that gets killed. It works through numbered tasks, from where the one before it was."""

import asyncio
import json
from collections.abc import Callable, MutableSequence
from pathlib import Path

from agentreach import Reach, tool
from agentreach.core.messages import Reply, ToolMessage, UserMessage
from agentreach.models.base import ModelRequest
from agentreach.testing import call

WRITES = 3  # in each task


def keys_of(job: str) -> list[str]:
    return [f"{job}_{number}" for number in range(WRITES)]


class Payer:
    """Asks for each payment that the conversation shows no success for, so a lost outcome means a repeat."""

    name = "payer"

    async def reply(self, request: ModelRequest) -> Reply:
        job = next(it for it in request.messages if isinstance(it, UserMessage)).text.split()[-1]
        outcomes = [json.loads(it.content) for it in request.messages if isinstance(it, ToolMessage)]
        left = keys_of(job)[sum(outcome["status"] == "success" for outcome in outcomes) :]
        return Reply("", (call("pay", key=left[0]),)) if left else Reply("That is all.", ())

    async def close(self) -> None:
        pass


def work(folder: Path, finished: MutableSequence[int], writing: Callable[[], object], is_last: bool) -> None:
    """`finished` counts the tasks of each lane. The last worker begins no task after its first ones."""
    asyncio.run(_work(folder, finished, writing, is_last))


async def _work(
    folder: Path, finished: MutableSequence[int], writing: Callable[[], object], is_last: bool
) -> None:
    ledger = folder / "ledger"

    @tool(risk="L1")
    async def pay(key: str) -> str:
        """Pay an invoice. Doing it twice pays twice."""
        writing()
        await asyncio.sleep(0)
        with ledger.open("a") as file:
            file.write(f"<{key}>\n")
        await asyncio.sleep(0)
        return "paid"

    async def finish_next(lane: int) -> None:
        job = f"job{lane}_{finished[lane]}"
        task = await reach.run(f"Pay for {job}", idempotency_key=job)
        while task.waits:  # settled as a person would, by looking at what was paid
            wait = task.waits[0]
            was_paid = f"<{wait.arguments['key']}>".encode() in ledger.read_bytes()
            await reach.settle(wait.id, *(("done", "paid") if was_paid else ("retry",)))
            task = await reach.wait(task.id)
        finished[lane] += 1

    async def run_lane(lane: int) -> None:
        await finish_next(lane)
        while not is_last:
            await finish_next(lane)

    async with Reach(Payer(), [pay], folder=folder) as reach:
        await asyncio.gather(*map(run_lane, range(len(finished))))
