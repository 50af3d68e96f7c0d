"""What is measured. Each measure runs its workload in a trial and gives its figures."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from benchmarks.steps.trial import Trial
from benchmarks.steps.worker import Workload


@dataclass(frozen=True)
class Row:
    title: str
    higher_is_better: bool = False


Figures = dict[Row, float]


def cpu_per_step(tool: str, kind: str, trial: Trial) -> Figures:
    """Both lengths do 100 steps in all. A task's opening and its answer are charged to its steps."""
    figures = {}
    for steps in (10, 100):
        usage = trial.run(Workload(tool, steps, tasks=100 // steps, warm_up_steps=10)).usage
        figures[Row(f"CPU ms a step, {steps}-step task, {kind}")] = usage.cpu_seconds * 1000 / 100
    return figures


def throughput(trial: Trial) -> Figures:
    workload = Workload(steps=5, tasks=200, at_once=True, model_ms=50, warm_up_steps=5)
    usage = trial.run(workload).usage
    return {
        Row("Tasks a second: 200 at once, 5 steps, 50 ms model", True): workload.tasks / usage.seconds,
        Row("Peak MB in that test"): usage.peak_bytes / 1e6,
    }


def start_up(trial: Trial) -> Figures:
    return {
        Row(f"Seconds to the first model request, {store}"): trial.run(Workload()).seconds_to_first_request
        for store in ("new store", "existing store")
    }


def storage(trial: Trial) -> Figures:
    trial.run(Workload(steps=100))
    # A write-ahead log that was left behind holds old copies of pages, which are not stored data.
    with closing(sqlite3.connect(trial.folder / "store.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    stored = sum(path.stat().st_size for path in trial.folder.rglob("*") if path.is_file())
    return {Row("MB stored for 100 results of 2 KB"): stored / 1e6}


def large_result(trial: Trial) -> Figures:
    sizes = trial.run(Workload("query_orders")).request_bytes
    return {Row("KB of the request after a 20,000-row result"): sizes[-1] / 1000}


def many_tools(trial: Trial) -> Figures:
    sizes = trial.run(Workload(tools=500)).request_bytes
    return {Row("KB of the request with 500 tools"): sizes[0] / 1000}


@dataclass(frozen=True)
class Measure:
    name: str
    take: Callable[[Trial], Figures]
    timed: bool = True  # Sizes hardly vary, so they are taken once.


MEASURES = [
    Measure("read", partial(cpu_per_step, "read_record", "async read")),
    Measure("sync", partial(cpu_per_step, "read_archive", "sync read")),
    Measure("write", partial(cpu_per_step, "write_record", "write")),
    Measure("throughput", throughput),
    Measure("start", start_up),
    Measure("storage", storage, timed=False),
    Measure("large-result", large_result, timed=False),
    Measure("many-tools", many_tools, timed=False),
]
