"""On default settings, loops end in a takeover, and long honest work does not."""

from itertools import count

import pytest

from agentreach import ToolError, tool
from agentreach.testing import call
from tests.support.tasks import decide, recorder


@tool(risk="L0")
def look(n: int, note: str = "") -> str:
    if n < 0:
        raise ToolError(f"There is no order {n}.")
    return "pending"


LOOPS = {
    "the same call": ([call("look", n=1)] * 40, 9),
    "two calls in turn": ([call("look", n=1), call("look", n=2)] * 20, 10),
    "the same pair at once": ([[call("look", n=1), call("look", n=2)]] * 20, 18),
    "the same error": ([call("look", n=-1)] * 40, 9),
    "the same refusal": ([call("look", note=f"try {n}") for n in range(40)], 9),
    "a tool that is not there": ([call("lookup", n=n) for n in range(40)], 9),
    "guessing": ([call("look", n=-n) for n in range(1, 40)], 16),
    "guessing between looks": (
        [it for n in range(1, 20) for it in (call("look", n=1), call("look", n=-n))],
        17,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
async def test_a_loop_ends_in_takeover(open_reach, name):
    script, calls = LOOPS[name]
    task = await (await open_reach(script, [look])).run("Go.")
    assert (task.waits[0].rule, len(task.receipt)) == ("no_progress", calls)


async def test_continue_starts_the_count_again(open_reach):
    reach = await open_reach([*(call("look", n=-n) for n in range(1, 20)), "None exists."], [look])
    assert (await decide(reach, await reach.run("Go."), "continue")).status == "success"


async def test_paging_and_polling_go_on(open_reach, clock):
    pages = count()

    @tool(risk="L0")
    def next_page() -> list[int]:
        return [next(pages)]

    @tool(risk="L0")
    def watch() -> str:
        clock.advance(6)
        return "pending"

    for script in (
        [call("look", n=n) for n in range(45)],
        [call("next_page")] * 45,
        [call("look", n=1), call("wait", seconds=0.001)] * 20,
        [call("watch")] * 20,
        [call("look", n=1)] * 8,
        [call("look", n=-n) for n in range(1, 13)],
    ):
        task = await (await open_reach([*script, "Finished."], [look, next_page, watch])).run("Wait for it.")
        assert (task.status, len(task.receipt)) == ("success", len(script))


async def test_the_writes_of_a_dry_run_are_progress(open_reach):
    reach = await open_reach([*(call("send", to=n) for n in range(20)), "That is the plan."], [recorder()[0]])
    assert (await reach.run("Go.", dry_run=True)).status == "success"
