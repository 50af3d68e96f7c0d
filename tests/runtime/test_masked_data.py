"""The rows behind a card hide what the card hides."""

from agentreach import Tool
from agentreach.core.codec import to_text
from agentreach.testing import call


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
