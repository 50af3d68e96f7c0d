from agentreach.testing import ScriptedModel
from tests.console import conftest


async def test_the_task_and_the_overview_show_an_unknown_cost_as_unknown(open_site, monkeypatch):
    monkeypatch.setattr(conftest, "model", lambda: ScriptedModel("Hello."))
    site = await open_site()
    admin = await site.person()
    task = await site.reach.run("Hello", trigger="restock")
    assert "Cost unknown" in await admin.read(f"/tasks/{task.id}")
    overview = await admin.read("/overview")
    assert "operator unknown" in overview and "restock unknown" in overview
    admin.headers["Accept-Language"] = "zh"
    assert "费用 未知" in await admin.read(f"/tasks/{task.id}")
