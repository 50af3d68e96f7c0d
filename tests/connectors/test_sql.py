import sqlite3
import threading
from contextlib import closing
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from agentreach import ConfigError, Table, ToolContext, ToolError
from agentreach.connectors import sql as sql_module
from agentreach.connectors.sql import sqlite
from agentreach.connectors.sql.sqlite import strict_names

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
SHOP = """
CREATE TABLE buyers (id INTEGER PRIMARY KEY, "full name" TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer INTEGER REFERENCES buyers(id), 地区 TEXT, amount REAL);
CREATE VIRTUAL TABLE notes USING fts5(body);
CREATE VIEW broken AS SELECT * FROM gone;
INSERT INTO buyers VALUES (7, 'buyer');
INSERT INTO orders VALUES (1, 7, '华东', 9.5), (2, 7, '华北', -3);
INSERT INTO notes VALUES ('late parcel');
"""


def build(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA synchronous = OFF;" + script)


def query(shop, sql):
    return list(shop.run_sql_query(sql, ToolContext()))


@pytest.fixture
async def shop(connect, tmp_path):
    build(tmp_path / "shop.db", SHOP)
    return await connect("sql", url="sqlite:///shop.db", notes="Amounts are in yuan.")


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("SELECT amount FROM orders WHERE \"地区\" = '华东';", [9.5]),
        ('-- it\'s "so"\nSELECT \'a "b"\' /* " */', ['a "b"']),
        ("SELECT 9007199254740993", [9007199254740993]),
        ("SELECT value FROM json_each('[1, 2]')", [1, 2]),
        ("SELECT body FROM notes WHERE notes MATCH 'late'", ["late parcel"]),
        ("SELECT name FROM pragma_table_info('buyers')", ["id", "full name"]),
        ("PRAGMA table_info(buyers)", [0, 1]),
        ("SELECT sum(amount) OVER (ORDER BY id) FROM orders", [9.5, 6.5]),
    ],
)
def test_ordinary_reads_work(shop, sql, values):
    assert [next(iter(row.values())) for row in query(shop, sql)] == values


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders",
        "UPDATE orders SET amount = 0 RETURNING id",
        "WITH x AS (SELECT 3) INSERT INTO orders(id) SELECT * FROM x",
        "UPDATE sqlite_master SET sql = ''",
        "INSERT INTO notes(notes) VALUES ('rebuild')",
        "DROP TABLE orders",
        "CREATE TEMP TABLE t(a)",
        "SELECT 1; DELETE FROM orders",
        "VACUUM INTO '{folder}/copy.db'",
        "ATTACH '{folder}/new.db' AS other",
        "ATTACH '{folder}/shop.db' AS other",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "PRAGMA writable_schema = ON",
        "BEGIN EXCLUSIVE",
        "ANALYZE",
        "SELECT load_extension('{folder}/none')",
        "SELECT fts3_tokenizer('simple')",
    ],
)
def test_nothing_but_reading_gets_through(shop, tmp_path, sql):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ToolError, match=r"only reads|one statement|may not be modified"):
        query(shop, sql.format(folder=tmp_path))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_description_holds_the_schema_and_notes(shop):
    tool = shop.run_sql_query
    assert tool.risk == "L0" and list(tool.parameters["properties"]) == ["sql"]
    assert "orders(id INTEGER PK, buyer INTEGER -> buyers.id, 地区 TEXT, amount REAL)" in tool.description
    assert '"full name" TEXT' in tool.description and "yuan" in tool.description


async def test_a_large_schema_is_bounded_and_the_rest_can_be_seen(connect, tmp_path, refused):
    build(tmp_path / "big.db", "".join(f"CREATE TABLE ledger_{n:03}(id, total_{n});" for n in range(500)))
    big = await connect("sql", url="sqlite:///big.db")
    description = big.run_sql_query.description
    assert len(description) < 4000 and "total_499" not in description
    [row] = query(big, description.rpartition("To see them: ")[2].replace("word", "ledger_499"))
    assert "total_499" in row["sql"]
    with refused("sql_error", r"ledger_499\(id, total_499\)") as caught:
        query(big, "SELECT * FROM leger_499")
    assert len(str(caught.value)) < 4000


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        ("SELECT * FROM order_list", r"(?s)no such table: order_list.*orders\(id"),
        ("SELECT o.price FROM orders o", r"(?s)no such column: o.price.*amount REAL"),
        ('SELECT sum("amont") FROM orders', r"(?s)no such column: amont.*amount REAL"),
        ('SELECT * FROM orders WHERE 地区 = "华东"', "single quotes"),
        ("SELECT now()", "strftime"),
        ("-- nothing", "no SELECT"),
        ("SELECT '\0'", "null character"),
    ],
)
def test_an_error_says_how_to_mend_the_query(shop, refused, sql, hint):
    with refused("sql_error", hint):
        query(shop, sql)


def test_columns_of_one_name_are_kept_apart(shop):
    rows = query(shop, "SELECT o.id, b.id, 0 AS id_2 FROM orders o JOIN buyers b ON b.id = buyer LIMIT 1")
    assert rows == [{"id": 1, "id_3": 7, "id_2": 0}]


def test_an_empty_result_still_names_its_columns(shop):
    table = shop.run_sql_query("SELECT id, 地区 FROM orders WHERE 0", ToolContext())
    assert (table.columns, list(table)) == (["id", "地区"], [])


def test_rows_are_streamed_and_a_dropped_result_frees_the_database(shop, tmp_path):
    table = shop.run_sql_query(ENDLESS + "SELECT i FROM n CROSS JOIN buyers", ToolContext())
    assert [row["i"] for row in islice(table, 3)] == [1, 2, 3]
    del table
    build(tmp_path / "shop.db", "PRAGMA busy_timeout = 0; DELETE FROM orders")
    assert query(shop, "SELECT * FROM orders") == []


def test_a_timeout_interrupts_the_query(shop, refused):
    context = ToolContext()
    threading.Timer(0.05, context.stopped.set).start()
    with refused("timeout"):
        shop.run_sql_query(ENDLESS + "SELECT count(*) FROM n", context)


async def test_runaway_results_are_refused_not_cut(shop, connect, refused, monkeypatch):
    small = await connect("sql", url="sqlite:///shop.db", max_rows=2)
    assert len(query(small, "SELECT * FROM orders")) == 2
    with refused("too_large", "2 rows"):
        query(small, "SELECT * FROM orders, orders AS again")
    with refused("too_large", "10 MB"):
        query(shop, "SELECT zeroblob(900000000)")
    monkeypatch.setattr(sql_module, "MAX_RESULT_CHARACTERS", 10_000)
    with refused("too_large"):
        query(shop, ENDLESS + "SELECT hex(zeroblob(1000)) FROM n LIMIT 6")


def test_a_locked_database_is_worth_a_retry(shop, tmp_path, refused, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as writer, refused("unavailable") as caught:
        writer.execute("BEGIN EXCLUSIVE")
        query(shop, "SELECT * FROM orders")
    assert caught.value.retryable


async def test_a_missing_database_is_reported_and_not_created(connect, tmp_path, refused):
    missing = await connect("sql", url="sqlite:///missing.db")
    with refused("unavailable", r"missing\.db"):
        query(missing, "SELECT 1")
    with pytest.raises(ConfigError, match=r"missing\.db"):
        await missing.connector.check()
    assert not list(tmp_path.iterdir())


async def test_check_tells_a_database_from_another_file(connect, tmp_path):
    build(tmp_path / "商店 #1%.db", "PRAGMA journal_mode = WAL; CREATE TABLE t(a)")
    assert "1" in await (await connect("sql", url=f"sqlite:///{tmp_path}/商店 #1%.db")).connector.check()
    (tmp_path / "text.db").write_text("plain text " * 100)
    with pytest.raises(ConfigError, match="not a database"):
        await (await connect("sql", url="sqlite:///text.db")).connector.check()


@pytest.mark.parametrize("url", ["shop.db", "sqlite:///:memory:", "oracle://ops:hunter2@db.test/shop"])
async def test_a_wrong_url_is_explained_without_being_echoed(connect, url):
    with pytest.raises(ValidationError, match="sqlite:///shop") as caught:
        await connect("sql", url=url)
    assert "hunter2" not in str(caught.value)


@given(st.lists(st.sampled_from(["a", "a_2", "a_3", "a_2_2", "b", ""])))
def test_distinct_names_lose_no_column_and_keep_first_uses(names):
    columns = Table.distinct(names)
    assert len(set(columns)) == len(names)
    assert all(columns[names.index(name)] == name for name in names)


@given(*[st.text("\"'`[]-/*\n a区", min_size=1)] * 2)
def test_strict_names_change_no_name_or_text(name, text):
    quoted, literal = '"' + name.replace('"', '""') + '"', "'" + text.replace("'", "''") + "'"
    with closing(sqlite3.connect(":memory:")) as connection:
        cursor = connection.execute(strict_names(f"SELECT {literal} /* ' */ AS {quoted} -- \""))
        assert (cursor.description[0][0], cursor.fetchone()) == (name, (text,))
