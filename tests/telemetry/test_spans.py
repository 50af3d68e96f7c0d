import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentreach import Agent, ToolError, tool
from agentreach.core.messages import Reply, Usage
from agentreach.testing import ScriptedModel, call
from tests.models.providers import Canned, Provider
from tests.support.tasks import decide, recorder


@pytest.fixture
def finished(monkeypatch):
    """The spans that have ended. The API lets a process set its provider once, so we go around that."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def within(name):
    return trace.get_tracer("theirs").start_as_current_span(name)


def tree(spans):
    names = {span.context.span_id: span.name for span in spans}
    return [(span.name, span.parent and names[span.parent.span_id]) for span in spans]


async def test_a_task_is_a_tree_under_the_callers_span_with_no_text_in_it(open_reach, finished):
    turns = [call("look", q="private"), Reply("private", usage=Usage(120, 7))]
    reach = await open_reach(turns, [recorder("look", "L0")[0]])
    with within("request"):
        await reach.run("private")
    assert tree(finished()) == [
        ("chat scripted", "invoke_agent default"),
        ("execute_tool look", "invoke_agent default"),
        ("chat scripted", "invoke_agent default"),
        ("invoke_agent default", "request"),
        ("request", None),
    ]
    _, look, chat, agent, _ = finished()
    assert (look.kind, look.attributes["gen_ai.tool.call.id"]) == (trace.SpanKind.INTERNAL, "c1")
    assert (chat.kind, chat.attributes["gen_ai.usage.input_tokens"]) == (trace.SpanKind.CLIENT, 120)
    assert agent.attributes["gen_ai.operation.name"] == "invoke_agent"
    assert agent.start_time <= look.start_time <= look.end_time <= agent.end_time
    assert not any("private" in span.to_json() for span in finished())


async def test_a_chat_span_names_the_provider_and_its_model_also_when_it_fails(open_reach, finished):
    with Provider("gemini", "Hello.") as provider:
        provider.faults = [Canned(400, {"error": {"message": "private"}})]
        reach = await open_reach(provider.settings())
        assert [(await reach.run("Go.")).status for _ in range(2)] == ["failed", "success"]
    named = ("gen_ai.provider.name", "gen_ai.request.model", "error.type")
    assert [[span.attributes.get(it) for it in named] for span in finished() if span.name == "chat test"] == [
        ["gcp.gemini", "test", "model_rejected"],
        ["gcp.gemini", "test", None],
    ]
    assert not any("private" in span.to_json() for span in finished())


async def test_each_failed_attempt_and_each_refusal_has_its_error_type(open_reach, finished):
    @tool(risk="L0", retries=1)
    def flaky(n: int) -> None:
        raise ToolError("private", code="busy", retryable=True)

    reach = await open_reach(None, [flaky])
    await reach.call("flaky", {"n": 1})
    await reach.call("flaky", {"n": "private"})
    assert [span.attributes["error.type"] for span in finished()] == ["busy", "busy", "param_error"]
    assert {span.status.status_code for span in finished()} == {trace.StatusCode.ERROR}
    assert not any("private" in span.to_json() for span in finished())


async def test_a_waiting_task_holds_no_span_and_goes_on_in_its_own_trace(open_reach, finished):
    reach = await open_reach([call("drop"), "Done."], [recorder("drop", "L2")[0]])
    with within("request"):
        task = await reach.run("Drop it.")
    assert finished()[1].attributes["agentreach.status"] == "waiting"
    with within("approval"):
        await decide(reach, task, "approve")
    assert tree(finished()).count(("invoke_agent default", "request")) == 2
    assert ("execute_tool drop", "invoke_agent default") in tree(finished())


async def test_an_agents_task_is_under_the_call_that_started_it(open_reach, finished):
    writer = Agent("writer", description="Writes.", model=ScriptedModel("A draft."))
    reach = await open_reach([call("writer", task="Draft it."), "Done."], [writer])
    await reach.run("Write.")
    assert ("invoke_agent writer", "execute_tool writer") in tree(finished())
    assert len({span.context.trace_id for span in finished()}) == 1


async def test_concurrent_direct_calls_are_each_under_their_own_caller(open_reach, finished):
    reach = await open_reach(None, [recorder(name, "L0")[0] for name in "ab"])

    async def request(name):
        with within(f"request {name}"):
            await reach.call(name)

    await asyncio.gather(request("a"), request("b"))
    assert {("execute_tool a", "request a"), ("execute_tool b", "request b")} < set(tree(finished()))


async def test_a_handlers_own_span_nests_under_its_call(open_reach, finished):
    @tool(risk="L0")
    def look() -> None:
        with within("SELECT"):
            pass

    reach = await open_reach(None, [look])
    await reach.call("look")
    assert tree(finished()) == [("SELECT", "execute_tool look"), ("execute_tool look", None)]


def test_without_a_provider_nothing_of_it_is_imported():
    script = """
import asyncio, sys
from agentreach import Reach, Tool

async def main():
    async with Reach(tools=[Tool(name="ping", handler=lambda: 1, risk="L0")], store="sqlite://") as reach:
        print((await reach.call("ping")).status, {"opentelemetry", "structlog"} & sys.modules.keys())
        import opentelemetry.trace
        print((await reach.call("ping")).status, "agentreach.telemetry.spans" in sys.modules)

asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout == "success set()\nsuccess False\n"
