"""Whatever a user's code does, it stops only its own call."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, field_validator

from agentreach import Tool, tool
from agentreach.core.errors import Conflict
from agentreach.testing import call
from tests.support.tasks import recorder, until


class Odd(BaseException):
    pass


class Unprintable(Exception):
    def __str__(self):
        sys.exit(1)


ERRORS = [
    SystemExit,
    KeyboardInterrupt,
    GeneratorExit,
    asyncio.CancelledError,
    StopIteration,
    Odd,
    Unprintable,
]


def raisers():
    for error in ERRORS:

        def plain(error=error):
            raise error

        async def awaited(error=error):
            await asyncio.sleep(0)
            raise error

        yield lambda plain=plain: plain()
        if error is not KeyboardInterrupt:  # on the main thread, that may be a person's
            yield lambda awaited=awaited: awaited()
            yield _as_async(awaited)

    async def exits():
        sys.exit(2)

    yield _as_async(lambda: asyncio.gather(exits(), exits()))
    yield _as_async(lambda: asyncio.wait_for(exits(), 5))
    yield _as_async(lambda: asyncio.to_thread(sys.exit, 2))


def _as_async(start):
    async def run():
        await start()

    return run


def bare(raiser):
    """The same, with no parameters."""
    return raiser if asyncio.iscoroutinefunction(raiser) else lambda: raiser()


def lost():
    raise ConnectionError


@pytest.mark.parametrize(
    ("contract", "ending"),
    [
        (lambda it: {"risk": "L0", "handler": it}, "error"),
        (lambda it: {"risk": "L1", "handler": it}, "outcome"),
        (lambda it: {"risk": "L2", "preview": it}, "approval"),
        (lambda it: {"risk": "L1", "affects": it}, "denied"),
        (lambda it: {"risk": "L0", "summarise": it}, "success"),
        (lambda it: {"risk": "L1", "handler": lost, "reconcile": it}, "outcome"),
    ],
    ids=["read", "write", "preview", "affects", "summarise", "reconcile"],
)
async def test_an_exit_in_a_handler_or_hook_is_that_calls_failure(open_reach, contract, ending):
    tools = [
        Tool(name=f"t{number}", **{"handler": lambda: "ok"} | contract(bare(raiser)))
        for number, raiser in enumerate(raisers())
    ]
    reach = await open_reach(tools=tools)
    for it in tools:
        task = await reach.call(it.name)
        assert (task.waits[0].kind if task.waits else task.outcome.status) == ending, it.name


async def test_an_exit_in_an_undo_leaves_its_outcome_unknown(open_reach):
    reach = await open_reach(tools=[recorder(undo=lambda: sys.exit(2))[0]])
    undo = await reach.undo((await reach.call("send")).id)
    task = undo.task
    if task.waits[0].kind == "approval":
        await reach.settle(task.waits[0].id, "approve")
        task = await reach.wait(task.id)
    assert task.waits[0].kind == "outcome"


async def test_an_exit_in_a_rule_or_a_credential_function_keeps_the_call_from_running(open_reach):
    send, runs = recorder()
    ruled = await open_reach(tools=[send], policy={"rules": [lambda call: sys.exit(2)]})
    assert (await ruled.call("send")).outcome.code == "rule_failed"
    send, more_runs = recorder(credential="crm")
    reach = await open_reach(tools=[send], credentials={"crm": lambda: sys.exit("the-secret")})
    outcome = (await reach.call("send")).outcome
    assert outcome.status == "error"
    assert "the-secret" not in outcome.message
    assert runs == more_runs == []


class Flags(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def parse(cls, text):
        sys.exit(2)


async def test_an_exit_in_a_validator_or_a_model_class_ends_only_that_task(open_reach):
    @tool(risk="L0")
    def deploy(flags: Flags) -> str:
        """Deploy."""

    class Exiting:
        name = "exiting"

        async def reply(self, request):
            sys.exit(2)

        async def close(self):
            pass

    both = [call("deploy", flags={"text": "a"}), call("deploy", flags={"text": "b"})]
    reach = await open_reach([both, "No."], [deploy])
    assert [entry.code for entry in (await reach.run("Deploy.")).receipt] == ["param_error"] * 2
    assert (await (await open_reach(['{"text": "a"}'])).run("Say.", output=Flags)).status == "failed"
    assert "SystemExit(2)" in (await (await open_reach(Exiting())).run("Say.")).error["message"]


async def test_an_exit_in_a_lazy_result_is_that_calls_failure(open_reach):
    async def rows():
        yield {"id": 1}
        sys.exit(2)

    reach = await open_reach(
        tools=[Tool(name="a", handler=rows, risk="L0"), Tool(name="b", handler=lambda: rows(), risk="L0")]
    )
    assert [(await reach.call(name)).outcome.status for name in "ab"] == ["error", "error"]


async def test_handlers_that_hang_in_threads_leave_the_programs_pool_free(open_reach):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1, "the-programs"))
    is_back = threading.Event()

    async def hangs():
        await asyncio.gather(*[asyncio.to_thread(is_back.wait) for _ in range(40)])

    async def rows():
        return await asyncio.to_thread(lambda: [{"id": number} for number in range(600)])

    stuck = Tool(name="hangs", handler=hangs, risk="L0", timeout=0.05, retries=0)
    reach = await open_reach(["Hello."], [stuck, Tool(name="rows", handler=rows, risk="L0")])
    try:
        assert (await reach.call("hangs")).outcome.status == "timeout"
        async with asyncio.timeout(30):
            assert (await reach.call("rows")).status == "success"
            assert (await reach.run("Hi.", session="s")).status == "success"
            assert len(await reach.tasks()) == 3
            assert await asyncio.get_running_loop().getaddrinfo("localhost", 80)
            assert (await asyncio.to_thread(threading.current_thread)).name.startswith("the-programs")
    finally:
        is_back.set()


@pytest.mark.parametrize(
    "start",
    [
        lambda work: asyncio.get_running_loop().run_in_executor(None, work),
        lambda work: asyncio.gather(asyncio.to_thread(work)),
    ],
    ids=["run_in_executor", "in another task"],
)
async def test_a_write_in_the_loops_executor_is_followed_past_its_timeout(open_reach, start):
    may_end = threading.Event()

    async def send():
        await start(may_end.wait)
        return "sent"

    reach = await open_reach(tools=[Tool(name="send", handler=send, risk="L1", timeout=0.05)])
    try:
        task = await reach.call("send")
        with pytest.raises(Conflict, match="still runs"):
            await reach.settle(task.waits[0].id, "retry")
    finally:
        may_end.set()

    async def is_settled():
        return not (await reach.get(task.id)).waits

    await until(is_settled)
    assert (await reach.wait(task.id)).result == "sent"
