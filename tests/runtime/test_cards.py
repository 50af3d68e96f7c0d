import asyncio
import itertools
import signal
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import (
    Agent,
    AlreadySettled,
    File,
    NotFound,
    Principal,
    Reach,
    ReachError,
    Table,
    Tool,
    ToolError,
    tool,
)
from agentreach.execution import befores
from agentreach.execution.previews import MAX_ASKED_AGAIN
from agentreach.testing import ScriptedModel, call
from tests.support.processes import die, exit_code, note, noted, spawn
from tests.support.tasks import decide, recorder, told

LEAD = Principal("lead", ("approver",))


class Stock:
    def __init__(self, extra=dict):
        self.levels = {f"茶-{n}": 10 for n in range(30)}
        self.runs = []

        def preview(sku, by):
            if sku not in self.levels:
                raise ToolError(f"There is no {sku}.")
            return {
                "before": {"sku": sku, "level": self.levels[sku], **extra()},
                "after": self.levels[sku] + by,
            }

        @tool(risk="L2", preview=preview)
        def adjust(sku: str, by: int) -> None:
            self.runs.append((sku, by))
            self.levels[sku] += by

        self.tool = adjust


def one_each(count=30):
    return [[call("adjust", sku=f"茶-{n}", by=1) for n in range(count)], "Finished."]


async def approve_card(reach, task, **options):
    await reach.decide(await reach.card(task.waits[0].id), "approve", **options)
    return await reach.wait(task.id)


async def test_thirty_calls_are_one_card_and_one_decision_with_some_left_out(open_reach):
    stock = Stock()
    reach = await open_reach(one_each(), [stock.tool])
    task = await reach.run("补货。", principal="buyer")
    [card] = await reach.cards(principal=LEAD)
    assert (card.request, card.waits) == ("补货。", task.waits)
    left_out = [task.waits[n].id for n in (0, 17)]
    task = await approve_card(reach, task, leave_out=left_out, reason="停产", principal=LEAD)
    assert (task.status, stock.runs) == ("success", [(f"茶-{n}", 1) for n in range(1, 30) if n != 17])
    assert "停产" in told(reach)[17]["message"]


def counting(folder, fatal=None):
    def add(n: int) -> None:
        note(folder, str(n))
        if n == fatal:
            die()

    adding = Tool(name="add", handler=add, risk="L2", preview=lambda: {"before": len(noted(folder))})
    return Reach(ScriptedModel([call("add", n=n) for n in range(9)], "Finished."), [adding], folder=folder)


async def approve_and_die(folder):
    async with counting(folder, fatal=4) as reach:
        await approve_card(reach, await reach.run("Go."))


async def test_a_kill_in_the_middle_of_a_card_repeats_no_call_and_no_question(tmp_path):
    assert await exit_code(spawn(approve_and_die, tmp_path)) == -signal.SIGKILL
    async with counting(tmp_path) as reach:
        [task] = await reach.resume()
        assert [wait.kind for wait in task.waits] == ["outcome"]
        assert (await decide(reach, task, "done")).status == "success"
    assert noted(tmp_path) == list("012345678")


async def test_a_number_named_to_makes_no_message_of_a_call(open_reach):
    reach = await open_reach(
        [[call("set_stock", sku=f"茶-{n}", to=n) for n in range(9)]], [recorder("set_stock", "L2")[0]]
    )
    assert len((await reach.run("补货")).waits) == 9


async def test_of_two_decisions_on_a_card_one_counts_whole(open_reach):
    stock = Stock()
    reach = await open_reach(one_each(4), [stock.tool])
    task = await reach.run("Go.")
    card = await reach.card(task.waits[2].id)
    clicks = [reach.decide(card, "approve", leave_out=[wait.id]) for wait in task.waits[:2]]
    endings = await asyncio.gather(*clicks, return_exceptions=True)
    await reach.wait(task.id)
    assert isinstance(endings[1 - endings.index(None)], AlreadySettled)
    assert stock.runs == [(f"茶-{n}", 1) for n in range(4) if n != endings.index(None)]


async def test_a_decision_that_cannot_cover_all_its_calls_covers_none(open_reach):
    reach = await open_reach(one_each(3), [Stock().tool])
    task = await reach.run("Go.")
    card = await reach.card(task.waits[0].id)
    with pytest.raises(ReachError, match="not one of"):
        await reach.decide(card, "approve", leave_out=["c2"])
    await reach.settle(task.waits[2].id, "deny")
    with pytest.raises(AlreadySettled):
        await reach.decide(card, "approve")
    assert (await reach.wait(task.id)).waits == task.waits[:2]


async def test_cards_are_paged_whole_and_hold_one_tool_each(open_reach):
    turn = [call(name, n=n) for n in range(5) for name in ("send", "drop")]
    reach = await open_reach([turn], [recorder(name, "L2")[0] for name in ("send", "drop")])
    await reach.run("Go.")
    [first] = await reach.cards(limit=1)
    [second] = await reach.cards(after=first.place)
    assert sorted([it.tool for it in card.waits] for card in (first, second)) == [["drop"] * 5, ["send"] * 5]


async def test_calls_that_pass_the_record_cap_reach_the_approver_as_one_card(open_reach):
    ship, runs = recorder("ship", "L2", affects=lambda: 5)
    reach = await open_reach([[call("ship", n=n) for n in range(30)], "Finished."], [ship])
    task = await approve_card(reach, await reach.run("Go.", principal="buyer"), principal="buyer")
    assert (len(runs), [len(card.calls) for card in await reach.cards()]) == (20, [10])
    assert ((await approve_card(reach, task, principal=LEAD)).status, len(runs)) == ("success", 30)


async def test_a_card_is_fresh_and_a_stale_one_approves_nothing_that_it_did_not_show(open_reach):
    stock = Stock()
    reach = await open_reach(tools=[stock.tool])
    task = await reach.call("adjust", {"sku": "茶-1", "by": 1})
    stock.levels["茶-1"] = 5
    stale = await reach.card(task.waits[0].id)
    assert stale.waits[0].preview["before"]["level"] == 5
    stock.levels["茶-1"] = 6
    await reach.card(task.waits[0].id)  # someone else looks
    await reach.decide(stale, "approve")
    task = await reach.wait(task.id)
    assert (task.waits[0].rule, task.waits[0].preview["after"], stock.runs) == ("preview_changed", 7, [])
    stock.levels["茶-1"] = 7
    assert ((await approve_card(reach, task)).status, stock.levels["茶-1"]) == ("success", 8)


@pytest.mark.parametrize("edit", [None, {"sku": "茶-1", "by": 2}])
async def test_settling_by_id_approves_the_preview_that_the_wait_holds(open_reach, edit):
    stock = Stock()
    reach = await open_reach(tools=[stock.tool])
    task = await reach.call("adjust", {"sku": "茶-1", "by": 1})
    stock.levels["茶-1"] = 5
    task = await decide(reach, task, "approve", edit)
    assert (task.status, stock.runs) == ("waiting", [])
    await decide(reach, task, "approve")
    assert stock.runs == [("茶-1", 2 if edit else 1)]


@pytest.mark.parametrize("reading", [time.time, time.time_ns, itertools.count().__next__, None])
async def test_a_reading_in_before_is_no_change_and_hides_none(open_reach, clock, reading):
    stock = Stock(lambda: {"at": reading() if reading else f"{datetime.fromtimestamp(clock()):%H:%M:%S}"})
    reach = await open_reach(tools=[stock.tool])
    tasks = [await reach.call("adjust", {"sku": sku, "by": 1}) for sku in ("茶-1", "茶-2")]
    stock.levels["茶-2"] = 0
    clock.advance(600)
    assert [(await decide(reach, task, "approve")).status for task in tasks] == ["success", "waiting"]


async def test_a_stored_time_that_was_recent_when_the_call_asked_is_no_change(open_reach, clock):
    made = datetime.fromtimestamp(clock()).isoformat()
    reach = await open_reach(tools=[Stock(lambda: {"made": made}).tool])
    task = await reach.call("adjust", {"sku": "茶-1", "by": 1})
    clock.advance(600)
    assert (await decide(reach, task, "approve")).status == "success"


async def test_a_before_that_never_stands_still_ends_in_a_card_that_says_so(open_reach):
    stock = Stock()
    reach = await open_reach(tools=[stock.tool])
    task = await reach.call("adjust", {"sku": "茶-1", "by": 1})
    for _ in range(MAX_ASKED_AGAIN + 1):
        reason = task.waits[0].reason
        stock.levels["茶-1"] += 1
        task = await decide(reach, task, "approve")
    assert task.status == "success" and "whatever changes next" in reason


@pytest.mark.parametrize("by_id", [False, True])
async def test_calls_that_change_each_others_before_are_not_asked_again(open_reach, by_id):
    stock = Stock()
    reach = await open_reach(
        [[call("adjust", sku="茶-1", by=n) for n in range(1, 9)], "Finished."], [stock.tool]
    )
    task = await reach.run("Go.")
    for _ in range(8 if by_id else 1):
        task = await (decide(reach, task, "approve") if by_id else approve_card(reach, task))
    assert (task.status, stock.levels["茶-1"]) == ("success", 46)


async def test_the_calls_of_a_card_that_others_changed_ask_again_together(open_reach):
    stock = Stock()
    reach = await open_reach(one_each(8), [stock.tool])
    task = await reach.run("Go.")
    card = await reach.card(task.waits[0].id)
    stock.levels |= {"茶-3": 11, "茶-6": 11}  # as the card's own calls would leave them
    await reach.decide(card, "approve")
    task = await reach.wait(task.id)
    [again] = await reach.cards()
    assert ([it.arguments["sku"] for it in again.waits], len(stock.runs)) == (["茶-3", "茶-6"], 3)
    assert ((await approve_card(reach, task)).status, len(stock.runs)) == ("success", 8)


async def test_a_change_by_others_between_two_calls_on_one_record_asks_again(open_reach):
    stock = Stock()
    reach = await open_reach([[call("adjust", sku="茶-1", by=n) for n in (1, 2)], "Finished."], [stock.tool])
    task = await decide(reach, await reach.run("Go."), "approve")
    stock.levels["茶-1"] = 99
    assert (await decide(reach, task, "approve")).waits[0].rule == "preview_changed"


async def test_an_edit_that_the_preview_refuses_leaves_the_wait_open(open_reach):
    stock = Stock()
    reach = await open_reach(tools=[stock.tool])
    task = await reach.call("adjust", {"sku": "茶-1", "by": 1})
    with pytest.raises(ReachError, match="There is no 咖啡"):
        await reach.settle(task.waits[0].id, "approve", {"sku": "咖啡", "by": 1})
    task = await decide(reach, task, "approve", {"sku": "茶-2", "by": 3})
    assert (task.status, stock.runs) == ("success", [("茶-2", 3)])


async def test_an_approver_reads_all_the_data_of_a_wait_and_nothing_else_of_its_task(open_reach, tmp_path):
    rows = [{"id": n, "name": f"客户{n}"} for n in range(900)]

    @tool(risk="L2")
    def send(table: Table, part: list[dict], ids: list[int], files: list[File]) -> None: ...

    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.txt").write_text("totals")
    reads = [
        Tool(name="rows", handler=lambda: rows, risk="L0"),
        Tool(name="both", handler=lambda: {"items": rows[:400], "salaries": [1]}, risk="L0"),
    ]
    sending = call("send", table="$r1", part="$r2.items", ids=list(range(50)), files=["a.txt"])
    reach = await open_reach([call("rows"), call("both"), sending], [send, *reads], folders=["out"])
    task = await reach.run("Send.", principal="buyer")
    wait_id = task.waits[0].id
    [shown] = (await reach.card(wait_id, principal=LEAD)).calls
    assert {it.name: it.rows for it in shown.data} == {"table": 900, "part": 400, "ids": 50, "files.0": None}
    assert list(await reach.wait_data(wait_id, "table", principal=LEAD)) == rows
    assert list(await reach.wait_data(wait_id, "part", principal=LEAD)) == rows[:400]
    assert (await reach.wait_data(wait_id, "files.0", principal=LEAD)).read_bytes() == b"totals"
    for refused in (
        reach.wait_data(wait_id, "$r2", principal=LEAD),
        reach.result(task.id, "$r2", principal=LEAD),
        reach.wait_data(wait_id, "table", principal="seller"),
        reach.card(wait_id, principal="seller"),
    ):
        with pytest.raises(NotFound):
            await refused
    (tmp_path / "out/a.txt").write_text("salaries")
    with pytest.raises(ReachError, match="has changed"):
        await reach.wait_data(wait_id, "files.0", principal=LEAD)


async def test_the_card_of_an_agents_call_shows_the_persons_request(open_reach):
    clerk = Agent(name="clerk", description="Sends.", instructions="Send.", tools=["send"])
    reach = await open_reach([call("clerk", task="Send it."), call("send")], [recorder(risk="L2")[0], clerk])
    card = await reach.card((await reach.run("Tell the supplier.")).waits[0].id)
    assert (card.request, card.agent_request) == ("Tell the supplier.", "Send it.")


async def test_sql_changes_of_one_card_may_overlap(open_reach, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.executescript(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, n); INSERT INTO t VALUES (1, 5), (2, 5), (3, 5)"
        )
    changes = [
        "UPDATE t SET n = 6 WHERE id < 3",
        "DELETE FROM t WHERE id = 2",
        "UPDATE t SET n = n * 2 WHERE id > 0",
    ]
    connector = {"type": "sql", "url": f"sqlite:///{tmp_path}/shop.db", "allow_changes": True}
    script = [[call("submit_db_change", sql=sql) for sql in changes], "Finished."]
    reach = await open_reach(script, connectors={"sql": connector})
    await approve_card(reach, await reach.run("Go."))
    assert [it["data"]["rows_changed"] for it in told(reach)] == [2, 1, 2]


async def test_two_people_each_decide_a_card_once(open_reach):
    stock = Stock()
    rules = [{"tool": "adjust", "then": "approve", "approvals": 2}]
    reach = await open_reach(one_each(), [stock.tool], policy={"rules": rules})
    task = await reach.run("Go.", principal="buyer")
    task = await approve_card(reach, task, leave_out=[task.waits[0].id], principal=LEAD)
    assert ([len(card.calls) for card in await reach.cards()], stock.runs) == ([29], [])
    task = await approve_card(reach, task, principal=Principal("other", ("approver",)))
    assert (task.status, len(stock.runs)) == ("success", 29)


@given(
    st.lists(st.dictionaries(st.text(max_size=3), st.integers(0, 10**6) | st.text("a茶:", max_size=4))),
    st.randoms(),
)
def test_a_fingerprint_ignores_the_order_of_rows_and_no_row(rows, random):
    def of(before):
        return befores.fingerprint({"before": before}, (), [1.8e9], None)

    assert befores.is_same(of(rows), of(random.sample(rows, len(rows))))
    assert not rows or not befores.is_same(of(rows), of(rows[1:]))


async def test_every_row_of_a_sql_change_is_shown_and_watched(open_reach, tmp_path):
    db = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    db.execute("CREATE TABLE stock (id INTEGER PRIMARY KEY, level INTEGER)")
    db.execute(
        "WITH n(id) AS (SELECT 1 UNION SELECT id + 1 FROM n LIMIT 3000) INSERT INTO stock SELECT id, 5 FROM n"
    )
    url = f"sqlite:///{tmp_path}/shop.db"
    reach = await open_reach(connectors={"sql": {"type": "sql", "url": url, "allow_changes": True}})
    task = await reach.call("submit_db_change", {"sql": "UPDATE stock SET level = 0 WHERE level > 0"})
    after = await reach.wait_data(task.waits[0].id, "preview.after")
    assert list(after) == [{"id": n, "level": 0} for n in range(1, 3001)]
    db.execute("INSERT INTO stock VALUES (3001, 7)")
    task = await decide(reach, task, "approve")
    assert (task.waits[0].rule, task.waits[0].records) == ("preview_changed", 3001)
    assert (await decide(reach, task, "approve")).result["rows_changed"] == 3001
    db.close()


async def test_a_change_by_others_to_a_value_that_another_field_has_asks_again(open_reach):
    stock = Stock(lambda: {"reserved": 0})
    reach = await open_reach(one_each(2), [stock.tool])
    task = await decide(reach, await reach.run("Go."), "approve")
    stock.levels["茶-1"] = 0
    assert [it.rule for it in (await decide(reach, task, "approve")).waits] == ["preview_changed"]
