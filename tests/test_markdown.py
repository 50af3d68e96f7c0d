"""Stars that multiply or mask stay as written, and emphasis works without spaces around it."""

import pytest

from agentreach.markdown import Parser
from agentreach.server.console.markdown import render_answer

AS_WRITTEN = [
    "249*3=747 元、89*2=178 元",
    "2*3*4",
    "2 * 3 * 4",
    "单价*数量*折扣",
    "(1+2)*3*(4+5)",
    "5%*200 and 6%*$300",
    "2**10 + x**2 + (a+b)**2",
    "count(*), sum(a*b), count(*)",
    "138****5678、139****1234",
    "张**、李**，王*、赵*",
    "a***@example.com, b***@example.com",
    "*.csv and *.txt",
    "order_id_2",
    "https://example.com/_a_/__init__.py and __main__.py",
]
EMPHASISED = {
    "**注意：**文字": "<strong>注意：</strong>文字",
    "**注意:**文字": "<strong>注意:</strong>文字",
    "**合计：**747": "<strong>合计：</strong>747",
    "这是**“重点”**内容": "这是<strong>“重点”</strong>内容",
    "增长**50%**，共**¥1,200**元": "增长<strong>50%</strong>，共<strong>¥1,200</strong>元",
    "**249*3=747**元和**（备注）**": "<strong>249*3=747</strong>元和<strong>（备注）</strong>",
    "a *slanted* and **bold** word": "a <em>slanted</em> and <strong>bold</strong> word",
    "an _old_ __style__.": "an <em>old</em> <strong>style</strong>.",
    "*2*3*, ***both***": "<em>2*3</em>, <em><strong>both</strong></em>",
}


@pytest.mark.parametrize(("text", "html"), [*((it, it) for it in AS_WRITTEN), *EMPHASISED.items()])
def test_stars_are_emphasis_only_where_a_reader_would_take_them_so(text, html):
    assert Parser().renderInline(text) == html
    assert render_answer(text) == f"<p>{html}</p>\n"
