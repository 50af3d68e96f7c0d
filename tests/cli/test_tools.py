import json

import pytest
from typer.testing import CliRunner

from agentreach import ReachError
from agentreach.cli.tools import app
from tests.registry.shop import shop, versions

CONFIG = """
modules = ["tests.cli.test_tools"]
routing.keywords_only = true
principals.ops = ["admin"]
registry.hosts = ["api.example.com"]
"""
DEFINITION = """
name = "get_order"
description = "查订单。[bold]\\u001b[31m"
url = "https://api.example.com/orders/{id}"
requires = ["get_stock"]
parameters.properties.id = { type = "string" }
"""
TOOLS = [*shop(), *versions(1, 2)]


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Runs `reach tools …` and gives what it printed, parsed if it is JSON."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reach.toml").write_text(CONFIG)

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


def test_the_list_is_an_array_and_tells_each_tools_state(tools):
    tools("disable", "send_mail")
    tools("describe", "book_room", "订会议室")
    listed = {line["name"]: line for line in tools("list", "--json")}
    assert (len(listed), listed["send_mail"]["enabled"]) == (len(TOOLS) - 1, False)
    assert all(text in tools("list") for text in ("1 (disabled)", "1 (edited)", "订会议室"))
    assert "original description: Book a meeting room." in tools("show", "book_room")
    assert tools("enable", "send_mail") == "send_mail: version 1.\n"
    assert tools("describe", "book_room", "--reset", "--json")["edited"] is False


def test_a_version_is_released_promoted_and_rolled_back_on_the_record(tools):
    assert tools("release", "get_price", "2", "--percent", "25") == "get_price: version 1 (25% on 2).\n"
    assert tools("promote", "get_price") == "get_price: version 2. Not released: 1.\n"
    assert tools("rollback", "get_price", "--as", "ops", "--json")["version"] == "1"
    assert [change["action"] for change in tools("changes", "--json")] == ["rollback", "promote", "release"]
    assert "ops  rollback  get_price" in tools("changes", "get_price", "--limit", "1")


def test_a_tool_is_registered_from_a_file_and_its_text_stays_text(tools, tmp_path):
    (tmp_path / "order.toml").write_text(DEFINITION, encoding="utf-8-sig")
    assert tools("register", "order.toml") == "get_order: version 1.\n"
    shown = tools("show", "get_order")
    assert "查订单。[bold]\\u001b[31m" in shown
    assert "url: https://api.example.com/orders/{id}" in shown

    definition = tools("show", "get_order", "--json")["versions"][0]["definition"]
    (tmp_path / "order.json").write_text(json.dumps(definition | {"version": "2"}))
    assert "Not released: 2" in tools("register", "order.json")
    assert "get_order\n└─ requires get_stock" in tools("map")
    assert tools("map", "--mermaid") == tools("map", "--json")["mermaid"] + "\n"


def test_find_eval_and_correct_judge_and_teach_the_routing(tools, tmp_path):
    assert tools("find", "这个商品还有货吗", "--json")["tools"][0]["name"] == "get_stock"
    (tmp_path / "labels.csv").write_text("request,tools\nprinter on fire,create_ticket\n")
    report = tools("eval", "labels.csv", "-k", "1", "--describe", "create_ticket=Report a broken printer.")
    assert all(
        text in report for text in ("Now:      recall@1 0.0%", "Reworded: recall@1 100.0%", "Gained (1)")
    )
    assert "wanted create_ticket" in tools("eval", "labels.csv")
    tools("correct", "create_ticket", "--request", "the printer is on fire")
    assert tools("eval", "labels.csv", "--json")["current"]["recall"] == 1
    assert tools("find", "printer", "fire").splitlines()[1].startswith("create_ticket")


def test_lint_fails_while_there_are_findings_and_stats_name_unused_tools(tools):
    assert "Fix: " in tools("lint", exit_code=1)
    assert {"tool", "rule", "problem", "fix"} <= tools("lint", "--json", exit_code=1)[0].keys()
    assert "Never used (14)" in tools("stats", "--days", "7")
    assert tools("stats", "--json")["tools"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["register", "missing.toml"], "Cannot read missing.toml"),
        (["register", "bad"], "not valid TOML"),
        (["disable", "get_stock", "--as", "buyer"], 'needs the role "admin"'),
        (["describe", "get_stock"], "or --reset"),
        (["eval", "bad", "--describe", "text"], "TOOL=The new description"),
    ],
)
def test_bad_input_names_the_cause(tools, tmp_path, arguments, message):
    (tmp_path / "bad").write_text("name: get_order")
    with pytest.raises(ReachError, match=message):
        tools(*arguments)
