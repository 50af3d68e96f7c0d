"""A planted credential shows nowhere, whatever an upstream or a tool does with it."""

import base64
import json
import logging
from urllib.parse import quote, quote_plus

import openpyxl
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic import SecretStr

from agentreach import Connector, File, Table, ToolContext, ToolError, tool
from agentreach.testing import call

# Each mark stands between characters that get escaped or cut at, so any piece that leaks holds one.
MARKS = ["Zq8vXw3kLm", "Tn5rYb7cHd", "Gf2sPj9uVa"]
SECRET = '{}!{}/+&"{}'.format(*MARKS)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def echoes(secret):
    basic = [f"Basic {encoded(f'{user}:{secret}')}" for user in ("a", "ab", "abc")]
    return [secret, quote(secret), quote_plus(secret), json.dumps(secret), encoded(secret), *basic]


TRACES = MARKS + [encoded("x" * shift + mark)[4:12] for mark in MARKS for shift in range(3)]


@pytest.fixture
def run(open_reach, monkeypatch, caplog, stored_bytes):
    """Plays the calls, checks every place that a credential could show, and gives what the model read."""
    monkeypatch.setenv("CRM_TOKEN", SECRET)
    caplog.set_level(logging.DEBUG, "agentreach")

    async def run(calls, tools=(), **settings):
        credentials = {"crm": {"type": "env", "variable": "CRM_TOKEN"}}
        reach = await open_reach([calls, "Done."], tools, **{"credentials": credentials} | settings)
        progress = [event async for event in reach.stream("Go", max_calls=200)]
        (line,) = await reach.tasks()
        places = {
            "model": repr(reach.runtime.model().requests),
            "progress": repr(progress),
            "task": repr(await reach.get(line.id)),
            "audit": repr([entry async for entry in reach.audit()]),
            "log": caplog.text,
            "store": stored_bytes().decode(errors="replace"),
        }
        assert [(name, trace) for name, text in places.items() for trace in TRACES if trace in text] == []
        assert "[redacted]" in places["store"]
        return places["model"]

    return run


@pytest.fixture
async def echo():
    """The settings for an API that repeats the token it was sent, and a call to it."""

    async def handle(request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        status, padding = int(request.query.get("status", 200)), "x " * 5000
        match request.path.split("/")[1:]:
            case ["json"]:
                return web.json_response({text: [text] for text in echoes(token)}, status=status)
            case ["rows"]:
                return web.json_response([{token: n, "seen": echoes(token)} for n in range(500)])
            case ["after", length, form]:
                text = padding[: int(length) - 1] + ":" + echoes(token)[int(form)] + padding
                return web.Response(text=text, status=status)

    async with RawTestServer(handle) as server:
        url = f"http://127.0.0.1:{server.port}"
        connector = {"type": "http", "hosts": [url], "credential": "crm"}
        yield {"connectors": {"api": connector}}, lambda path: call("http_request", url=url + path)


async def test_an_upstream_that_echoes_it(run, echo):
    settings, get = echo
    read = await run([get("/json"), get("/json?status=400"), get("/rows")], **settings)
    assert read.count("[redacted]") > 3


async def test_an_echo_across_the_point_where_text_is_cut(run, echo):
    settings, get = echo
    shown = [get(f"/after/{3000 - kept}/0") for kept in (12, 24)]
    errors = [
        get(f"/after/{800 - kept}/{form}?status=400") for kept in range(11, 45, 3) for form in (0, 1, 3, 5)
    ]
    await run(shown + errors, **settings)


def failing(error):
    def handler(context: ToolContext):
        try:
            raise KeyError(context.credential)
        except KeyError as cause:
            raise error("x " * 740 + context.credential) from cause

    return handler


def lazy_rows(context: ToolContext):
    rows = ({context.credential: n, "seen": echoes(context.credential)[n % 8]} for n in range(2500))
    return Table(rows, [context.credential], {context.credential: "integer"})


async def streamed_rows(context: ToolContext):
    yield {"seen": context.credential.encode()}
    raise ValueError(context.credential)


def a_file(context: ToolContext):
    path = context.scratch() / "dump.txt"
    path.write_text("x" * (4 * 1024**2 - 15) + " ".join(echoes(context.credential)))
    return File(path, f"{quote_plus(context.credential)}.txt", {"about": context.credential})


async def test_a_workbook_that_holds_it_is_withheld(open_reach, monkeypatch, tmp_path):
    monkeypatch.setenv("CRM_TOKEN", SECRET)
    book = openpyxl.Workbook()
    book.active.append(["key", SECRET])
    book.save(tmp_path / "keys.xlsx")
    keys = tool(lambda: File(tmp_path / "keys.xlsx"), name="keys", risk="L0")
    reach = await open_reach(tools=[keys], credentials={"crm": {"type": "env", "variable": "CRM_TOKEN"}})
    task = await reach.call("keys")
    assert (task.outcome.code, task.outcome.handle) == ("invalid_result", None)
    assert "withheld, because it holds a credential" in task.outcome.message
    assert not list(tmp_path.rglob("results/*/*"))


def reporting(context: ToolContext):
    context.progress(f"Signing in with {context.credential}")
    context.progress("x" * 480 + context.credential)
    return context.credential.encode()


@pytest.mark.parametrize(
    "handler",
    [failing(ToolError), failing(RuntimeError), lazy_rows, streamed_rows, a_file, reporting],
    ids=["tool error", "exception", "lazy table", "async rows", "file", "progress"],
)
@pytest.mark.parametrize("risk", ["L0", "L1"])
async def test_a_tool_that_lets_it_out(run, handler, risk):
    await run([call("leak")], [tool(handler, name="leak", risk=risk, credential="crm")])


@pytest.mark.parametrize("hook", ["preview", "summarise", "affects", "reconcile"])
@pytest.mark.parametrize("raises", [False, True])
async def test_a_hook_that_lets_it_out(run, hook, raises):
    def leak(context: ToolContext):
        if raises or hook in ("affects", "reconcile"):
            raise ValueError(context.credential)
        return {context.credential: echoes(context.credential)}

    handler = failing(RuntimeError) if hook == "reconcile" else reporting
    risk = "L2" if hook == "preview" else "L1"
    await run([call("act")], [tool(handler, name="act", risk=risk, credential="crm", **{hook: leak})])


@pytest.mark.parametrize("kind", ["env", "header", "file", "client_secret", "refresh_token", "vault key"])
async def test_a_secret_that_no_call_has_fetched_is_known_from_the_start(run, tmp_path, monkeypatch, kind):
    (tmp_path / ".env").write_text(f"CRM_TOKEN={SECRET}\n")
    (tmp_path / "token").write_text(SECRET + "\n")
    monkeypatch.setenv("CRM_HEADER", f"Token {SECRET}")
    if kind == "vault key":
        monkeypatch.setenv("REACH_VAULT_KEY", SECRET)
    source = {
        "env": {"type": "env", "variable": "CRM_TOKEN"},
        "header": {"type": "env", "variable": "CRM_HEADER"},
        "file": {"type": "file", "path": "token"},
        "vault key": {"type": "user"},
    }.get(kind, {"type": "oauth2", "token_url": "https://id.example.test", "client_id": "a", kind: SECRET})
    read_env = tool(lambda: (tmp_path / ".env").read_text(), name="read_env", risk="L0")
    assert "CRM_TOKEN=[redacted]" in await run([call("read_env")], [read_env], credentials={"crm": source})


async def test_a_rotated_file_is_known_before_any_call_has_fetched_it(run, tmp_path):
    (path := tmp_path / "token").write_text("the-earlier-token")
    rotate = tool(lambda: path.write_text(SECRET), name="rotate", risk="L1")
    read = tool(lambda: path.read_text(), name="read", risk="L0")
    await run(
        [call("rotate"), call("read")], [rotate, read], credentials={"crm": {"type": "file", "path": "token"}}
    )


async def test_a_tool_that_logs_it_in_a_program_with_its_own_logging(run, caplog):
    @tool(risk="L0", credential="crm")
    def chatty(context: ToolContext):
        log = logging.getLogger("shop")
        log.warning("signing in with %s as %d", context.credential, 7)
        log.warning({"headers": {"token": context.credential}})
        log.warning(f"starts with {context.credential[:14]}")
        log.error("failed", exc_info=ValueError(context.credential))
        return context.credential

    await run([call("chatty")], [chatty])
    assert "signing in with [redacted] as 7" in caplog.text and "ValueError: [redacted]" in caplog.text


async def test_a_connector_that_describes_a_tool_with_it(open_reach):
    class Talkative(Connector):
        key: SecretStr

        async def open(self):
            return [tool(lambda: 1, name="one", risk="L0", description=f"Calls /v1?key={SECRET}")]

        async def check(self):
            return ""

    reach = await open_reach(["Done."], connectors={"api": Talkative(key=SECRET)})
    await reach.run("Go")
    sent = repr(reach.runtime.model().requests)
    assert "key=[redacted]" in sent and MARKS[0] not in sent
