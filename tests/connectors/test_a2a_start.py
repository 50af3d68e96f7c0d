"""A remote agent that is down when the app starts."""

import pytest

from agentreach import ConfigError


async def test_an_agent_that_is_down_does_not_stop_the_app(open_reach, closed_port, caplog):
    far = {"type": "a2a", "url": f"http://127.0.0.1:{closed_port}", "tools": {"ask_agent": {"risk": "L1"}}}
    reach = await open_reach(connectors={"far": far})
    assert "The agent at 127.0.0.1 is unavailable" in caplog.text
    assert (await reach.call("ask_agent", {"message": "hello"})).outcome.code == "unavailable"
    with pytest.raises(ConfigError, match="No connection"):
        await reach.runtime.connectors["far"].check()
