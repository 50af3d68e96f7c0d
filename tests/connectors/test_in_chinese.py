"""What an outside system's failure says on a Chinese reader's receipt."""

import json
import re
import sys

import pytest
from aiohttp import web

from agentreach import ToolError
from agentreach.connectors.chat.platforms import PLATFORMS
from agentreach.i18n import phrase
from agentreach.i18n.language import CHINESE
from agentreach.text import receipts
from tests.connectors.serving import serving_handler
from tests.connectors.test_unavailable import OBJECT, SERVER, document

ENGLISH_WORDS = r"\b[A-Za-z]+ [a-z]+ [a-z]+\b"
ONCE = {"retries": 0}


async def told(reach, tool, arguments=None):
    task = await reach.call(tool, arguments)
    assert task.receipt[0].status != "success" and task.receipt[0].summary.isascii()
    return receipts.remark(task.receipt[0], CHINESE)


@pytest.mark.parametrize("status", [None, 503])
async def test_a_server_that_is_down_or_failing(open_reach, closed_port, tmp_path, status):
    async def answer(request):
        return web.Response(status=status)

    (tmp_path / "api.json").write_text(json.dumps(document()))
    async with serving_handler(answer) as live:
        url = str(live).rstrip("/") if status else f"http://127.0.0.1:{closed_port}"
        connectors = {
            "api": {"type": "openapi", "spec": "api.json", "base_url": url, "tools": {"get_stock": ONCE}},
            "web": {"type": "web", "hosts": [url.partition("//")[2]], "tools": {"read_web_page": ONCE}},
            "far": {"type": "a2a", "url": url, "tools": {"ask_agent": {"risk": "L1"} | ONCE}},
        }
        reach = await open_reach(connectors=connectors)
        calls = {"get_stock": {}, "read_web_page": {"url": url}, "ask_agent": {"message": "hello"}}
        for tool, arguments in calls.items():
            remark = await told(reach, tool, arguments)
            assert not remark.isascii() and not re.search(ENGLISH_WORDS, remark)


async def test_an_mcp_server_that_goes_away(open_reach):
    dying = SERVER.replace(
        "    result = {", '    asked["method"] == "tools/call" and sys.exit()\n    result = {'
    )
    command = [sys.executable, "-S", "-c", dying, json.dumps([{"name": "pay", "inputSchema": OBJECT}])]
    server = {"type": "mcp", "command": command, "tools": {"pay": {"risk": "L1"}}}
    remark = await told(await open_reach(connectors={"m": server}), "pay")
    assert "在调用过程中断开了。它可能已执行这次调用。" in remark and not re.search(ENGLISH_WORDS, remark)


def test_a_robots_throttle():
    refusal = ToolError(phrase("robot.strange_reply", platform="WeCom"))
    message = str(PLATFORMS["wecom"].as_throttle(refusal, 60))
    assert message.endswith(". Try again in 60 s.") and CHINESE.retell(message).endswith(
        "。请在 60 秒后重试。"
    )
