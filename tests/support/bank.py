"""A task with reads and writes whose effects are lines in a file, for processes that get killed."""

import asyncio
import itertools
from contextlib import contextmanager, suppress

from agentreach import Agent, AlreadySettled, Reach, ToolContext, tool
from agentreach.testing import ScriptedModel, call
from tests.support.processes import die, note

SCRIPT = [
    call("look", what="a"),
    call("pay", to="a"),
    [call("look", what="b"), call("look", what="c")],
    [call("pay", to="b"), call("put", key="k"), call("look", what="d")],
    call("close", account="a"),
    "Finished.",
]


def bank(folder, script=SCRIPT, **settings):
    @tool(risk="L0")
    async def look(what: str) -> list[dict]:
        note(folder, f"look {what}")
        return [{"what": what, "row": row} for row in range(5000 if what == "b" else 300)]

    @tool(risk="L1")
    def pay(to: str) -> str:
        note(folder, f"pay {to}")
        return "paid"

    @tool(risk="L1", idempotent=True)
    async def put(key: str, context: ToolContext) -> None:
        note(folder, f"put {context.idempotency_key}")

    @tool(risk="L2")
    async def close(account: str) -> None:
        note(folder, f"close {account}")

    @tool(risk="L0", timeout=100)
    async def hang() -> None:
        note(folder, "hang")
        await asyncio.sleep(100)

    return Reach(ScriptedModel(*script), [look, pay, put, close, hang], folder=folder, **settings)


async def run_and_die(folder, boundary):
    """Boundary 2n is just before commit n, and 2n + 1 just after it."""
    boundaries = itertools.count()

    @contextmanager
    def die_at_boundary():
        if next(boundaries) == boundary:
            die()
        yield
        if next(boundaries) == boundary:
            die()

    async with bank(folder) as reach:
        reach.runtime.store.db.commit_hook = die_at_boundary
        task_id = await reach.submit("Settle the accounts.")
        note(folder, f"accepted {task_id}")
        task = await reach.wait(task_id)
        await reach.settle(task.waits[0].id, "approve")
        await reach.wait(task_id)


async def run(folder, script):
    async with bank(folder, script) as reach:
        await reach.run("Go.")


async def pay_and_die(folder):
    @tool(risk="L1")
    def pay(to: str) -> str:
        note(folder, f"pay {to}")
        die()

    async with Reach(tools=[pay], folder=folder) as reach:
        await reach.call("pay", {"to": "a"})


def team(folder):
    @tool(risk="L1", undo=lambda: note(folder, "undone"))
    def restock() -> None:
        note(folder, "restocked")

    buyer = Agent(
        "buyer", description="Buys.", tools=["restock"], model=ScriptedModel(call("restock"), "Finished.")
    )
    return Reach(ScriptedModel(call("buyer", task="Go."), "Finished."), [restock, buyer], folder=folder)


async def undo(folder, task_id, barrier):
    async with team(folder) as reach:
        await asyncio.to_thread(barrier.wait, 100)
        await reach.undo(task_id)


async def approve(folder, wait_id, barrier):
    async with bank(folder, [call("close", account="a"), "Finished."]) as reach:
        await asyncio.to_thread(barrier.wait, 100)
        with suppress(AlreadySettled):
            await reach.settle(wait_id, "approve")
            note(folder, "won")
        assert (await reach.wait(wait_id.partition("-")[0])).status == "success"
