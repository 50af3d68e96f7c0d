"""A LangChain agent with a scripted model and a SQLite checkpointer."""

import json
from pathlib import Path

from benchmarks.frameworks.script import Stop, calls_of_turn

# isort: split
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command


class Scripted(BaseChatModel):
    script: list
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        calls = calls_of_turn(self.script, sum(isinstance(it, AIMessage) for it in messages))
        asked = [{"id": it.id, "name": it.tool, "args": it.arguments} for it in calls]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=asked))]
        )


@wrap_tool_call
async def tell_of_timeouts(request, handler):
    """Without this, a timeout ends the run, and the model could not ask again."""
    try:
        return await handler(request)
    except TimeoutError:
        return ToolMessage("Timed out.", tool_call_id=request.tool_call["id"], status="error")


class Agent:
    def __init__(self, folder, script, tools, /, reach=None, asks=False, **settings):
        self._checkpoints = str(Path(folder, "checkpoints.db"))
        self._model = Scripted(script=script)
        self._model.script = script  # the very list, which Pydantic would have copied
        self._tools = tools
        if reach:
            from agentreach.integrations.langchain import ReachMiddleware

            self._middleware = [ReachMiddleware(reach, **settings)]
        else:
            asking = [HumanInTheLoopMiddleware({tool.__name__: True for tool in tools})] if asks else []
            self._middleware = [*asking, tell_of_timeouts]

    async def start(self, text, conversation="talk", after=None):
        return await self._run({"messages": [("user", text)]}, {"thread_id": conversation})

    async def resume(self, saved, approve=True):
        decision = {"type": "approve"} if approve else {"type": "reject", "message": "Not today."}
        return await self._run(Command(resume={"decisions": [decision]}), json.loads(saved))

    async def recover(self, saved):
        return await self._run(None, {"thread_id": json.loads(saved)["thread_id"]})

    async def _run(self, given, place):
        async with AsyncSqliteSaver.from_conn_string(self._checkpoints) as saver:
            agent = create_agent(self._model, self._tools, middleware=self._middleware, checkpointer=saver)
            result = await agent.ainvoke(given, {"configurable": place}, durability="sync")
            state = await agent.aget_state({"configurable": {"thread_id": place["thread_id"]}})
        told = [it.text for it in result["messages"] if isinstance(it, ToolMessage)]
        return Stop(json.dumps(state.config["configurable"]), "__interrupt__" in result, told)
