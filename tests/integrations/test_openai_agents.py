"""What is particular to the OpenAI Agents SDK."""

import asyncio
import sys

import pytest

from benchmarks.frameworks.openai_agent import Scripted
from benchmarks.frameworks.script import Call

# isort: split
from agents import Agent, AgentHooks, RunConfig, RunContextWrapper, Runner, RunState, function_tool, handoff
from agents.mcp import MCPServerStdio
from openai.types.responses import Response, ResponseCompletedEvent

from agentreach.integrations.openai_agents import with_reach

PAY = [Call("call_1", "pay", {"amount": 5})]


@function_tool
def pay(context: RunContextWrapper[dict], amount: int) -> str:
    """Pay an invoice."""
    return f"{context.context['user']} paid {amount}"


def told(result):
    return [it["output"] for it in result.to_input_list() if it.get("type") == "function_call_output"]


async def test_a_sync_run_keeps_its_context_and_hooks_and_the_original_is_unchanged(new_reach):
    started = []

    class Hooks(AgentHooks):
        async def on_tool_start(self, context, agent, tool):
            started.append(tool.name)

    original = Agent("shop", model=Scripted([PAY]), tools=[pay], hooks=Hooks())
    agent = with_reach(original, new_reach(), risk={"pay": "L1"}, session=lambda it: it.context["user"])
    result = await asyncio.to_thread(Runner.run_sync, agent, "Pay.", context={"user": "ann"})
    assert told(result) == ["ann paid 5"] and started == ["pay"] and original.tools == [pay]


@pytest.mark.parametrize("as_handoff", [handoff, lambda agent: agent])
async def test_an_agent_that_is_handed_off_to_is_guarded_also_after_a_resume(open_reach, as_handoff):
    reach = await open_reach()
    model = Scripted([[Call("h", "transfer_to_billing", {})], PAY])
    billing = Agent("billing", model=model, tools=[pay])
    agent = with_reach(Agent("desk", model=model, handoffs=[as_handoff(billing)]), reach)
    first = await Runner.run(agent, "Pay.", context={"user": "ann"})
    state = await RunState.from_string(agent, first.to_state().to_string())
    state.approve(state.get_interruptions()[0])
    assert told(await Runner.run(agent, state))[-1] == "ann paid 5"
    assert [line.status for line in await reach.tasks()] == ["success"]


async def test_the_tools_of_its_mcp_servers_are_guarded(open_reach):
    reach = await open_reach()
    model = Scripted([[Call("t", "get_current_time", {"timezone": "UTC"})]])
    command = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        agent = with_reach(Agent("clock", model=model, mcp_servers=[server]), reach)
        first = await Runner.run(agent, "What time is it?")
        state = first.to_state()
        state.approve(first.interruptions[0])
        assert "UTC" in str(told(await Runner.run(agent, state)))
    assert [line.status for line in await reach.tasks()] == ["success"]


async def test_a_failing_read_keeps_its_own_error_function(open_reach):
    @function_tool(failure_error_function=lambda context, error: "Try later.")
    def pay(amount: int) -> str:
        raise ValueError("internal detail")

    agent = with_reach(
        Agent("shop", model=Scripted([PAY]), tools=[pay]), await open_reach(), risk={"pay": "L0"}
    )
    assert told(await Runner.run(agent, "Pay.")) == ["Try later."]


async def test_always_approving_a_tool_does_not_approve_a_repeat_that_nobody_saw(open_reach):
    reach = await open_reach()
    agent = with_reach(Agent("shop", model=Scripted([PAY] * 3), tools=[pay]), reach)
    first = await Runner.run(agent, "Pay.", context={"user": "ann"})
    state = first.to_state()
    state.approve(first.interruptions[0], always_approve=True)
    assert told(await Runner.run(agent, state)).count("ann paid 5") == 1
    assert [wait.rule for wait in await reach.waits()] == ["repeat"]


async def test_a_streamed_run_pauses_and_takes_any_object_as_a_result(open_reach):
    class Streaming(Scripted):
        async def stream_response(self, *arguments, **named):
            output = (await self.get_response(*arguments, **named)).output
            response = Response.model_construct(id="r", output=output, usage=None)
            yield ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)

    class Receipt:
        def __str__(self):
            return "a receipt"

    @function_tool
    def pay(amount: int):
        return Receipt()

    async def streamed(given):
        result = Runner.run_streamed(agent, given)
        assert [event async for event in result.stream_events()]
        return result

    reach = await open_reach()
    agent = with_reach(Agent("shop", model=Streaming([[Call("", "pay", {"amount": 5})]]), tools=[pay]), reach)
    first = await streamed("Pay.")
    state = first.to_state()
    state.approve(first.interruptions[0])
    assert told(await streamed(state)) == ["a receipt"]
    assert [line.status for line in await reach.tasks()] == ["success"]


async def test_two_runs_whose_named_model_repeats_an_id_keep_their_own_conversations(open_reach):
    reach = await open_reach()
    agent = with_reach(Agent("shop", tools=[pay]), reach)
    config = RunConfig(model=Scripted([PAY]))
    runs = [await Runner.run(agent, f"Pay {it}.", context={"user": it}, run_config=config) for it in "ab"]
    for run, user in zip(runs, "ab", strict=True):
        state = await RunState.from_string(agent, run.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        assert told(await Runner.run(agent, state, run_config=config)) == [f"{user} paid 5"]
    lines = [(line.request, line.status) for line in await reach.tasks()]
    assert lines == [("pay: Pay b.", "success"), ("pay: Pay a.", "success")]
