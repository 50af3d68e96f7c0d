"""The console behind a reverse proxy that serves it under a path, and rewrites Host."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Listener
from yarl import URL

from agentreach import Tool
from agentreach.server.console.app import PAGES
from tests.console.browsing import crawl, form_of, route_of, tree
from tests.console.conftest import Person, words
from tests.console.shop import Shop, plan
from tests.console.test_conversations import PNG, upload
from tests.server.deployment import ADMIN_TOKEN

pytest.importorskip("lxml")


class ReverseProxy:
    def __init__(self, session, prefix, strips):
        self.session, self.prefix, self.strips, self.upstream = session, prefix, strips, ""

    async def forward(self, request):
        path = request.raw_path.removeprefix(self.prefix) if self.strips else request.raw_path
        headers = {name: it for name, it in request.headers.items() if name.lower() != "host"}
        url, body = URL(self.upstream + path, encoded=True), await request.read() or None
        async with self.session.request(
            request.method, url, headers=headers, data=body, allow_redirects=False
        ) as reply:
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        return response


@pytest.fixture
async def behind(open_site):
    async with AsyncExitStack() as stack:

        async def start(prefix, strips=True, mounted_at="", tools=None):
            session = await stack.enter_async_context(
                aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
            )
            proxy, app = ReverseProxy(session, prefix, strips), web.Application()
            app.router.add_route("*", prefix + "/{rest:.*}", proxy.forward)
            origin = str((await stack.enter_async_context(Listener(app))).make_url(""))
            site = await open_site(live=True, prefix=mounted_at, tools=tools, public_url=origin + prefix)
            proxy.upstream = site.url
            person = Person(
                base_url=origin + prefix, headers={"origin": origin}, follow_redirects=True, trust_env=False
            )
            return site, await stack.enter_async_context(person)

        yield start


async def test_every_link_file_and_form_stays_under_the_prefix(behind):
    site, admin = await behind(prefix := "/apps/reach")
    await admin.sign_in(ADMIN_TOKEN)
    turns = [["query_orders", {}], ["export_to_csv", {"rows": "$r1"}], ["set_stock", {"quantity": 1}]]
    waiting = await site.reach.run(plan(*turns, "Set."))
    asked = await upload(admin, [("图.png", PNG)], request=plan("Seen."))
    shown = await site.reach.wait(asked.url.path.rpartition("/")[2])
    for_a_tool = [f"{it}?tool=set_stock" for it in ("/rules/new", "/rules/try", "/triggers/grants/new")]
    pages = await crawl(
        admin,
        prefix,
        "/",
        *for_a_tool,
        f"/tasks/{waiting.id}",
        f"/ask/{shown.id}",
        f"/inbox/{waiting.waits[0].id}",
    )
    reached = {route_of("GET", page.url.path.removeprefix(prefix)) for page in pages}
    unlinked = ("/sign-in", "/inbox/{wait_id}/", "/tools/-/show", "/tasks/{task_id}/events")
    assert {it.path for it in PAGES if it.method == "GET" and not it.path.startswith(unlinked)} <= reached

    forms = {
        form.action: dict(form.form_values())
        for page in pages
        if page.headers["content-type"].startswith("text/html")
        for form in tree(page).forms
        if form.method == "POST"
    }
    assert len(forms) >= 11 and all(action.startswith(f"{prefix}/") for action in forms)
    for action in sorted(forms, key=lambda it: it.endswith("/sign-out")):
        page = await admin.post(action.removeprefix(prefix), data=forms[action])
        assert page.status_code in (200, 400, 409), (action, page.text)
    assert page.url.path == f"{prefix}/sign-in"


@pytest.mark.parametrize(
    ("prefix", "strips", "mounted_at"),
    [("/reach", False, ""), ("/agent", True, ""), ("/tasks", True, ""), ("/outer/reach", True, "/reach")],
)
async def test_a_link_leads_through_sign_in_to_an_approval_and_its_live_steps(
    behind, prefix, strips, mounted_at
):
    gate = asyncio.Event()

    async def slow():
        return await gate.wait()

    tools = [*Shop().tools(), Tool(name="slow", handler=slow, risk="L0", timeout=20, retries=0)]
    site, lead = await behind(prefix, strips, mounted_at, tools)
    task = await site.reach.run(plan(["set_stock", {"quantity": 1}], ["slow", {}], "Set."))
    link = f"/inbox/{task.waits[0].id}"
    late = await lead.post(link, headers={"referer": f"{lead.base_url}{link[1:]}"})
    assert "Not done" in words(late)
    card = await lead.sign_in(ADMIN_TOKEN, next=form_of(late, f"{prefix}/sign-in")["next"])
    assert card.url.path == prefix + link and f"Path={prefix};" in card.history[0].headers["set-cookie"]
    await lead.post(link, data=form_of(card, prefix + link) | {"decision": "approve"})
    running = await lead.get(f"/tasks/{task.id}")
    async with lead.stream("GET", running.url.join(tree(running).xpath("//@data-events")[0])) as events:
        gate.set()
        assert b"data:" in await events.aread()
    api = await lead.get(f"/agent/task/{task.id}", headers={"authorization": f"Bearer {ADMIN_TOKEN}"})
    assert api.json()["status"] == "success"


async def test_the_server_is_still_usable_at_its_own_address(open_site):
    site = await open_site(public_url="https://example.com/内部/")
    assert (await (await site.person()).get("/内部/tasks")).url.path == "/内部/tasks"
    assert (await site.stranger().get("/healthz")).status_code == 200
