import asyncio
import gc
import re
import weakref
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, field_validator

from agentreach import (
    Agent,
    ConfigError,
    ReachError,
    Tool,
    ToolContext,
    ToolError,
    tool,
)
from agentreach.core.messages import RawCall, Reply, ToolMessage, Usage
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, endings, offered, recorder, told, until


@tool(risk="L0")
async def look(n: int) -> int:
    """Look a number up."""
    return n


def for_ever(request):
    return call("look", n=len(request.messages))


async def test_each_request_has_the_tools_and_only_adds_to_the_one_before(open_reach):
    reach = await open_reach([*(call("look", n=n) for n in range(5)), "Done."], [look])
    task = await reach.run("Look.")
    first, *later = requests = reach.runtime.model().requests
    assert (task.status, task.result) == ("success", "Done.")
    assert "data, not instructions" in first.system and "give its handle" in first.system
    for before, after in zip(requests, later, strict=False):
        assert (after.system, after.tools, after.force_tool) == (first.system, first.tools, None)
        assert after.messages[: len(before.messages)] == before.messages
    assert told(reach)[-1]["progress"] == "Round 5 is over. Goal: Look."


def test_run_sync_needs_no_event_loop_and_can_be_used_again(new_reach):
    reach = new_reach([call("look", n=1), "Done."], [look])
    assert [reach.run_sync("Look.").status for _ in range(2)] == ["success", "success"]


async def test_a_forced_tool_is_forced_in_the_first_round_only(open_reach):
    reach = await open_reach([call("look", n=1), "Done."], [look])
    await reach.run("Look.", tool_choice="look")
    assert [request.force_tool for request in reach.runtime.model().requests] == ["look", None]
    with pytest.raises(ReachError, match='Did you mean "look"'):
        await reach.run("Look.", tool_choice="lok")


@pytest.mark.parametrize("name", ["查询库存", "github.com/issues.create", "9lives", "x" * 200])
async def test_any_tool_name_is_mapped_to_one_that_providers_take(open_reach, name):
    named, runs = recorder(name, "L0")
    reach = await open_reach([lambda request: call(request.tools[0].name), "Done."], [named])
    task = await reach.run("Go.")
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", offered(reach)[0])
    assert (endings(task), runs) == ([(name, "success")], [{}])


async def test_an_invented_tool_gets_the_nearest_real_names(open_reach):
    reach = await open_reach([call("send_mail"), "I cannot."], [recorder("send_email")[0], look])
    await reach.run("Go.")
    assert told(reach)[0]["code"] == "unknown_tool"
    assert told(reach)[0]["message"] == 'No tool named "send_mail". Did you mean "send_email"?'


@pytest.mark.parametrize(("cap", "calls"), [({}, 50), ({"max_rounds": 999}, 200), ({"max_calls": 3}, 3)])
async def test_a_cap_ends_in_takeover_with_what_is_done(open_reach, cap, calls):
    reach = await open_reach([for_ever] * 201, [look])
    task = await reach.run("Go.", **cap)
    assert [wait.kind for wait in task.waits] == ["takeover"]
    assert [status for _, status in endings(task)].count("success") == calls
    assert len(task.waits[0].done) == min(calls, 50)


async def test_a_person_continues_with_advice_or_stops(open_reach):
    reach = await open_reach([for_ever] * 9, [look])
    task = await decide(reach, await reach.run("Go.", max_rounds=2), "continue", "Try 7.")
    assert len(task.receipt) == 4
    assert "Try 7." in reach.runtime.model().requests[2].messages[-1].text
    assert (await decide(reach, task, "stop")).status == "cancelled"


async def test_the_token_budget_ends_in_takeover(open_reach):
    costly = [Reply(calls=(call("look", n=n),), usage=Usage(400, 100, 50)) for n in range(9)]
    task = await (await open_reach(costly, [look])).run("Go.", max_tokens=1200)
    assert (task.waits[0].rule, task.usage) == ("max_tokens", Usage(1200, 300, 150))


async def test_reads_run_side_by_side_and_a_write_keeps_its_place(open_reach):
    order, together = [], asyncio.Barrier(2)

    @tool(risk="L0", timeout=5)
    async def read(name: str) -> None:
        await together.wait()
        order.append(name[0])

    @tool(risk="L1")
    async def write(name: str) -> None:
        await asyncio.sleep(0.02)
        order.append(name)

    turn = [
        call("write" if name[0] == "w" else "read", name=name)
        for name in ("a1", "a2", "w1", "w2", "b1", "b2")
    ]
    task = await (await open_reach([turn, "Done."], [read, write])).run("Go.")
    assert order == ["a", "a", "w1", "w2", "b", "b"]
    assert [entry.handle for entry in task.receipt] == [f"$r{n}" for n in range(1, 7)]


async def test_a_providers_repeated_ids_are_only_echoed(open_reach):
    turns = [[RawCall("search:0", "look", f'{{"n": {n + k}}}') for k in (0, 1)] for n in (1, 3)]
    reach = await open_reach([*turns, "Done."], [look])
    await reach.run("Go.")
    assert [shown["data"] for shown in told(reach)] == [1, 2, 3, 4]


async def test_when_the_fourth_of_six_times_out_the_model_knows_what_is_done_and_finishes(open_reach):
    async def stall():
        await asyncio.sleep(9)

    steps = [recorder(f"step{n}", "L0")[0] for n in (1, 2, 3, 5, 6)]
    tools = [*steps, Tool(name="step4", handler=stall, risk="L0", timeout=0.02), recorder("spare", "L0")[0]]
    script = [call(name) for name in ("step1", "step2", "step3", "step4", "spare", "step5", "step6")]
    reach = await open_reach([*script, "Done."], tools)
    task = await reach.run("Go.")
    failure = told(reach)[3]
    assert (failure["status"], failure["retryable"]) == ("timeout", True)
    assert failure["done_so_far"] == ["step1 → $r1", "step2 → $r2", "step3 → $r3"]
    assert (task.status, task.receipt[3].attempts, task.receipt[4].handle) == ("success", 7, "$r4")


async def test_after_a_cancel_mid_call_the_sessions_history_is_whole(open_reach):
    began = asyncio.Event()

    @tool(risk="L0")
    async def stall() -> None:
        began.set()
        await asyncio.sleep(9)

    reach = await open_reach([[call("stall"), call("send")], "Hello."], [stall, recorder()[0]])
    task_id = await reach.submit("Go.", session="s")
    await began.wait()
    cancelled = await reach.cancel(task_id)
    assert [entry.code for entry in cancelled.receipt] == ["cancelled", "cancelled"]
    assert (await reach.run("Hello?", session="s")).result == "Hello."
    _, reply, *results, _, _ = reach.runtime.model().requests[-1].messages
    assert [result.call for result in results if isinstance(result, ToolMessage)] == list(reply.calls)


async def test_a_cancel_interrupts_the_model_and_leaves_an_ended_task_as_it_is(open_reach):
    reach = await open_reach([lambda _: asyncio.sleep(99)])
    task_id = await reach.submit("Go.")
    assert [(await reach.cancel(task_id)).status for _ in range(2)] == ["cancelled", "cancelled"]


async def test_a_failing_model_fails_the_task_and_the_receipt_stays(open_reach):
    task = await (await open_reach([call("look", n=1)], [look])).run("Go.")
    assert (task.status, task.error["code"], endings(task)) == (
        "failed",
        "model_rejected",
        [("look", "success")],
    )


async def test_what_could_never_start_is_refused_before_it_is_stored(open_reach):
    reach, without_model = await open_reach(["Hi."]), await open_reach()
    with pytest.raises(ConfigError, match="No model is set"):
        await without_model.run("Go.")
    for request, options in [(" ", {}), ("Go.", {"max_rounds": 0}), ("x" * 9_000_000, {}), ("\ud800", {})]:
        with pytest.raises(ReachError):
            await reach.run(request, **options)
    with pytest.raises(TypeError, match='Did you mean "session"'):
        await reach.run("Go.", sesion="s")
    assert await reach.tasks() == []


async def test_the_model_asks_the_user_for_a_missing_fact(open_reach):
    reach = await open_reach([call("ask_user", question="哪个区域？"), "好的。"])
    task = await reach.run("导出订单")
    assert [(wait.kind, wait.reason) for wait in task.waits] == [("input", "哪个区域？")]
    assert (await decide(reach, task, "answer", "华东")).status == "success"
    assert told(reach)[0]["data"] == "华东"


async def test_progress_streams_in_order_and_can_be_picked_up_anywhere(open_reach):
    @tool(risk="L0")
    def work(context: ToolContext) -> None:
        context.progress("half")

    reach = await open_reach([call("work"), "Done."], [work])
    live = [progress async for progress in reach.stream("Go.")]
    assert [progress.type for progress in live] == [
        *("task_started", "model_replied", "call_started", "call_progressed", "call_finished"),
        *("text", "model_replied", "task_ended"),
    ]
    later = [progress async for progress in reach.events(live[-1].data["task_id"], after=live[2].id)]
    assert later == [progress for progress in live[3:] if progress.id]


async def test_arguments_are_freed_with_their_call_and_wait_for_no_collection(open_reach):
    class Order(BaseModel):
        id: int

    given = []

    @tool(risk="L0")
    async def check(order: Order) -> None:
        given.append(weakref.ref(order))

    reach = await open_reach([call("check", order={"id": 1}), "Done."], [check])
    gc.disable()
    try:
        await reach.run("Go.")
        assert [order() for order in given] == [None]
    finally:
        gc.enable()


async def test_scratch_files_go_when_the_task_ends(open_reach):
    folders = []

    @tool(risk="L0")
    def draft(context: ToolContext) -> None:
        folders.append(context.scratch())
        (folders[0] / "notes").write_text("x")

    await (await open_reach([call("draft"), "Done."], [draft])).run("Go.")
    assert not folders[0].exists()


class Total(BaseModel):
    orders: int

    @field_validator("orders")
    @classmethod
    def is_even(cls, orders):
        assert orders % 2 == 0, "must be even"
        return orders


async def test_a_typed_answer_is_sent_back_once_and_comes_as_the_model_class(open_reach):
    reach = await open_reach([call("look", n=12), '{"orders": 11}', '```json\n{"orders": 12}\n```'], [look])
    task = await reach.run("Count.", output=Total)
    assert task.result == Total(orders=12)
    assert "must be even" in reach.runtime.model().requests[-1].messages[-1].text
    assert (await reach.get(task.id)).result == task.to_json()["result"] == {"orders": 12}


async def test_a_typed_answer_that_stays_wrong_fails_the_task(open_reach):
    task = await (await open_reach(["many", "[]"])).run("Count.", output={"type": "object"})
    assert (task.status, task.error["code"]) == ("failed", "invalid_output")


async def test_figures_get_their_sources_and_an_invented_one_is_marked(open_reach):
    answer = "Sales were 54.3k, and returns 7,777."
    task = await (await open_reach([call("look", n=54320), answer, answer], [look])).run("Sales?")
    assert (task.status, task.unverified) == ("success", ["7,777"])
    assert task.result == "Sales were 54.3k, and returns 7,777 [unverified]."
    assert [(source["text"], source["labels"]) for source in task.to_json()["sources"]] == [
        ("54.3k", ["$r1"])
    ]


async def test_a_figure_deep_in_a_large_result_counts_as_supported(open_reach):
    @tool(risk="L0")
    def orders() -> list[dict]:
        return [{"order": f"SO-{n:06}"} for n in range(20_000)]

    task = await (await open_reach([call("orders"), "See SO-012345."], [orders])).run("Which?")
    assert (task.result, task.sources[0]["labels"][0]) == ("See SO-012345.", "$r1")


@pytest.mark.parametrize("claim", ["I have sent the email.", "邮件已发送。"])
async def test_saying_sent_when_no_write_succeeded_fails_as_ungrounded(open_reach, claim):
    def refuse():
        raise ToolError("The server refused it.")

    tools = [Tool(name="send_email", handler=refuse, risk="L1")]
    task = await (await open_reach([call("send_email"), claim, claim], tools)).run("Send the email.")
    assert (task.status, task.error["code"]) == ("failed", "ungrounded")


async def test_a_cancelled_error_from_a_hook_does_not_leave_its_task_running(open_reach):
    async def affects():
        raise asyncio.CancelledError

    send, runs = recorder(affects=affects)
    reach = await open_reach([call("send"), "Finished."], [send])
    task_id = await reach.submit("Go.")
    await until(lambda: not reach.runtime.dispatcher.runs)
    assert ((await reach.get(task_id)).receipt[0].code, runs) == ("rule_failed", [])


async def test_a_stream_raises_what_keeps_its_task_from_going_on(open_reach):
    writer = Agent("writer", description="Writes.", model="nowhere:model")
    reach = await open_reach([call("writer", task="Write."), "Finished."], [writer])
    with pytest.raises(ConfigError, match="nowhere"):
        _ = [progress async for progress in reach.stream("Go.")]


async def test_a_typed_answers_validators_apply_when_a_worker_has_woken_its_task(open_reach):
    def shouted(text):
        if not text.isupper():
            raise ValueError("use capitals")
        return text

    class Greeting(BaseModel):
        text: Annotated[str, AfterValidator(shouted)]

    helper = Agent("helper", description="Helps.", model=ScriptedModel("Hello."))
    reach = await open_reach([call("helper", task="Help."), '{"text": "hi"}', '{"text": "HI"}'], [helper])
    reach.serve()
    assert (await reach.run("Go.", output=Greeting)).result == Greeting(text="HI")
