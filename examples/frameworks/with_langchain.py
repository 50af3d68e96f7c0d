"""Run `python with_langchain.py`, or name a model, as in `python with_langchain.py openai:NAME`."""

import sys
import uuid

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from shop import REQUEST, RISK, SCRIPT, confirms, list_orders, refund

from agentreach import Reach
from agentreach.integrations.langchain import ReachMiddleware


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


calls = [AIMessage("", tool_calls=[{"id": name, "name": name, "args": args}]) for name, args in SCRIPT]
model = sys.argv[1] if sys.argv[1:] else Scripted(messages=iter([*calls, "That is all."]))

middleware = [ReachMiddleware(Reach(), risk=RISK)]
agent = create_agent(model, [list_orders, refund], middleware=middleware, checkpointer=InMemorySaver())

thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
result = agent.invoke({"messages": [("user", REQUEST)]}, thread)
while pauses := result.get("__interrupt__"):
    [action] = pauses[0].value["action_requests"]
    decision = {"type": "approve" if confirms(action["name"], action["args"]) else "reject"}
    result = agent.invoke(Command(resume={pauses[0].id: {"decisions": [decision]}}), thread)

for message in result["messages"]:
    if message.text:
        print(f"{message.type}: {message.text[:200]}")
