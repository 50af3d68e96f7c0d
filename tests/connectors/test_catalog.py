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
    "email": {"host": "smtp.example.com", "sender": "reach@example.com"},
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


async def test_the_settings_in_the_manual_are_valid(connect):
    manual = (Path(__file__).parents[2] / "docs/connectors.md").read_text(encoding="utf-8")
    examples = tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)))["connectors"]
    assert {settings["type"] for settings in examples.values()} == SETTINGS.keys()
    for settings in examples.values():
        await connect(settings.pop("type"), **settings)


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
