from datetime import UTC, datetime, timedelta

import pytest

from agentreach import Conflict, NotFound, Principal, ReachError
from agentreach.testing import call
from tests.support.tasks import decide, offered, recorder, until

DAILY = {"daily": {"cron": "0 9 * * *", "timezone": "Asia/Shanghai", "task": "Post the report."}}
SCRIPT = [call("send"), "Finished."]


def set_to(clock, time):
    clock.advance(datetime.fromisoformat(time).timestamp() - clock())


async def tasks_after_a_start_at(time, new_reach, clock, triggers=DAILY, risk="L0"):
    set_to(clock, time)
    async with new_reach(SCRIPT, [recorder(risk=risk)[0]], triggers=triggers) as reach:
        await reach.runtime.triggers.start_due()
        return [await reach.wait(line.id) for line in await reach.tasks()]


async def test_restarts_around_nine_in_shanghai_give_one_report(new_reach, clock):
    times = [
        "2027-03-01T00:58Z",
        "2027-03-01T00:59Z",
        "2027-03-01T01:00:00.5Z",
        "2027-03-01T01:01Z",
        "2027-03-02T00:59Z",
        "2027-03-02T01:01Z",
    ]
    assert [len(await tasks_after_a_start_at(time, new_reach, clock)) for time in times] == [0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize(("missed", "tasks"), [("run_once", 1), ("skip", 0)])
async def test_missed_runs_become_one_or_none(new_reach, clock, missed, tasks):
    triggers = {"daily": DAILY["daily"] | {"missed": missed}}
    await tasks_after_a_start_at("2027-03-01T00:00Z", new_reach, clock, triggers)
    assert len(await tasks_after_a_start_at("2027-03-09T05:00Z", new_reach, clock, triggers)) == tasks


@pytest.mark.parametrize(("overlap", "tasks"), [("wait", 1), ("allow", 2)])
async def test_a_run_waits_for_the_one_before_unless_they_may_overlap(new_reach, clock, overlap, tasks):
    triggers = {"often": {"cron": "* * * * *", "task": "Go.", "overlap": overlap}}
    for minute in range(3):
        started = await tasks_after_a_start_at(
            f"2027-03-01T00:0{minute}:30Z", new_reach, clock, triggers, "L1"
        )
    assert [task.status for task in started] == ["waiting"] * tasks


@pytest.mark.parametrize(
    ("start", "cron"), [("2027-03-13T12:00Z", "30 2 * * *"), ("2027-11-06T12:00Z", "30 1 * * *")]
)
async def test_a_daily_run_comes_once_on_the_night_that_the_clocks_change(open_reach, clock, start, cron):
    set_to(clock, start)
    triggers = {"nightly": {"cron": cron, "timezone": "America/New_York", "task": "Go.", "overlap": "allow"}}
    reach = await open_reach(["Finished."], triggers=triggers)
    for _ in range(24 * 4):
        await reach.runtime.triggers.start_due()
        clock.advance(900)
    assert len(await reach.tasks()) == 1


async def test_the_daily_report_goes_out_unattended_under_a_grant_and_waits_without_one(open_reach, clock):
    set_to(clock, "2027-03-01T00:00Z")
    send, runs = recorder()
    reach = await open_reach(SCRIPT, [send], triggers=DAILY)
    await reach.grants.create("send", trigger="daily", until=datetime(2027, 3, 2, tzinfo=UTC))
    await reach.runtime.triggers.start_due()
    reach.serve()
    clock.advance(3600)
    await until(lambda: runs)
    clock.advance(86400)
    assert ([wait.settler for wait in await until(reach.waits)], len(runs)) == (["approver"], 1)


async def test_a_one_off_schedule_runs_a_saved_sequence_with_no_model_as_its_owner(open_reach, clock):
    look, runs = recorder("look", "L0")
    reach, buyer = await open_reach(tools=[look]), Principal("buyer")
    await reach.save_sequence(
        (await reach.call("look", {"n": 1}, principal=buyer)).id, "look", {"n": 1}, principal=buyer
    )
    soon = datetime.now(UTC) + timedelta(hours=1)
    with pytest.raises(NotFound):
        await reach.schedules.create("once", at=soon, sequence="look")
    made = await reach.schedules.create(
        "once", at=soon, sequence="look", parameters={"n": 2}, principal=buyer
    )
    assert (made.name, made.next_runs) == ("buyer/once", [soon])
    clock.advance(3601)
    await reach.runtime.triggers.start_due()
    task = await reach.wait((await reach.tasks())[0].id)
    assert (task.principal, task.origin, runs[1:], await reach.schedules.list()) == (
        "buyer",
        "automatic",
        [{"n": 2}],
        [],
    )


async def test_schedules_are_their_owners(open_reach):
    reach, buyer = await open_reach(triggers=DAILY), Principal("buyer")
    await reach.schedules.create("daily", cron="0 8 * * *", task="Go.", principal=buyer)
    with pytest.raises(Conflict, match="exists"):
        await reach.schedules.create("daily", cron="0 7 * * *", task="Go.", principal=buyer)
    with pytest.raises(ReachError, match="has passed"):
        await reach.schedules.create("late", at="2020-01-01T09:00", task="Go.")
    with pytest.raises(NotFound):
        await reach.schedules.delete("buyer/daily", principal=Principal("seller"))
    with pytest.raises(Conflict, match=r"reach\.toml"):
        await reach.schedules.delete("daily")
    assert [schedule.name for schedule in await reach.schedules.list(principal=buyer)] == ["buyer/daily"]
    await reach.schedules.delete("daily", principal=buyer)
    assert [schedule.name for schedule in await reach.schedules.list()] == ["daily"]


async def test_the_agent_makes_a_schedule_once_it_is_confirmed_with_a_preview(open_reach, clock):
    set_to(clock, "2027-03-01T02:00Z")
    making = call("create_schedule", name="日报", task="发日报", cron="0 9 * * *", timezone="Asia/Shanghai")
    reach = await open_reach([making, "好的。"])
    task = await reach.run("每天九点发日报", principal="buyer")
    assert "create_schedule" in offered(reach) and await reach.schedules.list() == []
    assert task.waits[0].preview["next_runs"][0] == "2027-03-02T09:00:00+08:00"
    await decide(reach, task, "approve")
    assert [schedule.name for schedule in await reach.schedules.list()] == ["buyer/日报"]


async def test_a_time_that_was_only_just_configured_has_missed_nothing(new_reach, clock):
    await tasks_after_a_start_at("2027-03-01T02:00Z", new_reach, clock)
    earlier = {"daily": DAILY["daily"] | {"cron": "0 11 * * *"}}
    assert await tasks_after_a_start_at("2027-03-01T05:00Z", new_reach, clock, earlier) == []
    assert len(await tasks_after_a_start_at("2027-03-02T05:00Z", new_reach, clock, earlier)) == 1
