import gzip
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr, ValidationError

from agentreach import ConfigError, Table, ToolContext, ToolError, UnknownOutcome
from agentreach.net.client import MAX_BODY_BYTES
from agentreach.net.hosts import Hosts

JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def serve():
    """Starts a server that records requests and gives its `replies` in turn, repeating the last."""
    runners = []

    async def serve():
        server = SimpleNamespace(seen=[], replies=[{"body": b'{"ok": true}', "headers": JSON}])

        async def handle(request):
            body = await request.read()
            server.seen.append(
                SimpleNamespace(method=request.method, url=request.url, headers=request.headers, body=body)
            )
            reply = server.replies[min(len(server.seen), len(server.replies)) - 1]
            if isinstance(reply, bytes):  # raw bytes, and then the connection drops
                request.transport.write(reply)
                request.transport.close()
                return web.Response()
            return web.Response(**reply)

        runners.append(runner := web.ServerRunner(web.Server(handle)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return server

    yield serve
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def server(serve):
    return await serve()


@pytest.fixture
async def api(connect, server):
    return await connect("http", hosts=[server.url])


def get(api, url, **arguments):
    return api.http_request(url, ToolContext(), **arguments)


def write(api, url, method="POST", **arguments):
    return api.http_write(method, url, ToolContext(idempotency_key="key-1"), **arguments)


def redirect(location, status=302):
    return {"status": status, "headers": {"Location": location}}


async def test_contracts_are_cautious_until_the_settings_say_otherwise(api, connect, server):
    read = api.http_request
    assert (read.risk, read.timeout, read.shown_characters, read.outside_text) == ("L0", 5, 3000, True)
    assert (api.http_write.risk, api.http_write.idempotent, api.http_write.outside_text) == (
        "L2",
        False,
        True,
    )
    known = await connect("http", hosts=[server.url], trusted=True, idempotency_header="Idempotency-Key")
    assert known.http_write.idempotent and not known.http_request.outside_text
    await write(api, server.url)
    await write(known, server.url)
    assert [request.headers.get("Idempotency-Key") for request in server.seen] == [None, "key-1"]


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (b'[{"id": 123456789012345678901234}]', "application/json", [{"id": 123456789012345678901234}]),
        ('\ufeff{"区": 1}'.encode(), "application/hal+json", {"status": 200, "body": {"区": 1}}),
        (b"[1]", "application/json", {"status": 200, "body": [1]}),
        ("华东".encode("gbk"), "text/html; charset=GBK", {"status": 200, "body": "华东"}),
        (b"", "text/plain", {"status": 200, "body": None}),
    ],
)
async def test_a_read_gives_rows_json_or_text(api, server, body, content_type, expected):
    server.replies = [{"body": body, "headers": {"Content-Type": content_type}}]
    assert await get(api, server.url + "/订单?区=华东") == expected
    assert (server.seen[0].url.path, server.seen[0].url.query["区"]) == ("/订单", "华东")


async def test_one_page_does_not_pass_for_the_whole(api, server):
    server.replies = [{"body": b'[{"id": 1}]', "headers": JSON | {"Link": '</o?page=2>; rel="next"'}}]
    assert (await get(api, server.url))["next_page"] == server.url + "/o?page=2"


async def test_head_gives_headers_and_a_binary_body_is_named(api, server, refused):
    assert (await get(api, server.url, method="HEAD"))["headers"]["Content-Length"] == "12"
    server.replies = [{"body": b"\x89PNG", "content_type": "image/png"}]
    with refused("not_text", "image/png"):
        await get(api, server.url)


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        ({"body": {"区": 1}}, '{"区":1}'),
        ({"body": '{"a": 1}'}, '{"a": 1}'),
        (
            {"body": {"a": ["x&y", 2], "b": True}, "content_type": "application/x-www-form-urlencoded"},
            "a=x%26y&a=2&b=true",
        ),
    ],
)
async def test_a_write_sends_its_body(api, server, arguments, sent):
    assert await write(api, server.url, **arguments) == {"status": 200, "body": {"ok": True}}
    assert server.seen[0].body.decode() == sent
    assert server.seen[0].headers["Content-Type"] == arguments.get("content_type", "application/json")


async def test_other_hosts_are_never_contacted_even_by_redirect(api, server, serve, refused):
    other = await serve()
    server.replies = [redirect(other.url)]
    for attempt in (get(api, other.url), write(api, other.url), get(api, server.url)):
        with refused("host_denied"):
            await attempt
    assert other.seen == []


async def test_credentials_never_follow_a_redirect_to_another_origin(connect, server, serve):
    other = await serve()
    api = await connect("http", hosts=[server.url, other.url], headers={"X-Api-Key": "k1"}, credential="crm")
    server.replies = [redirect("/moved"), redirect(other.url), {"text": "back"}]
    other.replies = [redirect(server.url)]
    await api.http_request(server.url, ToolContext(credential="t0ken"))
    carried = [(r.headers.get("X-Api-Key"), r.headers.get("Authorization")) for r in server.seen + other.seen]
    assert carried == [("k1", "Bearer t0ken")] * 2 + [(None, None)] * 2
    assert api.http_request.credential == api.http_write.credential == "crm"


async def test_only_headers_that_may_be_credentials_are_secret(connect):
    headers = {"Authorization": "Bearer a", "X-Session-Id": "b", "Accept": "text/csv", "X-Api-Version": "2"}
    api = await connect("http", hosts=["api.example.com"], headers=headers)
    assert [isinstance(value, SecretStr) for value in api.connector.headers.values()] == [
        True,
        True,
        False,
        False,
    ]
    with pytest.raises(ToolError, match=r"hosts: https://api\.example\.com"):
        api.http_write.preview("POST", "http://api.example.com/")


async def test_a_reply_labelled_gb2312_may_hold_any_gbk(api, server):
    server.replies = [
        {"body": "王堃".encode("gbk"), "headers": {"Content-Type": "text/plain; charset=GB2312"}}
    ]
    assert (await get(api, server.url))["body"] == "王堃"


async def test_a_get_that_the_settings_call_a_write_is_not_sent_twice(open_reach, server):
    server.replies = [b""]
    api = {"type": "http", "hosts": [server.url], "tools": {"http_request": {"risk": "L1"}}}
    task = await (await open_reach(connectors={"api": api})).call("http_request", {"url": server.url})
    assert ([wait.kind for wait in task.waits], len(server.seen)) == (["outcome"], 1)


async def test_a_bearer_header_is_sent_whole_and_its_token_alone_is_scrubbed(open_reach, server):
    server.replies = [{"text": "you sent t0ken"}]
    settings = {"type": "http", "hosts": [server.url], "headers": {"Authorization": "Bearer t0ken"}}
    reach = await open_reach(connectors={"api": settings})
    assert (await reach.call("http_request", {"url": server.url})).outcome.data[
        "body"
    ] == "you sent [redacted]"
    assert server.seen[0].headers["Authorization"] == "Bearer t0ken"
    assert "t0ken" not in repr(reach.runtime.connectors["api"])


async def test_an_empty_array_is_an_empty_table(api, server):
    server.replies = [{"body": b"[]", "headers": JSON}]
    table = await get(api, server.url)
    assert isinstance(table, Table) and len(table) == 0


async def test_an_error_body_is_never_cut_inside_a_credential(api, server, refused):
    server.replies = [{"status": 400, "text": "." * 780 + ' "sk-0123456789abcdefghijklmnopqrstuvwxyz"'}]
    with refused("http_error") as caught:
        await get(api, server.url)
    assert "sk-" not in str(caught.value)


async def test_no_cookie_is_kept(connect, server):
    url = server.url.replace("127.0.0.1", "localhost")  # aiohttp keeps none for bare addresses anyway
    api = await connect("http", hosts=[url])
    server.replies = [{"headers": {"Set-Cookie": "user=first"}}]
    for _ in range(2):
        await get(api, url)
        await write(api, url)
    assert [request.headers.get("Cookie") for request in server.seen] == [None] * 4


async def test_a_redirect_loop_ends(api, server, refused):
    server.replies = [redirect("/")]
    with refused("bad_response", "redirected"):
        await get(api, server.url)


@pytest.mark.parametrize(
    ("status", "raised"), [(302, UnknownOutcome), (303, UnknownOutcome), (307, ToolError)]
)
async def test_a_write_follows_no_redirect(api, server, status, raised):
    server.replies = [redirect("/next", status)]
    with pytest.raises(raised, match="/next"):
        await write(api, server.url)
    assert len(server.seen) == 1


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_on_a_dropped_connection_is_sent_once(api, server, method):
    server.replies = [b""]
    with pytest.raises(UnknownOutcome):
        await write(api, server.url, method, body={"n": 1})
    assert len(server.seen) == 1


async def test_aiohttp_by_itself_would_send_it_twice(server):
    server.replies = [b""]
    async with aiohttp.ClientSession() as session:
        with pytest.raises(aiohttp.ClientError):
            await session.put(server.url, json={"n": 1})
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("reply", "code", "retryable"),
    [
        ({"status": 504}, "http_error", True),
        ({"status": 500}, "http_error", True),
        ({"headers": JSON}, "empty_response", False),
        ({"body": b"<html>", "headers": JSON}, "bad_response", False),
        ({"body": b"[" * 100_000, "headers": JSON}, "bad_response", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf", "connection_lost", True),
        (
            {"body": gzip.compress(bytes(MAX_BODY_BYTES + 1)), "headers": {"Content-Encoding": "gzip"}},
            "too_large",
            False,
        ),
    ],
    ids=["504", "500", "empty", "not json", "deep json", "cut off", "compressed"],
)
async def test_a_doubtful_reply_fails_a_read_and_leaves_a_write_unknown(
    api, server, refused, reply, code, retryable
):
    server.replies = [reply]
    with pytest.raises(UnknownOutcome):
        await write(api, server.url)
    assert len(server.seen) == 1
    with refused(code) as caught:
        await get(api, server.url)
    assert caught.value.retryable == retryable


async def test_an_accept_header_promises_json_too(connect, server):
    api = await connect("http", hosts=[server.url], headers={"Accept": "application/json"})
    server.replies = [
        {"status": 200},
        {"status": 204},
        {"status": 201, "headers": JSON | {"Location": "/o/1"}},
    ]
    with pytest.raises(UnknownOutcome, match="empty"):
        await write(api, server.url)
    assert await write(api, server.url) == {"status": 204, "body": None}
    assert await write(api, server.url) == {"status": 201, "location": "/o/1", "body": None}


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (401, "unauthorized"),
        (403, "forbidden"),
        (404, "not_found"),
        (409, "http_error"),
        (429, "rate_limited"),
    ],
)
async def test_a_refusal_is_a_coded_error_for_reads_and_writes(api, server, refused, status, code):
    server.replies = [{"status": status, "text": "库存不足", "headers": {"Retry-After": "7"}}]
    for attempt in (get(api, server.url), write(api, server.url)):
        with refused(code, "库存不足") as caught:
            await attempt
        assert (caught.value.retryable, caught.value.retry_after_seconds) == (status == 429, 7)


async def test_a_conflict_on_an_idempotency_key_may_be_the_first_attempt_still_running(connect, server):
    api = await connect("http", hosts=[server.url], idempotency_header="Idempotency-Key")
    server.replies = [{"status": 409}]
    with pytest.raises(UnknownOutcome):
        await write(api, server.url)


async def test_a_write_that_never_connected_did_not_happen(connect, closed_port, refused):
    api = await connect("http", hosts=[f"127.0.0.1:{closed_port}"])
    with refused("unavailable", "nothing was sent") as caught:
        await write(api, f"http://127.0.0.1:{closed_port}/", "PUT")
    assert caught.value.retryable
    with pytest.raises(ConfigError, match=str(closed_port)):
        await api.connector.check()


async def test_check_sends_no_request(api, server):
    assert "reachable" in await api.connector.check()
    await get(api, server.url)
    assert len(server.seen) == 1


HOSTS = Hosts(["API.example.com", "*.shop.test", "http://erp.test:8080/", "例子.test", "[::1]:81"])


@pytest.mark.parametrize(
    "url",
    [
        "https://api.EXAMPLE.com:443/a",
        "http://a.b.shop.test",
        "http://erp.test:8080",
        "https://例子.test",
        "http://[::1]:81",
    ],
)
def test_configured_hosts_are_admitted(url):
    assert HOSTS.admit(url).is_absolute()


@pytest.mark.parametrize(
    "url",
    [
        "https://api.example.com.other.test",
        "https://api.example.com@other.test",
        "https://other.test\\@api.example.com",
        "https://other.test#@api.example.com",
        "https://api.example.com:8443",
        "https://myshop.test",
        "https://erp.test:8080",
        "ftp://api.example.com:443",
        "file:///tmp/a",
        "api.example.com/a",
        "http://[",
    ],
)
def test_lookalikes_are_not(url):
    with pytest.raises(ToolError):
        HOSTS.admit(url)


@given(st.lists(st.sampled_from(["api.example.com", "other.test", *"@:/\\#?.[]% \t\n。", "443"]), max_size=6))
def test_whatever_is_admitted_goes_to_the_configured_host(parts):
    try:
        url = Hosts(["api.example.com"]).admit("https://" + "".join(parts))
    except ToolError:
        return
    assert (url.raw_host, url.port, url.user) == ("api.example.com", 443, None)


@pytest.mark.parametrize("entry", ["*", "", "https://a.test/v1", "ftp://a.test", "ops@a.test", "a.test:x"])
async def test_a_wrong_hosts_entry_is_explained(connect, entry):
    with pytest.raises(ValidationError, match="with no path"):
        await connect("http", hosts=[entry])
