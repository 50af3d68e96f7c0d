"""The processes under test, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
REACH = [sys.executable, "-c", "from agentreach.cli.main import main; main()"]
CONFIG = """
modules = ["benchmarks.service.shop"]

[server]
requests_per_minute = 10_000_000
"""


@dataclass
class Server:
    process: psutil.Process
    url: str
    token: str

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:4]))

    def megabytes(self) -> float:
        return float(self.process.memory_info().rss / 1e6)


@contextmanager
def reach_serve(folder: Path) -> Iterator[Server]:
    """On default settings but for the rate limit, called with an API key, and logging to a file."""
    (folder / "reach.toml").write_text(CONFIG)
    made = subprocess.check_output(
        [*REACH, "keys", "create", "buyer", "--json"], cwd=folder, env=environment()
    )
    with _running([*REACH, "serve"], folder, json.loads(made)["token"]) as server:
        yield server


@contextmanager
def bare_fastapi(folder: Path) -> Iterator[Server]:
    """On the same event loop and HTTP parser as `reach serve`."""
    options = ["--loop", "asyncio", "--http", "h11", "--no-access-log"]
    with _running(
        [sys.executable, "-m", "uvicorn", "benchmarks.service.shop:bare", *options], folder
    ) as server:
        yield server


def environment(**variables: str) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
    return own | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])} | variables


@contextmanager
def _running(command: list[str], folder: Path, token: str = "-", **variables: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (folder / "log").open("a") as log:
        process = psutil.Popen(
            [*command, "--port", str(port)], cwd=folder, env=environment(**variables), stdout=log, stderr=log
        )
    try:
        while not any(it.status == psutil.CONN_LISTEN for it in process.net_connections()):
            if process.poll() is not None:
                raise SystemExit((folder / "log").read_text())
            time.sleep(0.1)
        yield Server(process, f"http://127.0.0.1:{port}", token)
    finally:
        process.terminate()
        process.wait()
