import asyncio
import json
from types import SimpleNamespace
from typing import Annotated

import pytest
from aiohttp import web
from fastapi import Body, Cookie, Depends, FastAPI, Form, Header, Query, Response, UploadFile
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from agentreach import ConfigError, File, Table, ToolContext, UnknownOutcome
from agentreach.registry.lint import lint
from tests.connectors.openapi_documents import OPENAPI, SWAGGER, body, document
from tests.connectors.serving import serving_app, serving_handler
from tests.support.tasks import decide

CONTEXT = ToolContext()
LIST, OBJECT = ["a b", "茶,&"], {"R": 1, "G": True}
TEA = "%E8%8C%B6%2C%26"


@pytest.fixture
async def server():
    server = SimpleNamespace(seen=[], reply=lambda: web.json_response({"ok": True}))

    async def handle(request):
        is_form = request.content_type == "multipart/form-data"
        fields = (await request.post()).items() if is_form else ()
        form = {k: (v.filename, v.file.read()) if isinstance(v, web.FileField) else v for k, v in fields}
        content = form if is_form else await request.read()
        server.seen.append(SimpleNamespace(target=request.raw_path, headers=request.headers, body=content))
        return server.reply()

    async with serving_handler(handle) as server.url:
        yield server


@pytest.fixture
def settings(server, tmp_path):
    def settings(content, **more):
        (tmp_path / "api.json").write_text(json.dumps(content))
        return {"spec": "api.json", "base_url": server.url, **more}

    return settings


@pytest.fixture
def load(connect, settings):
    return lambda content, **more: connect("openapi", **settings(content, **more))


def reading(path="/x", *parameters, **more):
    return {path: {"get": {"operationId": "get", "parameters": parameters, **more}}}


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


def shop_app():
    app, everyone = (
        FastAPI(title="Shop", generate_unique_id_function=lambda route: route.name),
        asyncio.Barrier(6),
    )

    @app.get("/orders/{region}")
    async def list_orders(
        region: str,
        ids: Annotated[list[int], Query()],
        x_trace: Annotated[str, Header()],
        theme: Annotated[str, Cookie()],
        context: bool | None = None,
    ):
        return [
            {"id": it, "region": region, "trace": x_trace, "theme": theme, "context": context} for it in ids
        ]

    @app.get("/me")
    async def get_user(login: Annotated[object, Depends(HTTPBearer())]):
        await everyone.wait()
        return {"user": login.credentials.rpartition("-")[2]}

    @app.post("/parts", status_code=201)
    async def add_part(part: Part, count: Annotated[int, Body()]):
        return {"inner": part.parts[0].parts[0].name, "count": count}

    @app.post("/notes")
    async def add_note(text: Annotated[str, Form()], tags: Annotated[list[str], Form()]):
        return {"text": text, "tags": tags}

    @app.get("/report")
    async def get_report():
        named = {"Content-Disposition": "attachment; filename*=utf-8''%E6%8A%A5%E8%A1%A8.pdf"}
        return Response(b"%PDF\xff", media_type="application/pdf", headers=named)

    @app.post("/scans")
    async def upload_scans(
        scans: list[UploadFile], note: Annotated[str, Form()], cover: UploadFile | None = None
    ):
        return {
            "note": note,
            "scans": {it.filename: len(await it.read()) for it in scans},
            "cover": cover.filename,
        }

    return app


async def test_a_fastapi_app_is_called_through_its_own_document(open_reach):
    async with serving_app(shop_app()) as url:
        reach = await open_reach(
            connectors={"shop": {"type": "openapi", "spec": f"{url}/openapi.json", "credential": "shop"}},
            credentials={"shop": lambda user: f"token-of-{user.id}"},
        )

        async def call(tool, session=None, **arguments):
            task = await reach.call(tool, arguments, session=session)
            return (await decide(reach, task, "approve") if task.waits else task).outcome.data

        report = await reach.runtime.connectors["shop"].check()
        assert report == f"6 of the 6 operations of Shop are tools; {url} is reachable"
        asked = {"region": "华东 #1?", "theme": "dark", "context": False}
        rows = await call("list_orders", **asked, ids=[1, 2], **{"x-trace": "t1"})
        assert rows == [asked | {"id": number, "trace": "t1"} for number in (1, 2)]
        part = {"name": "a", "parts": [{"name": "b", "parts": [{"name": "c"}]}]}
        added = await call("add_part", body={"part": part, "count": 2})
        assert added == {"status": 201, "body": {"inner": "c", "count": 2}}
        note = {"text": "a&b=c + 茶", "tags": ["x", "y"]}
        assert (await call("add_note", body=note))["body"] == note
        assert (await call("get_report", "s"))["file"] == "报表.pdf"
        sent = await call("upload_scans", "s", scans=["$r1"], cover="$r1", body={"note": "发票"})
        assert sent["body"] == {"note": "发票", "scans": {"报表.pdf": 5}, "cover": "报表.pdf"}

        users = ["buyer", "ops"] * 3
        tasks = await asyncio.gather(*(reach.call("get_user", principal=user) for user in users))
        assert [task.outcome.data["body"]["user"] for task in tasks] == users


async def test_every_style_is_written_as_the_specification_shows(load, server):
    cases = [
        ("path", {}, LIST, f"/a%20b,{TEA}"),
        ("path", {"explode": True}, OBJECT, "/R=1,G=true"),
        ("path", {"style": "label"}, OBJECT, "/.R,1,G,true"),
        ("path", {"style": "label", "explode": True}, LIST, f"/.a%20b.{TEA}"),
        ("path", {"style": "matrix"}, LIST, f"/;v=a%20b,{TEA}"),
        ("path", {"style": "matrix", "explode": True}, OBJECT, "/;R=1;G=true"),
        ("path", {}, 5.0, "/5"),
        ("query", {}, LIST, f"/x?v=a%20b&v={TEA}"),
        ("query", {}, OBJECT, "/x?R=1&G=true"),
        ("query", {}, None, "/x"),
        ("query", {"explode": False}, OBJECT, "/x?v=R,1,G,true"),
        ("query", {"style": "spaceDelimited"}, [1, 2], "/x?v=1%202"),
        ("query", {"style": "pipeDelimited"}, [1, 2], "/x?v=1%7C2"),
        ("query", {"style": "deepObject"}, {"a": {"b": [1]}}, "/x?v%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("query", {"content": {"application/json": {}}}, {"a": 1}, "/x?v=%7B%22a%22%3A1%7D"),
        ("header", {"explode": True}, OBJECT, "R=1,G=true"),
        ("cookie", {}, "a; admin=1", "v=a%3B%20admin%3D1"),
    ]
    for location, style, value, written in cases:
        path = "/{v}" if location == "path" else "/x"
        api = await load(document(reading(path, {"name": "v", "in": location, **style})))
        await api.get(CONTEXT, v=value)
        seen = server.seen[-1]
        assert (seen.headers.get("v") or seen.headers.get("Cookie") or seen.target) == written


async def test_swagger_lists_and_forms_are_written_as_declared(load, server):
    api = await load(SWAGGER, base_url=f"{server.url}/v2/")
    await api.listOrders(CONTEXT, **{name: ["a", "b"] for name in api.listOrders.parameters["properties"]})
    await api.addNote(CONTEXT, id=1, body={"note": "茶,&"})
    lists, form = server.seen
    assert lists.target == "/v2/orders?usual=a,b&multi=a&multi=b&ssv=a%20b&tsv=a%09b&pipes=a%7Cb"
    assert (form.headers["Content-Type"], form.body) == (
        "application/x-www-form-urlencoded",
        f"note={TEA}".encode(),
    )


@pytest.mark.parametrize("content", [OPENAPI, SWAGGER])
async def test_a_file_goes_under_the_name_of_its_field(load, server, tmp_path, content):
    (tmp_path / "发票.png").write_bytes(b"\x89PNG")
    await (await load(content)).uploadScan(
        CONTEXT, id=1, scan_1=File(tmp_path / "发票.png"), body={"note": "茶"}
    )
    assert server.seen[0].body == {"note": "茶", "scan-1": ("发票.png", b"\x89PNG")}


async def test_other_bodies_go_as_text_or_as_a_file(load, server, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    types = {
        "xml": "application/xml",
        "image": "image/*",
        "patch": "application/merge-patch+json",
        "any": "*/*",
    }
    api = await load(
        document({f"/{name}": {"put": {"requestBody": body({}, it)}} for name, it in types.items()})
    )
    await api.put_xml(CONTEXT, body="<a>茶</a>")
    await api.put_image(CONTEXT, file=File(tmp_path / "a.png"))
    await api.put_patch(CONTEXT, body={"a": None})
    await api.put_any(CONTEXT, body=[12345678901234567890])
    assert [(it.headers["Content-Type"], it.body) for it in server.seen] == [
        ("application/xml", "<a>茶</a>".encode()),
        ("image/png", b"\x89PNG"),
        ("application/merge-patch+json", b'{"a":null}'),
        ("application/json", b"[12345678901234567890]"),
    ]


async def test_a_path_parameter_cannot_change_the_path(load, server, refused):
    api = await load(
        document(reading("/users/{id}") | {"/users/{id}/keys": {"get": {}}, "/users/all": {"get": {}}})
    )
    for value in ["..", ".", "", "/", "../admin", "a\\..\\b", "%2e%2e", "..;", "1/keys", "1//keys/", "all"]:
        with refused("param_error"):
            await api.get(CONTEXT, id=value)
    for value in ["team/repo", "a?b#c", "{id}", "a..b"]:
        await api.get(CONTEXT, id=value)
    assert [it.target for it in server.seen] == [
        f"/users/{it}" for it in ("team%2Frepo", "a%3Fb%23c", "%7Bid%7D", "a..b")
    ]


async def test_no_argument_can_pose_as_another_or_add_a_header(load, server, refused):
    named = [
        ("query", "filter"),
        ("query", "id"),
        ("header", "id"),
        ("header", "Host"),
        ("header", "X-Tenant"),
    ]
    content = document(reading("/x", *({"in": location, "name": name} for location, name in named)))
    api = await load(content, headers={"X-Tenant": "ours"})
    assert list(api.get.parameters["properties"]) == ["filter", "id", "header_id"]
    for arguments in ({"filter": {"id": 1}}, {"header_id": "a\r\nX-Admin: 1"}):
        with refused("param_error"):
            await api.get(CONTEXT, **arguments)
    assert not server.seen


async def test_each_secret_goes_where_its_scheme_says_and_only_where_it_is_asked_for(load, server):
    schemes = {
        "basic": {"type": "http", "scheme": "Basic"},
        "oauth": {"type": "oauth2"},
        **{it: {"type": "apiKey", "in": it, "name": "key"} for it in ("header", "query", "cookie")},
    }
    needs = {"basic": [{"basic": []}], "keys": [{"header": [], "query": [], "cookie": []}], "open": []}
    paths = {f"/{name}": {"get": {"security": ways}} for name, ways in needs.items()} | {
        "/usual": {"get": {}}
    }
    content = document(paths, securitySchemes=schemes) | {
        "security": [{"basic": []}, {"oauth": [], "header": []}]
    }
    api = await load(
        content, credential="shop", auth={"basic": "ops:pass", "header": "h", "query": "q&", "cookie": "c="}
    )
    tools = [api.get_basic, api.get_keys, api.get_open, api.get_usual]
    for tool in tools:
        await tool(ToolContext(credential="mine"))
    assert [tool.credential for tool in tools] == [None, None, None, "shop"]
    assert [(it.target, *map(it.headers.get, ("Authorization", "key", "Cookie"))) for it in server.seen] == [
        ("/basic", "Basic b3BzOnBhc3M=", None, None),
        ("/keys?key=q%26", None, "h", "key=c="),
        ("/open", None, None, None),
        ("/usual", "Bearer mine", "h", None),
    ]
    assert "3 need a login" in await (await load(content)).connector.check()
    with pytest.raises(ConfigError, match="It has: basic, oauth"):
        await load(content, auth={"bearer": "a"})


async def test_a_document_that_says_nothing_of_security_still_gets_the_credential(load, server):
    for more in ({}, {"credential_header": "X-Token"}):
        await (await load(document(reading()), credential="shop", **more)).get(ToolContext(credential="mine"))
    assert (server.seen[0].headers["Authorization"], server.seen[1].headers["X-Token"]) == (
        "Bearer mine",
        "mine",
    )


async def test_secrets_stay_out_of_previews_and_errors(open_reach, settings, server):
    secret = {"auth": {"key": "k-0123456789"}, "headers": {"X-Signature": "Bearer s-0123456789"}}
    reach = await open_reach(connectors={"shop": {"type": "openapi", **settings(OPENAPI, **secret)}})
    server.reply = lambda: web.Response(text=f"{server.seen[0].target} s-0123456789", status=400)
    task = await reach.call("delete_orders_by_id", {"id": 7})
    assert task.waits[0].preview == {"method": "DELETE", "url": f"{server.url}/orders/7"}
    task = await decide(reach, task, "approve")
    assert task.outcome.message == "HTTP 400: /orders/7?api_key=[redacted] [redacted]"


async def test_rows_are_a_table_unless_they_are_one_page_of_several(load, server):
    api, rows = await load(document(reading())), [{"id": 1}]

    def result(value, **headers):
        server.reply = lambda: web.json_response(value, headers=headers)
        return api.get(CONTEXT)

    assert await result(rows, **{"X-Total-Count": "1"}) == rows and isinstance(await result([]), Table)
    assert (await result(rows, **{"X-Total-Count": "9"}))["headers"] == {"x-total-count": "9"}
    assert (await result(rows, Link='</x?page=2>; rel="next"'))["next_page"].endswith("/x?page=2")


async def test_a_failed_write_is_unknown_and_is_repeated_only_under_a_key(load, server, refused):
    api = await load(OPENAPI)
    server.reply = web.Response
    with refused("empty_response"):
        await api.getOrder(CONTEXT, id=1)
    server.reply = lambda: web.Response(status=504)
    keyed = await load(OPENAPI, idempotency_header="Idempotency-Key")
    with pytest.raises(UnknownOutcome):
        await keyed.addOrder(ToolContext(idempotency_key="k1"), body={"item": "茶"})
    assert keyed.addOrder.idempotent and server.seen[-1].headers["Idempotency-Key"] == "k1"


async def test_the_risk_set_in_the_settings_decides_what_a_failure_means(open_reach, settings, server):
    risks = {"getOrder": {"risk": "L1"}, "addOrder": {"risk": "L0", "retries": 0}}
    reach = await open_reach(connectors={"shop": {"type": "openapi", "tools": risks, **settings(OPENAPI)}})
    server.reply = lambda: web.Response(status=504)
    assert (await reach.call("getOrder", {"id": 1})).waits[0].kind == "outcome"
    outcome = (await reach.call("addOrder", {"body": {"item": "茶"}})).outcome
    assert (outcome.code, outcome.retryable, len(server.seen)) == ("http_error", True, 2)


async def test_what_cannot_be_reached_is_named(connect, load, closed_port):
    with pytest.raises(ConfigError, match="spec was not fetched"):
        await (
            await connect("openapi", spec=f"http://127.0.0.1:{closed_port}/openapi.json")
        ).connector.check()
    with pytest.raises(ConfigError, match="correct base_url"):
        await (await load(OPENAPI, base_url=f"http://127.0.0.1:{closed_port}")).connector.check()


async def test_the_tools_of_a_well_described_api_pass_the_lint(open_reach, settings):
    reach = await open_reach(connectors={"shop": {"type": "openapi", **settings(OPENAPI)}})
    assert not lint(reach.runtime.registry, {})


async def test_arguments_reach_the_api_in_the_types_of_its_document(open_reach, server, settings):
    fields = {"count": {"type": "integer"}, "skus": {"type": "array", "items": {"type": "string"}}}
    fields |= {"gift": {"type": "boolean"}, "note": {"type": "string", "nullable": True}}
    operation = {
        "operationId": "order",
        "parameters": [
            {"name": "shop", "in": "path", "required": True, "schema": {"type": "string"}},
            {"name": "ids", "in": "query", "schema": {"type": "array", "items": {"type": "integer"}}},
            {"name": "page", "in": "query", "schema": {"type": "integer"}},
        ],
        "requestBody": {
            "content": {"application/json": {"schema": {"type": "object", "properties": fields}}}
        },
    }
    content = {"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": {"/{shop}": {"post": operation}}}
    reach = await open_reach(connectors={"shop": {"type": "openapi", **settings(content)}})
    written = {"shop": 7, "ids": '["1", 2]', "page": None}
    written["body"] = json.dumps({"count": "10", "skus": '["茶"]', "gift": "false", "note": None})
    task = await reach.call("order", written)
    task = await decide(reach, task, "approve") if task.waits else task
    assert task.status == "success", task.error
    assert server.seen[0].target == "/7?ids=1&ids=2"
    assert json.loads(server.seen[0].body) == {"count": 10, "skus": ["茶"], "gift": False, "note": None}
