"""`reach serve` and `reach worker` as real processes, each in a folder of its own, on one database."""

import asyncio
import re
import secrets
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

import psycopg

from agentreach import Reach
from benchmarks.steps.contenders import MODEL
from benchmarks.steps.trial import Model

TOKEN = secrets.token_hex(16)
_REACH = ("-c", "from agentreach.cli.main import main; main()")


class PromiseBroken(Exception):
    pass


class Node(NamedTuple):
    process: "subprocess.Popen[str]"
    name: str  # a worker's name in the store, or a server's address


class Effect(NamedTuple):
    what: str
    key: str
    pid: int
    at: float


@dataclass
class Deployment:
    url: str
    model: Model
    folder: Path
    front: Reach  # takes no tasks
    processes: list["subprocess.Popen[str]"] = field(default_factory=list)

    async def worker(self, concurrency: int = 64, config: str = "") -> Node:
        return await self._start(
            r"node (\w+)", *_REACH, "worker", f"--concurrency={concurrency}", config=config
        )

    async def agent(self) -> Node:
        """Each has the folder of the one before, with its checkpoints."""
        return await self._start(r"node (\w+)", "-m", "benchmarks.cluster.agent", folder=self.folder)

    async def server(self) -> Node:
        return await self._start(r"(http://[\d.:]+)", *_REACH, "serve", "--port=0", "--concurrency=0")

    def effects(self, what: str) -> list[Effect]:
        lines = map(str.split, (self.folder / "effects").read_text().splitlines())
        return [Effect(what, key, int(pid), float(at)) for kind, key, pid, at in lines if kind == what]

    def rows(self, query: str, *values: Any) -> list[Any]:
        with psycopg.connect(self.url, options="-c search_path=reach") as connection:
            return connection.execute(query.encode(), values).fetchall()

    def count(self, status: str) -> int:
        return int(self.rows("SELECT count(*) FROM tasks WHERE status = %s", status)[0][0])

    async def _start(
        self, pattern: str, *arguments: str, config: str = "", folder: Path | None = None
    ) -> Node:
        folder = folder or Path(mkdtemp(dir=self.folder))
        (folder / "reach.toml").write_text(
            f'model = "openai:{MODEL}"\nstore = "{self.url}"\nmodules = ["benchmarks.cluster.tools"]\n'
            f'server.log_level = "warning"\n{config}'
        )
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=self.model.environment()
            | {"EFFECTS": str(self.folder / "effects"), "REACH_ADMIN_TOKEN": TOKEN},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        assert process.stdout
        if not (found := re.search(pattern, await asyncio.to_thread(process.stdout.readline))):
            raise RuntimeError(f"{arguments} did not start.")
        return Node(process, found[1])


def new_database(server_url: str) -> str:
    name = f"store_{secrets.token_hex(4)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}".encode())
    return f"{server_url}/{name}"


@asynccontextmanager
async def deployed(server_url: str, model: Model) -> AsyncIterator[Deployment]:
    url, model_settings = new_database(server_url), {"name": f"openai:{MODEL}", "base_url": model.url}
    with TemporaryDirectory(prefix="cluster-") as folder:
        Path(folder, "effects").touch()
        async with Reach(model_settings, store=url, folder=folder) as front:
            front.serve(concurrency=0)
            deployment = Deployment(url, model, Path(folder), front)
            try:
                yield deployment
            finally:
                for process in deployment.processes:
                    process.kill()
                    process.wait()


async def until(condition: Callable[[], object], seconds: float = 300, every: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not await asyncio.to_thread(condition):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Not reached in {seconds} s.")
        await asyncio.sleep(every)
