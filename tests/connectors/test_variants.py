"""What an app has laid down for a tool holds for the tools that can do the same job."""

import sqlite3
from contextlib import closing

import pytest

from agentreach import Principal

ROWS = [{"id": 1, "n": 2}]
CALLS = {
    "write_db_rows": {"table": "t", "mode": "insert", "rows": ROWS},
    "export_workbook": {"sheets": {"s": ROWS}, "filename": "secret"},
    "draw_chart": {"rows": ROWS, "kind": "bar", "x": "id", "y": "n"},
}
ORIGINALS = ["submit_db_change", "export_to_excel"]
MEI = Principal("mei", ())


@pytest.fixture
def start(open_reach, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, n)")
    shop = {"type": "sql", "url": f"sqlite:///{tmp_path}/shop.db", "allow_changes": True}
    out = {"type": "export", "folder": str(tmp_path / "out")}
    return lambda prefix="", **settings: open_reach(
        connectors={"shop": shop | {"prefix": prefix}, "out": out | {"prefix": prefix}}, **settings
    )


async def decisions(reach, prefix=""):
    return [(await reach.explain(prefix + name, it, principal=MEI)).decision for name, it in CALLS.items()]


def overriding(**keys):
    return {"overrides": dict.fromkeys(ORIGINALS, keys)}


def ruling(*rules):
    return {"policy": {"rules": list(rules)}}


def not_the_originals(call):
    return call.tool.name not in ORIGINALS


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (overriding(roles=["dba"]), ["deny"] * 3),
        (overriding(enabled=False), ["deny"] * 3),
        (overriding(needs_approver=True), ["approve"] * 3),
        (overriding(risk="L2"), ["confirm"] * 3),
        (ruling({"tool": ORIGINALS, "then": "approve"}), ["approve"] * 3),
        (ruling({"tool": ORIGINALS, "then": "run"}), ["confirm", "run", "run"]),
        (ruling({"tool": ORIGINALS[0], "when": {"sql": "*salary*"}, "then": "deny"}), ["deny", "run", "run"]),
        (ruling(not_the_originals), ["deny"] * 3),
        (
            {"overrides": {"export_to_excel": {"bounds": {"filename": {"allow": ["export"]}}}}},
            ["confirm", "deny", "deny"],
        ),
        (
            {"overrides": {"submit_db_change": {"enabled": False}, "write_db_rows": {"variant_of": ""}}},
            ["confirm", "run", "run"],
        ),
    ],
)
async def test_a_variant_is_no_way_round_a_limit(start, settings, expected):
    assert await decisions(await start(**settings)) == expected


async def test_it_follows_a_prefixed_original_that_an_admin_switches_off_and_on(start):
    reach = await start("my_")
    await reach.registry.disable("my_submit_db_change")
    assert await decisions(reach, "my_") == ["deny", "run", "run"]
    await reach.registry.enable("my_submit_db_change")
    assert await decisions(reach, "my_") == ["confirm", "run", "run"]
