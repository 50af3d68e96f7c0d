"""The server inside an application: its login, and what a request may choose."""

import re
from contextlib import AsyncExitStack

import httpx2
import pytest
from fastapi import FastAPI, HTTPException

from agentreach import Principal, ReachError, tool
from agentreach.api.keys import Keys
from agentreach.server.app import mount
from agentreach.server.auth import Caller
from agentreach.testing import ScriptedModel

USERS = {
    "li": Principal("li", name="李雷", tenant="acme"),
    "wang": "wang",
    "operator": "operator",
    "reader": Caller(Principal("reader"), {"read"}),
}


@tool(risk="L0")
def whoami(who: Principal):
    return {"id": who.id} | who.attributes


@tool
def pay(who: Principal):
    return who.tenant


def current_user(request):
    name = request.cookies.get("user") or request.headers.get("authorization", "").removeprefix("Bearer ")
    if name == "banned":
        raise HTTPException(403, "Banned.")
    return USERS.get(name)


@pytest.fixture
async def site(new_reach):
    app = FastAPI()
    reach = new_reach(tools=[whoami, pay])
    mount(app, "/in/reach", reach, authenticate=current_user, login_url="/login")
    async with app.router.lifespan_context(app), AsyncExitStack() as stack:

        def client(user=None):
            made = httpx2.AsyncClient(
                transport=httpx2.ASGITransport(app),
                base_url="http://localhost/in/reach",
                cookies={"user": user} if user else {},
            )
            stack.push_async_callback(made.aclose)
            return made

        client.reach = reach
        yield client


async def test_the_api_takes_the_applications_login_and_still_takes_keys(site):
    async def asked(client, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = await client.post("/execute_tool", json={"tool": "whoami"}, headers=headers)
        return response.json()["data"] if response.status_code == 200 else response.status_code

    assert await asked(site("li")) == {"id": "li", "name": "李雷", "tenant": "acme"}
    assert await asked(site(), "wang") == {"id": "wang"}
    assert [await asked(site(it)) for it in (None, "who", "banned", "operator", "reader")] == [
        401,
        401,
        403,
        403,
        403,
    ]
    _, token = await Keys(site.reach).create("bot", attributes={"tenant": "globex"})
    assert await asked(site("li"), token) == {"id": "bot", "tenant": "globex"}
    assert await asked(site("li"), token + "0") == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Content-Type": "text/plain"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
async def test_a_cookie_is_not_enough_for_another_sites_page(site, headers):
    assert (await site("li").post("/execute_tool", json={"tool": "pay"}, headers=headers)).status_code == 403
    assert await site.reach.tasks() == []


async def test_the_console_takes_the_login_and_each_user_has_their_own_csrf_token(site):
    assert (await site().get("/inbox")).headers["location"] == "/login?next=%2Fin%2Freach%2Finbox"
    li = site("li")
    await li.post("/execute_tool", json={"tool": "pay"})
    [wait] = await site.reach.waits()
    pages = [(await it.get("/inbox")).text for it in (li, site("wang"))]
    own, others = (re.search(r'name="csrf" value="(\w+)"', page)[1] for page in pages)
    assert "李雷" in pages[0] and wait.id not in pages[1]
    action = "http://localhost" + re.search(rf'action="(/in/reach/[^"]*{wait.id}[^"]*)"', pages[0])[1]
    for token, status in [("", 403), (others, 403), (own, 303)]:
        assert (await li.post(action, data={"csrf": token, "decision": "approve"})).status_code == status
    assert (await site.reach.wait(wait.task_id)).outcome.data == "acme"


async def test_a_request_chooses_only_a_listed_model_and_never_its_deps(serve):
    fast = ScriptedModel(lambda request: f"{request.system[:9]} {request.messages[0].text}")
    api = await serve(["Usual."], models={"fast": fast})
    history = [{"role": "user", "content": "你好"}]
    task = await api.admin.run(model="fast", instructions="Be brief.", history=history)
    assert task["result"] == "Be brief. 你好"
    for field in ({"model": "openai:x"}, {"model": {"name": "openai:x"}}, {"deps": {}}, {"tenant": "acme"}):
        assert (await api.admin.post("/agent/reach", json={"task": "Go.", **field})).status_code in (400, 422)


async def test_a_keys_attributes_go_over_the_configs(serve):
    api = await serve(tools=[whoami], principals={"li": {"name": "李雷", "tenant": "acme"}})
    li = await api.user("li", attributes={"tenant": "globex"})
    assert (await li.call("whoami"))["data"] == {"id": "li", "name": "李雷", "tenant": "globex"}
    for wrong in ({"timezone": "Mars"}, {"tenant": 7}):
        with pytest.raises(ReachError, match="attributes"):
            await api.keys.create("li", attributes=wrong)


async def test_the_consoles_live_updates_take_the_login(site):
    task = await site.reach.call("whoami", principal=USERS["li"])
    assert "data:" in (await site("li").get(f"/tasks/{task.id}/events")).text
