"""Two `reach serve` processes on one PostgreSQL store, in folders of their own, as behind a load balancer."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.console.browsing import form_of, tree
from tests.console.conftest import Person, words
from tests.console.test_conversations import PNG, upload
from tests.server.deployment import ADMIN_TOKEN, TOOLS, Deployment, plan
from tests.support.tasks import until

pytest.importorskip("lxml")

ORDERS = """

@tool(risk="L0")
async def orders(what: str) -> list[dict]:
    return [{"id": number, "note": f"{what}-{number}" * 10} for number in range(20_000)]
"""


@pytest.fixture
async def servers(tmp_path, postgresql):
    """For each server: its process, and a browser that shares its cookies with the other's."""
    async with AsyncExitStack() as stack:

        async def start(name):
            (folder := tmp_path / name).mkdir()
            deployment = await stack.enter_async_context(Deployment(folder, lambda url, _: url).open())
            deployment.write_tools(TOOLS + ORDERS)
            deployment.configure(f'store = "{postgresql}"\npublic_url = "http://reach.example.com"')
            process, url = await deployment.serve()
            person = Person(base_url=url, follow_redirects=True, trust_env=False, timeout=60)
            return process, await stack.enter_async_context(person)

        (process, one), (_, other) = await start("one"), await start("other")
        other.cookies = one.cookies.jar
        yield process, one, other


async def showing(person, path, text):
    async def look():
        page = await person.get(path)
        return text in words(page) and page

    return await until(look)


async def test_what_begins_on_one_server_goes_on_on_the_other(servers, tmp_path):
    process, one, other = servers
    await one.sign_in(ADMIN_TOKEN)
    form = form_of(await other.get("/ask"), "/ask") | {"request": plan("orders east", "close shop")}
    files = [("图.png", PNG), ("big.txt", b"line\n" * 400_000)]
    sent = await asyncio.gather(*(upload(person, files, **form) for person in (one, other)))
    (conversation,) = {page.url.path for page in sent}
    card = await showing(other, conversation, "Approve")
    (link,) = {it.action for it in tree(card).forms if it.action.startswith("/inbox/")}
    approval = form_of(card, link) | {"decision": "approve"}
    pressed = await asyncio.gather(*(person.post(link, data=approval) for person in (one, other)))
    assert sorted("not done again" in words(page) for page in pressed) == [False, True]
    await showing(one, conversation, "Over.")
    assert [file.read_text() for file in tmp_path.glob("*/effects")] == ["close shop\n"]

    task = conversation.replace("/ask/", "/tasks/")
    for person in (one, other):
        assert (await person.get(f"{task}/results/r1/image")).content == PNG
        assert (await person.get(f"{task}/results/r2")).content == files[1][1]
        rows = (await person.get(f"{task}/results/r3", params={"format": "csv"})).text.splitlines()
        assert (len(rows), rows[-1]) == (20_001, "19999," + "east-19999" * 10)
        call = tree(await person.get(task)).xpath(f"//@href[starts-with(., '{task}/calls/')]")[0]
        assert "east-19999" in await person.read(call, page=400)

    cookie = "; ".join(map("=".join, one.cookies.items()))
    await one.send_form("/sign-out")
    assert (await other.get("/tasks", headers={"cookie": cookie})).url.path == "/sign-in"
    await one.sign_in(ADMIN_TOKEN)
    process.kill()
    await process.wait()
    assert "Over." in await other.read(conversation)
