"""A rule's named role and its two people, in the console and over HTTP."""

from functools import partial

import pytest

from agentreach import Rule
from tests.support.tasks import recorder, until

SCOPES = {"read", "run", "settle"}


@pytest.fixture
def new_reach(new_reach):
    rule = Rule(tool="refund", then="approve", approver_role="经理", approvals=2, name="refunds")
    return partial(new_reach, policy={"rules": [rule]})


async def test_two_managers_approve_one_in_the_console_and_one_over_http(open_site):
    refund, runs = recorder("refund", "L2")
    site = await open_site(tools=[refund])
    ann = await site.person("ann", roles=["经理"], scopes=SCOPES)
    tokens = {it: (await site.keys.create(it, roles=["经理"], scopes=SCOPES))[1] for it in ("bob", "cat")}
    bob, cat = (site.stranger(authorization=f"Bearer {token}") for token in tokens.values())
    call = {"tool": "refund", "args": {"amount": 500}}
    assert (await cat.post("/agent/explain", json=call)).json()["place"].startswith("test_named_roles.py:")
    wait_id = (await site.reach.call("refund", call["args"], principal="cat")).waits[0].id

    refused = await cat.post(f"/agent/wait/{wait_id}", json={"decision": "approve"})
    assert (refused.status_code, "ann, bob" in refused.text) == (403, True)
    assert '2 people with the role "经理"' in await ann.read("/inbox")
    await ann.send_form(f"/inbox/{wait_id}", decision="approve")
    assert "Approved so far by ann" in await ann.read(f"/inbox/{wait_id}")
    assert [it["approved_by"] for it in (await bob.get("/agent/waits")).json()["items"]] == [["ann"]]
    assert runs == []

    assert (await bob.post(f"/agent/wait/{wait_id}", json={"decision": "approve"})).status_code == 200
    assert await until(lambda: runs) == [{"amount": 500}]
