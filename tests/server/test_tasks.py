import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
from fastapi import FastAPI

from agentreach import Tool, tool
from agentreach.server.app import create_app, mount
from agentreach.testing import call
from tests.server.conftest import Client, listening
from tests.server.deployment import ADMIN_TOKEN
from tests.support.tasks import recorder, until


@tool(risk="L0")
def stock(item: str) -> dict:
    """How many are left."""
    return {"item": item, "left": 42}


async def test_a_task_is_acknowledged_and_then_runs(serve):
    api = await serve([call("stock", item="茶"), "还有 42 件。"], [stock])
    response = await api.admin.post("/agent/reach", json={"task": "茶还有货吗"})
    assert response.json() == {"task_id": response.json()["task_id"], "status": "running"}
    task = await api.admin.outcome(response.json()["task_id"])
    assert (task["task"], task["status"], task["result"]) == ("茶还有货吗", "success", "还有 42 件。")
    assert task == (await api.reach.get(task["task_id"])).to_json()


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ({"task": "  "}, "empty"),
        ({}, "`task` is required"),
        ([], "should be a JSON object"),
        ({"task": "Go.", "sesion": "a"}, 'Did you mean "session"'),
        ({"task": "Go.", "principal": "operator"}, 'no field "principal"'),
        ({"task": "Go.", "roles": ["admin"]}, 'no field "roles"'),
        ({"task": "Go.", "trigger": "daily"}, 'no field "trigger"'),
        ({"task": "Go.", "max_rounds": 201}, "at most 200"),
        ({"task": "Go.", "max_calls": 1001}, "at most 1000"),
        ({"task": "Go.", "max_tokens": 5001}, "at most 5000"),
        ({"task": "Go.", "dry_run": "no"}, "`dry_run`"),
        ({"task": "Go.", "output": {"type": "nothing"}}, "not a valid JSON Schema"),
        ({"task": "Go.", "webhook": "https://example.com/"}, "[server.webhooks]"),
    ],
)
async def test_a_bad_request_is_explained_and_stores_nothing(serve, body, advice):
    api = await serve(["Done."], limits={"max_tokens": 5000})
    response = await api.admin.post("/agent/reach", json=body)
    assert (response.status_code, response.json()["code"]) == (400, "bad_request")
    assert advice in response.json()["message"]
    assert await api.reach.tasks() == []


async def test_a_null_does_not_lift_the_configured_token_limit(serve):
    api = await serve(["Hello."], limits={"max_tokens": 5000})
    state = await api.reach.runtime.store.load(await api.admin.submit(max_tokens=None, max_rounds=50))
    assert (state.started.limits.max_tokens, state.started.limits.max_rounds) == (5000, 50)


async def test_an_idempotency_key_starts_one_task(serve):
    api = await serve(["Hello."])

    def send(task):
        return api.admin.post("/agent/reach", json={"task": task}, headers={"Idempotency-Key": "k"})

    (task_id,) = {it.json()["task_id"] for it in await asyncio.gather(*(send("Go.") for _ in range(5)))}
    await api.admin.outcome(task_id)
    assert (await send("Go.")).json() == {"task_id": task_id, "status": "success"}
    other = await send("Stop.")
    assert (other.status_code, other.json()["code"]) == (409, "key_reused")


async def test_a_full_queue_answers_429_and_loses_nothing(serve):
    release = asyncio.Event()

    async def slow(_):
        await release.wait()
        return "Hello."

    api = await serve([slow], server={"concurrency": 1, "queue_size": 2})
    accepted = [await api.admin.submit() for _ in range(3)]
    refused = await api.admin.post("/agent/reach", json={"task": "Go."})
    assert (refused.status_code, refused.json()["code"], refused.headers["retry-after"]) == (429, "busy", "1")
    release.set()
    assert [(await api.admin.outcome(task_id))["status"] for task_id in accepted] == ["success"] * 3


async def test_a_typed_answer_fits_its_schema(serve):
    api = await serve([call("stock", item="tea"), '{"left": "many"}', '{"left": 42}'], [stock])
    schema = {"type": "object", "properties": {"left": {"type": "integer"}}, "required": ["left"]}
    assert (await api.admin.run(output=schema))["result"] == {"left": 42}


async def test_a_direct_call_answers_its_outcome(serve):
    api = await serve(tools=[stock])
    outcome = await api.admin.call("stock", {"item": "茶"})
    assert (outcome["status"], outcome["data"]) == ("success", {"item": "茶", "left": 42})
    assert (await api.admin.call("stock", {}))["status"] == "error"
    unknown = await api.admin.post("/execute_tool", json={"tool": "stok"})
    assert unknown.status_code == 404
    assert 'Did you mean "stock"' in unknown.json()["message"]


async def test_a_call_that_needs_approval_waits_and_is_settled_once(serve):
    delete, runs = recorder("delete", "L2")
    api = await serve(tools=[delete])
    request = {"json": {"tool": "delete", "args": {"id": 1}}, "headers": {"Idempotency-Key": "k"}}
    waiting = await api.admin.post("/execute_tool", **request)
    assert (waiting.status_code, runs) == (202, [])
    (wait,) = waiting.json()["waits"]
    assert await api.admin.every("/agent/waits") == [wait]
    decision = {"decision": "approve", "value": {"id": 2}}
    answers = [await api.admin.post(f"/agent/wait/{wait['id']}", json=decision) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 409]
    assert (await api.admin.outcome(wait["task_id"]))["outcome"]["status"] == "success"
    assert (await api.admin.post("/execute_tool", **request)).json()["data"] == "ok"
    assert runs == [{"id": 2}]


async def test_identical_calls_without_a_key_each_run_though_they_overlap(serve):
    together = asyncio.Barrier(5)
    api = await serve(tools=[Tool(name="sell", handler=together.wait, risk="L1", timeout=20)])
    answers = await asyncio.gather(
        *(api.admin.post("/execute_tool", json={"tool": "sell"}) for _ in range(5))
    )
    assert {answer.json()["data"] for answer in answers} == set(range(5))


async def test_cancelling_closes_the_wait(serve):
    delete, runs = recorder("delete", "L2")
    api = await serve(tools=[delete])
    task_id = (await api.admin.call("delete"))["task_id"]
    assert (await api.admin.post(f"/agent/task/{task_id}/cancel")).json()["status"] == "cancelled"
    assert (await api.admin.every("/agent/waits"), runs) == ([], [])


async def test_a_dry_run_and_an_explanation_write_nothing(serve):
    send, runs = recorder()
    api = await serve(tools=[send])
    verdicts = [
        (await api.admin.post("/agent/explain", json={"tool": "send", "origin": origin})).json()["decision"]
        for origin in ("user", "automatic")
    ]
    assert (verdicts, await api.reach.tasks()) == (["run", "approve"], [])
    assert (await api.admin.call("send", dry_run=True))["code"] == "dry_run"
    assert runs == []


async def test_undo_runs_the_hooks(serve):
    undone = []
    send, _ = recorder(undo=lambda to: undone.append(to))
    api = await serve(tools=[send])
    task_id = (await api.admin.call("send", {"to": "ops"}))["task_id"]
    await api.admin.post(f"/agent/task/{task_id}/undo", json={"dry_run": True})
    assert undone == []
    undo = (await api.admin.post(f"/agent/task/{task_id}/undo")).json()
    assert (undo["task"]["status"], undo["left"], undone) == ("success", [], ["ops"])


async def test_a_grant_follows_a_change_that_another_process_made_to_its_tool(serve, open_reach):
    tools = [
        Tool(name="delete", handler=lambda: None),
        Tool(name="delete", handler=lambda **_: 2, version="2"),
    ]
    api, other = await serve(tools=tools), await open_reach(tools=tools)
    wanted = {"tool": "delete", "principal": "operator", "until": "2100-01-01T00:00:00Z"}
    await api.admin.post("/agent/grants", json=wanted)
    await other.registry.promote("delete", "2")
    await api.admin.post("/agent/grants", json=wanted)
    assert sorted(grant["status"] for grant in await api.admin.every("/agent/grants")) == [
        "active",
        "outdated",
    ]
    assert (await api.admin.call("delete"))["data"] == 2


async def test_a_grant_lets_a_call_through_until_it_is_revoked(serve):
    delete, runs = recorder("delete", "L2")
    api = await serve(tools=[delete])
    buyer = await api.user("buyer")
    wanted = {"tool": "delete", "principal": "buyer", "until": "2100-01-01T00:00:00Z"}
    grant = (await api.admin.post("/agent/grants", json=wanted)).json()
    assert await buyer.every("/agent/grants") == [grant]
    assert (await buyer.call("delete"))["status"] == "success"
    assert (await api.admin.delete(f"/agent/grants/{grant['id']}")).json()["status"] == "revoked"
    assert ((await buyer.call("delete"))["status"], len(runs)) == ("waiting", 1)


async def test_a_sequence_runs_is_saved_and_runs_again_by_name(serve):
    send, runs = recorder()
    api = await serve(tools=[stock, send])
    steps = [
        {"action": "call_tool", "tool_name": "stock", "parameters": {"item": "茶"}},
        {"tool_name": "send", "parameters": {"what": "$REF_TO_PREV"}},
    ]
    task_id = (await api.admin.post("/agent/sequence", json={"steps": steps})).json()["task_id"]
    await api.admin.outcome(task_id)
    wanted = {"name": "库存/日报", "task_id": task_id, "parameters": {"item": "茶"}}
    saved = (await api.admin.post("/agent/sequences", json=wanted)).json()
    assert await api.admin.every("/agent/sequences") == [saved]
    again = await api.admin.post("/agent/sequences/库存/日报/run", json={"parameters": {"item": "米"}})
    await api.admin.outcome(again.json()["task_id"])
    assert [run["what"]["item"] for run in runs] == ["茶", "米"]
    assert (await api.admin.delete("/agent/sequences/库存/日报")).status_code == 204
    assert (await api.admin.post("/agent/sequences/库存/日报/run")).status_code == 404


async def test_memory_is_listed_and_erased(serve):
    api = await serve()
    first, *_ = [await api.reach.memory.add("operator", text) for text in ("用中文回答", "Metric", "Brief")]
    assert (await api.admin.delete("/agent/memory/")).status_code == 404
    assert (await api.admin.delete(f"/agent/memory/{first.id}")).json() == {"erased": 1}
    assert [memory["text"] for memory in await api.admin.every("/agent/memory")] == ["Metric", "Brief"]
    assert (await api.admin.delete("/agent/memory")).json() == {"erased": 2}


@pytest.mark.parametrize("path", ["tasks", "waits", "tools", "audit", "grants"])
async def test_pages_hold_every_item_once(serve, path):
    api = await serve(tools=[Tool(name=f"工具{number}", handler=print) for number in range(6)])
    for number in range(6):
        await api.admin.call(f"工具{number}")
        grant = {"tool": f"工具{number}", "trigger": "daily", "until": "2100-01-01T00:00:00Z"}
        await api.admin.post("/agent/grants", json=grant)
    whole = await api.admin.fetch(f"/agent/{path}")
    assert (len(whole["items"]), whole["next"]) == (6, None)
    for limit in (1, 3, 4):
        assert await api.admin.every(f"/agent/{path}", limit=limit) == whole["items"]
    assert "`cursor`" in (await api.admin.get(f"/agent/{path}?cursor=页")).json()["message"]


async def test_the_audit_is_filtered_and_verified(serve):
    api = await serve(tools=[stock, recorder()[0]])
    await api.admin.call("stock", {"item": "tea"})
    await api.admin.call("send")
    assert [entry["tool"] for entry in await api.admin.every("/agent/audit", risk="L1")] == ["send"]
    assert await api.admin.every("/agent/audit", since="2100-01-01T00:00:00Z") == []
    verified = await api.admin.fetch("/agent/audit/verify")
    assert (verified["tasks"], verified["problems"]) == (2, [])


async def test_metrics_count_the_calls(serve):
    api = await serve(tools=[stock])
    await api.admin.call("stock", {"item": "tea"})
    assert 'reach_calls_total{status="success",tool="stock"} 1.0' in (await api.admin.get("/metrics")).text


async def test_mcp_is_served_at_its_exact_path(serve):
    from mcp import Client as McpClient
    from mcp.client.streamable_http import streamable_http_client

    api = await serve(tools=[stock], live=True)
    async with McpClient(
        streamable_http_client(f"{api.url}/mcp", http_client=await api.user("buyer"))
    ) as mcp:
        assert not (await mcp.call_tool("stock", {"item": "tea"})).is_error
    assert [line.principal for line in await api.reach.tasks()] == ["buyer"]


async def test_mounted_in_another_app_it_starts_and_stops_with_that_app(new_reach, monkeypatch):
    monkeypatch.setenv("REACH_ADMIN_TOKEN", ADMIN_TOKEN)
    seen = []

    @asynccontextmanager
    async def lifespan(_):
        seen.append("started")
        yield
        seen.append("stopped")

    parent = FastAPI(lifespan=lifespan)
    parent.get("/own")(lambda: "mine")
    mount(parent, "/reach", new_reach(["Hello."]))
    async with listening(parent) as url, Client(base_url=f"{url}/reach", trust_env=False) as client:
        assert (await client.get(f"{url}/own")).json() == "mine"
        assert (await client.get("/agent/tasks")).status_code == 401
        assert (await client.get("/", follow_redirects=True)).url.path == "/reach/sign-in"
        assert (await client.fetch("/openapi.json"))["servers"] == [{"url": "/reach"}]
        client.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        assert (await client.run())["result"] == "Hello."
    await until(lambda: seen == ["started", "stopped"])


async def test_mounted_with_no_lifespan_it_says_how_to_start_it(new_reach):
    parent = FastAPI()
    parent.mount("/reach", create_app(new_reach()))
    async with Client(transport=httpx2.ASGITransport(parent)) as client:
        response = await client.get("http://localhost/reach/agent/tasks")
    assert response.status_code == 503
    assert "agentreach.server.app.mount" in response.json()["message"]
