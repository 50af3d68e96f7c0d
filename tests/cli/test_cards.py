import json

import openpyxl

from agentreach.testing import call
from tests.cli.desk import printed_command, reach, reach_json

COUNTED = """

@tool(risk="L2", preview=lambda: {"before": (HERE / "level").read_text(), "after": "0"})
def empty() -> None:
    effect("empty")
"""


def test_thirty_calls_are_one_line_one_card_and_one_command(desk):
    desk.script([call("pay", to=f"p{n}") for n in range(30)], "Paid.")
    task = reach_json("run", "Pay 他们.", "--as", "buyer", code=3)
    assert reach("waits").stdout.count("pay") == 1
    shown = reach("show", task["waits"][0]["id"], "--as", "lead").stdout
    assert "Pay 他们." in shown and "30 calls" in shown and '"p29"' in shown
    command = printed_command(shown, "approve")
    assert "c99" in reach(*command, "--except", "c2,c99", code=2).stderr
    reach(*command, "--except", "c2，c30")
    assert desk.effects == [f"pay p{n} 1" for n in range(29) if n != 1]


def test_show_takes_the_preview_again_and_its_command_approves_only_that(desk, folder):
    with (folder / "desk_tools.py").open("a") as file:
        file.write(COUNTED)
    (folder / "level").write_text("five")
    task_id = reach_json("call", "empty", code=3)["task_id"]
    (folder / "level").write_text("six")
    shown = reach("show", task_id).stdout
    assert "before: six" in shown
    (folder / "level").write_text("seven")
    assert "has changed" in reach(*printed_command(shown, "approve"), code=1).stderr
    reach(*printed_command(reach("show", task_id).stdout, "approve"))
    assert desk.effects == ["empty"]


def test_the_rows_behind_a_handle_are_paged_and_saved(desk, folder):
    reach("call", "rows", "count=300", "--session", "s", "--as", "buyer")
    shown = reach("call", "archive", "rows=$r1", "--session", "s", "--as", "buyer", code=3).stdout
    command = [*printed_command(shown, "rows"), "--as", "lead"]
    lines = reach(*command, "--offset", "290", "--limit", "3").stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == [290, 291, 292]
    reach(*command, "-o", "all.csv")
    assert (folder / "all.csv").read_text("utf-8").count("'=1+1") == 300
    reach(*command, "--offset", "299", "-o", "last.xlsx")
    assert list(openpyxl.load_workbook(folder / "last.xlsx").active.values)[1:] == [(299, "=1+1", "华东")]


def test_commands_that_load_no_tools_work_under_a_rule_that_names_one(desk, folder):
    desk.script("Done.")
    with (folder / "reach.toml").open("a") as file:
        file.write('\n[[policy.rules]]\ntool = "pay"\nthen = "approve"\napprover_role = "manager"\n')
    reach("keys", "create", "ann", "--role", "manager")
    assert "ann" in reach("keys", "list").stdout
    assert "rule" not in reach("schedules", "list").stderr
    assert "manager" in reach("policy", "explain", "pay", "to=p1").stdout
