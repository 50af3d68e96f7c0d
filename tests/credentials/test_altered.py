"""No write runs on values that scrubbing has altered, and ordinary data is not altered."""

import pytest

from agentreach import File, ReachError, Table, ToolContext, ToolError, tool
from agentreach.testing import call
from tests.support.tasks import decide

SECRET = "FAKE-tok-9f8e7d6c5b4a39281706"
REFUSED = "credential_in_arguments"


@pytest.fixture
def saved():
    return []


@pytest.fixture
def app(open_reach, monkeypatch, saved, tmp_path):
    monkeypatch.setenv("CRM_TOKEN", SECRET)
    monkeypatch.setenv("DB_PASSWORD", "12345678")

    @tool(risk="L1")
    def save(note: str = "", rows: Table | None = None, file: File | None = None) -> None:
        saved.append(note or list(rows or ()) or file.path.read_text())

    @tool(risk="L2")
    def pay(note: str) -> None:
        saved.append(note)

    @tool(risk="L0")
    def read(kind: str = "secret", rows: int = 1) -> list[dict]:
        note = {"secret": f"密钥 {SECRET}", "censored": "[redacted]", "phone": "13812345678"}[kind]
        return [{"id": 12345678, "name": "华东", "note": note}] * rows

    @tool(risk="L0")
    def download() -> File:
        (tmp_path / "a.env").write_text(f"TOKEN={SECRET}")
        return File(tmp_path / "a.env")

    @tool(risk="L0", credential="crm")
    def fail(context: ToolContext) -> None:
        raise ToolError(f"bad token {context.credential[:14]}", code=context.credential)

    credentials = {
        "crm": {"type": "env", "variable": "CRM_TOKEN"},
        "db": {"type": "env", "variable": "DB_PASSWORD"},
    }
    return lambda *script: open_reach([*script], [save, pay, read, download, fail], credentials=credentials)


def codes(task):
    return [entry.code for entry in task.receipt if entry.tool == "save"]


async def test_a_direct_write_with_a_credential_is_refused_and_a_read_says_so(app, saved, stored_bytes):
    reach = await app()
    for name in ("save", "pay"):
        outcome = (await reach.call(name, {"note": f"use {SECRET}"})).outcome
        assert (outcome.status, outcome.code, saved) == ("error", REFUSED, [])
    assert "in the arguments was replaced" in (await reach.call("read", {"kind": SECRET})).outcome.message
    assert SECRET.encode() not in stored_bytes()


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        (("read", {}), {"note": "$r1[0].note"}),
        (("read", {}), {"note": "密钥 [redacted]"}),
        (("read", {}), {"rows": "$r1"}),
        (("read", {"rows": 5000}), {"rows": "$r1"}),
        (("download", {}), {"file": "$r1"}),
    ],
)
async def test_a_write_from_a_scrubbed_result_is_refused(app, saved, source, arguments):
    reach = await app()
    assert "was replaced by [redacted]" in (await reach.call(*source, session="s")).outcome.message
    assert ((await reach.call("save", arguments, session="s")).outcome.code, saved) == (REFUSED, [])


async def test_a_query_passes_the_refusal_on_unless_it_drops_the_value(app, saved):
    reach = await app(
        call("read", rows=500),
        call("query_result", sql="SELECT note FROM r1 LIMIT 1"),
        call("save", rows="$r2"),
        call("query_result", sql="SELECT name FROM r1 LIMIT 1"),
        call("save", rows="$REF_TO_PREV"),
        call("save", note="$r1[0].name"),
        "Saved.",
    )
    assert codes(await reach.run("Save them")) == [REFUSED, "ok", "ok"]
    assert saved == [[{"name": "华东"}], "华东"]


@pytest.mark.parametrize(
    ("asked", "options", "note"),
    [
        (f"保存 {SECRET}", {}, "[redacted]"),
        ("Save it", {"data": {"key": SECRET}}, "[redacted]"),
        ("Save it", {}, SECRET),
    ],
)
async def test_a_model_cannot_write_what_was_taken_out(app, saved, asked, options, note):
    reading_the_data = [""] * len(options)
    reach = await app(*reading_the_data, call("save", note=note), "It was not saved.")
    assert (codes(await reach.run(asked, **options)), saved) == ([REFUSED], [])


async def test_nor_in_a_later_turn(app, saved):
    reach = await app("Noted.", call("save", note="[redacted]"), "It was not saved.")
    await reach.run(f"The key is {SECRET}", session="s")
    assert (codes(await reach.run("Save the key", session="s")), saved) == ([REFUSED], [])


async def test_what_would_be_acted_on_later_is_refused_at_once(app, saved, stored_bytes):
    reach = await app()
    waiting = await reach.call("pay", {"note": "7"})
    for attempt in (
        reach.settle(waiting.waits[0].id, "edit", {"note": SECRET}),
        reach.run_sequence([{"tool_name": "save", "parameters": {"note": SECRET}}]),
        reach.schedules.create("daily", cron="0 9 * * *", task=f"Save {SECRET}"),
        reach.runtime.memories.add("operator", f"My key is {SECRET}"),
        reach.call("read", session=SECRET),
    ):
        with pytest.raises(ReachError, match="holds a credential"):
            await attempt
    assert not saved and SECRET.encode() not in stored_bytes()


async def test_the_callers_own_placeholder_and_data_like_a_weak_password_are_written_whole(app, saved):
    reach = await app(call("save", note="by [redacted]"), "Saved.")
    await reach.run("Save it with no name")
    await reach.call("save", {"note": "[redacted] 13812345678, order 12345678"})
    for kind in ("censored", "phone"):
        assert not (await reach.call("read", {"kind": kind}, session=kind)).outcome.message
        await reach.call("save", {"rows": "$r1"}, session=kind)
    assert saved == [
        "by [redacted]",
        "[redacted] 13812345678, order 12345678",
        *([{"id": 12345678, "name": "华东", "note": note}] for note in ("[redacted]", "13812345678")),
    ]


async def test_an_errors_code_and_a_shortened_token_are_scrubbed(app, stored_bytes):
    outcome = (await (await app()).call("fail")).outcome
    assert (outcome.code, outcome.message) == ("[redacted]", "bad token [redacted]")
    assert SECRET[:14].encode() not in stored_bytes()


async def test_an_undo_does_not_write_back_a_scrubbed_result(open_reach, saved):
    def restore(result):
        saved.append(result["before"])

    change = tool(lambda: {"before": SECRET}, name="change", risk="L1", undo=restore, credential="crm")
    reach = await open_reach(tools=[change], credentials={"crm": lambda: SECRET})
    undone = await reach.undo((await reach.call("change")).id)
    assert ([entry.code for entry in undone.task.receipt], saved) == ([REFUSED], [])


async def test_a_waits_masked_arguments_are_not_written_by_a_new_call(open_reach, saved):
    @tool(risk="L2")
    def sign_up(note: str, account: dict) -> None:
        saved.append(account)

    reach = await open_reach(tools=[sign_up])
    given = {"note": "[redacted]", "account": {"users": [{"名字": "李", "密码": "s3cret"}]}}
    first = await reach.call("sign_up", given)
    [wait] = first.waits
    built = {"note": "", "account": {"Authorization": "Bearer [redacted]"}}
    for arguments in (wait.arguments, built):
        task = await reach.call(wait.tool, arguments)
        assert task.outcome.code == REFUSED and "account holds [redacted]" in task.outcome.message
    done = await decide(reach, first, "approve")
    await reach.save_sequence(done.id, "again")
    await decide(reach, await reach.run_sequence("again"), "approve")
    assert saved == [given["account"]] * 2
