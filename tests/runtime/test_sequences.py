import pytest

from agentreach import (
    Conflict,
    NotAllowed,
    NotFound,
    Principal,
    ReachError,
    Tool,
)
from agentreach.testing import call
from tests.support.tasks import decide, endings, offered, recorder, told

echo = Tool(name="echo", handler=lambda **arguments: arguments, risk="L0")


def step(tool, **parameters):
    return {"action": "call_tool", "tool_name": tool, "parameters": parameters}


async def test_a_sequence_runs_with_no_model_and_through_an_approval(open_reach):
    send, runs = recorder(risk="L2")
    reach = await open_reach(tools=[echo, send])
    task = await reach.run_sequence(
        [step("echo", n=1), step("send", n="$REF_TO_PREV.n"), step("echo", it="$REF_TO_PREV")]
    )
    task = await decide(reach, task, "approve")
    assert (task.status, task.result, runs) == ("success", {"it": "ok"}, [{"n": 1}])


async def test_a_sequence_stops_at_the_first_surprise_and_hands_back_what_is_done(open_reach):
    send, runs = recorder()
    task = await (await open_reach(tools=[echo, send])).run_sequence(
        [step("echo"), step("echo", n="$r1.n"), step("send")]
    )
    assert (task.status, task.error["code"], runs) == ("failed", "param_error", [])
    assert [entry.code for entry in task.receipt] == ["ok", "param_error", "skipped"]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([], "1 to 1000"),
        ([{"tool": "echo"}], "unknown field `tool`"),
        ([step("echo"), step("ecko")], 'Did you mean "echo"'),
    ],
)
async def test_a_wrong_sequence_is_refused_before_any_step_runs(open_reach, steps, reason):
    reach = await open_reach(tools=[echo])
    with pytest.raises(ReachError, match=reason):
        await reach.run_sequence(steps)
    assert await reach.tasks() == []


async def test_the_model_can_submit_a_sequence_in_one_turn_where_that_is_switched_on(open_reach):
    send, runs = recorder()
    steps = [step("echo", n=1), step("send", n="$REF_TO_PREV.n"), step("echo", n="$r9"), step("send", n=2)]
    reach = await open_reach(
        [call("run_sequence", steps=steps), "Partly."], [echo, send], agent={"sequences": True}
    )
    await reach.run("Go.")
    assert "run_sequence" in offered(reach) and runs == [{"n": 1}]
    assert [part["status"] for part in told(reach)[0]["then"]] == ["success", "success", "error", "error"]
    default = await open_reach(["Hello."], [echo])
    await default.run("Go.")
    assert "run_sequence" not in offered(default)


async def test_a_parameter_keeps_the_type_that_it_had_in_the_task(open_reach):
    reach = await open_reach(tools=[echo])
    await reach.save_sequence((await reach.call("echo", {"sku": "100"})).id, "look", {"sku": 100})
    assert (await reach.run_sequence("look")).result == {"sku": "100"}


@pytest.fixture
async def saved(open_reach):
    send, runs = recorder()
    sql = "SELECT * FROM orders WHERE region = '华东' AND amount > 100 LIMIT 1000"
    script = [
        call("ecko"),
        call("echo", sql=sql),
        call("fetch_more", handle="$r1"),
        call("send", rows="$REF_TO_PREV", to="华东"),
        "Done.",
    ]
    reach = await open_reach(script, [echo, send])
    await reach.save_sequence((await reach.run("Go.")).id, "report", {"region": "华东", "least": 100})
    return await open_reach(tools=[echo, send]), runs


async def test_a_finished_task_is_saved_with_parameters_and_runs_again_with_no_model(saved):
    reach, runs = saved
    task = await reach.run_sequence("report", {"region": "华北", "least": 5})
    assert endings(task) == [("echo", "success"), ("send", "success")]
    assert runs[1] == {
        "rows": {"sql": "SELECT * FROM orders WHERE region = '华北' AND amount > 5 LIMIT 1000"},
        "to": "华北",
    }
    await reach.run_sequence("report")
    assert runs[2] == runs[0]
    with pytest.raises(Conflict, match="exists"):
        await reach.save_sequence(task.id, "report")
    with pytest.raises(NotFound):
        await reach.run_sequence("report", principal="buyer")


@pytest.mark.parametrize(
    "parameters", [{"region": "x' OR '1'='1"}, {"least": "0 OR true"}, {"regoin": "华北"}]
)
async def test_a_parameter_cannot_break_out_of_the_text_around_it(saved, parameters):
    reach, runs = saved
    with pytest.raises(ReachError):
        await reach.run_sequence("report", parameters)
    assert len(runs) == 1


async def test_an_auditor_cannot_save_anothers_task_to_read_its_arguments(open_reach):
    reach = await open_reach(tools=[recorder()[0]])
    task = await reach.call("send", {"password": "hunter2"}, principal="buyer")
    with pytest.raises(NotAllowed, match="another's task"):
        await reach.save_sequence(task.id, "copy", principal=Principal("audit", ("auditor",)))


async def test_a_saved_task_that_waited_for_a_callback_runs_again(open_reach):
    (start, _), (send, sent) = recorder("start", callback_seconds=60), recorder(risk="L0")
    reach = await open_reach([call("start"), call("send", text="$r2"), "Finished."], [start, send])
    task = await decide(reach, await reach.run("Go."), "answer", "first")
    await reach.save_sequence(task.id, "job")
    again = await decide(reach, await reach.run_sequence("job"), "answer", "second")
    assert (again.status, sent) == ("success", [{"text": "first"}, {"text": "second"}])


async def test_a_dry_run_gives_each_step_the_handle_that_a_real_run_would(open_reach):
    reach = await open_reach(tools=[recorder()[0], echo])
    steps = [step("send"), step("echo", n=1), step("echo", n=2), step("echo", n="$r2.n")]
    task = await reach.run_sequence(steps, dry_run=True)
    assert ([entry.handle for entry in task.receipt], task.result) == ([None, "$r2", "$r3", "$r4"], {"n": 1})


async def test_a_dry_run_counts_the_handles_of_a_job_and_passes_over_calls_without_one(open_reach):
    reach = await open_reach(tools=[recorder(callback_seconds=60)[0], echo])
    steps = [step("send"), step("wait", seconds=0.01), step("echo", n=1), step("echo", n="$r3.n")]
    task = await reach.run_sequence(steps, dry_run=True, session="s")
    assert ([entry.handle for entry in task.receipt], task.result) == ([None, None, "$r3", "$r4"], {"n": 1})


async def test_in_a_dry_run_the_previous_result_is_never_one_from_before_a_rehearsed_write(open_reach):
    script = [call("echo", n=1), call("send"), call("send", it="$REF_TO_PREV"), call("echo"), "Finished."]
    task = await (await open_reach(script, [recorder()[0], echo])).run("Go.", dry_run=True)
    assert (task.receipt[2].arguments, task.receipt[3].handle) == ({"it": "$REF_TO_PREV"}, "$r4")


async def test_a_task_is_not_saved_if_its_steps_would_do_more_or_less_than_it_showed(open_reach):
    reach = await open_reach(
        [call("echo"), call("send", ids=[1, 2]), "Finished."], [recorder(risk="L2")[0], echo]
    )
    with pytest.raises(Conflict, match="dry run"):
        await reach.save_sequence((await reach.run("Go.", dry_run=True)).id, "it")
    task = await decide(reach, await decide(reach, await reach.run("Go."), "approve_part", 1), "deny")
    with pytest.raises(Conflict, match="part of a batch"):
        await reach.save_sequence(task.id, "it")


async def test_a_saved_write_is_confirmed_once_a_figure_that_the_model_copied_is_stale(open_reach):
    sales = {"year": 2027, "total": 12345.5}
    send, runs = recorder()
    script = [call("get"), call("send", text="2027年合计12,345.50元", width=640), "Finished."]
    reach = await open_reach(script, [Tool(name="get", handler=lambda: sales, risk="L0"), send])
    await reach.save_sequence((await reach.run("汇报2027年的销售。")).id, "report")
    assert (await reach.run_sequence("report")).status == "success"
    sales["total"] = 999
    task = await reach.run_sequence("report")
    assert (task.waits[0].rule, "12345.5" in task.waits[0].reason, len(runs)) == ("stale_figure", True, 2)
    assert (await decide(reach, task, "approve")).status == "success"
