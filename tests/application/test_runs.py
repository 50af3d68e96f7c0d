import pytest

from agentreach import ConfigError, Principal, ReachError, tool
from agentreach.runtime import Runtime
from agentreach.testing import ScriptedModel, call
from tests.application.shop import HISTORY, LI
from tests.support.stores import stored_bytes
from tests.support.tasks import decide

KEY = "sk-0123456789abcdef0123456789"


async def test_the_model_is_told_the_name_and_the_local_time_and_no_more(open_reach):
    table = {"roles": ["sales"], "name": '李雷\n"', "timezone": "Asia/Shanghai", "tenant": "acme"}
    reach = await open_reach(["Hi."], principals={"li": table, "lead": ["approver"]}, timezone="UTC")
    await reach.run("Hello.", principal="li")
    line = reach.runtime.model().requests[0].messages[0].text.partition("\n")[0]
    assert line.endswith('+08:00 Asia/Shanghai, asked by li (name: "李雷\\n\\""))')
    assert reach.principal("lead") == Principal("lead", ["approver"])
    assert reach.principal(Principal("li", tenant="globex")).attributes["tenant"] == "globex"


def test_a_wrong_attribute_in_the_config_is_named(new_reach):
    with pytest.raises(ConfigError, match=r"principals\.li\.timezone"):
        new_reach(principals={"li": {"timezone": "Mars"}})


async def test_a_waiting_task_keeps_its_tenant_when_the_config_changes(new_reach):
    @tool
    def pay(who: Principal):
        return [who.tenant, who.roles]

    async with new_reach(tools=[pay], principals={"li": {"tenant": "acme", "roles": ["a"]}}) as reach:
        task = await reach.call("pay", principal="li")
    async with new_reach(tools=[pay], principals={"li": {"tenant": "globex"}}) as reach:
        assert (await decide(reach, task, "approve")).outcome.data == ["acme", []]


async def test_instructions_follow_the_apps_and_history_stays_with_the_session(open_reach):
    reach = await open_reach(["A-17.", "Yes."], instructions="Sell.")
    await reach.run("Which?", session="s", instructions="Be brief.", history=HISTORY)
    assert (await reach.run("Sure?", session="s")).result == "Yes."
    first, second = reach.runtime.model().requests
    assert first.system.startswith("Sell.\nBe brief.\n") and "brief" not in second.system
    assert [it.text for it in second.messages[:2]] == [it["content"] for it in HISTORY]


async def test_a_long_history_is_compacted(open_reach):
    reach = await open_reach(["Done."], limits={"context_tokens": 4000})
    history = [{"role": "user", "content": f"Point {n}. " + "word " * 50} for n in range(200)]
    assert (await reach.run("Go.", history=history, principal=LI)).result == "Done."
    text = "".join(it.text for it in reach.runtime.model().requests[0].messages)
    assert len(text) < 6000 and "Point 0." in text and "Point 199." in text


async def test_a_chosen_model_is_reached_as_the_apps_and_its_key_is_not_stored(
    open_reach, monkeypatch, tmp_path
):
    loaded = []
    monkeypatch.setattr(Runtime, "_loaded", lambda _, it: loaded.append(it) or ScriptedModel("Done."))
    reach = await open_reach({"name": "openai:big", "api_key": KEY, "base_url": "http://127.0.0.1:9/v1"})
    await reach.run("Go.", model="openai:small")
    await reach.run("Go.", model="anthropic:other")
    assert [(it.name, bool(it.base_url), bool(it.api_key)) for it in loaded] == [
        ("openai:small", True, True),
        ("anthropic:other", False, False),
    ]
    assert KEY.encode() not in stored_bytes(tmp_path)


async def test_a_task_whose_model_has_left_the_config_goes_on_when_it_is_back(new_reach):
    pay = tool(lambda: 1, name="pay")
    models = {"fast": ScriptedModel(call("pay"), "Paid.")}
    async with new_reach(["Wrong."], [pay], models=models) as reach:
        task = await reach.run("Pay.", model="fast")
    async with new_reach(["Wrong."], [pay]) as reach:
        with pytest.raises(ConfigError, match="fast"):
            await decide(reach, task, "approve")
    async with new_reach(["Wrong."], [pay], models=models) as reach:
        assert (await reach.wait(task.id)).result == "Paid."


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"model": "fats"}, "no model"),
        ({"model": {"name": "openai:x", "api_key": KEY}}, "Add this model to `models`"),
        ({"history": [{"role": "system", "content": "x"}]}, "in `instructions`"),
        ({"history": "hello"}, "list of messages"),
        ({"instructions": 5}, "must be text"),
    ],
)
async def test_bad_options_are_refused_before_a_task_is_stored(open_reach, options, advice):
    reach = await open_reach(["Done."])
    with pytest.raises(ReachError, match=advice):
        await reach.run("Go.", **options)
    assert await reach.tasks() == []
