import json
import logging
import subprocess
import sys

import pytest

from agentreach.core.errors import ConfigError
from agentreach.core.masking import Scrubber
from agentreach.telemetry import logs
from agentreach.testing import call
from tests.support.tasks import decide, recorder

# In a process of its own, since it takes over the process's logging.
LEAKY = """
import logging, sys, warnings, structlog
from agentreach.core.masking import Scrubber
from agentreach.telemetry.logs import Line, configure_logs

secret, scrubber = 'hunter2"密码-hunter2', Scrubber()
configure_logs(scrubber, "INFO", sys.argv[1] == "json")
scrubber.learn(secret)
log = logging.getLogger("theirs")
log.debug("hidden")
log.info("已登录 %s", secret, extra={"headers": {"x": [secret]}, "error": ValueError(secret)})
log.info(Line("call_finished", {"tool": "查询", "by": secret}))
try:
    raise ValueError(secret)
except ValueError:
    log.exception("failed")
    structlog.get_logger().exception("their own", key=secret)
warnings.warn(secret)
log.info("%d", secret)
"""


async def test_each_task_call_and_wait_has_a_line_without_its_text(open_reach, caplog):
    reach = await open_reach([call("drop", name="private"), "private"], [recorder("drop", "L2")[0]])
    with caplog.at_level(logging.INFO, "agentreach"):
        task = await decide(reach, await reach.run("private"), "approve")
    lines = {record.msg.event: record.msg.fields for record in caplog.records}
    assert list(lines) == ["task_started", "wait_opened", "wait_settled", "call_finished", "task_ended"]
    assert {fields["task_id"] for fields in lines.values()} == {task.id}
    assert "tool='drop' call_id='c1' risk='L2' status='success'" in caplog.text
    assert "private" not in caplog.text


async def test_no_line_is_built_while_the_level_is_off(open_reach, caplog, monkeypatch):
    monkeypatch.delattr(logs, "_line")
    reach = await open_reach(None, [recorder()[0]])
    with caplog.at_level(logging.WARNING, "agentreach"):
        assert (await reach.call("send")).status == "success"
    assert caplog.records == []


async def test_a_fault_in_telemetry_does_not_fail_the_task(open_reach, caplog, monkeypatch):
    monkeypatch.delattr(logs, "_line")
    reach = await open_reach(None, [recorder()[0]])
    with caplog.at_level(logging.INFO, "agentreach"):
        assert (await reach.call("send")).status == "success"
    assert "A watcher of task" in caplog.text


@pytest.mark.parametrize("form", ["json", "console"])
def test_all_logging_goes_to_stderr_without_credentials(form):
    ran = subprocess.run(
        [sys.executable, "-c", LEAKY, form], capture_output=True, encoding="utf-8", check=True
    )
    assert ran.stdout == ""
    assert "hunter2" not in ran.stderr
    assert "hidden" not in ran.stderr
    assert "已登录 [redacted]" in ran.stderr
    assert ran.stderr.count("ValueError: [redacted]") == 2
    if form == "json":
        lines = [json.loads(line) for line in ran.stderr.splitlines()[:-1]]
        assert (lines[1]["event"], lines[1]["tool"], lines[1]["level"]) == ("call_finished", "查询", "info")


def test_a_wrong_level_names_the_right_ones():
    with pytest.raises(ConfigError, match="debug, info, warning or error"):
        logs.configure_logs(Scrubber(), "loud")
