"""The processes that run queries. Starting one takes longer than most queries, so one is kept for a while."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentreach.core import codec
from agentreach.results.query_job import MAX_ROW_BYTES, READY, QueryJob

_SPARE_SECONDS = 60
# Only what Python needs to start: DuckDB would show a proxy's password among its settings.
_PASSED_VARIABLES = ("PYTHON", "PATH", "LD_", "DYLD_", "LANG", "LC_", "SYSTEMROOT")


class QueryProcess:
    def __init__(self) -> None:
        passed = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_VARIABLES)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "agentreach.results.query_engine"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=passed | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for us to act on
        )
        self.is_ready = False  # for another job

    def send(self, job: QueryJob) -> None:
        assert self.process.stdin is not None
        self.is_ready = False
        with suppress(BrokenPipeError):  # its status will tell
            self.process.stdin.write(codec.encode(job) + b"\n")
            self.process.stdin.flush()

    def next_line(self) -> bytes:
        """Without a line break if the line is too long, or the job is over."""
        assert self.process.stdout is not None
        line = self.process.stdout.readline(MAX_ROW_BYTES)
        self.is_ready = line == READY
        return b"" if self.is_ready else line

    def end(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


class Engines:
    def __init__(self) -> None:
        self._spare: QueryProcess | None = None
        self._expiry: threading.Timer | None = None
        self._swapping = threading.Lock()

    @contextmanager
    def running(self, job: QueryJob, stopped: threading.Event) -> Iterator[QueryProcess]:
        spare = self._swap(None)
        is_over = threading.Event()
        engine = spare if spare and spare.process.poll() is None else QueryProcess()
        threading.Thread(target=_kill_if_stopped, args=(engine, stopped, is_over), daemon=True).start()
        try:
            engine.send(job)
            yield engine
        finally:
            is_over.set()
            if ended := self._swap(engine) if engine.is_ready and not stopped.is_set() else engine:
                ended.end()
            for draft in filter(None, (source.draft for source in job.sources)):
                for path in (draft, f"{draft}.wal"):
                    Path(path).unlink(missing_ok=True)

    def end_spare(self) -> None:
        if spare := self._swap(None):
            spare.end()

    def _swap(self, engine: QueryProcess | None) -> QueryProcess | None:
        with self._swapping:
            before = self._spare
            self._spare = engine
            if self._expiry:
                self._expiry.cancel()
            if engine:
                self._expiry = threading.Timer(_SPARE_SECONDS, self.end_spare)
                self._expiry.daemon = True
                self._expiry.start()
            return before


def _kill_if_stopped(engine: QueryProcess, stopped: threading.Event, is_over: threading.Event) -> None:
    while not is_over.wait(0.05):
        if stopped.is_set() and not is_over.is_set():
            engine.process.kill()
            engine.process.wait()
            return
