import tomllib
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentreach import ConfigError, Principal, Reach, Rule, Table, tool
from agentreach.api import hosted
from agentreach.policy.conditions import Condition
from agentreach.policy.places import lines_of_rules
from agentreach.testing import call


class Line(BaseModel):
    amount: Decimal | None = None


@tool(risk="L2")
def refund(
    order: str,
    amount: Decimal | str | None = None,
    currency: Literal["CNY", "USD"] = "CNY",
    lines: list[Line] | None = None,
    urgent: bool = False,
) -> str:
    """Give money back."""
    return "refunded"


@tool(risk="L0")
def salary(name: str) -> int:
    """Read a salary."""
    return 1


@tool(risk="L1")
def note(text: str) -> None:
    """Keep a note."""


SMALL = Rule(tool="refund", when={"amount": {"max": 100}}, then="run", name="small")
LARGE = Rule(tool="refund", then="approve", approver_role="manager", name="large")


async def with_rules(open_reach, *rules, model=None, tools=(), **settings):
    return await open_reach(model, [refund, salary, note, *tools], policy={"rules": list(rules)}, **settings)


@pytest.mark.parametrize(
    ("amount", "rule"),
    [(100, "small"), ("99.99", "small"), (0, "small")]
    + [(it, "large") for it in (100.01, "100.000000000000000000000000000000001", -5, None, "1e1", "五十")],
)
async def test_small_refunds_run_and_all_others_go_to_a_manager(open_reach, amount, rule):
    reach = await with_rules(open_reach, SMALL, LARGE)
    assert (await reach.explain("refund", {"order": "1", "amount": amount})).rule == rule


@pytest.mark.parametrize(
    ("amounts", "rule"),
    [
        ([1, 2], "risk"),
        ([500], "manager"),
        ([1, 5000], "director"),
        ([1, None], "director"),
        ([-1], "director"),
    ],
)
async def test_in_doubt_the_strictest_rule_that_may_apply_decides(open_reach, amounts, rule):
    limits = {"manager": {"above": 100, "max": 1000}, "director": {"above": 1000}}
    rules = [
        Rule(tool="refund", when={"lines.amount": it}, then="approve", approver_role=name, name=name)
        for name, it in limits.items()
    ]
    reach = await with_rules(open_reach, *rules)
    lines = [{"amount": it} for it in amounts]
    assert (await reach.explain("refund", {"order": "1", "lines": lines})).rule == rule


async def test_a_rule_reads_the_rows_of_a_table_that_comes_by_handle(open_reach):
    @tool(risk="L0")
    def claims() -> list[dict]:
        """List claims."""
        return [{"amount": 5}, {"amount": 5000}]

    @tool(risk="L1")
    def pay(rows: Table) -> None:
        """Pay claims."""

    rule = Rule(tool="pay", when={"rows.amount": {"above": 100}}, then="deny")
    reach = await with_rules(
        open_reach, rule, tools=[claims, pay], model=[call("claims"), call("pay", rows="$r1"), "No."]
    )
    assert [it.code for it in (await reach.run("Pay them.")).receipt] == ["ok", "rule"]


@pytest.mark.parametrize(
    ("keys", "options", "applies"),
    [
        ({"principal": "temp-*"}, {"principal": "temp-1"}, True),
        ({"principal": "temp-*"}, {"principal": "ann"}, False),
        ({"principal_role": "实习生"}, {"principal": Principal("小王", ["实习生"])}, True),
        ({"principal_role": "实习生"}, {}, False),
        ({"origin": "automatic"}, {"origin": "automatic"}, True),
        ({"origin": "automatic"}, {}, False),
        ({"when": {"currency": "CNY"}}, {}, True),
        ({"when": {"currency": {"not": "CNY"}}}, {}, False),
        ({"when": {"order": "a-*"}}, {}, True),
        ({"when": {"order": "A-1 "}}, {}, False),
        ({"when": {"order": "a-1"}}, {}, True),
        ({"when": {"amount": {"above": 5, "given": True}}}, {}, False),
        ({"when": {"amount": {"given": False}}}, {}, True),
    ],
)
async def test_a_rule_applies_by_principal_role_origin_and_argument(open_reach, keys, options, applies):
    reach = await with_rules(open_reach, {"tool": "refund", "then": "deny"} | keys)
    verdict = await reach.explain("refund", {"order": "A-1"}, **options)
    assert (verdict.decision == "deny") == applies


async def test_a_rule_can_stop_a_read_and_functions_still_have_their_say(open_reach):
    reach = await with_rules(
        open_reach,
        Rule(tool="salary", then="confirm"),
        Rule(tool="note", then="run"),
        lambda proposed: proposed.tool.name != "note" or "No notes.",
    )
    task = await reach.call("salary", {"name": "Ann"})
    await reach.settle(task.waits[0].id, "approve")
    assert (await reach.wait(task.id)).status == "success"
    assert "No notes." in (await reach.call("note", {"text": "x"})).outcome.message


async def test_a_run_rule_waives_risk_and_manual_mode_but_no_guard(open_reach):
    refunds = [call("refund", order=str(it), amount=5) for it in (1, 2, 3, 4)]
    script = [*refunds, call("note", text="Done."), refunds[0]]
    reach = await with_rules(
        open_reach, SMALL, model=script, overrides={"refund": {"bounds": {"amount": {"max": 50}}}}
    )
    task = await reach.run("Refund.", session="s")
    assert [it.status for it in task.receipt[:5]] == ["success"] * 5
    assert task.waits[0].rule == "repeat"
    small = {"order": "9", "amount": 5}
    assert (await reach.explain("refund", small, origin="automatic")).rule == "small"
    assert (await reach.explain("refund", small, outside_text=True)).rule == "outside_text"
    assert (await reach.explain("refund", small | {"amount": 60})).rule == "bounds"


async def test_a_grant_waives_no_rule(open_reach):
    reach = await with_rules(open_reach, SMALL, LARGE, principals={"ann": []})
    await reach.grants.create("refund", principal="ann", until=datetime.now() + timedelta(days=30))
    assert (await reach.explain("refund", {"order": "1", "amount": 500}, principal="ann")).rule == "large"


@pytest.mark.parametrize(("argument", "code"), [("amount", "rule"), ("amont", "rule_failed")])
async def test_a_rule_holds_for_the_tool_of_another_frameworks_agent(open_reach, argument, code):
    rule = Rule(tool="refund", hosted=True, when={argument: {"above": 100}}, then="deny")
    reach = await open_reach(policy={"rules": [rule]})
    made = hosted.HostedCall(
        "agent", refund, {"order": "1", "amount": 500}, "ann", "s", "t1", "c1", ["Refund."]
    )
    assert (await hosted.accept(reach, made)).calls["c1"].outcome.code == code


FIRST = '[[policy.rules]]\ntool = "refund"\nwhen.amount.max = 100\nthen = "run"\n\n'


def configured(tmp_path, second):
    (tmp_path / "reach.toml").write_text(f"{FIRST}[[policy.rules]]\n{second}\n", "utf-8")
    return Reach.from_config(tmp_path / "reach.toml", tools=[refund, salary])


async def test_explain_names_the_rule_and_its_line(tmp_path):
    async with configured(tmp_path, 'tool = "ref*"\nthen = "approve"\napprovals = 2') as reach:
        verdict = await reach.explain("refund", {"order": "1", "amount": 500})
    assert (verdict.decision, verdict.rule, verdict.place, verdict.approvals) == (
        "approve",
        "rule 2",
        "reach.toml:6",
        2,
    )


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("tol = 1", 'Did you mean "tool"'),
        ('tool = "refnd"', 'Did you mean "refund"'),
        ('then = "allow"', "cannot be"),
        ('role = "manager"', "approver_role"),
        ("approvals = 2", "need then"),
        ("when.amont.above = 1", 'Did you mean "amount"'),
        ("when.'lines.amont'.above = 1", 'no argument "lines.amont"'),
        ("when.lines.amont.above = 1", 'no argument "lines.amont"'),
        ("when.amount.abov = 1", 'Did you mean "above"'),
        ("when.amount = { min = 5, below = 5 }", "no value can meet"),
        ('when.amount.max = "lots"', "must be a number"),
        ("when.amount.max = nan", "must be a number"),
        ("when.order.above = 1", "is text"),
        ('name = "risk"', "another name"),
        ("when.urgent.above = 1", "not a number"),
        ('when.urgent = "yes"', "can never be"),
        ('when.currency = "EUR"', "can never be"),
        ("when.amount.max = 50", "reach.toml:1 comes first"),
        ('when.amount = 7\nprincipal = "ann"', "reach.toml:1 comes first"),
        ('total = { sum = "amount", above = 1 }', "`period`"),
        ('total = { sum = "urgent", period = "day", above = 1 }', "not a number"),
        ('total = { sum = "amount", period = "day", above = 1000 }', "any number of small calls"),
    ],
)
async def test_a_wrong_rule_is_refused_at_the_start_with_its_line(tmp_path, written, problem):
    usual = [it for it in ('tool = "refund"', 'then = "deny"') if it[:6] != written[:6]]
    with pytest.raises(ConfigError, match=r"rule at reach\.toml:6 is wrong") as raised:
        async with configured(tmp_path, "\n".join([written, *usual])):
            pass
    assert problem in str(raised.value)


def test_a_wrong_rule_in_python_names_its_line_too():
    with pytest.raises(ConfigError, match=r"test_rules.py:\d+"):
        Rule(tool="refund", then="maybe")
    with pytest.raises(ConfigError, match=r"policy.rules\[0\]"):
        Reach(policy={"rules": [{"tool": "refund"}]})


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            'a = """\n[[policy.rules]]\n"""\n# [[policy.rules]]\n[[ policy . "rules" ]]\n[policy.rules.a]',
            [5],
        ),
        ('[policy]\nrules = [\n  "m:f", # {\n  { when = { a = [1] } },\n  { b = "}" }, {},\n]\n', [4, 5, 5]),
        ("policy.rules = [\r\n{ a = 1 },\r\n]\r\n[other]\r\nrules = [{}]", [2]),
        ("policy = { x = [], rules = [\n{}] }", [2]),
    ],
)
def test_the_lines_of_rules_are_found_however_they_are_written(text, lines):
    assert sum(isinstance(it, dict) for it in tomllib.loads(text)["policy"]["rules"]) == len(lines)
    assert lines_of_rules(text) == lines


ranges = st.builds(
    lambda low, size, lower, upper: Condition.parse(
        {key: it for key, it in ((lower, low), (upper, low + size)) if key} or 3
    ),
    st.integers(0, 5),
    st.integers(1, 5),
    st.sampled_from(["min", "above", None]),
    st.sampled_from(["max", "below", None]),
)


@given(ranges, ranges)
def test_a_rule_is_called_hidden_only_if_it_is(earlier, later):
    if earlier.follows_from(later):
        assert all(earlier.holds([it / 2]) for it in range(24) if later.holds([it / 2]))
