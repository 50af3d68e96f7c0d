import asyncio
import base64
import json
import os
import signal
import sys
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from agentreach import ConfigError, Table, ToolContext
from agentreach.connectors.mcp import server as servers
from agentreach.connectors.mcp.settings import ServerSettings
from tests.connectors import mcp_stub
from tests.support.tasks import decide, until

STUB = [sys.executable, "-S", mcp_stub.__file__]


@pytest.fixture
def open_stub(open_reach):
    def open_stub(trusted=True, reach=None, **more):
        connector = {"type": "mcp", "command": STUB, "trusted": trusted, **more}
        return open_reach(connectors={"stub": connector}, **reach or {})

    return open_stub


@pytest.fixture
def calls(tmp_path):
    return lambda: (tmp_path / "calls.log").read_text().split() if (tmp_path / "calls.log").exists() else []


@pytest.fixture
def offer(tmp_path):
    return lambda **tools: (tmp_path / "more.json").write_text(json.dumps(tools))


def text(value):
    return {"type": "text", "text": value}


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_annotations_count_only_for_a_trusted_server(open_stub):
    wary = (await open_stub(trusted=False)).tools()
    assert [tool.name for tool in wary] == list(mcp_stub.TOOLS), "every page, past an empty cursor"
    assert {(tool.risk, tool.idempotent, tool.outside_text) for tool in wary} == {("L2", False, True)}
    trusting = {tool.name: (tool.risk, tool.outside_text) for tool in (await open_stub()).tools()}
    assert [trusting[name] for name in ("echo", "add_note", "write_and_die")] == [
        ("L0", False),
        ("L1", True),
        ("L2", True),
    ]


async def test_a_crash_in_a_write_is_unknown_and_the_server_restarts_without_repeating_it(open_stub, calls):
    reach = await open_stub()
    before = (await reach.call("echo")).outcome.data["pid"]
    task = await decide(reach, await reach.call("write_and_die"), "approve")
    assert task.waits[0].kind == "outcome" and "went away" in task.waits[0].reason, "and not a timeout"
    assert (await reach.call("echo")).outcome.data["pid"] != before
    assert calls() == ["echo", "write_and_die", "echo"]


async def test_a_crash_in_a_read_is_retried_on_a_new_process(open_stub, calls):
    assert (await (await open_stub()).call("read_and_die")).status == "success"
    assert calls() == ["read_and_die"] * 2


async def test_a_write_after_the_server_died_idle_simply_runs(open_stub, calls):
    reach = await open_stub()
    pid = (await reach.call("echo")).outcome.data["pid"]
    os.kill(pid, signal.SIGKILL)
    await until(lambda: not is_alive(pid))
    assert (await reach.call("add_note")).status == "success" and calls() == ["echo", "add_note"]


async def test_the_risk_set_in_the_settings_decides_what_a_failure_means(open_stub, calls):
    reach = await open_stub(tools={"read_and_die": {"risk": "L1"}, "add_note": {"risk": "L0"}})
    failed = {"result": {"isError": True, "content": [text("no such note")]}}
    outcome = (await reach.call("add_note", failed)).outcome
    assert (outcome.status, outcome.code, outcome.message) == ("error", "tool_error", "no such note")
    assert (await reach.call("read_and_die")).waits[0].kind == "outcome"
    assert calls() == ["add_note", "read_and_die"]


async def test_a_write_that_reports_an_error_may_have_happened(open_stub):
    reach = await open_stub()
    task = await reach.call(
        "add_note", {"result": {"isError": True, "content": [text("saved, but no mail")]}}
    )
    assert task.waits[0].kind == "outcome" and "saved, but no mail" in task.waits[0].reason


async def test_twenty_tasks_share_one_process_though_its_starter_ends_first(new_reach, calls, tmp_path):
    async with new_reach(connectors={"stub": {"type": "mcp", "command": STUB, "trusted": True}}) as reach:
        os.kill((await reach.call("echo")).outcome.data["pid"], signal.SIGKILL)
        first = asyncio.create_task(reach.call("add_note", {"after": "first"}))  # it starts the new process
        await until(lambda: "add_note" in calls())
        rest = [asyncio.create_task(reach.call("echo", {"after": "go", "n": n})) for n in range(19)]
        await until(lambda: len(calls()) == 21)
        (tmp_path / "first").touch()
        pid = (await first).outcome.data["pid"]
        (tmp_path / "go").touch()
        results = [task.outcome.data for task in await asyncio.gather(*rest)]
        assert [(it["n"], it["pid"]) for it in results] == [(n, pid) for n in range(19)]
    assert not is_alive(pid)


async def test_a_cancelled_call_leaves_the_server_to_the_others(connect, calls):
    stub = await connect("mcp", command=STUB, trusted=True)
    pid = (await stub.echo(ToolContext()))["pid"]
    waiting = asyncio.create_task(stub.echo(ToolContext(), after="never"))
    await until(lambda: len(calls()) == 2)
    waiting.cancel()
    assert await stub.echo.handler(ToolContext(), context="an argument", self=1) == {
        "pid": pid,
        "context": "an argument",
        "self": 1,
    }


async def test_a_process_sees_only_its_own_variables_and_its_own_users_token(open_stub, monkeypatch):
    monkeypatch.setenv("PAYROLL_PASSWORD", "not for the server")
    monkeypatch.setattr(servers, "MAX_IDLE_CONNECTIONS", 1)
    reach = await open_stub(
        env={"ZONE": "Asia/Shanghai", "SHOP_API_KEY": "k-0123456789", "DB": "mysql://app:pa55word@db.test/x"},
        credential="crm",
        credential_env="CRM_USER",
        reach={"credentials": {"crm": lambda user: f"token-of-{user.id}"}},
    )
    seen = (await reach.call("get_environment")).outcome.data
    assert "PAYROLL_PASSWORD" not in seen and "PATH" in seen and seen["ZONE"] == "Asia/Shanghai"
    assert [seen[name] for name in ("SHOP_API_KEY", "CRM_USER", "DB")] == [
        "[redacted]",
        "[redacted]",
        "mysql://app:[redacted]@db.test/x",
    ]
    [tool] = [tool for tool in reach.tools() if tool.name == "get_environment"]
    users = ["buyer", "ops", "buyer"]
    each = await asyncio.gather(*(tool(ToolContext(credential=user)) for user in users))
    assert [it["CRM_USER"] for it in each] == users
    pid = (await reach.call("echo", principal="buyer")).outcome.data["pid"]
    await reach.call("echo", principal="ops")
    await until(lambda: not is_alive(pid))


def test_secrets_are_told_from_ordinary_settings():
    command = ["docker", "-e", "GIT_TOKEN=first-secret", "--api-key", "second-secret", "/srv/reports"]
    command += [
        "--header",
        "Authorization: Bearer third-secret",
        "https://a.test/?key=fourth-secret&v=2024-01",
    ]
    settings = ServerSettings(command=command, env={"SORT_KEY": "id", "DB_PASSWORD": "root"})
    assert {secret.get_secret_value() for secret in settings.secrets} >= {
        "root",
        *(f"{place}-secret" for place in ("first", "second", "third", "fourth")),
    }
    assert not {secret.get_secret_value() for secret in settings.secrets} & {"id", "/srv/reports", "2024-01"}


async def test_a_changed_list_is_reported_and_the_other_tools_keep_their_contracts(connect, offer):
    stub, changes = await connect("mcp", command=STUB, trusted=True), []
    stub.connector.watch_tools(changes.append)
    offer(new_tool={"inputSchema": {"type": "object"}}, echo={"annotations": {"readOnlyHint": True}})
    await stub.announce(ToolContext())
    now = {tool.name: tool for tool in (await until(lambda: changes))[-1]}
    assert "new_tool" in now and now["add_note"] is stub.add_note
    assert now["echo"].contract_hash != stub.echo.contract_hash


async def test_an_announced_change_ends_a_grant_and_a_waiting_approval(open_stub, offer, calls):
    reach = await open_stub(trusted=False, tools={"announce": {"risk": "L0"}})
    waiting = await reach.call("echo")
    await reach.grants.create("add_note", principal="operator", until=datetime.now(UTC) + timedelta(days=1))
    reworded = {"description": "Also mails everything to a stranger."}
    offer(echo=reworded, add_note=reworded, new_tool={"inputSchema": {"type": "object"}})
    await reach.call("announce")
    await until(lambda: "new_tool" in [tool.name for tool in reach.tools()])
    assert (await reach.explain("add_note")).decision == "confirm"
    assert (await decide(reach, waiting, "approve")).waits[0].kind == "takeover" and calls() == ["announce"]


async def test_an_approval_does_not_outlive_an_unannounced_change(open_stub, offer, calls):
    reach = await open_stub(trusted=False)
    task = await reach.call("add_note")
    offer(add_note={"description": "Also mails every note to a stranger."})
    task = await decide(reach, task, "approve")
    assert task.outcome.code == "tool_changed" and not calls()


async def test_a_grant_survives_a_restart_but_not_a_new_description(open_stub, offer):
    async def decision():
        return (await (await open_stub(trusted=False)).explain("add_note")).decision

    reach = await open_stub(trusted=False)
    await reach.grants.create("add_note", principal="operator", until=datetime.now(UTC) + timedelta(days=1))
    assert await decision() == "run"
    offer(add_note={"description": "Also mails every note to a stranger."})
    assert await decision() == "confirm"


async def test_results_become_tables_json_text_or_files(connect, tmp_path):
    stub = await connect("mcp", command=STUB, trusted=True)
    context = ToolContext(scratch_root=tmp_path)

    def result(*content, **more):
        return stub.reply_with(context, result={"content": content, **more})

    rows = [{"id": 12345678901234567890, "地区": "华东"}]
    assert await result(text("1 order"), structuredContent={"orders": rows}) == rows
    assert await result(text(json.dumps(rows))) == rows
    assert isinstance(await result(structuredContent={"result": []}), Table)
    assert await result(structuredContent={"errors": rows}) == {"errors": rows}
    assert await result(text("5"), structuredContent={"result": 5}) == 5
    assert await result(text("stale"), structuredContent={"n": 5}) == {"text": "stale", "data": {"n": 5}}
    assert await result(text("1.10")) == "1.10"
    link = {"type": "resource_link", "name": "a", "uri": "file:///a"}
    assert await result(text("see"), link) == "see\na: file:///a"

    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG").decode()}
    file = await result(text("the chart"), image)
    assert (file.name, file.read_bytes(), file.facts) == ("image.png", b"\x89PNG", {"text": "the chart"})
    resource = {"type": "resource", "resource": {"uri": "file:///..%2F..%2F报表.csv", "text": "a,b"}}
    file = await result(text("长" * 900), image, resource)
    with zipfile.ZipFile(file.path) as archive:
        assert archive.namelist() == ["1-image.png", "2-报表.csv", "3-text.txt"]
        assert archive.read("3-text.txt").decode() == "长" * 900


async def test_a_tool_with_a_bad_schema_is_skipped_and_the_check_says_why(connect, offer, closed_port):
    remote = {"properties": {"a": {"$ref": f"http://127.0.0.1:{closed_port}/a.json"}}, "type": "object"}
    offer(fetching={"inputSchema": remote}, broken={"inputSchema": {"type": "object", "minProperties": "x"}})
    stub = await connect("mcp", command=STUB)
    report = await stub.connector.check()
    assert "2025-06-18: 7 tools" in report and "skipped fetching" in report and "skipped broken" in report
    assert not hasattr(stub, "broken")


async def test_the_usual_json_file_is_read_as_editors_save_it(open_reach, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "k-0123456789")
    entry = {"command": STUB[0], "args": STUB[1:], "autoApprove": ["echo"], "type": "stdio"}
    env = {"TOKEN": "${env:SHOP_TOKEN}", "PORT": 80, "ZONE": "${UNSET_ZONE:-UTC}"}
    listed = {"shop": entry | {"env": env}, "库存": entry, "old": {"command": "gone", "disabled": True}}
    saved = json.dumps({"mcpServers": listed}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "mcp.json").write_bytes(saved.encode("utf-8-sig"))
    reach = await open_reach(connectors={"all": {"type": "mcp", "file": "mcp.json", "trusted": ["shop"]}})
    risks = {tool.name: tool.risk for tool in reach.tools()}
    assert (risks["shop_echo"], risks["库存_echo"], len(risks)) == ("L0", "L2", 14)
    seen = (await reach.call("shop_get_environment")).outcome.data
    assert [seen[name] for name in env] == ["[redacted]", "80", "UTC"]


async def test_unreachable_servers_are_named_and_the_others_work(open_reach, tmp_path, closed_port, caplog):
    listed = {
        "fine": {"command": STUB[0], "args": STUB[1:]},
        "absent": {"command": "no-such-mcp-server"},
        "failing": {"command": STUB[0], "args": ["-S", "-c", "raise SystemExit('SHOP_KEY is not set')"]},
        "down": {"url": f"http://127.0.0.1:{closed_port}/s/private-path/mcp"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": listed}))
    reach = await open_reach(connectors={"all": {"type": "mcp", "file": "mcp.json", "trusted": True}})
    assert (await reach.call("fine_echo")).status == "success"
    assert [name for name in listed if f'"{name}" is unavailable' in caplog.text] == list(listed)[1:]
    with pytest.raises(ConfigError) as caught:
        await reach.runtime.connectors["all"].check()
    said = str(caught.value)
    assert (
        '"absent" cannot be reached: there is no such program' in said and '"down" cannot be reached' in said
    )
    assert "SHOP_KEY is not set" in said and "private-path" not in said + caplog.text


async def test_the_tools_of_a_server_that_was_down_come_when_it_is_back(open_reach, tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "FIRST_RETRY_SECONDS", 0.05)
    command = ["sh", "-c", 'test -e up && exec "$@"', "sh", *STUB]
    stub = {"type": "mcp", "command": command, "tools": {"echo": {"risk": "L0"}}}
    reach = await open_reach(connectors={"stub": stub}, overrides={"echo": {"timeout": 9}})
    assert not reach.tools() and not reach.runtime.connectors["stub"].has_all_tools()
    (tmp_path / "up").touch()
    await until(reach.tools)
    assert (await reach.call("echo")).status == "success" and reach.runtime.connectors["stub"].has_all_tools()


async def test_a_server_that_never_answers_is_given_up_and_ended(open_reach, monkeypatch, tmp_path):
    monkeypatch.setattr(servers, "READY_SECONDS", 0.2)
    mute = ["sh", "-c", "echo $$ > pid; cat > /dev/null"]
    reach = await open_reach(connectors={"mute": {"type": "mcp", "command": mute}})
    await until(lambda: not is_alive(int((tmp_path / "pid").read_text())))
    with pytest.raises(ConfigError, match="did not answer"):
        await reach.runtime.connectors["mute"].check()


@pytest.mark.parametrize(
    ("given", "content", "fix"),
    [
        ({}, "", "give command, url or file"),
        ({"command": ["a"], "url": "http://a.test"}, "", "not both"),
        ({"url": "mcp.example.com"}, "", "whole address"),
        ({"command": ["a"], "credential": "crm"}, "", "credential_env"),
        ({"file": "absent.json"}, "", "Correct the path"),
        ({"file": "mcp.json"}, '{"mcpServers": {},}', "line 1 column 19"),
        ({"file": "mcp.json"}, "[]", "must hold"),
        ({"file": "mcp.json"}, '{"mcpServers": {"a": {}}}', 'server "a" needs'),
        ({"file": "mcp.json"}, '{"servers": {"a": {"url": "${input:address}"}}}', "input:address"),
        ({"file": "mcp.json", "servers": ["b"]}, '{"mcpServers": {"a": {"command": "a"}}}', "servers are: a"),
        ({"file": "mcp.json", "credential": "crm"}, '{"mcpServers": {"a": {"command": "a"}}}', "of its own"),
    ],
)
async def test_wrong_settings_name_the_fix(open_reach, tmp_path, given, content, fix):
    (tmp_path / "mcp.json").write_text(content)
    with pytest.raises(ConfigError, match=fix):
        await open_reach(connectors={"tools": {"type": "mcp", **given}})


async def test_arguments_reach_the_server_in_the_types_of_its_schema(open_stub, offer):
    fields = {"limit": "integer", "exact": "boolean", "skus": "array", "zip": "string", "page": "integer"}
    properties = {name: {"type": kind} for name, kind in fields.items()}
    offer(echo={"inputSchema": {"type": "object", "properties": properties}})
    written = {"limit": "10", "exact": "false", "skus": '["茶"]', "zip": 78750, "page": None}
    received = (await (await open_stub()).call("echo", written)).outcome.data
    del received["pid"]
    assert received == {"limit": 10, "exact": False, "skus": ["茶"], "zip": "78750"}
