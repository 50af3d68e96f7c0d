"""Imported by the process that others fork from. What it does once, none of them has to do."""

import asyncio
import gc
import tempfile
from contextlib import suppress
from importlib import import_module

from agentreach import Reach, ReachError, tool
from agentreach.testing import ScriptedModel, call

MODULES = (
    "agentreach.cli.driver",
    "agentreach.cli.main",
    "agentreach.models.chat",
    "agentreach.server.app",
    "agentreach.server.process",
    "agentreach.store.postgres.opening",
    "agentreach.dispatch.cluster_worker",
    "aiohttp",
    "hypothesis",
    "pytest",
    "structlog",
    "tests.support.processes",
)


@tool(risk="L1")
async def count() -> list[dict]:
    return [{"count": 742}]


async def run_a_task():
    """It compiles the queries, patterns and schemas that every task needs."""
    with tempfile.TemporaryDirectory() as folder:
        model = ScriptedModel(call("count"), "There are 742.")
        async with Reach(model, [count], folder=folder, timezone="UTC") as reach:
            await reach.run("Count them.")


for name in MODULES:
    with suppress(ImportError, ReachError):  # it needs an extra
        import_module(name)
asyncio.run(run_a_task())
gc.freeze()  # or each child would copy all these pages as it looks for garbage
