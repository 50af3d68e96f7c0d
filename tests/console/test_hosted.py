import re

from benchmarks.frameworks.pydantic_agent import Agent
from benchmarks.frameworks.script import Call


async def test_another_frameworks_conversation_is_shown_as_one(site, admin, tmp_path):
    def look_up(order: int) -> str:
        return "shipped"

    def pay_back(order: int) -> str:
        return "paid"

    script = [[Call("a", "look_up", {"order": 7})], [], [Call("b", "pay_back", {"order": 7})]]
    agent = Agent(tmp_path, script, [look_up, pay_back], site.reach, risk={"look_up": "L0"}, tools=[])
    first = await agent.start("7 号订单到哪了？")
    second = await agent.start("Refund it.", after=first.saved)
    [wait] = await site.reach.waits()
    assert "pay_back" in await admin.read("/inbox")
    assert f"/ask/{wait.task_id}" in (await admin.get(f"/tasks/{wait.task_id}")).text
    await site.reach.settle(wait.id, "approve")
    await site.reach.wait(wait.task_id)
    assert "when the agent that called it is resumed" in await admin.read(f"/tasks/{wait.task_id}")
    await agent.resume(second.saved)
    page = await admin.read(f"/ask/{wait.task_id}")
    places = [
        page.lower().index(it.lower()) for it in ("7 号订单到哪了？", "look up", "Refund it.", "pay back")
    ]
    assert places == sorted(places)
    assert "composer" not in (await admin.get(f"/ask/{wait.task_id}")).text
    listed = await admin.get("/tasks", params={"origin": "hosted"})
    assert re.findall(r'class="plain" href="(.*?)">(.*?)<', listed.text) == [
        (f"/ask/{wait.task_id}", "Refund it.")
    ]
    assert "Calls in this conversation: 2" in listed.text
    assert "look_up: 7 号订单到哪了？" in await admin.read("/tasks", q="订单")
    assert "Conversations Another framework 1" in await admin.read("/overview")
