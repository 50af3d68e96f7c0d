import json
import re
import signal
import subprocess
import sys

import pytest

from agentreach.cli.conversation import Chat
from agentreach.cli.driver import Driver
from agentreach.cli.report import Commands
from agentreach.testing import call
from tests.cli.desk import printed_command, reach, reach_json
from tests.cli.forked import REACH, Forked
from tests.models.providers import Canned
from tests.support.tasks import recorder, until

HOSTILE = "[bold]a[/] [/oops] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m \u202eb"


def test_the_answer_comes_with_its_sources_and_receipt_and_progress_goes_to_stderr(desk):
    desk.script(call("stock", sku="甲"), "库存有 742 件。")
    result = reach("run", "还有", "多少")
    assert result.stdout.startswith("库存有 742 件。")
    assert re.search(r"742 from [a-z ]+ \(c1\)\n", result.stdout)
    assert "c1  Ran stock (sku: 甲): count: 742\n      success  stock, L0, $r1" in result.stdout
    assert "stock sku=甲" in result.stderr
    assert reach_json("tasks")[0]["task"] == "还有 多少"


def test_an_invented_figure_is_sent_back_and_then_listed(desk):
    desk.script(call("stock", sku="a"), "There are 9,999.", "There are 8,888.")
    result = reach("run", "How many?")
    assert "sent back" in result.stderr
    assert "Unverified: 8,888" in result.stdout
    assert "9,999" not in result.stdout


def test_json_is_alone_on_stdout_whatever_the_tools_print(desk):
    desk.script([call("stock", sku="a"), call("child")], "There are 742.")
    command = [REACH, "run", "How many?", "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    out, errors = done.stdout, done.stderr
    task = json.loads(out)
    assert task["result"] == "There are 742."
    assert errors.count("noise from") == 3
    assert reach_json("show", task["task_id"]) == task


def test_text_from_a_model_or_a_tool_is_neither_markup_nor_escapes(desk):
    desk.script(call("echo", text=HOSTILE), call("pay", to=HOSTILE), HOSTILE)
    outputs = [reach("run", HOSTILE, code=3), reach("waits"), reach("tasks"), reach("audit")]
    task_id = reach_json("tasks")[0]["task_id"]
    outputs += [reach("approve", task_id), reach("show", task_id), reach("show", task_id, "--json")]
    for result in outputs:
        assert "[bold]a[/] [/oops] :smile:" in result.output
        assert not set(result.output) & set("\x1b\x07\x9b\u202e")
    assert json.loads(outputs[-1].stdout)["task"] == HOSTILE


def test_a_dry_run_shows_the_write_and_does_not_make_it(desk):
    desk.script(call("pay", to="ops"), "That is the plan.")
    shown = reach("run", "Pay ops.", "--dry-run").stdout
    assert "Would call c1: pay\n  to: ops\nPreview\n  before: owed\n  after: paid" in shown
    assert desk.effects == []


def test_the_options_reach_the_task_and_the_model(desk, folder):
    (folder / "out.json").write_text('\ufeff{"type": "object", "required": ["count"]}', encoding="utf-8")
    desk.script(call("stock", sku="a"), '{"count": 742}')
    options = ["--tool", "stock", "--output", "out.json", "--session", "s", "--as", "buyer"]
    task = json.loads(reach("run", "-", *options, "--json", input="How many?\n").stdout)
    assert (task["task"], task["result"]) == ("How many?", {"count": 742})
    assert (task["session"], task["principal"]) == ("s", "buyer")
    assert desk.provider.requests[0]["tool_choice"]["function"]["name"] == "stock"


def test_a_failed_task_exits_with_1(desk):
    desk.provider.faults.append(Canned(400, {"error": {"message": "No such model."}}))
    assert "No such model." in reach("run", "Hello.", code=1).stdout
    assert "The ledger is closed." in reach("call", "ledger", code=1).stdout


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["run", " "], "The request is empty"),
        (["run", "\udcff"], "cannot be stored"),
        (["run", "x", "--tool", "stok"], 'Did you mean "stock"'),
        (["run", "x", "--model", "gpt"], "does not name its provider"),
        (["run", "x", "--output", "none.json"], "Cannot read none.json"),
        (["run", "x", "--output", "reach.toml"], "not valid JSON"),
        (["run", "x", "--max-rounds", "0"], "--max-rounds"),
        (["run", "x", "--config", "none.toml"], "reach init"),
        (["call", "stok"], 'Did you mean "stock"'),
        (["call", "stock", "a"], "not NAME=VALUE"),
        (["call", "stock", "{'sku': 1}"], "double quotes"),
        (["show", "nothing"], "nothing"),
        (["show", "\udcff"], "not UTF-8"),
        (["approve", "no-thing"], "reach waits"),
        (["audit", "--since", "lately"], "Give a date"),
        (["memory", "erase"], "--all"),
        (["sequence", "run", "daily"], 'No sequence "daily"'),
        (["sequence", "run", '{"tool_name": "stock"}'], "A sequence is a list"),
    ],
)
def test_a_mistake_gets_a_sentence_and_exit_code_2(desk, words, told):
    result = reach(*words, code=2)
    assert told in result.stderr
    assert result.stdout == ""


def test_a_direct_call_takes_pairs_json_or_a_file(desk, folder):
    (folder / "a.json").write_text('{"sku": "7"}')
    for given in ("sku=7", '{"sku": "7"}', "@a.json"):
        assert reach_json("call", "stock", given)["outcome"]["data"] == {"sku": "7", "count": 742}


def test_config_and_json_may_come_before_the_command(desk, folder, monkeypatch):
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    waiting = reach("--config", "../reach.toml", "call", "pay", "to=ops", code=3).stdout
    assert json.loads(reach("--config", "../reach.toml", "--json", "audit", "verify").stdout)["tasks"] == 1
    reach(*printed_command(waiting, "approve"))
    assert desk.effects == ["pay ops 1"]


async def test_ctrl_c_lets_the_write_finish_and_says_how_to_resume(desk, folder):
    desk.script(call("notify", text="slow"), "The notice went out.")
    process = Forked("run", "Notify.")
    await until(lambda: desk.effects, 100)
    process.send_signal(signal.SIGINT)
    assert any("finishes first" in line for line in process.stderr)
    (folder / "go").touch()
    out, _ = process.communicate()
    assert process.returncode == 130
    assert "success  notify, L1" in out
    assert Forked(*printed_command(out, "resume")).communicate()[0].startswith("The notice went out.")
    assert desk.effects == ["notify slow"]


async def test_a_second_ctrl_c_leaves_at_once_and_resume_does_not_repeat_the_write(desk):
    process = Forked("call", "notify", "text=slow")
    await until(lambda: desk.effects, 100)
    process.send_signal(signal.SIGINT)
    assert any("Ctrl-C again" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    process.communicate()
    resuming = Forked("resume")
    assert "Unknown outcome" in resuming.communicate()[0]
    assert resuming.returncode == 3
    assert desk.effects == ["notify slow"]


def test_chat_keeps_one_session_until_told_otherwise(desk):
    desk.script("你好。", "再见。")
    result = reach("chat", input="一\n二\n/tols\n/tools\n/new\n三\n")
    assert [line for line in result.stdout.splitlines() if "。" in line] == ["你好。", "再见。", "你好。"]
    assert 'Did you mean "/tools"' in result.stderr
    assert "Tell the stock." in result.stdout


def test_run_and_chat_take_files(desk, folder):
    (folder / "报价 1.csv").write_text("sku,qty")
    desk.script("Seen.", "Seen.")
    task = json.loads(reach("run", "--file", "报价 1.csv", "--json", "Look.").stdout)
    assert "$r1 报价 1.csv" in reach("show", task["task_id"]).stdout
    result = reach("chat", input="/file none.csv\n/file 报价 1.csv\nLook.\nAnd?\n")
    assert 'no file "none.csv"' in result.stderr
    asked = [it["content"] for it in desk.provider.requests[-1]["messages"] if it["role"] == "user"]
    assert ["报价 1.csv" in it for it in asked] == [True, False]


def test_chat_can_undo_its_last_write(desk):
    desk.script(call("pay", to="ops"), "Paid.")
    reach("chat", "--yes", input="Pay ops.\n/undo\n")
    assert desk.effects == ["pay ops 1", "unpay ops"]


def test_each_undo_in_a_chat_goes_one_task_further_back(desk):
    desk.script(call("pay", to="ops"), "Paid.", call("pay", to="buyer"), "Paid.")
    result = reach("chat", "--yes", input="Pay ops.\nPay the buyer.\n/undo\n/undo\n/undo\n")
    assert desk.effects == ["pay ops 1", "pay buyer 1", "unpay buyer", "unpay ops"]
    assert "nothing that is left to undo" in result.stderr
    assert reach("audit").stdout.count("undo pay") == 2


async def test_chat_recalls_whole_requests_and_no_direct_call(open_reach):
    opened, long = (
        await open_reach(["Noted."], [recorder("look", "L0")[0]]),
        "Do this. " * 30 + "But not that.",
    )
    await opened.run(long)
    await opened.call("look")
    assert await Chat(Driver(opened, Commands()), None).earlier_requests() == [long]


def test_mcp_in_a_folder_with_no_config_says_so_and_leaves_nothing(folder):
    assert "Add --config" in reach("mcp", code=2).stderr
    assert list(folder.iterdir()) == []


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from agentreach.cli.main import app; app(['--help'], standalone_mode=False);"
        "print({'rich', 'pydantic', 'sqlalchemy', 'aiohttp', 'prompt_toolkit', 'asyncio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
    assert reach("--version").stdout.startswith("reach 0.")
