import csv
import io
import json
import sqlite3
from contextlib import closing

import openpyxl
import pytest

from tests.cli.desk import printed_command, reach, reach_json

LISTS = ["tasks", "waits", "audit", "grants list", "memory list", "sequence list"]


@pytest.mark.parametrize("command", LISTS)
def test_looking_creates_no_store(folder, command):
    assert reach_json(*command.split()) == []
    assert list(folder.iterdir()) == []


def test_a_missing_store_does_not_verify(folder):
    assert "no store" in reach("audit", "verify", code=2).stderr


def test_looking_needs_no_key_connector_or_module(desk, monkeypatch):
    task_id = reach_json("call", "pay", "to=ops", code=3)["task_id"]
    monkeypatch.delenv("DESK_KEY")
    desk.config.write_text(desk.config.read_text().replace("desk_tools", "gone"))
    desk.add_config('[policy]\nrules = ["gone:rule"]\n[connectors.a]\ntype = "nothing"\nkey = "${UNSET}"')
    for command in ("tasks", "waits", "audit", f"show {task_id}", f"cancel {task_id}"):
        assert task_id in reach(*command.split()).stdout


def test_managing_keys_and_triggers_loads_no_tool(desk):
    desk.add_config('[triggers.daily]\ncron = "0 9 * * *"\ntask = "Report."')
    reach("schedules", "create", "weekly", "Report.", "--cron", "0 9 * * 1")
    reach("tools", "disable", "stock")
    desk.config.write_text(desk.config.read_text().replace("desk_tools", "gone"))
    desk.add_config('[connectors.a]\ntype = "nothing"')
    for command in ("schedules", "triggers"):
        assert {it["name"] for it in reach_json(command, "list")} == {"daily", "operator/weekly"}
    reach("schedules", "delete", "weekly")
    assert reach_json("keys", "create", "buyer")["principal"] == "buyer"
    assert [it["tool"] for it in reach_json("tools", "changes")] == ["stock"]
    assert reach_json("tasks") == []


def test_remembering_denying_and_an_event_that_starts_nothing_load_no_tool_and_store_no_secret(desk):
    secrets = ["the-mailbox-password-0123", "the-secret-of-the-hook-0123456789"]
    task_id = reach_json("call", "pay", "to=ops", code=3)["task_id"]
    desk.config.write_text(desk.config.read_text().replace("desk_tools", "gone"))
    desk.add_config(f"""
        triggers.later = {{ event = "stock.low", task = "Order.", debounce_seconds = 60 }}
        triggers.now = {{ event = "stock.out", task = "Order." }}
        sources.shop = {{ type = "webhook", scheme = "github", secret = "{secrets[1]}" }}
        connectors.gone = {{ type = "openapi", spec = "gone.json" }}
        [connectors.mail]
        type = "email"
        host = "127.0.0.1"
        sender = "shop@example.com"
        username = "shop"
        password = "{secrets[0]}"
    """)
    reach("memory", "add", "I like tea.")
    for secret in secrets:
        reach("memory", "add", secret, code=2)
    assert [it["text"] for it in reach_json("memory", "list")] == ["I like tea."]
    assert reach_json("emit", "stock.low")["held_by"] == ["later"]
    assert "gone" in reach("emit", "stock.out", code=2).stderr
    denied = reach_json("deny", task_id, "Not today.", code=1)
    assert denied["receipt"][0]["code"] == "denied"
    assert len(reach_json("tasks")) == 1


def test_a_result_comes_whole_in_each_form(desk, folder):
    lines = reach(*printed_command(reach("call", "rows", "count=30000").stdout, "result")).stdout.splitlines()
    task_id = reach_json("tasks")[0]["task_id"]
    assert len(lines) == 30000
    assert reach_json("result", task_id, "$r1") == [json.loads(line) for line in lines]
    reach("result", task_id, "r1", "-o", "rows.csv")
    saved = (folder / "rows.csv").read_text(encoding="utf-8-sig")
    assert saved.endswith("29999,'=1+1,华东\n")
    assert "exists" in reach("result", task_id, "r1", "-o", "rows.csv", code=2).stderr


def test_a_table_is_saved_as_a_workbook(desk, folder):
    reach("result", reach_json("call", "rows", "count=2")["task_id"], "r1", "-o", "rows.xlsx")
    assert list(openpyxl.load_workbook(folder / "rows.xlsx").active.values)[2] == (1, "=1+1", "华东")


def test_a_text_result_is_piped_as_it_is(desk):
    task_id = reach_json("call", "echo", "text=a\r\n\x1b[0m")["task_id"]
    assert reach("result", task_id, "r1").stdout_bytes == b"a\r\n\x1b[0m"


def test_the_audit_filters_and_its_csv_runs_nothing(desk, folder):
    reach("call", "echo", "text==cmd()", "--as", "@buyer")
    reach("call", "ledger", "--as", "buyer", code=1)
    assert [entry["tool"] for entry in reach_json("audit", "--status", "denied")] == ["ledger"]
    assert [entry["tool"] for entry in reach_json("audit", "--by", "@buyer", "--since", "1h")] == ["echo"]
    assert reach_json("audit", "--until", "1h") == []
    assert [entry["tool"] for entry in reach_json("audit")] == ["echo", "ledger"]
    latest = reach("audit", "--limit", "1")
    assert ("ledger" in latest.stdout, "echo" in latest.stdout, "--limit" in latest.stderr) == (
        True,
        False,
        True,
    )
    first, _ = csv.DictReader(io.StringIO(reach("audit", "--format", "csv").stdout.lstrip("\ufeff")))
    assert (first["asked_by"], first["summary"]) == ("'@buyer", "'=cmd()")
    reach("audit", "-o", "all.jsonl")
    assert list(map(json.loads, (folder / "all.jsonl").read_text().splitlines())) == reach_json("audit")


def test_verify_finds_a_removed_entry(desk, folder):
    reach("call", "stock", "sku=a")
    assert "whole" in reach("audit", "verify").stdout
    with closing(sqlite3.connect(folder / ".reach/reach.db")) as db, db:
        db.execute("DELETE FROM events WHERE seq = 2")
    assert "entry 2 is missing" in reach("audit", "verify", code=1).stdout


def test_a_grant_changes_what_policy_explains_until_it_is_revoked(desk):
    def decision(*arguments):
        return reach_json("policy", "explain", "pay", *arguments, "--trigger", "daily")["decision"]

    assert decision("to=ops") == "approve"
    bounds = ["--allow", "to=ops", "--allow", "to=7", "--max", "amount=5"]
    grant = reach_json("grants", "create", "pay", "--trigger", "daily", "--until", "30d", *bounds)
    assert [decision("to=7"), decision("to=x"), decision("to=ops", "amount=6")] == [
        "run",
        "approve",
        "approve",
    ]
    reach("grants", "revoke", grant["id"], "--as", "buyer", code=1)
    reach("grants", "revoke", grant["id"])
    assert "revoked" in reach("grants", "list").stdout
    assert decision("to=ops") == "approve"
    assert 'Rule "role"' in reach("policy", "explain", "ledger", "--as", "buyer").stdout
    assert desk.effects == []


def test_memory_is_kept_for_each_person(desk):
    reach("memory", "add", "金额用万元", "--as", "buyer")
    assert reach_json("memory", "list") == []
    assert "金额用万元" in reach("memory", "list", "--as", "buyer").stdout
    assert reach_json("memory", "erase", "--all", "--as", "buyer") == {"erased": 1}


def test_a_sequence_runs_is_saved_and_runs_again_with_other_values(desk, folder):
    steps = [
        {"tool_name": "echo", "parameters": {"text": "east"}},
        {"tool_name": "notify", "parameters": {"text": "$REF_TO_PREV"}},
    ]
    (folder / "steps.json").write_text(json.dumps(steps))
    reach("sequence", "save", reach_json("sequence", "run", "steps.json")["task_id"], "日报", "region=east")
    assert "echo → notify" in reach("sequence", "list").stdout
    reach("sequence", "run", "日报", "region=12")
    assert desk.effects == ["notify east", "notify 12"]
    reach("sequence", "delete", "日报")
    assert reach_json("sequence", "list") == []
