import asyncio
import errno
import shutil

import pytest

from agentreach import ToolContext, tool
from agentreach.core.errors import Conflict, ReachError
from agentreach.store.backup import back_up
from agentreach.testing import call
from tests.support.tasks import decide, recorder, until


@tool(risk="L0")
def large(n: int = 0) -> str:
    return f"第{n}" * 30_000


async def test_a_copy_taken_under_load_verifies_and_has_every_result_it_names(open_reach, tmp_path):
    reach = await open_reach(None, [large])
    await reach.call("large")

    async def load():
        for n in range(40):
            await reach.call("large", {"n": n})

    *_, done = await asyncio.gather(load(), load(), back_up(reach.runtime.store, tmp_path / "备份 1"))
    copy = await open_reach(None, [large], store=f"sqlite:///{done.path}")
    shutil.rmtree(reach.runtime.store.folder / "results")
    await copy.resume()
    assert (await copy.verify_audit()).ok
    lines = await copy.tasks()
    assert len(lines) == done.tasks
    for line in lines:
        task = await copy.get(line.id)
        assert (await copy.result(task.id, task.outcome.handle)).value() == large(**task.receipt[0].arguments)
    assert done.path.stat().st_mode & 0o077 == 0


@pytest.mark.sqlite
async def test_restoring_repeats_no_write_that_was_made_after_the_backup(open_reach, tmp_path):
    began, may_end = asyncio.Event(), asyncio.Event()

    @tool(risk="L0")
    async def look(context: ToolContext) -> str:
        with (context.scratch() / "draft").open("a") as draft:
            draft.write("x")
        began.set()
        await may_end.wait()
        return (context.scratch() / "draft").read_text()

    (send, sent), (drop, dropped) = recorder(), recorder("drop", "L2")
    turns, tools = [call("look"), call("send"), "Done."], [look, send, drop]
    reach = await open_reach(turns, tools)
    running, waiting = await reach.submit("Send it."), await reach.call("drop")
    await until(began.is_set)
    done = await back_up(reach.runtime.store, tmp_path / "backup")
    may_end.set()
    await reach.wait(running)
    await decide(reach, waiting, "approve")

    copy = await open_reach(turns, tools, store=f"sqlite:///{done.path}")
    await copy.resume()
    held = [await copy.wait(running), await decide(copy, waiting, "approve")]
    assert [[wait.rule for wait in task.waits] for task in held] == [["restored"]] * done.held
    assert (len(sent), len(dropped)) == (1, 1)
    assert (await back_up(copy.runtime.store, tmp_path / "again")).held == 2
    assert (await decide(copy, held[1], "stop")).status == "cancelled"
    assert (await decide(copy, held[0], "continue")).status == "success"
    assert (await copy.result(running, "$r1")).value() == "xx"
    assert (len(sent), len(dropped)) == (2, 1)
    assert (await copy.verify_audit()).ok


@pytest.mark.sqlite
async def test_a_backup_never_overwrites_and_a_failed_one_leaves_nothing(open_reach, tmp_path, monkeypatch):
    reach = await open_reach(None, [large])
    await reach.call("large")
    store, first = reach.runtime.store, await back_up(reach.runtime.store, tmp_path / "first")
    content = first.path.read_bytes()
    await reach.call("large")
    with pytest.raises(Conflict, match="never overwrites"):
        await back_up(store, tmp_path / "first")
    with pytest.raises(ReachError, match="Cannot back up"):
        await back_up(store, first.path)
    with pytest.raises(ReachError, match="inside the store"):
        await back_up(store, store.folder / "results" / "copy")
    assert first.path.read_bytes() == content

    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", disk_full)
    with pytest.raises(ReachError, match="No space left"):
        await back_up(store, tmp_path / "second")
    assert list((tmp_path / "second").iterdir()) == []
