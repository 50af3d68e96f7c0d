"""`reach mcp` as a client starts it."""

import asyncio
import json
import signal
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.cli.forked import Forked
from tests.gateway.serving import LEGACY, MODERN, Person, call
from tests.support.processes import noted
from tests.support.tasks import until

TOOLS = """
import atexit, os, subprocess, sys, time
from pathlib import Path
from agentreach import ToolContext, tool

print("on import")
atexit.register(print, "at exit")

@tool(risk="L0")
def noisy(context: ToolContext) -> str:
    print("from Python", end="")
    os.write(1, b"to the descriptor")
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    return f"你好 {context.principal.id} {context.principal.roles}{sys.stdin.read()}"

def note(line):
    with open("effects", "a") as file:
        file.write(line + "\\n")

@tool(risk="L1")
def send() -> str:
    note("began")
    while not Path("may-end").exists():
        time.sleep(0.01)
    note("ended")
    return "sent"

@tool
def drop() -> str:
    return "dropped"
"""
COMMAND = [sys.executable, "-c", "from agentreach.cli.main import main; main()", "mcp"]
META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@pytest.fixture
async def start(tmp_path):
    (tmp_path / "own_tools.py").write_text(TOOLS, encoding="utf-8")
    (tmp_path / "reach.toml").write_text('modules = ["own_tools"]\n[principals]\nclerk = ["finance"]')
    started = []

    def start_with(tool):
        started.append(process := Forked("mcp", folder=tmp_path))
        process.stdin.write(request_for(tool))
        return process

    yield start_with
    for process in started:
        process.kill()
        await process.wait()


def request_for(tool):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "_meta": META}}
    return json.dumps(request) + "\n"


def told_in(line):
    return json.loads(line)["result"]["structuredContent"]


async def test_stdout_carries_nothing_but_the_protocol(start, tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*COMMAND, "--as", "clerk", cwd=tmp_path, **pipes)
    process.stdin.write(request_for("noisy").encode())
    told = told_in(await process.stdout.readline())
    rest, errors = await process.communicate(b"")
    assert (told["data"], rest, process.returncode) == ("你好 clerk ('finance',)", b"", 0)
    for stray in (b"on import", b"from Python", b"to the descriptor", b"from a child", b"at exit"):
        assert stray in errors


async def test_sigterm_lets_a_write_finish_and_the_resend_gets_its_result(start, tmp_path):
    process = start("send")
    await until(lambda: noted(tmp_path), 120)
    process.send_signal(signal.SIGTERM)
    await asyncio.sleep(0.2)
    (tmp_path / "may-end").touch()
    assert await process.wait() == 0
    told = told_in(await start("send").read_line())
    assert (told["data"], told["replayed"], noted(tmp_path)) == ("sent", True, ["began", "ended"])


async def test_a_resend_after_kill_9_is_unknown_and_not_run(start, tmp_path):
    process = start("send")
    await until(lambda: noted(tmp_path), 120)
    process.kill()
    await process.wait()
    assert told_in(await start("send").read_line())["status"] == "unknown"
    assert noted(tmp_path) == ["began"]


@pytest.mark.parametrize(
    ("mode", "options", "status"), [(LEGACY, [], "success"), (MODERN, ["--no-confirm"], "waiting")]
)
async def test_the_person_at_the_client_confirms_unless_that_is_off(start, tmp_path, mode, options, status):
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *options], cwd=tmp_path)
    async with Client(server, mode=mode, elicitation_callback=Person(approve=True)) as client:
        assert (await call(client, "drop"))["status"] == status
