"""A query reads its tables and nothing else, within limits."""

import asyncio
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agentreach.builtins import query as builtin
from agentreach.results import query
from tests.support.tasks import until

ROWS = [{"n": n, "pad": "x" * 50} for n in range(3000)]
ENDLESS = "SELECT count(*) FROM r1, range(1000000000000) WHERE hash(range + n) = 1"


@pytest.fixture
def engines(monkeypatch):
    """The processes that queries have started."""
    started, start = [], subprocess.Popen

    def record(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", record)
    return started


def beside(result):
    return sorted(path.name.removeprefix(result.path.name) for path in result.path.parent.iterdir())


async def test_no_file_is_read_or_written(desk, tmp_path):
    cache = str((await desk.store(ROWS)).path).replace("'", "''") + ".duckdb"
    (private := tmp_path / "private.csv").write_text("secret\n42\n")
    out = tmp_path / "out.csv"
    attempts = [
        f"FROM '{private}'",
        f"FROM read_text('{private}')",
        f"FROM glob('{tmp_path}/*')",
        f"FROM r1, read_blob('{cache}')",
        f"COPY r1 TO '{out}'",
        f"SELECT 1; COPY r1 TO '{out}'",
        f"ATTACH '{out}'",
        "SET enable_external_access = true",
        "",
    ]
    await asyncio.gather(*(desk.refusal(sql, "read_only") for sql in attempts))
    await desk.refusal(f"FROM enable_logging(storage = 'file', storage_path = '{out}')", "bad_query")
    assert not out.exists()


async def test_no_network_is_reached(desk):
    seen = []

    async def note(request):
        seen.append(request.path)
        return web.Response(text="a\n1\n")

    async with RawTestServer(note) as server:
        url = server.make_url("/data.csv")
        attempts = [f"FROM '{url}'", f"FROM read_csv('{url}')", f"INSTALL extra FROM '{url}'"]
        outcomes = [task.outcome for task in await asyncio.gather(*map(desk.ask, attempts))]
    assert [outcome.code for outcome in outcomes] == ["read_only"] * 3 and seen == []


async def test_the_environment_does_not_show_in_the_settings(desk, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://ops:proxy-password@proxy.example.test")
    assert await desk.rows("FROM duckdb_settings() WHERE value::VARCHAR LIKE '%proxy-password%'") == []


async def test_a_write_hidden_in_a_select_changes_nothing(desk):
    await desk.store(ROWS[:3])
    await desk.refusal("WITH gone AS (DELETE FROM source0.data RETURNING *) FROM gone, r1", "bad_query")
    assert len(await desk.rows("FROM r1")) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory")
@pytest.mark.parametrize("sql", ["SELECT len(range(400000000))", "SELECT list(range) FROM range(1000000000)"])
async def test_a_query_cannot_take_all_memory(desk, monkeypatch, sql):
    monkeypatch.setattr(query, "MEMORY_BYTES", 256 * 1024**2)
    assert "memory" in await desk.refusal(sql, "too_large")


async def test_a_vast_row_is_refused(desk):
    assert "32 MB" in await desk.refusal("SELECT repeat('x', 34000000)", "too_large")


async def test_a_query_is_ended_at_its_timeout(monkeypatch, open_reach, engines):
    monkeypatch.setattr(builtin, "SECONDS", 1)
    task = await (await open_reach()).call("query_result", {"sql": "SELECT sleep_ms(600000)"})
    assert task.outcome.status == "timeout"
    await until(lambda: engines[0].poll() is not None)


async def test_a_cancel_ends_the_query_and_leaves_no_half_built_cache(desk, engines):
    result = await desk.store({"n": n} for n in range(300_000))
    asking = asyncio.create_task(desk.ask(ENDLESS))
    await until(lambda: len(beside(result)) > 1)
    (running,) = await desk.reach.tasks(status="running")
    assert (await desk.reach.cancel(running.id)).status == (await asking).status == "cancelled"
    await until(lambda: engines[0].poll() is not None and set(beside(result)) <= {"", ".duckdb"})
    assert await desk.rows("SELECT count(*) n FROM r1") == [{"n": 300_000}]


async def test_an_engine_ends_when_its_parent_has_gone(desk, engines):
    result = await desk.store(ROWS)
    asking = asyncio.create_task(desk.refusal(ENDLESS, "query_failed"))
    await until(lambda: ".duckdb" in beside(result))
    engines[0].stdin.close()  # as the parent's death would
    await asking


async def test_an_error_after_the_first_rows_gives_no_partial_result(desk):
    sql = "SELECT CASE WHEN range < 400000 THEN '1' ELSE 'x' END::INT FROM range(400001)"
    assert "Could not convert" in await desk.refusal(sql, "bad_query")


async def test_the_cache_is_built_once_and_again_if_it_is_damaged(desk):
    result = await desk.store(ROWS)
    assert beside(result) == [""]
    sql, total = "SELECT sum(n) n FROM r1", [{"n": sum(range(3000))}]
    assert await asyncio.gather(*(desk.rows(sql) for _ in range(3))) == [total] * 3
    assert beside(result) == ["", ".duckdb"]
    cache = result.path.with_name(result.path.name + ".duckdb")
    built = cache.stat().st_mtime_ns
    assert await desk.rows(sql) == total and cache.stat().st_mtime_ns == built
    cache.write_bytes(cache.read_bytes()[:5000])
    assert await desk.rows(sql) == total


def test_opening_reach_loads_no_engine_cipher_or_http_client(tmp_path):
    script = (
        "import asyncio, sys, agentreach\n"
        "async def main():\n"
        "    async with agentreach.Reach(credentials={'crm': {'type': 'user'}}): pass\n"
        "asyncio.run(main()); print(sys.modules.keys() & {'duckdb', 'cryptography', 'aiohttp'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux keeps an idle process")
async def test_the_next_query_has_the_same_process_and_nothing_of_the_last(desk, engines):
    await desk.store(ROWS)
    assert await desk.rows("SELECT count(*) n FROM r1") == [{"n": 3000}]
    assert await desk.rows("SELECT database_name FROM duckdb_tables()") == []
    assert await desk.rows("SELECT count(*) n FROM r1") == [{"n": 3000}]
    assert len(engines) == 1
