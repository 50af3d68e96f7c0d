"""Whole sessions on every provider. Its mock fails one whose prompt moves, or that drops thinking."""

import json

import pytest

from agentreach import Tool
from agentreach.models.profiles import PROFILES, for_model
from agentreach.testing import call
from tests.models.providers import KINDS, Canned, Provider
from tests.models.talk import Talk
from tests.registry.shop import shop
from tests.support.tasks import decide, endings, recorder

ROUTED = {"keywords_only": True, "max_listed_tools": 10}
SEARCH = call("find_tools", query="create a support ticket")
LOADING = {"openai": "additional_tools"} | dict.fromkeys(
    ("anthropic", "bedrock-claude", "vertex-claude"), "tool_reference"
)


@pytest.mark.parametrize("kind", KINDS)
async def test_nothing_that_happens_in_a_session_moves_the_prompt(kind, open_reach, clock):
    orders = Tool(name="orders", handler=lambda: [{"id": n} for n in range(20_000)], risk="L0")
    turns = [
        *(call("orders"), call("fetch_more", handle="$r1", offset=9), "Many."),
        *(call("reach_call_tool", name="remember", arguments={"fact": "用万元"}), call("send"), "好的。"),
        '{"late": true}',
        "Bye.",
    ]
    with Provider(kind, *turns) as provider:
        reach = await open_reach(provider.settings(), [*shop(), orders, recorder(risk="L2")[0]])
        tasks = [await reach.run("How many orders?", session="s")]
        waiting = await reach.run("记住：用万元。明天提醒我", session="s")
        clock.advance(3600)
        tasks.append(await decide(reach, waiting, "approve"))
        tasks.append(await reach.run("Is it late?", session="s", output={"type": "object"}))
        clock.advance(86400)
        tasks.append(await reach.run("Bye.", session="s"))
    assert [task.status for task in tasks] == ["success"] * 4
    assert endings(tasks[1]) == [("remember", "success"), ("send", "success")]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_found_tool_arrives_without_moving_the_prompt(kind, open_reach):
    use = call("create_ticket") if kind in LOADING else call("reach_call_tool", name="create_ticket")
    with Provider(kind, SEARCH, use, "Anything else?", SEARCH, "No.") as provider:
        reach = await open_reach(provider.settings(), shop(), routing=ROUTED)
        task = await reach.run("My printer is on fire", session="s")
        assert (await reach.run("Track my parcel", session="s")).result == "No."
    first, second, _, follow_up, _ = map(json.dumps, provider.requests)
    assert endings(task)[-1] == ("create_ticket", "success")
    assert "Create a support ticket" not in first and "Create a support ticket" in second
    assert LOADING.get(kind, "Call these through reach_call_tool") in second
    assert "Track a parcel" not in second and "Track a parcel" in follow_up


@pytest.mark.parametrize(
    ("kind", "complaint"), [("anthropic", "defer_loading"), ("openai", "additional_tools")]
)
async def test_a_gateway_that_cannot_load_tools_gets_them_as_text(kind, complaint, open_reach):
    def search(_):
        provider.faults = [Canned(400, {"error": {"message": f"Unknown: {complaint}"}})]
        return SEARCH

    with Provider(kind, search, "Found.", prompt_moves=True) as provider:
        task = await (await open_reach(provider.settings(), shop(), routing=ROUTED)).run(
            "My printer is on fire"
        )
    last = json.dumps(provider.requests[-1])
    assert task.result == "Found." and complaint not in last and "Create a support ticket" in last


@pytest.mark.parametrize("fault", ["moved", "dropped"])
async def test_the_mock_notices_a_wasteful_client(fault, load):
    with (
        pytest.raises(AssertionError, match=fault),
        Provider("anthropic", call("get_time"), "Noon.") as provider,
    ):
        talk = Talk(load(provider.settings()))
        await talk.turn()
        talk.request.prefix_changed_at = 2
        if fault == "moved":
            talk.request.tools = talk.request.tools[::-1]
        talk.restart()
        await talk.turn()


@pytest.mark.parametrize(
    ("model", "binds_thinking", "loads_tools"),
    [
        ("claude-sonnet-4-20250514", False, False),
        ("claude-opus-4-1", False, False),
        ("claude-haiku-4-5-20251001", False, True),
        ("claude-sonnet-5", False, True),
        ("claude-sonnet-5-5", True, True),
        ("claude-fable-5-1", True, True),
        ("kimi-k3", True, False),
    ],
)
def test_what_each_claude_can_do(model, binds_thinking, loads_tools):
    profile = for_model(PROFILES["anthropic"], model)
    assert (profile.binds_thinking, profile.loads_tools) == (binds_thinking, loads_tools)
