import json

import pytest

from agentreach import NotFound, ReachError, Tool
from agentreach.core.messages import RawCall, Reply, ToolMessage, Usage, UserMessage
from agentreach.models.base import ModelError
from agentreach.testing import call
from tests.support.tasks import decide, recorder


def tokens_of(request):
    """As a provider might count: a token for each Chinese character, or for three others."""
    text = (
        request.system
        + repr(request.tools)
        + "".join(
            getattr(m, "content", None) or m.text + repr(getattr(m, "calls", "")) for m in request.messages
        )
    )
    chinese = sum(not character.isascii() for character in text)
    return chinese + (len(text) - chinese) // 3


class NarrowModel:
    """Plays its turns in order, and refuses what a real provider would."""

    name = "narrow"

    def __init__(self, turns, window, *, tells_window=True, counts=True):
        self.turns, self.window, self.counts = iter(turns), window, counts
        self.context_tokens = window if tells_window else None
        self.requests, self.sizes, self.overflows = [], [], 0

    async def reply(self, request):
        expected = []
        for message in request.messages:
            if isinstance(message, ToolMessage):
                assert message.call == expected.pop(0)
            else:
                assert not expected
                expected = list(getattr(message, "calls", ()))
        assert not expected and isinstance(request.messages[0], UserMessage)
        if (size := tokens_of(request)) > self.window:
            self.overflows += 1
            raise ModelError("prompt is too long", "overflow")
        self.requests.append(list(request.messages))
        self.sizes.append(size)
        turn, usage = next(self.turns), Usage(size if self.counts else 0)
        if isinstance(turn, str):
            return Reply(turn, usage=usage)
        calls = turn if isinstance(turn, list) else [turn]
        return Reply(
            calls=tuple(RawCall(f"{len(self.sizes)}.{n}", c.name, c.arguments) for n, c in enumerate(calls)),
            usage=usage,
        )

    async def close(self):
        pass


def reader(text):
    return Tool(name="read", handler=lambda n: f"{n} {text}", risk="L0")


LONG = {"max_rounds": 999, "max_calls": 999}


async def test_a_200_step_task_in_an_8000_token_window_finishes_at_a_flat_size(open_reach):
    send, runs = recorder()
    turns = [
        call("send", to="ops"),
        *(call("read", n=n) for n in range(199)),
        call("list_results"),
        call("send", first="$r2"),
        "Finished.",
    ]
    model = NarrowModel(turns, 8000)
    reach = await open_reach(model, [reader("word " * 400), send])
    await reach.memory.add("operator", "Prefers metric units.")
    task = await reach.run("Read all the pages.", **LONG)
    assert (task.status, model.overflows) == ("success", 0)
    assert max(model.sizes[150:]) <= max(model.sizes[20:70]) * 1.1
    digest, request, *_ = model.requests[-1]
    assert request.text.endswith("Read all the pages.") and "Prefers metric units." in request.text
    assert 'send({"to":"ops"}) → $r1' in digest.text and "read ×1" in digest.text
    assert json.loads(model.requests[-2][-1].content)["data"]["$r2"].startswith('read({"n":0})')
    assert runs[1]["first"].startswith("0 word")


@pytest.mark.parametrize("window", range(1500, 6000, 450))
async def test_wherever_history_is_compacted_no_call_is_parted_from_its_result(open_reach, window):
    turns = [[call("read", n=f"{n}.{k}") for k in range(n % 3 + 1)] for n in range(25)]
    model = NarrowModel([*turns, "Finished."], window)
    task = await (await open_reach(model, [reader("word " * 150)])).run("Read on.", **LONG)
    assert task.status == "success"
    assert all(model.requests[0][0] in messages for messages in model.requests)


@pytest.mark.parametrize("counts", [True, False])
async def test_a_long_chinese_history_is_compacted_before_it_overflows(open_reach, counts):
    model = NarrowModel([*(call("read", n=n) for n in range(30)), "完成"], 8000, counts=counts)
    task = await (await open_reach(model, [reader("华东区订单明细" * 180)])).run("逐页阅读", **LONG)
    assert (task.status, model.overflows) == ("success", 0)


async def test_an_overflow_error_is_recovered_from_and_teaches_the_window(open_reach):
    model = NarrowModel([*(call("read", n=n) for n in range(60)), "Finished."], 6000, tells_window=False)
    task = await (await open_reach(model, [reader("word " * 400)])).run("Read on.", **LONG)
    assert (task.status, model.overflows) == ("success", 1)


async def test_a_request_that_can_never_fit_fails_with_the_reason(open_reach):
    task = await (await open_reach(NarrowModel([], 1000))).run("word " * 2000)
    assert (task.status, task.error["code"]) == ("failed", "model_overflow")


async def test_a_compacted_task_is_sent_the_same_history_after_a_restart(new_reach):
    tools = [reader("word " * 400), recorder(risk="L2")[0]]
    before, after = (
        NarrowModel([*(call("read", n=n) for n in range(80)), call("send")], 5000),
        NarrowModel(["Finished."], 9000),
    )
    async with new_reach(before, tools) as reach:
        task = await reach.run("Read on.", **LONG)
    async with new_reach(after, tools) as reach:
        await decide(reach, task, "approve")
    assert after.requests[0][:-2] == before.requests[-1]


async def test_a_long_session_keeps_its_first_preference_and_its_handles(open_reach):
    turns = [turn for n in range(90) for turn in (call("read", n=n), "Here it is.")]
    model = NarrowModel([*turns, call("send", first="$r1"), "Finished."], 6000)
    send, runs = recorder()
    reach = await open_reach(model, [reader("word " * 100), send])
    for n in range(91):
        task = await reach.run(f"Page {n}, please." if n else "Always answer in French.", session="s")
    assert (task.status, model.overflows) == ("success", 0)
    assert "Always answer in French." in model.requests[-1][0].text
    assert runs[0]["first"].startswith("0 word")


async def test_a_session_goes_on_where_it_was_and_others_see_none_of_it(open_reach):
    reach = await open_reach(["First.", "Second."])
    await reach.run("One.", session="s")
    assert (await reach.run("Two.", session="s")).result == "Second."
    assert (await reach.run("Two.", session="s", principal="buyer")).result == "First."
    assert (await reach.run("Two.")).result == "First."


async def test_memory_lasts_is_per_principal_and_can_be_erased(open_reach):
    reach = await open_reach([call("remember", fact="报表用万元做单位"), "好的。"])
    await reach.run("记住：报表用万元做单位", principal="buyer")
    (memory,) = await reach.memory.list("buyer")

    async def knows(principal):
        later = await open_reach(["好的。"])
        await later.run("做报表", principal=principal)
        return "万元" in later.runtime.model().requests[0].messages[0].text

    assert (await knows("buyer"), await knows("seller")) == (True, False)
    with pytest.raises(NotFound):
        await reach.memory.erase("seller", memory.id)
    with pytest.raises(ReachError, match="Forget something"):
        await reach.memory.add("buyer", "x" * 4000)
    assert (await reach.memory.erase("buyer"), await knows("buyer")) == (1, False)
