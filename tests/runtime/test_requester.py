"""The requester's own mail address needs no lookup, and no confirmation."""

import pytest

from agentreach import tool
from agentreach.testing import call


@tool(risk="L1", destinations=["email"])
def subscribe(email: str) -> None:
    """Send updates to an address."""


@pytest.mark.parametrize(
    ("address", "rules"), [("Li@example.com", []), ("wang@example.com", ["destination"])]
)
async def test_only_the_requesters_own_address_is_known(open_reach, address, rules):
    people = {"li": {"email": "li@example.com"}, "wang": {"email": "wang@example.com"}}
    reach = await open_reach([call("subscribe", email=address), "Done."], [subscribe], principals=people)
    task = await reach.run("Send me the updates.", principal="li")
    assert [wait.rule for wait in task.waits] == rules
    assert 'asked by li (email: "li@example.com")' in reach.runtime.model().requests[0].messages[0].text
