import pytest

from tests.cli.conftest import desk, folder
from tests.cli.desk import printed_command, reach, reach_json

__all__ = ["desk", "folder"]

NINE = ("--cron", "0 9 * * *", "--timezone", "Asia/Shanghai")


def test_a_schedule_is_previewed_made_listed_and_deleted(desk):
    runs = reach_json("schedules", "preview", *NINE)
    assert reach("schedules", "preview", *NINE, "--count", "2").stdout.count("09:00:00 +0800") == 2
    assert reach_json("schedules", "create", "日报", "发日报", *NINE, "--as", "buyer")["next_runs"] == runs
    assert "buyer/日报  Every day at 09:00 (Asia/Shanghai)" in reach("schedules", "list").stdout
    assert "Bad hour" in reach("schedules", "create", "b", "Go.", "--cron", "0 25 * * *", code=2).stderr
    reach("schedules", "delete", "buyer/日报")
    assert reach_json("schedules", "list") == []


def test_an_emitted_event_runs_its_task_once(desk):
    done = reach_json("call", "stock", "sku=A1")
    reach("sequence", "save", done["task_id"], "count", "sku=A1")
    desk.add_config(
        '[triggers.restock]\nevent = "stock.*"\nfilter = "left < `10`"\nsequence = "count"\n'
        '[triggers.later]\nevent = "order.paid"\ndebounce_seconds = 5\ntask = "Thank them."'
    )
    assert "success  Sequence count" in reach("emit", "stock.low", "left=3", "--id", "1").stdout
    assert reach_json("emit", "stock.low", "left=3", "--id", "1")["duplicate"]
    assert "No trigger wants" in reach("emit", "stock.low", "left=30").stdout
    assert "later holds the event" in reach("emit", "order.paid").stdout
    made = reach_json("schedules", "create", "c", *NINE, "--sequence", "count", "--parameter", "sku=200")
    assert made["timing"]["parameters"] == {"sku": "200"}
    listed = reach("triggers", "list").stdout
    assert "stock.* if left < `10`" in listed and "operator/c" in listed


def test_doctor_checks_each_source_by_itself(desk):
    desk.script("Hello.")
    desk.add_config(
        f'[sources.chat]\ntype = "webhook"\nsecret = "whsec_{"A" * 32}"\n[sources.inbox]\ntype = "mail"'
    )
    found = {it["part"]: it["status"] for it in reach_json("doctor", code=2)}
    assert (found["sources.chat"], found["sources.inbox"], found["tools"]) == ("ok", "error", "ok")


@pytest.mark.sqlite
def test_a_schedule_shows_its_grants_and_later_that_it_is_held(desk):
    create = ("schedules", "create", "pay", "Pay the rent.", *NINE, "--writes", '{"pay": {"to": "landlord"}}')
    asked = reach(*create, "--as", "buyer").stdout
    assert "landlord" in asked and reach_json("schedules", "list") == []
    reach(*printed_command(asked.replace("`.", ""), "approve"), "--as", "lead")
    desk.config.write_text(desk.config.read_text().replace('["approver"]', "[]"))  # the operator is alone
    assert "Granted: " in reach(*create, "--until", "30d").stdout
    assert [it["created_by"] for it in reach_json("grants", "list")] == ["lead", "operator"]
    assert "held" not in reach("schedules", "list").stdout
    desk.add_config('[tools.pay]\nrisk = "L1"')
    for kind in ("schedules", "triggers"):
        assert "buyer/pay is held. Its grant" in reach(kind, "list").stdout
    desk.script("Hello.")
    told = reach("run", "Hi.", "--as", "buyer").stderr
    assert "buyer/pay is held" in told and "operator/pay" not in told
