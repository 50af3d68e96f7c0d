"""How replies are read: provider quirks, streams split anywhere, and what is kept for the journal."""

import json
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.core.messages import Reply
from agentreach.models import transcript
from agentreach.models.base import ModelError, ToolSpec
from agentreach.models.chat import ChatReader
from agentreach.models.messages import MessagesReader
from agentreach.models.replies import TextRelay, is_json_object, settle_calls, without_thinking
from agentreach.models.responses import ResponsesReader
from agentreach.models.scripted import call
from agentreach.models.transport import EventReader
from tests.models.dialects import Chat, Messages, Refused, Responses
from tests.models.providers import KINDS, Canned, Provider, as_events, stream
from tests.models.talk import Talk

READERS = {Chat: ChatReader, Responses: ResponsesReader, Messages: MessagesReader}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)
calls = st.builds(
    lambda name, arguments: call(name, **arguments),
    st.sampled_from(["a", "b"]),
    st.dictionaries(st.text(max_size=4), values, max_size=3),
)
cuts = st.lists(st.integers(0, 3000), max_size=30)


def split(whole, at):
    return [whole[start:end] for start, end in pairwise([0, *sorted(at), None])]


def completion(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


def deltas(*pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    return stream(*chunks, {"choices": [{"delta": {}, "finish_reason": "stop"}]})


def function(name=None, arguments=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


@given(
    st.sampled_from([kind for kind in KINDS if kind not in ("text", "groq") and "vertex" not in kind]),
    st.text(max_size=30),
    st.lists(calls, max_size=4),
    cuts,
    st.sampled_from([b"\n", b"\r\n"]),
)
def test_a_stream_split_anywhere_gives_the_reply_that_was_sent(kind, text, sent, at, newline):
    dialect = KINDS[kind][0](KINDS[kind][1])
    body = {"messages": [], "stream_options": {"include_usage": True}}
    whole = dialect.whole(Reply(text, tuple(sent)), body)
    reader = READERS[type(dialect)](TextRelay(None))
    events = EventReader(reader.event)
    for chunk in split((b": ping\n\n" + as_events(dialect.events(whole, body))).replace(b"\n", newline), at):
        events.feed(chunk)
    streamed, plain = reader.streamed(), type(reader)(TextRelay(None)).whole(json.dumps(whole).encode())
    for reply in (streamed, plain):
        assert reply.text == text
        assert [(c.name, json.loads(c.arguments)) for c in reply.calls] == [
            (c.name, json.loads(c.arguments)) for c in sent
        ]
    assert (streamed.wire, streamed.usage) == (plain.wire, plain.usage)


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "a", " ", "想", "\n"])).map("".join),
    st.lists(st.integers(0, 40)),
)
def test_thinking_is_never_shown_and_what_stays_shown_is_the_answer(text, at):
    pieces = []
    watcher = TextRelay(pieces.append)
    for piece in split(text, at):
        watcher.feed(piece)
    assert without_thinking(text).lstrip().startswith("".join(pieces))
    watcher.settle(without_thinking(text))
    kept = pieces[pieces.index(None) + 1 :] if None in pieces else pieces
    assert "".join(kept) == without_thinking(text)


@given(calls, st.integers(0, 60))
def test_arguments_cut_off_anywhere_are_not_json(sent, length):
    [cut] = settle_calls([("id", sent.name, sent.arguments[:length])], "length")
    assert not is_json_object(cut.arguments)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (Canned(200, completion(tool_calls=[function("a", {"n": 2**70})])), [("a", f'{{"n":{2**70}}}')]),
        (Canned(200, completion(tool_calls=[function("a", '{"n": ')])), [("a", '{"n": ')]),
        (Canned(200, completion(tool_calls=[function("a", "", id="x")] * 2)), [("a", "{}")] * 2),
        (
            Canned(200, completion("function_call", function_call={"name": "a", "arguments": "{}"})),
            [("a", "{}")],
        ),
        (deltas(function("get_", id="x", index=0), function("time", index=0)), [("get_time", "{}")]),
        (
            deltas(
                function("a", '{"n":', index=0), function("a", "{}", index=0), function("a", "}", index=0)
            ),
            [("a", '{"n":{}}')],
        ),
        (
            deltas(
                function("a", "{", id="x", index=0),
                function("b", "{", id="y", index=1),
                function(None, "}", index=0),
                function(None, '"n":1}', index=1),
            ),
            [("a", "{}"), ("b", '{"n":1}')],
        ),
    ],
    ids=["object", "malformed", "same id", "legacy", "split name", "repeated name", "interleaved"],
)
async def test_calls_are_read_as_servers_really_send_them(response, expected, load):
    with Provider("compatible") as provider:
        provider.faults = [response]
        reply = await Talk(load(provider.settings(retries=0))).turn()
    assert [(each.name, each.arguments) for each in reply.calls] == expected
    assert len({each.id for each in reply.calls}) == len(expected)


@pytest.mark.parametrize(
    ("kind", "body", "code"),
    [
        ("glm", completion("model_context_window_exceeded", content="Half"), "overflow"),
        ("deepseek", completion("insufficient_system_resource", content="Half"), "unavailable"),
        ("anthropic", {"content": [], "stop_reason": "model_context_window_exceeded"}, "overflow"),
        (
            "anthropic",
            {"content": [{"type": "tool_use", "name": "a"}], "stop_reason": "schema_enforcement_failed"},
            "unavailable",
        ),
        (
            "openai",
            {"status": "failed", "output": [], "error": {"code": "context_length_exceeded"}},
            "overflow",
        ),
        *[
            (kind, body, "unavailable")
            for kind in ("compatible", "openai", "anthropic")
            for body in ({}, [], 7)
        ],
        ("compatible", completion(content=7), "unavailable"),
        ("compatible", completion(tool_calls=["a"]), "unavailable"),
        ("openai", {"output": [{"type": "function_call", "name": 7}]}, "unavailable"),
    ],
)
async def test_what_is_not_a_whole_reply_is_an_error(kind, body, code, load):
    with Provider(kind) as provider, pytest.raises(ModelError) as caught:
        provider.faults = [Canned(200, body)]
        await Talk(load(provider.settings(retries=0))).turn()
    assert caught.value.code == code


async def test_a_signature_from_vertex_is_sent_back_unchanged(load):
    signed = {"extra_content": {"vertex": {"thought_signature": "abc"}}}
    with Provider("gemini") as provider:
        provider.faults = [deltas(function("a", "{}", **signed)), Canned(200, completion(content="OK"))]
        talk = Talk(load(provider.settings()))
        await talk.turn()
        await talk.turn()
    assert provider.requests[1]["messages"][2]["tool_calls"][0].items() >= signed.items()


async def test_a_phase_outlasts_the_reasoning_beside_it(load):
    with Provider("openai", Reply("Looking.", (call("get_time"),)), "Noon.", prompt_moves=True) as provider:
        talk = Talk(load(provider.settings()))
        await talk.turn()
        provider.faults = [Canned(400, {"error": {"message": "The encrypted content is invalid"}})]
        await talk.turn()
    assert provider.requests[2]["input"][1] == {
        "role": "assistant",
        "content": "Looking.",
        "phase": "commentary",
    }


@pytest.mark.parametrize("kind", ["compatible", "deepseek", "gemini", "openai", "anthropic"])
async def test_a_stored_reply_holds_its_arguments_once(kind, load):
    with Provider(kind, call("get_stock", sku="only-once")) as provider:
        reply = await Talk(load(provider.settings())).turn()
    assert msgspec.json.encode(reply).count(b"only-once") == 1
    assert (reply.wire is None) == (kind == "compatible")


async def test_each_message_and_tool_is_encoded_once(load, monkeypatch):
    encoded = []
    monkeypatch.setattr(
        transcript, "encode", lambda value: encoded.append(msgspec.json.encode(value)) or encoded[-1]
    )
    with Provider("compatible", *(call("get_time", step=f"step-{step}") for step in range(5))) as provider:
        talk = Talk(load(provider.settings()))
        for _ in range(5):
            await talk.turn()
    assert [b"".join(encoded).count(text) for text in (b"step-0", b"Tell the time")] == [1, 1]


async def test_more_tools_than_openai_takes_are_refused_before_sending(load):
    tools = [ToolSpec(f"tool_{number}", "", {}) for number in range(129)]
    with Provider("openai-chat") as provider, pytest.raises(ModelError, match="128 tools at most"):
        await Talk(load(provider.settings()), tools=tools).turn()


@pytest.mark.parametrize("dialect", [Chat, Responses, Messages])
@pytest.mark.parametrize(
    "item", [{"role": "user", "content": "Hi", "stray": 1}, {"role": "user", "content": [7]}]
)
def test_the_mock_holds_requests_to_the_official_types(dialect, item):
    fields = (
        {"input": [item], "store": False} if dialect is Responses else {"messages": [item], "max_tokens": 1}
    )
    with pytest.raises(Refused, match=r"^body\.(input|messages)\[0\]"):
        dialect("compatible").check({"model": "m", **fields})
