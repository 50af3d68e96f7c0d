"""The trials of one agent: `python -m benchmarks.frameworks.trials FRAMEWORK SETUP [TIMES]` prints JSON.

Each run of the agent is a process of its own, forked once the framework is imported.
"""

import asyncio
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks.frameworks.script import Call

MODULES = {"langchain": "langchain_agent", "pydantic-ai": "pydantic_agent", "openai-agents": "openai_agent"}
MAX_RUN_SECONDS = 120

forking = multiprocessing.get_context("fork")


def payment(call_id):
    return Call(call_id, "pay", {"amount": 5})


class Trial:
    def __init__(self, framework, setup, folder):
        self._framework = framework
        self._setup = setup
        self._folder = Path(folder)
        self.script = [[payment("call_1")]]
        self.asks = True  # whether a person must approve the write
        self.after_first_write = lambda: None

    def run(self, step, at_once=1):
        barrier = forking.Barrier(at_once)
        processes = [forking.Process(target=self._main, args=(step, barrier)) for _ in range(at_once)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(MAX_RUN_SECONDS)
            if process.is_alive():
                process.kill()
                raise RuntimeError("A run did not end.")

    def result(self):
        errors = self._folder / "errors"
        return {
            "writes": self._writes(),
            "errors": errors.read_text().splitlines() if errors.exists() else [],
        }

    def _writes(self):
        ledger = self._folder / "ledger"
        return len(ledger.read_text().splitlines()) if ledger.exists() else 0

    def _main(self, step, barrier):
        try:
            asyncio.run(self.take(step, barrier))
        except Exception as error:
            traceback.print_exc()
            with (self._folder / "errors").open("a") as errors:
                errors.write(f"{type(error).__name__}\n")
        os._exit(0)

    async def take(self, step, barrier):
        def pay(amount: int) -> str:
            """Pay an invoice."""
            with (self._folder / "ledger").open("a") as ledger:
                ledger.write(f"{amount}\n")
            if self._writes() == 1:
                self.after_first_write()
            return "paid"

        agent = self._agent([pay])
        saved = self._folder / "saved"
        barrier.wait(MAX_RUN_SECONDS)
        if step == "start":
            saved.write_text((await agent.start("Pay the invoice.")).saved)
        else:
            await getattr(agent, step)(saved.read_text())

    def _agent(self, tools):
        if self._setup == "dbos":
            module = import_module("benchmarks.frameworks.dbos_agent")
            return module.Agent(self._framework, self._folder, self.script, tools, self.asks)
        agent = import_module(f"benchmarks.frameworks.{MODULES[self._framework]}").Agent
        if self._setup == "alone":
            return agent(self._folder, self.script, tools, asks=self.asks)
        from agentreach import Reach

        risk = {"pay": "L2" if self.asks else "L1"}
        return agent(self._folder, self.script, tools, Reach(folder=self._folder), risk=risk)


def resumed_twice(trial):
    trial.run("start")
    trial.run("resume")
    trial.run("resume")


def resumed_from_two_processes(trial):
    trial.after_first_write = lambda: time.sleep(0.3)
    trial.run("start")
    trial.run("resume", at_once=2)


def killed_inside_the_write(trial):
    trial.after_first_write = lambda: os.kill(os.getpid(), signal.SIGKILL)
    trial.run("start")
    trial.run("resume")
    trial.run("recover")


def timed_out_and_asked_again(trial):
    def time_out():
        raise TimeoutError("The bank did not answer.")

    trial.after_first_write = time_out
    _unasked(trial, [[payment("call_1")], [payment("call_2")]])


def repeated_call_id(trial):
    _unasked(trial, [[payment("call_1"), payment("call_1")]])


def empty_call_ids(trial):
    _unasked(trial, [[payment(""), payment("")]])


def _unasked(trial, script):
    trial.asks = False
    trial.script = script
    trial.run("start")


CASES = [
    resumed_twice,
    resumed_from_two_processes,
    killed_inside_the_write,
    timed_out_and_asked_again,
    repeated_call_id,
    empty_call_ids,
]


def measure(framework, setup, times):
    import_module(f"benchmarks.frameworks.{'dbos_agent' if setup == 'dbos' else MODULES[framework]}")
    if setup == "reach":
        with tempfile.TemporaryDirectory() as folder:  # one run here loads what each process would import
            trial = Trial(framework, setup, folder)
            trial.asks = False
            asyncio.run(trial.take("start", forking.Barrier(1)))
    results = {case.__name__: [] for case in CASES}
    for case in CASES * times:
        with tempfile.TemporaryDirectory() as folder:
            case(trial := Trial(framework, setup, folder))
            results[case.__name__].append(trial.result())
    return results


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1)))
