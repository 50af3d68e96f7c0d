"""The way to a database, for the sql connector and the store: TLS, and poolers."""

import secrets

import pytest

from agentreach import ConfigError, Reach, tool
from agentreach.net import databases
from tests.support import servers
from tests.support.tasks import decide

SESSION = "SELECT name, setting FROM pg_settings WHERE name !~ '^(application_name|plpgsql)' ORDER BY 1"


@pytest.fixture(scope="module")
def postgresql():
    with servers.postgresql(tls=True) as server:
        yield server


@pytest.fixture(scope="module")
def mariadb():
    with servers.mariadb(tls=True) as server:
        yield server


@pytest.fixture
def far_away(monkeypatch):
    """The servers on loopback count as being on another machine."""
    monkeypatch.setattr(databases, "is_loopback", lambda host: False)


@pytest.fixture(autouse=True)
def no_libpq_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PGHOST", "PGHOSTADDR", "PGSERVICE", "PGSSLMODE", "PGSSLROOTCERT"):
        monkeypatch.delenv(name, raising=False)


def run(url, sql):
    with pytest.importorskip("psycopg").connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def database(postgresql):
    run(postgresql.url, f"CREATE DATABASE {(name := 'd' + secrets.token_hex(4))}")
    return name


async def queried(url):
    async with Reach(store="sqlite://", connectors={"db": {"type": "sql", "url": url}}) as reach:
        return (await reach.call("run_sql_query", {"sql": "SELECT 1 AS one"})).outcome


async def used_as_store(url, folder):
    async with Reach(tools=[tool(lambda: 1, name="one", risk="L0")], store=url, folder=folder) as reach:
        return (await reach.call("one")).status


@pytest.mark.parametrize(
    ("options", "variables", "mode"),
    [
        *(({"host": host}, {}, None) for host in ("", "localhost", "127.9.9.9", "::1", "/run/postgresql")),
        *(({"host": host}, {}, "verify-full") for host in ("db", "10.0.0.5", "localhost,db", "localhost.x")),
        ({"host": "localhost", "hostaddr": "10.0.0.5"}, {}, "verify-full"),
        ({}, {"PGHOST": "db"}, "verify-full"),
        ({"service": "shop"}, {}, "verify-full"),
        ({"host": "db", "sslmode": "require"}, {}, "require"),
        ({"host": "db"}, {"PGSSLMODE": "disable"}, "disable"),
    ],
)
def test_which_connections_are_verified(options, variables, mode, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    chosen = databases.with_libpq_defaults(options)
    assert (chosen.get("sslmode"), "sslrootcert" in chosen) == (mode, mode == "verify-full")


@pytest.mark.parametrize(
    ("engine", "name", "authority", "opt_outs"),
    [
        ("postgresql", "postgres", "sslrootcert", ["sslmode=require", "sslmode=disable"]),
        ("mariadb", "mysql", "ssl_ca", ["ssl_mode=REQUIRED", "ssl_mode=DISABLED"]),
    ],
)
async def test_the_connector_verifies_the_certificate(
    engine, name, authority, opt_outs, request, monkeypatch
):
    server = request.getfixturevalue(engine)
    url, pem = f"{server.url}/{name}", server.folder / "cert.pem"
    assert (await queried(url)).succeeded
    request.getfixturevalue("far_away")
    refused = await queried(url)
    assert refused.code == "unavailable" and "certificate verify failed" in refused.message
    for option in (f"{authority}={pem}", *opt_outs):
        assert option.partition("/")[0] in refused.message
        assert (await queried(f"{url}?{option}")).succeeded
    other_name = await queried(f"{url.replace('127.0.0.1', 'localhost')}?{authority}={pem}")
    assert other_name.code == "unavailable"
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))  # as if the system trusted it
    assert (await queried(url)).succeeded


@pytest.mark.parametrize(("start", "name"), [(servers.postgresql, "postgres"), (servers.mariadb, "mysql")])
async def test_a_server_with_no_tls_is_refused(start, name, far_away):
    with start() as server:
        assert "must offer TLS" in (await queried(f"{server.url}/{name}")).message


async def test_a_mistyped_mode_is_no_opt_out():
    with pytest.raises(ConfigError, match="VERIFY_IDENTITY"):
        await queried("mysql://root@127.0.0.1:1/shop?ssl-mode=verify")


async def test_the_store_verifies_the_certificate(postgresql, database, far_away, tmp_path):
    url = f"{postgresql.url}/{database}"
    with pytest.raises(ConfigError, match=r"certificate verify failed.*sslrootcert=FILE"):
        await used_as_store(url, tmp_path)
    for option in (f"sslrootcert={postgresql.folder}/cert.pem", "sslmode=disable"):
        assert await used_as_store(f"{url}?{option}", tmp_path) == "success"


@pytest.mark.parametrize(("mode", "by_turns"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
async def test_the_store_refuses_a_pooler_before_it_sets_anything(
    postgresql, database, mode, by_turns, tmp_path
):
    with servers.pgbouncer(postgresql, mode, server_round_robin=by_turns) as pooler:
        before = run(url := f"{pooler.url}/{database}", SESSION)
        if by_turns:  # so that the pool has two sessions
            with pytest.importorskip("psycopg").connect(url) as busy:
                busy.execute("SELECT 1")
                run(url, "SELECT 1")
        with pytest.raises(ConfigError, match="behind a pooler"):
            await used_as_store(url, tmp_path)
        assert run(url, SESSION) == run(url, SESSION) == before


async def test_the_store_works_through_a_pool_of_sessions(postgresql, database, tmp_path):
    with servers.pgbouncer(postgresql, "session") as pooler:
        before = run(url := f"{pooler.url}/{database}", SESSION)
        assert await used_as_store(url, tmp_path) == "success"
        assert run(url, SESSION) == before


async def test_the_connector_leaves_nothing_in_a_poolers_session(postgresql, database, open_reach):
    with servers.pgbouncer(postgresql, "transaction", default_pool_size=1) as pooler:
        run(url := f"{pooler.url}/{database}", "CREATE TABLE orders (id int)")
        before = run(url, SESSION)
        reach = await open_reach(connectors={"db": {"type": "sql", "url": url, "allow_changes": True}})
        task = await reach.call("submit_db_change", {"sql": "INSERT INTO orders VALUES (7)"})
        assert (await decide(reach, task, "approve")).status == "success"
        assert run(url, SESSION) == before
        assert (await reach.call("run_sql_query", {"sql": "SELECT id FROM orders"})).outcome.data == [
            {"id": 7}
        ]
        assert run(url, SESSION) == before
        assert run(url, "SELECT current_user::text") == [("postgres",)]
