import re

from tests.console.conftest import words

FORM = {"name": "daily", "task": "Send the report to ops.", "cron": "0 9 * * *", "timezone": "UTC"}


async def create_with_grants(person):
    shown = await person.send_form("/triggers/schedules", **FORM)
    assert "it needs these grants: send_report" in words(shown) and "ops" in words(shown)
    step = re.search(r'value="(grant \w+)"', shown.text)[1]
    changed = await person.send_form("/triggers/schedules", **FORM | {"task": "Send it to all."}, step=step)
    assert "it needs these grants" in words(changed)
    return words(await person.send_form("/triggers/schedules", **FORM, step=step))


async def test_a_schedule_is_made_with_the_grants_that_were_shown_and_shows_its_hold(site, admin, clock):
    assert "send_report Active" in await create_with_grants(admin)
    [grant] = await site.reach.grants.list()
    assert grant.bounds["to"].allow == ("ops",)
    clock.advance(100 * 86400)
    admin = await site.person()
    assert f"Held Its grant {grant.id} for send_report expired" in await admin.read("/triggers")
    admin.headers["Accept-Language"] = "zh"
    assert f"operator/daily 已受阻 它对 send_report 的授权 {grant.id}" in await admin.read("/inbox")


async def test_an_ordinary_user_asks_an_approver_for_the_grants(site):
    assert "only an approver may give" in await create_with_grants(await site.person("buyer"))
    assert await site.reach.grants.list() == await site.reach.schedules.list() == []
