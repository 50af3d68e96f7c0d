import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agentreach import ConfigError
from agentreach.connectors.catalog import connector_class

SETTINGS = {
    "sql": {"url": "sqlite:///shop.db"},
    "files": {"folders": ["docs"]},
    "http": {"hosts": ["api.example.com"]},
    "export": {},
    "email": {"host": "smtp.example.com", "sender": "reach@example.com"}
    | {"imap_host": "imap.example.com", "username": "reach", "password": "s3cret-word"},
    "knowledge": {"folders": ["wiki"]},
}
REQUESTS = {
    "read_file": ("What does the contract PDF say?", "看看这份合同文档写了什么"),
    "read_table": ("Load the rows of this spreadsheet", "读取这个 Excel 表格里的数据"),
    "search_file": ("Grep the log for timeout errors", "在日志里查找超时的报错"),
    "read_file_tail": ("Show the last 100 lines of the log", "看一下日志的最后几行"),
    "create_archive": ("Compress three log files", "把三个日志文件压缩一下"),
    "list_files": ("Which files are in the reports folder?", "文件夹里有哪些文件"),
    "write_file": ("Save these notes as a new file", "把这段话保存成文件"),
    "overwrite_file": ("Edit the config file", "修改配置文件的内容"),
    "http_request": ("Fetch the status from the monitoring API", "调用监控接口获取状态"),
    "http_write": ("Submit a ticket to the API", "通过接口创建一个工单"),
    "export_to_excel": ("Export the orders to Excel", "把订单导出到 Excel"),
    "export_to_csv": ("Export it as CSV", "导出成 CSV"),
    "export_workbook": ("Make a workbook with three sheets", "把几张表放进一个工作簿的多个工作表"),
    "draw_chart": ("Plot sales by month as a line chart", "画一张各地区销售额的柱状图"),
    "search_email": ("Is there unread mail in my inbox?", "有没有未读邮件"),
    "read_email": ("What does that email say?", "这封邮件的内容是什么"),
    "get_email_attachment": ("Download the attachment", "下载邮件里的附件"),
    "send_email": ("Send an email to ops", "发邮件给运营部"),
    "reply_to_email": ("Reply to the buyer's mail", "回复采购部的邮件"),
    "search_knowledge": ("Who owns the payment service?", "支付服务的负责人是谁"),
}


@pytest.mark.parametrize("type_name", SETTINGS)
async def test_every_tool_is_described_for_models_and_people(connect, type_name, tmp_path):
    tools = vars(await connect(type_name, **SETTINGS[type_name]))
    del tools["connector"]
    assert tools
    for tool in tools.values():
        assert tool.purpose and re.search("[一-鿿]", tool.description)
        assert all(parameter["description"] for parameter in tool.parameters["properties"].values())
    assert not list(tmp_path.iterdir()), "opening changes nothing"


async def test_the_tools_pass_lint_and_are_found_in_both_languages(open_reach):
    connectors = {name: {"type": name, **it} for name, it in SETTINGS.items() if name != "sql"}
    reach = await open_reach(connectors=connectors, routing={"keywords_only": True})
    assert await reach.registry.lint() == []
    assert {tool.name for tool in reach.tools()} == REQUESTS.keys()
    for name, requests in REQUESTS.items():
        for request in requests:
            assert name in [tool.name for tool in await reach.find_tools(request, k=3)], request


@pytest.mark.parametrize("type_name", sorted(SETTINGS.keys() - {"sql"}))
async def test_the_settings_in_the_manual_are_valid(connect, type_name):
    manual = (Path(__file__).parents[2] / f"docs/reference/connectors/{type_name}.md").read_text(
        encoding="utf-8"
    )
    examples = tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)))["connectors"]
    for settings in examples.values():
        assert len(vars(await connect(settings.pop("type"), **settings))) > 1


def test_an_unknown_type_names_the_nearest():
    with pytest.raises(ConfigError, match='Did you mean "email"'):
        connector_class("mail")


def test_only_the_connector_asked_for_is_imported():
    script = (
        "import sys; from agentreach.connectors.catalog import connector_class; connector_class('export'); "
        "print({'aiohttp', 'aiosmtplib', 'xlsxwriter'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_installed_packages_add_types_but_replace_none(tmp_path, monkeypatch):
    (tmp_path / "acme_reach.py").write_text("from agentreach import Connector\nclass Crm(Connector): ...\n")
    info = tmp_path / "acme_reach-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme-reach\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[agentreach.connectors]\ncrm = acme_reach:Crm\nsql = acme_reach:Crm\n"
        "gone = acme_gone:Crm\nodd = pathlib:Path\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert connector_class("crm").__name__ == "Crm"
    assert connector_class("sql").__name__ == "SqlConnector"
    with pytest.raises(ConfigError, match="acme_gone"):
        connector_class("gone")
    with pytest.raises(ConfigError, match="subclass of Connector"):
        connector_class("odd")
