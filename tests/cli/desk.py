"""A folder with a reach.toml, tools that leave traces, and a model on loopback."""

import json
import re
import shlex

from typer.testing import CliRunner

from agentreach.cli.main import app
from tests.support.processes import noted

TOOLS = '''
import subprocess, sys, time
from pathlib import Path
from agentreach import Table, Tool, ToolError, tool

HERE = Path(__file__).parent
print("noise from an import")

def effect(line):
    with (HERE / "effects").open("a") as file:
        print(line, file=file)

@tool(risk="L0")
def stock(sku: str) -> dict:
    """Tell the stock."""
    print("noise from a tool")
    return {"sku": sku, "count": 742}

@tool(risk="L0")
def rows(count: int) -> list[dict]:
    return [{"id": n, "note": "=1+1", "区": "华东"} for n in range(count)]

@tool(risk="L0")
def echo(text: str) -> str:
    return text

@tool(risk="L0")
def child() -> None:
    subprocess.run([sys.executable, "-c", "print('noise from a child')"])

@tool(risk="L0", roles=["finance"])
def ledger() -> str:
    raise ToolError("The ledger is closed.")

@tool(risk="L2", preview=lambda: {"before": "owed", "after": "paid"}, undo=lambda to: effect(f"unpay {to}"))
def pay(to: str, amount: int = 1) -> str:
    effect(f"pay {to} {amount}")
    return "paid"

@tool(risk="L2", affects=lambda ids: len(ids))
def ship(ids: list[int], carrier: str = "post") -> str:
    effect(f"ship {ids} {carrier}")
    return "shipped"

@tool(risk="L2", affects=lambda rows: len(rows))
def archive(rows: Table, shelf: str = "a") -> None:
    effect(f"archive {len(rows)} from {next(iter(rows))['id']} on {shelf}")

@tool(risk="L1")
def notify(text: str) -> str:
    effect(f"notify {text}")
    while text == "slow" and not (HERE / "go").exists():
        time.sleep(0.01)
    if text == "lost":
        raise ConnectionError("The line dropped.")
    return "sent"
'''


class Desk:
    def __init__(self, folder, provider):
        self.folder, self.provider = folder, provider
        self.config = folder / "reach.toml"
        (folder / "desk_tools.py").write_text(TOOLS, encoding="utf-8")
        self.config.write_text(
            'modules = ["desk_tools"]\n'
            f'model = {{ name = "openai:test", base_url = "{provider.base_url}", '
            'api_key = "${DESK_KEY}" }\n'
            'principals = { lead = ["approver"] }\n'
        )

    def script(self, *turns):
        self.provider.turns = turns

    def add_config(self, text):
        self.config.write_text(f"{self.config.read_text()}\n{text}\n", encoding="utf-8")

    @property
    def effects(self):
        return noted(self.folder)


def reach(*words, code=0, input=None):
    """Runs the command in this process."""
    result = CliRunner().invoke(app, words, input=input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def reach_json(*words, code=0):
    return json.loads(reach(*words, "--json", code=code).stdout)


def printed_command(output, name):
    """The words of a command that the output suggests."""
    return shlex.split(re.search(rf"reach ({name} .*)", output)[1], comments=True)
