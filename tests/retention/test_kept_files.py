"""What lies beside the journal goes wherever it goes: attached files, kept values and the search index."""

import pytest

from agentreach import ToolContext, tool
from agentreach.store.backup import back_up
from agentreach.store.copying import move_to_postgresql
from agentreach.store.retention import prune
from agentreach.testing import call

REQUEST = "Reprice. " + "Take care. " * 30 + "ZANZIBAR"


@pytest.mark.sqlite
async def test_they_survive_a_move_and_a_backup_and_leave_with_a_prune(
    new_reach, tmp_path, clock, postgresql
):
    restored = []

    def put_back(context: ToolContext) -> None:
        restored.append(context.kept.read_bytes())

    @tool(risk="L1", undo=put_back)
    def reprice(context: ToolContext) -> None:
        context.keep(b"old zanzibar prices")

    rules = {"policy": {"rules": [{"tool": "reprice", "then": "confirm"}]}}
    async with new_reach([call("reprice"), "Done."], [reprice], store="sqlite:///old.db", **rules) as reach:
        task = await reach.run(REQUEST, files=[("a.txt", b"zanzibar list")])
        await reach.settle(task.waits[0].id, "approve")
        assert (await reach.wait(task.id)).status == "success"
        assert len(await reach.tasks(text="zanzibar")) == 1
    await move_to_postgresql("sqlite:///old.db", tmp_path, postgresql)
    async with new_reach(None, [reprice], store=postgresql) as reach:
        await back_up(reach.runtime.store, tmp_path / "copy")

    async with new_reach(None, [reprice], store="sqlite:///copy/reach.db") as reach:
        assert [it.id for it in await reach.tasks(text="zanzibar")] == [task.id]
        assert (await reach.result(task.id, "$r1")).file().read_bytes() == b"zanzibar list"
        await reach.undo(task.id)
        assert restored == [b"old zanzibar prices"]
        clock.advance(7200)
        await prune(reach.runtime.store, reach.settings.app, 1)
    left = [it for it in (tmp_path / "copy").rglob("*") if it.is_file()]
    assert [it for it in left if b"zanzibar" in it.read_bytes().lower()] == []
