"""Limits on tasks, results, models and configuration."""

import asyncio
import json
from pathlib import Path
from typing import Any

from agentreach import Agent, Principal, Reach, Tool, ToolContext, api
from agentreach.registry.labelled import parse_labelled, read_text
from agentreach.testing import ScriptedModel
from agentreach.testing import call as scripted_call
from benchmarks.limits.trial import (
    GB,
    KB,
    MB,
    Refused,
    call,
    finished,
    giving,
    limit,
    nested,
    new_reach,
    repeating,
    write,
)

OPEN = {"type": "object", "properties": {"value": {}}}

TAKE = Tool(name="take", handler=lambda value=None: "ok", parameters=OPEN, risk="L0")


@limit("Request: 8 MB", 7.9 * MB, 80 * MB, "8 MB")
async def request(size: int) -> None:
    async with new_reach(ScriptedModel("Read."), limits={"context_tokens": 10**7}) as reach:
        await finished(reach, await reach.run("word " * (size // 5)))


@limit("Arguments: 8 MB", 7.9 * MB, 80 * MB, "8 MB")
async def arguments(size: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        await call(reach, "take", value=["abcde"] * (size // 8))


@limit("Arguments: 64 deep", 64, 100_000, "64 deep|recursion")
async def argument_depth(depth: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        await call(reach, "take", value=nested(depth))


@limit("Session name: 256 characters", 256, 5_000_000, "256")
async def session_name(size: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        await reach.call("take", {}, session="s" * size)


@limit("Idempotency key: 256 characters", 256, 5_000_000, "256")
async def idempotency_key(size: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        await reach.call("take", {}, idempotency_key="k" * size)


@limit("A task's data: 200 deep", 198, 100_000, "200 levels|recursion|nested")
async def data_depth(depth: int) -> None:
    async with new_reach(ScriptedModel("Yes.", "Yes.")) as reach:
        await finished(reach, await reach.run("Read it.", data=nested(depth)))


@limit("Preview: 200 deep", 198, 100_000, "200 levels|recursion|nested")
async def preview_depth(depth: int) -> None:
    change = Tool(name="change", handler=lambda: "ok", preview=lambda: {"after": nested(depth)})
    async with new_reach(tools=[change]) as reach:
        task = await reach.call("change", {})
        if not task.waits or "after" not in (task.waits[0].preview or {}):
            raise Refused(str(task.error or task.waits))


@limit("Queue: 10,000 tasks", 10_000, 1_000_000, "10,?000 tasks")
async def queue(count: int) -> None:
    async with new_reach(ScriptedModel("Read.")) as reach:
        reach.serve(concurrency=0)
        for _ in range(count // 100):
            await asyncio.gather(*(reach.submit("Read it.") for _ in range(100)))


@limit("Search of tasks: 2,000 characters", 2000, 5_000_000, "2,?000")
async def search(size: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        await call(reach, "take")
        await reach.tasks(text="退款 a " * (size // 5))


def rule(number: int, values: int = 1) -> dict[str, Any]:
    listed = [f"{number:04}-{it:08}" for it in range(values)]
    return {"name": f"r{number}", "tool": "take", "when": {"value": listed}, "then": "deny"}


@limit("Stored rules: 200", 200, 100_000, "200")
async def rules(count: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        for number in range(count):
            await api.rules.create(reach, rule(number))
        await call(reach, "take", value="none of them")


@limit("Stored rule: 16 KB", 15.9 * KB, 4 * MB, "16 KB")
async def rule_size(size: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        await api.rules.create(reach, rule(1, size // 16))
        await call(reach, "take", value="none of them")


async def register(**changes: Any) -> None:
    definition = {"name": "get_order", "description": "Get an order.", "url": "https://shop.test/a"}
    async with new_reach(registry={"hosts": ["shop.test"]}) as reach:
        await reach.registry.register(definition | changes)


@limit("Registered tool: 256 KB", 250 * KB, 5 * MB, "256 KB")
async def definition_size(size: int) -> None:
    await register(parameters={"properties": {f"p{it:07}": {"type": "string"} for it in range(size // 29)}})


@limit("Registered tool: 10,000 characters of description", 10_000, 200_000, "10,?000")
async def description(size: int) -> None:
    await register(description="word " * (size // 5))


@limit("Reference: 100 copies of a value", 6, 80, "100 times")
async def reference(doublings: int) -> None:
    async with new_reach(tools=[TAKE, giving(lambda: ["word"] * 1000)]) as reach:
        await call(reach, "give")
        await call(reach, "take", value="$r1" + ".[@,@]" * doublings)


@limit("Sequence: 1,000 steps", 1000, 100_000, "1,?000")
async def sequence(steps: int) -> None:
    async with new_reach(tools=[TAKE]) as reach:
        step = {"action": "call_tool", "tool_name": "take", "parameters": {}}
        await finished(reach, await reach.run_sequence([step] * steps, max_calls=steps))


@limit("Agents: 4 deep", 4, 40, "deep")
async def agents(depth: int) -> None:
    chain: list[Any] = []
    for level in range(depth):
        turns = [scripted_call(it.name, task="Go.") for it in chain]
        chain = [Agent(f"a{level}", description="Asks.", model=ScriptedModel(*turns, "Over."), tools=chain)]
    async with new_reach(tools=chain) as reach:
        task = await call(reach, chain[0].name, task="Go.")
    for entry in task.receipt:
        if entry.status != "success":
            raise Refused(f"{entry.code}: {entry.summary}")


@limit("Result: 4 GB", 3.9 * GB, 400 * GB, "4 GB")
async def result(size: int) -> None:
    async with new_reach(
        tools=[giving(lambda: ({"text": "a" * 16 * KB} for _ in range(size // (16 * KB))))]
    ) as reach:
        await call(reach, "give")


@limit("Result: 200 deep", 200, 800, "200 levels")
async def result_depth(depth: int) -> None:
    async with new_reach(tools=[giving(lambda: nested(depth))]) as reach:
        await call(reach, "give")


@limit("Table: 16,384 columns", 16_384, 1_000_000, "16,?384")
async def columns(count: int) -> None:
    async with new_reach(tools=[giving(lambda: [{f"c{number}": 1 for number in range(count)}])]) as reach:
        await call(reach, "give")


@limit("Calls over a tool's rate: 5 minutes in the queue", 1, 3600, "rate")
async def rate(period_seconds: int) -> None:
    async with new_reach(tools=[giving(lambda: 1, rate="1/s" if period_seconds == 1 else "1/h")]) as reach:
        await call(reach, "give")
        await call(reach, "give")


async def query(sql: str, text: str = "") -> None:
    async with new_reach(tools=[giving(lambda: [{"n": 1, "text": text}])]) as reach:
        await call(reach, "give")
        await call(reach, "query_result", sql=sql)


@limit("Query: 100,000 characters", 99_000, 5_000_000, "100,?000")
async def query_text(size: int) -> None:
    await query(f"SELECT n FROM $r1 WHERE n IN ({'1,' * (size // 2)}1)")


@limit("Query: 32 MB in a row", 31 * MB, 200 * MB, "32 MB")
async def query_row(size: int) -> None:
    await query("SELECT length(text) AS n FROM $r1", "a" * size)


@limit("Query: 1 GB of memory", 5_000_000, 10**10, "memory")
async def query_memory(groups: int) -> None:
    await query(f"SELECT count(DISTINCT md5(i::TEXT)) AS n FROM $r1, range({groups}) AS numbers(i)")


@limit("Lasting memory: 4,000 characters", 4000, 4_000_000, "4,?000")
async def memory(size: int) -> None:
    async with new_reach() as reach:
        for number in range(size // 400):
            await reach.memory.add("buyer", f"{number:0400}")


@limit("Schedules: 100 for a principal who is no admin", 100, 10_000, "100")
async def schedules(count: int) -> None:
    buyer = Principal("buyer")
    async with new_reach() as reach:
        for number in range(count):
            await reach.schedules.create(f"s{number}", cron="0 9 * * *", task="Report.", principal=buyer)


def event(number: int, data: Any = None) -> dict[str, Any]:
    return {"specversion": "1.0", "id": str(number), "source": "shop", "type": "stock.low", "data": data}


@limit("Events: 1,000 in a batch", 1000, 100_000, "1,?000")
async def batch(count: int) -> None:
    async with new_reach() as reach:
        await reach.emit_all(map(event, range(count)))


@limit("Credential file: 64 KB", 63 * KB, 100 * MB, "64|too long")
async def credential(size: int) -> None:
    def use(context: ToolContext) -> int:
        return len(context.credential)

    source = {"type": "file", "path": write("key", "k", size)}
    tool = Tool(name="use", handler=use, risk="L0", credential="key")
    async with new_reach(tools=[tool], credentials={"key": source}) as reach:
        await call(reach, "use")


@limit("Labelled requests: 20,000", 20_000, 200_000, "20,000")
async def labelled(count: int) -> None:
    file = Path(write("requests.csv", "take the value,take\n", count, "request,tools\n"))
    async with new_reach(tools=[TAKE]) as reach:
        await reach.registry.evaluate(parse_labelled(read_text(file)))


@limit("Labelled requests: 64 MB", 63 * MB, 200 * MB, "64 MB")
async def labelled_size(size: int) -> None:
    parse_labelled(
        read_text(Path(write("requests.csv", "a" * 4090 + ",take\n", size // 4096, "request,tools\n")))
    )


@limit("Configuration: 100 deep", 98, 100_000, "100 deep")
async def configuration(depth: int) -> None:
    Reach.from_config(write("reach.toml", ".a", depth, "[model]\nname = 'vllm:a'\nextra", " = 1"))


async def ask(server: Any) -> None:
    async with server as origin, new_reach({"name": "vllm:a", "base_url": origin, "retries": 0}) as reach:
        await finished(reach, await reach.run("Go."))


@limit("Model's reply: 8 MB", 7.9 * MB, 100 * GB, "8 MB")
async def reply(size: int) -> None:
    opening = b'{"choices": [{"message": {"content": "'
    await ask(repeating(b"Yes. " * KB, size // (5 * KB), "application/json", opening, b'"}}]}'))


@limit("Model's stream: 128 MB", 127 * MB, 100 * GB, "128 MB")
async def stream(size: int) -> None:
    def chunk(**choice: Any) -> bytes:
        return f"data: {json.dumps({'id': 'a' * 200, 'choices': [choice]})}\n\n".encode()

    piece = chunk(delta={"content": "Yes. "}) * 100
    await ask(repeating(piece, size // len(piece), "text/event-stream", after=chunk(finish_reason="stop")))


@limit("Model's reply: 100 deep", 95, 100_000, "100 deep|recursion")
async def reply_depth(depth: int) -> None:
    body = b'{"choices": [{"message": {"content": "Yes.", "more": %s1%s}}]}' % (b"[" * depth, b"]" * depth)
    await ask(repeating(body, 1, "application/json"))
