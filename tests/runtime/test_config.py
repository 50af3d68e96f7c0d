import os

import pytest

from agentreach import ConfigError, Reach


@pytest.fixture
def configured(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "reach.toml").write_bytes(text.encode(encoding))
        return Reach.from_config(tmp_path / "reach.toml")

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('modle = "openai:x"', 'modle: there is no such key. Did you mean .*"model"'),
        ("[policy]\nmax_record = 5", 'policy.max_record: there is no such key. Did you mean "max_records"'),
        ('[limits]\nmax_calls = "many"', "limits.max_calls: it should be a valid integer"),
        ('[connectors.shop]\nurl = "x"', "connectors.shop.type: this key is required"),
        (
            '[connectors.shop]\ntype = "sq"',
            'connectors.shop.type: No connector type "sq". Did you mean "sql"',
        ),
        (
            '[connectors.docs]\ntype = "files"\nfolder = "."',
            'connectors.docs.folder: there is no such key. Did you mean "folders"',
        ),
        ('[tools.nope]\nrisk = "L0"', "tools.nope: there is no such tool"),
        (
            '[connectors.out]\ntype = "export"\ntools.export_to_csv.hashed_parameters = {}',
            "hashed_parameters: there is no such key",
        ),
        ('modules = ["missing_tools"]', "Put missing_tools.py in"),
        ('store = "${UNSET_IN_THIS_TEST}"', "store: the variable UNSET_IN_THIS_TEST is not set"),
        ('store = "mysql://user:secret@host/db"', 'store: "mysql" is not a kind of store'),
        ("model = “openai:x”", "straight quotes"),
    ],
)
async def test_a_mistake_names_the_key_and_the_fix(configured, text, message):
    with pytest.raises(ConfigError, match=message):
        async with configured(text):
            pass


def test_a_file_from_notepad_reads_like_a_clean_one_or_says_why_not(configured):
    text = 'instructions = "用中文回答"\r\n'
    assert configured(text, "utf-8-sig").settings.instructions == "用中文回答"
    with pytest.raises(ConfigError, match="not UTF-8"):
        configured(text, "gbk")


def test_variables_override_the_file(configured, monkeypatch):
    variables = {
        "MODEL": "openai:b",
        "MODEL__API": "text",
        "POLICY__MAX_RECORDS": "7",
        "FOLDERS": '["a"]',
        "ADMIN_TOKEN": "t",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"REACH_{name}", value)
    settings = configured('model = "openai:a"\n[policy]\nburst_calls = 9').settings
    assert (settings.model.name, settings.model.api, list(map(os.fspath, settings.folders))) == (
        "openai:b",
        "text",
        ["a"],
    )
    assert (settings.policy.max_records, settings.policy.burst_calls) == (7, 9)


@pytest.mark.sqlite
async def test_modules_rules_and_the_store_are_found_beside_the_file(configured, tmp_path, monkeypatch):
    module = (
        "from agentreach import tool\n@tool\ndef ping(): return 1\ndef never(call): return 'Not today.'\n"
    )
    (tmp_path / "configured_tools.py").write_text(module)
    text = 'modules = ["configured_tools"]\n[policy]\nrules = ["configured_tools:never"]\n'
    text += '[tools.ping]\nrisk = "L0"'
    async with configured(text) as reach:
        assert [(tool.name, tool.risk) for tool in reach.tools()] == [("ping", "L0")]
        assert "Not today." in (await reach.call("ping")).outcome.message
    assert (tmp_path / ".reach/reach.db").exists()


async def test_connectors_whose_tools_share_names_get_their_own_name_as_a_prefix(configured):
    table = '[connectors.{}]\ntype = "files"\nfolders = ["."]\n'
    async with configured(table.format("docs") + table.format("logs")) as reach:
        assert {"docs_read_file", "logs_read_file"} <= {tool.name for tool in reach.tools()}
