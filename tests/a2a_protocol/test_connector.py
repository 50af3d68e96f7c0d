"""The `a2a` connector, against our own server and one built on the SDK."""

import asyncio
import sys
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from aiohttp import ClientSession, web
from starlette.applications import Starlette

from agentreach import Agent, ConfigError, Tool
from agentreach.testing import ScriptedModel, call
from tests.server.conftest import listening
from tests.support.tasks import decide, recorder, told

UNASKED = {"ask_agent": {"risk": "L1"}}


def remote(url, **keys):
    return {"connectors": {"far": {"type": "a2a", "url": url, **keys}}, "store": "sqlite://"}


async def ask(reach, message, **arguments):
    return await reach.call("ask_agent", {"message": message, **arguments})


class Translator(AgentExecutor):
    def __init__(self):
        self.heard = []

    async def execute(self, context, events):
        self.heard.append(text := context.get_user_input())
        if text == "hello":
            return await events.enqueue_event(new_text_message("你好"))
        if not context.current_task:
            await events.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(events, context.task_id, context.context_id)
        if text in ("reject", "failed", "requires_input"):
            return await getattr(task, text)(task.new_agent_message([types.Part(text="Which language?")]))
        file = [types.Part(raw=b"tea", filename="../茶.txt")] if text == "file" else []
        await task.add_artifact([types.Part(text="In "), types.Part(text=text), *file])
        return await task.complete()

    async def cancel(self, context, events):
        raise NotImplementedError


@pytest.fixture
async def stack():
    async with AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def sdk_agent(stack):
    async def start(binding="JSONRPC", version="1.0", calls_go_to=None):
        agent, app = Translator(), Starlette()
        agent.url = await stack.enter_async_context(listening(app))
        where = types.AgentInterface(
            url=calls_go_to or agent.url, protocol_binding=binding, protocol_version=version
        )
        skill = types.AgentSkill(id="zh", name="Chinese", description="中英互译", tags=["text"])
        card = types.AgentCard(
            name="Translator", description="Translates.", supported_interfaces=[where], skills=[skill]
        )
        handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
        app.router.routes += create_agent_card_routes(card)
        app.router.routes += create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        app.router.routes += create_rest_routes(handler)
        return agent

    return start


@pytest.fixture
def relay(stack):
    """A proxy that notes what it is sent, and hangs up on a message before or after passing it on."""

    async def start(hangs_up=None):
        async def forward(request):
            relay.tokens.append(request.headers.get("Authorization"))
            is_message = b'"SendMessage"' in (body := await request.read())
            if not (is_message and hangs_up == "before"):
                url = relay.target + request.path
                async with session.request(request.method, url, data=body, headers=request.headers) as reply:
                    body = await reply.read()
            if is_message and hangs_up:
                request.transport.abort()
            return web.Response(body=body, content_type="application/json")

        session = await stack.enter_async_context(ClientSession())
        relay = SimpleNamespace(tokens=[])
        await (runner := web.ServerRunner(web.Server(forward))).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        relay.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return relay

    return start


async def test_our_agent_is_a_tool_that_is_confirmed_asks_back_and_runs_as_the_credentials_user(
    serve, open_reach, monkeypatch
):
    model = ScriptedModel(call("ask_user", question="哪个区域？"), "Finished.")
    api = await serve(None, [Agent("analyst", description="Analyses sales.", model=model)], live=True)
    reader, token = [(await api.keys.create(name))[1] for name in ("reader", "buyer")]
    monkeypatch.setenv("FAR_TOKEN", token)
    script = [
        call("ask_agent", message="Sales?"),
        call("ask_agent", message="华东", task_id="$r1.task_id"),
        "Ok.",
    ]
    settings = remote(f"{api.url}/a2a/analyst", token=reader, credential="far")
    reach = await open_reach(
        script, credentials={"far": {"type": "env", "variable": "FAR_TOKEN"}}, **settings
    )
    tool = reach.tools()[0]
    assert "Analyses sales." in tool.description and (tool.risk, tool.outside_text) == ("L2", True)
    task = await decide(reach, await decide(reach, await reach.run("Go."), "approve"), "approve")
    question, answer = (result["data"] for result in told(reach))
    assert (question["state"], question["text"]) == (
        "input_required",
        "哪个区域？",
    ) and "task_id" in question["next"]
    assert (task.status, answer["state"], answer["text"]) == ("success", "completed", "Finished.")
    assert [line.principal for line in await api.reach.tasks()] == ["buyer"]
    assert token not in repr(reach.runtime.model().requests)


async def test_unfinished_work_is_said_to_be_so_and_is_fetched_later(serve, open_reach):
    release, (drop, runs) = asyncio.Event(), recorder("drop", "L2")
    look = Tool(name="look", description="Looks at stock.", handler=release.wait, risk="L0")
    api = await serve([call("look"), call("drop"), "Finished."], [look, drop], live=True)
    settings = remote(api.url, token=(await api.keys.create("buyer"))[1], tools=UNASKED)
    hasty = await open_reach(**remote(**settings["connectors"]["far"], wait_seconds=0))
    patient = await open_reach(**settings)
    assert "Looks at stock." in hasty.tools()[0].description
    result = (await ask(hasty, "Go.")).outcome.data
    assert result["state"] == "working" and "check_agent_task" in result["next"]
    release.set()
    result = (await patient.call("check_agent_task", {"task_id": result["task_id"]})).outcome.data
    assert result["state"] == "auth_required" and "drop has not run" in result["text"] and not runs


@pytest.mark.parametrize("interface", [("JSONRPC", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "1.0")])
async def test_an_agent_on_the_sdk_answers_asks_sends_files_and_fails(sdk_agent, open_reach, interface):
    reach = await open_reach(**remote((await sdk_agent(*interface)).url, tools=UNASKED))
    assert "Translator: Translates.\n- Chinese: 中英互译" in reach.tools()[0].description
    assert (await ask(reach, "hello")).outcome.data["text"] == "你好"
    question = (await ask(reach, "requires_input")).outcome.data
    assert (await ask(reach, "French", task_id=question["task_id"])).outcome.data["text"] == "In French"
    file = (await reach.result((await ask(reach, "file")).id, "$r1")).file()
    assert (file.name, file.read_bytes()) == ("茶.txt", b"tea")
    assert (await ask(reach, "reject")).outcome.code == "agent_rejected"
    assert (await ask(reach, "Go.", task_id="none")).outcome.status == "error"
    assert [wait.kind for wait in (await ask(reach, "failed")).waits] == ["outcome"]


@pytest.mark.parametrize("server", ["ours", "sdk"])
async def test_a_lost_reply_is_reconciled_and_the_answer_can_still_be_had(
    serve, sdk_agent, relay, open_reach, server
):
    proxy = await relay("after")
    if server == "ours":
        api = await serve(["In French"], live=True, public_url=proxy.url)
        proxy.target, token = api.url, (await api.keys.create("buyer"))[1]
    else:
        proxy.target, token = (agent := await sdk_agent(calls_go_to=proxy.url)).url, None
    script = [call("ask_agent", message="French"), call("check_agent_task"), "Finished."]
    reach = await open_reach(script, **remote(proxy.url, token=token, tools=UNASKED))
    task = await reach.run("Go.")
    assert (
        task.receipt[0].summary == "It was checked: done." and told(reach)[1]["data"]["text"] == "In French"
    )
    assert len(await api.reach.tasks() if server == "ours" else agent.heard) == 1


async def test_a_message_that_cannot_be_found_is_unknown_and_is_not_sent_again(sdk_agent, relay, open_reach):
    proxy = await relay("before")
    proxy.target = (agent := await sdk_agent(calls_go_to=proxy.url)).url
    task = await ask(await open_reach(**remote(proxy.url, tools=UNASKED)), "French")
    assert (task.outcome.status, task.receipt[0].attempts, agent.heard) == ("unknown", 1, [])


async def test_a_card_cannot_send_the_token_to_another_host(sdk_agent, relay, open_reach):
    other = await relay()
    other.target = (agent := await sdk_agent(calls_go_to=other.url)).url
    keys = {"token": "a-secret-token", "tools": UNASKED}
    with pytest.raises(ConfigError, match="add it to hosts"):
        await open_reach(**remote(agent.url, **keys))
    unread = await open_reach(**remote(agent.url, description="Translates.", **keys))
    assert ((await ask(unread, "hello")).outcome.code, other.tokens) == ("host_denied", [])
    await ask(await open_reach(**remote(agent.url, hosts=[other.url], **keys)), "hello")
    assert other.tokens == ["Bearer a-secret-token"]


async def test_a_wrong_setup_is_named_with_its_fix(serve, open_reach, monkeypatch):
    api = await serve(live=True)
    for settings, fix in [
        (remote("agent.example.com"), "such as https://"),
        (remote(f"{api.url}/openapi.json"), "not an agent card"),
        (remote(api.url, token="not-a-key"), "Give a token"),
    ]:
        with pytest.raises(ConfigError, match=fix):
            await open_reach(**settings)
    monkeypatch.setitem(sys.modules, "a2a", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[a2a\]"):
        await open_reach(**remote(api.url))
