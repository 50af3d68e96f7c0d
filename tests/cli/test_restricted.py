from agentreach.testing import call
from tests.cli.desk import reach, reach_json

RESTRICTED = """
from agentreach import ToolContext


@tool(risk="L0")
def phone(context: ToolContext) -> str:
    context.restrict_to("support")
    return "13800001111"
"""


def test_an_auditor_who_approves_still_gets_the_card_of_a_restricted_task(desk, folder):
    with (folder / "desk_tools.py").open("a") as file:
        file.write(RESTRICTED)
    config = folder / "reach.toml"
    config.write_text(config.read_text().replace('["approver"]', '["approver", "auditor"]'))
    desk.script(call("phone"), call("pay", to="ann"), "Paid.")
    task_id = reach_json("run", "Pay ann.", "--as", "buyer", code=3)["task_id"]
    shown = reach("show", task_id, "--as", "lead").stdout
    assert "reach approve" in shown and "13800001111" not in shown
    assert "support" in reach("result", task_id, "r1", "--as", "lead", code=1).stderr
