import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from agentreach import ToolError
from agentreach.connectors.catalog import connector_class
from tests.support import servers


@pytest.fixture
async def connect(tmp_path):
    """Opens a connector as a reach.toml in tmp_path would. Its tools are attributes of the result."""
    opened = []

    async def connect(type_name, **settings):
        connector = connector_class(type_name).model_validate(settings, context={"folder": tmp_path})
        opened.append(connector)
        return SimpleNamespace(connector=connector, **{tool.name: tool for tool in await connector.open()})

    yield connect
    for connector in opened:
        await connector.close()


@pytest.fixture(scope="session")
def shop_postgresql():
    with servers.postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def shop_mariadb():
    with servers.mariadb() as server:
        yield server


@pytest.fixture
def refused():
    """Expects a ToolError with this code."""

    @contextmanager
    def refused(code, match=None):
        with pytest.raises(ToolError, match=match) as caught:
            yield caught
        assert caught.value.code == code, caught.value

    return refused


@pytest.fixture
def closed_port():
    """Held, so that it is ours, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def on_full_disk(tmp_path):
    """Runs a statement in a process whose files cannot grow past a size, and gives its ToolError's code."""
    pytest.importorskip("resource")

    def run(setup, statement, limit=50_000):
        script = (
            f"import resource\nfrom agentreach import *\n{setup}\n"
            f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
            f"try:\n    {statement}\nexcept ToolError as error:\n    print(error.code)"
        )
        done = subprocess.run(
            [sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
