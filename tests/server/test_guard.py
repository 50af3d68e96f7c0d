import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ConfigError, Tool
from agentreach.core.codec import nesting
from agentreach.server.app import create_app
from tests.server.deployment import ADMIN_TOKEN
from tests.support import stores
from tests.support.tasks import recorder, until

echo = Tool(name="echo", handler=lambda **given: given, risk="L0")


def refusal(response):
    return response.status_code, response.json()["code"]


async def test_a_key_works_until_it_expires_or_is_revoked(serve, clock):
    api = await serve()
    brief, (key, token) = await api.user("buyer", days=1), await api.keys.create("buyer")
    assert (await brief.get("/agent/tasks")).status_code == 200
    clock.advance(86_401)
    assert "expired" in (await brief.get("/agent/tasks")).json()["message"]
    assert (await api.client(token).get("/agent/tasks")).status_code == 200
    assert refusal(await api.client(token[:-1] + "x").get("/agent/tasks")) == (401, "bad_token")
    await api.keys.revoke(key.id)
    assert "revoked" in (await api.client(token).get("/agent/tasks")).json()["message"]


async def test_by_default_a_key_cannot_approve_its_own_call(serve):
    delete, runs = recorder("delete", "L2")
    api = await serve(tools=[delete])
    agent, person = await api.user("buyer", roles=["approver"]), await api.user("buyer", scopes=["settle"])
    waiting = await agent.call("delete")
    path = f"/agent/wait/{waiting['waits'][0]['id']}"
    assert refusal(await agent.post(path, json={"decision": "approve"})) == (403, "missing_scope")
    assert runs == []
    assert (await person.post(path, json={"decision": "approve"})).status_code == 200
    assert (await agent.outcome(waiting["task_id"]))["status"] == "success"


async def test_a_key_has_its_own_roles_or_else_those_of_its_name(serve):
    api = await serve(tools=[recorder(roles=["finance"])[0]], principals={"buyer": ["finance"]})
    assert (await (await api.user("buyer")).call("send"))["status"] == "success"
    narrowed = await api.user("buyer", roles=["reader"])
    assert ((await narrowed.call("send"))["status"], await narrowed.every("/agent/tools")) == ("denied", [])


async def test_no_token_reaches_the_store_even_when_it_is_pasted_into_a_request(serve, tmp_path):
    api = await serve(tools=[echo])
    _, token = await api.keys.create("buyer")
    outcome = await api.client(token).call("echo", {"note": f"{token} and {ADMIN_TOKEN}"})
    assert outcome["data"] == {"note": "[redacted] and [redacted]"}
    kept = stores.stored_bytes(tmp_path)
    assert b"[redacted] and" in kept
    assert token[-40:].encode() not in kept and ADMIN_TOKEN.encode() not in kept


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "127.0.0.1:9"}, None),
        ({"Host": "[::1]:9"}, None),
        ({"Host": "Reach.Example.com"}, None),
        ({"Host": "a.corp.test:9", "Origin": "https://a.corp.test:9"}, None),
        ({"Origin": "https://app.example.com"}, None),
        ({"Host": "public.test"}, None),
        ({"Host": "10.0.0.5:8080", "Origin": "https://public.test"}, None),
        ({"Origin": "https://public.test:8443"}, "origin_not_allowed"),
        ({"Host": "other.test"}, "host_not_allowed"),
        ({"Host": "localhost.other.test"}, "host_not_allowed"),
        ({"Host": "["}, "host_not_allowed"),
        ({"Origin": "http://other.test"}, "origin_not_allowed"),
        ({"Origin": "http://localhost:3000"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
    ],
)
async def test_host_and_origin_are_checked(serve, headers, code):
    hosts, origins = ["https://reach.example.com:8443", "*.corp.test"], ["https://App.example.com:443/"]
    api = await serve(
        server={"allowed_hosts": hosts, "allowed_origins": origins}, public_url="https://public.test/reach"
    )
    assert (await api.admin.get("/agent/tasks", headers=headers)).json().get("code") == code
    assert (await api.stranger.get("/healthz", headers=headers)).status_code == 200


async def test_a_page_of_an_allowed_origin_passes_its_preflight(serve):
    api = await serve(server={"allowed_origins": ["https://app.example.com"]})
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    response = await api.stranger.options(
        "/agent/reach", headers=asking | {"Origin": "https://app.example.com"}
    )
    assert response.headers["access-control-allow-origin"] == "https://app.example.com"


async def test_a_body_over_the_limit_is_refused_with_or_without_its_length(serve):
    api = await serve(tools=[echo], server={"max_body_bytes": 1000})

    async def endless():
        while True:
            yield b" " * 100

    assert (await api.admin.call("echo", {"a": "x" * 900}))["status"] == "success"
    for content in (b" " * 1001, endless()):
        assert refusal(await api.admin.post("/execute_tool", content=content)) == (413, "too_large")


async def test_nesting_is_limited_and_brackets_in_text_do_not_count(serve):
    api = await serve(tools=[echo])

    def send(depth):
        return api.admin.post(
            "/execute_tool", content=f'{{"tool":"echo","args":{{"a":{"[" * depth}{"]" * depth}}}}}'
        )

    assert (await send(98)).status_code == 200
    assert refusal(await send(99)) == refusal(await send(1_000_000)) == (400, "too_deep")
    assert (await api.admin.call("echo", {"a": '\\"' + "[" * 500}))["status"] == "success"


TEXT = st.text('[]{}"\\a中\n', max_size=6)


@given(
    st.recursive(TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)),
    st.booleans(),
)
def test_nesting_is_the_depth_of_the_parsed_value(value, escaped):
    def depth(it):
        inside = it.values() if isinstance(it, dict) else it
        return 1 + max(map(depth, inside), default=0) if isinstance(it, list | dict) else 0

    assert nesting(json.dumps(value, ensure_ascii=escaped).encode()) == depth(value)


async def test_json_is_read_as_people_send_it(serve):
    api = await serve(tools=[echo])
    text = '{"tool": "echo", "args": {"a": "华东"}}'
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    for encoding in ("utf-8", "utf-8-sig"):
        response = await api.admin.post("/execute_tool", content=text.encode(encoding), headers=as_curl)
        assert response.json()["data"] == {"a": "华东"}
    assert "UTF-8" in (await api.admin.post("/execute_tool", content=text.encode("gbk"))).json()["message"]
    for value in ("NaN", "1e999", r'"\ud800"', "'a'", "9" * 5000):
        response = await api.admin.post("/execute_tool", content=text.replace('"华东"', value))
        assert refusal(response) == (400, "bad_json")


async def test_one_principal_s_rate_does_not_limit_another(serve):
    api = await serve(server={"requests_per_minute": 3})
    buyer = await api.user("buyer")
    answers = [await buyer.get("/agent/tools") for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert 0 < int(answers[-1].headers["retry-after"]) <= 60
    assert (await api.admin.get("/agent/tools")).status_code == 200


async def test_open_requests_are_limited(serve):
    release, started = asyncio.Event(), []

    async def slow():
        started.append(1)
        await release.wait()

    api = await serve(tools=[Tool(name="slow", handler=slow, risk="L0")], server={"max_open_requests": 2})
    calls = asyncio.gather(api.admin.call("slow"), api.admin.call("slow"))
    await until(lambda: len(started) == 2)
    assert (await api.admin.call("slow"))["code"] == "too_many_open"
    release.set()
    await calls
    assert (await api.admin.call("slow"))["status"] == "success"


async def test_wrong_routes_and_methods_get_json_errors(serve):
    api = await serve()
    assert refusal(await api.admin.get("/agent/nothing")) == (404, "no_such_route")
    assert refusal(await api.admin.get("/execute_tool")) == (405, "wrong_method")


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ({"prot": 1}, 'server.prot: there is no such key. Did you mean "port"'),
        ({"allowed_origins": ["app.example.com"]}, "a scheme and a host"),
        ({"oidc": {"issuer": "https://id.test", "audience": "a", "algorithms": ["HS256"]}}, "RS256"),
        ({"oidc": {"issuer": "http://id.test", "audience": "a"}}, "https://"),
        ({"webhooks": {"hosts": ["a.test"], "secret": "hunter2"}}, "whsec_"),
        ({"webhooks": {"hosts": ["a.test/hook"], "secret": "whsec_" + "A" * 32}}, "no path"),
    ],
)
async def test_a_wrong_setting_names_its_fix(new_reach, table, advice):
    with pytest.raises(ConfigError, match=advice) as raised:
        app = create_app(new_reach(server=table))
        async with app.state.service.running():
            pass
    assert "hunter2" not in str(raised.value)
