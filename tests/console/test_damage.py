"""The console goes on beside a task whose entries are odd or damaged."""

import pytest

from agentreach.core.events import CallFinished
from tests.runtime.test_stored_entries import UNCHECKED, overwrite
from tests.support.tasks import recorder


@pytest.mark.parametrize("body", [*UNCHECKED.values(), "{torn"], ids=[*UNCHECKED, "torn"])
async def test_every_list_still_shows_the_other_tasks(open_site, body):
    site = await open_site(tools=[recorder("look", "L0")[0], recorder("pay", "L2")[0]])
    steps = [{"action": "call_tool", "tool_name": name, "parameters": {}} for name in ("look", "pay")]
    odd, other = [await site.reach.run_sequence(steps) for _ in range(2)]
    await overwrite(site.reach, odd.id, CallFinished, body)
    admin = await site.person()
    for path in ("/inbox", "/tasks", "/audit"):
        assert other.id in (await admin.get(path)).text, path
    await admin.read("/")
    page = await admin.read(f"/tasks/{odd.id}", 400 if body == "{torn" else 200)
    assert ("cannot be read" in page) == (body == "{torn")
