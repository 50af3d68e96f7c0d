"""The choice of language, answers as HTML, forms from schemas, and the index under the audit."""

import asyncio
import re
from contextlib import suppress
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from agentreach import ReachError, Tool
from agentreach.registry.links import Link
from agentreach.server.console.charts import diagram_of, groups_of
from agentreach.server.console.fields import arguments_from, fields_of
from agentreach.server.console.markdown import render_answer
from agentreach.server.console.templating import text
from agentreach.store import audit
from tests.support.tasks import until

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
SCHEMAS = st.sampled_from(
    [
        *({"type": kind} for kind in ("string", "integer", "boolean", "object", ["string", "null"])),
        *({"type": "array", "items": {"type": "string"}}, {"enum": [1, "1"]}, {"$ref": "#/$defs/x"}, True),
    ]
)


async def test_a_choice_of_language_and_theme_is_kept(site, admin):
    await site.reach.call("set_stock", {"quantity": 1})
    page = await admin.send_form("/preferences", language="zh", theme="dark", next="/inbox")
    assert "这是敏感操作" in page.text and re.search(r'dark\.css.*media="all"', page.text)
    assert "登录" in await site.stranger(**{"accept-language": "zh-CN"}).read("/")


PIECES = [
    "![a](",
    "[a](",
    "[a]: ",
    "![a]",
    ")",
    "<",
    ">",
    '"',
    "\n",
    "`",
    "|-:|",
    "|a|",
    "<img src=x>",
    "&lt;",
]
ADDRESSES = ["http://example.test/", "javascript:x", "data:image/png;base64,x", "/inbox", "//example.test"]


@given(st.lists(st.sampled_from(PIECES + ADDRESSES)).map("".join))
def test_an_answer_has_no_markup_of_its_own(answer):
    class Checker(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert re.fullmatch("p|a|br|code|pre|blockquote|table|thead|tbody|tr|th|td", tag)
            assert dict(attributes).keys() <= {"href", "data-host", "rel", "target", "class"}
            assert dict(attributes).get("href", "http://").startswith("http://")

    Checker().feed(render_answer(answer))


def test_characters_that_would_disguise_an_argument_are_spelled_out():
    assert text({"to": "a\u202etxt.exe"}) == r'{"to": "a\u202etxt.exe"}'
    assert text("pay\u200dee\u200f 1\r0\U000e0041") == r"pay\u200dee\u200f 1\u000d0\udb40\udc41"
    assert text("华东\r\n👩\u200d💻") == "华东\n👩\u200d💻"


@given(SCHEMAS, JSON)
def test_a_field_that_is_left_alone_keeps_its_value(schema, value):
    fields = fields_of({"properties": {"a": schema}}, values := {"a": value})
    sent = {field.key: re.sub("\r\n?", "\n", field.value) for field in fields}
    assert arguments_from(sent, fields, values)["a"] is value


@given(SCHEMAS, st.text() | st.sampled_from(["[" * 5000, "1e999", "9" * 5000, "NaN"]))
def test_whatever_is_typed_gives_a_value_or_a_message(schema, typed):
    with suppress(ReachError):
        arguments = arguments_from({"argument.a": typed}, fields_of({"properties": {"a": schema}}, {}), {})
        assert ("a" in arguments) == bool(typed.strip())


def test_the_map_draws_a_fallback_that_requires_its_tool():
    links = [Link("a", "fallback", "b"), Link("c", "requires", "d"), Link("a", "requires", "b")]
    assert [sorted(diagram_of(group).nodes) for group in groups_of(links)] == [["a", "b"], ["c", "d"]]


async def test_the_audit_reads_the_same_both_ways_and_has_running_calls(open_reach, monkeypatch):
    monkeypatch.setattr(audit, "_CALLS_AT_A_TIME", 2)
    release, held = asyncio.Event(), []

    async def hold():
        held.append(True)
        await release.wait()

    reach = await open_reach(
        None, [Tool(name="hold", handler=hold, risk="L0"), Tool(name="go", handler=lambda: 1, risk="L0")]
    )
    steps = [{"tool_name": "go"}] * 3
    await reach.run_sequence(steps)
    holding = asyncio.create_task(reach.call("hold"))
    await until(lambda: held)
    await reach.run_sequence(steps)
    forwards = [it async for it in reach.audit()]
    assert [it.status for it in forwards] == ["success"] * 3 + ["running"] + ["success"] * 3
    for at, entry in enumerate(forwards):
        assert [it async for it in reach.audit(after=entry.cursor)] == forwards[at + 1 :]
        assert [it async for it in reach.audit(after=entry.cursor, newest_first=True)] == forwards[:at][::-1]
    assert [it.tool async for it in reach.audit(status="running")] == ["hold"]
    release.set()
    await holding
    assert [it.status async for it in reach.audit(tool="hold")] == ["success"]
