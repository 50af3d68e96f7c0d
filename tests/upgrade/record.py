"""Record the stores of a release: `python -m tests.upgrade.record VERSION`, with that release installed.

It writes `VERSION.zip` beside this file, once. Later code must open what is in it.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.support import servers
from tests.upgrade.shop import RECORDED_AT, Shop


async def record(folder, store):
    """Leaves work in every state, and returns the ids of the tasks and the hashes of the contracts."""
    shop = Shop(folder, store, RECORDED_AT)
    async with shop.reach as reach:
        tasks = {
            "listed": await reach.run("List the orders of 华东.", session="orders"),
            "by handle": await reach.run("Archive them.", session="orders"),
            "approval": await reach.run("Refund order 7."),
            "direct": await reach.call("refund", {"order": 1, "amount": 2.0, "on": None}),
            "connector": await reach.call("submit_db_change", {"sql": "UPDATE stock SET units = 79"}),
            "built in": await reach.run("Schedule the report."),
            "question": await reach.run("Which region?"),
            "child": await reach.run("Have the clerk refund order 9."),
            "undoable": await reach.call("restock", {"sku": "A1", "units": 50}, idempotency_key="restock-1"),
        }
        shop.carrier_is_down = True
        tasks["unknown"] = await reach.run("Ship order 8.")
        ids = {name: task.id for name, task in tasks.items()}
        ids["timer"] = await reach.submit("Wait a minute.")
        async for _ in reach.events(ids["timer"], until_waiting=True):
            pass
        until = datetime(2027, 6, 1, tzinfo=UTC)
        bounds = {"channel": {"allow": ["ops"]}}
        await reach.schedules.create(
            "own", task="Post the report.", cron="0 9 * * *", timezone="Asia/Shanghai"
        )
        for trigger in ("daily", "operator/own"):
            await reach.grants.create("post", trigger=trigger, bounds=bounds, until=until)
        await reach.memory.add("operator", "偏好人民币")
        await reach.save_sequence(ids["listed"], "orders", {"count": 5000})
        await reach.registry.disable("ping")
        reach.serve()  # so that the schedules have been seen
        await asyncio.sleep(2)
        return {"tasks": ids, "contracts": {it.name: it.contract_hash for it in reach.tools()}}


def main(version):
    with tempfile.TemporaryDirectory() as place, servers.postgresql() as server:
        kept, url = Path(place, "kept"), f"{server.url}/postgres"
        for name, store in {"sqlite": "sqlite:///reach.db", "postgresql": url}.items():
            (folder := kept / name).mkdir(parents=True)
            (folder / "recorded.json").write_text(json.dumps(asyncio.run(record(folder, store))))
        shutil.rmtree(kept / "postgresql" / ".reach")  # only a cache of the node
        dump = [servers.program("pg_dump", "postgresql"), "--inserts", "--no-owner", url]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
        statements = "".join(line for line in lines if not line.startswith("\\"))  # those are for psql
        (kept / "postgresql" / "store.sql").write_text(statements, encoding="utf-8")
        shutil.make_archive(str(Path(__file__).with_name(version)), "zip", kept)


if __name__ == "__main__":
    main(sys.argv[1])
