"""The shell connector through Reach, on this machine and over SSH."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ConfigError, ToolError
from agentreach.connectors.shell import process
from agentreach.connectors.shell.commands import Command
from agentreach.testing import call
from tests.support import servers
from tests.support.tasks import decide, until

# It notes its own id and its child's. Both ignore SIGTERM.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600 & echo $$ $! > pids.tmp; mv pids.tmp pids; wait"]
TEXT = {"description": "Any text."}
OWNER = """
import asyncio, json, sys
from agentreach import ToolContext
from agentreach.connectors.shell import ShellConnector

async def main():
    (tool,) = await ShellConnector(commands=json.loads(sys.argv[1])).open()
    running = asyncio.create_task(tool(ToolContext()))
    for _ in range(50):  # starting a program takes a few turns of the loop
        await asyncio.sleep(0)
    print(flush=True)
    await running

asyncio.run(main())
"""


@pytest.fixture(scope="session")
def sshd():
    with servers.sshd() as server:
        yield server


@pytest.fixture
def host(sshd, tmp_path):
    files = {name: str(sshd.folder / name) for name in ("key", "known_hosts")}
    return {"address": "127.0.0.1", "port": sshd.port, "folder": str(tmp_path), **files}


def table(command, host=None, **settings):
    """A connector with one command, `run_it`."""
    command = {"description": "Run it.", "risk": "L0", "host": host and "web"} | command
    hosts = {"web": host} if host else {}
    return {"type": "shell", "commands": {"run_it": command}, "hosts": hosts, **settings}


@pytest.fixture(params=["here", "ssh"])
def where(request):
    return request.getfixturevalue("host") if request.param == "ssh" else None


@pytest.fixture
def declare(open_reach):
    return lambda *arguments, script=None, **settings: open_reach(
        script, connectors={"ops": table(*arguments, **settings)}
    )


async def run(reach, **arguments):
    return (await reach.call("run_it", arguments)).outcome


async def started(folder):
    await until((folder / "pids").exists)
    return (folder / "pids").read_text().split()


async def ended(pids):
    def is_alive(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"

    await until(lambda: not any(map(is_alive, pids)))


async def test_values_arrive_as_data(declare, where, tmp_path):
    words = [
        "$(touch x); `touch x` | & > x",
        "it's \"so\" \\' \\",
        "a\n}\ntouch x\n",
        "*",
        "",
        "华东 区",
        "{words}",
    ]
    command = {
        "run": ["printf", "%s\\0", "{words}", "{other}"],
        "arguments": {"words": TEXT | {"many": True}},
    }
    outcome = await run(await declare(command, where), words=words)
    assert outcome.data["stdout"].split("\0") == [*words, "{other}", ""]
    assert not (tmp_path / "x").exists()


async def test_arguments_are_typed_and_cannot_become_options(declare):
    arguments = {
        "text": TEXT,
        "lines": TEXT | {"type": "integer", "maximum": 99, "default": 5},
        "since": TEXT | {"optional": True},
        "unit": TEXT | {"pattern": "[a-z]+", "optional": True},
        "all": TEXT | {"type": "boolean", "flag": "--all"},
        "file": TEXT | {"type": "path", "optional": True},
    }
    words = ["echo", "{lines}", ["--since={since}"], ["-u", "{unit}"], "{all}", "{text}", ["{file}"]]
    reach = await declare({"run": words, "arguments": arguments})
    assert (await run(reach, text="a")).data["stdout"] == "5 a\n"
    every = await run(reach, text="a", lines=7.0, since="-1h", unit="web", all=True, file="-日志")
    assert every.data["stdout"] == "7 --since=-1h -u web --all a ./-日志\n"
    wrong = [{"text": text} for text in ("--delete", "@list", "+cmd", "a\0", "x" * 10_001)]
    for given_too in [*wrong, {"lines": -1}, {"lines": 100}, {"unit": "web; id"}, {"unit": "web\n"}]:
        assert (await run(reach, **{"text": "a"} | given_too)).code == "param_error", given_too
    for path in ("../x", "/x", ".reach/reach.db"):
        assert (await run(reach, text="a", file=path)).code == "path_denied"


@given(st.text("-+@{}ab \0"), st.text("-+@{}ab "))
def test_no_value_adds_a_word_or_an_option(a, b):
    command = Command(description="", run=["ls", "{a}{b}", "--b={b}"], arguments={"a": TEXT, "b": TEXT})
    try:
        assert command.words({"a": a, "b": b}, None) == ["ls", a + b, f"--b={b}"]
        assert not (a + b).startswith(("-", "+", "@"))
    except ToolError:
        assert "\0" in a or (a + b)[0] in "-+@"


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ({"run": ["{text}"]}, "must start with a program"),
        ({"run": ["echo", "{txet}"]}, "does not use the argument text"),
        ({"run": ["sudo", "/bin/bash", "-ec", "echo {text}"]}, "inside a script"),
        ({"run": ["echo", "{text}"], "host": "gone"}, "table under hosts"),
        ({"run": ["tail", "-n", "{text}"], "arguments": {"text": TEXT | {"optional": True}}}, "inner list"),
    ],
)
async def test_an_unsafe_or_mistaken_declaration_is_refused(declare, command, problem):
    with pytest.raises(ConfigError, match=problem):
        await declare({"arguments": {"text": TEXT}} | command)


async def test_the_environment_is_clean_and_its_secrets_stay_out_of_results(declare, where, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "not for commands")
    reach = await declare(
        {"run": ["env"]}, where, env={"MODE": "dry"}, secret_env={"TOKEN": "hunter2-hunter2"}
    )
    seen = dict(line.split("=", 1) for line in (await run(reach)).data["stdout"].splitlines())
    assert (seen["MODE"], seen["TOKEN"]) == ("dry", "[redacted]")
    assert seen.keys() <= {"PATH", "HOME", "LANG", "TZ", "TMPDIR", "MODE", "TOKEN"}


async def test_output_is_bounded_and_keeps_both_ends(declare, monkeypatch):
    monkeypatch.setattr(process, "KEPT_BYTES", 21)
    stdout = (await run(await declare({"run": ["seq", "1000000"]}))).data["stdout"]
    assert stdout == "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n\n[6,888,859 bytes left out]\n\n999999\n1000000\n"


async def test_a_timeout_ends_the_whole_process_group(declare, where, tmp_path):
    reach = await declare(
        {"run": STUBBORN, "timeout": 2 if where else 0.5}, where, tools={"run_it": {"retries": 0}}
    )
    assert (await run(reach)).status == "timeout"
    await ended(await started(tmp_path))


async def test_a_cancel_ends_the_whole_process_group(declare, where, tmp_path):
    reach = await declare({"run": STUBBORN, "timeout": 600}, where, script=[call("run_it"), "Done."])
    task_id = await reach.submit("Go.")
    pids = await started(tmp_path)
    assert (await reach.cancel(task_id)).status == "cancelled"
    await ended(pids)


async def test_a_command_does_not_outlive_a_killed_process(tmp_path):
    owner = [sys.executable, "-c", OWNER, json.dumps(table({"run": STUBBORN})["commands"])]
    with subprocess.Popen(owner, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        try:
            running.stdout.readline()
            pids = await started(tmp_path)
        finally:
            running.kill()
    await ended(pids)


async def test_a_failed_write_is_unknown_unless_its_code_proves_otherwise(open_reach, where):
    command = {
        "run": ["sh", "-c", 'echo "no space" >&2; exit "$1"', "sh", "{code}"],
        "arguments": {"code": TEXT | {"type": "integer"}},
        "success_codes": [0, 1],
        "unchanged_codes": [2],
    }
    ops = table(command, where)
    del ops["commands"]["run_it"]["risk"]
    reach = await open_reach(connectors={"ops": ops})
    for code, status in [(1, "success"), (2, "error"), (3, "unknown")]:
        task = await reach.call("run_it", {"code": code})
        assert task.waits[0].risk == "L2" and task.waits[0].preview["command"].endswith(f" sh {code}")
        task = await decide(reach, task, "approve")
        assert task.receipt[0].status == status
    assert "exited with 3. no space" in task.waits[0].reason


async def test_a_missing_program_proves_that_nothing_happened(declare, connect, where):
    command = {"run": ["no-such-program"], "risk": "L1"}
    assert (await run(await declare(command, where))).code == "not_started"
    settings = table(command, where)
    with pytest.raises(ConfigError, match=r"Not found .*no-such-program"):
        await (await connect(settings.pop("type"), **settings)).connector.check()


async def test_a_write_that_found_no_trusted_host_did_not_run(declare, host, sshd, tmp_path, closed_port):
    (tmp_path / "other hosts").write_text(f"[127.0.0.1]:{sshd.port} {(sshd.folder / 'key.pub').read_text()}")
    for change, code in [
        ({"known_hosts": "other hosts"}, "host_key"),
        ({"known_hosts": "none yet"}, "host_key"),
        ({"key": str(sshd.folder / "host_key")}, "unauthorized"),
        ({"port": closed_port}, "unavailable"),
    ]:
        assert (await run(await declare({"run": ["touch", "ran"], "risk": "L1"}, host | change))).code == code
    assert not (tmp_path / "ran").exists()


async def test_the_risk_set_in_the_settings_decides_what_a_failure_means(declare):
    reach = await declare({"run": ["false"]}, tools={"run_it": {"risk": "L1"}})
    assert [wait.kind for wait in (await reach.call("run_it")).waits] == ["outcome"]


async def test_a_link_cannot_lead_a_path_out_of_the_folder(declare, where, tmp_path):
    (folder := tmp_path / "日志 dir").mkdir()
    for name in ("日志 dir/app.log", "日志 dir/.env", "日志 dir2", "outside"):
        (tmp_path / name).write_text(name)
    links = {
        "in": "app.log",
        "out": "../outside",
        "near": "../日志 dir2",
        "hid": ".env",
        "up": "..",
        "gone": "../x",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    command = {"run": ["cat", "{file}"], "arguments": {"file": {"type": "path", "description": "A file."}}}
    reach = await declare(command, where and where | {"folder": str(folder)}, folder=str(folder))
    assert (await run(reach, file="in")).data["stdout"] == "日志 dir/app.log"
    assert (await run(reach, file="new/file")).code == "command_failed"
    for path in ("out", "near", "hid", "up/outside", "up/new/file", "gone"):
        assert (await run(reach, file=path)).code == "path_denied"
