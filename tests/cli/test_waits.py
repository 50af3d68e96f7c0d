import pytest

from agentreach.testing import call
from tests.cli.desk import printed_command, reach, reach_json


def waiting(*words):
    return reach_json(*words, code=3)["task_id"]


def test_without_a_terminal_the_task_waits_and_the_printed_command_finishes_it(desk):
    desk.script(call("pay", to="ops"), "Paid.")
    shown = reach("run", "Pay ops.", "--as", "buyer", code=3).stdout
    assert desk.effects == []
    command = printed_command(shown, "approve")
    assert command[1] == reach_json("waits")[0]["id"]
    assert "approved by buyer" in reach(*command).stdout
    assert "already settled" in reach(*command, code=1).stderr
    assert desk.effects == ["pay ops 1"]


def test_an_approval_shows_every_argument_in_full_and_no_line_can_pass_for_one(desk):
    long = "长" * 5000 + "end\n  amount: 1"
    shown = reach("call", "pay", f"to={long}", "amount=900", code=3).stdout
    assert "长" * 5000 + "end\n    │   amount: 1\n  amount: 900" in shown


def test_yes_answers_approvals_and_nothing_else(desk):
    desk.script(call("pay", to="ops"), call("notify", text="lost"), "Done.")
    task = reach_json("run", "Go.", "--yes", code=3)
    assert [wait["kind"] for wait in task["waits"]] == ["outcome"]
    assert reach_json("settle", task["task_id"], "done")["status"] == "success"
    assert desk.effects == ["pay ops 1", "notify lost"]


def test_yes_gives_no_right_that_the_person_lacks(desk):
    result = reach("call", "ship", f"ids={list(range(101))}", "--yes", "--as", "buyer", code=3)
    assert 'needs the role "approver"' in result.stderr
    assert desk.effects == []
    reach(*printed_command(result.stdout, "approve"), "--as", "lead")
    assert len(desk.effects) == 1


def test_an_edit_is_checked_and_a_bad_one_leaves_the_wait_open(desk):
    task_id = waiting("call", "pay", "to=ops", "amount=5")
    assert "still open" in reach("approve", task_id, "amount=lots", code=2).stderr
    reach("approve", task_id, "amount=3")
    assert desk.effects == ["pay ops 3"]


def test_editing_the_rest_of_a_batch_does_not_repeat_its_first_part(desk):
    task_id = waiting("call", "ship", "ids=[1,2,3]")
    reach("approve", task_id, "--part", "2", code=3)
    reach("approve", task_id, "carrier=rail")
    assert desk.effects == ["ship [1, 2] post", "ship [3] rail"]


@pytest.mark.parametrize(("rows", "first"), [("$r1", 2), ("$r1[?id > `9`]", 12)])
def test_the_rest_of_a_large_batch_behind_a_handle_can_be_edited(desk, rows, first):
    reach("call", "rows", "count=300", "--session", "s")
    task_id = waiting("call", "archive", f"rows={rows}", "--session", "s")
    reach("approve", task_id, "--part", "2", "--as", "lead", code=3)
    reach("approve", task_id, "shelf=b", "--as", "lead")
    assert desk.effects[1:] == [f"archive {300 - first} from {first} on b"]


def test_the_model_reads_the_reason_for_a_denial(desk):
    desk.script(call("pay", to="ops"), "It was refused.")
    assert reach("deny", waiting("run", "Pay."), "太贵了").stdout.startswith("It was refused.")
    assert "太贵了" in desk.provider.requests[-1]["messages"][-1]["content"]
    assert desk.effects == []


def test_a_task_with_several_waits_must_be_named_by_wait(desk):
    desk.script([call("pay", to="a"), call("pay", to="b")])
    refusal = reach("approve", waiting("run", "Pay both."), code=2).stderr
    assert [wait["id"] in refusal for wait in reach_json("waits")] == [True, True]


def test_an_answer_to_a_question_stays_text(desk):
    desk.script(call("ask_user", question="Which order?"), "Thanks.")
    task_id = waiting("run", "Find it.")
    reach("settle", task_id, "answer", "1.10")
    assert reach_json("result", task_id, "r1") == "1.10"


def test_stopping_at_a_takeover_exits_with_4(desk):
    desk.script(call("stock", sku="a"))
    reach("settle", waiting("run", "Go.", "--max-rounds", "1"), "stop", code=4)


def test_a_decision_is_kept_when_the_model_cannot_be_loaded(desk):
    desk.script(call("pay", to="ops"), "Paid.")
    task_id = waiting("run", "Pay ops.")
    result = reach("approve", task_id, "--model", "anthropic:keyless", code=2)
    assert "is stored" in result.stderr
    assert f"reach resume {task_id}" in result.stdout
    assert [task["result"] for task in reach_json("resume")] == ["Paid."]
    assert desk.effects == ["pay ops 1"]


def test_cancel_ends_a_waiting_task_and_leaves_an_ended_one(desk):
    assert reach_json("cancel", waiting("call", "pay", "to=ops"))["status"] == "cancelled"
    assert "already ended" in reach("cancel", reach_json("call", "stock", "sku=a")["task_id"], code=1).stdout
    assert reach_json("waits") == []


def test_undo_lists_what_it_cannot_undo(desk):
    desk.script(call("notify", text="hi"), call("pay", to="ops"), "Done.")
    task_id = reach_json("run", "Go.", "--yes")["task_id"]
    assert "Cannot be undone:\n  c1  notify" in reach("undo", task_id, "--yes").stdout
    assert reach_json("undo", task_id, code=1)["task"] is None
    assert desk.effects == ["notify hi", "pay ops 1", "unpay ops"]


def test_a_wait_and_an_error_are_told_in_the_locales_language_and_json_stays_english(desk, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "zh_CN")
    shown = reach("call", "pay", "to=ops", code=3).stdout
    assert "需要审批：pay" in shown and "这是敏感操作" in shown and "下一步" in shown
    assert reach_json("waits")[0]["reason"] == "This is a sensitive action, so it needs confirmation."
    assert "没有任务“0123”" in reach("show", "0123", code=2).stderr
