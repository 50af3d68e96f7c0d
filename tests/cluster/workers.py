"""Workers in processes of their own, whose write waits for a file to appear."""

import asyncio
from pathlib import Path

from agentreach import Reach, tool
from agentreach.server import worker
from agentreach.store.postgres import nodes
from agentreach.testing import ScriptedModel, call
from tests.support.processes import note, noted


def shop(folder, url, script, seconds=60):
    async def gate():
        while not Path(folder, "go").exists():
            await asyncio.sleep(0.02)

    @tool(risk="L0", timeout=100, concurrency=1)
    async def look() -> None:
        note(folder, "look")
        await gate()

    @tool(risk="L1", timeout=seconds, landing_seconds=0, reconcile=lambda: "paid" in noted(folder))
    async def pay() -> str:
        note(folder, "paying")
        await gate()
        note(folder, "paid")
        return "receipt 7"

    return Reach(ScriptedModel(*map(call, script), "Finished."), [look, pay], store=url, folder=folder)


async def work(folder, url, script):
    nodes.BEAT_SECONDS = 0.1
    async with shop(folder, url, script) as reach:
        await worker.work(reach, log_level="error")
