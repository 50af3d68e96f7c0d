"""What tasks cost, and the budgets that stop them."""

import asyncio
from decimal import Decimal

import pytest

from agentreach import Agent, ConfigError, Cost, NotAllowed, NotFound, ReachError, tool
from agentreach.core.messages import RawCall, Reply, Usage
from agentreach.core.money import UNKNOWN, checked_limit
from agentreach.models.prices import Price, Seller, cost_of
from agentreach.store.retention import prune
from agentreach.testing import ScriptedModel
from tests.models.providers import KEY, Canned, Provider

PRICES = {"scripted": {"input": 1000, "output": 0}, "yuan": {"input": 70_000, "output": 0, "currency": "cny"}}
DAY = 86_400


@tool(risk="L0")
def look(at: int) -> int:
    return at


def turn(tool=None, arguments="{}", model=""):
    """At 0.1 USD, unless it is another model's."""
    calls = (RawCall("", tool, arguments),) if tool else ()
    return Reply("" if tool else "Done.", calls, usage=Usage(100, 1), model=model)


def looking(times, model=""):
    return ScriptedModel(*(turn("look", f'{{"at": {it}}}', model) for it in range(times)), turn(model=model))


def usd(amount):
    return Cost({"USD": Decimal(amount)})


def rules(task):
    return [(wait.kind, wait.rule) for wait in task.waits]


async def go_on(reach, task):
    await reach.settle(task.waits[0].id, "continue")
    return await reach.wait(task.id)


def test_cache_reads_and_writes_have_prices_of_their_own():
    usage = Usage(1000, 10, cached_tokens=100, cache_write_tokens=50)
    own = {"m": Price(input=1, output=2, cache_read=0.1, cache_write=1.25)}
    assert cost_of(own, "qwen:m", None, usage, 0) == usd("0.0009425")
    assert cost_of({}, "anthropic:claude-sonnet-4-5", None, usage, 1.8e9) == usd("0.0029175")


@pytest.mark.parametrize(
    ("name", "seller", "usage"),
    [
        ("openai:no-such-model", None, Usage(1, 1)),
        ("ollama:gpt-4o", None, Usage(1, 1)),
        ("openai:gpt-4o", Seller("qwen", "https://dashscope.aliyuncs.com/"), Usage(1, 1)),
        ("openai:gpt-4o", None, Usage()),
        ("openai:gpt-4o", None, Usage(1, 1, 5)),
    ],
)
def test_what_cannot_be_priced_is_unknown(name, seller, usage):
    assert cost_of({}, name, seller, usage, 1.8e9) == UNKNOWN
    assert (UNKNOWN.amount, str(UNKNOWN)) == (None, "unknown")


@pytest.mark.parametrize("limit", [0, -1, True, "", "1 dollar", "1 + 2", "NaN", float("inf"), [1]])
async def test_a_limit_that_is_no_amount_is_refused(new_reach, limit):
    with pytest.raises(ConfigError, match="positive amount"):
        new_reach(None, [], budgets={"principals": {"a": {"daily": limit}}})
    async with new_reach(looking(0), []) as reach:
        with pytest.raises(ReachError, match="positive amount"):
            await reach.run("Go", max_cost=limit)


def test_a_limit_has_one_spelling():
    assert [*map(checked_limit, [0.1, 1e-5, "7cny+ 100.0"])] == ["0.1 USD", "0.00001 USD", "7 CNY + 100 USD"]


async def test_costs_are_exact_keep_currencies_apart_and_outlast_a_change_of_price(new_reach):
    model = ScriptedModel(*looking(3).turns[:3], turn(model="yuan"))
    async with new_reach(model, [look], prices=PRICES) as reach:
        task = await reach.run("Go", data={"a": 1})
    async with new_reach(model, [look]) as reach:
        cost = (await reach.get(task.id)).cost
        assert await reach.costs() == {"operator": cost}
    assert (cost.amount, str(cost)) == (None, "7 CNY + 0.2 USD")  # reading the data took the first turn


async def test_a_task_stops_at_its_budget_and_continue_grants_it_again(new_reach):
    async with new_reach(looking(5), [look], prices=PRICES) as reach:
        task = await reach.run("Go", max_cost="0.15")
        assert (rules(task), task.cost) == ([("takeover", "max_cost")], usd("0.2"))
        task = await go_on(reach, task)
        assert (rules(task), task.cost) == ([("takeover", "max_cost")], usd("0.4"))
        task = await go_on(reach, task)
        assert (task.status, await reach.costs()) == ("success", {"operator": usd("0.6")})


async def test_an_agent_spends_the_budget_of_its_task(new_reach):
    helper = Agent(name="helper", description="Helps.", instructions="Help.", tools=[look], model=looking(2))
    model = ScriptedModel(turn("helper", '{"task": "Look"}'), turn())
    async with new_reach(model, [helper], prices=PRICES, limits={"max_cost": 0.3}) as reach:
        task = await reach.run("Go", trigger="nightly")
        assert (rules(task), task.cost) == ([("takeover", "max_cost")], usd("0.3"))
        task = await go_on(reach, task)
        assert (task.status, task.cost) == ("success", usd("0.5"))
        assert await reach.costs("trigger") == {"nightly": usd("0.5")}


@pytest.mark.parametrize("model", ["unpriced", "yuan"])
async def test_a_cost_that_cannot_be_counted_does_not_escape_a_budget(new_reach, clock, model):
    budgets = {"principals": {"alice": {"monthly": 100}}}
    async with new_reach(looking(2, model), [look], prices=PRICES, budgets=budgets) as reach:
        task = await reach.run("Go", max_cost=100)
        assert rules(task) == [("takeover", "unknown_price")]
        assert (await go_on(reach, task)).status == "success"
        await reach.run("Go", principal="alice")
        second = await reach.run("Go", principal="alice")
        assert (rules(second), second.cost) == ([("takeover", "unknown_price")], Cost())


@pytest.mark.parametrize(("period", "days"), [("daily", 1), ("monthly", 31)])
@pytest.mark.parametrize("payer", ["principals", "triggers"])
async def test_a_shared_budget_holds_across_apps_until_its_period_ends(new_reach, clock, payer, period, days):
    settings = {"prices": PRICES, "budgets": {payer: {"*": {period: "0.2 USD"}}}}
    alice = {"principal": "alice", "trigger": "早报"}
    async with (
        new_reach(looking(1), [look], **settings) as first,
        new_reach(looking(1), [look], **settings) as second,
    ):
        assert (await first.run("Go", **alice)).status == "success"
        task = await second.run("Go", **alice)
        assert (rules(task), task.cost) == ([("takeover", "budget")], Cost())
        with pytest.raises(NotAllowed):
            await second.settle(task.waits[0].id, "continue", principal="alice")
        assert (await go_on(second, task)).status == "success"
        assert (await second.run("Go", principal="bob")).status == "success"
        clock.advance(days * DAY)
        assert (await first.run("Go", **alice)).status == "success"
        assert await first.costs(principal="alice") == {"alice": usd("0.6")}


async def test_totals_lose_nothing_to_tasks_side_by_side_and_are_kept_by_day(new_reach, clock):
    async with new_reach(looking(1), [look], prices=PRICES, timezone="UTC") as reach:
        tasks = await asyncio.gather(*(reach.run("Go") for _ in range(20)))
        clock.advance(DAY)
        later = await reach.run("Go")
        assert await reach.costs(until=tasks[0].created_at.date()) == {"operator": usd(4)}
        assert await reach.costs(since=str(later.created_at.date())) == {"operator": usd("0.2")}
        with pytest.raises(NotAllowed):
            await reach.costs("trigger", principal="alice")
        with pytest.raises(ReachError, match="2027-01-31"):
            await reach.costs(since="yesterday")


async def test_totals_outlive_pruning(new_reach, clock):
    async with new_reach(looking(1), [look], prices=PRICES) as reach:
        task = await reach.run("Go")
        clock.advance(3 * DAY)
        await prune(reach.runtime.store, reach.settings.app, DAY)
        with pytest.raises(NotFound):
            await reach.get(task.id)
        assert await reach.costs() == {"operator": usd("0.2")}


async def test_a_fallback_is_charged_at_its_own_price_and_an_unpriced_model_is_not_asked(new_reach):
    with (
        Provider("glm", Canned(401, {"error": {"message": "no"}})) as first,
        Provider("kimi", "OK") as second,
    ):
        fallback = {"name": "kimi:spare", "base_url": second.base_url, "api_key": KEY}
        model = {"name": "glm:main", "base_url": first.base_url, "api_key": KEY, "fallback": fallback}
        async with new_reach(model, [], prices={"kimi:spare": PRICES["yuan"]}) as reach:
            assert rules(await reach.run("Go", max_cost="1 CNY")) == [("takeover", "unknown_price")]
            assert not first.requests
            task = await reach.run("Go")
    assert task.cost == Cost({"CNY": Decimal(70_000 * task.usage.input_tokens) / 10**6})
    assert task.cost.amount > 0
