import asyncio
import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Listener
from standardwebhooks import Webhook

from agentreach import ReachError
from agentreach.notify import sender, webhooks
from tests.server.deployment import plan
from tests.support.tasks import recorder, until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver:
    def __init__(self):
        self.got, self.statuses, self.ready = [], [], asyncio.Event()
        self.ready.set()

    async def take(self, request):
        message = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        self.got.append((request.path, request.headers["webhook-id"], message))
        await self.ready.wait()
        return web.Response(
            status=self.statuses.pop(0) if self.statuses else 204, headers={"Location": "/moved"}
        )


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setattr(sender, "LOOK_SECONDS", 0.02)
    receiver, app = Receiver(), web.Application()
    app.router.add_route("*", "/{path:.*}", receiver.take)
    async with Listener(app) as server:
        receiver.host, receiver.url = f"127.0.0.1:{server.port}", str(server.make_url("/hook"))
        receiver.settings = {"webhooks": {"hosts": [receiver.host], "secret": SECRET}}
        yield receiver
        receiver.ready.set()


async def delivery(client, task_id, **wanted):
    async def matching():
        found = await client.fetch(f"/agent/task/{task_id}/webhook")
        return found.items() >= wanted.items() and found

    return await until(matching)


async def test_the_ended_task_is_delivered_signed_and_once(serve, receiver):
    api = await serve(["你好。"], server=receiver.settings)
    request = {"json": {"task": "Go.", "webhook": receiver.url}, "headers": {"Idempotency-Key": "k"}}
    task_id = (await api.admin.post("/agent/reach", **request)).json()["task_id"]
    await delivery(api.admin, task_id, status="delivered")
    await api.admin.post("/agent/reach", **request)
    assert await delivery(api.admin, task_id) == {"status": "delivered", "attempts": 1, "last_error": None}
    ((_, _, message),) = receiver.got
    assert (message["type"], message["data"]) == ("task.ended", await api.admin.outcome(task_id))


async def test_only_configured_hosts_are_taken(serve, receiver):
    api = await serve(["Hello."], server=receiver.settings)
    for url in ("http://other.test/", f"http://user@{receiver.host}/", f"ftp://{receiver.host}/", "hook", ""):
        response = await api.admin.post("/agent/reach", json={"task": "Go.", "webhook": url})
        assert (response.status_code, receiver.host in response.json()["message"]) == (400, True)
    assert await api.reach.tasks() == []


async def test_a_failure_is_retried_later_under_the_same_id_and_no_redirect_is_followed(
    serve, receiver, clock
):
    receiver.statuses = [500, 307]
    api = await serve(tools=[recorder()[0]], server=receiver.settings)
    task_id = (await api.admin.call("send", webhook=receiver.url))["task_id"]
    await delivery(api.admin, task_id, attempts=1, last_error="The receiver answered 500.")
    clock.advance(6)
    await delivery(api.admin, task_id, attempts=2, last_error="The receiver answered 307.")
    clock.advance(6)
    await asyncio.sleep(0.1)
    assert len(receiver.got) == 2
    clock.advance(30)
    await delivery(api.admin, task_id, status="delivered")
    assert [got[:2] for got in receiver.got] == [("/hook", f"msg_{task_id}")] * 3


@pytest.mark.parametrize(("statuses", "attempts"), [([410], 1), ([500] * 5, 3)])
async def test_delivery_is_given_up_on_410_or_after_the_last_retry(
    serve, receiver, monkeypatch, statuses, attempts
):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", (0, 0))
    receiver.statuses = list(statuses)
    api = await serve(["Hello."], server=receiver.settings)
    failed = await delivery(api.admin, await api.admin.submit(webhook=receiver.url), status="failed")
    assert failed["attempts"] == len(receiver.got) == attempts


async def test_a_task_that_ends_elsewhere_is_delivered_by_one_of_the_servers(serve, open_reach, receiver):
    api, _ = [await serve(tools=[recorder("delete", "L2")[0]], server=receiver.settings) for _ in range(2)]
    task_id = (await api.admin.call("delete", webhook=receiver.url))["task_id"]
    await asyncio.sleep(0.1)
    assert receiver.got == []
    await (await open_reach()).cancel(task_id)
    await delivery(api.admin, task_id, status="delivered")
    assert [message["data"]["status"] for _, _, message in receiver.got] == ["cancelled"]


@pytest.mark.parametrize("way", ["run", "call", "run_sequence"])
async def test_a_program_that_does_not_serve_sends_before_it_closes(new_reach, receiver, way):
    asked = {"run": "Go.", "call": "send", "run_sequence": [{"tool_name": "send", "parameters": {}}]}[way]
    async with new_reach(["你好。"], [recorder()[0]], server=receiver.settings) as reach:
        task = await getattr(reach, way)(asked, webhook=receiver.url)
    assert [message["data"]["task_id"] for _, _, message in receiver.got] == [task.id]


async def test_python_refuses_a_webhook_that_could_not_be_sent(open_reach, receiver):
    for settings, fix in (({}, "Webhooks are off"), (receiver.settings, receiver.host)):
        reach = await open_reach(["Hello."], server=settings)
        with pytest.raises(ReachError, match=fix):
            await reach.run("Go.", webhook="https://other.test/")
        assert await reach.tasks() == []


@pytest.mark.parametrize("seconds", [6, -365 * 86400])
async def test_resume_sends_what_an_earlier_program_left(new_reach, receiver, clock, seconds):
    receiver.statuses = [500]
    async with new_reach(["Hello."], server=receiver.settings) as reach:
        await reach.run("Go.", webhook=receiver.url)
    clock.advance(seconds)
    async with new_reach(server=receiver.settings) as reach:
        await reach.resume()
    assert len(receiver.got) == 2


@pytest.mark.sqlite
async def test_a_delivery_survives_a_kill_right_after_the_end(deployment, serve, receiver, clock):
    deployment.configure(f'[server.webhooks]\nhosts = ["{receiver.host}"]\nsecret = "{SECRET}"')
    process, client = await deployment.serve()
    receiver.ready.clear()
    task_id = await client.submit(plan("pay a"), webhook=receiver.url)
    await until(lambda: receiver.got)
    process.kill()
    await process.wait()
    receiver.ready.set()
    clock.advance(21)
    api = await serve(server=receiver.settings)
    assert (await delivery(api.admin, task_id, status="delivered"))["attempts"] == 2
    assert receiver.got[0] == receiver.got[1]
