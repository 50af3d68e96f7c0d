import asyncio
import os
import zlib
from functools import cache

import pytest
from aiohttp import web

from agentreach import Tool
from agentreach.routing.router import Router
from agentreach.search.settings import RoutingSettings

SHOP = {
    "check_stock": "Check how many units of a product are in the warehouse.",
    "get_product_info": "Get a product's name, price and description.",
    "query_orders": "Query orders by region and date.",
    "refund_order": "Refund an order to the customer.",
    "track_shipment": "Track the shipment of an order.",
    "send_email": "Send an email to a recipient.",
    "export_excel": "Export rows to an Excel file.",
    "get_weather": "Get the weather forecast for a city.",
    "translate_text": "Translate text into another language.",
    "create_meeting": "Create a meeting in the calendar.",
    "restart_server": "Restart a server.",
    "convert_currency": "Convert an amount between currencies.",
}


@pytest.fixture
def make_tools():
    return lambda described, **contract: [
        Tool(name=name, description=text, handler=dict, **contract) for name, text in described.items()
    ]


@pytest.fixture
def shop(make_tools):
    return make_tools(SHOP)


@pytest.fixture
def by_keywords():
    return Router(RoutingSettings(keywords_only=True))


@pytest.fixture(scope="session")
def default_settings(tmp_path_factory):
    """The default models, from the hub."""
    settings = RoutingSettings(cache=tmp_path_factory.mktemp("routing"), wait_seconds=150)
    settings.require_extra("Searching by meaning")
    router = Router(settings)
    asyncio.run(router.rank("ping", [Tool(name="ping", handler=dict)]))
    if "unavailable" in router.method and not os.environ.get("CI"):
        pytest.skip(router.method)
    return settings


@pytest.fixture(scope="session")
def load_once(default_settings):
    """A model keeps nothing of what it reads, and takes a second to load."""
    from agentreach.search.local import LocalEmbeddingModel

    return cache(LocalEmbeddingModel)


@pytest.fixture
def by_meaning(default_settings, load_once, monkeypatch):
    monkeypatch.setattr("agentreach.search.local.LocalEmbeddingModel", load_once)
    return Router(default_settings)


class Embeddings:
    """An OpenAI-compatible endpoint whose vectors count words. It takes "parcel" to mean "shipment"."""

    def __init__(self):
        self.texts, self.keys = [], set()
        self.size, self.reply = 256, None

    async def answer(self, request):
        texts = (await request.json())["input"]
        self.texts += texts
        self.keys.add(request.headers.get("Authorization"))
        if self.reply:
            return self.reply()
        data = [{"index": at, "embedding": self.vector(text)} for at, text in enumerate(texts)]
        return web.json_response({"data": data[::-1]})

    def vector(self, text):
        vector = [0] * self.size
        for word in text.lower().replace("parcel", "shipment").split():
            vector[zlib.crc32(word.encode()) % self.size] += 1
        return vector


@pytest.fixture
async def endpoint(tmp_path):
    embeddings = Embeddings()
    app = web.Application()
    app.router.add_post("/v1/embeddings", embeddings.answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    embeddings.settings = RoutingSettings(base_url=url, model="words", api_key="sk-secret", cache=tmp_path)
    yield embeddings
    await runner.cleanup()
