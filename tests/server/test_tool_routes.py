import pytest

from agentreach.testing import call
from tests.registry.shop import plain, shop, versions

ORDER = {"name": "crm/查订单", "description": "Get an order.", "url": "https://api.example.com/orders"}
EVERY_SCOPE = ["read", "run", "settle", "admin"]


@pytest.fixture
async def api(serve):
    tools = [*shop(book_room={"result": []}), *versions(1, 2), plain("map", requires=["get_stock"])]
    settings = {"routing": {"keywords_only": True}, "registry": {"hosts": ["api.example.com"]}}
    return await serve([call("book_room"), call("create_ticket"), "Done."], tools, **settings)


async def post(client, path, status=200, **body):
    response = await client.post(f"/agent/tools{path}", json=body or None)
    assert response.status_code == status, response.text
    return response.json()


async def test_an_admin_takes_a_tool_through_its_life(api):
    admin = api.admin
    assert (await post(admin, "", **ORDER))["risk"] == "L0"
    assert ORDER["name"] in [tool["name"] for tool in await admin.every("/agent/tools")]
    assert (await post(admin, "/crm/查订单/describe", description="查询订单"))["edited"]
    assert not (await post(admin, "/crm/查订单/disable"))["enabled"]
    assert (await admin.call(ORDER["name"]))["code"] == "tool_disabled"
    assert (await post(admin, "/crm%2F查订单/enable"))["enabled"]

    await post(admin, "/get_price/release", version="2", percent=100)
    assert (await admin.call("get_price"))["data"] == "v2"
    assert (await post(admin, "/get_price/promote"))["version"] == "2"
    await post(admin, "/get_price/rollback")
    assert (await admin.call("get_price"))["data"] == "v1"
    changes = await admin.fetch("/agent/tools/-/changes", tool="get_price")
    assert [change["after"]["stable"] for change in changes] == ["1", "2", "1"]


async def test_mistakes_get_their_status(api):
    await post(api.admin, "", 400, **ORDER | {"url": "https://other.example.com/"})
    await post(api.admin, "", 409, **ORDER | {"name": "get_stock"})
    await post(api.admin, "/nothing/disable", 404)
    await post(api.admin, "/get_price/release", 400, version="2", percent=0)
    await post(api.admin, "/get_price/rollback", 409)
    await post(api.admin, "/-/eval", 400, requests=[{"request": "stock"}])
    await post(api.admin, "/-/eval", 400, requests=[])


async def test_a_change_takes_both_the_admin_scope_and_the_admin_role(api):
    for who in (await api.user("buyer", scopes=EVERY_SCOPE), await api.user("agent", roles=["admin"])):
        await post(who, "", 403, **ORDER)
        await post(who, "/get_price/describe", 403, description="New.")
        await post(who, "/get_price/release", 403, version="2", percent=5)
        await post(who, "/-/corrections", 403, tools=["get_stock"], request="anything")
        for action in ("enable", "disable", "promote", "rollback"):
            await post(who, f"/get_price/{action}", 403)
    assert await api.admin.fetch("/agent/tools/-/changes") == []


async def test_reports_are_for_auditors(api):
    auditor, buyer = await api.user("audit", roles=["auditor"]), await api.user("buyer")
    assert (await auditor.fetch("/agent/tools/map"))["name"] == "map"
    assert "t1 --> t2" in (await auditor.fetch("/agent/tools/-/map"))["mermaid"]
    assert (await auditor.fetch("/agent/tools/-/lint"))[0]["fix"]
    assert len(await auditor.fetch("/agent/tools/-/all")) == 15
    requests = [{"request": "printer", "tools": ["create_ticket"]}]
    scores = await post(auditor, "/-/eval", requests=requests, descriptions={"create_ticket": "Printers."})
    assert (scores["current"]["recall"], scores["reworded"]["recall"]) == (0, 1)
    for path in ("map", "-/map", "-/lint", "-/all", "-/changes"):
        assert (await buyer.get(f"/agent/tools/{path}")).status_code == 403


async def test_a_user_sees_and_corrects_their_own_wrong_picks_alone(api):
    buyer, seller = await api.user("buyer"), await api.user("seller")
    task = await buyer.run("打印机着火了")
    [pick] = (await buyer.fetch("/agent/tools/-/stats", days=1))["wrong_picks"]
    assert (pick["request"], pick["picked"]) == ("打印机着火了", "book_room")
    assert (await seller.fetch("/agent/tools/-/stats"))["wrong_picks"] == []

    await post(seller, "/-/corrections", 404, tools=["send_mail"], task_id=task["task_id"])
    await post(buyer, "/-/corrections", tools=["send_mail"], task_id=task["task_id"])
    found = await seller.fetch("/agent/tools/-/find", request="打印机着了", k=1)
    assert [tool["name"] for tool in found["tools"]] == ["send_mail"]
    assert "火" not in str(found)


async def test_a_change_that_is_stale_or_repeated_gives_409(api):
    admin = api.admin
    seen = (await admin.fetch("/agent/tools/get_price"))["revision"]
    assert (await post(admin, "/get_price/describe", description="A.", draft=True, seen=seen))[
        "version"
    ] == "1"
    await post(admin, "/get_price/describe", 409, description="B.", seen=seen)
    await post(admin, "/get_price/promote", version="1-edit1")
    await post(admin, "/get_price/rollback", to="1")
    await post(admin, "/get_price/rollback", 409, to="1")


async def test_a_tool_is_tried_and_deleted_and_a_correction_is_removed(api):
    admin = api.admin
    assert [it["tool"] for it in (await post(admin, "/map/try", dry_run=False))["receipt"]] == [
        "get_stock",
        "map",
    ]
    await post(admin, "", **ORDER)
    await post(admin, "/-/corrections", tools=["map"], request="where")
    [correction] = await admin.fetch("/agent/tools/-/corrections")
    for path in (ORDER["name"], f"-/corrections/{correction['id']}"):
        assert [(await admin.delete(f"/agent/tools/{path}")).status_code for _ in range(2)] == [200, 404]
