from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace
from pydantic import BaseModel

from agentreach import ConfigError, ReachError, Table, tool
from agentreach.core.bounds import Bound
from agentreach.core.grants import Grant
from agentreach.store.documents import Documents

TOMORROW = datetime.now() + timedelta(days=1)
AT_MAX_5 = {"max": 5}


class Line(BaseModel):
    quantity: int
    数量: int = 1
    boxes: int = 99
    discount: int | None = None
    parts: list["Line"] = []
    extra: dict[str, int] = {}


class Fee(BaseModel):
    amount: int


def ordering(bounds=None):
    @tool(risk="L1", bounds=bounds or {})
    def order(lines: list[Line | Fee] | None = None, rows: Table | None = None) -> None: ...

    return order


@pytest.mark.parametrize(
    "path",
    [
        "lines.qty",
        "lines.数目",
        "lines.parts.qty",
        "lines.parts.parts.qty",
        "lines.quantity.n",
        "lines.",
        "line",
    ],
)
async def test_a_mistyped_bound_is_refused_when_it_is_made(open_reach, path):
    with pytest.raises(ConfigError, match="bounds name"):
        ordering({path: AT_MAX_5})
    with pytest.raises(ConfigError, match="bounds name"):
        await open_reach(tools=[ordering()], overrides={"order": {"bounds": {path: AT_MAX_5}}})
    reach = await open_reach(tools=[ordering()])
    with pytest.raises(ReachError, match="bounds name"):
        await reach.grants.create("order", trigger="t", until=TOMORROW, bounds={path: AT_MAX_5})


@pytest.mark.parametrize(
    ("path", "arguments", "code"),
    [
        ("lines.quantity", {"lines": [{"quantity": 5}, {"amount": 9}]}, "ok"),
        ("lines.数量", {"lines": [{"quantity": 1, "数量": 6}]}, "bounds"),
        ("lines.parts.quantity", {"lines": [{"quantity": 1, "parts": [{"quantity": 6}]}]}, "bounds"),
        ("lines.discount", {"lines": [{"quantity": 1}]}, "ok"),
        ("lines.boxes", {"lines": [{"quantity": 1}]}, "bounds"),  # by its default
        ("lines.extra.qty", {"lines": [{"quantity": 1, "extra": {"quantity": 9}}]}, "bounds"),
        ("rows.qty", {"rows": [{"qty": 5}]}, "ok"),
        ("rows.qty", {"rows": [{"quantity": 9}]}, "bounds"),
        ("rows.qty", {}, "ok"),
    ],
)
async def test_a_bound_that_finds_nothing_denies_unless_the_field_is_optional(
    open_reach, path, arguments, code
):
    reach = await open_reach(tools=[ordering({path: AT_MAX_5})])
    assert (await reach.call("order", arguments)).outcome.code == code


async def test_a_stored_grant_with_a_mistyped_bound_covers_nothing(open_reach):
    reach = await open_reach(tools=[ordering()])
    made = await reach.grants.create(
        "order", trigger="t", until=TOMORROW, bounds={"lines.quantity": AT_MAX_5}
    )
    asked = ("order", {"lines": [{"quantity": 5}]})
    assert (await reach.explain(*asked, origin="automatic", trigger="t")).rule == "grant"
    mistyped = replace(made, bounds={"lines.qty": Bound(max=5)})
    grants = Documents(reach.settings.app, "grant", Grant)
    await reach.runtime.store.db.write(lambda tx: grants.put(tx, made.id, mistyped, "order"))
    assert (await reach.explain(*asked, origin="automatic", trigger="t")).decision == "approve"


@pytest.mark.parametrize(
    ("more", "line", "decision"),
    [
        ({}, {"quantity": 5, "boxes": 99}, "run"),
        ({}, {"quantity": 5, "parts": [{"quantity": 9000}]}, "approve"),
        ({"lines.discount": AT_MAX_5}, {"quantity": 5, "discount": 5}, "run"),
        ({"lines": {"allow": ["**"]}}, {"quantity": 5, "discount": 50}, "run"),
    ],
)
async def test_a_grants_bound_cannot_be_escaped_through_the_field_beside_it(open_reach, more, line, decision):
    reach = await open_reach(tools=[ordering()])
    await reach.grants.create(
        "order", trigger="t", until=TOMORROW, bounds={"lines.quantity": AT_MAX_5} | more
    )
    assert (
        await reach.explain("order", {"lines": [line]}, origin="automatic", trigger="t")
    ).decision == decision


async def test_a_registered_tool_with_a_mistyped_bound_is_off_and_the_app_starts(new_reach, monkeypatch):
    line = {"type": "object", "properties": {"quantity": {"type": "integer"}}}
    definition = {
        "name": "order",
        "description": "Order.",
        "method": "POST",
        "url": "https://shop.test/orders",
        "parameters": {"properties": {"line": line}},
        "bounds": {"line.qty": AT_MAX_5},
    }
    with monkeypatch.context() as as_released:
        as_released.setattr("agentreach.core.bounds.check_path", lambda *_: None)
        async with new_reach(registry={"hosts": ["shop.test"]}) as reach:
            await reach.registry.register(definition)
    async with new_reach(registry={"hosts": ["shop.test"]}) as reach:
        assert (await reach.explain("order", {"line": {"quantity": 9}})).rule == "tool_disabled"
