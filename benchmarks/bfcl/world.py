"""What outlives the crashes: BFCL's objects, the log of executions, and the hand that kills the worker."""

import multiprocessing
import random
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import state_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call

from benchmarks.bfcl.cases import Case
from benchmarks.bfcl.worker import work

POINTS = ("model", "policy", "before the effect", "after the effect", "at random")

_MAX_DELAY_SECONDS = 0.004  # of a kill at random: about as long as the worker takes to ask again
_STUCK_SECONDS = 120
_copies = count()
_forking = multiprocessing.get_context("fork")


class Objects:
    """A fresh copy of a task's objects, behind BFCL's own executor."""

    def __init__(self, case: Case) -> None:
        self._copy = (case.initial_config, case.classes, f"copy{next(_copies)}", case.id)
        _, self.instances = execute_multi_turn_func_call([], *self._copy)

    def execute(self, source: str) -> str:
        return execute_multi_turn_func_call([source], *self._copy)[0][0]


class _Killed(Exception):
    pass


@dataclass
class Replay:
    """One task, run to its end by as many workers as that takes."""

    case: Case
    risk: str
    seed: int
    crashes: bool
    executions: list[tuple[str, dict[str, Any], str]] = field(default_factory=list)
    kills: Counter[str] = field(default_factory=Counter)
    settled: Counter[str] = field(default_factory=Counter)
    statuses: list[str] = field(default_factory=list)
    receipts: list[tuple[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._objects = Objects(self.case)
        self._random = random.Random(f"{self.seed} {self.risk} {self.case.id}")
        self._calls_per_reply = self._random.choice([1, None])
        self._results: dict[tuple[str, str], str] = {}  # for whoever settles; never used to skip a repeat
        # A run passes each point at least so often, so it meets all its kills.
        calls = len(self.case.calls) - len(self.case.misfits())
        passes = dict.fromkeys(POINTS, calls) | {"model": len(self.case.turns)}
        self._passes_left = {point: self._random.randrange(most) for point, most in passes.items()}

    def run(self) -> "Replay":
        with tempfile.TemporaryDirectory() as folder:
            while not self.statuses:
                self._serve_a_worker(Path(folder))
        return self

    def differences(self) -> list[str]:
        direct = Objects(self.case)
        wanted = [(call.tool, call.arguments, direct.execute(call.source)) for call in self.case.calls]
        same = {
            "final state": state_checker(self._objects.instances, direct.instances)["valid"],
            "executions": self.executions == wanted,
            "receipts": self.receipts == [(tool, result) for tool, _, result in wanted],
            "task status": set(self.statuses) == {"success"},
        }
        return [name for name, is_same in same.items() if not is_same]

    def _serve_a_worker(self, folder: Path) -> None:
        ours, theirs = _forking.Pipe()

        def ask(*question: Any) -> Any:
            theirs.send(question)
            return theirs.recv()

        worker = _forking.Process(
            target=work, args=(self.case, self.risk, self._calls_per_reply, folder, ask)
        )
        worker.start()
        theirs.close()
        try:
            while not self.statuses:
                self._answer(ours)
        except _Killed:
            pass
        finally:
            worker.kill()  # SIGKILL
            worker.join()
            ours.close()

    def _answer(self, worker: Connection) -> None:
        if not worker.poll(_STUCK_SECONDS):
            raise TimeoutError(f"{self.case.id} is stuck.")
        kind, *details = worker.recv()
        if kind == "execute":
            worker.send(self._execute(*details))
        elif kind == "look_up":
            worker.send(self._truth_about(*details))
        elif kind == "finish":
            self.statuses, self.receipts = details
            return
        else:
            self._pass(kind)
            worker.send(None)
        self._pass("at random", self._random.uniform(0, _MAX_DELAY_SECONDS))

    def _execute(self, call: tuple[str, str], tool: str, arguments: dict[str, Any]) -> str:
        self._pass("before the effect")
        result = self._results[call] = self._objects.execute(f"{tool}(**{arguments!r})")
        self.executions.append((tool, arguments, result))
        self._pass("after the effect")
        return result

    def _truth_about(self, call: tuple[str, str]) -> tuple[str, str | None]:
        # After `not_done` a reply's other calls go on, so several calls would lose their order.
        undone = "not_done" if self._calls_per_reply == 1 else "retry"
        decision = "done" if call in self._results else undone
        self.settled[decision] += 1
        return decision, self._results.get(call)

    def _pass(self, point: str, delay_seconds: float = 0) -> None:
        self._passes_left[point] -= 1
        if self.crashes and self._passes_left[point] == -1:
            self.kills[point] += 1
            time.sleep(delay_seconds)
            raise _Killed
