import pytest

from agentreach import Tool


class Desk:
    """Stores values as results of one session, and queries them."""

    def __init__(self):
        self.reach, self._value = None, None
        self.tool = Tool(name="give", handler=lambda: self._value, risk="L0", timeout=60)

    async def store(self, *values, **who):
        for self._value in values:
            task = await self.reach.call("give", **{"session": "desk"} | who)
            assert task.status == "success", task.error
        return await self.reach.result(task.id, task.outcome.handle)

    async def ask(self, sql, **who):
        return await self.reach.call("query_result", {"sql": sql}, **{"session": "desk"} | who)

    async def result(self, sql):
        task = await self.ask(sql)
        assert task.status == "success", task.error
        return await self.reach.result(task.id, task.outcome.handle)

    async def rows(self, sql):
        return (await self.result(sql)).value()

    async def refusal(self, sql, code, **who):
        outcome = (await self.ask(sql, **who)).outcome
        assert (outcome.status, outcome.code) == ("error", code), outcome
        return outcome.message


@pytest.fixture
async def desk(open_reach, tmp_path):
    desk = Desk()
    desk.reach = await open_reach(None, [desk.tool], folder=tmp_path / "it's 数据 [a]=1*")
    return desk
