import pytest

from agentreach import Conflict, NotAllowed, NotFound, Principal
from agentreach.store.retention import prune
from agentreach.testing import call
from tests.registry.shop import found, manager, plain, shop

REQUEST = "where is my package"
BUYER = Principal("buyer")


def tools():
    return [
        *shop(track_parcel={"description": "Says where my package is. Track a package."}),
        plain("get_shipment", description="Get where a package was shipped."),
        plain("get_delivery_status", description="Get the state of a delivery."),
    ]


async def test_a_correction_stays_first_until_it_is_removed(open_reach, clock):
    reach, other = await open_reach([call("track_parcel"), "Done."], tools()), await open_reach(None, tools())
    assert await found(other, REQUEST, 1) == ["track_parcel"]
    made = await manager(reach).correct("get_delivery_status", request=REQUEST)
    for number in range(6):
        await manager(reach).correct("get_delivery_status", request=f"other {number}")
        await reach.run(REQUEST)
        clock.advance(3601)
    for each in (other, await open_reach(None, tools())):
        for text in (REQUEST, "Where is  my package?"):
            assert (await found(each, text, 2)) == ["get_delivery_status", "track_parcel"]
    listed = await manager(other).corrections()
    assert (len(listed), listed[-1]) == (7, made)
    await manager(reach).uncorrect(made.id)
    assert await found(other, REQUEST, 1) == ["track_parcel"]
    with pytest.raises(NotFound, match="removed already"):
        await manager(reach).uncorrect(made.id)


async def test_a_correction_outlives_its_task_and_opens_no_tool(open_reach, clock):
    reach = await open_reach([call("get_delivery_status"), "Done."], tools())
    await manager(reach).correct("get_delivery_status", task_id=(await reach.run(REQUEST)).id)
    clock.advance(86400)
    await prune(reach.runtime.store, "default", 60)
    await reach.run(REQUEST)
    assert await found(await open_reach(None, tools()), REQUEST, 1) == ["get_delivery_status"]
    assert [it.request for it in await manager(reach).corrections()] == [None]
    await manager(reach).disable("get_delivery_status")
    assert "get_delivery_status" not in await found(reach, REQUEST, 20)


async def test_only_its_author_and_an_admin_overturn_a_correction(open_reach):
    reach = await open_reach(["Done."], tools())
    registry, seller = manager(reach), Principal("seller")
    own, others = [await reach.run(REQUEST, principal=it) for it in (BUYER, seller)]
    made = await registry.correct("get_shipment", task_id=own.id, by=BUYER)
    assert await registry.corrections(principal=seller) == []
    for attempt, error in [
        (registry.correct("track_parcel", task_id=others.id, by=seller), Conflict),
        (registry.uncorrect(made.id, by=seller), NotFound),
        (registry.uncorrect(made.id, by=Principal("audit", ("auditor",))), NotAllowed),
    ]:
        with pytest.raises(error):
            await attempt
    assert await registry.uncorrect(made.id, by=BUYER) == made
