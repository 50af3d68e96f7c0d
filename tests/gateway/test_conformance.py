import os

import pytest

from tests.gateway.conformance import problems


@pytest.mark.skipif(
    "MCP_CONFORMANCE" not in os.environ, reason="needs Node; see tests/gateway/conformance.py"
)
async def test_the_official_scenarios_for_a_tool_server_pass():
    assert await problems(os.environ["MCP_CONFORMANCE"]) == []
