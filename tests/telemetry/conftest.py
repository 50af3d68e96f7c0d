import pytest

from agentreach import telemetry


@pytest.fixture
def observed(open_reach):
    async def open_observed(*arguments, **settings):
        reach = await open_reach(*arguments, **settings)
        if not any(isinstance(watcher, telemetry._Observer) for watcher in reach.runtime.store.watchers):
            telemetry.observe(reach.runtime.store)
        return reach

    return open_observed
