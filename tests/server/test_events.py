import asyncio

from agentreach import ToolContext, tool
from agentreach.server.routes import events as route
from agentreach.testing import call
from tests.server.streams import events, journalled, up_to
from tests.support.tasks import recorder, until


@tool(risk="L0")
async def count(context: ToolContext) -> str:
    context.progress("数到一半")
    return "done"


def speaking(release):
    async def speak(request):
        if request.on_text:
            request.on_text("你好\n")
        await release.wait()
        return "你好\n世界"

    return speak


async def test_the_stream_tells_of_each_step_and_ends_with_the_task(serve):
    api = await serve([call("count"), "Hello."], [count], live=True)
    task_id = await api.admin.submit()
    seen = journalled([event async for event in events(api.admin, task_id)])
    kinds = "task_started model_replied call_started call_progressed call_finished model_replied task_ended"
    assert [event["type"] for event in seen] == kinds.split()
    for place, event in enumerate(seen[:-1], 1):
        assert [later async for later in events(api.admin, task_id, event["id"])] == seen[place:]
    over = await api.admin.get(
        f"/agent/task/{task_id}/events", headers={"Last-Event-ID": str(seen[-1]["id"])}
    )
    assert over.status_code == 204


async def test_a_late_listener_gets_the_text_so_far_and_a_returning_one_starts_it_afresh(serve):
    release = asyncio.Event()
    api = await serve([speaking(release)], live=True)
    task_id = await api.admin.submit()
    await until(lambda: api.reach.runtime.model().requests)
    first, again = events(api.admin, task_id), events(api.admin, task_id, after=1)
    assert (await up_to(first, "text"))[-1]["data"] == {"text": "你好\n"}
    assert [event["type"] for event in await up_to(again, "text")] == ["text_reset", "text"]
    release.set()
    for stream in (first, again):
        assert [event async for event in stream][-1]["data"]["result"] == "你好\n世界"


async def test_streaming_the_text_can_be_turned_off(serve):
    api = await serve(["Hello."], server={"stream_text": False})
    await api.admin.run()
    assert api.reach.runtime.model().requests[0].on_text is None


async def test_a_quiet_stream_is_kept_alive(serve, monkeypatch):
    monkeypatch.setattr(route, "KEEP_ALIVE_SECONDS", 0.02)
    api = await serve(tools=[recorder("delete", "L2")[0]], live=True)
    task_id = (await api.admin.call("delete"))["task_id"]
    async with api.admin.stream("GET", f"/agent/task/{task_id}/events") as response:
        assert await anext(line async for line in response.aiter_lines() if line.startswith(":"))


async def test_a_revoked_key_hears_no_more(serve):
    api = await serve(tools=[recorder("delete", "L2")[0]], live=True)
    key, token = await api.keys.create("buyer")
    waiting = await api.client(token).call("delete")
    stream = events(api.client(token), waiting["task_id"])
    await up_to(stream, "task_paused")
    await api.keys.revoke(key.id)
    await api.reach.settle(waiting["waits"][0]["id"], "approve")
    assert [event async for event in stream] == []
