import html
import re
from contextlib import AsyncExitStack
from functools import partial

import httpx2
import pytest
from fastapi import FastAPI

from agentreach.api.keys import Keys
from agentreach.server.app import create_app, mount
from tests.console.shop import Shop, model
from tests.server.conftest import listening
from tests.server.deployment import ADMIN_TOKEN

SHOP_SETTINGS = {
    "connectors": {"export": {"type": "export"}},
    "registry": {"hosts": ["crm.example.com"]},
    "triggers": {"restock": {"event": "stock.low", "task": "Suggest a restock order."}},
}


def words(response):
    """A page's main part, as it reads."""
    main = re.search(r'<main.*(?=<div id="offline")', response.text, re.S)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())


class Person(httpx2.AsyncClient):
    """A browser without scripts."""

    csrf = ""

    async def sign_in(self, token, **fields):
        response = await self.post("/sign-in", data={"token": token, **fields})
        self.csrf = "".join(re.findall(r'name="csrf" value="(\w+)"', response.text)[:1])
        return response

    async def read(self, path, status=200, /, **query):
        response = await self.get(path, params=query or None)
        assert response.status_code == status, words(response)
        return words(response)

    async def send_form(self, path, status=200, /, **fields):
        response = await self.post(path, data={"csrf": self.csrf, **fields})
        assert response.status_code == status, words(response)
        return response


class Site:
    def __init__(self, stack, app, service, shop, url):
        self._stack, self._app, self.service, self.shop, self.url = stack, app, service, shop, url
        self.reach = service.reach
        self.keys = Keys(self.reach)

    def stranger(self, **headers):
        transport = httpx2.ASGITransport(self._app)
        person = Person(
            base_url=self.url, transport=transport, headers=headers, follow_redirects=True, trust_env=False
        )
        self._stack.push_async_callback(person.aclose)
        return person

    async def person(self, name=None, **rights):
        """The operator, unless it has a name."""
        person = self.stranger()
        await person.sign_in((await self.keys.create(name, **rights))[1] if name else ADMIN_TOKEN)
        return person


async def start_site(stack, new_reach, live=False, prefix="", tools=None, **more):
    """The shop, unless `tools` are given. With `live` it has a real socket."""
    shop, url = Shop(), "http://localhost"
    settings = (SHOP_SETTINGS if tools is None else {}) | more
    reach = new_reach(
        model(), shop.tools() if tools is None else tools, routing={"keywords_only": True}, **settings
    )
    api = mount(app := FastAPI(), prefix, reach) if prefix else (app := create_app(reach))
    if live:
        url = await stack.enter_async_context(listening(app))
    else:
        await stack.enter_async_context(app.router.lifespan_context(app))
    return Site(stack, app, api.state.service, shop, url + prefix)


@pytest.fixture
async def open_site(new_reach, monkeypatch):
    monkeypatch.setenv("REACH_ADMIN_TOKEN", ADMIN_TOKEN)
    async with AsyncExitStack() as stack:
        yield partial(start_site, stack, new_reach)


@pytest.fixture
async def site(open_site):
    return await open_site()


@pytest.fixture
async def admin(site):
    return await site.person()
