"""The tools of the cluster's workers. Each write leaves lines in a file that all of them share."""

import asyncio
import os
import random
import time
from typing import Any

from agentreach import tool
from benchmarks.steps import tools
from benchmarks.steps.script import code_of

read_record = tool(tools.read_record, risk="L0")


def _note(what: str, key: str) -> None:
    with open(os.environ["EFFECTS"], "a") as effects:  # noqa: PTH123
        effects.write(f"{what} {key} {os.getpid()} {time.time()}\n")


@tool(risk="L1")
async def pay(key: str) -> dict[str, Any]:
    """Pay an invoice. Doing it twice pays twice."""
    _note("began", key)
    await asyncio.sleep(random.uniform(0, 0.1))
    _note("paid", key)
    await asyncio.sleep(random.uniform(0, 0.1))
    return {"code": code_of(key)}


@tool(risk="L0", rate="10/s")
async def ping(key: str) -> dict[str, Any]:
    """Ask an upstream that allows ten calls a second."""
    _note("pinged", key)
    return {"code": code_of(key)}
