import asyncio
import json
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import File, ReachError, ToolContext, tool
from agentreach.testing import call
from agentreach.triggers.cloud_events import from_request, parse_event
from tests.support.tasks import until
from tests.triggers.shop import ANY_EVENT, data_of, event, looking

BINARY = {"ce-specversion": "1.0", "ce-type": "stock.low", "ce-source": "erp"}


async def test_an_event_counts_once_in_whichever_form_it_comes(serve):
    settings, runs = looking()
    sender = await (await serve(**settings)).user("erp", roles=["emitter"])
    structured = await sender.post(
        "/agent/events",
        content="\ufeff" + json.dumps(event("单-1", data={"库存": 3})),
        headers={"content-type": "application/cloudevents+json; charset=utf-8"},
    )
    binary = await sender.post("/agent/events", json={"库存": 3}, headers=BINARY | {"ce-id": quote("单-1")})
    batch = await sender.post("/agent/events", json=[event("单-1"), event(2, data=2), event(2, data=2)])
    assert binary.json() == batch.json()[0] == structured.json() | {"duplicate": True}
    assert [it["duplicate"] for it in batch.json()] == [True, False, True]
    await until(lambda: len(runs) == 2)
    assert sorted(data_of(runs), key=str) == [2, {"库存": 3}]


async def test_a_binary_event_s_body_is_json_text_or_bytes(serve):
    settings, runs = looking()
    api = await serve(**settings)
    bodies = {
        "text/plain; charset=gbk": "库存 12".encode("gbk"),
        "application/x-www-form-urlencoded": b'{"by": "curl -d"}',
        "image/png": b"\x89PNG",
    }
    for count, (label, body) in enumerate(bodies.items(), 1):
        await api.admin.post(
            "/agent/events", content=body, headers=BINARY | {"ce-id": label, "content-type": label}
        )
        await until(lambda count=count: len(runs) == count)
    assert data_of(runs) == ["库存 12", {"by": "curl -d"}, None]
    assert runs[2]["what"]["data_base64"] == "iVBORw=="


async def test_a_wrong_event_is_refused_with_its_place_and_nothing_of_its_batch_is_stored(serve):
    api = await serve(**looking()[0])
    for body, message in [
        (json.dumps([event(1), {"type": "a", "source": "b"}]), "`id` - at `$[1]`"),
        (json.dumps([event(1)] * 1001), "Split it"),
        ("{'id': 1}", "not valid JSON"),
        ('{"id": "库存"}'.encode("gbk"), "UTF-8"),
    ]:
        response = await api.admin.post("/agent/events", content=body)
        assert response.status_code == 400 and message in response.json()["message"]
    assert await api.reach.tasks() == []


@given(
    st.dictionaries(
        st.sampled_from(["content-type", "ce-id", "ce-type", "ce-source", "ce-specversion"]),
        st.text(st.characters(codec="latin-1"))
        | st.sampled_from(["text/plain; charset=hex", "text/plain; charset=utf-16", "a/json", "1.0"]),
    ),
    st.binary() | st.just(b"[" * 5000),
)
def test_any_request_is_an_event_or_a_clear_error(headers, body):
    with suppress(ReachError):
        assert parse_event(from_request(headers, body)).id


async def test_a_full_queue_answers_429_and_the_batch_sent_again_completes(serve):
    gate = asyncio.Event()

    async def slowly(_):
        await gate.wait()
        return "Finished."

    api = await serve(["", slowly], triggers=ANY_EVENT, server={"concurrency": 1, "queue_size": 2})
    batch = [event(number) for number in range(5)]
    full = await api.admin.post("/agent/events", json=batch)
    assert (full.status_code, full.headers["retry-after"]) == (429, "1")
    assert (await api.admin.post("/agent/events", json=batch[0])).json()["duplicate"]
    gate.set()

    async def is_taken():
        return (await api.admin.post("/agent/events", json=batch)).status_code == 200

    await until(is_taken)
    assert len(await api.reach.tasks()) == 5


async def test_a_user_makes_previews_lists_and_deletes_a_schedule(serve, clock):
    api = await serve(["Finished."], triggers=ANY_EVENT)
    buyer, timing = await api.user("buyer"), {"cron": "0 9 * * *", "timezone": "Asia/Shanghai"}
    made = (await buyer.post("/agent/schedules", json={"name": "日报", "task": "发日报", **timing})).json()
    assert made["next_runs"][0].endswith("T09:00:00+08:00")
    assert (await buyer.fetch("/agent/schedules/preview", **timing))["items"] == made["next_runs"]
    assert await buyer.every("/agent/schedules") == [made]
    assert [it["name"] for it in await buyer.every("/agent/triggers")] == ["buyer/日报"]
    assert [it["kind"] for it in await api.admin.every("/agent/triggers", limit=1)] == ["event", "schedule"]
    for wrong in ({"roles": ["admin"]}, {"cron": "9 o'clock"}, {"timezone": "../x"}):
        refused = await buyer.post("/agent/schedules", json={"name": "b", "task": "Go.", **timing, **wrong})
        assert refused.status_code == 400
    clock.advance(86400)
    (task,) = await until(lambda: buyer.every("/agent/tasks"))
    assert (task["task"], task["origin"]) == ("发日报", "automatic")
    assert (await buyer.delete("/agent/schedules/buyer/日报")).status_code == 204
    assert await buyer.every("/agent/schedules") == []


@pytest.fixture
async def jobs(serve):
    """A server whose tasks wait for a callback, and a function that starts one."""
    addresses = []

    @tool(risk="L0", callback_seconds=60)
    async def render(context: ToolContext) -> None:
        addresses.append(context.callback_url)

    api = await serve([call("render"), "Finished."], [render], public_url="https://例子.example.com")

    async def start():
        return (await api.admin.run())["task_id"], addresses[-1]

    return api, start


@pytest.mark.parametrize(
    ("body", "value"),
    [({"json": {"视频": 1}}, {"视频": 1}), ({"content": "done"}, "done"), ({}, "")],
)
async def test_a_callback_needs_no_token_and_counts_once(jobs, body, value):
    api, start = jobs
    task_id, address = await start()
    assert (await api.stranger.post(address, **body)).status_code == 200
    assert (await api.admin.outcome(task_id))["status"] == "success"
    assert (await api.stranger.post(address, **body)).status_code == 409
    assert (await api.reach.result(task_id, "$r2")).value() == value


async def test_a_mistyped_broken_or_late_callback_changes_nothing(jobs, clock):
    api, start = jobs
    task_id, address = await start()
    as_json = {"content-type": "application/json"}
    assert (await api.stranger.post(address[:-1], json=1)).status_code == 404
    assert (await api.stranger.post(address, content="{", headers=as_json)).status_code == 400
    assert (await api.stranger.post(address, content="[" * 200)).json()["code"] == "too_deep"
    assert (await api.stranger.post(address, content=b"0" * 9_000_000)).status_code == 413
    assert (await api.stranger.get(address)).status_code == 405
    assert (await api.reach.get(task_id)).status == "waiting"
    clock.advance(61)
    assert (await api.stranger.post(address, json=1)).status_code == 409


async def test_a_link_gives_its_file_as_an_attachment_for_a_day(serve, tmp_path, clock):
    (page := tmp_path / "page").write_text("<script>1</script>")

    @tool(risk="L0")
    def share(context: ToolContext) -> str:
        return context.link_to(File(page, "日报 #1.html"))

    api = await serve(tools=[share], public_url="https://reach.example.com")
    link = (await api.admin.call("share"))["data"]
    response = await api.stranger.get(link)
    assert (response.text, response.headers["content-type"]) == (page.read_text(), "application/octet-stream")
    assert response.headers["content-disposition"].startswith("attachment;")
    assert (await api.stranger.get(link + "l")).status_code == 404
    clock.advance(86401)
    assert "expired" in (await api.stranger.get(link)).json()["message"]
