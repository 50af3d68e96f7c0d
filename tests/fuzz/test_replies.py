"""Whatever a provider sends, the task goes on or fails in our own words, and its journal reads back."""

import re

import pytest

from agentreach import Tool
from agentreach.core.codec import encode
from agentreach.core.messages import Reply
from agentreach.core.waits import task_of
from agentreach.models import chat
from agentreach.models.replies import TextRelay
from agentreach.models.scripted import call
from agentreach.models.text_calls import read_text
from tests.fuzz.damage import JUNK, chances, damaged, mistyped
from tests.models.providers import Canned, Provider, stream
from tests.models.test_text import CALL, CALLING, QUOTING, TOOLS

STOCK = Tool(name="get_stock", handler=lambda **arguments: 7, risk="L0")
BODY = {"messages": [], "stream_options": {"include_usage": True}}
KINDS = ["openai", "anthropic", "deepseek", "gemini", "text"]
PIECES = [
    *'{}[]",:`\\\n订',
    "<tool_call>",
    "</think>",
    "\\ud800",
    "1e999",
    "9" * 5000,
    "null",
    '"tool_calls":',
    CALL,
]


async def run_after(provider, reach, response):
    provider.faults = [response, Canned(200, provider.dialect.whole(Reply("Fine."), BODY))]
    *_, last = [progress async for progress in reach.stream("Go.")]
    task = await reach.get(last.data.get("task_id") or task_of(last.data["waits"][0]))
    code, message = trouble_of(task)
    assert task.status == "success" or re.match("model_|refused", code), message
    assert not re.match(r"\w+Error", message), message
    return task


def trouble_of(task):
    if task.waits:
        return task.waits[0].rule, task.waits[0].reason
    return (task.error["code"], task.error["message"]) if task.error else ("", "")


def damaged_response(provider, chance):
    text = f"<tool_call>{CALL}</tool_call>" if chance.random() < 0.3 else "Let me see about that."
    whole = provider.dialect.whole(Reply(text, (call("get_stock", sku="A1"),) * 2), BODY)
    if chance.random() < 0.4:
        return Canned(200, damaged(whole, chance, 3))
    return stream(*damaged(list(provider.dialect.events(whole, BODY)), chance, 4, [*JUNK, {"type": "text"}]))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_damaged_reply_is_used_or_refused(kind, open_reach):
    with Provider(kind) as provider:
        reach = await open_reach(provider.settings(retries=0, outage_seconds=0), [STOCK])
        for chance in chances(8):
            await run_after(provider, reach, damaged_response(provider, chance))


def try_one(chance):
    reading = read_text(mistyped(chance.choice(CALLING + QUOTING).replace("@", CALL), chance, PIECES), TOOLS)
    assert all(type(name) is type(arguments) is str for name, arguments in reading.calls)
    assert encode([reading.text, reading.calls])


def test_a_mistyped_call_gives_a_reading_that_can_be_stored():
    for chance in chances(500):
        try_one(chance)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def nested(depth):
    return Canned(
        200, b'{"choices":[{"message":{"content":"Hi.","x":%s1%s}}]}' % (b"[" * depth, b"]" * depth)
    )


@pytest.mark.parametrize(
    ("response", "problem"),
    [
        (stream(delta("stop", content="Hi.") | {"usage": {"prompt_tokens": 10**30}}), None),
        (stream(delta(content="Hi."), delta("stop", content=5)), "no string"),
        (nested(90), None),
        (nested(500), "nested over 100 deep"),
        (Canned(302, b"", {"Location": "/\xff"}), "redirects"),
    ],
)
async def test_what_could_not_be_stored_is_dropped_or_refused(response, problem, open_reach):
    with Provider("compatible") as provider:
        task = await run_after(
            provider, await open_reach(provider.settings(retries=0, outage_seconds=0)), response
        )
    assert problem in trouble_of(task)[1] if problem else task.result == "Hi."


def test_a_call_that_never_closes_is_not_parsed_again_for_each_delta(monkeypatch):
    parsed = []
    monkeypatch.setattr(chat, "is_json_object", parsed.append)
    reader = chat.ChatReader(TextRelay(None))
    for arguments in ['{"a": [{}', *["{}"] * 500]:
        reader.event(encode(delta(tool_calls=[{"function": {"name": "a", "arguments": arguments}}])))
    assert len(parsed) == 100
