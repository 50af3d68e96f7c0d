"""Every form says what it did, and acts once."""

import asyncio
import re
from datetime import UTC, datetime

import pytest

from agentreach.api.sent_forms import KEPT_SECONDS
from tests.console.conftest import words

SCHEDULE = {"name": "daily", "task": "Go.", "cron": "0 9 * * *", "timezone": "UTC"}


async def form_id(person):
    return re.search(r'name="form_id" value="([\w-]+)"', (await person.get("/triggers")).text)[1]


async def test_a_form_that_reaches_two_servers_at_once_acts_once(open_site):
    one, other = await open_site(), await open_site()
    tabs = [await one.person(), await other.person()]
    await one.reach.schedules.create(**SCHEDULE)
    fields = {"schedule": "daily", "form_id": await form_id(tabs[0])}
    tabs[1].cookies, tabs[1].csrf = tabs[0].cookies, tabs[0].csrf

    def delete(tab):
        return tab.send_form("/triggers/schedules/delete", **fields)

    pages = [words(it) for it in await asyncio.gather(*map(delete, tabs))]
    assert all('Deleted the schedule "daily"' in it for it in pages)
    assert sum("was not done again" in it for it in pages) == 1

    await one.reach.schedules.create(**SCHEDULE)
    assert "was not done again" in words(await delete(tabs[1]))
    assert [it.name for it in await one.reach.schedules.list()] == ["operator/daily"]


async def test_a_refused_form_can_be_sent_again(site, admin):
    fields = {"schedule": "daily", "form_id": await form_id(admin)}
    await admin.send_form("/triggers/schedules/delete", 404, **fields)
    await site.reach.schedules.create(**SCHEDULE)
    assert "was not done again" not in words(await admin.send_form("/triggers/schedules/delete", **fields))
    assert await site.reach.schedules.list() == []


async def test_a_notice_is_for_its_sender_alone_and_for_a_while(site, admin, clock):
    page = await admin.send_form("/triggers/schedules", **SCHEDULE)
    assert 'Created the schedule "daily"' in words(page)
    assert "Created" not in await (await site.person("clerk")).read(str(page.url))
    clock.advance(600)
    assert "Created" not in await admin.read(str(page.url))


@pytest.mark.parametrize("age", [KEPT_SECONDS + 60, -KEPT_SECONDS - 60])
async def test_a_form_too_old_to_be_remembered_is_refused(site, admin, clock, age):
    page = await admin.send_form("/triggers/schedules", 409, form_id=f"{clock() - age:.0f}-a", **SCHEDULE)
    assert "out of date" in words(page)
    assert await site.reach.schedules.list() == []


async def test_a_second_revocation_says_who_came_first(site, admin, clock):
    grant = await site.reach.grants.create(
        "set_stock", until=datetime(2099, 1, 1, tzinfo=UTC), principal="clerk"
    )
    lead = await site.person("lead", roles=["approver", "auditor"], scopes=["read", "settle"])
    page = words(await lead.send_form("/triggers/grants/revoke", grant=grant.id))
    assert "Revoked the grant" in page and "Revoked by lead" in page
    assert "lead had already revoked" in words(
        await admin.send_form("/triggers/grants/revoke", grant=grant.id)
    )
