"""A call's line says what happened, in the reader's language, and never what did not."""

import dataclasses
import json
import random

import pytest

from agentreach import ConfigError, File, Table, ToolError, tool
from agentreach.i18n import language_for
from agentreach.testing import call
from agentreach.text import receipts
from tests.support.tasks import decide

MAILED = {
    "en": ["Mailed {attachments} to {to}", "Mailed “{subject}” to {to}"],
    "zh": ["已将 {attachments} 发给 {to}", "已将“{subject}”发给 {to}"],
}


@pytest.fixture
def shop(tmp_path):
    stock = {"webcam": 29}

    def restore(product, result):
        stock[product] = 29

    @tool(
        receipt="Stock of {product}: {before} → {after}",
        preview=lambda product, quantity: {"before": stock[product], "after": quantity},
        undo=restore,
    )
    def set_stock(product: str, quantity: int):
        stock[product] = quantity

    @tool(risk="L0")
    def list_orders():
        return [{"id": number} for number in range(1200)]

    @tool(risk="L0", receipt="Saved {rows} as {result}")
    def export(rows: Table):
        (tmp_path / "orders.xlsx").write_text("x")
        return File(tmp_path / "orders.xlsx")

    @tool(risk="L1", receipt=MAILED)
    def send_mail(to: str, subject: str = "Hello", attachments: list[File] | None = None):
        if to == "nobody":
            raise ToolError("No such mailbox.")
        if to == "lost":
            raise ConnectionError

    return [set_stock, list_orders, export, send_mail]


def lines(task, language="en"):
    return [receipts.line(entry, language_for(language)) for entry in task.receipt]


async def test_handles_become_file_names_and_counts_of_rows(open_reach, shop):
    script = [
        call("list_orders"),
        call("export", rows="$r1"),
        call("send_mail", to="运营部", attachments=["$r2"]),
    ]
    task = await (await open_reach([*script, "Done."], shop)).run("Mail the orders to 运营部.")
    assert lines(task) == [
        "Ran list orders: 1,200 rows",
        "Saved 1,200 rows as orders.xlsx",
        "Mailed orders.xlsx to 运营部",
    ]
    assert lines(task, "zh")[::2] == ["已执行 list orders：1,200 行", "已将 orders.xlsx 发给 运营部"]
    for language in ("en", "zh"):
        assert [it["line"] for it in task.to_json(language)["receipt"]] == lines(task, language)


@pytest.mark.parametrize(
    ("to", "options", "line"),
    [
        ("ops", {}, "Mailed “Hello” to ops"),
        ("nobody", {}, "Failed: send mail (to: nobody)"),
        ("lost", {}, "May or may not have happened: send mail (to: lost)"),
        ("ops", {"dry_run": True}, "Dry run, not done: send mail (to: ops)"),
    ],
)
async def test_only_a_success_is_told_in_the_tools_words(open_reach, shop, to, options, line):
    task = await (await open_reach([], shop)).call("send_mail", {"to": to}, **options)
    assert lines(task) == [line]


async def test_a_write_is_followed_from_its_approval_to_its_undo(open_reach, shop):
    reach = await open_reach([call("set_stock", product="webcam", quantity=79), "Done."], shop)
    task = await reach.run("Set it to 79.")
    assert lines(task) == ["Waiting: set stock (product: webcam; quantity: 79)"]
    assert lines(await decide(reach, task, "approve")) == ["Stock of webcam: 29 → 79"]
    undo = (await reach.undo(task.id)).task
    if undo.waits:
        undo = await decide(reach, undo, "approve")
    assert lines(undo) == ["Undid set stock (product: webcam; quantity: 79)"]
    for again in (await reach.get(task.id), await reach.wait(task.id)):
        assert lines(again) == ["Undone: set stock (product: webcam; quantity: 79)"]
        assert again.receipt[0].undone.task_id == undo.id


async def test_a_denied_or_cancelled_write_says_so(open_reach, shop):
    asked = call("set_stock", product="webcam", quantity=79)
    reach = await open_reach([asked, "Not done.", asked], shop)
    assert lines(await decide(reach, await reach.run("Set it."), "deny"))[0].startswith("Denied: set stock")
    assert lines(await reach.cancel((await reach.run("Set it.")).id), "zh")[0].startswith("已取消：set stock")


async def test_secrets_stay_masked_and_values_stay_text(open_reach):
    @tool(risk="L0", receipt="{name} {api_key} {result.token} {result}")
    def log_in(name: str, api_key: str):
        return {"token": "t-456"}

    task = await (await open_reach([], [log_in])).call(
        "log_in", {"name": "{api_key}\n\x1b[2J", "api_key": "k-123"}
    )
    assert lines(task) == ["{api_key} \\u001b[2J [redacted] [redacted] token: [redacted]"]
    assert "k-123" not in repr(task.receipt) + json.dumps(task.to_json()["receipt"])


@pytest.mark.parametrize(
    ("receipt", "problem"),
    [
        ("Mailed {too}", 'Did you mean "to"'),
        ("Mailed {to", "cannot be read"),
        ("Mailed {}", "cannot be read"),
        ("Mailed {to!r}", "only a name or a path"),
        ("Mailed {to:>9999999}", "only a name or a path"),
        ("Mailed\n{to}", "one line"),
        ("", "one line"),
        ({"fr": "Envoyé"}, '"en" and "zh"'),
        ({"zh": "已发给 {收件人}"}, "not a parameter"),
        (len, "give a text"),
    ],
)
def test_a_bad_template_is_refused_when_it_is_declared(shop, receipt, problem):
    with pytest.raises(ConfigError, match=problem):
        dataclasses.replace(shop[-1], receipt=receipt)


async def test_the_config_declares_a_line_and_the_contract_stays(open_reach, shop):
    assert dataclasses.replace(shop[-1], receipt=None).contract_hash == shop[-1].contract_hash
    reach = await open_reach([], shop, overrides={"list_orders": {"receipt": {"zh": "查到 {result}"}}})
    assert lines(await reach.call("list_orders"), "zh") == ["查到 1,200 行"]


async def test_any_arguments_and_any_result_make_one_short_line(open_reach):
    chance = random.Random(7)

    def value(depth):
        if depth and chance.random() < 0.6:
            keys = chance.sample(["before", "after", "sha256", "rows", "file", "bytes", "a", ""], 3)
            return chance.choice([{key: value(depth - 1) for key in keys}, [value(depth - 1)] * 7])
        return chance.choice([None, True, 0, 1.5, "", "a\nb", "长" * 500, "{x}", [], {}])

    def echo(x=None):
        return x

    reach = await open_reach([], [tool(echo, risk="L0", receipt="{x.a} {after.rows}")])
    for _ in range(60):
        [line] = lines(await reach.call("echo", {"x": value(3)}))
        assert line and "\n" not in line and len(line) < 3000
