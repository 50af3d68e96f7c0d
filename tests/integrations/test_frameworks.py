"""What holds for all three adapters, on the real packages. Only the model is scripted."""

import asyncio
import json
import subprocess
import sys
import time
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image

from agentreach import File, Principal, Reach, ToolError, tool
from agentreach.api.types import wire_name
from agentreach.core.errors import AlreadySettled, ConfigError, ReachError
from agentreach.core.principal import OPERATOR
from benchmarks.frameworks.script import Call
from benchmarks.frameworks.trials import CASES, MODULES
from tests.cli import desk


@pytest.fixture(params=MODULES)
def framework(request):
    return request.param


@pytest.fixture
def new_agent(framework, tmp_path):
    module = import_module(f"benchmarks.frameworks.{MODULES[framework]}")
    return lambda *arguments, **settings: module.Agent(tmp_path, *arguments, **settings)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        """Pay an invoice."""
        paid.append(amount)
        return f"paid {amount}"

    return pay


def payment(amount=5, call_id="call_1"):
    return Call(call_id, "pay", {"amount": amount})


def orders() -> list[dict]:
    """List the orders."""
    return [{"id": number, "金额": number} for number in range(5000)]


@pytest.mark.sqlite
def test_each_way_of_repeating_a_write_gives_one_write(framework):
    command = [sys.executable, "-m", "benchmarks.frameworks.trials", framework, "reach"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = {case.__name__: [{"writes": 1, "errors": []}] for case in CASES}
    assert json.loads(done.stdout) == expected, done.stderr


async def test_an_undeclared_tool_pauses_and_an_approval_on_their_side_counts_once(
    new_agent, open_reach, pay, paid
):
    reach = await open_reach()
    agent = new_agent([[payment()]], [pay], reach)
    stop = await agent.start("请付款")
    [wait] = await reach.waits()
    assert stop.is_paused and not paid
    assert (wait.tool, wait.risk, wait.arguments) == ("pay", "L2", {"amount": 5})
    assert (await agent.resume(stop.saved)).told == ["paid 5"]
    with pytest.raises(AlreadySettled):
        await reach.settle(wait.id, "approve")
    task = await reach.get(wait.task_id)
    assert (task.request, task.status, task.receipt[0].approved_by) == (
        "请付款",
        "success",
        wait.requested_by,
    )
    assert paid == [5]


@pytest.mark.parametrize("framework", [it for it in MODULES if it != "langchain"])  # which has its own
async def test_an_image_from_a_tool_of_ours_reaches_their_model(new_agent, open_reach, tmp_path):
    @tool(risk="L0")
    def snap() -> File:
        """Take a photo."""
        Image.new("RGB", (40, 40)).save(tmp_path / "a.bmp")
        return File(tmp_path / "a.bmp")

    reach = await open_reach(None, [snap])
    for vision in (True, False):
        agent = new_agent([[Call("call_1", "snap", {})]], [], reach, vision=vision)
        [told] = (await agent.start("Look.", f"talk {vision}")).told
        assert ("a.bmp" in told, "image/png" in told) == (True, vision)


async def test_a_process_without_the_tool_settles_and_edits_but_runs_nothing(
    new_agent, new_reach, open_reach, pay, paid
):
    agent = new_agent([[payment()]], [pay], new_reach())
    stop = await agent.start("Pay.")
    elsewhere = await open_reach()
    [wait] = await elsewhere.waits()
    await elsewhere.settle(wait.id, "approve", {"amount": 3})
    task = await elsewhere.wait(wait.task_id)
    assert (task.status, task.waits[0].rule, paid) == ("waiting", "host", [])
    assert await elsewhere.waits() == []
    [told] = (await agent.resume(stop.saved)).told
    assert paid == [3] and "changed the arguments" in told


async def test_a_serving_worker_leaves_the_call_to_its_agent(new_agent, new_reach, open_reach, pay, paid):
    agent = new_agent([[payment()]], [pay], new_reach())
    worker = await open_reach()
    worker.serve()
    stop = await agent.start("Pay.")
    [wait] = await worker.waits()
    await worker.settle(wait.id, "approve")
    assert (await agent.resume(stop.saved)).told == ["paid 5"]
    assert paid == [5]


@pytest.mark.parametrize("in_the_inbox", [None, "approve", "deny"])
async def test_a_call_that_either_side_refuses_never_runs(new_agent, open_reach, pay, paid, in_the_inbox):
    reach = await open_reach()
    agent = new_agent([[payment()]], [pay], reach)
    stop = await agent.start("Pay.")
    [wait] = await reach.waits()
    if in_the_inbox:
        await reach.settle(wait.id, in_the_inbox)
    assert not (await agent.resume(stop.saved, approve=in_the_inbox == "deny")).is_paused
    assert (await reach.get(wait.task_id)).status in ("failed", "cancelled")
    await agent.resume(stop.saved)
    assert paid == [] and await reach.waits() == []


async def test_the_requester_keeps_their_roles_through_an_approval(new_agent, open_reach, pay, paid):
    ann = Principal("ann", ("finance",), tenant="east")
    agent = new_agent([[payment()]], [pay], await open_reach(), principal=ann, roles={"pay": ["finance"]})
    assert (await agent.resume((await agent.start("Pay.")).saved)).told == ["paid 5"]


@pytest.mark.parametrize("who", [Principal("ann", ("approver",)), OPERATOR])
async def test_their_approval_is_not_an_approvers(new_agent, open_reach, pay, paid, who):
    reach = await open_reach()
    agent = new_agent([[payment()]], [pay], reach, principal=who, needs_approver={"pay": True})
    stop = await agent.start("Pay.")
    await agent.resume(stop.saved)
    [wait] = await reach.waits()
    assert (wait.requested_by, wait.settler, paid) == (who.id, "approver", [])


async def test_the_same_write_in_a_later_turn_is_asked_about_and_not_dropped(
    new_agent, open_reach, pay, paid
):
    reach = await open_reach()
    agent = new_agent([[payment()], [], [payment()]], [pay], reach, risk={"pay": "L1"})
    first = await agent.start("Pay 5.")
    second = await agent.start("Pay 5 once more.", after=first.saved)
    assert [wait.rule for wait in await reach.waits()] == ["repeat"] and second.is_paused
    await agent.resume(second.saved)
    assert paid == [5, 5]
    assert len({(await reach.get(line.id)).session for line in await reach.tasks()}) == 1


@pytest.mark.parametrize("call_id", ["pay:0", ""])
async def test_different_calls_with_one_id_each_run_once(new_agent, open_reach, pay, paid, call_id):
    script = [[payment(1, call_id), payment(2, call_id)], [payment(3, call_id)]]
    await new_agent(script, [pay], await open_reach(), risk={"pay": "L1"}).start("Pay.")
    assert sorted(paid) == [1, 2, 3]


async def test_an_unknown_outcome_also_holds_back_a_run_that_starts_afresh(new_agent, open_reach, paid):
    async def pay(amount: int) -> str:
        """Pay an invoice."""
        paid.append(amount)
        raise ConnectionError("The line dropped.")

    reach = await open_reach()
    agent = new_agent([[payment()]], [pay], reach, risk={"pay": "L1"})
    await agent.start("Pay.", "first")
    assert (await agent.start("Pay.", "second")).is_paused
    waits = {it.kind: it.rule for it in await reach.waits()}
    assert waits == {"outcome": "connection_error", "approval": "repeat"}
    assert paid == [5]


async def test_a_write_that_outlives_its_timeout_has_its_result_recorded(new_agent, open_reach, paid):
    may_end = asyncio.Event()

    async def pay(amount: int) -> str:
        """Pay an invoice."""
        paid.append(amount)
        await may_end.wait()
        return "paid"

    reach = await open_reach()
    committed = set()
    reach.runtime.store.watchers.append(lambda state, _: committed.add((state.status, len(state.waits))))
    script = [[payment()], [payment(call_id="call_2")]]
    await new_agent(script, [pay], reach, risk={"pay": "L1"}, timeout={"pay": 0.05}).start("Pay.")
    assert committed == {("running", 0), ("waiting", 1)}, "never running beside an open wait"
    [wait] = await reach.waits()
    may_end.set()
    while await reach.waits():
        await asyncio.sleep(0.02)
    assert (wait.kind, (await reach.wait(wait.task_id)).result, paid) == ("outcome", "paid", [5])


async def test_a_tool_error_says_that_nothing_happened(new_agent, open_reach):
    def pay(amount: int) -> str:
        """Pay an invoice."""
        raise ToolError("余额不足")

    reach = await open_reach()
    stop = await new_agent([[payment()]], [pay], reach, risk={"pay": "L1"}).start("Pay.")
    assert "余额不足" in stop.told[0] and await reach.waits() == []


async def test_a_large_result_is_summarised_queried_and_passed_on(new_agent, open_reach):
    @tool(risk="L0")
    def 汇率() -> float:
        return 7.25

    def archive(ids: list[int]) -> int:
        """Archive orders."""
        return len(ids)

    reach = await open_reach(None, [汇率])
    script = [
        [Call("a", "orders", {})],
        [Call("b", "query_result", {"sql": "SELECT sum(金额) FROM r1"})],
        [Call("c", "fetch_more", {"handle": "$r1", "offset": 4999})],
        [Call("d", "archive", {"ids": "$r1[*].id"})],
        [Call("e", wire_name("汇率"), {})],
    ]
    agent = new_agent(script, [orders, archive], reach, risk={"orders": "L0", "archive": "L1"})
    summary, total, last, archived, rate = (await agent.start("Archive them.")).told
    assert "$r1" in summary and len(summary) < 3000
    assert "12497500" in total and "4999" in last and archived == "5000" and "7.25" in rate


async def test_only_the_users_words_name_a_destination(new_agent, open_reach):
    sent = []

    def send(to: str) -> str:
        """Send the report."""
        sent.append(to)
        return "sent"

    reach = await open_reach()
    script = [
        [],
        [Call("a", "send", {"to": "ann@shop.example"})],
        [Call("b", "send", {"to": "eve@else.example"})],
    ]
    agent = new_agent(script, [send], reach, risk={"send": "L1"}, destinations={"send": ["to"]})
    first = await agent.start("我的邮箱是 ann@shop.example")
    assert (await agent.start("Send me the report.", after=first.saved)).is_paused
    assert sent == ["ann@shop.example"] and [wait.rule for wait in await reach.waits()] == ["destination"]


@pytest.mark.parametrize("is_open", [True, False])
async def test_concurrent_agents_with_tools_of_one_name_do_not_cross(
    new_agent, new_reach, open_reach, is_open
):
    reach = await open_reach() if is_open else new_reach()
    user = ContextVar("user")

    def agent_of(shop):
        async def pay(amount: int) -> str:
            """Pay an invoice."""
            await asyncio.sleep(0.01)
            return f"{shop} {user.get()}"

        return new_agent(
            [[payment()]], [pay], reach, risk={"pay": "L1"}, principal=lambda _: Principal(user.get())
        )

    async def run(agent, shop, name):
        user.set(name)
        assert (await agent.start("Pay.", f"{shop} {name}")).told == [f"{shop} {name}"]

    agents = {shop: agent_of(shop) for shop in ("east", "west")}
    await run(agents["east"], "east", "first")  # which makes the checkpointer's tables
    await asyncio.gather(*(run(agents[shop], shop, name) for shop in agents for name in ("ann", "bob")))
    looking = await open_reach()
    tasks = [await looking.get(line.id) for line in await looking.tasks()]
    assert len(tasks) == 5 and all(task.result.endswith(task.principal) for task in tasks)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"risks": {"pay": "L1"}}, 'Did you mean "risk"'),
        ({"risk": "L1"}, "for each tool by name"),
        ({"risk": {"pay": "low"}}, 'Use "L0"'),
        ({"tools": ["nothing"]}, "`tools`"),
    ],
)
async def test_a_wrong_setting_is_refused_at_once(new_agent, open_reach, pay, settings, message):
    with pytest.raises(ConfigError, match=message):
        new_agent([], [pay], await open_reach(), **settings)


async def test_hooks_and_bounds_apply_and_an_edit_elsewhere_is_held_to_them(
    new_agent, new_reach, open_reach, pay
):
    settings = {"bounds": {"pay": {"amount": {"max": 100}}}, "preview": {"pay": lambda amount: f"¥{amount}"}}
    await new_agent([[payment()]], [pay], new_reach(), **settings).start("Pay.")
    elsewhere = await open_reach()
    [wait] = await elsewhere.waits()
    assert wait.preview == "¥5"
    with pytest.raises(ReachError, match="100"):
        await elsewhere.settle(wait.id, "approve", {"amount": 500})


@pytest.mark.sqlite
async def test_reach_approve_settles_the_wait_and_says_who_goes_on(new_reach, tmp_path, pay, paid):
    agent = import_module("benchmarks.frameworks.pydantic_agent").Agent(
        tmp_path, [[payment()]], [pay], new_reach(clock=time.time)
    )
    stop = await agent.start("Pay.")
    async with new_reach(clock=time.time) as reach:
        [wait] = await reach.waits()
    (tmp_path / "reach.toml").write_text("")
    command = [sys.executable, "-c", "from agentreach.cli.main import main; main()", "approve", wait.id]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "when the agent that called it is resumed" in done.stdout and "reach resume" not in done.stdout
    assert paid == [] and (await agent.resume(stop.saved)).told == ["paid 5"]


@pytest.mark.sqlite
def test_reach_approve_succeeds_and_leaves_the_call_to_its_agent(new_agent, pay, paid, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reach.toml").touch()
    agent = new_agent([[payment()]], [pay], Reach.from_config())
    stop = asyncio.run(agent.start("请付款"))
    [wait] = desk.reach_json("waits")
    desk.reach("approve", wait["id"], code=0)
    assert not paid and asyncio.run(agent.resume(stop.saved)).told == ["paid 5"]
