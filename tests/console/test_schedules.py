import re

import pytest

from agentreach.i18n import language_for
from agentreach.text.schedules import timing
from tests.console.conftest import words

FORM = {"name": "daily", "task": "Send the report to ops.", "cron": "0 9 * * *", "timezone": "UTC"}


async def create_with_grants(person):
    shown = await person.send_form("/triggers/schedules", **FORM)
    assert "it needs these grants: send report" in words(shown) and "ops" in words(shown)
    step = re.search(r'value="(grant \w+)"', shown.text)[1]
    changed = await person.send_form("/triggers/schedules", **FORM | {"task": "Send it to all."}, step=step)
    assert "it needs these grants" in words(changed)
    return words(await person.send_form("/triggers/schedules", **FORM, step=step))


async def test_a_schedule_is_made_with_the_grants_that_were_shown_and_shows_its_hold(site, admin, clock):
    assert "send report Active" in await create_with_grants(admin)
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


async def test_a_schedule_is_made_from_plain_fields(site, admin):
    plain = {"task": "Think.", "timezone": "Asia/Shanghai", "time": "09:05"}
    for fields, expected in [
        ({"repeat": "weekdays"}, "5 9 * * 1-5"),
        ({"repeat": "weekly", "weekday1": "on", "weekday7": "on"}, "5 9 * * 1,7"),
        ({"repeat": "monthly", "day": "last"}, "5 9 L * *"),
        ({"repeat": "once", "date": "2099-01-05"}, "2099-01-05T09:05:00"),
    ]:
        await admin.send_form("/triggers/schedules", name=fields["repeat"], **plain, **fields)
        [made] = [it for it in await site.reach.schedules.list() if it.name.endswith(fields["repeat"])]
        assert (made.timing.get("cron") or made.timing["at"]).startswith(expected)
    page = await admin.read("/triggers")
    assert re.search(
        r"Every weekday at 09:05 \(Asia/Shanghai\), next: (Mon|Tue|Wed|Thu|Fri) \d+ \w{3} ", page
    )
    assert "Once, on Mon 5 Jan 2099 at 09:05 (Asia/Shanghai)" in page
    refused = await admin.send_form("/triggers/schedules", 400, name="x", repeat="weekly", **plain)
    assert "Tick at least one day" in words(refused) and "Think." in refused.text


@pytest.mark.parametrize(
    ("cron", "english", "chinese"),
    [
        ("0 9 * * 1-5", "Every weekday at 09:00", "每周一至周五 09:00"),
        ("30 18 * * 0,3", "Every Wed, Sun at 18:30", "每周三、周日 18:30"),
        ("0 0 1 * *", "On day 1 of every month at 00:00", "每月 1 日 00:00"),
        ("0 9 */2 * 1", "By the cron expression 0 9 */2 * 1", "按 cron 表达式 0 9 */2 * 1"),
    ],
)
def test_a_schedule_reads_in_both_languages(cron, english, chinese):
    told = [timing({"cron": cron, "timezone": "UTC"}, language_for(it)) for it in ("en", "zh")]
    assert told == [f"{english} (UTC)", f"{chinese}（UTC）"]


async def test_a_grants_bounds_are_fields_and_read_as_a_sentence(site, admin):
    assert 'name="max:quantity"' in (await admin.get("/triggers/grants/new?tool=set_stock")).text
    form = {"tool": "set_stock", "trigger": "restock", "until": "2099-01-31", "allow:note": "a\n盘点"}
    refused = await admin.send_form("/triggers/grants", 400, **form, **{"max:quantity": "many"})
    assert "盘点" in refused.text
    page = await admin.send_form("/triggers/grants", **form, **{"max:quantity": "1000", "any:tags": "on"})
    assert "Only if quantity is at most 1,000; note is one of “a”, “盘点”; tags is anything." in words(page)
    [grant] = await site.reach.grants.list()
    assert "Revoked by operator" in words(await admin.send_form("/triggers/grants/revoke", grant=grant.id))


async def test_a_destination_that_the_request_leaves_open_is_named_in_a_field(site, admin):
    form = FORM | {"task": "Send the report."}
    assert 'name="destination:send_report:to"' in (await admin.send_form("/triggers/schedules", **form)).text
    form["destination:send_report:to"] = "ops\n运营部"
    shown = await admin.send_form("/triggers/schedules", **form)
    assert "Only if to is one of “ops”, “运营部”." in words(shown)
    await admin.send_form(
        "/triggers/schedules", **form, step=re.search(r'value="(grant \w+)"', shown.text)[1]
    )
    [grant] = await site.reach.grants.list()
    assert (grant.bounds["to"].allow, grant.unnamed_destinations) == (("ops", "运营部"), ())
