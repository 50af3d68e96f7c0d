import pytest

from agentreach.core.messages import Reply
from agentreach.models.base import ModelError
from agentreach.models.scripted import ScriptedModel, call
from tests.models.talk import Talk


async def test_each_form_of_turn_is_played_in_order():
    async def counted(request):
        return f"{len(request.messages)} messages"

    model = ScriptedModel(
        call("find", tool_name="库存"),
        [call("a"), call("b")],
        Reply("cut", stop="length"),
        lambda _: call("c"),
        counted,
    )
    talk = Talk(model, streamed=True)
    replies = [await talk.turn() for _ in range(5)]
    calls = [each for reply in replies for each in reply.calls]
    assert [each.name for each in calls] == ["find", "a", "b", "c"]
    assert (calls[0].arguments, len({each.id for each in calls})) == ('{"tool_name":"库存"}', 4)
    assert (replies[2].stop, replies[4].text, talk.shown) == ("length", "9 messages", "9 messages")
    assert [len(request.messages) for request in model.requests] == [1, 3, 6, 7, 9]


async def test_the_conversation_holds_the_place_in_the_script():
    model = ScriptedModel(call("a"), "done")
    first, second = Talk(model), Talk(model)
    assert await first.turn() == await second.turn()
    first.model = ScriptedModel(*model.turns)
    first.restart()
    assert (await first.turn()).text == "done"


@pytest.mark.parametrize(("turns", "said"), [((), "asked for turn 1, but its script has 0"), ((7,), "not 7")])
async def test_a_faulty_script_says_what_is_wrong(turns, said):
    with pytest.raises(ModelError, match=said):
        await Talk(ScriptedModel(*turns)).turn()
