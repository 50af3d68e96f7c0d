"""A schedule comes with the grants that it needs, and says so when it is held."""

from datetime import UTC, datetime
from typing import Literal

import pytest

from agentreach import Principal, ReachError, Rule, tool
from agentreach.api.keys import Keys
from agentreach.core.errors import NotAllowed
from agentreach.core.messages import Reply, UserMessage
from agentreach.testing import call
from tests.support.tasks import decide, recorder
from tests.triggers.test_notifications import robots
from tests.triggers.test_schedules import set_to

__all__ = ["robots"]

NINE = {"cron": "0 9 * * *", "timezone": "UTC"}
PEOPLE = {"buyer": [], "boss": ["approver"]}
TASK = "Post the report to ops."
OPS = {"post": {"channel": "ops"}}
RUN = [call("read_notes"), call("post", channel="ops", text="Good morning.", pinned=True), "Posted."]


@pytest.fixture
def posts():
    return []


@pytest.fixture
def shop(open_reach, clock, posts):
    set_to(clock, "2027-03-01T08:00Z")

    def post(channel: str, text: str, pinned: bool = False, cc: str = "") -> None:
        """Post to a group. 发到群里。"""
        posts.append(channel)

    async def open_shop(asking=None, run=RUN, versions=("1",), **settings):
        tools = [tool(post, risk="L1", version=it) for it in versions]
        tools += [recorder("read_notes", "L0", outside_text=True)[0], *settings.pop("tools", ())]
        making = [call("create_schedule", name="daily", **NINE, **asking or {}), "Done."]

        def turn(request):
            said = [it for it in request.messages if isinstance(it, UserMessage)][-1].text
            script = making if said.endswith("Every day.") else run
            return script[sum(isinstance(it, Reply) for it in request.messages)]

        return await open_reach([turn] * 3, tools, **settings)

    return open_shop


async def run_at_nine(reach, clock, day):
    set_to(clock, f"2027-{day}T09:00:01Z")
    await reach.runtime.triggers.start_due()
    [schedule] = await reach.schedules.list()
    return await reach.wait(schedule.last_task)


@pytest.mark.parametrize(
    "asking",
    [
        {"task": "Do the report.", "writes": {"post": {"channel": "ops", "text": "…"}, "read_notes": {}}},
        {"task": TASK},
        {"task": "把日报发到ops群"},
    ],
)
async def test_one_confirmation_gets_the_report_posted_every_day(shop, clock, posts, asking):
    reach = await shop(asking)
    task = await reach.run("Every day.")
    [shown] = task.waits[0].preview["grants"]
    assert (shown["tool"], shown["bounds"]["channel"]["allow"][0]) == ("post", "ops")
    assert await reach.grants.list() == await reach.schedules.list() == []
    clock.advance(600)
    assert (await decide(reach, task, "approve")).status == "success"
    [grant] = await reach.grants.list()
    assert (grant.trigger, grant.expires_at) == (
        "operator/daily",
        datetime.fromisoformat(shown["until"]).timestamp(),
    )
    for day in ("03-01", "03-02"):
        assert (await run_at_nine(reach, clock, day)).status == "success"
    assert (posts, (await reach.schedules.list())[0].held) == (["ops", "ops"], None)


@pytest.mark.parametrize(("more", "named"), [({"channel": "all"}, "`channel`"), ({"cc": "x"}, "`cc`")])
async def test_the_grant_goes_no_further_than_it_showed(shop, clock, posts, more, named):
    reach = await shop(run=[call("post", **{"channel": "ops", "text": "Hi."} | more), "Posted."])
    made = await reach.schedules.create("daily", task=TASK, writes=OPS, **NINE)
    [wait] = (await run_at_nine(reach, clock, "03-01")).waits
    assert posts == [] and named in wait.reason and made.grants[0] in wait.reason
    assert wait.id in (await reach.schedules.list())[0].held == (await reach.triggers())[0].held


async def test_an_ordinary_users_card_goes_to_an_approver(shop, clock, posts):
    reach = await shop({"task": TASK, "writes": OPS}, principals=PEOPLE)
    task = await reach.run("Every day.", principal="buyer")
    with pytest.raises(NotAllowed):
        await decide(reach, task, "approve", principal="buyer")
    await decide(reach, task, "approve", principal="boss")
    assert [it.created_by for it in await reach.grants.list(principal="buyer")] == ["boss"]
    await run_at_nine(reach, clock, "03-01")
    assert posts == ["ops"]


async def test_a_requester_cannot_edit_grants_into_a_card_that_had_none(shop):
    reach = await shop({"task": "Look at the notes."}, principals=PEOPLE)
    task = await reach.run("Every day.", principal="buyer")
    assert task.waits[0].settler == "requester"
    task = await decide(reach, task, "approve", task.waits[0].arguments | {"writes": OPS}, principal="buyer")
    assert (task.waits[0].settler, await reach.grants.list()) == ("approver", [])


async def test_a_saved_sequence_is_granted_the_values_that_it_spells_out(shop, clock, posts):
    reach = await shop(principals=PEOPLE)
    saved = await reach.call("post", {"channel": "dev", "text": "Hi."}, principal="buyer")
    await reach.save_sequence(saved.id, "hello", {"where": "dev"}, principal="buyer")
    keys = {"sequence": "hello", "parameters": {"where": "ops"}, "principal": "buyer", **NINE}
    asked = await reach.schedules.create("daily", grant=True, **keys)
    assert asked.needs.grants[0].bounds["channel"].allow == ("ops",) and await reach.schedules.list() == []
    [wait] = await reach.waits()
    await reach.settle(asked.approval, "approve", principal="boss")
    await reach.wait(wait.task_id)
    await run_at_nine(reach, clock, "03-01")
    assert posts == ["dev", "ops"]


async def test_nothing_is_made_if_the_tool_changed_after_the_card_was_shown(shop):
    reach = await shop({"task": TASK}, versions=("1", "2"))
    task = await reach.run("Every day.")
    await reach.registry.promote("post", "2")
    task = await decide(reach, task, "approve")
    assert (
        task.receipt[0].status == "error" and await reach.schedules.list() == await reach.grants.list() == []
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "give either `cron`"),
        ({"at": "tomorrow"}, '"2030-03-01T09:00"'),
        (NINE | {"writes": {"psot": {}}}, "post"),
        (NINE | {"writes": {"post": "ops"}}, "fixed arguments"),
        (NINE | {"writes": {"post": {"group": "ops"}}}, '"group"'),
        (NINE | {"until": "2027-02-28"}, "before the schedule's next run"),
    ],
)
async def test_a_wrong_schedule_is_refused_before_anyone_is_asked(shop, arguments, said):
    task = await (await shop()).call("create_schedule", {"name": "daily", "task": TASK} | arguments)
    assert said in task.outcome.message and "event" not in task.outcome.message


@pytest.mark.parametrize(
    ("task", "grants"),
    [
        ("Email the sales to boss@example.com", {"send_email": ["boss@example.com"]}),
        ("把日报发给boss@example.com", {"send_email": ["boss@example.com"]}),
        ("Post the report in the #ops channel", {"post": ["#ops", "ops"]}),
        ("Check the stock, and the address file", {}),
        ("查看发货情况", {}),
    ],
)
async def test_the_guess_from_words_is_narrow(shop, task, grants):
    @tool(risk="L1")
    def send_email(to: list[str], body: str) -> None:
        """Send an email."""

    reach = await shop(tools=[send_email, recorder("update_stock")[0]])
    needs = await reach.schedules.needs("daily", task=task, **NINE)
    assert {it.tool: list(next(iter(it.bounds.values())).allow) for it in needs.grants} == grants


@pytest.mark.parametrize("cause", ["expired", "outdated", "waits"])
async def test_the_owner_is_told_once_of_a_hold_and_again_of_the_next(shop, clock, cause):
    told = []

    @tool(risk="L1", confirm_repeats=False)
    def tell(text: str) -> None:
        told.append(text)

    notify = {"me": {"tool": "tell", "on": ["held"], "principals": ["operator"]}}
    reach, other = [await shop(versions=("1", "2"), tools=[tell], notify=notify) for _ in range(2)]

    async def look():
        for it in (reach, other):
            await it.runtime.channels[0].send_due()
        return (await reach.schedules.list())[0].held

    await reach.schedules.create(
        "daily", task=TASK, writes=OPS, until="2027-03-01", grant=cause != "waits", **NINE
    )
    assert await look() is None
    if cause == "outdated":
        await reach.registry.promote("post", "2")
        assert "outdated" in await look()
    for day in ("03-02", "03-03", "03-04"):
        await reach.waits()
        await run_at_nine(reach, clock, day)
        assert await look()
    assert len(told) == 1 and told[0].startswith("Schedule operator/daily is held") and cause in told[0]
    await reach.grants.create("post", trigger="operator/daily", until=datetime(2027, 3, 7, tzinfo=UTC))
    for wait in await reach.waits():
        await reach.cancel(wait.task_id)
    await run_at_nine(reach, clock, "03-06")
    assert await look() is None
    clock.advance(86400)
    assert "expired" in await look() and len(told) == 2


async def test_releasing_a_version_warns_of_the_grants_that_it_ends(shop):
    reach = await shop(versions=("1", "2"))
    [grant] = (await reach.schedules.create("daily", task=TASK, grant=True, **NINE)).grants
    for view in (await reach.registry.release("post", "2", 10), await reach.registry.promote("post")):
        [warning] = view.warnings
        assert grant in warning and "operator/daily" in warning
    assert (await reach.registry.rollback("post")).warnings == []


@tool(risk="L1", bounds={"units": {"max": 100}})
def order(sku: str, units: int, speed: Literal["slow", "fast"] = "slow", amount: str = "0") -> None:
    """Order."""


@pytest.mark.parametrize(
    ("name", "keys", "said"),
    [
        ("order", {"trigger": "daily"}, "operator/daily"),
        ("order", {"trigger": "lwo"}, "No trigger"),
        ("order", {"trigger": None, "principal": "byer"}, "buyer"),
        ("order", {"principal": "buyer"}, "runs as trigger:low"),
        (
            "order",
            {"trigger": "operator/daily", "until": datetime(2027, 3, 1, 8, 30, tzinfo=UTC)},
            "next run",
        ),
        ("read_notes", {}, "needs no grant"),
        ("wire", {}, "approver for each call"),
        ("pay", {}, "finance"),
        ("pay", {"trigger": None, "principal": "buyer"}, "finance"),
        ("order", {"bounds": {"sku": {"allow": []}}}, "no value"),
        ("order", {"bounds": {"sku": {"max": 3}}}, "not a number"),
        ("order", {"bounds": {"units": {"min": 5, "max": 3}}}, "at least 5"),
        ("order", {"bounds": {"units": {"min": 500}}}, "at most 100"),
        ("order", {"bounds": {"units": {"allow": ["five"]}}}, "can never be"),
        ("order", {"bounds": {"units": {"allow": [9], "max": 3}}}, "can never be"),
        ("order", {"bounds": {"speed": {"allow": ["quick"]}}}, "can never be"),
        (
            "order",
            {"bounds": {"speed": {"allow": ["f*"]}, "amount": {"max": 5}, "units": {"allow": ["**"]}}},
            None,
        ),
        ("order", {"trigger": None, "principal": "oidc:ann"}, None),
        ("order", {"trigger": None, "principal": "vouched"}, None),
        ("pay", {"trigger": "operator/daily", "by": "boss"}, None),
    ],
)
async def test_a_grant_that_can_never_apply_is_refused(shop, name, keys, said):
    tools = [order, recorder("wire", needs_approver=True)[0], recorder("pay", roles=["finance"])[0]]
    reach = await shop(tools=tools, principals=PEOPLE, triggers={"low": {"event": "low", "task": "Order."}})
    await reach.schedules.create("daily", task=TASK, **NINE)
    await reach.call("read_notes", principal=Principal("vouched"))
    making = reach.grants.create(name, **{"trigger": "low", "until": datetime(2028, 1, 1, tzinfo=UTC)} | keys)
    if said:
        with pytest.raises(ReachError, match=said):
            await making
    else:
        assert (await making).tool == name


@pytest.mark.parametrize("is_made", [True, False])
async def test_over_http_only_a_lone_operator_grants_to_its_own_schedule(serve, is_made):
    api = await serve(tools=[order])
    boss = api.admin if is_made else await api.user("boss", roles=["approver"])
    body = {"name": "daily", "task": "Order.", "writes": {"order": {"sku": "A1"}}, **NINE}
    [needed] = (await boss.post("/agent/schedules/needs", json=body)).json()["grants"]
    made = (await boss.post("/agent/schedules", json=body)).json()
    assert made["needs"]["grants"] == [needed] and bool(made["approval"]) != is_made
    assert (
        len(await api.admin.every("/agent/grants"))
        == len(await api.admin.every("/agent/schedules"))
        == is_made
    )


@pytest.mark.parametrize("task", ["Post the sales report to the group.", "每天把销售日报发到群里"])
async def test_the_built_in_connectors_post_a_report_of_a_file_unasked(shop, clock, robots, tmp_path, task):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "sales.csv").write_text("region,units\n华东,742\n", encoding="utf-8")
    connectors = {
        "group": {"type": "chat", **robots.settings("dingtalk")},
        "in": {"type": "files", "folders": ["in"]},
    }
    run = [call("read_table", path="in/sales.csv"), call("send_chat_message", text="华东 742"), "Posted."]
    reach = await shop({"task": task}, run, versions=(), connectors=connectors)
    await decide(reach, await reach.run("Every day."), "approve")
    assert [it.tool for it in await reach.grants.list()] == ["send_chat_message"]
    for day in ("03-01", "03-02"):
        await run_at_nine(reach, clock, day)
    assert robots.posted == ["华东 742"] * 2


async def test_a_schedule_whose_key_is_revoked_is_held(shop):
    reach = await shop()
    key, _ = await Keys(reach).create("buyer")
    await reach.schedules.create("daily", task=TASK, principal=key.holder({}), **NINE)
    await Keys(reach).revoke(key.id)
    [hold] = await reach.runtime.triggers.schedules.holds()
    assert (hold.principal, "revoked" in hold.reason) == ("buyer", True)


async def test_asking_for_grants_never_calls_an_apps_own_tool_of_the_same_name(shop):
    own, runs = recorder("create_schedule")
    reach = await shop(tools=[own])
    with pytest.raises(NotAllowed):
        await reach.schedules.create("daily", task=TASK, writes=OPS, principal="buyer", **NINE)
    assert runs == []


async def test_no_grant_is_made_for_a_tool_whose_every_call_a_rule_stops(shop):
    rules = [
        {"tool": "order", "when": {"units": {"min": 50}}, "then": "approve"},
        {"tool": "post", "then": "approve"},
    ]
    reach = await shop(tools=[order], policy={"rules": rules})
    made = await reach.schedules.create("daily", task=TASK, grant=True, **NINE)
    assert made.grants == [] and "stops every call of post" in made.needs.not_granted[0]
    keys = {"trigger": made.name, "until": datetime(2028, 1, 1, tzinfo=UTC)}
    with pytest.raises(ReachError, match="stops every call"):
        await reach.grants.create("post", **keys)
    assert (await reach.grants.create("order", **keys)).tool == "order"


REFUND_RULES = [
    Rule(tool="refund", when={"amount": {"max": 100}}, then="run"),
    Rule(tool="refund", when={"amount": {"above": 100}}, then="approve", approver_role="manager"),
]


@tool(risk="L2")
def refund(amount: float) -> None:
    """Give money back."""


@pytest.mark.parametrize("bound", [{"min": 200, "max": 500}, {"min": 101}, {"allow": [150, 300]}])
async def test_a_grant_whose_bounds_the_rules_stop_is_refused(shop, bound):
    reach = await shop(tools=[refund], policy={"rules": REFUND_RULES})
    until = datetime(2027, 6, 1, tzinfo=UTC)
    with pytest.raises(ReachError, match=r"test_unattended.py:\d+ stops every call"):
        await reach.grants.create("refund", principal="buyer", bounds={"amount": bound}, until=until)
    assert await reach.grants.create(
        "refund", principal="buyer", bounds={"amount": {"max": 500}}, until=until
    )


async def test_a_rule_for_one_principal_refuses_only_that_principals_grant(shop):
    reach = await shop(policy={"rules": [Rule(tool="post", principal="buyer", then="deny")]})
    until = datetime(2027, 6, 1, tzinfo=UTC)
    with pytest.raises(ReachError, match="stops every call"):
        await reach.grants.create("post", principal="buyer", until=until)
    assert await reach.grants.create("post", principal="seller", until=until)


@pytest.mark.parametrize(("most", "warnings"), [(100, 0), (500, 1)])
async def test_a_schedule_is_told_of_a_rule_that_stops_some_of_its_writes(shop, most, warnings):
    reach = await shop(tools=[refund], policy={"rules": REFUND_RULES})
    needs = await reach.schedules.needs(
        "daily", task="Go.", writes={"refund": {"amount": {"max": most}}}, **NINE
    )
    assert (len(needs.grants), len(needs.not_granted)) == (1, warnings)


async def test_a_write_that_a_rule_lets_run_needs_no_grant_and_no_approver(shop, clock):
    @tool(risk="L1", destinations="internal")
    def tell_ops(text: str) -> None:
        """Tell the ops group."""

    reach = await shop(
        {"task": "Tell ops."},
        [call("read_notes"), call("tell_ops", text="Good morning."), "Posted."],
        tools=[tell_ops],
        principals=PEOPLE,
        policy={"rules": [Rule(tool="tell_ops", then="run")]},
    )
    task = await reach.run("Every day.", principal="buyer")
    await reach.settle(task.waits[0].id, "approve", principal="buyer")
    await reach.wait(task.id)
    assert [it.status for it in (await run_at_nine(reach, clock, "03-01")).receipt] == ["success"] * 2


@pytest.mark.parametrize(
    ("task", "is_granted"),
    [
        ("Send the refund totals to ops.", False),
        ("统计昨天的 refund 数量，发到ops群", False),
        ("Refund the late orders.", True),
        ("Find the late orders and refund them.", True),
        ("调用refund给超时订单退款", True),
    ],
)
async def test_a_tool_that_is_only_mentioned_is_not_granted(shop, task, is_granted):
    reach = await shop(tools=[refund])
    needs = await reach.schedules.needs("daily", task=task, **NINE)
    assert ("refund" in [it.tool for it in needs.grants]) == is_granted


@pytest.mark.parametrize("reads", [False, True])
async def test_outside_text_cannot_choose_a_destination_that_nobody_named(shop, clock, posts, reads):
    reach = await shop({"task": "Post the report."}, RUN if reads else RUN[1:])
    task = await reach.run("Every day.")
    assert "`channel`" in task.waits[0].preview["not_granted"][0]
    await decide(reach, task, "approve")
    run = await run_at_nine(reach, clock, "03-01")
    assert posts == ([] if reads else ["ops"])
    assert ["names no `channel`" in it.reason for it in run.waits] == [True] * reads


@pytest.mark.parametrize(
    ("task", "tools"),
    [
        (
            "把日报发到运营群",
            {"ops_send_chat_message", "export_to_csv", "export_to_excel", "export_workbook", "draw_chart"},
        ),
        ("把提醒发到运营群和采购群", {"ops_send_chat_message", "buy_send_chat_message"}),
        ("把提醒发到采购群", {"buy_send_chat_message"}),
    ],
)
async def test_a_guess_has_each_named_group_and_the_exports_of_a_report(open_reach, task, tools):
    groups = {"ops": "运营群", "buy": "采购群"}
    chats = {
        name: {"type": "chat", "group": it, "url": "http://127.0.0.1:1/robot/send"}
        for name, it in groups.items()
    }
    reach = await open_reach([], connectors=chats | {"export": {"type": "export"}})
    needs = await reach.schedules.needs("daily", task=task, **NINE)
    assert {it.tool for it in needs.grants} == tools
