"""A request's files become handles."""

import io
import os
import time

import pytest

from agentreach import File, ReachError, tool
from agentreach.core.errors import KeyReused, TooLarge
from agentreach.dispatch import uploads
from agentreach.store import retention
from agentreach.store.backup import back_up
from agentreach.store.retention import prune
from agentreach.testing import call


@tool(risk="L0")
def peek(file: File) -> dict:
    """Give a file's name and content."""
    return {"name": file.name, "text": file.read_bytes().decode()}


def stored_files(reach):
    return [it for it in reach.runtime.store.files.root.rglob("*") if it.is_file()]


async def test_each_kind_of_upload_is_told_to_the_model_and_reaches_a_tool(open_reach, tmp_path):
    (path := tmp_path / "库存.csv").write_text("one")
    given = [path, str(path), File(path, "other.txt"), ("b.json", b"four"), ("c", io.BytesIO(b"five!"))]
    reach = await open_reach([[call("peek", file=f"$r{n}") for n in range(1, 6)], "Seen."], [peek])
    task_id = await reach.submit("Look.", files=given)
    path.unlink()
    task = await reach.wait(task_id)
    assert [(await reach.result(task_id, it.handle)).value() for it in task.receipt] == [
        {"name": "库存.csv", "text": "one"},
        {"name": "库存.csv", "text": "one"},
        {"name": "other.txt", "text": "one"},
        {"name": "b.json", "text": "four"},
        {"name": "c", "text": "five!"},
    ]
    told = reach.runtime.model().requests[0].messages[0].text
    assert '{"handle":"$r1","file":"库存.csv","type":"text/csv","bytes":3}' in told


async def test_an_attached_file_is_found_by_its_name_unless_a_shared_one_is_meant(open_reach, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/库存.txt").write_text("shared")
    paths = ["库存.txt", "/path/to/库存.txt", "docs/库存.txt", "twice.txt"]
    script = [[call("read_file", path=path) for path in paths], "Seen."]
    reach = await open_reach(script, connectors={"docs": {"type": "files", "folders": ["docs"]}})
    task = await reach.run(
        "Look.", files=[("库存.txt", b"attached"), ("twice.txt", b"1"), ("twice.txt", b"2")]
    )
    assert [it.summary for it in task.receipt[:3]] == ["attached", "attached", "shared"]
    assert task.receipt[3].code == "file_not_found"


async def test_a_session_numbers_its_files_in_turn_and_keeps_them_to_itself(open_reach):
    look = [call("peek", file="$r1"), call("peek", file="$r2")]
    reach = await open_reach(["Noted.", look, "Seen."], [peek])
    await reach.run("Keep.", files=[("a", b"first")], session="s", principal="ann")
    task = await reach.run("Look.", files=[("b", b"second")], session="s", principal="ann")
    assert ["first" in task.receipt[0].summary, "second" in task.receipt[1].summary] == [True, True]
    for other in ({"session": "s", "principal": "bob"}, {"session": "t", "principal": "ann"}):
        assert (await reach.call("peek", {"file": "$r1"}, **other)).error["code"] == "unknown_handle"


async def test_a_resent_request_is_compared_with_its_files(open_reach):
    reach = await open_reach(["Noted."])
    first = await reach.run("Keep.", files=[("a", b"1")], idempotency_key="k")
    assert await reach.submit("Keep.", files=[("a", b"1")], idempotency_key="k") == first.id
    for other in ([("a", b"2")], [("b", b"1")], []):
        with pytest.raises(KeyReused):
            await reach.submit("Keep.", files=other, idempotency_key="k")
    assert len(stored_files(reach)) == 1


@pytest.mark.parametrize(
    ("files", "error", "says"),
    [
        ([("a", b"")] * 21, TooLarge, "at most 20 files"),
        ([("a", b"x" * 600_000)] * 2, TooLarge, "1 MB in all"),
        ([("a", b"x"), "missing.csv"], ReachError, 'no file "missing.csv"'),
        (["."], ReachError, "no file"),
        ("a.csv", ReachError, "is a list"),
        ([b"no name"], ReachError, "is a list"),
        ([("a", io.StringIO("text"))], ReachError, "is a list"),
    ],
)
async def test_a_refused_request_leaves_nothing(open_reach, monkeypatch, files, error, says):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 2**20)
    reach = await open_reach(["Noted."])
    with pytest.raises(error, match=says):
        await reach.submit("Keep.", files=files)
    assert (await reach.tasks(), stored_files(reach)) == ([], [])


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("../../报价 (1).xlsx", "报价 (1).xlsx"),
        ("C:\\Users\\ann\\a.csv", "a.csv"),
        ("a\r\nBcc: b\0.txt", "a Bcc: b_u0000.txt"),
        ("bill\u202efdp.exe", "bill_u202efdp.exe"),
        ("..", "file"),
        ("表" * 300 + ".csv", "表" * 52 + "…" + "表" * 12 + ".csv"),
    ],
)
def test_a_name_becomes_one_short_line(given, kept):
    assert uploads.plain_name(given) == kept


async def test_a_sheet_is_read_and_queried_with_no_connector(open_reach, tmp_path):
    (tmp_path / "secret.txt").write_text("no")
    turn = [
        call("query_result", sql='SELECT sum("数量") AS n FROM r1'),
        call("read_table", path="$r1"),
        call("read_file", path=str(tmp_path / "secret.txt")),
    ]
    reach = await open_reach([turn, "Read."])
    task = await reach.run("Add up.", files=[("库存.csv", "品名,数量\n茶,3\n米,4\n".encode())])
    assert [it.code for it in task.receipt] == ["ok", "ok", "path_denied"]
    assert (await reach.result(task.id, "$r2")).value() == [{"n": 7}]
    assert {it.code for it in (await reach.run("Add up.")).receipt[1:]} == {"unknown_tool"}


@pytest.mark.parametrize(("to", "status"), [("boss@example.com", "success"), ("x@example.net", "waiting")])
async def test_a_file_names_no_destination_but_its_request_does(open_reach, to, status):
    @tool(risk="L1", destinations=["to"])
    def forward(to: str, file: File) -> None:
        """Send a file on."""

    reach = await open_reach([call("forward", to=to, file="$r1"), "Fine."], [forward])
    task = await reach.run("Send it to boss@example.com", files=[("to x@example.net", b"x@example.net")])
    assert task.status == status
    assert (await reach.runtime.store.load(task.id)).outside_text


async def test_files_are_backed_up_and_pruned_with_their_task(open_reach, clock, tmp_path):
    reach = await open_reach(["Noted."])
    store = reach.runtime.store
    await reach.run("Keep.", files=[("a", b"kept")])
    await back_up(store, tmp_path / "copy")
    assert [it.read_bytes() for it in tmp_path.glob("copy/*/results/*/*")] == [b"kept"]
    for name, age in (("crashed", 90_000), ("arriving", 0)):
        (path := store.files.folder(name) / "f1-00").parent.mkdir()
        path.touch()
        os.utime(path, (time.time() - age,) * 2)
    clock.advance(10)
    await prune(store, reach.settings.app, 1)
    assert [it.parent.name for it in stored_files(reach)] == ["arriving"]


async def test_files_that_a_lost_machine_left_in_postgresql_are_pruned(open_reach, postgresql, monkeypatch):
    reach = await open_reach(["Noted."], store=postgresql)
    store = reach.runtime.store
    task = await reach.run("Keep.", files=[("a", b"kept")])
    (path := store.files.folder("crashed") / "f1-00").parent.mkdir()
    path.write_bytes(b"left")
    store.files.share(path)
    path.unlink()
    for age, left in ((60, {task.id, "crashed"}), (0, {task.id})):
        monkeypatch.setattr(retention, "_YOUNG_UPLOAD_SECONDS", age)
        await prune(store, reach.settings.app, 1000)
        assert {it.parent.name for it in store.files.fetch_all(store.folder / "copy")} == left


@pytest.mark.parametrize("name", ["search_file", "search_attached_file"])
async def test_an_attached_log_is_searched(open_reach, tmp_path, name):
    connectors = {} if name == "search_file" else {"docs": {"type": "files", "folders": [tmp_path]}}
    turn = [call(name, path="$r1", text="失败"), call(name, path="$r1", limit=1)]
    reach = await open_reach([turn, "Read."], connectors=connectors)
    task = await reach.run("Look.", files=[("app.log.1", "ok\n支付失败\nlast\n".encode())])
    found, end = [(await reach.result(task.id, it)).value() for it in ("$r2", "$r3")]
    assert (found["last_matches"], end) == ([{"line": 2, "text": "支付失败"}], "last")
    assert {it.code for it in (await reach.run("Look.", files=[("a.csv", b"a")])).receipt} == {"unknown_tool"}
