"""A large catalogue, and a store of tasks that are written through the journal as real ones are."""

import random
from collections.abc import Iterator

from agentreach import Principal, Reach, Tool
from agentreach.core import events as e
from agentreach.core.messages import RawCall, Reply, Usage
from agentreach.core.outcome import Outcome, Stored
from agentreach.core.waits import open_wait
from agentreach.store import journal
from agentreach.store.database import Transaction

DAYS = 6  # so that the overview's week holds every task
VERBS = "get list create update delete export send check close sync".split()  # noqa: SIM905
NOUNS = "order stock invoice refund customer ticket report shipment price supplier".split()  # noqa: SIM905
REQUESTS = [
    "Sum up last week's orders of shop {} and mail the figures to ops.",
    "查一下 {} 号门店上周的销售额和库存。",
]


async def rows(count: int = 20_000, **_: object) -> list[dict[str, object]]:
    return [{"id": number, "region": "华东", "amount": number * 7} for number in range(count)]


def catalogue(size: int) -> list[Tool]:
    """Every tenth tool requires the first."""
    tools: list[Tool] = []
    for number in range(size):
        verb, noun = VERBS[number % 10], NOUNS[number // 10 % 10]
        parameters = {"count": {"type": "integer"}, "shop": {"type": "string", "description": "Its code."}}
        tools.append(
            Tool(
                name=f"{verb}_{noun}_{number}",
                description=f"{verb.title()} a {noun} in system {number // 100}. Use when asked about it.",
                parameters={"type": "object", "properties": parameters},
                handler=rows,
                risk="L0" if number % 10 < 2 else "L2",
                requires=[tools[0].name] if number % 10 == 9 else [],
            )
        )
    return tools


def fill(reach: Reach, count: int) -> None:
    """Each task has three calls, half of them of 50 popular tools. One in a hundred waits for approval."""
    chance, tools, store = random.Random(1), reach.tools(), reach.runtime.store
    began = store.clock() - DAYS * 86_400

    def add(tx: Transaction) -> None:
        for number in range(count):
            task_id, at = f"{chance.getrandbits(64):016x}", began + DAYS * 86_400 * number / count
            request, principal = chance.choice(REQUESTS).format(number), Principal(f"buyer-{number % 40}")
            started = e.TaskStarted(request, reach.settings.app, principal, "user", e.Limits(), at=at)
            journal.create(tx, task_id, started, None)
            used = [chance.choice(tools[:50] if chance.random() < 0.5 else tools) for _ in range(3)]
            events = list(_journal(task_id, started, used, chance, waits=number % 100 == 0))
            for event in events:
                event.at = at = at + chance.expovariate(2)
            journal.append(tx, journal.head(tx, task_id), events)

    store.db.write_blocking(add)


def _journal(
    task_id: str, started: e.TaskStarted, tools: list[Tool], chance: random.Random, waits: bool
) -> Iterator[e.Event]:
    usage, arguments = Usage(chance.randint(800, 3000), chance.randint(20, 300)), {"shop": "SH-01"}
    for number, tool in enumerate(tools, 1):
        call = e.Call(f"c{number}", tool.name, tool.contract_hash, risk=tool.risk)
        reply = Reply(calls=(RawCall(call.id, tool.name, '{"shop": "SH-01"}'),), usage=usage)
        yield e.ModelReplied(reply, (call,), seconds=0.3, prefix="p")
        if waits:
            about = {"call_id": call.id, "tool": tool.name, "risk": "L2", "arguments": arguments}
            asked = {"requested_by": started.principal.id, "opened_at": started.at}
            yield e.WaitOpened(
                open_wait(task_id, kind="approval", rule="risk", reason="L2.", **about, **asked)
            )
            yield e.TaskPaused()
            return
        yield e.CallStarted(call.id, tool.name, tool.risk, arguments, f"$r{number}")
        if chance.random() < 0.03:
            yield e.CallFinished(call.id, Outcome("error", "tool_error", "No such shop."))
        else:
            outcome = Outcome("success", handle=f"$r{number}", data={"sales": 54_320})
            yield e.CallFinished(call.id, outcome, Stored("json", 15, "0" * 64))
    yield e.ModelReplied(Reply("Sales were 54,320.", usage=usage), seconds=0.3, prefix="p")
    yield e.TaskEnded("success" if chance.random() < 0.95 else "failed", "Sales were 54,320.")
