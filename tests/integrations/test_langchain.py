"""What is particular to LangChain and LangGraph."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest
from PIL import Image

import agentreach
from agentreach.core.errors import ConfigError
from benchmarks.frameworks.langchain_agent import Scripted
from benchmarks.frameworks.script import Call

# isort: split
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from agentreach.integrations.langchain import ReachMiddleware

THREAD = {"configurable": {"thread_id": "talk"}}
ASKED = {"messages": [("user", "Pay.")]}
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def payments(*amounts):
    return [[Call(f"call_{amount}", "pay", {"amount": amount}) for amount in amounts]]


def agent_with(reach, script, tools, **settings):
    middleware = [ReachMiddleware(reach, **settings)]
    return create_agent(Scripted(script=script), tools, middleware=middleware, checkpointer=InMemorySaver())


def graph_with(reach, script, tools, handle_tool_errors=True, **settings):
    ours = ReachMiddleware(reach, **settings)
    model = Scripted(script=script)
    node = ToolNode(
        [*ours.tools, *tools],
        wrap_tool_call=ours.wrap_tool_call,
        awrap_tool_call=ours.awrap_tool_call,
        handle_tool_errors=handle_tool_errors,
    )
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", node)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer=InMemorySaver())


def told(result):
    return [message.text for message in result["messages"] if isinstance(message, ToolMessage)]


async def test_an_image_from_a_tool_of_ours_reaches_the_model(open_reach, tmp_path):
    @agentreach.tool(risk="L0")
    def snap() -> agentreach.File:
        """Take a photo."""
        Image.new("RGB", (40, 40)).save(tmp_path / "a.bmp")
        return agentreach.File(tmp_path / "a.bmp")

    agent = agent_with(await open_reach(None, [snap]), [[Call("call_1", "snap", {})]], [])
    text, image = (await agent.ainvoke(ASKED, THREAD))["messages"][2].content_blocks
    assert ("a.bmp" in text["text"], image["type"], image["mime_type"]) == (True, "image", "image/png")


def test_a_sync_agent_keeps_its_context_with_a_reach_that_is_not_open(new_reach):
    @dataclass
    class Shop:
        user: str

    @tool
    def pay(amount: int, runtime: ToolRuntime[Shop]) -> str:
        """Pay an invoice."""
        return f"{runtime.context.user} paid {amount}"

    agent = agent_with(new_reach(), payments(5), [pay], principal=lambda runtime: runtime.context.user)
    [pause] = agent.invoke(ASKED, THREAD, context=Shop("ann"))["__interrupt__"]
    assert pause.value["action_requests"][0]["args"] == {"amount": 5}
    assert pause.value["wait"]["requested_by"] == "ann"
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 4}}}
    [result] = told(agent.invoke(Command(resume={"decisions": [edit]}), THREAD, context=Shop("ann")))
    assert "ann paid 4" in result


async def test_a_sync_agent_on_the_loop_of_reach_is_refused_and_does_not_hang(open_reach):
    with pytest.raises(ConfigError, match="ainvoke"):
        agent_with(await open_reach(), payments(5), []).invoke(ASKED, THREAD)


@pytest.mark.parametrize("is_async", [True, False])
async def test_in_a_hand_built_node_each_answer_goes_to_the_call_that_was_shown(open_reach, is_async):
    paid = []

    def pay(amount: int) -> str:
        """Pay an invoice."""
        paid.append(amount)
        return "paid"

    reach = await open_reach()
    graph = graph_with(reach, payments(1, 2, 3, 4), [pay])

    async def run(given):
        return await (
            graph.ainvoke(given, THREAD) if is_async else asyncio.to_thread(graph.invoke, given, THREAD)
        )

    result = await run(ASKED)
    for _ in range(4):
        amount = result["__interrupt__"][0].value["action_requests"][0]["args"]["amount"]
        result = await run(Command(resume="approve" if amount % 2 else "reject"))
    assert "__interrupt__" not in result and sorted(paid) == [1, 3] and await reach.waits() == []


async def test_a_timeout_that_the_node_turns_into_a_message_is_still_unknown(open_reach):
    paid = []

    def pay(amount: int) -> str:
        """Pay an invoice."""
        paid.append(amount)
        raise TimeoutError

    graph = graph_with(await open_reach(), payments(5) * 2, [pay], risk={"pay": "L1"})
    [pause] = (await graph.ainvoke(ASKED, THREAD))["__interrupt__"]
    assert pause.value["review_configs"][0]["allowed_decisions"] == ["done", "not_done", "retry"]
    result = await graph.ainvoke(APPROVE, THREAD)  # which is no leave to try again
    assert "unknown" in told(result)[0] and "__interrupt__" in result
    result = await graph.ainvoke(Command(resume="done"), THREAD)
    assert "success" in told(result)[1] and paid == [5]


async def test_after_a_decision_in_the_inbox_it_resumes_with_no_answer(open_reach):
    def pay(amount: int) -> str:
        """Pay an invoice."""
        return "paid"

    reach = await open_reach()
    agent = agent_with(reach, payments(5), [pay])
    await agent.ainvoke(ASKED, THREAD)
    assert "__interrupt__" in await agent.ainvoke(None, THREAD)
    [wait] = await reach.waits()
    await reach.settle(wait.id, "approve")
    assert told(await agent.ainvoke(None, THREAD)) == ["paid"]


async def test_a_tools_own_interrupt_and_command_work_after_our_approval(open_reach):
    @tool
    def pay(amount: int, runtime: ToolRuntime) -> Command:
        """Pay an invoice."""
        message = ToolMessage(f"paid from {interrupt('Which account?')}", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [message]})

    reach = await open_reach()
    agent = agent_with(reach, payments(5), [pay])
    await agent.ainvoke(ASKED, THREAD)
    assert (await agent.ainvoke(APPROVE, THREAD))["__interrupt__"][0].value == "Which account?"
    assert told(await agent.ainvoke(Command(resume="savings"), THREAD)) == ["paid from savings"]
    assert [line.status for line in await reach.tasks()] == ["success"]


def test_each_answer_goes_to_the_call_that_was_shown_when_calls_run_one_after_another(new_reach):
    paid = []

    def pay(amount: int) -> str:
        """Pay an invoice."""
        paid.append(amount)
        return "paid"

    graph = graph_with(new_reach(), payments(1, 2, 3), [pay])
    config = THREAD | {"max_concurrency": 1}
    result = graph.invoke(ASKED, config)
    for _ in range(3):
        amount = result["__interrupt__"][0].value["action_requests"][0]["args"]["amount"]
        result = graph.invoke(Command(resume=amount == 1), config)
    assert "__interrupt__" not in result and paid == [1]


@pytest.mark.parametrize("is_async", [False, True])
async def test_rows_that_langchain_would_only_print_can_be_queried(open_reach, is_async):
    rows = [{"金额": Decimal("1.25")}] * 2000

    def orders(runtime: ToolRuntime):
        return rows

    async def orders_async(runtime: ToolRuntime):
        return rows

    listing = tool("orders", description="List.")(orders_async if is_async else orders)
    script = [[Call("a", "orders", {})], [Call("b", "query_result", {"sql": "SELECT sum(金额) FROM r1"})]]
    agent = agent_with(await open_reach(), script, [listing], risk={"orders": "L0"})
    assert "2500.00" in (await agent.ainvoke(ASKED, THREAD))["messages"][-2].text
