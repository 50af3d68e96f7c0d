"""Through `serve` in processes of its own, which are killed and started again."""

import asyncio
import os
import random
import sys
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import aiohttp

from agentreach import Reach, ToolContext, tool
from agentreach.testing import ScriptedModel, call
from tests.server.deployment import ADMIN_TOKEN
from tests.support.processes import exit_code, note, noted, spawn
from tests.support.tasks import until
from tests.triggers.shop import ANY_EVENT, event
from tests.triggers.test_webhooks import CHAT, MESSAGE, NEW, signed

EVENTS = int(os.environ.get("STORM_EVENTS", "300"))
DAILY = {"daily": {"cron": "0 9 * * *", "timezone": "Asia/Shanghai", "task": "Post the report."}}


def shop(folder, script, now=None, **settings):
    @tool(risk="L1")
    async def post() -> None:
        note(folder, "report")

    @tool(risk="L0", callback_seconds=60)
    async def render(context: ToolContext) -> None:
        note(folder, context.callback_url)

    ahead = datetime.fromisoformat(now).timestamp() - time.time() if now else 0
    model, tools = ScriptedModel(*script), [post, render]
    return Reach(model, tools, folder=folder, clock=lambda: time.time() + ahead, **settings)


async def run_server(folder, arguments, settings):
    from agentreach.server.process import serve

    os.environ |= {"REACH_ADMIN_TOKEN": ADMIN_TOKEN, "TZ": "UTC"}
    time.tzset()
    async with shop(folder, *arguments, **settings) as reach:
        with Path(folder, "greeting").open("w") as sys.stdout:
            await serve(reach, port=0, log_level="error")


@asynccontextmanager
async def serving(folder, *arguments, **settings):
    """A client and the process, which is killed at the end."""
    (greeting := folder / "greeting").write_text("")
    process = spawn(run_server, folder, arguments, settings)
    try:
        await until(lambda: greeting.read_text() or process.exitcode, 120)
        url = greeting.read_text().split()[2].rstrip(",")
        async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}) as client:
            yield client, process
    finally:
        process.kill()
        await exit_code(process)


async def fetch(client, path, **params):
    async with client.get(path, params=params, raise_for_status=True) as response:
        return (await response.json())["items"]


async def test_events_with_duplicates_and_a_kill_midway_give_one_task_each(tmp_path):
    seeded = random.Random(8)
    unsent = [*range(EVENTS), *seeded.choices(range(EVENTS), k=EVENTS // 2)]
    seeded.shuffle(unsent)
    answers, kill_at = set(), len(unsent) // 2

    async def send(client, process, kills):
        """Like any sender, it sends again what was not acknowledged."""
        while unsent:
            numbers = [unsent.pop() for _ in range(min(len(unsent), seeded.choice([1, 1, 5])))]
            try:
                batch = [event(number, data=number) for number in numbers]
                async with client.post("/agent/events", json=batch, raise_for_status=True) as response:
                    answers.update(
                        zip(numbers, (it["task_ids"][0] for it in await response.json()), strict=True)
                    )
            except aiohttp.ClientError:
                unsent.extend(numbers)
                return
            if kills and len(unsent) < kill_at:
                process.kill()

    for kills in (True, False):
        async with serving(tmp_path, ["", "Finished."], triggers=ANY_EVENT) as (client, process):
            await asyncio.gather(*(send(client, process, kills) for _ in range(8)))
            assert bool(unsent) == kills

            async def is_idle():
                return not await fetch(client, "/agent/tasks", status="running", limit=1)

            if not kills:
                await until(is_idle, 150)
    async with Reach(folder=tmp_path) as reach:
        lines = await reach.tasks(limit=2 * EVENTS)
        stored = [((await reach.runtime.store.load(it.id)).started.data["data"], it.id) for it in lines]
    assert [number for number, _ in sorted(stored)] == list(range(EVENTS))
    assert set(stored) == answers and {line.status for line in lines} == {"success"}


async def test_a_chat_message_delivered_again_hours_later_gives_one_task(tmp_path):
    for now in ("2027-03-01T01:00Z", "2027-03-01T07:00Z"):
        async with serving(tmp_path, ["", "Finished."], now, triggers=ANY_EVENT, sources=CHAT) as (client, _):
            request = signed(MESSAGE, NEW)
            async with client.post(
                "/agent/hooks/chat", data=request["content"], headers=request["headers"]
            ) as got:
                assert got.status == 200
            assert len(await fetch(client, "/agent/tasks")) == 1


async def test_nine_in_shanghai_on_a_utc_host_with_restarts_around_it_gives_one_report(tmp_path):
    script = [call("post"), "Finished."]
    async with shop(tmp_path, script, "2027-03-01T00:50Z", triggers=DAILY) as reach:
        await reach.grants.create("post", trigger="daily", until=datetime(2028, 1, 1, tzinfo=UTC))
        await reach.runtime.triggers.start_due()
    async with serving(tmp_path, script, "2027-03-01T00:59:59Z", triggers=DAILY) as (client, _):
        await until(lambda: fetch(client, "/agent/tasks", status="success"))
    async with serving(tmp_path, script, "2027-03-01T01:01Z", triggers=DAILY) as (client, _):
        # Once a later schedule has run, the daily one has been looked at.
        await client.post("/agent/schedules", json={"name": "later", "cron": "* * * * * *", "task": "Later."})
        await until(lambda: fetch(client, "/agent/waits"))
        tasks, (daily, _) = await fetch(client, "/agent/tasks"), await fetch(client, "/agent/schedules")
    assert ([it["task"] for it in tasks], noted(tmp_path)) == (["Later.", "Post the report."], ["report"])
    assert daily["next_runs"][0] == "2027-03-02T09:00:00+08:00"


async def test_without_a_public_url_a_callback_goes_to_the_port_that_is_served(tmp_path):
    async with serving(tmp_path, [call("render"), "Finished."]) as (client, _):
        await client.post("/agent/reach", json={"task": "Render."})
        (address,) = await until(lambda: noted(tmp_path))
        assert address.startswith((tmp_path / "greeting").read_text().split()[2].rstrip(",") + "/")
        async with aiohttp.ClientSession() as job, job.post(address, data="done") as response:
            assert response.status == 200
        await until(lambda: fetch(client, "/agent/tasks", status="success"))
