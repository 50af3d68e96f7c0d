"""A result of middling size is kept in a row of the store, which is written a moment after its call ends."""

import pytest

from agentreach import Table, Tool, tool
from agentreach.testing import call
from tests.support.tasks import endings

ROWS = [{"sku": f"货号-{number}", "cost": number} for number in range(900)]


@pytest.mark.parametrize("risk", ["L0", "L1"])
@pytest.mark.parametrize(
    ("value", "kind"),
    [(ROWS, Table), ("茶" * 8000, str), ({"items": ROWS}, dict)],
    ids=["table", "text", "json"],
)
async def test_the_next_call_of_the_turn_gets_all_of_it(open_reach, monkeypatch, value, kind, risk):
    monkeypatch.setattr("agentreach.store.task_writer._FLUSH_SECONDS", 60)
    got = []

    def take(given: kind) -> None:
        got.append(list(given) if kind is Table else given)

    tools = [Tool(name="give", handler=lambda: value, risk="L0"), tool(risk=risk)(take)]
    reach = await open_reach([[call("give"), call("take", given="$r1")], "Finished."], tools)
    task = await reach.run("Pass it on.")
    assert (endings(task), got) == ([("give", "success"), ("take", "success")], [value])
