import asyncio
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest
from aiohttp import web
from pydantic import ValidationError

from agentreach.routing.examples import Example
from agentreach.routing.router import Router
from agentreach.search import embedding, local
from agentreach.search.embedding import VectorCache
from agentreach.search.settings import RoutingSettings


async def first(router, request, tools):
    return (await router.rank(request, tools, k=1))[0].name


async def test_an_endpoint_gives_the_meaning(endpoint, shop):
    router = Router(endpoint.settings)
    assert await first(router, "parcel", shop) == "track_shipment"
    assert endpoint.keys == {"Bearer sk-secret"}
    assert router.method == "keywords and meaning (words)"


async def test_concurrent_first_searches_index_once_and_report_progress(endpoint, shop, monkeypatch):
    monkeypatch.setattr(embedding, "CHUNK", 10)
    progress = []
    router = Router(endpoint.settings, lambda done, total: progress.append((done, total)))
    assert set(await asyncio.gather(*(first(router, "parcel", shop) for _ in range(8)))) == {"track_shipment"}
    assert progress == [(0, 24), (10, 24), (20, 24), (24, 24)]
    assert endpoint.texts.count("Restart a server.") == 1


async def test_after_a_restart_only_an_edited_text_is_embedded_and_it_takes_effect(endpoint, shop):
    await first(Router(endpoint.settings), "refund", shop)
    router = Router(endpoint.settings)
    endpoint.texts.clear()
    await first(router, "refund", shop)
    edited = [replace(shop[0], description="Count zebras."), *shop[1:]]
    assert await first(router, "zebras", edited[::-1]) == "check_stock"
    assert endpoint.texts == ["size", "refund", "Count zebras.", "zebras"]


async def test_learning_embeds_only_the_new_example(endpoint, shop):
    router = Router(endpoint.settings)
    await router.learn([Example("old words", "send_email")])
    await first(router, "refund", shop)
    endpoint.texts.clear()
    await router.learn([Example("new words", "send_email")])
    assert endpoint.texts == ["new words"]


async def test_a_cancelled_first_search_leaves_its_work_to_the_next(endpoint, shop, monkeypatch):
    monkeypatch.setattr(embedding, "CHUNK", 10)
    router = Router(endpoint.settings, lambda done, total: done == 10 and search.cancel())
    search = asyncio.create_task(first(router, "parcel", shop))
    await asyncio.wait([search])
    assert search.cancelled()
    assert await first(router, "parcel", shop) == "track_shipment"
    assert endpoint.texts.count("check stock") == 1


async def test_another_model_behind_the_same_name_is_not_mixed_with_the_cache(endpoint, shop):
    await first(Router(endpoint.settings), "parcel", shop)
    endpoint.size = 300
    assert await first(Router(endpoint.settings), "parcel", shop) == "track_shipment"


@pytest.mark.parametrize(
    "reply",
    [
        lambda: web.Response(status=401, text="Wrong key sk-secret"),
        lambda: web.Response(text="<html>"),
        lambda: web.json_response({"data": []}),
    ],
)
async def test_a_failing_endpoint_means_keywords_one_warning_and_a_later_retry(
    endpoint, shop, caplog, monkeypatch, reply
):
    monkeypatch.setattr(embedding, "RETRY_SECONDS", 0)
    router, endpoint.reply = Router(endpoint.settings), reply
    assert [await first(router, "refund", shop) for _ in range(3)] == ["refund_order"] * 3
    assert router.method.startswith("keywords only: words is unavailable")
    assert caplog.text.count("keywords only") == 1
    assert "sk-secret" not in caplog.text + router.method
    endpoint.reply = None
    assert await first(router, "parcel", shop) == "track_shipment"
    assert router.method == "keywords and meaning (words)"


async def test_a_failing_endpoint_is_left_alone_for_a_while(endpoint, shop):
    router, endpoint.reply = Router(endpoint.settings), lambda: web.Response(status=503)
    for _ in range(3):
        await first(router, "refund", shop)
    assert len(endpoint.texts) == 1


async def test_a_damaged_cache_is_reported_and_search_goes_on(endpoint, shop, caplog):
    await first(Router(endpoint.settings), "parcel", shop)
    [file] = endpoint.settings.cache.glob("*.db")
    file.write_bytes(b"not a database" * 100)
    assert await first(Router(endpoint.settings), "parcel", shop) == "track_shipment"
    assert caplog.text.count("cannot be saved") == 1


def test_processes_share_a_cache(tmp_path):
    cache = VectorCache(tmp_path / "new" / "vectors.db")
    batches = [{f"text {n + at}": b"%d" % (n + at) for at in range(600)} for n in range(0, 3000, 300)]
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        list(pool.map(cache.put, batches))
    assert cache.get([f"text {n}" for n in range(4000)]) == {f"text {n}": b"%d" % n for n in range(3300)}


async def test_a_slow_download_means_keywords_until_it_ends(shop, tmp_path, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(local, "_download", lambda name: ended.wait() and tmp_path)
    router = Router(RoutingSettings(cache=tmp_path, wait_seconds=0.05))
    assert await first(router, "refund", shop) == "refund_order"
    assert "still loading" in router.method
    ended.set()


def test_a_hub_that_never_answers_means_keywords(tmp_path):
    script = """
import asyncio, sys
from agentreach import Tool
from agentreach.search.settings import RoutingSettings
assert "numpy" not in sys.modules
from agentreach.routing.router import Router
assert not {"onnxruntime", "bm25s", "huggingface_hub"} & sys.modules.keys()
from agentreach.search import local
local.HUB_SECONDS = 0.1
router = Router(RoutingSettings(cache=sys.argv[1]))
tools = [Tool(name=name, handler=dict) for name in ["ping", "refund"]]
print(asyncio.run(router.rank("refund", tools))[0].name, router.method)
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        run = subprocess.run(
            [sys.executable, "-c", script, tmp_path], env=os.environ | hub, capture_output=True, text=True
        )
    assert run.stdout.startswith("refund keywords only"), run.stderr
    assert "HF_ENDPOINT" in run.stdout and "still loading" not in run.stdout


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"base_url": "http://example.com/v1"}, "needs a model"),
        ({"api_key": "sk-secret"}, "needs a base_url"),
        ({"modle": "x"}, "modle"),
    ],
)
def test_incomplete_settings_are_refused(given, message):
    with pytest.raises(ValidationError, match=message) as refused:
        RoutingSettings(**given)
    assert "sk-secret" not in str(refused.value)
