"""What the model is sent: which tools, how much of a result, and what goes with a request."""

import json

import pytest

from agentreach import Principal, Tool
from agentreach.core.messages import RawCall
from agentreach.testing import call
from tests.registry.shop import plain, shop
from tests.support.tasks import decide, endings, offered, recorder, told, until

KEYWORDS = {"keywords_only": True}
ROUTED = KEYWORDS | {"max_listed_tools": 10}


def requests_of(reach):
    return reach.runtime.model().requests


@pytest.mark.parametrize(
    ("count", "words", "window", "is_routed"),
    [
        (40, 300, 128_000, False),
        (41, 300, 128_000, True),
        (80, 10, 128_000, False),
        (101, 1, 1_000_000, True),
        (13, 50, 8000, False),
        (13, 300, 8000, True),
    ],
)
async def test_every_tool_is_listed_while_they_fit(open_reach, count, words, window, is_routed):
    tools = [plain(f"set_{n}", description="word " * words, risk="L1") for n in range(count)]
    reach = await open_reach(["No."], tools, routing=KEYWORDS, limits={"context_tokens": window})
    await reach.run("How many are there?")
    listed = [name for name in offered(reach) if name.startswith("set_")]
    assert (len(listed), "find_tools" in offered(reach)) == (5 if is_routed else count, is_routed)


async def test_a_pinned_tool_is_listed_whatever_is_asked(open_reach):
    reach = await open_reach(["No."], shop(convert_currency={"pinned": True}), routing=ROUTED)
    await reach.run("Track my parcel")
    assert offered(reach)[:2] == ["convert_currency", "track_parcel"]


async def test_all_tasks_and_people_share_the_system_text_and_the_tools(open_reach, clock):
    reach = await open_reach(['{"a": 1}'], shop(), instructions="Be brief.")
    await reach.memory.add("buyer", "Prefers 万元.")
    await reach.run("Hello.")
    clock.advance(86400)
    await reach.run("每天提醒我，记住", principal="buyer", session="s", output={"type": "object"})
    first, second = requests_of(reach)
    assert (first.system, first.tools) == (second.system, second.tools)
    assert {"wait", "remember", "create_schedule", "fetch_more", "ask_user"} <= set(offered(reach, 0))


async def test_the_model_is_told_the_time_the_zone_and_who_asks(open_reach, clock):
    clock.advance(1_803_943_801 - clock())  # a second after 23:30 UTC on 1 March 2027
    reach = await open_reach(
        ["一", "二", call("send"), "三"], [recorder(risk="L2")[0]], timezone="Asia/Shanghai"
    )
    await reach.run("昨天", principal="buyer", session="s")
    await reach.run("今天", principal="buyer", session="s")
    clock.advance(3600)
    waiting = await reach.run("发送", principal="buyer", session="s")
    clock.advance(3600)
    await decide(reach, waiting, "approve")
    assert [message.text for message in requests_of(reach)[2].messages[::2]] == [
        "(Context: now Tuesday 2027-03-02 07:30+08:00 Asia/Shanghai, asked by buyer)\n\n昨天",
        "今天",
        "(Context: now 08:30)\n\n发送",
    ]
    assert told(reach)[-1]["now"] == "Tuesday 2027-03-02 09:30+08:00 Asia/Shanghai"


async def test_a_time_to_wait_for_is_in_the_zone_that_the_model_was_told(open_reach, clock):
    clock.advance(1_803_943_800 - clock())
    reach = await open_reach([call("wait", until="2027-03-02T09:00")], timezone="Asia/Shanghai")
    task_id = await reach.submit("九点再看")
    assert (await until(lambda: reach.waits()))[0].deadline == 1_803_943_800 + 90 * 60
    await reach.cancel(task_id)


async def test_a_new_memory_goes_with_the_next_request_and_an_erased_one_leaves_the_session(open_reach):
    reach = await open_reach([call("remember", fact="用万元"), "好。", "二", "三"])
    await reach.run("记住", session="s")
    await reach.run("再问", session="s")
    await reach.memory.erase("operator")
    await reach.run("又问", session="s")
    _, saved, told_of_it, erased = requests_of(reach)
    assert told_of_it.messages[:3] == saved.messages and "用万元" in told_of_it.messages[-1].text
    assert "用万元" not in erased.messages[4].text
    assert (told_of_it.prefix_changed_at, erased.prefix_changed_at) == (0, 6)


async def test_a_call_through_reach_call_tool_is_checked_as_the_tool_that_it_names(open_reach):
    send, runs = recorder(risk="L2")
    script = [
        call("reach_call_tool", name="closed"),
        call("reach_call_tool", name="send", to="ops"),
        call("reach_call_tool", name="reach_call_tool", arguments={"name": "send"}),
        RawCall("", "reach_call_tool", '{"name": "send", "arguments": {"id": 12345678901234567890123}}'),
        call("reach_call_tool", name="send", arguments='{"id": 2}'),
        "Fine.",
    ]
    reach = await open_reach(script, [send, plain("closed", roles=["finance"])])
    task = await reach.run("Go.", principal=Principal("buyer"))
    assert (task.waits[0].tool, runs) == ("send", [])
    task = await decide(reach, await decide(reach, task, "approve"), "approve")
    assert [entry.code for entry in task.receipt] == ["role", "param_error", "param_error", "ok", "ok"]
    assert runs == [{"id": 12345678901234567890123}, {"id": 2}]
    assert '"arguments"' in told(reach)[1]["message"]


async def test_a_follow_up_is_routed_by_the_conversation(open_reach):
    script = [
        "Shall I convert the amount to another currency?",
        call("reach_call_tool", name="convert_currency"),
        "7.",
    ]
    reach = await open_reach(script, shop(), routing=ROUTED)
    await reach.run("Hello", session="s")
    task = await reach.run("Yes, please", session="s")
    first, second, _ = requests_of(reach)
    assert first.tools == second.tools and "convert_currency" not in offered(reach, 0)
    assert "Convert an amount between currencies" in second.messages[-1].text
    assert "book_room" not in second.messages[-1].text
    assert endings(task) == [("convert_currency", "success")]


@pytest.mark.parametrize("query", ["launch rockets to Mars", "给猫洗澡"])
async def test_find_tools_says_when_nothing_fits(open_reach, query):
    reach = await open_reach([call("find_tools", query=query), "I cannot."], shop(), routing=ROUTED)
    await reach.run("Go.")
    assert told(reach)[0]["data"].startswith("No tool fits") and offered(reach, 0) == offered(reach, 1)


@pytest.mark.parametrize(
    ("rows", "width", "window", "is_whole"),
    [(20, 600, 128_000, True), (20, 600, 8000, False), (20, 900, 128_000, False), (500, 1, 128_000, False)],
)
async def test_a_few_records_are_shown_whole_where_the_window_has_room(
    open_reach, rows, width, window, is_whole
):
    records = [{"id": f"F{n}", "legs": "x" * width} for n in range(rows)]
    tools = [Tool(name="search", handler=lambda: records, risk="L0")]
    reach = await open_reach([call("search"), "Seen."], tools, limits={"context_tokens": window})
    await reach.run("Search.")
    assert (f"F{rows - 1}" in json.dumps(told(reach)[0].get("data"))) == is_whole


@pytest.mark.parametrize(("rows", "is_whole"), [(99, True), (100, False)])
async def test_many_records_are_summarised_inside_an_envelope_too(open_reach, rows, is_whole):
    page = {"body": {"items": [{"id": f"F{n}", "legs": "x" * 80} for n in range(rows)]}}
    tools = [Tool(name="search", handler=lambda: page, risk="L0")]
    reach = await open_reach([call("search"), "Seen."], tools, limits={"context_tokens": 128_000})
    await reach.run("Search.")
    assert ("F98" in json.dumps(told(reach)[0].get("data"))) == is_whole
