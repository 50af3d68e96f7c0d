"""One contender's process: it does a workload, checks that it was really done, and prints what it used.

It runs in the contender's environment and counts toward its start-up, so it imports little.
"""

import asyncio
import json
import os
import resource
import sys
import time
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from benchmarks.steps import tools
from benchmarks.steps.contenders import Run, Start
from benchmarks.steps.script import Script


class Workload(NamedTuple):
    tool: str = "read_record"
    steps: int = 1
    tasks: int = 1
    at_once: bool = False
    model_ms: int = 0
    tools: int = 5
    warm_up_steps: int = 0


class Usage(NamedTuple):
    cpu_seconds: float
    seconds: float
    peak_bytes: int


def verify(scripts: list[Script], answers: list[str]) -> None:
    for script, answer in zip(scripts, answers, strict=True):
        if answer != script.answer:
            raise RuntimeError(f"The answer was {answer!r}, not {script.answer!r}.")
    due = Counter((each.tool, each.key(step + 1)) for each in scripts for step in range(each.steps))
    done = Counter(tools.executions)
    if done != due:
        raise RuntimeError(f"Tool executions: {(due - done).total()} missing, {(done - due).total()} extra.")


async def perform(run: Run, workload: Workload) -> Usage:
    scripts = [
        Script(workload.tool, workload.steps, os.urandom(6).hex(), workload.model_ms)
        for _ in range(workload.tasks)
    ]
    tools.executions.clear()
    cpu, started = time.process_time(), time.perf_counter()
    if workload.at_once:
        answers = await asyncio.gather(*(run(script.text) for script in scripts))
    else:
        answers = [await run(script.text) for script in scripts]
    cpu, seconds = time.process_time() - cpu, time.perf_counter() - started
    verify(scripts, answers)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Usage(cpu, seconds, peak * (1 if sys.platform == "darwin" else 1024))


async def work(start: Start, workload: Workload) -> Usage:
    async with start(tools.toolbox(workload.tools), Path("store.db").absolute()) as run:
        if workload.warm_up_steps:
            await perform(run, Workload(workload.tool, workload.warm_up_steps, tasks=2))
        return await perform(run, workload)


def main(entry: str, workload: Workload) -> None:
    module, _, function = entry.partition(":")
    start = getattr(import_module(f"benchmarks.steps.contenders.{module}"), function)
    print(json.dumps(asyncio.run(work(start, workload))))


if __name__ == "__main__":
    main(sys.argv[1], Workload(*json.loads(sys.argv[2])))
