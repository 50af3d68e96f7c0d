"""Limits of the connectors, each against files or a server on loopback."""

import asyncio
import json
import os
import sqlite3
import sys
import zipfile
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from aiohttp import web
from aiosmtpd.handlers import Sink
from aiosmtpd.smtp import SMTP

from agentreach import Tool
from benchmarks.limits.trial import (
    MB,
    Refused,
    call,
    call_connector,
    limit,
    new_reach,
    repeating,
    serving,
    sparse,
    write,
)
from tests.support.imap import Inbox, dovecot

FILES = {"type": "files", "folders": ["."]}


@limit("Text file: 20 MB", 19.9 * MB, 80 * MB, "20 MB")
async def text_file(size: int) -> None:
    await call_connector(FILES, "read_file", path=write("a.txt", "A line of text.\n", size // 16))


@limit("CSV file: 100 MB", 99 * MB, 300 * MB, "100 MB")
async def csv_file(size: int) -> None:
    await call_connector(
        FILES, "read_table", path=write("a.csv", f"1,{'a' * 997}\n", size // 1000, "id,text\n")
    )


@limit("Table in a file: 10 million cells", 9_900_000, 45_000_000, "cells")
async def cells(count: int) -> None:
    header = ",".join(f"c{number}" for number in range(100))
    await call_connector(
        FILES, "read_table", path=write("a.csv", "1," * 99 + "1\n", count // 100, f"{header}\n")
    )


def word_file(paragraph: str, count: int) -> str:
    import docx

    docx.Document().save("empty.docx")
    with (
        zipfile.ZipFile("empty.docx") as empty,
        zipfile.ZipFile("a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as full,
    ):
        for name in empty.namelist():
            before, body, after = empty.read(name).partition(b"<w:body>")
            with full.open(name, "w", force_zip64=True) as part:
                part.write(before + body)
                for _ in range(count if body else 0):
                    part.write(f"<w:p><w:r><w:t>{paragraph}</w:t></w:r></w:p>".encode())
                part.write(after)
    return "a.docx"


@limit("Document: 20 million characters", 19_000_000, 200_000_000, "characters")
@limit("Document: 1 GB unpacked", 19_000_000, 1_500_000_000, "unpack")
async def document(characters: int) -> None:
    await call_connector(FILES, "read_file", path=word_file("word " * 2000, characters // 10_000))


@limit("Log: 16 million characters in a line", 15_900_000, 200_000_000, "line")
async def log_line(size: int) -> None:
    await call_connector(FILES, "search_file", path=write("a.log", "a", size, after=" error\n"), text="error")


@limit("Listing: 100,000 entries", 99_000, 150_000, "100,000")
async def listing(count: int) -> None:
    Path("many").mkdir()
    for number in range(count):
        os.close(os.open(f"many/{number}", os.O_CREAT))
    await call_connector(FILES, "list_files", path="many")


@limit("Archive: 1,000 files", 1000, 10_000, "1,?000")
async def archived_files(count: int) -> None:
    await call_connector(
        FILES, "create_archive", files=[sparse(f"{number}.log", 9) for number in range(count)]
    )


@limit("Archive: 4,000 MB", 3990 * MB, 8000 * MB, "4,000 MB")
async def archive(size: int) -> None:
    await call_connector(FILES, "create_archive", files=[sparse("a.log", size)])


@limit("Knowledge: 200,000 passages", 195_000, 600_000, "200,000")
async def passages(count: int) -> None:
    Path("papers").mkdir()
    for number in range(count // 5000):
        write(f"papers/{number}.md", "# Orders\n\nOne is late.\n\n# Stock\n\nTea is low.\n\n", 2500)
    connector = {"type": "knowledge", "folders": ["papers"]}
    await call_connector(connector, "search_knowledge", question="Which order is late?")


@limit("Excel cell: 32,767 characters", 32_767, 5_000_000, "32,767")
async def excel_cell(size: int) -> None:
    await call_connector({"type": "export"}, "export_to_excel", rows=[{"text": "a" * size}])


@limit("Excel sheet: 16,384 columns", 16_384, 200_000, "16,384")
async def excel_columns(count: int) -> None:
    await call_connector({"type": "export"}, "export_to_excel", rows=[{f"c{n}": 1 for n in range(count)}])


async def run_sql(sql: str) -> None:
    sqlite3.connect("shop.db").execute("CREATE TABLE orders (id)").connection.close()
    await call_connector({"type": "sql", "url": "sqlite:///shop.db"}, "run_sql_query", sql=sql)


def rows(count: int, value: str) -> str:
    numbers = f"SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {count}"
    return f"WITH RECURSIVE n(i) AS ({numbers}) SELECT {value} AS v FROM n"


@limit("SQL: 100,000 characters", 99_000, 5_000_000, "100,?000")
async def sql_text(size: int) -> None:
    await run_sql(f"SELECT id FROM orders WHERE id IN ({'1,' * (size // 2)}1)")


@limit("SQL result: 2,000,000 rows", 2_000_000, 10**10, "2,000,000")
async def sql_rows(count: int) -> None:
    await run_sql(rows(count, "i"))


@limit("SQL result: 500 MB", 490, 100_000, "500 MB")
async def sql_size(megabytes: int) -> None:
    await run_sql(rows(megabytes, f"hex(zeroblob({MB // 2}))"))


@limit("SQLite value: 10 MB", 9.9 * MB, 900 * MB, "10 MB|too big")
async def sql_value(size: int) -> None:
    await run_sql(rows(1, f"hex(zeroblob({size // 2}))"))


async def fetch(server: Any, kind: str, tool: str, path: str = "/", **arguments: Any) -> None:
    async with server as origin:
        await call_connector({"type": kind, "hosts": [origin]}, tool, url=origin + path, **arguments)


@limit("HTTP reply: 20 MB, unpacked", 19, 1000, "20 MB")
async def http_reply(megabytes: int) -> None:
    async def answer(_: web.BaseRequest) -> web.Response:
        packer = zlib.compressobj(1, wbits=31)
        body = b"".join(packer.compress(b"a" * MB) for _ in range(megabytes)) + packer.flush()
        return web.Response(body=body, content_type="text/plain", headers={"Content-Encoding": "gzip"})

    await fetch(serving(answer), "http", "http_request")


@limit("HTTP request: 20 MB", 19.9 * MB, 100 * MB, "20 MB")
async def http_request(size: int) -> None:
    give = Tool(name="give", handler=lambda: {"text": "a" * size}, risk="L0")
    async with (
        repeating(b"ok", 1, "text/plain") as origin,
        new_reach(tools=[give], connectors={"it": {"type": "http", "hosts": [origin]}}) as reach,
    ):
        await call(reach, "give")
        await call(reach, "http_write", method="POST", url=origin, body="$r1")


@limit("URL: 16,000 characters", 15_900, 5_000_000, "16,?000")
async def url(size: int) -> None:
    await fetch(repeating(b"ok", 1, "text/plain"), "http", "http_request", "/" + "a" * size)


@limit("Web page: 20 MB", 19.9 * MB, 100_000 * MB, "20 MB")
async def page(size: int) -> None:
    piece = b"<p>A paragraph of some words, and <b>one</b> that is bold.</p>" * 100
    await fetch(repeating(piece, size // len(piece), "text/html"), "web", "read_web_page")


@limit("Web page: 2,000 deep", 1990, 2_000_000, "nest")
async def page_depth(depth: int) -> None:
    await fetch(repeating(b"<div>" * depth, 1, "text/html", after=b"Hello."), "web", "read_web_page")


@limit("Redirects: 5", 5, 10**6, "redirect")
async def redirects(count: int) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        left = int(request.path[1:])
        return web.Response(text="Here.", status=302 if left else 200, headers={"Location": f"/{left - 1}"})

    await fetch(serving(answer), "web", "read_web_page", f"/{count}")


@limit("Browser: 1,000,000 characters of outline", 900_000, 10_000_000, "outline is cut")
async def outline(size: int) -> None:
    piece = b"<p>%s</p>" % (b"Some words. " * 400)
    async with (
        repeating(piece, size // len(piece), "text/html") as origin,
        new_reach(connectors={"it": {"type": "browser", "hosts": [origin]}}) as reach,
    ):
        task = await call(reach, "open_in_browser", url=origin)
        if "outline is cut" in (text := (await reach.result(task.id, "r1")).value()[:2000]):
            raise Refused(text)


@asynccontextmanager
async def mail_server() -> AsyncIterator[dict[str, Any]]:
    """Gives the table of a connector that sends to it."""
    loop = asyncio.get_running_loop()
    server = await loop.create_server(
        lambda: SMTP(Sink(), hostname="mail.test", data_size_limit=0), "127.0.0.1", 0
    )
    port = server.sockets[0].getsockname()[1]
    async with server:
        yield {"type": "email", "host": "127.0.0.1", "port": port, "sender": "shop@example.com"}


async def mail(**changes: Any) -> None:
    arguments = {"to": ["ops@example.com"], "subject": "Report", "body": "Attached."} | changes
    async with mail_server() as connector, new_reach(connectors={"it": connector}, folders=["."]) as reach:
        await call(reach, "send_email", **arguments)


@limit("Mail: 25 MB", 24.9 * MB, 250 * MB, "25 MB")
async def mail_size(size: int) -> None:
    await mail(attachments=[sparse("a.bin", size)])


@limit("Mail: 100 recipients", 100, 100_000, "100")
async def recipients(count: int) -> None:
    await mail(to=[f"buyer{number}@example.com" for number in range(count)])


@limit("Mail: 500 characters of subject", 500, 5_000_000, "500")
async def subject(size: int) -> None:
    await mail(subject="word " * (size // 5))


@limit("Mail that is read: 75 MB", 74 * MB, 200 * MB, "75 MB")
async def read_mail(size: int) -> None:
    with dovecot() as server:
        inbox = Inbox(server)
        head = b"Content-Type: application/pdf\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        inbox.deliver(head + (b"QUJD" * 19 + b"\r\n") * (size // 78))
        async with new_reach(connectors={"it": {"type": "email"} | inbox.settings}) as reach:
            [found] = (await call(reach, "search_email")).result["newest"]
            await call(reach, "get_email_attachment", id=found["id"], number=1)


@limit("Chat message: 10 parts", 29_000, 5_000_000, "10")
async def chat(size: int) -> None:
    async with repeating(b"ok", 1, "text/plain") as origin:
        connector = {"type": "chat", "url": f"{origin}/services/T0/B0/0123456789abcdef"}
        await call_connector(connector, "send_chat_message", text="Some text\n" * (size // 10))


@limit("Chat message: 10 files", 10, 1000, "10")
async def chat_files(count: int) -> None:
    async with repeating(b"ok", 1, "text/plain") as origin:
        connectors = {"it": {"type": "chat", "url": f"{origin}/services/T0/B0/0123456789abcdef"}}
        async with new_reach(connectors=connectors, folders=["."], public_url=origin) as reach:
            files = [sparse(f"{number}.log", 9) for number in range(count)]
            await call(reach, "send_chat_message", text="The logs.", attachments=files)


async def echo(value: Any, **argument: Any) -> None:
    arguments = {"value": {"description": "A text."} | argument}
    command = {"description": "Echoes.", "run": ["echo", "{value}"], "arguments": arguments}
    await call_connector({"type": "shell", "commands": {"echo": command}}, "echo", value=value)


@limit("Command: 10,000 characters in a value", 10_000, 5_000_000, "10,?000")
async def command_value(size: int) -> None:
    await echo("a" * size)


@limit("Command: 1,000 items in a list", 1000, 1_000_000, "1,?000")
async def command_list(count: int) -> None:
    await echo(["a"] * count, many=True)


MCP_SERVER = """
import json, sys
tools = [{"name": f"t{number}", "inputSchema": {"type": "object"}} for number in range(int(sys.argv[1]))]
server = {"name": "many", "version": "1"}
about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}
for request in map(json.loads, sys.stdin):
    result = {"initialize": about, "tools/list": {"tools": tools}}.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


async def open_connector(**connector: Any) -> None:
    async with new_reach(connectors={"it": connector}) as reach:
        assert reach.tools() or not await reach.runtime.connectors["it"].check()  # which says why it has none


@limit("MCP server: 10,000 tools", 10_000, 100_000, "10,?000")
async def mcp_tools(count: int) -> None:
    await open_connector(type="mcp", command=[sys.executable, "-c", MCP_SERVER, str(count)])


@limit("MCP server: 1 MB in a schema", 0.99 * MB, 30 * MB, "1 MB|1,048,576")
async def mcp_schema(size: int) -> None:
    server = MCP_SERVER.replace('"object"}', f'"object", "description": "a" * {size}}}')
    async with new_reach(
        connectors={"it": {"type": "mcp", "command": [sys.executable, "-c", server, "1"]}}
    ) as reach:
        if not reach.tools():
            raise Refused(await reach.runtime.connectors["it"].check())


HEAD = "openapi: 3.0.0\nservers: [{url: 'https://shop.test'}]\npaths: {/a: {get: {}}}\n"


def spec(paths: Any, **more: Any) -> str:
    content = {"openapi": "3.0.0", "servers": [{"url": "https://shop.test"}], "paths": paths} | more
    return write("api.json", json.dumps(content), 1)


@limit("OpenAPI file: 100 MB", 99 * MB, 300 * MB, "100 MB")
async def openapi_size(size: int) -> None:
    await open_connector(
        type="openapi", spec=write("api.yaml", f"- {'a' * 97}\n", size // 100, f"{HEAD}x:\n")
    )


@limit("OpenAPI from a URL: 20 MB", 19, 100_000, "20 MB")
async def openapi_fetched(megabytes: int) -> None:
    async with repeating(b"#" * MB + b"\n", megabytes, "text/yaml", HEAD.encode()) as origin:
        await open_connector(type="openapi", spec=origin)


@limit("OpenAPI YAML: 200 deep", 195, 1_000_000, "nest")
async def openapi_depth(depth: int) -> None:
    await open_connector(type="openapi", spec=write("api.yaml", "[", depth, f"{HEAD}x: ", "]" * depth))


@limit("OpenAPI YAML: 2,000,000 aliased values", 1990, 1_000_000, "2,000,000")
async def openapi_aliases(thousands: int) -> None:
    before = f"{HEAD}x: &a [{'1, ' * 999}]\ny: ["
    await open_connector(type="openapi", spec=write("api.yaml", "*a, ", thousands, before, "]"))


@limit("OpenAPI: 250,000 parameters", 2490, 100_000, "250,000")
async def openapi_parameters(hundreds: int) -> None:
    shared = {"get": {"parameters": [{"in": "query", "name": f"p{number}"} for number in range(100)]}}
    paths = {f"/a{number}": {"$ref": "#/x"} for number in range(hundreds)}
    await open_connector(type="openapi", spec=spec(paths, x=shared))


@limit("OpenAPI: 2,000,000 fields", 1990, 100_000, "2,000,000")
async def openapi_fields(thousands: int) -> None:
    shared = {"properties": {f"f{number}": {} for number in range(1000)}}
    body = {"content": {"application/json": {"schema": {"allOf": [{"$ref": "#/x"}] * thousands}}}}
    await open_connector(type="openapi", spec=spec({"/a": {"post": {"requestBody": body}}}, x=shared))
