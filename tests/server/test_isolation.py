"""Every route is tried without a token, without its scope, and as the wrong user."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from agentreach import Tool
from agentreach.server.openapi import required_scope
from agentreach.testing import call
from tests.support.tasks import recorder

SCOPES = {"read", "run", "settle", "admin"}
SECRET = "only-for-the-owner"
OPEN_TO_ALL = {
    "/healthz",
    "/docs",
    "/docs/files/{name}",
    "/openapi.json",
    "/.well-known/oauth-protected-resource",
    "/.well-known/oauth-protected-resource/mcp",
    "/.well-known/agent-card.json",
    "/agent/callback/{token}",  # these three check a signature
    "/agent/link/{token}/{name}",
    "/agent/hooks/{name}",
}
OWN_CHECKS = dict.fromkeys(["/mcp", "/mcp/", "/a2a", "/a2a/{agent}"], "run")  # the scope for an empty body


def guarded_routes(api):
    for route in iter_route_contexts(api.app.routes):
        if route.path_format not in OPEN_TO_ALL:
            for method in (route.methods or {"POST"}) - {"HEAD"}:
                yield method, route.path_format, required_scope(route) or OWN_CHECKS[route.path]


async def test_every_route_needs_a_token_and_its_scope(serve):
    api = await serve()
    lacking = {scope: await api.user("root", roles=["admin"], scopes=SCOPES - {scope}) for scope in SCOPES}
    for method, path, scope in guarded_routes(api):
        path = re.sub(r"{\w+}", "x", path)
        response = await api.stranger.request(method, path)
        assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer"), path
        assert (await lacking[scope].request(method, path)).json()["code"] == "missing_scope", path


@pytest.fixture
async def shared(serve):
    """A server on which "owner" has one of everything, and the names of those things."""
    echo = Tool(name="echo", handler=lambda **given: [given], risk="L0")
    hooks = {"hosts": ["http://127.0.0.1:1"], "secret": "whsec_" + "A" * 32}
    script = [call("echo", of="$r1"), "Hello."]
    api = await serve(
        script,
        [echo, recorder("delete", "L2")[0]],
        server={"webhooks": hooks},
        routing={"keywords_only": True},
    )
    owner, options = await api.user("owner"), {"session": "shared-name"}
    first = {
        "json": {"tool": "echo", "args": {"note": SECRET}, **options},
        "headers": {"Idempotency-Key": "k"},
    }
    ended = (await owner.post("/execute_tool", **first)).json()
    waiting = await owner.call("delete", {"note": SECRET}, webhook="http://127.0.0.1:1/", **options)
    await owner.post("/agent/sequences", json={"name": "echo", "task_id": ended["task_id"]})
    grant = {"tool": "delete", "principal": "owner", "trigger": "owner/echo", "until": "2100-01-01T00:00:00Z"}
    grant["bounds"] = {"note": {"allow": [SECRET]}}
    await owner.post("/agent/schedules", json={"name": "echo", "cron": "0 9 1 1 *", "task": SECRET})
    names = {
        "handle": ended["handle"],
        "wait_id": waiting["waits"][0]["id"],
        "name": "echo",
        "agent": "echo",
        "memory_id": (await api.reach.memory.add("owner", SECRET)).id,
        "correction_id": (await api.reach.registry.correct("echo", request=SECRET)).id,
        "grant_id": (await api.admin.post("/agent/grants", json=grant)).json()["id"],
    }
    return api, owner, [names | {"task_id": task["task_id"]} for task in (ended, waiting)]


async def belongings(owner):
    kinds = ("tasks", "waits", "sequences", "memory", "grants", "schedules")
    return [await owner.every(f"/agent/{kind}") for kind in kinds]


def attempts(names):
    """For each route, the status that another user must get, and the body to try."""
    call = {"tool": "echo", "args": {"of": names["handle"]}, "session": "shared-name"}
    steps = [{"tool_name": "echo", "parameters": call["args"]}]
    grant = {"tool": "delete", "principal": "owner", "until": "2100-01-01T00:00:00Z"}
    return {
        "POST /execute_tool": (200, call),
        "POST /agent/explain": (200, call),
        "POST /agent/reach/files": (415, {}),  # test_uploads.py sends it a form
        "POST /agent/reach": (200, {"task": "What was said before?", "session": "shared-name"}),
        "POST /agent/sequence": (200, {"steps": steps, "session": "shared-name"}),
        "GET /agent/tools": (200, None),
        "GET /agent/tasks": (200, None),
        "GET /agent/task/{task_id}": (404, None),
        "GET /agent/task/{task_id}/events": (404, None),
        "GET /agent/task/{task_id}/webhook": (404, None),
        "GET /agent/task/{task_id}/results/{handle}": (404, None),
        "GET /agent/task/{task_id}/results/{handle}/rows": (404, None),
        "POST /agent/task/{task_id}/cancel": (404, None),
        "POST /agent/task/{task_id}/undo": (404, None),
        "GET /agent/waits": (200, None),
        "POST /agent/wait/{wait_id}": (404, {"decision": "approve"}),
        "GET /agent/cards": (200, None),
        "POST /agent/cards": (404, {"decision": "approve", "calls": {names["wait_id"]: None}}),
        **{f"GET /agent/wait/{{wait_id}}{part}": (404, None) for part in ("", "/rows", "/data")},
        "GET /agent/grants": (200, None),
        "POST /agent/grants": (403, grant),
        "DELETE /agent/grants/{grant_id}": (403, None),
        "GET /agent/costs": (200, None),
        "GET /agent/audit": (200, None),
        "GET /agent/audit/verify": (403, None),
        "GET /agent/sequences": (200, None),
        "POST /agent/sequences": (404, {"name": "copy", "task_id": names["task_id"]}),
        "POST /agent/sequences/{name}/run": (404, None),
        "DELETE /agent/sequences/{name}": (404, None),
        "POST /agent/events": (403, {"type": "a", "source": "b", "id": "c"}),
        "GET /agent/triggers": (200, None),
        "GET /agent/schedules": (200, None),
        "GET /agent/schedules/preview": (400, None),
        "POST /agent/schedules": (404, {"name": "copy", "cron": "0 9 * * *", "sequence": "echo"}),
        "POST /agent/schedules/needs": (404, {"name": "copy", "cron": "0 9 * * *", "sequence": "echo"}),
        "DELETE /agent/schedules/{name}": (404, None),
        "GET /agent/memory": (200, None),
        "DELETE /agent/memory": (200, None),
        "DELETE /agent/memory/{memory_id}": (404, None),
        **{f"GET /agent/tools/-/{report}": (200, None) for report in ("find", "stats", "corrections")},
        **{f"GET /agent/tools/-/{report}": (403, None) for report in ("all", "changes", "lint", "map")},
        "POST /agent/tools/-/eval": (403, {"requests": [{"request": "echo", "tools": ["echo"]}]}),
        "POST /agent/tools/-/corrections": (404, {"tools": ["echo"], "task_id": names["task_id"]}),
        "DELETE /agent/tools/-/corrections/{correction_id}": (404, None),
        "POST /agent/tools": (403, {}),
        "DELETE /agent/tools/{name}": (403, None),
        "POST /agent/tools/{name}/try": (403, {"version": "2"}),
        "GET /agent/tools/{name}": (403, None),
        **{
            f"POST /agent/tools/{{name}}/{it}": (403, None)
            for it in ("enable", "disable", "promote", "rollback")
        },
        "POST /agent/tools/{name}/describe": (403, {"description": "Mine."}),
        "POST /agent/tools/{name}/release": (403, {"version": "1", "percent": 5}),
        "GET /metrics": (403, None),
        "POST /a2a": (200, {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}),
        "POST /a2a/{agent}": (404, {}),
        "GET /a2a/.well-known/agent-card.json": (200, None),
        "GET /a2a/{agent}/.well-known/agent-card.json": (404, None),
        "POST /mcp": (200, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": mcp_call(call)}),
        "POST /mcp/": (200, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": mcp_call(call)}),
    }


def mcp_call(call):
    era = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    return {"name": call["tool"], "arguments": call["args"], "_meta": era}


MCP_HEADERS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "echo"}


async def test_one_user_reaches_nothing_of_another_s_on_any_route(shared):
    api, owner, things = shared
    other, before = await api.user("other", scopes=SCOPES), await belongings(owner)
    assert all(before)
    for names in things:
        tries = attempts(names)
        assert {f"{method} {path}" for method, path, _ in guarded_routes(api)} == set(tries)
        for route, (status, body) in tries.items():
            method, path = route.format(**names).split()
            prying = {"asked_by": "owner", "task_id": names["task_id"], "session": "shared-name"}
            for query in ({"request": "echo"}, {"request": "echo"} | prying):
                headers = MCP_HEADERS | {"A2A-Version": "1.0"}
                headers |= {"Idempotency-Key": "k"} if path == "/execute_tool" else {}
                response = await other.request(method, path, json=body, params=query, headers=headers)
                assert response.status_code == status, (route, response.text)
                assert SECRET not in response.text, route
                assert status != 200 or not any(it["task_id"] in response.text for it in things), route
    for line in await other.every("/agent/tasks"):
        task = await other.outcome(line["task_id"])
        assert {entry["status"] for entry in task["receipt"]} <= {"error"}
        assert (await other.get(f"/agent/task/{task['task_id']}/results/r1")).status_code == 404
    assert SECRET not in repr(api.reach.runtime.model().requests)
    assert await belongings(owner) == before


async def test_roles_open_what_they_name_and_no_more(shared):
    api, _, (ended, waiting) = shared
    auditor = await api.user("audit", roles=["auditor"], scopes=SCOPES)
    approver = await api.user("lead", roles=["approver"], scopes=SCOPES)
    result, settle = (
        "/agent/task/{task_id}/results/{handle}".format(**ended),
        f"/agent/wait/{ended['wait_id']}",
    )
    assert await auditor.fetch(result) == [{"note": SECRET}]
    assert (await auditor.post(f"/agent/task/{waiting['task_id']}/cancel")).status_code == 403
    assert (await auditor.post(settle, json={"decision": "deny"})).status_code == 404
    assert (await approver.get(result)).status_code == 404
    assert len(await approver.every("/agent/waits")) == 1
    assert (await approver.post(settle, json={"decision": "deny"})).status_code == 200
