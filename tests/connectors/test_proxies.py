"""Every kind of outgoing request, behind a real proxy."""

import base64
import os
import socket
import ssl

import aiohttp.connector
import pytest
from aiohttp import web
from mcp.server.mcpserver import MCPServer
from yarl import URL

from agentreach import ConfigError, ToolContext, ToolError
from agentreach.credentials.exchange import post_form
from agentreach.net.proxies import proxy_for
from agentreach.search.endpoint import EndpointModel
from agentreach.server.oidc import SigningKeys
from agentreach.server.settings import OidcSettings
from tests.connectors.serving import serving_app, serving_handler
from tests.support.proxy import PASSWORD, Proxy
from tests.support.tasks import until
from tests.support.tls import server_context

ANSWER = {
    "errcode": 0,
    "access_token": "token",
    "data": [{"embedding": [1.0]}],
    "keys": [{"kty": "oct", "kid": "a", "k": "a" * 43}],
    "choices": [{"message": {"role": "assistant", "content": "你好。"}, "finish_reason": "stop"}],
}


@pytest.fixture
async def proxy(monkeypatch, tmp_path):
    """All names lead to loopback. `got` has the requests that the server behind the proxy received."""
    proxy, resolve = Proxy(), socket.getaddrinfo
    proxy.got, proxy.tls_behind = [], server_context(tmp_path / "cert.pem")

    async def answer(request):
        proxy.got.append(request)
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        return web.json_response(ANSWER)

    trusting = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with serving_handler(answer) as url, proxy.serving():
        proxy.port_behind = URL(url).port
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        yield proxy


async def test_what_the_runtime_itself_sends_goes_through_the_proxy(proxy, open_reach, connect, clock):
    hooks = {"hosts": ["hooks.corp.test"], "secret": "whsec_" + base64.b64encode(bytes(32)).decode()}
    model = {"name": "vllm:a", "base_url": "https://llm.corp.test/v1"}
    reach = await open_reach(model, server={"webhooks": hooks})
    assert (await reach.run("Hello.", webhook="https://hooks.corp.test/ended")).result == "你好。"
    await until(lambda: len(proxy.got) == 2)
    assert (await post_form("https://login.corp.test/token", {}, {}))["access_token"] == "token"
    assert len(await EndpointModel("a", "https://vectors.corp.test/v1", None).encode(["a"])) == 1
    oidc = OidcSettings(issuer="https://sso.corp.test", audience="a", jwks_url="https://sso.corp.test/keys")
    assert (await SigningKeys(oidc, clock).find("a")).key_id == "a"
    chat = await connect("chat", url="https://chat.corp.test/send?key=robot-key", platform="wecom")
    await chat.send_chat_message("你好", ToolContext())
    names = ["llm", "hooks", "login", "vectors", "sso", "chat"]
    assert proxy.asked == [f"CONNECT {name}.corp.test:443" for name in names]
    assert not any("Proxy-Authorization" in request.headers for request in proxy.got)


async def test_an_mcp_server_is_reached_through_the_proxy(proxy, connect):
    server = MCPServer("shop", log_level="CRITICAL")
    server.add_tool(lambda: "open", name="status")
    async with serving_app(server.streamable_http_app(host="mcp.corp.test")) as url:
        proxy.port_behind = URL(url).port
        shop = await connect("mcp", url="http://mcp.corp.test/mcp")
        assert shop.status and "POST http://mcp.corp.test/mcp" in proxy.asked
        await shop.connector.close()


async def test_a_proxy_is_no_way_round_the_host_list(proxy, connect, refused):
    http = await connect("http", hosts=["api.corp.test"])
    assert (await http.http_request("http://api.corp.test/a", ToolContext()))["status"] == 200
    for url in ("http://other.corp.test/", "http://api.corp.test/?to=http://other.corp.test/"):
        with refused("host_denied"):
            await http.http_request(url, ToolContext())
    assert {URL(asked.split()[1]).host for asked in proxy.asked} == {"api.corp.test"}
    assert "its proxy is reachable" in await http.connector.check()


async def test_a_proxy_is_no_way_round_the_guard_against_private_addresses(proxy, connect, refused):
    pages = await connect("web", hosts=["*", "wiki.corp.test"])
    inside = f"http://inside.corp.test:{proxy.port_behind}/"
    for url in (inside, f"http://wiki.corp.test/?to={inside}", str(URL(proxy.url).origin())):
        with refused("host_denied", "not at a public address"):
            await pages.read_web_page(url)
    assert [URL(asked.split()[1]).host for asked in proxy.asked] == ["wiki.corp.test"]
    assert len(proxy.got) == 1


async def test_a_host_in_no_proxy_is_dialled_directly(proxy, connect, monkeypatch):
    monkeypatch.setenv("NO_PROXY", ".corp.test")
    url = f"http://api.corp.test:{proxy.port_behind}"
    await (await connect("http", hosts=[url])).http_request(url, ToolContext())
    assert (len(proxy.got), proxy.asked) == (1, [])


@pytest.mark.parametrize("fault", ["HTTP 407", "cannot be reached", "not an HTTP proxy"])
async def test_a_write_that_the_proxy_stops_is_known_not_to_have_happened(
    proxy, connect, monkeypatch, closed_port, fault
):
    address = {
        "HTTP 407": URL(proxy.url).with_user("other"),
        "cannot be reached": URL(proxy.url).with_port(closed_port),
        "not an HTTP proxy": URL(proxy.url).with_scheme("socks5"),
    }
    monkeypatch.setenv("HTTPS_PROXY", str(address[fault]))
    chat = await connect("chat", url="https://chat.corp.test/send?key=robot-key", platform="wecom")
    with pytest.raises(ToolError, match=f"nothing was sent.*{fault}.*NO_PROXY") as caught:
        await chat.send_chat_message("你好", ToolContext())
    assert caught.value.retryable is (fault == "cannot be reached")
    assert PASSWORD not in str(caught.value) and not proxy.got


async def test_which_hosts_go_through_the_proxy(proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "corp.test, other.test:8443, 10.0.0.0/8, fd00::/8")
    direct = "localhost 127.0.0.2 [::1] corp.test a.corp.test other.test:8443 10.1.2.3 [fd00::1]"
    assert not any(proxy_for(URL(f"https://{host}")) for host in direct.split())
    assert all(proxy_for(URL(f"https://{host}")) for host in ["acorp.test", "other.test", "192.0.2.1"])
    monkeypatch.setenv("HTTPS_PROXY", "http://:bad")
    with pytest.raises(ConfigError, match="HTTPS_PROXY"):
        proxy_for(URL("https://other.test"))
