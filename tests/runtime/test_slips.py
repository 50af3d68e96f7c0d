"""What the runtime does about the slips of a weak model."""

from agentreach import File, Table, Tool, tool
from agentreach.testing import call
from tests.support.tasks import recorder, told


@tool(risk="L0")
def list_orders(region: str | None = None) -> str:
    return region or "all"


async def test_an_optional_field_is_shown_with_its_null_and_takes_it(open_reach):
    """A server that holds a reply to the schema would make the model pick a value in place of null."""
    reach = await open_reach([call("list_orders", region=None), "Finished."], [list_orders])
    await reach.run("Go.")
    assert reach.runtime.model().requests[0].tools[0].parameters["properties"] == {
        "region": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}
    }
    assert told(reach)[0]["data"] == "all"


async def test_arguments_inside_the_frame_of_a_schema_are_taken_out_unless_it_is_a_field(open_reach):
    schema = {"type": "object", "properties": {"properties": {"type": "object"}}}
    style, runs = recorder("style", "L0", parameters=schema)
    calls = [
        call("list_orders", properties={}),
        call("list_orders", arguments={"region": "East"}),
        call("list_orders", properties={"colour": "red"}),
        call("style", properties={}),
    ]
    reach = await open_reach([calls, "Finished."], [list_orders, style])
    await reach.run("Go.")
    assert [it.get("data") or it["code"] for it in told(reach)] == ["all", "East", "param_error", "ok"]
    assert runs == [{"properties": {}}]


async def test_a_call_that_comes_too_early_is_told_so_and_not_that_its_handle_is_missing(open_reach):
    export, _ = recorder("export", requires=["list_orders"])
    reach = await open_reach([call("export", rows="$r1"), "Finished."], [list_orders, export])
    assert (await reach.run("Go.")).receipt[0].code == "prerequisite_missing"


async def test_tables_by_name_take_handles(open_reach):
    @tool(risk="L0")
    def count(sheets: dict[str, Table]) -> dict[str, int]:
        return {name: len(rows) for name, rows in sheets.items()}

    get = Tool(name="get", handler=lambda: [{"n": n} for n in range(900)], risk="L0")
    script = [call("get"), call("count", sheets={"华东": "$r1", "own": [{"n": 1}]}), "Finished."]
    reach = await open_reach(script, [get, count])
    await reach.run("Go.")
    assert told(reach)[1]["data"] == {"华东": 900, "own": 1}


async def test_a_file_name_that_two_folders_hold_is_never_guessed(open_reach, tmp_path):
    @tool(risk="L0")
    def read(file: File) -> str:
        return file.read_bytes().decode()

    for name in ("sales", "wages"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "march.csv").write_text(name)
    reach = await open_reach(tools=[read], folders=["sales", "wages"])
    assert "is in several folders" in (await reach.call("read", {"file": "march.csv"})).outcome.message
    assert (await reach.call("read", {"file": "wages/march.csv"})).result == "wages"
