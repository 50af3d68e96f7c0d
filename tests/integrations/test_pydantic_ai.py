"""What is particular to Pydantic AI."""

import json

from benchmarks.frameworks.pydantic_agent import scripted
from benchmarks.frameworks.script import Call

# isort: split
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext, ToolApproved
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import ToolReturnPart

from agentreach.integrations.pydantic_ai import ReachCapability

PAY = [Call("call_1", "pay", {"amount": 5})]


def pay(ctx: RunContext[list], amount: int) -> str:
    """Pay an invoice."""
    ctx.deps.append(amount)
    return "paid"


def told(result):
    parts = (part for message in result.all_messages() for part in message.parts)
    return [part.content for part in parts if isinstance(part, ToolReturnPart)]


def test_a_sync_agent_keeps_its_dependencies_and_can_edit(new_reach):
    capability = ReachCapability(new_reach())
    agent = Agent(
        scripted([PAY]), tools=[pay], output_type=[str, DeferredToolRequests], capabilities=[capability]
    )
    first = agent.run_sync("Pay.", deps=[], user_id="ann")
    assert first.output.metadata["call_1"]["wait"]["requested_by"] == "ann"
    results = DeferredToolResults(approvals={"call_1": ToolApproved(override_args={"amount": 4})})
    agent.run_sync(
        message_history=first.all_messages(), deferred_tool_results=results, deps=(paid := []), user_id="ann"
    )
    assert paid == [4]


async def test_an_agent_that_cannot_pause_is_told_and_goes_on_when_asked_again(open_reach):
    reach = await open_reach()
    agent = Agent(scripted([PAY, PAY, [], PAY]), tools=[pay], capabilities=[ReachCapability(reach)])
    first = await agent.run("Pay.", deps=(paid := []))
    [wait] = await reach.waits()
    assert [json.loads(it)["wait_id"] for it in told(first)] == [wait.id, wait.id] and not paid
    await reach.settle(wait.id, "approve")
    second = await agent.run("It is approved.", message_history=first.all_messages(), deps=paid)
    assert told(second)[-1] == "paid" and paid == [5]


async def test_a_handler_of_deferred_calls_settles_the_wait(open_reach):
    reach = await open_reach()
    approving = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    agent = Agent(scripted([PAY]), tools=[pay], capabilities=[ReachCapability(reach), approving])
    assert told(await agent.run("Pay.", deps=[])) == ["paid"] and await reach.waits() == []


async def test_model_retry_reaches_the_framework_and_leaves_no_doubt(open_reach):
    def pay(amount: int) -> str:
        raise ModelRetry("Too much.")

    reach = await open_reach()
    agent = Agent(scripted([PAY]), tools=[pay], capabilities=[ReachCapability(reach, risk={"pay": "L1"})])
    assert b"Too much." in (await agent.run("Pay.")).all_messages_json()
    assert [line.status for line in await reach.tasks()] == ["failed"]


async def test_an_unknown_outcome_is_settled_by_the_calls_metadata(open_reach):
    def pay(amount: int) -> str:
        raise TimeoutError

    reach = await open_reach()
    capability = ReachCapability(reach, risk={"pay": "L1"})
    agent = Agent(
        scripted([PAY]), tools=[pay], output_type=str | DeferredToolRequests, capabilities=[capability]
    )
    first = await agent.run("Pay.")
    results = first.output.build_results(approve_all=True, metadata={"call_1": {"decision": "done"}})
    second = await agent.run(message_history=first.all_messages(), deferred_tool_results=results)
    assert "success" in told(second)[0] and await reach.waits() == []
