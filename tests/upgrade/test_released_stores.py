"""A store that a release wrote opens, whole, and its open work goes on. See record.py."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentreach.api import audit
from agentreach.i18n import language_for
from tests.support import stores
from tests.support.tasks import decide, endings, until
from tests.upgrade.shop import NEXT_MORNING, Shop


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def release(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.fixture(params=["sqlite", "postgresql"])
async def old(request, release):
    """Today's code, open on the recorded store."""
    folder, store = release / request.param, "sqlite:///reach.db"
    if request.param == "postgresql":
        server, database = request.getfixturevalue("postgresql_server").url, f"old_{uuid.uuid4().hex}"
        with stores.connect(server) as admin:
            admin.execute(f"CREATE DATABASE {database}")
        with stores.connect(store := f"{server}/{database}") as connection:
            connection.execute((folder / "store.sql").read_text(encoding="utf-8"))
    recorded = json.loads((folder / "recorded.json").read_text())
    shop = Shop(folder, store, NEXT_MORNING)
    async with shop.reach as reach:
        tasks = {name: await reach.get(task_id) for name, task_id in recorded["tasks"].items()}
        contracts = recorded["contracts"]
        yield SimpleNamespace(
            reach=reach, writes=shop.writes, tasks=tasks, contracts=contracts, folder=folder
        )


async def test_its_tasks_are_found_and_its_audit_is_counted(old):
    for line in await old.reach.tasks():
        assert line.id in [it.id for it in await old.reach.tasks(text=line.request[:100].upper())]
    entries = [it async for it in old.reach.audit()]
    lines, total = await audit.latest(old.reach, 1000, principal="operator")
    assert total == len(entries)
    assert {it.entry.cursor: it.entry for it in lines} == {it.cursor: it for it in entries}


async def test_all_that_was_stored_is_there(old):
    reach, listed = old.reach, old.tasks["listed"]
    assert (listed.result, endings(listed)) == ("They are listed.", [("list_orders", "success")])
    rows = (await reach.result(listed.id, "$r1")).value()
    assert rows == [{"id": number, "region": "华东"} for number in range(5000)]
    assert [memory.text for memory in await reach.memory.list("operator")] == ["偏好人民币"]
    assert len((await reach.run_sequence("orders", {"count": 3})).result) == 3
    assert {it.name: it.contract_hash for it in reach.tools()}.items() >= old.contracts.items()
    assert (await reach.call("ping")).outcome.code == "tool_disabled"
    again = await reach.call("restock", {"sku": "A1", "units": 50}, idempotency_key="restock-1")
    assert (again.id, old.writes) == (old.tasks["undoable"].id, [])
    await reach.undo(again.id)
    assert old.writes == [("restock", "A1", -50)]
    assert (await reach.verify_audit()).ok
    assert (listed.cost.amount, str(listed.cost)) == (None, "unknown")


async def test_a_reason_that_was_stored_with_no_key_keeps_its_chinese(old):
    (wait,) = old.tasks["approval"].waits
    assert language_for("zh").retell(wait.reason) == "L2 调用属于敏感操作，需要确认。"


async def test_each_approval_opens_as_a_card_with_its_rows_and_is_decided(old):
    for name in ("by handle", "approval", "connector", "child"):
        card = await old.reach.card(old.tasks[name].waits[0].id)
        assert card.calls[0].is_fresh
        if name == "by handle":
            assert len(await old.reach.wait_data(card.id)) == 5000
        await old.reach.decide(card, "approve")
        assert (await old.reach.wait(old.tasks[name].id)).status == "success"


async def test_each_wait_is_settled_and_its_write_is_made_once(old):
    reach, tasks = old.reach, old.tasks
    decisions = dict.fromkeys(
        ["by handle", "approval", "direct", "connector", "built in", "child"], "approve"
    )
    for name, decision in (decisions | {"unknown": "retry"}).items():
        task = await decide(reach, tasks[name], decision)
        assert (name, task.status, {entry.status for entry in task.receipt}) == (name, "success", {"success"})
    assert old.writes == [
        ("archive", 5000),
        ("refund", 7, Decimal("10.50"), date(2027, 1, 1), "none"),
        ("refund", 1, Decimal(2), None, "none"),
        ("refund", 9, Decimal(3), None, "none"),
        ("ship", 8),
    ]
    with closing(sqlite3.connect(old.folder / "shop.db")) as database:
        assert database.execute("SELECT units FROM stock").fetchall() == [(79,)]
    assert (await decide(reach, tasks["question"], "answer", "华东")).result == "Thank you."
    assert (await reach.wait(tasks["timer"].id)).result == "The time is up."
    assert (await reach.waits(), (await reach.verify_audit()).ok) == ([], True)


async def test_schedules_run_under_their_grants(old):
    old.reach.serve()
    await until(lambda: len(old.writes) == 2)
    assert old.writes == [("post", "ops")] * 2
