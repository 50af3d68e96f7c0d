from contextlib import AsyncExitStack

import pytest

from tests.chat.feishu_stand_in import FeishuStandIn
from tests.chat.office import settings_for

STAND_INS = [
    FeishuStandIn,
]


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr("agentreach.notify.sender.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("agentreach.notify.sender._REST_SECONDS", 0.005)
    monkeypatch.setattr("agentreach.chat.queues._LOOK_SECONDS", 0.05)


@pytest.fixture(params=STAND_INS, ids=lambda it: it.name)
async def chat(request):
    """A platform, with the people of tests/chat/office.py."""
    async with request.param().serving() as stand_in:
        yield stand_in


@pytest.fixture
async def serve(chat, new_reach):
    """Opens a Reach that serves, with one bot. `bot` adds to that bot's table."""
    async with AsyncExitStack() as stack:

        async def open_serving(model=None, tools=(), bot=None, **settings):
            reach = new_reach(model, tools, **settings_for(chat, bot) | settings)
            await stack.enter_async_context(reach)
            reach.serve()
            await chat.connection()
            return reach

        yield open_serving
