"""One suite for every adapter and profile. The mock fails a test whose request its provider would refuse."""

import asyncio
import json

import pytest

from agentreach.core.messages import RawCall, Reply, ToolMessage, Usage, UserMessage
from agentreach.models.base import ModelError, ToolSpec
from agentreach.models.replies import is_json_object
from agentreach.models.scripted import call
from tests.models.providers import KEY, KINDS, Break, Canned, Provider
from tests.models.talk import CLOCK, STOCK, Talk

pytestmark = pytest.mark.parametrize("kind", KINDS)
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

ANSWER = "A1 还有 7 件 🙂, and that is all there is to say about it."
TASK = (
    Reply("Checking.", (call("get_stock", sku="甲-1"), call("get_stock", sku="B2"), call("get_time"))),
    call("get_stock", sku="C3"),
    ANSWER,
)


def written(reply):
    return [(each.name, json.loads(each.arguments)) for each in reply.calls]


@both_ways
async def test_a_task_with_parallel_calls_reaches_its_answer(kind, streamed, load):
    with Provider(kind, *TASK) as provider:
        talk = Talk(load(provider.settings(max_output_tokens=500, temperature=0.2)), streamed=streamed)
        first, second, last = [await talk.turn() for _ in TASK]
    assert written(first) == [("get_stock", {"sku": "甲-1"}), ("get_stock", {"sku": "B2"}), ("get_time", {})]
    assert len({each.id for each in first.calls} - {""}) == 3
    assert (first.text, first.stop, written(second)) == ("Checking.", "done", [("get_stock", {"sku": "C3"})])
    assert (last.text, last.calls, last.usage, last.model) == (
        ANSWER,
        (),
        Usage(120, 30, 100, 15 if type(talk.model).__name__ == "MessagesModel" else 0),
        talk.model.name,
    )
    assert [bool(body.get("stream")) for body in provider.requests] == [streamed] * 3
    assert not streamed or (talk.shown == ANSWER and len(talk.pieces) > 3 and None not in talk.pieces)


@both_ways
async def test_a_restart_changes_nothing_in_the_request(kind, streamed, load):
    with Provider(kind, *TASK) as provider:
        talk = Talk(load(provider.settings()), streamed=streamed)
        for _ in TASK:
            await talk.turn()
        talk.request.messages.pop()
        talk.restart()
        talk.model = load(provider.settings())
        assert (await talk.turn()).text == ANSWER
    assert provider.requests[-1] == provider.requests[-2]


async def test_the_prompt_only_grows_so_caches_hold(kind, load):
    with Provider(kind, *TASK) as provider:
        talk = Talk(load(provider.settings()))
        for _ in TASK:
            await talk.turn()
    field = "input" if "input" in provider.requests[0] else "messages"
    last = provider.requests[-1]
    for body in provider.requests:
        assert body == {**last, field: last[field][: len(body[field])]}


async def test_a_changed_prefix_is_accepted_at_the_first_try(kind, load):
    with Provider(kind, *TASK, prompt_moves=True) as provider:
        talk = Talk(load(provider.settings()), tools=[STOCK])
        await talk.turn()
        talk.request.system, talk.request.tools = "Be brief.", [STOCK, CLOCK]
        talk.request.prefix_changed_at = len(talk.request.messages)
        for _ in TASK[1:]:
            talk.restart()
            reply = await talk.turn()
    assert (reply.text, len(provider.requests)) == (ANSWER, 3)


async def test_history_written_by_any_other_model_is_accepted(kind, load):
    odd = (
        RawCall("search:0", "no such.tool", '{"sku": "A'),
        RawCall("x" * 70, "查询", "[1]"),
        RawCall("", "", ""),
    )
    again = RawCall("search:0", "get_stock", '{"sku": "Z9"}')
    history = [
        Reply(" ", odd, wire_format="other", wire={"message": {"unknown": 1}}),
        *(ToolMessage(each, "No such tool.", is_error=True) for each in odd),
        Reply(calls=(again,)),
        ToolMessage(again, ""),
        Reply(""),
        UserMessage("Go on."),
    ]
    with Provider(kind, None, None, ANSWER) as provider:
        assert (await Talk(load(provider.settings()), *history).turn()).text == ANSWER


@pytest.mark.parametrize("earlier", ["openai", "anthropic", "kimi", "gemini"])
async def test_a_task_moves_between_providers(kind, earlier, load):
    turns = (call("get_stock", sku="first"), call("get_stock", sku="second"), ANSWER)
    with Provider(earlier, *turns) as first, Provider(kind, *turns) as second:
        talk = Talk(load(first.settings()))
        await talk.turn()
        await talk.turn()
        talk.model = load(second.settings())
        assert (await talk.turn()).text == ANSWER


@both_ways
async def test_no_call_of_a_cut_off_reply_can_run(kind, streamed, load):
    calls = (call("get_stock", sku="A1"), call("get_time"), RawCall("", "get_stock", '{"sku": "B'))
    with Provider(kind, Reply(calls=calls, stop="length"), ANSWER) as provider:
        talk = Talk(load(provider.settings()), streamed=streamed)
        cut = await talk.turn()
        talk.restart()
        assert (await talk.turn()).text == ANSWER
    assert (cut.stop, len(cut.calls)) == ("length", 3)
    assert not any(is_json_object(each.arguments) for each in cut.calls)


@both_ways
async def test_a_refusal_carries_no_calls(kind, streamed, load):
    with Provider(kind, Reply("No.", (call("get_time"),), "refusal")) as provider:
        reply = await Talk(load(provider.settings()), streamed=streamed).turn()
    assert (reply.stop, reply.calls) == ("refusal", ())


@both_ways
@pytest.mark.parametrize("drop", [True, False], ids=["dropped", "tidy"])
async def test_a_reply_that_breaks_off_is_asked_for_again(kind, streamed, drop, load):
    with Provider(kind, ANSWER * 5) as provider:
        provider.faults = [Break(drop)]
        talk = Talk(load(provider.settings()), streamed=streamed)
        assert ((await talk.turn()).text, len(provider.requests)) == (ANSWER * 5, 2)
    assert not streamed or talk.shown == ANSWER * 5


async def test_plain_json_is_accepted_in_answer_to_a_streaming_request(kind, load):
    with Provider(kind, ANSWER, streams=False) as provider:
        talk = Talk(load(provider.settings()), streamed=True)
        assert (await talk.turn()).text == talk.shown == ANSWER


async def test_an_overflow_is_named_and_not_retried(kind, load):
    with Provider(kind, ANSWER, window_bytes=10) as provider, pytest.raises(ModelError) as caught:
        await Talk(load(provider.settings())).turn()
    assert (caught.value.code, len(provider.requests)) == ("overflow", 1)


async def test_a_refused_key_is_reported_without_the_key(kind, load):
    with Provider(kind, ANSWER) as provider, pytest.raises(ModelError) as caught:
        model = load(provider.settings(api_key=f"{KEY}-old"))
        await model.check()
    assert (caught.value.code, len(provider.requests), model.secrets) == ("rejected", 1, [f"{KEY}-old"])
    assert KEY not in str(caught.value)
    assert "Check the key in model.api_key" in str(caught.value)


@both_ways
async def test_an_error_under_status_200_is_no_answer(kind, streamed, load):
    error = json.dumps({"error": {"message": "Overloaded"}})
    fault = Canned(200, f"data: {error}\n\n".encode(), {"Content-Type": "text/event-stream"})
    with Provider(kind) as provider, pytest.raises(ModelError, match=r"after 2 tries.*Overloaded") as caught:
        provider.faults = [fault if streamed else Canned(200, error.encode())] * 2
        await Talk(load(provider.settings(retries=1)), streamed=streamed).turn()
    assert caught.value.code == "unavailable"


async def test_a_forced_tool_is_asked_for_in_that_turn_alone(kind, load):
    with Provider(kind, call("get_time"), ANSWER) as provider:
        talk = Talk(load(provider.settings()))
        talk.request.force_tool = "get_time"
        await talk.turn()
        forced = json.dumps(provider.requests[-1].get("tool_choice")), json.dumps(provider.requests[-1])
        talk.request.force_tool = None
        await talk.turn()
    assert "get_time" in forced[0] or "Call the tool get_time now." in forced[1]
    assert provider.requests[-1].get("tool_choice") in ("auto", {"type": "auto"}, None)
    assert "Call the tool" not in json.dumps(provider.requests[-1])


async def test_any_schema_is_reworded_to_fit(kind, load):
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"const": {"const": "x"}, "anything": {}, "rows": {"items": {"enum": [1, "a"]}}},
        "oneOf": [{"$ref": "#/$defs/ById"}, {"properties": {"by_name": {"type": "string"}}}],
        "$defs": {"ById": {"properties": {"by_id": {"type": "integer"}}, "required": ["by_id"]}},
    }
    before = json.dumps(schema)
    with Provider(kind, ANSWER) as provider:
        await Talk(load(provider.settings()), tools=[ToolSpec("find", "", schema)]).turn()
    assert all(field in json.dumps(provider.requests) for field in ("const", "anything", "by_id", "by_name"))
    assert json.dumps(schema) == before


async def test_a_request_without_tools_or_system_text_is_accepted(kind, load):
    with Provider(kind, ANSWER) as provider:
        talk = Talk(load(provider.settings()), tools=())
        talk.request.system = ""
        assert (await talk.turn()).text == ANSWER


async def test_tasks_share_a_model_without_mixing(kind, load):
    def echo(body):
        return (body.get("input") or body["messages"])[-1]["content"]

    with Provider(kind, echo) as provider:
        model = load(provider.settings())
        talks = [Talk(model, UserMessage(f"task {number}"), streamed=True) for number in range(4)]
        await asyncio.gather(*(talk.turn() for talk in talks))
    assert [talk.shown for talk in talks] == [f"task {number}" for number in range(4)]
