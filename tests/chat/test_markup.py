import html
import re
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agentreach.chat.feishu.contents import DIALECT
from agentreach.chat.markup import messages_of

READER = MarkdownIt("js-default", {"html": True})
PIECES = [
    *("<at id=all></at>", "[bank](http://evil.test/a)", "![](http://evil.test/b)"),
    *("[x]: http://evil.test/c", "[x]", "[", "]", "(", ")", "!"),
    *("`", "```", "~~~", "**", "*", "_", "\\", "|", "|---|", "&lt;", "&#60;", "<", "at "),
    *("\n", "\n\n", "    ", "- ", "1. ", "> ", "# ", "http://a.test/x_y", "订单"),
]  # fmt: skip


def test_the_layout_carries_over_and_a_link_shows_its_address():
    markdown = "# 周报\n\n**注意：**249*3\n\n1. a_b\n   - `x`\n\n"
    markdown += "| 区 | 数 |\n|---|---|\n| 东 | 1 |\n\n[看](https://a.test)"
    assert list(messages_of(DIALECT, markdown, "✓ <done>")) == [
        "**周报**\n\n**注意：\u200b**249&#42;3\n\n1. a&#95;b\n    - `x`\n\n"
        "| 区 | 数 |\n| --- | --- |\n| 东 | 1 |\n\n"
        "看 ([https://a.test](https://a.test))\n\n✓ &#60;done&#62;"
    ]
    [listed] = messages_of(replace(DIALECT, max_tables=0), "| 区 | 数 |\n|---|---|\n| 东 | 1 |")
    assert listed == "- 区: 东 · 数: 1"


def test_bold_stays_bold_beside_punctuation():
    [markup] = messages_of(DIALECT, "**注意：**库存是**“零”**了")
    assert READER.render(markup).replace("\u200b", "").count("<strong>") == 2


def test_each_part_of_a_long_table_has_its_header_and_no_row_is_lost():
    rows = [f"| {number} | 华东 |" for number in range(3000)]
    parts = list(messages_of(DIALECT, "\n".join(["| n | 区 |", "|---|---|", *rows])))
    assert len(parts) > 1 and all(part.startswith("| n | 区 |\n") for part in parts)
    assert [row for part in parts for row in part.splitlines()[2:]] == rows


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_becomes_a_tag_or_a_disguised_link_wherever_it_is_split(markdown):
    dialect = replace(DIALECT, room=150)
    for part in messages_of(dialect, markdown, markdown):
        page = READER.render(part)
        assert dialect.size(part) <= dialect.room and not re.search(r"<(at|img)\b", page)
        for address, label in re.findall(r'<a href="([^"]*)">(.*?)</a>', page):
            assert html.unescape(label) == html.unescape(address)
