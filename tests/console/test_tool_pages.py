"""Changing and trying tools in the console."""

import re

from agentreach import Tool
from agentreach.registry.records import ToolRecord
from tests.console.conftest import words
from tests.console.shop import plan
from tests.registry.shop import plain, versions
from tests.registry.test_trials import by_code, sign_in


async def seen(person, name):
    return re.search(r'name="seen" value="(\w+)"', (await person.get(f"/tools/{name}")).text)[1]


async def test_a_rollback_names_its_target_and_a_stale_tab_does_nothing(open_site):
    site = await open_site(tools=versions(1, 2, 3))
    admin = await site.person()
    await site.reach.registry.promote("get_price", "2")
    await site.reach.registry.release("get_price", "3", 10)
    assert "Roll back to version 2" in await admin.read("/tools/get_price")
    form = {"name": "get_price", "action": "rollback", "version": "2", "seen": await seen(admin, "get_price")}
    page = words(await admin.send_form("/tools/-/change", **form))
    assert "Rolled get_price back from version 3. Version 2 takes all new tasks." in page
    assert "Rolled back version 3 → 2" in page and "Released 10% on version 3" in page
    assert "Nothing was changed" in words(await admin.send_form("/tools/-/change", 409, **form))
    assert (await site.reach.registry.show("get_price")).version == "2"


async def test_the_later_editor_is_warned_and_keeps_the_text(admin):
    form = {"name": "echo", "action": "draft", "seen": await seen(admin, "echo")}
    assert "as version 1-edit1" in words(
        await admin.send_form("/tools/-/change", description="First.", **form)
    )
    page = words(await admin.send_form("/tools/-/change", 409, description="Second.", **form))
    assert all(it in page for it in ("latest change was by operator", "First.", "Second."))
    tried = await admin.read("/tools/-/routing", name="echo", request="first", **{"try": "1-edit1"})
    assert "Learned echo First." in tried


async def test_a_version_is_tried_with_its_own_form_after_what_it_requires(open_site):
    site = await open_site(tools=[sign_in, plain("get_price"), by_code])
    admin = await site.person()
    assert "First sign_in is called" in await admin.read("/tools/get_price", **{"try": "2"})
    form = {"try": "2", "argument.sign_in: user": "a", "argument.code": "7"}
    page = await admin.send_form("/tools/-/try", name="get_price", **form)
    assert (await site.reach.wait(page.url.path.removeprefix("/tasks/"))).outcome.data == 7


async def test_a_stored_tool_whose_name_is_no_address_is_opened_and_deleted(site, admin):
    definition = {"name": "..", "description": "Dots.", "url": "https://crm.example.com/"}
    runtime = site.reach.runtime
    record = ToolRecord("..", declared={"1": definition})
    await runtime.store.db.write(lambda tx: runtime.registry.shelf.put_record(tx, record))
    assert "/tools/-/show?name=.." in (await admin.get("/tools")).text
    assert "Delete .." in await admin.read("/tools/-/show", name="..")
    assert "Deleted the registered tool" in words(await admin.send_form("/tools/-/delete", name=".."))
    assert runtime.registry.get("..") is None


async def test_a_tool_that_code_turns_off_offers_no_enable(open_site):
    site = await open_site(tools=[Tool(name="off", handler=lambda: 1, enabled=False)])
    page = await (await site.person()).get("/tools/off")
    assert "Switch it on there" in words(page) and 'value="enable"' not in page.text


async def test_corrections_are_offered_listed_and_removed_only_where_they_can_work(site):
    await site.reach.run(plan(["read_catalogue", {}], ["query_orders", {}], "Done."), principal="buyer")
    lead, buyer = await site.person("lead", roles=["auditor", "approver"]), await site.person("buyer")
    assert "Confirm" not in await lead.read("/tools/-/routing")
    assert "Confirm" in await buyer.read("/tools/-/routing")
    [task] = await site.reach.tasks()
    page = words(await buyer.send_form("/tools/-/routing", task_id=task.id, tool="query_orders"))
    assert "Remove" in page and "Confirm" not in page
    assert "Remove" not in await lead.read("/tools/-/routing")
    [made] = await site.reach.registry.corrections()
    assert "Removed the correction" in words(await buyer.send_form("/tools/-/uncorrect", correction=made.id))
