"""A provider that is down, throttles or refuses the key costs no task."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from agentreach import Agent, tool
from agentreach.agent import outages
from agentreach.models.scripted import call
from tests.models.providers import KEY, Canned, Provider

DOWN = Canned(503, {"error": {"message": "Overloaded"}})
BAD_KEY = Canned(401, {"error": {"message": "Incorrect API key"}})
NO_CREDIT = Canned(429, {"error": {"message": "Pay first", "code": "insufficient_quota"}})
TURNS = (call("create_invoice"), "Finished.")


def throttle(seconds):
    return Canned(429, {"error": {"message": "Slow down"}}, {"Retry-After": str(seconds)})


def invoicing(provider, *faults):
    """A write, after which the provider answers with the faults."""
    writes = []

    @tool(risk="L1")
    def create_invoice() -> str:
        """Create an invoice."""
        writes.append("invoice")
        provider.faults = list(faults)
        return "made"

    return create_invoice, writes


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.01)


async def first_wait(reach, task_id):
    async for _ in reach.events(task_id, until_waiting=True):
        pass
    [wait] = (await reach.get(task_id)).waits
    return wait


@pytest.mark.parametrize("how", ["run", "submit", "serve"])
async def test_a_half_done_task_goes_on_after_an_outage(how, open_reach, short_pauses, caplog):
    with Provider("compatible", *TURNS) as provider:
        write, writes = invoicing(provider, *[DOWN] * 6)
        reach = await open_reach(provider.settings(), [write])
        if how == "serve":
            reach.serve()
        task_id = (await reach.run("Invoice.")).id if how == "run" else await reach.submit("Invoice.")
        seen = [progress async for progress in reach.events(task_id)]
    assert (seen[-1].data["status"], writes) == ("success", ["invoice"])
    assert [it.data["rule"] for it in seen if it.type == "wait_opened"] == ["model_unavailable"] * 3
    assert caplog.text.count("will be asked again") == 3


async def test_the_pauses_grow_and_after_five_minutes_a_person_is_asked(open_reach, clock):
    with Provider("compatible", *TURNS) as provider:
        write, writes = invoicing(provider, *[DOWN] * 99)
        reach = await open_reach(provider.settings(retries=0), [write])
        task_id, pauses = await reach.submit("Invoice."), []
        while (wait := await first_wait(reach, task_id)).kind == "timer":
            pauses.append(wait.deadline - wait.opened_at)
            clock.advance(3600)  # time in which nothing asks does not count
            await reach.get(task_id)  # which settles what is due
        assert pauses[:6] == sorted(pauses[:6]) and pauses[0] < 3 and 290 < sum(pauses) < 380
        assert (wait.kind, wait.rule, wait.done) == (
            "takeover",
            "model_unavailable",
            ("create_invoice: made",),
        )
        await reach.settle(wait.id, "continue")
        carrying = asyncio.create_task(reach.wait(task_id))
        wait = await first_wait(reach, task_id)
        assert wait.deadline - wait.opened_at < 3
        provider.faults = []
        clock.advance(3)
        assert ((await carrying).status, writes) == ("success", ["invoice"])


async def test_a_throttled_task_holds_no_worker_waits_as_asked_and_can_be_cancelled(open_reach):
    with Provider("compatible", "Hello.") as provider:
        provider.faults = [throttle(90)]
        reach = await open_reach(provider.settings())
        reach.serve(concurrency=1)
        wait = await first_wait(reach, await reach.submit("First."))
        other = [progress async for progress in reach.events(await reach.submit("Second."))]
        assert 90 <= wait.deadline - wait.opened_at < 91
        assert (other[-1].data["status"], len(provider.requests)) == ("success", 2)
        assert (await reach.cancel(wait.task_id)).status == "cancelled"


@pytest.mark.parametrize(("fault", "settings"), [(throttle(3600), {}), (DOWN, {"outage_seconds": 0})])
async def test_a_wait_longer_than_allowed_goes_to_a_person_at_once(fault, settings, open_reach):
    with Provider("compatible") as provider:
        provider.faults = [fault] * 2
        task = await (await open_reach(provider.settings(**settings))).run("Hello.")
    assert [(wait.kind, wait.rule) for wait in task.waits] == [("takeover", "model_unavailable")]


@pytest.mark.parametrize("fault", [BAD_KEY, NO_CREDIT])
async def test_a_bad_key_or_spent_credit_fails_a_new_task_and_holds_a_half_done_one(fault, open_reach):
    with Provider("compatible", *TURNS) as provider:
        write, writes = invoicing(provider, fault)
        reach = await open_reach(provider.settings(), [write])
        provider.faults = [fault]
        assert (await reach.run("Invoice.")).error["code"] == "model_rejected"
        [wait] = (await reach.run("Invoice.")).waits
        assert (wait.kind, wait.rule) == ("takeover", "model_rejected")
        await reach.settle(wait.id, "continue")
        assert ((await reach.wait(wait.task_id)).status, writes) == ("success", ["invoice"])


async def test_an_agent_waits_out_its_outage_and_its_write_holds_the_parent(open_reach, short_pauses):
    with (
        Provider("compatible", call("clerk", task="Invoice."), "Finished.") as parents,
        Provider("glm", *TURNS) as childs,
    ):
        write, writes = invoicing(childs, *[DOWN] * 4)
        childs.turns = (TURNS[0], lambda _: parents.faults.append(BAD_KEY) or "Finished.")
        clerk = Agent("clerk", description="Keeps the books.", tools=[write], model=childs.settings())
        reach = await open_reach(parents.settings(), [clerk])
        [wait] = (task := await reach.run("Invoice.")).waits
        assert (wait.kind, wait.task_id) == ("takeover", task.id)
        await reach.settle(wait.id, "continue")
        assert ((await reach.wait(task.id)).status, writes) == ("success", ["invoice"])


async def test_a_fallback_with_a_bad_key_does_not_turn_an_outage_into_a_failure(open_reach, short_pauses):
    with Provider("compatible", "Hello.") as first, Provider("glm") as second:
        first.faults, second.faults = [DOWN] * 2, [BAD_KEY]
        task = await (await open_reach(first.settings(fallback=second.settings()))).run("Hello.")
    assert task.status == "success"


async def test_the_fallback_takes_the_turns_for_as_long_as_the_first_model_asks_to_rest(open_reach):
    with Provider("compatible") as first, Provider("glm", *TURNS) as second:
        first.faults = [throttle(60)]
        reach = await open_reach(first.settings(fallback=second.settings()), [invoicing(second)[0]])
        assert ((await reach.run("Invoice.")).status, len(first.requests)) == ("success", 1)


async def test_a_users_own_model_that_loses_its_connection_is_asked_again(open_reach, short_pauses):
    errors = [ConnectionResetError(), TimeoutError()]

    def answer(_):
        if errors:
            raise errors.pop()
        return "Hello."

    assert (await (await open_reach([answer])).run("Hello.")).result == "Hello."


@pytest.mark.sqlite
async def test_the_command_says_why_it_waits_and_its_task_outlives_a_kill(tmp_path, open_reach, clock):
    with Provider("compatible", "Hello.") as provider:
        provider.faults = [throttle(120)]
        named = {"REACH_MODEL": "openai:test", "OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": KEY}
        command = [sys.executable, "-c", "from agentreach.cli.main import main; main()", "run", "Hello."]
        with subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | named, stderr=subprocess.PIPE, text=True
        ) as process:
            said = await asyncio.to_thread(next, (it for it in process.stderr if "asked again" in it), "")
            process.send_signal(signal.SIGKILL)
        assert "Slow down" in said
        reach = await open_reach(provider.settings())
        [wait] = await reach.waits()
        clock.advance(wait.deadline - clock() - 0.3)
        assert [task.result for task in await reach.resume()] == ["Hello."]
