from contextlib import asynccontextmanager

import pytest

from tests.gateway.serving import LEGACY, MODERN, serving


@pytest.fixture(params=[MODERN, LEGACY])
def era(request):
    return request.param


@pytest.fixture
def gateway(new_reach, era):
    """Serves the tools. A test that uses it runs once for each protocol era."""

    @asynccontextmanager
    async def serve(*tools, **settings):
        async with serving(
            new_reach(None, tools, routing={"keywords_only": True}, **settings), era
        ) as served:
            yield served

    return serve
