"""What the runtime does about the slips of a weak model."""

import pytest

from agentreach import File, Table, Tool, tool
from agentreach.agent.grounding.orders import find_orders
from agentreach.core.messages import UserMessage
from agentreach.testing import call
from tests.support.tasks import decide, endings, recorder, told


def reminders(reach):
    messages = reach.runtime.model().requests[-1].messages[1:]
    return [message.text for message in messages if isinstance(message, UserMessage)]


@tool(risk="L0")
def list_orders(region: str | None = None) -> str:
    return region or "all"


async def test_an_optional_field_is_shown_as_its_plain_type_and_still_takes_null(open_reach):
    reach = await open_reach([call("list_orders", region=None), "Finished."], [list_orders])
    await reach.run("Go.")
    assert reach.runtime.model().requests[0].tools[0].parameters["properties"] == {
        "region": {"type": "string", "default": None}
    }
    assert told(reach)[0]["data"] == "all"
    assert "anyOf" in list_orders.parameters["properties"]["region"]


async def test_arguments_inside_the_frame_of_a_schema_are_taken_out_unless_it_is_a_field(open_reach):
    schema = {"type": "object", "properties": {"properties": {"type": "object"}}}
    style, runs = recorder("style", "L0", parameters=schema)
    calls = [
        call("list_orders", properties={}),
        call("list_orders", arguments={"region": "East"}),
        call("list_orders", properties={"colour": "red"}),
        call("style", properties={}),
    ]
    reach = await open_reach([calls, "Finished."], [list_orders, style])
    await reach.run("Go.")
    assert [it.get("data") or it["code"] for it in told(reach)] == ["all", "East", "param_error", "ok"]
    assert runs == [{"properties": {}}]


async def test_a_call_that_comes_too_early_is_told_so_and_not_that_its_handle_is_missing(open_reach):
    export, _ = recorder("export", requires=["list_orders"])
    reach = await open_reach([call("export", rows="$r1"), "Finished."], [list_orders, export])
    assert (await reach.run("Go.")).receipt[0].code == "prerequisite_missing"


async def test_tables_by_name_take_handles(open_reach):
    @tool(risk="L0")
    def count(sheets: dict[str, Table]) -> dict[str, int]:
        return {name: len(rows) for name, rows in sheets.items()}

    get = Tool(name="get", handler=lambda: [{"n": n} for n in range(900)], risk="L0")
    script = [call("get"), call("count", sheets={"华东": "$r1", "own": [{"n": 1}]}), "Finished."]
    reach = await open_reach(script, [get, count])
    await reach.run("Go.")
    assert told(reach)[1]["data"] == {"华东": 900, "own": 1}


async def test_a_file_name_that_two_folders_hold_is_never_guessed(open_reach, tmp_path):
    @tool(risk="L0")
    def read(file: File) -> str:
        return file.read_bytes().decode()

    for name in ("sales", "wages"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "march.csv").write_text(name)
    reach = await open_reach(tools=[read], folders=["sales", "wages"])
    assert "is in several folders" in (await reach.call("read", {"file": "march.csv"})).outcome.message
    assert (await reach.call("read", {"file": "wages/march.csv"})).result == "wages"


@pytest.mark.parametrize(
    ("request_text", "kinds"),
    [
        ("Export the orders and email the file to ops@example.com.", ["export", "send"]),
        ("Could you cancel order 7?", ["change"]),
        ("导出已取消的订单，把文件发给运营部。", ["export", "send"]),
        ("I need the email address of the supplier.", []),
        ("Tell me the refund rate, and add up the sales.", []),
        ("If the stock is low, email the supplier.", []),
        ("Create a summary of the week.", []),
        ("Don't send it. Export it.", []),
        ("这个订单退款了吗？", []),
        ("上个月退款的订单", []),
    ],
)
def test_only_a_plain_order_counts_as_one(request_text, kinds):
    assert [order.kind for order in find_orders(request_text)] == kinds


async def test_a_model_that_stops_half_way_is_reminded_once(open_reach):
    tools = [recorder("export_orders")[0], recorder("send_email")[0]]
    stop = "The morning's operations are complete."
    for last, writes in (([call("send_email"), "Sent."], 2), ([stop], 1)):
        reach = await open_reach([call("export_orders"), stop, *last], tools)
        task = await reach.run("Export the orders and email them to ops.")
        assert (task.status, task.result, len(endings(task))) == ("success", last[-1], writes)
        assert ["email them to ops" in text and "send_email" in text for text in reminders(reach)] == [True]


async def test_the_first_answer_stands_if_the_model_fails_after_a_reminder(open_reach):
    reach = await open_reach(["All is well."], [recorder("set_stock")[0]])
    task = await reach.run("Set the stock.")
    assert (task.status, task.result, len(reminders(reach))) == ("success", "All is well.", 1)


@pytest.mark.parametrize(
    "answer", ["Which order do you mean?", "It is too late, so I did not.", "订单无法取消。"]
)
async def test_a_model_that_asks_or_declines_is_not_pushed(open_reach, answer):
    reach = await open_reach([answer], [recorder("cancel_order")[0]])
    await reach.run("Cancel the order.")
    assert reminders(reach) == []


async def test_a_write_that_a_person_denied_is_not_asked_for_again(open_reach):
    reach = await open_reach([call("cancel_order"), "Understood."], [recorder("cancel_order", "L2")[0]])
    task = await decide(reach, await reach.run("Cancel the order."), "deny")
    assert (task.result, reminders(reach)) == ("Understood.", [])
