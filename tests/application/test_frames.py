from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic import create_model

from agentreach import Table, tool
from tests.support.tasks import decide

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

AT = datetime(2026, 3, 1, 9, 30, tzinfo=UTC)
ROWS = [
    {
        "id": 2**60 + 1,
        "金额": Decimal("10.5"),
        "at": AT,
        "day": AT.date(),
        "time": time(9),
        "note": "甲",
        "x": 1.5,
    },
    {
        "id": 2,
        "金额": Decimal("2.25"),
        "at": AT,
        "day": date(2026, 3, 2),
        "time": time(10),
        "note": "",
        "x": 2,
    },
    dict.fromkeys(["id", "金额", "at", "day", "time", "note", "x"]),
]


@pytest.fixture
def passed(open_reach):
    """What a parameter of this type gets from a tool that returned this value."""

    async def pass_on(value, hint=Table, written="$r1"):
        got = []

        def take(rows: hint):
            got.append(list(rows) if hint is Table else rows)

        reach = await open_reach(tools=[tool(lambda: value, name="give", risk="L0"), tool(take, risk="L0")])
        session = f"s{len(await reach.tasks())}"
        for name, arguments in [("give", {}), ("take", {"rows": written})]:
            outcome = (await reach.call(name, arguments, session=session)).outcome
            assert outcome.status == "success", outcome.message
        return got[0]

    return pass_on


FIELDS = {"金额": Decimal, "at": datetime, "version": str}


@pytest.mark.parametrize("kind", [dict, make_dataclass("Row", FIELDS.items()), create_model("Row", **FIELDS)])
async def test_rows_keep_their_types_as_objects_and_inside_an_object(passed, kind):
    rows = [{"金额": Decimal(amount), "at": AT, "version": "3.10"} for amount in ("10.50", "2.25")]
    given = [kind(**row) for row in rows]
    assert await passed(given) == rows
    assert await passed({"page": {"items": given}}, written="$r1.page.items") == rows


async def test_a_table_gives_decimals_and_times_their_own_types(passed):
    assert await passed(ROWS) == ROWS
    assert await passed(ROWS, written="$r1[0:2]") == ROWS[:2]
    assert pd.DataFrame(await passed([{"a": Decimal("10.50")}, {"a": 2}]))["a"].sum() == Decimal("12.50")
    stored = Table([{"day": "infinity", "a": "1.0"}], types={"day": "date", "a": "decimal"})
    assert list(stored) == [{"day": "infinity", "a": Decimal(1)}]
    assert list(stored.raw()) == [{"day": "infinity", "a": "1.0"}]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
async def test_rows_come_back_whole_from_a_frame(passed, kind):
    frame = await passed(ROWS, kind)
    assert isinstance(frame, kind)
    assert await passed(frame) == ROWS
    columns = frame.collect() if kind is pl.LazyFrame else frame
    assert columns["金额"].sum() == Decimal("12.75")
    assert list(columns["at"].dt.strftime("%Y"))[:2] == ["2026", "2026"]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
async def test_odd_columns_lose_nothing(passed, kind):
    east = AT.astimezone(timezone(timedelta(hours=8)))
    rows = [
        {"mixed": 1, "json": {"a": 1}, "at": AT, "big": 10**30, "tags": ["a"], "flag": True},
        {"mixed": "x", "json": {"b": "2"}, "at": east, "big": None, "tags": [], "flag": None},
    ]
    assert await passed(await passed(rows, kind)) == rows
    assert list((await passed(kind({"a": [], "b": []}), kind)).columns) == ["a", "b"]
    [frame] = await passed(ROWS, list[kind] | None, ["$r1"])
    assert len(frame) == 3


async def test_the_labels_and_values_of_pandas_are_kept(passed):
    frame = pd.DataFrame(
        {"区域": ["东", "西", "东"], "n": [1, 2, 3], "at": pd.to_datetime(["2026-03-01", None, None])}
    )
    assert await passed(frame.groupby("区域")["n"].sum()) == [{"区域": "东", "n": 4}, {"区域": "西", "n": 2}]
    assert (await passed(frame.groupby("区域").agg({"n": ["min", "max"]})))[0] == {
        "区域": "东",
        "n_min": 1,
        "n_max": 3,
    }
    assert await passed(frame[frame.n == 2]) == [{"区域": "西", "n": 2, "at": None}]
    assert [row["at"] for row in await passed(frame.to_dict("records"))] == [datetime(2026, 3, 1), None, None]
    assert len(await passed({"rows": frame}, written="$r1.rows")) == 3
    assert await passed(pd.DataFrame([[1, 2]], columns=["a", "a"])) == [{"a": 1, "a_2": 2}]


async def test_a_write_and_its_hook_each_get_their_own_frame(open_reach):
    @tool(preview=lambda rows: {"sum": rows.pop("n").sum()})
    async def save(rows: pd.DataFrame) -> pd.DataFrame:
        return rows

    reach = await open_reach(tools=[save])
    task = await reach.call("save", {"rows": pd.DataFrame({"n": [1, 2]})})
    assert task.waits[0].preview == {"sum": 3}
    assert (await decide(reach, task, "approve")).outcome.data == [{"n": 1}, {"n": 2}]
