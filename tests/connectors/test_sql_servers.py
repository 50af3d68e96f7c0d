"""The sql connector through Reach, on PostgreSQL and MariaDB, and its changes on SQLite too."""

import asyncio
import re
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote

import pytest

from agentreach import ConfigError, Principal, ToolContext
from agentreach.testing import call
from tests.support import servers
from tests.support.tasks import decide, until

LEAD = Principal("lead", ("approver",))
PASSWORD = "p@ss/wörd#密码"
SHOP = [
    "CREATE TABLE buyers (id INTEGER PRIMARY KEY, name VARCHAR(20))",
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer INTEGER, 地区 VARCHAR(9), status VARCHAR(9), "
    "amount INTEGER, FOREIGN KEY (buyer) REFERENCES buyers(id))",
    "INSERT INTO buyers VALUES (7, 'buyer')",
    "INSERT INTO orders VALUES "
    + ", ".join(f"({n}, 7, '{'华东' if n <= 2 else '华北'}', 'paid', {n})" for n in range(1, 151)),
]
on_servers = pytest.mark.parametrize("shop", ["postgresql", "mariadb"], indirect=True)
on_postgresql = pytest.mark.parametrize("shop", ["postgresql"], indirect=True)
on_mariadb = pytest.mark.parametrize("shop", ["mariadb"], indirect=True)


@dataclass
class Shop:
    """A database with fresh tables, as its administrator sees it."""

    engine: str
    name: str
    server: servers.Server = None

    @property
    def url(self):
        return f"{self.server.url}/{self.name}" if self.server else f"sqlite:///{self.name}"

    def run(self, *statements):
        with closing(self._connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def _connect(self):
        if self.engine == "postgresql":
            return sys.modules["psycopg"].connect(self.url, autocommit=True)
        if self.engine == "mariadb":
            place = {"host": "127.0.0.1", "port": self.server.port, "database": self.name}
            return sys.modules["pymysql"].connect(**place, user="root", autocommit=True, ssl_disabled=True)
        return sqlite3.connect(self.name, isolation_level=None)

    def shipped(self):
        return self.run("SELECT count(*) FROM orders WHERE status = 'shipped'")[0][0]

    def running(self):
        """What other connections are doing in it."""
        pg = "query FROM pg_stat_activity WHERE application_name = 'agentreach'"
        my = "info FROM information_schema.processlist WHERE db = DATABASE() AND id != CONNECTION_ID()"
        return [text or "" for (text,) in self.run(f"SELECT {pg if self.engine == 'postgresql' else my}")]


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def shop(request, tmp_path):
    if request.param == "sqlite":
        shop = Shop("sqlite", str(tmp_path / "shop.db"))
    elif request.param == "postgresql":
        shop = Shop("postgresql", "postgres", request.getfixturevalue("shop_postgresql"))
        shop.run("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    else:
        shop = Shop("mariadb", "shop", request.getfixturevalue("shop_mariadb"))
        Shop("mariadb", "mysql", shop.server).run("DROP DATABASE IF EXISTS shop", "CREATE DATABASE shop")
    shop.run(*SHOP)
    return shop


@pytest.fixture
def reach_on(open_reach):
    def reach_on(url, script=None, **settings):
        return open_reach(script, connectors={"shop": {"type": "sql", "url": url, **settings}})

    return reach_on


async def query(reach, sql):
    return (await reach.call("run_sql_query", {"sql": sql})).outcome


def submit(reach, sql):
    return reach.call("submit_db_change", {"sql": sql})


@on_servers
async def test_the_schema_is_described_and_an_error_says_how_to_mend_the_query(shop, reach_on):
    reach = await reach_on(shop.url)
    (tool,) = [tool for tool in reach.tools() if tool.category == "sql"]
    assert all(part in tool.description for part in ("orders(id int", " PK, buyer ", "-> buyers.id", "地区"))
    found = await query(
        reach, "SELECT 地区, count(*) AS n FROM orders WHERE 地区 LIKE '%东' GROUP BY 1; -- east"
    )
    assert found.data == [{"地区": "华东", "n": 2}]
    for sql in ("SELECT * FROM order_list", "SELECT price FROM orders"):
        failed = await query(reach, sql)
        assert failed.code == "sql_error" and "amount int" in failed.message


@on_servers
async def test_types_are_kept(shop, reach_on):
    moment = "timestamp" if shop.engine == "postgresql" else "datetime(6)"
    shop.run(
        f"CREATE TABLE kinds (a bigint, b decimal(30, 2), c date, d {moment}, e time, f text)",
        "INSERT INTO kinds VALUES (9007199254740993, 12345678901234567890.10, '2026-03-01', "
        "'2026-03-01 08:00:00.5', '09:30', '茶🍵')",
    )
    reach = await reach_on(shop.url)
    task = await reach.call("run_sql_query", {"sql": "SELECT * FROM kinds"})
    values = [9007199254740993, "12345678901234567890.10", "2026-03-01", "2026-03-01T08:00:00.500000"]
    assert list(task.outcome.data[0].values()) == [*values, "09:30:00", "茶🍵"]
    types = (await reach.result(task.id, task.outcome.handle)).stored.columns.values()
    assert list(types) == ["integer", "decimal", "date", "datetime", "time", "text"]
    unusual = {
        "postgresql": {
            "interval '1 month'": "1 mon",
            "'infinity'::date": "infinity",
            "ARRAY['10.0.0.0/8'::cidr]": ["10.0.0.0/8"],
            "int4range(1, 5)": "[1,5)",
            """'{"a": [1]}'::jsonb""": {"a": [1]},
        },
        "mariadb": {"TIME '100:00:00'": "100:00:00", "length(group_concat(repeat('x', 2000000)))": 2000000},
    }[shop.engine]
    found = await query(reach, "SELECT " + ", ".join(unusual))
    assert list(found.data[0].values()) == list(unusual.values())


LEAKS = {
    "postgresql": [
        "COMMIT; INSERT INTO buyers VALUES (8, 'x')",
        "SELECT 1; COMMIT; INSERT INTO buyers VALUES (8, 'x')",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copied FROM orders",
        "COPY orders TO '{folder}/leak'",
        "COPY (SELECT 1) TO PROGRAM 'touch {folder}/leak'",
        "SELECT pg_read_file('{folder}/log')",
        "SELECT ('{folder}/log'::text).pg_read_file",
        "SELECT lo_export(lo_from_bytea(0, 'x'), '{folder}/leak')",
        "SELECT set_config('statement_timeout', '0', false)",
        "SELECT pg_catalog.\"set_config\"/**/('role', 'none', true), dump()",
        "SELECT U&\"set_confi\\0067\"('role', 'none', true), dump()",
        "SELECT query_to_xml('SELECT set_' || 'config(''role'', ''none'', true)', true, true, ''), dump()",
        "SELECT dump()",
    ],
    "mariadb": [
        "SELECT 1; DELETE FROM orders",
        "SET SESSION TRANSACTION READ WRITE",
        "SET STATEMENT tx_read_only = 0 FOR DROP TABLE orders",
        "BEGIN NOT ATOMIC SET tx_read_only = 0; DROP TABLE orders; END",
        "EXECUTE IMMEDIATE 'DROP TABLE orders'",
        "SELECT * FROM orders INTO OUTFILE '{folder}/leak'",
        "SELECT 1 /*!50000INTO DUMPFILE '{folder}/leak' */",
        "SELECT 1) INTO OUTFILE '{folder}/leak' FROM (SELECT 1",
        "SELECT /*!50000LOAD_FILE*/('{folder}/log')",
        "SET GLOBAL max_connections = 100",
    ],
}
WRITING_FUNCTIONS = {
    "postgresql": [
        "CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM orders; SELECT 1' LANGUAGE sql",
        "CREATE FUNCTION dump() RETURNS void "
        "AS $$BEGIN COPY orders TO '{folder}/leak'; END$$ LANGUAGE plpgsql",
    ],
    "mariadb": ["CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM orders; RETURN 1; END"],
}


@on_servers
async def test_nothing_but_reading_gets_through_even_for_an_administrator(shop, reach_on):
    folder = shop.server.folder
    shop.run(*(sql.format(folder=folder) for sql in WRITING_FUNCTIONS[shop.engine]))
    reach = await reach_on(shop.url)
    plain = ["DELETE FROM orders", "DROP TABLE orders", "TRUNCATE orders", "SELECT wipe()"]
    for sql in plain + LEAKS[shop.engine]:
        outcome = await query(reach, sql.format(folder=folder))
        assert outcome.code in (["read_only"] if sql in plain else ["read_only", "forbidden", "sql_error"]), (
            sql
        )
    assert shop.run("SELECT (SELECT count(*) FROM orders), count(*) FROM buyers") == [(150, 1)]
    assert not (folder / "leak").exists()


@on_servers
async def test_rows_are_streamed_and_a_dropped_result_frees_the_server(shop, connect):
    gigabytes = "SELECT repeat('x', 1000) FROM orders a, orders b, orders c"
    table = (await connect("sql", url=shop.url)).run_sql_query(gigabytes, ToolContext())
    assert len(list(islice(table, 1200))) == 1200 and shop.running()
    del table
    await until(lambda: not shop.running())


@on_servers
async def test_a_timeout_and_a_cancel_stop_the_query_at_the_server(shop, reach_on):
    slow = "SELECT pg_sleep(600)" if shop.engine == "postgresql" else "SELECT SLEEP(600)"
    hasty = await reach_on(shop.url, tools={"run_sql_query": {"timeout": 0.3}})
    assert (await query(hasty, slow)).status == "timeout"
    await until(lambda: not shop.running())
    reach = await reach_on(shop.url, [call("run_sql_query", sql=slow), "Done."])
    task_id = await reach.submit("Go.")
    await until(lambda: any(text.startswith(("FETCH", slow)) for text in shop.running()))
    assert (await reach.cancel(task_id)).status == "cancelled"
    await until(lambda: not shop.running())


@on_servers
async def test_doctors_advice_makes_an_account_that_only_reads_and_whose_password_is_secret(
    shop, connect, reach_on
):
    advice = await (await connect("sql", url=shop.url)).connector.check()
    shop.run(*advice.replace("…", PASSWORD).splitlines()[1:])
    administrator = shop.url.partition("://")[2].partition("@")[0]
    url = shop.url.replace(f"{administrator}@", f"reach_reader:{quote(PASSWORD, safe='')}@")
    assert await (await connect("sql", url=url)).connector.check() == "tables and views: 2, read-only"
    reach = await reach_on(url, allow_changes=True, change_url=shop.url)
    assert (await query(reach, f"SELECT '{PASSWORD}' AS said FROM buyers")).data == [{"said": "[redacted]"}]
    await decide(reach, await submit(reach, "UPDATE orders SET status = 'shipped' WHERE id = 1"), "approve")
    assert shop.shipped() == 1
    wrong = (await connect("sql", url=url.replace("p%40ss", "hunter2"))).connector
    with pytest.raises(ConfigError, match=r"denied|authentication failed") as caught:
        await wrong.check()
    assert "hunter2" not in f"{caught.value} {wrong!r}"


@pytest.mark.parametrize(("scheme", "driver"), [("postgresql+psycopg", "psycopg"), ("mysql", "pymysql")])
async def test_an_unreachable_database_does_not_stop_the_app(reach_on, closed_port, scheme, driver):
    pytest.importorskip(driver)
    reach = await reach_on(f"{scheme}://ops:hunter2@127.0.0.1:{closed_port}/shop")
    outcome = await query(reach, "SELECT 1")
    assert (outcome.code, outcome.retryable) == ("unavailable", True)


@pytest.mark.parametrize(("extra", "driver"), [("postgres", "psycopg"), ("mysql", "pymysql")])
async def test_a_missing_driver_gives_the_install_command(reach_on, monkeypatch, closed_port, extra, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.delitem(sys.modules, f"agentreach.connectors.sql.{extra}", raising=False)
    with pytest.raises(ConfigError, match=rf"pip install .*\[{extra}\]"):
        await reach_on(f"{extra}://ops@127.0.0.1:{closed_port}/shop")


@pytest.mark.parametrize("password", ["hunter2/x", "1#hunter2", "[hunter2]?"])
async def test_a_password_that_breaks_the_url_is_explained_and_not_echoed(reach_on, password):
    with pytest.raises(ConfigError, match="%2F") as caught:
        await reach_on(f"postgresql://ops:{password}@db.test/shop")
    assert "hunter2" not in str(caught.value)


async def test_a_change_is_previewed_without_effect_and_made_once_approved(shop, reach_on):
    reach = await reach_on(shop.url, allow_changes=True)
    first = {"id": 1, "buyer": 7, "地区": "华东", "status": "paid", "amount": 1}
    changes = {
        "UPDATE orders SET status = 'shipped', amount = amount * 10 WHERE 地区 LIKE '%东';": (
            2,
            [first],
            [first | {"status": "shipped", "amount": 10}],
        ),
        "UPDATE buyers SET name = 'buyer'": (1, [{"id": 7, "name": "buyer"}], [{"id": 7, "name": "buyer"}]),
        "INSERT INTO buyers VALUES (-8, '100%'), (9, NULL)": (2, [], [{"id": -8, "name": "100%"}]),
        "INSERT INTO buyers (id) SELECT id + 100 FROM orders WHERE id < 4 ORDER BY id": (
            3,
            [],
            [{"id": 101}],
        ),
        "DELETE FROM buyers WHERE id = 9": (1, [{"id": 9, "name": None}], []),
    }
    for sql, expected in changes.items():
        before = [shop.run(f"SELECT * FROM {table}") for table in ("orders", "buyers")]
        (wait,) = (task := await submit(reach, sql)).waits
        assert (wait.records, wait.preview["before"][:1], wait.preview["after"][:1]) == expected
        assert [shop.run(f"SELECT * FROM {table}") for table in ("orders", "buyers")] == before
        assert (await decide(reach, task, "approve")).outcome.data["rows_changed"] == expected[0]
    assert wait.preview["note"].endswith("orders.buyer: 0.")
    assert shop.shipped() == 2 and shop.run("SELECT count(*) FROM buyers") == [(5,)]
    task = await submit(reach, "DELETE FROM buyers")
    assert (
        task.waits[0]
        .preview["note"]
        .endswith(f"orders.buyer: {shop.run('SELECT count(buyer) FROM orders')[0][0]}.")
    )
    refused = await decide(reach, task, "approve")
    assert (refused.outcome.status, shop.run("SELECT count(*) FROM buyers")) == ("error", [(5,)])


async def test_marking_all_orders_shipped_needs_an_approver_as_one_call_or_many(shop, reach_on):
    ship = "UPDATE orders SET status = 'shipped'"
    script = [[call("submit_db_change", sql=f"{ship} WHERE id % 3 = {n}")] for n in range(3)]
    reach = await reach_on(shop.url, [*script, "Done."], allow_changes=True)
    (wait,) = (await submit(reach, ship)).waits
    assert (wait.rule, wait.settler, wait.records, shop.shipped()) == ("record_cap", "approver", 150, 0)
    task = await reach.run("Mark all orders shipped.", principal="buyer")
    for _ in range(2):
        task = await decide(reach, task, "approve", principal="buyer")
    assert (task.waits[0].rule, task.waits[0].settler, shop.shipped()) == ("record_cap", "approver", 100)
    await decide(reach, task, "approve", principal=LEAD)
    assert shop.shipped() == 150


async def test_a_change_is_rolled_back_if_its_count_is_not_the_one_allowed(shop, connect, reach_on, refused):
    ship = "UPDATE orders SET status = 'shipped' WHERE 地区 = '华东'"
    direct = await connect("sql", url=shop.url, allow_changes=True)
    for allowed in (1, 3):
        with refused("count_changed", f"2 rows, not the {allowed}"):
            direct.submit_db_change(ship, ToolContext(records=allowed))
    reach = await reach_on(shop.url, allow_changes=True)
    task = await submit(reach, ship)
    shop.run("UPDATE orders SET 地区 = '华东' WHERE id = 3")
    (again,) = (await decide(reach, task, "approve")).waits
    assert (again.rule, again.records, shop.shipped()) == ("preview_changed", 3, 0)


async def test_what_cannot_be_previewed_is_refused_before_anyone_is_asked(shop, reach_on):
    reach = await reach_on(shop.url, allow_changes=True)
    for sql in [
        "DROP TABLE orders",
        "SELECT 1",
        "DELETE FROM orders WHERE id = 1; DELETE FROM buyers",
        "DELETE FROM orders\0 WHERE id = 1",
        "UPDATE orders, buyers SET name = 'x'",
        "UPDATE orders SET status = name FROM buyers",
        "UPDATE orders SET state = 'x'",
        "DELETE FROM orders WHERE state != 'x'",
        "REPLACE INTO buyers VALUES (7, 'x')",
        "INSERT INTO buyers VALUES (7, 'x') ON CONFLICT (id) DO UPDATE SET name = 'x'",
        "INSERT INTO sellers VALUES (1)",
        "WITH x AS (DELETE FROM buyers RETURNING id) DELETE FROM orders",
        "DELETE FROM orders WHERE " + "(" * 5000,
        "",
    ]:
        task = await submit(reach, sql)
        assert (task.waits, task.outcome.code) == ([], "sql_error"), sql


@on_mariadb
async def test_mysqls_own_traps_change_nothing(shop, reach_on):
    shop.run("CREATE TABLE old (id int) ENGINE = MyISAM", "INSERT INTO old VALUES (1)")
    reach = await reach_on(shop.url, allow_changes=True)
    for sql in (
        "UPDATE orders SET amount = 1, buyer = amount",
        "UPDATE orders SET amount = 1 /*! , id = 0 */",
    ):
        assert (await submit(reach, sql)).outcome.code == "sql_error"
    task = await submit(reach, "DELETE FROM old")
    assert (task.outcome.code, shop.run("SELECT * FROM old")) == ("no_transactions", [(1,)])
    assert [len((await query(reach, sql)).data) for sql in ("SHOW TABLES", "DESCRIBE buyers")] == [3, 2]


@on_postgresql
async def test_a_preview_uses_up_no_id_and_a_refused_commit_is_an_error(shop, reach_on):
    shop.run("CREATE TABLE tags (id serial, name text UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    reach = await reach_on(shop.url, allow_changes=True)
    task = await submit(reach, "INSERT INTO tags SELECT nextval('tags_id_seq'), 'same' FROM orders LIMIT 2")
    assert (task.waits[0].records, shop.run("SELECT is_called FROM tags_id_seq")) == (2, [(False,)])
    assert (await decide(reach, task, "approve")).outcome.code == "sql_error"


@on_servers
@pytest.mark.parametrize(
    ("cut_at", "status", "shipped"), [(rb"\bCOMMIT\b", "success", 1), (b"'shipped' WHERE", "error", 0)]
)
async def test_a_lost_connection_is_reconciled_at_commit_and_an_error_before(
    shop, reach_on, cut_at, status, shipped
):
    async def relay(reader, writer):
        """Loses the answer to one statement."""
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", shop.server.port)
        last = b""

        async def answer():
            with closing(writer):
                while (data := await far_reader.read(65536)) and not re.search(cut_at, last):
                    writer.write(data)

        with closing(far_writer):
            answering = asyncio.create_task(answer())
            while last := await reader.read(65536):
                far_writer.write(last)
        await answering

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as between:
        url = shop.url.replace(f":{shop.server.port}/", f":{between.sockets[0].getsockname()[1]}/")
        reach = await reach_on(url, allow_changes=True)
        task = await submit(reach, "UPDATE orders SET status = 'shipped' WHERE id = 1")
        task = await decide(reach, task, "approve")
    assert (task.receipt[0].status, shop.shipped()) == (status, shipped)
    assert (task.outcome.source == "reconcile", task.waits) == (bool(shipped), [])
