"""A change that another process makes in the middle of a turn holds for the turn's next call."""

import pytest

from agentreach import Tool, api
from agentreach.testing import call
from tests.support.tasks import recorder

CHANGES = {
    "disabled": lambda reach: reach.registry.disable("send"),
    "ruled out": lambda reach: api.rules.create(reach, {"tool": "send", "name": "stop", "then": "deny"}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("risk", "dry_run"), [("L1", False), ("L2", False), ("L1", True)])
async def test_the_write_is_neither_made_nor_asked_about_nor_rehearsed(open_reach, change, risk, dry_run):
    async def meanwhile():
        await CHANGES[change](other)

    send, runs = recorder(risk=risk)
    tools = [Tool(name="look", handler=meanwhile, risk="L0"), send]
    other = await open_reach(None, tools)
    reach = await open_reach([[call("look"), call("send")], "It was refused."], tools)
    task = await reach.run("Send.", dry_run=dry_run)
    assert (runs, task.waits, task.receipt[1].standing) == ([], [], "denied")
