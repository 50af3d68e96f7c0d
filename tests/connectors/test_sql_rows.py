"""Rows that go into a database by handle, and the undoing of changes, on all three engines."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import Principal, Table, ToolContext, UnknownOutcome
from agentreach.connectors.sql import records
from agentreach.connectors.sql.layout import Column
from agentreach.connectors.sql.sqlite_session import SQLiteSession
from agentreach.connectors.sql.values import Misfit, fit
from agentreach.i18n import language_for
from tests.connectors.test_sql_servers import (  # noqa: F401
    LEAD,
    on_mariadb,
    on_postgresql,
    reach_on,
    shop,
    submit,
)
from tests.support.tasks import decide

# ruff: noqa: F811

on_sqlite = pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
SERIAL = {
    "sqlite": "INTEGER PRIMARY KEY",
    "postgresql": "int GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "mariadb": "int AUTO_INCREMENT PRIMARY KEY",
}
OWN_TYPES = {
    "sqlite": "doc json, pic blob, at datetime, ratio real",
    "postgresql": "doc jsonb, pic bytea, at timestamp, ratio real, tags text[] DEFAULT '{a,\"b c\"}'",
    "mariadb": "doc json, pic blob, at datetime(3), ratio float, "
    "seen timestamp(6) DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)",
}


@pytest.fixture
async def reach(shop, reach_on):
    return await reach_on(shop.url, allow_changes=True)


def write(reach, table, mode, rows, principal="operator", **more):
    arguments = {"table": table, "mode": mode, "rows": rows, **more}
    return reach.call("write_db_rows", arguments, session="one", principal=principal)


async def done(reach, asking):
    task = await asking
    assert task.waits, task.outcome
    task = await decide(reach, task, "approve", principal=LEAD)
    assert task.status == "success", task.outcome or task.waits
    return task


async def undoing(reach, task):
    undo = await reach.undo(task.id)
    assert undo.task, undo.left
    return undo.task


def everything(shop, table):
    return sorted(shop.run(f"SELECT * FROM {table}"), key=repr)


async def test_every_kind_of_value_is_written_as_shown_and_each_change_is_undone_exactly(shop, reach):
    shop.run(
        f"CREATE TABLE 货品 (id {SERIAL[shop.engine]}, 编号 varchar(9) NOT NULL, 单价 decimal(12, 2), "
        f"day date, state varchar(9) DEFAULT 'new', "
        f"twice decimal(14, 2) GENERATED ALWAYS AS (单价 * 2) STORED, "
        f"{OWN_TYPES[shop.engine]})"
    )
    full = {"编号": "00123", "单价": "19.90", "day": "2026-03-01", "doc": {"a": [1, "茶"]}, "pic": "AP8n"}
    rows = [
        full | {"at": "2026-03-01 08:30:00.5", "ratio": 0.1},
        {"编号": "%s'\\🍵", "单价": None, "id": None},
    ]
    states = [[]]
    tasks = []
    for change in [
        lambda: write(reach, "货品", "insert", rows),
        lambda: write(
            reach, "货品", "update", [{"编号": "00123", "单价": 5, "doc": None, "pic": ""}], key="编号"
        ),
        lambda: submit(reach, "INSERT INTO 货品 (编号) SELECT name FROM buyers; -- one"),
        lambda: submit(reach, "UPDATE 货品 AS g SET ratio = g.ratio / 3, state = NULL WHERE g.id < 3"),
        lambda: submit(reach, "DELETE FROM 货品 WHERE id <> 2"),
    ]:
        tasks.append(await done(reach, change()))
        states.append(everything(shop, "货品"))
    first, second = states[1]
    assert (first[1], Decimal(str(first[2])), str(first[3]), first[4]) == (
        "00123",
        Decimal("19.9"),
        "2026-03-01",
        "new",
    )
    assert (first[7], second[:3]) == (b"\x00\xff'", (2, "%s'\\🍵", None))
    for task, state in zip(tasks[::-1], states[-2::-1], strict=True):
        await done(reach, undoing(reach, task))
        assert everything(shop, "货品") == state


async def test_the_approval_has_every_change_and_the_undo_shows_its_own(shop, reach):
    sql = "SELECT id, CASE WHEN id > 10 THEN amount + 1 ELSE amount END AS AMOUNT FROM orders ORDER BY id"
    handle = (await reach.call("run_sql_query", {"sql": sql}, session="one")).outcome.handle
    task = await write(reach, "Orders", "update", handle)
    (wait,) = task.waits
    assert (wait.rule, wait.records, wait.preview["rows_unchanged"]) == ("record_cap", 140, 10)
    assert list(await reach.wait_data(wait.id, "preview.changes")) == [
        {"id": n, "amount (before)": n, "amount (after)": n + 1} for n in range(11, 151)
    ]
    shop.run("UPDATE orders SET amount = 0 WHERE id = 150")
    task = await decide(reach, task, "approve", principal=LEAD)
    assert task.waits[0].rule == "preview_changed"
    task = await decide(reach, task, "approve", principal=LEAD)
    assert task.result == {"rows_updated": 140, "rows_unchanged": 10}

    undo = await undoing(reach, task)
    (wait,) = undo.waits
    assert (wait.records, wait.preview["before"][-1], wait.preview["after"][-1]) == (
        140,
        {"id": 150, "amount": 151},
        {"id": 150, "amount": 0},
    )
    shop.run("UPDATE orders SET status = 'lost' WHERE id = 77")
    refused = (await decide(reach, undo, "approve", principal=LEAD)).outcome
    assert (refused.code, shop.run("SELECT amount FROM orders WHERE id = 11")) == ("rows_changed", [(12,)])
    assert "id = 77" in refused.message and "已发生变化" in language_for("zh").retell(refused.message)
    shop.run("UPDATE orders SET status = 'paid' WHERE id = 77")
    await done(reach, undoing(reach, task))
    assert shop.run("SELECT id FROM orders WHERE amount != id") == [(150,)]


async def test_rows_at_fault_are_named_and_nothing_is_written(shop, reach):
    shop.run(
        "CREATE TABLE stock (site varchar(5), sku varchar(5), units int NOT NULL CHECK (units >= 0), "
        "PRIMARY KEY (site, sku))",
        "INSERT INTO stock VALUES ('a', '007', 1), ('a', '7', 2), ('b', '007', 3)",
    )
    before = everything(shop, "stock")
    good = {"site": "a", "sku": "007", "units": 9}
    other = good | {"site": "b"}
    for mode, rows, more, code, said in [
        ("update", [good, other, good], {}, "key_repeats", "Row 3 (site = 'a', sku = '007')"),
        ("update", [{"sku": "007", "units": 9}], {"key": ["sku"]}, "key_not_unique", "Row 1"),
        ("update", [good, good | {"sku": "07"}], {}, "no_match", "row 2 (site = 'a', sku = '07')"),
        ("update", [good, good | {"sku": None}], {}, "bad_rows", "key is empty"),
        ("update", [good | {"数量": 1}], {}, "bad_rows", '"数量"'),
        ("update", [good, other | {"units": 1.5}], {}, "bad_rows", "Row 2 (site = 'b', sku = '007'): units"),
        ("update", [other | {"units": None}], {}, "bad_rows", "units needs a value"),
        ("insert", [good | {"site": "c"}, other], {}, "key_taken", "row 2 (site = 'b'"),
        ("insert", [{"site": "c", "sku": "1"}], {}, "bad_rows", "units needs a value"),
    ]:
        outcome = (await write(reach, "stock", mode, rows, **more)).outcome
        assert (outcome.code, said in outcome.message) == (code, True), outcome.message
    new = [good | {"site": str(n)} for n in range(20)]
    for mode, rows, said in [
        ("insert", [*new[:13], good | {"site": "x", "units": -1}, *new[13:]], "Row 14 (site = 'x'"),
        ("update", [good, other | {"units": -1}], "Row 2 (site = 'b'"),
    ]:
        outcome = (await decide(reach, await write(reach, "stock", mode, rows), "approve")).outcome
        assert (outcome.code, said in outcome.message) == ("sql_error", True), outcome.message
    assert everything(shop, "stock") == before
    task = await done(reach, write(reach, "stock", "update", [good, *new], skip_missing=True))
    assert task.result == {"rows_updated": 1, "rows_unchanged": 0, "rows_skipped": 20}
    added = await done(reach, submit(reach, "INSERT INTO stock VALUES ('c', '1', 1 + 1)"))
    for each in (added, task):
        await done(reach, undoing(reach, each))
    assert everything(shop, "stock") == before


TRIGGER = {
    "sqlite": ["CREATE TRIGGER log AFTER UPDATE ON orders BEGIN UPDATE buyers SET name = 'x'; END"],
    "mariadb": ["CREATE TRIGGER log AFTER UPDATE ON orders FOR EACH ROW UPDATE buyers SET name = 'x'"],
    "postgresql": [
        "CREATE FUNCTION log() RETURNS trigger AS $$BEGIN UPDATE buyers SET name = 'x'; RETURN NEW; END$$ "
        "LANGUAGE plpgsql",
        "CREATE TRIGGER log AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION log()",
    ],
}


async def test_what_cannot_be_undone_says_so_beforehand_and_an_undo_never_cascades(shop, reach):
    shop.run(
        *TRIGGER[shop.engine],
        "CREATE TABLE items (n int, owner int, FOREIGN KEY (owner) REFERENCES orders(id) ON DELETE CASCADE)",
        "INSERT INTO items VALUES (1, 1)",
    )
    for change, why in [
        (lambda: write(reach, "orders", "update", [{"id": 3, "amount": 0}]), "trigger"),
        (lambda: submit(reach, "DELETE FROM orders WHERE id = 1"), "foreign key"),
    ]:
        task = await change()
        assert why in task.waits[0].reason and "无法撤销" in language_for("zh").retell(task.waits[0].reason)
        assert (await decide(reach, task, "approve")).status == "success"
        undo = await reach.undo(task.id)
        assert undo.task is None and why in undo.left[0].reason
    await done(reach, undoing(reach, await done(reach, submit(reach, "DELETE FROM orders WHERE id = 2"))))
    task = await done(reach, write(reach, "orders", "insert", [{"id": 500}]))
    shop.run("INSERT INTO items VALUES (2, 500)")
    assert "refer to" in (await undoing(reach, task)).outcome.message
    assert shop.run("SELECT (SELECT count(*) FROM orders), count(*) FROM items") == [(150, 1)]


@on_sqlite
async def test_restrictions_hold_and_no_masked_value_is_kept(shop, reach_on, tmp_path):
    shop.run("UPDATE orders SET status = 'secret-1', 地区 = 'secret-2'")
    columns = {"orders": ["id", "amount", "status"]}
    limits = {"tables": ["orders"], "columns": columns, "masked": {"orders.status": ["support"]}}
    reach = await reach_on(shop.url, allow_changes=True, **limits)
    clerk = Principal("clerk")
    for table, rows, more, code in [
        ("buyers", [{"id": 7, "name": "x"}], {}, "sql_error"),
        ("orders", [{"id": 1, "地区": "x"}], {}, "bad_rows"),
        ("orders", [{"id": 1, "status": "***"}], {}, "masked"),
        ("orders", [{"status": "guess", "amount": 1}], {"key": ["status"]}, "masked"),
    ]:
        assert (await write(reach, table, "update", rows, clerk, **more)).outcome.code == code
    (wait,) = (await write(reach, "orders", "update", [{"id": 1, "status": "guess"}], clerk)).waits
    assert wait.preview["before"] == wait.preview["after"] == [{"id": 1, "status": "***"}]
    assert "masked or hidden" in wait.reason
    deleted = await done(reach, submit(reach, "DELETE FROM orders WHERE id = 2"))
    assert "masked or hidden" in (await reach.undo(deleted.id)).left[0].reason
    changed = await done(reach, write(reach, "orders", "update", [{"id": 3, "amount": 0}], clerk))
    await done(reach, undoing(reach, changed))
    assert shop.run("SELECT amount, status FROM orders WHERE id = 3") == [(3, "secret-1")]
    stored = [it for it in tmp_path.rglob("*") if it.is_file() and it.name != "shop.db"]
    assert stored and not any(b"secret-" in it.read_bytes() for it in stored)


@on_sqlite
async def test_a_commit_with_no_answer_is_never_made_twice(shop, reach, monkeypatch):
    commit = SQLiteSession.commit

    def unanswered(session):
        commit(session)
        shop.run(*meanwhile)
        raise UnknownOutcome("lost")

    monkeypatch.setattr(SQLiteSession, "commit", unanswered)
    meanwhile = ["SELECT 1"]
    found = await done(reach, write(reach, "buyers", "insert", [{"name": "a"}]))
    meanwhile = ["UPDATE buyers SET name = 'c' WHERE name = 'b'"]
    doubtful = await decide(reach, await write(reach, "buyers", "insert", [{"name": "b"}]), "approve")
    assert (found.outcome.source, doubtful.waits[0].kind) == ("reconcile", "outcome")
    monkeypatch.setattr(SQLiteSession, "commit", commit)
    await done(reach, undoing(reach, found))
    assert shop.run("SELECT name FROM buyers") == [("buyer",), ("c",)]


@pytest.mark.parametrize(
    "sql", ["UPDATE orders SET amount = 9 WHERE id = 1", "DELETE FROM orders WHERE id = 1"]
)
async def test_a_statement_spares_a_row_that_changes_after_the_last_look(shop, reach, monkeypatch, sql):
    task = await submit(reach, sql)
    begin = records.begin

    def overtaken(context):
        shop.run("UPDATE orders SET amount = 5 WHERE id = 1")
        begin(context)

    monkeypatch.setattr(records, "begin", overtaken)
    assert (await decide(reach, task, "approve")).outcome.code == "rows_changed"
    assert shop.run("SELECT amount FROM orders WHERE id = 1") == [(5,)]


@on_sqlite
async def test_the_pages_of_a_large_approval_are_those_of_the_card_last_opened(shop, reach, monkeypatch):
    async def first_amount():
        return next(iter(await reach.wait_data(wait.id, "preview.before")))["amount"]

    monkeypatch.setattr("agentreach.api.held_preview.HELD_FROM_ROWS", 20)
    [wait] = (await write(reach, "orders", "update", [{"id": n, "amount": -1} for n in range(1, 21)])).waits
    shown = await first_amount()
    shop.run("UPDATE orders SET amount = -5 WHERE id = 1")
    assert await first_amount() == shown
    await reach.card(wait.id)
    assert float(await first_amount()) == -5


@on_sqlite
async def test_a_row_that_changes_after_the_last_look_is_not_overwritten(shop, reach, monkeypatch):
    task = await write(reach, "orders", "update", [{"id": 1, "amount": 9}])
    transaction = SQLiteSession.__init__

    def overtaken(session, connection, explain):
        if looks.pop():
            connection.execute("UPDATE orders SET amount = 5 WHERE id = 1")
        transaction(session, connection, explain)

    looks = [True, False, False]  # the write, the preview and the count
    monkeypatch.setattr(SQLiteSession, "__init__", overtaken)
    assert (await decide(reach, task, "approve")).outcome.code == "rows_changed"


@on_mariadb
async def test_mysql_is_not_left_to_cut_values_or_to_half_write(shop, connect, refused):
    shop.run(
        "CREATE TABLE old (id int) ENGINE = MyISAM", "CREATE TABLE codes (id int PRIMARY KEY, c binary(3))"
    )
    direct = await connect("sql", url=shop.url, allow_changes=True)
    context = ToolContext(records=1, writes=True)
    with refused("no_transactions", "MyISAM"):
        direct.write_db_rows("old", Table([{"id": 1}]), "insert", context)
    with refused("sql_error", "another value in c"):
        direct.write_db_rows("codes", Table([{"id": 1, "c": "AA=="}]), "insert", context)
    assert shop.run("SELECT * FROM codes") == []


@on_mariadb
async def test_an_account_that_cannot_see_every_foreign_key_does_not_promise_an_undo(shop, reach_on):
    shop.run("DROP USER IF EXISTS narrow", "CREATE USER narrow", "GRANT ALL ON shop.orders TO narrow")
    reach = await reach_on(shop.url.replace("root@", "narrow@"), allow_changes=True)
    assert "SELECT on the whole" in (await submit(reach, "DELETE FROM orders WHERE id = 1")).waits[0].reason
    await done(reach, undoing(reach, await done(reach, submit(reach, "UPDATE orders SET amount = 0"))))
    assert shop.run("SELECT count(*) FROM orders WHERE amount = id") == [(150,)]


@on_postgresql
async def test_a_trigger_that_only_sets_the_time_of_an_update_allows_an_undo(shop, reach):
    shop.run(
        "ALTER TABLE buyers ADD updated_at timestamptz",
        "CREATE FUNCTION touch() RETURNS trigger AS $$BEGIN NEW.updated_at = now(); RETURN NEW; END;$$ "
        "LANGUAGE plpgsql",
        "CREATE TRIGGER touch BEFORE UPDATE ON buyers FOR EACH ROW EXECUTE FUNCTION touch()",
    )
    tasks = [await done(reach, write(reach, "buyers", "update", [{"id": 7, "name": it}])) for it in "ab"]
    for task in reversed(tasks):
        await done(reach, undoing(reach, task))
    assert shop.run("SELECT name FROM buyers") == [("buyer",)]


@given(st.decimals(-(10**9), 10**9, places=4) | st.text(max_size=6))
def test_a_decimal_is_fitted_to_the_nearest_or_refused(value):
    try:
        fitted = Decimal(fit(value, Column("price", "decimal(8,2)", "decimal", (8, 2))))
    except Misfit:
        assert isinstance(value, str) or abs(value) >= Decimal("999999.995")
    else:
        assert abs(fitted - Decimal(value)) <= Decimal("0.005") and abs(fitted) < 10**6
