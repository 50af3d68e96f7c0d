import re
import tomllib

from agentreach import extras
from tests.cli.desk import printed_command, reach, reach_json


def findings(code):
    return {it["part"]: (it["status"], it["detail"]) for it in reach_json("doctor", code=code)}


def test_what_init_writes_works_at_once(folder):
    reach(*printed_command(reach("init").stdout, "call"))
    assert reach_json("call", "list_notes")["result"] == ["hello"]
    assert "hello" in reach("call", "delete_notes", code=3).stdout
    assert findings(0)["model"][0] == "warning"


def test_the_commented_keys_of_the_sample_config_are_real(folder):
    extras.require("files", "The sample's export connector")
    reach("init")
    config = folder / "reach.toml"
    config.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", config.read_text()))
    assert {part for part, (status, _) in findings(2).items() if status != "ok"} == {
        "model",
        "connectors.shop",
    }


def test_init_overwrites_nothing_and_takes_the_model_from_the_environment(folder, monkeypatch):
    monkeypatch.setenv("REACH_MODEL", "ollama:qwen3")
    (folder / "my_tools.py").write_text("# mine")
    reach("init")
    written = (folder / "reach.toml").read_text()
    assert tomllib.loads(written)["model"] == "ollama:qwen3"
    monkeypatch.delenv("REACH_MODEL")
    reach("init", code=2)
    assert [(folder / name).read_text() for name in ("my_tools.py", "reach.toml")] == ["# mine", written]


def test_one_broken_part_hides_no_other(desk, folder):
    desk.script("OK")
    (folder / "odd_tools.py").write_text(
        "from agentreach import Tool\n"
        "odd = Tool(name='odd', handler=print, credential='crm', parameters={'required': 7})"
    )
    desk.config.write_text(
        desk.config.read_text().replace('"desk_tools"', '"gone", "desk_tools", "odd_tools"')
    )
    desk.add_config(
        "limits = { max_round = 3 }\n"
        'connectors.db = { type = "sql", url = "sqlite:///none.db" }\n'
        'connectors.typo = { type = "exprot" }\n'
        'connectors.secret = { type = "export", folder = "${UNSET}" }\n'
        'credentials.erp = { type = "env", variable = "UNSET" }\n'
        'credentials.key = { type = "env", variable = "DESK_KEY" }\n'
        'connectors.fine = { type = "export" }'
    )
    found = findings(2)
    for part, told in {
        "limits": "max_rounds",
        "modules.gone": "gone.py",
        "connectors.db": "none.db",
        "connectors.typo": '"export"',
        "connectors.secret": "UNSET",
        "tools.odd": "not a valid JSON Schema",
        "credentials.erp": "UNSET",
        "credentials.crm": "[credentials.crm]",
    }.items():
        assert found[part][0] == "error"
        assert told in found[part][1]
    working = ("store", "model", "modules.desk_tools", "connectors.fine", "credentials.key")
    assert {found[part][0] for part in working} == {"ok"}
    assert not (folder / ".reach").exists()


def test_doctor_names_a_damaged_store(folder):
    (folder / ".reach").mkdir()
    (folder / ".reach/reach.db").write_text("not a database, " * 100)
    assert findings(2)["store"][0] == "error"
