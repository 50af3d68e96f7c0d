"""The same agents as DBOS workflows, with each tool a step. A resume has the id of its saved approval."""

from hashlib import sha256
from pathlib import Path

from benchmarks.frameworks import openai_agent, pydantic_agent

# isort: split
from dbos import DBOS, SetWorkflowID
from dbos_openai_agents import DBOSRunner
from pydantic_ai.durable_exec.dbos import DBOSDurability


class Agent:
    def __init__(self, framework, folder, script, tools, asks):
        url = f"sqlite:///{Path(folder, 'dbos.sqlite')}"
        DBOS(config={"name": "shop", "system_database_url": url, "log_level": "CRITICAL"})
        steps = [DBOS.step(name=tool.__name__)(tool) for tool in tools]
        if framework == "pydantic-ai":
            agent = pydantic_agent.Agent(folder, script, steps, asks=asks, capabilities=[DBOSDurability()])
        else:
            agent = openai_agent.Agent(folder, script, steps, asks=asks, run=DBOSRunner.run)

        @DBOS.workflow(name="start")
        async def start(text, conversation="talk"):
            return await agent.start(text, conversation)

        @DBOS.workflow(name="resume")
        async def resume(saved):
            return await agent.resume(saved)

        self.start = start
        self._resume = resume
        DBOS.launch()  # which also recovers the workflows of a process that was killed

    async def resume(self, saved):
        with SetWorkflowID(_id_of(saved)):
            return await self._resume(saved)

    async def recover(self, saved):
        return await (await DBOS.retrieve_workflow_async(_id_of(saved))).get_result()


def _id_of(saved):
    return sha256(saved.encode()).hexdigest()
