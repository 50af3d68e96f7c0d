"""`run_sync`, wherever a program without an event loop of its own calls it."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from agentreach import ReachError, Tool, ToolContext
from agentreach.testing import call
from tests.support.tasks import recorder

tenant = ContextVar("tenant", default=None)


def test_threads_run_side_by_side_and_each_sees_its_own_variables(new_reach):
    together, seen = threading.Barrier(4), []

    def send(context: ToolContext):
        together.wait(30)
        seen.append((context.principal.id, tenant.get()))

    def request(user):
        tenant.set(user)
        return reach.run_sync("Send it.", principal=user).status

    reach = new_reach([call("send"), "Done."], [Tool(name="send", handler=send, risk="L1")])
    users = [f"u{number:02}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(request, users)) == ["success"] * 12
    assert sorted(seen) == [(user, user) for user in users]
    with pytest.raises(ReachError, match="not open"):
        reach.tools()


async def test_it_works_inside_a_running_loop(new_reach):
    assert new_reach(["Hi."]).run_sync("Hello.").result == "Hi."


async def test_a_thread_joins_a_reach_that_is_open_and_its_own_loop_is_told_to_await(open_reach):
    reach = await open_reach(["Hi."])
    task = await asyncio.to_thread(reach.run_sync, "Hello.")
    assert (await reach.get(task.id)).result == "Hi."
    with pytest.raises(ReachError, match=r"await reach\.run"):
        reach.run_sync("Hello.")


def test_a_failure_to_open_reaches_each_caller(new_reach):
    reach = new_reach(["Hi."], [recorder()[0]], overrides={"missing": {"risk": "L0"}})
    for _ in range(2):
        with pytest.raises(ReachError, match="missing"):
            reach.run_sync("Hello.")


PROGRAM = """
import asyncio, os, sys, time
from agentreach import Reach, ReachError, tool
from agentreach.testing import ScriptedModel, call

@tool(risk="L1")
def send() -> str:
    '''Send.'''
    print("sending", flush=True)
    return sys.stdin.readline()

reach = Reach(ScriptedModel(call("send"), "Done."), [send])
"""
FORKING = """
reach.run_sync("Warm up.")
if not os.fork():
    print(reach.run_sync("Send it.").status, flush=True)
    os._exit(0)
os.wait()

async def fork_while_open():
    async with reach:
        if not os.fork():
            try:
                reach.run_sync("Send it.")
            except ReachError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()

asyncio.run(fork_while_open())
"""
INTERRUPTED = """
try:
    reach.run_sync("Send it.")
except KeyboardInterrupt:
    print("interrupted")

async def look():
    async with reach:
        print((await reach.get((await reach.tasks())[0].id)).receipt[0].status)

asyncio.run(look())
"""


def start(program, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PROGRAM + program], cwd=folder, **pipes)


@pytest.mark.sqlite
def test_a_server_may_fork_between_calls(tmp_path):
    with start(FORKING, tmp_path) as process:
        lines = process.communicate("", timeout=60)[0].splitlines()
    assert lines[:3] == ["sending", "sending", "success"]
    assert "forked while Reach was open" in lines[3]


@pytest.mark.sqlite
def test_ctrl_c_ends_the_call_once_its_write_is_recorded(tmp_path):
    with start(
        "import signal; signal.signal(2, signal.default_int_handler)" + INTERRUPTED, tmp_path
    ) as process:
        assert process.stdout.readline() == "sending\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate("sent\n", timeout=60)[0].split() == ["interrupted", "success"]
