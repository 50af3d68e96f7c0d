import itertools

import pytest

pytest.importorskip("procrastinate")

from agentreach.store.postgres import nodes, pubsub
from tests.support import stores


@pytest.fixture
def node(postgresql, open_reach, tmp_path, monkeypatch):
    """Opens a Reach that shares nothing with the others but the database, and never polls it."""
    monkeypatch.setattr(pubsub.PostgresPubSub, "poll_seconds", 4000)
    monkeypatch.setattr("agentreach.dispatch.cluster_worker.POLL_SECONDS", 1000)
    numbers = itertools.count()

    async def open_node(*arguments, **settings):
        (folder := tmp_path / f"machine-{(number := next(numbers))}").mkdir()
        reach = await open_reach(*arguments, **{"store": postgresql, "folder": folder} | settings)
        await stores.listeners(postgresql, "reach", number + 1)
        return reach

    return open_node


@pytest.fixture
def impatient(monkeypatch):
    """For tests in which a node dies or stalls."""
    for name, seconds in {"BEAT_SECONDS": 0.1, "RECONNECT_SECONDS": 0.2, "STALL_SECONDS": 1.5}.items():
        monkeypatch.setattr(nodes, name, seconds)
    monkeypatch.setattr("agentreach.dispatch.cluster_worker.LOOK_SECONDS", 0.1)
