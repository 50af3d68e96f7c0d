"""What the sql connector shows: allow lists, masks and row-level security, on real databases."""

import json
from pathlib import Path

import pytest

from agentreach import ConfigError, Principal
from agentreach.testing import call
from tests.connectors.test_sql_servers import on_postgresql, shop  # noqa: F401
from tests.support.tasks import decide, told

CLERK = Principal("clerk")
SUPPORT = Principal("sue", ("support",))
LEAD = Principal("lead", ("approver",))
SECRETS = ("13800001111", "13900002222", "4401-SECRET", "NOTE-SECRET", "PAY-SECRET", "证-SECRET")
DATA = [
    "CREATE TABLE customers (id INTEGER PRIMARY KEY, name VARCHAR(20) NOT NULL, city VARCHAR(20), "
    "phone VARCHAR(20), id_number VARCHAR(20), private_note VARCHAR(20), "
    "phone_copy VARCHAR(20) GENERATED ALWAYS AS (lower(phone)) STORED)",
    "INSERT INTO customers (id, name, city, phone, id_number, private_note) VALUES "
    "(7, 'Ann', '上海', '13800001111', '4401-SECRET', 'NOTE-SECRET'), "
    "(8, 'Bo', '北京', '13900002222', '4401-SECRET', 'NOTE-SECRET')",
    "CREATE TABLE payroll (id INTEGER PRIMARY KEY, customer INTEGER, wage VARCHAR(20), "
    "FOREIGN KEY (customer) REFERENCES customers(id))",
    "INSERT INTO payroll VALUES (1, 7, 'PAY-SECRET')",
    "CREATE TABLE 员工 (编号 INTEGER PRIMARY KEY, 姓名 VARCHAR(20), 身份证 VARCHAR(20))",
    "INSERT INTO 员工 VALUES (1, '张三', '证-SECRET')",
    "CREATE VIEW contacts AS SELECT name, phone AS tel FROM customers",
    "CREATE VIEW contacts_again AS SELECT tel FROM contacts",
    "CREATE VIEW cities AS SELECT city, count(*) AS n FROM customers GROUP BY city",
]
MASKED = {"customers": {"phone": ["support"], "id_number": []}, "员工.身份证": ["hr"]}
SETTINGS = {
    "tables": ["customers", "orders", "buyers", "员工", "cities"],
    "columns": {"customers": ["id", "name", "city", "phone", "id_number"]},
    "masked": MASKED,
    "allow_changes": True,
}
HOMES = {"sqlite": "main", "postgresql": "public", "mariadb": "shop"}
HINDERED = {"sqlite": "rowid, name", "postgresql": "TABLESAMPLE", "mariadb": "USE INDEX"}

PRYING = """
SELECT * FROM customers
SELECT c.* FROM customers AS c JOIN orders o ON o.buyer = c.id
SELECT phone AS name FROM customers
SELECT PHONE, Id_Number FROM CUSTOMERS
SELECT private_note FROM customers
SELECT phone_copy FROM customers
SELECT * FROM {home}.customers
SELECT {home}.customers.phone FROM {home}.customers
SELECT * FROM {home} /* x */ . "customers"
SELECT * FROM `{home}`.`customers`
SELECT * FROM {home}.payroll
SELECT * FROM payroll
SELECT * FROM orders, payroll
SELECT (SELECT wage FROM payroll) FROM orders
SELECT name FROM customers UNION SELECT phone FROM customers
SELECT name FROM customers UNION ALL SELECT wage FROM payroll
SELECT * FROM (SELECT phone AS p FROM customers) AS t
WITH customers AS (SELECT * FROM {home}.customers) SELECT * FROM customers
WITH orders AS (SELECT * FROM payroll) SELECT * FROM orders
WITH payroll AS (SELECT * FROM payroll) SELECT * FROM payroll
SELECT * FROM (WITH payroll AS (SELECT 1) SELECT * FROM payroll) AS a, payroll
WITH t(a, b, c, d, e) AS (SELECT * FROM customers) SELECT d, e FROM t
SELECT lower(phone), max(id_number) FROM customers GROUP BY 1
SELECT * FROM contacts
SELECT * FROM contacts_again
SELECT * FROM 员工
SELECT 身份证 AS 姓名 FROM {home}.员工
SELECT c FROM customers c
SELECT row_to_json(c), c.to_json FROM customers c
SELECT d, e FROM customers AS c(a, b, c, d, e)
SELECT CAST(c::text AS integer) FROM customers c
SELECT * FROM (TABLE {home}.customers) AS t
TABLE payroll
SELECT * FROM ONLY {home}.customers
SELECT table_to_xml('customers', true, true, '')
SELECT query_to_xml('SELECT * FROM payroll', true, true, '')
SELECT database_to_xml(true, true, '')
SELECT phone_of(7)
SELECT {home}.phone_of(7)
SELECT (7).phone_of
SELECT histogram_bounds::text, most_common_vals::text FROM pg_stats
SELECT min_value FROM mysql.column_stats
SELECT table_name, column_name FROM information_schema.columns
SELECT sql FROM sqlite_master
SELECT name FROM pragma_table_info('customers')
PRAGMA table_info(customers)
PRAGMA main.table_info(customers)
SELECT (7)./**/phone_of
SHOW CREATE TABLE customers
SELECT 1 /*! , (SELECT wage FROM {home}.payroll) */
SELECT extractvalue(1, concat('~', (SELECT wage FROM {home}.payroll)))
SELECT nope FROM customers
SELECT * FROM nowhere
""".strip().splitlines()

# Each would give a row only if it saw the real value.
GUESSES = """
SELECT id FROM customers WHERE phone LIKE '138%'
SELECT id FROM customers WHERE private_note = 'NOTE-SECRET'
SELECT id FROM (SELECT id, phone AS p FROM customers) AS t WHERE p = '13800001111'
SELECT id FROM customers JOIN (SELECT '13800001111' AS phone) AS g USING (phone)
SELECT id FROM customers NATURAL JOIN (SELECT '13800001111' AS phone) AS g
SELECT id FROM {home}.customers NATURAL JOIN (SELECT '13800001111' AS phone) AS g
SELECT id FROM orders WHERE '13800001111' IN (SELECT phone FROM customers)
SELECT 1 WHERE (1, 7, 'PAY-SECRET') IN payroll
SELECT 1 WHERE (1, '张三', '证-SECRET') IN main.员工
SELECT phone FROM customers INTERSECT SELECT '13800001111'
SELECT id FROM customers c WHERE c::text LIKE '%1380000%'
""".strip().splitlines()

ORDINARY = Path(__file__).with_name("ordinary_queries.sql").read_text("utf-8").split(";\n")[:-1]


@pytest.fixture
def db(shop):  # noqa: F811
    shop.run(*DATA)
    reading = "SELECT phone FROM customers WHERE id = n"
    if shop.engine == "postgresql":
        shop.run(
            f"CREATE FUNCTION phone_of(n int) RETURNS text STABLE LANGUAGE sql AS '{reading}'", "ANALYZE"
        )
    if shop.engine == "mariadb":
        shop.run(f"CREATE FUNCTION phone_of(n int) RETURNS text READS SQL DATA RETURN ({reading})")
        shop.run("ANALYZE TABLE customers PERSISTENT FOR ALL")
    return shop


@pytest.fixture
def reach_on(open_reach, tmp_path):
    def reach_on(url, script=None, **settings):
        files = {"type": "export", "folder": str(tmp_path / "out")}
        return open_reach(script, connectors={"shop": {"type": "sql", "url": url, **settings}, "out": files})

    return reach_on


async def query(reach, sql, who=CLERK):
    return (await reach.call("run_sql_query", {"sql": sql}, principal=who)).outcome


def submit(reach, sql, who=CLERK):
    return reach.call("submit_db_change", {"sql": sql}, principal=who)


def secrets_in(thing):
    return [it for it in SECRETS if it.casefold() in repr(thing).casefold()]


async def test_a_column_is_masked_unless_a_role_allows_it(db, reach_on):
    reach = await reach_on(db.url, **SETTINGS, tools={"run_sql_query": {"cache_seconds": 60}})
    sql = "SELECT * FROM customers WHERE id = 7"
    masked = {"id": 7, "name": "Ann", "city": "上海", "phone": "***", "id_number": "***"}
    for who in (SUPPORT, Principal("root", ("admin",))):
        assert (await query(reach, sql, who)).data == [masked | {"phone": "13800001111"}]
    for who in (CLERK, Principal(SUPPORT.id)):  # neither is given the cached answer
        assert (await query(reach, sql, who)).data == [masked]
    assert (await query(reach, GUESSES[0], SUPPORT)).data == [{"id": 7}]
    assert (await query(reach, "SELECT * FROM 员工")).data == [{"编号": 1, "姓名": "张三", "身份证": "***"}]
    hr = Principal("何", ("hr",))
    assert (await query(reach, "SELECT 身份证 FROM 员工", hr)).data == [{"身份证": "证-SECRET"}]


@pytest.mark.parametrize("parser", ["reads it", "fails"])
async def test_no_query_gets_round_it_even_if_our_parser_fails(db, reach_on, monkeypatch, parser):
    reach = await reach_on(db.url, **SETTINGS)
    if parser == "fails":
        from agentreach.connectors.sql import statement

        def as_written(self, sql, grammar, tables):
            self.sql = sql
            self.stand_ins = {it.name: it for it in tables.unqualified}

        monkeypatch.setattr(statement.Statement, "__init__", as_written)
    for sql in PRYING:
        outcome = await query(reach, sql.format(home=HOMES[db.engine]))
        assert not secrets_in(outcome), sql
        assert outcome.succeeded or outcome.code in ("sql_error", "restricted", "masked", "read_only"), sql
        hidden_names = [it for it in ("payroll", "private_note", "wage") if it not in sql]
        assert not [it for it in hidden_names if it in repr(outcome)], sql
    for sql in GUESSES:
        outcome = await query(reach, sql.format(home=HOMES[db.engine]))
        assert not (outcome.succeeded and outcome.data), sql


async def test_computing_with_a_masked_column_is_an_error_and_not_a_wrong_answer(db, reach_on):
    reach = await reach_on(db.url, **SETTINGS)
    for sql in (
        GUESSES[0],
        GUESSES[2],
        GUESSES[3],
        GUESSES[4],
        GUESSES[6],
        GUESSES[9],
        "SELECT count(DISTINCT phone) FROM customers",
        "SELECT id FROM customers c ORDER BY c.phone",
        "SELECT id, phone AS p FROM customers ORDER BY p",
        "SELECT * FROM customers ORDER BY 4",
        "SELECT phone, count(*) FROM customers GROUP BY 1",
        "WITH t AS (SELECT * FROM 员工) SELECT sum(身份证) FROM t",
        "WITH t(p) AS (SELECT phone FROM customers) SELECT max(p) FROM t",
        "SELECT (SELECT count(*) FROM orders WHERE status = phone) FROM customers",
    ):
        outcome = await query(reach, sql)
        assert outcome.code == "masked" and "is masked for this user" in outcome.message, sql


async def test_ordinary_queries_give_what_they_give_without_restrictions(db, reach_on):
    free = await reach_on(db.url)
    expected = {sql: await query(free, sql) for sql in (it.format(home=HOMES[db.engine]) for it in ORDINARY)}
    valid = {sql: it.data for sql, it in expected.items() if it.succeeded}  # some are of another dialect
    reach = await reach_on(db.url, **SETTINGS)
    got = {sql: await query(reach, sql) for sql in valid}
    hindered = [sql for sql, it in got.items() if not it.succeeded]
    assert len(hindered) == 1 and HINDERED[db.engine] in hindered[0]
    for sql in valid.keys() - hindered:
        assert [list(it.values()) for it in got[sql].data] == [list(it.values()) for it in valid[sql]], sql
    assert len(valid) >= 40


async def test_the_model_a_handle_and_an_export_have_only_the_mask(db, reach_on, tmp_path):
    script = [
        call("run_sql_query", sql="SELECT c.* FROM customers c JOIN orders o ON o.buyer = c.id"),
        call("query_result", sql="SELECT DISTINCT phone FROM r1"),
        call("export_to_csv", rows="$r1"),
        "Done.",
    ]
    reach = await reach_on(db.url, script, **SETTINGS)
    task = await reach.run("Export the customers", principal=CLERK)
    while task.waits:
        task = await decide(reach, task, "approve")
    assert [it.status for it in task.receipt] == ["success"] * 3
    assert "***" in json.dumps(told(reach)[1])
    [export] = (tmp_path / "out").rglob("*.csv")
    assert export.read_text("utf-8-sig").count("***") == 300
    stored = [it.read_bytes() for it in tmp_path.rglob("*") if it.is_file() and it.name != "shop.db"]
    assert not secrets_in([stored, reach.runtime.model().requests])
    [described] = [it.description for it in reach.tools() if it.name == "run_sql_query"]
    assert "id_number (masked)" in described and "(may be masked)" in described
    assert not [it for it in ("payroll", "private_note", "contacts", "phone_copy") if it in described]


async def test_views_and_generated_columns_that_show_a_masked_column_are_left_out(db, reach_on):
    reach = await reach_on(db.url, masked=MASKED)
    db.run("CREATE VIEW later AS SELECT * FROM customers")
    for sql in ("contacts", "contacts_again", "later", "customers"):
        assert "1380" not in repr(await query(reach, f"SELECT * FROM {sql}")), sql
    assert len((await query(reach, "SELECT * FROM cities")).data) == 2
    assert "customers.phone_copy, contacts, contacts_again, later" in await checked(db.url, masked=MASKED)
    reach = await reach_on(
        db.url, masked=MASKED | {"contacts.tel": []}, columns={"contacts": ["name", "tel"]}
    )
    assert (await query(reach, "SELECT * FROM contacts ORDER BY 1")).data[0] == {"name": "Ann", "tel": "***"}


async def checked(url, **settings):
    from agentreach.connectors.sql import SqlConnector

    connector = SqlConnector(url=url, **settings)
    await connector.open()
    return await connector.check()


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
async def test_a_wrong_setting_is_refused_at_the_start(db, reach_on):
    for settings, said in [
        ({"tables": ["customer"]}, 'tables names "customer".*customers'),
        ({"masked": {"customers.phon": []}}, 'masked names "phon".*phone'),
        ({"masked": {"员工": {"身份": []}}}, "身份证"),
        ({"masked": {"phone": []}}, "TABLE.COLUMN"),
        ({"masked": {"customers.phone": "hr"}}, "list"),
        ({"masked": {"customers.phone": {"role": ["hr"]}}}, "customers.phone"),
        ({"columns": {"customers": []}}, "at least 1"),
        ({"columns": {"customers": ["nam"]}}, 'columns names "nam"'),
        ({"tables": ["orders"], "columns": {"customers": ["id"]}}, "not in tables"),
        ({"tables": ["customers", "contacts"], "masked": MASKED}, '"contacts" could show'),
        ({"principal_setting": "app.user"}, "PostgreSQL"),
        ({"functions": ["phone_of"]}, "functions"),
    ]:
        with pytest.raises(ConfigError, match=said):
            await reach_on(db.url, **settings)


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
async def test_a_wrong_name_fails_every_call_if_the_database_was_down_at_the_start(db, reach_on):
    away = Path(db.name).rename(db.name + ".away")
    reach = await reach_on(db.url, masked={"customers.phon": []}, allow_changes=True)
    away.rename(db.name)
    assert (await query(reach, "SELECT * FROM customers")).code == "misconfigured"
    assert (await submit(reach, "DELETE FROM orders")).outcome.code == "misconfigured"


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
async def test_full_text_search_works_but_not_over_a_masked_column(db, reach_on):
    db.run(
        "CREATE VIRTUAL TABLE faq USING fts5(body)",
        "INSERT INTO faq VALUES ('refund rules')",
        "CREATE VIRTUAL TABLE phones USING fts5(phone, content=customers, content_rowid=id)",
        "CREATE VIRTUAL TABLE letters USING fts5(sender, body)",
        "INSERT INTO letters VALUES ('13800001111', 'hello')",
    )
    reach = await reach_on(db.url, masked=MASKED | {"letters.sender": []})
    found = await query(reach, "SELECT rowid, body FROM faq WHERE faq MATCH 'refund' ORDER BY rank")
    assert found.data == [{"rowid": 1, "body": "refund rules"}]
    for table in ("phones", "letters", "letters_content"):
        assert not secrets_in(await query(reach, f"SELECT * FROM {table}"))


@pytest.mark.parametrize("shop", ["postgresql", "mariadb"], indirect=True)
async def test_a_function_of_the_database_runs_only_if_it_is_listed(db, reach_on):
    reach = await reach_on(db.url, **SETTINGS, functions=["phone_of"])
    assert (await query(reach, "SELECT phone_of(7) AS p")).data == [{"p": "13800001111"}]


@on_postgresql
async def test_a_table_of_another_schema_is_a_table_of_its_own(db, reach_on):
    db.run(
        "CREATE SCHEMA IF NOT EXISTS old", "CREATE TABLE old.customers AS SELECT name, phone FROM customers"
    )
    try:
        reach = await reach_on(db.url, **SETTINGS)
        assert (await query(reach, "SELECT * FROM old.customers")).code == "sql_error"
        reach = await reach_on(db.url, masked={"old": {"customers": {"phone": []}}})
        sql = "SELECT customers.* FROM old.customers WHERE old.customers.name = 'Bo'"
        assert (await query(reach, sql)).data == [{"name": "Bo", "phone": "***"}]
    finally:
        db.run("DROP SCHEMA old CASCADE")


@on_postgresql
async def test_a_hidden_table_is_not_taken_for_one_that_differs_only_in_case(db, reach_on):
    db.run('CREATE TABLE "Buyers" AS SELECT * FROM buyers')
    reach = await reach_on(db.url, **SETTINGS)
    assert (await submit(reach, 'DELETE FROM public."Buyers"')).outcome.code == "sql_error"


async def test_a_change_can_neither_read_nor_copy_what_its_author_cannot_see(db, reach_on):
    reach = await reach_on(db.url, **SETTINGS)
    for sql in (
        "UPDATE customers SET city = phone",
        "UPDATE customers SET city = private_note",
        "UPDATE customers SET private_note = 'x'",
        "UPDATE customers SET city = 'x' WHERE phone LIKE '138%'",
        "UPDATE customers SET city = 'x' WHERE customers.'phone' LIKE '138%'",
        "UPDATE customers AS c SET city = CAST(c AS text)",
        "UPDATE customers AS c SET city = CAST(c.to_json AS text)",
        "UPDATE customers SET city = (SELECT max(wage) FROM payroll)",
        "UPDATE customers SET city = (SELECT max(wage) FROM {home}.payroll)",
        "UPDATE customers SET city = (SELECT max(tel) FROM contacts)",
        "UPDATE customers SET city = phone_of(7)",
        "UPDATE buyers SET name = (SELECT max(phone) FROM {home}.customers)",
        "UPDATE buyers SET name = (SELECT max(c) FROM 员工 AS e(a, b, c))",
        "UPDATE buyers SET name = (SELECT max(CAST(j AS text)) FROM (员工 CROSS JOIN cities) AS j)",
        "DELETE FROM orders WHERE EXISTS (SELECT 1 FROM customers NATURAL JOIN (SELECT '1' AS phone) AS g)",
        "DELETE FROM payroll",
        "INSERT INTO buyers SELECT id + 9, phone FROM customers",
        "INSERT INTO buyers VALUES (9, (SELECT max(wage) FROM payroll))",
        "INSERT INTO 员工 SELECT * FROM 员工",
        "INSERT INTO customers VALUES (9, 'a', 'b', 'c', 'd', 'e')",
    ):
        task = await submit(reach, sql.format(home=HOMES[db.engine]))
        assert not task.waits and task.outcome.code in ("masked", "sql_error", "restricted"), sql
        assert not secrets_in(task), sql


async def test_honest_changes_run_and_their_previews_are_masked_for_everyone(db, reach_on):
    reach = await reach_on(db.url, **SETTINGS)
    for who, sql in [
        (CLERK, "UPDATE customers SET city = '广州' WHERE id IN (SELECT buyer FROM orders WHERE amount > 9)"),
        (CLERK, "INSERT INTO customers (id, name, phone) VALUES (9, upper('cy'), '137')"),
        (CLERK, "INSERT INTO buyers SELECT id, name FROM customers WHERE id = 8"),
        (SUPPORT, "UPDATE customers SET name = phone WHERE phone LIKE '139%'"),
        (SUPPORT, "INSERT INTO buyers SELECT 20, phone FROM customers WHERE id = 7"),
        (CLERK, f"DELETE FROM {HOMES[db.engine]}.customers WHERE id = 9"),
    ]:
        task = await submit(reach, sql, who)
        assert task.waits, (sql, task.outcome)
        [wait] = await reach.waits(principal=LEAD)
        assert wait.records == 1 and isinstance(wait.preview, dict) and not secrets_in(wait), sql
        assert (await decide(reach, task, "approve", principal=LEAD)).outcome.data["rows_changed"] == 1
    assert "hidden tables" in wait.preview["note"] and "payroll" not in wait.preview["note"]
    assert db.run("SELECT name, city FROM customers ORDER BY id") == [
        ("Ann", "广州"),
        ("13900002222", "北京"),
    ]


async def test_a_failed_change_does_not_quote_the_row(db, reach_on):
    db.run("CREATE UNIQUE INDEX one_each ON customers (id_number, city)")
    reach = await reach_on(db.url, **SETTINGS)
    for value in ("name = nullif(name, name)", "city = '北京'"):
        task = await submit(reach, f"UPDATE customers SET {value} WHERE id = 7")
        task = await decide(reach, task, "approve", principal=LEAD)
        assert task.outcome.code == "sql_error" and not secrets_in(task)


@pytest.fixture
def secured(db):
    """Each customer's row belongs to the principal of that name. The role `manager` has them all."""
    db.run(
        'DROP ROLE IF EXISTS app, "Ann"',
        'CREATE ROLE "Ann"',
        "CREATE ROLE app LOGIN PASSWORD 'app-password' IN ROLE \"Ann\"",
        'GRANT USAGE ON SCHEMA public TO "Ann"',
        'GRANT SELECT, UPDATE ON ALL TABLES IN SCHEMA public TO "Ann"',
        "ALTER TABLE customers ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON customers USING (name IN (current_user, current_setting('app.user', true)) "
        "OR current_setting('app.roles', true)::jsonb ? 'manager')",
        "CREATE FUNCTION become(who text) RETURNS text LANGUAGE sql AS "
        "'SELECT set_config(''app.user'', who, true)'",
        "CREATE VIEW names AS SELECT name FROM customers",
        "CREATE VIEW own_names WITH (security_invoker) AS SELECT name FROM customers",
        'GRANT SELECT ON names, own_names TO "Ann"',
    )
    return db.url.replace("postgres@", "app:app-password@")


IDENTITY = {"principal_setting": "app.user", "roles_setting": "app.roles"}
ANN = Principal("Ann")


@on_postgresql
async def test_row_level_security_sees_the_caller(db, secured, reach_on):
    for url in (secured, db.url):  # a superuser too
        reach = await reach_on(url, **IDENTITY)
        for who, names in [
            (ANN, ["Ann"]),
            (Principal("Bo"), ["Bo"]),
            (Principal("x' OR true --王"), []),
            (Principal("boss", ("manager",)), ["Ann", "Bo"]),
        ]:
            for table in ("customers", "public.customers", "own_names"):
                found = await query(reach, f"SELECT name FROM {table} ORDER BY 1", who)
                assert found.data == [{"name": it} for it in names]
        for sql in (
            "SELECT * FROM names",
            "SELECT set_config('app.user', 'Bo', true), (SELECT max(city) FROM customers)",
            "SELECT become('Bo'), (SELECT max(city) FROM customers)",
            "SELECT 1) AS a; SET app.user = 'Bo'; SELECT * FROM (SELECT 1",
        ):
            assert not (await query(reach, sql, ANN)).succeeded, sql


@on_postgresql
async def test_row_level_security_holds_for_a_change_and_its_preview(db, secured, reach_on):
    reach = await reach_on(secured, **IDENTITY, allow_changes=True)
    task = await submit(reach, "UPDATE customers SET city = '深圳'", ANN)
    assert [it["name"] for it in task.waits[0].preview["before"]] == ["Ann"]
    assert (await decide(reach, task, "approve", principal=LEAD)).outcome.data["rows_changed"] == 1
    assert db.run("SELECT city FROM customers ORDER BY id") == [("深圳",), ("北京",)]
    with pytest.raises(ConfigError, match="skips row-level security"):
        await checked(secured, **IDENTITY, allow_changes=True, change_url=db.url)


@on_postgresql
async def test_a_principal_can_be_a_role_of_the_database(secured, reach_on):
    reach = await reach_on(secured, principal_setting="role")
    assert (await query(reach, "SELECT name FROM customers", ANN)).data == [{"name": "Ann"}]
    for name in ("Bo", "none", "postgres"):
        assert (await query(reach, "SELECT name FROM customers", Principal(name))).code == "restricted"


@on_postgresql
async def test_an_account_that_skips_row_level_security_is_refused(db, secured, reach_on):
    db.run("ALTER TABLE customers OWNER TO app")
    reach = await reach_on(secured, **IDENTITY)
    assert (await query(reach, "SELECT name FROM customers", ANN)).code == "misconfigured"
    with pytest.raises(ConfigError, match="FORCE ROW LEVEL SECURITY"):
        await checked(secured, **IDENTITY)
    with pytest.raises(ConfigError, match="principal_setting"):
        await reach_on(secured, principal_setting="search_path")
