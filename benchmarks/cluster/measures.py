"""Throughput, the time to pick a task up, and a rate limit, on a cluster that nobody disturbs."""

import asyncio
import secrets
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.cluster.deployment import Deployment, until
from benchmarks.steps.script import Script

_TASKS, _STEPS, _AT_ONCE = 1000, 5, 200


def _scripts(tool: str, steps: int, count: int, model_ms: int = 0) -> list[Script]:
    return [Script(tool, steps, secrets.token_hex(6), model_ms) for _ in range(count)]


async def _finish(cluster: Deployment, scripts: list[Script]) -> None:
    due = cluster.count("success") + len(scripts)
    await asyncio.gather(*(cluster.front.submit(script.text) for script in scripts))
    await until(lambda: cluster.count("success") == due, every=0.5)


def _cpu_seconds(*processes: psutil.Process) -> float:
    """With that of their children, living or not."""
    family = [member for process in processes for member in (process, *process.children(recursive=True))]
    total = 0.0
    for member in family:
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


async def through_the_queue(cluster: Deployment, workers: int, server_folder: Path) -> dict[str, float]:
    """The workload of the peers, five times over, with as many tasks under way."""
    nodes = await asyncio.gather(*(cluster.worker(_AT_ONCE // workers) for _ in range(workers)))
    await _finish(cluster, _scripts("read_record", _STEPS, 10 * workers, 50))
    server = psutil.Process(int((server_folder / "data" / "postmaster.pid").read_text().split()[0]))
    parts = {"workers": [psutil.Process(node.process.pid) for node in nodes], "PostgreSQL": [server]}
    before, began = {name: _cpu_seconds(*it) for name, it in parts.items()}, time.time()
    ((size,),) = cluster.rows("SELECT pg_database_size(current_database())")
    await _finish(cluster, _scripts("read_record", _STEPS, _TASKS, 50))
    ((ended, grown),) = cluster.rows(
        "SELECT max(updated_at), pg_database_size(current_database()) FROM tasks"
    )
    title = f"{workers} worker{'s' * (workers > 1)}"
    return {
        f"Tasks a second through the queue, {title}": _TASKS / (ended - began),
        **{
            f"CPU ms a step in {name}, {title}": (_cpu_seconds(*it) - before[name]) * 1000 / (_TASKS * _STEPS)
            for name, it in parts.items()
        },
        "KB stored a step, with results of 2 KB": (grown - size) / 1000 / (_TASKS * _STEPS),
    }


async def pickup(cluster: Deployment) -> dict[str, float]:
    """From the call of `submit` until the model has the task's first request, from another process."""
    await asyncio.gather(*(cluster.worker() for _ in range(3)))
    await _finish(cluster, _scripts("read_record", 1, 30, 200))
    delays = []
    for script in _scripts("read_record", 1, 100):
        cluster.model.new_requests()
        began = time.monotonic()
        async for _ in cluster.front.events(await cluster.front.submit(script.text)):
            pass
        delays.append((cluster.model.new_requests()[0][0] - began) * 1000)
        await asyncio.sleep(0.1)
    return {"Pickup when idle, median ms": sorted(delays)[49], "Pickup when idle, p95 ms": sorted(delays)[94]}


async def rate(cluster: Deployment) -> dict[str, float]:
    await asyncio.gather(*(cluster.worker(concurrency=10) for _ in range(3)))
    await _finish(cluster, _scripts("ping", 2, 50))
    starts = sorted(effect.at for effect in cluster.effects("pinged"))
    return {
        "Most calls in any second, under a limit of 10": max(
            sum(it <= at < it + 1 for at in starts) for it in starts
        ),
        "Calls a second on average": (len(starts) - 10) / (starts[-10] - starts[0]),
        "Workers that made them": len({effect.pid for effect in cluster.effects("pinged")}),
    }
