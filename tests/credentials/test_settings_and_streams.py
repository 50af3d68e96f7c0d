"""A known secret stays out when it stands in the app's own texts, or comes in pieces or in lines."""

import base64
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import Agent, ReachError, tool
from agentreach.core.masking import ScrubbedStream, Scrubber
from agentreach.core.messages import Reply
from agentreach.testing import ScriptedModel, call

KEY = "sk-live-9fQ2xLm7Vb3Zr8Tq1Wn5Yc6s"
CREDENTIALS = {"crm": {"type": "env", "variable": "CRM_TOKEN"}}


@pytest.fixture(autouse=True)
def known_key(monkeypatch, _own_environment):
    monkeypatch.setenv("CRM_TOKEN", KEY)


def knowing(secret):
    scrubber = Scrubber()
    scrubber.learn(secret)
    return scrubber


async def test_instructions_schemas_and_defaults_reach_neither_model_nor_store(open_reach, stored_bytes):
    got = []

    @tool(risk="L1", description=f"Post with {KEY}.")
    def post(token: str = KEY) -> None:
        got.append(token)

    inner = ScriptedModel(call("post"), "Done.")
    agent = Agent("clerk", description="A clerk.", instructions=f"密钥是 {KEY}", model=inner, tools=[post])
    turns = [call("clerk", task="Post."), '"Done."']
    reach = await open_reach(turns, [agent], credentials=CREDENTIALS, instructions=f"Use {KEY}.")
    task = await reach.run("Post.", output={"type": "string", "description": KEY})
    assert (task.status, got) == ("success", [KEY])
    assert KEY not in repr([reach.runtime.model().requests, inner.requests])
    assert inner.requests[0].tools[0].parameters["properties"] == {"token": {"type": "string"}}
    assert KEY.encode() not in stored_bytes()


async def test_a_webhook_that_holds_a_secret_is_refused(open_reach):
    webhooks = {
        "hosts": ["http://127.0.0.1:1"],
        "secret": "whsec_" + base64.b64encode(KEY[::-1].encode()).decode(),
    }
    reach = await open_reach(["Hi."], credentials=CREDENTIALS, server={"webhooks": webhooks})
    with pytest.raises(ReachError, match="`webhook` holds a credential"):
        await reach.run("Hello.", webhook=f"http://127.0.0.1:1/?token={KEY}")
    assert await reach.tasks() == []


async def test_live_text_hides_a_secret_that_comes_in_pieces(open_reach):
    class Typing:
        name = "typing"

        async def reply(self, request):
            for character in (text := f"密钥 {KEY} is sk-"):
                request.on_text(character)
            return Reply(text)

        async def close(self):
            pass

    agent = Agent("typist", description="Types.", model=Typing())
    reach = await open_reach(tools=[agent], credentials=CREDENTIALS)
    reach.runtime.feed.always_stream = True
    heard = []
    with reach.runtime.store.pubsub.listening("text", lambda item: heard.append(item[1])):
        await reach.run("Hello.", agent="typist")
    assert "".join(it for it in heard if isinstance(it, str)) == "密钥 [redacted] is sk-"


@given(st.lists(st.sampled_from([KEY, "sk-", "k", " ", "密钥"]), max_size=6), st.sets(st.integers(0, 120)))
def test_however_a_text_is_cut_its_stream_is_the_scrubbed_text(parts, cuts):
    text, scrubber, heard = "".join(parts), knowing(KEY), []
    stream, edges = ScrubbedStream(scrubber, heard.append), [0, *sorted(cuts), None]
    for start, end in pairwise(edges):
        stream.feed(text[start:end])
    stream.end()
    assert "".join(heard) == text.replace(KEY, "[redacted]")


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
@pytest.mark.parametrize("before", range(30, 57, 2))
def test_base64_in_lines_hides_a_secret_that_a_break_cuts(before, line_break):
    scrubber = knowing(KEY)
    text = base64.encodebytes(b"x" * before + KEY.encode()).decode().replace("\n", line_break)
    for scrubbed in (
        scrubber.text(text),
        scrubber.json(text),
        json.loads(scrubber.binary(json.dumps(text).encode())),
    ):
        assert "[redacted]" in scrubbed
        assert len(scrubbed) < len(text) - 25
    harmless = base64.encodebytes(b"x" * 200).decode()
    assert scrubber.json(harmless) == harmless
