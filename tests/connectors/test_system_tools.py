"""The manual's sql, shell, web and browser examples give tools that a model can find and tell apart."""

import re
import tomllib
from pathlib import Path

import pytest

REQUESTS = {
    "run_sql_query": ["统计数据库里华东区的订单", "count the orders in the database"],
    "submit_db_change": ["把这些订单标记为已发货", "delete the test rows from the database"],
    "read_web_page": ["读一下这篇文章的内容", "summarise the article at this link"],
    "open_in_browser": ["用浏览器打开后台", "open the portal in a browser"],
    "take_screenshot": ["给这个网页截图", "take a screenshot of the dashboard"],
    "fill_in_browser": ["在表单里填写数量", "type the quantity into the form field"],
    "click_in_browser": ["点击提交按钮", "click the submit button"],
    "restart_service": ["重启 nginx 服务", "restart nginx"],
}


async def test_the_manuals_tools_pass_lint_and_are_found_in_both_languages(open_reach):
    pytest.importorskip("playwright")
    pages = [
        Path(__file__).parents[2] / f"docs/reference/connectors/{name}.md" for name in ("sql", "shell", "web")
    ]
    blocks = re.findall(r"```toml\n(.*?)```", "".join(page.read_text("utf-8") for page in pages), re.DOTALL)
    connectors = tomllib.loads("".join(blocks))["connectors"]
    del connectors["shop"], connectors["crm"], connectors["sales"]  # other databases, with the same tools
    connectors["orders"] |= dict.fromkeys(["url", "change_url"], "sqlite:///shop.db")
    reach = await open_reach(connectors=connectors, routing={"keywords_only": True})
    assert await reach.registry.lint() == []
    for name, requests in REQUESTS.items():
        for request in requests:
            assert name in [tool.name for tool in await reach.find_tools(request, k=2)], request
