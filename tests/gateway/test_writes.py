import asyncio

import pytest

from agentreach import Tool, ToolError, tool
from agentreach.server.mcp.calls import IDEMPOTENCY_KEY
from agentreach.store.retention import RESEND_SECONDS
from tests.gateway.serving import call
from tests.support.tasks import recorder, until


def slow_send():
    runs, may_end = [], asyncio.Event()

    @tool(risk="L1")
    async def send(to: str) -> str:
        runs.append(to)
        await may_end.wait()
        return "sent"

    return send, runs, may_end


async def test_a_write_runs_on_when_its_stream_closes_and_the_resend_joins_it(gateway):
    send, runs, may_end = slow_send()
    async with gateway(send) as served:
        async with served.client() as client:
            first = asyncio.create_task(call(client, "send", to="ops"))
            await until(lambda: runs)
            first.cancel()
            await asyncio.wait([first])
        async with served.client() as client:
            again = [asyncio.create_task(call(client, "send", to="ops")) for _ in range(5)]
            await asyncio.sleep(0.1)
            may_end.set()
            told = await asyncio.gather(*again)
    assert runs == ["ops"]
    assert {(each["status"], each["data"], each["replayed"]) for each in told} == {("not_run", "sent", True)}


@pytest.mark.parametrize("contract", [{}, {"idempotent": True, "confirm_repeats": True}])
async def test_a_resend_after_a_lost_reply_and_a_restart_is_not_run_again(gateway, clock, contract):
    send, runs = recorder(**contract)
    async with gateway(send) as served, served.client() as client:
        first = await call(client, "send", to="ops", cc="buyer")
    async with gateway(send) as served, served.client() as client:
        again = await call(client, "send", cc="buyer", to="ops")
        assert len(runs) == 1
        clock.advance(RESEND_SECONDS + 1)
        later = await call(client, "send", to="ops", cc="buyer")
    assert "note" not in first
    assert again["note"].startswith("Not run again")
    assert again["task_id"] == first["task_id"] != later["task_id"]
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("values", "contract", "errors"),
    [
        ([True, False, True, True], {}, [False, False, False, True]),
        (["开", "关", "开", "关"], {}, [False] * 4),
        ([20, 22, 20, 20], {"idempotent": True}, [False] * 4),
        ([20, 22, 20], {}, [False, False, True]),
    ],
)
async def test_a_call_either_runs_or_is_an_error(gateway, values, contract, errors):
    send, runs = recorder(parameters={"properties": {"to": {}}, "required": ["to"]}, **contract)
    async with gateway(send) as served, served.client() as client:
        assert [(await client.call_tool("send", {"to": it})).is_error for it in values] == errors
    assert [run["to"] for run in runs] == values[: errors.count(False)]


async def test_each_ticket_repeats_a_write_once(gateway):
    send, runs = recorder()
    async with gateway(send) as served, served.client() as client:
        await call(client, "send", to="ops")
        ticket = (await call(client, "send", to="ops"))["ticket"]
        assert "replayed" not in await call(client, "reach_repeat_call", ticket=ticket)
        resent = await call(client, "reach_repeat_call", ticket=ticket)
        assert (resent["status"], resent["replayed"]) == ("not_run", True)
        assert runs == [{"to": "ops"}] * 2
        await call(client, "reach_repeat_call", ticket=resent["ticket"])
        async with served.client("ops") as other:
            assert (await call(other, "reach_repeat_call", ticket=ticket))["code"] == "not_found"
    assert len(runs) == 3


async def test_a_clients_own_key_decides_what_is_the_same_call(gateway):
    send, runs = recorder()
    async with gateway(send) as served, served.client() as client:
        for key in ("a", "a", "b"):
            assert not (await client.call_tool("send", {"to": "ops"}, meta={IDEMPOTENCY_KEY: key})).is_error
        reused = await client.call_tool("send", {"to": "buyer"}, meta={IDEMPOTENCY_KEY: "a"})
        no_text = await client.call_tool("send", {"to": "buyer"}, meta={IDEMPOTENCY_KEY: 7})
    assert len(runs) == 2
    assert "different request" in reused.structured_content["message"]
    assert "must be a string" in no_text.structured_content["message"]


async def test_the_same_write_by_two_principals_is_two_writes(gateway):
    send, runs = recorder()
    async with gateway(send) as served:
        for who in ("buyer", "ops"):
            async with served.client(who) as client:
                await call(client, "send", to="all")
    assert len(runs) == 2


async def test_a_write_that_provably_failed_may_be_sent_again(gateway):
    runs = []

    @tool(risk="L1")
    def send() -> str:
        runs.append(1)
        if len(runs) == 1:
            raise ToolError("The server refused.")
        return "sent"

    async with gateway(send) as served, served.client() as client:
        assert [(await call(client, "send"))["status"] for _ in range(2)] == ["error", "success"]


async def test_an_unknown_outcome_tells_the_agent_not_to_send_again_and_nothing_it_does_repeats_it(gateway):
    runs = []

    def handler():
        runs.append(1)
        raise ConnectionResetError

    async with gateway(Tool(name="send", handler=handler, risk="L1")) as served, served.client() as client:
        result = await client.call_tool("send")
        told = result.structured_content
        assert result.is_error
        assert told["status"] == "unknown"
        assert told["next"].startswith("Do not send this call again")
        assert await call(client, "send") == told
        assert (
            "only one that succeeded"
            in (await call(client, "reach_repeat_call", ticket=told["task_id"]))["message"]
        )
        await served.reach.cancel(told["task_id"])
        after_cancel = await call(client, "send")
    assert (after_cancel["status"], after_cancel["retryable"]) == ("unknown", False)
    assert after_cancel["next"].startswith("Do not send this call again")
    assert runs == [1]
