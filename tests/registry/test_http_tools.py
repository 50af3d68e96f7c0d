from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ConfigError, Conflict, ToolError
from agentreach.registry.definitions import HttpDefinition
from agentreach.registry.names import wire_name
from agentreach.testing import call
from tests.registry.shop import manager, plain
from tests.support.tasks import decide

TOKEN = "crm-token-0123456789"


def fields(*names, **schemas):
    return {"properties": {name: {} for name in names} | schemas}


@pytest.fixture
def start(open_reach, upstream):
    settings = {"registry": {"hosts": [upstream.url]}, "credentials": {"crm": lambda principal: TOKEN}}
    return lambda model=None, tools=(), **own: open_reach(model, tools, **settings | own)


@pytest.fixture
def register(upstream):
    def register(reach, path="/orders", **definition):
        usual = {"name": "get_order", "description": "Get an order.", "url": upstream.url + path}
        return manager(reach).register(usual | definition)

    return register


async def test_a_registered_tool_serves_at_once_in_every_process(start, register, upstream):
    running = await start([call("get_order", id="单 7", tag=["a", "b&c=d"], paid=True), "Done."])
    parameters = fields("id", "tag", "paid", "q", size={"default": 20})
    view = await register(await start(), "/订单/{id}:get?v=2&q=name:{q}", parameters=parameters)
    assert (view.risk, view.source, view.parameters["required"]) == ("L0", "http", ["id"])

    assert (await running.run("Get it.")).receipt[0].status == "success"
    assert upstream.seen[0]["path"].startswith("/%E8%AE%A2%E5%8D%95/%E5%8D%95%207:get?")
    query = [("v", "2"), ("size", "20"), ("tag", "a"), ("tag", "b&c=d"), ("paid", "true")]
    assert upstream.seen[0]["query"] == query
    await (await start()).call("get_order", {"id": 7.0, "q": "x#y"})
    assert upstream.seen[1]["path"].endswith("/7:get?v=2&q=name:x%23y&size=20")


async def test_a_write_is_sensitive_unless_stated_and_shows_its_request_first(start, register, upstream):
    reach, parameters = await start(), fields("id", "context", "notify")
    await register(reach, "/orders/{id}", method="put", parameters=parameters, query=["notify"])
    task = await reach.call("get_order", {"id": 7, "context": "急", "notify": 1})
    preview = {"method": "PUT", "url": f"{upstream.url}/orders/7?notify=1", "body": {"context": "急"}}
    assert (task.waits[0].risk, task.waits[0].preview, upstream.seen) == ("L2", preview, [])
    task = await decide(reach, task, "approve")
    assert task.outcome.data == {"method": "PUT", "path": "/orders/7?notify=1", "body": {"context": "急"}}


async def test_what_a_failure_means_goes_by_the_risk_and_not_the_method(start, register, upstream):
    reach = await start()
    await register(reach, "/broken", name="send", method="POST", risk="L1")
    await register(reach, "/broken", name="search", method="POST", risk="L0", retries=0)
    assert (await reach.call("send")).outcome.status == "unknown"
    assert len(upstream.seen) == 1
    assert (await reach.call("search")).outcome.status == "error"


async def test_an_idempotency_header_lets_a_write_be_retried_with_one_key(start, register, upstream):
    reach = await start()
    await register(reach, "/broken", method="POST", risk="L1", retries=1, idempotency_header="Once")
    task = await reach.call("get_order")
    assert [seen["headers"]["Once"] for seen in upstream.seen] == [f"{task.id}-c1"] * 2


async def test_one_page_does_not_pass_for_the_whole(start, register, upstream):
    await register(reach := await start(), "/pages")
    data = (await reach.call("get_order")).outcome.data
    assert data == {"body": [{"id": 1}], "next_page": f"{upstream.url}/pages?page=2"}


async def test_the_credential_is_sent_and_never_kept(start, register, upstream):
    reach = await start()
    await register(reach, credential="crm")
    await register(reach, name="get_other", credential="crm", credential_query="access_token")
    await reach.call("get_order")
    echoed = await reach.call("get_other")
    assert upstream.seen[0]["headers"]["Authorization"] == f"Bearer {TOKEN}"
    assert upstream.seen[1]["query"] == [("access_token", TOKEN)]
    assert echoed.outcome.data["path"] == "/orders?access_token=[redacted]"
    with pytest.raises(ConfigError, match="credential's value"):
        await register(reach, name="get_third", headers={"X-Pass": TOKEN})


@pytest.mark.parametrize(
    "arguments", [{"id": ".."}, {"id": ""}, {"id": "a/b"}, {"id": None}, {"id": 1, "v": 3}]
)
async def test_arguments_cannot_change_the_path_or_add_to_the_query(start, register, upstream, arguments):
    await register(reach := await start(), "/orders/{id}/lines?v=2", parameters=fields("id"))
    assert (await reach.call("get_order", arguments)).outcome.code == "param_error"
    assert upstream.seen == []


@given(st.text() | st.text("./\\%2eEfF?#@:;{}a "), st.text())
def test_any_text_stays_one_step_of_the_path_and_one_value_of_the_query(step, value):
    url = "https://api.example.com/a/{step}/z?fixed=1&q={value}"
    definition = HttpDefinition(name="a", description="A.", url=url, parameters=fields("step", "value"))
    try:
        url = definition.url_for({"step": step, "value": value})
    except ToolError:
        assert not step.strip(". ") or set(step) & set("/\\")
    else:
        assert (url.host, url.fragment) == ("api.example.com", "")
        assert [unquote(part) for part in url.raw_path.split("/")] == ["", "a", step, "z"]
        assert list(url.query.items()) == [("fixed", "1"), ("q", value)]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"url": "https://other.example.com/a"}, r'Add "https://other.example.com" to `hosts`'),
        ({"url": "https://{shop}.example.com/", "parameters": fields("shop")}, "no parameter may fill"),
        ({"url": "/orders"}, "starts with http"),
        ({"url": "https://ops:pw@api.example.com/"}, "user name or password"),
        ({"path": "/orders/{idd}", "parameters": fields("id")}, 'Did you mean "id"'),
        ({"path": "/orders?v=2", "parameters": fields("v")}, 'has "v" already'),
        ({"path": "/orders?api_key=abc"}, "holds a secret"),
        ({"headers": {"Authorization": "Bearer abc"}}, "holds a secret"),
        ({"parameters": fields(id={"type": "text"})}, "not a valid JSON Schema"),
        ({"parameters": {"id": {"type": "string"}}}, "is a JSON Schema, such as"),
        ({"parameters": {"properties": []}}, "`properties` is an object"),
        ({"returns": {"$ref": "#/$defs/gone"}}, "not a valid JSON Schema"),
        ({"parameters": fields("id"), "body": ["id"]}, "has no body"),
        ({"credential": "crn"}, 'Did you mean "crm"'),
        ({"requires": ["get_order"]}, "goes in a circle"),
        ({"requires": ["nothing"]}, "names no tool"),
        ({"metod": "POST"}, 'Did you mean "method"'),
        ({"name": "get\norder"}, "name"),
        ({"rate": "often"}, "10/s"),
        ({"purpose": "x" * 300_000}, "256 KB"),
    ],
)
async def test_a_faulty_definition_is_refused_and_nothing_is_stored(start, register, definition, message):
    reach = await start()
    with pytest.raises(ConfigError, match=message):
        await register(reach, **definition)
    assert (reach.tools(), await manager(reach).changes()) == ([], [])


async def test_names_that_are_taken_are_refused(start, register):
    reach = await start(None, [plain("get_stock"), plain("查询")])

    for name in ("get_stock", "find_tools", wire_name("查询")):
        with pytest.raises(Conflict, match="is taken"):
            await register(reach, name=name)


async def test_a_version_never_changes_and_a_new_one_waits_for_its_release(start, register, upstream):
    reach = await start()
    await register(reach)
    await register(reach)
    with pytest.raises(Conflict, match="Give a new `version`"):
        await register(reach, "/v2/orders")
    await register(reach, "/v2/orders", version=2)
    await reach.call("get_order")
    await manager(reach).promote("get_order", "2")
    await reach.call("get_order")
    assert [seen["path"] for seen in upstream.seen] == ["/orders", "/v2/orders"]
    assert [change.action for change in await manager(reach).changes()] == ["promote", "register", "register"]


async def test_a_new_version_cannot_close_a_circle(start, register):
    reach = await start()
    await register(reach, name="a")
    await register(reach, name="b", requires=["a"])
    with pytest.raises(ConfigError, match="goes in a circle"):
        await register(reach, name="a", version="2", requires=["b"])


async def test_a_later_config_or_code_overrules_a_registered_tool_and_says_so(
    start, register, upstream, caplog
):
    reach = await start(None, [plain("log_in")])
    await register(reach)
    await register(reach, name="get_more", requires=["log_in"])

    narrowed = await start(registry={})
    assert (await narrowed.call("get_order")).outcome.code == "host_denied"
    assert narrowed.runtime.registry.with_prerequisites(["get_more"]) == ["get_more"]
    assert any('"log_in", which is gone' in it.problem for it in await manager(narrowed).lint())

    clashing = await start(None, [plain("get_order", "from code")])
    assert (await clashing.call("get_order")).outcome.data == "from code"
    assert "HTTP tool that was registered under it is not used" in caplog.text
    assert upstream.seen == []
