"""What a model learns before and after a change, so that it wastes neither a turn nor an approval."""

from agentreach import Principal
from tests.connectors.test_sql_rows import SERIAL, done, on_sqlite
from tests.connectors.test_sql_servers import reach_on, shop, submit  # noqa: F401

# ruff: noqa: F811


async def test_a_change_that_must_fail_asks_nobody_and_one_that_works_gives_its_rows(shop, reach_on):
    shop.run(
        f"CREATE TABLE 货品 (id {SERIAL[shop.engine]}, 名称 varchar(4) NOT NULL, "
        "n int NOT NULL DEFAULT 3, twice int GENERATED ALWAYS AS (n * 2) STORED)"
    )
    reach = await reach_on(shop.url, allow_changes=True)
    described = {it.name: it.description for it in reach.tools()}
    assert "货品 needs 名称; fills id, n; computes twice" in described["submit_db_change"].replace('"', "")
    assert "On INSERT" not in described["run_sql_query"]

    task = await done(reach, submit(reach, "INSERT INTO 货品 (名称) VALUES ('茶')"))
    assert task.result == {"rows_changed": 1, "first_rows": [{"id": 1, "名称": "茶", "n": 3, "twice": 6}]}
    doomed = {
        "INSERT INTO 货品 (n) VALUES (1)": "名称 needs a value",
        "INSERT INTO 货品 (n) SELECT id FROM buyers": "名称 needs a value",
        "UPDATE 货品 SET n = NULL": "n needs a value",
        "UPDATE 货品 SET twice = 8": "computes twice",
        "INSERT INTO buyers (id) VALUES (8), (7)": "id is 7",
    }
    if shop.engine != "sqlite":  # which enforces no length
        doomed["UPDATE 货品 SET 名称 = '西湖龙井茶'"] = "at most 4"
    for sql, problem in doomed.items():
        task = await submit(reach, sql)
        assert not task.waits and problem in task.outcome.message, sql


@on_sqlite
async def test_the_rows_of_a_change_are_few_and_hold_nothing_masked(shop, reach_on):
    reach = await reach_on(shop.url, allow_changes=True, masked={"orders.amount": ["hr"]})
    task = await done(reach, submit(reach, "UPDATE orders SET buyer = 7 WHERE id <= 20"))
    rows = task.result["first_rows"]
    assert len(rows) == 10 and "amount" not in rows[0]
    task = await done(reach, submit(reach, "UPDATE orders SET 地区 = amount WHERE id = 1"))
    assert task.result == {"rows_changed": 1}


@on_sqlite
async def test_the_model_is_told_what_is_masked_for_this_user(shop, reach_on):
    reach = await reach_on(shop.url, ["Hi.", "Hi."], masked={"orders.amount": ["hr"]})
    for roles, is_masked in ((["hr"], False), (["sales"], True)):
        await reach.run("Hello.", principal=Principal("li", roles))
        described = reach.runtime.model().requests[-1].tools[0].description
        assert described.endswith("Masked for this user: orders.amount.") == is_masked
