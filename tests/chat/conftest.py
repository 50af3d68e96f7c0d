import os
import socket
import ssl
from contextlib import AsyncExitStack

import aiohttp
import pytest
from yarl import URL

from tests.chat.dingtalk_stand_in import DingTalkStandIn
from tests.chat.feishu_stand_in import FeishuStandIn
from tests.chat.office import settings_for
from tests.chat.slack_stand_in import SlackStandIn
from tests.chat.wecom_stand_in import WeComStandIn
from tests.support.proxy import Proxy
from tests.support.tls import server_context

STAND_INS = [
    FeishuStandIn,
    DingTalkStandIn,
    WeComStandIn,
    SlackStandIn,
]


def only_on(*stand_ins):
    """For what the core does alike on every platform."""
    return pytest.mark.parametrize("chat", stand_ins, indirect=True, ids=lambda it: it.name)


on_one_platform = only_on(FeishuStandIn)


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr("agentreach.notify.sender.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("agentreach.notify.sender._REST_SECONDS", 0.005)
    monkeypatch.setattr("agentreach.chat.queues._LOOK_SECONDS", 0.05)


@pytest.fixture(params=STAND_INS, ids=lambda it: it.name)
async def chat(request):
    """A platform, with the people of tests/chat/office.py."""
    async with request.param().serving() as stand_in:
        yield stand_in


@pytest.fixture
async def proxy(chat, monkeypatch, tmp_path):
    """HTTPS_PROXY, which leads every name to the stand-in."""
    proxy = Proxy()
    proxy.port_behind, proxy.tls_behind = URL(chat.url).port, server_context(tmp_path / "cert.pem")
    trusting = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo  # so that no name could lead off this machine
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))
    async with proxy.serving():
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        yield proxy


@pytest.fixture
async def serve(chat, new_reach):
    """Opens a Reach that serves, with one bot. `bot` adds to that bot's table."""
    async with AsyncExitStack() as stack:

        async def open_serving(model=None, tools=(), bot=None, **settings):
            reach = new_reach(model, tools, **settings_for(chat, bot) | settings)
            await stack.enter_async_context(reach)
            reach.serve()
            await chat.connection()
            return reach

        yield open_serving
