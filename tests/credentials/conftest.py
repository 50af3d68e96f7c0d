import asyncio
import base64
from collections import defaultdict
from urllib.parse import unquote_plus

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agentreach import ToolContext, tool
from tests.support import stores


class Provider:
    """An OAuth2 endpoint whose refresh tokens are good once, and an API that takes its access tokens."""

    client_id, client_secret = "reports:eu", "p@ss w0rd/+密钥-of-the-client"

    def __init__(self, clock):
        self._clock = clock
        self.url = ""
        self.refresh_tokens = {}  # each with its account
        self.access_tokens = {}  # each with its account and its end
        self.forms, self.calls, self.issued = [], [], []
        self.forbidden = set()
        self.expires_in = 3600
        self.reply = None  # in place of a token
        self.gates = defaultdict(list)  # by path: awaited before answering

    def client(self, kind="oauth2", **more):
        keys = {"token_url": f"{self.url}/token", "client_id": self.client_id}
        return {"type": kind, **keys, "client_secret": self.client_secret, **more}

    def settings(self, credential):
        connector = {"type": "http", "hosts": [self.url], "credential": "crm", "trusted": True}
        return {"connectors": {"api": connector}, "credentials": {"crm": credential}}

    def issue(self, kind, account):
        self.issued.append(token := f"{kind}-{len(self.issued)}-of-{account}-Zq8vXw3k")
        if kind == "refresh":
            self.refresh_tokens[token] = account
        else:
            self.access_tokens[token] = account, self._clock() + 3600
        return token

    async def handle(self, request):
        response = await (self._token if request.path == "/token" else self._api)(request)
        for gate in self.gates[request.path]:
            await gate()
        return response

    async def _token(self, request):
        self.forms.append(form := dict(await request.post()))
        if self.reply:
            return web.Response(**self.reply)
        basic = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        client = (
            list(map(unquote_plus, basic.split(":"))) if basic else [form["client_id"], form["client_secret"]]
        )
        if client != [self.client_id, self.client_secret]:
            return web.json_response({"error": "invalid_client"}, status=401)
        account, more = "service", {"expires_in": self.expires_in}
        if form["grant_type"] == "refresh_token":
            if not (account := self.refresh_tokens.pop(form["refresh_token"], None)):
                return web.json_response({"error": "invalid_grant"}, status=400)
            more["refresh_token"] = self.issue("refresh", account)
        return web.json_response({"access_token": self.issue("access", account), **more})

    async def _api(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        account, end = self.access_tokens.get(token, (None, 0))
        self.calls.append((request.method, request.path, token))
        await asyncio.sleep(0)
        if end < self._clock():
            return web.Response(status=401, text=f"{token} is not valid")
        return web.Response(status=403) if account in self.forbidden else web.json_response({"you": account})

    async def call(self, reach, path="/me", **who):
        return (await reach.call("http_request", {"url": self.url + path}, **who)).outcome

    async def account(self, reach, path="/me", **who):
        """Whom the API takes the caller for."""
        outcome = await self.call(reach, path, **who)
        assert outcome.succeeded, outcome
        return outcome.data["body"]["you"]


@pytest.fixture
async def provider(clock):
    provider = Provider(clock)
    async with RawTestServer(provider.handle) as server:
        provider.url = f"http://127.0.0.1:{server.port}"
        yield provider


@pytest.fixture(autouse=True)
def vault_key(monkeypatch, _own_environment):
    monkeypatch.setenv("REACH_VAULT_KEY", key := "k3y-for-the-tests-0123456789-abcdefghij")
    return key


@pytest.fixture
def with_source(open_reach):
    """Opens a Reach, and gives a function that tells what a tool got from the source, or its outcome."""

    async def with_source(source):
        got = []

        @tool(risk="L0", credential="crm", retries=0)
        async def use(context: ToolContext) -> None:
            got.append(context.credential)

        reach = await open_reach(None, [use], credentials={"crm": source})

        async def fetch(**who):
            outcome = (await reach.call("use", **who)).outcome
            assert outcome.succeeded or outcome.code == "credential_unavailable", outcome
            return got.pop() if outcome.succeeded else outcome.message

        fetch.vault = reach.runtime.vault
        return fetch

    return with_source


@pytest.fixture
def stored_bytes(tmp_path):
    return lambda: stores.stored_bytes(tmp_path / ".reach")
