"""The SDK's own client against our server."""

import asyncio
import sys
import uuid

import httpx2
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, new_data_part
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st

from agentreach import Agent, File, Tool, extras
from agentreach.net import a2a as sdk
from agentreach.server.app import create_app
from agentreach.testing import ScriptedModel, call
from tests.server.conftest import listening
from tests.server.deployment import ADMIN_TOKEN
from tests.support.tasks import recorder, told, until

CARD = "/.well-known/agent-card.json"
ASKING = [call("ask_user", question="哪个区域？"), call("ask_user", question="Which month?"), "Finished."]


async def client_of(http, path="", version="1.0", streaming=False):
    card = await A2ACardResolver(http, f"{http.base_url}{path}").get_agent_card()
    [spoken] = [it for it in card.supported_interfaces if it.protocol_version == version]
    card.ClearField("supported_interfaces")
    card.supported_interfaces.append(spoken)
    return ClientFactory(ClientConfig(httpx_client=http, streaming=streaming)).create(card)


def request(text="Go.", *parts, at_once=False, **fields):
    fields = {"message_id": str(uuid.uuid4()), "role": types.Role.ROLE_USER} | fields
    return types.SendMessageRequest(
        message=types.Message(parts=[types.Part(text=text), *parts], **fields),
        configuration=types.SendMessageConfiguration(return_immediately=at_once),
    )


async def send(client, *arguments, **fields):
    [reply] = [reply async for reply in client.send_message(request(*arguments, **fields))]
    return reply.task


async def get(client, task):
    return await client.get_task(types.GetTaskRequest(id=task.id))


def standing(task):
    state = types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_")
    return state, get_message_text(task.status.message)


def rpc(http, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return http.post("/a2a", json=body, headers={"A2A-Version": "1.0"})


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_task_asks_and_is_answered_and_a_repeated_message_counts_once(serve, version):
    api = await serve(ASKING, live=True)
    client = await client_of(await api.user("buyer"), version=version)
    task, again = await asyncio.gather(*(send(client, message_id="first") for _ in range(2)))
    assert (standing(task), again.id) == (("INPUT_REQUIRED", "哪个区域？"), task.id)
    answers = [send(client, "华东", task_id=task.id, message_id="second") for _ in range(2)]
    answered = [
        *await asyncio.gather(*answers),
        await send(client, "华东", task_id=task.id, message_id="second"),
    ]
    assert {standing(it) for it in answered} == {("INPUT_REQUIRED", "Which month?")}
    task = await send(client, "March", task_id=task.id)
    assert (standing(task)[0], get_artifact_text(task.artifacts[0])) == ("COMPLETED", "Finished.")
    assert [get_message_text(it) for it in task.history] == [
        "Go.",
        "哪个区域？",
        "华东",
        "Which month?",
        "March",
    ]
    assert task.history[0].message_id == "first"
    assert [result["data"]["answer"] for result in told(api.reach)] == ["华东", "March"]


async def test_a_task_outlives_its_server(new_reach, monkeypatch):
    monkeypatch.setenv("REACH_ADMIN_TOKEN", ADMIN_TOKEN)
    task, headers = types.Task(), {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    for expected in ("INPUT_REQUIRED", "COMPLETED"):
        async with (
            listening(create_app(new_reach(ASKING[1:]))) as url,
            httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False, verify=False) as http,
        ):
            task = await send(await client_of(http), task_id=task.id)
            assert standing(task)[0] == expected


async def test_a_context_is_a_session_and_data_is_not_instructions(serve):
    api = await serve(["First.", "Second.", "Third."])
    client = await client_of(await api.user("buyer"))
    first = await send(client, "About tea.")
    second = await send(client, "And this?", new_data_part({"order": 7}), context_id=first.context_id)
    assert second.context_id == first.context_id != (await send(client)).context_id
    assert "About tea." in repr(api.reach.runtime.model().requests[1])
    assert told(api.reach, 1)[0]["data"] == {"order": 7}


async def test_the_receipt_sources_doubts_and_files_come_with_the_answer(serve, tmp_path):
    for name, size in (("报表.csv", 5), ("large.bin", 5 * 1024**2)):
        (tmp_path / name).write_bytes(b"x" * size)
    export = Tool(name="export", handler=lambda name: File(tmp_path / name), risk="L0")
    count = Tool(name="count", handler=lambda **_: {"orders": 4321}, risk="L0")
    calls = [call("count", id=2**60 + 1), call("export", name="报表.csv"), call("export", name="large.bin")]
    api = await serve([calls, *["4321 orders, from 98765 customers."] * 2], [export, count])
    http = await api.user("buyer")
    task = await send(await client_of(http))
    about, (_, small, large) = MessageToDict(task.metadata), task.artifacts
    assert about["receipt"][0]["arguments"] == {"id": str(2**60 + 1)}
    assert about["unverified"] == ["98765"] and "4321" in str(about["sources"])
    assert (small.parts[0].filename, small.parts[0].raw) == ("报表.csv", b"xxxxx")
    assert len((await http.get(large.parts[0].url)).content) == 5 * 1024**2


def lose_the_connection():
    raise ConnectionResetError


@pytest.mark.parametrize(
    ("risk", "says", "decision"), [("L2", "needs approval", "deny"), ("L1", "not known whether", "done")]
)
async def test_no_message_settles_an_approval_or_an_unknown_outcome(serve, risk, says, decision):
    api = await serve([call("pay"), "Finished."], [Tool(name="pay", handler=lose_the_connection, risk=risk)])
    client = await client_of(api.admin)  # not even with every right
    task = await send(client)
    assert standing(task)[0] == "AUTH_REQUIRED" and says in standing(task)[1]
    with pytest.raises(errors.UnsupportedOperationError, match="a person must"):
        await send(client, decision, task_id=task.id)
    await api.reach.settle(MessageToDict(task.metadata)["waits"][0]["id"], decision)
    await api.admin.outcome(task.id)
    assert standing(await get(client, task))[0] == "COMPLETED"


async def test_a_task_shows_no_approval_that_is_past_its_deadline(serve, clock):
    api = await serve([call("drop"), "It was not approved."], [recorder("drop", "L2")[0]])
    client = await client_of(api.admin)
    task = await send(client)
    assert standing(task)[0] == "AUTH_REQUIRED"
    clock.advance(api.reach.settings.policy.approval_seconds + 1)
    assert MessageToDict((await get(client, task)).metadata)["waits"] == []


async def test_streams_show_a_childs_work_and_go_on_after_a_person_approves(serve):
    release = asyncio.Event()
    look, (drop, runs) = Tool(name="look", handler=release.wait, risk="L0"), recorder("drop", "L2")
    model = ScriptedModel(call("look"), call("drop"), "Finished.")
    clerk = Agent("clerk", description="A clerk.", model=model, tools=[look, drop])
    api = await serve([call("clerk", task="Go."), "Finished."], [clerk], live=True)
    client = await client_of(await api.user("buyer"), streaming=True)
    async for event in client.send_message(request()):
        if (
            standing(latest := event.task if event.HasField("task") else event.status_update)[1]
            == "Calling look."
        ):
            release.set()
    assert standing(latest)[0] == "AUTH_REQUIRED" and not runs
    events = client.subscribe(types.SubscribeToTaskRequest(id=latest.task_id))
    await api.reach.settle(MessageToDict((await anext(events)).task.metadata)["waits"][0]["id"], "approve")
    *_, answer, end = [event async for event in events]
    assert get_artifact_text(answer.artifact_update.artifact) == "Finished."
    assert standing(end.status_update)[0] == "COMPLETED"
    assert [it["tool"] for it in MessageToDict(end.status_update.metadata)["receipt"]] == [
        "clerk",
        "look",
        "drop",
    ]


async def test_tasks_are_listed_filtered_paged_and_cancelled(serve):
    turns = {"ask": ASKING[0], "drop": call("drop"), "wait": call("wait", seconds=9000), "end": "Finished."}
    api = await serve(
        [lambda asked: turns[asked.messages[0].text.splitlines()[-1]]], [recorder("drop", "L2")[0]]
    )
    client = await client_of(http := await api.user("buyer"))
    tasks = {}
    for text in turns:
        tasks[text] = await send(client, text, at_once=True, context_id=text)
        await http.outcome(tasks[text].id)

    async def listed(**wanted):
        page = await client.list_tasks(types.ListTasksRequest(**wanted))
        return [task.context_id for task in page.tasks], page

    first, page = await listed(page_size=3)
    assert (first, page.total_size) == (["end", "wait", "drop"], 4)
    assert (
        (await listed(page_token=page.next_page_token))[0] == ["ask"] == (await listed(context_id="ask"))[0]
    )
    assert (await listed(status_timestamp_after=page.tasks[1].status.timestamp))[0] == ["end", "wait"]
    for text, state in zip(turns, ("INPUT_REQUIRED", "AUTH_REQUIRED", "WORKING", "COMPLETED"), strict=True):
        assert (await listed(status=f"TASK_STATE_{state}"))[0] == [text]
    assert standing(await client.cancel_task(types.CancelTaskRequest(id=tasks["wait"].id)))[0] == "CANCELED"
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=tasks["end"].id))


async def test_one_user_reaches_nothing_of_another_s_and_each_method_needs_its_scope(serve):
    api = await serve(ASKING)
    owner = await client_of(await api.user("owner"))
    task = await send(owner, "only-for-the-owner", message_id="same", context_id="same")
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Hi."}], "taskId": task.id}
    methods = {"GetTask": "read", "SubscribeToTask": "read", "CancelTask": "run", "SendMessage": "run"}
    for method, scope in methods.items():
        assert (await rpc(api.admin, method, id=task.id, message=message)).json()["error"]["code"] == -32001
        lacking = await api.user("owner", scopes={"read", "run"} - {scope})
        assert (await rpc(lacking, method, id=task.id, message=message)).status_code == 403
    assert (await rpc(api.admin, "ListTasks")).json()["result"]["totalSize"] == 0
    assert (await send(await client_of(api.admin), message_id="same", context_id="same")).id != task.id
    assert "only-for-the-owner" not in repr(api.reach.runtime.model().requests[-1])
    assert standing(await get(owner, task)) == standing(task)


async def test_cards_show_agents_only_to_those_who_may_use_them(serve):
    model = ScriptedModel('{"title": "茶"}')
    writer = Agent("写手", description="Writes.", model=model, output={"type": "object"}, roles=["editor"])
    api = await serve(["Finished."], [writer], app="secret-project", instructions="Secret orders.")
    public = await api.stranger.get(CARD)
    assert public.json()["securitySchemes"]["token"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
    assert not any(word in public.text.lower() for word in ("secret", "写手", "writes"))
    editor, buyer = await api.user("editor", roles=["editor"]), await api.user("buyer")
    seen = ["写手" in (await rpc(http, "GetExtendedAgentCard")).text for http in (editor, buyer)]
    statuses = [(await http.get(f"/a2a/写手{CARD}")).status_code for http in (buyer, api.stranger)]
    assert (seen, statuses) == ([True, False], [404, 401])
    assert standing(await send(await client_of(buyer, "/a2a")))[0] == "COMPLETED"
    task = await send(await client_of(editor, "/a2a/写手"))
    assert get_data_parts(task.artifacts[0].parts) == [{"title": "茶"}]


async def test_a_file_part_becomes_a_handle(serve):
    api = await serve(["Finished."])
    task = await send(await client_of(api.admin), "", types.Part(raw=b"tea", filename="../茶.txt"))
    assert (await api.reach.result(task.id, "$r1")).file().read_bytes() == b"tea"
    assert ((await api.reach.get(task.id)).files[0]["file"], len(task.artifacts)) == ("茶.txt", 1)


async def test_bad_messages_are_refused_with_the_cause_and_start_nothing(serve):
    api = await serve(["Finished."])
    client = await client_of(api.admin)
    for arguments, fields, cause in [
        ([" "], {}, "empty"),
        (["Go.", types.Part(url="https://example.com/a")], {}, "not fetched from a URL"),
        ([], {"message_id": "m" * 201}, "messageId"),
        ([], {"message_id": ""}, "Validation|required"),
        ([], {"context_id": "c" * 300}, "256 characters"),
    ]:
        with pytest.raises(errors.A2AError, match=cause):
            await send(client, *arguments, **fields)
    assert (await api.admin.post("/a2a", content=b'{"id": NaN')).json()["error"]["code"] == -32700
    assert (await rpc(api.admin, "ListTasks", pageToken="?x")).json()["error"]["code"] == -32602
    assert await api.reach.tasks() == []


async def test_a_long_number_in_a_message_keeps_its_digits(serve):
    api = await serve(["Finished."])
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {"order": 2**60 + 1}}]}
    await rpc(api.admin, "SendMessage", message=message)
    assert str(2**60 + 1) in (await until(api.reach.tasks))[0].request


@given(st.recursive(st.integers() | st.text(), st.lists, max_leaves=5), st.integers(0, 90))
def test_any_json_goes_through_protobuf_unchanged_once_it_is_portable(value, depth):
    for _ in range(depth):
        value = {"in": value}
    part = new_data_part(portable := sdk.portable(value))
    reply = types.SendMessageResponse(task=types.Task(artifacts=[types.Artifact(parts=[part])]))
    parsed = types.SendMessageResponse.FromString(reply.SerializeToString())
    assert get_data_parts(parsed.task.artifacts[0].parts) == [portable]


async def test_without_the_extra_the_door_gives_the_install_command(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a", None)
    api = await serve()
    response = await api.admin.get("/a2a" + CARD)
    assert response.status_code == 501 and extras.install_command("a2a") in response.json()["message"]
    response = await api.stranger.get(CARD)
    assert response.status_code == 501 and sys.executable not in response.text
