"""The CPU that an adapter adds to a call: `python -m benchmarks.frameworks.cpu`. Prints Markdown.

Each adapter has a process, in which runs of the plain agent alternate with runs of the same agent with the
adapter. The processes take turns. A run is nine turns of one call each, and an answer. The model is scripted,
and the stores are SQLite files on default settings. Reach is kept open. DBOS's figure includes its
checkpoints of the model's replies.
"""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.frameworks.setups import python_for
from benchmarks.frameworks.trials import MODULES

TOOLS = ["async_read", "async_write", "sync_read", "sync_write"]


def measure(framework, repeats):
    """For each tool and adapter, the CPU ms a call of each repeat: plain, and with the adapter."""
    setups = ["reach"] if framework == "langchain" else ["reach", "dbos"]  # DBOS has no adapter for it
    samples = {tool: {setup: [] for setup in setups} for tool in TOOLS}
    with ExitStack() as stack:
        workers = {setup: stack.enter_context(_worker(framework, setup)) for setup in setups}
        for tool in TOOLS * (1 + repeats):
            for setup, worker in workers.items():
                print(tool, file=worker.stdin, flush=True)
                samples[tool][setup].append(json.loads(worker.stdout.readline() or sys.exit("A run failed.")))
    return {tool: {setup: runs[1:] for setup, runs in it.items()} for tool, it in samples.items()}  # warm


def _worker(framework, setup):
    command = [python_for(setup), "-m", "benchmarks.frameworks.cpu_worker", framework, setup]
    root = Path(__file__).parents[2]
    return subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def cells(runs):
    plain = statistics.median(alone for alone, _ in runs["reach"])
    added = {setup: statistics.median(both - alone for alone, both in it) for setup, it in runs.items()}
    ours, dbos = added["reach"], added.get("dbos")
    return [f"{plain:.2f}", f"{ours:.2f}", *([f"{dbos:.2f}", f"{dbos / ours:.1f}x"] if dbos else ["", ""])]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frameworks.cpu", description=__doc__)
    parser.add_argument("--framework", choices=MODULES, action="append", help="(default: all)")
    parser.add_argument("--repeats", metavar="N", type=int, default=15, help="of each run (default: 15)")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    print("| Framework | Tool | Plain, CPU ms a call | Agent-Reach adds | DBOS adds | DBOS / Agent-Reach |")
    print("|---|---|--:|--:|--:|--:|")
    for framework in arguments.framework or MODULES:
        for tool, runs in measure(framework, arguments.repeats).items():
            print("| " + " | ".join([framework, tool.replace("_", " "), *cells(runs)]) + " |", flush=True)


if __name__ == "__main__":
    main()
