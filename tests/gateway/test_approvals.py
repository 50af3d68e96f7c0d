import asyncio

import httpx2
import mcp_types as types
import pytest
from mcp import MCPError

from agentreach import Agent, testing, tool
from tests.gateway.serving import AGENT, LEGACY, MODERN, PERSON, Person, call
from tests.support.tasks import recorder

YES = {"approval": types.ElicitResult(action="accept", content={"approve": True})}
only_modern = pytest.mark.parametrize("era", [MODERN])


async def test_the_person_sees_the_real_arguments_and_the_preview_and_confirms(gateway):
    @tool(risk="L0")
    def overdue() -> list[int]:
        return [7, 8]

    drop, runs = recorder("drop", "L2", preview=lambda: {"before": "两行"}, affects=lambda ids: len(ids))
    person = Person(approve=True)
    async with (
        gateway(overdue, drop) as served,
        served.client(scopes=PERSON, elicitation_callback=person) as client,
    ):
        await call(client, "overdue")
        told = await call(client, "drop", ids="$r1", why="a\u202eb\nPreview: none")
        assert (await served.reach.get(told["task_id"])).receipt[0].approved_by == "buyer"
    (question,) = person.asked
    assert '"ids":[7,8]' in "".join(question.split())
    assert r"a\u202eb\nPreview: none" in question
    assert "两行" in question
    assert "Records changed: 2" in question
    assert (told["status"], "replayed" in told, len(runs)) == ("success", False, 1)


async def test_an_agents_similar_calls_are_one_form(gateway):
    drop, runs = recorder("drop", "L2")
    model = testing.ScriptedModel([testing.call("drop", n=n) for n in range(30)], "Finished.")
    person = Person(approve=True)
    async with (
        gateway(Agent("clerk", description="A clerk.", model=model, tools=[drop])) as served,
        served.client(scopes=PERSON, elicitation_callback=person) as client,
    ):
        await call(client, "clerk", task="Go.")
    (question,) = person.asked
    assert ("30 calls" in question, '"n": 29' in question, len(runs)) == (True, True, 30)


@pytest.mark.parametrize(
    ("person", "status"),
    [
        (Person("decline"), "denied"),
        (Person(approve=False), "denied"),
        (Person("cancel"), "waiting"),
        (Person("accept"), "waiting"),
        (Person(approve="false"), "waiting"),
    ],
)
async def test_only_a_ticked_box_runs_the_call(gateway, person, status):
    drop, runs = recorder("drop", "L2")
    async with gateway(drop) as served, served.client(scopes=PERSON, elicitation_callback=person) as client:
        assert (await call(client, "drop"))["status"] == status
    assert runs == []


@pytest.mark.parametrize(
    ("scopes", "contract", "text"),
    [(AGENT, {}, ""), (PERSON, {"needs_approver": True}, ""), (PERSON, {}, "x" * 30_000)],
    ids=["an agent's token", "an approver's decision", "too long to show"],
)
async def test_no_form_is_shown_where_its_answer_could_not_count(gateway, scopes, contract, text):
    drop, runs = recorder("drop", "L2", **contract)
    person = Person(approve=True)
    async with (
        gateway(drop, principals={"buyer": ["admin"]}) as served,
        served.client(scopes=scopes, elicitation_callback=person) as client,
    ):
        assert (await call(client, "drop", text=text))["status"] == "waiting"
    assert (person.asked, runs) == ([], [])


async def test_without_forms_the_call_waits_and_its_result_is_fetched_later(gateway):
    drop, runs = recorder("drop", "L2")
    async with gateway(drop) as served, served.client(scopes=PERSON) as client:
        result = await client.call_tool("drop", {"id": 1})
        told = result.structured_content
        assert not result.is_error
        assert (told["status"], told["done"]) == ("waiting", False)
        assert f'reach_get_result with task_id "{told["task_id"]}"' in told["next"]
        assert (await call(client, "drop", id=1)).items() >= (told | {"replayed": True}).items()
        assert await call(client, "reach_get_result", task_id=told["task_id"], wait_seconds=0) == told
        fetching = asyncio.create_task(call(client, "reach_get_result", task_id=told["task_id"]))
        await served.reach.settle(told["wait_id"], "approve", {"id": 2})
        later = await fetching
        assert (await call(client, "drop", id=1))["replayed"]
    assert (later["status"], later["edited"]) == ("success", 'A person changed the arguments to {"id":2}')
    assert runs == [{"id": 2}]


async def test_the_agent_is_told_which_part_of_a_split_batch_ran(gateway):
    drop, runs = recorder("drop", "L2")
    async with gateway(drop) as served, served.client() as client:
        told = await call(client, "drop", ids=[1, 2, 3])
        await served.reach.settle(told["wait_id"], "approve_part", 2)
        rest = await call(client, "reach_get_result", task_id=told["task_id"], wait_seconds=0)
    assert runs == [{"ids": [1, 2]}]
    assert rest["parts"] == [
        {"items": "ids 1 to 2", "status": "success"},
        {"items": "ids 3 to 3", "status": "waiting"},
    ]


async def test_an_approval_that_has_expired_says_so(gateway, clock):
    drop, runs = recorder("drop", "L2")
    async with gateway(drop) as served, served.client() as client:
        task_id = (await call(client, "drop"))["task_id"]
        clock.advance(25 * 3600)
        told = await call(client, "reach_get_result", task_id=task_id, wait_seconds=0)
    assert (told["code"], runs) == ("approval_expired", [])


async def test_an_agents_writes_are_confirmed_reported_and_not_made_again(gateway):
    drop, runs = recorder("drop", "L2")
    script = testing.ScriptedModel([testing.call("drop", id=1), testing.call("drop", id=2)])  # then it fails
    cleaner, person = (
        Agent("cleaner", description="Cleans.", model=script, tools=["drop"]),
        Person(approve=True),
    )
    async with (
        gateway(cleaner, drop) as served,
        served.client(scopes=PERSON, elicitation_callback=person) as client,
    ):
        hints = next(item for item in (await client.list_tools()).tools if item.name == "cleaner").annotations
        told, again = [await call(client, "cleaner", task="Clean up.") for _ in range(2)]
    assert (hints.read_only_hint, hints.destructive_hint, hints.idempotent_hint) == (False, True, False)
    assert (told["status"], told["writes"]) == ("error", [{"tool": "drop", "status": "success"}] * 2)
    assert (again["replayed"], len(person.asked), runs) == (True, 1, [{"id": 1}, {"id": 2}])


async def test_a_call_that_waits_for_an_outside_job_is_running_until_that_calls_back(gateway):
    render, runs = recorder("render", callback_seconds=600)
    async with gateway(render) as served, served.client() as client:
        told = await call(client, "render")
        assert told["status"] == "running"
        assert (await call(client, "render")).items() >= (told | {"replayed": True}).items()
        await served.reach.settle((await served.reach.waits())[0].id, "answer", "好了")
        assert (await call(client, "reach_get_result", task_id=told["task_id"]))["data"] == "好了"
    assert len(runs) == 1


async def ask(client, **arguments):
    return await client.session.call_tool("drop", arguments, allow_input_required=True)


async def answer(client, state, **arguments):
    return await client.session.call_tool(
        "drop", arguments, input_responses=YES, request_state=state, allow_input_required=True
    )


@only_modern
async def test_a_state_is_good_for_one_run_of_its_own_call_also_after_a_restart(gateway, clock):
    drop, runs = recorder("drop", "L2")
    forms = {"scopes": PERSON, "elicitation_callback": Person()}
    async with gateway(drop) as served, served.client(**forms) as client:
        state = (await ask(client, id=1)).request_state
    async with gateway(drop) as served, served.client(**forms) as client:
        (wait,) = await served.reach.waits()
        for wrong, number in [(state[:-3] + "AAA", 1), (wait.id, 1), (state, 2)]:
            with pytest.raises(MCPError, match="requestState"):
                await answer(client, wrong, id=number)
        async with served.client("ops", **forms) as other:
            with pytest.raises(MCPError, match="requestState"):
                await answer(other, state, id=1)
        async with served.client(elicitation_callback=Person()) as agent:
            assert (await answer(agent, state, id=1)).structured_content["status"] == "waiting"
        assert isinstance(await answer(client, None, id=1), types.InputRequiredResult)
        assert runs == []
        both = await asyncio.gather(answer(client, state, id=1), answer(client, state, id=1))
        clock.advance(7200)
        replay = await answer(client, state, id=1)
    assert [result.structured_content["status"] for result in both] == ["success"] * 2
    assert replay.structured_content["replayed"]
    assert runs == [{"id": 1}]


@pytest.mark.parametrize("era", [LEGACY])
async def test_a_connection_belongs_to_whoever_opened_it_and_bad_addresses_are_explained(gateway):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    async with gateway() as served, httpx2.AsyncClient(trust_env=False) as http:

        async def post(method, params, who="buyer", scopes=PERSON, query="", **headers):
            token = await served.token(who, scopes)
            headers |= {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return await http.post(served.url + query, json=message, headers=headers)

        session = {"Mcp-Session-Id": (await post("initialize", hello)).headers["Mcp-Session-Id"]}
        assert (await post("ping", {}, **session)).status_code == 200
        assert (await post("ping", {}, who="ops", **session)).status_code == 404
        assert (await post("ping", {}, scopes=AGENT, **session)).status_code == 404
        assert (await post("initialize", hello, scopes=["read"])).status_code == 403
        assert "auto, all or search" in (await post("initialize", hello, query="?tools=some")).text
        assert "Shorten it" in (await post("initialize", hello, query="?session=" + "s" * 300)).text
