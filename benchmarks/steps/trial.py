"""Starts the model's process and the contenders', and watches them from outside."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from benchmarks.steps.roster import Contender
from benchmarks.steps.worker import Usage, Workload

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 600

# Nothing else is inherited: no real key, proxy or setting may reach a contender.
INHERITED = ("PATH", "HOME", "XDG_CACHE_HOME")
OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
}


class TrialFailed(Exception):
    """The contender crashed, hung, or did not do the work."""


@dataclass(frozen=True)
class Model:
    url: str
    log: IO[str]

    def environment(self) -> dict[str, str]:
        """For a process that is to use this model."""
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        own = {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]), "OPENAI_BASE_URL": self.url}
        return inherited | OFFLINE | own | {"OPENAI_API_KEY": "unused"}

    def new_requests(self) -> list[tuple[float, int]]:
        """The arrival time and size in bytes of each request since the last look."""
        return [(float(at), int(size)) for at, size in map(str.split, self.log.readlines())]


@contextmanager
def scripted_model() -> Iterator[Model]:
    with NamedTemporaryFile("r") as log:
        command = [sys.executable, "-m", "benchmarks.steps.model", log.name]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                yield Model(f"http://127.0.0.1:{int(server.stdout.readline())}/v1", log)
            finally:
                server.kill()


@dataclass(frozen=True)
class Observation:
    usage: Usage
    seconds_to_first_request: float
    request_bytes: list[int]


@dataclass(frozen=True)
class Trial:
    """One contender with one folder for its store. Each `run` is a new process."""

    contender: Contender
    model: Model
    folder: Path
    postgresql_url: str | None = None

    def run(self, workload: Workload) -> Observation:
        python = self.contender.python()
        self.model.new_requests()  # A failed trial leaves its lines behind.
        started = time.monotonic()  # This clock is the same in every process.
        output = self._output_of(
            [str(python), "-m", "benchmarks.steps.worker", self.contender.entry, json.dumps(workload)]
        )
        times, sizes = zip(*self.model.new_requests(), strict=True)
        return Observation(Usage(*json.loads(output.splitlines()[-1])), times[0] - started, list(sizes))

    def _output_of(self, command: list[str]) -> str:
        environment = self.model.environment() | (
            {"POSTGRESQL_URL": url} if (url := self.postgresql_url) else {}
        )
        try:
            process = subprocess.run(
                command,
                cwd=self.folder,
                env=environment,
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise TrialFailed(f"It did not finish in {TIMEOUT_SECONDS} s.") from error
        if process.returncode:
            raise TrialFailed(f"Exit status {process.returncode}.\n{process.stderr[-3000:]}")
        return process.stdout
