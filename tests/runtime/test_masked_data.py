"""Neither the rows behind a card nor an edit shows what the card hides."""

import pytest

from agentreach import NotAllowed, Principal, Tool
from agentreach.core.codec import to_text
from agentreach.testing import call
from tests.support.tasks import decide, recorder


async def all_data(reach, task):
    wait_id = task.waits[0].id
    [shown] = (await reach.card(wait_id)).calls
    return {it.name: list(await reach.wait_data(wait_id, it.name)) for it in shown.data}


async def test_a_secret_column_that_changes_stays_hidden_side_by_side(open_reach):
    def rows(word):
        return [
            {"id": n, "state": word, "password": f"hunter-{word}", "密码": f"hunter-{n}"} for n in range(20)
        ]

    def preview():
        return {"before": rows("old"), "after": rows("new")}

    reach = await open_reach(tools=[Tool(name="reset", handler=lambda: None, risk="L2", preview=preview)])
    data = await all_data(reach, await reach.call("reset"))
    assert "hunter" not in to_text(data)
    assert data["preview.changes"][0]["state (after)"] == "new"


async def test_a_long_value_under_a_secret_name_is_not_offered_as_rows(open_reach):
    many = [f"hunter-{n}" for n in range(20)]
    make_key = Tool(name="make_key", handler=lambda: "hunter\n" * 2000, risk="L0")
    install = Tool(name="install", handler=lambda **_: None, risk="L2", preview=lambda: {"secret": many})
    installing = call("install", private_key="$r1", login={"token": many}, hosts=list(range(20)))
    reach = await open_reach([call("make_key"), installing], [make_key, install])
    assert list(await all_data(reach, await reach.run("Install a key."))) == ["hosts"]


@pytest.mark.parametrize(
    "named",
    [
        "$r1",
        "$r1.salaries",
        "$REF_TO_PREV.salaries",
        ["$r1.salaries"],
        "$r1.names && salaries",
        "$r1.nothing",
    ],
)
async def test_an_edit_opens_no_result_to_an_approver_who_cannot_see_the_task(open_reach, named):
    lead = Principal("lead", ("approver",))
    staff = Tool(name="staff", handler=lambda: {"names": ["Li", "Wu"], "salaries": ["hunter"]}, risk="L0")
    send, runs = recorder(risk="L2")
    reach = await open_reach([[call("staff"), call("send", body="$r1.names")], "Sent."], [staff, send])
    task = await reach.run("Send the names.", principal="buyer")
    with pytest.raises(NotAllowed, match="Deny the call"):
        await decide(reach, task, "approve", {"body": named}, principal=lead)
    await decide(reach, task, "approve", {"body": "$r1.names[0]"}, principal=lead)
    assert runs == [{"body": "Li"}]


async def test_an_approver_who_may_read_the_task_may_name_any_of_its_results(open_reach):
    staff = Tool(name="staff", handler=lambda: {"names": ["Li"], "teams": ["Sales"]}, risk="L0")
    send, runs = recorder(risk="L2")
    reach = await open_reach([call("staff"), call("send", body="$r1.names"), "Sent."], [staff, send])
    task = await reach.run("Send the names.", principal="buyer")
    reader = Principal("lead", ("approver", "auditor"))
    await decide(reach, task, "approve", {"body": "$r1.teams"}, principal=reader)
    assert runs == [{"body": ["Sales"]}]
