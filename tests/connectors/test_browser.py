"""The browser connector through Reach, with a real Chromium."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agentreach import ConfigError
from tests.support import servers
from tests.support.tasks import decide, until

FORM = """<title>订单</title><form method=post action=/orders onsubmit="return confirm('Sure?')">
<label>数量 <input name=quantity type=number></label>
<label>地区 <select name=region><option value=n>华北<option value=e>华东</select></label>
<button>提交</button></form><p id=late></p>
<script>fetch('/stock').then(r => r.text()).then(text => late.textContent = text)</script>"""
LEAKY = """<link rel=stylesheet href=OTHER/style><img src=OTHER/image><img src=/away>
<iframe src=OTHER/frame></iframe>
<script>
const socket = host => new Promise(
  done => new WebSocket(host.replace('http', 'ws') + '/socket').onclose = done);
const worker = new Worker(
  URL.createObjectURL(new Blob(["fetch('OTHER/worker').catch(() => postMessage(1))"])));
navigator.sendBeacon('OTHER/beacon');
navigator.serviceWorker.register('/service.js');
open('OTHER/popup');
Promise.allSettled([
  fetch('OTHER/fetch'), fetch('/away'), socket('OTHER'), socket(origin),
  new Promise(done => worker.onmessage = done)
]).then(() => fetch('/tried'));
</script>"""


@pytest.fixture
async def site():
    """A listed site, and another port that is not listed and counts its connections."""
    site = SimpleNamespace(asked=[], orders=[], strays=[])

    async def answer(request):
        site.asked.append(request.path)
        if request.path == "/away":
            raise web.HTTPFound(site.other)
        if request.path == "/service.js":
            return web.Response(text=f"fetch('{site.other}/service')", content_type="text/javascript")
        if request.method == "POST":
            site.orders.append(dict(await request.post()))
        pages = {
            "/": FORM,
            "/leaky": LEAKY.replace("OTHER", site.other),
            "/stock": "12 in stock",
            "/orders": "已下单",
        }
        text = pages.get(request.path, f"Signed in as {request.cookies.get('user', 'nobody')}")
        response = web.Response(text=text, content_type="text/html")
        if "user" in request.query:
            response.set_cookie("user", request.query["user"])
        return response

    other = await asyncio.start_server(lambda _, writer: site.strays.append(writer.close()), "127.0.0.1", 0)
    async with other, RawTestServer(answer) as server:
        site.url = f"http://127.0.0.1:{server.port}"
        site.other = f"http://127.0.0.1:{other.sockets[0].getsockname()[1]}"
        yield site


@pytest.fixture
async def reach(site, new_reach):
    pytest.importorskip("playwright")
    chromium = servers.program("chromium", "chromium")
    table = {"type": "browser", "hosts": [site.url], "chromium": chromium, "max_sessions": 2}
    async with new_reach(connectors={"browser": table}) as reach:
        yield reach


def use(reach, tool, principal="buyer", session="desk", **arguments):
    return reach.call(tool, arguments, principal=principal, session=session)


def at(outline, name):
    return {"page": outline.split()[1], "ref": re.search(rf'"{name}".*?\[ref=(\w+)\]', outline)[1]}


async def test_a_form_is_filled_and_sent_with_approval_and_only_on_the_page_that_was_approved(reach, site):
    async def act(tool, **arguments):
        task = await use(reach, tool, **arguments)
        # Typing goes to a listed host, so only a click asks.
        return (await decide(reach, task, "approve") if tool == "click_in_browser" else task).outcome

    form = (await use(reach, "open_in_browser", url=site.url)).outcome.data
    assert "title: 订单" in form and "12 in stock" in form
    stale = await use(reach, "click_in_browser", **at(form, "提交"))
    assert stale.waits[0].risk == "L2" and 'button "提交"' in stale.waits[0].preview["element"]
    form = (await use(reach, "open_in_browser", url=site.url)).outcome.data
    assert ((await decide(reach, stale, "approve")).outcome.code, site.orders) == ("page_changed", [])

    assert "华北, 华东" in (await act("fill_in_browser", **at(form, "地区"), text="华南")).message
    assert (await act("fill_in_browser", **at(form, "数量"), text="three")).code == "param_error"
    await act("fill_in_browser", **at(form, "数量"), text="3")
    await act("fill_in_browser", **at(form, "地区"), text="华东")
    sent = await act("click_in_browser", **at(form, "提交"))
    assert "已下单" in sent.data and "accepted: Sure?" in sent.data
    assert site.orders == [{"quantity": "3", "region": "e"}]

    task = await use(reach, "take_screenshot", whole_page=True)
    picture = await reach.result(task.id, task.outcome.handle)
    assert picture.file().read_bytes().startswith(b"\x89PNG")


async def test_nothing_that_a_page_asks_for_reaches_an_unlisted_host(reach, site, tmp_path):
    for url in (site.other, f"{site.url}/away"):
        assert (await use(reach, "open_in_browser", url=url)).outcome.code == "host_denied"
    assert not (await use(reach, "take_screenshot", url=tmp_path.as_uri())).outcome.succeeded
    opened = (await use(reach, "open_in_browser", url=f"{site.url}/leaky")).outcome
    await until(lambda: "/tried" in site.asked)
    assert "Blocked" in opened.data and "/socket" in site.asked
    assert site.strays == []


async def test_cookies_stay_with_one_principals_session_and_sessions_are_bounded(reach, site):
    async def whoami(query="", **who):
        outcome = (await use(reach, "open_in_browser", url=f"{site.url}/me{query}", **who)).outcome
        return outcome.data.split()[-1]

    await whoami("?user=buyer")
    assert await whoami(principal="seller") == "nobody"
    assert await whoami() == "buyer"
    assert await whoami(session=None) == "nobody"
    assert (await use(reach, "read_browser_page", principal="seller")).outcome.code == "no_page"
    assert "Signed in as buyer" in (await use(reach, "read_browser_page")).outcome.data


async def test_a_missing_chromium_is_named_by_check(site, connect):
    pytest.importorskip("playwright")
    with pytest.raises(ConfigError, match="apt install chromium"):
        await (await connect("browser", hosts=[site.url], chromium="gone")).connector.check()
