"""Any direct call whose outcome is unknown holds an identical one back."""

import pytest
from sqlalchemy import delete

from agentreach import Tool
from agentreach.store.database import Query
from agentreach.store.schema import session_calls


@pytest.fixture
def pay():
    def handler(amount):
        sent.append(amount)
        raise ConnectionResetError

    sent, schema = [], {"type": "object", "properties": {"amount": {"type": "integer"}}}
    return Tool(name="pay", parameters=schema, handler=handler, risk="L1"), sent


@pytest.mark.parametrize("key", [None, "second"])
async def test_one_that_had_an_idempotency_key(open_reach, pay, key):
    tool, sent = pay
    reach = await open_reach(tools=[tool])
    await reach.call("pay", {"amount": 5}, idempotency_key="first")
    again = await reach.call("pay", {"amount": 5}, idempotency_key=key)
    assert ([wait.rule for wait in again.waits], sent) == (["repeat"], [5])


async def test_one_that_an_older_release_did_not_index(new_reach, pay):
    tool, sent = pay
    async with new_reach(tools=[tool]) as reach:
        first = await reach.call("pay", {"amount": 5})
        await reach.runtime.store.db.write(lambda tx: tx.run(Query(delete(session_calls))))
    async with new_reach(tools=[tool]) as reach:
        again = await reach.call("pay", {"amount": 5})
        assert ([wait.rule for wait in again.waits], sent) == (["repeat"], [5])
        await reach.settle(first.waits[0].id, "not_done")
        await reach.wait(first.id)
        await reach.call("pay", {"amount": 5})
        assert sent == [5, 5]
