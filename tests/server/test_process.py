"""Against real `reach serve` and `reach worker` processes."""

import asyncio
import json
import socket
import stat
from collections import Counter
from contextlib import suppress

import httpx2
import pytest

from tests.server.deployment import TOOLS, plan
from tests.server.streams import events, journalled, up_to
from tests.support.processes import noted
from tests.support.tasks import until


async def test_a_first_start_makes_a_private_token_and_keys_work_at_once(deployment):
    del deployment.environment["REACH_ADMIN_TOKEN"]
    deployment.configure('[server]\naccess_log = true\nlog_level = "debug"')
    _, wrong = await deployment.serve()
    file = deployment.folder / deployment.greeting.split(" is in ")[1].strip()
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (await wrong.get("/agent/tasks")).status_code == 401
    assert (await deployment.client(deployment.url, token).get(f"/agent/tasks?x={token}")).status_code == 200

    _, printed = await deployment.command("keys", "create", "采购", "--scope", "read,settle", "--days", "7")
    buyer = deployment.client(deployment.url, printed.strip())
    assert (await buyer.get("/agent/tasks")).status_code == 200
    (key,) = json.loads((await deployment.command("keys", "list", "--json"))[1])
    assert (key["principal"], key["scopes"], key["status"]) == ("采购", ["read", "settle"], "active")
    await deployment.command("keys", "revoke", key["id"])
    assert (await buyer.get("/agent/tasks")).status_code == 401
    output = deployment.greeting + deployment.log.read_text()
    assert "/agent/tasks" in output and token not in output and printed.strip() not in output


async def test_a_taken_port_is_explained(deployment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _ = await deployment.command("serve", "--port", str(taken.getsockname()[1]))
    assert code == 2
    assert "Choose another --port" in deployment.log.read_text()


async def test_a_stream_that_drops_across_a_restart_has_no_gap_and_no_repeat(deployment):
    (gate := deployment.folder / "gate").touch()
    process, client = await deployment.serve()
    task_id = await client.submit(plan("pay a", "look b gate", "pay c"))
    stream = events(client, task_id)
    seen = await up_to(stream, "call_finished")
    await until(lambda: "look b" in noted(deployment.folder))
    process.kill()
    with pytest.raises(httpx2.TransportError):
        async for event in stream:
            seen.append(event)
    _, client = await deployment.serve()
    gate.unlink()
    seen += [event async for event in events(client, task_id, journalled(seen)[-1]["id"])]
    assert journalled(seen) == [event async for event in events(client, task_id)]
    assert seen[-1]["data"]["status"] == "success"
    assert [line for line in noted(deployment.folder) if "pay" in line] == ["pay a", "pay c"]


async def test_after_a_deploy_renames_tools_each_task_goes_on_or_says_why_not(deployment):
    (gate := deployment.folder / "gate").touch()
    process, client = await deployment.serve()
    waiting, unaffected = await client.run(plan("close a")), await client.submit(plan("pay b gate", "pay c"))
    running = await client.submit(plan("look d gate"))
    await until(lambda: {"pay b", "look d"} <= set(noted(deployment.folder)))
    process.terminate()
    await until(lambda: "Stopping" in deployment.log.read_text())
    gate.unlink()
    await process.wait()
    deployment.write_tools(TOOLS.replace("def look", "def inspect").replace("def close", "def shut"))
    _, client = await deployment.serve()
    await client.post(f"/agent/wait/{waiting['waits'][0]['id']}", json={"decision": "approve"})
    assert (await client.outcome(unaffected))["status"] == "success"
    for task_id, name in ((waiting["task_id"], "close"), (running, "look")):
        (wait,) = (await client.outcome(task_id))["waits"]
        assert (wait["kind"], name in wait["reason"]) == ("takeover", True)
    assert sorted(noted(deployment.folder)) == ["look d", "pay b", "pay c"]


async def test_sigterm_lets_a_write_finish_and_waits_for_nothing_else(deployment):
    for name in ("gate", "for-ever"):
        (deployment.folder / name).touch()
    process, client = await deployment.serve()
    stream = events(client, (await client.call("close", {"what": "a"}))["task_id"])
    await up_to(stream, "task_paused")
    write = asyncio.create_task(client.call("pay", {"what": "b", "gate": "gate"}))
    read = asyncio.create_task(client.call("look", {"what": "c", "gate": "for-ever"}))
    await until(lambda: len(noted(deployment.folder)) == 2)
    process.terminate()
    assert (await read)["status"] == "running"
    assert [event async for event in stream] == []
    assert (process.returncode, write.done()) == (None, False)
    (deployment.folder / "gate").unlink()
    assert (await write)["status"] == "success"
    assert await process.wait() == 0
    assert "Traceback" not in deployment.log.read_text()


@pytest.mark.sqlite
async def test_a_worker_takes_over_from_a_dead_server(deployment, open_reach):
    (gate := deployment.folder / "gate").touch()
    (process, client), worker = await deployment.serve(), await deployment.start("worker")
    task_id = await client.submit(plan("look a gate", "pay b"))
    await until(lambda: noted(deployment.folder))
    process.kill()
    await process.wait()
    gate.unlink()
    assert [event async for event in (await open_reach()).events(task_id)][-1].data["status"] == "success"
    worker.terminate()
    assert await worker.wait() == 0


async def test_headers_are_bounded_and_an_offer_of_http2_loses_no_body(deployment):
    _, client = await deployment.serve()
    as_java = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAE"}
    response = await client.post(
        "/execute_tool", json={"tool": "look", "args": {"what": "a"}}, headers=as_java
    )
    assert response.json()["status"] == "success"
    with suppress(httpx2.TransportError):
        assert (await client.get("/healthz", headers={"Padding": "x" * 1_000_000})).status_code in (400, 431)


async def test_a_kill_under_500_tasks_loses_none_and_repeats_no_write(deployment):
    (gate := deployment.folder / "gate").touch()
    process, client = await deployment.serve()
    numbers, acknowledged = iter(range(500)), {}

    async def submit():
        for number in numbers:
            acknowledged[
                await client.submit(plan(f"look {number} gate", f"pay {number}a", f"pay {number}b"))
            ] = number

    def writes():
        return Counter(line for line in noted(deployment.folder) if line.startswith("pay"))

    await asyncio.gather(*(submit() for _ in range(8)))
    gate.unlink()
    for written in (100, 500):
        await until(lambda written=written: len(writes()) >= written, 100)
        process.kill()
        await process.wait()
        assert len(writes()) < 1000
        process, client = await deployment.serve()

    async def none_runs():
        await asyncio.sleep(0.2)
        return not await client.every("/agent/tasks", status="running", limit=1000)

    await until(none_runs, 100)
    statuses = {line["task_id"]: line["status"] for line in await client.every("/agent/tasks", limit=1000)}
    in_doubt = {wait["task_id"] for wait in await client.every("/agent/waits") if wait["kind"] == "outcome"}
    assert statuses == {task_id: "waiting" if task_id in in_doubt else "success" for task_id in acknowledged}
    assert len(statuses) == 500 and set(writes().values()) == {1}
    ended = [number for task_id, number in acknowledged.items() if task_id not in in_doubt]
    assert {f"pay {number}{part}" for number in ended for part in "ab"} <= set(writes())
    assert (await client.fetch("/agent/audit/verify"))["problems"] == []
