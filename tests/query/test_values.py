"""What goes into a query comes out of it unchanged."""

import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest

from agentreach import Table
from agentreach.results.statistics import Column

SHANGHAI = timezone(timedelta(hours=8))


def awkward_rows(count):
    dice = random.Random(7)
    return [
        {
            "id": dice.randrange(-(2**63), 2**63),
            "huge": dice.randrange(10**37),
            "vast": dice.randrange(10**60),
            "ratio": dice.random() * 10.0 ** dice.randrange(-300, 300),
            "price": Decimal(dice.randrange(10**24)).scaleb(-4),
            "paid": dice.choice([True, False, None]),
            "day": date(2026, 1, 1) + timedelta(dice.randrange(400)),
            "opens": time(9, 30, 0, dice.randrange(10**6)),
            "local": datetime(2026, 3, 1) + timedelta(microseconds=dice.randrange(10**12)),
            "zoned": datetime(2026, 3, 1, tzinfo=SHANGHAI) + timedelta(seconds=dice.randrange(10**6)),
            "备注": "".join(dice.choices("华东 '\"\\\n\0\u2028😀$r1", k=dice.randrange(6))),
            "code": dice.choice(["007", "1e3", "2026-01-01", "null", ""]),
            "lines": [{"sku": 2**70, "share": dice.random()}],
            "nothing": None,
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize("count", [3, 100, 3000], ids=["in the journal", "in a row", "in a file"])
async def test_every_value_and_type_survives_select_star(desk, count):
    given = await desk.store(awkward_rows(count))
    selected = await desk.result("SELECT * FROM r1")
    assert selected.value() == given.value()
    assert selected.stored.columns == given.stored.columns


async def test_long_integers_and_decimals_are_compared_and_added_exactly(desk):
    await desk.store(
        [
            {"id": 2**53 + 1, "big": 2**64 + 1, "price": Decimal("12345678901234567.01"), "odd": 2**53 + 1},
            {"id": 2**53, "big": 2**64, "price": Decimal("1E-7"), "odd": 0.5},
        ]
    )
    sql = f"FROM r1 SELECT sum(big) a, sum(price) b, sum(odd) c, count_if(id = {2**53}) d, list(price) e"
    assert await desk.rows(sql) == [
        {
            "a": 2**65 + 1,
            "b": "12345678901234567.0100001",
            "c": "9007199254740993.5",
            "d": 1,
            "e": ["12345678901234567.0100000", 1e-7],
        }
    ]


async def test_what_no_sql_type_holds_exactly_stays_text(desk):
    rows = [
        {
            "n": "1.5",
            "d": "1" * 30 + "." + "1" * 30,
            "t": "2026-01-01T00:00:00.123456789",
            "day": "2026-02-30",
        }
    ]
    declared = {"n": "integer", "d": "decimal", "t": "datetime", "day": "date"}
    await desk.store(Table(rows, list(declared), declared))
    assert await desk.rows("FROM r1") == rows


async def test_mixed_and_missing_fields_lose_nothing(desk):
    rows = [{"qty": 9, "ref": 5}] * 4000 + [{"qty": "10", "ref": "007"}, {"ref": True, "late": "是"}, {}]
    await desk.store(rows)
    sql = "SELECT max(qty) most, count(*) n, max(late) late, list_sort(list(DISTINCT ref)) refs FROM r1"
    assert await desk.rows(sql) == [{"most": 10, "n": 4003, "late": "是", "refs": ["007", "5", "true", None]}]


@pytest.mark.parametrize("as_stored", [lambda moment: moment, datetime.isoformat], ids=["typed", "text"])
async def test_a_day_begins_where_the_data_says(desk, monkeypatch, as_stored):
    monkeypatch.setenv("TZ", "America/Chicago")
    moment = datetime(2026, 3, 1, 0, 15, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    await desk.store([{"placed": as_stored(moment), "synced": moment.astimezone(UTC)}])
    sql = "SELECT date_trunc('day', placed::TIMESTAMPTZ) AS day, placed::TIMESTAMPTZ = synced AS same FROM r1"
    assert await desk.rows(sql) == [{"day": "2026-03-01T00:00:00+05:30", "same": True}]


async def test_times_of_several_zones_are_ordered_as_instants(desk):
    await desk.store(
        [{"t": datetime(2026, 3, 1, 1, tzinfo=UTC)}, {"t": datetime(2026, 3, 1, 8, tzinfo=SHANGHAI)}]
    )
    assert (await desk.ask("FROM r1 ORDER BY t", timezone="UTC")).outcome.data == [
        {"t": "2026-03-01T00:00:00Z"},
        {"t": "2026-03-01T01:00:00Z"},
    ]


async def test_where_the_data_is_in_utc_a_day_begins_where_the_task_says(desk):
    await desk.store([{"t": datetime(2026, 2, 28, 17, tzinfo=UTC)}])
    task = await desk.ask("SELECT t::DATE AS day FROM r1", timezone="Asia/Shanghai")
    assert task.outcome.data == [{"day": "2026-03-01"}]


async def test_numbers_in_a_text_column_are_not_ranked_by_their_letters_unasked(desk):
    await desk.store(
        [{"k": k, "金额": it, "code": f"0{k}"} for k, it in enumerate(["¥9", "¥1,000", "20", "待定"])]
    )
    for sql in (
        "FROM r1 ORDER BY 金额 DESC LIMIT 1",
        "SELECT k, 金额 FROM r1 ORDER BY 2",
        "SELECT 金额 AS v FROM r1 ORDER BY v",
        "SELECT max(r1.金额) AS 金额 FROM r1",
        "SELECT arg_max(k, 金额) FROM r1",
        "SELECT rank() OVER (ORDER BY 金额) FROM r1",
        "FROM r1 WHERE 金额 >= '10'",
        "FROM r1 ORDER BY replace(金额, '¥', '') DESC",
        "SELECT 金额, k FROM r1 ORDER BY ALL",
    ):
        assert '"¥1,000" would rank below "¥9"' in await desk.refusal(sql, "bad_query")
    for sql, first in {
        "SELECT k, TRY_CAST(translate(金额, '¥,', '') AS DOUBLE) AS 金额 FROM r1 ORDER BY 金额 DESC": 1,
        "FROM r1 ORDER BY 金额::VARCHAR": 2,
        "FROM r1 WHERE 金额 <> '待定' ORDER BY code DESC": 2,
        f"SELECT {'+'.join('k' * 400)} AS k FROM r1": 0,
    }.items():
        assert (await desk.rows(sql))[0]["k"] == first


@pytest.mark.parametrize(
    "texts",
    [
        ["$9.00", "$100.00", "TBD", "ask", "none yet"],
        ["USD 9", "USD 100", "TBD"],
        ["９万", "１００万", "TBD"],
        ["3件", "10件", "TBD"],
        ["9 kg", "100 KG", "TBD"],
        ["9元/斤", "100元/斤", "TBD"],
        ["9"] * 10_000 + ["100", "TBD"],
    ],
)
async def test_no_spelling_of_an_amount_is_ranked_by_letters(desk, texts):
    await desk.store([{"v": it} for it in texts])
    assert '"TBD", which is not a number' in await desk.refusal("SELECT max(v) FROM r1", "bad_query")


def test_a_summary_gives_no_largest_amount_by_letters():
    column = Column()
    column.add(["$9.00", "$100.00", "#bad"], measure=True)
    assert column.describe("v", 3) == {"type": "text"}


async def test_decimals_that_span_over_38_digits_stay_numbers(desk):
    await desk.store([{"v": Decimal(it)} for it in ("0.04", "3.2e-45", "0.9")])
    assert await desk.rows("SELECT max(v) AS a, min(v) AS b FROM r1") == [{"a": 0.9, "b": 3.2e-45}]


async def test_arithmetic_on_long_decimals_is_exact_where_it_fits_and_never_fails(desk):
    long = Decimal("1234.1234567890123456")
    await desk.store([{"v": Decimal("0.1")}] * 3000 + [{"v": long}])
    assert await desk.rows("SELECT sum(v) AS s, sum(v) AS s FROM r1") == [
        dict.fromkeys(("s", "s_2"), str(long + 300))
    ]
    for power in (2, 3):
        rows = await desk.rows(f"SELECT max({' * '.join('v' * power)}) AS p FROM r1")
        assert rows == [{"p": pytest.approx(float(long) ** power)}]


async def test_odd_and_colliding_column_names_each_keep_their_values(desk):
    names = [
        "Name",
        "name",
        "NAME",
        "",
        " ",
        'say "hi"',
        "a.b",
        "a/b~",
        "金额（元）",
        "select",
        "r2",
        "0",
        "*",
        "a\0b",
    ]
    row = {name: number for number, name in enumerate(names)}
    await desk.store([row], [{"name": 1, "team": "ops"}])
    assert await desk.rows("FROM r1") == [row]
    sql = 'SELECT r1."name", "Name", "", "金额（元）", team FROM r1 JOIN r2 USING ("name") WHERE "NAME" = 2'
    assert await desk.rows(sql) == [{"name": 1, "Name": 0, "": 3, "金额（元）": 8, "team": "ops"}]
    message = await desk.refusal("SELECT name FROM r1", "bad_query")
    assert '"Name" BIGINT, "name" BIGINT' in message and "⟨" not in message


async def test_a_join_keeps_both_columns_of_one_name(desk):
    await desk.store([{"id": 1, "id_2": 5}], [{"id": 2}])
    assert await desk.rows("FROM r1, r2") == [{"id": 1, "id_2": 5, "id_3": 2}]


async def test_values_that_only_sql_has_come_out_exact(desk):
    sql = (
        "SELECT INTERVAL 1 MONTH a, TIMESTAMP_NS '2026-01-01 00:00:00.123456789' b, 'infinity'::DATE c, "
        "1 / 0 d, 0.1::FLOAT e, {'k': [1]} f, 'a'::BLOB g"
    )
    assert await desk.rows(sql) == [
        {
            "a": "1 month",
            "b": "2026-01-01 00:00:00.123456789",
            "c": "infinity",
            "d": None,
            "e": 0.1,
            "f": {"k": [1]},
            "g": "a",
        }
    ]


async def test_empty_tables_can_be_counted_and_summed(desk):
    await desk.store(Table([], ["amount", "region"]), [], Table([], ["amount"], {"amount": "decimal"}))
    sql = """SELECT sum(amount) a, (SELECT count(*) FROM r2) b, (SELECT sum(amount) FROM r3) c
             FROM r1 WHERE region = 'x';"""
    assert await desk.rows(sql) == [{"a": None, "b": 0, "c": None}]
    assert list((await desk.result("FROM r1")).stored.columns) == ["amount", "region"]
