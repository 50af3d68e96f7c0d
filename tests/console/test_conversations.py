"""Ask: one entry for each conversation, with all its turns, files and questions."""

import base64
import re

import pytest

from agentreach import api, tool
from agentreach.demo.script import REQUEST, scripted_model
from agentreach.server.console.pages import ask
from tests.console.conftest import words
from tests.console.shop import plan

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def upload(person, files, **fields):
    return person.post("/ask", data={"csrf": person.csrf, **fields}, files=[("files", it) for it in files])


async def test_a_conversation_is_one_entry_and_each_of_its_turns_can_be_reached(site, admin, monkeypatch):
    monkeypatch.setattr(ask, "TURNS_ON_A_PAGE", 7)
    tasks = [await site.reach.run(plan(f"Reply {it}."), session="s") for it in "abcdefghi"]
    await site.reach.run(plan("Other."), session="t", dry_run=True)
    listed = await admin.get("/ask")
    assert re.search(r"Other.* 1 turn .* Dry run .*Reply a.* 9 turns", words(listed))
    assert listed.text.count('href="/ask/') == 2
    latest = await admin.get(f"/ask/{tasks[-1].id}")
    assert re.findall(r"Answer Reply (\w)", words(latest)) == list("cdefghi")
    assert "2 earlier turns" in words(latest)
    earlier = await admin.read(re.search(r'rel="prev" href="(.*?)"', latest.text)[1])
    assert re.findall(r"Answer Reply (\w)", earlier) == ["a", "b"] and "Later turns" in earlier
    polled = await admin.read(re.search(r'id="live"[^>]* data-address="(.*?)"', latest.text)[1])
    assert re.findall(r"Answer Reply (\w)", polled) == ["i"]


async def test_an_earlier_turn_keeps_its_question_and_its_wait(site, admin):
    asked = await site.reach.run(plan(["ask_user", {"question": "哪个地区？"}], "Fine."), session="s")
    await site.reach.settle(asked.waits[0].id, "answer", "华东")
    await site.reach.wait(asked.id)
    waiting = await site.reach.run(plan(["set_stock", {"quantity": 3}], "Set."), session="s")
    last = await site.reach.run(plan("Hello."), session="s")
    page = await admin.get(f"/ask/{last.id}")
    assert "Question 哪个地区？ 华东" in words(page)
    assert f'action="/inbox/{waiting.waits[0].id}"' in page.text
    assert "3 turns" in (listed := await admin.read("/ask")) and "Waiting" in listed


async def test_uploads_are_shown_in_place_and_only_real_pictures_as_pictures(site, admin):
    files = [("图.png", PNG), ("a.csv", b"x\n1\n"), ("fake.png", b"<svg onload='x'/>")]
    sent = await upload(admin, files, request=plan("Seen."), session="s")
    await site.reach.wait(sent.url.path.removeprefix("/ask/"))
    page = await admin.get(sent.url.path)
    real, fake = [await admin.get(it) for it in re.findall(r'<img class="picture" src="(.*?)"', page.text)]
    assert (real.content, real.headers["content-type"], fake.status_code) == (PNG, "image/png", 404)
    assert (await admin.get(re.search(r'href="([^"]+)">↓ a.csv', page.text)[1])).content == b"x\n1\n"


async def test_a_refused_follow_up_comes_back_in_its_conversation_with_what_was_typed(site, admin):
    first = await site.reach.run(plan("First."), session="s", dry_run=True)
    files = [(f"{it}.txt", b"x") for it in range(21)]
    page = await upload(admin, files, request="请看这些", session="s", task_id=first.id)
    assert page.status_code == 413 and 'name="dry_run" checked' in page.text
    assert re.search(
        r"First\..*at most 20 files.*请看这些 Up to 20 files, 512 MB.*choose the files", words(page)
    )
    assert words(page).count("at most 20 files") == 1 and len(await site.reach.tasks()) == 1


async def test_nobody_lists_or_continues_anothers_conversation_and_only_an_auditor_reads_it(site, admin):
    theirs = await site.reach.run(plan("Private."), session="s", principal="owner")
    other = await site.person("other")
    await other.read(f"/ask/{theirs.id}", 404)
    sent = await other.send_form("/ask", request=plan("Mine."), session="s", task_id=theirs.id)
    assert "Private" not in words(sent) + await other.read("/ask") + await admin.read("/ask")
    read = await admin.get(f"/ask/{theirs.id}")
    assert "but not continue it" in words(read) and "Mine" not in words(read) and "composer" not in read.text


async def test_a_conversation_from_chat_is_marked_and_goes_on_only_there(site, admin):
    session = f"chat.feishu:{'a' * 16}:0"
    task = await site.reach.run(plan("From chat."), session=session)
    assert "Chat · feishu" in await admin.read("/ask")
    assert "composer" not in (await admin.get(f"/ask/{task.id}")).text
    assert "only there" in words(await admin.send_form("/ask", 400, request=plan("More."), session=session))


@pytest.mark.parametrize("earlier", [[], [REQUEST], ["Hello."]])
async def test_the_demos_script_plays_its_request_at_any_turn_and_names_it_otherwise(new_reach, earlier):
    def run_sql_query(sql: str) -> str:
        raise ValueError("The shop is shut.")

    async with new_reach(scripted_model(), [tool(risk="L0")(run_sql_query)]) as reach:
        for request in earlier:
            await reach.run(request, session="s")
        assert REQUEST in (await reach.run("And now?", session="s")).error["message"]
        assert [it.tool for it in (await reach.run(REQUEST, session="s")).receipt] == ["run_sql_query"]
        assert api.conversations.scripted_request(reach) == REQUEST


async def test_the_sign_in_page_names_the_config_and_no_folder_above_it(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site.reach.config_file = tmp_path / "reach-demo" / "reach.toml"
    page = await site.stranger().read("/sign-in")
    assert "--config reach-demo/reach.toml" in page and str(tmp_path) not in page
