import compileall
import gc
import os
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import agentreach
from agentreach import Reach
from agentreach.testing import ScriptedModel
from tests.support import servers, stores
from tests.support.clock import Clock

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """The developer's own model, store and language stay out of the tests."""
    monkeypatch.setenv("LANGUAGE", "en")
    for name in os.environ:
        if name.startswith("REACH_") or name.endswith(("_API_KEY", "_BASE_URL", "_MODEL")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    """Each Reach adds its folder, and every later import would look through thousands."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    """Or each call that fails for good would take ten seconds."""
    monkeypatch.setattr("agentreach.execution.next_step.MAX_BACKOFF_SECONDS", 0.2)


@pytest.fixture(scope="session")
def postgresql_server():
    with servers.postgresql() as server:
        yield server


@pytest.fixture
def postgresql(postgresql_server):
    """The URL of an empty store."""
    yield stores.database_for(postgresql_server.url, "named by the test")
    stores.empty_all(postgresql_server.url)


@pytest.fixture(autouse=True)
def _chosen_store(request, monkeypatch):
    if request.config.getoption("--store") == "sqlite":
        yield
        return
    url = request.getfixturevalue("postgresql_server").url
    monkeypatch.setenv(stores.SERVER, url)
    stores.install()
    yield
    stores.empty_all(url)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def new_reach(tmp_path, clock):
    """Makes a Reach on the test's store. A list of turns stands for a scripted model."""

    def make(model=None, tools=(), **settings):
        model = ScriptedModel(*model) if isinstance(model, list) else model
        return Reach(model, tools, **{"folder": tmp_path, "clock": clock} | settings)

    return make


@pytest.fixture
async def open_reach(new_reach):
    """As `new_reach`, but open until the test ends."""
    async with AsyncExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_async_context(new_reach(*arguments, **settings))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")
    parser.addoption("--default-install", action="store_true", help="Skip the tests that need an extra.")
    parser.addoption(
        "--store", choices=["sqlite", "postgresql"], default="sqlite", help="Run the tests on it."
    )


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the source again.
        compileall.compile_dir(Path(agentreach.__file__).parent, quiet=2)


def pytest_collection():
    gc.disable()  # it is mostly imports, which leave little garbage


def pytest_collection_finish():
    gc.freeze()  # or a tenth of the suite's time goes on walking what is imported
    gc.set_threshold(50_000)
    gc.enable()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--store") != "sqlite":
        items[:] = [item for item in items if not item.get_closest_marker("sqlite")]


def _skip_for_an_extra(node, report):
    """Where the product asked for an extra, or the test's own code imports a package that is missing."""
    if report.failed and node.config.getoption("--default-install"):
        lacks = re.search(
            r"needs the extra `\w+`|^tests/.*\n.*\nE +ModuleNotFoundError|^tests/.*: ModuleNotFoundError",
            report.longreprtext + report.caplog,
            re.M,
        )
        if lacks:
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, "It needs an extra.")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    _skip_for_an_extra(collector, report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    _skip_for_an_extra(item, report)
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped, which --no-skips forbids: {report.longrepr}"
    return report
