from tests.runtime.test_costs import PRICES, look, looking


async def test_a_request_can_lower_its_budget_and_each_sees_their_own_total(serve):
    api = await serve(list(looking(2).turns), [look], prices=PRICES, limits={"max_cost": "1 USD"})
    alice, bob = await api.user("alice"), await api.user("bob")
    for refused in ("2 USD", "1 CNY", "much"):
        response = await alice.post("/agent/reach", json={"task": "Go", "max_cost": refused})
        assert response.is_client_error and "max_cost" in response.text
    response = await alice.post("/agent/reach", json={"task": "Go", "max_cost": 0.1})
    task = await alice.outcome(response.json()["task_id"])
    cost = {"amount": "0.1", "currency": "USD", "amounts": {"USD": "0.1"}, "unknown_turns": 0}
    assert (task["waits"][0]["rule"], task["cost"]) == ("max_cost", cost)
    assert await alice.every("/agent/costs") == [{"name": "alice", "cost": cost}]
    assert await bob.every("/agent/costs") == []
    assert (await bob.get("/agent/costs?by=trigger")).status_code == 403
