import asyncio
import json
from pathlib import Path

import pytest

from agentreach import Table, tool
from benchmarks.environments import CACHE
from benchmarks.steps.trial import OFFLINE
from tests.gateway.serving import serving

PYTHON = CACHE / "openai-agents" / "bin" / "python"


@pytest.mark.skipif(not PYTHON.exists(), reason="needs the OpenAI Agents SDK; see docs/reference/mcp.md")
async def test_an_agent_on_another_framework_finishes_a_task_through_the_gateway(new_reach):
    archived = []

    @tool(risk="L0")
    def orders(region: str) -> list[dict]:
        return [{"id": number, "region": region} for number in range(20_000)]

    @tool(risk="L1")
    def archive(rows: Table) -> int:
        archived.append(len(rows))
        return len(rows)

    async with serving(new_reach(None, [orders, archive])) as served:
        command = [PYTHON, "-P", Path(__file__).with_name("peer_agent.py"), served.url, await served.token()]
        agent = await asyncio.create_subprocess_exec(*command, env=OFFLINE, stdout=asyncio.subprocess.PIPE)
        told = json.loads((await agent.communicate())[0])
    assert (told["data"], told["replayed"], archived) == (20_000, True, [20_000])
    assert told["prompt_bytes"] < 6000
